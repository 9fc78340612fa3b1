"""CKGC's step 3: fitting one weight per (head, relation) on training queries."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_cqa.data.knowledge_graph import KnowledgeGraph
from pyg_cqa.data.query_set import QuerySet
from pyg_cqa.data.ragged import Ragged
from pyg_cqa.errors import DataError
from pyg_cqa.metrics.evaluation import evaluate
from pyg_cqa.nn.calibrator import Calibrator
from pyg_cqa.nn.predictors.base import LinkPredictor
from pyg_cqa.reasoning.fuzzy_model import FuzzyModel
from pyg_cqa.training.loop import History, frozen, seeded, train

ADAPTATION_SHAPES = ("1p", "2i", "3i", "2in", "3in")

# A batch is scored in parts of this many entries, which stay in a processor's cache.
_CPU_PART_ENTRIES = 2**21


@dataclass(frozen=True)
class Adaptation:
    """Settings of :func:`adapt`. The defaults are the paper's.

    Attributes:
        epochs: The most passes over the queries.
        batch_size: Queries a step, all of one shape.
        learning_rate: Adam's.
    """

    epochs: int = 5
    batch_size: int = 1000
    learning_rate: float = 1e-3


def adaptation_loss(memberships: Tensor, answers: Ragged) -> Tensor:
    """Each query's mean of ``-log a`` over answers, plus that of ``-log(1 - a)`` over the rest."""
    row, answer = answers.pairs()
    sizes = answers.sizes
    # Bounded, so that a non-answer with membership 1 costs a finite amount.
    absent = -(1 - memberships).clamp(min=1e-12).log().sum(dim=1)
    chosen = memberships[row, answer]
    absent = absent.index_add(0, row, (1 - chosen).clamp(min=1e-12).log())
    present = torch.zeros_like(absent).index_add(0, row, -chosen.clamp(min=1e-30).log())
    return present / sizes.clamp(min=1) + absent / (memberships.size(1) - sizes).clamp(min=1)


def adapt(
    predictor: LinkPredictor,
    calibrator: Calibrator,
    kg: KnowledgeGraph,
    queries: QuerySet,
    validation: QuerySet | None = None,
    settings: Adaptation = Adaptation(),
    *,
    seed: int = 0,
    time_limit: float | None = None,
) -> History:
    """Train the calibrator's weights through the executor, with no threshold and no facts.

    Args:
        predictor: It is not changed.
        calibrator: Its parameters are trained.
        kg: The graph.
        queries: Training queries with their answers, usually of :data:`ADAPTATION_SHAPES`.
        validation: Queries whose mean MRR chooses the epoch.
        settings: Epochs, batch size and learning rate.
        seed: Orders the batches.
        time_limit: In seconds.
    """
    if not queries:
        raise DataError("there are no training queries to adapt on")
    model = FuzzyModel(predictor, calibrator, kg, "none")
    device = model.rows.device
    optimizer = torch.optim.Adam(calibrator.parameters(), lr=settings.learning_rate, fused=True)
    part_size = max(1, _CPU_PART_ENTRIES // kg.num_nodes) if device.type == "cpu" else 2**20

    def run_epoch() -> Iterator[Tensor]:
        batches = [
            (table, index)
            for table in queries.values()
            for index in torch.randperm(len(table)).split(settings.batch_size)
        ]
        for i in torch.randperm(len(batches)).tolist():
            table, index = batches[i]
            optimizer.zero_grad(set_to_none=False)
            total = torch.zeros((), device=device)
            for part in (table[span] for span in index.split(part_size)):
                memberships = model.score(part.shape, part.ids)
                loss = adaptation_loss(memberships, part.easy.to(device)).sum() / len(index)
                loss.backward()
                total += loss.detach()
            optimizer.step()
            yield total

    with seeded(seed, device), frozen(predictor):
        return train(
            model,
            run_epoch,
            name="Adaptation",
            epochs=settings.epochs,
            steps_per_epoch=sum(-(-len(t) // settings.batch_size) for t in queries.values()),
            validate=(lambda: evaluate(model, validation).mean_mrr) if validation else None,
            time_limit=time_limit,
        )
