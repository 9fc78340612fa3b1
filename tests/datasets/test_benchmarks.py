import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch

from pyg_cqa import DataError, sample_queries
from pyg_cqa.datasets import NELL995, BetaEDataset, FB15k, FB15k237, generate_world
from pyg_cqa.io import write_betae
from tests.models import random_graph

CLASSES = {"FB15k": FB15k, "FB15k-237": FB15k237, "NELL": NELL995}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Like the official one. Each folder's graph has its own number of entities."""
    root = tmp_path_factory.mktemp("archive")
    for i, folder in enumerate(
        f"{name}-{version}" for name in CLASSES for version in ("betae", "q2b")
    ):
        kg = random_graph(i, 20 + i)
        write_betae(root / "data" / folder, kg, {"test": sample_queries(kg, "test", ["2p"], 5)})
    shutil.make_archive(root / "KG_data", "zip", root / "data")
    return root / "KG_data.zip"


def test_each_dataset_takes_its_own_folder_of_one_download(archive, tmp_path, monkeypatch):
    monkeypatch.setattr(FB15k, "url", archive.as_uri())
    monkeypatch.setattr(FB15k237, "url", (tmp_path / "absent").as_uri())
    monkeypatch.setattr(NELL995, "url", (tmp_path / "absent").as_uri())
    sets = [
        kind(tmp_path, "test", version=v) for kind in CLASSES.values() for v in ("betae", "q2b")
    ]
    assert [dataset.kg.num_nodes for dataset in sets] == list(range(20, 26))
    assert len(sets[0]) == 5 and len(sets[0][0].hard) > 0


def test_a_local_folder_is_only_read_and_training_queries_are_drawn(archive, tmp_path):
    folder = shutil.copytree(archive.parent / "data" / "NELL-q2b", tmp_path / "mine")
    (folder / "train-queries.pkl").unlink()
    before = sorted(folder.iterdir())
    assert list(NELL995(folder, version="q2b").queries) == ["1p", "2p", "3p", "2i", "3i"]
    assert "pni" in BetaEDataset(folder).queries
    assert sorted(folder.iterdir()) == before


def test_a_broken_download_leaves_nothing(archive, tmp_path, monkeypatch):
    (tmp_path / "half.zip").write_bytes(archive.read_bytes()[:2000])
    for name, message in ("half.zip", "whole zip"), ("absent.zip", "cannot download"):
        monkeypatch.setattr(FB15k, "url", (tmp_path / name).as_uri())
        with pytest.raises(DataError, match=message):
            FB15k(tmp_path / "root", "test")
        assert list((tmp_path / "root").iterdir()) == []


@pytest.mark.parametrize("framing", ["length", "chunks", "none"])
def test_a_connection_that_drops_leaves_nothing(archive, tmp_path, monkeypatch, framing):
    whole = archive.read_bytes()
    head = {
        "length": b"Content-Length: %d\r\n\r\n" % len(whole),
        "chunks": b"Transfer-Encoding: chunked\r\n\r\n%x\r\n" % len(whole),
        "none": b"\r\n",
    }[framing]

    class Dropping(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n" + head + whole[: len(whole) // 2])

    with HTTPServer(("127.0.0.1", 0), Dropping) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(FB15k, "url", f"http://127.0.0.1:{server.server_port}/KG_data.zip")
        with pytest.raises(DataError, match=r"whole zip|incomplete|IncompleteRead"):
            FB15k(tmp_path, "test")
    assert list(tmp_path.iterdir()) == []


def test_a_damaged_archive_leaves_no_folder(archive, tmp_path):
    data = bytearray(archive.read_bytes())
    data[data.index(b"FB15k-betae/train.txt") + 40] ^= 0xFF
    (tmp_path / "KG_data.zip").write_bytes(data)
    with pytest.raises(DataError, match="is damaged"):
        FB15k(tmp_path, "test")
    assert [file.name for file in tmp_path.iterdir()] == ["KG_data.zip"]


def test_the_world_follows_its_seed():
    first, again, other = (generate_world(40, seed) for seed in (0, 0, 1))
    assert all(torch.equal(first.triples(split), again.triples(split)) for split in first.splits)
    assert list(first.entities) != list(other.entities)
