"""Measures families again, stores their results, and says which targets they meet. Then run publish.py."""

import argparse
import sys
from collections.abc import Sequence
from datetime import date
from fnmatch import fnmatchcase

import store
import torch
from peers import with_all_peers
from targets import LAYOUT_PERCENTILES, targets_of
from verdicts import first_call_verdicts, layout_verdicts, ragged_verdicts, verdicts

import gradops
from gradops.bench.run import Run, built_in_benchmarks, run_benchmarks


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 1 if a result was wrong. A missed target is only reported."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help="by default, all")
    parser.add_argument("--device", choices=("cpu", "cuda"), help="by default, the GPU if there is one")
    parser.add_argument(
        "--only",
        action="append",
        metavar="PATTERN",
        help="only the rows that match, such as 'soft_rank, *' or '*, first call'; it may be repeated",
    )
    options = parser.parse_args(arguments)
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("this machine has no GPU")
    device = "gpu" if torch.cuda.is_available() and options.device != "cpu" else "cpu"
    if gradops.active_backend(store.DEVICES[device]) == "reference":
        parser.error("the reference would run in the place of the kernels")

    known = store.row_names(device)
    if unknown := [family for family in options.families if family not in known]:
        parser.error(f"no family {', '.join(unknown)}; choose from {', '.join(known)}")
    families, chosen = dict.fromkeys(options.families or known), set()
    for pattern in options.only or ["*"]:
        if not (found := {name for each in families for name in known[each] if fnmatchcase(name, pattern)}):
            parser.error(f"no row on the {device.upper()} matches {pattern!r}")
        chosen |= found

    runs = [measure(device, family, chosen) for family in families if chosen.intersection(known[family])]
    for run in runs:
        print_verdicts(device, run)
    return 0 if sum(len(run.rows()) for run in runs) == len(chosen) else 1


def measure(device: str, family: str, chosen: set[str]) -> Run:
    """Each family is stored as soon as it is done, so that an interruption loses little."""
    benchmarks = built_in_benchmarks(store.DEVICES[device])[family]
    run = run_benchmarks(
        [with_all_peers(each) for each in benchmarks if store.name_of(each) in chosen],
        store.DEVICES[device],
        *[
            [name for name in store.cold_names(device, family, kind) if f"{name}, {case}" in chosen]
            for kind, case in store.CASES.items()
        ],
    )
    run.setting["date"] = str(date.today())  # between releases, the version does not tell sources apart
    store.add(device, family, run)
    return run


def print_verdicts(device: str, run: Run) -> None:
    for result in run.results:
        name = store.name_of(result)
        for verdict in verdicts(result, targets_of(device, name)):
            print(f"{name}: {verdict}")
    for sweep in LAYOUT_PERCENTILES:
        for verdict in layout_verdicts(sweep, run.results):
            print(f"{sweep}: {verdict}")
    for call in run.first_calls:
        for verdict in first_call_verdicts(call):
            print(f"{store.name_of(call)}: {verdict}")
    for training in run.ragged:
        for verdict in ragged_verdicts(training):
            print(f"{store.name_of(training)}: {verdict}")


if __name__ == "__main__":
    sys.exit(main())
