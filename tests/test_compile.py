"""torch.compile, torch.export, meta tensors and torch's own operator checks."""

from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import gradops
from gradops.kit.cases import Draw
from gradops.kit.operator import declared_cases
from gradops.testing.compare import differentiable, run_with_gradients

SMALL = [sample for sample in declared_cases("SAMPLES") if not sample.large]
each_sample = pytest.mark.parametrize("sample", SMALL, ids=lambda sample: sample.name)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@each_sample
@pytest.mark.parametrize("dynamic", [False, True])
def test_full_graph(sample, device, dynamic):
    inputs = sample.inputs(Draw(device))
    compiled = torch.compile(sample.function, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    torch.testing.assert_close(
        run_with_gradients(compiled, inputs), run_with_gradients(sample.function, inputs)
    )


@pytest.mark.parametrize("dim", [0, 1, 2, -2])
def test_dim_as_an_argument_of_the_compiled_function(dim):
    def function(x, lengths, dim):
        logs = gradops.masked_log_softmax(x, lengths=lengths, scale=x.sum(dim, keepdim=True), dim=dim)
        states = gradops.linear_scan(x / 9, logs.exp(), dim, initial=lengths / 2)
        return gradops.gae(states, x, x, x > 1, dim=dim, differentiable=True)[0]

    x = Draw("cpu").normal(2, 3, 4)
    inputs = x, (x > 0).sum(dim)
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    torch.testing.assert_close(
        *[run_with_gradients(partial(each, dim=dim), inputs) for each in (compiled, function)]
    )


@each_sample
def test_forward_mode_inside_a_compiled_function(sample):
    x, *others = sample.inputs(Draw("cpu"))

    def tangent(x):
        return torch.func.jvp(lambda x: sample.function(x, *others).sum() + x.sum(), (x,), (x.cos(),))[1]

    torch.testing.assert_close(torch.compile(tangent, fullgraph=True, backend="aot_eager")(x), tangent(x))


def every_family(x, ids):
    ranked = gradops.soft_rank(x, strength=0.1) + gradops.soft_sort(x, regularization="kl")
    weights = gradops.masked_softmax(gradops.discounted_cumsum(ranked, 0.5), causal=True, scale=0.1)
    overlap = gradops.embedding_histogram_loss(x.T, x[0] > 0, bins=5)
    return overlap + gradops.soft_histogram(gradops.gather(weights, ids), 5, 0.0, 1.0, dim=-1)


def test_inductor_compiles_once_for_all_lengths(device):
    compiled, draw = torch.compile(every_family, fullgraph=True, dynamic=True), Draw(device)
    for length, stance in (9, "default"), (21, "fail_on_recompile"), (300, "fail_on_recompile"):
        inputs = draw.normal(4, length), draw.integers(6, high=4)
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(
                run_with_gradients(compiled, inputs), run_with_gradients(every_family, inputs)
            )


@each_sample
def test_export(sample):
    class Model(torch.nn.Module):
        def forward(self, *inputs):
            return sample.function(*inputs)

    program = torch.export.export(Model(), tuple(sample.inputs(Draw("cpu"))))
    others = sample.inputs(Draw("cpu", seed=1))
    torch.testing.assert_close(program.module()(*others), sample.function(*others))


def test_an_exported_graph_holds_the_operator_alone():
    program = torch.export.export(gradops.nn.MaskedSoftmax(), (torch.zeros(2, 3),)).run_decompositions()
    assert {node.target.namespace for node in program.graph.nodes if node.op == "call_function"} == {
        "gradops"
    }


def test_export_does_not_keep_the_strides_of_its_example():
    class Model(torch.nn.Module):
        def forward(self, x, mask):
            return gradops.masked_softmax(x, mask)

    x, mask = torch.zeros(2, 3), torch.tensor([[1, 1, 0], [1, 0, 0]])
    program = torch.export.export(Model(), (x, mask[:1].expand(2, 3)))
    assert program.module()(x, mask).tolist() == [[0.5, 0.5, 0], [1, 0, 0]]


@each_sample
def test_meta_tensors(sample):
    inputs = sample.inputs(Draw("cpu", torch.float16))
    real, meta = sample.function(*inputs), sample.function(*[each.to("meta") for each in inputs])
    assert (meta.device.type, meta.shape, meta.dtype, meta.stride()) == (
        "meta",
        real.shape,
        real.dtype,
        real.stride(),
    )


@each_sample
def test_opcheck(sample, device):
    calls = {}

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op.namespace == "gradops":
                calls[op] = args
            return op(*args, **kwargs or {})

    with Recorder():
        run_with_gradients(sample.function, sample.inputs(Draw(device)))
    assert calls
    for op, args in calls.items():
        args = [differentiable([arg])[0] if isinstance(arg, torch.Tensor) else arg for arg in args]
        torch.library.opcheck(
            op, args, test_utils=("test_schema", "test_autograd_registration", "test_faketensor")
        )
