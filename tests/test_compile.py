"""torch.compile and torch.export, beyond what the checker tries on every sample."""

from functools import partial

import pytest
import torch

import gradops
from gradops.kit.cases import Draw
from gradops.testing.compare import run_with_gradients


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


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
