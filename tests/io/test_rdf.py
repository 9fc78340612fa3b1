import gzip

import pytest

from pyg_cqa.errors import CQAWarning, DataError
from pyg_cqa.io import read_graph

TURTLE = """
@prefix : <http://example.org/> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
:ana :knows [ :knows <bo> ], [ :knows :ana ] ; :age 41 ; rdfs:label "Anna"@de, "Ana"@en-GB, "A" .
:knows rdfs:label "knows" .
"""


def test_turtle(tmp_path):
    (tmp_path / "facts.ttl").write_text(TURTLE)
    with pytest.warns(CQAWarning, match="left out 1 statements whose object is a literal"):
        graph = read_graph(tmp_path / "facts.ttl")
    assert list(graph.entities) == ["_:train0", "_:train1", "bo", "http://example.org/ana"]
    assert graph.triples().tolist() == [[0, 0, 2], [1, 0, 3], [3, 0, 0], [3, 0, 1]]
    assert graph.entities.labels == {"http://example.org/ana": "Ana"}
    assert graph.relations.labels == {"http://example.org/knows": "knows"}


def test_n_triples_keep_blank_node_names_across_splits(tmp_path):
    text = "\ufeff# people\r\n<urn:S\\u00e3o> <urn:r> _:x .\r\n\r\n"
    (tmp_path / "train.nt.gz").write_bytes(gzip.compress(text.encode()))
    (tmp_path / "test.nt").write_text("_:x <urn:r> _:x .")
    graph = read_graph(tmp_path)
    assert list(graph.entities) == ["_:x", "urn:São"]
    assert graph.triples("train+valid+test").tolist() == [[1, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize("name", ["facts.nt", "facts.ttl"])
def test_errors(tmp_path, name):
    (tmp_path / name).write_text("<urn:a> <urn:r> <urn:b> .\n<urn:a> oops <urn:b> .\n")
    with pytest.raises(DataError, match=f"{name}.*line 2"):
        read_graph(tmp_path / name)
    with pytest.raises(DataError, match="separator=',' does not apply"):
        read_graph(tmp_path / name, separator=",")


@pytest.mark.parametrize(
    "remark",
    [
        "# The base < 7.",
        ':a rdfs:label "a \\" base < 7" .',
        ":a rdfs:label 'prefix length < 24' .",
        ':a rdfs:label """a "b"\nbase < 7""" .',
    ],
)
def test_only_a_declaration_counts_as_a_prefix(tmp_path, remark):
    start = TURTLE[: TURTLE.index(":ana")] + remark + "\n"
    facts = "".join(f":e{i} :r :e{i + 1} .\n" for i in range(2000))
    (tmp_path / "facts.ttl").write_text(start + facts)
    assert len(read_graph(tmp_path / "facts.ttl").triples()) == 2000
    (tmp_path / "facts.ttl").write_text(f"{start}@prefix : <x:{'a' * 10**4}> .\n{facts}")
    with pytest.raises(DataError, match="shorten its prefixes"):
        read_graph(tmp_path / "facts.ttl")
