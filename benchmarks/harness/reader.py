"""The fast peers' reader: blocks of a file are parsed and hashed on several threads, with no loop over rows."""

# mypy: disable-error-code="import-not-found, import-untyped"
import sys
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
from numpy.typing import NDArray
from peer import CORES
from workloads import Workload

# Arrow would import pandas during the first block, which costs a second and 50 MiB.
sys.modules.setdefault("pandas", None)  # type: ignore[arg-type]

Floats = NDArray[np.float32]
Ints = NDArray[np.int32]


@dataclass
class Examples:
    labels: Floats
    numbers: Floats  # [examples, numbers]
    ids: Ints  # Rows of the one table that all fields share; by example, then by field.
    starts: Ints  # Where each bag's ids start, and where the last one's end.

    def __len__(self) -> int:
        return len(self.labels)

    def slice(self, first: int, last: int) -> "Examples":
        fields = (len(self.starts) - 1) // len(self)
        starts = self.starts[first * fields : last * fields + 1]
        ids = self.ids[starts[0] : starts[-1]]
        return Examples(self.labels[first:last], self.numbers[first:last], ids, starts - starts[0])

    @staticmethod
    def join(parts: list["Examples"]) -> "Examples":
        if len(parts) == 1:
            return parts[0]
        bases = np.cumsum([0] + [len(part.ids) for part in parts], dtype=np.int32)
        return Examples(
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.numbers for part in parts]),
            np.concatenate([part.ids for part in parts]),
            np.concatenate([part.starts[:-1] + base for part, base in zip(parts, bases)] + [bases[-1:]]),
        )


def _tokens(text: bytes, ends: NDArray[np.integer], sizes: NDArray[np.integer]) -> NDArray[np.uint64]:
    """Each token as a number. None of the workloads' is longer than 8 bytes."""
    words: NDArray[np.uint64] = np.ndarray((len(text) + 1,), np.uint64, bytes(8) + text, strides=(1,))[ends]
    words >>= (64 - 8 * sizes.astype(np.uint8)).astype(np.uint64)
    return words


def _hash(tokens: NDArray[np.uint64], buckets: int) -> Ints:
    """Overwrites `tokens`."""
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        tokens ^= tokens >> np.uint64(29)
        tokens *= np.uint64(multiplier)
    tokens >>= np.uint64(32)
    tokens *= np.uint64(buckets)
    return (tokens >> np.uint64(32)).astype(np.int32)


