"""The derivatives of softmax and entmax in Triton, which are all forms of one kernel."""

import torch
from torch import Tensor

from gradops.kit.gpu import Layout, layout_of, plan
from gradops.ops.softmax.fill import fill_arguments
from gradops.ops.softmax.gpu.launch import Run, row_launch
from gradops.ops.softmax.gpu.rows import rows_of
from gradops.ops.softmax.gpu.tile_sizes import Work
from gradops.ops.softmax.jacobians.gpu import kernel
from gradops.ops.softmax.jacobians.operator import Jacobian


def softmax_backward(
    grad: Tensor,
    result: Tensor,
    x: Tensor | None,
    scales: Tensor | None,
    scale: float,
    causal: bool,
    dim: int,
    fill: float | None,
    window: int | None,
    alphas: Tensor | None,
    alpha: float,
    by_alphas: bool,
    by_x: Tensor,
    by_rows: Tensor,
) -> None:
    jacobian = Jacobian(result, alphas, alpha, causal, window, dim, fill)
    feature = "x" if x is not None else "alpha" if by_alphas else None
    _multiply("pull", feature, by_x, by_rows if feature else None, grad, x, jacobian, scales, scale)


def softmax_jacobian(
    values: Tensor,
    result: Tensor,
    alphas: Tensor | None,
    alpha: float,
    causal: bool,
    window: int | None,
    dim: int,
    fill: float | None,
    scale: float,
    transposed: bool,
    out: Tensor,
) -> None:
    jacobian = Jacobian(result, alphas, alpha, causal, window, dim, fill)
    product, feature = ("pull", None) if transposed or fill is None else ("push", "values")
    _multiply(product, feature, out, None, values, None, jacobian, None, scale)


def softmax_hessian(
    values: Tensor,
    others: Tensor,
    result: Tensor,
    alphas: Tensor | None,
    alpha: float,
    causal: bool,
    window: int | None,
    dim: int,
    fill: float | None,
    scale: float,
    transposed: bool,
    out: Tensor,
) -> None:
    jacobian = Jacobian(result, alphas, alpha, causal, window, dim, fill)
    product = "bend" if fill is None and not transposed else "curve"
    _multiply(
        product, "others" if fill is None else "values", out, None, values, others, jacobian, None, scale
    )


def _multiply(
    product: str,
    feature: str | None,
    out: Tensor,
    by_rows: Tensor | None,
    values: Tensor,
    others: Tensor | None,
    jacobian: Jacobian,
    scales: Tensor | None,
    scale: float,
) -> None:
    result, alphas, alpha, causal, window, dim, fill = jacobian
    form = product, feature, fill is not None, alpha if alphas is None and alpha in (1, 1.5, 2) else None
    tensors = out, by_rows, values, others, result, scales, alphas
    run = _plan(form, out.dtype, dim, causal, window, *map(layout_of, tensors))
    run(*tensors, scale, alpha, fill_arguments(fill, result.dtype)[0])


@plan
def _plan(
    form: tuple[str, str | None, bool, float | None],
    dtype: torch.dtype,
    dim: int,
    causal: bool,
    window: int | None,
    *given: Layout,
) -> Run:
    out, by_rows, values, others, result, scales, alphas = given
    # The strides of `values` need another name, since a tuple in Triton has `values` of its own.
    cells = {"out": out, "vector": values, "others": others, "result": result}
    rows = rows_of(cells | {"by_rows": by_rows, "scales": scales, "alphas": alphas}, dim, causal, window)
    count = 4 if (constants := kernel.Form(*form)).FEATURE else 2
    return row_launch(Work(kernel.product, constants, sums=count, held=count), rows, dtype)
