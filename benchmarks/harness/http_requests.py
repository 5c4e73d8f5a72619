"""Writes rows in Criteo's layout as whole HTTP requests to `tessera serve`, each behind a line with its size.

http_requests.py ROWS score|infer-json|infer-binary EXAMPLES
"""

import itertools
import json
import struct
import sys
from pathlib import Path

COLUMNS = [f"I{i}" for i in range(1, 14)] + [f"C{i}" for i in range(1, 27)]
ROWS = 51200  # Enough that their table rows do not stay in cache.

Cell = int | str | None


def read_rows(path: str) -> list[list[Cell]]:
    with Path(path).open() as file:
        lines = [line.rstrip("\n").split("\t")[1:] for line in itertools.islice(file, ROWS)]
    return [
        [None if not cell else int(cell) if i < 13 else cell for i, cell in enumerate(line)] for line in lines
    ]


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def post(path: str, body: bytes, headers: str = "") -> bytes:
    return (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n{headers}\r\n".encode()
        + body
    )


def request(form: str, rows: list[list[Cell]]) -> bytes:
    if form == "score":
        return post("/score", compact({"examples": [dict(zip(COLUMNS, row)) for row in rows]}))
    inputs: list[dict[str, object]] = []
    binary = b""
    for name, cells in zip(COLUMNS, zip(*rows)):
        texts = ["" if cell is None else str(cell) for cell in cells]
        inputs.append({"name": name, "datatype": "BYTES", "shape": [len(rows)]})
        if form == "infer-json":
            inputs[-1]["data"] = texts
        else:
            packed = b"".join(struct.pack("<I", len(text)) + text.encode() for text in texts)
            inputs[-1]["parameters"] = {"binary_data_size": len(packed)}
            binary += packed
    head = compact({"inputs": inputs, "parameters": {"binary_data_output": bool(binary)}})
    return post("/v2/models/model/infer", head + binary, f"Inference-Header-Content-Length: {len(head)}\r\n")


def main() -> None:
    rows, form, examples = read_rows(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    for first in range(0, len(rows), examples):
        whole = request(form, rows[first : first + examples])
        sys.stdout.buffer.write(b"%d\n%b" % (len(whole), whole))


if __name__ == "__main__":
    main()
