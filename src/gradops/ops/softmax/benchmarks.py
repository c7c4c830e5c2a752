"""Timed calls of masked softmax, and the family's list."""

import math
from functools import partial

import torch
from torch import Tensor

from gradops._core.benchmarks import (
    COPY_KERNEL,
    Benchmark,
    Limit,
    Peer,
    higher_derivatives,
    in_pytorch,
    layout_sweep,
    tiny_call,
)
from gradops._core.cases import Draw, Function
from gradops.ops.softmax.api import masked_log_softmax, masked_softmax
from gradops.ops.softmax.entmax import benchmarks as entmax
from gradops.ops.softmax.log_prob import benchmarks as log_prob

SCALE, WINDOW = 0.125, 256


def _unmasked(x: Tensor) -> Tensor:
    return x.softmax(-1)


def _padded(x: Tensor, mask: Tensor) -> Tensor:
    return x.masked_fill(~mask, -math.inf).softmax(-1)


def _padded_log(x: Tensor, mask: Tensor) -> Tensor:
    return x.masked_fill(~mask, -math.inf).log_softmax(-1)


def _causal(x: Tensor) -> Tensor:
    position = torch.arange(x.shape[-1], device=x.device)
    return _padded(x, position <= position[:, None])


def _prefixes(x: Tensor, lengths: Tensor) -> Tensor:
    return _padded(x, torch.arange(x.shape[-1], device=x.device) < lengths[..., None])


def _biased(x: Tensor, bias: Tensor) -> Tensor:
    return (x * SCALE + bias).softmax(-1)


def _windowed(x: Tensor) -> Tensor:
    position = torch.arange(x.shape[-1], device=x.device)
    return _padded(x, (position <= position[:, None]) & (position > position[:, None] - WINDOW))


def _liger(x: Tensor) -> Tensor:
    from liger_kernel.ops.softmax import LigerSoftmaxFunction

    return LigerSoftmaxFunction.apply(x)


def _causal_case(batch: int, heads: int, length: int, dtype: torch.dtype) -> Benchmark:
    return Benchmark(
        "masked_softmax",
        f"causal, {batch} x {heads} x {length:,}^2, {str(dtype).removeprefix('torch.')}",
        partial(masked_softmax, causal=True),
        lambda draw: [draw.normal(batch, heads, length, length).to(dtype)],
        COPY_KERNEL,
        in_pytorch(_causal),
    )


def _scores_and_padding(batch: int, length: int, draw: Draw) -> list[Tensor]:
    lengths = draw.integers(batch, 1, 1, 1, low=length // 2, high=length + 1)
    return [draw.normal(batch, 16, length, length), torch.arange(length, device=draw.device) < lengths]


def _padded_case(function: Function, expression: Function, batch: int, length: int) -> Benchmark:
    return Benchmark(
        function.__name__,
        f"padding mask, {batch} x 16 x {length:,}^2",
        function,
        partial(_scores_and_padding, batch, length),
        COPY_KERNEL,
        in_pytorch(expression),
    )


def _unmasked_case(rows: int, length: int, dtype: torch.dtype = torch.float32) -> Benchmark:
    return Benchmark(
        "masked_softmax",
        f"no mask, {rows:,} x {length:,}" + ", bfloat16" * (dtype == torch.bfloat16),
        masked_softmax,
        lambda draw: [draw.normal(rows, length).to(dtype)],
        COPY_KERNEL,
        [
            Peer("torch.softmax", _unmasked, as_graph=True),
            in_pytorch(_unmasked)[1],
            Peer("Liger-Kernel", _liger, "liger_kernel", ("cuda",), as_graph=True),
        ],
    )


def _biased_case(batch: int, length: int, dtype: torch.dtype) -> Benchmark:
    return Benchmark(
        "masked_softmax",
        f"bias for each head, {batch} x 16 x {length:,}^2, {str(dtype).removeprefix('torch.')}",
        lambda x, bias: masked_softmax(x, bias=bias, scale=SCALE),
        lambda draw: [draw.normal(items, 16, length, length).to(dtype) for items in (batch, 1)],
        COPY_KERNEL,
        in_pytorch(_biased),
    )


def _square(draw: Draw) -> list[Tensor]:
    return [draw.normal(32_768, 1024)]


BENCHMARKS = [
    _causal_case(128, 16, 256, torch.float32),
    _causal_case(8, 16, 1024, torch.float32),
    _causal_case(2, 8, 4096, torch.bfloat16),
    Benchmark(
        "masked_softmax",
        "causal lengths, 8 x 16 x 1,024^2",
        lambda x, lengths: masked_softmax(x, lengths=lengths),
        lambda draw: [draw.normal(8, 16, 1024, 1024), torch.arange(1, 1025, device=draw.device)[None, None]],
        COPY_KERNEL,
        in_pytorch(_prefixes),
    ),
    _padded_case(masked_softmax, _padded, 216, 197),
    _padded_case(masked_softmax, _padded, 32, 512),
    _padded_case(masked_softmax, _padded, 8, 1000),
    _unmasked_case(8_388_608, 16),
    _unmasked_case(1024, 131_072),
    _unmasked_case(4096, 50_257, torch.bfloat16),
    _padded_case(masked_log_softmax, _padded_log, 32, 512),
    _biased_case(8, 1024, torch.float32),
    _biased_case(32, 512, torch.bfloat16),
    Benchmark(
        "masked_softmax",
        f"causal window of {WINDOW}, 2 x 8 x 4,096^2, bfloat16",
        partial(masked_softmax, causal=True, window=WINDOW),
        lambda draw: [draw.normal(2, 8, 4096, 4096).bfloat16()],
        COPY_KERNEL,
        in_pytorch(_windowed),
    ),
    *higher_derivatives("masked_softmax", "32,768 x 1,024", masked_softmax, _square),
    *higher_derivatives("masked_log_softmax", "32,768 x 1,024", masked_log_softmax, _square),
    *layout_sweep(
        "softmax_layouts",
        partial(masked_softmax, dim=1),
        200_000,
        Peer("torch.softmax", partial(torch.softmax, dim=1), as_graph=True),
    ),
    *log_prob.BENCHMARKS,
    *entmax.BENCHMARKS,
    Benchmark(
        "masked_softmax",
        "causal, 4 x 1,024^2",
        partial(masked_softmax, causal=True),
        lambda draw: [draw.normal(4, 1024, 1024)],
        Limit("torch.softmax, no mask", lambda x: partial(_unmasked, x)),
        in_pytorch(_causal),
        ("cpu",),
    ),
    *[
        tiny_call(each.__name__, each, lambda draw: [draw.normal(8, 128), draw.flags(8, 128)])
        for each in (masked_softmax, masked_log_softmax)
    ],
]
