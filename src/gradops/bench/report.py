"""Shows benchmark results as a table, as JSON and as a picture."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from gradops.bench.measure import OURS, Result


def _row(*cells: str) -> str:
    return f"  {cells[0]:<32}" + "".join(f"{cell:>12}" for cell in cells[1:])


HEADER = _row("", "forward", "x limit", "with bwd", "peak MiB", "distance")


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def table(result: Result) -> str:
    lines = []
    for name, timing in result.timings.items():
        peak = "" if timing.peak_bytes is None else f"{timing.peak_bytes / 2**20:.1f}"
        error = "" if timing.error is None else f"{timing.error:.1e}"
        label = f"limit: {name}" if name == result.limit else name
        lines.append(
            _row(
                label,
                _duration(timing.forward),
                f"{result.ratio(name):.2f}",
                _duration(timing.training),
                peak,
                error,
            )
        )
        if timing.forward_graph:
            lines += [
                _row("  on one thread", "", "", _duration(timing.training_one_thread)),
                _row(
                    "  as a CUDA graph", _duration(timing.forward_graph), "", _duration(timing.training_graph)
                ),
            ]
    lines += [f"  {name}: not run, {reason}" for name, reason in result.absent.items()]
    targets = {"forward": result.target, "backward": result.backward_target, "both": result.training_target}
    lines += [_verdict(result, passes, target) for passes, target in targets.items() if target]
    if result.speedup_target:
        lines.append(_speedup_verdict(result, result.speedup_target))
    if result.seconds_target:
        lines.append(_time_verdict(result, result.seconds_target))
    if result.memory_target and (held := result.timings[OURS].peak_bytes) is not None:
        verdict = "met" if held <= result.memory_target else "MISSED"
        lines.append(f"  memory target {result.memory_target / 2**20:g} MiB: {verdict} ({held / 2**20:.1f})")
    return "\n".join(line.rstrip() for line in lines)


def _figures(result: Result, figure: Callable[[str, str], float], trains: bool = True) -> str:
    """A figure of the forward and training times: for eager calls, then with less of the host's time."""
    found = [f"{figure('forward', 'training'):.2f}"]
    if result.timings[OURS].forward_graph:
        found += [f"{figure('forward', 'training_one_thread'):.2f} on one thread"] * trains
        found += [f"{figure('forward_graph', 'training_graph'):.2f} as a CUDA graph"]
    return ", ".join(found)


def _verdict(result: Result, passes: str, target: float) -> str:
    def ratio(forward: str, training: str) -> float:
        if passes == "forward":
            return result.ratio(OURS, forward)
        both = result.ratio(OURS, training)
        return both if passes == "both" else both - result.ratio(OURS, forward)

    verdict = "met" if ratio("forward", "training") <= target else "MISSED"
    return f"  {passes} target {target:g} x limit: {verdict} ({_figures(result, ratio, passes != 'forward')})"


def _time_verdict(result: Result, target: float) -> str:
    def milliseconds(forward: str, training: str) -> float:
        return 1e3 * getattr(result.timings[OURS], training)

    verdict = "met" if milliseconds("forward", "training") <= 1e3 * target else "MISSED"
    return f"  target {1e3 * target:g} ms with backward: {verdict} ({_figures(result, milliseconds)})"


def _speedup_verdict(result: Result, target: float) -> str:
    heading = f"  target {target:g} x faster than every peer, with backward"
    peers = [timing.training for name, timing in result.timings.items() if name != OURS and timing.training]
    if not peers:
        return f"{heading}: not judged, no peer ran"

    def speedup(forward: str, training: str) -> float:
        return min(peers) / getattr(result.timings[OURS], training)

    verdict = "met" if speedup("forward", "training") >= target else "MISSED"
    return f"{heading}: {verdict} ({_figures(result, speedup)})"


def write_json(results: Sequence[Result], setting: Mapping[str, str], path: Path) -> None:
    path.write_text(
        json.dumps({**setting, "results": [dataclasses.asdict(each) for each in results]}, indent=1) + "\n"
    )


def write_plot(results: Sequence[Result], setting: Mapping[str, str], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 1.4 + 0.36 * len(results)), layout="constrained")
    axes = figure.subplots()
    for row, result in enumerate(results):
        ours = axes.barh(row - 0.2, result.ratio(), 0.4, color="tab:blue")
        axes.bar_label(ours, [f" {result.ratio():.2f}"], fontsize=8)
        if peers := [name for name in result.timings if name not in (OURS, result.limit)]:
            best = min(peers, key=result.ratio)
            theirs = axes.barh(row + 0.2, result.ratio(best), 0.4, color="silver")
            axes.bar_label(theirs, [f" {result.ratio(best):.2f}  {best}"], fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(
        range(len(results)), [f"{each.name}, {each.case} / {each.limit}" for each in results], fontsize=8
    )
    axes.set(
        xscale="log",
        xlabel="forward time / the limit's time (shorter is better)",
        ylim=(len(results) - 0.4, -0.6),
    )
    axes.set_xlim(min(0.1, axes.get_xlim()[0]), 5 * axes.get_xlim()[1])
    figure.suptitle(
        f"gradops (blue) and the fastest peer (grey) on {setting['device']}, {setting['hardware']}"
    )
    figure.savefig(path, dpi=110)
