from collections.abc import Sequence

import numpy as np
import torch

from pyg_cqa.data.query_set import QuerySet
from pyg_cqa.errors import DataError
from pyg_cqa.metrics.ranks import RankMetrics
from pyg_cqa.metrics.report import Report
from pyg_cqa.nn.query_model import QueryModel
from pyg_cqa.progress import progress_bar


@torch.no_grad()
def evaluate(
    model: QueryModel,
    queries: QuerySet,
    *,
    ties: str = "pessimistic",
    hits: Sequence[int] = (1, 3, 10),
    batch_size: int | None = None,
) -> Report:
    """Rank the hard answers of ``queries`` under ``model``.

    Args:
        model: Any query model. It runs in evaluation mode, and is left in the mode it was in.
        queries: Queries in the model's ids.
        ties: ``pessimistic``, ``mean`` or ``optimistic``.
        hits: The cut-offs of Hits@k.
        batch_size: Queries at a time; by default the model's own choice.
    """
    tables = [table for table in queries.values() if len(table.hard.values)]
    if not tables:
        raise DataError("there is no query with a hard answer to evaluate on")
    step = batch_size or model.batch_size
    shapes, counts = {}, {}
    was_training = model.training
    try:
        model.eval()
        with progress_bar("Evaluating", sum(map(len, tables))) as advance:
            for table in tables:
                metrics = RankMetrics(hits, ties)
                # Queries with the same relations share rows, so they go in the same batch.
                order = torch.from_numpy(np.lexsort(table.ids.numpy().T))
                for index in order.split(step):
                    batch = table[index]
                    metrics.update(model.score(batch.shape, batch.ids), batch.easy, batch.hard)
                    advance(len(batch))
                shapes[table.shape.name] = metrics.compute()
                counts[table.shape.name] = metrics.num_queries
    finally:
        model.train(was_training)
    return Report(shapes, counts, ties, model.facts)
