"""Writes the stored results into the README, the performance page and its picture.

Run it after measure.py. Each table goes between `<!-- NAME -->` and `<!-- end -->`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import store
from targets import targets_of
from verdicts import Verdict, first_call_verdicts, layout_ratios, layout_verdicts, ragged_verdicts, verdicts

from gradops.bench.cold import FirstCall
from gradops.bench.measure import OURS, Result
from gradops.bench.ragged import RaggedTraining
from gradops.bench.report import write_plot
from gradops.recurrence import benchmarks as recurrences

ROOT = Path(__file__).resolve().parents[1]
PAGES = ROOT / "README.md", ROOT / "docs" / "performance.md"
PICTURE = ROOT / "docs" / "images" / "benchmark.png"

HEADLINES = [
    "soft_rank, 65,536 x 128, l2",
    "soft_rank, 4,096 x 1,024, l2",
    "soft_rank, 1 x 1,048,576, l2",
    "masked_softmax, causal, 8 x 16 x 1,024^2, float32",
    "masked_log_prob, with entropy, 4,096 x 151,936, bfloat16",
    "discounted_cumsum, 131,072 x 1,024, last dim, float32",
    "linear_scan, 32,768 x 4,096, last dim",
    "gae, 2,048 steps x 4,096 environments",
    "soft_histogram, 2^26 values, 101 bins",
    "embedding_histogram_loss, 8,192 x 128",
    "gather, 1,048,576 x 32 float32, 4,194,304 uniform",
    "segment_reduce, sum, 1,166,243 x 128 into 169,343, uniform",
    "soft_dtw, 512 x 256 x 2",
]
# These rows of the gather family have targets for CUDA graphs, and a table of their own.
SEGMENTS = "segment_", "gather_reduce", "gather, 10,000 x"
# These have too many rows to list.
SUMMARISED = "sort_patterns", "scan_layouts", "softmax_layouts"
# A peer that is nearer than this is level with us.
NOISE = 1.03


class Device:
    """All that is stored for the GPU or for the CPU, in the order of the benchmarks."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.rows: dict[str, store.Row] = {}
        self.setting_of: dict[str, dict[str, str]] = {}
        self.families = store.row_names(name)
        del self.families["steps"]
        for family in self.families:
            for run in store.load(name, family):
                for row in run.rows():
                    self.rows[store.name_of(row)] = row
                    self.setting_of[store.name_of(row)] = run.setting
        counts = Counter(tuple(each.items()) for each in self.setting_of.values())
        self.settings = [dict(each) for each, _ in counts.most_common()]

    def results(self, *families: str) -> list[Result]:
        return [each for each in self._rows_of(families or self.families) if isinstance(each, Result)]

    def first_calls(self, *families: str) -> dict[str, FirstCall]:
        return {
            each.name: each
            for each in self._rows_of(families or self.families)
            if isinstance(each, FirstCall)
        }

    def ragged(self) -> list[RaggedTraining]:
        return [each for each in self._rows_of(self.families) if isinstance(each, RaggedTraining)]

    def _rows_of(self, families: Iterable[str]) -> list[store.Row]:
        return [self.rows[name] for each in families for name in self.families[each] if name in self.rows]

    def card(self, result: Result) -> str:
        return self.setting_of[store.name_of(result)]["hardware"]

    def run_name(self, setting: dict[str, str]) -> str:
        place = self.settings.index(setting)
        return self.name.upper() + (f" {place + 1}" if place else "")

    def mark(self, row: store.Row) -> str:
        """Names the row's setting, unless that is the commonest."""
        setting = self.setting_of[store.name_of(row)]
        return "" if setting == self.settings[0] else f" ({self.run_name(setting)})"

    def marked_label(self, result: Result) -> list[str]:
        function, case = label(result)
        return [function, case + self.mark(result)]

    def verdicts(self, result: Result) -> Iterator[Verdict]:
        return verdicts(result, targets_of(self.name, store.name_of(result)))


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    unit, scale = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.9995e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def label(result: Result) -> list[str]:
    return [f"`{result.name}`", result.case.replace(" x ", " \N{MULTIPLICATION SIGN} ")]


def table(heading: str, rows: Iterable[Sequence[str]]) -> str:
    columns = heading.split(" | ")
    lines = [f"| {' | '.join(row)} |" for row in (columns, *rows)]
    return "\n".join([lines[0], "|---" * len(columns) + "|", *lines[1:]])


