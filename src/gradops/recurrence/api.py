"""`gradops.recurrence`: write one step, and get the kernels."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from gradops._core import threads
from gradops._core.arguments import as_choice, as_flag
from gradops._core.backends import Backend, choice
from gradops._core.distributed.sharding import is_dtensor, on_shards
from gradops._core.late_numbers import is_tracing
from gradops._core.onnx_export import is_exporting_to_onnx, refuse
from gradops._core.sampled import Sampled
from gradops._core.signature import Parameters
from gradops.recurrence import operator
from gradops.recurrence.arguments import Call, checked, rebuilt
from gradops.recurrence.operator import KERNELS, Options, sequences_in
from gradops.recurrence.primitive import Compute
from gradops.recurrence.step import read
from gradops.recurrence.tracing.tracer import Tracer
from gradops.recurrence.walks import Places, backward_walk, forward_walk

MOST_STATES_GUESSED = 6


def recurrence(step: Callable[..., Any]) -> "Recurrence":
    """Turn one step, written in elementwise PyTorch, into a differentiable loop with CPU and GPU kernels.

    Use it as a decorator, outside any code that `torch.compile` compiles. Call the result with the step's
    arguments, with the initial state in the place of the state. `dim=` names the dimension of time, which is
    the last by default, and `reverse=True` runs from the end. The call returns the last state and the outputs
    of all the steps.

    Args:
        step: A function, a bound method, a module or a `functools.partial`. It takes the state and then its
            other arguments, none of which may be named `dim` or `reverse`. It returns the next state and this
            step's output. Each of those is a tensor or a flat tuple of tensors, and the output may be None.

    Examples:
        >>> @gradops.recurrence
        ... def peak(level, x, decay):
        ...     level = torch.maximum(x, decay * level)
        ...     return level, level
        >>> peak(0.0, torch.tensor([4.0, 1.0, 3.0, 0.0]), 0.5)
        (tensor(1.5000), tensor([4.0000, 2.0000, 3.0000, 1.5000]))
    """
    if is_dynamo_compiling():
        raise RuntimeError(
            "make a recurrence outside the code that torch.compile compiles, and call it inside"
        )
    return Recurrence(step)


class Recurrence(Sampled):
    """The loop that `gradops.recurrence` makes of a step.

    Attributes:
        step (Callable): The plain function, which does one step.
        name (str): That function's name.
    """

    def __init__(self, step: Callable[..., Any]) -> None:
        if not callable(step):
            raise TypeError(f"a recurrence's step must be a function, got {type(step).__name__}")
        super().__init__()
        parameters = self._parameters = _parameters_of(step)
        self.step, self.name, self.parameters = step, parameters.name, parameters.names
        if len(parameters.names) < 2 or parameters.names[0] == "self":
            raise TypeError(
                f"{self.name} must take the state and then other arguments, got {parameters.names}. "
                "For a method, call gradops.recurrence(self.method)"
            )
        if taken := {"dim", "reverse"}.intersection(parameters.names):
            raise TypeError(
                f"parameter {min(taken)!r} of {self.name} needs another name: the call uses that one"
            )
        functools.update_wrapper(self, step, updated=())
        del self.__wrapped__  # type: ignore[attr-defined]  # the step's signature is not the call's
        self._tracer = Tracer(step, parameters)
        self._latest: tuple[str, Places, bool] | None = None

    def __call__(
        self, /, *args: Any, dim: int = -1, reverse: bool = False, **keywords: Any
    ) -> tuple[Any, Any]:
        """Run the step along `dim`. Every floating tensor gets a gradient, including the initial state.

        Args:
            *args: The step's arguments, with the initial state first. That state is a number, a tensor or a
                flat tuple of them. Each tensor in it is 0-d or has the other arguments' shape without `dim`,
                where a size of 1 on either side broadcasts. The other arguments are numbers, None, 0-d
                tensors, or tensors of one rank with each size equal or 1. At least one must have dimensions.
                One of size 1 along `dim` is the same at every step.
            dim: The dimension of time.
            reverse: Whether to run from the last step to the first. Each output stays at its step's place.
            **keywords: Any of the step's arguments, by name.

        Returns:
            last: The last state, grouped as the initial one is. Its tensors lack `dim`.
            outputs: The outputs of all the steps, stacked along `dim` and grouped as the step returns them.
        """
        if is_exporting_to_onnx():
            refuse(f"the recurrence {self.name}")
        return self._run(operator.forward, args, keywords, dim, reverse)

    def reference(
        self, /, *args: Any, dim: int = -1, reverse: bool = False, **keywords: Any
    ) -> tuple[Any, Any]:
        """The same call as a plain Python loop, which torch differentiates itself."""
        return self._run(operator.forward.reference, args, keywords, dim, reverse)

    def source(
        self, backend: Backend, /, *args: Any, dim: int = -1, reverse: bool = False, **keywords: Any
    ) -> str:
        """Return the generated code of both passes, with every gradient wanted.

        Without arguments, the code is that for the latest call. Before the first call, it is that for float32
        arguments that all vary in time.

        Args:
            backend: `"triton"` or `"numba"`.
            *args: The arguments of a call to write the code for.
            dim: That call's dimension of time.
            reverse: Whether that call runs from the end.
            **keywords: That call's arguments by name.
        """
        with threads.loading:
            write = importlib.import_module(KERNELS[as_choice("backend", backend, [*KERNELS])]).source
        if not (args or keywords) and self._latest:
            text, sequences, reverse = self._latest
        else:
            call = (
                self._checked(args, keywords, dim)
                if args or keywords
                else self._on_floats(guessed_initial(self))
            )
            text, sequences = self._tracer(call).text, sequences_in(call.tensors, call.dim)
        step = read(text)
        given, wanted = tuple(range(len(step.results))), tuple(range(len(step.inputs)))
        backward = backward_walk(step, sequences, reverse, given, wanted)
        forward = forward_walk(step, sequences, reverse, bool(backward.slots.replayed))
        walks = [forward, backward] if backward.slots.flat() else [forward]
        return "\n\n".join(f"# {each.name}.py\n{write(each)}" for each in walks)

    def __repr__(self) -> str:
        return f"<recurrence {self.name}>"

    def __reduce__(self) -> Any:
        """By name where it has taken the step's, as a decorator does. Otherwise by its step."""
        try:
            is_named = pkgutil.resolve_name(f"{self.__module__}:{self.__qualname__}") is self  # type: ignore[attr-defined]
        except (ValueError, AttributeError, ImportError):
            is_named = False
        return self.__qualname__ if is_named else (recurrence, (self.step,))  # type: ignore[attr-defined]

    def _run(
        self, run: Compute, args: Sequence[Any], keywords: dict[str, Any], dim: int, reverse: bool
    ) -> tuple[Any, Any]:
        call = self._checked(args, keywords, dim)
        traced = self._tracer(call)
        options = Options(
            traced.text, call.dim, as_flag("reverse", reverse), call.output_type, False, choice.forced
        )
        is_sharded = any(is_dtensor(each) for each in call.tensors)
        results = _on_shards(run, call.tensors, options) if is_sharded else run(call.tensors, options)
        if not is_tracing():
            self._latest = traced.text, sequences_in(call.tensors, call.dim), options.reverse
        count = 1 if call.structure is None else call.structure[1]
        last = rebuilt(call.structure, [each.squeeze(call.dim) for each in results[:count]])
        return last, rebuilt(traced.outputs, results[count:])

    def _on_floats(self, initial: Any) -> Call:
        return self._checked(
            [initial], dict.fromkeys(self.parameters[1:], torch.empty(2, dtype=torch.float32)), -1
        )

    def _checked(self, args: Sequence[Any], keywords: dict[str, Any], dim: int) -> Call:
        if is_dynamo_compiling():
            keywords = self._parameters.with_constant_defaults(args, keywords)
        return checked(self.name, self._parameters.names, self._parameters.bind(args, keywords), dim)


