"""Writes a query as text that :func:`parse` reads back."""

import re
from collections.abc import Iterable

from pyg_cqa.query.formula import (
    Atom,
    Conjunction,
    Disjunction,
    Formula,
    FreshNames,
    Negation,
    Term,
    Var,
)
from pyg_cqa.query.syntax import write_name
from pyg_cqa.query.tree import Anchor, And, Everything, Exists, Not, Or, Projection, Query, Variable


def to_text(query: Query, variable: str | None = None) -> str:
    """The text of ``query``, in which an id is ``#`` and its number.

    Parsing it gives a tree back unchanged, and any other query with the same meaning.

    Args:
        query: A query with no free :class:`Variable`.
        variable: The name of the answer variable; by default ``x``, if that is not in use.
    """
    query.require_closed()
    names = FreshNames(filter(None, [_usable(variable), *map(_name, query.walk())]))
    answer = Var(names.claim(variable) if variable and _usable(variable) else names.invent("x"))
    formula = Conjunction.of(_mentioning(_conjuncts(query, answer, (), names), [answer]))
    return f"?{answer.name} where {_write(formula)}"


def _conjuncts(
    query: Query, target: Var, bound: tuple[Var, ...], names: FreshNames
) -> list[Formula]:
    """What it takes for ``target`` to be in ``query``; ``bound[i]`` stands for ``Variable(i)``."""

    def introduce() -> Var:
        name = _name(query)
        return Var(names.claim(name) if name else names.invent("y", "z"))

    def single(node: Anchor | Variable) -> Term:
        return bound[node.index] if isinstance(node, Variable) else node.entity

    def unless_everything(node: Query, target: Var, bound: tuple[Var, ...]) -> list[Formula]:
        return [] if isinstance(node, Everything) else _conjuncts(node, target, bound, names)

    match query:
        case Projection(operand=operand):
            source = single(operand) if isinstance(operand, Anchor | Variable) else None
            before = []
            if source is None:
                source = introduce()
                before = unless_everything(operand, source, bound)
            head, tail = (target, source) if query.inverse else (source, target)
            return [*before, Atom(query.relation, head, tail)]
        case And():
            return [part for c in query.children for part in _conjuncts(c, target, bound, names)]
        case Or():
            shared = [target, *(bound[index] for index in sorted(query.free_variables))]
            branches = [_conjuncts(child, target, bound, names) for child in query.children]
            return [Disjunction.of(Conjunction.of(_mentioning(b, shared)) for b in branches)]
        case Not():
            inner = _conjuncts(query.operand, target, bound, names)
            return [Negation(Conjunction.of(inner))]
        case Exists(domain=domain, body=body):
            factors = body.children if isinstance(body, And) else (body,)
            loop = Variable() in factors  # Then the variable is the target itself.
            chosen = target if loop else introduce()
            parts = unless_everything(domain, chosen, bound)
            for factor in factors:
                if factor != Variable():
                    parts += unless_everything(factor, target, (chosen, *bound))
            # A variable that occurs only inside a `not` would be bound there.
            held = any(chosen.name in part.certain for part in parts)
            return parts if held or (loop and parts) else [Atom(None, chosen, chosen), *parts]
        case Anchor() | Variable():
            return [Atom(None, target, single(query))]
        case _:
            return [Atom(None, target, target)]


def _mentioning(parts: list[Formula], variables: Iterable[Var]) -> list[Formula]:
    """``parts``, and ``?v = ?v``, which always holds, for each variable that they lack."""
    missing = [v for v in variables if not any(v.name in part.variables for part in parts)]
    return parts + [Atom(None, variable, variable) for variable in dict.fromkeys(missing)]


def _name(node: Query) -> str | None:
    return _usable(node.variable) if isinstance(node, Projection | Exists) else None


def _usable(name: str | None) -> str | None:
    return name if name and re.fullmatch(r"\w+", name) else None


def _write(formula: Formula, nested: bool = False) -> str:
    if isinstance(formula, Atom):
        head, tail = (
            f"?{term.name}" if isinstance(term, Var) else write_name(term)
            for term in (formula.head, formula.tail)
        )
        if formula.relation is None:
            return f"{head} = {tail}"
        return f"{write_name(formula.relation)}({head}, {tail})"
    if isinstance(formula, Negation):
        return f"not {_write(formula.operand, True)}"
    assert isinstance(formula, Conjunction | Disjunction)
    word = " and " if isinstance(formula, Conjunction) else " or "
    text = word.join([_write(operand, True) for operand in formula.operands])
    return f"({text})" if nested else text
