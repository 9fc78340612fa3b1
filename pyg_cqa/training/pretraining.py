"""Training a link predictor with Adagrad, stopped by its validation MRR."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from pyg_cqa.data.knowledge_graph import KnowledgeGraph
from pyg_cqa.errors import DataError
from pyg_cqa.kernels.cpu import single_threaded
from pyg_cqa.metrics.link_prediction import link_validator
from pyg_cqa.nn.predictors.base import Factorization
from pyg_cqa.training.loop import History, seeded, train
from pyg_cqa.training.pretraining_objective import Pretraining, PretrainingObjective

_SMALL_STEP = 2**27  # Multiplications.


def pretrain(
    model: Factorization,
    kg: KnowledgeGraph,
    settings: Pretraining = Pretraining(),  # noqa: B008
    *,
    seed: int = 0,
    time_limit: float | None = None,
) -> History:
    """Train ``model`` on the train split, keeping the epoch with the best one-hop validation MRR.

    Without a valid split all epochs run and the last is kept.
    """
    if len(kg.splits["train"]) == 0:
        raise DataError("the graph has no training facts")
    model.require_size(kg.num_nodes, kg.num_edge_types)
    objective = PretrainingObjective(model, kg, settings)
    step = _adagrad(model, settings)

    def run_epoch() -> Iterator[Tensor]:
        for rows, edges in objective.batches():
            model.zero_grad()
            loss, ids, gradient = objective.backward(rows, edges)
            step(ids, gradient)
            yield loss

    validator = link_validator(model, kg)
    small = settings.batch_size * model.entity.numel() < _SMALL_STEP
    with seeded(seed, model.entity.device), single_threaded(small):
        return train(
            model,
            run_epoch,
            name="Link predictor",
            epochs=settings.epochs,
            steps_per_epoch=objective.steps_per_epoch,
            validate=None if validator is None else lambda: validator()["mrr"],
            patience=settings.patience,
            time_limit=time_limit,
        )


def _adagrad(model: Factorization, settings: Pretraining) -> Callable[[Tensor, Tensor], None]:
    """An optimiser step that also takes the gradients of entity vectors looked up by id."""
    table, sparse = model.entity, settings.num_negatives is not None
    dense = [weight for weight in model.parameters() if not (sparse and weight is table)]
    optimizer = torch.optim.Adagrad(dense, lr=settings.learning_rate, fused=table.is_cpu)
    squares = torch.zeros_like(table if sparse else table[:0])

    @torch.no_grad()
    def step(ids: Tensor, gradient: Tensor) -> None:
        if table.grad is not None:
            table.grad.index_add_(0, ids, gradient)
        else:
            ids, group = ids.unique(return_inverse=True)
            gradient = gradient.new_zeros(len(ids), table.size(1)).index_add_(0, group, gradient)
            total = squares.index_select(0, ids).addcmul_(gradient, gradient)
            squares.index_copy_(0, ids, total)
            change = gradient.div_(total.sqrt_().add_(1e-10))
            table.index_add_(0, ids, change.mul_(-settings.learning_rate))
        optimizer.step()

    return step
