"""As much of S3 and of GCS as Arrow's clients use, on loopback, with faults to order. fake_store.h starts it.

    fake_store.py FOLDER [CERTIFICATE]

The objects of every bucket are the files under FOLDER/objects. It prints its port, adds a line to FOLDER/requests for
each request, and goes by FOLDER/script, a JSON object that fake_store.h explains. It is also a proxy for itself.
"""

import contextlib
import gzip
import json
import os
import re
import socket
import ssl
import sys
import threading
import time
import uuid
from dataclasses import dataclass, field
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BufferedIOBase, BytesIO
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

FOLDER = Path(sys.argv[1])
OBJECTS = FOLDER / "objects"
LOCK = threading.Lock()
UPLOADS: dict[str, dict[int, bytes]] = {}
COUNTS: dict[str, int] = {}  # Of the requests that each script has matched.


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


def read_chunks(source: BufferedIOBase) -> bytes:
    chunks = []
    while size := int(source.readline().split(b";")[0], 16):
        chunks.append(source.read(size))
        source.readline()
    while source.readline().strip():
        pass
    return b"".join(chunks)


def store(key: str, content: bytes) -> None:
    if key.endswith("/"):  # A folder's marker, which no test needs.
        return
    draft = FOLDER / uuid.uuid4().hex
    draft.write_bytes(content)
    (OBJECTS / key).parent.mkdir(parents=True, exist_ok=True)
    draft.replace(OBJECTS / key)


def keys_under(prefix: str) -> list[str]:
    walk = os.walk(OBJECTS / prefix.rpartition("/")[0])
    keys = (os.path.relpath(f"{folder}/{name}", OBJECTS) for folder, _, names in walk for name in names)
    return sorted(key for key in keys if key.startswith(prefix))


def timestamp(key: str) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime((OBJECTS / key).stat().st_mtime))


def xml(status: int, tag: str, inner: str) -> Reply:
    return Reply(status, f'<?xml version="1.0" encoding="UTF-8"?><{tag}>{inner}</{tag}>'.encode())


