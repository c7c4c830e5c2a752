"""The `gradops` command."""

import argparse
import builtins
import difflib
import importlib.util
import json
import keyword
import os
import symtable
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

import gradops
from gradops.bench.operators import benchmarks_of, how_to_add
from gradops.bench.report import write_plot
from gradops.bench.run import built_in_benchmarks, default_device, run_benchmarks
from gradops.recurrence import benchmarks as recurrences
from gradops.testing.checker import has_samples
from gradops.testing.files import check_file, operators_in
from gradops.testing.machine import available_devices, check_machine, function_names
from gradops.testing.report import Report, merged
from gradops.testing.samples import Checkable, built_in_infos

TEMPLATE, TEMPLATE_NAME = Path(__file__).with_name("template.py"), "swish"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("gradops", description=gradops.__doc__)
    parser.add_argument("--version", action="version", version=gradops.__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    check = commands.add_parser("check", help="check operators against their references on this machine")
    check.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="functions such as soft_rank, or FILE.py for your own; by default, all built-in functions",
    )
    check.add_argument("--device", type=_device, help="check only this device")
    check.add_argument(
        "--only", metavar="CASE", help="with a file, only the cases that match, such as 'numba/*'"
    )

    bench = commands.add_parser("bench", help="time operators beside their peers and their limits")
    bench.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="functions such as soft_rank, sweeps such as sort_patterns, or FILE.py; by default, all",
    )
    bench.add_argument("--device", type=_device, help="by default, the GPU if there is one")
    bench.add_argument(
        "--cold",
        action="store_true",
        help="also time first calls and, on a GPU, ragged training, with empty kernel caches",
    )
    bench.add_argument("--json", type=_output_file, metavar="F", help="write the results to this file")
    bench.add_argument("--plot", type=_picture_file, metavar="F", help="draw the results in this file")

    new = commands.add_parser("new", help="write NAME.py, a working operator to start from")
    new.add_argument("name", metavar="NAME")

    options = parser.parse_args(arguments)
    run = {"check": _check, "bench": _bench, "new": _new}[options.command]
    return 0 if run(options, commands.choices[options.command]) else 1


def _check(options: argparse.Namespace, parser: argparse.ArgumentParser) -> bool:
    files, names = _files_and_names(options.names)
    known = function_names() if names else []
    if causes := [_why_unknown(name, known) for name in names if name not in known]:
        parser.error("\n".join([*causes, f"The functions are {', '.join(known)}."]))
    if options.only and not files:
        parser.error("--only needs a file")
    if files and options.device and options.device.type not in ("cpu", "cuda"):
        parser.error(f"kernels run on cpu and cuda, not on {options.device}")
    operators = {file: _operators(file, parser) for file in files}
    for file, own in operators.items():
        if not any(map(has_samples, own)):
            parser.error(f"{file} has no inputs to check: add some with @{own[0].name}.sample")

    verdicts = []
    if files:
        only = options.only or "*"
        report = merged([check_file(Path(file), operators[file], only, options.device) for file in files])
        if report == Report():
            parser.error(f"no case matches {only!r}; they are named backend/sample/check")
        verdicts.append(bool(report.passed) and not report.failed)
    if names or not files:
        verdicts.append(check_machine([options.device] if options.device else available_devices(), names))
    return all(verdicts)


def _why_unknown(name: str, known: Sequence[str]) -> str:
    if os.path.isfile(f"{name}.py"):
        return f"{name!r} is not a function of gradops. For the file, write {name}.py."
    if os.path.exists(name):
        return f"{name!r} is not a Python file: name each file, with its .py."
    last = name.rpartition(".")[2]
    if last in {*gradops.__all__, *gradops.nn.__all__} - {*known}:
        cause = f"{name!r} has no check of its own: name the functions that you use it with."
    else:
        cause = f"{name!r} is neither a function of gradops nor a file that ends in .py."
    close = difflib.get_close_matches(last.lower(), known, n=1)
    return f"{cause} Did you mean {close[0]}?" if close else cause


