"""Serves an encrypted job's metrics beyond loopback. Run it in a network namespace."""

import contextlib
import http.client
import ssl
import sys
from pathlib import Path

import pytest

import shardwire as sw
from programs import output_of

JOB = {"metrics": "0.0.0.0:9400", "token": "job", "encrypt": True}
TOP = ["shardwire", "top", "--once", "--interval", "0.01"]


def make_certificate(folder):
    flags = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -noenc -subj /CN=job"
    flags += " -addext subjectAltName=IP:127.0.0.1"
    output_of(["openssl", *flags.split(), "-out", folder / "cert", "-keyout", folder / "key"])


def status_for(token, trusted=None):
    if trusted:
        context = ssl.create_default_context(cafile=trusted)
        client = http.client.HTTPSConnection("127.0.0.1", 9400, context=context)
    else:
        client = http.client.HTTPConnection("127.0.0.1", 9400)
    with contextlib.closing(client):
        client.request("GET", "/metrics", headers={"Authorization": f"Bearer {token}"})
        return client.getresponse().status


def main(folder):
    with pytest.raises(sw.Error, match="must not be sent over plain HTTP"):
        sw.join(**JOB)
    with sw.join(**JOB, read_token="read"):
        assert [status_for(token) for token in ("read", "job")] == [200, 401]
        assert "healthy" in output_of([*TOP, "127.0.0.1:9400"], SHARDWIRE_READ_TOKEN="read")
        # Here top keeps the value of SHARDWIRE_TOKEN to itself, even one that would do.
        output_of([*TOP, "127.0.0.1:9400"], 1, SHARDWIRE_TOKEN="read")

    cert, key = folder / "cert", folder / "key"
    make_certificate(folder)
    with pytest.raises(sw.Error, match="no readable, unencrypted PEM key"):
        sw.join(**JOB, metrics_cert=cert)
    with sw.join(**JOB, read_token="read", metrics_cert=cert, metrics_key=key):
        assert [status_for(token, cert) for token in ("read", "job", "x")] == [200, 200, 401]
        with pytest.raises((OSError, http.client.HTTPException)):
            status_for("read")
        top = [*TOP, "https://127.0.0.1:9400"]
        assert "not trusted" in output_of(top, 1, SHARDWIRE_TOKEN="job")
        make_certificate(folder)  # A renewal.
        assert "healthy" in output_of(top, SHARDWIRE_TOKEN="job", SSL_CERT_FILE=str(cert))
    print("all as expected")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
