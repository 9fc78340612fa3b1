"""Checks on a link predictor from elsewhere: does it know the graph, and only its train split?"""

import math

import torch
from torch import Tensor

from pyg_cqa.data.knowledge_graph import KnowledgeGraph
from pyg_cqa.errors import ModelError
from pyg_cqa.nn.predictors.base import LinkPredictor

_SAMPLE = 400


@torch.no_grad()
def fact_standing(
    predictor: LinkPredictor, kg: KnowledgeGraph, split: str
) -> tuple[Tensor, Tensor]:
    """How a fixed sample of the split's edges stand against the non-facts of their rows.

    Returns:
        The share of non-facts that score lower, where a tie counts half, so that a predictor that
        knows nothing gives 0.5; and the edge's score less the best non-fact's.
    """
    device = predictor.entity.device
    (head, tail), relation = kg.edges(split)
    chosen = torch.randperm(len(head), generator=torch.Generator().manual_seed(0))[:_SAMPLE]
    shares, margins = [], []
    for part in chosen.split(max(1, 2**22 // kg.num_nodes)):
        scores = predictor(head[part].to(device), relation[part].to(device)).cpu()
        bar = scores.gather(1, tail[part, None])
        scores[kg.adjacency("train+valid").gather(head[part], relation[part])] = torch.nan
        shares.append(0.5 + 0.5 * (bar - scores).clamp_(-1e-30, 1e-30).mul_(1e30).nanmean(dim=1))
        margins.append(bar[:, 0] - scores.nan_to_num_(-torch.inf).amax(dim=1))
    return torch.cat(shares).nan_to_num(1), torch.cat(margins)


def require_better_than_chance(shares: Tensor, source: str) -> None:
    """Refuse a predictor whose :func:`fact_standing` on the training facts is that of chance."""
    # With the right entities and wrong relations, popularity alone gets well past 0.5.
    if not float(shares.mean()) >= min(0.7, 0.5 + 4 / math.sqrt(12 * len(shares))):
        raise ModelError(
            f"{source} ranks the graph's training facts no better than chance; most likely its "
            "rows are in another order than the graph's ids, or it is untrained"
        )


def seems_trained_on_valid(predictor: LinkPredictor, kg: KnowledgeGraph) -> bool:
    """Whether the valid facts stand about as well as the training facts, by a rank-sum test."""
    train, valid = (fact_standing(predictor, kg, split)[1] for split in ("train", "valid"))
    advantage = float((train[:, None] > valid).float().mean()) - 0.5
    return advantage < 2 * math.sqrt((1 / len(train) + 1 / len(valid)) / 12)
