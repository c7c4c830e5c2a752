"""Measures rows, stores each as soon as it is done, and says which targets they meet. Then run publish.py."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from datetime import date
from fnmatch import fnmatchcase
from importlib.util import find_spec

import steps
import store
import torch
from peers import with_all_peers
from precompile import precompile
from step_timing import measure_step
from targets import LAYOUT_PERCENTILES
from verdicts import layout_verdicts, row_verdicts

import gradops
from gradops._core.benchmarks import Benchmark
from gradops._core.faults import Mismatch
from gradops.bench import report
from gradops.bench.cold import FirstCall, first_calls, ragged_trainings
from gradops.bench.measure import Result, not_installed
from gradops.bench.ragged import RaggedTraining
from gradops.bench.run import setting_of, timed_results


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
    parser.add_argument("--resume", action="store_true", help="skip the rows stored for this version")
    parser.add_argument(
        "--jobs",
        type=int,
        default=1,
        help="on a GPU, compile each family's kernels first in so many processes",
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
    families, chosen = [*dict.fromkeys(options.families or known)], set()
    for pattern in options.only or ["*"]:
        if not (found := {name for each in families for name in known[each] if fnmatchcase(name, pattern)}):
            parser.error(f"no row on the {device.upper()} matches {pattern!r}")
        chosen |= found
    if options.resume:
        chosen -= finished_rows(device)

    print(f"{len(chosen)} rows to measure", flush=True)
    rows = measure(device, families, chosen, options.jobs if device == "gpu" else 1)
    for sweep in LAYOUT_PERCENTILES:
        for verdict in layout_verdicts(sweep, rows):
            print(f"{sweep}: {verdict}")
    return 0 if len(rows) == len(chosen) else 1


def finished_rows(device: str) -> set[str]:
    """Those stored for this version, unless they lack a peer that has been installed since."""
    stored = store.Stored(device)
    timed = {name: row for rows in store.timed_rows(device).values() for name, row in rows.items()}

    def lacks_a_peer(name: str) -> bool:
        return isinstance(timed.get(name), Benchmark) and any(
            stored.rows[name].absent.get(peer.name) == not_installed(peer) and find_spec(peer.package)
            for peer in timed[name].peers
        )

    current = [name for name in stored.rows if stored.settings[name]["gradops"] == gradops.__version__]
    return {name for name in current if not lacks_a_peer(name)}


def measure(device: str, families: Sequence[str], chosen: set[str], jobs: int) -> list[store.Row]:
    settings = {family: setting(device, family) for family in families}
    family_of = {name: family for family, names in store.row_names(device).items() for name in names}
    rows = []
    for row in measured(device, families, chosen, jobs):
        name = store.name_of(row)
        store.add(device, family_of[name], row, settings[family_of[name]])
        rows.append(row)
        for verdict in row_verdicts(device, row):
            print(f"{name}: {verdict}", flush=True)
    return rows


def setting(device: str, family: str) -> dict[str, str]:
    """It names the peers of the whole family, so that it is the same whichever rows are chosen."""
    benchmarks = [] if family == steps.FAMILY else [*store.timed_rows(device)[family].values()]
    # Between releases, the version does not tell sources apart.
    return setting_of(store.DEVICES[device], benchmarks) | {"date": str(date.today())}


def measured(device: str, families: Sequence[str], chosen: set[str], jobs: int) -> Iterator[store.Row]:
    on = store.DEVICES[device]
    for family in families:
        rows = {name: row for name, row in store.timed_rows(device)[family].items() if name in chosen}
        if rows and jobs > 1:
            precompile(device, family, [*rows], jobs)
        if family == steps.FAMILY:
            yield from step_results([*rows.values()], on)
        elif rows:
            yield from timed_results([*map(with_all_peers, rows.values())], on)
    torch.cuda.empty_cache()  # for the new processes, in which all the families' cold rows run side by side
    for kind, measure_cold, as_text in (
        (FirstCall, first_calls, report.first_call_row),
        (RaggedTraining, ragged_trainings, report.ragged_row),
    ):
        names = [name for family in families for name in store.cold_names(device, family, kind)]
        for row in measure_cold([name for name in names if f"{name}, {store.CASES[kind]}" in chosen], on):
            print(as_text(row), flush=True)
            yield row


def step_results(chosen: Sequence[steps.Step], device: torch.device) -> Iterator[Result]:
    for step in chosen:
        print(store.name_of(step), flush=True)
        try:
            result = measure_step(step, device)
        except Mismatch as fault:
            print(f"  WRONG, so not timed: {fault}", flush=True)
            continue
        for name, own in result.timings.items():
            graph = f", {report.duration(own.training_graph)} as a CUDA graph" if own.training_graph else ""
            peak = f", {own.peak_bytes / 2**20:,.0f} MiB" if own.peak_bytes else ""
            print(
                f"  {name}: {report.duration(own.training)}{graph}{peak}, distance {own.error:.1e}",
                flush=True,
            )
        yield result


if __name__ == "__main__":
    sys.exit(main())
