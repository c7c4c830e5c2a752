"""What launching takes from inside Triton. Any other version goes through `kernel[grid](...)`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton

# The launcher's arguments change between versions, and wrong ones would be read as addresses.
# So add a version only once the tests have passed with it on a GPU.
HAS_DIRECT_LAUNCH = triton.__version__.startswith("3.6.") and not torch.version.hip
CAN_LIFT_SHARED_LIMIT = triton.__version__.startswith(("3.6.", "3.7.", "3.8.", "3.9."))
DEFAULT_SHARED_BYTES = 48 * 1024

Run = Callable[[Sequence[Any]], None]
"""Launches a compiled kernel on its operands: aligned addresses, floats and None."""


def direct_launch(compiled: Any, device: int, programs: int, trailing: Sequence[Any]) -> Run:
    current_stream = triton.runtime.driver.active.get_current_stream
    run, function, metadata = compiled.run, compiled.function, compiled.packed_metadata
    leading: tuple[Any, ...] = function, metadata, None, None, None  # the last three are for hooks
    if not (run.global_scratch_size or run.profile_scratch_size):  # its Python only allocates those
        leading = function, run.launch_cooperative_grid, run.launch_pdl, None, None, *leading[1:]
        run = run.launch
    return lambda values: run(programs, 1, 1, current_stream(device), *leading, *values, *trailing)


def lift_shared_limit(kernel: Any, *args: Any, **keywords: Any) -> None:
    """Triton lifts CUDA's default limit on shared memory only if its own share passes it.

    It cannot see what inline PTX declares. So before the kernel is loaded, we overstate that share.
    The launch still asks for the true one.
    """
    compiled = kernel.run(*args, grid=(1,), warmup=True, **keywords)
    shared = max(compiled.metadata.shared, DEFAULT_SHARED_BYTES + 1)
    compiled.metadata = compiled.metadata._replace(shared=shared)
