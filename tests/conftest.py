"""Runs a test once for each backend: Triton on the GPU if there is one, and otherwise in its interpreter."""

import contextlib
import functools
import gc
import importlib
import os
import re
from dataclasses import dataclass

import pytest
import torch
from hypothesis import HealthCheck, settings

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)
# Some tests start Python in another folder, where a relative path would no longer find gradops.
if search_path := os.environ.get("PYTHONPATH"):
    os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, search_path.split(os.pathsep)))

import gradops  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

OWN_TESTS = ("tests/ops/", "tests/recurrence/")
# The interpreter is slow, so there tiles shrink until small inputs span several.
SMALL_TILES = {
    "variants": {"FEW_CELLS": 32},
    "scan.gpu.tile_sizes": {
        "WARP": 4,
        "RUN_BYTES": 16,
        "SHORT_RUN": 2,
        "SMALLEST_TILE": 16,
        "ENOUGH_THREADS": 32,
        "ENOUGH_PROGRAMS": 6,
        "FEW_TILES": 1,
        "CELLS_IN_WINDOWS": 64,
    },
    "scan.filters.gpu.plans": {
        "LONGEST_WHOLE": 8,
        "SHORTEST_CHUNK": 8,
        "LONGEST_CHUNK": 8,
        "SHORTEST_TILE": 4,
        "FEWEST_LARGE_CELLS": 256,
        "GROUP": 4,
        "CONVOLVED_BLOCK": 128,
        "LAGGED_BLOCK": 32,
        "LAGGED_SPAN": 2,
    },
    "softmax.gpu.tile_sizes": {
        "THREADS_A_WARP": 4,
        "SHORT_TILE": 32,
        "LARGEST_TILE": 64,
        "WARP_TILE": 32,
        "LONGEST_TURNED": 8,
        "ENOUGH_ROWS": 4,
        "SEGMENT_TILE": 32,
        "ENOUGH_WARPS": 32,
        "NARROWEST_BLOCK": 2,
        "WIDEST_BLOCK": 4,
    },
    "histogram.gpu.floats": {
        "WARP": 16,
        "MOST_THREADS": 32,
        "TERMS_A_STEP": 4,
        "FEWEST_VALUES": 4,
        "MOST_VALUES": 4,
    },
    "histogram.gpu.counters": {"SHARED_WORDS": 256, "SHARES_A_WORD": 16, "GLOBAL_WORDS": 200},
    "histogram.gpu.spans": {
        "TILES": {48: (32, 16)},
        "SHORTEST_SPAN": 4,
        "ENOUGH_PROGRAMS": 3,
    },
    "histogram.gpu.tables": {"TILES": dict.fromkeys([2, 4, 16], 32)},
    "histogram.gpu.planes": {"PLANES": 2, "FEWEST_PLANES": 3},
    "histogram.gpu.extremes": {"TILE": 16, "MOST_PARTS": 2},
    "histogram.gpu.overlap": {"TILE": 64},
    "histogram.information.gpu": {"TILE": 32, "TABLE_TILE": 32},
    "histogram.loss.gpu.forward": {"TILE": 16},
    "histogram.loss.gpu.backward": {"TILE": 16},
    "histogram.pairs.notes": {"VECTORS": 16, "FEATURES": 16},
    "histogram.pairs.gpu.cosines": {"NORMALISING_TILE": 64},
    "histogram.pairs.gpu.counts": {"ENOUGH_PROGRAMS": 4, "ENOUGH_WITHIN": 4},
    "histogram.pairs.gpu.bands": {"BAND_BYTES": 1},
    "histogram.pairs.gpu.pulls": {"ENOUGH_PROGRAMS": 4, "FEATURE_TILE": 16},
    "dtw.gpu.launch": {
        "PATH_BLOCK": 4,
        "SIZE": 4,
        "FORWARD_RUN": 2,
        "BACKWARD_RUN": 2,
        "COST_DEPTH": 4,
        "PULL_DEPTH": 4,
    },
    "gather.gpu.forward": {"MOST_VECTORS": 16},
    "gather.gpu.keys": {"TILE": 32},
    "gather.gpu.runs.plans": {
        "THREADS": 32,
        "LOADS_AT_ONCE": 4,
        "SHORTEST_WALK": 4,
        "CLEARED_A_PROGRAM": 32,
        "WIDEST_SCAN": 4,
        "LONGEST_SCAN": 8,
    },
    "gather.gpu.fixed_point": {"MOST_ADDENDS": 24, "TILE": 16},
    "gather.segments.gpu.sorting": {"TILE": 32},
    "gather.segments.gpu.spread": {"TILE": 32},
    "gather.segments.gpu.dots": {"TILE_VECTORS": 32, "MOST_COLUMNS": 2},
    "gather.gpu.search": {"MOST_WORK": 60, "TILE": 16},
    "sort.gpu.short": {"LONGEST": 16},
    "sort.gpu.long": {"TILE": 8, "LANES": 2, "FEW_TILES": 2, "MANY_TILES": 4, "RESULT_TILE": 16},
    "sort.gpu.tiles": {"THREADS_A_WARP": 4, "SHORT_RUN": 2, "RUN": 2, "LONG_RUN": 4},
    "sort.permutation.gpu.notes": {"COLUMNS": 16, "SEGMENT": 32},
    "sort.gpu.spread": {"SMALLEST_TILE": 4, "LARGEST_TILE": 4},
    "retrieval.gpu.lists": {"WIDTHS": (4, 8), "CELLS_A_WARP": 32, "FEW_LISTS": 2},
    "retrieval.gpu.ranks": {"PARTNERS_A_STEP": 2, "LANES": 16},
    "sort.topk.gpu.tiles": {
        "THREADS_A_WARP": 8,
        "LARGEST_TILE": 32,
        "CELLS_A_THREAD": 8,
        "SEGMENT_TILE": 64,
        "SEGMENT_WARPS": 1,
        "SEGMENT_PROGRAMS": 4,
    },
    "recurrence.gpu.tile_sizes": {"FEWEST_LARGE_CELLS": 9000},
}


