"""Steps drawn at random, against the plain loop.

A rough step has jumps and many ties, so it uses only operations that give the same bits everywhere. A smooth
one uses the elementary functions where they are well conditioned, and jumps only on its inputs.
"""

import math
import random

import pytest
import torch

import gradops

LANES, STEPS = 12, 21

ROUGH = (
    "({} + {})", "({} - {})", "({} * {})", "(-{})", "{}.abs()", "{}.maximum({})", "{}.minimum({})",
    "{}.clamp(-1, 1)", "{}.clamp(min={})", "{}.relu()", "({}.floor() + {})", "({}.round() - {})",
    "({}.ceil() * {})", "({}.trunc() + {})", "({}.sign() * {})", "({} % 1.5)", "{}.fmod(2)", "{}.copysign(x)",
    "torch.where({} > {}, {}, {})", "torch.where(({} <= {}) ^ flag, {}, 0.5)", "(({} == {}) * {})",
    "({} * (count >> 1))", "({} + count // 2)", "{}.masked_fill(~flag & (count != 1), 0)",
    "({}.detach() * {})",
)  # fmt: skip
SMOOTH = (
    "({} + {})", "({} - {})", "({} * {}.sin())", "({} / (2 + {}.cos()))", "{}.tanh()", "{}.sigmoid()",
    "{}.erf()", "{}.erfc()", "{}.atan()", "{}.asinh()", "{}.sin().exp()", "{}.cos().exp2()",
    "{}.sin().expm1()", "{}.sin().sinh()", "{}.cos().cosh()", "{}.sin().tan()", "({}.sin() / 2).asin()",
    "({}.cos() / 2).acos()", "({}.sin() / 2).atanh()", "(2 + {} ** 2).acosh()", "(1 + {} ** 2).sqrt()",
    "(2 + {}.sin()).log()", "(2 + {} ** 2).log2()", "(2 + {} ** 2).log10()", "({} ** 2).log1p()",
    "((2 + {}.sin()) ** {}.cos())", "{}.atan2(2 + {}.sin())", "torch.where(flag, {}, {})",
    "torch.where(x > w, {}, {})", "({} * count / 4)",
)  # fmt: skip


def drawn_step(seed, forms, states):
    draw, names = random.Random(seed), [*states, *states, "x", "y", "w", "gain"]

    def expression(depth):
        if not depth:
            return draw.choice(names)
        form = draw.choice(forms)
        return form.format(*[expression(draw.randrange(depth)) for _ in range(form.count("{}"))])

    lines = [f"({', '.join(states)},) = state"]
    for name in "p", "q":
        lines.append(f"{name} = {expression(3)}")
        names += [name, name]
    bounded = "{}.clamp(-2, 2)" if forms is ROUGH else "{}.tanh() / 4"
    for name, part in zip(states, "qp", strict=False):
        lines.append(f"{name} = {name} / 2 + " + bounded.format(f"({part} + {expression(2)})"))
    lines.append(f"return ({', '.join(states)},), (p - {states[-1]}, {expression(3)}, flag | (y > w))")
    return "\n    ".join(["def step(state, x, y, w, gain, flag, count):", *lines])


def drawn_inputs(seed, dtype, state_count):
    """Quarters, which often tie. The first lanes each meet something that is not finite."""
    generator = torch.Generator().manual_seed(seed)

    def integers(*shape):
        return torch.randint(-4, 5, shape, generator=generator)

    shapes = [*[(LANES,)] * state_count, (LANES, STEPS), (LANES, STEPS), (LANES, 1), (LANES, 1)]
    *states, x, y, w, gain = [integers(*shape).to(dtype) / 4 for shape in shapes]
    x[0, 17], x[1, 9], y[2, 3], y[3, 12] = math.nan, math.inf, -math.inf, math.nan
    return [*states, x, y, w, gain, integers(LANES, STEPS) > 0, integers(1, STEPS).int()]


def results_and_gradients(run, inputs, state_count, reverse):
    inputs = [each.detach().requires_grad_(each.is_floating_point()) for each in inputs]
    last, outputs = run(tuple(inputs[:state_count]), *inputs[state_count:], reverse=reverse)
    floats = [each for each in (*last, *outputs) if each.requires_grad]
    weights = [torch.arange(each.numel()).cos().view(each.shape).to(each) for each in floats]
    grads = torch.autograd.grad(floats, inputs[:-2], weights, materialize_grads=True)
    return [[each.detach().cpu() for each in group] for group in ((*last, *outputs), grads)]


def check(seed, device):
    forms, states = (ROUGH, SMOOTH)[seed % 2], ["h", "c"][: 1 + seed // 2 % 2]
    dtype, reverse = torch.float64 if seed % 3 == 2 else torch.float32, seed % 5 == 1
    source, scope = drawn_step(seed, forms, states), {"torch": torch}
    exec(source, scope)
    step, inputs = gradops.recurrence(scope["step"]), drawn_inputs(seed, dtype, len(states))
    actual = results_and_gradients(step, [each.to(device) for each in inputs], len(states), reverse)
    expected = results_and_gradients(step.reference, inputs, len(states), reverse)
    rounding = 128 * torch.finfo(dtype).eps
    for tolerance, *groups in zip([rounding * (forms is SMOOTH), rounding], actual, expected, strict=True):
        for got, wanted in zip(*groups, strict=True):
            size = max(wanted.double().nan_to_num(0, 0, 0).abs().max().item(), 1)
            torch.testing.assert_close(
                got, wanted, rtol=0, atol=tolerance * size, equal_nan=True, msg=f"{{}}\n{source}".format
            )


@pytest.mark.parametrize("seed", [0, 1, *[pytest.param(n, marks=pytest.mark.slow) for n in range(2, 8)]])
def test_a_random_step_matches_the_plain_loop(kernels, seed):
    check(seed, kernels.device)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8, 16))
def test_more_random_steps_on_the_cpu(seed):
    with gradops.backend("numba"):
        check(seed, "cpu")
