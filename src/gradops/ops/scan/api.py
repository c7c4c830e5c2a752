"""Linear recurrences, discounted sums, and the advantage estimators that are built on them."""

from typing import Any

from torch import Tensor

from gradops._core.arguments import as_flag, as_float, from_end, number_or_tensor
from gradops._core.distributed.labels import EachResult, per_row, rows
from gradops._core.distributed.sharding import shardable
from gradops._core.onnx_export import is_exporting_to_onnx
from gradops.ops.scan import operator
from gradops.ops.scan.advantages import operator as estimators
from gradops.ops.scan.advantages.arguments import (
    as_clip,
    as_flags,
    as_last_value,
    as_step_mask,
    as_values,
    as_values_before_flags,
    detached,
    require_one_bootstrap,
    time_dimension,
)
from gradops.ops.scan.advantages.estimators import gae_by
from gradops.ops.scan.arguments import (
    all_complex,
    as_cuts,
    as_gates,
    as_inexact,
    as_initial,
    is_complex_tensor,
    promoted,
)
from gradops.ops.scan.links import Links

_EACH_STEP = dict.fromkeys(
    ["rewards", "values", "next_values", "terminated", "truncated", "gamma", "lam"], rows
)


@shardable(x=rows, gates=rows, initial=per_row, resets=rows, out=EachResult(rows, per_row))
def linear_scan(
    gates: complex | Tensor,
    x: Tensor,
    dim: int = -1,
    *,
    initial: complex | Tensor | None = None,
    reverse: bool = False,
    resets: Tensor | None = None,
    log_gates: bool = False,
    return_state: bool = False,
) -> Any:
    """The recurrence `h[t] = gates[t] * h[t-1] + x[t]` along `dim`, real or complex, with all its gradients.

    Args:
        gates: A number, a 0-d tensor, or a tensor of x's rank whose sizes are x's or 1. Gates may be 0 or
            negative. A gate of 0 does not stop a NaN, but `resets` does.
        x: The input at each step.
        dim: The time dimension.
        initial: The state before the first step. It is a number, a 0-d tensor, or has x's shape without
            `dim`, where any size may be 1. Without it the first state is x itself, and its gate is ignored.
        reverse: Whether to run from the end, as `h[t] = gates[t] * h[t+1] + x[t]`.
        resets: Non-zero at the first step of each sequence, where `h[t] = x[t]` whatever came before. It is
            bool or holds whole numbers of at least 0, and broadcasts as `gates` does.
        log_gates: Whether `gates` holds logarithms. In that form, half precision can hold gates near 1.
        return_state: Whether to return the last state too, to pass as the next chunk's `initial`. The state
            is at least float32, and with this option `initial` does not widen the output's type.

    Returns:
        The states, of x's shape. With `return_state`, a pair of those and the last state, which lacks `dim`.

    Examples:
        >>> gradops.linear_scan(torch.tensor([0.5, 0.0, -1.0]), torch.ones(3), initial=torch.tensor(4.0))
        tensor([3., 1., 0.])
        >>> gradops.linear_scan(0.5, torch.ones(4), resets=torch.tensor([1, 0, 1, 0]), return_state=True)
        (tensor([1.0000, 1.5000, 1.0000, 1.5000]), tensor(1.5000))
    """
    x = as_inexact("x", x)
    dim, reverse = from_end(dim, x), as_flag("reverse", reverse)
    log_gates, return_state = as_flag("log_gates", log_gates), as_flag("return_state", return_state)
    cuts = as_cuts(x, "resets", resets, dim, "gates")
    links = Links(cuts, dim, reverse, starts=cuts is not None and not reverse)
    arguments = _scan_arguments(x, "gates", gates, initial, links, log_gates, initial_widens=not return_state)
    if not return_state:
        return operator.scan(*arguments)
    is_rounded = arguments[0].itemsize == 2
    if not is_rounded and x.shape[dim] > 0 and not is_exporting_to_onnx():  # the output holds the state
        states = operator.scan(*arguments)
        return states, states.select(dim, 0 if reverse else -1).clone()
    states, state = operator.scan_with_state(*arguments)
    return states, state.squeeze(dim)


