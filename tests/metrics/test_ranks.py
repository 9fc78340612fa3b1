import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyg_cqa import CQAError, ModelError
from pyg_cqa.data import Ragged
from pyg_cqa.kernels.rank import _count_with_torch, count_rivals
from pyg_cqa.metrics import RankMetrics, Report, filtered_ranks

sets = Ragged.from_sets


def test_other_answers_are_filtered():
    scores = torch.tensor([[0.9, 0.8, 0.7, 0.6, 0.5]])
    assert filtered_ranks(scores, sets([{0}]), sets([{2, 3}])).tolist() == [2, 2]
    metrics = RankMetrics()
    metrics.update(scores, sets([{0}]), sets([{2, 3}]))
    assert metrics.compute() == {"mrr": 0.5, "hits@1": 0, "hits@3": 1, "hits@10": 1}
    assert scores[0].tolist() == pytest.approx([0.9, 0.8, 0.7, 0.6, 0.5])


@pytest.mark.parametrize("answer", [0, 99])
def test_ties_do_not_depend_on_the_id(answer):
    args = torch.zeros(1, 100), sets([set()]), sets([{answer}])
    assert filtered_ranks(*args).tolist() == [100]
    assert filtered_ranks(*args, "mean").tolist() == [50.5]
    assert filtered_ranks(*args, "optimistic").tolist() == [1]


def test_queries_weigh_the_same_however_many_answers_they_have():
    metrics, scores = RankMetrics(hits=[1]), torch.tensor([[4.0, 3, 2, 1]] * 3)
    metrics.update(scores, Ragged.empty(3), sets([{0, 1, 2}, {3}, set()]))
    assert metrics.compute() == pytest.approx({"mrr": (1 + 1 / 4) / 2, "hits@1": 0.5})


def test_bad_input():
    with pytest.raises(ModelError, match="NaN"):
        filtered_ranks(torch.tensor([[1.0, torch.nan, 0]]), sets([set()]), sets([{0}]))
    with pytest.raises(CQAError, match="outside 0 to 2"):
        filtered_ranks(torch.zeros(1, 3), sets([set()]), sets([{3}]))
    with pytest.raises(CQAError, match="tie rule 'best'"):
        filtered_ranks(torch.zeros(1, 3), sets([set()]), sets([{0}]), "best")


@given(st.integers(0, 999), st.sampled_from([1, 7, 900]))
def test_counting_equals_comparing(seed, nodes):
    torch.manual_seed(seed)
    scores = torch.randint(6, (3, nodes)).float().log()  # With ties, and minus infinity.
    role = torch.randint(3, (3, nodes))
    hard, easy = (sets([(row == k).nonzero()[:, 0].tolist() for row in role]) for k in (0, 1))
    pairs = [(scores[b][role[b] == 2], scores[b, t]) for b, t in zip(*hard.pairs(), strict=True)]
    expected = [int((r > s).sum()) for r, s in pairs], [int((r >= s).sum()) for r, s in pairs]
    for count in count_rivals, _count_with_torch:
        found = count(scores, hard.ptr, hard.values, easy.ptr, easy.values)
        assert tuple(part.tolist() for part in found) == expected


def test_averages_take_benchmark_shapes_only_and_the_table_states_its_facts():
    shapes = {"1p": {"mrr": 0.5}, "2p": {"mrr": 0.3}, "4p": {"mrr": 0.0}, "2nm": {"mrr": 0.9}}
    report = Report(shapes, dict.fromkeys(shapes, 1), "pessimistic", "train")
    assert (report.avg_p, report.avg_n) == ({"mrr": 0.4}, None)
    assert "known facts: train;" in str(report)
    assert "avg_p leaves out 3p" in str(report)
