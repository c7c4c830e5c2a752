"""Each elementwise operation that a step may use, against torch's own. The others are refused.

Compiling is slow, so one step holds a whole list of expressions, and an argument chooses one for each lane.
"""

import functools
import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from support import run_python
from test_elementary import ULPS, UNARY, special_values, truth, ulps

import gradops
from gradops.recurrence.gpu import tile_sizes
from gradops.recurrence.loop import interpreted
from gradops.recurrence.operations import OPERATIONS
from gradops.recurrence.tracing.trace import Input, trace
from gradops.recurrence.values import in_order

NAMES = {"torch": torch, "F": torch.nn.functional, "S": torch.special, "inf": math.inf, "nan": math.nan}


def listed(text):
    return tuple(each.strip() for each in re.split("[;\n]", text.strip()))


ELEMENTARY = {name: f"a.{name}()" for name in (*UNARY, "sqrt")}
ELEMENTARY |= {"divide": "a / b", "fmod": "a.fmod(b)", "power": "a ** b", "atan2": "a.atan2(b)"}

ARITHMETIC = listed("""
    a + b; a - b; a * b; -a; 0.1 - a; 3 / a; a % b; a.div(b, rounding_mode='trunc')
    a.detach() // b.detach(); a.detach() // -2; a.div(b, rounding_mode='floor')
    a.abs(); a.sign(); a.sgn(); a.signbit(); a.copysign(b); a.copysign(-0.0); a * -0.0; a * 1e39; a + nan
    a.floor(); a.ceil(); a.trunc(); a.round(); a.frac(); a.rsqrt(); a ** 0; a ** 3; a ** -2; a ** 0.5
    a == b; a != b; a < b; a <= b; a > 0.3; a >= b; a.isnan(); a.isinf(); a.isfinite(); a.bool(); a.float()
    a.logical_xor(b); a.nan_to_num(); a.masked_fill(b > 0, -inf); torch.where(a > b, -0.0, 0.1)
""")
# Torch's own kernels do not agree on which of 0.0 and -0.0 is the larger.
EXTREMA = listed("a.maximum(b); a.minimum(b); a.fmax(b); a.clamp(b, -b); a.clamp(-1, 2); a.relu()")
ACTIVATIONS = listed("""
    a.sigmoid(); F.logsigmoid(a); F.softplus(a); F.softplus(a, 2, 5); F.elu(a, 0.3); F.selu(a); F.celu(a, 2.0)
    F.leaky_relu(a); F.threshold(a, 1, -3); F.relu6(a); F.hardtanh(a); F.hardsigmoid(a); F.hardshrink(a)
    F.softshrink(a, 1.0); a.hypot(b); a.xlogy(b); S.xlog1py(a, b); a.logit(); a.logit(0.001)
""")
# These, or their derivatives, subtract numbers of about 1.
CANCELLING = listed("""
    F.gelu(a); F.gelu(a, approximate='tanh'); F.silu(a); F.mish(a); F.hardswish(a); F.softsign(a)
    F.tanhshrink(a); S.ndtr(a); a.logaddexp(b); a.lerp(b, 0.25); a.lerp(b, 1)
""")
BOOLEAN = listed("""
    a + b; a * b; a & b; a | b; a ^ b; ~a; a == b; a < b; a >= b; a.maximum(b); a.minimum(b); a.fmax(b)
    a.fmin(b); a.logical_not(); a + 1; a * 2.5; torch.where(a, b, True)
""")
INTEGER = listed("""
    a + b; a - b; a * b; -a; a.abs(); a.sign(); a + 100; ~a; a & b; a | b; a ^ b; a << b; a >> b; 1 << a
    a // (b | 2); a % (b | 2); a.fmod(b | 2); a.div(b | 2, rounding_mode='trunc'); a // 3; a ** 5
    a ** b.clamp(max=127); a < b; a >= 2.5; a == b; a.maximum(b); a.clamp(1, 5); a.bool(); a.floor()
    a.isinf(); a.char(); a.byte(); a.long(); a % 8 / 2; (a % 8 * -1.5).int(); (a % 8 * -1.5).byte()
""")
# These bring the kernels nothing new, so only their traces are run.
OTHER_SPELLINGS = listed("""
    a.clone().pow_(2); a.clone().pow_(b); a.detach().clone().floor_divide_(2); a.clone().add_(b, alpha=2)
    a.clone().clamp_(0, 1); a.clone().copy_(b); a.clone().zero_(); a.clone().fill_(2); a.clone().square_()
    F.elu(a.nan_to_num(), inplace=True); F.silu(a.clone(), inplace=True); torch.nn.Softplus(0.5)(a)
    torch.rsub(a, b, alpha=2); a.addcmul(b, b, value=2); a.addcdiv(a, b); a.lerp(a * 2, b); a.xlogy(2)
    a.detach().heaviside(b.detach()); a.round(decimals=1); a.nan_to_num(1, 2, 3); a.isclose(b); 2 ** a
    a.isposinf(); a.deg2rad(); a.sinc(); S.entr(a); a.logaddexp2(b); F.mse_loss(a, b, reduction='none')
    F.huber_loss(a, b, reduction='none'); F.dropout(a, 0.5, training=False); a.to(b); a.double() * b
    a * torch.tensor(0.1, device=a.device); a * a.new_tensor(0.1); a + torch.full_like(a, 3)
    (a > 0).long().__ilshift__(2); (a > 0) * b
""")
GROUPS = {"arithmetic": ARITHMETIC + EXTREMA, "activations": ACTIVATIONS + CANCELLING}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, of overflow and NaN


