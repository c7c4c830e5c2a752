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

    Use it as a decorator. The operator works at once, and again after each part that its methods add. Adding
    a part again replaces it. Every part gets all the arguments by position, with the defaults filled in.

    The options go in `kit.Operator(reference, ...)`, or in `@functools.partial(kit.Operator, ...)`.

    Args:
        reference: The definition, which must depend on its arguments alone. The operator takes its name and
            its defaults. Annotate each parameter as `Tensor`, `Mask`, `Index`, `float`, `int`, `bool` or
            `str`, with `| None` if it is optional. Annotate the result as `Tensor` or as a tuple of them.
            The first parameter is a tensor, which sets the device. No parameter may be named `backend`,
            `out`, `shapes` or `wanted`.
        output: The shape rule, as for the method `output`.
        cpu: The CPU kernel, as for the method `cpu`.
        gpu: The GPU kernel, as for the method `gpu`.
        derivative: The backward pass, as for the method `derivative`.
        saves: Chooses which tensors are kept for the derivative. It takes a `Saved` that has no tensors, and
            returns a dict such as `{"x": False}`. Every tensor that it does not mark False is kept.
        by_products: A dict of shape rules, by name, for further outputs that only the derivative needs. The
            reference returns them last, and the caller gets them detached. An eager call that wants no
            gradient passes None for them to the kernel, and returns None.
        tangent: A rule that lets forward mode run on the kernel. It takes a `Saved` with every argument and
            result, and a dict of the tangents of those arguments that have one. It returns the output's
            tangent, or a tuple of the results' tangents in order, where any that is left out counts as 0.
        forward_mode: Without `tangent`, this runs in the place of the reference when an argument carries a
            tangent.
        check_values: Takes the arguments, and raises if their values are invalid. It runs only for CPU
            tensors, since reading the values of others would wait for their device.
        onnx: What `torch.onnx.export` traces in the place of the reference. Give it if the reference loops
            over a size, or uses an operation that ONNX lacks.
        batched: Promises that one more leading dimension on every tensor only makes a batch of calls.
            `torch.vmap` then makes one call, and not one for each item.
        raw: Saves host time behind a function that checks the arguments itself. No argument is converted,
            half precision is not widened, and the parts are taken on trust, so the shape rules must return
            contiguous tensors. An unused output's gradient is None, and a by-product's is dropped.
        namespace: Registers the operator as `torch.ops.<namespace>.<name>`. It must then get its `output`
            and `derivative` here, and cannot be defined again. Without one, its name in `torch.ops` is
            unique to its source.

    Examples:
        >>> @gradops.kit.Operator
        ... def cube(x: torch.Tensor) -> torch.Tensor:
        ...     return x**3
        >>> cube(torch.tensor([1, 2]))
        tensor([1., 8.])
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
        """The reference's name."""
        self.reference = reference
        """The plain function."""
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
        """Run the operator on the reference's arguments, with the backend of the first one's device."""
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
        """Add the shape rule, which allocates the outputs. It must come before a derivative or a kernel.

        The rule runs before every kernel, so raise `ValueError` in it for shapes that a kernel would misread.
        It may read shapes and types, but no values.

        Args:
            rule: Takes the arguments, and returns a new tensor on the input's device, or a tuple of them. A
                view of an argument is refused. The kernel gets them contiguous and with their contents, so
                it may add to zeros. A dict of rules, one for each output, also gives the outputs their names
                in `Saved`. Those must differ from the parameters' names.
        """
        self.definition.set_output(rule)
        self._runner.register()
        return rule

    def derivative(self, function: _Function) -> _Function:
        """Add the backward pass. Without one, the reference is run again and differentiated.

        Write it with torch's operations and other operators, and it can be differentiated in turn.

        Args:
            function: Takes a `Saved` and then each output's gradient, which is zeros if that output was not
                used. It returns a dict with a gradient, or None, for each name in `saved.wanted`.
        """
        self.definition.set_derivative(function)
        self._runner.register()
        return function

    def numba(self, function: _Function) -> _Function:
        """Add a CPU kernel, which Numba compiles on its first call.

        Args:
            function: Takes the arguments and then the outputs, which it fills. Tensors arrive as contiguous
                NumPy arrays, with half precision as float32. A `numba.prange` loop runs on as many threads
                as torch uses.
        """
        return self._with_kernel("numba", function, on_arrays=True)

    def cpu(self, function: _Kernel) -> _Kernel:
        """Add a CPU kernel that takes tensors, as an alternative to `numba`.

        Args:
            function: A Python function that takes the arguments, which may have any strides, and then the
                contiguous outputs, which it fills. Given as `"module:function"`, it is imported when it is
                first needed.
        """
        return self._with_kernel("numba", function)

    def gpu(self, function: _Kernel) -> _Kernel:
        """Add the function that launches Triton kernels. It runs with the input's GPU as the current device.

        Args:
            function: A Python function that takes the arguments, which may have any strides, and then the
                contiguous outputs, which it fills. Given as `"module:function"`, it is imported when it is
                first needed.
        """
        return self._with_kernel("triton", function)

    def _with_kernel(self, backend: Backend, kernel: _Kernel, on_arrays: bool = False) -> _Kernel:
        self.definition.set_kernel(backend, kernel, on_arrays)
        self._runner.kernels.clear()
        return kernel