class Parser:
    def __init__(self, workload: Workload) -> None:
        data = self._data = workload.data
        self._buckets = workload.buckets
        self._first_rows = np.arange(0, workload.table_rows, workload.buckets, dtype=np.int32)
        self._numbers = [f"n{i}" for i in range(data.numbers)]
        self._categories = [f"c{i}" for i in range(1 if data.name == "ip-octets" else data.fields)]
        in_order = (
            self._categories + self._numbers if data.name == "ip-octets" else self._numbers + self._categories
        )
        types = dict.fromkeys(["label", *self._numbers], pa.float32()) | dict.fromkeys(
            self._categories, pa.binary()
        )
        self._options = (
            pyarrow.csv.ReadOptions(use_threads=False, block_size=1 << 30, column_names=["label", *in_order]),
            pyarrow.csv.ParseOptions(delimiter=data.separator, quote_char=False),
            pyarrow.csv.ConvertOptions(column_types=types, null_values=[""]),
        )

    def parse(self, text: bytes) -> Examples:
        if self._data.has_bags:
            return self._parse_bags(text)
        (table,) = pyarrow.csv.read_csv(pa.BufferReader(text), *self._options).combine_chunks().to_batches()
        floats = table.select(["label", *self._numbers]).to_tensor(null_to_nan=True).to_numpy()
        numbers = floats[:, 1:]
        numbers = np.log1p(np.fmax(numbers, 0)) if self._data.name == "criteo" else numbers.copy()
        ids = self._ids(pa.concat_arrays(table.select(self._categories).columns))
        ids = np.add(ids, self._first_rows, order="C").ravel()
        return Examples(floats[:, 0].copy(), numbers, ids, np.arange(len(ids) + 1, dtype=np.int32))

    def _ids(self, cells: pa.Array) -> Ints:
        """[examples, fields], from cells that are in order of their columns."""
        ids: Ints
        if self._data.name == "ip-octets":
            ids = pyarrow.compute.split_pattern(cells, ".").flatten().cast(pa.int32()).to_numpy()
            return ids.reshape(-1, 4)
        _, offsets, text = cells.buffers()
        borders = np.frombuffer(offsets, np.int32, len(cells) + 1)
        if self._data.name == "onehot4000":  # Values run from v0 to v99, and get a row each.
            letters = np.frombuffer(text, np.uint8)
            tens, ones = (letters.take(borders[1:] - back) - 48 for back in (2, 1))
            ids = (np.where(tens < 10, tens * 10, 0) + ones).astype(np.int32)
        else:
            ids = _hash(_tokens(text.to_pybytes(), borders[1:], np.diff(borders)), self._buckets)
        return ids.reshape(self._data.fields, -1).T

    def _parse_bags(self, text: bytes) -> Examples:
        """Arrow has no lists in CSV. All tokens are digits here, the label too."""
        letters = np.frombuffer(text, np.uint8)
        ends = np.flatnonzero((letters < ord("0")) | (letters > ord("9")))
        tokens = _tokens(text, ends, np.diff(ends, prepend=-1) - 1)
        last_of_cell = np.flatnonzero(letters.take(ends) != ord("|")).reshape(-1, self._data.fields + 1)
        labels = (tokens[last_of_cell[:, 0]] == ord("1")).astype(np.float32)
        sizes = np.diff(last_of_cell, axis=1).ravel()
        is_id = np.ones(len(tokens), bool)
        is_id[last_of_cell[:, 0]] = False
        ids = _hash(tokens, self._buckets)[is_id] + np.tile(self._first_rows, len(labels)).repeat(sizes)
        starts = np.append(0, sizes.cumsum()).astype(np.int32)
        return Examples(labels, np.empty((len(labels), 0), np.float32), ids, starts)


def _parsed_blocks(workload: Workload, paths: list[Path], overlaps: bool) -> Iterator[Examples]:
    parser = Parser(workload)
    # Small blocks stay in the cache, but each column of a block has a fixed cost.
    block_bytes = (8 << 20) if workload.data.fields > 100 or CORES > 4 else (2 << 20)

    def parse(path: Path, offset: int) -> Examples | None:
        """The lines that start after `offset`, up to and including the next block's."""
        with path.open("rb") as file:
            file.seek(offset)
            if offset > 0 or workload.data.has_header:
                file.readline()
            if file.tell() > offset + block_bytes:
                return None
            text = file.read(offset + block_bytes - file.tell()) + file.readline()
        return parser.parse(text) if text else None

    blocks = ((path, offset) for path in paths for offset in range(0, path.stat().st_size, block_bytes))
    pending: deque[Future[Examples | None]] = deque()
    with ThreadPoolExecutor(CORES) as pool:
        while True:
            if overlaps or not pending:
                pending.extend(
                    pool.submit(parse, *block) for block in islice(blocks, 2 * CORES - len(pending))
                )
            if not pending:
                return
            for future in () if overlaps else pending:
                future.result()
            if examples := pending.popleft().result():
                yield examples


def read_batches(workload: Workload, paths: list[Path], overlaps: bool) -> Iterator[Examples]:
    """Unless it `overlaps`, nothing is parsed while the caller works, which suits one that uses every core."""
    parts: list[Examples] = []
    missing = workload.batch
    for block in _parsed_blocks(workload, paths, overlaps):
        first = 0
        while first < len(block):
            parts.append(block.slice(first, min(first + missing, len(block))))
            first += len(parts[-1])
            missing -= len(parts[-1])
            if missing == 0:
                yield Examples.join(parts)
                parts, missing = [], workload.batch
    if parts:
        yield Examples.join(parts)