def fastest_peer(result: Result, kind: str) -> tuple[str, float] | None:
    times = [(name, seconds) for name in result.peers() if (seconds := getattr(result.timings[name], kind))]
    return min(times, key=lambda each: each[1], default=None)


def peer_cell(result: Result, kind: str) -> str:
    best = fastest_peer(result, kind)
    return f"{best[0]}: {duration(best[1])}" if best else ""


def both_peer_cells(result: Result, suffix: str) -> str:
    """The second names its peer only if that is another."""
    forward, training = peer_cell(result, f"forward{suffix}"), peer_cell(result, f"training{suffix}")
    return " / ".join(filter(None, (forward, training.removeprefix(f"{forward.partition(': ')[0]}: "))))


def against_the_limit(result: Result) -> str:
    return f"{result.ratio():.2f}\N{MULTIPLICATION SIGN} {result.limit}"


def graph_cell(result: Result, kind: str) -> str:
    """Our CUDA graph's time, and its ratio to that of the limit's graph, if there is one."""
    seconds, limit = (getattr(result.timings[each], kind) for each in (OURS, result.limit))
    return duration(seconds) + (f", {seconds / limit:.2f}" if seconds and limit else "")


def met(device: Device, result: Result) -> str:
    found = {each.is_met for each in device.verdicts(result)}
    return "missed" if False in found else "met" if True in found else ""


def timings(device: Device, results: Iterable[Result]) -> str:
    def row(result: Result) -> list[str]:
        ours = result.timings[OURS]
        training = filter(None, (ours.training, ours.training_one_thread, ours.training_graph))
        return [
            *device.marked_label(result),
            duration(ours.forward),
            against_the_limit(result),
            " / ".join(map(duration, training)),
            f"{ours.peak_bytes / 2**20:,.0f}",
            peer_cell(result, "forward"),
            peer_cell(result, "training"),
            met(device, result),
        ]

    heading = "Function | Case | Forward | Against the limit | With backward | MiB"
    return table(f"{heading} | Best peer, forward | Best peer, with backward | Targets", map(row, results))


def graph_timings(device: Device, results: Iterable[Result], peers_as_graphs: bool = False) -> str:
    def row(result: Result) -> list[str]:
        ours = result.timings[OURS]
        return [
            *device.marked_label(result),
            result.limit,
            graph_cell(result, "forward_graph"),
            graph_cell(result, "training_graph"),
            " / ".join(map(duration, filter(None, (ours.forward, ours.training)))),
            f"{ours.peak_bytes / 2**20:,.0f}",
            both_peer_cells(result, "_graph" * peers_as_graphs),
            met(device, result),
        ]

    peer = "Peer, graph" if peers_as_graphs else "Peer, eager"
    heading = f"Function | Case | Limit | Forward | With backward | Eager | MiB | {peer} | Targets"
    return table(heading, map(row, results))


def headlines(gpu: Device) -> str:
    def row(result: Result) -> list[str]:
        times = duration(result.timings[OURS].forward), peer_cell(result, "forward")
        return [*label(result), *times, against_the_limit(result), gpu.card(result)]

    heading = "Function | Case | gradops | Best peer | Against the limit | Card"
    return table(heading, (row(gpu.rows[name]) for name in HEADLINES))


def hard_inputs(gpu: Device) -> str:
    patterns = [each for each in gpu.results("sort") if each.name == "sort_patterns"]
    slowest: dict[str, dict[str, Result]] = {}
    for result in sorted(patterns, key=Result.ratio):
        shape, function, _ = label(result)[1].split(", ")
        slowest.setdefault(shape, {})[function] = result

    def cell(result: Result) -> str:
        return f"{result.ratio():.2f} ({result.case.rpartition(', ')[2]}){gpu.mark(result)}"

    shapes = dict.fromkeys(label(each)[1].split(", ")[0] for each in patterns)
    rows = ([shape, *[cell(slowest[shape][each]) for each in ("l2", "kl", "isotonic")]] for shape in shapes)
    return table("Shape | `soft_rank`, l2 | `soft_rank`, kl | `isotonic_regression`", rows)


