"""Checkpoints under s3:// URLs, against a real store."""

import collections
import pathlib
import pickle
import re
import signal
import subprocess
import threading

import numpy as np
import pytest
import torch

import shardwire as sw
import shardwire.torch
from local_cluster import freeze
from object_store import Request
from programs import output_of, python

KEYS = np.arange(1000)
LARGE = np.arange(2_500_000)  # Three parts of an upload.
UNAVAILABLE = (503, [], b"<Error><Code>SlowDown</Code><Message>Wait</Message></Error>")


def save(worker, url, value, **options):
    worker.table("items", dim=4).put(KEYS, np.full((len(KEYS), 4), value, np.float32))
    worker.save(url, **{"keep": 1} | options)


def saved_value(url):
    assert "every page matches" in output_of(["shardwire", "inspect", url])
    (value,) = np.unique(sw.Checkpoint(url).table("items").pull(KEYS))
    return value


def failure_of(call, *arguments, **options):
    with pytest.raises(sw.Error) as caught:
        call(*arguments, **options)
    return caught.value


def is_manifest_write(request):
    return request.method == "PUT" and request.path.endswith("/manifest")


def intercept(relay, matches, respond, skip=0):
    """Lets `respond` answer one request that matches, and forwards all others."""
    turns = iter([*[Request.forward] * skip, respond])
    relay.respond = lambda request: (
        next(turns, Request.forward)(request) if matches(request) else request.forward()
    )


def test_a_job_resumes_with_other_shards_and_old_files_go(worker, store, bucket):
    items = worker.table("items", dim=4, optimizer=sw.Sgd(lr=0.5))
    url = bucket + "/a b/é+%41&<?#"
    assert worker.resume(url) is None
    for step in range(3):
        items.update(KEYS[step::2], np.ones((len(KEYS[step::2]), 4), np.float32))
        worker.checkpoint(url + "/", state={"step": step}, keep=1, incremental=step == 2)
    files = [re.sub(r"\.\w{16}", "", name) for name in store.names(url)]
    layers = [f"generation-{number}.shard-{s}.rows" for number in (2, 3) for s in range(3)]
    assert files == [*layers[:3], "generation-3.state", *layers[3:], "manifest"]
    with sw.join(scheduler="", shards=2) as other:
        assert other.resume(url).state == {"step": 2}
        np.testing.assert_array_equal(
            other.table("items", dim=4, optimizer=sw.Sgd(lr=0.5)).pull(KEYS), items.pull(KEYS)
        )


def test_the_readers_take_a_url(worker, bucket, tmp_path):
    save(worker, bucket, 1)
    output_of(["shardwire", "tag", bucket, "best"])
    save(worker, bucket, 2)
    output_of(["shardwire", "export", bucket, "items", tmp_path / "x.npy", "--tag", "best"])
    assert np.all(np.load(tmp_path / "x.rows.npy") == 1)
    table = pickle.loads(pickle.dumps(sw.Checkpoint(pathlib.Path(bucket)).table("items")))
    assert np.all(table.pull(KEYS) == 2)
    assert worker.load(pathlib.Path(bucket), tag="best").generation == 1


def test_a_copy_of_the_objects_is_a_checkpoint_folder(worker, store, bucket, tmp_path):
    save(worker, bucket, 1)
    for name in store.names(bucket):
        (tmp_path / name).write_bytes(store.read(f"{bucket}/{name}"))
    assert saved_value(tmp_path) == 1
    save(worker, tmp_path, 2)
    for file in tmp_path.iterdir():
        store.write(f"{bucket}/{file.name}", file.read_bytes())
    assert saved_value(bucket) == 2


def test_a_state_dict_refers_to_a_url(worker, store, bucket):
    model = torch.nn.Sequential(torch.nn.Embedding(10, 4))
    sw.torch.shard(model, worker, optimizer=sw.Sgd(lr=1), folder=bucket, small_bytes=0)
    kept, before = model.state_dict(), model(torch.tensor([3]))
    model[0].table.clear()
    model.load_state_dict(kept)
    assert torch.equal(model(torch.tensor([3])), before)
    assert store.names(bucket) == ["table-0"]


def test_a_shard_downloads_only_its_own_layers(relay, worker, bucket):
    save(worker, bucket, 1)
    relay.requests.clear()
    worker.load(bucket)
    reads = collections.Counter(r.path for r in relay.requests if r.path.endswith(".rows"))
    assert list(reads.values()) == [1, 1, 1]


