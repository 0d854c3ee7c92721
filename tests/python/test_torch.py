import concurrent.futures
import copy
import weakref
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import shardwire as sw
import shardwire.torch
from programs import output_of, torchrun

ROWS, DIM = 40, 6
OPTIMIZERS = {
    "sgd": (sw.Sgd(lr=0.05), torch.optim.SGD),
    "adagrad": (sw.Adagrad(lr=0.05), torch.optim.Adagrad),
    "adam": (sw.Adam(lr=0.01), torch.optim.SparseAdam),
}


def ids(*shape):
    return torch.randint(ROWS, shape)


def offsets(*last):
    return torch.tensor([0, *sorted(torch.randint(31, (7,)).tolist()), *last])


# The class, its arguments, and those of a call. Ids repeat, and bags may be empty.
MODULES = {
    "embedding": ("Embedding", {}, lambda: (ids(5, 6),)),
    "padded embedding": ("Embedding", {"padding_idx": 3}, lambda: (ids(30),)),
    "sum": ("EmbeddingBag", {"mode": "sum"}, lambda: (ids(30), offsets())),
    "mean": ("EmbeddingBag", {}, lambda: (ids(4, 9),)),
    "padded mean": ("EmbeddingBag", {"padding_idx": 3}, lambda: (ids(30), offsets())),
    "weighted": (
        "EmbeddingBag",
        {"mode": "sum", "include_last_offset": True, "padding_idx": 3},
        lambda: (ids(30), offsets(30), torch.rand(30)),
    ),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.set_num_threads(1)


def twins(table, kind, sparse=True, **arguments):
    weights = torch.randn(ROWS, DIM)
    ours = getattr(sw.torch, kind).from_pretrained(table, weights, freeze=False, **arguments)
    theirs = getattr(torch.nn, kind).from_pretrained(
        weights, freeze=False, sparse=sparse, **arguments
    )
    return ours, theirs


def assert_same_weights(table, module):
    assert_close(torch.from_numpy(table.pull(range(ROWS))), module.weight.data, rtol=0, atol=1e-5)


def loss_of(vectors):
    return (vectors - 3).square().mean()


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("module", MODULES)
def test_weights_match_torch_after_100_steps(worker, module, optimizer):
    kind, arguments, call = MODULES[module]
    rule, their_class = OPTIMIZERS[optimizer]
    ours, theirs = twins(worker.table("t", DIM, optimizer=rule), kind, **arguments)
    optimizers = [sw.torch.Optimizer(ours), their_class(list(theirs.parameters()), lr=rule.lr)]
    schedulers = [torch.optim.lr_scheduler.StepLR(each, 30, 0.5) for each in optimizers]
    for step in range(100):
        first, second, third = call(), call(), call()
        for model, torch_optimizer, scheduler in zip(
            (ours, theirs), optimizers, schedulers, strict=True
        ):
            loss_of(model(*third)).backward()
            torch_optimizer.zero_grad()
            if step % 3 == 0:  # Used twice in one step.
                (loss_of(model(*first)) + loss_of(model(*second))).backward()
            if step % 3 != 0:
                loss_of(model(*first)).backward()
            if step % 3 == 1:  # Accumulated.
                loss_of(model(*second)).backward()
            torch_optimizer.step()
            scheduler.step()
    assert_same_weights(ours.table, theirs)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_two_synchronous_workers_match_one_process(pair, optimizer):
    rule, their_class = OPTIMIZERS[optimizer]
    theirs = torch.nn.EmbeddingBag(ROWS, DIM, sparse=True)
    batches = ids(100, 8, 3)

    def train(worker):
        table = worker.table("t", DIM, optimizer=rule, consistency="synchronous")
        model = sw.torch.EmbeddingBag.from_pretrained(table, theirs.weight, freeze=False)
        torch_optimizer = sw.torch.Optimizer(model, average=True)
        own = batches[:, worker.rank :: 2]
        for step, batch in enumerate(own):
            loss = loss_of(model(batch))
            model.prefetch(own[(step + 1) % 100])
            loss.backward()
            torch_optimizer.step()
        return table

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        table, _ = pool.map(train, pair)
    torch_optimizer = their_class(list(theirs.parameters()), lr=rule.lr)
    for batch in batches:
        torch_optimizer.zero_grad()
        loss_of(theirs(batch)).backward()
        torch_optimizer.step()
    assert_same_weights(table, theirs)


@pytest.mark.parametrize("mode", ["max", "sum"])
def test_pooling_that_backward_needs_the_rows_for(worker, mode):
    table = worker.table("t", DIM, optimizer=sw.Sgd(lr=1))
    ours, theirs = twins(table, "EmbeddingBag", sparse=False, mode=mode, padding_idx=3)
    call = ids(30), offsets()
    weights = [torch.ones(30, requires_grad=True) if mode == "sum" else None for _ in range(2)]
    loss_of(ours(*call, weights[0])).backward()
    loss_of(theirs(*call, weights[1])).backward()
    sw.torch.Optimizer(ours).step()
    torch.optim.SGD(theirs.parameters(), lr=1).step()
    assert_same_weights(table, theirs)
    assert_close(*(getattr(weight, "grad", None) for weight in weights))


def test_modules_that_share_a_table_take_one_step(worker):
    first, second = (worker.table("t", 1, optimizer=sw.Adagrad(lr=1)) for _ in range(2))
    model = torch.nn.ModuleList([sw.torch.Embedding(first), sw.torch.EmbeddingBag(second)])
    keys = torch.tensor([[-7, -7]])
    vectors = model[0](keys).sum(1)
    vectors += model[1](keys)
    keys.zero_()
    vectors.sum().backward()
    sw.torch.Optimizer(model).step()
    assert first.pull([-7, 0]).tolist() == [[-1], [0]]


@pytest.mark.filterwarnings("error:from_pretrained")
def test_a_late_client_is_warned_before_it_overwrites_trained_rows(standing_cluster):
    weights = torch.randn(ROWS, DIM)
    with sw.join(scheduler=standing_cluster) as early, sw.join(scheduler=standing_cluster) as late:
        trained, table = early.table("t", DIM), late.table("t", DIM)
        sw.torch.Embedding.from_pretrained(trained, weights)
        sw.torch.Embedding.from_pretrained(table, weights)  # This changes no row.
        trained.add([ROWS - 1], torch.ones(1, DIM))
        with pytest.raises(UserWarning, match=r"overwrites rows of table 't'.*overwrite=False"):
            sw.torch.Embedding.from_pretrained(table, weights)
        assert_close(torch.from_numpy(table.pull(ROWS - 1)), weights[-1] + 1)
        with pytest.warns(UserWarning, match="overwrites") as caught:
            sw.torch.Embedding.from_pretrained(table, weights)
        assert caught[0].filename == __file__
        assert_close(torch.from_numpy(table.pull(ROWS - 1)), weights[-1])


@pytest.mark.filterwarnings("error:from_pretrained")
def test_an_import_can_be_limited_to_an_empty_table_or_forced(worker):
    table = worker.table("t", 1)

    def rows_after(weights, **arguments):
        sw.torch.EmbeddingBag.from_pretrained(table, torch.tensor(weights)[:, None], **arguments)
        return table.pull(range(3), create=False).flatten().tolist()

    assert rows_after([1, 2], overwrite=False) == [1, 2, 0]
    assert rows_after([3, 4], overwrite=False) == [1, 2, 0]
    with pytest.warns(UserWarning, match="only 2 rows, and the weights have 3"):
        assert rows_after([3, 4, 5], overwrite=False) == [1, 2, 0]
    assert rows_after([1, 2, 5]) == [1, 2, 5]
    assert rows_after([6, 7], overwrite=True) == [6, 7, 5]


def test_only_training_creates_rows(items):
    module = sw.torch.Embedding(items, padding_idx=0)
    keys = torch.tensor([0, 2**62])
    module.prefetch(keys[:1])
    assert not module.eval()(keys).any()
    assert not sw.torch.Embedding(items, freeze=True)(keys).requires_grad
    assert items.count() == 0
    assert module.train()(keys).any(1).tolist() == [False, True]
    assert items.count() == 1


def move_in_one_step(module, optimizer):
    """How far a gradient of 1 moves a row."""
    before = module.table.pull(1).item()
    module(torch.tensor([1])).sum().backward()
    optimizer.step()
    return before - module.table.pull(1).item()


def test_the_learning_rate_that_was_set_last_takes_effect(worker):
    model = torch.nn.ModuleList(
        sw.torch.Embedding(worker.table(name, 1, optimizer=sw.Sgd(lr=1))) for name in "ab"
    )
    optimizer = sw.torch.Optimizer(model)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    worker.find_table("b").learning_rate = 0.25
    assert [move_in_one_step(module, optimizer) for module in model] == [1, 0.25]
    scheduler.step()
    assert [move_in_one_step(module, optimizer) for module in model] == [0.5, 0.125]
    model[0].table.learning_rate = 8
    optimizer.param_groups[0]["lr"] = 2
    optimizer.param_groups[1]["lr"] = 8
    model[1].table.learning_rate = 0.125
    assert [move_in_one_step(module, optimizer) for module in model] == [2, 0.125]


def test_two_optimizers_of_one_table_keep_their_own_rates(worker):
    module = sw.torch.Embedding(worker.table("t", 1, optimizer=sw.Sgd(lr=1)))
    fast, slow = sw.torch.Optimizer(module), sw.torch.Optimizer(module)
    slow.param_groups[0]["lr"] = 0.5
    moves = [move_in_one_step(module, optimizer) for optimizer in (slow, fast, slow)]
    assert moves == [0.5, 1, 0.5]


@pytest.mark.filterwarnings("error:.*has no effect")
@pytest.mark.parametrize(
    ("key", "value"), [("weight_decay", 0.1), ("momentum", 0), ("betas", (0.9, 0.99)), ("rl", 1)]
)
def test_an_option_that_has_no_effect_is_reported_once(worker, key, value):
    table = worker.table("t", 1, optimizer=sw.Sgd(momentum=0.9))
    optimizer = sw.torch.Optimizer(sw.torch.Embedding(table))
    torch.optim.lr_scheduler.OneCycleLR(optimizer, 1, total_steps=9, cycle_momentum=False)
    optimizer.param_groups[0].update(momentum=0.9, weight_decay=0)  # As the table has them.
    optimizer.step()
    optimizer.param_groups[0][key] = value
    with pytest.warns(UserWarning, match=f"{key}=.* of table 't' has no effect"):
        optimizer.step()
    optimizer.step()


def test_a_group_of_dense_parameters_is_refused(items):
    optimizer = sw.torch.Optimizer(sw.torch.Embedding(items))
    optimizer.add_param_group({"params": torch.nn.Linear(1, 1).parameters()})
    with pytest.raises(ValueError, match="dense parameters to another optimizer"):
        optimizer.step()


def test_a_prefetch_serves_the_call_with_equal_ids(worker, items):
    module = sw.torch.Embedding(items)
    keys = torch.tensor([1, 2])
    module.prefetch(keys)
    other = module(keys.flip(0))
    assert_close(module(keys.clone()), other.flip(0))
    assert [kind.count for kind in worker.statistics().calls if kind.call == "pull"] == [2]


def test_an_old_prefetch_is_not_served(worker, tmp_path):
    module = sw.torch.Embedding(worker.table("t", 1, optimizer=sw.Sgd(lr=1)))
    optimizer, keys = sw.torch.Optimizer(module), torch.tensor([1, 2])
    worker.save(tmp_path)
    module.prefetch(keys)
    for _ in range(10):
        module(keys[:1]).sum().backward()
        optimizer.step()
    assert module(keys)[0] == -10
    module.prefetch(keys)
    worker.load(tmp_path)
    assert module(keys)[0] == 0


def test_the_model_drops_gradients_freezes_and_converts_as_usual(worker):
    table = worker.table("t", 1, optimizer=sw.Sgd(lr=1))
    model = torch.nn.Sequential(sw.torch.Embedding(table)).double()
    optimizer, keys = sw.torch.Optimizer(model), torch.tensor([1])
    (model(keys).sum() * torch.nan).backward()
    model.zero_grad()
    model(keys).sum().backward()
    optimizer.step()
    assert_close(model(keys), torch.tensor([[-1.0]]).double())
    assert not model[0].requires_grad_(False)(keys).requires_grad
    with pytest.raises(TypeError, match=r"Worker\.save"):
        copy.deepcopy(model)


def test_a_job_ends_with_its_model_and_optimizer(without_gc):
    def cell():
        worker = sw.join()
        bag = sw.torch.EmbeddingBag.from_pretrained(
            worker.table("t", DIM), torch.ones(3, DIM), False
        )
        model = torch.nn.Sequential(torch.nn.Sequential(bag), torch.nn.Linear(DIM, 1))
        optimizer = sw.torch.Optimizer(model)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
        model(ids(2, 3)).sum().backward()
        bag.prefetch(ids(2, 3))
        optimizer.step()
        scheduler.step()
        model.zero_grad()
        return weakref.ref(worker), model(ids(2, 3)).sum()

    reference, loss = cell()
    assert reference() is None
    loss.backward()


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no tracing")
def test_tracing_is_refused(worker):
    model = torch.nn.Sequential(sw.torch.Embedding(worker.table("t", 1)))
    with pytest.raises(RuntimeError, match="traced"):
        torch.jit.trace(model, torch.tensor([1]))


@pytest.mark.skipif(not hasattr(torch.amp, "GradScaler"), reason="needs PyTorch 2.3")
@pytest.mark.parametrize("unscales_first", [False, True])
def test_a_compiled_model_trains_under_a_grad_scaler(worker, unscales_first):
    table = worker.table("t", 1, optimizer=sw.Sgd(lr=1), consistency="synchronous")
    model = torch.compile(sw.torch.EmbeddingBag(table, padding_idx=0), backend="eager")
    optimizer, scaler = sw.torch.Optimizer(model), torch.amp.GradScaler("cpu", init_scale=64)
    for gradient in (3, torch.inf, 4):
        scaler.scale(model(torch.tensor([[0, 1]])).sum() * gradient).backward()
        if unscales_first:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
    assert (table.pull(1), scaler.get_scale()) == (-7, 32)


def test_wrong_arguments_are_named(items):
    bag, keys = sw.torch.EmbeddingBag(items), ids(4)
    for call, words in (
        ((keys,), "offsets"),
        ((keys, torch.tensor([1])), "from 0"),
        ((keys, torch.tensor([0, 5])), "at most"),
        ((keys, torch.tensor([0]), torch.ones(4)), "mode 'sum'"),
    ):
        with pytest.raises(ValueError, match=words):
            bag(*call)
    with pytest.raises(TypeError, match="integers"):
        bag(torch.ones(2, 2))
    with pytest.raises(TypeError, match="model itself"):
        sw.torch.Optimizer(bag.parameters())
    with pytest.raises(ValueError, match="rows of 4"):
        sw.torch.Embedding.from_pretrained(items, torch.ones(2, 5))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_results_are_on_the_device_of_the_input(worker):
    ours, theirs = twins(worker.table("t", DIM, optimizer=sw.Sgd(lr=1)), "EmbeddingBag")
    keys = ids(4, 9)
    vectors = ours(keys.cuda())
    assert vectors.is_cuda
    loss_of(vectors).backward()
    loss_of(theirs(keys)).backward()
    sw.torch.Optimizer(ours).step()
    torch.optim.SGD(theirs.parameters(), lr=1).step()
    assert_same_weights(ours.table, theirs)


def test_dense_gradients_go_through_our_all_reduce():
    script = Path(__file__).with_name("data_parallel.py")
    assert output_of(torchrun(script), GLOO_SOCKET_IFNAME="lo").count("as with Gloo") == 2


def test_an_unsigned_padding_id_is_its_signed_twin(worker):
    table = worker.table("t", dim=2, init=sw.Constant(1))
    assert not sw.torch.Embedding(table, padding_idx=2**64 - 1)(torch.tensor([-1])).any()
    assert table.count() == 0


def test_a_subclass_keeps_its_own_state(items):
    class Projected(sw.torch.Embedding):
        def __init__(self):
            super().__init__(items)
            self.weight, self.layer = torch.nn.Parameter(torch.randn(4)), torch.nn.Linear(4, 1)

    first, second = Projected(), Projected()
    second.load_state_dict(first.state_dict())
    assert list(first.state_dict()) == ["weight", "layer.weight", "layer.bias"]
    assert torch.equal(second.weight, first.weight)
