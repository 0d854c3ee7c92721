"""Reads the metrics of one job for each awkward token. Run it in a network namespace."""

import contextlib
import http.client
import json
import subprocess
import sys
import urllib.parse
from pathlib import Path

import shardwire as sw
from programs import output_of

# A header can carry the first four as they are.
TOKENS = ["a%41b", "100% +/=", "pässwörd %u0041", " from a file\n", "two\nlines\x01"]
PLAIN = 4
PROMETHEUS = 9090


def get(port, path, credentials=""):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as client:
        client.request("GET", path, headers={"Authorization": f"Bearer {credentials}".encode()})
        response = client.getresponse()
        return response.status, response.read()


def health_of_targets():
    with contextlib.suppress(ConnectionRefusedError):
        status, body = get(PROMETHEUS, "/api/v1/targets")
        if status == 200:
            return [target["health"] for target in json.loads(body)["data"]["activeTargets"]]
    return []


def main(folder, stack):
    scrapes = []
    for index, token in enumerate(TOKENS):
        port = 9400 + index
        stack.enter_context(sw.join(scheduler="", metrics=f"0.0.0.0:{port}", token=token))
        credentials = token.strip() if index < PLAIN else urllib.parse.quote(token)
        assert get(port, "/metrics", credentials)[0] == 200, token
        assert get(port, "/metrics", "aAb")[0] == 401, token
        top = ["shardwire", "top", "--once", "--interval", "0.01", f"127.0.0.1:{port}"]
        assert "healthy" in output_of(top, SHARDWIRE_TOKEN=token)
        scrapes.append(
            {
                "job_name": str(port),
                "authorization": {"credentials": credentials},
                "static_configs": [{"targets": [f"127.0.0.1:{port}"]}],
            }
        )

    config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": scrapes}
    (folder / "config").write_text(json.dumps(config))
    flags = [f"--config.file={folder}/config", f"--storage.tsdb.path={folder}/data"]
    flags += [f"--web.listen-address=127.0.0.1:{PROMETHEUS}", "--log.level=error"]
    prometheus = stack.enter_context(subprocess.Popen(["prometheus", *flags]))
    stack.callback(prometheus.kill)
    while health_of_targets() != ["up"] * len(TOKENS):
        with contextlib.suppress(subprocess.TimeoutExpired):
            sys.exit(f"Prometheus ended with {prometheus.wait(0.1)}")
    print("all were admitted")


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        main(Path(sys.argv[1]), stack)