def guessed_initial(recurrence: Recurrence) -> Any:
    """The first of 0.0, (0.0, 0.0) and longer tuples that the step takes beside floats."""
    errors = []
    for initial in 0.0, *[(0.0,) * count for count in range(2, MOST_STATES_GUESSED + 1)]:
        try:
            recurrence._tracer(recurrence._on_floats(initial))
        except Exception as error:  # the user's code may refuse a wrong guess in any way
            errors.append(error)
        else:
            return initial
    raise ValueError(
        f"{recurrence.name} needs example arguments, since floats fail ({errors[0]}). "
        f"Pass them to `source`, or for a check add some with @{recurrence.name}.sample"
    )


def _parameters_of(step: Callable[..., Any]) -> Parameters:
    """What a partial has bound is the step's own affair, and so may be anything."""
    if isinstance(step, torch.nn.Module):
        return Parameters(step.forward, type(step).__name__)
    named, bound = (step.func, step.keywords) if isinstance(step, functools.partial) else (step, {})
    return Parameters(step, getattr(named, "__name__", type(named).__name__), without=bound)


def _on_shards(run: Compute, tensors: Sequence[Tensor], options: Options) -> Sequence[Tensor]:
    """Every dimension but time stays sharded. A sequence keeps its placement where the tensors' clash."""
    rank = tensors[0].ndim
    labels = [None if dim - rank == options.dim else dim for dim in range(rank)]
    call = {str(place): each for place, each in enumerate(tensors)}
    first = [str(place) for place in sequences_in(tensors, options.dim)]
    by_name = dict.fromkeys([*first, *call], labels)
    return on_shards(lambda **parts: [*run([*parts.values()], options)], call, by_name, labels)
