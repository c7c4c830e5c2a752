"""What has been declared of an operator. `dispatch.py` runs it."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from gradops._core import guards
from gradops._core.backends import Backend, is_jit_disabled
from gradops._core.onnx_export import refuse, refuse_legacy_exporter
from gradops._core.saved import Derivative, Saves, Tangent
from gradops._core.signature import Signature

ShapeRule = Callable[..., Any]
KernelFunction = Callable[..., None]


@dataclass(eq=False)
class Definition:
    """`kit.Operator` describes the parts. Its methods fill in the fields from `rules` on."""

    signature: Signature
    namespace: str | None = None
    batched: bool = False
    by_products: Mapping[str, ShapeRule] = field(default_factory=dict)
    saves: Saves | None = None
    forward_mode: Callable[..., Any] | None = None
    check_values: Callable[..., None] | None = None
    onnx: Callable[..., Any] | None = None
    tangent: Tangent | None = None
    derivative: Derivative | None = None
    rules: tuple[ShapeRule, ...] = ()
    output_names: tuple[str, ...] = ()
    loaders: dict[Backend, Callable[[], KernelFunction]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.signature.name

    @property
    def result_names(self) -> tuple[str, ...]:
        return *self.output_names, *self.by_products

    def set_output(self, rule: ShapeRule | Mapping[str, ShapeRule]) -> None:
        count = self.signature.result_count - len(self.by_products)
        rules: Mapping[str, ShapeRule] = rule if isinstance(rule, Mapping) else {"out": rule}
        if count < 1 or len(rules) not in (1, count):
            raise TypeError(f"{self.name} has {count} outputs, but {len(rules)} shape rules")
        for each in *rules.values(), *self.by_products.values():
            guards.require_parameters(f"the shape rule of {self.name}", each, self.signature.names)
        names = tuple(rules if len(rules) == count else (f"out{n}" for n in range(count)))
        guards.require_distinct(self.name, (*self.signature.names, *names, *self.by_products))
        self.rules, self.output_names = tuple(rules.values()), names

    def set_derivative(self, function: Derivative) -> None:
        self.require_rule("a derivative")
        grads = [f"grad_{name}" for name in self.output_names]
        role = f"the derivative of {self.name}, which is annotated as returning {len(grads)} tensor(s),"
        guards.require_parameters(role, function, ["saved", *grads])
        self.derivative = function

    def set_kernel(self, backend: Backend, kernel: KernelFunction | str, on_arrays: bool = False) -> None:
        """It is imported, or handed to Numba, only when a call needs it."""
        self.require_rule("a kernel")
        role = f"the {backend} kernel of {self.name}"
        if not isinstance(kernel, str):
            guards.require_parameters(role, kernel, self.signature.names + self.result_names)
        self.loaders[backend] = cache(partial(self._load, backend, role, kernel, on_arrays))

    def _load(
        self, backend: Backend, role: str, kernel: KernelFunction | str, on_arrays: bool
    ) -> KernelFunction:
        if self.namespace == "gradops" and backend == "numba" and is_jit_disabled():
            return self.fill_from_reference
        function = pkgutil.resolve_name(kernel) if isinstance(kernel, str) else kernel
        if on_arrays:
            from gradops._core import cpu

            return cpu.on_arrays(function, len(self.signature.names))
        guards.require_filling(role, function, len(self.signature.names))
        return function if self.signature.raw else guards.guarded_kernel(role, function)

    def require_rule(self, part: str) -> None:
        if not self.rules:
            raise TypeError(f"{self.name} needs a shape rule before {part}: add it with @{self.name}.output")

    def allocators(self) -> tuple[list[ShapeRule], list[ShapeRule]]:
        """The shape rules of the outputs, and those of the by-products, guarded unless raw."""
        if self.signature.raw:
            return [*self.rules], [*self.by_products.values()]
        guarded = partial(guards.guarded_rule, f"the shape rule of {self.name}")
        each_makes = len(self.output_names) // len(self.rules)
        return (
            [guarded(rule, each_makes) for rule in self.rules],
            [guarded(rule, 1) for rule in self.by_products.values()],
        )

    def traced_parts(self) -> list[Any]:
        """The functions that can leave their mark on a compiled graph."""
        parts = self.signature.reference, self.derivative, self.saves, self.forward_mode, self.tangent
        return [part for part in (*parts, *self.rules, *self.by_products.values()) if part]

    def call_for_onnx(self, *args: Any) -> Any:
        """A built-in primitive has a form only if it declares one."""
        if self.namespace == "gradops" and not self.onnx:
            refuse(f"the operator gradops.{self.name}")
        refuse_legacy_exporter(self.name)
        return (self.onnx or self.signature.call_reference)(*args)

    def fill_from_reference(self, *args_and_outputs: Any) -> None:
        """Stands in for a kernel."""
        count, raw = len(self.signature.names), self.signature.raw
        with torch.no_grad():
            result = self.signature.call_reference(*args_and_outputs[:count])
        outputs, values = args_and_outputs[count:], result if isinstance(result, tuple) else (result,)
        checked = self.output_names if raw else self.result_names
        for name, output, value in zip(checked, outputs, values, strict=False):
            may_convert = raw or name in self.by_products
            if output is not None and not (
                output.shape == value.shape and (may_convert or output.dtype == value.dtype)
            ):
                raise RuntimeError(
                    f"the shape rule of {self.name} makes {name} {tuple(output.shape)} of {output.dtype}, "
                    f"but the reference makes it {tuple(value.shape)} of {value.dtype}"
                )
        for output, value in zip(outputs, values, strict=True):
            if output is not None:
                output.copy_(value)


class Defined:
    """An object that stands for its definition, wherever a function reads it."""

    definition: Definition


def like_first(first: Tensor, *others: Any) -> Tensor:
    """The commonest shape rule: one output with the first argument's shape and type."""
    return torch.empty_like(first) if first.is_contiguous() else first.new_empty(first.shape)
