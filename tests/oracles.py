"""Slow, plain evaluators of tree queries, which share no code with the executor."""

from functools import reduce

import numpy as np
from hypothesis import strategies as st

from pyg_cqa.query import Anchor, And, Not, Or, Projection

CONNECTIVES = {
    "product": (lambda a, b: a * b, lambda a, b: 1 - (1 - a) * (1 - b)),
    "goedel": (np.minimum, np.maximum),
    "lukasiewicz": (lambda a, b: np.maximum(a + b - 1, 0), lambda a, b: np.minimum(a + b, 1)),
}


def trees(num_nodes, num_relations):
    def grow(smaller):
        several = st.lists(smaller, min_size=2, max_size=3).map(tuple)
        step = st.builds(Projection, smaller, st.integers(0, num_relations - 1), st.booleans())
        return step | step | st.builds(Not, smaller) | several.map(And) | several.map(Or)

    anchors = st.builds(Anchor, st.integers(0, num_nodes - 1))
    hops = st.builds(Projection, anchors, st.integers(0, num_relations - 1), st.booleans())
    return st.recursive(hops | hops | anchors, grow, max_leaves=6)


def over_sets(query, triples, num_nodes):
    parts = [over_sets(child, triples, num_nodes) for child in query.children]
    if isinstance(query, Anchor):
        return {query.entity}
    if isinstance(query, Projection):
        edges = [(t, h) if query.inverse else (h, t) for h, r, t in triples if r == query.relation]
        return {t for h, t in edges if h in parts[0]}
    if isinstance(query, Not):
        return set(range(num_nodes)) - parts[0]
    return set.intersection(*parts) if isinstance(query, And) else set.union(*parts)


def dense(query, tensor, logic="product"):
    """Memberships in float64, from ``tensor[edge type, head, tail]``."""
    parts = [dense(child, tensor, logic) for child in query.children]
    if isinstance(query, Anchor):
        return np.eye(tensor.shape[1])[query.entity]
    if isinstance(query, Projection):
        return (parts[0][:, None] * tensor[2 * query.relation + query.inverse]).max(axis=0)
    if isinstance(query, Not):
        return 1 - parts[0]
    return reduce(CONNECTIVES[logic][isinstance(query, Or)], parts)


def fact_tensor(kg, facts):
    tensor = np.zeros((kg.num_edge_types, kg.num_nodes, kg.num_nodes))
    for h, r, t in kg.triples(facts).tolist():
        tensor[2 * r, h, t] = tensor[2 * r + 1, t, h] = 1
    return tensor
