"""Reading the folders of the BetaE and Query2Box benchmarks."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_cqa.data.knowledge_graph import SPLITS, KnowledgeGraph
from pyg_cqa.data.query_set import QuerySet, QueryTable
from pyg_cqa.data.ragged import Ragged
from pyg_cqa.errors import DataError, QueryError
from pyg_cqa.io.safe_pickle import load_dict
from pyg_cqa.query.betae import NEGATION, UNION, from_betae
from pyg_cqa.query.shape import Shape, split
from pyg_cqa.query.tree import MAX_DEPTH, MAX_SIZE
from pyg_cqa.reasoning.symbolic import answer_table

MAX_ENTITIES, MAX_RELATIONS = 50_000_000, 1_000_000
MAX_UNUSED_ENTITIES = 1_000_000

_TRIPLE = re.compile(r"[ \t]*([-+]?[0-9]{1,18}([ \t]+[-+]?[0-9]{1,18}){2}[ \t]*)?")
_MARKS = {"n": NEGATION, "u": UNION}
# The official folders list each union twice: as it is, and by De Morgan's law.
_DE_MORGAN_COPIES = {"n(i(n(p(e)),n(p(e))))": "2u", "p(n(i(n(p(e)),n(p(e)))))": "up"}


def is_betae_folder(path: Path) -> bool:
    """Whether ``path`` is laid out as a BetaE folder."""
    return (path / "stats.txt").is_file()


def has_queries(path: Path, split: str) -> bool:
    """Whether ``path`` is a BetaE folder with a query file for ``split``."""
    return is_betae_folder(path) and (path / f"{split}-queries.pkl").is_file()


def read_betae_graph(folder: Path) -> KnowledgeGraph:
    """The triples and names of a BetaE folder, under the folder's own ids."""
    num_nodes, num_edge_types = _read_stats(folder / "stats.txt")
    splits = {
        name: _read_triples(path, num_nodes, num_edge_types)
        for name in SPLITS
        if (path := folder / f"{name}.txt").exists() or name == "train"
    }
    entities = _read_names(folder / "id2ent.pkl", num_nodes)
    num_facts = sum(map(len, splits.values()))
    if not entities and num_nodes > 2 * num_facts + MAX_UNUSED_ENTITIES:
        raise DataError(
            f"{folder / 'stats.txt'} says numentity: {num_nodes}, which is over "
            f"{MAX_UNUSED_ENTITIES:,} more than {num_facts:,} facts can use; correct it, or name "
            "the entities in id2ent.pkl"
        )
    entities = entities or list(map(str, range(num_nodes)))
    relations = _read_names(folder / "id2rel.pkl", num_edge_types)
    forward = [name.removeprefix("+") for name in relations[::2]]
    return KnowledgeGraph(entities, forward or map(str, range(num_edge_types // 2)), splits)


def read_betae_queries(
    folder: str | Path, split: str, kg: KnowledgeGraph | None = None
) -> QuerySet:
    """The queries of one split. Answer files are used as they are; missing ones are computed.

    Args:
        folder: A BetaE folder.
        split: ``train``, ``valid`` or ``test``.
        kg: The folder's graph, if it has been read already.
    """
    folder = Path(folder)
    kg = kg or read_betae_graph(folder)
    path = folder / f"{split}-queries.pkl"
    if not path.is_file():
        raise DataError(f"{folder} has no {path.name}; draw queries with `pyg-cqa sample`")
    groups = _read_groups(path, kg)
    kinds = ["answers"] if split == "train" else ["easy-answers", "hard-answers"]
    files = [folder / f"{split}-{kind}.pkl" for kind in kinds]
    stored = [load_dict(file) if file.exists() else None for file in files]
    tables = []
    for shape, (queries, ids) in groups.items():
        if None in stored:
            table = answer_table(kg, split, shape, ids)
            answers = [table.easy, table.hard]
        else:
            answers = [Ragged.empty(len(ids))] * 2
        for i, (file, mapping) in enumerate(zip(files, stored, strict=True)):
            if mapping is not None:
                answers[i] = _stored_answers(file, mapping, queries, kg.num_nodes)
        tables.append(QueryTable(shape, ids, *answers))
    return QuerySet(tables)


def _read_stats(path: Path) -> tuple[int, int]:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    sizes = []
    for key, limit in ("numentity", MAX_ENTITIES), ("numrelations", MAX_RELATIONS):
        match = re.search(rf"{key}\W+?(-?\d{{1,18}})\W*?$", text, re.IGNORECASE | re.MULTILINE)
        if match is None:
            raise DataError(f"{path} has no line '{key}: N'")
        sizes.append(int(match[1]))
        if not 1 <= sizes[-1] <= limit:
            raise DataError(f"{path} says {key}: {sizes[-1]}; it must be from 1 to {limit:,}")
    if sizes[1] % 2:
        raise DataError(
            f"{path} says numrelations: {sizes[1]}; it must be even, "
            "since it counts each relation and its inverse"
        )
    return sizes[0], sizes[1]


def _read_triples(path: Path, num_nodes: int, num_edge_types: int) -> Tensor:
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    if not any(map(str.strip, lines)):
        if path.stem == "train":
            raise DataError(f"{path} has no facts")
        return torch.empty(0, 3, dtype=torch.long)
    try:
        ids = np.loadtxt(lines, np.int64, comments=None, ndmin=2).reshape(-1, 3)
    except ValueError:
        ids = np.empty((0, 3), np.int64)
    if len(ids) != sum(map(bool, map(str.strip, lines))):
        number = next(i for i, line in enumerate(lines, 1) if not _TRIPLE.fullmatch(line))
        raise DataError(
            f"{path}, line {number}: expected three ids a line, split by tabs, as in any folder "
            f"with a stats.txt; found {lines[number - 1]!r:.80}"
        )
    _check_range(path, ids[:, ::2], "entity", num_nodes)
    _check_range(path, ids[:, 1], "relation", num_edge_types)
    inverse = ids[:, 1] % 2 == 1
    ids[inverse] = ids[inverse, ::-1]
    ids[:, 1] //= 2
    keys = (ids[:, 1] * num_nodes + ids[:, 0]) * num_nodes + ids[:, 2]
    if len(unpaired := ids[inverse][~np.isin(keys[inverse], keys[~inverse])]):
        head, relation, tail = unpaired[0]
        raise DataError(
            f"{path} has the edge {tail} {2 * relation + 1} {head} but not {head} {2 * relation} "
            f"{tail}; in a BetaE folder each odd relation is the inverse of the one before it"
        )
    return torch.from_numpy(ids[~inverse])


def _read_names(path: Path, count: int) -> list[str]:
    if not path.exists():
        return []
    names = load_dict(path)
    for i in range(count):
        if not isinstance(names.get(i), str | int):
            raise DataError(f"{path} has no name for id {i}; stats.txt says there are {count}")
    return [str(names[i]) for i in range(count)]


def _read_groups(path: Path, kg: KnowledgeGraph) -> dict[Shape, tuple[list[Any], Tensor]]:
    """Each shape's queries, as tuples and as a table of ids."""
    groups: dict[Shape, tuple[list[Any], Tensor]] = {}
    for structure, members in load_dict(path).items():
        try:
            letters: list[str] = []
            # Read with each id replaced by its position, the structure says where the ids go.
            shape, positions = split(from_betae(_number(structure, letters)))
            queries = sorted(members)
            cells = _cells(structure, queries) if queries else []
        except (QueryError, TypeError, ValueError, OverflowError) as error:
            raise DataError(f"{path} has a malformed query: {error}") from None
        if not queries:
            continue
        ids = np.stack([cells[position] for position in positions], axis=1)
        _check_range(path, ids[:, shape.entity_columns], "entity", kg.num_nodes)
        _check_range(path, ids[:, shape.relation_columns], "relation", kg.num_edge_types)
        earlier, table = groups.get(shape, ([], torch.from_numpy(ids[:0])))
        groups[shape] = earlier + queries, torch.cat([table, torch.from_numpy(ids)])
    names = {shape.name for shape in groups}
    return {s: group for s, group in groups.items() if _DE_MORGAN_COPIES.get(s.name) not in names}


def _number(structure: Any, letters: list[str], depth: int = 0) -> Any:
    """The structure as a query in which each id is its position among the letters."""
    if depth > MAX_DEPTH or len(letters) > MAX_SIZE:
        raise QueryError("its structure is past the limit of depth or size")
    if isinstance(structure, tuple) and structure:
        return tuple(_number(part, letters, depth + 1) for part in structure)
    if structure not in ("e", "r", "n", "u"):
        raise QueryError("its structure must be nested tuples of 'e', 'r', 'n' and 'u'")
    letters.append(structure)
    return _MARKS.get(structure, len(letters) - 1)


def _cells(structure: Any, queries: Sequence[Any]) -> list[np.ndarray]:
    """One array over all queries for each letter of the structure."""
    if isinstance(structure, tuple):
        parts = list(zip(*queries, strict=True))
        if len(parts) != len(structure):
            raise ValueError(f"{len(parts)} parts stand where {structure} has {len(structure)}")
        return [cell for pair in zip(structure, parts, strict=True) for cell in _cells(*pair)]
    if set(map(type, queries)) != {int}:
        raise ValueError(f"something other than an id stands for {structure!r}")
    cell = np.array(queries, dtype=np.int64)
    if (mark := _MARKS.get(structure)) and (cell != mark).any():
        raise ValueError(f"{structure!r} must be written as {mark}")
    return [cell]


def _stored_answers(
    path: Path, mapping: dict[Any, Any], queries: list[Any], num_nodes: int
) -> Ragged:
    try:
        answers = Ragged.from_sets([set(mapping.get(query, ())) for query in queries])
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f"{path} must map each query to a set of entity ids: {error}") from None
    _check_range(path, answers.values.numpy(), "entity", num_nodes)
    if "easy" not in path.name and (absent := [q for q in queries if q not in mapping]):
        raise DataError(f"{path} has no answers for {absent[0]}; delete it to have them computed")
    return answers


def _check_range(path: Path, ids: np.ndarray, kind: str, count: int) -> None:
    if len(bad := ids[(ids < 0) | (ids >= count)]):
        raise DataError(f"{path} uses {kind} id {bad[0]}; stats.txt allows 0 to {count - 1}")
