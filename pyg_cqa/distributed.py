"""Several processes doing one job, through ``torch.distributed``.

Every process makes the same calls with the same arguments, and does its share of each. Outside
:func:`together` a process is alone, and these functions change nothing.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from pyg_cqa.errors import CQAError

T = TypeVar("T")

# Processes meet only at the end of an evaluation, where one may wait long for another.
_PATIENCE = timedelta(hours=12)

_together = ContextVar("together", default=False)


@contextmanager
def together() -> Iterator[None]:
    """Share the block's fitting, evaluating and precomputing among the processes of ``torchrun``.

    All of them must run the same block. Each gets the same results, and the first alone writes
    files. A process group that exists is used; otherwise one is made, with one GPU a process if
    there are any. Without ``torchrun`` the block runs as it would anyway.
    """
    start = "WORLD_SIZE" in os.environ and dist.is_available() and not dist.is_initialized()
    if start:
        if torch.cuda.is_available():
            gpu, present = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
            if gpu >= present:
                raise CQAError(
                    f"this machine has {present} GPUs and more processes; start one for each, or "
                    "hide the GPUs with an empty CUDA_VISIBLE_DEVICES"
                )
            torch.cuda.set_device(gpu)
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        dist.init_process_group(backend, timeout=_PATIENCE)
    token = _together.set(dist.is_available() and dist.is_initialized())
    try:
        yield
    finally:
        _together.reset(token)
        if start:
            dist.destroy_process_group()


def world_size() -> int:
    """The number of processes."""
    return dist.get_world_size() if _together.get() else 1


def rank() -> int:
    """This process's number, from 0."""
    return dist.get_rank() if _together.get() else 0


def share(size: int, first: int = 0) -> slice:
    """This process's part of ``size`` positions from ``first`` on. It may be empty."""
    return slice(*(first + size * (rank() + i) // world_size() for i in (0, 1)))


def add_up(tensors: Iterable[Tensor]) -> None:
    """Replace each contiguous tensor by its sum over the processes."""
    if world_size() > 1:
        for work in [dist.all_reduce(tensor, async_op=True) for tensor in tensors]:
            work.wait()


def concatenate(tensor: Tensor) -> Tensor:
    """All processes' tensors, joined in order along their first dimension."""
    if world_size() == 1:
        return tensor
    sizes = torch.zeros(world_size(), dtype=torch.long)
    sizes[rank()] = len(tensor)
    add_up([sizes])
    whole = tensor.new_empty(int(sizes.sum()), *tensor.shape[1:])
    for source, part in enumerate(whole.split(sizes.tolist())):
        if len(part):
            dist.broadcast(part.copy_(tensor) if source == rank() else part, source)
    return whole


def follow_first(tensors: Iterable[Tensor]) -> None:
    """Overwrite each tensor with the first process's."""
    for tensor in tensors if world_size() > 1 else ():
        dist.broadcast(tensor.detach(), 0)


def from_first(value: T) -> T:
    """The first process's ``value``."""
    box: list[Any] = [value]
    if world_size() > 1:
        dist.broadcast_object_list(box, 0)
    return box[0]


def on_first(action: Callable[[], object]) -> None:
    """Run ``action`` in the first process, while the others wait. They share its failure."""
    problem = None
    try:
        if rank() == 0:
            action()
    except Exception as error:
        problem = str(error)
        raise
    finally:
        problem = from_first(problem)
    if problem is not None:
        raise CQAError(f"the first process failed: {problem}")


def clock() -> float:
    """Seconds by the first process's clock, so that all stop at the same step."""
    now = torch.tensor(time.monotonic(), dtype=torch.float64, device="cpu")
    follow_first([now])
    return float(now)
