"""Runs an operator: straight to its kernel in plain eager mode, and otherwise through torch's dispatcher."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_dynamo_compiling

from gradops._core import threads
from gradops._core.autograd import Gradients
from gradops._core.backends import Choice, choice, resolve
from gradops._core.definition import Defined, Definition, KernelFunction
from gradops._core.late_operator import LateOperator
from gradops._core.onnx_export import is_exporting_to_onnx
from gradops._core.private.torch import direct_apply, is_plain_eager, is_plain_tensor
from gradops._core.registration import Registration

RUNNERS: list["Runner"] = []


class Runner(Defined):
    """Call it with every argument, converted and in order."""

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.kernels: dict[tuple[Choice, torch.device], KernelFunction | None] = {}
        """Those looked up so far. None is the reference."""
        self.op: Any = None
        """What `torch.ops` knows it as, once it has a shape rule."""
        self._tensor_places = definition.signature.tensor_places
        self._real_places = definition.signature.real_places
        if definition.rules:
            self.register()
        RUNNERS.append(self)

    def register(self) -> None:
        """Anew after each change, so that nothing compiled for the old operator is used for this one."""
        definition = self.definition
        if definition.namespace and self.op:
            raise TypeError(f"{definition.name} has a namespace, so give Operator its output and derivative")
        (self._first_rule, *self._later_rules), self._by_product_rules = definition.allocators()
        self._has_one_result = definition.signature.result_count == 1
        self._first_makes_several = len(definition.rules) < len(definition.output_names)
        gradients = Gradients(definition)
        registration = Registration(definition, gradients, self._run, self._empty_results)
        self.op, self._with_dispatcher = registration.op, registration.call
        if self._real_places:
            self._with_dispatcher = LateOperator(definition, gradients, registration)
        self._with_autograd = direct_apply(gradients.function(torch.autograd.Function, self._run))
        if definition.by_products and not definition.signature.raw:
            self._with_autograd = _detaching(self._with_autograd, len(definition.output_names))
            self._with_dispatcher = _detaching(self._with_dispatcher, len(definition.output_names))

    def __call__(self, *args: Any) -> Any:
        if self.op is None:
            return self._run_reference_alone(args)
        # The dispatcher costs more than a small kernel, so it is used only when something is watching.
        if is_dynamo_compiling() or not is_plain_eager():
            if is_exporting_to_onnx() and not is_dynamo_compiling():
                return self.definition.call_for_onnx(*args)
            return self._with_dispatcher(*args, choice.forced)
        for place in self._real_places:
            if type(args[place]) is Tensor:  # a late number, which a graph break has let out
                return self._with_dispatcher(*args, choice.forced)
        wants_gradient = False
        for place in self._tensor_places:
            if (arg := args[place]) is not None:
                if not is_plain_tensor(arg):
                    return self._with_dispatcher(*args, choice.forced)
                wants_gradient = wants_gradient or arg.requires_grad
        if wants_gradient and torch.is_grad_enabled():
            return self._with_autograd(*args, choice.forced)
        return self._run(args, choice.forced, False)

    def _run_reference_alone(self, args: tuple[Any, ...]) -> Any:
        """With no shape rule there is nothing to register: torch sees the reference's own operations."""
        self._refuse_absent(choice.forced)
        if not is_compiling():
            self.kernels[choice.forced, args[0].device] = None
        if self.definition.check_values and is_inspectable(args[0]):
            self.definition.check_values(*args)
        return self.definition.signature.call_reference(*args)

    def _empty_results(self, args: tuple[Any, ...], with_by_products: bool = True) -> Any:
        first = self._first_rule(*args)
        if self._has_one_result:
            return first
        results: list[Any] = [*first] if self._first_makes_several else [first]
        for rule in self._later_rules:
            results.append(rule(*args))
        for rule in self._by_product_rules:
            results.append(rule(*args) if with_by_products else None)
        return tuple(results)

    def _run(self, args: tuple[Any, ...], forced: Choice, with_by_products: bool = True) -> Any:
        """Compute the results from plain tensors, with no autograd."""
        first, definition = args[0], self.definition
        if definition.check_values and first.is_cpu:
            definition.check_values(*args)
        try:
            kernel = self.kernels[forced, first.device]
        except KeyError:
            kernel = self.kernels[forced, first.device] = self._load_kernel(forced, first.device)
        result = self._empty_results(args, with_by_products)
        outputs = (result,) if self._has_one_result else result
        if outputs[0].numel():
            (kernel or definition.fill_from_reference)(*args, *outputs)
        elif any(each is not None and each.numel() for each in outputs):
            definition.fill_from_reference(*args, *outputs)  # so that no kernel meets an empty first output
        return result

    def _refuse_absent(self, forced: Choice) -> None:
        if forced in ("numba", "triton") and forced not in self.definition.loaders:
            name = self.definition.name
            raise RuntimeError(f"backend {forced!r} cannot run: {name} has no {forced} kernel")

    def _load_kernel(self, forced: Choice, device: torch.device) -> KernelFunction | None:
        self._refuse_absent(forced)
        with threads.loading:
            load = self.definition.loaders.get(resolve(forced, device))
            return load() if load else None


def _detaching(function: Callable[..., Any], output_count: int) -> Callable[..., Any]:
    """The caller's by-products have no gradient, or a compiled backward pass would always work one out."""

    def call(*inputs: Any) -> tuple[Tensor, ...]:
        results = function(*inputs)
        return *results[:output_count], *[each.detach() for each in results[output_count:]]

    return call


def holds_values(tensor: Tensor) -> bool:
    """Whether a public function can look at the tensor's values without breaking a trace."""
    return not is_compiling() and is_plain_eager() and is_plain_tensor(tensor)


def is_inspectable(tensor: Tensor) -> bool:
    """Whether it can do so without waiting, too."""
    return tensor.is_cpu and holds_values(tensor)
