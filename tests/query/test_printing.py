import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pyg_cqa.errors import QueryError
from pyg_cqa.query import Anchor, Not, Shape, Variable, parse, split, to_text
from pyg_cqa.query.shape import SHAPE_NAMES
from pyg_cqa.query.tree import MAX_DEPTH
from tests.formulas import as_text, formulas, graphs, seeded
from tests.query.reference import answers, queries


@pytest.mark.parametrize(
    "text",
    [
        '?u where won(?p, "Turing Award") and not field(?p, ML) and works_at(?p, ?u)',
        "?p where born_in(?p, ?c) and died_in(?p, ?c)",
        "?x where r(a, ?x) and not s(?x, ?x)",
        '?x where #3(#12, ?x) or "#3"(12, ?x)',
    ],
)
def test_text_prints_as_it_was_written(text):
    parsed = parse(text)
    assert to_text(parsed.query, parsed.variable) == text


@seeded(200)
@given(queries(entities=("a", 0), relations=("r", 1), exists=False))
def test_trees_round_trip(query):
    assert parse(str(query)).query == query


@pytest.mark.parametrize("name", SHAPE_NAMES)
def test_named_shapes_round_trip(name):
    assert split(parse(str(Shape.of(name).tree)).query)[0].name == name


@seeded(300)
@given(queries() | formulas().map(lambda formula: parse(as_text(formula)).query), graphs())
def test_any_query_keeps_its_meaning(query, facts):
    assert answers(parse(str(query)).query, facts) == answers(query, facts)


@seeded(200)
@given(st.text(st.characters()))
@example("NOT")
@example('?y"\\')
@example("\x1b[31m\u202e\x9b\n")
@example("\ud83d\ude00")
def test_any_name_round_trips_in_printable_text(name):
    query = Anchor(name).follow(name)
    assert str(query).isprintable()
    assert parse(str(query)).query == query


@pytest.mark.parametrize("wrap", [Not, lambda query: query.follow("r")])
def test_the_deepest_query_round_trips(wrap):
    query = Anchor("a")
    for _ in range(MAX_DEPTH - 1):
        query = wrap(query)
    assert str(parse(str(query)).query) == str(query)


def test_a_free_variable_has_no_text():
    assert str(Variable()) == "Variable(index=0)"
    with pytest.raises(QueryError, match="not bound"):
        to_text(Variable())
