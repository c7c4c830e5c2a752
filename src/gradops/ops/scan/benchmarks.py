"""Timed calls of the scans."""

from functools import partial

import torch
from torch import Tensor

from gradops._core.benchmarks import COPY, Benchmark, Limit, Peer, tiny_call
from gradops._core.cases import Draw
from gradops.ops.scan.api import discounted_cumsum, gae, linear_scan

DISCOUNT, LAMBDA = 0.99, 0.95


def _accelerated_scan(gates: Tensor, x: Tensor) -> Tensor:
    from accelerated_scan.scalar import scan

    if x.shape[-1] % 2048:  # its backward would read past the end of its output, and can crash the run
        gates, x = gates.detach(), x.detach()
    return scan(gates[:, None], x[:, None]).squeeze(1)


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
        COPY,
        [Peer("torch.cumsum, no discount", partial(torch.cumsum, dim=dim), same_result=False)],
    )


def _gate_for_each_step(shape: tuple[int, int]) -> Benchmark:
    return Benchmark(
        "linear_scan",
        _label(shape, -1),
        linear_scan,
        lambda draw: [draw.uniform(*shape, low=0.9), draw.normal(*shape)],
        Limit("gates + x", lambda gates, x: partial(torch.add, gates, x)),  # the same bytes
        [Peer("accelerated-scan", _accelerated_scan, "accelerated_scan", ("cuda",))],
    )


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
_TORCHRL = [
    Peer("TorchRL, loop", partial(_torchrl, "generalized_advantage_estimate"), "torchrl"),
    Peer("TorchRL, vectorised", partial(_torchrl, "vec_generalized_advantage_estimate"), "torchrl"),
]
BENCHMARKS = [
    *[_constant_discount(*layout, dtype) for dtype in (torch.float32, torch.bfloat16) for layout in _LAYOUTS],
    *map(_gate_for_each_step, [(131_072, 1024), (32_768, 4096), (2048, 65_536)]),
    Benchmark(
        "gae",
        "2,048 steps x 4,096 environments",
        partial(_advantages, dim=0),
        partial(_rollout, (2048, 4096)),
        COPY,
        _TORCHRL,
    ),
    *_on_the_cpu((4096, 1024), -1),
    *_on_the_cpu((4096, 1024), 0),
    tiny_call("discounted_cumsum", partial(discounted_cumsum, discount=DISCOUNT)),
    tiny_call("linear_scan", linear_scan, lambda draw: [draw.uniform(8, 128), draw.normal(8, 128)]),
    tiny_call("gae", partial(_advantages, dim=-1), partial(_rollout, (8, 128))),
]
