"""The drop-in against what torch_scatter 2.1.2 gave, and where it is meant to differ."""

import runpy
from functools import partial
from pathlib import Path

import pytest
import torch
from support import INF, assert_values, gradient

from gradops.compat import torch_scatter
from gradops.compat.torch_scatter.rows import by_index

WRITER = runpy.run_path(str(Path(__file__).with_name("torch_scatter_results") / "write.py"))
RECORDED = list(zip(WRITER["CALLS"], torch.load(WRITER["RESULTS"]), strict=True))


@pytest.mark.parametrize("name", torch_scatter.__all__)
def test_it_gives_what_torch_scatter_gave(on, name):
    calls = [(call, results) for call, results in RECORDED if call[0] == name]
    assert calls
    for call, results in calls[:: 5 if on.interpreted else 1]:
        ours = WRITER["outcome"](torch_scatter, *call, on.device)
        for place, (found, theirs) in enumerate(zip(ours, results, strict=True)):
            expected = theirs[2]
            if name == "scatter_std" and place:  # its gradient is NaN where the deviation is 0
                expected = [0 if each != each else each for each in expected]
            assert found[:2] == theirs[:2], call
            assert found[2] == pytest.approx(expected, rel=1e-9, abs=1e-9), call


def test_a_factor_of_zero_gets_its_gradient(device):
    x, index = torch.tensor([0.0, 2, 3], device=device), torch.zeros(3, dtype=torch.int64, device=device)
    assert_values(gradient(lambda x: torch_scatter.scatter_mul(x, index), x, [1]), [6, 0, 0])


def test_a_softmax_of_dropped_entries_is_zero(device):
    x, index = torch.tensor([-INF, -INF, 1], device=device), torch.tensor([0, 0, 1], device=device)
    assert_values(torch_scatter.scatter_softmax(x, index), [0, 0, 1])


def test_logsumexp_leaves_out_alone_where_nothing_arrives(device):
    x, index = torch.tensor([0.0, -INF], device=device), torch.tensor([0, 2], device=device)

    def accumulated(x):
        return torch_scatter.scatter_logsumexp(x, index, out=torch.tensor([0, 5, -INF], device=device))

    assert_values(accumulated(x), [0.6931472, 5, 0])
    assert_values(gradient(accumulated, x, [1, 1, 1]), [0.5, 0])


@pytest.mark.parametrize("reduce", ["sum", "mul", "mean", "max"])
def test_gradients_reach_what_out_held(device, reduce):
    index = torch.tensor([0, 0, 2], device=device)
    x, held = (
        torch.tensor(each, dtype=torch.float64, device=device, requires_grad=True)
        for each in ([1, 2, 3], [4, 5, -1])
    )

    def function(x, held):
        out = held.clone()
        assert torch_scatter.scatter(x, index, out=out, reduce=reduce) is out
        return out

    torch.autograd.gradcheck(function, (x, held))


@pytest.mark.parametrize(
    "function", [torch_scatter.scatter_softmax, torch_scatter.scatter_log_softmax, torch_scatter.scatter_mean]
)
def test_a_result_may_be_changed_in_place(function):
    x, index = torch.tensor([1.0, 2, 4]), torch.tensor([1, 0, 1])
    call = partial(function, index=index, dim_size=index.max() + 2)
    torch.testing.assert_close(gradient(lambda x: call(x).mul_(2), x, x), gradient(call, x, 2 * x))


def test_an_expanded_index_is_sorted_once():
    x = torch.ones(5, 64)
    assert by_index(x, torch.arange(5)[:, None].expand_as(x), 0, None, None).segments.ids.shape == (5,)


@pytest.mark.parametrize(
    ("error", "message", "changes"),
    [
        (ValueError, r"out must have shape \(2, 3\)", {"out": torch.zeros(1, 3)}),
        (TypeError, "out must have the type of src", {"out": torch.zeros(2, 3).double()}),
        (TypeError, "out must be a tensor", {"out": 3}),
        (ValueError, r"index must have shape \(2,\) for dim=0", {"dim": 0}),
        (IndexError, "index must be from 0 to dim_size - 1 = 0, got 1", {"dim_size": 1, "reduce": "mul"}),
    ],
)
def test_refusals(error, message, changes):
    with pytest.raises(error, match=message):
        torch_scatter.scatter(torch.ones(2, 3), torch.tensor([0, 1, 0]), **changes)


@pytest.mark.parametrize("indptr", [[0, 2, 1], [-1, 2], [0, 4]], ids=str)
def test_offsets_must_lie_in_order_inside_src(indptr):
    with pytest.raises(ValueError, match="indptr must never fall, from 0 to the length of src"):
        torch_scatter.segment_csr(torch.ones(3), torch.tensor(indptr))


@pytest.mark.parametrize("name", ["scatter_mean", "scatter_max", "scatter_std", "scatter_softmax"])
def test_it_compiles(name):
    torch.compiler.reset()
    function, x, index = (
        getattr(torch_scatter, name),
        torch.arange(8.0).view(4, 2).sin(),
        torch.tensor([1, 0, 1, 1]),
    )
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    torch.testing.assert_close(compiled(x, index, 0, dim_size=3), function(x, index, 0, dim_size=3))
