"""Monotonic steps, subsequences and the warping penalty, against a sum over all paths."""

from functools import partial

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from support import INF, NAN, assert_values, assert_within_contract, gradient, seeds
from support.alignments import costs_of, over_all_paths

import gradops
from gradops import soft_dtw, soft_dtw_alignment, soft_dtw_divergence, soft_dtw_from_cost, soft_dtw_pairwise
from gradops._core.cases import Draw
from gradops.testing.compare import assert_close, check_against_reference, run_with_gradients

sizes, all_steps = st.integers(1, 5), st.sampled_from(["dtw", "monotonic"])
RULES = {
    "monotonic": {"steps": "monotonic"},
    "subsequence": {"subsequence": True},
    "both": {"steps": "monotonic", "subsequence": True, "warp_penalty": -0.5},
    "penalty": {"warp_penalty": 0.75, "band": 1},
}
for_each_rule = pytest.mark.parametrize("rules", RULES.values(), ids=RULES)


@given(
    sizes, sizes, all_steps, st.booleans(), st.sampled_from([0, 0.6, -0.3]), st.sampled_from([0, 0.7]), seeds
)
def test_it_is_a_sum_over_all_paths(on, n, m, steps, subsequence, warp_penalty, gamma, seed):
    assume(n >= m or subsequence or steps == "dtw")
    rules = {"gamma": gamma, "steps": steps, "subsequence": subsequence, "warp_penalty": warp_penalty}
    costs = Draw(on.device, torch.float64, seed).normal(1, n, m)
    check_against_reference(partial(soft_dtw_from_cost, **rules), [costs], partial(over_all_paths, **rules))


@for_each_rule
def test_each_item_equals_its_own_sum(on, rules):
    draw, x_lengths, y_lengths = Draw(on.device), [5, 1, 4], [3, 1, 4]
    x, y = draw.normal(3, 5, 2), draw.normal(3, 4, 2)
    for item, (n, m) in enumerate(zip(x_lengths, y_lengths, strict=True)):
        x[item, n:], y[item, m:] = NAN, INF

    def alone(x, y):
        pairs = zip(x, y, x_lengths, y_lengths, strict=True)
        return torch.cat(
            [over_all_paths(costs_of(a[None, :n], b[None, :m]), **rules) for a, b, n, m in pairs]
        )

    check_against_reference(
        partial(soft_dtw, x_lengths=x_lengths, y_lengths=y_lengths, **rules), [x, y], alone
    )


@for_each_rule
@pytest.mark.parametrize("spare", [-1, 0, 1])
def test_sizes_at_the_edges_of_tiles(kernels, rules, spare):
    size, draw = 4 if kernels.interpreted else 32, Draw(kernels.device)
    inputs = draw.normal(1, 3 * size + spare, 1), draw.normal(1, 2 * size + spare, 1)
    check_against_reference(partial(soft_dtw, gamma=5.0, **rules), inputs)


def test_monotonic_steps_leave_a_short_series_no_path(on):
    costs = Draw(on.device).uniform(2, 3, 3)
    function = partial(soft_dtw_from_cost, steps="monotonic", x_lengths=[2, 3])
    assert_values(function(costs), [INF, costs[1].trace()])
    assert gradient(function, costs, [1, 1]).tolist() == [[[0] * 3] * 3, torch.eye(3).tolist()]


def test_monotonic_steps_give_the_forward_sum_loss(on):
    """CTC with a blank that is never emitted sums over the same paths."""
    log_probs = Draw(on.device, torch.float64).normal(2, 9, 4).log_softmax(-1)
    with_blank = torch.nn.functional.pad(log_probs.cpu(), (1, 0), value=-INF).transpose(0, 1)
    tokens, frames, counts = torch.arange(1, 5).expand(2, 4), [9, 6], [4, 3]
    expected = torch.nn.functional.ctc_loss(with_blank, tokens, frames, counts, reduction="none")
    assert_within_contract(
        soft_dtw_from_cost(-log_probs, steps="monotonic", x_lengths=frames, y_lengths=counts).cpu(), expected
    )


def test_a_subsequence_avoids_an_infinite_frame(on):
    x, y = Draw(on.device).normal(1, 2, 1), Draw(on.device).normal(1, 5, 1)
    y[0, 4] = INF
    function = partial(soft_dtw, subsequence=True)
    actual, expected = (
        run_with_gradients(function, [x, y]),
        run_with_gradients(partial(function, y_lengths=[4]), [x, y]),
    )
    torch.testing.assert_close(actual, expected)


