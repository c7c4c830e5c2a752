"""What a check raises, and how it makes unwritten output show."""

import contextlib
from collections.abc import Iterator

import torch


class Mismatch(AssertionError):
    """A result that breaks the contract."""


class Skip(Exception):
    """A check that cannot run here, and why."""


@contextlib.contextmanager
def new_tensors_poisoned() -> Iterator[None]:
    """In deterministic mode `torch.empty` fills with NaN, or with the largest integer."""
    enabled, warn_only = (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(enabled, warn_only=warn_only)
