"""Kills a job while it saves. `./run kills` does so more often, with a larger state."""

import collections
import contextlib
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

from programs import free_address, output_of

KILLS = int(os.environ.get("KILLS", "6"))
MEGABYTES = os.environ.get("KILLS_MEGABYTES", "8")


@contextlib.contextmanager
def job(folder, last_step, servers):
    """Yields the processes by name, and the lines of worker 0 as lists of words."""
    address = free_address()
    trainer = [sys.executable, Path(__file__).with_name("killed_trainer.py"), folder]
    sizes = ["--servers", str(servers), "--workers", "2"]
    commands = {"scheduler": (0, ["shardwire", "scheduler", "--listen", address, *sizes])}
    for rank in range(servers):
        commands[f"server {rank}"] = rank, ["shardwire", "server"]
    for rank in range(2):
        commands[f"worker {rank}"] = rank, [*trainer, MEGABYTES, str(last_step)]
    with contextlib.ExitStack() as stack:
        nodes = {}
        for name, (rank, command) in commands.items():
            variables = {"SCHEDULER": address, "RANK": str(rank), "LOG_LEVEL": "off"}
            env = os.environ | {f"SHARDWIRE_{key}": value for key, value in variables.items()}
            process = subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)
            nodes[name] = stack.enter_context(process)
            stack.callback(process.kill)
        yield nodes, (line.split() for line in nodes["worker 0"].stdout)


def test_each_resume_has_one_generation_and_the_run_ends_with_the_same_bits(tmp_path):
    last_step = 2 * KILLS + 20
    with job(tmp_path / "unbroken", last_step, servers=1) as (_, lines):
        unbroken = list(lines)
    digests = {int(words[1]): words[2] for words in unbroken if words[0] == "at"}
    assert len(set(digests.values())) == last_step + 1
    save_seconds = statistics.median(float(words[1]) for words in unbroken if words[0] == "took")

    chance = random.Random(1)
    outcomes = collections.Counter()
    interrupted = None
    for kills_left in range(KILLS, -1, -1):
        with job(tmp_path / "killed", last_step, chance.randint(1, 3)) as (nodes, lines):
            _, step, digest = next(lines)
            assert digest == digests[int(step)]
            if interrupted:
                assert int(step) in (interrupted - 1, interrupted)
                outcomes["the new" if int(step) == interrupted else "the old"] += 1
            if not kills_left:
                ending = [digest, *(words[2] for words in lines if words[0] == "at")]
                break
            # Half of the time, let a first save finish, so that the next one is incremental.
            interrupted = int(step) + chance.randint(1, 2)
            assert ["saving", str(interrupted)] in lines
            time.sleep(chance.uniform(0, 1.2 * save_seconds))  # The moment of the kill.
            nodes[chance.choice(sorted(nodes))].kill()
            # Worker 0 now dies or fails. On a busy host it may have reached a later save by then.
            later = [int(words[1]) for words in lines if words[0] == "saving"]
            interrupted = max([interrupted, *later])
    assert ending[-1] == digests[last_step]
    assert "is damaged" not in output_of(["shardwire", "inspect", tmp_path / "killed"])
    print(f"a save takes {save_seconds:.2f} s; generation found after a kill: {dict(outcomes)}")
