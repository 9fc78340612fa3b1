import contextlib
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyg_cqa.errors import QueryError
from pyg_cqa.query import Anchor, ParsedQuery, parse
from pyg_cqa.query.sparql import MAX_NESTING, MAX_STATEMENTS
from tests.formulas import as_sparql, formulas, graphs, seeded, sparql_answers, wild_formulas
from tests.query.reference import answers


def test_prefixes_comments_and_limit():
    text = """# who?
        PREFIX ex: <http://example.org/#> # a comment that ends in a lone return\r
        select distinct $who where { ex:caf\\u00e9bead ex:a\\.b $who ; } limit 0"""
    expected = Anchor("http://example.org/#cafébead").follow("http://example.org/#a.b")
    assert parse(text.replace("\r\n", "\r")) == ParsedQuery(expected, "who", 0)


@pytest.mark.parametrize(
    ("pattern", "formula"),
    [
        ("?x :r :a, <b> ; :s :c .", "r(?x,a) and r(?x,b) and s(?x,c)"),
        ("?x a :C", "http://www.w3.org/1999/02/22-rdf-syntax-ns#type(?x,C)"),
        (":a :r/^(:s/:t) ?x", "r(a,?y) and t(?z,?y) and s(?x,?z)"),
        (":a :r/:s ?x . ?x :t ?_", "r(a,?y) and s(?y,?x) and t(?x,?z)"),
        ("{ :a :r ?x } UNION { :b :s ?x } UNION { ?x :t :c }", "r(a,?x) or s(b,?x) or t(?x,c)"),
        ("FILTER (NOT EXISTS { :a :r ?x })", "not r(a,?x)"),
        (
            "FILTER NOT EXISTS { ?x :r ?o } FILTER NOT EXISTS { ?x :s ?o }",
            "not r(?x,?y) and not s(?x,?z)",
        ),
    ],
)
def test_it_says_what_text_says(pattern, formula):
    assert parse(f"PREFIX : <> SELECT ?x {{ {pattern} }}") == parse(f"?x where {formula}")


@seeded(300)
@given(formulas() | wild_formulas(), graphs())
def test_answers_equal_oxigraph_unless_refused(formula, facts):
    sparql = as_sparql(formula)
    try:
        query = parse(sparql).query
    except QueryError as error:
        assert re.search("ambiguous|no atom|unbound", str(error))
    else:
        assert answers(query, facts) == sparql_answers(sparql, facts)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ASK { @ }", "ASK"),
        ("CONSTRUCT { @ } { @ }", "CONSTRUCT"),
        ("INSERT DATA { <a> <r> <b> }", "INSERT"),
        ("BASE <b/> SELECT ?x { @ }", "BASE"),
        ("SELECT * { @ }", "SELECT *"),
        ("SELECT ?x ?y { @ }", "2 variables"),
        ("SELECT (COUNT(?y) AS ?x) { @ }", "COUNT"),
        ("SELECT ?x FROM <g> { @ }", "FROM"),
        ("SELECT ?x { @ } ORDER BY ?x", "ORDER BY"),
        ("SELECT ?x { @ } LIMIT 1 OFFSET 1", "OFFSET"),
        ("SELECT ?x { @ } LIMIT 1OFFSET 1", "OFFSET"),
        ("SELECT ?x { @ } VALUES ?x { <a> }", "VALUES"),
        ("SELECT ?x { @ OPTIONAL { @ } }", "column 23: OPTIONAL"),
        ("SELECT ?x { @ MINUS { @ } }", "MINUS"),
        ("SELECT ?x { GRAPH <g> { @ } }", "GRAPH"),
        ("SELECT ?x { SERVICE <s> { @ } }", "SERVICE"),
        ("SELECT ?x { @ BIND(<a> AS ?z) }", "BIND"),
        ("SELECT ?x { SELECT ?x { @ } }", "subquery"),
        ("SELECT ?x { @ FILTER(?x != ?y) }", "FILTER expression"),
        ("SELECT ?x { @ FILTER(NOT EXISTS { @ } || ?y) }", "FILTER expression"),
        ("SELECT ?x { @ FILTER(!NOT EXISTS { @ }) }", "FILTER expression"),
        ("SELECT ?x { @ FILTER EXISTS { @ } }", "FILTER EXISTS"),
        ("SELECT ?x { ?x ?p <a> }", "?p as a predicate"),
        ("SELECT ?x { ?x ^<r>* <a> }", "modifier *"),
        ("SELECT ?x { ?x <r>|<s> <a> }", "path |"),
        ("SELECT ?x { ?x !<r> <a> }", "path !"),
        ('SELECT ?x { ?x <r> "a" }', "literal"),
        ("SELECT ?x { ?x <r> 3 }", "literal 3"),
        ("SELECT ?x { ?x <r> -1.5 }", "literal"),
        ("SELECT ?x { ?x <r> [ <s> <a> ] }", "blank node"),
        ("SELECT ?x { ?x <r> _:b }", "blank node"),
        ("SELECT ?x { [ <s> ?x ] }", "blank node"),
        ("SELECT ?x { ?x <r> ( <a> ) }", "collection"),
        ("SELECT ?x { ?x ex:r <a> }", "'ex:' is not declared"),
        ("SELECT ?x { @ {} }", "empty group"),
        ("SELECT ?z { @ }", "?z occurs in no atom"),
        ("SELECT ?x { @ { ?x <s> <a> FILTER NOT EXISTS { @ } } }", "uses ?y"),
        ("SELECT ?x { { @ } UNION { FILTER NOT EXISTS { ?x <s> <a> } } }", "uses ?x"),
        ("SELECT ?x {\n@ .\n  ?x <r> }", "line 3, column 3"),
    ],
)
def test_the_rest_is_refused_by_name(text, message):
    with pytest.raises(QueryError, match=re.escape(message)):
        parse(text.replace("@", "?x <r> ?y"))


