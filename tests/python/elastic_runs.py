"""The recommender under real elastic torchrun, on several agents. `./run elastic` runs these."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ratings
import shardwire as sw
from local_cluster import LocalCluster
from programs import free_address

EPOCHS = 40
STEPS_PER_EPOCH = 88
TRAIN = [Path(ratings.__file__).with_name("train.py"), "--epochs", str(EPOCHS), "--checkpoint"]


class Job(contextlib.ExitStack):
    """Each agent stands for a host with one trainer. The first also holds the rendezvous."""

    def __init__(self, folder, nodes, *flags):
        super().__init__()
        folder.mkdir()
        self.log, self.saves = folder / "log", folder / "saves"
        self.cluster = self.enter_context(LocalCluster(1, "auto", "--state-dir", str(folder)))
        rendezvous = ["--rdzv-backend=c10d", "--rdzv-id=job", f"--rdzv-endpoint={free_address()}"]
        self.torchrun = [sys.executable, "-m", "torch.distributed.run", *rendezvous]
        self.torchrun += [f"--nnodes={nodes}", "--max-restarts=9", "--local-addr=127.0.0.1"]
        self.train, self.agents = [*TRAIN, self.saves, *flags], []

    def add_agent(self):
        options = "last_call_timeout=1,keep_alive_interval=1,keep_alive_max_attempt=4"
        options += f",is_host={not self.agents}"
        team = {"SHARDWIRE_SCHEDULER": self.cluster.address, "SHARDWIRE_TEAM": "train"}
        with open(self.log, "a") as log:
            agent = subprocess.Popen(
                [*self.torchrun, f"--rdzv-conf={options}", *self.train],
                env=os.environ | team | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"},
                stdout=log,
                stderr=log,
            )
        self.agents.append(self.enter_context(agent))
        self.callback(self.kill_host, agent)

    def trainers_of(self, agent):
        tasks = Path(f"/proc/{agent.pid}/task").glob("*/children")
        return [int(pid) for task in tasks for pid in task.read_text().split()]

    def kill_host(self, agent):
        for pid in [*self.trainers_of(agent), agent.pid] if agent.poll() is None else []:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def steps(self):
        return sum(self.cluster.metrics().get("steps_total", []))

    def await_training(self, teams, size):
        """Waits until a team of that size, later than the first `teams`, has taken some steps."""

        def sizes():
            return re.findall(r"(\d) worker\(s\)", self.log.read_text())

        self.cluster.await_metrics("a team", lambda _: sizes()[teams:][-1:] == [str(size)])
        goal = self.steps() + 10
        self.cluster.await_metrics("steps", lambda _: self.steps() >= goal)
        return len(sizes())

    def finish(self):
        """Returns the held-out error, and the rows in the last checkpoint."""
        assert self.agents[0].wait(200) == 0, self.log.read_text()
        assert self.steps() == EPOCHS * STEPS_PER_EPOCH
        error = float(re.findall(r"held-out RMSE (\d\S+),", self.log.read_text())[-1])
        return error, sw.Checkpoint(self.saves).table("items").pull(np.arange(501))


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    with Job(tmp_path_factory.mktemp("elastic") / "job", "2") as job:
        job.add_agent()
        job.add_agent()
        return job.finish()


def test_an_exact_resume_ends_with_the_same_bits(undisturbed, tmp_path):
    with Job(tmp_path / "job", "2") as job:
        job.add_agent()
        job.add_agent()
        job.await_training(0, 2)
        os.kill(job.trainers_of(job.agents[1])[0], signal.SIGKILL)
        assert (job.finish()[1] == undisturbed[1]).all()
        assert "resumed from" in job.log.read_text()


def test_from_two_trainers_to_three_to_one(undisturbed, tmp_path):
    with Job(tmp_path / "job", "1:3", "--keep-tables") as job:
        job.add_agent()
        job.add_agent()
        teams = job.await_training(0, 2)
        os.kill(job.trainers_of(job.agents[0])[0], signal.SIGKILL)
        job.add_agent()
        job.await_training(teams, 3)
        for agent in job.agents[1:]:
            job.kill_host(agent)
        error, _ = job.finish()
        print(re.findall(r"\d worker\(s\)|lag by \d+", job.log.read_text()), error, undisturbed[0])
        assert "1 worker(s)" in job.log.read_text()
        assert error == pytest.approx(undisturbed[0], rel=0.01)
