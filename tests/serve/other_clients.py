"""Checks `tessera serve` with NVIDIA's tritonclient and Prometheus's parser. It writes to the current folder.

other_clients.py TESSERA
"""

import contextlib
import csv
import http.client
import io
import subprocess
import sys
import unittest
from pathlib import Path

import numpy as np
import tritonclient.http as triton
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

TESSERA = sys.argv.pop(1)
TOKEN = "0123456789abcdef"
HEADERS = {"Authorization": f"Bearer {TOKEN}"}
CITY = 'the "city" \\ Köln'  # A label must escape it.
NUMERIC = [
    "INT8",
    "INT16",
    "INT32",
    "INT64",
    "UINT8",
    "UINT16",
    "UINT32",
    "UINT64",
    "FP16",
    "BF16",
    "FP32",
    "FP64",
]


def draw(rows, seed):
    random = np.random.default_rng(seed)
    price = random.normal(size=rows).astype(np.float32)
    price[::10] = np.nan
    return {
        "price": price,
        "shelf": random.integers(0, 100, rows),
        "member": random.random(rows) < 0.5,
        CITY: random.choice(["Oslo", "Köln", "a,b"], rows).astype(object),
        "place": random.normal(size=(rows, 3)).astype(np.float32),
    }


def as_text(value):
    if np.ndim(value) == 1:
        return " ".join(map(str, value))
    return "" if str(value) == "nan" else str(value)


def write(path, columns):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(map(as_text, row) for row in zip(*columns.values()))


