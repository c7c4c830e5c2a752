"""Shows benchmark results as a table and as a picture."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from gradops.bench.cold import FirstCall
from gradops.bench.measure import OURS, Result
from gradops.bench.ragged import RaggedTraining

# Between the groups of a picture, in bars.
_GAP = 0.6


def _row(*cells: str) -> str:
    return f"  {cells[0]:<32}" + "".join(f"{cell:>12}" for cell in cells[1:])


HEADER = _row("", "forward", "x limit", "with bwd", "peak MiB", "distance")
COLD_HEADER = _row("with empty caches", "first call", "a kernel")
RAGGED_HEADER = _row("ragged training", "compiles", "last at", "lost", "warm")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    unit, scale = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.9995e-3 else ("us", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def _label(result: Result, contender: str) -> str:
    return f"limit: {contender}" if contender == result.limit else contender


def table(result: Result) -> str:
    lines = []
    for name, timing in result.timings.items():
        peak = "" if timing.peak_bytes is None else f"{timing.peak_bytes / 2**20:.1f}"
        error = "" if timing.error is None else f"{timing.error:.1e}"
        times = duration(timing.forward), f"{result.ratio(name):.2f}", duration(timing.training)
        lines.append(_row(_label(result, name), *times, peak, error))
        if timing.forward_graph:
            replays = duration(timing.forward_graph), "", duration(timing.training_graph)
            if timing.training_one_thread:
                lines.append(_row("  on one thread", "", "", duration(timing.training_one_thread)))
            lines.append(_row("  as a CUDA graph", *replays))
        alone = {
            "  backward alone": timing.backward,
            "    on one thread": timing.backward_one_thread,
            "    as a CUDA graph": timing.backward_graph,
        }
        lines += [_row(way, "", "", duration(seconds)) for way, seconds in alone.items() if seconds]
    lines += [f"  {name}: not run, {reason}" for name, reason in result.absent.items()]
    return "\n".join(line.rstrip() for line in lines)


def first_call_row(call: FirstCall) -> str:
    kernel, seconds = call.slowest()
    return _row(call.name, duration(call.seconds), duration(seconds)) + f"  {kernel}"


def ragged_row(run: RaggedTraining) -> str:
    return _row(
        run.name, str(run.compiles), f"step {run.last_stall}", *map(duration, (run.seconds_lost, run.seconds))
    )


def write_plot(results: Sequence[Result], setting: Mapping[str, str], path: Path) -> None:
    def bars(result: Result) -> dict[str, float]:
        names = OURS, *sorted(result.peers(), key=result.ratio)[:1], result.limit
        times = {_label(result, name): result.timings[name].forward for name in names}
        return {f"{label}: {duration(seconds)}": seconds for label, seconds in times.items() if seconds}

    title = f"Forward time: gradops, the best peer and the limit\n{setting['device']}, {setting['hardware']}"
    draw_bars([(f"{each.name}\n{each.case}", bars(each)) for each in results], title, path, "Eager calls")


def draw_bars(
    groups: Sequence[tuple[str, Mapping[str, float]]], title: str, path: Path, timed_as: str
) -> None:
    """Each group has a name, and a time for each bar's label. Its first bar is ours."""
    from matplotlib.figure import Figure

    lines = sum(len(bars) + _GAP for _, bars in groups)
    longest_name = max(len(line) for name, _ in groups for line in name.splitlines())
    figure = Figure(figsize=(6.5 + 0.1 * longest_name, 1.1 + 0.23 * lines), layout="constrained")
    axes, top, middles = figure.subplots(), 0.0, []
    for _, bars in groups:
        places, longest = [top + line for line in range(len(bars))], max(bars.values())
        colours = ["tab:blue", *["darkgrey"] * (len(bars) - 1)]
        drawn = axes.barh(places, [each / longest for each in bars.values()], 0.9, color=colours)
        axes.bar_label(drawn, [*bars], padding=4, fontsize=12)
        middles.append((places[0] + places[-1]) / 2)
        top += len(bars) + _GAP
    axes.set_yticks(middles, [name for name, _ in groups], fontsize=12)
    axes.set(xlim=(0, 1.8), xticks=[], ylim=(lines - 1, -0.7))  # with room for the labels
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle(title, fontsize=14)
    figure.supxlabel(f"{timed_as}. Shorter is better; each group has its own linear scale.", fontsize=11)
    figure.savefig(path, dpi=120)