def types(*quick, slow=()):
    slow = [pytest.param(each, marks=pytest.mark.slow) for each in slow]
    return pytest.mark.parametrize("dtype", [*quick, *slow], ids=str)


@pytest.fixture
def wide(kernels, monkeypatch):
    """The interpreter's time goes by the number of programs."""
    if kernels.interpreted:
        monkeypatch.setattr(tile_sizes, "LANES", 1 << 15)
    return kernels


@functools.cache
def function_of(expression):
    return eval(f"lambda a, b: {expression}", NAMES)


@functools.cache
def choosing_from(expressions):
    def chosen(state, choice, a, b):
        out = torch.zeros_like(a, dtype=a.dtype if a.is_floating_point() else torch.int64)
        for number, expression in enumerate(expressions):
            is_chosen = choice == number  # the inner choices keep the others' NaN out of the gradient
            result = function_of(expression)(a.where(is_chosen, a.detach()), b.where(is_chosen, b.detach()))
            out = torch.where(is_chosen, result.to(out.dtype), out)
        return state, out

    return gradops.recurrence(chosen)


def with_gradients(function, *inputs):
    inputs = [each.detach().requires_grad_(each.is_floating_point()) for each in inputs]
    out = function(*inputs)
    grads = [torch.zeros_like(each) for each in inputs]
    if out.requires_grad:
        grads = torch.autograd.grad(out, inputs, torch.full_like(out, 0.75), materialize_grads=True)
    return [each.detach().cpu() for each in (out, *grads)]


def in_kernels(expressions, a, b):
    """A row for each expression, from rows of operands."""
    choice = torch.arange(len(expressions), device=a.device)[:, None].expand_as(a)
    operands = [each.reshape(-1, 1) for each in (choice, a, b)]
    return choosing_from(expressions)(0.0, *operands)[1].view(a.shape)


def pairs_of(points):
    """Strided, since torch's vectorised loops treat some NaNs unlike its plain loops and its GPU kernels."""
    return torch.cartesian_prod(points, points).unbind(1)


