"""Taking DTensors costs those who have none nothing: the public functions stay ordinary functions."""

import pickle

import pytest
import torch
from support import needs_torchscript, run_python

import gradops

WRAPPED = [name for name in gradops.__all__ if hasattr(getattr(gradops, name), "__wrapped__")]


@pytest.mark.parametrize("name", WRAPPED)
def test_a_wrapper_pickles_and_refuses_as_its_function_does(name):
    function = getattr(gradops, name)
    assert pickle.loads(pickle.dumps(function)) is function
    with pytest.raises(TypeError, match=rf"^{name}\(\) missing"):
        function()


@pytest.mark.parametrize("rules", [{}, {"x": "b", "misspelt": "b"}])
def test_rules_must_name_parameters(rules):
    with pytest.raises(TypeError, match=r"must name the tensors among \('x', 'y'\)"):
        gradops.kit.shardable(**rules, out="b")(lambda x, y: x + y)


@pytest.mark.parametrize("rule", [0, None, "rows", (gradops.kit.rows, gradops.kit.rows)])
def test_what_is_no_rule_is_refused(rule):
    with pytest.raises(TypeError, match="out needs one rule"):
        gradops.kit.shardable(x="b", out=rule)(lambda x, dim: x.cummax(dim))


def test_rows_does_not_guess_the_dimension():
    with pytest.raises(TypeError, match="rows, the rule for x, needs a parameter named dim"):
        gradops.kit.shardable(x=gradops.kit.rows, out="b")(lambda x, axis: x.cumsum(axis))


@needs_torchscript
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_functions_of_one_name_are_traced_apart():
    def scaling(factor):
        @gradops.kit.shardable(x="b", out="b")
        def soft_rank(x):
            return factor * x

        return soft_rank

    x, functions = torch.tensor([5.0, 7.0]), (scaling(2), scaling(3), gradops.soft_rank)
    traces = [torch.jit.trace(lambda x, function=each: function(x), x) for each in functions]
    assert [trace(x).tolist() for trace in traces] == [[10, 14], [15, 21], gradops.soft_rank(x).tolist()]


def test_each_function_has_its_own_recompile_limit():
    torch.compiler.reset()
    x = torch.tensor([3.0, 1.0, 2.0])
    with torch._dynamo.config.patch(recompile_limit=1):
        for function in gradops.soft_rank, gradops.soft_sort, gradops.masked_softmax:
            assert torch.equal(torch.compile(function, fullgraph=True, backend="eager")(x), function(x))


def test_dtensor_is_not_imported_and_importing_it_compiles_nothing_again():
    script = """
        import sys, torch, gradops
        x = torch.ones(3)
        gradops.discounted_cumsum(x, 0.5)
        print("torch.distributed.tensor" in sys.modules, "gradops._core.distributed.dtensor" in sys.modules)
        compiled = torch.compile(gradops.discounted_cumsum, fullgraph=True, backend="eager")
        compiled(x, 0.5)
        import gradops._core.distributed.dtensor
        with torch.compiler.set_stance("fail_on_recompile"):
            print(compiled(x, 0.5).tolist())
    """
    assert run_python(script) == ["False False", "[1.0, 1.5, 1.75]"]


def test_a_torch_without_distributed():
    script = """
        import sys, types, torch
        bare = types.ModuleType("torch.distributed")
        bare.is_available = lambda: False
        torch.distributed = sys.modules["torch.distributed"] = bare
        import gradops
        print(gradops.histogram_loss(torch.tensor([0.9, 0.0]), torch.tensor([0.5])).item())
        try:
            gradops.histogram_loss(torch.ones(1), torch.ones(1), group=0)
        except TypeError as error:
            print(error)
    """
    assert run_python(script) == ["0.5", "group must be a torch.distributed.ProcessGroup or None, got int"]
