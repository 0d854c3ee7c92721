"""What `shard` swaps and imports, and how a sharded model is saved and copied."""

import copy
import io
import pickle
import resource

import pytest
import torch
from torch.testing import assert_close

import shardwire as sw
from programs import output_of, python
from twins import DIM, ROWS, Model, assert_same, batches, optimizer_for, rows_of, train, twins

pytestmark = pytest.mark.filterwarnings("error")
DATA = batches(20)


def names(worker):
    return sorted(definition.name for definition in worker.tables())


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()))


def test_a_filter_picks_the_modules(worker):
    twins(worker, include=["user"])
    twins(worker, prefix="b.", include=lambda _, module: isinstance(module, torch.nn.EmbeddingBag))
    assert names(worker) == ["b.history", "user"]
    with pytest.raises(ValueError, match=r"no embeddings at \['usr'\]"):
        twins(worker, include=["usr"])


def test_a_bare_embedding_keeps_its_state(worker):
    plain = torch.nn.Embedding(ROWS, DIM).double().requires_grad_(False).eval()
    ours, _ = twins(worker, model=plain)
    assert (ours.freeze, ours.training, ours.num_embeddings) == (True, False, ROWS)
    assert_close(ours(torch.arange(ROWS)), plain.weight)
    with pytest.raises(AttributeError, match="its rows are in a table"):
        _ = ours.weight


@pytest.mark.parametrize("reason", ["tied to that of 'out'", "max_norm", "forward hooks"])
def test_a_module_that_would_change_is_left_with_a_warning(worker, reason):
    model = Model()
    if reason == "max_norm":
        model.user.max_norm = 1.0
    elif reason == "forward hooks":
        model.user.register_forward_hook(lambda *_: None)
    else:
        model.out = torch.nn.Linear(DIM, ROWS)
        model.out.weight = model.user.weight
    with pytest.warns(UserWarning, match=f"leaves 'user' as it is, because .*{reason}"):
        sw.torch.shard(model, worker, optimizer=sw.Sgd())
    assert names(worker) == ["history"]


def test_a_restart_keeps_trained_rows(worker):
    first, _ = twins(worker)
    train(first, optimizer_for(first), DATA)
    trained, seed = rows_of(first.user), first.user.table.definition.seed
    torch.manual_seed(1)
    with pytest.warns(UserWarning, match="keep their rows"):
        second = sw.torch.shard(Model(), worker, optimizer=sw.Sgd())
    assert torch.equal(rows_of(second.user), trained)
    assert second.user.table.definition.seed == seed
    assert_same(*twins(worker, replace=True))


def test_a_50_gb_table_on_the_meta_device_takes_no_memory(worker):
    peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    huge = torch.nn.Embedding(100_000_000, 128, device="meta")
    model = sw.torch.shard(huge, worker, optimizer=sw.Adagrad())
    assert model.table.count() == 0
    assert 0.8 < model(torch.arange(99_999_990, 100_000_000)).std() < 1.2
    assert model.table.count() == 10
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak_kib < 100_000


def test_a_small_table_goes_into_a_plain_model_and_back(worker):
    ours, _ = twins(worker)
    train(ours, optimizer_for(ours), DATA)
    plain = Model()
    plain.load_state_dict(through_a_file(ours.state_dict()))
    assert_close(ours(*DATA[0]), plain(*DATA[0]))
    ours.load_state_dict((other := Model()).state_dict())
    assert_same(ours, other, 0)


@pytest.mark.parametrize("small_bytes", [None, 0])
def test_a_state_dict_restores_exactly_the_rows_that_it_saw(worker, tmp_path, small_bytes):
    model, _ = twins(worker, folder=tmp_path, small_bytes=small_bytes)
    model.user(torch.tensor([-7]))
    kept, loss = through_a_file(model.state_dict()), model(*DATA[0])
    assert ("user.checkpoint" if small_bytes == 0 else "user.keys") in kept
    train(model, optimizer_for(model), DATA)
    model.user(torch.tensor([-8]))
    model.state_dict()
    model.load_state_dict(kept)
    assert model(*DATA[0]) == loss
    assert model.user.table.count() == ROWS + 1


