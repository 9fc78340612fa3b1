import pytest
import torch

from pyg_cqa.kernels import cut_rows, log_partition


@pytest.mark.parametrize("weighted", [False, True])
def test_the_value_is_exact_and_the_sampled_gradient_is_unbiased(weighted):
    torch.manual_seed(0)
    query, table = torch.randn(20, 8).requires_grad_(), torch.randn(5000, 8).requires_grad_()
    scores, weight, extra = query @ table.T, torch.rand(20), (None, None)
    if weighted:
        extra = torch.randn(5000), (torch.arange(20), scores.argmax(dim=1))
        scores = (scores + extra[0]).index_put(extra[1], torch.tensor(-torch.inf))
    expected = scores.logsumexp(dim=1)
    exact = torch.autograd.grad(expected @ weight, (query, table))
    torch.testing.assert_close(log_partition(query, table, *extra), expected)

    draws = []
    for _ in range(100):
        found = log_partition(query, table, *extra, phase=torch.rand(20))
        draws.append(torch.autograd.grad(found @ weight, (query, table)))
    torch.testing.assert_close(found, expected)
    for i, truth in enumerate(exact):
        one = (draws[0][i] - truth).norm()
        mean = (torch.stack([draw[i] for draw in draws]).mean(dim=0) - truth).norm()
        assert 0 < one < 0.15 * truth.norm()
        assert mean < 0.2 * one


def test_cut_rows_keeps_what_is_strictly_above():
    length, col, value = cut_rows(torch.tensor([[0.25, 0.5, 0.75], [0, 0, 0], [1, 0, 0.25]]), 0.25)
    assert (length.tolist(), col.tolist(), value.tolist()) == ([2, 0, 1], [1, 2, 0], [0.5, 0.75, 1])