def layouts(gpu: Device, family: str) -> str:
    sweep = f"{family}_layouts"

    def row(name: str, results: list[Result]) -> list[str]:
        ratios = np.percentile(layout_ratios(sweep, results), [50, 90, 100])
        found = "; ".join(map(str, layout_verdicts(sweep, results)))
        leads = [1 / each.ratio(OURS, "forward_graph", peer) for each in results for peer in each.peers()]
        figures = [f"{each:.2f}" for each in (*ratios, *sorted(leads)[:1])]
        return [name + gpu.mark(results[0]), str(len(results)), *figures, found]

    swept = [each for each in gpu.results(family) if each.name == sweep]
    groups = {"All": swept}
    for result in sorted(swept, key=lambda each: (each.case.endswith("bfloat16"), " x 1, " not in each.case)):
        width = "width 1" if " x 1, " in result.case else "wider"
        groups.setdefault(f"{result.case.rpartition(', ')[2]}, {width}", []).append(result)
    lead = "".join(f" | Least lead over {peer}" for peer in swept[0].peers())
    heading = f"Layouts | Count | Median | 90th percentile | Slowest{lead} | Targets"
    return table(heading, (row(*each) for each in groups.items()))


def recurrence_passes(gpu: Device, results: Iterable[Result]) -> str:
    def row(result: Result) -> list[str]:
        ours = result.timings[OURS]
        times = ours.forward_graph, ours.backward_graph, ours.forward, ours.backward
        return [gpu.marked_label(result)[1], *map(duration, times), "; ".join(map(str, gpu.verdicts(result)))]

    heading = "Case | Forward, graph | Backward, graph | Forward, eager | Backward, eager | Targets"
    return table(heading, map(row, results))


def recurrence_peers(*devices: Device) -> str:
    def row(device: Device, result: Result, peer: str) -> list[str]:
        ours, theirs = result.timings[OURS], result.timings[peer]
        cells = [
            f"{duration(seconds)}, {seconds / own:,.2f}" if seconds else ""
            for seconds, own in ((theirs.forward, ours.forward), (theirs.training, ours.training))
        ]
        return [device.name.upper(), device.marked_label(result)[1], peer, *cells]

    results = [(device, each) for device in devices for each in device.results(recurrences.NAME)]
    rows = (row(device, result, peer) for device, result in results for peer in result.peers())
    return table("Device | Case | Peer | Forward | With backward", rows)


def recurrence_first_calls(*devices: Device) -> str:
    def row(device: Device, call: FirstCall) -> list[str]:
        case = call.name.partition(", ")[2].replace(" x ", " \N{MULTIPLICATION SIGN} ") + device.mark(call)
        verdict = "met" if all(each.is_met for each in first_call_verdicts(call)) else "missed"
        return [device.name.upper(), case, duration(call.seconds), duration(call.slowest()[1]), verdict]

    rows = (row(device, call) for device in devices for call in device.first_calls(recurrences.NAME).values())
    return table("Device | Case | First call | Slowest kernel | Targets", rows)


def call_cost(device: Device, results: Iterable[Result]) -> str:
    def row(result: Result) -> list[str]:
        cells = [
            f"{duration(getattr(result.timings[OURS], kind))}, {result.ratio(OURS, kind):.2f}"
            for kind in ("forward", "training", "training_one_thread")
        ]
        return [f"`{result.name}`{device.mark(result)}", *cells, met(device, result)]

    return table(
        "Function | Forward | With backward | With backward, one thread | Targets", map(row, results)
    )


def first_calls(gpu: Device, cpu: Device) -> str:
    def cells(device: Device, name: str) -> list[str]:
        call = device.first_calls().get(name)
        return [duration(call.seconds) + device.mark(call), duration(call.slowest()[1])] if call else ["", ""]

    families = [each for each in gpu.families if each != recurrences.NAME]
    names = gpu.first_calls(*families) | cpu.first_calls(*families)
    rows = ([f"`{name}`", *cells(gpu, name), *cells(cpu, name)] for name in names)
    return table(
        "Function | GPU, first call | GPU, slowest kernel | CPU, first call | CPU, slowest kernel", rows
    )


def ragged(gpu: Device) -> str:
    def row(run: RaggedTraining) -> list[str]:
        missed = [each.target for each in ragged_verdicts(run) if not each.is_met]
        figures = str(run.compiles), str(run.last_stall), duration(run.seconds_lost)
        return [
            f"`{run.name}`{gpu.mark(run)}",
            *figures,
            f"missed the {' and '.join(missed)}" if missed else "met",
        ]

    return table("Function | Compiles | The last, at step | Time lost | Targets", map(row, gpu.ragged()))


