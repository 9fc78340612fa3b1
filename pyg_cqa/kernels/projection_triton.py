"""Max-product on CUDA: one program pushes one member's row with an atomic maximum."""

import os
from contextlib import nullcontext

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_cqa.kernels.sparse_rows import SparseRows

_NO_WINNER = torch.iinfo(torch.long).max


def supports(device: torch.device) -> bool:
    return device.type == "cuda" or os.environ.get("TRITON_INTERPRET") == "1"


def push(
    x: Tensor, relation: Tensor, rows: SparseRows, floor: float, out: Tensor, winner: Tensor | None
) -> None:
    batch, head = (x > floor).nonzero(as_tuple=True)
    start, length = rows.find(head, relation[batch])
    if len(batch) == 0 or len(rows.col) == 0:
        return
    frontier = batch * rows.num_nodes, x.detach()[batch, head], start, length
    args = *frontier, rows.col, rows.value.detach(), out
    with torch.cuda.device(x.device) if x.is_cuda else nullcontext():
        _push[(len(batch),)](*args, out, find_winner=False, block=128)
        if winner is not None:
            # An atomic cannot carry a payload, so a second pass finds who reached the maximum.
            first = torch.full_like(winner, _NO_WINNER)
            _push[(len(batch),)](*args, first, find_winner=True, block=128)
            winner.copy_(torch.where(first == _NO_WINNER, winner, first))


@triton.jit
def _push(
    offsets: tl.tensor,
    memberships: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    col: tl.tensor,
    value: tl.tensor,
    out: tl.tensor,
    winner: tl.tensor,
    find_winner: tl.constexpr,
    block: tl.constexpr,
) -> None:
    member = tl.program_id(0)
    offset, membership = tl.load(offsets + member), tl.load(memberships + member)
    position = tl.load(starts + member)
    stop = position + tl.load(lengths + member)
    while position < stop:
        entry = position + tl.arange(0, block)
        inside = entry < stop
        target = offset + tl.load(col + entry, mask=inside, other=0)
        product = membership * tl.load(value + entry, mask=inside, other=0.0)
        best = tl.load(out + target, mask=inside, other=0.0)
        if find_winner:
            reached = inside & (product == best) & (product > 0)
            tl.atomic_min(winner + target, entry, mask=reached, sem="relaxed")
        else:
            # A stale `best` is only ever too low, so skipping on it is safe.
            tl.atomic_max(out + target, product, mask=inside & (product > best), sem="relaxed")
        position += block
