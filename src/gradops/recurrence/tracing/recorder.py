"""Watches torch's operations on tiny tensors, and writes down what each does to one lane."""

import inspect
import linecache
import re
from collections.abc import Iterator
from types import FrameType
from typing import Any, NoReturn

import torch
from torch import Tensor

from gradops._core.arguments import INTEGERS
from gradops._core.private.torch import QuietDispatchMode, decomposition_of
from gradops.recurrence.tracing.rewrites import CONDITIONS, REWRITES
from gradops.recurrence.values import Value, constant

_CPU = torch.device("cpu")
_TYPES = {torch.float32, torch.float64, torch.bool, *INTEGERS}
_VIEWS = {"detach", "detach_", "alias", "view", "expand", "_unsafe_view", "_reshape_alias", "view_of"}
_FILLS = {"zeros", "ones", "full", "empty", "empty_strided", "empty_permuted", "zero", "scalar_tensor"}
_IN_PLACE = re.compile(r"(.*[^_])_|__i(.shift__)")
_ON_TYPES = {"promote_types", "result_type", "can_cast", "is_same_size"}

_ON_A_VALUE = (
    "it reads a tensor's value into Python, and numbers reach a step as tensors too. Choose with "
    "torch.where, and use torch's functions, not math's. Bind a fixed flag or count with functools.partial"
)
_RANDOM = "it draws random numbers. Draw them for all steps before the call, and pass them as an argument"
_CAPTURED = (
    "it reads a tensor that is no argument of the step. Pass that tensor as an argument if it is used "
    "elementwise. A step cannot multiply matrices"
)
_REMEDIES = {
    "index": "it is not elementwise. For a mask, use torch.where. Look a table up before the call",
    "unbind": "it takes a tensor apart. For several states, pass a tuple of them as the initial state",
}
_HALF = "a step computes in float32 or float64, or on bools and integers. Convert outside it"
_UNKNOWN = (
    "it is not among the elementwise operations that a step may use. If it does not need the state, do it "
    "for all steps before the call, or on the outputs after it. If it does, write it with other "
    "elementwise operations, or write the kernels with gradops.kit"
)


class UncompilableError(ValueError):
    """Not a TypeError, which Python's operators would swallow."""