@pytest.mark.parametrize("small_bytes", [None, 0])
@pytest.mark.parametrize("consistency", ["asynchronous", "synchronous"])
def test_a_run_that_resumes_in_a_new_job_equals_an_unbroken_one(tmp_path, small_bytes, consistency):
    def run(data, saved=None):
        with sw.join() as worker:
            torch.manual_seed(0)
            options = {"folder": tmp_path, "small_bytes": small_bytes, "consistency": consistency}
            model = sw.torch.shard(Model(), worker, optimizer=sw.Adam(lr=0.01), **options)
            optimizer = torch.optim.Adam(model.parameters())
            if saved:
                model.load_state_dict(saved[0])
                optimizer.load_state_dict(saved[1])
            train(model, optimizer, data)
            return rows_of(model.user), through_a_file((model.state_dict(), optimizer.state_dict()))

    assert torch.equal(run(DATA[10:], run(DATA[:10])[1])[0], run(DATA)[0])


def test_a_table_is_never_left_out_in_silence(worker):
    model, _ = twins(worker, small_bytes=0)
    with pytest.raises(RuntimeError, match=r"table 'user' has 960 bytes.*Pass folder="):
        model.state_dict()
    with sw.torch.without_tables():
        dense = model.state_dict()
        model.load_state_dict(dense)
    assert list(dense) == ["top.weight", "top.bias"]
    with pytest.raises(RuntimeError, match=r'Missing key.*"user.weight"'):
        model.load_state_dict(dense)
    with pytest.raises(RuntimeError, match=r"cannot restore table 'user'.*shape"):
        model.load_state_dict({"user.weight": torch.zeros(ROWS, 1)}, strict=False)
    with pytest.raises(TypeError, match="pickle"):
        pickle.dumps(model)


def test_a_reference_finds_a_folder_that_has_moved(worker, tmp_path):
    model, _ = twins(worker, folder=tmp_path / "old", small_bytes=0)
    kept, before = model.state_dict(), rows_of(model.user)
    train(model, optimizer_for(model), DATA)
    (tmp_path / "old").rename(tmp_path / "new")
    with pytest.raises(RuntimeError, match="If the folder has moved"):
        model.load_state_dict(kept)
    sw.torch.configure(model, folder=tmp_path / "new")
    model.load_state_dict(kept)
    assert torch.equal(rows_of(model.user), before)


@pytest.mark.parametrize(("small_bytes", "says"), [(None, "has a snapshot"), (0, "shares")])
def test_a_deep_copy_says_whether_it_shares_the_tables(worker, small_bytes, says):
    model, _ = twins(worker, small_bytes=small_bytes)
    with pytest.warns(UserWarning, match=f"the copy of the model {says}"):
        copied = copy.deepcopy(model)
    before = rows_of(model.user)
    assert copied(*DATA[0]) == model(*DATA[0])
    train(model, optimizer_for(model), DATA)
    assert torch.equal(rows_of(copied.user), rows_of(model.user) if says == "shares" else before)


def test_a_snapshot_trains_on_its_own_and_stays_tied(worker):
    torch.manual_seed(0)
    ours, plain = twins(worker, model=Model(is_tied=True), deepcopy="snapshot")
    copied, before = copy.deepcopy(ours), rows_of(ours.user)
    for model in (copied, plain):
        train(model, optimizer_for(model), DATA)
    assert_same(copied, plain)
    assert torch.equal(rows_of(ours.user), before)


def test_loading_into_a_copy_leaves_shared_tables_alone(worker):
    model, _ = twins(worker, deepcopy="share")
    before = rows_of(model.user)
    with pytest.warns(UserWarning, match="leaves its rows as they are"):
        copy.deepcopy(model).load_state_dict(Model().state_dict())
    assert torch.equal(rows_of(model.user), before)


def test_the_submodule_needs_no_import_of_its_own():
    assert "shard" in output_of(python("print(sw.torch.shard)"))
