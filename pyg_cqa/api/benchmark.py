"""Scoring a fitted model on a data set's queries."""

from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path

from pyg_cqa.api.state import State
from pyg_cqa.data.alignment import Alignment
from pyg_cqa.data.knowledge_graph import KnowledgeGraph, directed_edges
from pyg_cqa.data.query_set import QuerySet
from pyg_cqa.errors import DataError
from pyg_cqa.io.betae import has_queries, read_betae_queries
from pyg_cqa.metrics.evaluation import evaluate
from pyg_cqa.metrics.report import Report
from pyg_cqa.query.shape import BENCHMARK_SHAPES, Shape
from pyg_cqa.reasoning.fuzzy_model import FuzzyModel
from pyg_cqa.reasoning.sampler import sample_queries
from pyg_cqa.reasoning.symbolic import SPLIT_FACTS

Data = KnowledgeGraph | str | PathLike[str]
KNOWN_FACTS = ("none", "train", "train+valid")
_SAMPLED_QUERIES = 1000


def open_data(data: Data) -> tuple[KnowledgeGraph, Path | None]:
    """The graph, and the path where its queries may be."""
    if isinstance(data, KnowledgeGraph):
        return data, None
    return KnowledgeGraph.read(data), Path(data).expanduser()


def run_benchmark(
    state: State,
    data: Data,
    split: str,
    facts: str | None,
    ties: str,
    shapes: Iterable[Shape | str] | None,
    num_queries: int | None,
    queries: QuerySet | None,
) -> Report:
    """See :meth:`pyg_cqa.Reasoner.evaluate`."""
    if split not in ("valid", "test"):
        raise DataError(f"unknown split {split!r}; use valid or test")
    if facts not in (None, *KNOWN_FACTS):
        raise DataError(f"unknown facts {facts!r}; use one of {', '.join(KNOWN_FACTS)}")
    if num_queries is not None and num_queries < 1:
        raise DataError(f"the number of queries must be 1 or more, got {num_queries}")
    source, folder = open_data(data)
    alignment = Alignment(source, state.kg)
    kg, notes = alignment.graph(), []
    if queries is None and folder is not None and has_queries(folder, split):
        queries = read_betae_queries(folder, split, source)
    if queries is not None:
        queries = alignment.queries(queries if shapes is None else queries.select(shapes))
        queries = queries.subsample(num_queries) if num_queries else queries
    else:
        if split == "valid" and len(kg.splits[split]) == 0:
            kg = state.kg
        if len(kg.splits[split]) == 0:
            raise DataError(
                f"the data has no {split} facts; give a folder with a {split} file"
                + (", or use the valid split, which fitting held out" if split == "test" else "")
            )
        count = num_queries or _SAMPLED_QUERIES
        queries = sample_queries(kg, split, shapes or BENCHMARK_SHAPES, count)
        queries = queries.subsample(num_queries) if num_queries else queries
        notes.append("the queries were drawn from the graph, with seed 0")

    model = state.model
    if isinstance(model, FuzzyModel):
        default = "none" if model.facts == "none" else SPLIT_FACTS[split][0]
        model = model.with_facts(kg, facts or default)
        if floor := model.settings.min_source:
            notes.append(f"members up to {floor:g} followed known facts only")
    elif facts not in (None, "none"):
        notes.append(f"{state.method} looks up no facts when it answers")
    report = evaluate(model, queries, ties=ties)
    return replace(report, split=split, notes=notes + _leaks(state, kg, split, model.facts))


def _leaks(state: State, kg: KnowledgeGraph, split: str, facts: str) -> list[str]:
    """What the model has seen of the facts that it is tested on."""
    (head, tail), edge_type = directed_edges(kg.splits[split])
    seen, held_out = (
        int(state.kg.adjacency(name).contains(head, edge_type, tail).sum()) // 2
        for name in ("train", "valid")
    )
    notes = []
    if seen:
        notes.append(f"optimistic: the model was trained on {seen:,} of the {split} facts")
    if held_out:
        use = "the calibrator was fitted" if state.method == "posterior" else "epochs were chosen"
        notes.append(f"optimistic: {use} on {held_out:,} of the {split} facts")
    if split in facts:
        notes.append(f"optimistic: the {split} facts are among the known ones")
    if state.method == "posterior" and not held_out and len(state.kg.splits["valid"]):
        notes.append("the calibrator was fitted on the validation facts")
    return notes
