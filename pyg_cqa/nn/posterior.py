from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pyg_cqa.kernels.entity_features import LOG_COUNT, NUM_FEATURES
from pyg_cqa.kernels.rules import NUM_EVIDENCE
from pyg_cqa.kernels.sparse_rows import SparseRows
from pyg_cqa.nn.calibrator import Calibrator
from pyg_cqa.nn.graph_evidence import GraphEvidence
from pyg_cqa.nn.weights import fingerprint

# Only a fact scores 1.
MAX_PREDICTION = 0.999

# Slopes act on the distance from a typical log-probability, so that they do not fight the biases.
_PIVOT = -4.0
_COLUMN_CACHE_BYTES = 2**30


class _Terms(torch.nn.Module):
    """A small MLP of standardised features and a relation. It starts out as nearly zero."""

    center: Tensor
    spread: Tensor

    def __init__(self, features: int, num_relations: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))
        self.relation = torch.nn.Parameter(torch.zeros(num_relations, hidden))
        self.hidden = torch.nn.Linear(features, hidden)
        self.output = torch.nn.Parameter(0.01 * torch.randn(hidden, outputs))
        self.bias = torch.nn.Parameter(torch.zeros(outputs))

    def standardize(self, features: Tensor) -> None:
        self.center.copy_(features.mean(dim=0))
        self.spread.copy_(features.std(dim=0, correction=0).clamp(min=0.1))

    def forward(self, features: Tensor, relation: Tensor) -> Tensor:
        features = ((features - self.center) / self.spread).clamp(-6, 6)
        hidden = self.hidden(features) + self.relation.index_select(0, relation)
        return torch.addmm(self.bias, functional.silu(hidden), self.output)


