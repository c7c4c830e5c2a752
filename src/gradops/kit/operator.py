"""One declaration gives a primitive its backends, autograd, transforms and compilation."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from gradops.kit._torch_private import is_plain_eager, is_plain_tensor
from gradops.kit.autograd import Derivative, Gradients, Saves
from gradops.kit.backends import Backend, choice, resolve
from gradops.kit.registration import register

ShapeRule = Callable[..., Tensor]

DECLARED: list["Operator"] = []
_SCALARS = frozenset({type(None), bool, int, float})


class Operator:
    """A primitive, called with positional arguments of which the first is a tensor.

    Its tensors all have the same leading batch dimensions, or size 1 there, and it counts dimensions
    from the end. So one more leading dimension never changes its meaning, which is all that vmap needs.

    Args:
        reference: The definition in plain PyTorch. Its name and annotations are the operator's.
        output: The shape rule: takes the arguments and returns the empty, contiguous output, named "out".
            For several outputs, their rules by name. If the first is empty, the others are zero.
        by_products: Shape rules, by name, of further outputs that only the derivative needs.
            An eager call that wants no gradient passes and returns None for them.
        cpu, gpu: "module:function", imported on first use. Takes the arguments, then the outputs to fill.
        derivative: Maps what was saved and each output's gradient (None for an unused one among
            several) to gradients by argument name. Without one, the reference is differentiated.
        saves: Given the call, says by name whether to keep a tensor for `derivative`. The others are kept.
        forward_mode: Runs when an argument carries a tangent. The reference, unless given.
        check_values: Raises on invalid values. Runs for CPU tensors only, where looking is free.
        cases: The module that holds the family's SAMPLES, REFUSALS and BENCHMARKS.
    """

    def __init__(
        self,
        reference: Callable[..., Any],
        *,
        output: ShapeRule | Mapping[str, ShapeRule],
        cpu: str,
        gpu: str,
        derivative: Derivative | None = None,
        saves: Saves | None = None,
        by_products: Mapping[str, ShapeRule] | None = None,
        forward_mode: Callable[..., Any] | None = None,
        check_values: Callable[..., None] | None = None,
        cases: str | None = None,
    ) -> None:
        self.name = reference.__name__
        self.reference = reference
        outputs = output if isinstance(output, Mapping) else {"out": output}
        by_products = by_products or {}
        self._first_rule, *self._later_rules = outputs.values()
        self._by_product_rules = list(by_products.values())
        self.forward_mode = forward_mode or reference
        self.check_values = check_values
        self.cases = cases
        names = tuple(inspect.signature(reference).parameters)
        self.gradients = Gradients(reference, names, tuple(outputs), tuple(by_products), derivative, saves)
        self._kernel_paths = {"numba": cpu, "triton": gpu}
        self._kernels: dict[tuple[Backend | None, torch.device], Callable[..., None] | None] = {}
        self._eager_function = self.gradients.function(torch.autograd.Function, self.run)
        self._registered = register(self)
        DECLARED.append(self)

    def __call__(self, *args: Any) -> Any:
        # The dispatcher costs more than a small kernel, so it is used only when something is watching.
        if torch.compiler.is_compiling() or not is_plain_eager():
            return self._registered(*args, choice.forced)
        wants_gradient = False
        for arg in args:
            # Telling that something is no tensor is slow, so the usual others are ruled out first.
            if type(arg) not in _SCALARS and isinstance(arg, Tensor):
                if not is_plain_tensor(arg):
                    return self._registered(*args, choice.forced)
                wants_gradient = wants_gradient or arg.requires_grad
        if wants_gradient and torch.is_grad_enabled():
            return self._eager_function.apply(*args, choice.forced)
        return self.run(args, choice.forced, False)

    def outputs(self, *args: Any) -> Any:
        """The one empty output, or a tuple of the outputs and the by-products."""
        first = self._first_rule(*args)
        others = [rule(*args) for rule in self._later_rules + self._by_product_rules]
        return (first, *others) if others else first

    def run(self, args: tuple[Any, ...], forced: Backend | None, with_by_products: bool = True) -> Any:
        """Compute the outputs from plain tensors, with no autograd."""
        first = args[0]
        if self.check_values and first.is_cpu:
            self.check_values(*args)
        try:
            kernel = self._kernels[forced, first.device]
        except KeyError:
            kernel = self._kernels[forced, first.device] = self._load_kernel(forced, first.device)
        outputs: list[Any] = [self._first_rule(*args)]
        for rule in self._later_rules:
            outputs.append(rule(*args))
        for rule in self._by_product_rules:
            outputs.append(rule(*args) if with_by_products else None)
        if outputs[0].numel():
            (kernel or self._fill_from_reference)(*args, *outputs)
        else:
            for sum_of_nothing in outputs[1 : 1 + len(self._later_rules)]:
                sum_of_nothing.zero_()
        return tuple(outputs) if len(outputs) > 1 else outputs[0]

    def _load_kernel(self, forced: Backend | None, device: torch.device) -> Callable[..., None] | None:
        name = resolve(forced, device.type)
        return None if name == "reference" else pkgutil.resolve_name(self._kernel_paths[name])

    def _fill_from_reference(self, *args_and_outputs: Any) -> None:
        count = len(self.gradients.names)
        with torch.no_grad():
            result = self.reference(*args_and_outputs[:count])
        values = result if isinstance(result, tuple) else (result,)
        for output, value in zip(args_and_outputs[count:], values, strict=True):
            if output is not None:
                output.copy_(value)


def like_first(first: Tensor, *others: Any) -> Tensor:
    """The commonest shape rule: one output with the first argument's shape and type."""
    return torch.empty_like(first) if first.is_contiguous() else first.new_empty(first.shape)


def is_inspectable(tensor: Tensor) -> bool:
    """Whether a public function can look at the tensor's values without waiting or breaking a trace."""
    return (
        not torch.compiler.is_compiling() and tensor.is_cpu and is_plain_eager() and is_plain_tensor(tensor)
    )


def declared_cases(kind: str) -> list[Any]:
    """The "SAMPLES", "REFUSALS" or "BENCHMARKS" of every family."""
    return [case for each in DECLARED if each.cases for case in pkgutil.resolve_name(f"{each.cases}:{kind}")]
