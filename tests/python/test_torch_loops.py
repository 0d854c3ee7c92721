"""After `shard`, an unchanged training loop gives the weights of the plain model."""

import copy

import pytest
import torch
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.optim import lr_scheduler
from torch.testing import assert_close

import shardwire as sw
from twins import RULES, Model, assert_same, batches, optimizer_for, rows_of, train, twins

pytestmark = pytest.mark.filterwarnings("error")
DATA = batches(100)


def plain_loop(model, optimizer):
    train(model, optimizer, DATA)


def clipping(model, optimizer):
    norms = []
    train(model, optimizer, DATA, lambda: norms.append(clip_grad_norm_(model.parameters(), 0.3)))
    return norms


def clipping_each(model, optimizer):
    train(model, optimizer, DATA, lambda: clip_grad_norm_(model.parameters(), 0.3, foreach=False))


def clipping_the_largest(model, optimizer):
    train(model, optimizer, DATA, lambda: clip_grad_norm_(model.parameters(), 0.1, "inf"))


def clipping_values(model, optimizer):
    train(model, optimizer, DATA, lambda: clip_grad_value_(model.parameters(), 0.01))


def accumulation(model, optimizer):
    for step, batch in enumerate(DATA * 3):
        (model(*batch) / 3).backward()
        if step % 3 == 1:  # Later gradients add to the clipped ones.
            clip_grad_norm_(model.parameters(), 0.1)
        if step % 3 == 2:
            optimizer.step()
            model.zero_grad(set_to_none=step % 2 == 0)


def scaling_by_hand(model, optimizer):
    def scale():
        for parameter in model.parameters():
            parameter.grad /= 4
            parameter.grad.data.mul_(3)
            parameter.grad = parameter.grad * 0.9

    train(model, optimizer, DATA, scale)


def dropped_gradients(model, optimizer):
    for step, batch in enumerate(DATA):
        model(*DATA[0]).backward()
        clip_grad_norm_(model.parameters(), 0.1)
        optimizer.zero_grad(set_to_none=step % 2 == 0)
        torch.autograd.grad(model(*DATA[1]), model.top.weight)
        model(*batch).backward()
        optimizer.step()


def scheduled(model, optimizer, scheduler):
    for batch in DATA:
        train(model, optimizer, [batch])
        scheduler.step()


def warm_up(model, optimizer):
    scheduled(model, optimizer, lr_scheduler.LambdaLR(optimizer, lambda step: min(step / 20, 1)))


def one_cycle(model, optimizer):
    cycle = lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=101, cycle_momentum=False)
    scheduled(model, optimizer, cycle)


def rate_set_by_hand(model, optimizer):
    train(model, optimizer, DATA[:50])
    optimizer.param_groups[0]["lr"] /= 10
    train(model, optimizer, DATA[50:])


def freezing(model, optimizer):
    train(model, optimizer, DATA[:30])
    for parameter in model.user.parameters():
        parameter.requires_grad = False
    train(model, optimizer, DATA[30:60])
    model.requires_grad_(True)
    train(model, optimizer, DATA[60:])


def roll_back(model, optimizer):
    train(model, optimizer, DATA[:30])
    kept = copy.deepcopy((model.state_dict(), optimizer.state_dict()))
    train(model, optimizer, DATA[30:60])
    model.load_state_dict(kept[0])
    optimizer.load_state_dict(kept[1])
    train(model, optimizer, DATA[60:])


def closures(model, optimizer):
    for batch in DATA:
        optimizer.zero_grad()
        optimizer.step(lambda batch=batch: model(*batch).backward())


def grad_scaler(model, optimizer):
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127, backoff_factor=2.0**-12)
    for step, batch in enumerate(DATA):
        optimizer.zero_grad()
        scaler.scale(model(*batch) * (1e38 if step == 50 else 4)).backward()
        if step % 2:
            scaler.unscale_(optimizer)
            clip_grad_norm_(model.parameters(), 1)
        scaler.step(optimizer)
        scaler.update()
    return scaler.get_scale()


LOOPS = [
    plain_loop,
    clipping,
    clipping_each,
    clipping_the_largest,
    clipping_values,
    accumulation,
    scaling_by_hand,
    dropped_gradients,
    warm_up,
    one_cycle,
    rate_set_by_hand,
    freezing,
    roll_back,
    closures,
    grad_scaler,
]


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize(
    ("rule", "is_tied", "consistency"),
    [("sgd", False, None), ("adagrad", True, None), ("adagrad", False, "synchronous")],
)
def test_weights_match_the_plain_twin(worker, loop, rule, is_tied, consistency):
    torch.manual_seed(0)
    ours, plain = twins(worker, rule, Model(is_tied), consistency=consistency)
    before = rows_of(ours.user)
    assert_close(loop(ours, optimizer_for(ours, rule)), loop(plain, optimizer_for(plain, rule)))
    assert_same(ours, plain)
    assert (rows_of(ours.user) - before).abs().max() > 1e-3


@pytest.mark.parametrize("rule", RULES)
def test_a_fused_optimizer_under_a_grad_scaler(worker, rule):
    ours, plain = twins(worker, rule)
    for model in (ours, plain):
        grad_scaler(model, RULES[rule][1](model.parameters(), lr=0.05, fused=True))
    assert_same(ours, plain)


