"""Threads and forks: a CPU call shares out its work, and changes nothing for the rest of the process."""

import os
import sys
import textwrap

import numba
import numpy as np
import pytest
import torch
from support import run_python

from gradops._core import cpu, threads
from gradops._core.cases import Draw
from gradops.kit.cpu import Kernel, TaskKernel, inlined
from gradops.ops.sort.cpu import order
from gradops.testing.compare import run_with_gradients
from gradops.testing.samples import built_in_samples

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

# Each script starts with this. Checks are in NumPy, so that only the calls under test start any threads.
PRELUDE = """
import multiprocessing, os, signal, threading
import numpy as np, torch
torch.set_num_threads(2)

def built_in():
    import gradops
    ranks = np.random.default_rng().permuted(np.tile(np.arange(1, 1025, dtype="f"), (512, 1)), axis=1)
    return np.array_equal(gradops.soft_rank(torch.from_numpy(ranks), strength=0.5).numpy(), ranks)

def compiled(decorator):
    import numba

    def fill(x):
        for place in numba.prange(len(x)):
            x[place] = place

    return decorator(fill)

def is_filled(kernel, **work):
    kernel(x := np.zeros(2**16), **work)
    return np.array_equal(x, np.arange(2**16))

def users_parallel_code():
    import numba
    return is_filled(compiled(numba.njit(parallel=True)))

def users_kernel():
    from gradops.kit.cpu import Kernel
    return is_filled(compiled(Kernel), work=2**16)

def as_a_child(call):
    signal.alarm(120)  # so that it dies if it hangs
    os._exit(not call())

def in_a_worker(call):
    worker = multiprocessing.get_context("fork").Process(target=as_a_child, args=[call])
    worker.start()
    worker.join()
    return worker.exitcode == 0

def in_a_bare_fork(call):
    return os.waitpid(os.fork() or as_a_child(call), 0)[1] == 0
"""


def run_with_prelude(script, **environment):
    return run_python(PRELUDE + textwrap.dedent(script), **environment)


@pytest.fixture
def thread_count():
    """Sets torch's, for one test."""
    count = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(count)


pthread_self = numba.types.ExternalFunction("pthread_self", numba.uintp())


@TaskKernel
def note_thread(task, visits, owners):
    visits[task] += 1
    owners[task] = pthread_self()


@Kernel
def note_threads(owners):
    for task in numba.prange(len(owners)):
        owners[task] = numba.get_thread_id()


@TaskKernel
def fail_at(task, failing):
    if failing[task]:
        raise ValueError("task", task)


@pytest.mark.skipif(os.name != "posix", reason="needs pthreads")
@pytest.mark.parametrize(("count", "tasks"), [(1, 5), (2, 5), (3, 99), (16, 64), (4, 2), (2, 1), (2, 0)])
def test_torchs_threads_do_each_task_once(thread_count, count, tasks):
    thread_count(count)
    for work, used in (cpu.PARALLEL_WORK, count), (cpu.PARALLEL_WORK - 1, 1):
        visits, owners = np.zeros((2, tasks + 1), np.uintp)
        note_thread(visits, owners, tasks=tasks, work=work)
        assert visits.tolist() == [1] * tasks + [0]
        assert len(set(owners[:tasks])) == min(used, tasks)


@pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs two of Numba's threads")
def test_a_users_prange_runs_in_parallel(thread_count):
    thread_count(2)
    note_threads(owners := np.zeros(8), work=cpu.PARALLEL_WORK)
    assert len(set(owners)) == 2


@pytest.mark.parametrize("failing", [[0], [5], range(6)], ids=["first", "last", "all"])
@pytest.mark.parametrize("count", [1, 3])
def test_an_error_on_any_thread_reaches_the_caller(thread_count, count, failing):
    thread_count(count)
    flags = np.isin(range(6), failing)
    with pytest.raises(ValueError, match="task") as caught:
        fail_at(flags, tasks=6, work=cpu.PARALLEL_WORK)
    assert caught.value.args[1] in failing


@inlined
def doubled(value):
    return 2 * value


def doubling(x):
    for place in numba.prange(len(x)):
        x[place] = doubled(x[place])


def test_the_kits_helpers_serve_any_numba_code(thread_count):
    thread_count(2)
    Kernel(doubling)(x := np.ones(3), work=cpu.PARALLEL_WORK)
    numba.njit(doubling)(x)
    assert x.tolist() == [4] * 3


def test_a_task_that_returns_or_replaces_its_output_is_refused():
    def replacing(task, out):
        out = task  # noqa: F841

    with pytest.raises(TypeError, match="assigns to the name 'out'"):
        TaskKernel(replacing)
    with pytest.raises(TypeError, match="return nothing"):
        TaskKernel(lambda task, x: 2 * x)(np.ones(2), tasks=1, work=2)


