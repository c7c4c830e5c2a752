"""One declaration gives an operator its backends, autograd, transforms and compilation."""

import functools
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_dynamo_compiling

from gradops._core import guards
from gradops._core.autograd import Derivative, Gradients, Saves
from gradops._core.backends import Backend, Choice, choice, resolve
from gradops._core.cases import Arguments, Recipe
from gradops._core.fingerprint import describe_code, fingerprint
from gradops._core.private.torch import is_plain_eager, is_plain_tensor
from gradops._core.registration import register, unique_name
from gradops._core.signature import Signature

ShapeRule = Callable[..., Any]
KernelFunction = Callable[..., None]
_Kernel = TypeVar("_Kernel", bound=KernelFunction | str)
_Rules = TypeVar("_Rules", bound=ShapeRule | Mapping[str, ShapeRule])
_Function = TypeVar("_Function", bound=Callable[..., Any])

DECLARED: list["Operator"] = []


class Operator:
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
        forward_mode: Runs when an argument carries a tangent. The reference, unless given.
        check_values: Raises on invalid values. Runs for CPU tensors only, where looking is free.
        batched: Promises that one more leading dimension on every tensor only makes a batch of calls.
            Then vmap is one call, and otherwise a loop.
        raw: Converts no argument, widens no half precision, and takes the parts on trust.
            For an operator behind a function that checks the arguments itself.
        namespace: Registers it as `torch.ops.<namespace>.<name>`, which can be done only once.
            Otherwise its name there is unique to this version of it.
        cases: Internal. The module that holds a built-in family's SAMPLES, REFUSALS and BENCHMARKS.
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
        forward_mode: Callable[..., Any] | None = None,
        check_values: Callable[..., None] | None = None,
        batched: bool = False,
        raw: bool = False,
        namespace: str | None = None,
        cases: str | None = None,
    ) -> None:
        self._signature = Signature(reference, raw)
        functools.update_wrapper(self, reference, updated=())
        self.name: str = reference.__name__
        self.reference = reference
        self._forward_mode = forward_mode
        self._derivative, self._saves, self._check_values = derivative, saves, check_values
        self._batched, self._raw, self._namespace, self._cases = batched, raw, namespace, cases
        self._rules: list[ShapeRule] = []
        self._by_product_names = tuple(by_products or {})
        self._by_product_rules = list((by_products or {}).values())
        self._samples: dict[str, Recipe] = {}
        self._benchmarks: dict[tuple[str, str | None], Recipe] = {}
        self._loaders: dict[Backend, Callable[[], KernelFunction]] = {}
        self._kernels: dict[tuple[Choice, torch.device], KernelFunction | None] = {}
        self._registered: Any = None
        self._raw_count = -1  # a call with this many arguments, all positional, can run as it is
        if output is not None:
            self.output(output)
        elif derivative:
            self._require_rule("a derivative")
        for add, kernel in (self.cpu, cpu), (self.gpu, gpu):
            if kernel is not None:
                add(kernel)
        DECLARED.append(self)

    def __repr__(self) -> str:
        return f"<operator {self.name}: {', '.join(['reference', *self._loaders])}>"

    def __reduce__(self) -> str:
        """Copied and pickled by name, as a function is."""
        return self.reference.__qualname__

    # Declaring

    def output(self, rule: _Rules) -> _Rules:
        """Add the shape rule, which takes the arguments and returns the empty output, or a tuple of them.

        It runs before every kernel, so it is the place to refuse bad shapes. Several outputs may
        instead have a rule each, in a dict by name.
        """
        count = self._signature.result_count - len(self._by_product_names)
        rules: Mapping[str, ShapeRule] = rule if isinstance(rule, Mapping) else {"out": rule}
        role = f"the shape rule of {self.name}"
        if count < 1 or len(rules) not in (1, count):
            raise TypeError(f"{self.name} has {count} outputs, but {len(rules)} shape rules")
        for each in *rules.values(), *self._by_product_rules:
            guards.require_parameters(role, each, self._signature.names)
        names = tuple(rules if len(rules) == count else (f"out{n}" for n in range(count)))
        guards.require_distinct(self.name, self._signature.names + names + self._by_product_names)

        def guarded(each: ShapeRule, results: int) -> ShapeRule:
            return each if self._raw else guards.guarded_rule(role, each, results)

        self._rules, self._output_names = list(rules.values()), names
        self._first_rule, *self._later_rules = [guarded(each, count // len(rules)) for each in self._rules]
        self._last_rules = [guarded(each, 1) for each in self._by_product_rules]
        self._one_rule_for_several = len(rules) < count
        self._register()
        return rule

    def derivative(self, function: _Function) -> _Function:
        """Add the backward pass, which maps a `Saved` and each output's gradient to gradients by name.

        Write it with torch and with other operators, and it can be differentiated in turn.
        Without one, the reference is differentiated.
        """
        self._require_rule("a derivative")
        grads = [f"grad_{name}" for name in self._output_names]
        role = f"the derivative of {self.name}, which is annotated as returning {len(grads)} tensor(s),"
        guards.require_parameters(role, function, ["saved", *grads])
        self._derivative = function
        self._register()
        return function

    def numba(self, function: _Function) -> _Function:
        """Add a CPU kernel for Numba to compile. It takes the arguments, then the outputs to fill.

        Tensors arrive as contiguous NumPy arrays, half precision as float32. `prange` uses torch's threads.
        """
        self._require_kernel("numba", function)

        @functools.cache
        def load() -> KernelFunction:
            from gradops._core.cpu import on_arrays

            return on_arrays(function, len(self._signature.names))

        self._add_loader("numba", load)
        return function

    def cpu(self, function: _Kernel) -> _Kernel:
        """Add a CPU kernel that takes tensors as they are. In other ways it is like `gpu`."""
        self._add_kernel("numba", function)
        return function

    def gpu(self, function: _Kernel) -> _Kernel:
        """Add the function that launches Triton kernels, or its name as "module:function" to import later.

        It takes the arguments, which may have any strides, then the contiguous outputs to fill.
        """
        self._add_kernel("triton", function)
        return function

    def sample(self, inputs: _Function) -> _Function:
        """Add inputs for the checker: a function from a `Draw` to the arguments, as a tuple or a dict.

        Its further parameters are sizes. Give them small defaults; the checker tries awkward ones too.
        """
        self._samples[inputs.__name__] = Recipe.of(inputs)
        return inputs

    def benchmark(self, inputs: Callable[..., Arguments], device: str | None = None, /, **sizes: int) -> None:
        """Have `gradops bench` time a sample at these sizes, on "cpu" or "cuda" or by default on both."""
        if device not in (None, "cpu", "cuda"):
            raise ValueError(f"device must be 'cpu', 'cuda' or None, got {device!r}")
        recipe = Recipe.of(inputs).resized(**sizes)
        self._benchmarks[recipe.name, device] = recipe

    def _require_rule(self, part: str) -> None:
        if self._registered is None:
            raise TypeError(f"{self.name} needs a shape rule before {part}: add it with @{self.name}.output")

    def _require_kernel(self, backend: Backend, function: Any) -> None:
        self._require_rule("a kernel")
        if not isinstance(function, str):
            names = *self._signature.names, *self._output_names, *self._by_product_names
            guards.require_parameters(f"the {backend} kernel of {self.name}", function, names)

    def _add_kernel(self, backend: Backend, kernel: KernelFunction | str) -> None:
        self._require_kernel(backend, kernel)

        def load() -> KernelFunction:
            function = pkgutil.resolve_name(kernel) if isinstance(kernel, str) else kernel
            role = f"the {backend} kernel of {self.name}"
            guards.require_filling(role, function, len(self._signature.names))
            return function if self._raw else guards.guarded_kernel(role, function)

        self._add_loader(backend, load)

    def _add_loader(self, backend: Backend, load: Callable[[], KernelFunction]) -> None:
        self._loaders[backend] = load
        self._kernels.clear()

    def _register(self) -> None:
        """Anew after each change, so that nothing compiled for the old operator is used for this one."""
        if self._namespace and self._registered:
            raise TypeError(f"{self.name} has a namespace, so give Operator its output and derivative")
        derivative = self._derivative
        if derivative and not self._raw:
            derivative = guards.guarded_derivative(f"the derivative of {self.name}", derivative)
        without_outputs = dict.fromkeys(self._output_names + self._by_product_names, False)
        self._gradients = Gradients(
            self._signature,
            self._output_names,
            self._by_product_names,
            derivative,
            self._saves if derivative else lambda call: without_outputs,
            raw=self._raw,
        )
        self._with_autograd = eager_apply(self._gradients.function(torch.autograd.Function, self._run))
        digest = None if self._namespace else fingerprint(self, describe_code, repeats=False)
        self._name_recurs = bool(self._namespace or digest)  # in a later process
        name = self.name if self._namespace else unique_name(self.name, digest)
        self._registered = register(self, self._namespace, name)
        self._with_dispatcher: Any = self._registered
        if self._by_product_names and not self._raw:
            self._with_autograd = _detaching(self._with_autograd, len(self._output_names))
            self._with_dispatcher = _detaching(self._registered, len(self._output_names))
        self._raw_count = len(self._signature.names) if self._raw else -1

    def _traced_parts(self) -> list[Any]:
        """The functions that can leave their mark on a compiled graph."""
        parts = (
            self.reference,
            self._derivative,
            self._saves,
            self._forward_mode,
            *self._rules,
            *self._by_product_rules,
        )
        return [part for part in parts if part]

    # Running

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if keywords or len(args) != self._raw_count:
            args = self._signature.bind(args, keywords)
            if self._registered is None:
                return self._run_reference_alone(args)
        # The dispatcher costs more than a small kernel, so it is used only when something is watching.
        if is_dynamo_compiling() or not is_plain_eager():
            return self._with_dispatcher(*args, choice.forced)
        wants_gradient = False
        for place in self._signature.tensor_places:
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
            self._kernels[choice.forced, args[0].device] = None
        if self._check_values and is_inspectable(args[0]):
            self._check_values(*args)
        return self._signature.call_reference(*args)

    def _empty_outputs(self, *args: Any) -> Any:
        """The one empty output, or a tuple of the outputs and the by-products."""
        first = self._first_rule(*args)
        outputs = [*first] if self._one_rule_for_several else [first]
        outputs += [rule(*args) for rule in self._later_rules + self._last_rules]
        return tuple(outputs) if len(outputs) > 1 else first

    def _run(self, args: tuple[Any, ...], forced: Choice, with_by_products: bool = True) -> Any:
        """Compute the outputs from plain tensors, with no autograd."""
        first = args[0]
        if self._check_values and first.is_cpu:
            self._check_values(*args)
        try:
            kernel = self._kernels[forced, first.device]
        except KeyError:
            kernel = self._kernels[forced, first.device] = self._load_kernel(forced, first.device)
        out = self._first_rule(*args)
        if self._signature.result_count == 1:
            if out.numel():
                (kernel or self._fill_from_reference)(*args, out)
            return out
        outputs: list[Any] = [*out] if self._one_rule_for_several else [out]
        for rule in self._later_rules:
            outputs.append(rule(*args))
        for rule in self._last_rules:
            outputs.append(rule(*args) if with_by_products else None)
        if outputs[0].numel():
            (kernel or self._fill_from_reference)(*args, *outputs)
        elif any(each is not None and each.numel() for each in outputs):
            self._fill_from_reference(*args, *outputs)  # no kernel has to cope with an empty first output
        return tuple(outputs)

    def _refuse_absent(self, forced: Choice) -> None:
        if forced in ("numba", "triton") and forced not in self._loaders:
            raise RuntimeError(f"backend {forced!r} cannot run: {self.name} has no {forced} kernel")

    def _load_kernel(self, forced: Choice, device: torch.device) -> KernelFunction | None:
        self._refuse_absent(forced)
        load = self._loaders.get(resolve(forced, device.type))
        return load() if load else None

    def _fill_from_reference(self, *args_and_outputs: Any) -> None:
        count = len(self._signature.names)
        with torch.no_grad():
            result = self._signature.call_reference(*args_and_outputs[:count])
        outputs, values = args_and_outputs[count:], result if isinstance(result, tuple) else (result,)
        checked = self._output_names if self._raw else self._output_names + self._by_product_names
        for name, output, value in zip(checked, outputs, values, strict=False):
            may_convert = self._raw or name in self._by_product_names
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


def eager_apply(function: Any) -> Any:
    """`function.apply`, less the Python that only torch.func needs."""
    return super(torch.autograd.Function, function).apply


def _detaching(function: Callable[..., Any], output_count: int) -> Callable[..., Any]:
    """The caller's by-products have no gradient, or a compiled backward pass would always work one out."""

    def call(*inputs: Any) -> tuple[Tensor, ...]:
        results = function(*inputs)
        return *results[:output_count], *[each.detach() for each in results[output_count:]]

    return call


def like_first(first: Tensor, *others: Any) -> Tensor:
    """The commonest shape rule: one output with the first argument's shape and type."""
    return torch.empty_like(first) if first.is_contiguous() else first.new_empty(first.shape)


def is_inspectable(tensor: Tensor) -> bool:
    """Whether a public function can look at the tensor's values without waiting or breaking a trace."""
    return not is_compiling() and tensor.is_cpu and is_plain_eager() and is_plain_tensor(tensor)
