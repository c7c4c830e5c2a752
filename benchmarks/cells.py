"""Figures and tables as Markdown."""

from collections.abc import Iterable, Sequence

from gradops.bench import report
from gradops.bench.measure import Result

TIMES = "\N{MULTIPLICATION SIGN}"


def duration(seconds: float | None) -> str:
    return report.duration(seconds).replace("us", "µs")


def multiple(ratio: float) -> str:
    return f"{ratio:,.{2 if ratio < 10 else 0}f}{TIMES}"


def mebibytes(size: int | None) -> str:
    return "" if size is None else f"{size / 2**20:,.0f} MiB"


def case_of(result: Result) -> str:
    return result.case.replace(" x ", f" {TIMES} ")


def call_of(result: Result) -> str:
    return f"`{result.name}`, {case_of(result)}"


def table(heading: str, rows: Iterable[Sequence[str]]) -> str:
    """Leaves out the columns that are empty in every row."""
    columns = [column for column in zip(heading.split(" | "), *rows, strict=True) if any(column[1:])]
    if not columns:
        return "There are no such rows."
    first, *others = (f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))
    return "\n".join([first, "|---" * len(columns) + "|", *others])
