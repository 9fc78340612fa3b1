from pyg_cqa.data import NodeType
from pyg_cqa.datasets import QueryDataset
from tests.random_queries import random_queries


def test_items_follow_the_tables():
    queries = random_queries(["1p", "2u"])
    dataset = QueryDataset(queries)
    assert len(dataset) == 8 and dataset.queries is queries
    assert [data.easy.tolist() for data in dataset[:4]] == queries["1p"].easy.tolist()
    last, ids = dataset[-1], queries["2u"].ids[-1].tolist()
    assert last.node_id[last.node_type == NodeType.ENTITY].tolist() == ids[::2]
    assert last.edge_type.tolist() == ids[1::2]
    assert last.answers("hard").tolist() == queries["2u"].hard.tolist()[-1:]


def test_changing_an_item_changes_no_other():
    dataset = QueryDataset(random_queries(["2p"]))
    dataset[0].edge_index.zero_()
    assert dataset[0].edge_index.any()


def test_a_subclass_can_download(tmp_path):
    class Downloaded(QueryDataset):
        raw_file_names = "seed.txt"

        def __init__(self, root):
            super().__init__(root=root)
            self.queries = random_queries(["2i"], seed=(tmp_path / "raw/seed.txt").read_text())

        def download(self):
            (tmp_path / "raw/seed.txt").write_text("1")

    assert len(Downloaded(str(tmp_path))) == 4
