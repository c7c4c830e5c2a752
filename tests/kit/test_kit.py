"""Declaring an operator: its arguments, its steps, its redefinition, and a newcomer's mistakes."""

import contextlib
import copy

import numba
import numpy as np
import pytest
import torch
from support import assert_values, run_python
from support.steps import Spike
from torch import Tensor

import gradops
from gradops._core import cpu
from gradops._core.backends import Forcing
from gradops.kit import Index, Mask, Operator
from gradops.kit.cpu import filling_rows
from gradops.testing import check_operator


def moments(
    x: Tensor, weight: Tensor | None = None, mask: Mask | None = None, *, scale: float = 1.0
) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's weighted sum, sum of squares and count. The weight has no batch dimension."""
    kept = torch.ones_like(x, dtype=torch.bool) if mask is None else mask
    y = torch.where(kept, x if weight is None else x * weight, 0) * scale
    return y.sum(1), y.square().sum(1), kept.sum(1)


def moments_kernel(x, weight, mask, scale, first, second, count):
    for row in numba.prange(len(x)):
        total, squares, count[row] = 0.0, 0.0, 0
        for column in range(x.shape[1]):
            if mask is not None and not mask[row, column]:
                continue
            y = x[row, column] * scale
            if weight is not None:
                y *= weight[column]
            total, squares = total + y, squares + y * y
            count[row] += 1
        first[row], second[row] = total, squares


def moments_derivative(saved, of_first, of_second, of_count):
    weight = 1 if saved.weight is None else saved.weight
    by_y = (of_first[:, None] + 2 * of_second[:, None] * saved.x * weight * saved.scale) * saved.scale
    by_y = by_y if saved.mask is None else torch.where(saved.mask, by_y, 0)
    return {"x": by_y * weight, "weight": (by_y * saved.x).sum(0)}


def moments_rule(x, weight, mask, scale):
    if (weight is not None and weight.shape != x.shape[1:]) or (mask is not None and mask.shape != x.shape):
        raise ValueError("weight must have the shape of a row, and mask that of x")
    return x.new_empty(len(x)), x.new_empty(len(x)), x.new_empty(len(x), dtype=torch.int64)


def grown(steps):
    operator = Operator(moments)
    parts = (
        (operator.output, moments_rule),
        (operator.numba, moments_kernel),
        (operator.derivative, moments_derivative),
    )
    for add, part in parts[:steps]:
        add(part)
    return operator


@pytest.fixture(params=range(4), ids=["reference", "shape rule", "kernel", "derivative"], scope="module")
def operator(request):
    return grown(request.param)


def test_it_keeps_the_contract_after_each_step(operator):
    @operator.sample
    def everything(draw):
        return {"x": draw.normal(2, 4), "weight": draw.normal(4), "mask": draw.flags(2, 4), "scale": 0.3}

    @operator.sample
    def defaults(draw, rows=2):
        return draw.normal(rows, 3)

    passed = check_operator(operator, only="[rn]*", device="cpu").passed
    assert {"gradgradcheck", "vmap", "compile_dynamic", "export"} < {case.split("/")[2] for case in passed}


def test_keywords_and_defaults(operator):
    x = torch.tensor([[1.0, 2.0]])
    assert_values(torch.cat(operator(x)), [3, 5, 2])
    assert_values(torch.cat(operator(scale=2, mask=torch.tensor([[0, 1]]), x=x)), [4, 16, 1])


@pytest.mark.parametrize(
    ("x", "weight", "result"),
    [
        (torch.int64, torch.bool, torch.float32),
        (torch.int64, torch.float16, torch.float16),
        (torch.float16, torch.bfloat16, torch.float32),
        (torch.float32, torch.float64, torch.float64),
    ],
)
def test_promotion(operator, x, weight, result):
    total = operator(torch.tensor([[1, 2]]).to(x), torch.ones(2, dtype=weight))[0]
    assert (total.dtype, total.tolist()) == (result, [3])


def test_a_tensor_with_no_dimensions_does_not_widen():
    x, weight = torch.ones(1, 2, dtype=torch.float16), torch.tensor(2.0, dtype=torch.float64)
    assert grown(0)(x, weight)[0].dtype == torch.float16


def test_a_tensor_with_no_dimensions_keeps_its_digits_beside_half_precision():
    @Operator
    def leak(x: Tensor, decay: Tensor) -> Tensor:
        return x * (1 - decay)

    assert_values(leak(torch.ones(1, dtype=torch.bfloat16), torch.tensor(0.999)) * 1000, [1], 1e-2)


