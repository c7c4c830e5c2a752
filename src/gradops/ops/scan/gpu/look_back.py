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
from gradops.ops.scan.gpu.maps import (
    CUT,
    Map,
    accumulate,
    compose,
    fields_of,
    from_fields,
    last_of,
    normalised,
)
from gradops.ops.scan.gpu.numbers import select
from gradops.ops.scan.gpu.tiles import Tile

BLANK = tl.constexpr(-1)


@triton.constexpr_function
def words_a_post(parts: int, is_plain: bool, carry: tl.dtype) -> int:
    return carry.primitive_bitwidth // 32 if is_plain else 2 * parts + 1


@triton.jit
def state_before(
    board_ptr: tl.tensor, maps: Map, initial: tl.tuple, tile: Tile, TILING: tl.constexpr
) -> tl.tuple:
    """Posts the last of the accumulated maps, and waits for the tiles before this one."""
    if tile.number % TILING.WINDOW != 0:
        _post(board_ptr, maps if TILING.PLAIN else normalised(maps), tile, TILING)
    posted = _composed(_read(board_ptr, tile, TILING), TILING)
    return select(tile.number > 0, last_of(accumulate(posted, TILING.PLAIN).value), initial)


@triton.jit
def publish_state(board_ptr: tl.tensor, ends: tl.tuple, tile: Tile, TILING: tl.constexpr) -> None:
    if tile.number % TILING.WINDOW == 0:
        cut = Map([tl.zeros_like(part) for part in ends], tl.full(ends[0].shape, CUT, tl.int32), ends)
        _post(board_ptr, cut, tile, TILING)


@triton.jit
def next_board(board_ptr: tl.tensor, TILING: tl.constexpr) -> tl.tensor:
    """For a tile's second scan."""
    WORDS: tl.constexpr = words_a_post(TILING.PARTS, TILING.PLAIN, TILING.CARRY) * TILING.LANES
    return board_ptr + tl.num_programs(0).to(tl.int64) * WORDS


@triton.jit
def _as_words(maps: Map, TILING: tl.constexpr) -> tl.tuple:
    if tl.float32 == TILING.CARRY:  # the gate is not negative
        gate, value = maps.gate[0].to(tl.int32, bitcast=True), maps.value[0].to(tl.uint32, bitcast=True)
        return (gate.to(tl.int64) << 32 | value.to(tl.int64),)
    else:
        fields = (maps.gate[0], maps.value[0]) if TILING.PLAIN else fields_of(maps)
        words = [field.to(tl.float64).to(tl.int64, bitcast=True) for field in fields]
        return [tl.where(word == BLANK, BLANK - 1, word) for word in words]  # both are NaN


@triton.jit
def _from_words(words: tl.tuple, TILING: tl.constexpr) -> Map:
    if tl.float32 == TILING.CARRY:
        fields = [half.to(tl.int32).to(tl.float32, bitcast=True) for half in (words[0] >> 32, words[0])]
    else:
        fields = [word.to(tl.float64, bitcast=True) for word in words]
    if TILING.PLAIN:
        return Map(fields[:1], tl.full((), 0, tl.int32), fields[1:])
    else:
        gate, exponent, value = from_fields(fields)
        return Map(gate, exponent if TILING.LOGARITHMS else exponent.to(tl.int32), value)


@triton.jit
def _composed(words: tl.tuple, TILING: tl.constexpr) -> Map:
    """The words of several posts, as one map."""
    if len(words) == words_a_post(TILING.PARTS, TILING.PLAIN, TILING.CARRY):
        return _from_words(words, TILING)
    else:
        earlier, later = words[: len(words) // 2], words[len(words) // 2 :]
        return compose(_composed(earlier, TILING), _composed(later, TILING), TILING.PLAIN)


@triton.jit
def _lanes_and_runs(TILING: tl.constexpr) -> tl.tuple:
    """Flat, since Triton would repeat a scan to suit an access of any other shape."""
    index = tl.arange(0, TILING.RUNS * TILING.LANES)
    if TILING.DIRECT:
        return index % TILING.LANES, index // TILING.LANES
    else:
        return index // TILING.RUNS, index % TILING.RUNS


@triton.jit
def _posts(
    board_ptr: tl.tensor, lanes: tl.tensor, numbers: tl.tensor, tile: Tile, TILING: tl.constexpr
) -> tl.tuple:
    """Where these tiles' first words lie, and the stride from word to word."""
    first = tile.block.to(tl.int64) * tl.cdiv(tile.extent.length, TILING.STEPS)
    return board_ptr + (first + numbers) * TILING.LANES + lanes, tl.num_programs(0).to(
        tl.int64
    ) * TILING.LANES


@triton.jit
def _post(board_ptr: tl.tensor, maps: Map, tile: Tile, TILING: tl.constexpr) -> None:
    lanes, runs = _lanes_and_runs(TILING)
    post_ptr, stride = _posts(board_ptr, lanes, tile.number, tile, TILING)
    words = _as_words(maps, TILING)
    for field in tl.static_range(len(words)):
        word = words[field].reshape(runs.shape)
        # A blank has every bit set, so this is an exchange, which AMD's compiler fails on.
        tl.atomic_and(post_ptr + field * stride, word, runs == TILING.RUNS - 1, sem="relaxed")


@triton.jit
def _read(board_ptr: tl.tensor, tile: Tile, TILING: tl.constexpr) -> tl.tuple:
    """The words of the WINDOW tiles before this one, which are 0 before the anchor. They too lie in runs."""
    POSTS: tl.constexpr = TILING.WINDOW // TILING.RUNS
    WORDS: tl.constexpr = words_a_post(TILING.PARTS, TILING.PLAIN, TILING.CARRY)
    lanes, runs = _lanes_and_runs(TILING)
    numbers = tile.number - TILING.WINDOW + runs * POSTS
    anchor = tl.maximum(tile.number - 1, 0) // TILING.WINDOW * TILING.WINDOW
    post_ptr, stride = _posts(as_volatile(board_ptr, tile.extent.length), lanes, numbers, tile, TILING)
    words: tl.tuple = ()
    for place in tl.static_range(POSTS * WORDS):
        words += (tl.where(numbers + place // WORDS >= anchor, BLANK, 0).to(tl.int64),)
    waiting = tile.number > 0
    while waiting:  # only for the missing words, since asking for all again would swamp the cache
        found: tl.tuple = ()
        missing = tl.full(runs.shape, False, tl.int1)
        for place in tl.static_range(POSTS * WORDS):
            word_ptr = post_ptr + place // WORDS * TILING.LANES + place % WORDS * stride
            found += (load_afresh(word_ptr, words[place] == BLANK, words[place]),)
            missing |= found[place] == BLANK
        words, waiting = found, any_lane(missing)
    return [word.reshape(TILING.OUTER, TILING.RUNS, TILING.INNER) for word in words]
