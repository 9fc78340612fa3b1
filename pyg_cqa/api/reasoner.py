from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from torch import Tensor

from pyg_cqa.api.benchmark import Data, run_benchmark
from pyg_cqa.api.device import choose_device
from pyg_cqa.api.edits import Facts, edited_facts, encode_facts
from pyg_cqa.api.state import State, pack, unpack
from pyg_cqa.data.knowledge_graph import KnowledgeGraph
from pyg_cqa.data.query_set import QuerySet
from pyg_cqa.distributed import on_first
from pyg_cqa.errors import CQAError, ModelError, QueryError
from pyg_cqa.io.model_folder import MANIFEST, read_model, write_model
from pyg_cqa.kernels.cpu import fork_safe, small_operations
from pyg_cqa.kernels.rank import best_columns, refuse_nan
from pyg_cqa.metrics.report import Report
from pyg_cqa.nn.query_model import QueryModel
from pyg_cqa.query.parsing import parse
from pyg_cqa.query.shape import Shape
from pyg_cqa.query.tree import Query
from pyg_cqa.reasoning.explainer import Explainer
from pyg_cqa.reasoning.fuzzy_model import FuzzyModel
from pyg_cqa.reasoning.symbolic import SymbolicEngine
from pyg_cqa.results.answers import Answer, Answers
from pyg_cqa.results.explanation import Explanation

_DEFAULT_K = 10
_SMALL_BATCH = 2**18  # Scores.