def test_forward_mode_refuses_what_the_shape_rule_does():
    x = torch.ones(2, 3)
    with pytest.raises(ValueError, match="weight must have the shape of a row"):
        torch.func.jvp(lambda x: grown(1)(x, torch.ones(1))[0], (x,), (x,))


def test_half_precision_is_rounded_once():
    @Operator
    def total(x: Tensor) -> Tensor:
        return sum(x)

    ones = torch.ones(300, dtype=torch.bfloat16)
    assert (sum(ones).item(), total(ones).item()) == (256, 300)


def test_autocast_leaves_the_reference_alone():
    @Operator
    def gram(x: Tensor) -> Tensor:
        return x @ x.T

    with torch.autocast("cpu"):
        assert gram(torch.tensor([[257.0]])).item() == 257**2


def test_an_index_stays_integer():
    @Operator
    def pick(x: Tensor, index: Index) -> Tensor:
        assert index.dtype == torch.int64
        return x[index]

    assert pick(torch.tensor([5, 7]), [1]).tolist() == [7.0]
    assert pick(torch.tensor([5, 7]), torch.tensor([1, 0], dtype=torch.uint8)).tolist() == [7.0, 5.0]
    with pytest.raises(TypeError, match="index must hold integers"):
        pick(torch.ones(2), torch.ones(1))


def test_an_unused_output_has_a_gradient_of_zeros():
    x = torch.tensor([[1.0, 2.0]], requires_grad=True)
    assert_values(torch.autograd.grad(grown(3)(x)[1], x)[0], [[2, 4]])


def test_vmap_over_nothing(operator):
    assert torch.vmap(operator)(torch.ones(0, 2, 3))[0].shape == (0, 2)


def test_outputs_beside_an_empty_first_one_come_from_the_reference():
    def with_last(x: Tensor, initial: Tensor) -> tuple[Tensor, Tensor]:
        return x.cumsum(0) + initial, x.sum(0) + initial

    operator = Operator(
        with_last, output=lambda *args: tuple(map(torch.empty_like, args)), cpu=lambda *args: 1 / 0
    )
    assert operator(torch.ones(0, 1), torch.tensor([3.0]))[1].tolist() == [3]


@pytest.mark.parametrize("steps", [0, 1])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_missing_kernel_cannot_be_forced(steps, compiled):
    torch.compiler.reset()
    operator = torch.compile(grown(steps), backend="aot_eager") if compiled else grown(steps)
    with gradops.backend("numba"), pytest.raises(RuntimeError, match="moments has no numba kernel"):
        operator(torch.ones(1, 2))


def test_a_shape_rule_hides_a_loop_from_the_compiler():
    def halving(x: Tensor) -> Tensor:
        while x.abs().max() > 1:
            x = x / 2
        return x

    compiled = torch.compile(Operator(halving, output=like), fullgraph=True, backend="aot_eager")
    assert compiled(torch.tensor([6.0, 1.0])).tolist() == [0.75, 0.125]


@pytest.mark.parametrize("route", ["eager", "offloaded", "compiled", "compiled with a late number"])
def test_without_a_derivative_the_references_autograd_function_serves(route):
    def fired(x: Tensor, threshold: float) -> Tensor:
        return Spike.apply(x - threshold)

    torch.compiler.reset()
    operator, x = Operator(fired, output=lambda x, threshold: like(x)), torch.tensor([1.0, 0.9, 1.3])
    if route.startswith("compiled"):
        operator = torch.compile(operator, fullgraph=True, backend="aot_eager")
    with torch.autograd.graph.save_on_cpu() if route == "offloaded" else contextlib.nullcontext():
        operator(x.requires_grad_(), torch.tensor(1.0) if "late" in route else 1.0).sum().backward()
    assert_values(x.grad, [1, 1 / 4, 1 / 16])


