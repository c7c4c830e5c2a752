"""torch.compile and torch.export, beyond what the checker tries on every sample."""

from functools import partial

import pytest
import torch
from support.records import for_every_function, usual

import gradops
from gradops._core.cases import Draw
from gradops.testing.compare import run_with_gradients


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.mark.slow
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


def assert_same_step(compiled, sample, draw):
    inputs = sample.inputs(draw)
    torch.testing.assert_close(*[run_with_gradients(each, inputs) for each in (compiled, sample.function)])


@pytest.mark.slow
@for_every_function
def test_inductor_compiles_a_full_graph(device, info):
    compiled = torch.compile(usual(info).function, fullgraph=True, dynamic=False)
    assert_same_step(compiled, usual(info), Draw(device))


@pytest.mark.slow
@for_every_function
def test_inductor_compiles_once_for_all_sizes(device, info):
    compiled, draw = torch.compile(usual(info).function, fullgraph=True, dynamic=True), Draw(device)
    assert_same_step(compiled, usual(info), draw)
    with torch.compiler.set_stance("fail_on_recompile"):
        for items, length in (4, 14), (6, 37):
            assert_same_step(compiled, usual(info, items, length), draw)


@pytest.mark.slow
@for_every_function
def test_inductor_replays_cuda_graphs(gpu, info):
    compiled = torch.compile(usual(info).function, fullgraph=True, dynamic=False, mode="reduce-overhead")
    with torch._inductor.config.patch({"triton.cudagraph_or_error": True}):
        for seed in range(4):  # it warms up, records, and then replays
            torch.compiler.cudagraph_mark_step_begin()
            assert_same_step(compiled, usual(info), Draw(gpu, seed=seed))


@for_every_function
def test_a_saved_program_takes_other_sizes(device, info, tmp_path):
    small, larger = usual(info), usual(info, 6, 37)

    class Model(torch.nn.Module):
        def forward(self, *inputs):
            return small.function(*inputs)

    example, others = (tuple(each.inputs(Draw(device))) for each in (small, larger))
    varying = tuple(
        {dim: torch.export.Dim.DYNAMIC for dim in range(one.ndim) if one.shape[dim] != other.shape[dim]}
        for one, other in zip(example, others, strict=True)
    )
    torch.export.save(torch.export.export(Model(), example, dynamic_shapes=[varying]), tmp_path / "model.pt2")
    assert_same_step(torch.export.load(tmp_path / "model.pt2").module(), larger, Draw(device))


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
