"""The metrics endpoint, under awkward clients and with awkward tokens."""

import contextlib
import http.client
import os
import select
import socket

import shardwire as sw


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
