"""Reads the part of SPARQL that says what query text says, and refuses the rest by name."""

import re
import threading
from typing import Any

from pyg_cqa.errors import QueryError
from pyg_cqa.query.formula import (
    Atom,
    Conjunction,
    Disjunction,
    Formula,
    FreshNames,
    Junction,
    Negation,
    Term,
    Var,
)
from pyg_cqa.query.syntax import CODE_POINT, error_at

try:
    from pyparsing import ParseBaseException
    from rdflib import BNode, URIRef, Variable
    from rdflib.plugins.sparql.parser import QueryUnit
except ImportError as error:
    raise QueryError(
        f"SPARQL needs rdflib ({error}); run pip install rdflib, or use query text such "
        "as ?x where knows(ana, ?x)"
    ) from error

# rdflib's parser takes several stack frames for each bracket and for each full stop.
# It takes more still once matplotlib has turned on the cache of pyparsing, which they share.
MAX_LENGTH, MAX_NESTING, MAX_STATEMENTS = 20_000, 6, 30

_SUPPORTED = (
    "supported are PREFIX, SELECT with one variable, triple patterns, / and ^ paths, UNION, "
    "FILTER NOT EXISTS and LIMIT"
)
_NAMES = "Entities and relations are written <name> or prefix:name"
_KEYWORDS = {"PREFIX", "SELECT", "DISTINCT", "WHERE", "UNION", "FILTER", "NOT", "EXISTS", "LIMIT"}
_TOKEN = re.compile(
    r"""<[^<>"{}|^`\\\x00-\x20]*> | \#.* | [?$](?:\w|[^\x00-\x7f])+
      | (?:\w[\w.-]{0,255})?:(?:\\.|\.*(?:[\w:%-]|[^\x00-\x7f]))*
      | (?P<number>[0-9]+) | (?P<word>[A-Za-z]\w*(?:\s+(?i:BY)\b)?) | \S""",
    re.VERBOSE,
)
_FEATURES = {
    "SubSelect": "a subquery",
    "PathNegatedPropertySet": "the negated path !",
    "Builtin_EXISTS": "FILTER EXISTS",
}
# pyparsing finds how many arguments each action takes by trial, on its first call.
_PARSER_LOCK = threading.Lock()


def read_sparql(text: str) -> tuple[Formula, str, int | None]:
    """The formula, the name of the selected variable and the LIMIT."""
    if len(text) > MAX_LENGTH:
        raise QueryError(f"the SPARQL has {len(text):,} characters; the limit is {MAX_LENGTH:,}")
    text = re.sub(CODE_POINT, lambda match: chr(int(match[0][2:], 16)), text)
    text = re.sub("\r\n?", "\n", text).replace("\t", " ")
    _screen(text)
    try:
        with _PARSER_LOCK:
            prologue, select = QueryUnit.parse_string(text, parse_all=True)
    except ParseBaseException as error:
        raise error_at(text, error.loc, "the SPARQL is malformed here or soon after") from None
    except TypeError:  # rdflib's parser fails so on a negative decimal.
        raise _unsupported("a numeric literal") from None

    _expect(select, "SelectQuery", "modifier", "projection", "where", "limitoffset")
    selected = select.projection or []
    if len(selected) != 1:
        raise _unsupported(f"SELECT with {len(selected)} variables" if selected else "SELECT *")
    answer = str(_expect(selected[0], "vars", "var").var)
    limits = select.limitoffset
    limit = None if limits is None else int(_expect(limits, "LimitOffsetClauses", "limit").limit)

    prefixes = {_expect(p, "PrefixDecl", "prefix", "iri").prefix or "": p.iri for p in prologue}
    reader = _Reader(prefixes, FreshNames(re.findall(r"(?<=[?$])\w+", text)))
    formula = reader.group(select.where, frozenset({answer}))
    fresh = FreshNames(formula.variables | {answer})
    names = {name: fresh.claim(name) for name in formula.positive | {answer}}
    return _scoped(formula, names, frozenset(), fresh), answer, limit


def _screen(text: str) -> None:
    """Refuses foreign keywords and oversized input before the slow parser sees them."""
    depth = statements = 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in ("{", "(", "[")) - (token[0] in ("}", ")", "]"))
        statements += token[0] == "."
        word = " ".join((token["word"] or "a").split())
        if word != "a" and word.upper() not in _KEYWORDS:
            problem = f"{word.upper()} is not supported; {_SUPPORTED}. {_NAMES}"
        elif token[0] in ("'", '"'):
            problem = f"a literal is not supported. {_NAMES}"
        elif depth > MAX_NESTING:
            problem = f"the SPARQL nests brackets more than {MAX_NESTING} deep; use query text"
        elif statements > MAX_STATEMENTS:
            problem = f"the SPARQL has more than {MAX_STATEMENTS} statements; use query text"
        elif len(token["number"] or "") > 18:
            problem = "the number has more than 18 digits"
        else:
            continue
        raise error_at(text, token.start(), problem)


