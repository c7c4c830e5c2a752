"""Masked advantage estimation and V-trace against a loop over the tokens, and V-trace against TorchRL."""

import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import INF, NAN, assert_values, assert_within_contract, moved, seeds, strided_tensors

from gradops import gae, vtrace
from gradops._core.cases import Draw
from gradops.testing.compare import check_against_reference

FLOATS = st.sampled_from([torch.float32, torch.float64])


def gae_of_a_row(steps, last_value, gamma, lam):
    advantage, later_value, results = 0.0, last_value, []
    for step in reversed(steps):
        if not step.get("mask", True):
            results.append((0.0, 0.0))
            continue
        future = 0.0 if step.get("terminated") else step.get("next_values", later_value)
        later = 0.0 if step.get("terminated") or step.get("truncated") else advantage
        advantage = step["rewards"] + gamma * future - step["values"] + gamma * lam * later
        later_value = step["values"]
        results.append((advantage, advantage + later_value))
    return results[::-1]


def vtrace_of_a_row(steps, gamma, lam, rho_max, c_max):
    correction, results = 0.0, []
    for step in reversed(steps):
        ratio = math.exp(step["log_ratios"])
        rho, c = min(rho_max, ratio), lam * min(c_max, ratio)
        error = (
            step["rewards"] + (0.0 if step["terminated"] else gamma * step["next_values"]) - step["values"]
        )
        later = 0.0 if step["terminated"] or step["truncated"] else correction
        correction = rho * error + gamma * c * later
        results.append((rho * (error + gamma * lam * later), step["values"] + correction))
    return results[::-1]


def by_rows(estimate, dim, tensors):
    """`estimate` takes a row's number and its steps, each of which is a dict of Python numbers."""
    shape = tensors["rewards"].movedim(dim, -1).shape
    rows = [each.movedim(dim, -1).reshape(-1, shape[-1]).tolist() for each in tensors.values()]
    results = [
        estimate(number, [dict(zip(tensors, step, strict=True)) for step in zip(*row, strict=True)])
        for number, row in enumerate(zip(*rows, strict=True))
    ]
    return [each.movedim(-1, dim) for each in torch.tensor(results, dtype=float).view(*shape, 2).unbind(-1)]


def gae_by_loop(*, dim, last_value=0.0, gamma=0.99, lam=0.95, **tensors):
    lasts = last_value.flatten().tolist() if torch.is_tensor(last_value) else None
    return by_rows(
        lambda row, steps: gae_of_a_row(steps, lasts[row] if lasts else last_value, gamma, lam), dim, tensors
    )


def vtrace_by_loop(*, dim, gamma=0.99, lam=1.0, rho_max=1.0, c_max=1.0, **tensors):
    return by_rows(lambda row, steps: vtrace_of_a_row(steps, gamma, lam, rho_max, c_max), dim, tensors)


def assert_agree(results, expected):
    for ours, right in zip(results, expected, strict=True):
        assert_within_contract(ours, right)


def assert_identical(results, expected):
    for ours, right in zip(results, expected, strict=True):
        assert torch.equal(ours, right)


def tokens(draw, *shape, kept=0.6):
    return {
        "rewards": draw.normal(*shape),
        "values": draw.normal(*shape),
        "mask": draw.flags(*shape, true=kept),
    }


def episodes(draw, *shape, ending=0.15):
    flags = {name: draw.flags(*shape, true=ending) for name in ("terminated", "truncated")}
    return flags | {name: draw.normal(*shape) for name in ("rewards", "values", "next_values")}


@pytest.mark.parametrize("differentiable", [False, True])
def test_a_masked_token_is_skipped(on, differentiable):
    rewards, values, mask = on.tensor([0, 0, 1]), on.tensor([0.5, 9, 0.25]), on.tensor([1, 0, 1])
    options = {"gamma": 1, "lam": 0.95, "last_value": 0, "differentiable": differentiable}
    advantages, returns = gae(rewards, values, dim=0, mask=mask, **options)
    assert_values(advantages, [0.4625, 0, 0.75])
    assert_values(returns, [0.9625, 0, 1])


