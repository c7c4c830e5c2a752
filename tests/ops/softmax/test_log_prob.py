"""The log-probability and the entropy against float64 PyTorch, and known values."""

import math
import subprocess
import sys

import numpy as np
import pytest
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

from gradops import masked_entropy, masked_log_prob
from gradops._core.cases import Draw
from gradops.testing.compare import check_against_reference


def both(x, index, *others, **options):
    return masked_log_prob(x, index, *others, **options, return_entropy=True)


def in_pytorch(x, index, scale=1.0, dim=-1):
    logs = (x * scale).log_softmax(dim)
    chosen = logs.gather(dim, index.clamp(min=0).unsqueeze(dim)).squeeze(dim)
    return chosen * (index >= 0), -(logs.exp() * logs).sum(dim) * (index >= 0)


@given(strided_tensors(longest=40), st.floats(-3, 3), seeds, st.data())
def test_matches_a_categorical(on, tensor, scale, seed, data):
    (x, dim), draw = tensor, Draw("cpu", seed=seed)
    rows, mask = x.movedim(dim, -1), draw.flags(*data.draw(broadcast_shapes(x.shape)), true=0.8)
    lengths = draw.integers(*data.draw(broadcast_shapes(rows.shape[:-1])), low=-1, high=x.shape[dim] + 9)
    index = draw.integers(*rows.shape[:-1], low=-1, high=x.shape[dim])
    kept = mask.movedim(dim, -1) & (torch.arange(x.shape[dim]) < lengths[..., None]).expand_as(rows)
    log_probs, entropies = np.full(index.shape, -INF), np.zeros(index.shape)
    for row in np.ndindex(index.shape):
        if kept[row].any():
            logits = (scale * rows[row].double()).masked_fill(~kept[row], -INF)
            policy = torch.distributions.Categorical(logits=logits)
            log_probs[row], entropies[row] = policy.logits[index[row]], policy.entropy()

    x, mask, options = moved(x, on.device), on.tensor(mask), {"lengths": lengths, "scale": scale, "dim": dim}
    assert_within_contract(masked_entropy(x, mask, **options), entropies)
    found = both(x, index, mask, ignore_index=-1, **options)
    assert {each.dtype for each in found} == {torch.promote_types(x.dtype, torch.float32)}
    for ours, expected in zip(found, (log_probs, entropies), strict=True):
        assert_within_contract(ours, np.where(index < 0, 0, expected))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("items", "steps", "words"), [(1, 2, 151_936), (3, 9, 50_257), (70, 65, 4099)])
