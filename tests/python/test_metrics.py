"""The metrics endpoint, under awkward clients and with awkward tokens."""

import contextlib
import http.client
import os
import select
import socket
import sys
from pathlib import Path

import shardwire as sw
from programs import output_of


def test_health_answers_among_idle_and_slow_connections():
    with sw.join(metrics="127.0.0.1:0") as worker, contextlib.ExitStack() as stack:
        host, port = worker.metrics_address.split(":")
        descriptors = len(os.listdir("/proc/self/fd"))
        idle = []
        for count in range(400):
            idle.append(stack.enter_context(socket.create_connection((host, port))))
            if count % 2:
                idle[-1].sendall(b"GET /health HTTP/1.1\r\nHost: ")
        client = stack.enter_context(contextlib.closing(http.client.HTTPConnection(host, port)))
        client.request("GET", "/health")
        assert client.getresponse().read() == b"healthy\n"

        # The answer did not wait for the connections before it to time out.
        closed = select.poll()
        for connection in idle[-64:]:
            closed.register(connection, select.POLLIN)
        assert closed.poll(0) == []
        assert len(os.listdir("/proc/self/fd")) - descriptors - len(idle) <= 128 + 1


def test_any_token_works_from_prometheus_top_and_a_plain_client(tmp_path):
    # A token is needed only beyond loopback. In this namespace no other host can reach the ports.
    isolated = ["unshare", "--user", "--map-root-user", "--net", "sh", "-c"]
    program = [sys.executable, Path(__file__).with_name("metrics_tokens.py"), tmp_path]
    output = output_of([*isolated, 'ip link set lo up && exec "$@"', "sh", *program])
    assert output.endswith("all were admitted\n")
