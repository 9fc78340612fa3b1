import copy
import multiprocessing
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info

import pyg_cqa as cqa
from tests.models import small_recipe

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

QUERIES = [
    f'?c where field(?p, "{field}") and works_with(?p, ?q) and lives_in(?q, ?c)'
    for field in ("Genetics", "Topology", "Ecology", "Databases")
] * 100


def scores(answers):
    return [{answer.entity: answer.score for answer in each} for each in answers[:4]]


@pytest.fixture(params=["posterior", "ckgc", "q2t"])
def case(request, fitted):
    """A reasoner with a cold cache, and what it should answer."""
    expected = scores(fitted(request.param).ask(QUERIES, k=999))
    return copy.deepcopy(fitted(request.param)), [pytest.approx(e, rel=1e-3) for e in expected]


def test_threads(case):
    reasoner, expected = case
    threads = torch.get_num_threads()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: scores(reasoner.ask(QUERIES[:40], k=999)), range(8)))
    assert results == [expected] * 8 and torch.get_num_threads() == threads


def test_a_fork(case):
    reasoner, expected = case
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(scores(reasoner.ask(QUERIES, k=999))))
    child.start()
    try:
        assert results.get(timeout=120) == expected
    finally:
        child.kill()


def test_data_loader_workers(case):
    reasoner, expected = case
    loader = torch.utils.data.DataLoader(
        QUERIES[:80],
        batch_size=40,
        num_workers=2,
        collate_fn=lambda batch: scores(reasoner.ask(batch, k=999)),
        multiprocessing_context="fork",
        timeout=120,
    )
    assert list(loader) == [expected] * 2


def global_state():
    return {
        "torch random": torch.get_rng_state().tolist(),
        "other random": pickle.dumps((np.random.get_state(), random.getstate())),
        "threads": torch.get_num_threads(),
        "BLAS": {p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"},
        "gradients": (torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
        "defaults": (torch.get_default_dtype(), torch.get_default_device()),
        "precision": (torch.get_float32_matmul_precision(), torch.is_autocast_enabled("cpu")),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
    }


@pytest.mark.parametrize("method", ["posterior", "ckgc", "q2t"])
def test_global_settings_and_random_state_are_left_alone(world, method, tmp_path):
    before = global_state()
    cqa.fit(world, method, preset=small_recipe(world, method), device="cpu").save(tmp_path / "m")
    assert global_state() == before
    reasoner = cqa.load(tmp_path / "m", "cpu")
    answers = reasoner.ask(QUERIES[:40])
    if method != "q2t":
        answers[0][0].explain()
    reasoner.evaluate(world, shapes=["2p", "2in"], num_queries=5)
    assert global_state() == before
