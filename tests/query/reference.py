"""The meaning of a query tree, spelled out over dicts, and random trees."""

import math
from collections import defaultdict

from hypothesis import strategies as st

from pyg_cqa.query import Anchor, And, Everything, Exists, Not, Or, Projection, Variable
from tests.formulas import ENTITIES, RELATIONS


def memberships(query, scores, bound=()):
    match query:
        case Anchor():
            return {x: float(x == query.entity) for x in ENTITIES}
        case Variable():
            return {x: float(x == bound[query.index]) for x in ENTITIES}
        case Everything():
            return dict.fromkeys(ENTITIES, 1.0)
        case Exists():
            domain = memberships(query.domain, scores, bound)
            bodies = {c: memberships(query.body, scores, (c, *bound)) for c in ENTITIES}
            return {x: max(domain[c] * bodies[c][x] for c in ENTITIES) for x in ENTITIES}
    sets = [memberships(child, scores, bound) for child in query.children]

    def membership(x):
        match query:
            case Projection(relation=relation, inverse=inverse):
                return max(sets[0][y] * scores[y, relation, inverse, x] for y in ENTITIES)
            case Not():
                return 1 - sets[0][x]
            case And():
                return math.prod(one[x] for one in sets)
            case Or():
                return 1 - math.prod(1 - one[x] for one in sets)

    return {x: membership(x) for x in ENTITIES}


def answers(query, facts):
    scores = defaultdict(float)
    for head, relation, tail in facts:
        scores[head, relation, False, tail] = scores[tail, relation, True, head] = 1.0
    return {x for x, score in memberships(query, scores).items() if score}


@st.composite
def queries(draw, entities=ENTITIES, relations=RELATIONS, exists=True, depth=4, bound=0):
    def child(bound=bound):
        return draw(queries(entities, relations, exists, depth - 1, bound))

    kinds = [Projection, Projection, And, Or, Not] + [Exists] * 2 * exists if depth else []
    kind = draw(st.sampled_from([*kinds, Anchor, Everything] + [Variable] * 2 * bool(bound)))
    name = draw(st.sampled_from([None, "x", "y", "no name"]))
    if kind is Projection:
        return Projection(child(), draw(st.sampled_from(relations)), draw(st.booleans()), name)
    if kind is Exists:
        return Exists(child(), child(bound + 1), name)
    if kind is Variable:
        return Variable(draw(st.integers(0, bound - 1)))
    if kind is Anchor:
        return Anchor(draw(st.sampled_from(entities)))
    if kind is Everything:
        return Everything()
    return Not(child()) if kind is Not else kind((child(), child()))
