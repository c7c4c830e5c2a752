"""Timed calls of soft-DTW."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from gradops._core.benchmarks import COPY, Benchmark, Limit, Peer, higher_derivatives, tiny_call, via_cpu
from gradops._core.cases import Draw, Function
from gradops._core.tolerance import Tolerance
from gradops.ops.dtw.api import (
    Steps,
    dtw_path,
    soft_dtw,
    soft_dtw_alignment,
    soft_dtw_divergence,
    soft_dtw_from_cost,
    soft_dtw_pairwise,
)
from gradops.ops.dtw.monotonic_align import maximum_path

_PRODUCT = Limit("x @ y.mT", lambda x, y: partial(torch.matmul, x, y.mT))
_ALL_PRODUCTS = Limit("x @ y.mT", lambda x, y: partial(torch.matmul, x.flatten(0, 1), y.flatten(0, 1).T))
_OF_GRADIENTS = Tolerance.of({torch.float32: 5e-3})  # the contract's, for soft-DTW
_BANDED = partial(soft_dtw, band=10)


def _pysdtw(x: Tensor, y: Tensor) -> Tensor:
    vars(np).setdefault("row_stack", np.vstack)  # Numba-CUDA needs it, and NumPy 2.5 dropped it
    from pysdtw import SoftDTW

    return SoftDTW(use_cuda=x.is_cuda)(x, y)


def _tslearn(x: Tensor, y: Tensor) -> Tensor:
    from tslearn.metrics import SoftDTWLossPyTorch

    return SoftDTWLossPyTorch()(x, y)


def _cython_search(scores: Tensor, mask: Tensor, *transposed: Tensor) -> Tensor:
    from monotonic_alignment_search import maximum_path

    return maximum_path(*transposed).mT


def _scores_both_ways(draw: Draw) -> list[Tensor]:
    """The peer has the tokens first."""
    scores, mask = draw.normal(32, 1500, 300), draw.flags(32, 1500, 300, true=1.0)
    return [scores, mask, scores.mT.contiguous(), mask.mT.contiguous()]


def _noise(*shape: int) -> Callable[[Draw], list[Tensor]]:
    return lambda draw: [draw.normal(*shape), draw.normal(*shape)]


def _series(
    items: int, length: int, features: int, label: str = "", function: Function = soft_dtw
) -> partial[Benchmark]:
    name, case = getattr(function, "func", function).__name__, f"{items} x {length:,} x {features}{label}"
    return partial(Benchmark, name, case, function, _noise(items, length, features), _PRODUCT)


def _beside(name: str, function: Function) -> Limit:
    """Another call of ours, in both passes."""
    return Limit(
        name, lambda x, y, *others: partial(function, x, y), lambda x: function(x, x.detach().flip(1))
    )


def _product_and_sweep(x: Tensor, y: Tensor) -> Callable[[], Tensor]:
    return lambda: soft_dtw_from_cost(x @ y.mT)


def _long_pair(draw: Draw) -> list[Tensor]:
    return [*_noise(1, 20_000, 2)(draw), draw.integers(1, low=20_000, high=20_001)]


def _with_lengths(x: Tensor, y: Tensor, lengths: Tensor) -> Tensor:
    return _BANDED(x, y, x_lengths=lengths, y_lengths=lengths)


def _one_against_many(draw: Draw) -> list[Tensor]:
    return [draw.normal(1, 500, 64), draw.normal(5000, 4, 64)]


def _higher(case: str, function: Function, *shape: int) -> Iterator[Benchmark]:
    for each in higher_derivatives("soft_dtw", case, function, _noise(*shape)):
        yield replace(each, case=f"{each.case.removeprefix(f'{case}, ')}, {case}", tolerance=_OF_GRADIENTS)


def _alignments_gradient(items: int, length: int, features: int) -> Benchmark:
    """With the alignment itself, against the value and its gradient."""

    def gradient(function: Function, x: Tensor, y: Tensor) -> Tensor:
        out = function(leaf := x.detach().requires_grad_(), y.detach())
        return torch.autograd.grad(out, leaf, out)[0]

    call = partial(gradient, soft_dtw_alignment)
    limit = Limit("first passes", lambda x, y: partial(gradient, soft_dtw, x, y), as_graph=True)
    case, inputs = f"gradient, {items} x {length} x {features}", _noise(items, length, features)
    return Benchmark(
        "soft_dtw_alignment",
        case,
        call,
        inputs,
        limit,
        expected=via_cpu(call),
        tolerance=_OF_GRADIENTS,
        is_derivative=True,
    )


def _path(steps: Steps) -> Benchmark:
    return Benchmark(
        "dtw_path",
        f"32 x 1,500 x 300, {steps} steps",
        partial(dtw_path, steps=steps),
        lambda draw: [draw.uniform(32, 1500, 300)],
        Limit("the value", lambda cost: partial(soft_dtw_from_cost, cost), as_graph=True),
    )


_PYSDTW = Peer("pysdtw", _pysdtw, "pysdtw")
BENCHMARKS = [
    _series(512, 256, 2)([_PYSDTW]),
    _series(64, 512, 64)([_PYSDTW]),
    # From 1,024 frames pysdtw fails to launch.
    _series(64, 1024, 16)(),
    _series(8, 4096, 16)(),
    # No tile of the alignment is empty here, so none is skipped.
    _series(64, 1024, 16, ", gamma 1,000", partial(soft_dtw, gamma=1e3))(),
    _series(512, 1024, 2)(expected=via_cpu(soft_dtw)),
    _series(512, 1024, 2, ", band 32", partial(soft_dtw, band=32))(
        expected=via_cpu(partial(soft_dtw, band=32))
    ),
    _series(64, 1024, 13)(),
    Benchmark(
        "soft_dtw",
        "64 x 1,024 x 16, cosine",
        partial(soft_dtw, metric="cosine"),
        _noise(64, 1024, 16),
        _beside("the default metric", soft_dtw),
    ),
    Benchmark(
        "soft_dtw",
        "16 x 300 x 768",
        soft_dtw,
        _noise(16, 300, 768),
        Limit("x @ y.mT and a sweep", _product_and_sweep, as_graph=True),
        expected=via_cpu(soft_dtw),
    ),
    Benchmark(
        "soft_dtw",
        "1 x 20,000 x 2, band 10, lengths",
        _with_lengths,
        _long_pair,
        _beside("no lengths", _BANDED),
        expected=via_cpu(_with_lengths),
    ),
    Benchmark(
        "soft_dtw",
        "one series of 500 x 64, against 5,000 of 4 x 64",
        soft_dtw,
        _one_against_many,
        _ALL_PRODUCTS,
        devices=("cuda", "cpu"),
        expected=via_cpu(soft_dtw),
    ),
    _series(64, 1024, 16, function=soft_dtw_divergence)(),
    _series(64, 512, 16, function=soft_dtw_alignment)(),
    Benchmark(
        "soft_dtw_from_cost",
        "64 x 1,024 x 1,024",
        soft_dtw_from_cost,
        lambda draw: [draw.uniform(64, 1024, 1024)],
        COPY,
    ),
    Benchmark(
        "soft_dtw_pairwise",
        "100 x 100 series of 128 x 1",
        soft_dtw_pairwise,
        _noise(100, 128, 1),
        _ALL_PRODUCTS,
    ),
    *_higher("16 x 256 x 16", soft_dtw, 16, 256, 16),
    _alignments_gradient(16, 256, 16),
    *_higher("32 x 200 x 64", soft_dtw, 32, 200, 64),
    _alignments_gradient(32, 200, 64),
    *_higher("1 x 10,000 x 16, band 10", _BANDED, 1, 10_000, 16),
    _path("dtw"),
    _path("monotonic"),
    Benchmark(
        "maximum_path",
        "32 x 1,500 x 300",
        lambda scores, mask, *transposed: maximum_path(scores, mask),
        _scores_both_ways,
        COPY,
        [Peer("Cython", _cython_search, "monotonic_alignment_search")],
        ("cpu",),
        is_detached=True,
    ),
    _series(32, 256, 16)([_PYSDTW, Peer("tslearn", _tslearn, "tslearn")], ("cpu",)),
    tiny_call("soft_dtw", soft_dtw, _noise(8, 128, 1)),
]
