"""Quantiles and Spearman's correlation against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.stats
import torch
from support import INF, NAN, assert_values, gradient
from support.sort_oracles import (
    default_strength,
    exact_rank,
    exact_sort,
    harrell_davis_weights,
)

from gradops import nn, soft_quantile, spearman
from gradops._core.cases import Draw


@pytest.mark.parametrize("q", [0.3, 1, torch.tensor(0.5), torch.tensor([0.0, 0.25, 0.9])], ids=str)
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_hard_quantiles_are_torchs(on, q, dim):
    x = Draw("cpu").normal(2, 5, 3)
    assert_values(soft_quantile(on.tensor(x), q, dim, strength=0), torch.quantile(x, q, dim))


@pytest.mark.parametrize("regularization", ["l2", "kl"])
def test_quantiles_of_ragged_rows(on, regularization):
    x, mask = on.tensor([[4, NAN, 0, 1, 9], [1, 2, 3, 4, 5]]), on.tensor([[1, 0, 1, 1, 1], [0] * 5])
    expected = np.quantile(exact_sort([4, 0, 1, 9], 0.5, regularization), 0.4)
    assert_values(
        soft_quantile(x, 0.4, strength=0.5, regularization=regularization, mask=mask), [expected, NAN]
    )


def test_quantiles_of_nothing_and_of_infinity(on):
    assert_values(soft_quantile(on.tensor([[], []]), 0.5, strength=1), [NAN, NAN])
    assert_values(
        soft_quantile(on.tensor([1, 2, INF]), torch.tensor([0.5, 0.75, 1]), strength=0), [2, INF, INF]
    )


@pytest.mark.parametrize("n", [1, 2, 3, 4, 5, 9, 30, 1100, 100_000])
def test_default_quantiles_weigh_the_sorted_values_by_a_trimmed_beta(on, n):
    if n > 30:
        on.skip_if_interpreted()
    levels = [0, 1e-9, 0.01, 1 / (n + 1), 0.17, 0.34, 0.5, 0.75, 0.999, 1]
    x = on.tensor(Draw("cpu", torch.float64).normal(n).sort().values)
    weights = np.array([harrell_davis_weights(n, q) for q in levels])

    def call(x):
        return soft_quantile(x, on.tensor(levels, torch.float64))

    assert_values(call(x), weights @ x.cpu().numpy(), 1e-11)
    assert_values(gradient(call, x, range(10)), np.arange(10) @ weights, 1e-10)


@pytest.mark.parametrize("outlier", [1000, 1e30, INF])
def test_the_default_median_ignores_an_outlier(on, outlier):
    x = on.tensor([1.0, 2, 3, 4, outlier])
    assert_values(soft_quantile(x, 0.5), 3)
    assert (gradient(lambda x: soft_quantile(x, 0.5), x, 1) > 0).tolist() == [False, True, True, True, False]
    assert_values(soft_quantile(x[1:], 0.5), 3.5)  # the interval ends just where the outlier's cell starts


@pytest.mark.parametrize("rows", [3, 9])
def test_default_quantiles_of_ragged_rows(on, rows):
    x, mask = Draw("cpu").normal(rows, 6), torch.arange(6) < 2 * torch.arange(rows)[:, None] % 7
    expected = [
        harrell_davis_weights(len(row), 0.7) @ np.sort(row) if len(row) else NAN
        for row in (each[kept].numpy() for each, kept in zip(x, mask, strict=True))
    ]
    out = soft_quantile(on.tensor(x.masked_fill(~mask, NAN)), 0.7, mask=on.tensor(mask))
    assert_values(out, expected)


@pytest.mark.parametrize("q", [0.5, torch.tensor([0.1, 0.5])], ids=str)
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_keepdim_gives_torchs_shape(q, dim):
    x = Draw("cpu").normal(2, 5, 3)
    assert_values(soft_quantile(x, q, dim, strength=0, keepdim=True), x.quantile(q, dim, keepdim=True))


def test_hard_spearman_is_scipys(on):
    length = {"reference": 5000, "numba": 1_000_000, "triton": 60 if on.interpreted else 1_000_000}[
        on.backend
    ]
    draw = Draw("cpu")
    x = draw.normal(length)
    target = (3 * (x + draw.normal(length))).long() + 2**40
    assert_values(
        spearman(on.tensor(x), on.tensor(target), strength=0),
        scipy.stats.spearmanr(x.numpy(), target.numpy()).statistic,
    )


@pytest.mark.parametrize("offset", [0, -3, 2**40, -(2**52)])
def test_integer_targets_of_any_size_keep_their_order(on, offset):
    draw = Draw("cpu")
    x, target = draw.normal(3, 14), draw.integers(3, 14, high=6) + offset
    target[2] *= torch.tensor([1, -1] * 7)
    expected = [scipy.stats.spearmanr(*pair).statistic for pair in zip(x, target, strict=True)]
    assert_values(spearman(on.tensor(x), on.tensor(target), strength=0), expected)


@pytest.mark.parametrize("masked", [False, True])
def test_a_short_spearman_takes_four_launches(gpu, masked):
    draw = Draw(gpu)
    x, target, grad = draw.normal(9, 700).requires_grad_(), draw.normal(9, 700), draw.normal(9)
    mask = draw.flags(9, 700) if masked else None
    torch.autograd.grad(spearman(x, target, mask=mask), x, grad)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        torch.autograd.grad(spearman(x, target, mask=mask), x, grad)
        torch.cuda.synchronize()
    assert sum(each.device_type.name == "CUDA" for each in profile.events()) == 4


@pytest.mark.parametrize("regularization", ["l2", "kl"])
@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
def test_spearman_follows_its_definition_at_any_scale(on, regularization, scale):
    x, target = Draw("cpu").normal(2, 12)
    kept = torch.arange(12) % 5 != 0
    values = x[kept].double().numpy()
    ranks = exact_rank(values, 0.8 * default_strength(values, regularization), regularization)
    expected = np.corrcoef(ranks, scipy.stats.rankdata(target[kept].numpy()))[0, 1]
    x, target = (on.tensor(each.masked_fill(~kept, NAN)) for each in (x * scale, target))
    assert_values(
        spearman(x, target, strength=0.8, regularization=regularization, mask=on.tensor(kept)), expected
    )


@pytest.mark.parametrize("regularization", ["l2", "kl"])
def test_a_large_strength_tends_to_pearson(on, regularization):
    x, target = Draw("cpu").normal(2, 30).numpy()
    ours = spearman(on.tensor(x), on.tensor(target), strength=1e8, regularization=regularization)
    assert_values(ours, np.corrcoef(x, scipy.stats.rankdata(target))[0, 1])


@pytest.mark.parametrize("strength", [0, 1.0])
def test_a_constant_row_gives_zero(on, strength):
    x = on.tensor([[0.1] * 7, [3, 1, 4, 1, 5, 9, 2], [1, 2, 3, 4, 5, 6, 7]])
    target, mask = on.tensor([list(range(7)), [2] * 7, list(range(7))]), on.tensor([[1], [1], [0]])

    def call(x):
        return spearman(x, target, strength=strength, mask=mask)

    assert_values(call(x), [0, 0, 0], 0)
    towards_the_order = strength * np.arange(-3, 4) / np.sqrt(28 * 7)
    assert_values(gradient(call, x, [1, 1, 1]), np.array([towards_the_order, [0] * 7, [0] * 7]))


def test_a_perfect_order_scores_well_whatever_its_tails(on):
    z = on.tensor(torch.linspace(-2, 2, 100 if on.interpreted else 1000))
    outlier = torch.cat([z[:-1], z[-1:] + 1e4])
    scores = spearman(torch.stack([outlier, (3 * z).exp()]), z[None])
    assert scores[0] > 0.9999
    assert scores[1] > 0.86


def test_infinite_predictions_rank_at_the_ends(on):
    x, target = on.tensor([[1, 2, 3, INF], [-INF, -INF, 5, 6]]), on.tensor([[1, 2, 3, 4], [0, 0, 1, 2]])
    assert_values(spearman(x, target), [1, 1])
    assert gradient(lambda x: spearman(x, target.flip(-1)), x, [1, 1]).isfinite().all()


def test_a_nan_spoils_only_its_correlation(on):
    x = on.tensor([[1, NAN, 3], [1, 2, 3], [1, 1, 1], [1, 2, 3]])
    assert_values(
        spearman(x, on.tensor([[1, 2, 3], [1, NAN, 3], [1, NAN, 3], [1, 2, 3]])), [NAN, NAN, NAN, 1]
    )


def test_the_loss_module(device):
    x, target = Draw(device).normal(2, 9, 4)
    expected = 1 - spearman(x, target, 0, strength=0.5).cpu()
    for reduction, reduced in ("none", expected), ("mean", expected.mean()), ("sum", expected.sum()):
        assert_values(nn.SpearmanLoss(0, strength=0.5, reduction=reduction)(x, target), reduced)
    with pytest.raises(ValueError, match="reduction must be"):
        nn.SpearmanLoss(reduction="max")


def test_the_loss_module_learns_its_strength(device):
    loss = nn.SpearmanLoss(strength=torch.nn.Parameter(torch.tensor(0.5))).to(device)
    loss(*Draw(device).normal(2, 4, 9)).backward()
    (strength,) = loss.parameters()
    assert strength.grad != 0


def test_a_learned_strength_may_turn_negative_or_zero(device):
    x, target = Draw(device).normal(2, 4, 9)
    for learned, used in (-0.5, 0.5), (0.0, 1e-6):
        loss = nn.SpearmanLoss(strength=torch.nn.Parameter(torch.tensor(learned))).to(device)
        assert_values(loss(x, target), 1 - spearman(x, target, strength=used).mean().cpu())


def test_rows_with_no_order_to_learn_are_left_out(on):
    x = on.tensor([[1.0, 2, 3], [3, 2, 1], [1, 5, 2], [4, 1, 2], [1, 2, 3]])
    target, mask = x.clone(), on.tensor([[1, 1, 1], [0, 0, 0], [0, 1, 0], [1, 1, 1], [1, 1, 1]])
    target[3], target[4] = 7, -x[4]
    assert_values(nn.SpearmanLoss(reduction="none")(x, target, mask), [0, 0, 0, 0, 2])
    assert_values(nn.SpearmanLoss()(x, target, mask), 1)
    assert_values(nn.SpearmanLoss()(x[1:4], target[1:4], mask[1:4]), 0)
    assert not gradient(lambda x: nn.SpearmanLoss()(x, target[1:4], mask[1:4]), x[1:4], 1).any()
    x[3, 0] = NAN
    assert nn.SpearmanLoss()(x, target, mask).isnan()  # or a check of the loss would miss a NaN gradient


@pytest.mark.parametrize("regularization", ["l2", "kl"])
@pytest.mark.parametrize("optimiser", [torch.optim.SGD, torch.optim.Adam])
def test_a_model_of_zeros_trains(device, optimiser, regularization):
    draw = Draw(device)
    x, model = draw.normal(200, 5), torch.nn.Linear(5, 1, device=device)
    target, loss = (x @ draw.normal(5)).exp(), nn.SpearmanLoss(regularization=regularization)
    for parameter in model.parameters():
        torch.nn.init.zeros_(parameter)
    steps = optimiser(model.parameters(), lr=0.1)
    for _ in range(60):
        steps.zero_grad()
        loss(model(x)[:, 0], target).backward()
        steps.step()
    assert scipy.stats.spearmanr(model(x)[:, 0].detach().cpu(), target.cpu()).statistic > 0.97


@pytest.mark.parametrize("convert", [np.array, list])
def test_a_target_from_the_host_keeps_its_order_and_the_results_type(device, convert):
    found = spearman(
        torch.tensor([0.1, 0.9, 0.5], device=device), convert([1e9, 1e9 + 1, 1e9 + 2]), strength=0
    )
    assert found.dtype == torch.float32
    assert_values(found, 0.5)
