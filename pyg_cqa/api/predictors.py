"""The link predictor of a fit: trained here, or taken over from elsewhere."""

import copy
import math
import warnings
from dataclasses import asdict
from os import PathLike
from typing import Any

import torch

from pyg_cqa import nn
from pyg_cqa.data.knowledge_graph import KnowledgeGraph
from pyg_cqa.distributed import clock
from pyg_cqa.errors import CQAError, CQAWarning, ModelError
from pyg_cqa.io.checkpoint import read_checkpoint
from pyg_cqa.metrics.fit_check import (
    require_better_than_chance,
    seems_trained_on_valid,
    training_fact_shares,
)
from pyg_cqa.nn.predictors.base import LinkPredictor
from pyg_cqa.training.pretraining import pretrain
from pyg_cqa.training.recipes import Recipe, family_name


def train_predictor(
    kg: KnowledgeGraph, recipe: Recipe, seed: int, device: torch.device, deadline: float
) -> tuple[LinkPredictor, dict[str, Any]]:
    """The best link predictor over the recipe's settings, and the settings that gave it."""
    kind = getattr(nn, family_name(recipe.family))
    best = None
    for settings in recipe.pretraining:
        model = kind(kg.num_nodes, kg.num_edge_types, recipe.rank).to(device)
        history = pretrain(model, kg, settings, seed=seed, time_limit=deadline - clock())
        score = max(history.scores, default=-math.inf)
        if best is None or score > best[0]:
            best = score, model, asdict(settings) | {"best_epoch": history.best_epoch}
        if not history.scores or clock() > deadline:
            break
    if best is None:
        raise CQAError("the recipe has no pretraining settings")
    return best[1], best[2]


def adopt_predictor(
    source: LinkPredictor | str | PathLike[str], kg: KnowledgeGraph, method: str
) -> LinkPredictor:
    """A checked copy of a link predictor, or the one in a checkpoint."""
    predictor: LinkPredictor
    if isinstance(source, str | PathLike):
        predictor = read_checkpoint(source, kg)
    elif not isinstance(source, LinkPredictor):
        raise ModelError(
            f"a {type(source).__name__} is no link predictor; convert it with "
            "pyg_cqa.nn.from_pyg_model or pyg_cqa.io.from_pykeen"
        )
    else:
        source.require_size(kg.num_nodes, kg.num_edge_types)
        predictor = copy.deepcopy(source).eval()
        require_better_than_chance(training_fact_shares(predictor, kg), "the link predictor")
    if method == "posterior" and len(kg.splits["valid"]) == 0:
        raise ModelError(
            "the posterior method calibrates on facts that the link predictor has not seen, and "
            "the graph has no valid split; train the predictor on kg.hold_out()'s train split, or "
            "use the ckgc method"
        )
    if method == "posterior" and seems_trained_on_valid(predictor, kg):
        warnings.warn(
            "the link predictor ranks the valid facts as well as the training facts; if it was "
            "trained on them, the calibrated scores are too confident: train it without them",
            CQAWarning,
            stacklevel=3,
        )
    return predictor
