"""The page of all stored results, results/README.md."""

from collections.abc import Iterable, Iterator

import numpy as np
import store
from cells import call_of, duration, mebibytes, multiple, table
from contests import cause_of, judged, losses
from store import Stored
from targets import LAYOUT_PERCENTILES
from verdicts import layout_ratios, layout_verdicts, row_verdicts

from gradops.bench.cold import FirstCall
from gradops.bench.measure import OURS, Result
from gradops.bench.ragged import RaggedTraining

INTRODUCTION = """# All results

`publish.py` writes this page from the JSON files beside it. [Benchmarks](../README.md) explains the cases
and the columns, and [Performance](../../docs/performance.md) is the summary. A time is of eager calls unless
its column says graph. A row that has not been measured is left out."""

_TIMES = {
    "Forward": "forward",
    "Forward, graph": "forward_graph",
    "Both passes": "training",
    "Both, one thread": "training_one_thread",
    "Both, graph": "training_graph",
    "Backward": "backward",
    "Backward, graph": "backward_graph",
}


def _run(device: Stored, row: store.Row) -> str:
    return str(device.runs.index(device.settings[store.name_of(row)]) + 1)


def _targets(device: Stored, row: store.Row) -> str:
    found = {each.is_met for each in row_verdicts(device.name, row)}
    return "missed" if False in found else "not judged" if None in found else "met" if found else ""


def runs(device: Stored) -> str:
    def row(number: int, setting: dict[str, str]) -> list[str]:
        versions = ", ".join(f"{key} {setting[key]}" for key in ("gradops", "torch", setting["backend"]))
        hardware = f"{setting['hardware']}; {setting['processor']}"
        return [str(number), setting.get("date", ""), hardware, versions, setting["peers"]]

    return table(
        "Run | Date | Hardware | Versions | Peers", (row(*each) for each in enumerate(device.runs, 1))
    )


def timings(device: Stored, results: Iterable[Result]) -> str:
    def figures(result: Result, name: str) -> list[str]:
        own = result.timings[name]
        return [*(duration(getattr(own, kind)) for kind in _TIMES.values()), mebibytes(own.peak_bytes)]

    def rows(result: Result) -> Iterator[list[str]]:
        limit = judged(result, result.limit, "forward")
        ratio = f"{multiple(limit.ours / limit.theirs)}{', graph' * limit.as_graph}" if limit.ours else ""
        verdict = ratio, _targets(device, result), _run(device, result)
        yield [call_of(result), OURS, *figures(result, OURS), *verdict]
        for name in (*result.peers(), result.limit):
            yield [
                "",
                "limit: " * bool(ratio and name == result.limit) + name,
                *figures(result, name),
                "",
                "",
                "",
            ]
        for name, reason in result.absent.items():
            yield ["", f"{name}: not run, `{reason}`", *[""] * (len(_TIMES) + 4)]

    heading = f"Call | Contender | {' | '.join(_TIMES)} | Memory | Against the limit | Targets | Run"
    return table(heading, (row for result in results for row in rows(result)))


def layouts(gpu: Stored) -> str:
    def rows(sweep: str) -> Iterator[list[str]]:
        swept = [each for each in gpu.of(Result) if each.name == sweep]
        groups = {"all": swept}
        for result in sorted(swept, key=lambda each: ("bfloat16" in each.case, " x 1, " not in each.case)):
            width = "width 1" if " x 1, " in result.case else "wider"
            groups.setdefault(f"{result.case.rpartition(', ')[2]}, {width}", []).append(result)
        for name, results in groups.items():
            ratios = np.percentile(layout_ratios(sweep, results), [50, 90, 100])
            verdicts = "; ".join(map(str, layout_verdicts(sweep, results)))
            yield [f"`{sweep}`, {name}", str(len(results)), *map(multiple, ratios), verdicts]

    heading = "Layouts, as graphs against a copy | Count | Median | 90th percentile | Slowest | Targets"
    return table(heading, (row for sweep in LAYOUT_PERCENTILES for row in rows(sweep)))


def first_calls(device: Stored) -> str:
    def row(call: FirstCall) -> list[str]:
        times = duration(call.seconds), duration(call.slowest()[1])
        return [f"`{call.name}`", *times, _targets(device, call), _run(device, call)]

    return table("Function | First call | Slowest kernel | Targets | Run", map(row, device.of(FirstCall)))


def ragged_training(gpu: Stored) -> str:
    def row(run: RaggedTraining) -> list[str]:
        figures = str(run.compiles), str(run.last_stall), duration(run.seconds_lost)
        return [f"`{run.name}`", *figures, _targets(gpu, run), _run(gpu, run)]

    heading = "Function | Compiles | The last, at step | Time lost | Targets | Run"
    return table(heading, map(row, gpu.of(RaggedTraining)))


def lost(device: Stored) -> str:
    rows = (
        [
            call_of(result),
            loss.rival,
            ("forward" if loss.passes == "forward" else "both passes") + ", graph" * loss.as_graph,
            multiple(loss.ours / loss.theirs),
            cause_of(device.name, loss),
        ]
        for result in device.of(Result)
        for loss in losses(result)
    )
    return table("Call | Peer | Timed | Our time over the peer's | Cause", rows)


def missed(device: Stored) -> str:
    rows = (
        [f"`{name}`", verdict.target, verdict.figures]
        for name, row in device.rows.items()
        for verdict in row_verdicts(device.name, row)
        if verdict.is_met is False
    )
    return table("Row | Target | Measured", rows)


def _sections(device: Stored) -> Iterator[tuple[str, str]]:
    yield "runs", runs(device)
    yield "cases that a peer wins", lost(device)
    yield "missed targets", missed(device)
    for family in device.families:
        yield family, timings(device, device.of(Result, family))
    yield "first calls", first_calls(device)
    if device.name == "gpu":
        yield "random layouts", layouts(device)
        yield "ragged training", ragged_training(device)


def full_page(*devices: Stored) -> str:
    sections = [
        f"## {device.name.upper()}, {title}\n\n{body}"
        for device in devices
        for title, body in _sections(device)
    ]
    return "\n\n".join([INTRODUCTION, *sections]) + "\n"
