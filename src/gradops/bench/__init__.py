"""Times an operator beside its reference and a copy of its input. Only the name below is public."""

from gradops.bench.operators import bench_operator

__all__ = ["bench_operator"]