def run(*arguments):
    return subprocess.run([TESSERA, *arguments], check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def train(labels, *flags):
    columns = draw(2000, 1)
    write("rows.csv", {"label": labels(columns["shelf"]), **columns})
    common = "--train-files rows.csv --job-dir trained --restart --device cpu --epochs 1 --holdout 0 --verbosity error"
    run(
        "train",
        *common.split(),
        "--categorical",
        "shelf",
        "--vector",
        "place",
        "--hash-buckets",
        "1000000",
        *flags,
    )


def predict(columns):
    write("new.csv", columns)
    rows = csv.reader(
        io.StringIO(run("predict", "--model", "trained", "--device", "cpu", "--files", "new.csv"))
    )
    return np.array(list(rows)[1:])


@contextlib.contextmanager
def serve():
    Path("token").write_text(TOKEN)
    command = [
        TESSERA,
        *["serve", "--model", "trained", "--port", "0", "--token-file", "token", "--timeout", "1000"],
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
        try:
            address = service.stdout.readline().strip().removeprefix("Listening on http://")
            assert address.startswith("127.0.0.1:"), address
            with triton.InferenceServerClient(address, network_timeout=1000) as client:
                yield client, address
        finally:
            service.terminate()
    assert service.returncode == 0


def infer(client, columns, binary=True, **options):
    inputs = []
    for name, values in columns.items():
        inputs.append(triton.InferInput(name, list(values.shape), np_to_triton_dtype(values.dtype)))
        inputs[-1].set_data_from_numpy(values, binary_data=binary)
    return client.infer("model", inputs, headers=dict(HEADERS), **options)  # It adds to the headers.


class OtherClients(unittest.TestCase):
    def test_every_form_of_tensor_gets_the_bits_of_predict(self):
        train(lambda shelf: shelf % 2)
        columns = draw(3000, 2)
        expected = predict(columns)[:, 0].astype(np.float32)
        self.assertGreater(len(set(expected)), 2000)
        texts = {name: np.array(list(map(as_text, values)), object) for name, values in columns.items()}
        with serve() as (client, _):

            def check(tensors, binary=True, **options):
                result = infer(client, tensors, binary, **options)
                np.testing.assert_array_equal(result.as_numpy("prediction"), expected, strict=True)

            self.assertTrue(
                client.is_server_live() and client.is_server_ready() and client.is_model_ready("model")
            )
            self.assertFalse(client.is_model_ready("other", headers=HEADERS))
            self.assertEqual(client.get_server_metadata(headers=HEADERS)["name"], "tessera")
            metadata = client.get_model_metadata("model", "1", headers=HEADERS)
            self.assertEqual([each["name"] for each in metadata["inputs"]], list(columns))
            with self.assertRaisesRegex(InferenceServerException, "Bearer"):
                client.get_model_metadata("model")

            for binary in True, False:
                outputs = [triton.InferRequestedOutput("prediction", binary_data=binary)]
                check(columns, binary, outputs=outputs)
                check({name: values[:, None] for name, values in texts.items()}, binary, model_version="1")
            for datatype in NUMERIC:
                check({**texts, "shelf": columns["shelf"].astype(triton_to_np_dtype(datatype))})
            for algorithm in "gzip", "deflate":
                check(texts, request_compression_algorithm=algorithm)
            nothing = infer(client, {name: values[:0] for name, values in columns.items()})
            self.assertEqual(nothing.as_numpy("prediction").shape, (0,))
            texts["price"][7] = "12o"
            with self.assertRaisesRegex(InferenceServerException, "index 7: column 'price': '12o'"):
                infer(client, texts)

    def test_numbers_and_classes(self):
        columns = draw(100, 2)
        train(lambda shelf: shelf * 1000.5, "--loss", "squared")
        with serve() as (client, _):
            np.testing.assert_array_equal(
                infer(client, columns).as_numpy("prediction"),
                predict(columns)[:, 0].astype(float),
                strict=True,
            )

        train(lambda shelf: np.array(["low", "mid", "über"])[shelf % 3], "--loss", "softmax")
        expected = predict(columns)
        with serve() as (client, _):
            self.assertEqual(
                client.get_model_metadata("model", headers=HEADERS)["parameters"]["classes"],
                ["low", "mid", "über"],
            )
            as_json = [
                triton.InferRequestedOutput(name, binary_data=False)
                for name in ("prediction", "probabilities")
            ]
            for outputs in None, as_json:
                result = infer(client, columns, outputs=outputs)
                classes = [each if outputs else each.decode() for each in result.as_numpy("prediction")]
                self.assertEqual(classes, list(expected[:, 0]))
                np.testing.assert_array_equal(
                    result.as_numpy("probabilities"), expected[:, 1:].astype(np.float32), strict=True
                )

    def test_metrics(self):
        train(lambda shelf: shelf % 2)
        columns = draw(100, 2)
        columns[CITY][:25] = "Paris"
        with serve() as (client, address):
            infer(client, columns)
            with self.assertRaises(InferenceServerException):
                infer(client, {"price": columns["price"]})
            with contextlib.closing(http.client.HTTPConnection(address)) as connection:
                connection.request("GET", "/metrics", headers=HEADERS)
                families = list(text_string_to_metric_families(connection.getresponse().read().decode()))
        self.assertEqual({family.type for family in families}, {"counter", "gauge", "histogram"})
        found = {
            (each.name, *each.labels.values()): each.value for family in families for each in family.samples
        }
        expected = {
            ("tessera_requests_total", "infer", "200"): 1,
            ("tessera_requests_total", "infer", "400"): 1,
            ("tessera_request_errors_total", "infer"): 1,
            ("tessera_request_duration_seconds_count", "infer"): 2,
            ("tessera_request_duration_seconds_bucket", "infer", "+Inf"): 2,
            ("tessera_column_examples_total", CITY): 100,
            ("tessera_column_unknown_total", CITY): 25,
            ("tessera_column_unknown_ratio", CITY): 0.25,
            ("tessera_column_unknown_ratio", "shelf"): 0,
            ("tessera_column_missing_ratio", CITY): 0,
            ("tessera_column_missing_ratio", "price"): 0.1,
        }
        self.assertEqual({key: found.get(key) for key in expected}, expected)


if __name__ == "__main__":
    unittest.main()
