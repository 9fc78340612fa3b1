"""What every trainable link predictor must do."""

import pytest
import torch

from pyg_cqa.metrics.link_prediction import link_validator
from pyg_cqa.nn import CP, ComplEx, DistMult, SimplE, TuckER
from pyg_cqa.training import Pretraining, pretrain


def as_complex(vector):
    return torch.complex(*vector.chunk(2))


FORMULAS = {
    ComplEx: lambda m, h, r, t: (as_complex(h) * as_complex(r) * as_complex(t).conj()).sum().real,
    DistMult: lambda m, h, r, t: (h * r * t).sum(),
    CP: lambda m, h, r, t: (h[:3] * r * t[3:]).sum(),
    SimplE: lambda m, h, r, t: (h[:3] * r[:3] * t[3:] + t[:3] * r[3:] * h[3:]).sum(),
    TuckER: lambda m, h, r, t: (m.core * h[:, None, None] * r[:, None] * t).sum(),
}


@pytest.mark.parametrize("kind", FORMULAS)
def test_scores_follow_the_paper_s_formula(kind):
    torch.manual_seed(0)
    model = kind(5, 4, 3)
    for weight in model.parameters():
        torch.nn.init.normal_(weight)
    entity, relation = model.entity, model.relation
    expected = torch.tensor(
        [
            [[FORMULAS[kind](model, h, r, t).item() for t in entity] for r in relation]
            for h in entity
        ]
    )
    heads, relations = torch.cartesian_prod(torch.arange(5), torch.arange(4)).T
    torch.testing.assert_close(model(heads, relations).view(5, 4, 5), expected)
    with torch.no_grad():
        torch.testing.assert_close(model(heads, relations).view(5, 4, 5), expected)
    torch.testing.assert_close(
        model.relation_query(entity[:1], entity[3:4]) @ relation.T, expected[:1, :, 3]
    )
    kind(**model.config()).load_state_dict(model.state_dict())


@pytest.mark.parametrize("kind", FORMULAS)
def test_it_learns_held_out_facts(kind, world):
    torch.manual_seed(0)
    model = kind(world.num_nodes, world.num_edge_types, 24)
    history = pretrain(model, world, Pretraining(12, batch_size=128, relation_weight=0.1))
    assert link_validator(model, world)()["mrr"] == max(history.scores) > 0.35


def test_n3_is_on_the_complex_moduli_with_a_gradient_at_zero():
    head = torch.tensor([[3.0, 0, 4, 0]], requires_grad=True)
    penalty = ComplEx(1, 1, 2).n3(head, torch.tensor([[0.0, 1, 2, 0]]))
    assert penalty.item() == pytest.approx(2 * 125 + 8 + 1)
    assert torch.autograd.grad(penalty, head)[0].tolist() == [[90, 0, 120, 0]]