@given(strided_tensors(FLOATS, longest=32), seeds, st.booleans(), st.booleans(), st.booleans())
def test_gae_with_a_last_value_matches_a_loop(on, tensor, seed, has_mask, has_ends, differentiable):
    (rewards, dim), draw = tensor, Draw(on.device, tensor[0].dtype, seed)
    call = tokens(draw, *rewards.shape) | {"rewards": moved(rewards, on.device), "dim": dim}
    call["last_value"] = draw.normal(*rewards.select(dim, 0).shape)
    if has_ends:
        call["terminated"] = draw.flags(*rewards.shape, true=0.15)
    if not has_mask:
        del call["mask"]
    assert_agree(gae(**call, differentiable=differentiable), gae_by_loop(**call))


@given(strided_tensors(FLOATS, longest=32), seeds, st.booleans())
def test_masked_gae_with_next_values_matches_a_loop(on, tensor, seed, differentiable):
    (rewards, dim), draw = tensor, Draw(on.device, tensor[0].dtype, seed)
    call = episodes(draw, *rewards.shape) | {"rewards": moved(rewards, on.device), "dim": dim}
    call["mask"] = draw.flags(*rewards.shape)
    assert_agree(gae(**call, differentiable=differentiable), gae_by_loop(**call))


@pytest.mark.parametrize("dim", [0, 1])
def test_every_mask_of_four_tokens(on, dim):
    """That includes holes, padding at either end, and a row with nothing kept."""
    masks, draw = on.tensor([*itertools.product([0, 1], repeat=4)]), Draw(on.device)
    call = {name: each.movedim(1, dim) for name, each in (tokens(draw, 16, 4) | {"mask": masks}).items()}
    call |= {"dim": dim, "last_value": draw.normal(16)}
    assert_agree(gae(**call), gae_by_loop(**call))


