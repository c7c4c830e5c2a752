"""The checker can fail: each fault planted in a right operator is caught, and for the right reason."""

import re
import shlex

import pytest
import torch
from support import ROOT, run_python

from gradops import kit
from gradops.cli import main
from gradops.testing import check_operator
from gradops.testing.files import operators_in

pytest.importorskip("triton")
SOURCE = (ROOT / "tests/support/energy.py").read_text()


@pytest.fixture
def plant(tmp_path):
    """Writes the operator's file with one piece of it replaced."""

    def write(right="", wrong=""):
        assert SOURCE.count(right) == 1 or not right
        path = tmp_path / "planted.py"
        path.write_text(SOURCE.replace(right, wrong))
        return path

    return write


def fault_found(path, only, device="cpu"):
    with pytest.raises(AssertionError) as caught:
        check_operator(operators_in(path)[0], only=only, device=device)
    return str(caught.value)


# Each is the right code, the wrong code, and the first case to fail with what it must say.
CPU_FAULTS = {
    "a backward of zeros": (
        "= 2 * scale * grad[row] * x[row, column]",
        "= 0",
        r"numba/inputs/float64: the gradient of x has relative error 1, .* it is 0, not",
    ),
    "a derivative with a missing scale": (
        "saved.x, saved.scale)",
        "saved.x, 1.0)",
        r"reference/inputs/float64: the gradient of x has relative error 2\.33,",
    ),
    "a wrong reference for the backward kernel": (
        "return 2 * scale * grad[:, None] * x",
        "return 2 * scale * grad[:, None] * x.abs()",
        r"reference/inputs/float64: the gradient of x has relative error",
    ),
    "a second derivative of zero": (
        "return 2 * scale * grad[:, None] * x",
        "return 2 * scale * grad[:, None] * x.detach()",
        r"numba/inputs/gradgradcheck: GradcheckError: Jacobian mismatch",
    ),
    "a modified input": (
        "total += x[row, column] ** 2",
        "x[row, column] **= 2; total += x[row, column]",
        r"numba/inputs/float64: an input was written to: x; at \(\d, \d\)",
    ),
    "a modified gradient": (
        "            out[row, column] = 2 * scale * grad[row] * x[row, column]",
        "            out[row, column] = 2 * scale * grad[row] * x[row, column]\n        grad[row] = 0",
        r"numba/inputs/float64: the backward pass wrote to the gradient that it was given",
    ),
    "a wrong shape rule": (
        "x.new_empty(x.shape[0])",
        "x.new_empty(x.shape[1])",
        r"reference/inputs/float64: .*shape rule of energy makes out \(5,\) .* reference makes it \(3,\)",
    ),
    "a shape rule that holds at the sample's size": (
        "x.new_empty(x.shape[0])",
        "x.new_empty(3)",
        r"reference/inputs,rows=0/float32: .*shape rule of energy makes out \(3,\) .* makes it \(0,\)",
    ),
    "a shape rule with a wrong type": (
        "x.new_empty(x.shape[0])",
        "x.new_empty(x.shape[0], dtype=torch.float32)",
        r"reference/inputs/float64: .*makes out \(3,\) of torch.float32, .* of torch.float64",
    ),
    "an index past the end": (
        "        total = 0.0\n",
        "        total = 0 * x[row, x.shape[1]]\n",
        r"numba/inputs/float64: IndexError: index is out of bounds",
    ),
    "unrepeatable results": (
        "@energy.numba\ndef forward_on_cpu(x, scale, out):\n",
        "@energy.cpu\ndef varying(x, scale, out, runs=iter(range(9))):\n"
        "    out[:] = energy.reference(x, scale) + 1e-14 * next(runs)\n"
        "def unused(x, scale, out):\n",
        r"numba/inputs/float64: a second run gave different bits in the result; at \(\d,\)",
    ),
    "a sum that depends on the threads": (
        "    for row in numba.prange(len(x)):\n        total = 0.0\n",
        "    for row in numba.prange(len(x)):\n        total = 1.0 * numba.get_thread_id()\n",
        r"numba/inputs/threads: the result has relative error .*\n.*iterations of prange race",
    ),
}
TRITON_FAULTS = {
    "a backward with a missing scale": (
        "2 * factor.to(x.dtype) * grad",
        "2 * grad",
        r"/inputs/float64: the gradient of x has relative error 2\.33,",
    ),
    "ignored strides": (
        "](x.contiguous(), out,",
        "](x, out,",
        r"/inputs/transposed: the result has relative error",
    ),
    "ignored strides of the gradient": (
        "(grad.contiguous(),",
        "(grad,",
        r"/inputs/sliced: the gradient of x has relative error",
    ),
    "an unwritten last block": (
        "triton.cdiv(len(x), 128)",
        "max(len(x) // 128, 1)",
        r"/inputs,rows=320/float32: the result .* at \(256,\) it is nan, .*never written",
    ),
    "a half-precision accumulator": (
        "widened(tl.zeros([BLOCK], x_ptr.dtype.element_ty))",
        "tl.zeros([BLOCK], x_ptr.dtype.element_ty)",
        r"/inputs,length=2051/float16: the result has relative error 0\.0\d+, above 0\.002",
    ),
    "a scalar rounded to float32": (
        "scale: tl.float64",
        "scale",
        r"/inputs/float64: the result has relative error 3\.97e-08, above 1e-11",
    ),
    "a modified input": (
        "        total += (x * x)",
        "        tl.store(x_ptr + row * length + column, 2 * x, mask=(row == 1) & (column == 2))\n"
        "        total += (x * x)",
        r"/inputs/float64: an input was written to: x; at \(1, 2\)",
    ),
}


