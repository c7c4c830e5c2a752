"""Timed calls of entmax."""

from functools import partial

from torch import Tensor

from gradops._core.benchmarks import COPY_KERNEL, Benchmark, Peer, higher_derivatives, via_cpu
from gradops._core.cases import Draw
from gradops.ops.softmax.entmax.api import masked_entmax


def _package(alpha: float, x: Tensor) -> Tensor:
    """It sorts for the two special values, and bisects for the others."""
    import entmax

    if sorting := {1.5: entmax.entmax15, 2: entmax.sparsemax}.get(alpha):
        return sorting(x)
    return entmax.entmax_bisect(x, x.new_full((), alpha))  # a number would be copied, which no graph can do


def _scores(rows: int, length: int, draw: Draw) -> list[Tensor]:
    """On a grid, so that none lies within rounding of the support's edge, where the gradient jumps."""
    return [(draw.normal(rows, length) * 4096).round() / 4096]


def _case(alpha: float, rows: int, length: int, device: str = "cuda") -> Benchmark:
    function = partial(masked_entmax, alpha=alpha)
    return Benchmark(
        "masked_entmax",
        f"alpha {alpha:g}, {rows:,} x {length:,}",
        function,
        partial(_scores, rows, length),
        COPY_KERNEL,
        [Peer("entmax", partial(_package, alpha), "entmax", as_graph=True)],
        (device,),
        expected=via_cpu(function) if device == "cuda" else None,
    )


BENCHMARKS = [
    *[_case(alpha, *shape) for shape in ((131_072, 512), (4096, 32_000)) for alpha in (2, 1.5, 1.3)],
    *[_case(alpha, 2048, 512, "cpu") for alpha in (1.5, 1.3)],
    *higher_derivatives(
        "masked_entmax", "alpha 1.5, 65,536 x 512", masked_entmax, partial(_scores, 65_536, 512)
    ),
]
