"""Timed calls of sorting and ranking."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from gradops._core.benchmarks import Benchmark, Limit, Peer, higher_derivatives, tiny_call, via_cpu
from gradops._core.cases import Draw, Function
from gradops.ops.sort.api import isotonic_regression, soft_rank, soft_sort
from gradops.ops.sort.permutation import benchmarks as permutation
from gradops.ops.sort.permutation.api import soft_sort_by
from gradops.ops.sort.quantile import soft_quantile
from gradops.ops.sort.spearman import spearman
from gradops.ops.sort.topk import benchmarks as top_k
from gradops.ops.sort.topk.api import soft_topk_mask

_SORT = Limit("torch.sort", lambda x: x.sort, as_graph=True)

_SHAPES = (65_536, 128), (4096, 1024), (64, 16_384), (1, 1_048_576)
_MIDDLING_SHAPES = (4096, 1025), (2048, 2048), (1024, 4096), (512, 8192)

# n times the typical gap of n standard normal values.
_NORMAL_GAP = 2.73

_PATTERNS: dict[str, Callable[[Tensor], Tensor]] = {
    "sorted": lambda x: x.sort().values,
    "reversed": lambda x: x.sort(descending=True).values,
    "constant": torch.ones_like,
    "heavily tied": lambda x: x.round(),
    "one outlier": lambda x: x.index_fill(-1, torch.tensor(x.shape[-1] // 3, device=x.device), 1e9),
}


def _torchsort(name: str, regularization: str, strength: float, x: Tensor) -> Tensor:
    import torchsort

    return getattr(torchsort, name)(x, regularization, strength)


def _torchisotonic(y: Tensor) -> Tensor:
    import torchisotonic

    return torchisotonic.isotonic(y)


def _benchmark(
    name: str,
    case: str,
    function: Function,
    shape: tuple[int, int],
    device: str = "cuda",
    *,
    limit: Limit = _SORT,
    peer: Peer | None = None,
    pattern: Callable[[Tensor], Tensor] = lambda x: x,
) -> Benchmark:
    label = f"{shape[0]:,} x {shape[1]:,}{case and ', '}{case}"
    timed = Benchmark(name, label, function, lambda draw: [pattern(draw.normal(*shape))], limit)
    peers, expected = [peer] if peer else [], via_cpu(function) if device == "cuda" else None
    return replace(timed, peers=peers, devices=(device,), expected=expected, brief=limit is not _SORT)


def _headlines(shape: tuple[int, int], device: str) -> Iterator[Benchmark]:
    for function, strength in (soft_rank, 8 / shape[1]), (soft_sort, shape[1] / 8):
        for regularization in "l2", "kl":
            name = function.__name__
            ours = partial(function, strength=strength, regularization=regularization)
            peer = Peer("torchsort", partial(_torchsort, name, regularization, strength), "torchsort")
            yield _benchmark(name, regularization, ours, shape, device, peer=peer)
    peer = Peer("torchisotonic", _torchisotonic, "torchisotonic", as_graph=True)
    yield _benchmark("isotonic_regression", "", isotonic_regression, shape, device, peer=peer)


def _kl_sort(shape: tuple[int, int]) -> Benchmark:
    l2 = partial(soft_sort, strength=shape[1] / 8)
    limit = Limit("l2", lambda x: partial(l2, x), l2)
    timed = _benchmark("soft_sort", "kl against l2", partial(l2, regularization="kl"), shape, limit=limit)
    return replace(timed, brief=False)


def _median(shape: tuple[int, int], device: str) -> Benchmark:
    return _benchmark(
        "soft_quantile", "median", partial(soft_quantile, q=0.5, strength=shape[1] / 8), shape, device
    )


def _correlation(prediction: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
    return spearman(prediction, target, mask=mask)


def _scored(shape: tuple[int, int], masked: bool, draw: Draw) -> list[Tensor]:
    return [draw.normal(*shape), draw.normal(*shape), *[draw.flags(*shape, true=0.8)] * masked]


def _spearman(shape: tuple[int, int], masked: bool) -> Benchmark:
    case = f"{shape[0]:,} x {shape[1]:,}, {'a' if masked else 'no'} mask"
    limit = Limit("soft_rank", lambda x, *others: partial(soft_rank, x), soft_rank)
    return Benchmark(
        "spearman", case, _correlation, partial(_scored, shape, masked), limit, expected=via_cpu(_correlation)
    )


def _higher_derivatives(shape: tuple[int, int]) -> Iterator[Benchmark]:
    case = f"{shape[0]:,} x {shape[1]:,}"
    functions: dict[str, Function] = {
        "soft_rank": soft_rank,
        "soft_sort": partial(soft_sort, strength=shape[1] / 8),
        "isotonic_regression": isotonic_regression,
        "soft_topk_mask": partial(soft_topk_mask, k=100),
    }
    for name, function in functions.items():
        yield from higher_derivatives(name, case, function, lambda draw: [draw.normal(*shape)])
    for name, of_two in ("spearman", spearman), ("soft_sort_by", soft_sort_by):
        yield from higher_derivatives(name, case, of_two, partial(_scored, shape, False))


def _defaults(shape: tuple[int, int], *functions: Function) -> Iterator[Benchmark]:
    """Each default call against one with a strength. For ranks that is the gap which normal data has."""
    n = shape[1]
    for function in functions:
        strength = _NORMAL_GAP / n if function is soft_rank else n / 8
        call = partial(function, q=0.5) if function is soft_quantile else function
        explicit = partial(call, strength=strength)
        limit = Limit("a given strength", partial(lambda call, x: partial(call, x), explicit), explicit)
        yield replace(_benchmark(function.__name__, "default", call, shape, limit=limit), brief=False)


def _hard_inputs(shape: tuple[int, int]) -> Iterator[Benchmark]:
    """Each pattern and strength against normal data at strength 8 / n."""
    usual = partial(soft_rank, strength=8 / shape[1])
    functions: dict[str, Function] = {
        "l2": usual,
        "kl": partial(usual, regularization="kl"),
        "isotonic": isotonic_regression,
    }
    for label, function in functions.items():
        limit = Limit(
            "normal data", partial(lambda call, x: partial(call, Draw(x.device).normal(*shape)), function)
        )
        timed = partial(_benchmark, "sort_patterns", shape=shape, limit=limit)
        for case, pattern in _PATTERNS.items():
            yield timed(f"{label}, {case}", function, pattern=pattern)
        for strength in (1e-6, 1e-4, 1e-3, 1e-2, 1.0, 1e3) if label != "isotonic" else ():
            yield timed(f"{label}, strength {strength:g}", partial(function, strength=strength))


BENCHMARKS = [
    *[each for shape in _SHAPES for each in _headlines(shape, "cuda")],
    *[
        _benchmark("soft_rank", "l2", partial(soft_rank, strength=8 / n), (rows, n))
        for rows, n in _MIDDLING_SHAPES
    ],
    *map(_kl_sort, _SHAPES),
    _median((4096, 1024), "cuda"),
    *[
        _spearman(shape, masked)
        for shape in ((65_536, 40), (4096, 1024), (64, 50_000))
        for masked in (False, True)
    ],
    *_higher_derivatives((4096, 1024)),
    *[each for shape in _SHAPES for each in _defaults(shape, soft_rank)],
    *_defaults((4096, 1024), soft_sort, soft_quantile),
    *_headlines((1024, 1024), "cpu"),
    _median((1024, 1024), "cpu"),
    Benchmark(
        "spearman",
        "1,024 x 1,024",
        spearman,
        partial(_scored, (1024, 1024), False),
        Limit("torch.sort", lambda x, target: x.sort),
        devices=("cpu",),
    ),
    *top_k.BENCHMARKS,
    tiny_call("soft_rank", partial(soft_rank, strength=8 / 128)),
    tiny_call("soft_sort", partial(soft_sort, strength=128 / 8)),
    tiny_call("isotonic_regression", isotonic_regression),
    *[each for shape in _SHAPES for each in _hard_inputs(shape)],
    *permutation.BENCHMARKS,
]
