"""A sample can state its own tolerance."""

import math

import pytest
import torch
from torch import Tensor

from gradops import kit
from gradops.bench import bench_operator
from gradops.testing import check_operator

NOTE = "inputs uses its own tolerance: 0.001 in float64, float32"


def gated(x: Tensor, y: Tensor) -> Tensor:
    return x.sin() * y


def inputs(draw, length=5):
    return draw.normal(length), draw.normal(length)


def approximate():
    """Its values and gradients are off by 3e-4, and its values are not smooth."""

    def kernel(x, y, out):
        out.copy_(gated(x.float(), y.float()) * 1.0003)

    def derivative(saved, grad):
        x, y, scaled = saved.x.double(), saved.y.double(), grad.double() * 1.0003
        return {"x": scaled * x.cos() * y, "y": scaled * x.sin()}

    return kit.Operator(gated, output=lambda x, y: torch.empty_like(x * y), cpu=kernel, derivative=derivative)


def test_it_applies_to_every_check_and_is_reported(capsys):
    operator = approximate()
    assert operator.sample(tolerance=1e-3)(inputs) is inputs
    report = check_operator(operator, only="[rn]*", device="cpu")
    assert not report.skipped
    assert {"numba/inputs,length=2051/float32", "numba/inputs/gradcheck"} <= set(report.passed)
    assert report.notes == [NOTE]
    assert capsys.readouterr().out.count(NOTE) == 2


@pytest.mark.parametrize(
    ("tolerance", "check", "complaint"),
    [
        (None, "float32", "above 1e-05"),
        (None, "gradcheck", "Jacobian mismatch"),
        (None, "jacobians", "not close"),
        (1e-4, "float32", "above 0.0001"),
        (1e-4, "jacobians", "not close"),
        ({torch.float32: 1e-3}, "float64", "above 1e-11"),
    ],
)
def test_an_error_beyond_it_fails(tolerance, check, complaint):
    operator = approximate()
    operator.sample(inputs, tolerance=tolerance)
    with pytest.raises(AssertionError, match=complaint):
        check_operator(operator, only=f"numba/inputs/{check}")


def test_it_never_tightens_the_contract():
    operator = kit.Operator(gated)
    operator.sample(inputs, tolerance=1e-15)
    report = check_operator(operator, only="reference/inputs/*float*")
    assert (len(report.passed), report.notes) == (4, [])


def test_it_belongs_to_one_sample():
    operator = approximate()
    operator.sample(inputs, tolerance=1e-3)
    operator.sample(lambda draw: inputs(draw))
    with pytest.raises(AssertionError, match=r" 1 failed, .*\nnumba/<lambda>/float32"):
        check_operator(operator, only="numba/*/float32")


def test_a_benchmark_takes_its_samples(monkeypatch, capsys):
    monkeypatch.setattr("gradops.bench.timing.ROUNDS", 3)
    monkeypatch.setattr("gradops.bench.operators.MOST_OPERATIONS", 0)
    operator = approximate()
    operator.benchmark(operator.sample(inputs), length=64)
    with pytest.raises(AssertionError, match="gave a wrong result"):
        bench_operator(operator, device="cpu")
    operator.benchmark(operator.sample(inputs, tolerance=1e-3), length=64)
    bench_operator(operator, device="cpu")
    assert capsys.readouterr().out.count(NOTE) == 1


@pytest.mark.parametrize("tolerance", [0, -1e-3, 1, math.nan, "1e-3", (1e-3, 1e-2), {"float32": 1e-3}])
def test_a_bad_one_is_refused(tolerance):
    with pytest.raises((TypeError, ValueError), match=r"tolerance (must be a number|.* between 0 and 1)"):
        kit.Operator(gated).sample(tolerance=tolerance)
