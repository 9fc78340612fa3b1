"""From query text or SPARQL to a query."""

import re
from dataclasses import dataclass

from pyg_cqa.errors import QueryError
from pyg_cqa.query.planner import plan
from pyg_cqa.query.text import read_text
from pyg_cqa.query.tree import Query

_SPARQL_START = re.compile(
    r"(?:\s|#[^\r\n]*+)*+(?:PREFIX|BASE|SELECT|ASK|CONSTRUCT|DESCRIBE|INSERT|DELETE)\b", re.I
)


@dataclass(frozen=True)
class ParsedQuery:
    """What a text asks.

    Attributes:
        query: The set of answers, over names.
        variable: The name of the answer variable, without its ``?``.
        limit: SPARQL's ``LIMIT``, if there is one.
    """

    query: Query
    variable: str
    limit: int | None = None


def parse(text: str) -> ParsedQuery:
    """Reads query text or SPARQL, whichever ``text`` is.

    Example:
        >>> parse("?x where knows(ana, ?x)") == parse("SELECT ?x { <ana> <knows> ?x }")
        True

    Raises:
        QueryError: If the text is malformed, ambiguous, unsupported or past a limit.
    """
    if not isinstance(text, str):
        raise QueryError(f"expected text such as '?x where knows(ana, ?x)', got {text!r}")
    try:
        if _SPARQL_START.match(text):
            from pyg_cqa.query.sparql import read_sparql  # rdflib is optional and slow to import.

            formula, variable, limit = read_sparql(text)
        else:
            (formula, variable), limit = read_text(text), None
        return ParsedQuery(plan(formula, variable), variable, limit)
    except RecursionError:  # The limits leave room on the stack, unless the caller has used it.
        raise QueryError("the query nests too deeply to be read; flatten or shorten it") from None
