"""VITS's monotonic alignment search: `from gradops.compat.monotonic_align import maximum_path`."""

from gradops.ops.dtw.monotonic_align import maximum_path

__all__ = ["maximum_path"]
