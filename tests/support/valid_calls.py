"""One valid call of everything public, with every parameter given, and what each parameter may be."""

import inspect

import torch

import gradops
from gradops._core.cases import Draw
from gradops.compat import (
    gpucodeforces,
    soft_dtw_cuda,
    tcop,
    torch_discounted_cumsum,
    torch_discounted_cumsum_nd,
    torchsort,
)

# The first dimension of every tensor but q counts three independent items.
_draw = Draw("cpu", seed=1)
X, Y, Z = (_draw.normal(3, 4) for _ in range(3))
GATES, ROW_SCALES = _draw.uniform(3, 4, low=0.2, high=0.9), _draw.uniform(3, 1, low=1.1, high=1.9)
MASK = torch.tensor([[1, 1, 0, 1], [1, 1, 1, 1], [0, 1, 1, 1]]).bool()
LENGTHS, SERIES, OTHER_SERIES = torch.tensor([3, 4, 2]), _draw.normal(3, 4, 2), _draw.normal(3, 5, 2)

_ROWS = {"dim": -1, "strength": ROW_SCALES, "mask": MASK}
_SORT = {"x": X, **_ROWS, "regularization": "l2"}
_SPEARMAN = {"prediction": X, "target": Y, **_ROWS, "regularization": "l2"}
_SOFTMAX = {"x": X, "mask": MASK, "lengths": LENGTHS, "causal": True, "scale": ROW_SCALES, "dim": -1}
_NODES = {"bins": 5, "low": -1.75, "high": 2.5}
_EMBEDDINGS = {"embeddings": X, "labels": torch.tensor([0, 1, 0]), "bins": 6}
_PATHS = {"gamma": 0.5, "band": 2, "x_lengths": LENGTHS, "y_lengths": LENGTHS + 1}
_DTW = {"x": SERIES, "y": OTHER_SERIES, "metric": "sqeuclidean", **_PATHS}
_TORCHSORT = {"values": X, "regularization": "l2", "regularization_strength": 0.5}

FUNCTIONS = {
    gradops.soft_rank: {**_SORT, "descending": False, "fill_value": -1.0},
    gradops.soft_sort: {**_SORT, "descending": False, "fill_value": -1.0},
    gradops.soft_quantile: {**_SORT, "q": torch.tensor(0.3), "keepdim": False},
    gradops.soft_topk_mask: {"x": X, "k": torch.tensor([1.5, 2, 1]), **_ROWS},
    gradops.spearman: _SPEARMAN,
    gradops.isotonic_regression: {"y": X, "dim": -1, "weight": GATES + 1, "increasing": True},
    gradops.masked_softmax: _SOFTMAX,
    gradops.masked_log_softmax: {**_SOFTMAX, "fill_value": 0.0},
    gradops.linear_scan: {"x": X, "gates": GATES, "dim": -1, "initial": Y[:, 0], "reverse": False},
    gradops.discounted_cumsum: {"x": X, "discount": GATES, "dim": -1, "reverse": True, "dones": ~MASK},
    gradops.gae: {"rewards": X, "values": Y, "next_values": Z, "terminated": ~MASK, "truncated": Z > 1}
    | {"dim": -1, "gamma": GATES, "lam": 1 - GATES, "differentiable": True},
    gradops.soft_histogram: {"x": X, **_NODES, "weight": GATES, "dim": -1},
    gradops.histogram_loss: {"positive": X, "negative": Y, **_NODES},
    gradops.embedding_histogram_loss: _EMBEDDINGS,
    # On a GPU a stray index ends the process unless there is a fill, so these indices must stay in range.
    gradops.gather: {"x": X, "index": MASK * 3, "dim": 1, "batch_dims": 1, "fill_value": 1},
    gradops.select: {"x": X, "index": LENGTHS - 1, "fill_value": 1},
    gradops.soft_dtw: _DTW,
    gradops.soft_dtw_divergence: _DTW,
    gradops.soft_dtw_alignment: _DTW,
    gradops.soft_dtw_pairwise: {**_DTW, "divergence": False},
    gradops.soft_dtw_from_cost: {"cost": _draw.uniform(3, 4, 5, high=3), **_PATHS},
}
WRAPPERS = {
    gradops.nn.HistogramLoss: _EMBEDDINGS,
    gradops.nn.MaskedSoftmax: _SOFTMAX,
    gradops.nn.SoftDTWLoss: {**_DTW, "divergence": True, "reduction": "none"},
    gradops.nn.SpearmanLoss: {**_SPEARMAN, "reduction": "none"},
    gpucodeforces.ModelNew: {"pos": X, "neg": Y, "num_bins": 3, "min_val": -1.75, "max_val": 2.5},
    soft_dtw_cuda.SoftDTW: {"X": SERIES, "Y": OTHER_SERIES, "use_cuda": False, "gamma": 0.5}
    | {"normalize": True, "bandwidth": 2.0, "dist_func": None},
    tcop.MaskedSoftmax.apply: {"input": X.view(3, 1, 1, 4), "mask": LENGTHS.view(3, 1), "scale": 0.5},
    torch_discounted_cumsum.discounted_cumsum_left: {"input": X, "gamma": GATES[:, 0]},
    torch_discounted_cumsum.discounted_cumsum_right: {"input": X, "gamma": GATES[:, 0]},
    torch_discounted_cumsum_nd.discounted_cumsum: {"x": X, "dim": -1, "gamma": 2.0},
    torchsort.soft_rank: _TORCHSORT,
    torchsort.soft_sort: _TORCHSORT,
}
CALLS = FUNCTIONS | WRAPPERS

