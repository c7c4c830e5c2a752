"""Timed calls of the scans."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from gradops._core.benchmarks import (
    COPY_KERNEL,
    SWEEP_ELEMENTS,
    Benchmark,
    Limit,
    Peer,
    copy_kernel,
    higher_derivatives,
    layout_sweep,
    tiny_call,
)
from gradops._core.cases import Draw
from gradops.ops.scan.api import discounted_cumsum, gae, linear_scan, vtrace
from gradops.ops.scan.filters import benchmarks as filters

DISCOUNT, LAMBDA = 0.99, 0.95

_ADDITION = Limit("gates + x", lambda gates, x: partial(torch.add, gates, x), as_graph=True)  # the same bytes


def _accelerated_scan(gates: Tensor, x: Tensor) -> Tensor:
    from accelerated_scan.scalar import scan

    if x.shape[-1] % 2048:  # its backward would read past the end of its output, and can crash the run
        gates, x = gates.detach(), x.detach()
    return scan(gates[:, None], x[:, None]).squeeze(1)


def _complex_accelerated_scan(gates: Tensor, x: Tensor) -> Tensor:
    from accelerated_scan.complex import scan

    return scan(gates, x)


def _on_pairs(function: Callable[..., Tensor], *pairs: Tensor) -> Tensor:
    """A benchmark's tensors are real, so complex ones are passed as views."""
    return torch.view_as_real(function(*map(torch.view_as_complex, pairs)))


def _torchrl(
    name: str, rewards: Tensor, values: Tensor, next_values: Tensor, terminated: Tensor, truncated: Tensor
) -> Tensor:
    from torchrl.objectives.value import functional

    ends = terminated | truncated
    return getattr(functional, name)(
        DISCOUNT, LAMBDA, values, next_values, rewards, ends, terminated, time_dim=0
    )[0]


def _label(shape: tuple[int, int], dim: int) -> str:
    return f"{shape[0]:,} x {shape[1]:,}, {'last' if dim else 'first'} dim"


def _cumsum(dim: int) -> Limit:
    return Limit("torch.cumsum", lambda x, *others: partial(torch.cumsum, x, dim))


def _constant_discount(shape: tuple[int, int], dim: int, dtype: torch.dtype) -> Benchmark:
    return Benchmark(
        "discounted_cumsum",
        f"{_label(shape, dim)}, {str(dtype).removeprefix('torch.')}",
        partial(discounted_cumsum, discount=DISCOUNT, dim=dim),
        lambda draw: [draw.normal(*shape).to(dtype)],
        COPY_KERNEL,
        [Peer("torch.cumsum, no discount", partial(torch.cumsum, dim=dim), same_result=False)],
    )


def _time_major(length: int, width: int) -> Benchmark:
    return replace(_constant_discount((length, width), 0, torch.float32), peers=())


def _gates_and_signal(shape: tuple[int, ...], draw: Draw) -> list[Tensor]:
    return [draw.uniform(*shape, low=0.9), draw.normal(*shape)]


def _gate_for_each_step(shape: tuple[int, ...], dim: int, case: str) -> Benchmark:
    peers = [Peer("accelerated-scan", _accelerated_scan, "accelerated_scan", ("cuda",))] if dim == -1 else []
    inputs = partial(_gates_and_signal, shape)
    return Benchmark("linear_scan", case, partial(linear_scan, dim=dim), inputs, _ADDITION, peers)


def _rotations(shape: tuple[int, ...], draw: Draw) -> list[Tensor]:
    gates = torch.polar(draw.uniform(*shape, low=0.9), draw.uniform(*shape, high=2 * math.pi))
    return [torch.view_as_real(gates), draw.normal(*shape, 2)]


