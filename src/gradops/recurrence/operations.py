"""The operations that a traced step is made of, as each backend writes them.

Each has torch's name and meaning, on operands of one type. Saved programs hold these names.
"""

from typing import NamedTuple


class Spelling(NamedTuple):
    triton: str
    numba: str


def _infix(**symbols: str) -> dict[str, Spelling]:
    return {name: Spelling(*[f"{{}} {symbol} {{}}"] * 2) for name, symbol in symbols.items()}


_ELEMENTARY = "exp exp2 expm1 log log2 log10 log1p erf erfc sin cos tan asin acos atan"
_HYPERBOLIC = "sinh cosh asinh acosh atanh"

COMPARISONS = _infix(eq="==", ne="!=", lt="<", le="<=", gt=">", ge=">=")
OPERATIONS = {
    **COMPARISONS,
    **_infix(add="+", sub="-", mul="*", bitwise_and="&", bitwise_or="|", bitwise_xor="^"),
    **_infix(bitwise_left_shift="<<", bitwise_right_shift=">>"),  # by fewer bits than the type has
    "bitwise_not": Spelling("~{}", "~{}"),
    "neg": Spelling("{} * -1", "-{}"),  # Triton's own minus loses the sign of zero
    "div": Spelling("divide({}, {})", "{} / {}"),
    "floor_divide": Spelling("{} // {}", "{} // {}"),  # of integers that divide exactly
    "fmod": Spelling("fmod({}, {})", "np.fmod({}, {})"),
    "abs": Spelling("tl.abs({})", "abs({})"),
    "maximum": Spelling("maximum({}, {})", "np.maximum({}, {})"),
    "minimum": Spelling("minimum({}, {})", "np.minimum({}, {})"),
    "where": Spelling("tl.where({}, {}, {})", "where({}, {}, {})"),
    "floor": Spelling("tl.floor({})", "np.floor({})"),
    "ceil": Spelling("tl.ceil({})", "np.ceil({})"),
    "trunc": Spelling("libdevice.trunc({})", "np.trunc({})"),
    "round": Spelling("libdevice.nearbyint({})", "np.rint({})"),
    "copysign": Spelling("libdevice.copysign({}, {})", "np.copysign({}, {})"),
    "sqrt": Spelling("sqrt({})", "np.sqrt({})"),
    "tanh": Spelling("tanh({})", "elementary.tanh({})"),
    "pow": Spelling("libdevice.pow({}, {})", "elementary.power({}, {})"),
    "atan2": Spelling("libdevice.atan2({}, {})", "elementary.atan2({}, {})"),
    **{
        name: Spelling(f"libdevice.{name}({{}})", f"elementary.{name}({{}})")
        for name in f"{_ELEMENTARY} {_HYPERBOLIC}".split()
    },
}
