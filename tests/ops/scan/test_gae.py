"""Generalised advantage estimation against a plain loop and known values."""

import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import NAN, assert_values, broadcast_shapes, moved, seeds, strided_tensors

from gradops import gae
from gradops._core.cases import Draw
from gradops.testing.compare import check_against_reference

TERMINATED, TRUNCATED = [2.12, 1, 6.684, 4.7], [8.6, 10, 6.684, 4.7]


@pytest.fixture
def rollout(on):
    return [on.tensor(each) for each in ([1.0, 2, 3, 4], [0.5, 1, 1.5, 2], [1.0, 10, 2, 3])]


def by_loop(*tensors, dim):
    steps = [each.expand_as(tensors[0]).movedim(dim, 0) for each in tensors]
    later, advantages = 0, []
    for t in reversed(range(len(steps[0]))):
        reward, value, next_value, terminated, truncated, gamma, lam = (each[t] for each in steps)
        later = reward - value + ~terminated * gamma * (next_value + ~truncated * lam * later)
        advantages.insert(0, later)
    advantages = torch.stack(advantages).movedim(0, dim)
    return torch.stack([advantages, advantages + tensors[1]])


@given(strided_tensors(st.sampled_from([torch.float32, torch.float64]), longest=32), seeds, st.data())
def test_matches_a_loop(on, tensor, seed, data):
    (rewards, dim), draw = tensor, Draw(on.device, tensor[0].dtype, seed)
    shapes = broadcast_shapes(rewards.shape)
    values = [draw.normal(*rewards.shape) for _ in range(2)]
    flags = [draw.flags(*data.draw(shapes), true=0.15) for _ in range(2)]
    factors = [draw.uniform(*data.draw(shapes), low=0.5) for _ in range(2)]
    check_against_reference(
        lambda *each: torch.stack(gae(*each[:5], dim=dim, gamma=each[5], lam=each[6], differentiable=True)),
        [moved(rewards, on.device), *values, *flags, *factors],
        lambda *each: by_loop(*each, dim=dim),
    )


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.int8, torch.int64, torch.float16, torch.float32], ids=str
)
def test_truncation_is_not_termination(on, rollout, dtype):
    ends, never = on.tensor([0, 1, 0, 0], dtype), on.tensor(0, dtype)
    for flags, expected in ([ends], TERMINATED), ([ends, ends], TERMINATED), ([never, ends], TRUNCATED):
        advantages, returns = gae(*rollout, *flags, dim=0, gamma=0.9, lam=0.8)
        assert_values(advantages, expected)
        assert_values(returns - rollout[1], expected)


def test_the_gradient_of_the_discount(on, rollout):
    gamma, flags = on.tensor(0.9).requires_grad_(), (on.tensor(False), on.tensor([0, 1, 0, 0]))
    gae(*rollout, *flags, dim=0, gamma=gamma, lam=0.8, differentiable=True)[0].sum().backward()
    assert_values(gamma.grad, 37.12)


def test_targets_carry_no_gradient(on, rollout):
    gamma, leaves = on.tensor(0.9).requires_grad_(), [each.requires_grad_() for each in rollout]
    assert not any(each.requires_grad for each in gae(*leaves, on.tensor(False), dim=0, gamma=gamma))


def test_the_value_after_a_termination_is_never_used(on, rollout):
    rollout[2][1] = NAN
    leaves = [each.requires_grad_() for each in (*rollout, on.tensor(0.9))]
    options = {"dim": 0, "gamma": leaves[3], "lam": 0.8, "differentiable": True}
    advantages, _ = gae(*leaves[:3], on.tensor([0, 1, 0, 0]), **options)
    assert_values(advantages, TERMINATED)
    _, _, by_next_values, by_gamma = torch.autograd.grad(advantages.sum(), leaves)
    assert_values(by_next_values, [0.9, 0, 0.9, 1.548])
    assert_values(by_gamma, 12.72)


def test_a_nan_stays_in_its_episode(on, rollout):
    rollout[0][3] = NAN
    advantages, _ = gae(*rollout, on.tensor(False), on.tensor([0, 1, 0, 0]), dim=0, gamma=0.9, lam=0.8)
    assert_values(advantages, [8.6, 10, NAN, NAN])


def test_mixed_types_are_promoted(on, rollout):
    rewards, values, next_values = rollout
    options = {"dim": 0, "gamma": 0.9, "lam": 0.8}
    advantages, returns = gae(rewards.long(), values.half(), next_values.double(), rewards == 2, **options)
    assert advantages.dtype == returns.dtype == torch.float64
    assert_values(advantages, TERMINATED, 1e-12)


def test_probabilities_are_refused_in_forward_mode():
    ones = torch.ones(3)
    with pytest.raises(ValueError, match=r"terminated must hold whole numbers >= 0, got 0\.01.*`gamma`"):
        torch.func.jvp(lambda x: gae(x, x, x, ones / 100, dim=0, differentiable=True), (ones,), (ones,))


def test_probabilities_trip_an_assertion_on_the_gpu(gpu):
    call = "gradops.gae(x, x, x, x / 100, dim=0)"
    program = f"import torch, gradops; x = torch.ones(500, 64).cuda(); {call}; torch.cuda.synchronize()"
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.returncode != 0
    assert "flags must be whole numbers" in run.stdout + run.stderr
