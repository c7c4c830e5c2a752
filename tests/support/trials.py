"""Makes a valid call with one argument replaced, and judges what comes of it."""

import contextlib
import re

import torch
from torch import Tensor

import gradops
from gradops._core.info import Trait
from gradops._core.tolerance import TOLERANCES
from gradops.testing.compare import assert_close, output_gradient, results_of
from support import odd_values as odd
from support.parameters import parameters, valid_arguments

ERRORS = (ValueError, TypeError, IndexError)


class Trial:
    """A valid call with one argument replaced."""

    def __init__(self, parameter, value):
        self.parameter, self.value = parameter, value
        self.info, self.name = parameter.info, parameter.name
        self.valid = valid_arguments(self.info, parameter.device)
        self.arguments = self.valid | {self.name: value}
        # These decide which shapes fit, so a change to one may be blamed on another argument.
        self.sets_shapes = parameter.has_own_shape or self.name.endswith(("dim", "dims"))
        self.runs_triton = gradops.active_backend(parameter.device) == "triton"

    def is_refused(self):
        """Fails if the value was valid, or the message is poor."""
        try:
            self.check_indices_on_the_cpu()
            self.info.function(**self.arguments)
        except ERRORS as error:
            assert not self.parameter.must_accept(self.value), f"it must be accepted, but {error}"  # noqa: PT017
            self.check_message(error)
            return True
        return False

    def check_indices_on_the_cpu(self):
        """Raises for one out of range, which on a GPU would end the process."""
        if self.parameter.device != "cpu" and any(
            self.info.has(name, Trait.INDEX) for name in self.arguments
        ):
            on_the_cpu = {
                name: each.cpu() if getattr(each, "is_cuda", False) else each
                for name, each in self.arguments.items()
            }
            try:
                with gradops.backend("reference"):
                    self.info.function(**on_the_cpu)
            except ERRORS as error:
                if re.search("must be from 0 to|must never fall", str(error)):
                    raise

    def check_message(self, error):
        """It names the argument and says what is wanted."""
        names = [self.name.removeprefix("regularization_")]
        if self.sets_shapes and not isinstance(error, TypeError):
            names = [*self.arguments, "dim"]
        assert re.search(rf"\b({'|'.join(names)})\b", str(error), re.IGNORECASE), (
            f"{error!r} names no argument"
        )
        assert re.search(r"\b(must|needs)\b", str(error)), f"{error!r} does not say what is wanted"

    def check(self, meaning=None):
        """Rightly refused, or of a form that the parameter takes and equal to its meaning's reference."""
        if self.is_refused():
            return
        assert odd.form_of(self.value) in self.parameter.forms(), "it must be refused"
        assert self.parameter.annotation is not bool or self.value in (0, 1), "it must be refused"
        actual = outcome(self.info, self.arguments)
        expected = self.reference(self.value if meaning is None else meaning)
        if expected is None:
            assert self.runs_triton, "the reference refuses it"
            first = actual["result 0"]
            is_void = first.isnan() if first.is_floating_point() else first[0].eq(-1).all()
            assert is_void.any(), "an invalid value on the GPU must give NaN, or no path"
            if not self.sets_shapes:
                self.check_other_items()
            return
        if meaning is not None and (what := f"the gradient of {self.name}") in expected:
            expected[what] = expected[what].sum_to_size(self.value.shape)
        assert_agree(actual, expected)

    def check_extreme(self):
        """As `check`, but accuracy is promised only where float32 can hold the exact results."""
        expected = {} if self.is_refused() else self.reference(self.value) or {}
        if all(each.float().isfinite().all() for each in expected.values()):
            self.check()
        else:
            self.check_other_items()

    def check_other_items(self):
        """For a first item that is outside the contract of accuracy."""
        if self.is_refused():
            return
        actual, expected = outcome(self.info, self.arguments), self.reference(self.valid[self.name])
        assert actual["result 0"].shape == expected["result 0"].shape
        if self.info.mixes_items or self.parameter.has(Trait.INDEX):
            return
        if not (isinstance(self.value, Tensor) and self.value.ndim and actual["result 0"].ndim):
            return  # all items share the value, or one loss
        if self.info.crossed:  # every item meets the first of the other side
            actual, expected = ({"result": each["result 0"][:, 1:]} for each in (actual, expected))
        assert_agree(*[{what: each[what][1:] for what in actual} for each in (actual, expected)])

    def reference(self, value):
        """None if it refuses."""
        plain = {name: odd.plainly(each) for name, each in (self.valid | {self.name: value}).items()}
        with gradops.backend("reference"), contextlib.suppress(*ERRORS):
            return outcome(self.info, plain)


