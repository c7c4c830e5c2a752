"""Every sample, on every kernel, in every type and layout, against the float64 reference."""

import pytest
import torch

from gradops.kit.cases import Draw
from gradops.kit.operator import declared_cases
from gradops.testing.compare import TOLERANCES, check_call, differentiable

SAMPLES = declared_cases("SAMPLES")
each_sample = pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)


@each_sample
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_types(kernels, sample, dtype):
    if sample.large:
        kernels.skip_if_interpreted()
    if dtype == torch.bfloat16:
        kernels.skip_if_interpreted("the interpreter's bfloat16 is wrong")
    check_call(sample.function, sample.inputs(Draw(kernels.device, dtype)))


@each_sample
def test_inference_gives_the_values_of_training(kernels, sample):
    if sample.large:
        kernels.skip_if_interpreted()
    inputs = sample.inputs(Draw(kernels.device))
    torch.testing.assert_close(
        sample.function(*inputs), sample.function(*differentiable(inputs)), rtol=0, atol=0
    )


def transposed(tensor):
    order = tuple(reversed(range(tensor.ndim)))
    return tensor.permute(order).contiguous().permute(order)


def sliced(tensor):
    """Every other element of a larger tensor, from an unaligned start."""
    larger = tensor.new_full([2 * size + 1 for size in tensor.shape], 77)
    view = larger[(slice(1, None, 2),) * tensor.ndim]
    return view.copy_(tensor)


def expanded(tensor):
    return tensor[:1].expand_as(tensor) if tensor.ndim > 1 and len(tensor) < 5 else tensor


@each_sample
@pytest.mark.parametrize("layout", [transposed, sliced, expanded])
def test_layouts(kernels, sample, layout):
    if sample.large:
        kernels.skip_if_interpreted()

    def with_strided_gradient(*inputs):
        out = sample.function(*inputs)
        out.register_hook(sliced if layout is sliced else transposed)
        return out

    check_call(with_strided_gradient, [layout(each) for each in sample.inputs(Draw(kernels.device))])
