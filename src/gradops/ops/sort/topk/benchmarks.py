"""Timed calls of top-k."""

from functools import partial

from gradops._core.benchmarks import Benchmark, Limit, via_cpu
from gradops.ops.sort.topk.api import soft_topk_mask


def _benchmark(row_count: int, length: int, k: int, device: str = "cuda") -> Benchmark:
    ours, on_gpu = partial(soft_topk_mask, k=k), device == "cuda"
    hard_choice = Limit("torch.topk", lambda x: partial(x.topk, k), as_graph=True)
    return Benchmark(
        "soft_topk_mask",
        f"{row_count:,} x {length:,}, k = {k:,}",
        ours,
        lambda draw: [draw.normal(row_count, length)],
        hard_choice if on_gpu else Limit("torch.sort", lambda x: x.sort),
        devices=(device,),
        expected=via_cpu(ours) if on_gpu else None,
    )


BENCHMARKS = [
    _benchmark(65_536, 64, 8),
    _benchmark(4096, 1024, 100),
    _benchmark(2048, 32_768, 1024),
    _benchmark(1, 2**24, 2**24 // 100),
    _benchmark(1024, 1024, 100, "cpu"),
]
