"""Turns a formula into a query, conditioning only on the variables that projection cannot remove.

A conjunction is a product of *factors*: atoms, ``not`` groups and ``or`` groups. Its variables are
put in order, farthest from the target first, and each factor leads to the last of its variables.
The variables are then eliminated in that order. A group is planned by the same steps, with the
variable that it leads to as its target and the others that it shares as fixed entities.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from pyg_cqa.errors import QueryError
from pyg_cqa.query.formula import Atom, Conjunction, Disjunction, Formula, Negation, Term, Var
from pyg_cqa.query.tree import (
    Anchor,
    And,
    Everything,
    Exists,
    Not,
    Or,
    Projection,
    Query,
    Variable,
)

_NOWHERE = ""  # The target of a formula whose truth is the same for every entity.


def plan(formula: Formula, answer: str) -> Query:
    """The set of the values of the variable ``answer`` that make ``formula`` true."""
    if answer not in formula.variables:
        others = f"; ask for one of {_listed(formula.variables)}" if formula.variables else ""
        raise QueryError(f"the answer variable ?{answer} occurs in no atom{others}")
    return _Planner(formula).conjunction(formula, [], answer)


class _Planner:
    def __init__(self, formula: Formula) -> None:
        # Until its Exists is built, a variable is a free Variable with this index.
        self.slot = {name: index for index, name in enumerate(formula.variables)}

    def conjunction(self, formula: Formula, shared: list[str], target: str) -> Query:
        """``formula`` as a set of ``target``; ``shared`` lists the outer variables in order."""
        factors = Conjunction.parts(formula)
        local = _bound_here(factors) - {*shared, target}
        _check_negations(factors, local)
        links = [factor.variables & local | factor.variables & {target} for factor in factors]
        order, islands = _elimination_order(links, local, target)
        rank = {name: i for i, name in enumerate([*shared, *order])}

        incoming: dict[str, list[Formula]] = defaultdict(list)
        outgoing: dict[str, list[str]] = defaultdict(list)
        conditioned = set()
        for factor, link in zip(factors, links, strict=True):
            *sources, sink = sorted(link, key=rank.__getitem__) or [target]
            incoming[sink].append(factor)
            for source in sources:
                outgoing[source].append(sink)
                if len(outgoing[source]) > 1 or not isinstance(factor, Atom):
                    conditioned.add(source)
        meeting = _meeting_points(outgoing, [*islands, target]) if conditioned else {}
        cuts: dict[str, list[str]] = defaultdict(list)
        for name in sorted(conditioned, key=rank.__getitem__, reverse=True):
            cuts[meeting[name]].append(name)

        sets: dict[str, Query] = {}
        domains: dict[str, Query] = {}
        for name in order:
            parts = [self.factor(factor, name, rank, sets) for factor in incoming[name]]
            for cut in cuts[name]:
                body, parts = self.partition(parts, cut)
                parts.append(self.exists(cut, domains[cut], body))
            if name == target:
                parts += [Exists(sets[island], Everything(), island) for island in islands]
            if name in self.slot and name not in shared:
                loops, parts = self.partition(parts, name)
                if loops:
                    parts = [self.exists(name, _all(parts), [Variable(self.slot[name]), *loops])]
            (domains if name in conditioned else sets)[name] = _all(parts)
        return sets[target]

    def factor(
        self, factor: Formula, sink: str, rank: dict[str, int], sets: dict[str, Query]
    ) -> Query:
        """One factor as a set of ``sink``; ``sets`` holds the variables that projection removes."""
        if isinstance(factor, Atom):
            return self.atom(factor, sink, rank, sets)
        shared = sorted((name for name in factor.variables if name in rank), key=rank.__getitem__)
        target = sink if sink in shared else _NOWHERE
        if isinstance(factor, Negation):
            return Not(self.conjunction(factor.operand, shared, target))
        assert isinstance(factor, Disjunction)
        _check_branches(factor.operands, frozenset(shared))
        return Or(tuple([self.conjunction(branch, shared, target) for branch in factor.operands]))

    def atom(self, atom: Atom, sink: str, rank: dict[str, int], sets: dict[str, Query]) -> Query:
        def position(term: Term) -> int:
            return rank[term.name] if isinstance(term, Var) else -1

        def entities(term: Term) -> Query:
            if not isinstance(term, Var):
                return Anchor(term)
            return sets[term.name] if term.name in sets else Variable(self.slot[term.name])

        if atom.relation is None and atom.head == atom.tail:
            return Everything()
        inverse = position(atom.head) > position(atom.tail)
        start, end = (atom.tail, atom.head) if inverse else (atom.head, atom.tail)
        reached = entities(start)
        if atom.relation is not None:
            name = start.name if isinstance(start, Var) else None
            reached = Projection(reached, atom.relation, inverse, name)
        return reached if end == Var(sink) else Exists(reached & entities(end), Everything())

    def partition(self, parts: list[Query], name: str) -> tuple[list[Query], list[Query]]:
        """The parts that read the variable ``name``, and the others."""
        slot = self.slot[name]
        reading = [part for part in parts if slot in part.free_variables]
        return reading, [part for part in parts if slot not in part.free_variables]

    def exists(self, name: str, domain: Query, body: list[Query]) -> Query:
        return Exists(domain, _bind(_all(body), self.slot[name]), name)


def _all(parts: list[Query]) -> Query:
    return And(tuple(parts)) if len(parts) > 1 else parts[0] if parts else Everything()


def _bind(query: Query, slot: int, depth: int = 0) -> Query:
    """``query`` as the body of a new Exists that binds its free variable ``slot``."""
    if not query.free_variables:
        return query
    if isinstance(query, Variable):
        index = query.index
        return Variable(depth if index == slot + depth else index + (index >= depth))
    binds = isinstance(query, Exists)
    return query.with_children(
        [_bind(child, slot, depth + binds * i) for i, child in enumerate(query.children)]
    )


def _elimination_order(
    links: list[frozenset[str]], local: set[str], target: str
) -> tuple[list[str], list[str]]:
    """The variables, farthest from ``target`` first and then by name, and the islands' sinks.

    An island is a part that no link joins to ``target``. It leads to its last variable by name.
    """
    touching = defaultdict(list)
    for link in links:
        for name in link:
            touching[name].append(link)
    order: list[str] = []
    sinks: list[str] = []
    unseen = {*local, target}
    for sink in [target, *sorted(local, reverse=True)]:
        level = {sink} & unseen
        sinks += level
        while level:
            unseen -= level
            order += sorted(level, reverse=True)
            level = unseen & set().union(*{link for name in level for link in touching[name]})
    return order[::-1], sinks[1:]


def _meeting_points(outgoing: dict[str, list[str]], sinks: list[str]) -> dict[str, str]:
    """For each variable, the first one that all paths from it pass: where its Exists belongs."""
    import networkx as nx  # Slow to import, and tree queries never get here.

    root = "?"
    backwards = [(end, start) for start, ends in outgoing.items() for end in ends]
    return nx.immediate_dominators(nx.DiGraph(backwards + [(root, sink) for sink in sinks]), root)


def _bound_here(factors: Sequence[Formula]) -> set[str]:
    """The variables that belong to no single group among ``factors``."""
    return _repeated(factors).union(*(f.variables for f in factors if isinstance(f, Atom)))


def _repeated(formulas: Sequence[Formula]) -> set[str]:
    counts = Counter(name for formula in formulas for name in formula.variables)
    return {name for name, count in counts.items() if count > 1}


def _check_negations(factors: Sequence[Formula], local: set[str]) -> None:
    if unbound := local.difference(*(factor.positive for factor in factors)):
        raise QueryError(
            f"?{min(unbound)} is ambiguous: it occurs in two separate 'not's and nowhere else; "
            "give each 'not' a variable of its own, or use it in an atom outside them too"
        )


def _check_branches(branches: Sequence[Formula], shared: frozenset[str]) -> None:
    repeated = _repeated(branches) - shared
    _check_negations(branches, repeated)
    for branch in branches:
        if missing := shared - branch.variables:
            raise QueryError(
                "an 'or' is ambiguous: its branches share different variables with the rest of "
                f"the query, as one of them lacks {_listed(missing)}; use {_listed(shared)} in "
                "every branch, or move the atoms that need them into the branches"
            )
        if negated := (branch.variables - branch.positive) & repeated:
            raise QueryError(
                f"?{min(negated)} is ambiguous: one branch of an 'or' has it only inside 'not', "
                "and another outside; give each branch a variable of its own"
            )


def _listed(names: frozenset[str]) -> str:
    return ", ".join(f"?{name}" for name in sorted(names))
