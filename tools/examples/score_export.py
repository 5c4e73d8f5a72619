#!/usr/bin/env python3
"""Scores a CSV file with a model that `tessera export` wrote, as docs/export.md describes.

    pip install safetensors numpy xxhash
    score_export.py EXPORT_DIR ROWS.csv

export_cells.py lies beside it. Both are written to be ported, not to be fast, and expect rows that `tessera predict` accepts.
"""

import base64
import bisect
import csv
import ipaddress
import json
import math
import re
import struct
import sys
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from export_cells import (
    bag_values,
    fold,
    parse_boolean,
    parse_marked_number,
    parse_time,
    plain,
    vector_entries,
    weighted_items,
    words,
)
from numpy.typing import NDArray
from safetensors.numpy import load_file

Entry = dict[str, Any]  # An object in features.json.
Vector = NDArray[np.float64]
Weighted = list[tuple[int, float]]  # Keys or ids, each with its weight.

NONE = 2**64 - 1  # Also the mask that makes Python's integers wrap round.


def mix(s: int, i: int) -> int:
    x = (s + (i + 1) * 0x9E3779B97F4A7C15) & NONE
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & NONE
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & NONE
    return x ^ (x >> 31)


def bucket(h: int, n: int) -> int:
    return (h * n) >> 64  # The product needs 128 bits.


def hash_text(text: str) -> int:
    return xxhash.xxh3_64_intdigest(plain(text).encode(errors="surrogateescape"))


def hash_terms(text: str) -> list[int]:
    """Of its words, and of its pairs of words."""
    hashes = [hash_text(word) for word in words(text)]
    return hashes[:1] + [h for before, word in pairwise(hashes) for h in (word, mix(before, word))]


@cache
def vocabulary(text: str) -> dict[int, int]:
    """The id of each hash."""
    return {h: i for i, (h,) in enumerate(struct.iter_unpack("<Q", base64.b64decode(text)))}


def id_of_hash(entry: Entry, h: int) -> int:
    if entry["encoding"] in ("exact", "multi_hash"):
        return min(h, NONE - 1)
    known = vocabulary(entry.get("vocabulary", ""))
    return known.get(h, len(known) + bucket(h, entry["size"]))


def id_of_value(column: Entry, value: str) -> int:
    text = plain(value)
    if column["type"] == "identity":
        return int(text)
    if column["encoding"] == "exact" and re.fullmatch(r"0|[1-9][0-9]{0,19}", text) and int(text) < NONE:
        return int(text)
    return id_of_hash(column, hash_text(value))


def key_of_id(entry: Entry, id_: int, i: int) -> int:
    """The id's key in table number i of a column or a cross."""
    if entry["encoding"] == "quotient_remainder":
        return divmod(id_, int(entry["divisor"]))[i]
    if entry["encoding"] == "multi_hash":
        return bucket(mix(id_, i), entry["size"])
    return id_


def keys_of_ids(entry: Entry, ids: Weighted) -> dict[int, Weighted]:
    if entry.get("positions", 1) > 1:
        first, *later = entry["tables"]
        keys = [(key_of_id(entry, id_, 0), weight) for id_, weight in ids]
        return {t: [keys.pop()] if keys else [] for t in reversed(later)} | {first: keys}
    return {
        t: [(key_of_id(entry, id_, i), weight) for id_, weight in ids] for i, t in enumerate(entry["tables"])
    }


def transform(column: Entry, x: float) -> float:
    return math.copysign(math.log1p(abs(x)), x) if column["log"] else x


def within(limits: list[float] | None, x: float) -> float:
    return min(max(x, limits[0]), limits[1]) if limits else x


def scale_number(column: Entry, x: float) -> float:
    y = (transform(column, x) - column["mean"]) * column["inverse_stddev"]
    return float(np.float32(within([-column["clip"], column["clip"]], y)))


def encode_number(column: Entry, x: float | None) -> tuple[float, int, int]:
    """The model's number, the key of the column's table, and the bin that crosses take."""
    boundaries = column["bin_boundaries"]
    scaled = column["if_missing"] if x is None else scale_number(column, x)
    number = within(column.get("range"), scaled)
    bin_ = 0 if x is None else 1 + bisect.bisect_right(boundaries, x)
    if x is None or number == scaled:
        return number, bin_, bin_
    return number, 1 + sum(scale_number(column, b) <= number for b in boundaries), bin_


