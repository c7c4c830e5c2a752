"""Inputs for sorting and ranking."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from gradops.kit.cases import Benchmark, Draw, Function, Limit, Peer, Refusal, Sample, tiny_call
from gradops.ops.sort.api import (
    Regularization,
    isotonic_regression,
    soft_quantile,
    soft_rank,
    soft_sort,
    soft_topk_mask,
)
from gradops.ops.sort.spearman import spearman


def _samples(function: Function, regularization: Regularization, strength: float) -> Iterator[Sample]:
    """The strengths here pool some neighbours and not others, and put no half-precision input on a kink."""
    name, call = f"{function.__name__}-{regularization}", partial(function, regularization=regularization)
    yield Sample(name, partial(call, strength=strength), lambda draw: [draw.normal(3, 11)])
    yield Sample(
        f"{name}-ragged",
        lambda x, strengths, mask: call(x, 0, strength=strengths, descending=True, mask=mask),
        lambda draw: [
            draw.normal(21, 2),
            draw.uniform(1, 2, low=strength, high=2 * strength),
            draw.flags(21, 2),
        ],
    )
    for rows, length in (70, 100), (5, 900), (3, 2500):
        scaled = strength * (
            length / 11 if function is soft_sort else 1 if regularization == "kl" else 11 / length
        )
        yield Sample(
            f"{name}-{length}",
            lambda x, mask, strength=scaled: call(x, strength=strength, mask=mask),
            partial(lambda shape, draw: [draw.normal(*shape), draw.flags(*shape, true=0.9)], (rows, length)),
            large=True,
        )


SAMPLES = [
    *_samples(soft_rank, "l2", 0.237),
    *_samples(soft_rank, "kl", 1.137),
    *_samples(soft_sort, "l2", 3.137),
    *_samples(soft_sort, "kl", 3.137),
    Sample("soft_rank-hard", lambda x: soft_rank(x, strength=0), lambda draw: [draw.normal(2, 19)]),
    Sample("soft_sort-hard", lambda x: soft_sort(x, strength=0), lambda draw: [draw.normal(2, 9)]),
    Sample(
        "soft_topk_mask",
        lambda x, k, strength, mask: soft_topk_mask(x, k * 1.5, strength=strength, mask=mask),
        lambda draw: [
            draw.normal(3, 9),
            draw.integers(3, low=1, high=4),
            draw.uniform(low=0.7),
            draw.flags(9),
        ],
    ),
    Sample(
        "soft_topk_mask-long",
        lambda x: soft_topk_mask(x, 100.3, strength=0.37),
        lambda draw: [draw.normal(3, 2500)],
        True,
    ),
    Sample(
        "soft_quantile",
        lambda x, percent, mask: soft_quantile(x, percent / 128, 0, strength=3.137, mask=mask),
        lambda draw: [draw.normal(9, 2), draw.integers(3, high=129), draw.flags(9, 2)],
    ),
    Sample(
        "spearman",
        lambda x, target, mask: spearman(x, target, strength=0.937, mask=mask),
        lambda draw: [draw.normal(3, 11), draw.integers(3, 11, high=6), draw.flags(3, 11)],
    ),
    Sample("isotonic_regression", isotonic_regression, lambda draw: [draw.normal(3, 23)]),
    Sample(
        "isotonic_regression-weighted",
        lambda y, weight: isotonic_regression(y, 0, weight=weight, increasing=False),
        lambda draw: [draw.normal(13, 2), draw.uniform(13, 1, low=0.1)],
    ),
    Sample(
        "isotonic_regression-long",
        lambda y, weight: isotonic_regression(y + torch.arange(2500, device=y.device) // 512, weight=weight),
        lambda draw: [(16 * draw.normal(5, 2500)).round() / 16, draw.uniform(5, 2500, low=0.1)],
        large=True,
    ),
]

_X = torch.zeros(3, 4)
REFUSALS = [
    Refusal(ValueError, "strength must be at least 0, got -1", lambda: soft_rank(_X, strength=-1)),
    Refusal(ValueError, "strength must be finite", lambda: soft_sort(_X, strength=float("inf"))),
    Refusal(
        ValueError, "strength tensor must be positive", lambda: soft_sort(_X, strength=torch.zeros(3, 1))
    ),
    Refusal(ValueError, "strength must have size 1 along dim", lambda: soft_rank(_X, strength=_X + 1)),
    Refusal(ValueError, r"strength\.unsqueeze\(1\)", lambda: soft_rank(_X, strength=torch.ones(3))),
    Refusal(ValueError, "regularization must be 'l2' or 'kl'", lambda: soft_rank(_X, regularization="l1")),  # type: ignore[arg-type]
    Refusal(TypeError, "dim must be an int, got str", lambda: soft_rank(_X, "kl")),  # type: ignore[arg-type]
    Refusal(TypeError, "descending must be True or False", lambda: soft_rank(_X, descending="yes")),  # type: ignore[arg-type]
    Refusal(TypeError, "mask must be bool or integer", lambda: soft_sort(_X, mask=_X)),
    Refusal(ValueError, "dim must have at most", lambda: soft_rank(torch.zeros(1).expand(2**31))),
    Refusal(ValueError, r"q must be in \[0, 1\], got 1.5", lambda: soft_quantile(_X, 1.5, strength=1)),
    Refusal(
        ValueError, r"q must be in \[0, 1\]", lambda: soft_quantile(_X, torch.tensor([0.5, -1]), strength=1)
    ),
    Refusal(ValueError, "q must be a number, or a 0-d or 1-D", lambda: soft_quantile(_X, _X, strength=1)),
    Refusal(ValueError, "k must be at least 0, got -1", lambda: soft_topk_mask(_X, -1)),
    Refusal(ValueError, "k must be at least 0, got -2", lambda: soft_topk_mask(_X, torch.tensor([1, -2, 3]))),
    Refusal(ValueError, "k must have sizes equal", lambda: soft_topk_mask(_X, torch.ones(4))),
    Refusal(ValueError, r"target\.unsqueeze\(0\)", lambda: spearman(_X, _X[0])),
    Refusal(ValueError, "weight must be positive", lambda: isotonic_regression(_X, weight=_X)),
]

_SORT = Limit("torch.sort", lambda x: x.sort)

# Each shape, with the most that soft_rank may take there as a multiple of torch.sort.
_SHAPES = {(65_536, 128): 0.6, (4096, 1024): 2.0, (64, 16_384): 2.0, (1, 1_048_576): 3.0}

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
    target: float | None = None,
    pattern: Callable[[Tensor], Tensor] = lambda x: x,
) -> Benchmark:
    # The reference pools a long row in thousands of rounds, so the GPU is checked against the CPU kernel.
    expected = (lambda x: function(x.cpu()).to(x.device)) if device == "cuda" else None
    label = f"{shape[0]:,} x {shape[1]:,}{case and ', '}{case}"
    peers = [peer] if peer else []
    return Benchmark(
        name,
        label,
        function,
        lambda draw: [pattern(draw.normal(*shape))],
        limit,
        peers,
        (device,),
        target,
        expected=expected,
    )


def _headlines(shape: tuple[int, int], device: str, target: float) -> Iterator[Benchmark]:
    for function, strength in (soft_rank, 8 / shape[1]), (soft_sort, shape[1] / 8):
        for regularization in "l2", "kl":
            name = function.__name__
            ours = partial(function, strength=strength, regularization=regularization)
            peer = Peer("torchsort", partial(_torchsort, name, regularization, strength), "torchsort")
            has_target = function is soft_rank and regularization == "l2"
            yield _benchmark(
                name, regularization, ours, shape, device, peer=peer, target=target if has_target else None
            )
    peer = Peer("torchisotonic", _torchisotonic, "torchisotonic")
    yield _benchmark("isotonic_regression", "", isotonic_regression, shape, device, peer=peer)


def _hard_inputs(shape: tuple[int, int]) -> Iterator[Benchmark]:
    """No pattern or strength may take more than twice as long as normal data at strength 8 / n."""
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
        timed = partial(_benchmark, "sort_patterns", shape=shape, limit=limit, target=2.0)
        for case, pattern in _PATTERNS.items():
            yield timed(f"{label}, {case}", function, pattern=pattern)
        for strength in (1e-6, 1e-4, 1e-3, 1e-2, 1.0, 1e3) if label != "isotonic" else ():
            yield timed(f"{label}, strength {strength:g}", partial(function, strength=strength))


BENCHMARKS = [
    *[each for shape, target in _SHAPES.items() for each in _headlines(shape, "cuda", target)],
    *_headlines((1024, 1024), "cpu", 0.8),
    tiny_call("soft_rank", partial(soft_rank, strength=8 / 128)),
    tiny_call("soft_sort", partial(soft_sort, strength=128 / 8)),
    *[each for shape in _SHAPES for each in _hard_inputs(shape)],
]
