"""Fast differentiable operators for PyTorch: Triton on the GPU, Numba on the CPU."""

from gradops import kit, nn
from gradops._core.backends import active_backend, backend
from gradops.ops.dtw.api import (
    dtw_path,
    soft_dtw,
    soft_dtw_alignment,
    soft_dtw_divergence,
    soft_dtw_from_cost,
    soft_dtw_pairwise,
)
from gradops.ops.gather.api import gather, select
from gradops.ops.gather.segments.api import (
    gather_reduce,
    segment_log_softmax,
    segment_reduce,
    segment_softmax,
)
from gradops.ops.gather.segments.container import Segments
from gradops.ops.histogram.api import soft_histogram, soft_joint_histogram
from gradops.ops.histogram.information.api import mutual_information
from gradops.ops.histogram.loss.api import histogram_loss
from gradops.ops.histogram.pairs.api import embedding_histogram_loss
from gradops.ops.retrieval.api import soft_average_precision, soft_ndcg
from gradops.ops.scan.api import discounted_cumsum, gae, linear_scan, vtrace
from gradops.ops.scan.filters.api import lfilter, sosfilt
from gradops.ops.softmax.api import masked_log_softmax, masked_softmax
from gradops.ops.softmax.entmax.api import masked_entmax
from gradops.ops.softmax.log_prob.api import masked_entropy, masked_log_prob
from gradops.ops.sort.api import isotonic_regression, soft_rank, soft_sort
from gradops.ops.sort.permutation.api import soft_permutation, soft_sort_by
from gradops.ops.sort.quantile import soft_quantile
from gradops.ops.sort.spearman import spearman
from gradops.ops.sort.topk.api import soft_topk_mask
from gradops.recurrence.api import recurrence

__version__ = "0.2.0"

__all__ = [
    "Segments",
    "active_backend",
    "backend",
    "discounted_cumsum",
    "dtw_path",
    "embedding_histogram_loss",
    "gae",
    "gather",
    "gather_reduce",
    "histogram_loss",
    "isotonic_regression",
    "kit",
    "lfilter",
    "linear_scan",
    "masked_entmax",
    "masked_entropy",
    "masked_log_prob",
    "masked_log_softmax",
    "masked_softmax",
    "mutual_information",
    "nn",
    "recurrence",
    "segment_log_softmax",
    "segment_reduce",
    "segment_softmax",
    "select",
    "soft_average_precision",
    "soft_dtw",
    "soft_dtw_alignment",
    "soft_dtw_divergence",
    "soft_dtw_from_cost",
    "soft_dtw_pairwise",
    "soft_histogram",
    "soft_joint_histogram",
    "soft_ndcg",
    "soft_permutation",
    "soft_quantile",
    "soft_rank",
    "soft_sort",
    "soft_sort_by",
    "soft_topk_mask",
    "sosfilt",
    "spearman",
    "vtrace",
]
