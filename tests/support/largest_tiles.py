"""The calls for which each family's plans choose the most shared memory, forward and backward."""

import torch

import gradops


def largest_calls(dtype):
    def rows(*shape, dtype=dtype):
        return torch.zeros(shape, dtype=dtype, requires_grad=dtype.is_floating_point)

    def columns(*shape, dtype=dtype):
        """Beside `rows`, its tiles are turned around in shared memory."""
        return rows(*shape[::-1], dtype=dtype).t()

    yield gradops.masked_softmax(rows(2, 32768), columns(2, 32768, dtype=torch.bool))
    yield gradops.masked_softmax(columns(128, 1024), rows(128, 1024, dtype=torch.bool))
    yield gradops.masked_softmax(columns(32, 16384))
    yield gradops.masked_softmax(columns(256, 512), bias=rows(256, 512))
    yield gradops.masked_softmax(rows(128, 65536), bias=columns(128, 65536))
    yield gradops.masked_softmax(rows(2, 1024, 32), rows(1, 1024, 1, dtype=torch.bool), dim=1)
    yield gradops.masked_softmax(rows(9000, 30))
    yield gradops.masked_entmax(columns(128, 1024))
    yield gradops.masked_entropy(columns(128, 1024), rows(128, 1024, dtype=torch.bool))

    for shape in (1, 256, 4096), (304, 8192), (1, 1 << 15, 16):  # two fetch tiles ahead, and one looks back
        x = rows(*shape)
        yield gradops.discounted_cumsum(x, 0.5, 1)
        yield gradops.linear_scan(x, x, 1)
        yield gradops.gae(x, x, x, x > 0, dim=1)[0].detach()
        yield gradops.gae(x, x, x, x, x, dim=1, gamma=x, lam=x, mask=x > 0)[0].detach()
        yield gradops.gae(x, x, dim=1, mask=x > 0, last_value=0.0)[0].detach()
    yield gradops.lfilter(rows(3), rows(3) + 1, rows(64, 1 << 16))

    yield gradops.soft_histogram(rows(1 << 20), 8192, 0.0, 1.0)
    for bins in 512, 65536:
        yield gradops.soft_histogram(columns(64, 32768), bins, 0.0, 1.0, weight=rows(64, 32768), dim=1)
    yield gradops.mutual_information(rows(1 << 20), rows(1 << 20).detach(), bins=(64, 128), window="linear")
    bins = 128 if dtype == torch.float64 else 512  # the most that are counted in shared memory
    yield gradops.embedding_histogram_loss(rows(300, 128), torch.arange(300) % 3, bins=bins)

    yield gradops.soft_rank(columns(32, 1024))
    longest = 16384 if dtype == torch.float64 else 32768  # that top-k reads once
    yield gradops.soft_topk_mask(rows(2, longest), 5, mask=columns(2, longest, dtype=torch.bool))
    yield gradops.gather(columns(512, 1024), torch.zeros(4096, dtype=torch.int64))
    yield gradops.soft_dtw(rows(2, 64, 256), rows(2, 64, 256))
    yield gradops.soft_dtw(
        rows(2, 64, 16), rows(2, 64, 16)
    )  # narrow enough for the sweep to do its own costs


def run_with_the_largest_tiles(dtype):
    for result in largest_calls(dtype):
        if result.requires_grad:
            result.backward(torch.zeros(result.shape, dtype=result.dtype))