@dataclass(frozen=True)
class Target:
    backend: str
    device: str

    @property
    def interpreted(self):
        return self.backend == "triton" and not HAS_GPU

    def tensor(self, data, dtype=None):
        return torch.as_tensor(data, dtype=dtype).to(self.device)

    def skip_if_interpreted(self, reason="too slow for the interpreter"):
        if self.interpreted:
            pytest.skip(reason)


def pytest_addoption(parser):
    parser.addoption("--family", help="only this family's own tests, and the generic ones of its functions")


@pytest.hookimpl(tryfirst=True)  # before -m reads the markers
def pytest_collection_modifyitems(config, items):
    for item in filter(_uses_a_gpu, items):
        item.add_marker("gpu")
        if not HAS_GPU and item.nodeid.startswith(OWN_TESTS) and "gpu" not in item.fixturenames:
            item.add_marker("slow")  # it is interpreted
    if (family := config.getoption("family")) == "recurrence":
        items[:] = [item for item in items if re.search(r"^tests/recurrence/|\[recurrence\b", item.nodeid)]
    elif family:
        names = [info.name for info in importlib.import_module(f"gradops.ops.{family}.info").INFOS]
        named = re.compile(rf"tests/ops/{family}/|\[.*\b({'|'.join([family, *names])})\b")
        items[:] = [item for item in items if named.search(item.nodeid)]


def pytest_collection_finish():
    """Compilers make many objects, and each full collection would walk all that has been imported."""
    gc.freeze()
    gc.set_threshold(50_000)


def _uses_a_gpu(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    backends = params.get("on"), params.get("kernels")
    return "gpu" in item.fixturenames or "triton" in backends or params.get("device") == "cuda"


@functools.cache
def _prepare_the_interpreter():
    importlib.import_module("support.interpreter").emulate_shared_memory()
    for module, constants in SMALL_TILES.items():
        layer = "" if module.startswith("recurrence.") else "ops." if "." in module else "_core."
        known = vars(importlib.import_module(f"gradops.{layer}{module}"))
        assert constants.keys() <= known.keys(), f"{module} has no {constants.keys() - known.keys()}"
        known.update(constants)


def _forced(request):
    name, mode = request.param, contextlib.nullcontext()
    if name == "triton":
        pytest.importorskip("triton")
        if not HAS_GPU:
            _prepare_the_interpreter()
            mode = importlib.import_module("gradops._core.private.triton_interpreter").interpreting()
    with gradops.backend(name), mode:
        yield Target(name, "cuda" if name == "triton" and HAS_GPU else "cpu")


@pytest.fixture(params=["reference", "numba", "triton"])
def on(request):
    """Each backend in turn, forced for the whole test."""
    yield from _forced(request)


@pytest.fixture(params=["numba", "triton"])
def kernels(request):
    """Each backend but the reference."""
    yield from _forced(request)


@pytest.fixture(params=["cpu", "cuda"] if HAS_GPU else ["cpu"])
def device(request):
    """Each device with its own backend."""
    return request.param


@pytest.fixture
def gpu():
    if not HAS_GPU:
        pytest.skip("needs a GPU")
    return "cuda"