@shardable(x=rows, discount=rows, dones=rows, initial=per_row, out=rows)
def discounted_cumsum(
    x: Tensor,
    discount: complex | Tensor,
    dim: int = -1,
    *,
    reverse: bool = False,
    dones: Tensor | None = None,
    initial: complex | Tensor | None = None,
) -> Tensor:
    """The running sum `h[t] = discount[t] * h[t-1] + x[t]` along `dim`, real or complex.

    Args:
        x: The values to sum, such as rewards.
        discount: A number, a 0-d tensor, or a tensor of x's rank whose sizes are x's or 1. A tensor gets a
            gradient.
        dim: The time dimension.
        reverse: Whether to run from the end, as `h[t] = discount[t] * h[t+1] + x[t]`. That turns rewards
            into returns-to-go.
        dones: Non-zero at the last step t of each episode. Nothing passes between t and t + 1, not even a
            NaN. It is bool or holds whole numbers of at least 0, and broadcasts as `discount` does.
        initial: The sum so far. With `reverse` it is the bootstrap value, which a done on the last step cuts
            off. It is a number, a 0-d tensor, or has x's shape without `dim`, where any size may be 1.

    Returns:
        The sum at each step, of x's shape.

    Examples:
        >>> gradops.discounted_cumsum(torch.tensor([1.0, 2.0, 3.0, 4.0]), 0.5)
        tensor([1.0000, 2.5000, 4.2500, 6.1250])
    """
    x = as_inexact("x", x)
    dim = from_end(dim, x)
    links = Links(as_cuts(x, "dones", dones, dim, "discount"), dim, as_flag("reverse", reverse))
    return operator.scan(*_scan_arguments(x, "discount", discount, initial, links))


def _scan_arguments(
    x: Tensor,
    name: str,
    given: Any,
    initial: Any,
    links: Links,
    log_gates: bool = False,
    initial_widens: bool = True,
) -> tuple[Any, ...]:
    """Those of the primitive. `given` holds the gates, which the caller knows by `name`."""
    dones, dim, reverse, starts = links
    discount, gates = as_gates(x, name, given, dim, log_gates)
    x, log_gates = promoted(x, given), log_gates and gates is not None
    state = None if initial is None else as_initial(x, initial, dim)
    if initial_widens:
        x = promoted(x, initial)
    if x.is_complex() or is_complex_tensor(gates) or is_complex_tensor(state):
        x, gates, state = all_complex(x, gates, state, discount, links, log_gates)
        discount, log_gates = 1.0, False
    return x, gates, dones, state, discount, dim, reverse, starts, log_gates