@pytest.mark.parametrize(("right", "wrong", "reason"), CPU_FAULTS.values(), ids=CPU_FAULTS)
def test_a_fault_on_the_cpu(plant, right, wrong, reason):
    assert re.match(f"energy: .* 1 failed, .*\n{reason}", fault_found(plant(right, wrong), "[rn]*"))


@pytest.mark.parametrize(("right", "wrong", "reason"), TRITON_FAULTS.values(), ids=TRITON_FAULTS)
def test_a_fault_in_triton_without_a_gpu(plant, right, wrong, reason):
    assert re.match(
        f".* 1 failed, .*\ninterpreter{reason}", fault_found(plant(right, wrong), "interpreter/*")
    )


@pytest.mark.parametrize(("right", "wrong", "reason"), TRITON_FAULTS.values(), ids=TRITON_FAULTS)
def test_a_fault_in_triton_on_a_gpu(gpu, plant, right, wrong, reason):
    message = fault_found(plant(right, wrong), "triton/*/[fts]*", gpu)  # types and layouts
    assert re.match(f".* 1 failed, .*\ntriton{reason}", message)


def product(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return x * y


def multiply(x, y, out):
    for row in range(len(x)):
        for column in range(x.shape[1]):
            out[row, column] = x[row, column] * y[row, column]


def by_both(saved, grad):
    return {"x": grad * saved.y, "y": grad * saved.x}


def same_shapes(x, y):
    if x.shape != y.shape:
        raise ValueError("x and y must have one shape")
    return torch.empty_like(x)


def as_if_strides_were_shared(x, y, out):
    torch.mul(x, y if y.stride() == x.stride() else y.flip(0), out=out)


def only_while_narrow(x, y, out):
    out.copy_(x * y * (min(x.shape) < 9))


PARAMETER = torch.ones((), requires_grad=True)


def with_a_parameter(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return x * y * PARAMETER


FAULTS_OF_PAIRS = {
    "numba/inputs/one_gradient: the gradient of y, when no other is wanted, has relative error 1,": {
        "derivative": lambda saved, grad: by_both(saved, grad) if "x" in saved.wanted else {"y": None}
    },
    "numba/inputs/one_strided: the result has .*, when only x is strided": {"cpu": as_if_strides_were_shared},
    r"numba/inputs/broadcast: .*when x has shape \(1, 3\); refuse that": {
        "output": lambda x, y: torch.empty_like(x * y)
    },
    "numba/inputs,rows=37,columns=19/float32: the result": {"cpu": only_while_narrow},
    "numba/inputs/no_grad: the reference reads a tensor that needs a gradient": {
        "reference": with_a_parameter
    },
}


@pytest.mark.parametrize(("reason", "parts"), FAULTS_OF_PAIRS.items())
def test_a_fault_that_needs_two_inputs(reason, parts):
    operator = kit.Operator(**{"reference": product, "output": same_shapes, "derivative": by_both} | parts)
    if "cpu" not in parts:
        operator.numba(multiply)

    @operator.sample
    def inputs(draw, rows=2, columns=3):
        return draw.normal(rows, columns), draw.normal(rows, columns)

    with pytest.raises(AssertionError, match=f" 1 failed, .*\n{reason}"):
        check_operator(operator, only="numba/*/[bfno][lnor]*", device="cpu")


def test_a_load_with_no_mask(plant):
    message = fault_found(plant("x_ptr + i, mask=i < size", "x_ptr + i"), "interpreter/*")
    assert "a load reaches outside every tensor" in message
    assert re.search(r"at .*planted.py:\d+: x = widened\(tl.load\(x_ptr \+ i\)\)", message)


def test_the_operator_is_right_without_them(plant):
    report = check_operator(operators_in(plant())[0], only="[rnit]*")
    assert {case.partition("/")[0] for case in report.passed} == {
        "reference",
        "numba",
        "triton" if torch.cuda.is_available() else "interpreter",
    }
    assert report.notes == []


def test_a_failed_case_runs_again_as_it_says(plant, capsys):
    path = plant(*TRITON_FAULTS["an unwritten last block"][:2])
    assert main(["check", str(path), "--only", "interpreter/*rows*", "--device", "cpu"]) == 1
    fault, command = re.search("(interpreter/.*)\n  run it again: (.*)", capsys.readouterr().out).groups()
    assert main(shlex.split(command)[1:]) == 1
    assert capsys.readouterr().out.splitlines()[-3:] == [
        fault,
        f"  run it again: {command}",
        "0 passed, 1 failed, 0 skipped",
    ]
    call = fault_found(path, "interpreter/*rows*").rpartition("run it again: ")[2]
    with pytest.raises(AssertionError, match="0 passed, 1 failed, 0 skipped") as caught:
        eval(call, {"check_operator": check_operator, "energy": operators_in(path)[0]})
    assert fault in str(caught.value)


def test_one_process_interprets_and_compiles_in_turn(plant):
    # Triton compiles an argument of 1 as a constant, which has no `to`. The interpreter does not.
    path = plant("i // length,", "i // length.to(tl.int64),")
    tuning = "@triton.autotune([triton.Config({'BLOCK': 128}, warps) for warps in (1, 2)], [])"
    source = path.read_text().replace("@triton.jit", f"{tuning}\n@triton.jit", 1)
    path.write_text(source.replace(", BLOCK=128", ""))  # and neither can tune
    script = f"""
        import sys
        sys.path.append({str(path.parent)!r})
        from gradops.testing import check_operator
        from planted import energy

        for case in "sm_90/inputs", "interpreter/inputs,length=1", "sm_86/inputs", "sm_90/inputs,length=1":
            try:
                print("passed", *check_operator(energy, only=f"{{case}}/float32", device="cpu").passed)
            except AssertionError as error:
                print(error)
    """
    printed = "\n".join(run_python(script, TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(path.parent)))
    assert re.findall("^passed (.*)/", printed, re.M) == [
        "sm_90/inputs",
        "interpreter/inputs,length=1",
        "sm_86/inputs",
    ]
    assert re.search("sm_90/inputs,length=1/float32: CompilationError.*has no attribute 'to'", printed, re.S)


def test_without_triton_its_checks_are_skipped(tmp_path):
    script = f"""
        import os, sys
        sys.modules["triton"] = None
        from gradops.cli import main

        os.chdir({str(tmp_path)!r})
        main(["new", "mine"])
        print(main(["check", "mine.py", "--only", "*/inputs/float32"]))
    """
    *_, numba, triton, totals, status = run_python(script)
    assert numba == "  numba        ok, 1 passed"
    assert triton.startswith("  triton       skipped: importing triton failed")
    assert (totals, status) == ("2 passed, 0 failed, 1 skipped", "0")


@pytest.mark.parametrize(
    ("square", "runs"), [("libdevice.pow(x, 2.0)", True), ("libdevice.mul_rn(x, x)", False)]
)
def test_the_interpreter_runs_part_of_libdevice_and_skips_the_rest(square, runs, plant):
    path = plant("(x * x)", square)
    path.write_text(f"from triton.language.extra import libdevice\n{path.read_text()}")
    report = check_operator(operators_in(path)[0], only="interpreter/inputs/float32", device="cpu")
    assert bool(report.passed) == runs
    assert runs or "it calls libdevice.mul_rn" in report.skipped["interpreter/inputs/float32"]


def test_a_reference_in_the_place_of_a_kernel_is_noted(plant):
    without_kernel = operators_in(plant("@energy_backward.numba\n", ""))[0]
    assert check_operator(without_kernel, only="numba/inputs/float32").notes == [
        "energy_backward has no numba kernel, so its reference runs"
    ]
    without_derivative = operators_in(plant("energy.derivative(", "("))[0]
    assert check_operator(without_derivative, only="numba/inputs/float32").notes == [
        "energy has no derivative, so its reference is differentiated"
    ]


def test_a_size_that_the_reference_refuses_is_skipped():
    @kit.Operator
    def peak(x: torch.Tensor) -> torch.Tensor:
        return x.amax(0)

    with pytest.raises(ValueError, match=r"add some with @peak\.sample"):
        check_operator(peak)
    peak.sample(lambda draw, length=5: draw.normal(length))
    report = check_operator(peak, only="reference/*=[01]/float32")
    assert report.passed == ["reference/<lambda>,length=1/float32"]
    assert "the reference refuses" in report.skipped["reference/<lambda>,length=0/float32"]
    with pytest.raises(ValueError, match="no case of peak matches 'cuda'"):
        check_operator(peak, only="cuda")
    with pytest.raises(TypeError, match=r"must be a gradops\.kit\.Operator or a recurrence, got function"):
        check_operator(peak.reference)


def test_a_sample_that_ignores_its_draw_is_refused(plant):
    path = plant("draw.normal(rows, length)", "torch.randn(rows, length)")
    assert "inputs must take its floats from the Draw" in fault_found(path, "reference/inputs/float16")


def test_only_what_a_branching_reference_rules_out_is_skipped():
    @kit.Operator
    def lift(x: torch.Tensor) -> torch.Tensor:
        return x * 2 if x.sum() > 0 else x * 3

    def skipped():
        report = check_operator(lift, only="reference/*")
        return {case.rpartition("/")[2] for case, why in report.skipped.items() if "reference itself" in why}

    lift.sample(lambda draw: draw.normal(3))
    assert skipped() == {"vmap", "compile", "compile_dynamic", "compile_jvp", "export", "meta"}
    lift.output(torch.empty_like)
    lift.derivative(lambda saved, grad: {"x": grad * torch.where(saved.x.sum() > 0, 2, 3)})
    assert skipped() == {"compile_jvp"}
    lift.derivative(lambda saved, grad: {"x": grad * (2 if saved.x.sum().item() > 0 else 3)})
    with pytest.raises(AssertionError, match="reference/<lambda>/compile: "):
        check_operator(lift, only="reference/*/compile")
