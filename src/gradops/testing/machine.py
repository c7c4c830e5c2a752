"""`gradops check`: every operator against its reference, on every device of this machine."""

import itertools
from collections.abc import Sequence

import torch

from gradops._core.backends import KERNELS_OF_DEVICE, active_backend, obstacle
from gradops._core.cases import Draw, Sample
from gradops.testing.compare import check_call
from gradops.testing.recurrences import RECURRENCE_SAMPLES
from gradops.testing.report import pending_line
from gradops.testing.samples import built_in_samples


def available_devices() -> list[torch.device]:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    others = range(torch.accelerator.device_count()) if accelerator else ()
    return [
        torch.device("cpu"),
        *[torch.device(accelerator.type, number) for number in others if accelerator],
    ]


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "cpu":
        threads = torch.get_num_threads()
        return "1 thread" if threads == 1 else f"{threads} threads"
    return device.type.upper()


def machine_samples() -> list[Sample]:
    return [*built_in_samples(), *RECURRENCE_SAMPLES]


def function_names() -> list[str]:
    return sorted({sample.function_name for sample in machine_samples()})


def check_machine(devices: Sequence[torch.device], names: Sequence[str] = ()) -> bool:
    """Prints a line for each named function, or for all, on each device. Returns whether all passed."""
    chosen = [sample for sample in machine_samples() if sample.function_name in names or not names]
    samples = sorted(chosen, key=lambda sample: sample.function_name)
    total, numbers, failed = len(devices) * len(samples), itertools.count(1), 0
    for device in devices:
        print(f"{device} ({describe(device)}): {active_backend(device)} backend")
        if device.type in KERNELS_OF_DEVICE and (problem := obstacle(KERNELS_OF_DEVICE[device.type], device)):
            print(f"  because {problem}")
        for name, group in itertools.groupby(samples, lambda sample: sample.function_name):
            faults = []
            with pending_line(f"  {name:<25} ") as show:
                for sample in group:
                    show(f"[{next(numbers)}/{total}] compiling and checking")
                    if fault := _fault(sample, device):
                        faults.append(fault)
            print("FAILED" if faults else "ok", *faults, sep="\n    ")
            failed += len(faults)
    print(f"{total - failed} passed, {failed} failed")
    return not failed


def _fault(sample: Sample, device: torch.device) -> str | None:
    try:
        check_call(sample.function, sample.inputs(Draw(device)))
    except Exception as error:  # a kernel that fails to compile or launch is a fault like any other
        return f"{sample.name}: {type(error).__name__}: {error}"
    return None