def parse_address(cell: str) -> int:
    if with_port := re.fullmatch(r"(\[.*\]|[0-9.]+):[0-9]+", cell):
        cell = with_port[1]
    text = cell.strip("[]").partition("%")[0]
    if "." in text:  # ipaddress refuses the zeros that may pad an octet.
        head, _, octets = text.rpartition(":")
        text = (head or "::ffff") + ":" + ".".join(str(int(octet)) for octet in octets.split("."))
    return int(ipaddress.IPv6Address(text))


class Model:
    def __init__(self, directory: Path) -> None:
        self.features: Entry = json.loads((directory / "features.json").read_bytes())
        if self.features["version"] > 4:
            sys.exit(f"{directory} is of version {self.features['version']}, and this script knows 1 to 4")
        self.tensors = load_file(directory / "model.safetensors")
        self.folds: bool = self.features.get("fold_spellings", False)

    def address_part(self, part: Entry, cell: str) -> tuple[int, int] | None:
        """The part's value, which crosses take, and its key."""
        if not re.search("[0-9:]", cell):
            return None
        address = parse_address(cell)
        if part["type"] == "range":
            intervals = self.tensors[part["ranges"]]
            words = [(address >> shift) & 0xFFFFFFFF for shift in (96, 64, 32, 0)]
            # The tensor has the lowest word first, but the highest decides the order.
            after = bisect.bisect_right(intervals, words, key=lambda interval: interval[3::-1].tolist())
            value = int(intervals[after - 1, 4])
            return value, value
        is_v4 = address >> 32 == 0xFFFF
        place, bits = (part["v4"], 32) if is_v4 else (part["v6"], 128)
        if place is None:
            return None
        address %= 1 << bits
        if part["type"] == "octet":
            value = (address >> (bits - 8 - 8 * place)) & 0xFF
            return value, value
        prefix, v4_rows = address >> (bits - place), part["v4_rows"]
        if is_v4:
            own_row = part["exact"] or v4_rows >= 1 << place
            return prefix, prefix if own_row else bucket(mix(0, prefix), v4_rows)
        value = min(mix(mix(0, prefix >> 64), prefix & NONE), NONE - 1)
        return value, value if part["exact"] else v4_rows + bucket(value, part["rows"] - v4_rows)

    def parts(self, column: Entry, cell: str) -> list[tuple[int, int] | None]:
        if column["type"] == "address":
            return [self.address_part(part, cell) for part in column["parts"]]
        if time := parse_time(cell, column["format"]):
            values = (time.hour, time.weekday(), time.day - 1, time.month - 1)
            return [(x, column["keys"][i][x] if "keys" in column else x) for i, x in enumerate(values)]
        return [None] * 4

    def items(self, column: Entry, cell: str) -> list[tuple[str, float]]:
        return weighted_items(cell, self.features["multi_separator"], column.get("separator"), self.folds)

    def number(self, column: Entry, row: dict[str, str]) -> float | None:
        """None if it is missing."""
        if column.get("from_bag") is None:
            flag = parse_boolean(row[column["name"]], column.get("flag", False))
            return (
                parse_marked_number(row[column["name"]], column.get("style", "none"))
                if flag is None
                else flag
            )
        source = self.features["columns"][column["from_bag"]]
        cell = row[source["name"]]
        if source["type"] == "time":
            time = parse_time(cell, source["format"])
            return time.timestamp() if time else None
        if source["type"] == "vector":
            entries, is_sparse = vector_entries(cell)
            return entries.get(int(column["id"]), 0 if is_sparse else None)
        return dict(self.items(source, cell)).get(plain(column["id"]))

    def values(self, c: int, cell: str) -> list[tuple[str, float]]:
        """The values of a hashed or an identity column, with their weights."""
        column = self.features["columns"][c]
        if column["weighted"]:
            numbers = {plain(n["id"]) for n in self.features["columns"] if n.get("from_bag") == c}
            return [(id_, transform(column, x)) for id_, x in self.items(column, cell) if id_ not in numbers]
        if column["bag"]:
            bar = self.features["multi_separator"]
            return [(value, 1) for value in bag_values(cell, bar, column.get("separator"), self.folds)]
        cell = fold(cell) if self.folds else cell
        if column["booleans"] and (flag := parse_boolean(cell, self.folds)) is not None:
            cell = column["booleans"][flag]
        return [(cell, 1)] if cell or column["type"] == "hashed" else []

    def encode(self, row: dict[str, str]) -> tuple[list[float], dict[int, Weighted]]:
        """The row's numbers, and its keys by table."""
        numbers: list[float] = []
        keys: dict[int, Weighted] = {}
        lists: dict[tuple[int, int | None], Weighted] = {}  # What a column, or a part of it, gives a cross.
        for c, column in enumerate(self.features["columns"]):
            tables = column["tables"]
            cell = row[column["name"]] if column.get("from_bag") is None else ""
            if column["type"] == "number":
                number, key, bin_ = encode_number(column, self.number(column, row))
                numbers.append(number)
                keys |= {t: [(key, 1)] for t in tables}
                lists[c, None] = [(bin_, 1)]
            elif column["type"] == "text":
                lists[c, None] = [(h, 1) for h in hash_terms(cell)]
                keys |= keys_of_ids(column, [(id_of_hash(column, h), 1) for h, _ in lists[c, None]])
            elif column["type"] in ("address", "time"):
                parts = self.parts(column, cell)
                keys |= {t: [(part[1], 1)] if part else [] for t, part in zip(tables, parts, strict=False)}
                lists |= {(c, i): [(part[0] if part else NONE, 1)] for i, part in enumerate(parts)}
                lists[c, None] = [(mix(i, part[0]), 1) for i, part in enumerate(parts) if part]
            elif column["type"] != "vector":
                values = self.values(c, cell)
                ids = [(id_of_value(column, value), weight) for value, weight in values]
                keys |= keys_of_ids(column, ids)
                if column["type"] == "hashed":
                    lists[c, None] = [(hash_text(value), weight) for value, weight in values]
                else:
                    lists[c, None] = ids if ids or column["bag"] else [(NONE, 1)]
        for cross in self.features["crosses"]:
            ways: Weighted = [(0, 1)]
            for member in cross["members"]:
                ways = [
                    (mix(h, v), a * b) for h, a in ways for v, b in lists[member["column"], member["part"]]
                ]
            keys |= keys_of_ids(cross, [(id_of_hash(cross, h), weight) for h, weight in ways])
        return numbers, keys

    def as_held(self, embedding: Vector) -> Vector:
        """The embedding as the model's tables would hold it."""
        if self.features.get("row_precision") != "fp16":
            return embedding
        return np.clip(embedding.astype(np.float32), -65504, 65504).astype(np.float16).astype(float)

    def pool(self, table: Entry, keys: Weighted) -> tuple[Vector, float]:
        """The pooled embedding and wide weight."""
        name, dim = table["tensors"], table["dim"]
        known = self.tensors[f"{name}/keys"]
        embedding, wide = np.zeros(dim), 0.0
        for key, given in keys:
            weight = within(table.get("weight_range"), given)
            # Given a plain int, NumPy may compare as doubles, which cannot tell large keys apart.
            at = int(np.searchsorted(known, np.uint64(key)))
            if at < len(known) and int(known[at]) == key:
                if dim:
                    scale = self.tensors[f"{name}/scales"][at] if f"{name}/scales" in self.tensors else 1
                    stored = self.tensors[f"{name}/embeddings"][at].astype(float)
                    embedding += weight * self.as_held(stored * scale)
                if table["wide"]:
                    wide += weight * float(self.tensors[f"{name}/wide"][at])
            elif not table["exact"]:  # Training never touched this row, so it still has its starting values.
                draws = np.array([mix(mix(int(table["seed"]), key), c) >> 40 for c in range(dim)])
                start = self.features["embedding_init_range"] * (draws - 2**23) / 2**23
                embedding += weight * self.as_held(start)
        count = len(keys) if keys and table["pooling"] == "mean" else 1
        return embedding / count, wide / count

    def times(self, vector: Vector | list[float], name: str) -> Vector:
        """The vector times a tensor; 0 leaves the term out if the tensor is absent."""
        return np.array(vector) @ self.tensors[name] if name in self.tensors else np.zeros(1)

    def affine(self, layer: str, **inputs: Vector) -> Vector:
        terms = [self.times(vector, f"{layer}/{name}") for name, vector in inputs.items()]
        return np.array(sum(terms, self.tensors[f"{layer}/bias"][0]))

    def activate(self, z: Vector) -> Vector:
        return np.where(z > 0, z, self.features["negative_slope"] * z)

    def tower(self, **inputs: Vector) -> Vector:
        for n in range(self.features["hidden_layers"]):
            inputs = {"weights": self.activate(self.affine(f"layer{n}", **inputs))}
        return self.affine("output", **inputs)

    def layers_named(self, stem: str) -> list[str]:
        return [f"{stem}{n}" for n in range(len(self.tensors)) if f"{stem}{n}/bias" in self.tensors]

    def deep(self, embeddings: list[Vector], numbers: Vector) -> Vector:
        interaction = self.features.get("interaction", "none")
        joined = np.concatenate([np.zeros(0), *embeddings])
        bottom = numbers
        for layer in self.layers_named("bottom"):
            bottom = self.activate(self.affine(layer, weights=bottom))
        if interaction == "dcn":
            x = first = np.concatenate([joined, bottom])
            for layer in self.layers_named("cross"):
                is_low_rank = f"{layer}/down/weights" in self.tensors
                mapped = self.times(x, f"{layer}/down/weights") if is_low_rank else x
                x = first * self.affine(layer, weights=mapped) + x
            if "crossed/weights" not in self.tensors:
                return self.tower(weights=x)
            return self.tower(weights=first) + self.times(x, "crossed/weights")
        if interaction == "dlrm":
            vectors = embeddings + [bottom] * (len(numbers) > 0)
            dots = np.array([a @ b for i, a in enumerate(vectors) for b in vectors[:i]])
            return self.tower(bottom_weights=bottom, dot_weights=dots)
        logits = self.tower(embedding_weights=joined, number_weights=numbers)
        if interaction == "deepfm":
            pairs = np.sum([a * b for i, a in enumerate(embeddings) for b in embeddings[:i]], axis=0)
            logits += self.times(pairs, "pairs/weights") if len(logits) > 1 else pairs.sum()
        return logits

    def predict(self, row: dict[str, str]) -> Vector:
        """One number, or the probability of each class."""
        features = self.features
        numbers, keys = self.encode(row)
        pooled = [self.pool(table, keys[t]) for t, table in enumerate(features["tables"])]
        logits = self.times(numbers, "wide/number_weights") + sum(wide for _, wide in pooled)
        embeddings: list[Vector] = []
        for entry in features["inputs"]:
            joined, *others = (pooled[t][0] for t in entry["tables"])
            for other in others:
                joined = joined * (1 + other) if entry["combine"] == "product" else joined + other
            dim = len(joined) - features.get("class_columns", 0)
            if dim < len(joined):
                logits = logits + joined[dim:]
            if dim > 0:
                embeddings.append(joined[:dim])

        logits = logits + self.deep(embeddings, np.array(numbers))
        if features["loss"] == "squared":
            value = logits[0] * features["label_stddev"] + features["label_mean"]
            return np.array([within(features.get("label_range"), value)])
        if features["loss"] == "logistic":
            return np.array(1 / (1 + np.exp(np.minimum(-logits, 700))))  # More would overflow.
        shares = np.exp(logits - logits.max())
        return np.array(shares / shares.sum())


def read_rows(path: Path) -> Iterator[list[str]]:
    # Not the csv module: it hides whether a cell was quoted, and only outside quotes are spaces padding.
    text = path.read_bytes().decode("utf-8-sig", errors="surrogateescape").removesuffix("\n") + "\n"
    cells: list[str] = []
    for match in re.finditer(r'[ \t\r]*(?:"((?:[^"]|"")*)"|([^,\n]*?))[ \t\r]*([,\n])', text):
        quoted, bare, end = match.groups()
        cells.append(bare if quoted is None else quoted.replace('""', '"'))
        if end == "\n":
            if len(cells) > 1 or bare != "":  # A blank line is not a row.
                yield cells
            cells = []


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit("usage: score_export.py EXPORT_DIR ROWS.csv")
    model = Model(Path(sys.argv[1]))
    rows = read_rows(Path(sys.argv[2]))
    header = next(rows)
    classes = model.features.get("classes", [])
    out = csv.writer(sys.stdout, lineterminator="\n")
    out.writerow([f"probability_{name}" for name in classes] or ["prediction"])
    for cells in rows:
        out.writerow(f"{value:.9g}" for value in model.predict(dict(zip(header, cells, strict=True))))


if __name__ == "__main__":
    main()