def test_limits():
    def text(nesting, statements):
        opening = "?x <r> <a> FILTER NOT EXISTS {" * (nesting - 1)
        return "SELECT ?x {" + opening + "?x <r> <a> ." * statements + "}" * nesting

    parse(text(MAX_NESTING, MAX_STATEMENTS))
    for past, message in [
        (text(MAX_NESTING + 1, 1), "brackets"),
        (text(1, MAX_STATEMENTS + 1), "statements"),
        (text(1, 5000), "characters"),
        (text(1, 1) + "LIMIT " + "9" * 5000, "digits"),
    ]:
        with pytest.raises(QueryError, match=message):
            parse(past)


PIECES = [
    *["?x <r> ?y", "?x", "<a>", ":b", "a", "FILTER", "NOT EXISTS", "UNION", "DISTINCT", "LIMIT"],
    *["-1.5", "\\u0041", "\\U00110000", "[]", *"{}()[].;,/^|!*#"],
]


@seeded(150)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=5))
def test_any_text_gives_a_query_or_a_query_error(pieces):
    for frame in ("{ @ }", "{ ?x <r> @ }", "{ ?x @ ?y }", "{ ?x :r ?y @ }", "{ ?x :r ?y } @"):
        with contextlib.suppress(QueryError):
            parse("PREFIX : <> SELECT ?x " + frame.replace("@", " ".join(pieces)))


def test_first_use_from_many_threads():
    script = (
        "import sys; from concurrent.futures import ThreadPoolExecutor;"
        "from pyg_cqa.query import parse; sys.setswitchinterval(1e-5);"
        "text = 'SELECT ?x { ?x <r>/<s> <a> FILTER NOT EXISTS { ?x a <b> } } LIMIT 1';"
        "assert len(set(ThreadPoolExecutor(8).map(parse, [text] * 8))) == 1"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_without_rdflib_the_error_says_what_to_install(monkeypatch):
    monkeypatch.delitem(sys.modules, "pyg_cqa.query.sparql")
    monkeypatch.setitem(sys.modules, "rdflib", None)
    with pytest.raises(QueryError, match="pip install rdflib"):
        parse("SELECT ?x { ?x <r> <a> }")
