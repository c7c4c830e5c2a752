"""An entry of `torch.ops` whose schema can grow without breaking the programs that were saved with it.

A saved program passes its arguments by position. So those added since come last in the schema and have
defaults, while all our own code lists them where they belong: before the backend and the late numbers.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

Function = Callable[..., Any]


class Argument(NamedTuple):
    declaration: str
    """Its type and name."""
    added: int = 0
    """0 if it was always there. The later it was added, the larger."""
    default: Any = None

    def __str__(self) -> str:
        return f"{self.declaration}={self.default!r}" if self.added else self.declaration


class Operation:
    """`call`, and each function that is registered here, takes all the `arguments` in their given order."""

    def __init__(
        self,
        library: torch.library.Library,
        name: str,
        arguments: Sequence[Argument],
        results: str,
        tags: Any,
    ) -> None:
        self._library, self._defaults = library, [each.default for each in arguments]
        self._order = sorted(range(len(arguments)), key=lambda place: arguments[place].added)
        self._has_grown = any(each.added for each in arguments)
        library.define(
            f"{name}({', '.join(map(str, self._as_in_schema(arguments)))}) -> {results}", tags=tags
        )
        self.op = getattr(getattr(torch.ops, library.ns), name).default
        self.call = self._call_reordered if self._has_grown else self.op

    def implement(self, kernel: Function, key: str) -> None:
        self._library.impl(self.op, self._receiving(kernel), key)

    def wrap_kernel(self, wrapper: Function, key: str) -> None:
        """The wrapper takes the inputs as a tuple, and a function that runs the kernel that it replaces."""
        replaced = torch.library.get_kernel(self.op, key)

        def kernel(keys: Any, *given: Any) -> Any:
            return wrapper(self._as_ours(given, self._defaults), lambda: replaced.call_boxed(keys, *given))

        self._library.impl(self.op, kernel, key, with_keyset=True)

    def register_fake(self, rule: Function) -> None:
        torch.library.register_fake(self.op, self._receiving(rule), lib=self._library)

    def register_vmap(self, rule: Function) -> None:
        def reordered(info: Any, in_dims: Sequence[int | None], *given: Any) -> Any:
            dims = self._as_ours(in_dims, [None] * len(self._order))
            return rule(info, dims, *self._as_ours(given, self._defaults))

        torch.library.register_vmap(self.op, reordered, lib=self._library)

    def register_autograd(self, backward: Function, save: Function) -> None:
        torch.library.register_autograd(
            self.op,
            lambda ctx, *grads: self._as_in_schema(backward(ctx, *grads))[: len(ctx.needs_input_grad)],
            setup_context=lambda ctx, inputs, output: save(
                ctx, self._as_ours(inputs, self._defaults), output
            ),
            lib=self._library,
        )

    def _call_reordered(self, *inputs: Any) -> Any:
        return self.op(*self._as_in_schema(inputs))

    def _receiving(self, function: Function) -> Function:
        if not self._has_grown:
            return function
        return lambda *given: function(*self._as_ours(given, self._defaults))

    def _as_in_schema(self, values: Sequence[Any]) -> tuple[Any, ...]:
        return tuple([values[place] for place in self._order])

    def _as_ours(self, given: Sequence[Any], defaults: Sequence[Any]) -> tuple[Any, ...]:
        """The dispatcher leaves out the last arguments if they have their defaults."""
        values = [*defaults]
        for place, value in zip(self._order, given, strict=False):
            values[place] = value
        return tuple(values)
