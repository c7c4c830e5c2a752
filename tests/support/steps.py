"""Steps for the recurrences' tests, and a loop to judge them by that shares no code with gradops."""

import torch

import gradops
from gradops.testing.compare import check_call


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, excess):
        ctx.save_for_backward(excess)
        return (excess > 0).to(excess.dtype)

    @staticmethod
    def backward(ctx, grad):
        (excess,) = ctx.saved_tensors
        return grad / (1 + 10 * excess.abs()) ** 2


@gradops.recurrence
def envelope(level, x, attack, release):
    size = x.abs()
    level = level + torch.where(size > level, attack, release) * (size - level)
    return level, level


@gradops.recurrence
def cell(h, x, w):
    h = torch.tanh(w * h + x)
    return h, h


@gradops.recurrence
def smooth(level, x, alpha):
    level = level + alpha * (x - level)
    return level, level


@gradops.recurrence
def neuron(state, x, decay):
    voltage, current = state
    current = 0.5 * current + x
    voltage = decay * voltage + current
    spike = Spike.apply(voltage - 1)
    return (voltage * (1 - spike.detach()), current), (spike, voltage)


@gradops.recurrence
def resonator(state, x, feedback, damping):
    y, before = state
    return (x + feedback * y - damping * before, y), y


@gradops.recurrence
def returns(total, reward, done):
    total = reward + 0.9 * torch.where(done, 0.0, total)
    return total, total


def leaves(nested):
    return [each for part in nested for each in leaves(part)] if isinstance(nested, tuple) else [nested]


def plain_loop(step, state, *arguments, dim=-1, reverse=False):
    """The last states and the outputs, in one list."""
    main = next(each for each in arguments if torch.is_tensor(each) and each.ndim)

    def as_tensor(each):
        return each if torch.is_tensor(each) else main.new_tensor(each)

    arguments = torch.broadcast_tensors(*map(as_tensor, arguments))
    lanes = arguments[0].select(dim, 0).shape
    states = [as_tensor(each).expand(lanes) for each in leaves(state)]
    state, outputs = tuple(states) if isinstance(state, tuple) else states[0], []
    for each in list(zip(*[each.unbind(dim) for each in arguments], strict=True))[:: -1 if reverse else 1]:
        state, output = step(state, *each)
        outputs.append(leaves(output))
    return [
        *leaves(state),
        *[torch.stack(each[:: -1 if reverse else 1], dim) for each in zip(*outputs, strict=True)],
    ]


def assert_matches_the_loop(recurrence, arrange, tensors, twice=True, **options):
    """Values and gradients, against float64. `arrange` makes the call's arguments from the tensors."""
    check_call(
        lambda *each: leaves(recurrence(*arrange(*each), **options)),
        tensors,
        lambda *each: plain_loop(recurrence.step, *arrange(*each), **options),
        twice=twice,
    )