@pytest.mark.parametrize(("dim", "rows"), [(1, 1), (1, 3), (0, 3)])
def test_holes_that_span_many_tiles(kernels, dim, rows):
    length = 90 if kernels.interpreted else 140_003 // rows
    call = tokens(Draw(kernels.device), rows, length)
    call["mask"][:, length // 9 : 7 * length // 9] = call["mask"][:, -length // 9 :] = False
    call = {name: each.movedim(1, dim).contiguous() for name, each in call.items()}
    call |= {"dim": dim, "last_value": 2.0, "gamma": 1.0, "lam": 1 - 8 / length}
    assert_agree(gae(**call), gae_by_loop(**call))


@pytest.mark.parametrize("differentiable", [False, True])
@pytest.mark.parametrize("junk", [NAN, INF])
def test_masked_steps_may_hold_anything(on, junk, differentiable):
    draw = Draw(on.device)
    mask = draw.flags(3, 11) & on.tensor([[True], [False], [True]])
    steps = {name: each.float() for name, each in episodes(draw, 3, 11).items()}
    steps |= {"gamma": draw.uniform(3, 11), "lam": draw.uniform(3, 11)}
    short = {name: each for name, each in steps.items() if name not in ("next_values", "truncated")}
    for clean, options in (steps, {}), (short, {"last_value": on.tensor([1, junk, 2])}):
        options |= {"dim": 1, "mask": mask, "differentiable": differentiable}
        results = gae(**{name: torch.where(mask, each, junk) for name, each in clean.items()}, **options)
        assert_identical(results, gae(**clean, **options))
        assert all(each.isfinite().all() and not each[~mask].any() for each in results)


def test_gradients_are_those_of_the_kept_tokens_alone(on):
    draw, mask = Draw(on.device), on.tensor([0, 1, 1, 0, 0, 1, 0, 1, 0], torch.bool)
    options = {"dim": 0, "differentiable": True}

    def masked(rewards, values, gamma, last):
        return gae(rewards, values, mask=mask, gamma=gamma, last_value=last, **options)

    def compacted(rewards, values, gamma, last):
        next_values, never = torch.cat([values[mask][1:], last[None]]), on.tensor(False)
        results = gae(rewards[mask], values[mask], next_values, never, gamma=gamma[mask], **options)
        return [torch.zeros_like(rewards).masked_scatter(mask, each) for each in results]

    steps = [torch.where(mask, each, NAN) for each in (draw.normal(9), draw.normal(9), draw.uniform(9))]
    check_against_reference(masked, [*steps, draw.normal()], compacted)


def test_masks_as_users_bring_them(on):
    call = tokens(Draw(on.device), 3, 7) | {"dim": 1, "last_value": 0}
    mask = call.pop("mask")
    expected, strided = gae(**call, mask=mask), mask.long().repeat_interleave(2, 1)[:, ::2]
    for each in mask.long(), mask.to(torch.int8), mask.to(torch.uint8) * 255, strided, mask.T.contiguous().T:
        assert_identical(gae(**call, mask=each), expected)
    for each in mask[0], mask[:1].long(), mask[0].long().expand(3, 7):
        assert_agree(gae(**call, mask=each), gae_by_loop(**call, mask=mask[0].expand(3, 7)))


def test_half_precision_values_beside_float32_rewards(on):
    call = tokens(Draw(on.device), 2, 9) | {"dim": 1, "last_value": 0.5}
    call["values"] = call["values"].half()
    results = gae(**call)
    assert [each.dtype for each in results] == [torch.float32] * 2
    assert_agree(results, gae_by_loop(**call))


@pytest.mark.parametrize("name", ["rewards", "values", "last_value"])
def test_a_numpy_array_is_refused_by_name(name):
    call = tokens(Draw("cpu"), 2, 3) | {"last_value": torch.zeros(2)}
    with pytest.raises(TypeError, match=f"{name} must be .*a tensor, got ndarray"):
        gae(**call | {name: call[name].numpy()}, dim=1)


def test_numpy_scalars_are_numbers(on):
    call, (gamma, last) = tokens(Draw(on.device), 2, 3), torch.tensor([0.5, 3]).numpy()
    assert_identical(
        gae(**call, dim=1, gamma=gamma, last_value=last), gae(**call, dim=1, gamma=0.5, last_value=3)
    )


OFF_POLICY = {
    "rewards": [1, -0.5, 2, 0, 0.25, 1.5, -1, 3],
    "values": [0.5, 1, -1, 2, 0, 0.75, 1.25, -0.5],
    "next_values": [1, -1, 9, 0, 0.75, 4, -0.5, 2],
    "log_ratios": [-0.7, 0.4, 0, 0.9, -0.2, 0.1, -1.5, 0.6],
    "terminated": [0, 0, 1, 0, 0, 0, 0, 0],
    "truncated": [0, 0, 0, 0, 0, 1, 0, 0],
}
# For (rho_max, c_max), what `vtrace_advantage_estimate` of TorchRL 0.12.0 returns in float64, with gamma 0.9.
FROM_TORCHRL = {
    (1.0, 1.0): (
        [0.8292975, 0.3, 3.0, 1.5663912, 3.9626568, 2.2906915, 0.4618794, 5.3],
        [1.3292975, 1.3, 2.0, 3.5663912, 3.9626568, 5.1, 1.7118794, 4.8],
    ),
    (2.0, 0.75): (
        [0.0000788, 0.4475474, 3.0, 3.2042913, 4.2997644, 3.4019341, 1.3368858, 9.6572296],
        [0.5000788, -0.5553793, 2.0, 0.7016092, 4.0023841, 5.5574935, 2.5868858, 9.1572296],
    ),
}


@pytest.mark.parametrize(("rho_max", "c_max"), FROM_TORCHRL)
def test_vtrace_matches_torchrl(on, rho_max, c_max):
    call = {name: on.tensor(each, torch.float64) for name, each in OFF_POLICY.items()}
    advantages, returns = vtrace(**call, dim=0, gamma=0.9, rho_max=rho_max, c_max=c_max)
    their_advantages, their_returns = map(torch.tensor, FROM_TORCHRL[rho_max, c_max])
    assert_values(returns, their_returns)
    # At the truncated step, TorchRL's advantage bootstraps from the next episode, and ours from next_values.
    their_advantages[5] = min(rho_max, math.exp(0.1)) * (1.5 + 0.9 * 4 - 0.75)
    assert_values(advantages, their_advantages)


@given(strided_tensors(FLOATS, longest=32), seeds, st.sampled_from([(1, 1), (2, 0.5), (0.5, INF), (INF, 0)]))
def test_vtrace_matches_a_loop(on, tensor, seed, clips):
    (log_ratios, dim), draw = tensor, Draw(on.device, tensor[0].dtype, seed)
    call = episodes(draw, *log_ratios.shape) | {"log_ratios": moved(log_ratios, on.device), "dim": dim}
    call |= {"gamma": 0.9, "lam": 0.8, "rho_max": clips[0], "c_max": clips[1]}
    assert_agree(vtrace(**call), vtrace_by_loop(**call))


def test_vtrace_on_one_long_row(kernels):
    length, draw = 90 if kernels.interpreted else 140_003, Draw(kernels.device)
    call = episodes(draw, length, ending=1 / length) | {"log_ratios": draw.normal(length) / length}
    call |= {"dim": 0, "gamma": 1 - 4 / length}
    assert_agree(vtrace(**call), vtrace_by_loop(**call))


def test_vtrace_on_policy_is_gae(on):
    call = episodes(Draw(on.device), 13, 3) | {"dim": 0, "gamma": 0.9, "lam": 0.8}
    assert_agree(vtrace(**call, log_ratios=torch.zeros_like(call["rewards"])), gae(**call))


def test_extreme_ratios_are_clipped_and_a_nan_stays_in_its_episode(on):
    ones, ends = on.tensor(torch.ones(6)), on.tensor([0, 1, 0, 0, 0, 0])
    log_ratios = on.tensor([0, NAN, 1000, INF, -INF, 0])
    advantages, returns = vtrace(ones, 0 * ones, 0 * ones, log_ratios, ends, dim=0, gamma=0.5)
    assert_values(advantages, [NAN, NAN, 1.5, 1, 0, 1])
    assert_values(returns, [NAN, NAN, 1.5, 1, 0, 1])


def test_the_estimates_carry_no_gradient(on):
    x, never = on.tensor([1.0, 2.0]).requires_grad_(), on.tensor(False)
    results = *vtrace(x, x, x, x, never, dim=0, gamma=x), *gae(x, x, dim=0, mask=~never, last_value=x[0])
    assert not any(each.requires_grad for each in results)


ONES, FLAGS = torch.ones(2, 3), torch.zeros(2, 3, dtype=torch.bool)
MISTAKES = {
    "next_values must hold numbers.* missing": lambda: gae(ONES, ONES, FLAGS, FLAGS, dim=1),
    "log_ratios must hold numbers.* missing": lambda: vtrace(ONES, ONES, ONES, FLAGS, FLAGS, dim=1),
    "pass it as terminated=": lambda: gae(ONES, ONES, FLAGS, dim=1, last_value=0),
    "values must have the shape of rewards": lambda: gae(ONES[:, 0], ONES, dim=1, last_value=0),
    r"Pass last_value.squeeze\(dim\)": lambda: gae(ONES, ONES, dim=1, last_value=ONES[:, -1:]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_common_mistake_is_named(message):
    with pytest.raises((TypeError, ValueError), match=message):
        MISTAKES[message]()
