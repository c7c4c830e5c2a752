"""How the tiles of a row pass their states on, when each has a program of its own and all run at once.

Each tile posts its map on a board. Every WINDOW-th is an anchor, and posts its final state instead. A tile
composes what has been posted from the last anchor on, always in the same order, so the bits repeat. This is
the decoupled look-back of Merrill and Garland (2016), with fixed anchors.

The board starts as words of -1, and no posted word is -1. So a reader waits for the words themselves.
"""

import triton
import triton.language as tl

from gradops._core.gpu import any_lane
from gradops._core.waiting import as_volatile, load_afresh
from gradops.ops.scan.gpu.maps import CUT, TINY, Map, accumulate, fields_of, from_fields, last_of, normalised
from gradops.ops.scan.gpu.numbers import cast, select
from gradops.ops.scan.gpu.tiles import Tile

BLANK = tl.constexpr(-1)


@triton.constexpr_function
def words_a_post(parts: int, is_plain: bool) -> int:
    """A plain gate is the same for every tile."""
    return 1 if is_plain else 2 * parts + 1


@triton.jit
def state_before(
    board_ptr: tl.tensor, maps: Map, initial: tl.tuple, gates: tl.tuple, tile: Tile, TILING: tl.constexpr
) -> tl.tuple:
    """Posts the last of the accumulated maps, and waits for the tiles before this one."""
    if tile.number % TILING.WINDOW != 0:
        _post(board_ptr, maps if TILING.PLAIN else normalised(maps), tile, TILING)
    fields = [each.to(tl.float64, bitcast=True) for each in _read(board_ptr, tile, TILING)]
    if TILING.PLAIN:
        gate = tl.maximum(_power(gates[0][0], TILING.STEPS).to(TILING.CARRY), TINY)
        posted = Map((gate,), maps.exponent, cast(fields, TILING.CARRY))
    else:
        gate, exponent, value = from_fields(fields)
        posted = Map(gate, exponent.to(maps.exponent.dtype), value)
    return select(tile.number > 0, last_of(accumulate(posted, TILING.PLAIN).value), initial)


@triton.jit
def publish_state(board_ptr: tl.tensor, ends: tl.tuple, tile: Tile, TILING: tl.constexpr) -> None:
    if tile.number % TILING.WINDOW == 0:
        _post(board_ptr, Map(ends, tl.full(ends[0].shape, CUT, tl.int32), ends), tile, TILING)


@triton.jit
def next_board(board_ptr: tl.tensor, TILING: tl.constexpr) -> tl.tensor:
    """For a tile's second scan."""
    WORDS: tl.constexpr = words_a_post(TILING.PARTS, TILING.PLAIN) * TILING.LANES
    return board_ptr + tl.num_programs(0).to(tl.int64) * WORDS


@triton.jit
def _power(number: tl.tensor, COUNT: tl.constexpr) -> tl.tensor:
    return number if COUNT == 1 else _power(number * number, COUNT // 2)


@triton.jit
def _posts(board_ptr: tl.tensor, numbers: tl.tensor, tile: Tile, TILING: tl.constexpr) -> tl.tuple:
    """Where these tiles' first words lie, and the stride from word to word."""
    tiles = tl.cdiv(tile.extent.length, TILING.STEPS)
    stride = tl.num_programs(0).to(tl.int64) * TILING.LANES
    own_ptr = board_ptr + tile.block.to(tl.int64) * tiles * TILING.LANES
    return own_ptr + numbers * TILING.LANES + tl.arange(0, TILING.LANES)[None, None, :], stride


@triton.jit
def _post(board_ptr: tl.tensor, maps: Map, tile: Tile, TILING: tl.constexpr) -> None:
    run = tl.arange(0, TILING.RUNS)[None, :, None]
    post_ptr, stride = _posts(board_ptr, tile.number + 0 * run, tile, TILING)
    fields = maps.value if TILING.PLAIN else fields_of(maps)
    for field in tl.static_range(len(fields)):
        word = fields[field].to(tl.float64).to(tl.int64, bitcast=True)
        word = tl.where(word == BLANK, BLANK - 1, word)  # both are NaN
        tl.atomic_xchg(post_ptr + field * stride, word, run == TILING.RUNS - 1, sem="relaxed")


@triton.jit
def _read(board_ptr: tl.tensor, tile: Tile, TILING: tl.constexpr) -> tl.tuple:
    """The words of the WINDOW tiles before this one, which are 0 before the anchor."""
    numbers = tile.number - TILING.WINDOW + tl.arange(0, TILING.WINDOW)[None, :, None]
    wanted = numbers >= tl.maximum(tile.number - 1, 0) // TILING.WINDOW * TILING.WINDOW
    post_ptr, stride = _posts(as_volatile(board_ptr, tile.extent.length), numbers, tile, TILING)
    words: tl.tuple = ()
    for _ in tl.static_range(words_a_post(TILING.PARTS, TILING.PLAIN)):
        words += (tl.full(post_ptr.shape, 0, tl.int64),)
    waiting = tile.number > 0
    while waiting:
        found: tl.tuple = ()
        missing = tl.full(post_ptr.shape, False, tl.int1)
        for field in tl.static_range(len(words)):
            found += (load_afresh(post_ptr + field * stride, wanted),)
            missing |= found[field] == BLANK
        words, waiting = found, any_lane(missing)
    return words
