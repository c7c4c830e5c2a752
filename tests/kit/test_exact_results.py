"""Operators with integer or bool results can be checked and timed."""

import re

import pytest
import torch
from support import ROOT
from torch import Tensor

from gradops import kit
from gradops.cli import main
from gradops.testing import check_operator
from gradops.testing.files import operators_in

OF_DERIVATIVES = {"gradcheck", "gradgradcheck", "jacobians", "compile_jvp"}
TRANSFORMS = {"vmap", "modes", "compile", "compile_dynamic", "export", "meta"}
FILE = ROOT / "tests/support/exact.py"


def checks(cases):
    return {case.rpartition("/")[2] for case in cases}


def underivable(report):
    return checks(case for case, why in report.skipped.items() if "there is no derivative" in why)


@pytest.mark.parametrize(("place", "also_skipped"), [(0, set()), (1, {"one_gradient"})], ids=["int", "bool"])
def test_kernels_pass_every_check_that_makes_sense(place, also_skipped):
    pytest.importorskip("triton")
    report = check_operator(operators_in(FILE)[place], only="[rni]*", device="cpu")
    assert {case.partition("/")[0] for case in report.passed} == {"reference", "numba", "interpreter"}
    assert checks(report.passed) >= {*TRANSFORMS, "opcheck", "float32", "sliced", "threads"}
    assert underivable(report) == OF_DERIVATIVES | also_skipped
    assert ("float16" in checks(report.passed)) == bool(place)
    assert report.notes == []


def test_they_are_timed_forward_only(monkeypatch, capsys):
    pytest.importorskip("triton")
    monkeypatch.setattr("gradops.bench.timing.ROUNDS", 3)
    monkeypatch.setattr("gradops.bench.operators.MOST_OPERATIONS", 0)
    assert main(["bench", str(FILE), "--device", "cpu"]) == 0
    rows = re.findall(r"(?m)^  gradops .*", capsys.readouterr().out)
    assert [len(re.findall(r" [um]?s\b", row)) for row in rows] == [1, 1]


def test_a_reference_alone():
    @kit.Operator
    def peak(x: Tensor) -> Tensor:
        return x.argmax(-1)

    peak.sample(lambda draw, length=5: draw.normal(3, length))
    report = check_operator(peak, only="reference/*")
    assert checks(report.passed) >= TRANSFORMS
    assert underivable(report) == OF_DERIVATIVES


def successor(n: kit.Index) -> Tensor:
    return n + 1


def test_integers_are_compared_past_float64_whatever_the_tolerance():
    def through_float64(n, out):
        out.copy_(n.double() + 1)

    operator = kit.Operator(successor, output=kit.like_first, cpu=through_float64)
    operator.sample(lambda draw: draw.integers(3, high=1) + 2**60, tolerance=0.1)
    with pytest.raises(AssertionError, match=rf"exactly; at \(0,\) it is {2**60}, not {2**60 + 1}"):
        check_operator(operator, only="numba/*/float32")


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64])
@pytest.mark.parametrize("is_largest", [True, False])
def test_unwritten_output_is_found_whatever_its_right_value(dtype, is_largest):
    value = is_largest * (1 if dtype == torch.bool else torch.iinfo(dtype).max)

    def constant(x: Tensor) -> Tensor:
        return x.new_full(x.shape, value, dtype=dtype)

    def all_but_the_last(x, out):
        out[:-1] = value

    operator = kit.Operator(constant, output=lambda x: torch.empty_like(x, dtype=dtype), cpu=all_but_the_last)
    operator.sample(lambda draw: draw.normal(4))
    with pytest.raises(AssertionError, match=r"the result is never written at \(3,\)"):
        check_operator(operator, only="numba/*/float32")
    operator.output(constant)  # a rule may fill its output
    assert check_operator(operator, only="numba/*/float32").passed


def test_an_unwritten_by_product_is_found():
    def rectified(x: Tensor) -> tuple[Tensor, Tensor]:
        return x.relu(), x > 0

    def only_clearing(x, out, passes):
        out.copy_(x.relu())
        passes[x <= 0] = False

    operator = kit.Operator(
        rectified,
        output=kit.like_first,
        by_products={"passes": lambda x: torch.empty_like(x, dtype=torch.bool)},
        derivative=lambda saved, grad: {"x": grad * saved.passes},
        cpu=only_clearing,
    )
    operator.sample(lambda draw: draw.normal(9))
    with pytest.raises(AssertionError, match="a second run gave different bits in the gradient of x"):
        check_operator(operator, only="numba/*/float32")


def test_mixed_results_keep_every_check():
    @kit.Operator
    def peak(x: Tensor) -> tuple[Tensor, Tensor]:
        return x.argmax(-1), x.amax(-1)

    peak.output(lambda x: (x.new_empty(len(x), dtype=torch.int64), x.new_empty(len(x))))
    peak.sample(lambda draw: draw.normal(3, 4))
    report = check_operator(peak, only="reference/*")
    assert checks(report.passed) >= OF_DERIVATIVES | TRANSFORMS
    assert not report.skipped


def test_floats_from_integers_have_no_derivative():
    @kit.Operator
    def halved(n: kit.Index) -> Tensor:
        return n / 2

    halved.sample(lambda draw: draw.integers(4, high=9))
    assert underivable(check_operator(halved, only="reference/*")) == OF_DERIVATIVES


def test_a_floating_result_must_have_a_gradient():
    @kit.Operator
    def peak(x: Tensor) -> tuple[Tensor, Tensor]:
        return x.argmax(), x.detach().amax()

    peak.sample(lambda draw: draw.normal(4))
    with pytest.raises(AssertionError, match="no result has a gradient"):
        check_operator(peak)
    peak.sample(lambda draw: draw.integers(4, high=9))
    with pytest.raises(AssertionError, match="must take its floats from the Draw"):
        check_operator(peak)
