"""Each method's steps, from a trained link predictor to a query model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pyg_cqa import nn, training
from pyg_cqa.data.knowledge_graph import KnowledgeGraph
from pyg_cqa.data.query_set import QuerySet
from pyg_cqa.distributed import clock
from pyg_cqa.io.betae import has_queries, read_betae_queries
from pyg_cqa.nn.predictors.base import LinkPredictor
from pyg_cqa.nn.query_model import QueryModel
from pyg_cqa.query.shape import BENCHMARK_SHAPES
from pyg_cqa.reasoning.fuzzy_model import FuzzyModel
from pyg_cqa.reasoning.sampler import sample_queries
from pyg_cqa.training.adaptation import ADAPTATION_SHAPES
from pyg_cqa.training.queries import training_queries
from pyg_cqa.training.recipes import Recipe

_VALIDATION_QUERIES = 500


@dataclass(frozen=True)
class Job:
    """What a method is fitted from. ``kg`` has no test facts."""

    kg: KnowledgeGraph
    folder: Path | None
    predictor: LinkPredictor
    recipe: Recipe
    seed: int
    deadline: float

    @property
    def time_left(self) -> float | None:
        """Seconds; a little even past the deadline, so that every stage takes a step."""
        return None if self.deadline == math.inf else max(0.1, self.deadline - clock())

    def training_queries(self, shapes: Sequence[str]) -> QuerySet:
        """The folder's training queries of these shapes, or else drawn ones."""
        if self.folder is not None and has_queries(self.folder, "train"):
            stored = read_betae_queries(self.folder, "train", self.kg)
            if present := [name for name in shapes if name in stored]:
                return stored.select(present)
        return training_queries(self.kg, self.recipe.num_queries, shapes, seed=self.seed)

    def validation_queries(self, shapes: Sequence[str]) -> QuerySet:
        """A few drawn queries of the valid split."""
        queries = sample_queries(self.kg, "valid", shapes, _VALIDATION_QUERIES, seed=self.seed)
        return queries.subsample(_VALIDATION_QUERIES, self.seed)


def fit_posterior_model(job: Job) -> QueryModel:
    """Calibrate on the held-out facts. With none, the calibrator keeps its prior."""
    kg, recipe = job.kg, job.recipe
    calibrator = nn.PosteriorCalibrator(kg.adjacency("train"), kg.num_edge_types)
    calibrator.to(job.predictor.entity.device)
    if len(kg.splits["valid"]):
        training.fit_posterior(
            job.predictor,
            calibrator,
            kg,
            recipe.calibration,
            seed=job.seed,
            time_limit=job.time_left,
        )
    return FuzzyModel(job.predictor, calibrator, kg, recipe.facts, recipe.fuzzy)


def fit_ckgc_model(job: Job) -> QueryModel:
    """CKGC's steps 2 to 4."""
    kg, recipe, settings = job.kg, job.recipe, job.recipe.adaptation
    calibrator = nn.CKGCCalibrator(
        kg.adjacency("train"),
        kg.num_edge_types,
        recipe.alpha,
        recipe.normalize,
        settings is not None,
    ).to(job.predictor.entity.device)
    if settings is not None:
        queries = job.training_queries(ADAPTATION_SHAPES)
        validation = job.validation_queries(ADAPTATION_SHAPES) if settings.epochs > 1 else None
        args = job.predictor, calibrator, kg, queries, validation, settings
        training.adapt(*args, seed=job.seed, time_limit=job.time_left)
    return FuzzyModel(job.predictor, calibrator, kg, recipe.facts, recipe.fuzzy)


def fit_q2t_model(job: Job) -> QueryModel:
    """Train a query encoder over the link predictor."""
    model = nn.Query2Triple(job.predictor, **job.recipe.encoder).to(job.predictor.entity.device)
    queries = job.training_queries(job.recipe.q2t_shapes) or job.training_queries(["1p"])
    validation = job.validation_queries(BENCHMARK_SHAPES) or None
    training.train_q2t(
        model, queries, validation, job.recipe.q2t, seed=job.seed, time_limit=job.time_left
    )
    return model


FIT_METHOD: dict[str, Callable[[Job], QueryModel]] = {
    "posterior": fit_posterior_model,
    "ckgc": fit_ckgc_model,
    "q2t": fit_q2t_model,
}
