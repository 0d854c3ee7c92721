"""Encrypted links, as a relay between two nodes sees them, and the metrics over HTTPS."""

import contextlib
import socket
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import shardwire as sw
from programs import free_address, output_of

TOKEN = "the-secret-token"
KEYS = np.frombuffer(b"key of a row....", np.int64)
ROWS = np.frombuffer(b"values of rows.." * 4096, np.float32).reshape(2, -1)


def split(address):
    host, port = address.split(":")
    return host, int(port)


class Relay(contextlib.ExitStack):
    """Passes links on to `target`, and keeps their bytes. It can flip a bit that is yet to come."""

    def __init__(self, target):
        super().__init__()
        self.target, self.seen, self.links = target, bytearray(), 0
        self.flips = {"up": [], "down": []}  # Each is a count of bytes since the last one.
        listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.callback(listener.shutdown, socket.SHUT_RDWR)
        self.address = f"127.0.0.1:{listener.getsockname()[1]}"
        threading.Thread(target=self.accept, args=(listener,), daemon=True).start()

    def accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                near = self.enter_context(listener.accept()[0])
                with contextlib.suppress(ConnectionRefusedError):
                    far = self.enter_context(socket.create_connection(split(self.target)))
                    self.links += 1
                    for ends in ((near, far, self.flips["up"]), (far, near, self.flips["down"])):
                        threading.Thread(target=self.carry, args=ends, daemon=True).start()
                    continue
                near.close()

    def carry(self, source, sink, flips):
        with contextlib.suppress(OSError):
            while data := bytearray(source.recv(1 << 16)):
                self.seen += data
                if flips and flips[0] < len(data):
                    data[flips.pop(0)] ^= 1
                elif flips:
                    flips[0] -= len(data)
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def relayed_job(*flags):
    """Gives the relays in front of a scheduler and of its server."""
    with contextlib.ExitStack() as stack:
        scheduler, server = (stack.enter_context(Relay(free_address())) for _ in range(2))
        places = ["--listen", server.target, "--advertise", server.address]
        for role in (
            ["scheduler", "--listen", scheduler.target],
            ["server", "--scheduler", scheduler.address, "--transport", "tcp", *places],
        ):
            node = subprocess.Popen(["shardwire", *role, "--token", TOKEN, *flags])
            stack.enter_context(node)
            stack.callback(node.kill)
        yield scheduler, server


@pytest.mark.parametrize("encrypt", [False, True])
def test_a_relay_reads_nothing_of_an_encrypted_job(encrypt):
    with relayed_job(*["--encrypt"] * encrypt) as (scheduler, server):
        with sw.join(scheduler=scheduler.address, token=TOKEN, encrypt=encrypt) as worker:
            table = worker.table("name of a table", ROWS.shape[1])
            table.put(KEYS, ROWS)
            np.testing.assert_array_equal(table.pull(KEYS), ROWS)
            np.testing.assert_array_equal(table.mirror().pull(KEYS), ROWS)
        seen = scheduler.seen + server.seen
    assert len(seen) > 3 * ROWS.nbytes
    assert TOKEN.encode() not in seen
    for secret in (b"key of a", b"values of rows", b"name of a table"):
        assert (secret in seen) != encrypt


# The later positions lie in the handshake of the next link, which follows the first flip.
@pytest.mark.parametrize("way", ["up", "down"])
def test_a_flipped_bit_breaks_the_link_and_the_call_completes_once(way):
    with (
        relayed_job("--encrypt") as (scheduler, server),
        sw.join(scheduler=scheduler.address, token=TOKEN, encrypt=True) as worker,
    ):
        table = worker.table("sums", 4, optimizer=sw.Sgd(lr=1))
        for count, again in enumerate((0, 1, 2, 5, 50, *range(150, 340, 9)), 1):
            links = server.links
            server.flips[way] += [30, again]
            assert (table.update_and_pull([7], [[-1] * 4]) == count).all()
            assert server.links > links
        assert (table.pull([7]) == count).all()


@pytest.mark.parametrize(
    ("flags", "given", "reason"),
    [
        (["--encrypt"], {"token": TOKEN}, "it encrypts its links"),
        ([], {"token": TOKEN, "encrypt": True}, "it does not encrypt its links"),
        (["--encrypt"], {"token": "other", "encrypt": True}, "tokens do not match"),
    ],
)
def test_a_node_that_is_set_up_otherwise_is_refused_with_the_reason(flags, given, reason):
    with relayed_job(*flags) as (scheduler, _), pytest.raises(sw.Error, match=reason) as raised:
        sw.join(scheduler=scheduler.address, **given)
    assert raised.value.code == "refused"


def test_encrypt_needs_a_token_and_no_rdma():
    with pytest.raises(sw.Error, match="set SHARDWIRE_TOKEN"):
        sw.join(encrypt=True)
    with pytest.raises(sw.Error, match="rdma links cannot be encrypted"):
        sw.join(encrypt=True, token=TOKEN, transport="rdma")
    command = ["shardwire", "scheduler", "--encrypt", "--listen", "rdma://127.0.0.1:0"]
    assert "rdma links cannot be encrypted" in output_of(command, 1, SHARDWIRE_TOKEN=TOKEN)


def test_a_launched_job_runs_collectives_over_tls():
    program = "import shardwire as sw, numpy; a = numpy.ones(10**6); "
    program += "sw.join().world.all_reduce(a); print('sum', a.min())"
    flags = ["--workers", "2", "--encrypt", "--transport", "tcp"]
    output = output_of(["shardwire", "run", *flags, "--", sys.executable, "-c", program])
    assert output.count("sum 2.0") == 2


def test_the_metrics_never_take_the_jobs_token_in_the_clear(tmp_path):
    here = Path(__file__).parent
    command = [here / "loopback_only.sh", sys.executable, here / "metrics_tls.py", tmp_path]
    assert output_of(command).endswith("all as expected\n")
