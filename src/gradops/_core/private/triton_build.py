"""Tries the C build that Triton will need later, when it is too late to choose the reference."""

import tempfile
from pathlib import Path

import triton

# Later versions build one module in all, as their driver starts, and need no compiler once that is cached.
BUILDS_EACH_LAUNCHER = triton.__version__.startswith("3.6.")
# Finding Python's header is several times quicker than reading it.
SOURCE = """
#include <stdlib.h>
#if !__has_include(<Python.h>)
#error Python.h is missing
#endif
"""


def try_building_a_launcher() -> None:
    """Raises what a kernel's first launch would. It goes around the cache, which may outlive the compiler."""
    if BUILDS_EACH_LAUNCHER:
        from triton.runtime.build import _build

        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "trial.c")
            source.write_text(SOURCE)
            _build("trial", str(source), folder, library_dirs=[], include_dirs=[], libraries=[], ccflags=[])
