"""A real S3 server on loopback, and a relay in front of it that tests use to inject faults.

`conftest.py` offers the fixtures. `store` sets the AWS variables for this process and its children,
and `bucket` gives a fresh URL.
"""

import contextlib
import dataclasses
import http.client
import http.server
import json
import os
import shutil
import socket
import subprocess
import threading
import time
import urllib.parse
import uuid
from pathlib import Path

import pytest

HOST, BUCKET, KEY_ID, SECRET = "127.0.0.1", "tests", "shardwire", "not/a+secret"
INSTALLED = Path(__file__).parents[2] / "build/seaweedfs/bin"


def exchange(port, method, path, body=None, headers=()):
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=30)) as connection:
        connection.request(method, path, body, dict(headers))
        response = connection.getresponse()
        return response.status, response.getheaders(), response.read()


class Store:
    """SeaweedFS. The methods for files bypass S3, and so do not depend on the client under test."""

    def __init__(self, program, folder):
        servers = ["master", "volume", "filer", "s3"]
        names = [*(f"{s}.port{kind}" for s in servers for kind in ("", ".grpc")), "s3.port.https"]
        with contextlib.ExitStack() as stack:
            probes = [stack.enter_context(socket.create_server((HOST, 0))) for _ in names]
            ports = {name: p.getsockname()[1] for name, p in zip(names, probes, strict=True)}
        self.port, self._filer_port = ports["s3.port"], ports["filer.port"]
        self.endpoint = f"http://{HOST}:{self.port}"
        self.tls_endpoint = f"https://{HOST}:{ports['s3.port.https']}"
        self.certificate, self._folder = folder / "certificate.pem", folder

        request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem"
        subject = ["-subj", "/CN=store", "-addext", f"subjectAltName=IP:{HOST}"]
        subprocess.run([*request.split(), *subject], cwd=folder, check=True, capture_output=True)
        credentials = [{"accessKey": KEY_ID, "secretKey": SECRET}]
        identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        flags = ports | {
            "dir": folder,
            "ip": HOST,
            "ip.bind": HOST,
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 100,
            "volume.minFreeSpace": 0,
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.cert.file": self.certificate,
            "s3.key.file": folder / "key.pem",
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
        }
        self._command = [program, "server", *(f"-{name}={value}" for name, value in flags.items())]

    def start(self):
        variables = {"HOME": str(self._folder), "AWS_EC2_METADATA_DISABLED": "true"}
        with open(self._folder / "log", "a") as log:
            self.process = subprocess.Popen(
                self._command, cwd=self._folder, env=variables, stdout=log, stderr=log
            )
        deadline = time.monotonic() + 120
        while not self._is_ready():
            is_starting = self.process.poll() is None and time.monotonic() < deadline
            assert is_starting, (self._folder / "log").read_text()
            time.sleep(0.05)

    def _is_ready(self):
        with contextlib.suppress(OSError, AssertionError):
            exchange(self.port, "GET", "/status")
            self.write(f"s3://{BUCKET}/ready", b"yes")
            return True
        return False

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _filer(self, method, url, body=None, query=""):
        path = urllib.parse.quote(url.replace("s3:/", "/buckets", 1)) + query
        headers = {"Accept": "application/json"}
        status, _, answer = exchange(self._filer_port, method, path, body, headers)
        assert status < 300, answer
        return answer

    def read(self, url):
        return self._filer("GET", url)

    def write(self, url, data):
        self._filer("PUT", url, data)

    def remove(self, url):
        self._filer("DELETE", url)

    def names(self, url):
        entries = json.loads(self._filer("GET", url + "/", query="?limit=9999"))["Entries"] or []
        return sorted(entry["FullPath"].rpartition("/")[2] for entry in entries)


@dataclasses.dataclass
class Request:
    port: int
    method: str
    path: str
    headers: dict[str, str]
    body: bytes

    def forward(self):
        """The store's status, headers and body, or None if it is down."""
        with contextlib.suppress(OSError, http.client.HTTPException):
            return exchange(self.port, self.method, self.path, self.body or None, self.headers)
        return None


class Relay(http.server.ThreadingHTTPServer):
    """Records each request, and answers it with `respond(request)`. None cuts the connection."""

    def __init__(self, store):
        super().__init__((HOST, 0), _Handler)
        self.store, self.requests, self.respond = store, [], Request.forward


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        request = Request(self.server.store.port, self.command, self.path, headers, body)
        self.server.requests.append(request)
        response = self.server.respond(request)
        self.close_connection = True
        if response is None:
            return
        status, headers, body = response
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            if name != "Transfer-Encoding":
                self.send_header(name, value)
        self.send_header("Connection", "close")
        with contextlib.suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(body)

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = relay  # noqa: N815


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    program = shutil.which("weed", path=INSTALLED) or shutil.which("weed")
    if program is None:
        pytest.skip("SeaweedFS is missing; ./run test installs it if micromamba is installed")
    folder = tmp_path_factory.mktemp("store")
    store = Store(program, folder)
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("AWS_") or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ENDPOINT_URL", store.endpoint)
        patch.setenv("AWS_ACCESS_KEY_ID", KEY_ID)
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        try:
            store.start()
            yield store
        finally:
            store.kill()
    shutil.rmtree(folder)


@pytest.fixture
def bucket(store):
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture
def relay(store, monkeypatch):
    """List it before `worker`, so that it outlasts the removal of old files after a save."""
    with Relay(store) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://{HOST}:{relay.server_port}")
        yield relay
        relay.shutdown()
