"""The layers of the fast PyTorch peers, with a backward pass that is written out and one optimizer call."""

# mypy: disable-error-code="import-not-found"
import copy

import torch
from torch import Tensor
from workloads import INITIAL_ACCUMULATOR, Workload

_FIRST_STEP = [torch.ones(())]


def adagrad(weights: Tensor, gradients: Tensor, squares: Tensor, rate: float) -> None:
    if weights.is_cuda:
        weights.addcdiv_(gradients, squares.addcmul_(gradients, gradients).sqrt(), value=-rate)
    else:
        torch._fused_adagrad_(
            [weights],
            [gradients],
            [squares],
            _FIRST_STEP,
            lr=rate,
            lr_decay=0,
            weight_decay=0,
            eps=0,
            maximize=False,
        )


class Layers:
    def __init__(self, workload: Workload, device: str) -> None:
        self._workload = workload
        numbers, widths = workload.data.numbers, workload.widths
        # The numbers have a matrix of their own, so that they need neither a concatenation nor a gradient.
        self._shapes = {"linear": (numbers, 1), "bias": (1, 1)}
        self._depth = len(widths) - 1 if workload.dim else 0
        for i in range(self._depth):
            self._shapes[f"weights{i}"] = (widths[i] - (0 if i else numbers), widths[i + 1])
            self._shapes[f"bias{i}"] = (1, widths[i + 1])
        self._shapes["numbers"] = (numbers, widths[1])
        # Tensor cores want aligned matrices.
        self._sizes = [-(-rows * columns // 64) * 64 for rows, columns in self._shapes.values()]
        self._flat = torch.zeros(sum(self._sizes), device=device)
        self._squares = torch.full_like(self._flat, INITIAL_ACCUMULATOR)
        self._weights = self._name_parts(self._flat)
        for i in range(self._depth):
            limit = (6 / (widths[i] + widths[i + 1])) ** 0.5
            for name in [f"weights{i}"] + ([] if i else ["numbers"]):
                self._weights[name].uniform_(-limit, limit)
        self._allocate_gradients()

    def _name_parts(self, flat: Tensor) -> dict[str, Tensor]:
        parts = zip(self._shapes.items(), flat.split(self._sizes))
        return {name: part[: rows * columns].view(rows, columns) for (name, (rows, columns)), part in parts}

    def _allocate_gradients(self) -> None:
        self._flat_gradients = torch.zeros_like(self._flat)
        self._gradients = self._name_parts(self._flat_gradients)

    def for_another_thread(self) -> "Layers":
        """The same weights, with gradients of its own."""
        other = copy.copy(self)
        other._allocate_gradients()
        return other

    def forward(self, embeddings: Tensor, wide: Tensor, numbers: Tensor) -> list[Tensor]:
        """Each layer's input, and then the logits."""
        weights, has_numbers = self._weights, self._workload.data.numbers > 0
        values = [embeddings]
        for i in range(self._depth):
            inputs = values[i].relu_() if i else embeddings
            values.append(torch.addmm(weights[f"bias{i}"][0], inputs, weights[f"weights{i}"]))
            if i == 0 and has_numbers:
                values[1].addmm_(numbers, weights["numbers"])
        if self._workload.has_wide:
            logits = wide + (values.pop() if self._depth else weights["bias"])
            values.append(logits.addmm_(numbers, weights["linear"]) if has_numbers else logits)
        return values

    def train(
        self, embeddings: Tensor, wide: Tensor, numbers: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Takes a step, and returns the gradients of the embeddings and of the logits."""
        gradients, has_numbers = self._gradients, self._workload.data.numbers > 0
        values = self.forward(embeddings, wide, numbers)
        slope = errors = values[-1].sigmoid_().sub_(labels.view(-1, 1))
        if self._workload.has_wide and has_numbers:
            torch.mm(numbers.T, errors, out=gradients["linear"])
        if not self._depth:
            torch.sum(errors, 0, keepdim=True, out=gradients["bias"])
        for i in reversed(range(self._depth)):
            torch.mm(values[i].T, slope, out=gradients[f"weights{i}"])
            torch.sum(slope, 0, keepdim=True, out=gradients[f"bias{i}"])
            if i == 0 and has_numbers:
                torch.mm(numbers.T, slope, out=gradients["numbers"])
            slope = slope @ self._weights[f"weights{i}"].T
            if i:
                torch.ops.aten.threshold_backward.grad_input(slope, values[i], 0, grad_input=slope)
        adagrad(self._flat, self._flat_gradients, self._squares, self._workload.layer_rate)
        return slope, errors
