"""A `Tensor` parameter other than the first takes a number."""

import numpy as np
import pytest
import torch
from torch import Tensor

from gradops import kit
from gradops.testing import check_operator
from gradops.testing.compare import operations_of, run_with_gradients


def scaled(x: Tensor, scale: Tensor = 0.1) -> Tensor:
    return x * scale


def with_parts(**parts):
    def derivative(saved, grad):
        return {"x": grad * saved.scale, "scale": (grad * saved.x).sum()}

    return kit.Operator(scaled, output=kit.like_first, derivative=derivative, **parts)


@pytest.mark.parametrize("number", [0.1, 3, True, np.float64(0.1), np.float32(0.1), np.int64(3)], ids=repr)
@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_how_it_arrives(number, shape, dtype):
    seen = []
    operator = with_parts(check_values=lambda x, scale: seen.append(scale))
    assert operator(torch.ones(shape, dtype=dtype), number).dtype == dtype
    expected = torch.tensor(float(number), dtype=torch.promote_types(dtype, torch.float32))
    torch.testing.assert_close(seen, [expected], rtol=0, atol=0)


def test_beside_integers_it_has_the_default_type():
    torch.testing.assert_close(kit.Operator(scaled)(torch.tensor([1, 2]), 0.5), torch.tensor([0.5, 1.0]))


def test_it_is_made_on_the_device_and_not_copied_there():
    operator, x = kit.Operator(scaled), torch.ones(2, device="meta")
    operations = [op for op, _ in operations_of(lambda: operator(x, 0.5))]
    assert operations == [torch.ops.aten.full.default, torch.ops.aten.mul.Tensor]


@pytest.mark.parametrize("value", ["1", [1.0], 1j, None, np.ones(2)], ids=repr)
def test_what_is_no_number_is_refused(value):
    with pytest.raises(TypeError, match="scale must be a tensor or a number, got"):
        kit.Operator(scaled)(torch.ones(2), value)


def test_the_first_argument_must_be_a_tensor():
    with pytest.raises(TypeError, match="x must be a tensor, got float"):
        kit.Operator(scaled)(1.0, torch.ones(2))


@pytest.mark.parametrize(
    ("rest", "skipped"),
    # Tracing a derivative of torch.func takes Python numbers only.
    [((0.3,), []), ((), []), ((np.float64(0.3),), ["reference/<lambda>/compile_jvp"])],
    ids=["float", "default", "numpy"],
)
def test_a_sample_may_give_one(rest, skipped):
    operator = with_parts()
    operator.sample(lambda draw: (draw.normal(4), *rest))
    report = check_operator(operator, only="reference/*")
    assert "reference/<lambda>/compile_dynamic" in report.passed
    assert list(report.skipped) == skipped


@pytest.mark.parametrize("make", [with_parts, lambda: kit.Operator(scaled)], ids=["parts", "reference"])
@pytest.mark.parametrize(
    ("spell", "backend"),
    [
        (float, "aot_eager"),
        (np.float64, "aot_eager"),
        (lambda value: int(value * 10), "aot_eager"),
        pytest.param(float, "inductor", marks=pytest.mark.slow),
    ],
    ids=["float", "numpy", "int", "inductor"],
)
def test_one_that_changes_compiles_at_most_twice(device, make, spell, backend):
    torch.compiler.reset()
    operator, x = make(), torch.arange(3, dtype=torch.float64, device=device)
    compiled = torch.compile(lambda x, scale: operator(x, scale), fullgraph=True, backend=backend)
    for place, scale in enumerate(map(spell, [0.7, 0.3, 0.9, -0.4, 0.5])):
        with torch.compiler.set_stance("default" if place < 2 else "fail_on_recompile"):
            actual = run_with_gradients(lambda x, scale=scale: compiled(x, scale), [x])
        expected = run_with_gradients(lambda x, scale=scale: x * float(scale), [x])
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