def test_shifted_logits_of_a_vocabulary_match_pytorch(kernels, dtype, items, steps, words):
    if kernels.interpreted:
        items, steps, words, dtype = min(items, 2), min(steps, 4), 41 + words % 59, torch.float32
    draw = Draw(kernels.device, dtype)
    x, tokens = 4 * draw.normal(items, steps, words), draw.integers(items, steps, high=words)
    tokens[0, 1 : steps // 2] = -100
    for shift in slice(None, -1), slice(1, None):
        check_against_reference(
            lambda x, scale: both(x[:, shift], tokens[:, 1:], scale=scale),  # noqa: B023
            [x, torch.tensor(1.25, device=kernels.device)],
            lambda x, scale: in_pytorch(x[:, shift], tokens[:, 1:], scale),  # noqa: B023
        )


def test_it_is_minus_the_cross_entropy_of_an_image(on):
    draw = Draw(on.device)
    x, labels = draw.normal(2, 5, 3, 4), draw.integers(2, 3, 4, high=5)
    expected = -torch.nn.functional.cross_entropy(x.double(), labels, ignore_index=3, reduction="none")
    assert_within_contract(masked_log_prob(x, labels, dim=1, ignore_index=3), expected.cpu())


def _padded(on, rows, long, dtype=torch.float32):
    """If long, a row takes many tiles, with dropped entries behind."""
    padding = long * (70 if on.interpreted else 50_001)
    return torch.nn.functional.pad(on.tensor(rows, dtype), (0, padding), value=-INF)


@pytest.mark.parametrize("long", [False, True])
@pytest.mark.parametrize("lead", [10, 20, 60])
def test_a_confident_row_keeps_its_digits(on, lead, long):
    """float32's own log_softmax gives 0 from a lead of 17."""
    x, miss = _padded(on, [0, lead, 0], long), 2 * math.exp(-lead)
    found = *both(x, 1), gradient(lambda x: masked_log_prob(x, 1), x, 1)[1]
    expected = -math.log1p(miss), math.log1p(miss) + lead * miss / (1 + miss), miss / (1 + miss)
    assert [each.item() for each in found] == pytest.approx(expected, rel=2e-5, abs=0)


@pytest.mark.parametrize("long", [False, True])
@pytest.mark.parametrize("scale", [1.0, 0.0, -1.0])
def test_values_that_are_not_finite(on, scale, long):
    rows = [[0, -INF, 0], [0, -INF, 0], [-INF] * 3, [0, INF, -INF], [0, NAN, -INF], [0, NAN, -INF], [NAN] * 3]
    x, index = _padded(on, rows, long), [0, 1, 0, 0, 0, 2, -100]
    log_probs, entropies = both(x, index, scale=scale)
    assert_values(log_probs, [-math.log(2), -INF, -INF, NAN, NAN, -INF, 0])
    assert_values(entropies, [math.log(2), math.log(2), 0, NAN, NAN, NAN, 0])
    by_x = gradient(lambda x: masked_log_prob(x, index, scale=scale), x, [1, INF, NAN, 1, 1, 1, NAN])
    assert_values(
        by_x[[0, 1, 2, 3, 6], :3], [[scale / 2, 0, -scale / 2], [0] * 3, [0] * 3, [NAN, NAN, 0], [0] * 3]
    )
    assert not by_x[:, 3:].any()


def test_a_dropped_choice_passes_on_only_the_entropys_gradient(on):
    x, scale, mask = on.tensor([1.0, 0.0, 5.0]), on.tensor(1.0), on.tensor([1, 1, 0])
    assert_values(gradient(lambda x: sum(both(x, 2, mask)), x, 1), [-0.196612, 0.196612, 0])
    assert_values(gradient(lambda scale: masked_log_prob(x, 2, mask, scale=scale), scale, INF), 0)
    assert_values(gradient(lambda scale: sum(both(x, 2, mask, scale=scale)), scale, 1), -0.196612)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_kept_entry_too_low_for_its_type_stays_finite(on, dtype):
    least = torch.finfo(dtype).min
    x = on.tensor([-least, least, least], dtype)
    assert_values(torch.stack(both(x, 1)), [least, 0])
    assert_values(gradient(lambda x: sum(both(x, 1)), x, 1), [-1, 1, 0])
    assert_values(torch.stack(both(x[1:], 1)), [-math.log(2), math.log(2)])


@pytest.mark.parametrize("scale", [3e38, -3e38])
def test_a_scale_at_the_end_of_its_type(on, scale):
    x = on.tensor([1.0, 0.0, -1.0]) * math.copysign(1, scale)
    assert_values(gradient(lambda x: sum(both(x, 0, scale=scale)), x, 4), [0, 0, 0])


def test_integers_are_not_rounded(on):
    found = both(on.tensor([2**53 - 10, 2**53]), 0, scale=0.1)
    assert [each.dtype for each in found] == [torch.float32] * 2
    assert_values(torch.stack(found), [-1.313262, 0.582203])


def test_an_array_that_marks_tokens_is_pointed_to_the_index():
    with pytest.raises(ValueError, match=r"mask of tokens.*masked_fill"):
        masked_log_prob(torch.zeros(2, 3, 5), np.zeros((2, 3), int), np.ones((2, 3), bool))


def test_rows_of_no_entries(on):
    x = on.tensor(torch.zeros(2, 0))
    assert_values(masked_entropy(x), [0, 0])
    assert_values(masked_log_prob(x, [-100, -100]), [0, 0])


def test_only_x_and_numbers_for_each_row_are_saved(on):
    x = on.tensor(torch.zeros(3, 50)).requires_grad_()
    out = both(x, [1, 2, 3])[0]
    assert [each.data_ptr() for each in out.grad_fn.saved_tensors if each.numel() > 3 * 4] == [x.data_ptr()]


def test_the_results_may_be_changed_in_place(on):
    x = on.tensor(torch.zeros(2, 2))
    assert_values(gradient(lambda x: masked_log_prob(x, [0, 1]).mul_(4), x, [1, 0]), [[2, -2], [0, 0]])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_cpu_converts_x_in_blocks(monkeypatch, dtype):
    from gradops.ops.softmax.log_prob import cpu

    draw, sizes = Draw("cpu", dtype), []
    x, index, mask = draw.normal(3, 9, 8)[:, 1:], draw.integers(3, 8, high=8), draw.flags(3, 1, 8) | True
    as_scores = cpu.as_scores
    monkeypatch.setattr(cpu, "BLOCK", 24)
    monkeypatch.setattr(cpu, "as_scores", lambda x, *others: sizes.append(x.numel()) or as_scores(x, *others))
    check_against_reference(lambda x: both(x, index, mask, dim=1), [x], lambda x: in_pytorch(x, index, dim=1))
    assert max(sizes) == 24


@pytest.mark.parametrize("words", [3, 200_000])
def test_an_index_out_of_range_asserts_on_the_gpu(gpu, words):
    call = f"gradops.masked_log_prob(torch.zeros(2, {words}, device='cuda'), [0, {words}]).tolist()"
    run = subprocess.run(
        [sys.executable, "-c", f"import torch, gradops; {call}"], capture_output=True, text=True
    )
    assert run.returncode
    assert "index out of range" in run.stdout + run.stderr
