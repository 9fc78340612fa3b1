"""Facts added and retracted after fitting."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from pyg_cqa.data.knowledge_graph import KnowledgeGraph, directed_edges
from pyg_cqa.errors import DataError
from pyg_cqa.kernels.sparse_rows import SparseRows

Facts = Iterable[tuple[str, str, str]]


def encode_facts(kg: KnowledgeGraph, facts: Facts) -> list[tuple[int, int, int]]:
    """The ids of facts given by name or label."""
    ids = []
    for fact in facts:
        if not isinstance(fact, tuple | list) or len(fact) != 3:
            raise DataError(f"{fact!r} is not a fact; give a list of (head, relation, tail)")
        head, relation, tail = fact
        ids.append((kg.entities.find(head), kg.relations.find(relation), kg.entities.find(tail)))
    return ids


def edited_facts(
    kg: KnowledgeGraph, edits: Mapping[tuple[int, int, int], bool]
) -> tuple[KnowledgeGraph, Tensor, Tensor]:
    """The graph after the edits, with added facts in train; the added ones; the retracted ones."""
    added, retracted = (
        torch.tensor([ids for ids, add in edits.items() if add == wanted]).long().view(-1, 3)
        for wanted in (True, False)
    )
    gone = SparseRows.from_edges(*directed_edges(retracted), kg.num_nodes)
    train, valid = (
        triples[~gone.contains(triples[:, 0], 2 * triples[:, 1], triples[:, 2])]
        for triples in (kg.splits["train"], kg.splits["valid"])
    )
    return kg.with_splits(train=torch.cat([train, added]), valid=valid), added, retracted
