#!/usr/bin/env python3
"""Trains each model for 20 steps in Tessera and in PyTorch, from the same weights, and compares them.

    pip install torch safetensors numpy
    tests/model/compare_with_pytorch.py build/bin/tessera [cpu|cuda]

Fails if a weight or a prediction differs by more than 1e-4.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file
from torch.nn import functional

STEPS, BATCH, IDS, FIELDS, NUMBERS, DIM, CLASSES = 20, 64, 16, 4, 3, 6, 5
MODELS = [
    "wide",
    "deep",
    "wide-deep",
    "deepfm",
    "dcn",
    "dcn --cross-rank 4",
    "dcn --set model.cross_structure=STACKED",
    "dcn --cross-rank 4 --bottom-hidden 10",
    "dlrm --bottom-hidden 10",
    "deep --loss softmax",
    "wide-deep --loss softmax",
    "dcn --loss softmax",
    "dlrm --loss squared --extrapolate label --set label.mean=0 --set label.stddev=1",
]
# Tessera's flags, and the same in PyTorch: whether the loss is a mean, and the optimizer.
OPTIMIZERS = {
    "sgd --learning-rate 0.1": (True, lambda weights: torch.optim.SGD(weights, 0.1)),
    "adagrad --learning-rate 0.02": (
        False,
        lambda weights: torch.optim.Adagrad(weights, 0.02, initial_accumulator_value=0.1, eps=1e-8),
    ),
    "adam --learning-rate 0.003 --weight-decay 0.1 --set training.optimizer.epsilon=1e-4": (
        False,
        lambda weights: torch.optim.AdamW(weights, 0.003, eps=1e-4, weight_decay=0.1),
    ),
}


def logits_of(model, w, ids, numbers):
    def linear(name, x):
        return x @ w[f"{name}/weights"] + w[f"{name}/bias"]

    def tower(x, *first):
        x = torch.relu(x @ torch.cat([w[f"layer0/{name}"] for name in first]) + w["layer0/bias"])
        return linear("output", torch.relu(linear("layer1", x)))

    def rows(kind):
        return torch.stack([w[f"table{f}/{kind}"][ids[:, f]] for f in range(FIELDS)], 1)

    kind = model.split()[0]
    wide = 0
    if kind in ("wide", "wide-deep", "deepfm"):
        by_row = rows("embeddings")[:, :, DIM:] if "softmax" in model else rows("wide")[:, :, None]
        wide = by_row.sum(1) + numbers @ w["wide/number_weights"]
    if kind == "wide":
        return wide + w["output/bias"]
    embeddings = rows("embeddings")[:, :, :DIM]
    bottom = numbers
    for n in range(2 if "bottom" in model else int(kind == "dlrm")):
        bottom = torch.relu(linear(f"bottom{n}", bottom))
    x0 = torch.cat([embeddings.flatten(1), bottom], 1)
    if kind == "dcn":
        x = x0
        for n in range(3):
            x = x0 * linear(f"cross{n}", x @ w[f"cross{n}/down/weights"] if "rank" in model else x) + x
        return tower(x, "weights") if "STACKED" in model else tower(x0, "weights") + x @ w["crossed/weights"]
    if kind == "dlrm":
        vectors = torch.cat([embeddings, bottom[:, None]], 1)
        i, j = torch.tril_indices(FIELDS + 1, FIELDS + 1, -1)
        dots = torch.bmm(vectors, vectors.transpose(1, 2))[:, i, j]
        return tower(torch.cat([bottom, dots], 1), "bottom_weights", "dot_weights")
    if kind == "deepfm":
        wide = wide + (embeddings.sum(1) ** 2 - (embeddings**2).sum(1)).sum(1, keepdim=True) / 2
    return wide + tower(x0, "embedding_weights", "number_weights")


def loss_and_predictions(model, logits, labels):
    if "softmax" in model:
        return functional.cross_entropy(logits, labels, reduction="sum"), logits.softmax(1)
    if "squared" in model:
        return functional.mse_loss(logits[:, 0], labels.float(), reduction="sum") / 2, logits
    loss = functional.binary_cross_entropy_with_logits(logits[:, 0], labels.float(), reduction="sum")
    return loss, logits.sigmoid()


def write_rows(path, classes):
    """Every batch has every id, since Tessera's Adam, unlike PyTorch's, leaves other rows alone."""
    random = np.random.default_rng(1)
    shuffled = [random.permutation(BATCH) % IDS for _ in range(FIELDS * STEPS)]
    ids = np.concatenate(shuffled).reshape(FIELDS, -1).T
    numbers = random.normal(size=(len(ids), NUMBERS)).round(3)
    labels = (ids[:, 0] + (numbers[:, 0] > 0)) % classes
    header = ["label", *(f"c{i}" for i in range(FIELDS)), *(f"n{i}" for i in range(NUMBERS))]
    np.savetxt(path, np.c_[labels, ids, numbers], "%g", ",", header=",".join(header), comments="")
    return torch.tensor(ids), torch.tensor(numbers, dtype=torch.float32), torch.tensor(labels)


def largest_difference(program, device, folder, model, optimizer):
    def run(arguments):
        command = [program, *arguments.split(), "--verbosity", "error"]
        return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout

    def train(flags):
        run(
            f"train --train-files rows.csv --no-shuffle --train-batch-size {BATCH} --job-dir job --restart "
            f"--device {device} --precision fp32 --numeric n* --numeric-bins 0 --hidden 24,12 "
            f"--embedding-dim {DIM} --set columns.c*.identity_rows={IDS} --set columns.n*.mean=0 "
            f"--set columns.n*.stddev=1 --set columns.n*.transform=LINEAR "
            f"--set model.embedding_init_range=0.3 --model-type {model} --optimizer {flags}"
        )
        run("export --model job --out export")
        tensors = load_file(folder / "export/model.safetensors")
        return {name: torch.tensor(values) for name, values in tensors.items() if not name.endswith("/keys")}

    ids, numbers, labels = write_rows(folder / "rows.csv", CLASSES if "softmax" in model else 2)
    weights = train("sgd --learning-rate 1e-30 --train-steps 1")  # Too small to move one.
    expected = train(f"{optimizer} --train-steps {STEPS}")
    is_mean, make_optimizer = OPTIMIZERS[optimizer]
    stepper = make_optimizer([each.requires_grad_() for each in weights.values()])
    for batch in torch.arange(len(ids)).split(BATCH):
        logits = logits_of(model, weights, ids[batch], numbers[batch])
        loss, _ = loss_and_predictions(model, logits, labels[batch])
        stepper.zero_grad()
        (loss / BATCH if is_mean else loss).backward()
        stepper.step()

    _, predictions = loss_and_predictions(model, logits_of(model, weights, ids, numbers), labels)
    lines = run(f"predict --model job --files rows.csv --device {device}").splitlines()[1:]
    weights["predictions"] = predictions
    expected["predictions"] = torch.tensor(
        np.loadtxt(lines, delimiter=",", ndmin=2)[:, -predictions.shape[1] :]
    )
    return (
        torch.stack([(weights[name].double() - expected[name]).abs().max() for name in expected]).max().item()
    )


def main():
    if len(sys.argv) not in (2, 3):
        sys.exit("usage: compare_with_pytorch.py TESSERA [cpu|cuda]")
    program, device = Path(sys.argv[1]).resolve(), (sys.argv[2:] or ["cpu"])[0]
    torch.set_num_threads(1)
    print(f"{'':80}", *(f"{name.split()[0]:>8}" for name in OPTIMIZERS))
    passed = True
    with tempfile.TemporaryDirectory() as folder:
        for model in MODELS:
            differences = [
                largest_difference(program, device, Path(folder), model, each) for each in OPTIMIZERS
            ]
            print(f"{model:80}", *(f"{each:8.1e}" for each in differences), flush=True)
            passed &= all(each <= 1e-4 for each in differences)
    sys.exit(0 if passed else "Some differ by more than 1e-4")


if __name__ == "__main__":
    main()
