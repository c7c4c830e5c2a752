"""Timed calls of soft-DTW."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from gradops._core.benchmarks import COPY, Benchmark, Limit, Peer, tiny_call, via_cpu
from gradops._core.cases import Draw, Function
from gradops.ops.dtw.api import (
    soft_dtw,
    soft_dtw_alignment,
    soft_dtw_divergence,
    soft_dtw_from_cost,
    soft_dtw_pairwise,
)

_PRODUCT = Limit("x @ y.mT", lambda x, y: partial(torch.matmul, x, y.mT))


def _pysdtw(x: Tensor, y: Tensor) -> Tensor:
    vars(np).setdefault("row_stack", np.vstack)  # Numba-CUDA needs it, and NumPy 2.5 dropped it
    from pysdtw import SoftDTW

    return SoftDTW(use_cuda=x.is_cuda)(x, y)


def _tslearn(x: Tensor, y: Tensor) -> Tensor:
    from tslearn.metrics import SoftDTWLossPyTorch

    return SoftDTWLossPyTorch()(x, y)


def _noise(*shape: int) -> Callable[[Draw], list[Tensor]]:
    return lambda draw: [draw.normal(*shape), draw.normal(*shape)]


def _series(
    items: int, length: int, features: int, label: str = "", function: Function = soft_dtw
) -> partial[Benchmark]:
    name, case = getattr(function, "func", function).__name__, f"{items} x {length:,} x {features}{label}"
    return partial(Benchmark, name, case, function, _noise(items, length, features), _PRODUCT)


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
    _series(64, 1024, 16, ", cosine", partial(soft_dtw, metric="cosine"))(),
    _series(64, 1024, 16, function=soft_dtw_divergence)(),
    # Its gradient runs on the reference.
    _series(64, 512, 16, function=soft_dtw_alignment)(brief=True),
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
        Limit("x @ y.mT", lambda x, y: partial(torch.matmul, x.flatten(0, 1), y.flatten(0, 1).T)),
    ),
    _series(32, 256, 16)([_PYSDTW, Peer("tslearn", _tslearn, "tslearn")], ("cpu",)),
    tiny_call("soft_dtw", soft_dtw, _noise(8, 128, 1)),
]
