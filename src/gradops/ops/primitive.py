"""How the built-in families declare their operators."""

from collections.abc import Callable
from typing import Any

from gradops.kit import Operator


def primitive(reference: Callable[..., Any], **parts: Any) -> Operator:
    """Unless given, its kernels are the functions of its name in the `cpu` and `gpu` beside its reference.

    Each `api.py` checks and converts the arguments, gives all tensors the same leading dimensions (or size 1
    there), and counts dimensions from the end.
    """
    family = reference.__module__.rpartition(".")[0]
    kernels: dict[str, Any] = {each: f"{family}.{each}:{reference.__name__}" for each in ("cpu", "gpu")}
    return Operator(reference, raw=True, batched=True, namespace="gradops", **kernels | parts)
