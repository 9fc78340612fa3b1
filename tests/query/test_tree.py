import pickle

import pytest

from pyg_cqa.errors import QueryError
from pyg_cqa.query import Anchor, And, Everything, Exists, Not, Or, Projection, Variable
from pyg_cqa.query.tree import MAX_DEPTH, MAX_SIZE

A, B, C = map(Anchor, "abc")


def test_operators_build_flat_trees():
    assert (And((A, B, C)), Or((A, B, C))) == (A & B & C, A | (B | C))
    assert (Not(A), A) == (~A, ~~A)
    assert A.follow("r", inverse=True) == Projection(A, "r", True)
    assert And((A, B)) != Or((A, B))


def test_variable_names_take_no_part_in_equality():
    named = Exists(Projection(A, "r", variable="y"), Variable(), "z")
    assert len({named, Exists(A.follow("r"), Variable())}) == 1
    assert pickle.loads(pickle.dumps(named)).variable == "z"


def test_exists_binds_in_its_body_only():
    assert Exists(A, Variable()).free_variables == set()
    assert Exists(Variable(), Everything()).free_variables == {0}
    assert Exists(A, Variable(0) & Variable(2)).free_variables == {1}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: A and B, "&"),
        (lambda: A & "b", "Anchor"),
        (lambda: And((A,)), "two operands"),
        (lambda: Variable(-1), "-1"),
        (lambda: Or((A,) * MAX_SIZE), "operations"),
    ],
)
def test_misuse_is_refused(build, message):
    with pytest.raises(QueryError, match=message):
        build()


def test_depth_is_limited():
    query = A
    for _ in range(MAX_DEPTH - 1):
        query = query.follow("r")
    with pytest.raises(QueryError, match="deep"):
        query.follow("r")
