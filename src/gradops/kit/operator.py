"""One declaration gives an operator its backends, autograd, transforms and compilation."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from torch.compiler import is_dynamo_compiling

from gradops._core.backends import Backend
from gradops._core.conversion import converted
from gradops._core.definition import Defined, Definition, KernelFunction, ShapeRule
from gradops._core.dispatch import Runner
from gradops._core.sampled import Sampled
from gradops._core.saved import Derivative, Saves, Tangent
from gradops._core.signature import Signature

_Kernel = TypeVar("_Kernel", bound=KernelFunction | str)
_Rules = TypeVar("_Rules", bound=ShapeRule | Mapping[str, ShapeRule])
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Operator(Defined, Sampled):
    """A differentiable function, defined by a reference in plain PyTorch and made fast by kernels.

    Use it as a decorator. It works at once, and after each part that its own decorators add.

    >>> @gradops.kit.Operator
    ... def cube(x: torch.Tensor) -> torch.Tensor:
    ...     return x**3
    >>> cube(torch.tensor([1, 2]))
    tensor([1., 8.])

    Args:
        reference: The definition. Its name, annotations and defaults are the operator's.
        output, cpu, gpu, derivative: As for the methods of those names.
        saves: Given the call, says by name whether to keep a tensor for `derivative`. The others are kept.
        by_products: Shape rules, by name, of further outputs that only the derivative needs.
            An eager call that wants no gradient passes and returns None for them.
        tangent: Maps a `Saved`, which lacks nothing, and the arguments' tangents by name to the output's
            tangent, or to a tuple of the outputs'. Forward mode then runs the kernel, and this rule.
        forward_mode: Without that rule, this runs when an argument carries a tangent. The reference, unless
            given.
        check_values: Raises on invalid values. Runs for CPU tensors only, where looking is free.
        onnx: What `torch.onnx.export` traces in the operator's place. The reference, unless given.
        batched: Promises that one more leading dimension on every tensor only makes a batch of calls.
            Then vmap is one call, and otherwise a loop.
        raw: Converts no argument, widens no half precision, and takes the parts on trust.
            For an operator behind a function that checks the arguments itself.
        namespace: Registers it as `torch.ops.<namespace>.<name>`, which can be done only once.
            Otherwise its name there is unique to this version of it.
    """

    def __init__(
        self,
        reference: Callable[..., Any],
        *,
        output: ShapeRule | Mapping[str, ShapeRule] | None = None,
        cpu: KernelFunction | str | None = None,
        gpu: KernelFunction | str | None = None,
        derivative: Derivative | None = None,
        saves: Saves | None = None,
        by_products: Mapping[str, ShapeRule] | None = None,
        tangent: Tangent | None = None,
        forward_mode: Callable[..., Any] | None = None,
        check_values: Callable[..., None] | None = None,
        onnx: Callable[..., Any] | None = None,
        batched: bool = False,
        raw: bool = False,
        namespace: str | None = None,
    ) -> None:
        super().__init__()
        signature = Signature(reference, raw)
        functools.update_wrapper(self, reference, updated=())
        self.name: str = reference.__name__
        self.reference = reference
        hooks = saves, forward_mode, check_values, onnx, tangent
        self.definition = Definition(signature, namespace, batched, dict(by_products or {}), *hooks)
        if output is not None:
            self.definition.set_output(output)
        if derivative:
            self.definition.set_derivative(derivative)
        self._runner = Runner(self.definition)
        self._raw_count = len(signature.names) if raw else -1
        for add, kernel in (self.cpu, cpu), (self.gpu, gpu):
            if kernel is not None:
                add(kernel)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if keywords or len(args) != self._raw_count:
            signature = self.definition.signature
            if is_dynamo_compiling():
                keywords = signature.with_constant_defaults(args, keywords)
            bound = signature.bind(args, keywords)
            return self._runner(*(bound if signature.raw else converted(signature, bound)))
        return self._runner(*args)

    def __repr__(self) -> str:
        return f"<operator {self.name}: {', '.join(['reference', *self.definition.loaders])}>"

    def __reduce__(self) -> str:
        """Copied and pickled by name, as a function is."""
        return self.reference.__qualname__

    def output(self, rule: _Rules) -> _Rules:
        """Add the shape rule, which takes the arguments and returns the empty output, or a tuple of them.

        It runs before every kernel, so it is the place to refuse bad shapes. Several outputs may
        instead have a rule each, in a dict by name.
        """
        self.definition.set_output(rule)
        self._runner.register()
        return rule

    def derivative(self, function: _Function) -> _Function:
        """Add the backward pass, which maps a `Saved` and each output's gradient to gradients by name.

        Write it with torch and with other operators, and it can be differentiated in turn.
        Without one, the reference is differentiated.
        """
        self.definition.set_derivative(function)
        self._runner.register()
        return function

    def numba(self, function: _Function) -> _Function:
        """Add a CPU kernel for Numba to compile. It takes the arguments, then the outputs to fill.

        Tensors arrive as contiguous NumPy arrays, half precision as float32. `prange` runs in parallel.
        """
        return self._with_kernel("numba", function, on_arrays=True)

    def cpu(self, function: _Kernel) -> _Kernel:
        """Add a CPU kernel that takes tensors as they are. In other ways it is like `gpu`."""
        return self._with_kernel("numba", function)

    def gpu(self, function: _Kernel) -> _Kernel:
        """Add the function that launches Triton kernels, or its name as "module:function" to import later.

        It takes the arguments, which may have any strides, then the contiguous outputs to fill.
        """
        return self._with_kernel("triton", function)

    def _with_kernel(self, backend: Backend, kernel: _Kernel, on_arrays: bool = False) -> _Kernel:
        self.definition.set_kernel(backend, kernel, on_arrays)
        self._runner.kernels.clear()
        return kernel