def _bench(options: argparse.Namespace, parser: argparse.ArgumentParser) -> bool:
    device = options.device or default_device()
    files, names = _files_and_names(options.names)
    built_in = [each for family in built_in_benchmarks(device).values() for each in family]
    known = sorted({each.name for each in built_in})
    if unknown := [name for name in names if name not in known]:
        parser.error(f"no benchmark of {', '.join(unknown)} on {device.type}; choose from {', '.join(known)}")
    chosen = [each for each in built_in if each.name in names or not options.names]
    for file in files:
        operators = _operators(file, parser)
        if not (found := [each for operator in operators for each in benchmarks_of(operator, device)]):
            parser.error(how_to_add(operators[0], device))
        chosen += found
    functions = [info.name for info in built_in_infos() if info.name in names or not options.names]
    steps = recurrences.first_call_samples(device) if recurrences.NAME in names or not options.names else {}
    cold, ragged = ([*functions, *steps], functions) if options.cold else ([], [])
    run = run_benchmarks(chosen, device, cold, ragged)
    if options.json:
        options.json.write_text(json.dumps(run.as_json(), indent=1) + "\n")
    if options.plot and run.results:
        write_plot(run.results, run.setting, options.plot)
    return len(run.results) == len(chosen)


def _new(options: argparse.Namespace, parser: argparse.ArgumentParser) -> bool:
    name, template = options.name.removesuffix(".py"), TEMPLATE.read_text()
    if not (name.isidentifier() and name.isascii()) or keyword.iskeyword(name):
        parser.error(f"NAME must be a name for a Python function, got {options.name!r}")
    modules = {*sys.stdlib_module_names, "gradops", "llvmlite", "numba", "numpy"}
    taken = {*modules, *vars(builtins), *symtable.symtable(template, name, "exec").get_identifiers()}
    if name in taken and not name.startswith(TEMPLATE_NAME):
        parser.error(f"{name} would hide a module or a name that the file uses; choose another")
    try:
        with open(f"{name}.py", "x", encoding="utf-8") as file:
            file.write(template.replace(TEMPLATE_NAME, name))
    except FileExistsError:
        parser.error(f"{name}.py exists already, and is left as it is")
    except OSError as error:
        parser.error(f"cannot write {name}.py: {error.strerror}")
    print(f"wrote {name}.py; next: gradops check {name}.py")
    return True


def _files_and_names(given: Sequence[str]) -> tuple[list[str], list[str]]:
    files = [name for name in dict.fromkeys(given) if name.endswith(".py")]
    return files, [name for name in given if name not in files]


def _operators(file: str, parser: argparse.ArgumentParser) -> list[Checkable]:
    if not Path(file).is_file():
        parser.error(f"{file!r} must be a Python file that exists")
    if not (operators := operators_in(Path(file))):
        parser.error(f"{file} defines no operator: use @gradops.kit.Operator or @gradops.recurrence")
    return operators


def _device(name: str) -> torch.device:
    devices = available_devices()
    for device in devices:
        if name in (str(device), device.type):
            return device
    raise argparse.ArgumentTypeError(f"this machine has {', '.join(map(str, devices))}, not {name!r}")


def _output_file(name: str) -> Path:
    path = Path(name)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{name!r} must name a file in a folder that exists")
    return path


def _picture_file(name: str) -> Path:
    path = _output_file(name)
    if importlib.util.find_spec("matplotlib") is None:
        raise argparse.ArgumentTypeError("needs matplotlib, which the `plot` extra installs")
    from matplotlib.backend_bases import FigureCanvasBase

    suffixes = [f".{kind}" for kind in FigureCanvasBase.get_supported_filetypes()]
    if path.suffix.lower() not in suffixes:
        raise argparse.ArgumentTypeError(f"{name!r} must end in one of {', '.join(suffixes)}")
    return path
