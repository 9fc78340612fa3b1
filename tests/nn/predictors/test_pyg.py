import pytest
import torch
from torch_geometric.nn import kge

from pyg_cqa import nn
from pyg_cqa.data import KnowledgeGraph
from pyg_cqa.errors import ModelError
from pyg_cqa.query import Shape
from pyg_cqa.reasoning import FuzzyModel

MODELS = [
    (kge.ComplEx, {}),
    (kge.DistMult, {}),
    (kge.TransE, {}),
    (kge.TransE, {"p_norm": 2.0}),
    (kge.RotatE, {"margin": 3.0}),
]


def all_scores(predictor):
    pairs = torch.cartesian_prod(*map(torch.arange, (30, predictor.num_relations)))
    return predictor(*pairs.T).view(30, -1, 30)


@pytest.mark.parametrize(("kind", "options"), MODELS)
def test_scores_are_pygs_in_both_directions(kind, options):
    torch.manual_seed(0)
    model = kind(30, 4, 6, **options)
    expected = model(*torch.cartesian_prod(*map(torch.arange, (30, 4, 30))).T).view(30, 4, 30)
    state = torch.get_rng_state()
    own, derived = nn.from_pyg_model(model, inverses=True), nn.from_pyg_model(model)
    assert torch.equal(state, torch.get_rng_state())
    model.reset_parameters()  # The adapters hold copies.
    torch.testing.assert_close(all_scores(own), expected)
    torch.testing.assert_close(all_scores(derived)[:, ::2], expected)
    torch.testing.assert_close(all_scores(derived)[:, 1::2], expected.permute(2, 1, 0))

    rebuilt = getattr(nn, type(derived).__name__)(**derived.config())
    rebuilt.load_state_dict(derived.state_dict())
    assert torch.equal(all_scores(rebuilt), all_scores(derived))


@pytest.mark.parametrize(("kind", "options"), MODELS)
def test_they_serve_the_fuzzy_reasoner(kind, options):
    torch.manual_seed(0)
    kg = KnowledgeGraph.from_triples([("a", "r", "b"), ("c", "r", "b"), ("c", "s", "d")])
    predictor = nn.from_pyg_model(kind(4, 2, 6, **options))
    calibrator = nn.CKGCCalibrator(kg.adjacency("train"), kg.num_edge_types)
    model = FuzzyModel(predictor, calibrator, kg, "train").eval()
    scores = model.score(Shape.of("2p"), torch.tensor([[0, 0, 1]]))[0]
    assert scores[0] == scores[2] == 1 and 0 < scores[3] < 1


def test_other_models_are_refused():
    class Changed(kge.DistMult):
        def forward(self, *ids):
            return -super().forward(*ids)

    with pytest.raises(ModelError, match="Changed"):
        nn.from_pyg_model(Changed(3, 2, 4))
    with pytest.raises(ModelError, match="3 relations"):
        nn.from_pyg_model(kge.TransE(3, 3, 4), inverses=True)
