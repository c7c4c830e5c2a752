"""What launching takes from inside Triton. Any other version goes through `compiled[grid](...)`."""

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
"""Launches a compiled kernel on its operands: addresses, floats and None."""


def launcher(compiled: Any, device: int, programs: int, trailing: Sequence[Any]) -> Run:
    """It keeps `compiled` alive, without which Triton would unload the code."""
    public, current_stream = compiled[programs, 1, 1], triton.runtime.driver.active.get_current_stream

    def publicly(values: Sequence[Any]) -> None:
        public(*values, *trailing, stream=current_stream(device))

    run, knobs = compiled.run, triton.knobs.runtime
    if not HAS_DIRECT_LAUNCH or run.global_scratch_size or run.profile_scratch_size:
        return publicly
    launch, flags = run.launch, (run.launch_cooperative_grid, run.launch_pdl)
    # The Nones are the two scratch buffers, and then the hooks and their argument.
    leading = compiled.function, *flags, None, None, compiled.packed_metadata, None, None, None

    def directly(values: Sequence[Any]) -> None:
        enter, leave = knobs.launch_enter_hook, knobs.launch_exit_hook
        if getattr(enter, "calls", enter) or getattr(leave, "calls", leave):  # a profiler is watching
            publicly(values)
        else:
            launch(programs, 1, 1, current_stream(device), *leading, *values, *trailing)

    return directly


def lift_shared_limit(compiled: Any) -> None:
    """Triton lifts CUDA's default limit on shared memory only if its own share passes it.

    It cannot see what inline PTX declares. So before the kernel is loaded, we overstate that share.
    The launch still asks for the true one.
    """
    shared = max(compiled.metadata.shared, DEFAULT_SHARED_BYTES + 1)
    compiled.metadata = compiled.metadata._replace(shared=shared)
