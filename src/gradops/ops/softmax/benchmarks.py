"""Timed calls of masked softmax."""

import functools
import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from gradops._core.benchmarks import COPY, Benchmark, Limit, Peer, tiny_call
from gradops._core.cases import Draw, Function
from gradops.ops.softmax.api import masked_log_softmax, masked_softmax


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


def _liger(x: Tensor) -> Tensor:
    from liger_kernel.ops.softmax import LigerSoftmaxFunction

    return LigerSoftmaxFunction.apply(x)


def _in_pytorch(expression: Function) -> list[Peer]:
    @functools.cache
    def compiled() -> Callable[..., Tensor]:
        torch.compiler.reset()  # past its limit of recompilations a function would run eagerly
        return torch.compile(expression, dynamic=False)

    return [
        Peer("eager PyTorch", expression),
        Peer("torch.compile", lambda *inputs: compiled()(*inputs), devices=("cuda",)),
    ]


def _causal_case(batch: int, heads: int, length: int, dtype: torch.dtype) -> Benchmark:
    return Benchmark(
        "masked_softmax",
        f"causal, {batch} x {heads} x {length:,}^2, {str(dtype).removeprefix('torch.')}",
        partial(masked_softmax, causal=True),
        lambda draw: [draw.normal(batch, heads, length, length).to(dtype)],
        COPY,
        _in_pytorch(_causal),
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
        COPY,
        _in_pytorch(expression),
    )


def _unmasked_case(rows: int, length: int) -> Benchmark:
    return Benchmark(
        "masked_softmax",
        f"no mask, {rows:,} x {length:,}",
        masked_softmax,
        lambda draw: [draw.normal(rows, length)],
        COPY,
        [*_in_pytorch(_unmasked), Peer("Liger-Kernel", _liger, "liger_kernel", ("cuda",))],
    )


BENCHMARKS = [
    _causal_case(128, 16, 256, torch.float32),
    _causal_case(8, 16, 1024, torch.float32),
    _causal_case(2, 8, 4096, torch.bfloat16),
    Benchmark(
        "masked_softmax",
        "causal lengths, 8 x 16 x 1,024^2",
        lambda x, lengths: masked_softmax(x, lengths=lengths),
        lambda draw: [draw.normal(8, 16, 1024, 1024), torch.arange(1, 1025, device=draw.device)[None, None]],
        COPY,
        _in_pytorch(_prefixes),
    ),
    _padded_case(masked_softmax, _padded, 216, 197),
    _padded_case(masked_softmax, _padded, 32, 512),
    _padded_case(masked_softmax, _padded, 8, 1000),
    _unmasked_case(8_388_608, 16),
    _unmasked_case(1024, 131_072),
    _padded_case(masked_log_softmax, _padded_log, 32, 512),
    Benchmark(
        "masked_softmax",
        "causal, 4 x 1,024^2",
        partial(masked_softmax, causal=True),
        lambda draw: [draw.normal(4, 1024, 1024)],
        Limit("torch.softmax, no mask", lambda x: partial(_unmasked, x)),
        _in_pytorch(_causal),
        ("cpu",),
    ),
    *[
        tiny_call(each.__name__, each, lambda draw: [draw.normal(8, 128), draw.flags(8, 128)])
        for each in (masked_softmax, masked_log_softmax)
    ],
]
