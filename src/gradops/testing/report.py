"""What the checker found, and how it is shown."""

import collections
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class Report:
    """What the checker found. A case is named `backend/sample/check`."""

    passed: list[str] = field(default_factory=list)
    """The cases that passed."""
    skipped: dict[str, str] = field(default_factory=dict)
    """The reason for each case that was skipped."""
    failed: dict[str, str] = field(default_factory=dict)
    """The reason for each case that failed."""
    notes: list[str] = field(default_factory=list)
    """Where a reference ran in the place of a kernel, and which samples used their own tolerance."""


def merged(reports: list[Report]) -> Report:
    return Report(
        [case for each in reports for case in each.passed],
        {case: reason for each in reports for case, reason in each.skipped.items()},
        {case: reason for each in reports for case, reason in each.failed.items()},
        list(dict.fromkeys(note for each in reports for note in each.notes)),
    )


def totals(report: Report) -> str:
    return f"{len(report.passed)} passed, {len(report.failed)} failed, {len(report.skipped)} skipped"


def summary(report: Report) -> str:
    """One backend's verdict, then its notes and what it skipped."""
    reasons = collections.Counter(report.skipped.values())
    if not (report.passed or report.failed):
        return f"skipped: {'; '.join(reasons)}"
    verdict = "FAILED" if report.failed else f"ok, {len(report.passed)} passed"
    skips = [f"{count} skipped: {reason}" for reason, count in reasons.items()]
    return "\n    ".join([verdict, *report.notes, *skips])


def failures(report: Report, again: str) -> str:
    """Each fault, and how to run its case alone: `again`, with the case in the place of CASE."""
    return "\n".join(
        f"{case}: {reason}\n  run it again: {case.join(again.rsplit('CASE', 1))}"
        for case, reason in report.failed.items()
    )


@contextmanager
def pending_line(label: str) -> Iterator[Callable[[str], None]]:
    """Starts a line that the caller ends with a verdict, and yields a function that shows progress there.

    Only a terminal can erase the progress again, so a pipe or a file gets none.
    """

    def show(progress: str) -> None:
        if sys.stdout.isatty():
            width = shutil.get_terminal_size().columns - 1  # a line that wraps could not be overwritten
            print(f"\r{label + progress:<{width}.{width}}\r{label[:width]}", end="", flush=True)

    print(label, end="", flush=True)
    try:
        yield show
    finally:
        show("")
