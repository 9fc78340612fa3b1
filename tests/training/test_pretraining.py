import math
from collections import Counter

import pytest
import torch

from pyg_cqa import ModelError
from pyg_cqa.nn import ComplEx
from pyg_cqa.training import Pretraining, pretrain, train
from pyg_cqa.training.pretraining_objective import PretrainingObjective
from tests.models import random_graph


@pytest.mark.parametrize("discount", [False, True])
@pytest.mark.parametrize("negatives", [None, 3000])
def test_grouped_rows_give_the_loss_and_gradient_of_single_triples(discount, negatives):
    kg = random_graph(0, 7, num_facts=60)
    torch.manual_seed(0)
    model = ComplEx(7, 6, 3)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.7)
    (heads, tails), types = (part.tolist() for part in kg.edges())
    per_row, per_pair = (
        Counter(zip(heads, types, strict=True)),
        Counter(zip(heads, tails, strict=True)),
    )
    e, w = (torch.complex(*table.chunk(2, dim=1)) for table in (model.entity, model.relation))
    scores, expected = torch.einsum("hk,rk,tk->hrt", e, w, e.conj()).real, 0
    for h, r, t in zip(heads, types, tails, strict=True):
        tail_loss, relation_loss = (
            -scores[h, r].log_softmax(0)[t],
            -scores[h, :, t].log_softmax(0)[r],
        )
        if discount:
            tail_loss = (tail_loss - math.log(per_row[h, r])).relu()
            relation_loss = (relation_loss - math.log(per_pair[h, t])).relu()
        n3 = sum((vector.abs() ** 3).sum() for vector in (e[h], w[r], e[t]))
        expected += (tail_loss + 2 * relation_loss + 0.05 * n3) / len(heads)
    gradients = torch.autograd.grad(expected, list(model.parameters()))

    # With that many draws from 7 entities, the sampled softmax is the full one.
    settings = Pretraining(
        max_tails=2, relation_weight=2, discount=discount, num_negatives=negatives
    )
    objective = PretrainingObjective(model, kg, settings)
    loss, ids, rows = objective.backward(torch.arange(objective.num_rows), torch.arange(len(heads)))
    entity_gradient = torch.zeros_like(model.entity) if negatives else model.entity.grad
    torch.testing.assert_close(loss, expected.detach())
    torch.testing.assert_close(entity_gradient.index_add(0, ids, rows), gradients[0])
    torch.testing.assert_close(model.relation.grad, gradients[1])


def test_a_sampled_softmax_learns(world):
    torch.manual_seed(0)
    model = ComplEx(world.num_nodes, world.num_edge_types, 24)
    settings = Pretraining(12, batch_size=128, relation_weight=0.1, num_negatives=48)
    assert max(pretrain(model, world, settings).scores) > 0.5


def run(scores, losses=(1.0,), **options):
    model, scores = torch.nn.Linear(1, 1, bias=False), iter(scores)
    model.weight.data.zero_()

    def run_epoch(_):
        for loss in losses:
            model.weight.data += 1
            yield torch.tensor(loss)

    history = train(
        model,
        torch.optim.SGD(model.parameters()),
        run_epoch,
        name="Test",
        epochs=9,
        steps_per_epoch=1,
        validate=scores.__next__,
        **options,
    )
    return model.weight.item(), history


def test_the_loop_stops_early_and_keeps_the_best_weights():
    weight, history = run([0.1, 0.5, math.nan, 0.4, 0.9], patience=2)
    assert (weight, history.best_epoch, len(history.losses)) == (2, 2, 4)
    assert run([0.1], losses=[1.0] * 5, time_limit=0)[0] == 1
    with pytest.raises(ModelError, match="diverged"):
        run([0.1], losses=[math.nan])
