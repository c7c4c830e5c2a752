"""Writes the committed results of `gradops bench` into the README, the performance page and its picture.

Run it after replacing gpu.json or cpu.json. Each table goes between `<!-- NAME -->` and `<!-- end -->`.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gradops.bench.cold import FirstCall
from gradops.bench.measure import OURS, Result, Timing
from gradops.bench.report import write_plot
from gradops.bench.targets import verdicts

ROOT = Path(__file__).resolve().parents[1]
PAGES = ROOT / "README.md", ROOT / "docs" / "performance.md"
PICTURE = ROOT / "docs" / "images" / "benchmark.png"

FAMILIES = {
    "sorting": "soft_rank|soft_sort|soft_topk_mask|soft_quantile|spearman|isotonic_regression",
    "softmax": "masked_.*",
    "scans": "discounted_cumsum|linear_scan|gae",
    "histograms": ".*histogram.*",
    "gather": "gather|select",
    "dtw": "soft_dtw.*",
}
HEADLINES = [
    ("soft_rank", "65,536 x 128, l2"),
    ("soft_rank", "4,096 x 1,024, l2"),
    ("soft_rank", "1 x 1,048,576, l2"),
    ("masked_softmax", "causal, 8 x 16 x 1,024^2, float32"),
    ("discounted_cumsum", "131,072 x 1,024, last dim, float32"),
    ("linear_scan", "32,768 x 4,096, last dim"),
    ("gae", "2,048 steps x 4,096 environments"),
    ("soft_histogram", "2^26 values, 101 bins"),
    ("embedding_histogram_loss", "8,192 x 128"),
    ("gather", "1,048,576 x 32 float32, 4,194,304 uniform"),
    ("soft_dtw", "512 x 256 x 2"),
]
# A peer that is nearer than this is level with us.
NOISE = 1.03


class Run:
    def __init__(self, name: str) -> None:
        self.setting = json.loads(Path(__file__).with_name(f"{name}.json").read_text())
        self.first_calls = [FirstCall(**each) for each in self.setting.pop("first_calls")]
        self.results = [
            Result(**each | {"timings": {name: Timing(**own) for name, own in each["timings"].items()}})
            for each in self.setting.pop("results")
        ]

    def find(self, name: str, case: str) -> Result:
        return next(each for each in self.results if (each.name, each.case) == (name, case))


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


def against_the_limit(result: Result) -> str:
    return f"{result.ratio():.2f}\N{MULTIPLICATION SIGN} {result.limit}"


def met(result: Result) -> str:
    found = {each.is_met for each in verdicts(result)}
    return "missed" if False in found else "met" if True in found else ""


def timings(results: Iterable[Result]) -> str:
    def row(result: Result) -> list[str]:
        ours = result.timings[OURS]
        training = filter(None, (ours.training, ours.training_one_thread, ours.training_graph))
        return [
            *label(result),
            duration(ours.forward),
            against_the_limit(result),
            " / ".join(map(duration, training)),
            f"{ours.peak_bytes / 2**20:,.0f}",
            peer_cell(result, "forward"),
            peer_cell(result, "training"),
            met(result),
        ]

    heading = "Function | Case | Forward | Against the limit | With backward | MiB"
    return table(f"{heading} | Best peer, forward | Best peer, with backward | Targets", map(row, results))


def headlines(gpu: Run) -> str:
    rows = (
        [
            *label(each),
            duration(each.timings[OURS].forward),
            peer_cell(each, "forward"),
            against_the_limit(each),
        ]
        for each in (gpu.find(*key) for key in HEADLINES)
    )
    card = gpu.setting["hardware"]
    return table(
        "Function | Case | gradops | Best peer | Against the limit | Card", ([*row, card] for row in rows)
    )


def hard_inputs(gpu: Run) -> str:
    slowest: dict[str, dict[str, Result]] = {}
    for result in sorted((each for each in gpu.results if each.name == "sort_patterns"), key=Result.ratio):
        shape, function, _ = label(result)[1].split(", ")
        slowest.setdefault(shape, {})[function] = result

    def cell(result: Result) -> str:
        return f"{result.ratio():.2f} ({result.case.rpartition(', ')[2]})"

    shapes = dict.fromkeys(
        label(each)[1].split(", ")[0] for each in gpu.results if each.name == "sort_patterns"
    )
    rows = ([shape, *[cell(slowest[shape][each]) for each in ("l2", "kl", "isotonic")]] for shape in shapes)
    return table("Shape | `soft_rank`, l2 | `soft_rank`, kl | `isotonic_regression`", rows)


def call_cost(results: Iterable[Result]) -> str:
    def row(result: Result) -> list[str]:
        cells = [
            f"{duration(getattr(result.timings[OURS], kind))}, {result.ratio(OURS, kind):.2f}"
            for kind in ("forward", "training", "training_one_thread")
        ]
        return [f"`{result.name}`", *cells, met(result)]

    return table(
        "Function | Forward | With backward | With backward, one thread | Targets", map(row, results)
    )


def first_calls(gpu: Run, cpu: Run) -> str:
    def cells(call: FirstCall) -> list[str]:
        return [duration(call.seconds), duration(call.slowest()[1])]

    pairs = zip(gpu.first_calls, cpu.first_calls, strict=True)
    rows = ([f"`{one.name}`", *cells(one), *cells(other)] for one, other in pairs)
    return table(
        "Function | GPU, first call | GPU, slowest kernel | CPU, first call | CPU, slowest kernel", rows
    )


def setbacks(result: Result) -> Iterator[str]:
    for kind, passes in ("forward", "forward"), ("training", "with backward"):
        best, ours = fastest_peer(result, kind), getattr(result.timings[OURS], kind)
        if best and ours > NOISE * best[1]:
            yield f"{ours / best[1]:.2f}\N{MULTIPLICATION SIGN} the time of {best[0]}, {passes}"
    for verdict in verdicts(result):
        if verdict.is_met is False:
            yield f"{verdict.target} ({verdict.figures})"


def losses(run: Run) -> str:
    rows = ([*label(each), "; ".join(found)] for each in run.results if (found := [*setbacks(each)]))
    return table("Function | Case | Slower than a peer, or past a target", rows)


def settings(gpu: Run, cpu: Run) -> str:
    def row(run: Run) -> list[str]:
        versions = [f"{key} {run.setting[key]}" for key in ("gradops", "torch", run.setting["backend"])]
        hardware = f"{run.setting['hardware']}; {run.setting['processor']}"
        return [hardware, ", ".join(versions), run.setting["peers"]]

    return table("Run | Hardware | Versions | Peers", [["GPU", *row(gpu)], ["CPU", *row(cpu)]])


def tables() -> dict[str, str]:
    gpu, cpu = Run("gpu"), Run("cpu")
    tiny = [each for each in gpu.results if each.case.startswith("tiny call")]
    families = {
        name: timings(each for each in gpu.results if re.fullmatch(pattern, each.name) and each not in tiny)
        for name, pattern in FAMILIES.items()
    }
    return families | {
        "headlines": headlines(gpu),
        "settings": settings(gpu, cpu),
        "hard inputs": hard_inputs(gpu),
        "call cost": call_cost(tiny),
        "first calls": first_calls(gpu, cpu),
        "cpu": timings(cpu.results),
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
    gpu = Run("gpu")
    write_plot([gpu.find(*key) for key in HEADLINES], gpu.setting, PICTURE)


if __name__ == "__main__":
    main()
