"""The bias and the window, against plain PyTorch."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import INF, NAN, assert_values, broadcast_shapes, gradient, seeds

from gradops import masked_log_softmax, masked_softmax, nn
from gradops._core.cases import Draw
from gradops.testing.compare import check_against_reference


def attention(x, bias, scale, causal, window, is_log=False):
    queries, keys = x.shape[-2:]
    ahead = torch.arange(keys, device=x.device) - torch.arange(keys - queries, keys, device=x.device)[:, None]
    kept = (ahead.abs() < (window or INF)) & (ahead <= (0 if causal else INF))
    scores = torch.where(kept, x * scale + bias, -1e300)
    return torch.where(kept, scores.log_softmax(-1) if is_log else scores.softmax(-1), 0)


def ours(x, bias, scale, causal, window, is_log=False):
    options = {"bias": bias, "scale": scale, "causal": causal, "window": window}
    return masked_log_softmax(x, fill_value=0, **options) if is_log else masked_softmax(x, **options)


@given(
    st.tuples(st.integers(1, 2), st.integers(1, 5), st.integers(1, 40)),
    st.sampled_from([1.0, 0.125, 0.0, 1e-3, -3.0]),
    st.tuples(st.booleans(), st.none() | st.integers(1, 45), st.booleans()),
    seeds,
    st.data(),
)
def test_values_and_gradients_match_pytorch(on, shape, scale, options, seed, data):
    draw = Draw(on.device, seed=seed)
    check_against_reference(
        lambda x, bias: ours(x, bias, scale, *options),
        [draw.normal(*shape), draw.normal(*data.draw(broadcast_shapes(shape)))],
        lambda x, bias: attention(x, bias, scale, *options),
    )


@pytest.mark.parametrize(
    ("shape", "window"),
    [((3, 4, 600, 1024), None), ((2, 2, 197, 197), 50), ((1, 2, 300, 40_001), 3000), ((1, 1, 3, 200_003), 9)],
)
@pytest.mark.parametrize("causal", [False, True])
def test_large_scores_with_a_bias_for_each_head(kernels, shape, window, causal):
    if kernels.interpreted:
        shape, window = (
            (*[min(size, 2) for size in shape[:3]], 17 + shape[3] % 59),
            window and 2 + window % 13,
        )
    elif kernels.device == "cpu":
        shape = (*shape[:2], min(shape[2], 20), shape[3])
    draw = Draw(kernels.device)
    check_against_reference(
        lambda x, bias, scale: ours(x, bias, scale, causal, window),
        [draw.normal(*shape), draw.normal(1, *shape[1:]), draw.uniform(1, shape[1], 1, 1)],
        lambda x, bias, scale: attention(x, bias, scale, causal, window),
    )


def test_it_is_the_attention_of_pytorch_with_alibi(on):
    draw = Draw(on.device, torch.float64)
    query, key, value = (draw.normal(2, 3, 6, 4) for _ in range(3))
    places = torch.arange(6, device=on.device)
    bias = draw.uniform(1, 3, 1, 1) * (places - places[:, None])
    additive = bias.masked_fill(places > places[:, None], -INF)
    expected = torch.nn.functional.scaled_dot_product_attention(query, key, value, additive).cpu()
    for options in {"bias": additive}, {"bias": bias, "causal": True}:
        assert_values(masked_softmax(query @ key.mT, scale=0.5, **options) @ value, expected, 1e-12)


@pytest.mark.parametrize("scale", [1.0, 0.0, -1.0])
def test_a_bias_that_is_not_finite(on, scale):
    x = on.tensor([[0, NAN, 0], [1, 2, 3], [0, 0, -INF], [0, 0, -INF], [-INF, 0, 0]])
    bias = on.tensor([[0, -INF, 0], [-INF] * 3, [0, INF, 0], [0, NAN, 0], [NAN, 0, 0]])
    expected = torch.tensor([[0.5, 0, 0.5], [0, 0, 0], [NAN, NAN, 0], [NAN, NAN, 0], [0, 0.5, 0.5]])
    assert_values(masked_softmax(x, bias=bias, scale=scale), expected)
    assert_values(masked_log_softmax(x, bias=bias, scale=scale), expected.log())
    by_bias = gradient(lambda bias: masked_softmax(x, bias=bias, scale=scale)[:2], bias, [[1, NAN, 0]] * 2)
    assert_values(by_bias[:2], [[0.25, 0, -0.25], [0, 0, 0]])


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
def test_an_additive_mask_of_the_least_number(on, dtype):
    least = torch.finfo(dtype).min
    x, bias = on.tensor([0.5, least, 0], dtype), on.tensor([0, least, 0], dtype)
    assert_values(masked_softmax(x, bias=bias, scale=2.0), [0.731059, 0, 0.268941], 1e-3)
    assert_values(masked_log_softmax(x, bias=bias, scale=2.0), [-0.313262, least, -1.313262], 1e-3)
    assert_values(masked_softmax(x, bias=bias, scale=-4.0), [0, 1, 0])


def test_a_bias_is_promoted_with_x(on):
    x, bias = on.tensor([0, 0], torch.float16), on.tensor([1000.0, 1000.1])
    assert_values(masked_softmax(x, bias=bias), bias.cpu().double().softmax(0))
    assert masked_softmax(x, bias=bias[0]).dtype == torch.float16
    assert masked_softmax(x.float(), bias=bias.half()).dtype == torch.float32


def test_a_window_aligns_at_the_bottom_right(on):
    x = on.tensor(torch.zeros(2, 4))
    assert_values(masked_softmax(x, window=2), [[0, 1 / 3, 1 / 3, 1 / 3], [0, 0, 0.5, 0.5]])
    assert_values(nn.MaskedSoftmax(causal=True, window=2)(x), [[0, 0.5, 0.5, 0], [0, 0, 0.5, 0.5]])
    assert_values(masked_softmax(x.T, window=1), [[0, 0], [0, 0], [1, 0], [0, 1]])
    assert_values(masked_softmax(x, window=10**30), [[0.25] * 4] * 2)