@pytest.mark.slow
@pytest.mark.parametrize("sample", built_in_samples(), ids=lambda sample: sample.name)
def test_several_threads_give_the_bits_of_one(sample, thread_count, monkeypatch):
    inputs, results, shared, parallel_for = sample.inputs(Draw("cpu")), [], [], threads.parallel_for
    monkeypatch.setattr(threads, "parallel_for", lambda: shared.append(True) or parallel_for())
    monkeypatch.setattr(order, "ENTRIES_A_THREAD", 1)
    thread_count(3)  # throughout, since it also decides the order of torch's own sums
    for enough in sys.maxsize, 0:
        monkeypatch.setattr(cpu, "PARALLEL_WORK", enough)
        results.append(run_with_gradients(sample.function, inputs))
        assert bool(shared) == (enough == 0)
    torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)


@pytest.mark.slow
def test_no_built_in_changes_the_process():
    assert run_with_prelude("""
        import numba, pytest, sys

        def numbas_classes():
            modules = [module for name, module in list(sys.modules.items()) if name.startswith("numba.core")]
            classes = [each for module in modules for each in vars(module).values() if isinstance(each, type)]
            return {(each, name): member for each in classes for name, member in vars(each).items()}

        numba.njit(lambda: 0)()
        before = numbas_classes()

        from gradops._core import cpu
        from gradops._core.cases import Draw
        from gradops.testing.compare import run_with_gradients
        from gradops.testing.samples import built_in_samples

        cpu.PARALLEL_WORK = 0
        torch.set_num_threads(3)
        for sample in {each.function_name: each for each in built_in_samples()}.values():
            run_with_gradients(sample.function, sample.inputs(Draw("cpu")))

        after = numbas_classes()
        # Numba keeps counters of its own in some.
        print([key for key, member in before.items() if after[key] is not member and type(member) is not int])
        print(torch.get_num_threads())
        multiprocessing.set_start_method("spawn")
        with pytest.raises(ValueError, match="not initialized"):
            numba.threading_layer()
    """) == ["[]", "3"]


@pytest.mark.slow
@pytest.mark.parametrize(("count", "pool"), [(2, 2), (3, 5), (3, 2)])
def test_a_users_kernel_leaves_the_thread_counts(count, pool):
    script = f"""
        import numba
        torch.set_num_threads({count})
        print(users_kernel(), bool(numba.threading_layer()), torch.get_num_threads(), numba.get_num_threads())
    """
    assert run_with_prelude(script, NUMBA_NUM_THREADS=str(pool)) == [f"True True {count} {pool}"]


@needs_fork
@pytest.mark.slow
def test_a_fork_after_a_built_in_may_start_any_threads():
    assert (
        run_with_prelude("""
        def torchs_own():
            return torch.ones(2**20).sum() == 2**20

        for call in users_parallel_code, torchs_own, built_in:
            print(built_in(), in_a_worker(call), flush=True)
    """)
        == ["True True"] * 3
    )


@needs_fork
@pytest.mark.slow
def test_a_fork_after_the_users_parallel_code_may_call_gradops():
    assert run_with_prelude("""
        print(users_parallel_code(), in_a_worker(built_in), flush=True)
        import gradops
        print(in_a_bare_fork(built_in), in_a_bare_fork(users_kernel))
    """) == ["True True", "True True"]


@needs_fork
@pytest.mark.slow
@pytest.mark.parametrize(
    ("work", "caller"), [("import_problem", "_load_kernel"), ("compile_extra", "_compile_for_args")]
)
def test_a_fork_while_another_thread_imports_or_compiles(work, caller, tmp_path):
    """That thread stops once the work is done. No fork is safe while it first uses an operation of torch."""
    script = f"""
        import gradops
        has_begun, has_forked = threading.Event(), threading.Event()
        os.register_at_fork(after_in_parent=has_forked.set, after_in_child=has_forked.set)

        def watch(frame, event, _):
            if (event, frame.f_code.co_name) == ("call", {work!r}):
                has_begun.set()
            if (event, frame.f_code.co_name) == ("return", {caller!r}) and has_begun.is_set():
                has_forked.wait()
            return watch if frame.f_code.co_name == {caller!r} else None

        threading.settrace(watch)
        threading.Thread(target=built_in).start()
        has_begun.wait()
        print(in_a_worker(lambda: gradops.soft_rank(torch.ones(2), strength=0.5).tolist() == [1.5, 1.5]))
    """
    assert run_with_prelude(script, NUMBA_CACHE_DIR=str(tmp_path)) == ["True"]


