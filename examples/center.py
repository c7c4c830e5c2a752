"""An operator with the manners of the built-in ones: `gradops check examples/center.py`.

It subtracts each row's mean. It takes any `dim`, reads strided rows in place on the GPU, plans a launch
once for each layout, and takes DTensors.
"""

import math
from importlib.util import find_spec

import torch
from torch import Tensor

from gradops import kit
from gradops.kit.cpu import Array, TaskKernel, as_rows, filling_rows


@kit.shardable(x=kit.rows, out=kit.rows)
def center(x: Tensor, dim: int = -1) -> Tensor:
    x = kit.as_float("x", x)
    return centered(x, kit.from_end(dim, x))


@kit.Operator
def centered(x: Tensor, dim: int) -> Tensor:
    return x - x.mean(dim, keepdim=True)


centered.output(kit.like_first)
centered.derivative(lambda saved, grad: {"x": centered(grad, saved.dim)})


@centered.sample
def middle(draw: kit.Draw, rows: int = 2, length: int = 5) -> tuple[Tensor, int]:
    return draw.normal(rows, length, 3), -2


@TaskKernel
def center_row(row: int, x: Array, out: Array) -> None:
    out[row] = x[row] - x[row].mean()


@centered.cpu
def on_cpu(x: Tensor, dim: int, out: Tensor) -> None:
    with filling_rows(out, dim) as rows:
        center_row(as_rows(x, dim), rows, tasks=len(rows), work=x.numel())


if find_spec("triton"):
    import triton
    import triton.language as tl

    from gradops.kit import gpu
    from gradops.kit.gpu import own_rows, tile_offsets, widened

    @triton.jit
    def center_tile(
        out_ptr: tl.tensor,
        x_ptr: tl.tensor,
        row_count: tl.int64,
        length: tl.int64,
        sizes: tl.tuple,
        out_strides: tl.tuple,
        x_strides: tl.tuple,
        ROWS: tl.constexpr,
        COLUMNS: tl.constexpr,
    ) -> None:
        """A tile holds whole rows, which suits rows of up to some thousands."""
        rows, columns, inside = own_rows(row_count, length, ROWS, COLUMNS)
        x = widened(tl.load(x_ptr + tile_offsets(rows, columns, sizes, x_strides), mask=inside, other=0))
        mean = tl.sum(x, 1, keep_dims=True) / length
        tl.store(out_ptr + tile_offsets(rows, columns, sizes, out_strides), x - mean, mask=inside)

    @gpu.plan
    def launch_for(layout: gpu.Layout, dim: int) -> gpu.Launch:
        shape, _ = layout
        sizes, out_strides, x_strides = gpu.split_rows(shape, dim, gpu.contiguous(shape), layout)
        row_count, columns = math.prod(sizes), gpu.next_power_of_two(shape[dim])
        rows = gpu.cdiv(1024, columns)
        return gpu.Launch(
            center_tile,
            gpu.cdiv(row_count, rows),
            row_count=row_count,
            length=shape[dim],
            sizes=sizes,
            out_strides=out_strides,
            x_strides=x_strides,
            ROWS=rows,
            COLUMNS=columns,
        )

    @centered.gpu
    def on_gpu(x: Tensor, dim: int, out: Tensor) -> None:
        launch_for(gpu.layout_of(x), dim)(out, x)


if __name__ == "__main__":
    print(center(torch.tensor([[1, 2], [3, 6]]), dim=0))
