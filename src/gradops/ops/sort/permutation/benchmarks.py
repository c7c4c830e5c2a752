"""Timed calls of sorting by keys."""

from functools import partial

from gradops._core.benchmarks import Benchmark, Limit, via_cpu
from gradops.ops.sort.api import soft_rank
from gradops.ops.sort.permutation.api import soft_permutation, soft_sort_by

_RANKS = Limit("soft_rank", lambda keys, *others: partial(soft_rank, keys), soft_rank, as_graph=True)


def _sorting(
    shape: tuple[int, int], *features: int, device: str = "cuda", strength: float | None = None
) -> Benchmark:
    case = " x ".join(f"{size:,}" for size in (*shape, *features)) + (
        f", strength {strength:g}" if strength else ""
    )
    function = partial(soft_sort_by, strength=strength)
    return Benchmark(
        "soft_sort_by",
        case,
        function,
        lambda draw: [draw.normal(*shape), draw.normal(*shape, *features)],
        _RANKS,
        devices=(device,),
        expected=via_cpu(function) if device == "cuda" else None,
    )


BENCHMARKS = [
    _sorting((4096, 1024)),
    _sorting((4096, 1024), strength=1.0),
    _sorting((64, 16_384)),
    _sorting((64, 1024), 64),
    _sorting((1024, 1024), device="cpu"),
    Benchmark(
        "soft_permutation", "256 x 128", soft_permutation, lambda draw: [draw.normal(256, 128)], _RANKS
    ),
]
