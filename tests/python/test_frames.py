"""Frames, against Parquet files of the same rows."""

import datetime
import decimal
import subprocess
import sys
import uuid

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tessera
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

QUICK = {"device": "cpu", "epochs": 2, "hidden": (8,), "train_batch_size": 64, "verbosity": "error"}
START = datetime.datetime(2026, 1, 1, tzinfo=datetime.timezone.utc)


def word(i):
    return f"a rather long word {i}" if i % 2 else f"w{i}"


def numbers(i):
    return [i / 2, -i, 1.5]


def words(i):
    return [word(i), None, word(i + 1)][: i % 4]


def moment(i):
    return START + datetime.timedelta(hours=31 * i, milliseconds=i)


TYPES = [
    (pa.bool_(), lambda i: i > 7),
    *((kind, lambda i: i - 9) for kind in (pa.int8(), pa.int16(), pa.int32(), pa.int64())),
    *((kind, lambda i: 255 - i) for kind in (pa.uint8(), pa.uint16())),
    (pa.uint32(), lambda i: 2**32 - 1 - 999 * i),
    (pa.uint64(), lambda i: 2**64 - 1 - i),
    (pa.float64(), lambda i: float(i - 9) or -0.0),
    *((kind, lambda i: f"id{i}" * (i % 3)) for kind in (pa.string(), pa.large_string(), pa.string_view())),
    (pa.dictionary(pa.int16(), pa.string()), lambda i: f"{i:08}"),
    (pa.string(), lambda i: f" a,{i}" if i == 3 else f"a{i}"),
    (pa.float16(), lambda i: np.float16(i / 3)),
    *((kind, lambda i: i / 3 if i else float("nan")) for kind in (pa.float32(), pa.float64())),
    *((kind, lambda i: decimal.Decimal(i - 9) / 4) for kind in (pa.decimal128(9, 2), pa.decimal256(50, 3))),
    *((kind, word) for kind in (pa.string(), pa.large_string(), pa.string_view())),
    *((kind, lambda i: bytes([200 + i, 65])) for kind in (pa.binary(), pa.binary(2))),
    *((pa.dictionary(index, pa.string()), word) for index in (pa.int8(), pa.uint32())),
    (pa.dictionary(pa.int32(), pa.int64()), lambda i: 7 * i),
    (pa.uuid(), lambda i: uuid.UUID(int=i).bytes),
    *((kind, lambda i: moment(i).date()) for kind in (pa.date32(), pa.date64())),
    *((pa.timestamp(*unit), moment) for unit in (["s"], ["ms"], ["us", "UTC"], ["ns", "Asia/Tokyo"])),
    *((kind, lambda i: datetime.time(i, i)) for kind in (pa.time32("s"), pa.time64("us"))),
    (pa.duration("ms"), lambda i: 1000 * i),
    *((kind(pa.string()), words) for kind in (pa.list_, pa.large_list, pa.list_view)),
    (pa.list_(pa.dictionary(pa.int32(), pa.string())), words),
    (pa.list_(pa.int64()), lambda i: list(range(i, i + i % 5))),
    *((kind, numbers) for kind in (pa.list_(pa.float32()), pa.list_(pa.float64(), 3))),
    (pa.map_(pa.string(), pa.float32()), lambda i: [(word(i), 0.5), ("all", i)]),
    (pa.struct({"age": pa.int32(), "tags": pa.list_(pa.string())}), lambda i: {"age": i, "tags": words(i)}),
]


def model_of(rows, name, **keywords):
    tessera.train(train_files=rows, job_dir=name, **QUICK | {"label": "y"} | keywords)
    return tessera.load(name)


@pytest.mark.parametrize(("kind", "value"), TYPES, ids=[str(kind) for kind, _ in TYPES])
def test_each_type_counts_as_in_parquet(kind, value, predict):
    random = np.random.default_rng(2)
    picks = random.integers(0, 17, 1500).tolist()
    has_nulls = not pa.types.is_fixed_size_list(kind)  # Arrow cannot write those.
    values = [None if i == 16 and has_nulls else value(i) for i in picks]
    whole = pa.table({"v": pa.array(values, kind), "y": [int(i > 7) for i in picks]})
    # Batches that start inside their buffers, and inside a byte of their bitmaps.
    table = pa.concat_tables([whole.slice(3, 700), whole.slice(0, 0), whole.slice(709)])
    pq.write_table(table, "rows.parquet")

    from_file = model_of("rows.parquet", "file")
    expected = predict("file", "rows.parquet")
    assert len(set(expected)) > 1
    for name, rows in (("held", table), ("spooled", table.to_reader(333))):
        model_of(rows, name)
        np.testing.assert_array_equal(predict(name, "rows.parquet"), expected)
    np.testing.assert_array_equal(from_file.predict_proba(table)[:, 1].astype(np.float32), expected)


