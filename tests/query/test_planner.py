import pytest
from hypothesis import given

from pyg_cqa.errors import QueryError
from pyg_cqa.query import Anchor, Everything, Exists, Projection, Variable, parse, split
from pyg_cqa.query.shape import relabel
from tests.formulas import (
    ENTITIES,
    as_sparql,
    as_text,
    brute_force_answers,
    brute_force_scores,
    edge_scores,
    formulas,
    graphs,
    seeded,
    sparql_answers,
    wild_formulas,
)
from tests.query.reference import answers, memberships

A, V = Anchor("a").follow("r"), Variable()
SHAPES = {
    "1p": "r(a,?x)",
    "2p": "r(a,?y) and s(?y,?x)",
    "3p": "r(a,?y) and s(?z,?y) and t(?z,?x)",
    "2i": "r(a,?x) and s(?x,b)",
    "3i": "r(a,?x) and s(b,?x) and t(c,?x)",
    "pi": "r(a,?y) and s(?y,?x) and t(b,?x)",
    "ip": "r(a,?y) and s(b,?y) and t(?y,?x)",
    "2u": "(r(a,?x) or s(b,?x))",
    "up": "(r(a,?y) or s(b,?y)) and t(?y,?x)",
    "2in": "r(a,?x) and not s(b,?x)",
    "3in": "r(a,?x) and s(b,?x) and not t(c,?x)",
    "inp": "r(a,?y) and not s(b,?y) and t(?y,?x)",
    "pin": "r(a,?y) and s(?y,?x) and not t(b,?x)",
    "pni": "t(b,?x) and not (r(a,?y) AND s(?y,?x))",
    "2m": "r1(a,?y) and r2(?y,?x) and r3(?y,?x)",
    "2nm": "r1(a,?y) and r2(?y,?x) and not r3(?y,?x)",
    "2il": "r1(a,?x) and r2(?y,?x)",
    "3c": "r1(a,?y) and r2(b,?z) and r3(?y,?z) and r4(?y,?x) and r5(?z,?x)",
}


def plan(formula):
    return parse(f"?x where {formula}").query


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("step", [1, -1])
def test_formulas_get_their_named_shapes(name, step):
    query = plan(" and ".join(SHAPES[name].split(" and ")[::step]))
    assert split(relabel(query, lambda _: 0, lambda _: (0, False)))[0].name == name


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("not r(a,?x)", ~A),
        ("r(a,?x) and s(?x,?x)", Exists(A, V & V.follow("s"))),
        ("r(a,?x) and not s(?x,?x)", Exists(A, V & ~V.follow("s"))),
        ("r(a,?x) and r(a,?y)", A & Exists(A, Everything())),
        ("r(a,?x) and r(a,b)", A & Exists(A & Anchor("b"), Everything())),
        (
            "r(a,?x) and r(a,?z) and s(?z,?y) and t(?y,?z) and u(?y,?x)",
            A & Exists(A, V.follow("s") & V.follow("t", inverse=True)).follow("u"),
        ),
        (
            "r(a,?x) and r(a,?y) and (s(?y,?x) or t(?y,?x))",
            A & Exists(A, V.follow("s") | V.follow("t")),
        ),
        (
            "r(a,?y) and s(?y,?x) and not (t(?y,?i) and t(?x,?i))",
            Exists(A, V.follow("s") & ~V.follow("t").follow("t", inverse=True)),
        ),
    ],
)
def test_conditioning_is_minimal_and_low(formula, expected):
    assert plan(formula) == expected


def test_variables_keep_their_names():
    nodes = [n for n in plan(SHAPES["3c"]).walk() if isinstance(n, Projection | Exists)]
    names = {getattr(node, "relation", "exists"): node.variable for node in nodes}
    assert names == {"r1": None, "r2": None, "r3": "y", "r4": "y", "r5": "z", "exists": "y"}


@seeded(300)
@given(formulas(), graphs())
def test_answers_equal_brute_force_and_oxigraph(formula, facts):
    found = answers(parse(as_text(formula)).query, facts)
    assert found == brute_force_answers(formula, facts)
    assert found == sparql_answers(as_sparql(formula, ENTITIES), facts)


@seeded(300)
@given(formulas() | formulas(depth=0, variables=4), edge_scores())
def test_scores_equal_brute_force(formula, scores):
    found = memberships(parse(as_text(formula)).query, scores)
    assert found == pytest.approx(brute_force_scores(formula, scores), rel=1e-6)


@seeded(300)
@given(wild_formulas(), graphs())
def test_careless_formulas_are_right_or_refused(formula, facts):
    try:
        query = parse(as_text(formula)).query
    except QueryError as error:
        assert "ambiguous" in str(error) or "no atom" in str(error)
    else:
        assert answers(query, facts) == brute_force_answers(formula, facts)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("r(a,?y)", r"\?x occurs in no atom; ask for one of \?y"),
        ("r(a,b)", "no atom"),
        ("not r(?x,?y) and not s(?x,?y)", r"\?y .* two separate 'not's"),
        ("not r(?x,?y) or not s(?x,?y)", r"\?y .* two separate 'not's"),
        ("r(a,?y) and (s(?y,?x) or t(b,?x))", r"different variables .* lacks \?y"),
        ("r(a,?x) or s(a,b)", r"lacks \?x"),
        ("r(?x,?y) or not s(?x,?y)", r"\?y .* only inside 'not'"),
    ],
)
def test_refusals(formula, message):
    with pytest.raises(QueryError, match=message):
        plan(formula)