def test_a_listing_has_several_pages(relay, worker, store, bucket):
    for number in range(1001):
        store.write(f"{bucket}/a {number}", b"")
    save(worker, bucket, 1)
    assert saved_value(bucket) == 1
    assert any("continuation-token" in request.path for request in relay.requests)


@pytest.mark.parametrize("fault", ["refused", "response lost", "response cut short"])
def test_every_kind_of_request_is_retried(relay, worker, bucket, fault):
    failed = set()

    def fail_once(request):
        kind = (request.method, *re.findall(r"manifest|uploads|list-type", request.path))
        kind += ("if-match" in request.headers, "range" in request.headers)
        if kind in failed:
            return request.forward()
        failed.add(kind)
        if fault == "refused":
            return UNAVAILABLE
        status, headers, body = request.forward()
        return None if fault == "response lost" else (status, headers, body[: len(body) // 2])

    relay.respond = fail_once
    save(worker, bucket, 1)
    save(worker, bucket, 2, state=LARGE)
    np.testing.assert_array_equal(worker.load(bucket).state, LARGE)
    assert max(len(request.body) for request in relay.requests) == 8 << 20


def test_an_error_under_status_200_is_no_success(relay, worker, bucket):
    def completes(request):
        return request.method == "POST" and "uploadId" in request.path

    intercept(relay, completes, lambda request: (200, *UNAVAILABLE[1:]))
    save(worker, bucket, 1, state=LARGE)
    assert sum(map(completes, relay.requests)) == 2


def test_a_failed_upload_is_aborted(relay, worker, store, bucket, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    save(worker, bucket, 1)
    files = store.names(bucket)
    relay.respond = lambda r: UNAVAILABLE if "partNumber=2" in r.path else r.forward()
    error = failure_of(save, worker, bucket, 2, state=LARGE)
    assert re.search(r'cannot write "s3://.*state" in 2 attempts: HTTP 503, "SlowDown"', str(error))
    worker.load(bucket)  # It waits for the end of the save.
    assert store.names(bucket) == files
    (abort,) = (r for r in relay.requests if r.method == "DELETE" and "uploadId" in r.path)
    assert abort.path.partition("uploadId=")[2] not in store.names("s3://tests/.uploads")
    assert saved_value(bucket) == 1


def test_a_store_that_dies_midway_keeps_the_old_generation(
    relay, worker, store, bucket, monkeypatch
):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    save(worker, bucket, 1)
    intercept(relay, lambda request: "partNumber=2" in request.path, lambda request: store.kill())
    try:
        error = failure_of(save, worker, bucket, 2, state=LARGE)
    finally:
        store.kill()
        store.start()
    assert (error.code, error.may_have_applied) == ("system_error", False)
    monkeypatch.delenv("AWS_MAX_ATTEMPTS")
    assert saved_value(bucket) == 1
    save(worker, bucket, 3, incremental=True)
    assert saved_value(bucket) == 3


def test_a_frozen_store_gives_an_error(store, bucket, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setenv("SHARDWIRE_S3_TIMEOUT", "1")
    try:
        freeze(store.process)
        assert "the store was silent for 1 s" in str(failure_of(sw.Checkpoint, bucket))
    finally:
        store.process.send_signal(signal.SIGCONT)


def test_a_manifest_that_arrives_after_its_save_failed_is_refused(
    relay, worker, bucket, monkeypatch
):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    save(worker, bucket, 1)
    late = []
    intercept(relay, is_manifest_write, late.append, skip=1)
    assert failure_of(save, worker, bucket, 2).may_have_applied
    worker.load(bucket)  # It waits for the sweep.
    assert late[0].forward()[0] == 412
    assert saved_value(bucket) == 1


def test_a_save_that_is_overtaken_at_any_request_does_no_harm(bucket, relay):
    codes = set()

    def overtake(request):
        relay.respond = Request.forward
        save(other, bucket, 2)
        other.load(bucket)  # It waits for the sweep.
        was_overtaken.set()
        return request.forward()

    with sw.join() as first, sw.join(scheduler="") as other:
        save(first, bucket, 1)
        first.load(bucket)
        relay.requests.clear()
        save(first, bucket, 1)
        first.load(bucket)
        for skip in range(len(relay.requests) - 3):  # The load made three.
            was_overtaken = threading.Event()
            intercept(relay, lambda request: True, overtake, skip)
            try:
                save(first, bucket, 1)
            except sw.Error as error:
                codes.add(error.code)
            assert was_overtaken.wait(60)
            first.load(bucket)
            # Only a save that had not yet read the manifest comes last.
            assert np.all(first.table("items", dim=4).pull(KEYS) == (1 if skip == 0 else 2))
    assert codes == {"busy"}


def test_a_dead_saver_does_not_block_the_next(relay, worker, store, bucket):
    source = f"sw.join().save({bucket!r}, state=1)"
    intercept(relay, is_manifest_write, lambda request: saver.kill(), skip=1)
    saver = subprocess.Popen(python(source))
    assert saver.wait(60) == -signal.SIGKILL
    assert worker.resume(bucket) is None
    save(worker, bucket, 1)
    worker.load(bucket)
    assert len(store.names(bucket)) == 4


def test_a_tag_that_is_set_during_a_save_is_kept(relay, worker, bucket):
    def tag(request):
        sw.Checkpoint(bucket).add_tag("best")
        return request.forward()

    save(worker, bucket, 1)
    intercept(relay, lambda r: r.method == "PUT" and r.path.endswith(".rows"), tag)
    save(worker, bucket, 2)
    assert [sw.Checkpoint(bucket, tag=tag).generation for tag in ("best", None)] == [1, 2]


@pytest.mark.parametrize("contents", [None, b"", b"garbage"])
@pytest.mark.parametrize("index", [0, -1])
def test_damage_is_not_taken_for_an_empty_folder(worker, store, bucket, index, contents):
    save(worker, bucket, 1)
    worker.load(bucket)
    url = f"{bucket}/{store.names(bucket)[index]}"
    store.remove(url) if contents is None else store.write(url, contents)
    error = failure_of(worker.resume, bucket)
    assert error.code == "damaged"
    assert url in str(error)


def test_tls_checks_the_certificate(worker, store, bucket, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", store.tls_endpoint + "/")
    assert "certificate" in str(failure_of(worker.resume, bucket))
    monkeypatch.setenv("AWS_CA_BUNDLE", str(store.certificate))
    save(worker, bucket, 1, state=LARGE)
    assert saved_value(bucket) == 1


def test_the_region_and_the_session_token_are_signed(bucket, relay, monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "a/b+c=")
    failure_of(sw.Checkpoint, bucket)
    headers = relay.requests[0].headers
    assert headers["x-amz-security-token"] == "a/b+c="
    assert re.search("/eu-west-1/s3/.*SignedHeaders=.*security-token", headers["authorization"])


@pytest.mark.parametrize(
    ("name", "value", "says"),
    [
        ("AWS_ACCESS_KEY_ID", "", "needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"),
        ("AWS_SECRET_ACCESS_KEY", "wrong", 'HTTP 403, "SignatureDoesNotMatch"'),
        ("AWS_SESSION_TOKEN", "a\n", "AWS_SESSION_TOKEN may not contain white space"),
        ("AWS_ENDPOINT_URL", "127.0.0.1:1", "AWS_ENDPOINT_URL must be a URL"),
        ("AWS_REGION", "a b", "AWS_REGION must be"),
        ("AWS_MAX_ATTEMPTS", "0", "AWS_MAX_ATTEMPTS must be a number"),
        ("TMPDIR", "/dev/null", "to TMPDIR"),
    ],
)
def test_a_bad_variable_is_named(worker, bucket, monkeypatch, name, value, says):
    save(worker, bucket, 1)
    worker.load(bucket)
    monkeypatch.setenv(name, value)
    assert says in str(failure_of(worker.resume, bucket))


@pytest.mark.parametrize(
    ("folder", "says"),
    [
        ("gs://tests/a", "only s3:// URLs"),
        (pathlib.Path("gs://tests/a"), "only s3:// URLs"),
        ("here/s3:/tests/a", "made into a local path"),
        ("s3://", "no valid bucket"),
        ("s3:///a", "no valid bucket"),
        ("s3://a@b/c", "no valid bucket"),
        ("s3://tests/a/../b", 'may not contain ".."'),
        ("s3://missing/a", "bucket of .* does not exist"),
    ],
)
def test_a_bad_url_never_becomes_a_local_folder(store, worker, tmp_path, monkeypatch, folder, says):
    monkeypatch.chdir(tmp_path)
    for call in (worker.resume, sw.Checkpoint, worker.save):
        error = failure_of(call, folder)
        assert error.code == "invalid_argument"
        assert re.search(says, str(error))
    assert list(tmp_path.iterdir()) == []


def test_libcurl_is_not_loaded_for_a_local_folder(tmp_path):
    source = f"sw.join().save({str(tmp_path)!r}); print(open('/proc/self/maps').read())"
    assert "libcurl" not in output_of(python(source))
