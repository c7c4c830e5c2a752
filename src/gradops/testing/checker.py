"""Runs every check of an operator, on every backend."""

import fnmatch
import functools
import inspect
import traceback
from collections.abc import Callable

import torch

from gradops._core.backends import Forcing, backend
from gradops._core.cases import Draw, Sample
from gradops._core.faults import Mismatch, Skip
from gradops.recurrence.api import Recurrence
from gradops.recurrence.operator import KERNELS
from gradops.testing.accuracy import Check
from gradops.testing.compare import first_lines
from gradops.testing.report import Report, failures, merged, pending_line, summary, totals
from gradops.testing.samples import Checkable, samples_of, stand_ins
from gradops.testing.targets import ARCHITECTURES, Target, targets_of

# Torch's errors can hold whole Jacobians and graphs.
MOST_LINES = 12


def check_operator(
    operator: Checkable, *, only: str = "*", device: torch.device | str | None = None
) -> Report:
    """Check every backend on the operator's samples, and print a summary, as `gradops check FILE.py` does.

    Args:
        operator: A `kit.Operator` that has a sample, or a recurrence.
        only: A pattern for the cases to run, such as `"numba/*"`. A case is named `backend/sample/check`.
        device: With `"cpu"`, Triton's kernels are interpreted and compiled even if there is a GPU. With a
            GPU, Numba's are left out. By default, all that this machine can run is checked.

    Returns:
        The cases that passed, and those that were skipped.

    Raises:
        AssertionError: If a case fails. The message says how to run that case alone.
        ValueError: If the operator has no sample, or no case matches `only`.

    Examples:
        >>> @gradops.kit.Operator
        ... def cube(x: torch.Tensor) -> torch.Tensor:
        ...     return x**3
        >>> @cube.sample
        ... def vector(draw, length=5):
        ...     return draw.normal(length)
        >>> gradops.testing.check_operator(cube, only="*/vector/gradcheck", device="cpu").passed
        cube
          reference    ok, 1 passed
          numba        skipped: cube has no numba kernel
          triton       skipped: ...
        ['reference/vector/gradcheck']
    """
    __tracebackhide__ = True  # for pytest
    if not isinstance(operator, Checkable):
        raise TypeError(
            f"operator must be a gradops.kit.Operator or a recurrence, got {type(operator).__name__}"
        )
    if not has_samples(operator):
        raise ValueError(
            f"{operator.name} has no inputs to check it on: add some with @{operator.name}.sample"
        )
    report = run_checks(operator, only, None if device is None else torch.device(device))
    if report == Report():
        raise ValueError(f"no case of {operator.name} matches {only!r}; they are named backend/sample/check")
    if report.failed:
        on_device = f', device="{device}"' if device else ""
        again = f'check_operator({operator.name}, only="CASE"{on_device})'
        raise Mismatch(f"{operator.name}: {totals(report)}\n{failures(report, again)}")
    return report


def has_samples(operator: Checkable) -> bool:
    return isinstance(operator, Recurrence) or bool(operator.samples)


def run_checks(operator: Checkable, only: str, device: torch.device | None) -> Report:
    """Prints each backend's summary as it is ready."""
    if (
        device is not None
        and device.type != "cpu"
        and not (device.type == "cuda" and torch.cuda.is_available())
    ):
        raise ValueError(f"device must be the CPU or a CUDA GPU of this machine, got {str(device)!r}")
    written = operator.step if isinstance(operator, Recurrence) else operator.reference
    with_kernels = KERNELS if isinstance(operator, Recurrence) else operator.definition.loaders
    run = Run(
        list(samples_of(operator)), only, inspect.getfile(written) if inspect.isfunction(written) else None
    )
    reports: list[Report] = []
    for target in targets_of(operator.name, with_kernels, device):
        if cases := run.cases_of(target):
            if not reports:
                print(operator.name)
            with pending_line(f"  {target.name:<12} ") as show:
                reports.append(run.check(target, cases, show))
            print(summary(reports[-1]))
    return merged(reports)


class Run:
    """Once a sample fails, the rest of its cases on that backend would only say the same, or crash."""

    def __init__(self, samples: list[Sample], only: str = "*", own_file: str | None = None) -> None:
        self._samples, self._only, self._own_file = samples, only, own_file
        self._failed: set[tuple[str, str]] = set()
        self._refusal = functools.cache(self._find_refusal)

    def cases_of(self, target: Target) -> dict[str, tuple[Sample, Check]]:
        return {
            case: (sample, check)
            for sample in self._samples
            for name, check in target.checks(sample).items()
            if fnmatch.fnmatchcase(case := f"{target.name}/{sample.name}/{name}", self._only)
        }

    def check(
        self,
        target: Target,
        cases: dict[str, tuple[Sample, Check]],
        show: Callable[[str], None] = lambda progress: None,
    ) -> Report:
        report = Report()
        checked: dict[str, Sample] = {}
        for number, (case, (sample, check)) in enumerate(cases.items(), 1):
            show(f"[{number}/{len(cases)}] {case}")
            declared = sample.name.partition(",")[0]
            try:
                if reason := target.obstacle or self._earlier_failure(target, declared):
                    raise Skip(reason)
                if sample.resized and (reason := self._refusal(self._samples.index(sample))):
                    raise Skip(reason)
                with Forcing(target.choice), torch.enable_grad():
                    check(sample, target.device)
            except Skip as skip:
                report.skipped[case] = str(skip)
            except Exception as error:  # a kernel that fails to compile or launch is a fault like any other
                report.failed[case] = self._describe(error)
                self._failed.add((target.name, declared))
            else:
                report.passed.append(case)
                if not sample.large:
                    checked.setdefault(declared, sample)
        if target.kernels != "reference" and not report.failed:
            notes = (note for sample in checked.values() for note in stand_ins(sample, target.kernels))
            report.notes = list(dict.fromkeys(notes))
        if target.name not in ARCHITECTURES:  # those compare nothing
            report.notes += [note for name, each in checked.items() for note in each.tolerance.notes(name)]
        return report

    def _earlier_failure(self, target: Target, declared: str) -> str | None:
        failed_on = [name for name in ("reference", target.name) if (name, declared) in self._failed]
        return f"{declared} has already failed on {failed_on[0]}" if failed_on else None

    def _find_refusal(self, place: int) -> str | None:
        """An operator may refuse a size: by any error in its reference, or a ValueError in its shape rule."""
        sample = self._samples[place]
        with backend("reference"):
            try:
                inputs = sample.inputs(Draw("cpu"))
                (sample.expected or sample.function)(*inputs)
            except Exception as error:
                return f"the sample or the reference refuses {sample.name} ({first_lines(error, 1)})"
            try:
                sample.function(*inputs)
            except Exception as error:  # any other kind is a fault, which the checks will meet
                return f"{sample.name} is refused ({error})" if isinstance(error, ValueError) else None
        return None

    def _describe(self, error: Exception) -> str:
        """The error, and the last line of the operator's own file that it passed through."""
        text = str(error) if isinstance(error, Mismatch) else first_lines(error, MOST_LINES)
        stack = traceback.extract_tb(error.__traceback__)
        frames = [each for each in stack if each.filename == self._own_file]
        where = [f"at {each.filename}:{each.lineno}: {each.line}" for each in frames[-1:]]
        return "\n  ".join([*text.splitlines(), *where])