def moved(value, device):
    return value.to(device) if isinstance(value, Tensor) else value


def outcome(info, arguments):
    """The results and gradients, by name. Fails if an input is written to."""
    learned = {
        name: each.detach().requires_grad_()
        for name, each in arguments.items()
        if odd.form_of(each) == "float tensor" and not info.has(name, Trait.CONSTANT | Trait.NUMBER)
    }
    before = {name: odd.plainly(each).clone() for name, each in arguments.items() if isinstance(each, Tensor)}
    results = results_of(info.function(**arguments | learned))
    found = {f"result {place}": each.detach() for place, each in enumerate(results)}
    if outs := [each for each in results if each.requires_grad]:
        given = [*map(output_gradient, outs)]
        grads = torch.autograd.grad(outs, [*learned.values()], given, materialize_grads=True)
        found |= {f"the gradient of {name}": grad for name, grad in zip(learned, grads, strict=True)}
    for name, original in before.items():
        torch.testing.assert_close(odd.plainly(arguments[name]), original, rtol=0, atol=0, equal_nan=True)
    return found


def assert_agree(actual, expected):
    """Some argument is always float32, and so is the arithmetic that it may take part in."""
    for what, ours in actual.items():
        tolerances = max(TOLERANCES.get(ours.dtype, (0, 0)), TOLERANCES[torch.float32])
        ours, right = (
            torch.view_as_real(each) if each.is_complex() else each for each in (ours, expected[what])
        )
        assert_close(what, ours, right, tolerances["gradient" in what])


def trips_an_assertion(parameter, value):
    """Whether these are invalid masks, flags or labels on a GPU, which would end the process."""
    if (parameter.is_mask or parameter.has(Trait.FLAGS)) and odd.form_of(value).endswith("sequence"):
        with contextlib.suppress(TypeError, ValueError, RuntimeError):  # as gradops would move it
            value = torch.tensor(odd.plainly(value), device=parameter.device)
    form = odd.form_of(value)
    if not form.endswith("tensor") or form == "None tensor" or not value.is_cuda:
        return False
    if parameter.is_mask and (form == "int tensor" or (form == "float tensor" and parameter.has(Trait.REAL))):
        return not set(odd.plainly(value).flatten().tolist()) <= {0, 1}
    if parameter.has(Trait.NO_LABELS) and form == "int tensor":
        return set(odd.plainly(value).flatten().tolist()) <= {0, 1}
    entries = odd.plainly(value).flatten().tolist() if parameter.has(Trait.FLAGS) else []
    return not all(each.imag == 0 and each.real >= 0 and each.real % 1 == 0 for each in entries)


def check_each(info, device, replacements, check=Trial.check):
    """`replacements` maps a Parameter to other values. Every failure is reported, not only the first."""
    failures = []
    for parameter in parameters(info, device):
        for value in replacements(parameter):
            if trips_an_assertion(parameter, value):
                continue
            try:
                check(Trial(parameter, value))
            except Exception as error:
                failures.append(f"{parameter.name} = {odd.describe(value)}: {repr(error)[:200]}")
    assert not failures, "\n".join(failures)