def setbacks(device: Device, result: Result) -> Iterator[str]:
    for kind, passes in ("forward", "forward"), ("training", "with backward"):
        best, ours = fastest_peer(result, kind), getattr(result.timings[OURS], kind)
        if best and ours > NOISE * best[1]:
            yield f"{ours / best[1]:.2f}\N{MULTIPLICATION SIGN} the time of {best[0]}, {passes}"
    for verdict in device.verdicts(result):
        if verdict.is_met is False:
            yield f"{verdict.target} ({verdict.figures})"


def losses(device: Device) -> str:
    rows = (
        [*device.marked_label(each), "; ".join(found)]
        for each in device.results()
        if (found := [*setbacks(device, each)])
    )
    return table("Function | Case | Slower than a peer, or past a target", rows)


def settings(*devices: Device) -> str:
    def shares(device: Device, setting: dict[str, str]) -> Iterator[str]:
        for family, names in device.families.items():
            if count := sum(device.setting_of.get(name) == setting for name in names):
                yield family if count == len(names) else f"{family} ({count} of {len(names)})"

    def row(device: Device, setting: dict[str, str]) -> list[str]:
        versions = [f"{key} {setting[key]}" for key in ("gradops", "torch", setting["backend"])]
        if "date" in setting:
            versions[0] = f"gradops as of {setting['date']}"
        hardware = f"{setting['hardware']}; {setting['processor']}"
        rows = ", ".join(shares(device, setting))
        return [device.run_name(setting), rows, hardware, ", ".join(versions), setting["peers"]]

    rows = (row(device, setting) for device in devices for setting in device.settings)
    return table("Run | Rows | Hardware | Versions | Peers", rows)


# These families' targets are for CUDA graphs.
BY_GRAPHS = {
    **dict.fromkeys(("sort", "retrieval", "scan", "dtw"), graph_timings),
    "softmax": partial(graph_timings, peers_as_graphs=True),
}


def tables() -> dict[str, str]:
    gpu, cpu = Device("gpu"), Device("cpu")
    tiny = [each for each in gpu.results() if each.case.startswith("tiny call")]
    segments = [
        each
        for each in gpu.results("gather")
        if store.name_of(each).startswith(SEGMENTS) and each not in tiny
    ]
    families = {
        name: BY_GRAPHS.get(name, timings)(
            gpu,
            (
                each
                for each in gpu.results(name)
                if each not in tiny + segments and each.name not in SUMMARISED
            ),
        )
        for name in gpu.families
    }
    return families | {
        "segments": graph_timings(gpu, segments, peers_as_graphs=True),
        "headlines": headlines(gpu),
        "settings": settings(gpu, cpu),
        "hard inputs": hard_inputs(gpu),
        "scan layouts": layouts(gpu, "scan"),
        "softmax layouts": layouts(gpu, "softmax"),
        "recurrence passes": recurrence_passes(
            gpu, (each for each in gpu.results(recurrences.NAME) if each not in tiny)
        ),
        "recurrence peers": recurrence_peers(gpu, cpu),
        "recurrence first calls": recurrence_first_calls(gpu, cpu),
        "call cost": call_cost(gpu, tiny),
        "first calls": first_calls(gpu, cpu),
        "ragged training": ragged(gpu),
        "cpu": timings(cpu, cpu.results()),
        "gpu losses": losses(gpu),
        "cpu losses": losses(cpu),
    }


def filled(page: str) -> str:
    found = tables()
    pattern = r"(?s)<!-- ([\w ]+) -->\n.*?<!-- end -->"
    return re.sub(pattern, lambda match: f"<!-- {match[1]} -->\n\n{found[match[1]]}\n\n<!-- end -->", page)


def main() -> None:
    for page in PAGES:
        page.write_text(filled(page.read_text(encoding="utf-8")), encoding="utf-8")
    gpu = Device("gpu")
    results = [gpu.rows[name] for name in HEADLINES]
    cards = " and ".join(dict.fromkeys(map(gpu.card, results)))
    write_plot(results, {"device": "cuda", "hardware": cards}, PICTURE)


if __name__ == "__main__":
    main()
