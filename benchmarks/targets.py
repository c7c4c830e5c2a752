"""The speed that we aim for. The GPU's targets are for an H100 or H200."""

from fnmatch import fnmatchcase
from typing import NamedTuple


class Targets(NamedTuple):
    forward: float | None = None
    """The most that our forward pass may take, as a multiple of the benchmark's limit."""
    backward: float | None = None
    """The same for what the backward pass adds to the forward, or for its own time where it has one."""
    both: float | None = None
    """The same for both passes together."""
    lead: float | None = None
    """How many times faster than the fastest peer both passes together must be."""
    ms: float | None = None
    """The longest that both passes may take."""
    mib: float | None = None
    """The most memory that both passes may hold, beyond their inputs."""
    as_graph: bool = False
    """Whether the times of CUDA graphs are judged, and not those of eager calls."""
    backward_share: float | None = None
    """The most that the backward pass may take by itself, as a multiple of our forward pass."""
    beside: tuple[str, float] | None = None
    """A peer, and the most that both passes may take as a multiple of its two."""
    forward_beside: tuple[str, float] | None = None
    """The same for the forward pass."""
    memory: float | None = None
    """The most memory that it may hold, as a multiple of the limit's."""


# The longest that any one kernel may take to compile, on either device.
SECONDS_A_KERNEL = 5.0
# For the whole first call of a recurrence: the trace, and the kernels of both passes.
SECONDS_A_RECURRENCE = 8.0
# In ragged training from an empty cache.
MOST_COMPILES = 12
MOST_SECONDS_LOST = {
    "soft_rank": 12.7,
    "spearman": 15,
    "masked_softmax": 8.7,
    "gather": 5.7,
    "discounted_cumsum": 5,
}

# For random layouts: the most that a share of them may take, as a multiple of a copy.
LAYOUT_PERCENTILES = {"scan_layouts": {50: 1.1, 90: 1.5}, "softmax_layouts": {50: 1.15, 90: 1.6}}


def _each_pass(most: float) -> Targets:
    return Targets(forward=most, backward=most, as_graph=True)


_ONE_LAUNCH = Targets(forward=2.5, both=2.5)
_HIGHER_DERIVATIVE = Targets(forward=5, memory=4, as_graph=True)
_ONE_MORE_PAIR_OF_SWEEPS = _HIGHER_DERIVATIVE._replace(forward=4)
# Two blocks of 2^25 float32 cells. Every pair's own gradient would take 610 MiB.
_IN_BLOCKS = Targets(mib=256)
_AS_FAST_AS_HISTC = Targets(forward_beside=("torch.histc, hard bins", 1), as_graph=True)
_AS_FAST_AS_PYG = Targets(forward_beside=("PyG", 1), as_graph=True)
# The memory is that of the result and the gradient, and a fifth more.
_AS_FAST_AS_CSR = Targets(beside=("CSR product", 1), mib=198.5, as_graph=True)
_GRAPH_IDS = "uniform", "uniform, sorted", "Zipf", "Zipf, sorted"
_AS_FAST_AS_TORCH = Targets(forward_beside=("torch.softmax", 1), as_graph=True)
_AS_FAST_AS_COMPILED = Targets(
    forward_beside=("torch.compile", 1), beside=("torch.compile", 1), as_graph=True
)
_FASTER_THAN_TRL = Targets(beside=("TRL", 0.9), as_graph=True)
_LONG_RANKS = Targets(forward=1.8, as_graph=True)