class _Filter(Negation):
    """FILTER NOT EXISTS, with the variables that its own group is sure to bind."""

    def __init__(self, operand: Formula, sees: frozenset[str]) -> None:
        super().__init__(operand)
        self.sees = sees


class _Reader:
    def __init__(self, prefixes: dict[str, str], names: FreshNames) -> None:
        self.prefixes, self.names = prefixes, names

    def group(self, node: Any, given: frozenset[str] = frozenset()) -> Formula:
        patterns: list[Formula] = []
        excluded = []
        for part in _expect(node, "GroupGraphPatternSub", "part").part or []:
            if part.name == "TriplesBlock":
                terms = [term for statement in part.triples for term in statement]
                for head, path, tail in zip(terms[::3], terms[1::3], terms[2::3], strict=False):
                    patterns += self.path(self.term(head), path, self.term(tail))
            elif part.name == "Filter":
                excluded.append(self.group(_not_exists(part.expr)))
            else:
                branches = _expect(part, "GroupOrUnionGraphPattern", "graph").graph
                patterns.append(Disjunction.of([self.group(branch) for branch in branches]))
        if not patterns and not excluded:
            raise _unsupported("an empty group { }")
        sees = given.union(*(pattern.certain for pattern in patterns))
        return Conjunction.of([*patterns, *(_Filter(formula, sees) for formula in excluded)])

    def path(self, head: Term, path: Any, tail: Term) -> list[Formula]:
        if isinstance(path, Variable):
            raise _unsupported(f"the variable ?{path} as a predicate")
        if isinstance(path, URIRef) or path.name == "pname":
            return [Atom(self.iri(path), head, tail)]
        match path.name:
            case "PathAlternative" if len(path.part) > 1:
                raise _unsupported("the alternative path |")
            case "PathAlternative" | "PathSequence":
                stops = [head, *(Var(self.names.invent("_")) for _ in path.part[1:]), tail]
                steps = zip(stops, path.part, stops[1:], strict=False)
                return [atom for step in steps for atom in self.path(*step)]
            case "PathEltOrInverse":
                return self.path(tail, path.part, head)
            case "PathElt" if path.mod:
                raise _unsupported(f"the path modifier {path.mod}")
        return self.path(head, _expect(path, "PathElt", "part").part, tail)

    def term(self, node: Any) -> Term:
        if isinstance(node, BNode):
            raise _unsupported("a blank node or collection")
        return Var(str(node)) if isinstance(node, Variable) else self.iri(node)

    def iri(self, node: Any) -> str:
        if isinstance(node, URIRef):
            return str(node)
        if getattr(node, "name", None) != "pname":
            raise _unsupported(f"the literal {node}")
        prefix = node.prefix or ""
        if prefix not in self.prefixes:
            raise QueryError(f"the prefix '{prefix}:' is not declared; add PREFIX {prefix}: <...>")
        return str(self.prefixes[prefix]) + re.sub(r"\\(.)", r"\1", node.localname or "")


def _scoped(
    formula: Formula, names: dict[str, str], outer: frozenset[str], fresh: FreshNames
) -> Formula:
    """``formula`` with the variables of each filter named apart, as SPARQL scopes them.

    Args:
        formula: A part of the whole pattern, or of the pattern of one filter.
        names: The new names of the variables of that pattern.
        outer: The variables that are bound before that pattern is matched.
        fresh: The source of new names.
    """
    if isinstance(formula, Atom):
        head, tail = (
            Var(names[term.name]) if isinstance(term, Var) else term
            for term in (formula.head, formula.tail)
        )
        return Atom(formula.relation, head, tail)
    if isinstance(formula, Junction):
        return formula.of([_scoped(part, names, outer, fresh) for part in formula.operands])
    assert isinstance(formula, _Filter)
    seen = outer | formula.sees
    if hidden := (formula.variables - seen) & names.keys():
        raise QueryError(
            f"FILTER NOT EXISTS uses ?{min(hidden)}, which its own {{ }} group may leave "
            "unbound, so SPARQL would take it for a new variable; move the FILTER into the "
            f"group that binds ?{min(hidden)}, or rename it"
        )
    inner = {name: names[name] for name in seen}
    inner |= {name: fresh.claim(name) for name in sorted(formula.operand.positive - seen)}
    return Negation(_scoped(formula.operand, inner, seen, fresh))


def _not_exists(expression: Any) -> Any:
    """The pattern of a filter, which may stand in parentheses."""
    name = getattr(expression, "name", "")
    if name.endswith("Expression") and list(expression) == ["expr"]:
        return _not_exists(expression.expr)
    if name != "Builtin_NOTEXISTS":
        raise _unsupported(_FEATURES.get(name, "a FILTER expression"))
    return expression.graph


def _expect(node: Any, name: str, *keys: str) -> Any:
    """``node``, if it is of the kind ``name`` and holds nothing but ``keys``."""
    if node.name != name:
        raise _unsupported(_FEATURES.get(node.name, node.name))
    if others := node.keys() - keys:
        raise _unsupported(min(others))
    return node


def _unsupported(feature: str) -> QueryError:
    return QueryError(f"in SPARQL, {feature} is not supported; {_SUPPORTED}")
