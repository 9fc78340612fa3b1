"""The one training loop: progress, early stopping and a time limit."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from pyg_cqa.errors import ModelError
from pyg_cqa.progress import progress_bar

logger = logging.getLogger("pyg_cqa")


@dataclass
class History:
    """What a training run did.

    Attributes:
        losses: The mean loss of each epoch.
        scores: The validation score after each epoch, if there was a validation function.
        best_epoch: The epoch whose weights were kept, from 1; 0 for the initial ones.
        seconds: The time taken.
    """

    losses: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    best_epoch: int = 0
    seconds: float = 0.0


def train(
    model: torch.nn.Module,
    run_epoch: Callable[[], Iterator[torch.Tensor]],
    *,
    name: str,
    epochs: int,
    steps_per_epoch: int,
    validate: Callable[[], float] | None = None,
    patience: int | None = None,
    time_limit: float | None = None,
) -> History:
    """Train ``model``, and leave it in evaluation mode with its best weights.

    Args:
        model: The module whose weights change.
        run_epoch: Takes one epoch's optimiser steps, yielding the loss after each.
        name: What to call the run in progress bars and in the log.
        epochs: The most epochs to run.
        steps_per_epoch: How many losses an epoch yields.
        validate: The current weights' validation MRR. Without it the last are kept.
        patience: Stop after this many epochs without a better score.
        time_limit: Stop at the first step that ends after this many seconds.
    """
    history, started = History(), time.monotonic()
    deadline = math.inf if time_limit is None else started + time_limit
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    best_score, best_weights = -math.inf, None
    with progress_bar(name, epochs * steps_per_epoch) as advance:
        for epoch in range(1, epochs + 1):
            model.train()
            losses = []
            with torch.enable_grad():
                for loss in run_epoch():
                    losses.append(loss.detach())
                    advance(1)
                    if time.monotonic() > deadline:
                        break
            model.eval()
            history.losses.append(float(torch.stack(losses).mean()))
            if not math.isfinite(history.losses[-1]):
                raise ModelError(f"{name} diverged in epoch {epoch}; lower the learning rate")
            logger.debug("%s, epoch %d: loss %.4f", name, epoch, history.losses[-1])
            if validate is None:
                history.best_epoch = epoch
            else:
                with torch.no_grad():
                    history.scores.append(validate())
                logger.debug("%s, epoch %d: validation %.4f", name, epoch, history.scores[-1])
                if history.scores[-1] > best_score:
                    best_score, history.best_epoch = history.scores[-1], epoch
                    best_weights = [parameter.detach().clone() for parameter in trained]
            stalled = patience is not None and epoch - history.best_epoch >= patience
            if stalled or time.monotonic() > deadline:
                break
    if best_weights is not None:
        with torch.no_grad():
            for parameter, weight in zip(trained, best_weights, strict=True):
                parameter.copy_(weight)
    model.zero_grad()
    model.eval()
    history.seconds = time.monotonic() - started
    score = f", validation MRR {best_score:.3f}" if history.scores else ""
    logger.info("%s: %.1f s%s", name, history.seconds, score)
    return history


@contextmanager
def seeded(seed: int, device: torch.device | str = "cpu") -> Iterator[None]:
    """Seed torch's generators for the block, and put their state back after it."""
    device = torch.device(device)
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


@contextmanager
def frozen(module: torch.nn.Module) -> Iterator[None]:
    """Keep gradients from the module's parameters for the block."""
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    module.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in trained:
            parameter.requires_grad_(True)


def schedule(progress: float, warmup: float) -> float:
    """The share of the peak learning rate at ``progress`` from 0 to 1."""
    return progress / warmup if progress < warmup else max(0.0, (1 - progress) / (1 - warmup))
