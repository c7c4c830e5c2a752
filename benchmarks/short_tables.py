"""The tables of the README and of docs/performance.md, which show chosen rows and summarise the rest."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import steps
from cells import call_of, case_of, duration, mebibytes, multiple, table
from contests import Contest, cause_of, judged, losses, with_best_peer
from step_timing import COUNTERPARTS
from store import Stored
from targets import LAYOUT_PERCENTILES
from verdicts import layout_ratios

from gradops.bench.cold import FirstCall
from gradops.bench.measure import OURS, Result
from gradops.bench.ragged import RaggedTraining

EAGER = "\N{DAGGER}"
_RANKS, _DEFAULT_RANKS = "soft_rank, 4,096 x 1,024, l2", "soft_rank, 4,096 x 1,024, default"

# One row for each job, at a common size. Some are close contests.
HEADLINES = {
    "Your own recurrence": "recurrence, tanh cell, 1,024 x 65,536, time first",
    "Soft ranks": _RANKS,
    "Learning to rank": "soft_ndcg, 4,096 x 1,000",
    "Masked attention": "masked_softmax, causal, 8 x 16 x 1,024^2, float32",
    "Token log-probabilities": "masked_log_prob, with entropy, 4,096 x 151,936, bfloat16",
    "Linear recurrences": "linear_scan, 32,768 x 4,096, last dim",
    "Advantages": "gae, 2,048 steps x 4,096 environments",
    "Image registration": "mutual_information, 160 x 192 x 224, cubic",
    "Graph aggregation": "segment_reduce, sum, 1,166,243 x 128 into 169,343, uniform, raw ids",
    "Time-series alignment": "soft_dtw, 64 x 512 x 64",
}
# The short tables hold us against other projects. The table of losses has these too.
OWN_PEERS = ("tutorial",)
SHOWN = {
    "gpu": [
        _RANKS,
        _DEFAULT_RANKS,
        "soft_topk_mask, 65,536 x 64, k = 8",
        "soft_ndcg, 4,096 x 1,000",
        "soft_average_precision, 4,096 x 1,000, 5% relevant",
        "masked_softmax, causal, 8 x 16 x 1,024^2, float32",
        "masked_log_prob, with entropy, 4,096 x 151,936, bfloat16",
        "masked_entmax, alpha 1.5, 131,072 x 512",
        "linear_scan, 32,768 x 4,096, last dim",
        "gae, 2,048 steps x 4,096 environments",
        "lfilter, biquad, 64 x 480,000",
        "soft_histogram, 2^26 values, 101 bins",
        "embedding_histogram_loss, 8,192 x 128",
        "mutual_information, 160 x 192 x 224, cubic",
        "gather, 50,257 x 768 float32, 131,072 Zipf",
        "segment_reduce, sum, 1,166,243 x 128 into 169,343, uniform, raw ids",
        "segment_softmax, 1,166,243 x 8 into 169,343, uniform",
        "gather_reduce, sum, 1,166,243 x 128 into 169,343, uniform",
        "soft_dtw, 512 x 256 x 2",
        "soft_dtw, 64 x 512 x 64",
        "recurrence, tanh cell, 1,024 x 65,536, time first",
        "recurrence, spiking neuron, 1,024 x 65,536, time first",
    ],
    "cpu": [
        "soft_rank, 1,024 x 1,024, l2",
        "soft_ndcg, 256 x 500",
        "masked_log_prob, 256 x 50,257",
        "lfilter, biquad, 64 x 480,000",
        "mutual_information, 2^22 values",
        "segment_softmax, 1,166,243 x 8 into 169,343, uniform",
        "soft_dtw, 32 x 256 x 16",
        "recurrence, envelope, 1,024 x 512, time first",
    ],
}
SWEEPS = {"scan_layouts": "discounted_cumsum", "softmax_layouts": "masked_softmax"}


def _mark(contest: Contest) -> str:
    """Marks eager calls on the GPU, where a CUDA graph is the rule."""
    return EAGER * (not contest.as_graph and bool(contest.result.timings[OURS].forward_graph))


def _peer_cells(contest: Contest) -> list[str]:
    time = f"{contest.rival}: {duration(contest.theirs)}{_mark(contest)}"
    return [time, multiple(contest.theirs / contest.ours)]


def headline_contests(gpu: Stored) -> dict[str, Contest]:
    found = {job: with_best_peer(gpu.rows[name], OWN_PEERS) for job, name in HEADLINES.items()}
    return {job: contest for job, contest in found.items() if contest}


def headline_cards(gpu: Stored) -> str:
    return " and ".join(sorted({gpu.settings[name]["hardware"] for name in HEADLINES.values()}))


def headlines(gpu: Stored) -> str:
    def row(job: str, contest: Contest) -> list[str]:
        return [job, call_of(contest.result), duration(contest.ours) + _mark(contest), *_peer_cells(contest)]

    rows = (row(*each) for each in headline_contests(gpu).items())
    default, given = (gpu.rows[name].timings[OURS].training_graph for name in (_DEFAULT_RANKS, _RANKS))
    return (
        f"{table('Job | Call | gradops | Best peer | Speed-up', rows)}\n\n"
        f"Times are of forward and backward together, on {headline_cards(gpu)}, in float32 unless named.\n"
        f"They are of CUDA graphs, or of eager calls ({EAGER}) where the peer was not timed as a graph.\n"
        "A few percent is a tie. kornia's mutual information uses another window.\n"
        f"`soft_rank` is given the strength 8/n, as torchsort is. In a CUDA graph, its default takes "
        f"{multiple(default / given)} as long."
    )


def training_steps(*devices: Stored) -> str:
    measures = {"training_graph": "CUDA graph", "training": "Ordinary calls", "peak_bytes": "Peak memory"}

    def cells(result: Result, kind: str) -> Iterator[str]:
        shown = mebibytes if kind == "peak_bytes" else duration
        for pair in COUNTERPARTS.items():
            ours, theirs = (getattr(result.timings[name], kind) for name in pair)
            yield shown(theirs)
            yield shown(ours) + ("" if kind == "peak_bytes" else f" ({multiple(theirs / ours)})")

    def rows(device: Stored, result: Result) -> Iterator[list[str]]:
        kinds = [kind for kind in measures if getattr(result.timings[OURS], kind)]
        label = f"{device.name.upper()}, {result.name}: {case_of(result)}"
        for kind in kinds:
            yield [label if kind == kinds[0] else "", measures[kind], *cells(result, kind)]

    found = [
        row for device in devices for each in device.of(Result, steps.FAMILY) for row in rows(device, each)
    ]
    heading = "Step | Measure | PyTorch | gradops | PyTorch, compiled | gradops, compiled"
    return table(heading, found) if found else "The steps have not been measured yet."


def functions(device: Stored) -> str:
    def row(result: Result) -> list[str]:
        ours, limit = result.timings[OURS], judged(result, result.limit, "forward")
        peer = _peer_cells(best) if (best := with_best_peer(result, OWN_PEERS)) else ["", ""]
        ratio = f"{multiple(limit.ours / limit.theirs)}{_mark(limit)} {result.limit}"
        return [call_of(result), duration(ours.training_graph), duration(ours.training), *peer, ratio]

    heading = "Call | gradops, graph | gradops, eager | Best peer | Speed-up | Forward, against the limit"
    return table(heading, (row(device.rows[name]) for name in SHOWN[device.name]))


def layouts(gpu: Stored) -> str:
    def row(sweep: str, function: str) -> list[str]:
        *ratios, slowest = np.percentile(layout_ratios(sweep, gpu.of(Result)), [50, 90, 100])
        targets = zip(ratios, LAYOUT_PERCENTILES[sweep].values(), strict=True)
        cells = [f"{multiple(ratio)} (target {most:g})" for ratio, most in targets]
        return [f"`{function}`", *cells, multiple(slowest)]

    heading = "Function | Median | 90th percentile | Slowest"
    return table(heading, (row(*each) for each in SWEEPS.items()))


def _span(texts: Sequence[str]) -> str:
    """Of sorted figures."""
    return " to ".join(dict.fromkeys([*texts[:1], *texts[-1:]]))


def _durations(seconds: Iterable[float]) -> str:
    return _span([*map(duration, sorted(seconds))])


def ragged_training(gpu: Stored) -> str:
    def row(family: str, runs: list[RaggedTraining]) -> list[str]:
        compiles = _span([*map(str, sorted(each.compiles for each in runs))])
        return [family, compiles, _durations(each.seconds_lost for each in runs)]

    rows = (row(family, runs) for family in gpu.families if (runs := gpu.of(RaggedTraining, family)))
    return table("Family | Compiles | Time lost", rows)


def first_calls(*devices: Stored) -> str:
    spans = (
        f"{_durations(each.seconds for each in device.of(FirstCall))} on the {device.name.upper()}"
        for device in devices
    )
    return f"With empty caches, a function's first call takes {', and '.join(spans)}."


def lost(*devices: Stored) -> str:
    groups: dict[tuple[str, str, str], list[Contest]] = defaultdict(list)
    for device in devices:
        for result in device.of(Result):
            for loss in losses(result):
                groups[device.name, SWEEPS.get(result.name, result.name), cause_of(device.name, loss)].append(
                    loss
                )

    def row(device: str, name: str, cause: str, group: list[Contest]) -> list[str]:
        worst = max(group, key=lambda each: each.ours / each.theirs)
        peers, cases = dict.fromkeys(each.rival for each in group), {each.result.case for each in group}
        ratio = multiple(worst.ours / worst.theirs) + EAGER * (device == "gpu" and not worst.as_graph)
        return [f"`{name}`{', CPU' * (device == 'cpu')}", "; ".join(peers), str(len(cases)), ratio, cause]

    in_order = sorted(groups.items(), key=lambda each: (each[0][0] == "cpu", each[0][1]))
    return table("Function | Peers | Cases | Worst | Cause", (row(*key, group) for key, group in in_order))


def hardware(*devices: Stored) -> str:
    """A line for each machine and set of versions."""
    dates = defaultdict(list)
    for device in devices:
        for setting in device.settings.values():
            machine = setting["hardware"] + f", {setting['processor']}" * (device.name == "cpu")
            versions = ", ".join(f"{key} {setting[key]}" for key in ("torch", setting["backend"], "gradops"))
            dates[f"{machine}; {versions}", "date" in setting].append(setting.get("date", ""))
    lines = [
        f"- {len(days)} rows: {where}" + f" as its source stood on {_span(sorted(days))}" * is_dated
        for (where, is_dated), days in dates.items()
    ]
    if unmeasured := sum(sum(map(len, each.families.values())) - len(each.rows) for each in devices):
        lines.append(f"- {unmeasured} rows have not been measured, and are left out")
    if absent := {peer for device in devices for each in device.of(Result) for peer in each.absent}:
        lines.append(f"- Peers that could not run in some rows: {', '.join(sorted(absent))}")
    return "\n".join(lines)


def short_tables(gpu: Stored, cpu: Stored) -> dict[str, str]:
    return {
        "headlines": headlines(gpu),
        "hardware": hardware(gpu, cpu),
        "steps": training_steps(gpu, cpu),
        "gpu": functions(gpu),
        "cpu": functions(cpu),
        "layouts": layouts(gpu),
        "ragged training": ragged_training(gpu),
        "first calls": first_calls(gpu, cpu),
        "losses": lost(gpu, cpu),
    }
