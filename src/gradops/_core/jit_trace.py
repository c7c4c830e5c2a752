"""Has `torch.jit.trace` record a public function as one operation, which calls it again on each run.

Traced through, every choice that the function makes by a size or a stride would be frozen for the example.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradops._core.backends import Choice, Forcing, choice

_FUNCTIONS: dict[str, Callable[..., Any]] = {}
_TENSOR = "tensor number"


def recorder(function: Callable[..., Any]) -> Callable[[Mapping[str, Any]], Any]:
    """What to call in the function's place while tracing, with all its arguments by name."""
    # A trace knows only the name. The built-in functions come first, so they keep theirs.
    name = function.__name__
    if name in _FUNCTIONS:
        name = f"{name}_{len(_FUNCTIONS)}"
    _FUNCTIONS[name] = function

    def record(arguments: Mapping[str, Any]) -> Any:
        tensors: list[Tensor] = []

        def encode(value: Any) -> Any:
            if isinstance(value, Tensor):
                tensors.append(value)
                return {_TENSOR: len(tensors) - 1}
            if isinstance(value, (np.generic, np.ndarray)):
                return value.tolist()
            raise TypeError(
                f"under torch.jit.trace, {name} takes only tensors, real numbers, strings and lists, "
                f"got {type(value).__name__}"
            )

        encoded = json.dumps(arguments, default=encode)
        results = torch.ops.gradops.traced_call(name, encoded, tensors, choice.forced)
        return tuple(results) if len(results) > 1 else results[0]

    return record


def _call(name: str, encoded: str, tensors: list[Tensor], forced: Choice) -> list[Tensor]:
    arguments = json.loads(
        encoded, object_hook=lambda each: tensors[each[_TENSOR]] if _TENSOR in each else each
    )
    with Forcing(forced):
        result = _FUNCTIONS[name](**arguments)
    return [result] if isinstance(result, Tensor) else list(result)


_library = torch.library.Library("gradops", "FRAGMENT")
_library.define("traced_call(str name, str arguments, Tensor[] tensors, str? backend) -> Tensor[]")
_library.impl("traced_call", _call, "CompositeImplicitAutograd")
