"""Checks that a link predictor from elsewhere belongs to a graph."""

import math

import torch
from torch import Tensor

from pyg_cqa.data.knowledge_graph import KnowledgeGraph
from pyg_cqa.errors import ModelError
from pyg_cqa.nn.predictors.base import LinkPredictor

_SAMPLE = 400


@torch.no_grad()
def fact_quantiles(predictor: LinkPredictor, kg: KnowledgeGraph, split: str) -> Tensor:
    """For a fixed sample of the split's edges, the share of non-facts that score lower.

    A tie counts half, so a predictor that knows nothing gives 0.5.
    """
    device = predictor.entity.device
    (head, tail), relation = kg.edges(split)
    chosen = torch.randperm(len(head), generator=torch.Generator().manual_seed(0))[:_SAMPLE]
    shares = []
    for part in chosen.split(max(1, 2**24 // kg.num_nodes)):
        scores = predictor(head[part].to(device), relation[part].to(device)).cpu()
        bar = scores.gather(1, tail[part, None])
        scores[kg.adjacency("train+valid").gather(head[part], relation[part])] = torch.nan
        below, above = (scores < bar).sum(dim=1), (scores > bar).sum(dim=1)
        shares.append(0.5 + 0.5 * (below - above) / (scores == scores).sum(dim=1).clamp(min=1))
    return torch.cat(shares)


def fact_quantile(predictor: LinkPredictor, kg: KnowledgeGraph, split: str) -> float:
    """The mean of :func:`fact_quantiles`."""
    return float(fact_quantiles(predictor, kg, split).mean())


def require_better_than_chance(predictor: LinkPredictor, kg: KnowledgeGraph, source: str) -> None:
    """Refuse a predictor that does not know the graph's own training facts."""
    shares = fact_quantiles(predictor, kg, "train")
    # With the right entities and wrong relations, popularity alone gets well past 0.5.
    if float(shares.mean()) < min(0.7, 0.5 + 4 / math.sqrt(12 * len(shares))):
        raise ModelError(
            f"{source} ranks the graph's training facts no better than chance; most likely its "
            "rows are in another order than the graph's ids, or it is untrained"
        )