def test_it_is_copied_as_a_function_is(operator):
    assert copy.deepcopy(operator) is operator
    assert (operator.__name__, operator.__doc__) == ("moments", moments.__doc__)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda f, x: f(), TypeError, "moments is missing the argument 'x'"),
        (lambda f, x: f(x, x=x), TypeError, "two values for 'x'"),
        (lambda f, x: f(x, gain=2), TypeError, "an unexpected argument 'gain'"),
        (lambda f, x: f(x, None, None, 2.0), TypeError, "takes 3 positional arguments, got 4"),
        (lambda f, x: f([1.0]), TypeError, "x must be a tensor, got list"),
        (lambda f, x: f(None), TypeError, "x must be a tensor, got NoneType"),
        (lambda f, x: f(x * 1j), TypeError, "x must be float16.*complex64"),
        (lambda f, x: f(x, mask=x), TypeError, "mask must be bool or integer"),
        (lambda f, x: f(x, scale=x), TypeError, "scale must be a number, got Tensor"),
        (lambda f, x: f(x, x.to("meta")), ValueError, "weight must be on the input's device"),
    ],
)
def test_a_bad_call_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(grown(2), torch.ones(1, 2))


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("(x) -> Tensor", "parameter 'x' of f must be annotated .* got no annotation"),
        ("(x: Tensor, sizes: list[int]) -> Tensor", r"'sizes' of f must be annotated .* got list\[int\]"),
        ("(x: Tensor, y: Tensor | float) -> Tensor", "'y' of f must be annotated"),
        ("(x: Tensor, y: Tensor = None) -> Tensor", r"needs `\| None`"),
        ("(x: Tensor, *more: Tensor) -> Tensor", "must name each"),
        ("(x: Tensor, out: Tensor) -> Tensor", "'out' of f needs another name"),
        ("(scale: float, x: Tensor) -> Tensor", "first parameter of f must be a tensor"),
        ("(x: Tensor)", "f must be annotated as returning Tensor"),
        ("(x: Tensor) -> tuple[Tensor, ...]", "f must be annotated as returning Tensor"),
    ],
)
def test_a_bad_signature_is_refused(header, message):
    with pytest.raises(TypeError, match=message):
        exec(f"@Operator\ndef f{header}: ...", {"Operator": Operator, "Tensor": Tensor})


def double(x: Tensor) -> Tensor:
    return 2 * x


def like(x):
    return torch.empty_like(x)


MISTAKES = {
    r"needs a shape rule before a kernel: add it with @double\.output": {"output": None, "cpu": print},
    "needs a shape rule before a derivative": {"output": None, "derivative": print},
    r"shape rule of double must be a function of \(x\)": {"output": lambda x, y: x},
    "shape rule of double must return new tensors": {"output": lambda x: x},
    "must return new tensors on the input's device": {"output": lambda x: x.detach()[:]},
    "the name 'x' is taken": {"output": {"x": like}},
    "double has 0 outputs": {"by_products": {"extra": like}},
    r"shape rule of double must return 1 tensor, got \(int, int\)": {"output": lambda x: x.shape},
    r"numba kernel of double must be a function of \(x, out\)": {"cpu": lambda x: 2 * x},
    "must fill the outputs that it is given, and return nothing": {"cpu": lambda x, out: 2 * x},
    "must return a dict of gradients by name, got Tensor": {"derivative": lambda saved, grad: 2 * grad},
    "'y' was not saved; there are .*x": {"derivative": lambda saved, grad: {"x": saved.y}},
    r"gave gradients for \['y'\], but none for \['x'\]": {"derivative": lambda saved, grad: {"y": grad}},
}


@pytest.mark.parametrize(("message", "parts"), MISTAKES.items())
def test_a_mistaken_part_explains_itself(message, parts):
    with pytest.raises((TypeError, ValueError, AttributeError), match=message):
        Operator(double, **{"output": like} | parts)(torch.ones(2, 2, requires_grad=True)).sum().backward()


def test_mistaken_samples_explain_themselves():
    with pytest.raises(TypeError, match="must take a Draw and then only sizes with int defaults"):
        Operator(double).sample(lambda draw, rows: draw.normal(rows))
    with pytest.raises(TypeError, match=r"has the sizes \['rows'\], not \['row'\]"):
        Operator(double).benchmark(lambda draw, rows=2: draw.normal(rows), row=9)


def test_kernels_get_contiguous_outputs():
    strides = []
    operator = Operator(double, output=like, cpu=lambda x, out: strides.append(out.stride()))
    operator(torch.ones(2, 3).T)
    assert strides == [(2, 1)]


def returning(x, out):
    for _ in numba.prange(1):
        pass
    return x * 2


@pytest.mark.parametrize("route", ["serial", "parallel", "bounded"])
def test_a_numba_kernel_that_returns_is_refused(route, monkeypatch):
    monkeypatch.setattr(cpu, "CHECK_BOUNDS", route == "bounded")
    monkeypatch.setattr(cpu, "PARALLEL_WORK", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2 if route == "parallel" else 1)
    operator = Operator(double, output=like)
    operator.numba(returning)
    with pytest.raises(TypeError, match=r"returning must fill the outputs .* and return nothing"):
        operator(torch.ones(2))
    with pytest.raises(TypeError, match="return nothing"):
        cpu.Kernel(returning)(np.ones(2, np.float32), np.ones(2, np.float32), work=2)