FIRST_CALLS = {
    "built-in functions": """
        for info in infos:
            arguments = info.arguments(info.usual, Draw("cpu"))
            inputs = [each for each in arguments.values() if isinstance(each, torch.Tensor)]
            inputs = [each.requires_grad_() for each in inputs if each.is_floating_point()]
            if (result := results_of(info.function(**arguments))[0]).requires_grad:
                torch.autograd.grad(result.sum(), inputs, allow_unused=True)
    """,
    "active_backend": "gradops.active_backend('cpu')",
    "a recurrence": "total(0.0, torch.ones(3, requires_grad=True))[1].sum().backward()",
    "its source": "total.source('numba')",
}


@pytest.mark.slow
@pytest.mark.parametrize("call", FIRST_CALLS.values(), ids=FIRST_CALLS)
def test_a_first_call_imports_only_while_a_fork_would_wait(call):
    """A child waits for ever for a module that another thread was importing at the fork."""
    script = f"""
        import sys, gradops
        from gradops._core import threads
        from gradops._core.cases import Draw
        from gradops.testing.compare import results_of
        from gradops.testing.samples import built_in_infos

        infos, total = built_in_infos(), gradops.recurrence(lambda state, x: (state + x,) * 2)

        def is_held(lock):
            if hasattr(lock, "is_locked"):  # Numba's
                return lock.is_locked()
            return lock._is_owned() if lock is threads.loading else lock.locked()

        def note(event, details):
            if event == "import" and not any(map(is_held, threads.LOCKS)):
                print(details[0])

        sys.addaudithook(note)
        print("numba" in sys.modules)
        exec({textwrap.dedent(call)!r})
        print("numba" in sys.modules, flush=True)
        os._exit(0)  # torch imports more at exit
    """
    assert run_with_prelude(script) == ["False", "True"]


@needs_fork
def test_forked_data_loaders():
    assert run_with_prelude("""
        options = dict(num_workers=2, multiprocessing_context="fork", timeout=120)
        loader = torch.utils.data.DataLoader(range(3), collate_fn=lambda _: built_in(), **options)
        print(built_in(), *loader, built_in())
    """) == ["True True True True True"]


@pytest.mark.slow
@pytest.mark.parametrize("layer", ["default", "workqueue"])
@pytest.mark.parametrize("other", ["numba.njit(parallel=True)", "Kernel"])
def test_beside_threads_that_run_numba(other, layer):
    script = f"""
        import numba
        from concurrent.futures import ThreadPoolExecutor
        from gradops.kit.cpu import Kernel

        kernel, finished = compiled({other}), threading.Event()
        # Only through the kit may two threads run parallel loops.
        others, work = (2, dict(work=2**16)) if isinstance(kernel, Kernel) else (1, dict())

        def keep_filling():
            is_right = is_filled(kernel, **work)
            while not finished.is_set():
                is_right &= is_filled(kernel, **work)
            return is_right

        is_filled(kernel, **work)
        with ThreadPoolExecutor(4) as pool:
            filling = [pool.submit(keep_filling) for _ in range(others)]
            try:
                print(all(pool.map(lambda _: built_in(), range(20))))
            finally:
                finished.set()
        print(all(each.result() for each in filling))
    """
    assert run_with_prelude(script, NUMBA_THREADING_LAYER=layer) == ["True", "True"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "start",
    [
        "threading.Thread(target=lambda: print(threading.main_thread().join() or built_in())).start()",
        "atexit.register(lambda: print(built_in()))",
    ],
    ids=["in a thread", "at exit"],
)
@pytest.mark.parametrize("before", ["", "built_in()"], ids=["first call", "later call"])
def test_after_the_main_thread_has_ended(before, start):
    assert run_with_prelude(f"import atexit, gradops\n{before}\n{start}") == ["True"]


@pytest.mark.slow
def test_with_numbas_compiler_turned_off():
    script = """
        import numba, pytest, torch
        from gradops import kit
        from gradops._core.cases import Draw
        from gradops.kit.cpu import TaskKernel
        from gradops.testing.compare import check_against_reference
        from gradops.testing.samples import built_in_samples

        with pytest.warns(RuntimeWarning, match="reference.*NUMBA_DISABLE_JIT"):
            for sample in built_in_samples():
                check_against_reference(sample.function, sample.inputs(Draw("cpu")))

        @kit.Operator
        def double(x: torch.Tensor) -> torch.Tensor:
            return 2 * x

        double.output(kit.like_first)

        @double.numba
        def in_python(x, out):
            print(type(x).__name__)
            for row in numba.prange(len(x)):
                out[row] = 2 * x[row]

        print(double(torch.ones(2, 2**15)).mean().item())
        TaskKernel(lambda task, word: print(word, task))("task", tasks=2, work=2**15)
    """
    assert run_python(script, NUMBA_DISABLE_JIT="1") == ["ndarray", "2.0", "task 0", "task 1"]