class Recorder(QuietDispatchMode):
    """Tensors are known by their memory, so that an alias sees a change in place.

    Each holds `filler` throughout, so that no integer is divided by zero.
    """

    def __init__(self, name: str, shape: tuple[int, ...], filler: int) -> None:
        super().__init__()
        self._name, self._shape, self._filler = name, shape, filler
        self._values: dict[torch.UntypedStorage, Value] = {}
        self._frames: dict[FrameType, None] = {}
        self._operations: list[str] = []

    def new_input(self, dtype: torch.dtype, name: str = "", is_scalar: bool = False) -> Tensor:
        tensor = torch.empty(() if is_scalar else self._shape, dtype=dtype)
        return self._bind(tensor, Value("input", dtype, name=name))

    def value_of(self, tensor: Tensor) -> Value:
        return self._values.get(tensor.untyped_storage()) or self.refuse(_CAPTURED)

    def take_names(self) -> None:
        """From the variables of the user's functions, as they now stand."""
        for frame in self._frames:
            for name, variable in frame.f_locals.items():
                if type(variable) is Tensor and (value := self._values.get(variable.untyped_storage())):
                    value.name = value.name or name

    def refuse(self, reason: str) -> NoReturn:
        what = f"`{self._operations[0]}`" if self._operations else "the result"
        frame, place = next(_users_frames(), None), ""
        if frame:
            file, line = frame.f_code.co_filename, frame.f_lineno
            place = f'\n  File "{file}", line {line}\n    {linecache.getline(file, line).strip()}'
        raise UncompilableError(f"{what} in {self._name} cannot be compiled: {reason}{place}".rstrip())

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = op.overloadpacket.__name__
        self._frames |= dict.fromkeys(_users_frames())
        self.take_names()
        self._operations.append("item" if name == "_local_scalar_dense" else name)
        try:
            options = {key: _CPU if key == "device" else each for key, each in (kwargs or {}).items()}
            return self._record(op, name, args, options)
        finally:
            self._operations.pop()

    def _record(self, op: Any, name: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if torch.Tag.nondeterministic_seeded in op.tags:
            self.refuse(_RANDOM)
        if name in _ON_TYPES:
            return op(*args, **options)
        if name == "_efficientzerotensor":  # which has no memory to be known by
            return self._record(torch.ops.aten.zeros.default, "zeros", args, options)
        if name == "lift_fresh":  # from torch.tensor
            number = args[0].item() if args[0].numel() == 1 else self.refuse(_CAPTURED)
            return self._bind(args[0].clone(), constant(number, self._allowed(args[0].dtype)))
        values = [self.value_of(each) for each in (*args, *options.values()) if isinstance(each, Tensor)]
        if name == "_local_scalar_dense":
            return self.refuse(_ON_A_VALUE) if values[0].number is None else values[0].number
        if name in _REMEDIES:
            self.refuse(_REMEDIES[name])
        if name in ("index_put", "index_put_", "_index_put_impl_"):
            return self._assign_under_mask(name, *args)
        if name in _VIEWS:
            view = op(*args, **options)
            return view if view.dtype == args[0].dtype and self._fits(view) else self.refuse(_UNKNOWN)
        with self:  # autograd takes these apart before a mode sees them, except within a decomposition
            if (results := op.decompose(*args, **options)) is not NotImplemented:
                return results
        if twin := _IN_PLACE.fullmatch(name):
            with self:
                out_of_place = getattr(torch.ops.aten, twin[1] or f"__{twin[2]}", None)
                result = (out_of_place or self.refuse(_UNKNOWN))(*args, **options)
            return self._bind(op(*args, **options), self.value_of(result))
        if name.removeprefix("new_").removesuffix("_like") in _FILLS:
            number = args[-1] if "full" in name or name == "scalar_tensor" else "ones" in name
            result = op(*args, **options)
            return self._bind(result, constant(number, self._allowed(result.dtype)))
        if name in REWRITES and "out" not in options:
            results = op(*args, **options)
            tensors = results if isinstance(results, tuple) else [results]  # any second one is a workspace
            value = self._rewritten(name, args, options, tensors[0].dtype)
            for each in tensors:
                self._bind(each, value)
            return results
        decomposition = decomposition_of(op) or self.refuse(_UNKNOWN)
        with self:
            results = decomposition(*args, **options)
        if isinstance(results, Tensor):  # it may be an operand itself
            return self._bind(results.clone(), self.value_of(results))
        return results

    def _assign_under_mask(
        self, name: str, target: Tensor, indices: Any, value: Tensor, *flags: bool
    ) -> Tensor:
        """`target[mask] = number` is how many surrogate gradients are written."""
        mask, *others = indices
        if others or mask is None or mask.dtype != torch.bool or value.ndim or any(flags[:1]):
            self.refuse(_REMEDIES["index"])
        with self:
            result = torch.where(mask, value, target)
            return target.copy_(result) if name.endswith("_") else result

    def _rewritten(self, name: str, args: Any, options: dict[str, Any], dtype: torch.dtype) -> Value:
        if dtype == torch.bool and name not in CONDITIONS:  # a comparison works in its operands' type
            dtype = torch.result_type(*args) if len(args) == 2 else args[0].dtype
        self._allowed(dtype)

        def operand(place: int, given: Any) -> Any:
            if isinstance(given, Tensor):
                return self.value_of(given).to(torch.bool if CONDITIONS.get(name) == place else dtype)
            return constant(given, dtype) if place == 0 else given

        return REWRITES[name](*map(operand, range(len(args)), args), **options)

    def _fits(self, tensor: Tensor) -> bool:
        return tensor.shape in (self._shape, (), (1,))

    def _allowed(self, dtype: torch.dtype) -> torch.dtype:
        return dtype if dtype in _TYPES else self.refuse(_HALF)

    def _bind(self, tensor: Tensor, value: Value) -> Tensor:
        if not self._fits(tensor):
            self.refuse(_UNKNOWN)
        self._values[tensor.untyped_storage()] = value.to(self._allowed(tensor.dtype))
        return tensor.fill_(self._filler)


def _users_frames() -> Iterator[FrameType]:
    """From the innermost out. A trace has a thread to itself, so these are the step and what it calls."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("torch", "gradops", "concurrent", "threading", "contextlib"):
            yield frame
