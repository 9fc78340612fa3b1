import pytest

from pyg_cqa.errors import QueryError
from pyg_cqa.query import BENCHMARK_SHAPES, Shape, betae_structure, from_betae, split, to_betae

ONE, NEGATED = ("e", ("r",)), ("e", ("r", "n"))


@pytest.mark.parametrize(
    ("name", "structure"),
    [
        ("3p", ("e", ("r", "r", "r"))),
        ("pi", (("e", ("r", "r")), ONE)),
        ("up", ((ONE, ONE, ("u",)), ("r",))),
        ("inp", ((ONE, NEGATED), ("r",))),
        ("pin", (("e", ("r", "r")), NEGATED)),
        ("pni", (("e", ("r", "r", "n")), ONE)),
    ],
)
def test_structures(name, structure):
    assert betae_structure(Shape.of(name)) == structure


@pytest.mark.parametrize("name", BENCHMARK_SHAPES)
def test_tuples_round_trip(name):
    shape = Shape.of(name)
    ids = list(range(3, 3 + shape.width))
    assert split(from_betae(to_betae(shape, ids))) == (shape, ids)


@pytest.mark.parametrize("name", ["2m", "2nm", "2il", "3c"])
def test_other_shapes_have_no_tuple(name):
    with pytest.raises(QueryError, match="cannot hold"):
        betae_structure(Shape.of(name))
    with pytest.raises(QueryError, match="cannot hold"):
        to_betae(Shape.of(name), [0] * 7)


@pytest.mark.parametrize("query", [(), "a", (1.5, (0,)), [1, (0,)]])
def test_malformed_tuples_are_refused(query):
    with pytest.raises(QueryError):
        from_betae(query)
