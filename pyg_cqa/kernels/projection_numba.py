"""Max-product on the CPU: each set pushes its members' rows."""

import numpy as np
import torch
from torch import Tensor

from pyg_cqa.kernels.cpu import kernel, parallel_range
from pyg_cqa.kernels.sparse_rows import SparseRows


def supports(device: torch.device) -> bool:
    return device.type == "cpu"


def push(
    x: Tensor, relation: Tensor, rows: SparseRows, floor: float, out: Tensor, winner: Tensor | None
) -> None:
    parts = rows.key, rows.start, rows.stop, rows.col, rows.value
    args = x, relation, *parts, np.float32(floor), out, winner
    parallel_range(_push, len(x), 4 * x.numel(), *args)


@kernel
def _push(
    first: int,
    last: int,
    x: np.ndarray,
    relation: np.ndarray,
    key: np.ndarray,
    start: np.ndarray,
    stop: np.ndarray,
    col: np.ndarray,
    value: np.ndarray,
    floor: float,
    out: np.ndarray,
    winner: np.ndarray | None,
) -> None:
    num_nodes = x.shape[1]
    for b in range(first, last):
        base, best = relation[b] * num_nodes, out[b]
        for row in range(np.searchsorted(key, base), np.searchsorted(key, base + num_nodes)):
            membership = x[b, key[row] - base]
            if not membership > floor:
                continue
            tails, values = col[start[row] : stop[row]], value[start[row] : stop[row]]
            for i in range(len(tails)):
                # Unsigned, so that no test for a negative index is compiled in.
                tail, product = np.uint32(tails[i]), membership * values[i]
                if winner is None:
                    best[tail] = product if product > best[tail] else best[tail]
                elif product > best[tail]:
                    best[tail] = product
                    winner[b, tail] = start[row] + i
