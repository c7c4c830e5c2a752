"""Masked softmax against SciPy on the kept entries, and known values."""

import numpy as np
import pytest
import scipy.special
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    INF,
    NAN,
    assert_values,
    assert_within_contract,
    broadcast_shapes,
    gradient,
    moved,
    seeds,
    strided_tensors,
)

from gradops import masked_softmax
from gradops.kit.cases import Draw


@given(strided_tensors(longest=40), st.floats(-3, 3), st.booleans(), seeds, st.data())
def test_matches_scipy(on, tensor, scale, causal, seed, data):
    (x, dim), draw = tensor, Draw("cpu", seed=seed)
    causal = causal and x.ndim > 1 and dim % x.ndim == x.ndim - 1
    mask = draw.flags(*data.draw(broadcast_shapes(x.shape)), true=0.8)
    rows = x.movedim(dim, -1)
    lengths = draw.integers(*data.draw(broadcast_shapes(rows.shape[:-1])), low=-1, high=x.shape[dim] + 9)
    kept = mask.movedim(dim, -1) & (torch.arange(x.shape[dim]) < lengths[..., None]).expand_as(rows)
    kept = (kept.tril(x.shape[-1] - x.shape[-2]) if causal else kept).numpy()
    expected = np.zeros(rows.shape)
    for row in np.ndindex(rows.shape[:-1]):
        if kept[row].any():
            expected[row][kept[row]] = scipy.special.softmax(scale * rows[row].double().numpy()[kept[row]])

    out = masked_softmax(
        moved(x, on.device), on.tensor(mask), lengths=lengths, causal=causal, scale=scale, dim=dim
    )
    assert_within_contract(out.movedim(dim, -1), expected)
    assert not out.movedim(dim, -1).cpu().numpy()[~kept].any()


def test_known_values(on):
    out = masked_softmax(on.tensor([[0.3, 0.2, 0.1], [0.3, 0.4, 0.5]]), lengths=[2, 1], scale=0.5)
    assert_values(out, [[0.5125, 0.4875, 0], [1, 0, 0]], 1e-4)
    assert_values(
        masked_softmax(on.tensor([-20000, -20001, 0]), on.tensor([1, 1, 0])), [0.731059, 0.268941, 0]
    )
    assert_values(masked_softmax(on.tensor([-20000, -20010]), scale=0.1), [0.731059, 0.268941])


def test_one_length_for_each_item_of_the_first_dimension(on):
    out = masked_softmax(on.tensor(torch.zeros(2, 2, 2)), lengths=(1, 2))
    assert_values(out, [[[1, 0], [1, 0]], [[0.5, 0.5], [0.5, 0.5]]])


@pytest.mark.parametrize("scale", [1.0, 0.0, -1.0])
@pytest.mark.parametrize("padding", [0, 30])
def test_values_that_are_not_finite(on, scale, padding):
    x = on.tensor([[0, -INF, 0], [-INF, -INF, -INF], [0, INF, -INF], [0, NAN, -INF]])
    out = masked_softmax(torch.nn.functional.pad(x, (padding, 0), value=-INF), scale=scale)
    assert_values(out[:, padding:], [[0.5, 0, 0.5], [0, 0, 0], [NAN, NAN, 0], [NAN, NAN, 0]])


def test_what_is_dropped_changes_no_gradient(on):
    x, scale = on.tensor([[0, 0, NAN], [NAN, INF, 1]]), on.tensor([[2.0], [2.0]])
    by_output = [[1, 0, INF], [NAN, 1, 2]]
    assert_values(
        gradient(lambda x: masked_softmax(x, lengths=[2, 0]), x, by_output), [[0.25, -0.25, 0], [0, 0, 0]]
    )
    assert_values(
        gradient(lambda s: masked_softmax(x, lengths=[2, 0], scale=s), scale, by_output), [[0], [0]]
    )
