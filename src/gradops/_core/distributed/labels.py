"""Rules that say which dimensions of a tensor may stay sharded."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

Call = dict[str, Any]
"""Every argument, by name."""
Labels = Sequence[int | str | None]
"""For the leading dimensions, as in `einsum`. None, a dot or no label marks one that is needed whole."""
Rule = Labels | Callable[[Call, Tensor, Tensor | None], Labels]
"""Labels, or a function of the call, its main input and the tensor to label, which is None for a result."""


class EachResult:
    """In place of one rule for all the results: a rule for each, in order. A call may return fewer."""

    def __init__(self, *rules: Any) -> None:
        self.rules = rules


def rows(call: Call, first: Tensor, tensor: Tensor | None) -> Labels:
    """A rule for `shardable`: the main input's dimensions stay sharded, all but the one that `dim` names.

    The function must have an int argument named `dim`. A tensor of lower rank is needed whole.
    """
    if tensor is not None and tensor.ndim < first.ndim:
        return ""
    return [None if dim == call["dim"] % first.ndim else dim for dim in range(first.ndim)]


def per_row(call: Call, first: Tensor, tensor: Tensor | None) -> Labels:
    """A rule for `shardable`: as `rows`, but for a result or a tensor that lacks the dimension `dim`."""
    labels = rows(call, first, None)
    if tensor is not None and tensor.ndim == first.ndim:
        return labels
    return [dim for dim in labels if dim is not None]


def check_rule(name: str, rule: Any, parameters: Sequence[str]) -> None:
    if isinstance(rule, EachResult):
        for each in rule.rules:
            check_rule(name, each, parameters)
        return
    if rule in (rows, per_row) and "dim" not in parameters:
        raise TypeError(f"{rule.__name__}, the rule for {name}, needs a parameter named dim")
    are_labels = isinstance(rule, Sequence) and all(isinstance(each, int | str | None) for each in rule)
    if not (are_labels or callable(rule)) or rule in ("rows", "per_row"):
        raise TypeError(f"{name} needs one rule: letters, kit.rows, kit.per_row or a function; got {rule!r}")


def labels_by(rule: Rule | EachResult, call: Call, first: Tensor, tensor: Tensor | None) -> Any:
    if isinstance(rule, EachResult):
        return EachResult(*[labels_by(each, call, first, tensor) for each in rule.rules])
    return rule(call, first, tensor) if callable(rule) else rule


def fitted(labels: Labels, rank: int) -> Labels:
    """One for each dimension."""
    return [None if each == "." else each for each in [*labels, *[None] * rank][:rank]]
