"""The loop that all scans share. A program takes some rows from end to end, or else one tile of them."""

import triton
import triton.language as tl

from gradops._core.waiting import draw_ticket
from gradops.ops.scan.gpu.look_back import BLANK
from gradops.ops.scan.gpu.tiles import Extent, Tile

# The board's first words hold the ticket counter, and keep the rest aligned.
COUNTER_WORDS = tl.constexpr(16)


@triton.jit
def first_tile(board_ptr: tl.tensor, extent: Extent, TILING: tl.constexpr) -> Tile:
    lane_blocks = tl.cdiv(extent.lane_count, TILING.LANES) if TILING.LANES > 1 else 1
    block, number = tl.program_id(0), tl.full((), 0, tl.int32)
    if board_ptr is not None:
        block = draw_ticket(board_ptr) - BLANK
        blocks = tl.cast(extent.item_count * lane_blocks, tl.int32)
        block, number = block % blocks, block // blocks
    first_item, first_lane = (block // lane_blocks).to(TILING.INDEX), (block % lane_blocks).to(TILING.INDEX)
    return Tile(first_item * TILING.ITEMS, first_lane * TILING.LANES, number, block, extent)


@triton.jit
def sweep(
    visit: tl.constexpr,
    operands: tl.tuple,
    strides: tl.tuple,
    carried: tl.tuple,
    board_ptr: tl.tensor,
    tile: Tile,
    TILING: tl.constexpr,
) -> tl.tuple:
    """`visit` does one tile, and returns what is carried to the next."""
    if board_ptr is not None:
        carried = visit(operands, strides, carried, board_ptr + COUNTER_WORDS, tile, TILING)
    elif TILING.ONE_TILE:
        carried = visit(operands, strides, carried, None, tile, TILING)
    else:
        tiles = tl.cast((tile.extent.length - 1) // TILING.STEPS + 1, tl.int32)
        for number in tl.range(tiles, num_stages=TILING.STAGES):
            own = Tile(tile.first_item, tile.first_lane, tl.cast(number, tl.int32), tile.block, tile.extent)
            carried = visit(operands, strides, carried, None, own, TILING)
    return carried