def floats(dtype):
    sizes = torch.tensor([0, 1e-12, 0.3, 0.5, 1, 2, 2.5, 3, 6, 21, 1e4, math.inf], dtype=dtype)
    return torch.cat([sizes, -sizes, sizes.new_tensor([math.nan])])


def assert_matches(expression, actual, expected, absolute=0):
    eps = torch.finfo(actual[0].dtype).eps if actual[0].is_floating_point() else 0
    for name, got, wanted in zip(("value", "gradient by a", "gradient by b"), actual, expected, strict=True):
        torch.testing.assert_close(
            got,
            wanted.to(got.dtype),
            rtol=16 * eps,
            atol=absolute * eps,
            equal_nan=True,
            msg=f"the {name} of {expression}: {{}}".format,
        )


@types(torch.float32, slow=[torch.float64])
@pytest.mark.parametrize("group", GROUPS)
def test_values_and_gradients_are_torchs_at_kinks_ties_zeros_and_infinities(wide, group, dtype):
    expressions, (a, b) = GROUPS[group], pairs_of(floats(dtype))
    rows = [each.to(wide.device).repeat(len(expressions), 1) for each in (a, b)]
    results = with_gradients(functools.partial(in_kernels, expressions), *rows)
    for expression, *actual in zip(expressions, *results, strict=True):
        expected = with_gradients(function_of(expression), a, b)
        assert_matches(expression, actual, expected, 64 * (expression in CANCELLING))
        if expression in ARITHMETIC:
            is_zero = expected[0] == 0
            assert torch.equal(actual[0][is_zero].signbit(), expected[0][is_zero].signbit()), expression


@types(torch.bool, torch.int8, slow=[torch.uint8, torch.int32, torch.int64])
def test_bools_and_integers_wrap_round_and_shift_as_in_torch(wide, dtype):
    expressions, points = BOOLEAN, [0, 1]
    if dtype != torch.bool:
        info = torch.iinfo(dtype)
        expressions = INTEGER
        points = [0, 1, 2, 3, 7, 8, 31, 32, 63, 64, 100, -2, -7, -8, info.min, info.max]
    a, b = pairs_of(torch.tensor(points).to(dtype))
    results = in_kernels(expressions, *[each.to(wide.device).repeat(len(expressions), 1) for each in (a, b)])
    for expression, actual in zip(expressions, results.cpu(), strict=True):
        assert actual.tolist() == function_of(expression)(a, b).long().tolist(), expression


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elementary_functions_are_within_a_few_ulps_everywhere(wide, dtype):
    random, info, special = np.random.default_rng(0), np.finfo(dtype), special_values(dtype)
    binades = 2 ** random.uniform(info.minexp - info.nmant, info.maxexp - 1, 100)
    sizes = np.concatenate([binades, 2 ** random.uniform(-30, 5, 100), random.uniform(0, 2, 100)])
    a = np.concatenate([special, (sizes * random.choice([-1, 1], len(sizes))).astype(dtype)])
    b = np.concatenate([random.permutation(special), random.permutation(a[len(special) :])])
    rows = [wide.tensor(each).repeat(len(ELEMENTARY), 1) for each in (a, b)]
    results = in_kernels(tuple(ELEMENTARY.values()), *rows).cpu().numpy()
    faults = {}
    for (name, expression), actual in zip(ELEMENTARY.items(), results, strict=True):
        errors = ulps(actual, truth(name, *([a, b] if re.search(r"\bb\b", expression) else [a])))
        if errors[worst := errors.argmax()] > ULPS.get((name, dtype), 4):
            faults[name] = f"{errors[worst]:.1f} ulps at {a[worst]!r}, {b[worst]!r}"
    assert not faults


def traced(function, dtype):
    inputs = [Input(name, dtype) for name in "ab"]
    return trace("step", lambda state, a, b: [state, function(a, b)], [Input("state", dtype)], inputs)[0]