# A key names a benchmark as `gradops bench` prints it, or several with a *. None may be named twice.
TARGETS = {
    "gpu": {
        "*, forward mode": _HIGHER_DERIVATIVE,
        "*, second derivative": _HIGHER_DERIVATIVE,
        # dtw. The memory is that of three float32 cost matrices.
        "soft_dtw, 512 x 256 x 2": Targets(ms=0.7, mib=384),
        "soft_dtw, 64 x 512 x 64": Targets(ms=1.3, mib=192),
        "soft_dtw, 64 x 1,024 x 16": Targets(ms=2.5, mib=768),
        "soft_dtw, 8 x 4,096 x 16": Targets(ms=15, mib=1536),
        "soft_dtw_divergence, 64 x 1,024 x 16": Targets(mib=768),
        "soft_dtw, *, cosine": Targets(forward=1.2, both=1.2, as_graph=True),
        "soft_dtw, 16 x 300 x 768": Targets(forward=2, as_graph=True),
        "soft_dtw, *, lengths": Targets(memory=2),
        "soft_dtw, one series *": _IN_BLOCKS,
        "soft_dtw, forward mode, *": _ONE_MORE_PAIR_OF_SWEEPS,
        "soft_dtw, second derivative, *": _ONE_MORE_PAIR_OF_SWEEPS,
        "soft_dtw_alignment, gradient, *": _ONE_MORE_PAIR_OF_SWEEPS,
        "dtw_path, *": Targets(forward=2, as_graph=True),
        # gather
        "gather, 50,257 x 768 float32, 131,072 uniform": Targets(forward=1.15, lead=1.2),
        "gather, 50,257 x 768 float32, 131,072 Zipf": Targets(forward=1.15, lead=1.8),
        "gather, 50,257 x 768 bfloat16, 131,072 Zipf": Targets(forward=1.15, lead=2),
        "gather, 16 x 768 bfloat16, 131,072 uniform": Targets(forward=1.15, lead=2),
        "gather, 1,048,576 x 32 float32, 4,194,304 uniform": Targets(forward=1.15, lead=3),
        "gather, 400,000 x 300 float32, 262,144 uniform": Targets(forward=1.15),
        "gather, 1,048,576 x 33 float32, 2,097,152 uniform": Targets(forward=1.15),
        "gather, 8,192 x 50,257 bfloat16, 4,096 uniform": Targets(forward=1.15),
        "gather, 256 of 4,096 tokens of width 1,024, in 64 items": Targets(forward=1, lead=1),
        "gather, single elements, 8,192 x 4,096": Targets(forward=1),
        "select, one logit in 50,257, for 8,192 tokens": Targets(forward=1, lead=1),
        "gather, 10,000 x 16 float32, *": Targets(beside=("index_select", 2), as_graph=True),
        **{
            f"segment_reduce, {reduce}, 1,166,243 x 128 into 169,343, {ids}": Targets(
                forward=1.5, as_graph=True
            )
            for reduce in ("sum", "mean", "max")
            for ids in (_GRAPH_IDS + ("one segment",) * (reduce == "sum"))
        },
        "segment_reduce, *, raw ids": _AS_FAST_AS_PYG,
        "segment_reduce, sum, 16,777,216 x 8 into 1,048,576, uniform, sorted": Targets(
            forward=1.6, as_graph=True
        ),
        "segment_reduce, sum, 16,777,216 x 8 into 1,048,576, uniform": _AS_FAST_AS_PYG,
        **{f"segment_softmax, *, {ids}": Targets(lead=8, as_graph=True) for ids in _GRAPH_IDS},
        "gather_reduce, sum, *, uniform": _AS_FAST_AS_CSR,
        "gather_reduce, sum, *, Zipf": _AS_FAST_AS_CSR,
        "segment_reduce, tiny call, *": _ONE_LAUNCH,
        "gather, tiny call, *": _ONE_LAUNCH,
        "select, tiny call, *": _ONE_LAUNCH,
        # histogram
        "soft_histogram, 2^26 values, 10 bins": Targets(forward=3),
        "soft_histogram, 2^26 values, 101 bins": Targets(forward=6),
        "soft_histogram, 2^26 values, 2,000 bins": _AS_FAST_AS_HISTC,
        "soft_histogram, 2^26 values, 65,536 bins": _AS_FAST_AS_HISTC,
        "soft_histogram, 2^26 weighted values, *": Targets(forward=2, as_graph=True),
        "soft_histogram, 32,768 weighted rows *": Targets(forward=4, as_graph=True),
        # The memory is the gradient's, and 16 MiB more.
        "mutual_information, 160 x 192 x 224, cubic": Targets(lead=40, mib=42.25, as_graph=True),
        "mutual_information, 160 x 192 x 224, linear": Targets(lead=80, mib=42.25, as_graph=True),
        "mutual_information, 80% at one value, *": Targets(both=1.5, as_graph=True),
        # The memory is that of five times the references.
        "embedding_histogram_loss, 256 x 128 against *": Targets(both=3, mib=160, as_graph=True),
        "soft_histogram, 2^26 values in one of * bins": Targets(forward=2),
        "soft_histogram, 2^26 values, 101 bins, against a copy": Targets(backward=1.2),
        "embedding_histogram_loss, 1,024 x 128": Targets(lead=5),
        "embedding_histogram_loss, 8,192 x 128": Targets(lead=5),
        "embedding_histogram_loss, 65,536 x 128": Targets(mib=1024),
        "soft_histogram, tiny call, *": _ONE_LAUNCH,
        # recurrence. The backward pass moves the bytes of 1.5 copies, and may take 1.15 times as long.
        "recurrence, *, 1,024 x 65,536, *": Targets(forward=1.2, backward=1.725, as_graph=True),
        "recurrence, tanh cell, 48,000 x 64, *": Targets(backward_share=0.25, as_graph=True),
        "recurrence, envelope, 48,000 x 64, *": Targets(backward_share=0.25, as_graph=True),
        "recurrence, spiking neuron, 48,000 x 64, *": Targets(backward_share=0.25, as_graph=True),
        "recurrence, smoother, *": Targets(forward=2, as_graph=True),
        # retrieval
        "soft_ndcg, 4,096 x 1,000": Targets(lead=1.5, mib=200, as_graph=True),
        # scan. bfloat16 may take a fifth more than float32.
        "discounted_cumsum, 4,194,304 x 32, last dim, float32": _each_pass(1.1),
        "discounted_cumsum, 131,072 x 1,024, last dim, float32": _each_pass(1.1),
        "discounted_cumsum, 89,344 x 1,500, last dim, float32": _each_pass(1.2),
        "discounted_cumsum, 1,024 x 131,072, first dim, float32": _each_pass(1.15),
        "discounted_cumsum, 2,048 x 4,096, first dim, float32": _each_pass(2.5),
        "discounted_cumsum, 8 x 16,777,216, last dim, float32": _each_pass(1.2),
        "discounted_cumsum, 4,194,304 x 32, last dim, bfloat16": _each_pass(1.32),
        "discounted_cumsum, 131,072 x 1,024, last dim, bfloat16": _each_pass(1.32),
        "discounted_cumsum, 89,344 x 1,500, last dim, bfloat16": _each_pass(1.44),
        "discounted_cumsum, 1,024 x 131,072, first dim, bfloat16": _each_pass(1.38),
        "discounted_cumsum, 2,048 x 4,096, first dim, bfloat16": _each_pass(3),
        "discounted_cumsum, 8 x 16,777,216, last dim, bfloat16": _each_pass(1.44),
        "discounted_cumsum, * x ?, first dim, float32": _each_pass(1.6),
        "discounted_cumsum, * x ??, first dim, float32": _each_pass(1.6),
        "linear_scan, *, last dim": Targets(forward=1.15, as_graph=True),
        "linear_scan, *, complex64": Targets(forward=1.15, lead=1.3, as_graph=True),
        "gae, *, masked": Targets(forward=1.5, as_graph=True),
        "vtrace, *": Targets(forward=1.5, as_graph=True),
        "lfilter, biquad, 64 x 480,000": Targets(forward=4, both=12, as_graph=True),
        "lfilter, tiny call, *": _ONE_LAUNCH,
        "discounted_cumsum, tiny call, *": _ONE_LAUNCH,
        "linear_scan, tiny call, *": _ONE_LAUNCH,
        "gae, tiny call, *": _ONE_LAUNCH,
        # softmax. The log-probability's memory is that of the gradient, as allocated, and 1 MiB more.
        "masked_softmax, causal, *, float32": Targets(forward=0.85, both=2.2, as_graph=True),
        "masked_softmax, causal, *, bfloat16": Targets(forward=1, both=2.2, as_graph=True),
        "masked_softmax, causal lengths, *": Targets(forward=0.85, as_graph=True),
        "masked_*softmax, padding mask, *": Targets(forward=1.2, both=3, as_graph=True),
        "masked_softmax, no mask, 8,388,608 x 16": Targets(forward=1.2, as_graph=True),
        "masked_softmax, no mask, 1,024 x 131,072": Targets(forward=1.6, as_graph=True),
        "masked_softmax, no mask, *, bfloat16": _AS_FAST_AS_TORCH,
        "softmax_layouts, *": _AS_FAST_AS_TORCH,
        "masked_softmax, bias *": _AS_FAST_AS_COMPILED,
        # Writing is half of a copy, and a window adds few reads.
        "masked_softmax, causal window *": _AS_FAST_AS_COMPILED._replace(forward=0.7),
        "masked_log_prob, *, 4,096 x 151,936, *": _FASTER_THAN_TRL._replace(forward=1.1, mib=1189),
        "masked_log_prob, *, 4,096 x 50,257, *": _FASTER_THAN_TRL._replace(forward=1.25, mib=395),
        **{
            f"masked_entmax, alpha {each}, 131,072 x 512": Targets(forward=2, as_graph=True)
            for each in (2, 1.5)
        },
        **{
            f"masked_entmax, alpha {each}, 4,096 x 32,000": Targets(forward=4, as_graph=True)
            for each in (2, 1.5)
        },
        "masked_entmax, alpha 1.3, *": Targets(lead=15, as_graph=True),
        "masked_*softmax, tiny call, *": _ONE_LAUNCH,
        # sort
        "soft_rank, 65,536 x 128, l2": Targets(forward=0.6, as_graph=True),
        "soft_rank, 4,096 x 1,024, l2": Targets(forward=2, as_graph=True),
        "soft_rank, 4,096 x 1,025, l2": _LONG_RANKS,
        "soft_rank, 2,048 x 2,048, l2": _LONG_RANKS,
        "soft_rank, 1,024 x 4,096, l2": _LONG_RANKS,
        "soft_rank, 512 x 8,192, l2": _LONG_RANKS,
        "soft_rank, 64 x 16,384, l2": _LONG_RANKS,
        "soft_rank, 1 x 1,048,576, l2": Targets(forward=2.5, as_graph=True),
        "soft_sort, *, kl against l2": Targets(forward=2, as_graph=True),
        "isotonic_regression, [0-9]*[0-9]": Targets(forward_beside=("torchisotonic", 1), as_graph=True),
        "spearman, *mask": Targets(both=2.5, as_graph=True),
        "soft_rank, *, default": Targets(forward=1.3, both=1.3, as_graph=True),
        "soft_sort, *, default": Targets(forward=1.3, both=1.3, as_graph=True),
        "soft_quantile, *, default": Targets(forward=1.3, both=1.3, as_graph=True),
        "soft_sort_by, 4,096 x 1,024": Targets(forward=2, both=2, as_graph=True),
        "sort_patterns, *": Targets(forward=2),
        # The memory is that of the result and the gradient, and a tenth more.
        "soft_topk_mask, 65,536 x 64, *": Targets(forward=0.25, mib=35.2, as_graph=True),
        "soft_topk_mask, 4,096 x 1,024, k *": Targets(forward=0.25, mib=35.2, as_graph=True),
        "soft_topk_mask, 2,048 x 32,768, *": Targets(forward=0.8, mib=563.2, as_graph=True),
        "soft_topk_mask, 1 x 16,777,216, *": Targets(forward=1.5, mib=140.8, as_graph=True),
        "soft_rank, tiny call, *": _ONE_LAUNCH,
        "soft_sort, tiny call, *": _ONE_LAUNCH,
        "isotonic_regression, tiny call, *": _ONE_LAUNCH,
    },
    "cpu": {
        "soft_dtw, 32 x 256 x 16": Targets(lead=5),
        "soft_dtw, one series *": _IN_BLOCKS,
        "maximum_path, *": Targets(forward_beside=("Cython", 1)),
        "gather, *": Targets(forward=1.1),
        "segment_reduce, *": Targets(forward=1),
        "segment_softmax, *": Targets(lead=3),
        "soft_histogram, *": Targets(forward=1),
        "mutual_information, *": Targets(lead=20),
        "recurrence, tanh cell, 1,024 x 512, time first": Targets(beside=("tutorial", 1.3)),
        "discounted_cumsum, *": Targets(forward=1),
        "gae, *": Targets(forward=1),
        "lfilter, biquad, *": Targets(forward=1),
        "masked_softmax, causal, 4 x 1,024^2": Targets(forward=1),
        "masked_log_prob, *": Targets(forward_beside=("cross_entropy", 1), beside=("cross_entropy", 1)),
        "soft_rank, 1,024 x 1,024, l2": Targets(forward=0.8),
        "soft_topk_mask, 1,024 x 1,024, *": Targets(forward=0.4),
        "spearman, 1,024 x 1,024": Targets(forward=1.8),
    },
}


def targets_of(device: str, name: str) -> Targets:
    return next((each for key, each in TARGETS[device].items() if fnmatchcase(name, key)), Targets())