def _copy_of_the_bytes(*inputs: Tensor) -> Callable[[], Tensor]:
    """It reads and writes as many as an estimator does, with its two results."""
    return copy_kernel(sum(each.nbytes for each in inputs) // 2 + inputs[0].nbytes, inputs[0].device)


def _tokens(draw: Draw) -> list[Tensor]:
    return [draw.normal(*_TOKENS), draw.normal(*_TOKENS), draw.flags(*_TOKENS)]


def _masked_gae(rewards: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    return gae(rewards, values, dim=-1, gamma=1.0, lam=LAMBDA, mask=mask, last_value=0.0)[0]


def _off_policy(draw: Draw) -> list[Tensor]:
    return [*[draw.normal(*_TOKENS) for _ in range(4)], draw.flags(*_TOKENS, true=0.005)]


def _rollout(shape: tuple[int, int], draw: Draw) -> list[Tensor]:
    floats = [draw.normal(*shape) for _ in range(3)]
    return [*floats, draw.flags(*shape, true=0.005), draw.flags(*shape, true=0.002)]


def _advantages(*rollout: Tensor, dim: int) -> Tensor:
    return gae(*rollout, dim=dim, gamma=DISCOUNT, lam=LAMBDA, differentiable=True)[0]


def _on_the_cpu(shape: tuple[int, int], dim: int) -> list[Benchmark]:
    timed = partial(Benchmark, case=_label(shape, dim), limit=_cumsum(dim), devices=("cpu",))
    discounted = partial(discounted_cumsum, discount=DISCOUNT, dim=dim)
    return [
        timed("discounted_cumsum", function=discounted, inputs=lambda draw: [draw.normal(*shape)]),
        timed("gae", function=partial(_advantages, dim=dim), inputs=partial(_rollout, shape)),
    ]


_LAYOUTS = [
    ((4_194_304, 32), -1),
    ((131_072, 1024), -1),
    ((89_344, 1500), -1),
    ((1024, 131_072), 0),
    ((2048, 4096), 0),
    ((8, 16_777_216), -1),
]
_TOKENS = 512, 8192
_BYTES = Limit("copy of the bytes", _copy_of_the_bytes, as_graph=True)
_TORCHRL = [
    Peer("TorchRL, loop", partial(_torchrl, "generalized_advantage_estimate"), "torchrl"),
    Peer("TorchRL, vectorised", partial(_torchrl, "vec_generalized_advantage_estimate"), "torchrl"),
]
BENCHMARKS = [
    *[_constant_discount(*layout, dtype) for dtype in (torch.float32, torch.bfloat16) for layout in _LAYOUTS],
    *[_time_major(SWEEP_ELEMENTS // width, width) for width in (3, 8, 16, 31)],
    *layout_sweep("scan_layouts", partial(discounted_cumsum, discount=DISCOUNT, dim=1), longest=1 << 20),
    *[
        _gate_for_each_step(each, -1, _label(each, -1))
        for each in ((131_072, 1024), (32_768, 4096), (2048, 65_536))
    ],
    _gate_for_each_step((16, 4096, 1024), 1, "16 x 4,096 x 1,024, middle dim"),
    Benchmark(
        "linear_scan",
        "8 x 1,024 x 4,096, complex64",
        partial(_on_pairs, linear_scan),
        partial(_rotations, (8, 1024, 4096)),
        _ADDITION,
        [
            Peer(
                "accelerated-scan",
                partial(_on_pairs, _complex_accelerated_scan),
                "accelerated_scan",
                as_graph=True,
            )
        ],
    ),
    *higher_derivatives(
        "linear_scan", "4,096 x 4,096", linear_scan, partial(_gates_and_signal, (4096, 4096))
    ),
    Benchmark(
        "gae",
        "2,048 steps x 4,096 environments",
        partial(_advantages, dim=0),
        partial(_rollout, (2048, 4096)),
        _BYTES,
        _TORCHRL,
    ),
    Benchmark("gae", "512 x 8,192 tokens, masked", _masked_gae, _tokens, _BYTES, is_detached=True),
    Benchmark(
        "vtrace",
        "512 x 8,192",
        lambda *rollout: vtrace(*rollout, dim=-1)[0],
        _off_policy,
        _BYTES,
        is_detached=True,
    ),
    *_on_the_cpu((4096, 1024), -1),
    *_on_the_cpu((4096, 1024), 0),
    _on_the_cpu((1, 1 << 22), -1)[0],
    tiny_call("discounted_cumsum", partial(discounted_cumsum, discount=DISCOUNT)),
    tiny_call("linear_scan", linear_scan, lambda draw: [draw.uniform(8, 128), draw.normal(8, 128)]),
    tiny_call("gae", partial(_advantages, dim=-1), partial(_rollout, (8, 128))),
    *filters.BENCHMARKS,
]
