"""Wrote the files beside it, with release 0.1.0 on Python 3.11 and torch 2.11, the oldest that it supports:

    mkdir release && git archive 8e8ee3e src | tar -x -C release
    PYTHONPATH=release/src python tests/contract/stored/write.py

They stand for what users have kept, so never write them again with later code. test_stored.py reads them,
and shares the helpers here.
"""

import functools
import hashlib
import io
import marshal
import zipfile
from pathlib import Path

import torch

import gradops
from gradops import nn

FOLDER = Path(__file__).parent

# Each module's class, its options, and the names of its inputs.
MODULES = {
    "histogram": (nn.HistogramLoss, {"bins": 11}, ["x", "labels"]),
    "softmax": (nn.MaskedSoftmax, {"dim": 0, "scale": torch.tensor(0.5)}, ["x", "mask"]),
    "learned softmax": (nn.MaskedSoftmax, {"scale": torch.nn.Parameter(torch.tensor(0.5))}, ["x", "mask"]),
    "divergence": (nn.SoftDTWLoss, {}, ["a", "b"]),
    "dtw": (nn.SoftDTWLoss, {"gamma": 0.5, "band": 2, "divergence": False, "reduction": "none"}, ["a", "b"]),
    "hard spearman": (nn.SpearmanLoss, {"strength": 0.0, "reduction": "none"}, ["x", "y"]),
    "spearman": (nn.SpearmanLoss, {}, ["x", "y", "mask"]),
    "kl spearman": (nn.SpearmanLoss, {"regularization": "kl"}, ["x", "y"]),
    "learned spearman": (nn.SpearmanLoss, {"strength": torch.nn.Parameter(torch.tensor(2.0))}, ["x", "y"]),
}


class EveryFunction(torch.nn.Module):
    def forward(self, x, y, a, b, mask, labels):
        index = labels.flip(0)
        return {
            "discounted_cumsum": gradops.discounted_cumsum(x, 0.9, dones=~mask),
            "embedding_histogram_loss": gradops.embedding_histogram_loss(x, labels, bins=11),
            "gae": torch.stack(gradops.gae(x, y, x * y, ~mask, dim=1, differentiable=True)),
            "gather": gradops.gather(x, index),
            "histogram_loss": gradops.histogram_loss(x, y, bins=11),
            "isotonic_regression": gradops.isotonic_regression(x, weight=y.exp()),
            "linear_scan": gradops.linear_scan(y, x, reverse=True),
            "masked_log_softmax": gradops.masked_log_softmax(x, mask, fill_value=-9.0),
            "masked_softmax": gradops.masked_softmax(x, lengths=labels + 3, scale=0.5),
            "select": gradops.select(x, index),
            "soft_dtw": gradops.soft_dtw(a, b, gamma=0.5, band=2),
            "soft_dtw_alignment": gradops.soft_dtw_alignment(a, b),
            "soft_dtw_divergence": gradops.soft_dtw_divergence(a, b),
            "soft_dtw_from_cost": gradops.soft_dtw_from_cost(a.square()),
            "soft_dtw_pairwise": gradops.soft_dtw_pairwise(a, b),
            "soft_histogram": gradops.soft_histogram(x, 5, -1.0, 1.0, weight=y),
            "soft_quantile": gradops.soft_quantile(x, 0.3, strength=2.0),
            "soft_rank": gradops.soft_rank(x, mask=mask),
            "soft_sort": gradops.soft_sort(3 * x),
            "soft_topk_mask": gradops.soft_topk_mask(x, 2),
            "spearman": gradops.spearman(x, y),
        }


class UsersOperator(torch.nn.Module):
    def forward(self, x):
        return {"stored_wave": users_operator()(x)}


def _users_code():
    """An operator's name in `torch.ops` depends on its file's name, so that is kept free of any folder."""
    return compile((FOLDER / "users_operator.py.txt").read_text(), "users_operator.py", "exec")


def users_bytecode():
    """It depends on the bytecode too, which differs between versions of Python."""
    return hashlib.sha256(marshal.dumps(_users_code(), 2)).hexdigest()


@functools.cache
def users_operator():
    names = {"__name__": "users_operator"}
    exec(_users_code(), names)
    return names["stored_wave"]


def outcome(result, leaves):
    """The result, and then the gradients of an unevenly weighted sum of it."""
    weights = torch.arange(1.0, result.numel() + 1, dtype=result.dtype).sqrt().view_as(result)
    gradients = torch.autograd.grad(result, leaves, weights, retain_graph=True, materialize_grads=True)
    return [result.detach(), *gradients]


def program_outcomes(program, inputs):
    leaves = [each for each in inputs if each.requires_grad]
    return {name: outcome(result, leaves) for name, result in program(*inputs).items()}


def module_outcome(name, module, inputs):
    own = [inputs[each] for each in MODULES[name][2]]
    return outcome(module(*own), [each for each in (*own, *module.parameters()) if each.requires_grad])


def save_program(module, inputs, name):
    """Without the stack traces, which hold paths, and compressed."""
    program, plain = torch.export.export(module, tuple(inputs)), io.BytesIO()
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    torch.export.save(program, plain)
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(FOLDER / name, "w", zipfile.ZIP_DEFLATED) as copy:
        for each in source.namelist():
            copy.writestr(each, source.read(each))


def main():
    torch.manual_seed(0)
    shapes = {"x": (4, 6), "y": (4, 6), "a": (2, 5, 3), "b": (2, 4, 3)}
    inputs = {
        name: torch.randn(shape, dtype=torch.float64, requires_grad=True) for name, shape in shapes.items()
    }
    inputs |= {"mask": torch.arange(24).view(4, 6) % 5 != 1, "labels": torch.tensor([0, 1, 0, 1])}
    modules = {name: kind(**options) for name, (kind, options, _) in MODULES.items()}
    primitives = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("gradops::")]

    save_program(EveryFunction(), inputs.values(), "every_function.pt2")
    save_program(UsersOperator(), [inputs["x"]], "users_operator.pt2")
    torch.save(modules, FOLDER / "modules.pt")
    torch.save({name: module.state_dict() for name, module in modules.items()}, FOLDER / "states.pt")
    expected = {
        "inputs": inputs,
        "functions": program_outcomes(EveryFunction(), inputs.values()),
        "user's": program_outcomes(UsersOperator(), [inputs["x"]]),
        "user's bytecode": users_bytecode(),
        "modules": {name: module_outcome(name, module, inputs) for name, module in modules.items()},
        "schemas": sorted(str(torch._C._get_schema(name, "")) for name in primitives),
    }
    torch.save(expected, FOLDER / "expected.pt")


if __name__ == "__main__":
    main()