def as_json(value: object, status: int = 200) -> Reply:
    return Reply(status, json.dumps(value).encode(), {"Content-Type": "application/json"})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    script: dict[str, Any]
    query: dict[str, str]
    is_tunnelled = False

    def log_message(self, format: str, *args: object) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            if self.connection.recv(1, socket.MSG_PEEK) == b"\x16":  # A TLS handshake.
                self.start_tls()
            super().handle()

    def start_tls(self) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(sys.argv[2])
        self.request = context.wrap_socket(self.connection, server_side=True)
        self.setup()

    def do_CONNECT(self) -> None:
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.is_tunnelled, self.close_connection = True, False
        self.start_tls()

    def serve(self) -> None:
        if self.headers["Transfer-Encoding"] == "chunked":
            body = read_chunks(self.rfile)
        else:
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if "aws-chunked" in (self.headers["Content-Encoding"] or ""):
            body = read_chunks(BytesIO(body))
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query, keep_blank_values=True))
        fault = self.note(
            ("proxied " if url.scheme or self.is_tunnelled else "") + f"{self.command} {url.path}?{url.query}"
        )
        time.sleep(self.script.get("latency", 0))

        is_gcs = re.match("(/upload)?/storage/v1/", url.path)
        if fault.isdigit():
            code = {"403": "AccessDenied", "503": "SlowDown"}.get(fault, "Scripted")
            error = {"error": {"code": int(fault), "message": code}}
            reply = as_json(error, int(fault)) if is_gcs else xml(int(fault), "Error", f"<Code>{code}</Code>")
        else:
            with LOCK:
                reply = self.gcs(url.path, body) if is_gcs else self.s3(unquote(url.path), body)
        self.close_connection |= fault == "cut"
        if fault == "cut" and (self.command == "HEAD" or not reply.body):
            return
        self.send_response(reply.status)
        for name, value in {"Content-Length": str(len(reply.body)), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body[: len(reply.body) // 2] if fault == "cut" else reply.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def note(self, line: str) -> str:
        """Logs a request, and returns the fault that it is to meet, if any."""
        with LOCK:
            text = (FOLDER / "script").read_text()
            self.script = json.loads(text)
            with (FOLDER / "requests").open("a") as log:
                print(unquote(line), file=log)
            if not re.search(self.script.get("match", ""), unquote(line)):
                return ""
            number = COUNTS.get(text, 0)
            COUNTS[text] = number + 1
        is_due = 0 <= number - self.script.get("first", 0) < self.script.get("count", sys.maxsize)
        return str(self.script.get("fault", "")) if is_due else ""

    def download(self, key: str) -> Reply:
        size = (OBJECTS / key).stat().st_size
        asked = re.match(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        if not asked:
            return Reply(200, (OBJECTS / key).read_bytes())
        first, last = int(asked[1]), min(int(asked[2] or size), size - 1)
        if first > last:
            return Reply(416)
        with (OBJECTS / key).open("rb") as file:
            file.seek(first)
            return Reply(206, file.read(last + 1 - first), {"Content-Range": f"bytes {first}-{last}/{size}"})

    def page(self, names: list[str], after: str, most: int) -> tuple[list[str], str]:
        rest = [name for name in names if name > after]
        most = min(most, self.script.get("page", most))
        return rest[:most], rest[most - 1] if len(rest) > most else ""

    def s3_list(self) -> Reply:
        prefix = self.query.get("prefix", "")
        names = keys_under(prefix)
        if self.query.get("delimiter"):
            names = sorted({prefix + "".join(name[len(prefix) :].partition("/")[:2]) for name in names})
        names, token = self.page(
            names, self.query.get("continuation-token", ""), int(self.query.get("max-keys", 1000))
        )
        inner = f"<KeyCount>{len(names)}</KeyCount><IsTruncated>{str(bool(token)).lower()}</IsTruncated>"
        inner += f"<NextContinuationToken>{escape(token)}</NextContinuationToken>" if token else ""
        for name in names:
            if name.endswith("/"):
                inner += f"<CommonPrefixes><Prefix>{escape(name)}</Prefix></CommonPrefixes>"
            else:
                inner += f"<Contents><Key>{escape(name)}</Key><Size>{(OBJECTS / name).stat().st_size}</Size>"
                inner += f"<LastModified>{timestamp(name)}</LastModified></Contents>"
        return xml(200, "ListBucketResult", inner)

    def s3(self, path: str, body: bytes) -> Reply:
        region = self.script.get("region")
        if region and f"/{region}/s3/" not in (self.headers["Authorization"] or ""):
            moved = xml(301, "Error", "<Code>PermanentRedirect</Code>")
            return Reply(301, moved.body, {"x-amz-bucket-region": region})
        key = path[1:].partition("/")[2]
        if not key:
            return self.s3_list() if self.command == "GET" else Reply(200)
        if "uploads" in self.query:
            UPLOADS[upload := uuid.uuid4().hex] = {}
            return xml(200, "InitiateMultipartUploadResult", f"<UploadId>{upload}</UploadId>")
        if self.command == "POST":
            store(key, b"".join(part for _, part in sorted(UPLOADS[self.query["uploadId"]].items())))
            return xml(200, "CompleteMultipartUploadResult", '<ETag>"0"</ETag>')
        if self.command == "PUT":
            if int(self.query.get("partNumber", 1)) > self.script.get("parts", 10_000):
                return xml(400, "Error", "<Code>InvalidArgument</Code>")
            if "uploadId" in self.query:
                UPLOADS[self.query["uploadId"]][int(self.query["partNumber"])] = body
            else:
                store(key, body)
            return Reply(200, headers={"ETag": '"0"'})
        if self.command == "DELETE":
            if "uploadId" not in self.query and (OBJECTS / key).is_file():
                (OBJECTS / key).unlink()
            return Reply(204)
        if not (OBJECTS / key).is_file():
            return xml(404, "Error", "<Code>NoSuchKey</Code>")
        if self.command == "GET":
            return self.download(key)
        status = (OBJECTS / key).stat()
        modified = formatdate(status.st_mtime, usegmt=True)
        return Reply(200, headers={"Content-Length": str(status.st_size), "Last-Modified": modified})

    def gcs_object(self, key: str) -> dict[str, str]:
        status = (OBJECTS / key).stat()
        fields = {"bucket": "bucket", "name": key, "size": str(status.st_size), "timeCreated": timestamp(key)}
        return {
            **fields,
            "generation": str(status.st_mtime_ns),
            **self.script.get("metadata", {}).get(key, {}),
        }

    def gcs_upload(self, body: bytes) -> Reply:
        if self.command == "POST":
            UPLOADS[upload := uuid.uuid4().hex] = {}
            scheme = "https" if isinstance(self.connection, ssl.SSLSocket) else "http"
            name = self.query.get("name") or json.loads(body)["name"]
            location = (
                f"{scheme}://{self.headers['Host']}/upload/storage/v1/?id={upload}&name={name.encode().hex()}"
            )
            return Reply(200, headers={"Location": location})
        parts, key = UPLOADS[self.query["id"]], bytes.fromhex(self.query["name"]).decode()
        sent, total = self.headers["Content-Range"].removeprefix("bytes ").split("/")
        if body:
            parts[int(sent.split("-")[0])] = body
        if total != "*":
            store(key, b"".join(part for _, part in sorted(parts.items())))
            parts[-1] = b""  # Marks it as finished.
        if -1 in parts:
            return as_json(self.gcs_object(key))
        size = sum(map(len, parts.values()))
        return Reply(308, headers={"Range": f"bytes=0-{size - 1}"} if size else {})

    def gcs(self, path: str, body: bytes) -> Reply:
        if path.startswith("/upload"):
            return self.gcs_upload(body)
        _, has_objects, key = unquote(path).partition("/bucket/o")
        if not has_objects:
            return as_json({"name": "bucket"})
        if not key:
            names, token = self.page(
                keys_under(self.query.get("prefix", "")), self.query.get("pageToken", ""), 1000
            )
            return as_json({"items": [self.gcs_object(name) for name in names], "nextPageToken": token})
        key = key[1:]
        fields = self.gcs_object(key) if (OBJECTS / key).is_file() else {}
        if not fields or self.query.get("generation", fields["generation"]) != fields["generation"]:
            return as_json({"error": {"code": 404, "message": "No such object"}}, 404)
        if self.command == "DELETE":
            (OBJECTS / key).unlink()
            return Reply(204)
        if self.query.get("alt") != "media":
            return as_json(fields)
        is_encoded = fields.get("contentEncoding") == "gzip"
        wants_encoded = "gzip" in (self.headers["Accept-Encoding"] or "") or "no-transform" in fields.get(
            "cacheControl", ""
        )
        if is_encoded and not wants_encoded:  # Decompressive transcoding, which ignores a range.
            told = {
                "x-guploader-response-body-transformations": "gunzipped",
                "Warning": "214 UploadServer gunzipped",
            }
            reply = Reply(200, gzip.decompress((OBJECTS / key).read_bytes()), told)
        else:
            reply = self.download(key)
            reply.headers |= {"Content-Encoding": "gzip"} if is_encoded else {}
        reply.headers["x-goog-generation"] = fields["generation"]
        return reply


ThreadingHTTPServer.request_queue_size = 256
with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
    print(server.server_port, flush=True)
    server.serve_forever()
