"""What ``pyg-cqa info`` prints."""

from pathlib import Path
from typing import Any

from pyg_cqa.data.knowledge_graph import KnowledgeGraph
from pyg_cqa.io.betae import has_queries, read_betae_queries


def count(kg: KnowledgeGraph, path: Path) -> dict[str, Any]:
    """The sizes of a graph, without inverses, and of the queries beside it at ``path``."""
    queries = {
        split: {
            name: {"queries": len(t), "easy": len(t.easy.values), "hard": len(t.hard.values)}
            for name, t in read_betae_queries(path, split, kg).items()
        }
        for split in kg.splits
        if has_queries(path, split)
    }
    return {
        "entities": kg.num_nodes,
        "relations": kg.num_relations,
        "triples": {split: len(ids) for split, ids in kg.splits.items() if len(ids)},
        "queries": queries,
    }


def format_counts(counts: dict[str, Any]) -> str:
    """:func:`count` as text."""
    triples = ", ".join(f"{size:,} {split}" for split, size in counts["triples"].items())
    lines = [f"{counts['entities']:,} entities, {counts['relations']:,} relations"]
    lines.append(f"triples: {triples}")
    for split, shapes in counts["queries"].items():
        width = max(map(len, [split, *shapes]))
        lines += ["", f"{split:<{width}}{'queries':>10}{'easy':>13}{'hard':>11}"]
        lines += [
            f"{name:<{width}}{row['queries']:>10,}{row['easy']:>13,}{row['hard']:>11,}"
            for name, row in shapes.items()
        ]
    return "\n".join(lines)
