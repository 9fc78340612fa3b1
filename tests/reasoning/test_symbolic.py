import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pyg_cqa import Anchor, KnowledgeGraph, QueryError, parse
from pyg_cqa.query import split
from pyg_cqa.reasoning import SymbolicEngine, answer_table, symbolic
from tests import formulas as f
from tests.models import formula_graph, random_graph
from tests.oracles import over_sets, trees


def answers(kg, query):
    shape, ids = kg.encode(query)
    found = SymbolicEngine(kg.adjacency()).answers(shape, torch.tensor([ids]).long()).tolist()[0]
    return {kg.entities[entity] for entity in found}


@settings(max_examples=150)
@given(st.integers(0, 999), st.sampled_from([5, 64, 70]), trees(5, 3))
def test_trees_equal_brute_force_over_sets(seed, nodes, query):
    kg = random_graph(seed, nodes, num_facts=10 * nodes)
    shape, ids = split(query)
    engine, ids = SymbolicEngine(kg.adjacency()), torch.tensor([ids])
    expected = sorted(over_sets(query, kg.triples().tolist(), nodes))
    assert engine.answers(shape, ids).tolist() == [expected]
    assert engine.mask(shape, ids)[0].nonzero()[:, 0].tolist() == expected


@settings(max_examples=200)
@given(f.formulas(), f.graphs())
def test_any_formula_equals_an_independent_sparql_engine(formula, facts):
    expected = f.sparql_answers(f.as_sparql(formula, f.ENTITIES), facts)
    assert answers(formula_graph(facts), parse(f.as_text(formula)).query) == set(expected)


def test_easy_answers_may_be_false_on_the_full_graph():
    kg = KnowledgeGraph.from_triples(
        [
            ("ana", "knows", "bo"),
            ("ana", "knows", "cy"),
            ("eve", "blocks", "ana"),
            ("di", "x", "di"),
        ],
        test=[("ana", "knows", "di"), ("eve", "blocks", "cy")],
    )
    shape, ids = kg.encode(Anchor("ana").follow("knows") & ~Anchor("eve").follow("blocks"))
    table = answer_table(kg, "test", shape, torch.tensor([ids]))
    assert [kg.entities[e] for e in table.easy.tolist()[0]] == ["bo", "cy"]
    assert [kg.entities[e] for e in table.hard.tolist()[0]] == ["di"]


def test_long_paths_and_wide_intersections_are_answered_whole():
    kg = KnowledgeGraph.from_triples([(f"n{i}", "next", f"n{i + 1}") for i in range(101)])
    path = Anchor("n0")
    for _ in range(100):
        path = path.follow("next")
    assert answers(kg, path) == {"n100"}
    kg = KnowledgeGraph.from_triples([(a, "r", x) for a in "abcd" for x in "xy" if a + x != "dy"])
    a, b, c, d = (Anchor(name).follow("r") for name in "abcd")
    assert answers(kg, a & b & c & d) == {"x"}


def test_cycles_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(symbolic, "MAX_CONDITIONING_WORK", 2**20)
    query = parse("?x where r0(?x, ?y) and r1(?y, ?z) and r2(?z, ?x)").query
    with pytest.raises(QueryError, match="variable bindings"):
        answers(random_graph(0, 500), query)
