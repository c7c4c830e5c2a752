"""What both backends need to write a walk as a Python module, and to load it."""

import ast
import builtins
import contextlib
import hashlib
import itertools
import keyword
import linecache
import math
import os
import re
import sys
import textwrap
import types
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from gradops._core import threads
from gradops.recurrence.values import Value, in_order
from gradops.recurrence.walks import Operands, Slot, Walk

Spell = Callable[[Value, Sequence[str]], str]
"""A backend's expression for a value, given those of its operands."""

WIDTH = 110
LONGEST_INLINED = 60
# A kernel has several variables for one operand.
_SUFFIXES = (
    "",
    "_ptr",
    "_data",
    "_strides",
    "_rows",
    "_steps",
    "_next",
    "_term",
    "_tile",
    "_starts",
    "_part",
)


class Names:
    """Hands out the user's names, numbered where they clash with each other or with the kernel's own."""

    def __init__(self, reserved: str) -> None:
        self._taken = {*re.findall(r"\w+", reserved), *keyword.kwlist, *vars(builtins)}

    def new(self, wanted: str) -> str:
        stem = identifier(wanted)
        choices = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(1)))
        name = next(each for each in choices if self._taken.isdisjoint(each + end for end in _SUFFIXES))
        self._taken.update(name + end for end in _SUFFIXES)
        return name


def identifier(name: str) -> str:
    """In ASCII, as PTX needs."""
    return re.sub(
        r"^(?![A-Za-z])", "v", re.sub(r"\W", "_", name.replace("<lambda>", "lambda"), flags=re.ASCII)
    )


def named_slots(walk: Walk, reserved: str) -> Operands[Slot]:
    names = Names(reserved)
    return Operands(*[[each._replace(name=names.new(each.name)) for each in group] for group in walk.slots])


def function(name: str, inputs: Sequence[Slot], results: Sequence[Value], spell: Spell, reserved: str) -> str:
    """Straight-line code. A value gets a line if the user named it, or if it is long or used again."""
    names = Names(reserved)
    parameters = [names.new(each.name) for each in inputs]
    texts = {each.value: parameter for each, parameter in zip(inputs, parameters, strict=True)}
    values = [each for each in in_order(results, texts) if each not in texts]
    lines = [listed(f"def {name}(", parameters, "):")]
    uses = Counter([*results, *(operand for each in values for operand in each.operands)])
    for value in values:
        text = ast.unparse(ast.parse(spell(value, [f"({texts[each]})" for each in value.operands])))
        if value.name or (value.operands and (uses[value] > 1 or len(text) > LONGEST_INLINED)):
            lines.append(f"    {(variable := names.new(value.name or 'part'))} = {text}")
            text = variable
        texts[value] = text
    return "\n".join([*lines, listed("    return (", [texts[each] for each in results], ",)")])


def listed(opening: str, items: Iterable[str], closing: str, width: int = WIDTH) -> str:
    """On one line if that fits, and otherwise indented below the opening."""
    items = [*items]
    end = closing.removeprefix(",")
    if len(line := opening + ", ".join(items) + (closing if len(items) == 1 else end)) <= width:
        return line
    margin = " " * (len(opening) - len(opening.lstrip()))
    filled = textwrap.wrap(
        ", ".join(each.replace(" ", "\0") for each in items),
        width - len(margin) - 5,
        break_long_words=False,
        break_on_hyphens=False,
    )
    body = "".join(f"\n{margin}    {line}" for line in filled).replace("\0", " ")
    return f"{opening}{body},\n{margin}{end}"


def indented(lines: Iterable[str]) -> Iterator[str]:
    return (textwrap.indent(line, "    ") for line in lines)


def targets(names: Sequence[str]) -> str:
    """The left side of an assignment from a tuple."""
    return ", ".join(names) if len(names) > 1 else f"({names[0]},)"


def literal(number: object) -> str:
    return f'float("{number}")' if isinstance(number, float) and not math.isfinite(number) else repr(number)


def load(source: str) -> types.ModuleType:
    """Triton reads a kernel's source back, and Numba keeps compiled code beside a file, if there is one."""
    name = f"gradops_recurrence_{hashlib.sha256(source.encode()).hexdigest()[:24]}"
    with threads.loading:
        return sys.modules.get(name) or _new_module(name, source)


def _new_module(name: str, source: str) -> types.ModuleType:
    path = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "gradops", f"{name}.py")
    with contextlib.suppress(OSError):  # it is there already, or else each process compiles
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x") as file:
            file.write(source)
    module = types.ModuleType(name)
    module.__file__ = str(path)
    linecache.cache[str(path)] = len(source), None, source.splitlines(keepends=True), str(path)
    sys.modules[name] = module
    try:
        exec(compile(source, path, "exec"), vars(module))
    except BaseException:  # as an import does, so that an interrupted call can be made again
        del sys.modules[name]
        raise
    return module
