"""PyTorch at its fastest on a CPU: one table for all fields, and no autograd.

tuned      each step uses all cores
lock-free  each core takes steps of its own on shared weights, so runs do not repeat and AUC is a little lower
fbgemm     tuned, with FBGEMM's fused tables
"""

# mypy: disable-error-code="import-not-found"
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from peer import CORES, Summary, area_under_curve, parse_arguments
from pytorch_layers import Layers, adagrad
from reader import Examples, read_batches
from torch import Tensor
from workloads import INITIAL_ACCUMULATOR, INITIAL_RANGE, WORKLOADS, Workload


def _sum_bags(table: Tensor, ids: Tensor, starts: Tensor) -> Tensor:
    # Of PyTorch's gathers only this one prefetches, and this form of it prepares no backward pass.
    return torch._embedding_bag_forward_only(table, ids, starts, include_last_offset=True)[0]


def _store_rows(table: Tensor, ids: Tensor, rows: Tensor) -> None:
    # NumPy moves a row at a time where PyTorch moves a number.
    as_one = f"V{4 * table.shape[1]}"
    np.put(table.numpy().view(as_one), ids.numpy(), rows.numpy().view(as_one))


class Tables:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        rows, data = workload.table_rows, workload.data
        self._embeddings = torch.empty(rows, workload.dim).uniform_(-INITIAL_RANGE, INITIAL_RANGE)
        self._squares = torch.full((rows, 0 if workload.is_rowwise else workload.dim), INITIAL_ACCUMULATOR)
        # The wide weight, its sum of squares, and the embedding's if that is one number.
        self._scalars = torch.full((rows * workload.has_wide, 2 + workload.is_rowwise), INITIAL_ACCUMULATOR)
        self._scalars[:, 0] = 0
        self._counting = np.arange(2 * workload.batch * data.fields * data.ids_per_bag + 1, dtype=np.int32)

    def look_up(self, batch: Examples) -> tuple[Tensor, Tensor]:
        """Each example's embeddings, and the sum of its wide weights."""
        ids = torch.from_numpy(batch.ids)
        embeddings = wide = self._scalars
        if self._workload.dim:
            embeddings = _sum_bags(self._embeddings, ids, torch.from_numpy(batch.starts)).view(len(batch), -1)
        if self._workload.has_wide:
            starts = torch.from_numpy(batch.starts[:: self._workload.data.fields].copy())
            wide = _sum_bags(self._scalars, ids, starts)[:, :1]
        return embeddings, wide

    def update(self, batch: Examples, slopes: Tensor, errors: Tensor) -> None:
        workload = self._workload
        # One sort of (id, bag) pairs puts together the bags that use each row.
        bags = self._counting[: len(batch.starts) - 1]
        uses = batch.ids.astype(np.int64) << 32
        uses |= bags.repeat(np.diff(batch.starts)) if workload.data.has_bags else bags
        uses.sort()
        bags, sorted_ids = uses.view(np.int32).reshape(-1, 2).T.copy()
        is_border = np.ones(len(uses) + 1, bool)
        np.not_equal(sorted_ids[1:], sorted_ids[:-1], out=is_border[1:-1])
        borders = np.flatnonzero(is_border)
        ids, starts = (
            torch.from_numpy(sorted_ids.take(borders[:-1])),
            torch.from_numpy(borders.astype(np.int32)),
        )
        singly = torch.from_numpy(self._counting[: len(borders)])

        if workload.has_wide:
            scalars = _sum_bags(self._scalars, ids, singly)
            gradients = _sum_bags(errors, torch.from_numpy(bags // workload.data.fields), starts).view(-1)
            roots = scalars[:, 1].addcmul_(gradients, gradients).sqrt()
            scalars[:, 0].addcdiv_(gradients, roots, value=-workload.table_rate)
        if workload.dim:
            gradients = _sum_bags(slopes.view(-1, workload.dim), torch.from_numpy(bags), starts)
            if workload.is_rowwise:
                scalars[:, 2].add_(gradients.norm(dim=1).square_(), alpha=1 / workload.dim)
                rows = _sum_bags(self._embeddings, ids, singly)
                rows.addcmul_(gradients, scalars[:, 2:].rsqrt(), value=-workload.table_rate)
            else:
                rows, squares = (_sum_bags(table, ids, singly) for table in (self._embeddings, self._squares))
                adagrad(rows, gradients, squares, workload.table_rate)
                _store_rows(self._squares, ids, squares)
            _store_rows(self._embeddings, ids, rows)
        if workload.has_wide:
            _store_rows(self._scalars, ids, scalars)


class FusedTables:
    """FBGEMM's widths are multiples of four, so the wide weight takes four columns after the embedding."""

    def __init__(self, workload: Workload) -> None:
        from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm

        self._workload = workload
        width = workload.dim + 4 * workload.has_wide
        table = (workload.buckets, width, fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU)
        self._tables = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
            [table] * workload.data.fields,
            optimizer=fbgemm.OptimType["EXACT_ROWWISE_ADAGRAD" if workload.is_rowwise else "EXACT_ADAGRAD"],
            learning_rate=workload.table_rate,
            bounds_check_mode=fbgemm.BoundsCheckMode.NONE,
            device="cpu",
        )
        for weights, (squares,) in zip(
            self._tables.split_embedding_weights(), self._tables.split_optimizer_states()
        ):
            weights.uniform_(-INITIAL_RANGE, INITIAL_RANGE)[:, workload.dim :] = 0
            squares.fill_(INITIAL_ACCUMULATOR)

    def look_up(self, batch: Examples) -> tuple[Tensor, Tensor]:
        dim, fields = self._workload.dim, self._workload.data.fields
        # It takes the bags field by field.
        if self._workload.data.has_bags:
            sizes = np.diff(batch.starts).reshape(-1, fields).T.ravel()
            starts = np.append(0, sizes.cumsum()).astype(np.int32)
            shifts = batch.starts[:-1].reshape(-1, fields).T.ravel() - starts[:-1]
            ids = batch.ids.take(shifts.repeat(sizes) + np.arange(len(batch.ids), dtype=np.int32))
        else:
            ids, starts = batch.ids.reshape(-1, fields).T.ravel(), batch.starts
        with torch.enable_grad():
            self._pooled = self._tables(
                torch.from_numpy(ids % self._workload.buckets), torch.from_numpy(starts)
            )
        pooled = self._pooled.detach().view(len(batch), fields, -1)
        return pooled[:, :, :dim].flatten(1), pooled[:, :, dim : dim + 1].sum(1)

    def update(self, batch: Examples, slopes: Tensor, errors: Tensor) -> None:
        dim, fields = self._workload.dim, self._workload.data.fields
        gradients = torch.zeros_like(self._pooled)
        by_field = gradients.view(len(batch), fields, -1)
        if dim:
            by_field[:, :, :dim] = slopes.view(len(batch), fields, dim)
        by_field[:, :, dim : dim + 1] = errors.view(-1, 1, 1)
        self._pooled.backward(gradients)


def train(tables: Tables | FusedTables, layers: Layers, batches: Iterable[Examples], threads: int) -> int:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    rows = 0
    with torch.inference_mode() if isinstance(tables, Tables) else torch.no_grad():
        for batch in batches:
            numbers, labels = torch.from_numpy(batch.numbers), torch.from_numpy(batch.labels)
            tables.update(batch, *layers.train(*tables.look_up(batch), numbers, labels))
            rows += len(batch)
    return rows


def train_lock_free(tables: Tables | FusedTables, layers: Layers, batches: Iterator[Examples]) -> int:
    lock = threading.Lock()

    def take() -> Examples | None:
        with lock:
            return next(batches, None)

    with ThreadPoolExecutor(CORES) as pool:
        shares = [
            pool.submit(train, tables, layers.for_another_thread(), iter(take, None), 1) for _ in range(CORES)
        ]
    return sum(share.result() for share in shares)


def main() -> None:
    arguments = parse_arguments(__doc__, ("tuned", "lock-free", "fbgemm"))
    workload = WORKLOADS[arguments.workload]
    torch.manual_seed(0)
    tables = FusedTables(workload) if arguments.variant == "fbgemm" else Tables(workload)
    layers = Layers(workload, "cpu")

    summary = Summary()
    # A step this small gains nothing from more threads, and the other cores can parse meanwhile.
    threads = 1 if workload.batch * workload.widths[0] < 50_000 else CORES
    is_lock_free = arguments.variant == "lock-free"
    batches = read_batches(workload, arguments.train_files, overlaps=is_lock_free or threads < CORES)
    rows = (
        train_lock_free(tables, layers, batches) if is_lock_free else train(tables, layers, batches, threads)
    )
    summary.end_training(rows)

    labels, scores = [], []
    for batch in read_batches(workload, arguments.eval_files, overlaps=False):
        labels.append(batch.labels)
        scores.append(
            layers.forward(*tables.look_up(batch), torch.from_numpy(batch.numbers))[-1].view(-1).numpy()
        )
    summary.print(area_under_curve(np.concatenate(labels), np.concatenate(scores)))


if __name__ == "__main__":
    main()
