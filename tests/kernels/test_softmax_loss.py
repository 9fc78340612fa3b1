import torch

from pyg_cqa.kernels import cross_entropy, cut_rows


def test_the_value_is_exact_and_the_sampled_gradient_is_unbiased():
    torch.manual_seed(0)
    query, table = torch.randn(20, 8).requires_grad_(), torch.randn(5000, 8).requires_grad_()
    row, target = torch.randint(20, (50,)).sort().values, torch.randint(5000, (50,))
    weight = torch.rand(50)
    expected = torch.nn.functional.cross_entropy((query @ table.T)[row], target, reduction="none")
    exact = torch.autograd.grad(expected @ weight, (query, table))

    draws = []
    for _ in range(100):
        loss = cross_entropy(query, table, row, target)
        draws.append(torch.autograd.grad(loss @ weight, (query, table)))
    torch.testing.assert_close(loss, expected)
    for i, truth in enumerate(exact):
        one = (draws[0][i] - truth).norm()
        mean = (torch.stack([draw[i] for draw in draws]).mean(dim=0) - truth).norm()
        assert 0 < one < 0.15 * truth.norm()
        assert mean < 0.2 * one


def test_cut_rows_keeps_what_is_strictly_above():
    length, col, value = cut_rows(torch.tensor([[0.25, 0.5, 0.75], [0, 0, 0], [1, 0, 0.25]]), 0.25)
    assert (length.tolist(), col.tolist(), value.tolist()) == ([2, 0, 1], [1, 2, 0], [0.5, 0.75, 1])