@pytest.mark.parametrize(
    "body",
    ["out = 2 * x", "out = 0 * x\n out[:] = 2 * x", "if len(x): out = 2 * x", "for _ in x: out = 2 * x"],
)
@pytest.mark.parametrize("part", ["numba", "cpu", "gpu", "Kernel"])
def test_a_kernel_that_replaces_its_output_is_refused(part, body):
    exec(f"def kernel(x, out):\n {body}", names := {})
    operator = Operator(double, output=like)
    add = cpu.Kernel if part == "Kernel" else getattr(operator, part)
    with pytest.raises(TypeError, match=r"assigns to the name 'out'.*`out\[\.\.\.\] = `"):  # noqa: PT012
        add(names["kernel"])
        with Forcing("offline" if part == "gpu" else None):
            operator(torch.ones(2))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("part", ["numba", "cpu"])
def test_a_kernel_may_add_to_the_zeros_of_its_rule(part, dtype):
    def kernel(x, out):
        out = out.ravel()
        out += 2 * x.ravel()

    operator = Operator(double, output=lambda x: torch.zeros_like(x))
    getattr(operator, part)(kernel)
    for _ in range(3):  # later calls get used memory
        x = torch.arange(600).view(20, 30).T.to(dtype)
        assert torch.equal(operator(x), 2 * x)


