"""`gradops check FILE.py`: the operators that a file defines."""

import importlib
import itertools
import shlex
import sys
import types
from collections.abc import Sequence
from pathlib import Path

import torch

from gradops._core.definition import Definition
from gradops.kit import Operator
from gradops.testing.checker import has_samples, run_checks
from gradops.testing.report import Report, failures, totals
from gradops.testing.samples import Checkable, operators_behind, recipes_of, samples_of


def operators_in(path: Path) -> list[Checkable]:
    path = path.resolve()
    module = _imported(path) if path.with_name("__init__.py").exists() else _run_as_script(path)
    found = [each for each in vars(module).values() if isinstance(each, Checkable)]
    return [each for each in dict.fromkeys(found) if each.__module__ == module.__name__]


def _imported(path: Path) -> types.ModuleType:
    """Under its package's name, which relative imports need."""
    root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    sys.path.insert(0, str(root))
    return importlib.import_module(
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    )


def _run_as_script(path: Path) -> types.ModuleType:
    """It can import its neighbours, but is not `__main__`."""
    names = itertools.chain([path.stem], (f"{path.stem}_{number}" for number in itertools.count(2)))
    module = types.ModuleType(next(name for name in names if name not in sys.modules))
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    sys.path.append(str(path.parent))
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def check_file(path: Path, operators: Sequence[Checkable], only: str, device: torch.device | None) -> Report:
    """Prints what it finds. In the report, each case's name starts with its operator's."""
    again = f"gradops check {shlex.quote(str(path))} --only CASE" + (f" --device {device}" if device else "")
    whole = Report()
    reached: set[Definition] = set()
    for operator in filter(has_samples, operators):
        try:
            recipes_of(operator)
        except ValueError as error:  # a recurrence that floats do not suit
            whole.failed[operator.name] = str(error)
            print(f"{operator.name}\n  FAILED: {error}")
            continue
        report = run_checks(operator, only, device)
        whole.passed += [f"{operator.name}/{case}" for case in report.passed]
        whole.skipped |= {f"{operator.name}/{case}": reason for case, reason in report.skipped.items()}
        whole.failed |= {f"{operator.name}/{case}": reason for case, reason in report.failed.items()}
        if report.failed:
            print(failures(report, again))
        elif only == "*":
            small = [sample for sample in samples_of(operator) if not sample.resized]
            reached.update(*[operators_behind(sample)[1] for sample in small])
    if only == "*" and not whole.failed:
        for operator in operators:
            if isinstance(operator, Operator) and operator.definition not in reached:
                whole.skipped[operator.name] = "it has no sample, and no other operator's reaches it"
                print(f"{operator.name}\n  skipped: {whole.skipped[operator.name]}")
    if whole != Report():
        print(totals(whole))
    return whole
