"""Cross-entropy of a full softmax over a large table, with a cheap backward pass on the CPU."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from pyg_cqa.kernels.cpu import blocks, empty, inner_products, kernel, parallel_map, parallel_range
from pyg_cqa.kernels.sampling import sample_entries

# Up to this many columns the dense gradient costs no more than the sampled one.
_MAX_DENSE_COLUMNS = 4096
_SAMPLES_PER_ROW, _SAMPLES_PER_TARGET = 192, 16


def samples_gradient(table: Tensor) -> bool:
    """Whether :func:`cross_entropy` samples its backward pass over this table, if it may."""
    return table.is_cpu and len(table) > _MAX_DENSE_COLUMNS


def cross_entropy(
    query: Tensor, table: Tensor, row: Tensor, target: Tensor, *, exact: bool = False
) -> Tensor:
    """``-log_softmax(query @ table.T)[row, target]``: one softmax serves all of a row's targets.

    The value is always exact. The two matmuls of the backward pass multiply by the softmax,
    which is nearly all zeros. So on a CPU, unless ``exact``, they use an unbiased sparse estimate
    of it: large probabilities are kept as they are and small ones are sampled.

    Args:
        query: ``[batch, channels]``.
        table: ``[columns, channels]``.
        row: The query of each target, ascending. ``[targets]``.
        target: ``[targets]``.
    """
    if exact or not samples_gradient(table) or len(query) == 0:
        return -(query @ table.T).float().log_softmax(dim=1)[row, target]
    return _SampledBackward.apply(query.float().contiguous(), table, row, target)


class _SampledBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, table: Tensor, row: Tensor, target: Tensor) -> Tensor:
        count = torch.bincount(row, minlength=len(query))
        budget = (_SAMPLES_PER_ROW + _SAMPLES_PER_TARGET * count).numpy()
        phase = torch.rand(len(query), dtype=torch.float64).numpy()

        def run(block: slice) -> tuple[Tensor, ...]:
            scores = inner_products(query[block], table)
            mine = (row >= block.start) & (row < block.stop)
            picked = scores[row[mine] - block.start, target[mine]]
            top = scores.amax(dim=1)
            total = scores.sub_(top[:, None]).clamp_(min=-60).exp_().sum(dim=1)
            drawn = sample_entries(scores.numpy(), total.numpy(), budget[block], phase[block])
            where, col, chance = map(torch.from_numpy, drawn)
            loss = (top + total.log())[row[mine] - block.start] - picked
            return loss, where + block.start, col, scores[where, col] / (total[where] * chance)

        parts = parallel_map(run, blocks(len(query), 256))
        loss, *softmax = map(torch.cat, zip(*parts, strict=True))
        ctx.save_for_backward(query, table, row, target, *softmax)
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        query, table, row, target, where, col, mass = ctx.saved_tensors
        row_weight = torch.zeros(len(query)).index_add_(0, row, grad)
        weight = torch.cat([mass * row_weight[where], -grad])
        where, col = torch.cat([where, row]), torch.cat([col, target])
        grad_query = _sparse_matmul(where, col, weight, table.contiguous(), len(query))
        return grad_query, _sparse_matmul(col, where, weight, query, len(table)), None, None


def _sparse_matmul(row: Tensor, col: Tensor, value: Tensor, dense: Tensor, rows: int) -> Tensor:
    out = empty(rows, dense.size(1))
    ptr, order = _group(row.numpy(), rows)
    parallel_range(_combine, rows, len(row) * out.size(1), ptr, order, col, value, dense, out)
    return out


@kernel
def _group(row: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray]:
    ptr = np.zeros(rows + 2, np.int64)
    for r in row:
        ptr[r + 2] += 1
    ptr, order = np.cumsum(ptr), np.empty(len(row), np.int64)
    for i in range(len(row)):
        order[ptr[row[i] + 1]] = i
        ptr[row[i] + 1] += 1
    return ptr, order


@numba.njit(nogil=True, cache=True, fastmath={"contract"})
def _combine(
    first: int,
    last: int,
    ptr: np.ndarray,
    order: np.ndarray,
    col: np.ndarray,
    value: np.ndarray,
    dense: np.ndarray,
    out: np.ndarray,
) -> None:
    for r in range(first, last):
        line = out[r]
        line[:] = 0
        for i in order[ptr[r] : ptr[r + 1]]:
            source, weight = dense[col[i]], value[i]
            for channel in range(len(line)):
                line[channel] += weight * source[channel]
