"""Settings as data: the papers' for each benchmark, and quick ones chosen from a graph's size."""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from pyg_cqa.data.knowledge_graph import KNOWN_FACTS, KnowledgeGraph
from pyg_cqa.errors import CQAError, check_choice
from pyg_cqa.nn.ckgc import check_alpha
from pyg_cqa.reasoning.settings import FuzzySettings
from pyg_cqa.training.adaptation import Adaptation
from pyg_cqa.training.calibration import Calibration
from pyg_cqa.training.pretraining_objective import Pretraining
from pyg_cqa.training.q2t import Q2TTraining
from pyg_cqa.training.queries import TRAINING_SHAPES

METHODS = ("posterior", "ckgc", "q2t")
PRESETS = ("quick", "paper")
FAMILIES = ("ComplEx", "DistMult", "CP", "SimplE", "TuckER")


@dataclass(frozen=True)
class Recipe:
    """Every setting of :func:`pyg_cqa.fit`. Start from :func:`preset_recipe`.

    Attributes:
        family: The link predictor's class: ComplEx, DistMult, CP, SimplE or TuckER.
        rank: Its rank.
        pretraining: Settings to train it with. If there are several, the validation MRR chooses.
        fuzzy: The cuts and the logic of the posterior and CKGC methods.
        facts: The facts that they pin to 1. ``none`` leaves out CKGC's step 4.
        calibration: The fitting of the posterior calibrator.
        alpha: CKGC's count for a row with no training tail.
        normalize: Whether CKGC takes its step 2.
        adaptation: CKGC's step 3, or ``None`` to leave it out.
        encoder: Arguments of :class:`~pyg_cqa.nn.Query2Triple`.
        q2t: Its training.
        q2t_shapes: The shapes that it is trained on.
        num_queries: Training queries to draw per shape; by default as many as there are ``1p``.
    """

    family: str = "ComplEx"
    rank: int = 256
    pretraining: tuple[Pretraining, ...] = (Pretraining(),)
    fuzzy: FuzzySettings = field(default_factory=FuzzySettings)
    facts: str = "train+valid"
    calibration: Calibration = field(default_factory=Calibration)
    alpha: float = 0.1
    normalize: bool = True
    adaptation: Adaptation | None = field(default_factory=Adaptation)
    encoder: dict[str, Any] = field(default_factory=dict)
    q2t: Q2TTraining = field(default_factory=Q2TTraining)
    q2t_shapes: tuple[str, ...] = TRAINING_SHAPES
    num_queries: int | None = None

    def __post_init__(self) -> None:
        check_alpha(self.alpha)
        check_choice("facts", self.facts, KNOWN_FACTS)


@dataclass(frozen=True)
class _Published:
    """One benchmark's settings, from the papers' appendices and their authors' scripts."""

    q2t_weights: tuple[float, float]  # Relation prediction, N3.
    q2t_heads: int
    q2t_smoothing: float
    q2t_rate: float
    ckgc_weights: tuple[float, float]
    ckgc_rate: float
    ckgc_threshold: float


_FB15K_237 = _Published((4, 0.05), 16, 0.6, 4e-4, (4, 0.05), 0.1, 5e-5)
# By (entities, relations). Any other graph gets the settings of FB15k-237.
_PUBLISHED = {
    (14951, 1345): _Published((0.01, 0.01), 16, 0.4, 4e-4, (0.0625, 0.005), 0.01, 5e-4),
    (14505, 237): _FB15K_237,
    (63361, 200): _Published((0.1, 0.05), 12, 0.6, 5e-4, (0.0625, 0.05), 0.1, 1e-5),
}
# Rank, and the weights of relation prediction and N3, where Query2Triple's differ from ComplEx's.
_Q2T_FAMILIES = {"TuckER": (512, (1, 0.5)), "CP": (2000, (1, 0.05)), "DistMult": (2000, (1, 0.05))}

_POSTERIOR_CUTS = FuzzySettings(threshold=1e-3, full_anchor_rows=True, min_source=0.1)
_QUICK_ENCODER = {
    "hidden_channels": 256,
    "num_layers": 2,
    "heads": 8,
    "dropout": 0.0,
    "init": "spectral",
}
_QUICK_Q2T = Q2TTraining(
    steps=9000,
    max_passes=10,
    batch_size=256,
    learning_rate=1.5e-3,
    warmup=0.05,
    label_smoothing=0.1,
    num_negatives=1024,
    num_answers=8,
    validations=3,
)
# A graph this small is answered from uncut rows in no time.
_SMALL_ENTITIES = 512


