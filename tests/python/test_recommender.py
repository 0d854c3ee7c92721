import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import ratings
import shardwire as sw
from local_cluster import LocalCluster
from programs import MPIRUN, output_of, torchrun

SCRIPT = Path(ratings.__file__).with_name("train.py")
TRAIN = [sys.executable, SCRIPT]


def errors_in(output):
    return [float(rmse) for rmse in re.findall(r"held-out RMSE (\d\S+),", output)]


@pytest.fixture(scope="module")
def alone():
    output = output_of([*TRAIN, "--epochs", "3"])
    assert "SYNTHETIC" in output
    assert errors_in(output)[-1] < 0.5 * float(re.search(r"RMSE of (\S+)", output)[1])
    return errors_in(output)


def test_each_launcher_resumes_where_another_stopped(alone, tmp_path):
    errors = []
    for epochs, launch in enumerate(
        (
            ["shardwire", "run", "--servers", "2", "--workers", "2", "--", *TRAIN],
            torchrun(SCRIPT),
            [*MPIRUN, "-np", "2", *TRAIN],
        ),
        1,
    ):
        output = output_of([*launch, "--epochs", epochs, "--checkpoint", tmp_path])
        assert "2 worker(s)" in output
        errors += errors_in(output)
    assert errors == pytest.approx(alone, abs=2e-4)

    other = tmp_path / "other.csv"
    other.write_text("1,2,3\n" * 10)
    assert "other ratings" in output_of([*TRAIN, other, "--checkpoint", tmp_path], status=1)


def test_a_team_that_torchrun_restarts_keeps_its_tables(alone, tmp_path):
    *launcher, script = torchrun(SCRIPT)
    flags = ["--epochs", "3", "--checkpoint", tmp_path, "--keep-tables"]
    with LocalCluster(1, "auto") as cluster:
        env = os.environ | {"SHARDWIRE_SCHEDULER": cluster.address, "SHARDWIRE_TEAM": "train"}
        command = [*launcher, "--max-restarts", "1", script, *flags]
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as agent:
            cluster.await_metrics("a step", lambda now: sum(now.get("steps_total", [])) > 0)
            trainers = Path(f"/proc/{agent.pid}/task/{agent.pid}/children").read_text().split()
            os.kill(int(trainers[-1]), signal.SIGKILL)
            output = agent.communicate(timeout=200)[0]
        assert agent.returncode == 0
        assert "kept the tables" in output
        assert cluster.metrics()["steps_total"] == [3 * 88]
    assert errors_in(output)[-1] == pytest.approx(alone[-1], rel=0.1)


def test_a_checkpoint_of_the_first_release_resumes_with_its_own_text_keys(tmp_path):
    # The first release's example saved this after 20 epochs on synthetic ratings,
    # at a held-out RMSE of 0.3783.
    fixture = Path(__file__).parents[1] / "fixtures/recommender-1"
    folder = shutil.copytree(fixture / "ckpt", tmp_path / "ckpt")
    train = [*TRAIN, fixture / "ratings.csv", "--dim", "4", "--checkpoint"]
    for epoch in (21, 22):
        output = output_of([*train, folder, "--epochs", epoch])
        assert f"after epoch {epoch - 1}" in output
        assert errors_in(output) == pytest.approx([0.3783], abs=0.03)
    assert sw.Checkpoint(folder).table("users").count() == 30
    assert sw.Checkpoint(folder).table("users").pull(ratings.blake2b_key("user 7")).any()

    output_of([*train, tmp_path / "new", "--epochs", 1])
    assert sw.Checkpoint(tmp_path / "new").table("users").pull(sw.keys_of(["user 7"])).any()


def test_it_trains_across_two_hosts(alone):
    output = output_of([Path(__file__).with_name("two_hosts.sh"), SCRIPT, "--epochs", "3"])
    assert "over tcp" in output
    assert errors_in(output) == pytest.approx(alone, abs=2e-4)


@pytest.mark.parametrize(
    "data",
    [
        b"196\t242\t3\t881250949\n7\t30\t4.5\t891717742\n",
        b"196::242::3::978300760\n7::30::4.5::978302109",
        b"userId,movieId,rating,timestamp\r\n196,242,3.0,964982703\r\n7,30,4.5,964981247\r\n",
        b"\xef\xbb\xbfsep=;\nMy ratings;;\n;;\nRating;User;Item\n3;196;242\n\n4,5;7;30\n;;\n",
        b'User ID,Movie,Movie ID,Rating\r196,"Am\xe9lie, 2001",242,3\r"7",Up,30.0,"4,5"\r',
        "user\titem\trating\r\n196\t242\t3\r\n7\t30\t4.5\r\n".encode("utf-16"),
        b"196 242.00 3.0E+00\n7   30 4.5\n",
        b"user,item,rating\n196,242,3\nuser,item,rating\n7,30,4.5\n",
    ],
)
def test_files_as_users_save_them_give_the_same_ratings(data, tmp_path):
    (tmp_path / "file").write_bytes(data)
    read = ratings.read(tmp_path / "file")
    assert list(zip(read.users, read.items, read.scores, strict=True)) == [
        (196, 242, 3),
        (7, 30, 4.5),
    ]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "found no ratings"),
        (b"PK\x03\x04" + bytes(range(256)), "found no ratings"),
        (b"1,2,3\n1,2\n", "line 2: it has 2 of 3 columns"),
        (b"1,2,3\n\n1,2,good\n", "line 3: the rating 'good'"),
        (b"1,2,3\n,2,3\n", "line 2: an id is missing"),
        (b"1,2,3\n1.23E+17,2,3\n", "has rounded the id"),
        (b"1,2,881250949\n", "another column"),
    ],
)
def test_a_wrong_file_is_explained(data, words, tmp_path):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(ratings.RatingsError, match=words):
        ratings.read(tmp_path / "file")


def test_an_id_is_its_number_however_that_is_grouped():
    assert set(map(ratings.key_of, ("149214", "149,214", "149.214", "149\u00a0214"))) == {149214}
    assert ratings.key_of("ann") != ratings.key_of("bob")
