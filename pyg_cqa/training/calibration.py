"""Fitting the posterior calibrator by logistic loss on edges that the predictor never saw."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from pyg_cqa.data.knowledge_graph import KnowledgeGraph
from pyg_cqa.errors import DataError
from pyg_cqa.kernels.cpu import single_threaded
from pyg_cqa.nn.posterior import PosteriorCalibrator
from pyg_cqa.nn.predictors.base import LinkPredictor
from pyg_cqa.training.held_out_sample import HeldOutSample, sample_held_out
from pyg_cqa.training.loop import History, schedule, seeded, train

_HANDFUL = 50


@dataclass(frozen=True)
class Calibration:
    """Settings of :func:`fit_posterior`.

    Attributes:
        steps: Optimiser steps; by default more for more held-out edges.
        batch_size: Held-out edges a step; four times as many others are drawn beside them.
        learning_rate: Adam's, at its peak.
        prior: The precision of a Gaussian prior on the weights. It weighs the same against few
            edges as against many, so with few the calibrator stays near where it starts.
    """

    steps: int | None = None
    batch_size: int = 768
    learning_rate: float = 0.02
    prior: float = 2.0


def fit_posterior(
    predictor: LinkPredictor,
    calibrator: PosteriorCalibrator,
    kg: KnowledgeGraph,
    settings: Calibration = Calibration(),
    *,
    seed: int = 0,
    time_limit: float | None = None,
) -> History:
    """Fit ``calibrator`` to tell the valid split of ``kg`` from the other edges outside train.

    The predictor must not have been trained on the valid split. It is not changed.
    """
    if len(kg.splits["valid"]) == 0:
        raise DataError("the graph has no valid split to calibrate on; use kg.hold_out()")
    with seeded(seed, predictor.entity.device):
        started, limit = time.monotonic(), math.inf if time_limit is None else time_limit
        sample = sample_held_out(predictor, calibrator, kg.adjacency("valid"), started + limit / 2)
        with single_threaded():
            return fit_sample(
                calibrator, sample, settings, max(limit / 4, started + limit - time.monotonic())
            )


def fit_sample(
    calibrator: PosteriorCalibrator,
    sample: HeldOutSample,
    settings: Calibration,
    time_limit: float = math.inf,
) -> History:
    """The maximum a posteriori weights for a sample of edges."""
    positive, negative = sample.label.nonzero()[:, 0], (~sample.label).nonzero()[:, 0]
    steps = settings.steps or min(1500, 100 + 7 * round(len(positive) ** 0.5))
    calibrator.row.standardize(sample.row_features)
    calibrator.column.standardize(sample.column_features)
    optimizer = torch.optim.Adam(calibrator.parameters(), settings.learning_rate, fused=True)
    # Per held-out edge, as the loss is. A mere handful is unlike the rest, so it is trusted less.
    count = max(1, len(positive))
    optimizer.param_groups[0]["weight_decay"] = settings.prior * (1 + _HANDFUL / count) / count
    scale = 1 / sample.weight[positive].sum().clamp(min=1)

    def draw(edges: Tensor, size: int) -> tuple[Tensor, Tensor]:
        """Some of the edges, with weights that make them stand for all."""
        index = edges[torch.randint(len(edges), (size,))] if len(edges) > size else edges
        return index, sample.weight[index] * (scale * len(edges) / max(1, len(index)))

    with torch.no_grad():
        # The overall rate is set freely, so that the prior bears only on what departs from it.
        index, weight = draw(negative, 2**16)
        if len(index) and len(positive):
            calibrator.log_rate -= (sample.logits(calibrator, index) + weight.log()).logsumexp(0)

    def run_epoch() -> Iterator[Tensor]:
        started = time.monotonic()
        for step in range(steps):
            done = max((step + 0.5) / steps, (time.monotonic() - started) / max(time_limit, 1e-9))
            optimizer.param_groups[0]["lr"] = settings.learning_rate * schedule(done, 0.1)
            drawn = draw(positive, settings.batch_size), draw(negative, 4 * settings.batch_size)
            index, weight = map(torch.cat, zip(*drawn, strict=True))
            logits, labels = sample.logits(calibrator, index), sample.label[index].float()
            loss = binary_cross_entropy_with_logits(logits, labels, weight, reduction="sum")
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(calibrator.parameters(), 5.0)
            optimizer.step()
            yield loss

    return train(
        calibrator,
        run_epoch,
        name="Calibrator",
        epochs=1,
        steps_per_epoch=steps,
        time_limit=time_limit,
    )
