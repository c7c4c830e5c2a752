"""Best paths, against a list of all paths, tslearn and the Cython monotonic alignment search."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import INF, NAN, assert_values, seeds
from support.alignments import all_paths, costs_of, totals_of

import gradops
from gradops import dtw_path
from gradops._core.cases import Draw
from gradops.compat.monotonic_align import maximum_path

sizes = st.integers(1, 5)
shapes = st.sampled_from([{}, {"band": 0}, {"band": 1}, {"subsequence": True}])


def cells(path):
    return [tuple(cell) for cell in path.tolist() if cell != [-1, -1]]


@given(sizes, sizes, shapes, st.sampled_from(["dtw", "monotonic"]), st.sampled_from([0, 1, -1]), seeds)
def test_it_is_the_first_of_the_cheapest_paths(on, n, m, shape, steps, penalty, seed):
    """Small whole costs tie often."""
    costs = Draw(on.device, seed=seed).integers(2, n, m, low=-1, high=2).float()
    found, paths = (
        dtw_path(costs, steps=steps, warp_penalty=penalty, **shape),
        all_paths(n, m, steps=steps, **shape),
    )
    assert (found.shape, found.dtype) == ((2, n + m - 1, 2), torch.int64)
    expected = [paths[best] for best in totals_of(costs, paths, penalty).argmin(1)] if paths else [[], []]
    assert found.tolist() == [[*map(list, path), *[[-1, -1]] * (n + m - 1 - len(path))] for path in expected]


@pytest.mark.parametrize("rules", [{}, {"band": 1}, {"steps": "monotonic"}, {"subsequence": True}], ids=str)
def test_ragged_items_across_tiles(kernels, rules):
    size = 4 if kernels.interpreted else 32
    costs = Draw(kernels.device).integers(4, 3 * size + 1, 2 * size + 1, high=4).float()
    x_lengths, y_lengths = [3 * size + 1, 2 * size, 1, size], [2 * size + 1, size, 1, size + 3]
    costs[1, 2 * size :] = costs[1, :, size:] = NAN
    found = dtw_path(costs, x_lengths=x_lengths, y_lengths=y_lengths, **rules)
    with gradops.backend("reference"):
        for path, matrix, n, m in zip(found, costs, x_lengths, y_lengths, strict=True):
            assert cells(path) == cells(dtw_path(matrix[None, :n, :m], **rules)[0])


def test_no_path_and_nan_give_minus_one(on):
    costs = torch.ones(4, 3, 3, device=on.device)
    costs[0, 1], costs[1, 0, 2], costs[2, 2, 0], costs[3, 1, 1] = INF, NAN, -INF, INF
    assert [*map(cells, dtw_path(costs))] == [[], [], [], [(0, 0), (0, 1), (1, 2), (2, 2)]]


@pytest.mark.parametrize("huge", [1e9, 1e30])
def test_a_huge_cost_on_every_path_changes_none(on, huge):
    costs = Draw(on.device).uniform(2, *[7 if on.interpreted else 90] * 2)
    marked, moderate = costs.clone(), costs.clone()
    marked[:, 1:6:2], moderate[:, 1:6:2] = huge, 1024
    assert torch.equal(dtw_path(marked), dtw_path(moderate))


@pytest.mark.parametrize("steps", ["dtw", "monotonic"])
def test_a_long_path_costs_the_value(device, steps):
    costs = Draw(device).normal(3, 1500, 300).requires_grad_()
    for path, matrix, value in zip(
        dtw_path(costs, steps=steps),
        costs,
        gradops.soft_dtw_from_cost(costs, gamma=0, steps=steps),
        strict=True,
    ):
        assert_values(matrix[(*zip(*cells(path), strict=True),)].double().sum(), value.item())


@pytest.mark.slow
@pytest.mark.parametrize("tied", [False, True])
def test_agreement_with_tslearn(on, tied):
    metrics = pytest.importorskip("tslearn.metrics")
    x, y = (Draw(on.device, torch.float64, seed).normal(3, length, 1) for seed, length in enumerate((6, 11)))
    x, y = (x.round(), y.round()) if tied else (x, y)
    costs = costs_of(x, y)
    for item, (a, b) in enumerate(zip(x.cpu().numpy(), y.cpu().numpy(), strict=True)):
        assert cells(dtw_path(costs)[item]) == metrics.dtw_path(a, b)[0]
        banded = metrics.dtw_path(a, b, global_constraint="sakoe_chiba", sakoe_chiba_radius=1)[0]
        assert cells(dtw_path(costs, band=1)[item]) == banded
        path, distance = metrics.dtw_subsequence_path(a, b)
        assert cells(dtw_path(costs, subsequence=True)[item]) == path
        assert_values(gradops.soft_dtw(x, y, gamma=0, subsequence=True)[item], distance**2, 1e-10)


def padding_mask(scores, frames, tokens):
    i, j = (torch.arange(size, device=scores.device) for size in scores.shape[1:])
    return (i[:, None] < i.new_tensor(frames).view(-1, 1, 1)) & (j < j.new_tensor(tokens).view(-1, 1, 1))


@pytest.mark.parametrize("tied", [False, True])
def test_the_drop_in_agrees_with_the_cython_package(on, tied):
    theirs = pytest.importorskip("monotonic_alignment_search").maximum_path
    n, m = (11, 5) if on.interpreted else (140, 45)
    scores = Draw(on.device).normal(4, n, m)
    scores = scores.round() if tied else scores
    mask = padding_mask(scores, [n, n - 3, m, 2], [m, m - 2, m, 1]).float()
    assert torch.equal(maximum_path(scores, mask), theirs(scores.mT.contiguous(), mask.mT.contiguous()).mT)


def test_the_drop_in_stays_on_a_token_in_a_tie(on):
    scores = torch.zeros(1, 4, 2, device=on.device, dtype=torch.float16)
    path = maximum_path(scores, torch.ones_like(scores))
    assert (path.tolist(), path.dtype) == ([[[1, 0], [0, 1], [0, 1], [0, 1]]], torch.float16)


def test_the_drop_in_gives_zeros_where_there_is_no_path(device):
    scores = Draw(device).normal(3, 4, 3)
    path = maximum_path(scores, padding_mask(scores, [2, 0, 3], [3, 0, 3]))
    assert path.sum((1, 2)).tolist() == [0, 0, 3]


def test_the_drop_in_refuses_tokens_first():
    with pytest.raises(ValueError, match=r"for \(B, tokens, frames\), call maximum_path\(value.mT"):
        maximum_path(torch.zeros(1, 3, 9), torch.ones(1, 3, 9))


@pytest.mark.parametrize("padding", [(0, 0), (0, 2), (0, slice(None), 0)], ids=str)
def test_the_drop_in_refuses_padding_that_is_not_at_the_end(padding):
    mask = torch.ones(2, 6, 3)
    mask[padding] = 0
    with pytest.raises(ValueError, match="mask must have its padding at the end"):
        maximum_path(torch.zeros(2, 6, 3), mask)


@pytest.mark.parametrize("bad", [2.0, 0.5, -INF])
def test_the_drop_in_refuses_other_floats_in_its_mask(bad):
    with pytest.raises(ValueError, match="mask must hold only 0 and 1"):
        maximum_path(torch.zeros(1, 3, 2), torch.full((1, 3, 2), bad))


def test_the_drop_in_compiles_and_takes_a_mask_that_broadcasts(device):
    scores = Draw(device).normal(2, 6, 3)
    mask = padding_mask(scores, [6, 4], [3, 3])
    compiled = torch.compile(maximum_path, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(scores, mask[..., :1].float()), maximum_path(scores, mask))