class PosteriorCalibrator(Calibrator):
    r"""The chance that an edge outside the training graph is one of its missing facts.

    .. math::
        \mathrm{logit}\, p(h, r, t) = (a_{hr} + a_{tr})\, s + b_{hr} + b_{tr}
            + u_{hr} \cdot u_{tr} + w_{hr} \cdot \phi(h, r, t)

    :math:`s` is the log-softmax of the score among the tails that are not training facts. The row
    and column terms are small MLPs of the relation and of what the graph says about :math:`h` and
    :math:`t`. The sparse :math:`\phi` says whether :math:`h = t`, which edges join the two, and
    which mined rules predict the edge. Fit it with :func:`pyg_cqa.training.fit_posterior`.

    Args:
        graph: The facts that the link predictor was trained on, with their inverses.
        num_relations: The number of edge types.
        hidden_channels: The width of the MLPs.
        pair_channels: The length of :math:`u`.
        num_rules: See :class:`GraphEvidence`; 0 turns rules off.
    """

    log_rate: Tensor

    def __init__(
        self,
        graph: SparseRows,
        num_relations: int,
        hidden_channels: int = 32,
        pair_channels: int = 4,
        num_rules: int | None = None,
    ) -> None:
        super().__init__(graph, num_relations)
        self.hidden_channels, self.pair_channels = hidden_channels, pair_channels
        self.evidence = GraphEvidence(graph, num_relations, num_rules)
        shared = 2 + pair_channels
        self.row = _Terms(NUM_FEATURES + 3, num_relations, hidden_channels, shared + NUM_EVIDENCE)
        self.column = _Terms(NUM_FEATURES, num_relations, hidden_channels, shared)
        # The offset for an r edge beside an edge of type e is the product of rows r and e.
        self.predicted_type = torch.nn.Parameter(0.05 * torch.randn(num_relations, 8))
        self.joining_type = torch.nn.Parameter(0.05 * torch.randn(num_relations, 8))
        # Until it is set from held-out edges: a row lacks about 5% as many facts as it has.
        self.register_buffer("log_rate", torch.tensor(-3.0))
        self._columns: tuple[Any, dict[int, Tensor]] = None, {}

    def forward(self, scores: Tensor, head: Tensor, relation: Tensor) -> Tensor:
        log_share, features = self.normalize(scores, head, relation)
        row, weight = self.row_terms(features, relation)
        types, counts = (part.tolist() for part in relation.unique_consecutive(return_counts=True))
        runs = zip(types, log_share.split(counts), row.split(counts), strict=True)
        parts = [self.logit(s, terms, self._all_column_terms(r)) for r, s, terms in runs]
        logit = parts[0] if len(parts) == 1 else torch.cat([log_share[:0], *parts])
        items, value = self.evidence.of_pairs(head, relation)
        where, tail, feature = items.T
        offset = self.evidence_terms(weight, relation, where, feature) * value
        logit.view(-1).index_add_(0, where * self.num_nodes + tail, offset)
        if logit.requires_grad:
            return logit.sigmoid().clamp(max=MAX_PREDICTION)
        return logit.sigmoid_().clamp_(max=MAX_PREDICTION)

    @torch.no_grad()
    def normalize(self, scores: Tensor, head: Tensor, relation: Tensor) -> tuple[Tensor, Tensor]:
        """:math:`s` for all tails, and each row's features. ``scores`` is overwritten."""
        facts = self.graph_on(scores.device).gather(head, relation)
        scores = scores.clone() if scores.requires_grad else scores
        top, of_facts = scores.amax(dim=1), scores[facts]
        scores[facts] = top[facts[0]] - 80
        best = scores.amax(dim=1)
        scores.sub_(best[:, None]).clamp_(min=-60)
        spread = scores.exp().sum(dim=1).log()
        normalizer = best + spread
        scores.sub_(spread[:, None])[facts] = of_facts - normalizer[facts[0]]
        odds = torch.zeros_like(best).index_add_(0, facts[0], scores[facts].clamp(max=20).exp())
        own = torch.stack([normalizer, odds.log1p(), spread], dim=1)
        return scores, torch.cat([self.evidence.of_entities(head, relation), own], dim=1)

    def row_terms(self, features: Tensor, relation: Tensor) -> tuple[Tensor, Tensor]:
        """(a, b, 1, u) and the evidence weights of each row."""
        a, b, u, weight = self.row(features, relation).split(
            [1, 1, self.pair_channels, NUM_EVIDENCE], dim=1
        )
        b = b + features[:, LOG_COUNT, None] + _PIVOT + self.log_rate
        return torch.cat([_slope(a), b, torch.ones_like(b), u], dim=1), weight

    def column_terms(self, features: Tensor, relation: Tensor) -> Tensor:
        """(a, 1, b, u) of each tail, from its features as a head of the inverse."""
        a, b, u = self.column(features, relation).split([1, 1, self.pair_channels], dim=1)
        return torch.cat([_slope(a), torch.ones_like(b), b, u], dim=1)

    @staticmethod
    def logit(log_share: Tensor, row: Tensor, column: Tensor) -> Tensor:
        """The dense terms, for rows ``[batch, tails]`` and columns ``[(batch,) terms, tails]``."""
        slope = row[:, :1] + column[..., 0, :]
        bias = (row[:, None, 1:] @ column[..., 1:, :])[:, 0]
        return bias.addcmul_(slope, log_share - _PIVOT)

    def evidence_terms(
        self, weight: Tensor, relation: Tensor, where: Tensor, feature: Tensor
    ) -> Tensor:
        """The weight of each sparse ``feature`` in its row ``where``."""
        joining = self.joining_type.index_select(0, (feature - NUM_EVIDENCE).clamp(min=0))
        by_type = (self.predicted_type.index_select(0, relation[where]) * joining).sum(dim=1)
        position = where * NUM_EVIDENCE + feature.clamp(max=NUM_EVIDENCE - 1)
        return torch.where(feature < NUM_EVIDENCE, weight.flatten()[position], by_type)

    def _all_column_terms(self, relation: int) -> Tensor:
        state = fingerprint(self.column)
        if self._columns[0] != state:
            self._columns = state, {}
        cache = {} if torch.is_grad_enabled() else self._columns[1]
        if (terms := cache.get(relation)) is None:
            tails = torch.arange(self.num_nodes, device=self.joining_type.device)
            features = self.evidence.of_entities(tails, torch.full_like(tails, relation ^ 1))
            parts = (
                self.column_terms(f, tails.new_full((1,), relation)) for f in features.split(2**14)
            )
            terms = torch.cat(list(parts)).T.contiguous()
            if len(cache) * terms.nbytes > _COLUMN_CACHE_BYTES:
                cache.clear()
            cache[relation] = terms
        return terms

    def config(self) -> dict[str, Any]:
        return {
            "hidden_channels": self.hidden_channels,
            "pair_channels": self.pair_channels,
            "num_rules": len(self.evidence.rules),
        }


def _slope(raw: Tensor) -> Tensor:
    """Half of a slope. It is positive, so a higher score never lowers the chance."""
    return 0.5 * (0.4 * raw.clamp(-10, 10)).exp()