@shardable(**_EACH_STEP, mask=rows, last_value=per_row, out=rows)
def gae(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor | None = None,
    terminated: Tensor | None = None,
    truncated: Tensor | None = None,
    *,
    dim: int,
    gamma: float | Tensor = 0.99,
    lam: float | Tensor = 0.95,
    differentiable: bool = False,
    mask: Tensor | None = None,
    last_value: float | Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Generalised advantage estimation (Schulman et al., 2016).

    Pass either `next_values` and `terminated`, or `last_value`. The advantages A are:

    ```text
    error[t] = rewards[t] + gamma * next_values[t] - values[t]    # no next value where terminated
    A[t] = error[t] + gamma * lam * A[t+1]                        # no A[t+1] where the episode ends
    ```

    Args:
        rewards: The reward at each step.
        values: The value of the observation at each step, of the rewards' shape.
        next_values: The value of the observation that each action led to, of the rewards' shape. Where an
            episode is truncated, that is its final observation, and not the one after the reset.
        terminated: Non-zero at the last step of an episode that reached a terminal state. It is bool or holds
            whole numbers of at least 0. It is 0-d, or has the rewards' rank with sizes that are theirs or 1.
        truncated: Non-zero at the last step of an episode that was cut short, in the form of `terminated`.
        dim: The time dimension.
        gamma: The discount. It is a number, or a tensor that broadcasts as `terminated` does. For a
            probability p of termination, pass `gamma * (1 - p)`.
        lam: The λ that trades bias for variance, in the form of `gamma`.
        differentiable: Whether the results carry gradients. By default they are plain training targets.
        mask: True or 1 at the steps to keep. The others neither discount nor contribute, their flags are
            ignored, and they get 0 in both results. `next_values` are still used as given.
        last_value: The value after the last kept step. It is a number, a 0-d tensor, or has the rewards'
            shape without `dim`. Every other step's next value is then that of the next kept step. It cannot
            be combined with `next_values` or `truncated`.

    Returns:
        The advantages A and the returns `A + values`, both of the rewards' shape.

    Examples:
        >>> rewards, values, ends = torch.ones(3), torch.zeros(3), torch.tensor([0, 1, 0])
        >>> gradops.gae(rewards, values, values + 2, ends, dim=0, gamma=0.5, lam=1.0)
        (tensor([2.5000, 1.0000, 2.0000]), tensor([2.5000, 1.0000, 2.0000]))
        >>> mask = torch.tensor([1, 0, 1])
        >>> gradops.gae(rewards, values, dim=0, gamma=0.5, lam=1.0, mask=mask, last_value=0)[0]
        tensor([1.5000, 0.0000, 1.0000])
    """
    require_one_bootstrap(next_values, terminated, truncated, last_value)
    rewards = as_float("rewards", rewards)
    dim = time_dimension(rewards, values, dim)
    rewards, gamma, gammas = number_or_tensor(rewards, "gamma", gamma, dim=dim)
    rewards, lam, lams = number_or_tensor(rewards, "lam", lam, dim=dim)
    mask = None if mask is None else as_step_mask(rewards, mask, dim)
    steps = (
        as_values(rewards, "values", values),
        None if next_values is None else as_values_before_flags(rewards, "next_values", next_values),
        None if terminated is None else as_flags(rewards, "terminated", terminated, dim, mask),
        None if truncated is None else as_flags(rewards, "truncated", truncated, dim, mask),
        gammas,
        lams,
    )
    differentiable = as_flag("differentiable", differentiable)
    if mask is None and last_value is None:
        inputs = [rewards, *steps] if differentiable else detached(rewards, *steps)
        return estimators.gae(*inputs, gamma, lam, dim)
    last, last_values = (0.0, None) if last_value is None else as_last_value(rewards, last_value, dim)
    tensors = promoted(rewards, last_value), *steps, mask, last_values
    if differentiable:
        return gae_by(operator.scan, *tensors, gamma, lam, last, dim)
    return estimators.masked_gae(*detached(*tensors), gamma, lam, last, dim)


@shardable(**_EACH_STEP, log_ratios=rows, out=rows)
def vtrace(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    log_ratios: Tensor,
    terminated: Tensor,
    truncated: Tensor | None = None,
    *,
    dim: int,
    gamma: float | Tensor = 0.99,
    lam: float | Tensor = 1.0,
    rho_max: float | Tensor = 1.0,
    c_max: float | Tensor = 1.0,
) -> tuple[Tensor, Tensor]:
    """V-trace (Espeholt et al., 2018), which estimates advantages from the actions of another policy.

    The errors and the ends of episodes are those of `gae`, which this equals when the two policies are the
    same. The results carry no gradient. With `ratio = exp(log_ratios)`, the advantages A are:

    ```text
    rho[t] = min(rho_max, ratio[t])
    c[t] = lam * min(c_max, ratio[t])
    D[t] = rho[t] * error[t] + gamma * c[t] * D[t+1]
    A[t] = rho[t] * (error[t] + gamma * lam * D[t+1])
    ```

    Args:
        rewards: The reward at each step.
        values: The value of the observation at each step, of the rewards' shape.
        next_values: The value of the observation that each action led to, before any reset. It has the
            rewards' shape.
        log_ratios: The log-probability of each action under the policy being learned, minus that under the
            policy that took it. It has the rewards' shape.
        terminated: Non-zero at the last step of an episode that reached a terminal state, as in `gae`.
        truncated: Non-zero at the last step of an episode that was cut short, as in `gae`.
        dim: The time dimension.
        gamma: The discount. It is a number, or a tensor that broadcasts as in `gae`.
        lam: The λ that trades bias for variance, in the form of `gamma`.
        rho_max: The number at which the ratios that weight the errors are clipped. It is at least 0, and
            `math.inf` turns clipping off.
        c_max: The same for the ratios that carry later errors back.

    Returns:
        The advantages A and the returns `D + values`, both of the rewards' shape.

    Examples:
        >>> ones, ratios = torch.ones(3), torch.tensor([0.5, 2.0, 1.0])
        >>> gradops.vtrace(ones, 0 * ones, 0 * ones, ratios.log(), torch.tensor(False), dim=0, gamma=0.5)[1]
        tensor([0.8750, 1.5000, 1.0000])
    """
    rewards = as_float("rewards", rewards)
    dim = time_dimension(rewards, values, dim)
    rewards, gamma, gammas = number_or_tensor(rewards, "gamma", gamma, dim=dim)
    rewards, lam, lams = number_or_tensor(rewards, "lam", lam, dim=dim)
    tensors = detached(
        rewards,
        as_values(rewards, "values", values),
        as_values_before_flags(rewards, "next_values", next_values),
        as_values_before_flags(rewards, "log_ratios", log_ratios),
        as_flags(rewards, "terminated", terminated, dim),
        None if truncated is None else as_flags(rewards, "truncated", truncated, dim),
        gammas,
        lams,
    )
    return estimators.vtrace(*tensors, gamma, lam, as_clip("rho_max", rho_max), as_clip("c_max", c_max), dim)
