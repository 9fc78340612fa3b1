"""Queries as BetaE's nested tuples, such as ``(12, (4, 9))`` of structure ``('e', ('r', 'r'))``."""

from typing import Any

from pyg_cqa.errors import QueryError
from pyg_cqa.query.shape import Shape, column
from pyg_cqa.query.tree import MAX_DEPTH, MAX_SIZE, Anchor, And, Not, Or, Projection, Query

NEGATION, UNION = -2, -1


def from_betae(query: Any) -> Query:
    """The query that a BetaE tuple stands for."""
    remaining = MAX_SIZE

    def read(node: Any, depth: int) -> Query:
        nonlocal remaining
        remaining -= 1
        if depth > MAX_DEPTH or remaining < 0:
            raise QueryError("a BetaE query is past the limit of depth or size")
        if type(node) is int:
            return Anchor(node)
        if not isinstance(node, tuple) or len(node) < 2:
            raise QueryError(f"a BetaE query holds a {type(node).__name__} that is no branch")
        last = node[-1]
        if last == (UNION,):
            return Or(tuple(read(branch, depth + 1) for branch in node[:-1]))
        if len(node) > 2 or not isinstance(last, tuple) or any(type(r) is not int for r in last):
            return And(tuple(read(branch, depth + 1) for branch in node))
        result = read(node[0], depth + 1)
        for step in last:
            result = (
                Not(result) if step == NEGATION else Projection(result, step >> 1, step % 2 > 0)
            )
        return result

    return read(query, 0)


def to_betae(shape: Shape, ids: list[int]) -> Any:
    """The BetaE tuple of a row of ids."""
    return _nest(shape.tree, ids, NEGATION, UNION)


def betae_structure(shape: Shape) -> Any:
    """The key under which BetaE files list the queries of ``shape``."""
    letters = ["e" if i in shape.entity_columns else "r" for i in range(shape.width)]
    return _nest(shape.tree, letters, "n", "u")


def _nest(node: Query, cells: list[Any], negation: Any, union: Any) -> Any:
    chain = []
    while isinstance(node, Projection | Not):
        chain.append(cells[column(node)] if isinstance(node, Projection) else negation)
        node = node.operand
    if isinstance(node, Anchor):
        start = cells[column(node)]
    elif not isinstance(node, And | Or):
        raise QueryError(
            f"BetaE tuples cannot hold {type(node).__name__}: they describe only trees whose "
            "leaves are all anchors"
        )
    else:
        start = tuple(_nest(child, cells, negation, union) for child in node.children)
        start += ((union,),) if isinstance(node, Or) else ()
    return (start, tuple(reversed(chain))) if chain else start