class Reasoner:
    """A fitted model with its graph: ask it by name. Get one from :func:`fit` or :func:`load`.

    To wrap parts that you trained yourself, pass them here.

    Args:
        kg: The graph that the model was trained on. Its test facts are dropped.
        model: A :class:`~pyg_cqa.reasoning.FuzzyModel` or a :class:`~pyg_cqa.nn.Query2Triple`.
        method: A name for how it was made.

    Attributes:
        report: What fitting chose and measured, as JSON values.
    """

    def __init__(self, kg: KnowledgeGraph, model: QueryModel, method: str = "custom") -> None:
        if model.num_nodes != kg.num_nodes:
            raise ModelError(f"the model has {model.num_nodes} entities, the graph {kg.num_nodes}")
        trained_on = model.rows.calibrator.graph if isinstance(model, FuzzyModel) else None
        if trained_on is not None and not trained_on.same_pattern(kg.adjacency("train")):
            raise ModelError(
                "the graph's train split is not the one that the calibrator was built on; "
                "pass that graph, and bring in further facts with add_facts"
            )
        self.method, self.model = method, model.eval()
        self.report: dict[str, Any] = {}
        self.kg = self._fitted_on = kg.without_test() if len(kg.splits["test"]) else kg
        self._edits: dict[tuple[int, int, int], bool] = {}
        self._retracted = self._fitted_on.triples("none")

    @overload
    def ask(  # type: ignore[overload-overlap]
        self,
        query: str | Query,
        k: int | None = None,
        *,
        new_only: bool = False,
        candidates: Iterable[str] | None = None,
    ) -> Answers: ...
    @overload
    def ask(
        self,
        query: Iterable[str | Query],
        k: int | None = None,
        *,
        new_only: bool = False,
        candidates: Iterable[str] | None = None,
    ) -> list[Answers]: ...
    @torch.no_grad()
    @fork_safe()
    def ask(
        self,
        query: str | Query | Iterable[str | Query],
        k: int | None = None,
        *,
        new_only: bool = False,
        candidates: Iterable[str] | None = None,
    ) -> Answers | list[Answers]:
        """The best answers to a query, or to each of a list of queries.

        Args:
            query: Query text, SPARQL, or a :class:`~pyg_cqa.query.Query`.
            k: How many at most. By default SPARQL's ``LIMIT``, or else 10.
            new_only: Leave out the answers that the stored facts already give.
            candidates: Rank only these entities, given by name or label.
        """
        single = isinstance(query, str | Query) or not isinstance(query, Iterable)
        if k is not None and (not hasattr(k, "__index__") or k < 1):
            raise QueryError(f"k must be a whole number from 1 up, got {k!r}")
        allowed = np.full(self.kg.num_nodes, candidates is None)
        if candidates is not None:
            names = [candidates] if isinstance(candidates, str | int) else candidates
            allowed[[self._entity(name) for name in names]] = True
        queries: Any = [query] if single else query
        questions = [self._read(item) for item in queries]
        groups: dict[Shape, list[int]] = {}
        for i, (shape, _, _) in enumerate(questions):
            groups.setdefault(shape, []).append(i)
        results: dict[int, Answers] = {}
        for shape, members in groups.items():
            step = self.model.batch_size
            for batch in (members[i : i + step] for i in range(0, len(members), step)):
                ids = torch.tensor([questions[i][1] for i in batch], dtype=torch.long)
                with small_operations(len(batch) * self.kg.num_nodes <= _SMALL_BATCH):
                    scored = [part.numpy() for part in self._score(shape, ids)]
                for i, scores, known, exact in zip(batch, *scored, strict=True):
                    own_shape, own_ids, limit = questions[i]
                    count = min((n for n in (k, limit) if n is not None), default=_DEFAULT_K)
                    listed = allowed & ~known if new_only else allowed
                    best = best_columns(scores, known, listed, count)
                    explain = partial(self._explain, own_shape, own_ids, self._edits)
                    rows = best.tolist(), scores[best].tolist(), known[best].tolist()
                    names, is_exact = self.kg.entities, bool(exact)
                    results[i] = Answers(
                        [
                            Answer(names[e], score, flag, names.label(e), is_exact, explain)
                            for e, score, flag in zip(*rows, strict=True)
                        ]
                    )
        return results[0] if single else [results[i] for i in range(len(questions))]

    def explain(self, query: str | Query, entity: str) -> Explanation:
        """Why ``entity`` is, or is not, an answer to ``query``."""
        shape, ids, _ = self._read(query)
        return self._explain(shape, ids, self._edits, entity)

    def add_facts(self, facts: Facts) -> None:
        """Pin (head, relation, tail) facts among known names, and their inverses, to 1."""
        self._edit(dict.fromkeys(encode_facts(self.kg, facts), True))

    def retract_facts(self, facts: Facts) -> None:
        """Pin facts and their inverses to 0, whether they were stored or only predicted."""
        self._edit(dict.fromkeys(encode_facts(self.kg, facts), False))

    def set_labels(
        self, entities: Mapping[str, str] | None = None, relations: Mapping[str, str] | None = None
    ) -> None:
        """Add display labels, by name."""
        self.kg = self.kg.with_labels(entities, relations)
        self._fitted_on = self._fitted_on.with_labels(entities, relations)

    @fork_safe()
    def evaluate(
        self,
        data: Data,
        split: str = "test",
        *,
        facts: str | None = None,
        ties: str = "pessimistic",
        shapes: Iterable[Shape | str] | None = None,
        num_queries: int | None = None,
        queries: QuerySet | None = None,
    ) -> Report:
        """Filtered MRR and Hits@k by shape.

        Args:
            data: A graph or a path, with the model's names. A BetaE folder's own queries are used;
                otherwise 1,000 of each shape are drawn.
            split: ``valid`` or ``test``.
            facts: Which of the data's facts are known: ``none``, ``train`` or ``train+valid``.
                By default those that the split's queries were drawn against.
            ties: ``pessimistic``, ``mean`` or ``optimistic``.
            shapes: Only these shapes. Any that a BetaE folder lacks are drawn.
            num_queries: At most this many queries of each shape.
            queries: Use these queries, in the ids of ``data``.
        """
        return run_benchmark(self._state, data, split, facts, ties, shapes, num_queries, queries)

    def summary(self) -> str:
        """The fitting :attr:`report` in words."""
        if not (report := self.report):
            return repr(self)
        text = (
            f"Fitted {self.method} on {report['train_facts']:,} facts, with "
            f"{report['held_out_facts']:,} more held out, in {report['seconds']:.1f} s."
        )
        if quality := report["held_out"]:
            text += (
                f"\nThe link predictor ranks a held-out fact first {quality['hits@1']:.0%} of the "
                f"time, and in the top ten {quality['hits@10']:.0%} (MRR {quality['mrr']:.3f})."
            )
        return text

    def precompute(self) -> int:
        """Build all cut rows now, for throughput later. Returns the number of entries."""
        return self._fuzzy("rows to precompute").rows.precompute().num_entries

    def to(self, device: torch.device | str) -> Reasoner:
        """Move the model."""
        self.model.to(choose_device(device))
        return self

    def save(self, folder: str | PathLike[str]) -> None:
        """Write a model folder. A model already there is replaced; nothing else ever is."""
        on_first(lambda: write_model(Path(folder).expanduser(), *pack(self._state)))

    def __repr__(self) -> str:
        return f"Reasoner(method={self.method!r}, kg={self.kg})"

    @property
    def _state(self) -> State:
        return State(self.method, self._fitted_on, self.model, self.report, self._edits)

    def _read(self, query: str | Query) -> tuple[Shape, list[int], int | None]:
        if isinstance(query, Query):
            return *self.kg.encode(query), None
        parsed = parse(query)
        return *self.kg.encode(parsed.query), parsed.limit

    def _score(self, shape: Shape, ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Scores and known flags ``[batch, entities]``, and exactness ``[batch]``, on the CPU."""
        known = SymbolicEngine(self.kg.adjacency("train+valid")).mask(shape, ids)
        if isinstance(self.model, FuzzyModel):
            scores, exact = self.model(shape, ids)
            return scores.cpu(), known, exact.cpu()
        scores = self.model.score(shape, ids).float().cpu().softmax(dim=1)
        refuse_nan(scores)
        # An encoder has no links to pin, so its answers are pinned instead.
        if len(self._retracted):
            scores[self._before_retractions.mask(shape, ids)] = 0
        return scores.masked_fill_(known, 1), known, torch.ones(len(ids), dtype=torch.bool)

    @cached_property
    def _before_retractions(self) -> SymbolicEngine:
        return SymbolicEngine(
            self.kg.with_splits(test=self._retracted).adjacency("train+valid+test")
        )

    def _entity(self, name: object) -> int:
        return self.kg.entities.find(name.entity if isinstance(name, Answer) else name)

    @fork_safe()
    def _explain(self, shape: Shape, ids: list[int], edits: object, entity: str) -> Explanation:
        if edits is not self._edits:
            raise QueryError("facts were added or retracted since this answer was given; ask again")
        return Explainer(self._fuzzy("explanations"), self.kg, shape, ids)(self._entity(entity))

    def _fuzzy(self, wanted: str) -> FuzzyModel:
        if not isinstance(self.model, FuzzyModel):
            raise ModelError(f"{self.method} has no {wanted}; the posterior and ckgc methods do")
        return self.model

    def _edit(self, changes: dict[tuple[int, int, int], bool]) -> None:
        self._edits = self._edits | changes
        self.kg, added, self._retracted = edited_facts(self._fitted_on, self._edits)
        self.__dict__.pop("_before_retractions", None)
        if isinstance(self.model, FuzzyModel):
            pinned = torch.cat([self.kg.triples(self.model.facts), added])
            self.model.pin(self.kg.with_splits(train=pinned).triples("train"), self._retracted)


def load(folder: str | PathLike[str], device: torch.device | str | None = None) -> Reasoner:
    """Open a model folder, on CUDA if there is one. No code in the folder is run."""
    folder, device = Path(folder).expanduser(), choose_device(device)
    description, tensors = read_model(folder)
    try:
        state = unpack(description, tensors)
    except (CQAError, LookupError, TypeError, ValueError, RuntimeError, AttributeError) as error:
        raise ModelError(f"cannot load {folder / MANIFEST}: {error}") from error
    reasoner = Reasoner(state.kg, state.model, state.method)
    reasoner.report = state.report
    if state.edits:
        reasoner._edit(state.edits)
    return reasoner.to(device)