def test_every_library_gives_the_model_of_the_parquet_file(clicks, command, predict):
    frame, y = clicks
    frame.assign(clicked=y).to_parquet("rows.parquet")
    command("train --train-files rows.parquet --label clicked --job-dir job --device cpu")
    expected = predict("job", "rows.parquet")
    forms = (
        lambda: frame,
        lambda: pl.from_pandas(frame),
        lambda: pa.table(frame),
        lambda: duckdb.sql("select * exclude (clicked) from 'rows.parquet'"),
    )
    for form in forms:
        model = tessera.Classifier(device="cpu").fit(form(), y)
        np.testing.assert_array_equal(model.predict_proba(form())[:, 1].astype(np.float32), expected)


def test_rows_beyond_the_sample_and_one_row_group_give_the_model_of_their_file():
    random = np.random.default_rng(5)
    ids = np.sort(random.integers(0, 5000, 1_200_000))
    table = pa.table({"id": ids.astype(str), "x": ids % 7, "y": random.random(len(ids)) < ids % 3 / 3})
    keywords = {"epochs": 1, "train_batch_size": 8192}
    expected = model_of(table, "frame", **keywords).predict_proba(table[::999])
    for codec in ("none", "zstd"):
        pq.write_table(table, f"{codec}.parquet", compression=codec)
        model = model_of(f"{codec}.parquet", codec, **keywords)
        np.testing.assert_array_equal(model.predict_proba(table[::999]), expected)


def test_a_sparse_matrix_counts_as_a_libsvm_file(predict):
    X = sparse.random_array((800, 50), density=0.1, format="csr", rng=3, dtype=np.float32).ceil()
    y = (X[:, :10].sum(axis=1) > 0).astype(int)
    dump_svmlight_file(X, y, "rows.libsvm")
    model = tessera.Classifier(**QUICK | {"epochs": 10}).fit(X, y)
    model.save("job")
    assert model.score(X, y) > 0.95
    for form in (X, X.tocoo(), X.tocsc(), X.toarray()):
        np.testing.assert_allclose(model.predict_proba(form)[:, 1], predict("job", "rows.libsvm"), atol=1e-6)


def test_what_pandas_holds_apart_from_arrow_counts_as_its_text(predict):
    x = np.arange(600) % 6
    frame = pd.DataFrame(
        {
            "mixed": pd.Series([[1, "a", 2.5, None, "b", pd.NA][i] for i in x], dtype=object),
            "binned": pd.cut(x, 3),
            "nullable": pd.array([None if i == 0 else i for i in x], dtype="Int16"),
            "sparse": pd.arrays.SparseArray(x // 5),
            7: x / 2,
        },
        index=x[::-1],
    )
    model = tessera.Classifier(**QUICK).fit(frame, x > 2)
    model.save("job")
    frame.to_csv("rows.csv", index=False)
    np.testing.assert_array_equal(
        model.predict_proba(frame)[:, 1].astype(np.float32), predict("job", "rows.csv")
    )


def test_a_failing_stream_ends_the_job():
    batch = pa.record_batch({"x": [1, 2], "y": [0, 1]})

    def batches():
        yield batch
        raise ZeroDivisionError("in the query")

    with pytest.raises(pa.ArrowException, match="in the query"):
        model_of(pa.RecordBatchReader.from_batches(batch.schema, batches()), "job")


STREAM = """
import numpy as np, pyarrow as pa, tessera
def resident(field):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(field)) >> 10
def batches(count):
    random = np.random.default_rng(4)
    for _ in range(count):
        x = random.normal(size=(4, 4096))
        yield pa.record_batch({"y": x[0] > 0, "note": ["n" * 1000] * 4096, **dict(zip("abcd", x))})
def train(count):
    stream = pa.RecordBatchReader.from_batches(next(batches(1)).schema, batches(count))
    return tessera.train(train_files=stream, label="y", job_dir=f"job{count}", host_memory="96MiB", epochs=1,
                         device="cpu", threads=2, hidden=[8], verbosity="error")["train_rows"]
train(2)
before = resident("VmRSS")
print(train(100), resident("VmHWM") - before)
"""


def test_a_stream_of_four_times_the_limit_trains_within_it():
    rows, grown = map(int, subprocess.check_output([sys.executable, "-c", STREAM]).split())
    assert rows == 409600
    assert grown <= 96
