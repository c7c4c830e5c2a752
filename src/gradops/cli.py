"""The `gradops` command."""

import argparse
import importlib.util
from collections.abc import Sequence
from pathlib import Path

import torch

import gradops
from gradops.bench.run import run_benchmarks
from gradops.kit.operator import declared_cases
from gradops.testing.machine import available_devices, check_machine


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("gradops", description=gradops.__doc__)
    parser.add_argument("--version", action="version", version=gradops.__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    check = commands.add_parser("check", help="check every operator against its reference on this machine")
    check.add_argument("--device", type=_device, help="check only this device")

    bench = commands.add_parser("bench", help="time the operators beside their peers and their limits")
    bench.add_argument("names", nargs="*", metavar="NAME", help="the functions to time; by default, all")
    bench.add_argument("--device", type=_device, help="by default, the GPU if there is one")
    bench.add_argument("--json", type=_output_file, metavar="F", help="write the results to this file")
    bench.add_argument("--plot", type=_picture_file, metavar="F", help="draw the results in this file")

    options = parser.parse_args(arguments)
    if options.command == "check":
        return 0 if check_machine([options.device] if options.device else available_devices()) else 1
    return 0 if _bench(options, bench) else 1


def _bench(options: argparse.Namespace, parser: argparse.ArgumentParser) -> bool:
    device = options.device or torch.device("cuda" if torch.cuda.is_available() else "cpu")
    size = "cuda" if device.type == "cuda" else "cpu"  # other accelerators take the CPU's smaller cases
    benchmarks = [each for each in declared_cases("BENCHMARKS") if size in each.devices]
    known = sorted({each.name for each in benchmarks})
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"no benchmark of {', '.join(unknown)} on {device.type}; choose from {', '.join(known)}")
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)  # graphs are captured on the current device
    chosen = [each for each in benchmarks if each.name in (options.names or known)]
    return run_benchmarks(chosen, device, options.json, options.plot)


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
