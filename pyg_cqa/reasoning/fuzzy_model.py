from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pyg_cqa.data.knowledge_graph import KnowledgeGraph, directed_edges
from pyg_cqa.data.query_set import check_ids
from pyg_cqa.kernels.sparse_rows import SparseRows
from pyg_cqa.nn.calibrator import Calibrator
from pyg_cqa.nn.predictors.base import LinkPredictor
from pyg_cqa.nn.query_model import QueryModel
from pyg_cqa.query.shape import Shape
from pyg_cqa.reasoning.executor import Frame
from pyg_cqa.reasoning.fuzzy import FuzzyExecutor
from pyg_cqa.reasoning.predicted_rows import PredictedRows
from pyg_cqa.reasoning.settings import FuzzySettings


class FuzzyModel(QueryModel):
    """Answers queries by fuzzy set operations over a link predictor's calibrated rows.

    It starts in evaluation mode. In training mode its scores are differentiable in the weights.

    Args:
        predictor: Scores links.
        calibrator: Turns the scores into memberships.
        kg: The graph that ``facts`` are taken from.
        facts: The facts that score 1 and serve as evidence: ``none``, ``train`` or ``train+valid``.
        settings: Cuts, logic, memory budget and backend.
    """

    def __init__(
        self,
        predictor: LinkPredictor,
        calibrator: Calibrator,
        kg: KnowledgeGraph,
        facts: str = "train+valid",
        settings: FuzzySettings | None = None,
    ) -> None:
        super().__init__()
        predictor.require_size(kg.num_nodes, kg.num_edge_types)
        self.facts, self.known = facts, kg.adjacency(facts)
        self.rows = PredictedRows(predictor, calibrator, settings or FuzzySettings(), self.known)
        self.num_nodes = predictor.num_nodes
        self.eval()

    @property
    def settings(self) -> FuzzySettings:
        """Cuts, logic, memory budget and backend."""
        return self.rows.settings

    def configure(self, **changes: Any) -> FuzzyModel:
        """Change some :class:`FuzzySettings` in place."""
        self.rows.settings = replace(self.settings, **changes)
        return self

    def with_facts(self, kg: KnowledgeGraph, facts: str) -> FuzzyModel:
        """A model with just these facts pinned. It shares the weights and, if it can, the cache."""
        other = FuzzyModel(self.rows.predictor, self.rows.calibrator, kg, facts, self.settings)
        if self.rows.serves(other.rows):
            other.rows = self.rows
        return other.train(self.training)

    def pin(self, true: Tensor, false: Tensor) -> None:
        """From now on these ``[facts, 3]`` ids and their inverses score 1, and those score 0."""
        self.known = SparseRows.from_edges(*directed_edges(true), self.num_nodes)
        blocked = SparseRows.from_edges(*directed_edges(false), self.num_nodes)
        self.rows = self.rows.blocking(blocked)  # Other models may share the old rows.

    def executor(self, num_queries: int = 1) -> FuzzyExecutor:
        """An executor for one batch."""
        self.known = self.known.to(self.rows.device)
        return FuzzyExecutor(self.rows, self.known, num_queries)

    def forward(self, shape: Shape, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Memberships ``[batch, num_nodes]``, and for each query whether they are exact.

        They are not when a cycle has more candidates than ``max_candidates``.
        """
        check_ids(shape, ids, self.num_nodes, self.rows.predictor.num_relations)
        executor, ids = self.executor(len(ids)), ids.to(self.rows.device, torch.long)
        with torch.set_grad_enabled(self.training and torch.is_grad_enabled()):
            if not self.training:
                executor.prefetch(shape.tree, ids)
            scores = executor.run(shape.tree, Frame(ids))
        return scores, executor.exact

    def score(self, shape: Shape, ids: Tensor) -> Tensor:
        return self(shape, ids)[0]