def exponential(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.expm1(), x.exp()


def with_slope(**parts):
    def kernel(x, out, slope):
        for each, value in zip((out, slope), exponential(x), strict=True):
            if each is not None:
                each.view(-1).copy_(value.flatten())

    usual = {"by_products": {"slope": like}, "derivative": lambda saved, grad: {"x": grad * saved.slope}}
    return Operator(exponential, output=like, **usual | {"cpu": kernel} | parts)


@pytest.mark.parametrize("compiled", [False, True])
def test_by_products_are_contiguous(compiled):
    operator = with_slope(saves=lambda call: {"x": False})
    x = torch.arange(6.0).view(2, 3).T.requires_grad_()
    out, slope = (torch.compile(operator, fullgraph=True, backend="aot_eager") if compiled else operator)(x)
    assert slope.is_contiguous()
    assert not slope.requires_grad
    torch.testing.assert_close(torch.autograd.grad(out.sum(), x)[0], x.exp())


def test_second_derivatives_pass_through_a_by_product():
    operator, x = with_slope(), torch.tensor([0.5, 1.0], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: operator(x)[0], [x])
    twice = torch.func.jacrev(torch.func.jacrev(lambda x: operator(x)[0].sum()))
    torch.testing.assert_close(twice(x), x.exp().diag())


@pytest.mark.parametrize(
    ("rule", "message"),
    [(lambda x: x, "must return new tensors"), (lambda x: x.new_empty(3, 2), r"makes slope \(3, 2\)")],
)
def test_a_mistaken_by_product_explains_itself(rule, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        with_slope(by_products={"slope": rule}, cpu=None)(torch.ones(2, requires_grad=True))


def test_a_by_product_beside_an_empty_output_comes_from_the_reference():
    def counted(x: Tensor) -> tuple[Tensor, Tensor]:
        return 2 * x, x.sum() + 7

    operator = Operator(counted, output=like, by_products={"total": lambda x: x.new_empty(())})
    assert operator(torch.ones(0, requires_grad=True))[1].item() == 7


def test_outputs_that_a_rule_makes_of_one_tensor_stay_apart():
    operator = Operator(exponential, output=lambda x: (out := like(x), out[:]))
    assert_values(torch.cat(operator(torch.zeros(1))), [0, 1])


CELL = """
@Operator
def softmax(x: Tensor{parameter}) -> Tensor:
    return FACTOR * x

softmax.output(lambda x, *others: torch.empty_like(x))
softmax.derivative(lambda saved, grad: {{"x": FACTOR * grad}})

@softmax.numba
def kernel(x{parameter}, out=None):
    for i in numba.prange(len(x)):
        out[i] = FACTOR * x[i]
"""


def test_redefinition_in_a_notebook_under_a_built_in_name():
    names = {"Operator": Operator, "Tensor": Tensor, "torch": torch, "numba": numba, "__name__": "__main__"}
    exec("model = torch.compile(lambda x: softmax(x), fullgraph=True, backend='aot_eager')", names)
    for factor, parameter in (2, ""), (3, ""), (4, ", unused: int = 0"):
        names["FACTOR"] = factor
        exec(CELL.format(parameter=parameter), names)
        for function in names["softmax"], names["model"]:
            x = torch.ones(1, requires_grad=True)
            out = function(x)
            assert (out.item(), torch.autograd.grad(out, x)[0].item()) == (factor, factor)
    assert gradops.masked_softmax(torch.ones(2)).tolist() == [0.5, 0.5]


def test_a_compiled_function_notices_a_new_derivative():
    operator, x = Operator(double, output=like), torch.ones(1, requires_grad=True)
    compiled = torch.compile(lambda x: operator(x), fullgraph=True, backend="aot_eager")
    assert torch.autograd.grad(compiled(x), x)[0].item() == 2
    operator.derivative(lambda saved, grad: {"x": 5 * grad})
    assert torch.autograd.grad(compiled(x), x)[0].item() == 5


@pytest.mark.slow
def test_an_edited_script_uses_nothing_stale_from_disk(tmp_path):
    script = tmp_path / "script.py"
    for factor in 2, 30:
        script.write_text(
            "import numba, torch\nfrom torch import Tensor\nfrom gradops.kit import Operator\n"
            + f"FACTOR = {factor}\n"
            + CELL.format(parameter="")
            + "x = torch.ones(1, requires_grad=True)\n"
            + "out = torch.compile(lambda x: softmax(x))(x)\n"
            + "print(out.item(), torch.autograd.grad(out, x)[0].item())\n"
        )
        run = f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')"
        assert run_python(run) == [f"{factor}.0 {factor}.0"]
    assert list(tmp_path.rglob("*.nbc"))


PLAIN, FROM_A_GLOBAL = (
    "def factor(): return {}",
    "import os\nVALUE = int(os.environ['FACTOR'])\ndef factor(): return VALUE",
)


@pytest.mark.slow
@pytest.mark.parametrize("helper", [PLAIN, FROM_A_GLOBAL], ids=["another file", "a global"])
def test_what_an_unedited_script_reads_is_never_stale(tmp_path, helper):
    script = tmp_path / "script.py"
    script.write_text(
        "import numba, torch\nfrom torch import Tensor\nfrom gradops.kit import Operator\n"
        + "from helper import factor\ncompiled_factor = numba.njit(factor)\n"
        + CELL.format(parameter="")
        .replace("FACTOR * x[i]", "compiled_factor() * x[i]")
        .replace("FACTOR", "factor()")
        + "print(softmax(torch.ones(1)).item(), softmax._runner.op)\n"
    )
    run = f"""
        import runpy, sys
        sys.path.append({str(tmp_path)!r})
        runpy.run_path({str(script)!r}, run_name="__main__")
    """
    names = []
    for factor in 2, 30, 30:
        (tmp_path / "helper.py").write_text(helper.format(factor))
        value, name = run_python(run, FACTOR=str(factor))[0].split()
        assert float(value) == factor
        names.append(name)
    # torch.compile's disk cache goes by these names.
    assert names[0] != names[1]
    assert (names[1] == names[2]) == (helper == PLAIN)
    assert len(list(tmp_path.rglob("*.nbc"))) == 2


def test_a_kernel_keeps_its_closure_and_defaults():
    def times(factor):
        operator = Operator(double, output=like)

        @operator.numba
        def kernel(x, out, offset=10):
            out[:] = factor * x + offset

        return operator

    assert [times(factor)(torch.ones(1)).item() for factor in (2, 3)] == [12, 13]


def test_a_tangent_rule_puts_forward_mode_on_the_kernel_at_every_level():
    def growth(x: torch.Tensor, rate: float) -> torch.Tensor:
        raise AssertionError("the reference ran")

    def kernel(x, rate, out):
        out.copy_((rate * x.detach()).exp())

    op = gradops.kit.Operator(
        growth,
        output=gradops.kit.like_first,
        cpu=kernel,
        derivative=lambda saved, grad: {"x": saved.rate * saved.out * grad},
        tangent=lambda saved, tangents: saved.rate * saved.out * tangents["x"],
    )
    x, func = torch.tensor([0.5, -1.0], dtype=torch.float64), torch.func
    for outer in func.jacfwd, func.jacrev:
        for inner in func.jacfwd, func.jacrev:
            torch.testing.assert_close(
                outer(inner(lambda x: op(x, 3.0).sum()))(x), (9 * (3 * x).exp()).diag()
            )


def test_an_output_with_empty_rows_can_be_filled():
    with filling_rows(torch.empty(2, 0, 3), -2) as rows:
        assert rows.shape == (6, 0)