_NUMBER = {"bool", "int", "float"}
_REALS = {"bool tensor", "int tensor", "float tensor"}
_INTEGERS = {"int", "int sequence", "int tensor"}
_SEQUENCES = {"bool sequence", "int sequence", "float sequence"}
# The forms that a parameter may take, beside a default of None. All others must be refused.
_FORMS = {
    "x y X Y prediction target rewards values next_values initial weight cost input": _REALS,
    "positive negative pos neg embeddings": _REALS,
    "strength regularization_strength scale gates discount lam q k": _NUMBER | _REALS,
    "dones terminated truncated": _REALS | {"complex tensor", "float8 tensor"},
    "mask": {"bool tensor", "int tensor"},
    "lengths x_lengths y_lengths index": _INTEGERS,
    "labels": _REALS | _INTEGERS,
    "low high min_val max_val gamma bandwidth fill_value": _NUMBER,
    "dim batch_dims bins num_bins band": {"int"},
    "descending increasing causal reverse differentiable divergence keepdim": _NUMBER,
    "regularization metric reduction dist_func": set(),
}
_FURTHER_FORMS = {
    (gradops.gae, "gamma"): _REALS,
    (gradops.soft_topk_mask, "k"): {"float8 tensor"},
    (gradops.gather, "x"): {"complex tensor", "float8 tensor"},
    (gradops.select, "x"): {"complex tensor", "float8 tensor"},
    (tcop.MaskedSoftmax.apply, "mask"): _INTEGERS,
    (torch_discounted_cumsum.discounted_cumsum_left, "gamma"): _REALS | _SEQUENCES,
    (torch_discounted_cumsum.discounted_cumsum_right, "gamma"): _REALS | _SEQUENCES,
}


def forms_of(public, name):
    (forms,) = [forms for names, forms in _FORMS.items() if name in names.split()]
    optional = {"None"} if parameters_of(public)[name].default is None else set()
    return forms | optional | _FURTHER_FORMS.get((public, name), set())


def parameters_of(public):
    """For a module, those of its constructor and of its `forward`."""
    parameters = dict(inspect.signature(public).parameters)
    if inspect.isclass(public):
        parameters |= list(inspect.signature(public.forward).parameters.items())[1:]
    return parameters


def call(public, arguments):
    """The results, as a tuple."""
    if inspect.isclass(public):
        options = {name: arguments[name] for name in inspect.signature(public).parameters.keys() & arguments}
        public, arguments = public(**options), {name: arguments[name] for name in arguments.keys() - options}
    results = public(**arguments)
    return results if isinstance(results, tuple) else (results,)


def name_of(public):
    name = public.__qualname__
    return f"{public.__module__.split('.')[-1]}.{name}" if public in WRAPPERS else name
