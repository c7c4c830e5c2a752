"""How a walk is cut up. It follows from the shape alone, so a result's bits never depend on earlier calls."""

from typing import NamedTuple

from gradops._core.gpu import THREADS_A_WARP
from gradops._core.layout import cdiv
from gradops.recurrence.walks import Walk

# With fewer lanes than this, most of a GPU would idle. Segments of time then make up the number.
ENOUGH_THREADS = 1 << 16
FEWEST_SEGMENTS, MOST_SEGMENTS, SHORTEST_SEGMENT = 8, 512, 32
# Smaller walks all share the kernels with the shortest tile, which also compile soonest.
FEWEST_LARGE_CELLS, SHORTEST_LARGE_SEGMENT = 1 << 20, 128
LANES, VECTOR = 64, 4
# Memory is slow unless a visit to a row moves 256 bytes. Without vectors, that takes too many registers.
MOST_CHUNKS, MOST_CHUNKS_IN_VECTORS = 2, 4
MOST_BYTES_A_THREAD = 768


class Tiling(NamedTuple):
    segments: int
    span: int
    """Tiles in a segment."""
    constants: dict[str, int]


def choose(walk: Walk, lanes: int, steps: int, alignment: int) -> Tiling:
    """`alignment` divides the length and the starts of the rows that lie along time, and is 1 without any."""
    segments = min(ENOUGH_THREADS // lanes, steps // SHORTEST_SEGMENT, MOST_SEGMENTS)
    if segments < FEWEST_SEGMENTS or (walk.slots.states and not walk.slopes):
        segments = 1
    is_large = lanes * steps >= FEWEST_LARGE_CELLS and steps // segments >= SHORTEST_LARGE_SEGMENT
    vector = VECTOR if is_large and alignment % VECTOR == 0 else 1
    tile = walk.chunk * (1 if not is_large else MOST_CHUNKS if vector == 1 else MOST_CHUNKS_IN_VECTORS)
    held = (*walk.slots.sequences, *walk.slots.sequences, *walk.slots.outputs)  # with the coming tile
    while (
        tile > walk.chunk
        and tile * sum(max(each.value.dtype.itemsize, 4) for each in held) > MOST_BYTES_A_THREAD
    ):
        tile //= 2
    span = cdiv(cdiv(steps, tile), segments)
    constants = {"LANES": LANES, "STEPS": tile, "VECTOR": vector, "num_warps": cdiv(LANES, THREADS_A_WARP)}
    return Tiling(cdiv(steps, span * tile), span, constants)
