"""Whether Triton can run on a GPU, which takes more than importing it. It is asked by letting it try."""

import functools
from pathlib import Path
from subprocess import CalledProcessError

import torch
import triton

from gradops._core.private.triton_build import try_building_a_launcher

OLDEST_CAPABILITY = (7, 0)


def gpu_problem(device: torch.device) -> str | None:
    if not torch.cuda.is_available():
        return "there is no GPU"
    return _problem(torch.cuda.current_device() if device.index is None else device.index)


@functools.cache
def _problem(index: int) -> str | None:
    card, capability = torch.cuda.get_device_name(index), torch.cuda.get_device_capability(index)
    if capability < OLDEST_CAPABILITY and not torch.version.hip:
        has, needs = ("{}.{}".format(*each) for each in (capability, OLDEST_CAPABILITY))
        return f"the {card} has compute capability {has}, and the kernels need {needs}"
    with torch.cuda.device(index):
        try:
            _nothing.warmup(grid=(1,), enable_fp_fusion=False)  # Triton 3.9 warns unless told
            try_building_a_launcher()
        except Exception as error:  # each tool that it runs fails in a way of its own
            return f"Triton cannot compile for the {card} ({_reason(error)})"
    return None


def _reason(error: Exception) -> str:
    if isinstance(error, CalledProcessError):
        searched = [word.removeprefix("-I") for word in error.cmd if word.startswith("-I")]
        if searched and not any(Path(folder, "Python.h").exists() for folder in searched):
            return "Python.h is missing: install Python's headers, such as the package python3-dev"
        return f"{error.cmd[0]} exited with status {error.returncode}"
    if isinstance(error, FileNotFoundError):
        return f"there is no {error.filename}"
    return " ".join(str(error).partition("\n\n")[0].split()) or repr(error)


@triton.jit
def _nothing() -> None:
    pass
