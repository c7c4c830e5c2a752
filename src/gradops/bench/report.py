"""Shows benchmark results as a table and as a picture."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gradops.bench.cold import FirstCall
from gradops.bench.measure import Result
from gradops.bench.ragged import RaggedTraining


def _row(*cells: str) -> str:
    return f"  {cells[0]:<32}" + "".join(f"{cell:>12}" for cell in cells[1:])


HEADER = _row("", "forward", "x limit", "with bwd", "peak MiB", "distance")
COLD_HEADER = _row("with empty caches", "first call", "a kernel")
RAGGED_HEADER = _row("ragged training", "compiles", "last at", "lost", "warm")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def table(result: Result) -> str:
    lines = []
    for name, timing in result.timings.items():
        peak = "" if timing.peak_bytes is None else f"{timing.peak_bytes / 2**20:.1f}"
        error = "" if timing.error is None else f"{timing.error:.1e}"
        label = f"limit: {name}" if name == result.limit else name
        times = duration(timing.forward), f"{result.ratio(name):.2f}", duration(timing.training)
        lines.append(_row(label, *times, peak, error))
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
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 1.4 + 0.36 * len(results)), layout="constrained")
    axes = figure.subplots()
    style: dict[str, Any] = {"fontsize": 8, "padding": 3, "bbox": {"color": "white", "pad": 0}}
    for row, result in enumerate(results):
        ours = axes.barh(row - 0.2, result.ratio(), 0.4, color="tab:blue")
        axes.bar_label(ours, [f"{result.ratio():.2f}"], **style)
        if peers := result.peers():
            best = min(peers, key=result.ratio)
            theirs = axes.barh(row + 0.2, result.ratio(best), 0.4, color="silver")
            axes.bar_label(theirs, [f"{result.ratio(best):.2f}  {best}"], **style)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(
        range(len(results)), [f"{each.name}, {each.case} / {each.limit}" for each in results], fontsize=8
    )
    axes.set(
        xscale="log",
        xlabel="forward time / the limit's time (shorter is better)",
        ylim=(len(results) - 0.4, -0.6),
    )
    axes.set_xlim(min(0.1, axes.get_xlim()[0]), 20 * axes.get_xlim()[1])
    figure.suptitle(
        f"gradops (blue) and the fastest peer (grey) on {setting['device']}, {setting['hardware']}"
    )
    figure.savefig(path, dpi=110)