def test_a_subsequence_counts_many_equal_ends(kernels):
    kernels.skip_if_interpreted()
    costs = torch.ones(1, 1, 100_000, device=kernels.device)
    function = partial(soft_dtw_from_cost, subsequence=True, steps="monotonic")
    assert_within_contract(function(costs), [1 - torch.tensor(1e5).log()])
    assert_close("the alignment", 1e5 * gradient(function, costs, [1]), costs.double(), 5e-3)


@pytest.mark.parametrize("penalty", [1e4, 1e9, 2.0**100])
def test_a_huge_penalty_leaves_the_costs_their_digits(on, penalty):
    """Every path that counts then has the same number of penalised steps."""
    x, y = Draw(on.device).normal(1, 6 if on.interpreted else 60, 2), Draw(on.device, seed=1).normal(1, 4, 2)
    expected = soft_dtw_alignment(x.double(), y.double(), steps="monotonic")
    assert_close("the alignment", soft_dtw_alignment(x, y, warp_penalty=penalty), expected, 5e-3)


@pytest.mark.parametrize("metric", ["sqeuclidean", "cosine"])
def test_the_divergence_takes_the_penalty(on, metric):
    def by_paths(x, y, gamma, warp_penalty):
        terms = [
            over_all_paths(costs_of(*pair, metric), gamma, None, warp_penalty)
            for pair in ((x, y), (x, x), (y, y))
        ]
        return terms[0] - (terms[1] + terms[2]) / 2

    def ours(x, y, gamma, warp_penalty):
        return soft_dtw_divergence(x, y, gamma=gamma, warp_penalty=warp_penalty, metric=metric)

    draw = Draw(on.device)
    check_against_reference(
        ours, [draw.normal(2, 4, 2), draw.normal(1, 3, 2), on.tensor(0.8), on.tensor(0.3)], by_paths
    )


def test_a_tensor_gamma_may_be_zero(on):
    costs, gamma = Draw(on.device).uniform(1, 4, 3), on.tensor(0.0)
    value, by_costs, by_gamma = run_with_gradients(
        lambda costs, gamma: soft_dtw_from_cost(costs, gamma=gamma), [costs, gamma]
    )
    torch.testing.assert_close(
        [value, by_costs], [*run_with_gradients(partial(soft_dtw_from_cost, gamma=0), [costs])]
    )
    assert by_gamma == 0


@pytest.mark.parametrize(
    ("name", "bad"), [("gamma", -1.0), ("gamma", INF), ("warp_penalty", NAN), ("warp_penalty", INF)]
)
def test_an_invalid_tensor_raises_on_the_cpu_and_gives_nan_on_the_gpu(device, name, bad):
    x, option = torch.ones(2, 3, 1, device=device), {name: torch.tensor(bad, device=device)}
    if device == "cpu":
        with pytest.raises(ValueError, match=f"{name} must be"):
            soft_dtw(x, x, **option)
    else:
        assert soft_dtw(x, x, **option).isnan().all()


def test_vmap_over_gamma(device):
    x, gammas = Draw(device).normal(2, 4, 2), torch.tensor([0.0, 0.5, 3.0], device=device)
    function = lambda gamma: soft_dtw_pairwise(x, x[:, 1:], gamma=gamma)  # noqa: E731
    torch.testing.assert_close(torch.vmap(function)(gammas), torch.stack([*map(function, gammas.tolist())]))


def test_the_loss_learns_its_settings_and_survives_a_negative_gamma(device):
    x, y = Draw(device).normal(2, 3, 5, 2)
    gamma, penalty = torch.nn.Parameter(torch.tensor(-0.5)), torch.nn.Parameter(torch.tensor(0.25))
    loss = gradops.nn.SoftDTWLoss(gamma, warp_penalty=penalty).to(device)
    torch.testing.assert_close(loss(x, y), soft_dtw_divergence(x, y, gamma=0.5, warp_penalty=0.25).mean())
    loss(x, y).backward()
    assert all(each.grad != 0 for each in loss.parameters())
    assert [*loss.state_dict()] == ["gamma", "warp_penalty"]
    assert torch.func.functional_call(loss, loss.state_dict(), (x, y)) == loss(x, y)


@pytest.mark.parametrize("metric", ["sqeuclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("rules", [{}, {"band": 2, "x_lengths": [9, 6]}, RULES["subsequence"]], ids=str)
def test_wide_frames_on_an_offset(kernels, metric, rules):
    """On the GPU their costs are worked out ahead of the sweep."""
    draw, (n, m) = Draw(kernels.device), (9, 7) if kernels.interpreted else (99, 70)
    x, y = (1e4 * (metric != "cosine") + draw.normal(2, length, 32) / 4 for length in (n, m))
    x[0, 1] *= metric != "cosine"
    function = partial(soft_dtw, metric=metric, **rules)
    check_against_reference(function, [x, y])
    assert torch.equal(function(x, y), function(x.requires_grad_(), y))