def test_the_tables_keep_their_rule_under_another_optimizer(worker):
    ours, plain = twins(worker, "adagrad")
    dense = torch.optim.AdamW(plain.top.parameters())
    sparse = torch.optim.Adagrad([plain.user.weight, plain.history.weight], lr=0.05)
    train(plain, dense, DATA, lambda: (sparse.step(), sparse.zero_grad()))
    train(ours, torch.optim.AdamW(ours.parameters()), DATA)
    assert_same(ours, plain)


def test_clipping_bounds_how_far_rows_move(worker):
    model = sw.torch.shard(Model(), worker, optimizer=sw.Sgd(lr=1))
    before = rows_of(model.history)
    (model(*DATA[0]) * 1000).backward()
    clip_grad_norm_(model.parameters(), 0.1)
    torch.optim.SGD(model.parameters(), lr=1).step()
    assert 1e-3 < (rows_of(model.history) - before).norm() <= 0.1


def test_a_nan_loss_skips_the_step_with_a_warning(worker):
    model, _ = twins(worker)
    before = rows_of(model.user)
    (model(*DATA[0]) * torch.nan).backward()
    with pytest.warns(RuntimeWarning, match="'user' is NaN or infinite"):
        optimizer_for(model).step()
    assert torch.equal(rows_of(model.user), before)


def test_a_change_that_cannot_reach_the_table_is_refused(worker):
    model, _ = twins(worker)
    model(*DATA[0]).backward()
    stand_in = next(model.parameters())
    with pytest.raises(RuntimeError, match="'user' cannot be changed by add_"):
        stand_in.grad.add_(torch.randn(1))
    with pytest.raises(RuntimeError, match="'user' cannot be assigned"):
        stand_in.grad = torch.ones(1)
    with pytest.raises(RuntimeError, match="LBFGS"):
        torch.optim.LBFGS(model.parameters()).step(lambda: model(*DATA[0]))


def test_a_table_that_no_optimizer_holds_is_reported(worker):
    model, _ = twins(worker)
    with pytest.warns(UserWarning, match="gets gradients, but no torch.optim optimizer"):
        train(model, optimizer_for(model.top), DATA[:12])


def test_an_optimizer_from_before_shard_is_refused(worker):
    model = Model()
    optimizer = optimizer_for(model)
    sw.torch.shard(model, worker, optimizer=sw.Sgd())
    with pytest.raises(RuntimeError, match="Make the optimizer after"):
        train(model, optimizer, DATA[:1])


def test_a_penalty_on_all_parameters_is_reported(worker):
    model, _ = twins(worker)
    (model(*DATA[0]) + sum(each.square().sum() for each in model.parameters())).backward()
    with pytest.warns(UserWarning, match="has no effect on the table"):
        optimizer_for(model).step()


def test_a_module_without_a_parameter_warns_once_if_nothing_sends_its_gradients(items):
    model = torch.nn.Sequential(sw.torch.Embedding(items), torch.nn.Linear(4, 1))
    with pytest.warns(UserWarning, match="holds gradients that nothing sends") as caught:
        train(model, optimizer_for(model), [(torch.tensor([1]),)] * 9)
    assert len(caught) == 1


def test_a_module_without_a_parameter_skips_a_nan_step_with_a_warning(items):
    model = sw.torch.Embedding(items)
    optimizer, before = sw.torch.Optimizer(model), items.pull([1])
    (model(torch.tensor([1])).sum() * torch.nan).backward()
    with pytest.warns(RuntimeWarning, match="'items' is NaN or infinite"):
        optimizer.step()
    assert (items.pull([1]) == before).all()


def test_gradients_from_autograd_grad_cannot_be_assigned(worker):
    model, _ = twins(worker)
    stand_in = next(model.parameters())
    with pytest.raises(RuntimeError, match="'user' cannot be assigned"):
        (stand_in.grad,) = torch.autograd.grad(model(*DATA[0]), stand_in)


@pytest.mark.parametrize(
    ("habit", "says"),
    [
        (lambda module: module.stand_in.register_hook(torch.neg), "neither sees nor changes"),
        (lambda module: module.apply(lambda _: None), "apply cannot initialise"),
        (lambda module: torch.nn.init.normal_(module.stand_in), "has been written to"),
    ],
)
def test_a_habit_that_misses_the_rows_is_reported(worker, habit, says):
    model, _ = twins(worker)
    with pytest.warns(UserWarning, match=says):
        habit(model.user)
        train(model, optimizer_for(model), DATA[:1])


@pytest.mark.parametrize("option", ["lr", "weight_decay"])
def test_an_option_that_was_meant_for_a_table_is_reported(worker, option):
    model, _ = twins(worker, include="user")
    groups = [{"params": model.user.parameters(), option: 0.5}, {"params": model.top.parameters()}]
    with pytest.warns(UserWarning, match=f"{option}=0.5 in the parameter group of table 'user'"):
        train(model, torch.optim.SGD(groups, lr=0.05), DATA[:1])
