"""Calls that the drop-in must answer as torch_scatter does. Run this with that package to record its answers.

It builds from PyPI in a few minutes: `pip install --no-build-isolation torch_scatter==2.1.2`.
"""

from itertools import product
from pathlib import Path

import torch

RESULTS = Path(__file__).with_name("results.pt")
# The shapes of src and of the index, and the dimension.
LAYOUTS = [
    ((7,), (7,), 0),
    ((7, 2), (7,), 0),
    ((2, 7), (7,), -1),
    ((7, 2), (7, 2), 0),
    ((2, 7, 3), (2, 7), 1),
    ((2, 7, 3), (1, 7, 3), -2),
    ((2, 7), (2, 1), 1),
    ((0, 2), (0,), 0),
]


def patterned(shape, count, step):
    """Whole numbers below `count`, in no order."""
    return (torch.arange(torch.Size(shape).numel()) ** 2 * step % 17 % count).reshape(shape)


def values(shape, dtype, step=3):
    """They tie, and none is 0, where torch_scatter's product has a wrong gradient."""
    return (patterned(shape, 5, step) * 2 - 5).to(dtype)


def scatter_calls():
    names = ["sum", "add", "mul", "mean", "min", "max", "std", "logsumexp", "softmax", "log_softmax"]
    for name, (shape, index_shape, dim), dtype in product(names, LAYOUTS, [torch.float64, torch.int32]):
        # Its counts are wrong for an index that broadcasts along dim. With no entries, its product is 0.
        is_wrong = (name in ("mean", "std") and index_shape == (2, 1)) or (name == "mul" and 0 in shape)
        if is_wrong or (name in names[6:] and (0 in shape or dtype == torch.int32)):
            continue
        arguments = {"src": values(shape, dtype), "index": patterned(index_shape, 3, 5) * 2, "dim": dim}
        yield f"scatter_{name}", arguments
        yield f"scatter_{name}", arguments | {"dim_size": 6}
        if "softmax" not in name and name != "logsumexp":
            out = values(
                [6 if each == dim % len(shape) else size for each, size in enumerate(shape)], dtype, 7
            )
            yield f"scatter_{name}", arguments | {"out": out.abs() if name == "std" else out}


def other_calls():
    index, odd = (
        torch.tensor([0, 0, 1, 1, 2, 2]),
        torch.tensor([torch.nan, 1, -torch.inf, -torch.inf, torch.inf, 0]),
    )
    yield from ((f"scatter_{name}", {"src": odd, "index": index}) for name in ("min", "max"))
    yield "scatter_std", {"src": values((6,), torch.float64), "index": index % 2, "unbiased": False}
    yield "scatter_logsumexp", {"src": odd[1:4], "index": index[1:4], "dim_size": 3}
    yield (
        "scatter_logsumexp",
        {"src": values((6,), torch.float64), "index": index, "out": values((3,), torch.float64)},
    )
    for reduce, dtype in product(["sum", "add", "mean", "min", "max"], [torch.float64, torch.int32]):
        src = values((2, 7, 3), dtype)
        yield "scatter", {"src": src, "index": index[1:4], "reduce": reduce}
        # Its backward passes cannot broadcast an index, nor pass over entries. Integers have none.
        shared, partial = (2, [0, 4, 4, 7]) if dtype.is_floating_point else (1, [1, 4, 4, 6])
        for ids in [0, 2], [[0, 0, 1, 1, 1, 3, 3]] * shared, [[0, 0, 1, 1, 1, 3, 3], [0, 2, 2, 2, 2, 2, 3]]:
            arguments = {"src": src, "index": torch.tensor(ids), "reduce": reduce}
            yield "segment_coo", arguments
            yield "segment_coo", arguments | {"dim_size": 5}
        yield "segment_coo", arguments | {"out": values((2, 5, 3), dtype, 7)}
        for offsets in [0, 2, 2], [partial] * shared, [[0, 1, 5, 7], [0, 0, 4, 7]]:
            yield "segment_csr", {"src": src, "indptr": torch.tensor(offsets), "reduce": reduce}
        yield (
            "segment_csr",
            {"src": src, "indptr": torch.tensor(offsets), "reduce": reduce, "out": values((2, 3, 3), dtype)},
        )


CALLS = [*scatter_calls(), *other_calls()]


def outcome(package, name, arguments, device="cpu"):
    """The results, then `out` if there is one, and otherwise the gradient of a float src."""
    arguments = {
        key: each.to(device, copy=True) if torch.is_tensor(each) else each for key, each in arguments.items()
    }
    src = arguments["src"].requires_grad_(arguments["src"].is_floating_point() and "out" not in arguments)
    result = getattr(package, name)(**arguments)
    found = [*result] if isinstance(result, tuple) else [result]
    if "out" in arguments:
        found.append(arguments["out"])
    elif src.requires_grad and src.numel():
        found += torch.autograd.grad(found[0], src, values(found[0].shape, src.dtype, 11).to(device))
    return [(str(each.dtype), list(each.shape), each.flatten().tolist()) for each in found]


if __name__ == "__main__":
    import torch_scatter

    torch.save([outcome(torch_scatter, *call) for call in CALLS], RESULTS)
