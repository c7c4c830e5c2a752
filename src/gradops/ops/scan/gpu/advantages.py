"""One kernel for the advantage estimators: GAE, with or without a mask and next values, and V-trace."""

from typing import NamedTuple

import triton
import triton.language as tl

from gradops._core.masks.gpu import are_flags, assert_flags, assert_mask
from gradops.ops.scan.gpu.look_back import next_board
from gradops.ops.scan.gpu.runs import scan_tile, starting_state
from gradops.ops.scan.gpu.sweep import first_tile, sweep
from gradops.ops.scan.gpu.tiles import Extent, Tile, load, store


class _Operands(NamedTuple):
    """The class serves their strides too. A field with a default has none."""

    advantages: tl.tensor
    rewards: tl.tensor
    own_values: tl.tensor  # Triton's tuples keep the name `values` for themselves
    next_values: tl.tensor
    log_ratios: tl.tensor
    terminated: tl.tensor
    truncated: tl.tensor
    gammas: tl.tensor
    lams: tl.tensor
    mask: tl.tensor
    last_values: tl.tensor
    returns: tl.tensor = None
    gamma: tl.tensor = None
    lam: tl.tensor = None
    rho_max: tl.tensor = None
    c_max: tl.tensor = None


@triton.jit
def estimate(
    advantages_ptr: tl.tensor,
    returns_ptr: tl.tensor,
    rewards_ptr: tl.tensor,
    values_ptr: tl.tensor,
    next_values_ptr: tl.tensor,
    log_ratios_ptr: tl.tensor,
    terminated_ptr: tl.tensor,
    truncated_ptr: tl.tensor,
    gammas_ptr: tl.tensor,
    lams_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    last_values_ptr: tl.tensor,
    gamma: tl.float64,
    lam: tl.float64,
    last_value: tl.float64,
    rho_max: tl.float64,
    c_max: tl.float64,
    board_ptr: tl.tensor,
    extent: Extent,
    strides: tl.tuple,
    sources: tl.tuple,
    TILING: tl.constexpr,
) -> None:
    floats = rewards_ptr, values_ptr, next_values_ptr, log_ratios_ptr
    others = terminated_ptr, truncated_ptr, gammas_ptr, lams_ptr, mask_ptr, last_values_ptr
    operands = _Operands(advantages_ptr, *floats, *others, returns_ptr, gamma, lam, rho_max, c_max)
    strides = _Operands(*[strides[each] for each in sources])
    tile = first_tile(board_ptr, extent, TILING)
    last_values = _load_or(last_value, last_values_ptr, strides.last_values, tile, TILING)
    carried = starting_state((tl.zeros_like(last_values),), TILING), starting_state((last_values,), TILING)
    sweep(_visit, operands, strides, carried, board_ptr, tile, TILING)


@triton.jit
def _visit(
    operands: _Operands,
    strides: _Operands,
    carried: tl.tuple,
    board_ptr: tl.tensor,
    tile: Tile,
    TILING: tl.constexpr,
) -> tl.tuple:
    """The errors are worked out in float64, since values can be 1 / (1 - gamma) times their differences."""
    later, later_value = carried
    rewards = load(operands.rewards, strides.rewards, tile, TILING)[0]
    terminated = _load_or(0, operands.terminated, strides.terminated, tile, TILING, tl.int32)
    truncated = _load_or(0, operands.truncated, strides.truncated, tile, TILING, tl.int32)
    gammas = _load_or(operands.gamma, operands.gammas, strides.gammas, tile, TILING).to(tl.float64)
    lams = _load_or(operands.lam, operands.lams, strides.lams, tile, TILING).to(tl.float64)
    log_ratios = _load_or(0, operands.log_ratios, strides.log_ratios, tile, TILING).to(tl.float64)
    nexts = (_load_or(0, operands.next_values, strides.next_values, tile, TILING),)
    # These come last, since threads exchange them at once, and so wait for them.
    mask = _load_or(1, operands.mask, strides.mask, tile, TILING, tl.int32)
    values = load(operands.own_values, strides.own_values, tile, TILING)[0].to(TILING.FLOAT)
    is_kept = mask != 0
    if operands.next_values is None:
        one = tl.full((1, 1, 1, 1), 1, tl.float32)
        _, nexts, later_value = scan_tile(
            (one,), (tl.where(is_kept, values, 0),), ~is_kept, later_value, board_ptr, tile, TILING
        )
        if board_ptr is not None:
            board_ptr = next_board(board_ptr, TILING)

    errors = tl.where(terminated == 0, gammas * nexts[0].to(tl.float64), 0) - values + rewards.to(tl.float64)
    linked, decays = (terminated == 0) & (truncated == 0), gammas * lams
    gates, terms = decays, errors
    if operands.log_ratios is not None:
        ratios = tl.exp(log_ratios)
        rhos = tl.where(ratios > operands.rho_max, operands.rho_max, ratios)
        gates, terms = decays * tl.where(ratios > operands.c_max, operands.c_max, ratios), rhos * errors
    if operands.mask is not None:
        gates, terms, linked = tl.where(is_kept, gates, 1), tl.where(is_kept, terms, 0), linked | ~is_kept
    sums, laters, later = scan_tile(
        (gates,), (terms.to(TILING.SUMMARY),), linked, later, board_ptr, tile, TILING, False
    )

    advantages = sums[0]
    if operands.log_ratios is not None:
        advantages = (terms + tl.where(linked, rhos * decays * laters[0], 0)).to(TILING.FLOAT)
    store(operands.advantages, strides.advantages, (tl.where(is_kept, advantages, 0),), tile, TILING)
    store(operands.returns, strides.advantages, (tl.where(is_kept, sums[0] + values, 0),), tile, TILING)
    assert_mask(mask)
    assert_flags((are_flags(terminated) & are_flags(truncated)) | ~is_kept)
    return later, later_value


@triton.jit
def _load_or(
    number: tl.tensor,
    ptr: tl.tensor,
    strides: tl.tuple,
    tile: Tile,
    TILING: tl.constexpr,
    DTYPE: tl.constexpr = tl.float64,
) -> tl.tensor:
    """The operand in its own type, or the number if there is none."""
    return tl.full((1, 1, 1, 1), number, DTYPE) if ptr is None else load(ptr, strides, tile, TILING)[0]
