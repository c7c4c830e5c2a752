"""Numbers whose operators write LLVM instructions. Numba then has one call to type, not a whole formula."""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gradops._core.private.numba import helper


class Format(NamedTuple):
    width: int
    fraction_bits: int
    bias: int
    real: Any


class _Fields(NamedTuple):
    builder: Any
    format: Format
    raw: Any


def _operator(on_floats: str | None, on_words: str | None, reflected: bool = False) -> Any:
    def apply(self: "Value", other: Any) -> "Value":
        left, right = (self.like(other), self) if reflected else (self, self.like(other))
        return left.emit(on_words if self.is_word() else on_floats, right.raw)

    return apply


def _comparison(sign: str) -> Any:
    def compare(self: "Value", other: Any) -> "Value":
        method = self.builder.icmp_unsigned if self.is_word() else self.builder.fcmp_ordered
        return self._replace(raw=method(sign, self.raw, self.like(other).raw))

    return compare


class Value(_Fields):
    """A float, an unsigned word of the same width, or a condition.

    The disk cache's fingerprint follows a named tuple's plain methods, but no other class and no property.
    """

    __add__ = __radd__ = _operator("fadd", "add")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", reflected=True)
    __truediv__, __rtruediv__ = _operator("fdiv", None), _operator("fdiv", None, reflected=True)
    __and__, __or__ = _operator(None, "and_"), _operator(None, "or_")
    __lshift__, __rshift__ = _operator(None, "shl"), _operator(None, "lshr")
    __lt__, __gt__, __eq__ = _comparison("<"), _comparison(">"), _comparison("==")

    def __neg__(self) -> "Value":
        return self.emit("fneg")

    def __invert__(self) -> "Value":
        return self.emit("not_")

    def __abs__(self) -> "Value":
        return self.call("fabs")

    def is_word(self) -> bool:
        return isinstance(self.raw.type, ir.IntType)

    def like(self, number: Any) -> "Value":
        return number if isinstance(number, Value) else self._replace(raw=self.raw.type(number))

    def by_type(self, single: Any, double: Any) -> Any:
        return single if self.format.width == 32 else double

    def emit(self, instruction: Any, *operands: Any) -> "Value":
        return self._replace(raw=getattr(self.builder, instruction)(self.raw, *operands))

    def call(self, name: str, *others: Any) -> "Value":
        """An LLVM intrinsic whose arguments and result are all of this type."""
        args, kind = [self.like(each).raw for each in (self, *others)], self.raw.type
        signature = ir.FunctionType(kind, [kind] * len(args))
        function = self.builder.module.declare_intrinsic(f"llvm.{name}", [kind], signature)
        return self._replace(raw=self.builder.call(function, args))

    def bits(self) -> "Value":
        return self.emit("bitcast", ir.IntType(self.format.width))

    def from_bits(self) -> "Value":
        return self.emit("bitcast", self.format.real)

    def to_float(self) -> "Value":
        """The word's value, read as signed."""
        return self.emit("sitofp", self.format.real)

    def to_word(self) -> "Value":
        return self.emit("fptosi", ir.IntType(self.format.width))


def where(condition: Value, chosen: Any, otherwise: Any) -> Value:
    """At least one of the two must be a `Value`, to give the type."""
    model = chosen if isinstance(chosen, Value) else otherwise
    return condition.emit("select", model.like(chosen).raw, model.like(otherwise).raw)


def compiled(formula: Callable[..., Value]) -> Any:
    """From a function of `Value`s, one that Numba code can call on floats."""

    @intrinsic
    def expand(typing: Any, args: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            layout = (
                (32, 23, 127, ir.FloatType()) if kind == types.float32 else (64, 52, 1023, ir.DoubleType())
            )
            raws = [builder.extract_value(packed[0], place) for place in range(len(args))]
            return formula(*[Value(builder, Format(*layout), raw) for raw in raws]).raw

        kind = args[0]
        fits = isinstance(kind, types.Float) and tuple(args) == (kind,) * formula.__code__.co_argcount
        return (kind(args), generate) if fits else None

    def function(*args: Any) -> Any:
        return expand(args)

    function.__name__ = function.__qualname__ = formula.__name__
    # As a function of its own, it is out of reach of the caller's fastmath flags.
    return helper(function, fastmath=False, forceinline=True, _nrt=False)
