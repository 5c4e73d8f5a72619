"""PyTorch as people write it: pandas, an embedding for each column, autograd and torch.optim."""

# mypy: disable-error-code="import-not-found, import-untyped"
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from peer import Summary, area_under_curve, parse_arguments
from torch import Tensor, nn
from workloads import INITIAL_ACCUMULATOR, INITIAL_RANGE, WORKLOADS, Workload

Bags = tuple[Tensor, Tensor]  # A column's ids, and where each example's start.
Batch = tuple[Tensor, list[Bags], Tensor]  # Numbers, categories and labels.


class WideAndDeep(nn.Module):  # type: ignore[misc]
    def __init__(self, workload: Workload) -> None:
        super().__init__()

        def tables(dim: int, scale: float) -> nn.ModuleList:
            result = nn.ModuleList()
            for _ in range(workload.data.fields if dim else 0):
                table = nn.EmbeddingBag(workload.buckets, dim, mode="sum", sparse=workload.buckets > 10_000)
                nn.init.uniform_(table.weight, -scale, scale)
                result.append(table)
            return result

        self.deep = tables(workload.dim, INITIAL_RANGE)
        self.wide = tables(int(workload.has_wide), 0)
        self.linear = nn.Parameter(torch.zeros(workload.data.numbers))
        self.bias = nn.Parameter(torch.zeros(()))
        widths = workload.widths
        self.layers = nn.Sequential(nn.Linear(widths[0], widths[1]))
        for inputs, outputs in pairwise(widths[1:]):
            self.layers.extend([nn.ReLU(), nn.Linear(inputs, outputs)])

    def forward(self, numbers: Tensor, columns: list[Bags]) -> Tensor:
        logits = self.bias
        if self.wide:
            weights = torch.cat([table(*bags) for table, bags in zip(self.wide, columns)], 1)
            logits = logits + weights.sum(1) + numbers @ self.linear
        if self.deep:
            embeddings = [table(*bags) for table, bags in zip(self.deep, columns)]
            logits = logits + self.layers(torch.cat([*embeddings, numbers], 1)).squeeze(1)
        return logits


def encode(workload: Workload, column: pd.Series) -> tuple[Tensor, Tensor]:
    """A column's ids, and where each example's start and the last one's end."""
    sizes = np.ones(len(column), np.int64)
    if workload.data.has_bags:
        lists = column.str.split("|")
        sizes, column = lists.str.len().to_numpy(), lists.explode()
    if workload.data.name == "ip-octets":
        ids = column.astype(np.int64)
    elif workload.data.name == "onehot4000":
        ids = column.str[1:].astype(np.int64)
    else:
        ids = pd.util.hash_pandas_object(column.fillna(""), index=False) % workload.buckets
    return torch.tensor(ids.to_numpy(np.int64)), torch.tensor(np.append(0, sizes.cumsum()))


def read_batches(workload: Workload, paths: list[Path], device: str) -> Iterator[Batch]:
    data = workload.data
    chunk_rows = workload.batch * max(1, min(100, 65536 // workload.batch))
    for path in paths:
        header = 0 if data.has_header else None
        for frame in pd.read_csv(path, sep=data.separator, header=header, chunksize=chunk_rows):
            labels = torch.tensor(frame.pop(frame.columns[0]).to_numpy(np.float32), device=device)
            if data.name == "ip-octets":
                categories = frame.pop("ip").str.split(".", expand=True)
            else:
                categories = frame.iloc[:, data.numbers :].astype(str)
            numbers = torch.tensor(frame.iloc[:, : data.numbers].to_numpy(np.float32), device=device)
            if data.name == "criteo":
                numbers = numbers.nan_to_num().log1p()
            columns = [encode(workload, categories[name]) for name in categories]
            for first in range(0, len(labels), workload.batch):
                last = min(first + workload.batch, len(labels))
                bags = [
                    (ids[at[first] : at[last]].to(device), (at[first:last] - at[first]).to(device))
                    for ids, at in columns
                ]
                yield numbers[first:last], bags, labels[first:last]


def main() -> None:
    arguments = parse_arguments(__doc__)
    workload, device = WORKLOADS[arguments.workload], arguments.device
    torch.manual_seed(0)
    with torch.device(device):
        model = WideAndDeep(workload)
    # torch.optim has no row-wise Adagrad.
    optimizer = torch.optim.Adagrad(
        [
            {"params": [*model.deep.parameters(), *model.wide.parameters()], "lr": workload.table_rate},
            {"params": [model.linear, model.bias, *model.layers.parameters()], "lr": workload.layer_rate},
        ],
        initial_accumulator_value=INITIAL_ACCUMULATOR,
    )
    loss = nn.BCEWithLogitsLoss(reduction="sum")

    summary = Summary()
    rows = 0
    for numbers, columns, labels in read_batches(workload, arguments.train_files, device):
        optimizer.zero_grad()
        loss(model(numbers, columns), labels).backward()
        optimizer.step()
        rows += len(labels)
    if device == "cuda":
        torch.cuda.synchronize()
    summary.end_training(rows)

    with torch.no_grad():
        batches = read_batches(workload, arguments.eval_files, device)
        scored = torch.cat([torch.stack([labels, model(*inputs)]) for *inputs, labels in batches], 1)
    summary.print(area_under_curve(*scored.cpu().numpy()), torch.cuda.max_memory_reserved())


if __name__ == "__main__":
    main()