@pytest.mark.parametrize("expression", OTHER_SPELLINGS + tuple(ELEMENTARY.values()))
def test_other_spellings_are_traced_to_the_same_values_and_gradients(expression):
    a, b = pairs_of(floats(torch.float64))
    step = traced(function_of(expression), a.dtype)
    actual = with_gradients(lambda a, b: interpreted(step)(a.detach(), a, b)[1], a, b)
    assert not step.no_derivative
    assert_matches(expression, actual, with_gradients(function_of(expression), a, b), absolute=16)


def test_the_kernels_are_tested_on_every_operation_of_the_table():
    groups = {torch.float32: (*ELEMENTARY.values(), *ARITHMETIC, *EXTREMA), torch.int32: INTEGER}
    steps = [traced(function_of(each), dtype) for dtype, group in groups.items() for each in group]
    reached = {value.operation for step in steps for value in in_order(step.results)}
    assert reached == {*OPERATIONS, "input", "constant", "to"}


@types(torch.float32, torch.float64)
def test_hypot_neither_overflows_nor_underflows(dtype):
    info = torch.finfo(dtype)
    unit = torch.tensor([info.tiny * info.eps, info.tiny, 1, 2 ** (math.frexp(info.max)[1] - 5)], dtype=dtype)
    assert torch.equal(interpreted(traced(torch.hypot, dtype))(unit, 5 * unit, 12 * unit)[1], 13 * unit)


@pytest.mark.parametrize(
    ("expression", "operation", "way_out"),
    [
        ("a.lgamma()", "lgamma", "before the call"),
        ("a.clone().erfinv_()", "erfinv_", "before the call"),
        ("a.softmax(-1)", "_softmax", "before the call"),
        ("a.sum()", "sum", "before the call"),
        ("F.dropout(a)", "bernoulli_", "Draw them for all steps"),
        ("a.half()", "_to_copy", "Convert outside it"),
        ("torch.complex(a, b).abs()", "complex", "Convert outside it"),
        ("a * torch.tensor(1j)", "lift_fresh", "Convert outside it"),
    ],
)
def test_a_refusal_names_the_operation_the_line_and_the_way_out(expression, operation, way_out):
    step = gradops.recurrence(lambda state, a, b: (state, function_of(expression)(a, b)))
    with pytest.raises(ValueError, match=rf'(?s)`{operation}` in .*{way_out}.*File "<string>", line 1'):
        step(0.0, torch.ones(3), torch.ones(3))


def run_here(script):
    """In a process that compiles Triton's kernels, and has this module as `here`."""
    path = [str(each) for each in Path(__file__).parents[:2]]
    start = f"import sys, torch; sys.path[:0] = {path}; import test_operations as here"
    return run_python(f"\n        {start}{script}", TRITON_INTERPRET="0")


@pytest.mark.slow
def test_the_usual_functions_are_traced_without_importing_torchs_compiler():
    assert run_here("""
        for each in (*here.ELEMENTARY.values(), *here.GROUPS["arithmetic"], *here.GROUPS["activations"]):
            here.traced(here.function_of(each), torch.float32)
        print("torch._dynamo" in sys.modules)
    """) == ["False"]


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["sm_90", "sm_70", "gfx942"])
def test_every_operation_compiles_for_a_gpu(architecture):
    pytest.importorskip("triton")
    assert run_here(f"""
        from gradops._core.backends import Forcing
        from gradops._core.private.triton_compiler import compiling

        floating = (*here.ELEMENTARY.values(), *here.ARITHMETIC, *here.EXTREMA)
        groups = dict(float32=floating, float64=floating, uint8=here.INTEGER, int64=here.INTEGER)
        with Forcing("offline"), compiling({architecture!r}) as built:
            for dtype, expressions in (groups | dict(bool=here.BOOLEAN)).items():
                rows = torch.ones(len(expressions), 2, dtype=getattr(torch, dtype))
                here.in_kernels(expressions, rows, rows)
        print(len(built))
    """) == ["5"]
