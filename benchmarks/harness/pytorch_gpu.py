"""PyTorch at its fastest on a GPU: one table for all fields, TF32, and the whole step replayed as a CUDA graph."""

# mypy: disable-error-code="import-not-found"
import time
from itertools import islice

import numpy as np
import torch
from peer import Summary, area_under_curve, parse_arguments
from pytorch_layers import Layers
from reader import Examples, read_batches
from torch import Tensor
from workloads import INITIAL_ACCUMULATOR, INITIAL_RANGE, WORKLOADS, Workload


class Trainer:
    """Every shape is fixed, as a graph needs. So only whole batches are trained on and scored."""

    def __init__(self, workload: Workload, device: str) -> None:
        self._workload = workload
        self._layers = Layers(workload, device)
        self._bag_count = workload.batch * workload.data.fields
        # Bags vary in size. Ids beyond a batch's own go to spare rows and bags, spread so that none is hot.
        capacity = int(self._bag_count * workload.data.ids_per_bag * (1.01 if workload.data.has_bags else 1))
        self._spare = 1024
        with torch.device(device):
            self._labels = torch.zeros(workload.batch)
            self._numbers = torch.zeros(workload.batch, workload.data.numbers)
            self._ids = torch.zeros(capacity, dtype=torch.int32)
            self._starts = torch.zeros(self._bag_count + 1, dtype=torch.int32)
            self._positions = torch.arange(capacity, dtype=torch.int32)
            self._table = torch.zeros(workload.table_rows + self._spare, workload.dim + workload.has_wide)
            self._table[:, : workload.dim].uniform_(-INITIAL_RANGE, INITIAL_RANGE)
            self._sums = torch.zeros_like(self._table)
            state_width = 2 if workload.is_rowwise else self._table.shape[1]
            self._squares = torch.full((len(self._table), state_width), INITIAL_ACCUMULATOR)

    def upload(self, batch: Examples) -> None:
        copies = [(self._labels, batch.labels), (self._numbers, batch.numbers), (self._ids, batch.ids)]
        for target, source in copies + [(self._starts, batch.starts)] * self._workload.data.has_bags:
            if source.size:
                staged = torch.from_numpy(source)
                target[: len(source)].copy_(
                    staged.pin_memory() if target.is_cuda else staged, non_blocking=True
                )

    def _look_up(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The ids, their rows, and each example's embeddings and sum of wide weights."""
        workload, ids = self._workload, self._ids
        if workload.data.has_bags:
            spare_rows = workload.table_rows + self._positions % self._spare
            ids = torch.where(self._positions < self._starts[-1], ids, spare_rows)
        ids = ids.long()
        pooled = rows = self._table[ids]
        if workload.data.has_bags:
            pooled = torch.segment_reduce(rows, "sum", offsets=self._starts, unsafe=True, initial=0)
        pooled = pooled.view(workload.batch, workload.data.fields, -1)
        return ids, rows, pooled[:, :, : workload.dim].flatten(1), pooled[:, :, workload.dim :].sum(1)

    def logits(self) -> Tensor:
        _, _, embeddings, wide = self._look_up()
        return self._layers.forward(embeddings, wide, self._numbers)[-1]

    def step(self) -> None:
        workload, dim = self._workload, self._workload.dim
        ids, rows, embeddings, wide = self._look_up()
        slopes, errors = self._layers.train(embeddings, wide, self._numbers, self._labels)
        parts = [slopes.view(workload.batch, -1, dim)] if dim else []
        if workload.has_wide:
            parts.append(errors.view(-1, 1, 1).expand(-1, workload.data.fields, 1))
        gradients = torch.cat(parts, 2).view(self._bag_count, -1)
        if workload.data.has_bags:
            gradients = gradients[torch.searchsorted(self._starts[1:-1], self._positions, right=True)]
        # Finding the distinct ids would give a varying shape. Instead, every use of a row fetches the sum of its
        # gradients, and writes the same new row.
        gradients = self._sums.index_add_(0, ids, gradients)[ids]
        self._sums.index_fill_(0, ids, 0)
        squares = self._squares[ids]
        if workload.is_rowwise:
            squared = gradients.square()
            squares += torch.stack([squared[:, :dim].mean(1), squared[:, dim]], 1)
            roots = squares.sqrt()
            roots = torch.cat([roots[:, :1].expand(-1, dim), roots[:, 1:]], 1)
        else:
            roots = squares.addcmul_(gradients, gradients).sqrt()
        self._squares.index_copy_(0, ids, squares)
        self._table.index_copy_(0, ids, rows.addcdiv_(gradients, roots, value=-workload.table_rate))

    def capture(self) -> torch.cuda.CUDAGraph:
        # Libraries must set themselves up before a capture. With labels that equal the predictions, nothing is learnt.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self._labels.copy_(self.logits().sigmoid().view(-1))
            self.step()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            self.step()
        return graph


def main() -> None:
    arguments = parse_arguments(__doc__)
    workload = WORKLOADS[arguments.workload]
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The cores are for the reader.
    torch.set_float32_matmul_precision("high")
    trainer = Trainer(workload, "cuda")
    graph = trainer.capture()
    torch.cuda.synchronize()

    summary = Summary()
    rows = 0
    for batch in read_batches(workload, arguments.train_files, overlaps=True):
        if len(batch) == workload.batch:
            trainer.upload(batch)
            graph.replay()
            rows += len(batch)
    torch.cuda.synchronize()
    summary.end_training(rows)

    labels, scores = [], []
    for batch in read_batches(workload, arguments.eval_files, overlaps=True):
        if len(batch) == workload.batch:
            trainer.upload(batch)
            labels.append(batch.labels)
            scores.append(trainer.logits().view(-1).cpu().numpy())
    auc = area_under_curve(np.concatenate(labels), np.concatenate(scores))

    # The steps alone, which is the rate of a user whose data is already encoded.
    batches = list(
        islice(read_batches(workload, arguments.train_files, False), min(32, rows // workload.batch))
    )
    began = time.perf_counter()
    for batch in batches * 4:
        trainer.upload(batch)
        graph.replay()
    torch.cuda.synchronize()
    parsed_rate = 4 * len(batches) * workload.batch / (time.perf_counter() - began)
    summary.print(auc, torch.cuda.max_memory_reserved(), parsed_rate)


if __name__ == "__main__":
    main()
