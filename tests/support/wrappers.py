"""Records of the modules and the drop-ins, for bad input, tracing and DTensors."""

import inspect
from typing import Any

from torch import Tensor

from gradops import nn
from gradops._core.info import Info, Trait, detached, varied
from gradops.compat import (
    gpucodeforces,
    monotonic_align,
    soft_dtw_cuda,
    tcop,
    torch_discounted_cumsum,
    torch_discounted_cumsum_nd,
    torch_scatter,
    torchsort,
)
from support.records import INFOS


def wrapper(public, full, usual=None, annotations=None, **facts):
    """A module is called with the parameters of its constructor and of `forward` together.

    `annotations` replace those of a drop-in that takes more than it says. Any `object` goes unchecked.
    """
    own = inspect.signature(public).parameters
    forward = [*inspect.signature(public.forward).parameters.values()][1:] if inspect.isclass(public) else []

    def function(**arguments):
        made = public(**{name: arguments.pop(name) for name in own if name in arguments})
        return made(**arguments) if forward else made

    parameters = [
        each.replace(kind=each.KEYWORD_ONLY, annotation=(annotations or {}).get(each.name, each.annotation))
        for each in (*forward, *own.values())
    ]
    function.__signature__, function.public = inspect.Signature(parameters), public
    function.__name__ = f"{public.__module__.rpartition('.')[2]}.{public.__qualname__}"
    return Info(function, usual=usual or full, full=full, **facts)


def like(name, public, usual, **options):
    """A module that takes a function's arguments, and these options beside."""
    info = INFOS[name]
    full = varied(info.full, **options)
    return wrapper(
        public, full, varied(info.usual, **usual), traits=info.traits, shardings=SHARDED.get(name, {})
    )


def rows(draw, items=5, length=4):
    return draw.normal(items, length)


def two_sides(draw, items=5, length=4):
    return draw.normal(items, length), draw.normal(items, length)


def series(draw, items=5, length=4):
    return draw.normal(items, length, 2), draw.normal(items, length + 1, 2)


def frames_by_tokens(draw, items=5, length=4):
    return draw.normal(items, length + 2, length), draw.flags(items, length + 2, length, true=1.0)


def scores(draw, items=5, length=4, heads=1, queries=1):
    return (
        draw.normal(items, heads, queries, length),
        draw.integers(items, queries, low=1, high=length + 1),
        0.5,
    )


def discounted(draw, items=5, length=4):
    return draw.normal(items, length), draw.uniform(items, low=0.2, high=0.9)


def scattered(draw, items=5, length=4):
    return {"src": draw.normal(items, length), "index": draw.integers(length, high=3), "dim_size": 4}


def scattered_by_row(draw, items=5, length=4):
    return scattered(draw, items, length) | {"index": draw.integers(items, length, high=3)}


def bounded(draw, items=5, length=4):
    indptr = draw.integers(items, 3, high=length + 1).sort().values
    return {"src": draw.normal(items, length), "indptr": indptr, "out": None, "reduce": "max"}


def scattering(name, sample=scattered, **options):
    public = getattr(torch_scatter, name)
    takes = inspect.signature(public).parameters
    shared = {"dim": -1, "out": None, "eps": 1e-12}
    full = varied(sample, **{key: value for key, value in shared.items() if key in takes}, **options)
    traits = {key: Trait.INDEX | Trait.OWN_SHAPE for key in ("index", "indptr") if key in takes}
    shardings = {"..,.->..": full} if name in ("scatter_std", "scatter_softmax") else {}
    return wrapper(
        public, full, annotations={"eps": object, "out": object}, traits=traits, shardings=shardings
    )


SHARDED = {"spearman": {"a.,a.->a": varied(two_sides, reduction="none")}}
_BANDED = varied(series, use_cuda=False, gamma=0.5, normalize=True, bandwidth=2.0, dist_func=None)
_EMBEDDINGS = varied(INFOS["embedding_histogram_loss"].usual, temperature=0.25)
_TORCHSORT = varied(rows, regularization="l2", regularization_strength=0.5)

WRAPPERS = [
    like("embedding_histogram_loss", nn.HistogramLoss, {}),
    like("masked_softmax", nn.MaskedSoftmax, {"causal": True}),
    like("soft_dtw", nn.SoftDTWLoss, {"reduction": "sum"}, divergence=True, reduction="none"),
    like("spearman", nn.SpearmanLoss, {}, reduction="none"),
    wrapper(
        nn.NDCGLoss,
        varied(INFOS["soft_ndcg"].full, dim=..., reduction="none"),
        varied(INFOS["soft_ndcg"].usual, k=3),
        traits=INFOS["soft_ndcg"].traits,
        shardings={"a.,a.->a": varied(INFOS["soft_ndcg"].usual, items=5, reduction="none")},
    ),
    wrapper(
        nn.AveragePrecisionLoss,
        _EMBEDDINGS,
        traits={"labels": INFOS["embedding_histogram_loss"].traits["labels"]},
        shardings={"..,.->": _EMBEDDINGS},
    ),
    wrapper(
        gpucodeforces.ModelNew,
        varied(two_sides, num_bins=3, min_val=-1.75, max_val=2.5),
        traits=dict.fromkeys(["pos", "neg"], Trait.NO_LABELS)
        | dict.fromkeys(["min_val", "max_val"], Trait.NUMBER),
    ),
    wrapper(
        monotonic_align.maximum_path,
        detached(frames_by_tokens),
        traits={"mask": Trait.REAL},
        shardings={"a..,a..->a..": frames_by_tokens},
    ),
    wrapper(
        soft_dtw_cuda.SoftDTW,
        _BANDED,
        annotations={"use_cuda": object, "normalize": object},
        traits={"Y": Trait.OWN_SHAPE, "bandwidth": Trait.NUMBER},
        shardings={"a..,a..->a": _BANDED},
    ),
    wrapper(
        tcop.MaskedSoftmax.apply,
        scores,
        annotations={"mask": Any, "scale": float | Tensor},
        shardings={"ah..,a.->ah..": varied(scores, heads=2, queries=3)},
    ),
    scattering("scatter", reduce="max"),
    scattering("scatter_std", unbiased=True),
    scattering("segment_coo", scattered_by_row, reduce="mean"),
    wrapper(
        torch_scatter.segment_csr,
        bounded,
        annotations={"out": object},
        traits={"indptr": Trait.INDEX | Trait.OWN_SHAPE},
    ),
    *[scattering(f"scatter_{name}") for name in ("sum", "mul", "mean", "min", "softmax", "log_softmax")],
    *[scattering(f"scatter_{name}", scattered_by_row) for name in ("max", "logsumexp")],
    wrapper(torch_discounted_cumsum.discounted_cumsum_left, discounted),
    wrapper(torch_discounted_cumsum.discounted_cumsum_right, discounted, shardings={"a.,a->a.": discounted}),
    wrapper(
        torch_discounted_cumsum_nd.discounted_cumsum,
        varied(rows, dim=-1, gamma=2.0),
        traits={"gamma": Trait.NUMBER},
        shardings={"a.->a.": rows},
    ),
    wrapper(
        torchsort.soft_rank,
        _TORCHSORT,
        annotations={"regularization_strength": float | Tensor},
        shardings={"a.->a.": rows},
    ),
    wrapper(torchsort.soft_sort, _TORCHSORT, annotations={"regularization_strength": float | Tensor}),
]
