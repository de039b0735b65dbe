"""A real S3 server, SeaweedFS, and a relay in front of it that makes faults."""

import contextlib
import http.client
import http.server
import json
import re
import subprocess
import threading
import time

import pytest
from driver import s3_server

from .processes import PATIENCE_S, Process, spared, wait_until


class S3Server:
    """It has one bucket, s3://bucket. With `host`, it is in that namespace."""

    def __init__(self, folder, host=None):
        if not s3_server.WEED.exists():
            pytest.skip("there is no SeaweedFS; tools/install_deps.sh test gets it with conda")
        folder.mkdir()
        self._via = host.via if host else []
        with contextlib.ExitStack() as stack:
            self.site = stack.enter_context(s3_server.site(folder, *[host.address] if host else []))
            self.endpoint = self.site.endpoint
            server = Process([*self._via, *self.site.command], folder / "log")
            stack.enter_context(spared(server))

            def ready():
                assert server.status is None, server.last_lines
                return all(self._run(step).returncode == 0 for step in self.site.preparations())

            wait_until(ready, "the S3 server")
            self.close = stack.pop_all().close

    def copy(self, source, target):
        """With rclone. Either may be a URL."""
        done = self._rclone("copyto", source, target)
        assert done.returncode == 0, done.stderr

    def objects(self, url):
        """Their sizes, by their names below it."""
        listed = self._rclone("lsjson", "--recursive", "--files-only", "--no-modtime", url)
        assert listed.returncode == 0, listed.stderr
        return {entry["Path"]: entry["Size"] for entry in json.loads(listed.stdout)}

    def empty(self):
        done = self._rclone("delete", "s3://bucket/runs")
        assert done.returncode == 0, done.stderr

    def _rclone(self, *arguments):
        return self._run(self.site.rclone(*arguments))

    def _run(self, command):
        command = [*self._via, *command]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(OSError, http.client.HTTPException):
            super().handle()

    def read_body(self):
        """As it came, with the frames of its chunks."""
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        parts, size = [], None
        while size != 0:
            parts.append(self.rfile.readline())
            if not parts[-1]:
                raise ConnectionError
            size = int(parts[-1], 16)
            parts.append(self.rfile.read(size + 2))
        return b"".join(parts)

    def relay(self):
        body = self.read_body()
        relay = self.server.relay
        fault = relay.choose(self.command, self.path, len(body))
        if isinstance(fault, int):
            code = {500: "InternalError", 503: "SlowDown", 409: "OperationAborted"}[fault]
            error = f"<Error><Code>{code}</Code><Message>a test's fault</Message></Error>"
            return self.answer(fault, [], error.encode())
        if fault == "drop":
            raise ConnectionError
        if fault == "slow":
            time.sleep(0.3)
        with contextlib.closing(
            http.client.HTTPConnection(relay.site.address, relay.site.port)
        ) as server:
            headers = {name: value for name, value in self.headers.items() if name != "expect"}
            server.request(self.command, self.path, body, headers)
            response = server.getresponse()
            contents = response.read()
        if fault == "unanswered":
            raise ConnectionError
        if fault == "page" and "list-type=2" in self.path:
            contents = _first_page(contents.decode()).encode()
        return self.answer(response.status, response.getheaders(), contents, cut=fault == "cut")

    def answer(self, status, headers, contents, cut=False):
        self.send_response_only(status)
        size = dict(headers).get("Content-Length", 0) if self.command == "HEAD" else len(contents)
        for name, value in [*headers, (None, size)]:
            if name not in ("Content-Length", "Transfer-Encoding"):
                self.send_header(name or "Content-Length", value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(contents[: len(contents) // 2] if cut else contents)
        self.close_connection = cut

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


def _first_page(listing, size=2):
    """SeaweedFS takes the last key's rest after the folder as the token for the next page."""
    entries = re.findall("<Contents>.*?</Contents>", listing)
    if len(entries) <= size or "<CommonPrefixes>" in listing:
        return listing
    for entry in entries[size:]:
        listing = listing.replace(entry, "")
    last = re.search("<Key>(.*?)</Key>", entries[size - 1])[1]
    more = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{last}</NextContinuationToken>"
    return listing.replace("<IsTruncated>false</IsTruncated>", more)


class FaultyRelay:
    """`fault(method, path)` chooses for each request: None, an HTTP status, "drop" (the server does
    not hear of it), "unanswered" (it does), "cut" (half of the answer), "slow" or "page"."""

    def __init__(self, server):
        self.site = server.site
        self.fault = lambda method, path: None
        self.requests = []  # Of (method, path, bytes sent, fault).
        self._lock = threading.Lock()
        self._http = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.relay = self
        self.endpoint = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=[0.05], daemon=True).start()

    def choose(self, method, path, size):
        with self._lock:
            fault = self.fault(method, path)
            self.requests.append((method, path, size, fault))
        return fault

    def close(self):
        self._http.shutdown()
        self._http.server_close()