def family_name(text: str) -> str:
    """The class name of a trainable link predictor, given in any letter case."""
    for name in FAMILIES:
        if name.lower() == str(text).lower():
            return name
    raise CQAError(f"unknown link predictor {text!r}; use one of {', '.join(FAMILIES)}")


def preset_recipe(
    kg: KnowledgeGraph,
    method: str = "posterior",
    preset: str = "quick",
    *,
    family: str = "ComplEx",
    cuda: bool = False,
) -> Recipe:
    """The ``paper`` settings for ``kg``, or ``quick`` ones that suit its size and the device."""
    check_choice("method", method, METHODS)
    check_choice("preset", preset, PRESETS)
    family = family_name(family)
    recipe = _paper(kg, method, family) if preset == "paper" else _quick(kg, family, cuda)
    if method == "posterior":
        small = kg.num_nodes <= _SMALL_ENTITIES
        cuts = FuzzySettings(max_candidates=_SMALL_ENTITIES) if small else _POSTERIOR_CUTS
        recipe = replace(recipe, fuzzy=cuts)
    return recipe


def _paper(kg: KnowledgeGraph, method: str, family: str) -> Recipe:
    published = _PUBLISHED.get((kg.num_nodes, kg.num_relations), _FB15K_237)
    pretraining = Pretraining(epochs=200, patience=20, exact_gradient=True)
    if method == "ckgc":
        rank, weights = 512 if family == "TuckER" else 2000, published.ckgc_weights
        pretraining = replace(pretraining, learning_rate=published.ckgc_rate, discount=True)
    else:
        rank, weights = _Q2T_FAMILIES.get(family, (1000, published.q2t_weights))
    return Recipe(
        family,
        rank,
        (replace(pretraining, relation_weight=weights[0], n3_weight=weights[1]),),
        FuzzySettings(threshold=published.ckgc_threshold),
        encoder={"heads": published.q2t_heads},
        q2t=Q2TTraining(label_smoothing=published.q2t_smoothing, learning_rate=published.q2t_rate),
    )


def _quick(kg: KnowledgeGraph, family: str, cuda: bool) -> Recipe:
    facts, rows, n = len(kg.splits["train"]), len(kg.adjacency("train").key), kg.num_nodes
    huge = n * rows > (2**42 if cuda else 2**34)
    rank = 64 if huge or facts < 1000 else 128 if facts < 20_000 else 1000 if cuda else 256
    # Predicting the relation helps where entities have many facts, and hurts where they have few.
    base = Pretraining(
        epochs=max(12, min(100, (2**42 if cuda else 2**35) // max(1, n * rows))),
        patience=8 if facts < 20_000 else 4 if facts < 100_000 else 2,
        batch_size=max(32, min(512, rows // 8)),
        relation_weight=0.05 if facts < 4 * n else 1.0 if facts < 100_000 else 4.0,
    )
    if n * rows > 2**28 and n > 8192 and not cuda:
        # Sampling makes the validation MRR waver, so two bad epochs mean little.
        negatives = 4096 if n < 30_000 else 8192
        base = replace(base, epochs=15, patience=4, num_negatives=negatives, discount=True)
    if huge:
        base = replace(base, epochs=5, patience=1, batch_size=4096, num_negatives=1024)
    candidates = [base]
    if facts < 20_000 and n < 2000:  # A run takes about a second, so try several.
        weights = product((0.05, 0.015), (0.1, 1.0))
        candidates = [replace(base, n3_weight=n3, relation_weight=rel) for n3, rel in weights]
    return Recipe(
        family,
        min(rank, 64) if family == "TuckER" else rank,
        tuple(candidates),
        FuzzySettings(threshold=5e-5 if n < 30_000 else 2e-4),
        adaptation=Adaptation(epochs=1, learning_rate=0.01),
        encoder=_QUICK_ENCODER | ({"hidden_channels": 128, "heads": 4} if facts < 20_000 else {}),
        q2t=_QUICK_Q2T,
        q2t_shapes=TRAINING_SHAPES[1:],  # One hop never reaches the encoder when it answers.
        num_queries=max(10_000, min(rows, 150_000)),
    )
