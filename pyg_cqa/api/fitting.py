"""``fit``: from a graph to a reasoner, as a thin recipe over the parts."""

import hashlib
import logging
import math
import warnings
from dataclasses import replace
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from pyg_cqa.api.benchmark import Data, open_data
from pyg_cqa.api.device import choose_device
from pyg_cqa.api.methods import FIT_METHOD, Job
from pyg_cqa.api.predictors import adopt_predictor, train_predictor
from pyg_cqa.api.reasoner import Reasoner
from pyg_cqa.data.knowledge_graph import KnowledgeGraph
from pyg_cqa.distributed import clock
from pyg_cqa.errors import CQAError, CQAWarning, DataError, check_choice
from pyg_cqa.metrics.link_prediction import link_validator
from pyg_cqa.nn.predictors.base import LinkPredictor
from pyg_cqa.training.checkpoints import checkpointing
from pyg_cqa.training.loop import seeded
from pyg_cqa.training.recipes import METHODS, Recipe, family_name, preset_recipe

logger = logging.getLogger("pyg_cqa")

_HELD_OUT_SHARE, _MAX_HELD_OUT = 0.05, 50_000
# With fewer training facts than this, or fewer held-out ones, predictions are little but noise.
_MIN_FACTS, _MIN_HELD_OUT = 200, 10
# The share of a time limit that the link predictor may take.
_PRETRAINING_SHARE = {"posterior": 0.7, "ckgc": 0.7, "q2t": 0.4}


def fit(
    data: Data,
    method: str = "posterior",
    *,
    preset: str | Recipe = "quick",
    predictor: LinkPredictor | str | PathLike[str] | None = None,
    family: str = "ComplEx",
    rank: int | None = None,
    threshold: float | None = None,
    adapt: bool = True,
    alpha: float | None = None,
    logic: str | None = None,
    time_limit: float | None = None,
    seed: int = 0,
    device: torch.device | str | None = None,
    checkpoints: str | PathLike[str] | None = None,
) -> Reasoner:
    """Train a link predictor and a query method on a graph. Test facts are never looked at.

    A graph without a valid split has 5% of its facts held out to fit by. The reasoner stores all
    train and valid facts, and its ``report`` says how well held-out ones were predicted.

    Args:
        data: A graph, or a path to read one from. A BetaE folder's training queries are used.
        method: ``posterior``, ``ckgc`` or ``q2t``.
        preset: ``quick``, ``paper``, or a :class:`~pyg_cqa.training.Recipe` of your own.
        predictor: A trained link predictor or a kbc-style checkpoint, in place of pretraining.
        family: The link predictor to train: ComplEx, DistMult, CP, SimplE or TuckER.
        rank: Its rank, in place of the preset's.
        threshold: Predicted links up to this are cut, in place of the preset's.
        adapt: Whether CKGC takes its step 3.
        alpha: CKGC's count for a row with no training tail.
        logic: ``product``, ``goedel`` or ``lukasiewicz``.
        time_limit: Seconds to stop training at, roughly. Results then depend on the machine.
        seed: The same seed gives the same model.
        device: By default CUDA if there is one.
        checkpoints: A folder in which training saves itself. The same call resumes from it.
    """
    started = clock()
    check_choice("method", method, METHODS)
    family = family_name(family)
    cuts = _given(threshold=threshold, logic=logic)
    steps = _given(alpha=alpha, adapt=None if adapt else False)
    _check_ranges(rank, time_limit, seed)
    seed = int(seed)
    shape = _given(rank=rank and int(rank), family=None if family == "ComplEx" else family)
    for options, unused, reason in (
        (cuts, method == "q2t", "the q2t method"),
        (steps, method != "ckgc", f"the {method} method"),
        (shape, predictor is not None, "a link predictor that is already trained"),
    ):
        if options and unused:
            raise CQAError(f"the option {min(options)} does not apply to {reason}")
    device = choose_device(device)
    kg, folder = open_data(data)
    kg = kg.without_test()
    if len(kg.splits["train"]) == 0:
        raise DataError("the graph has no training facts")
    pretrained = predictor is not None
    if not pretrained and len(kg.splits["valid"]) < _MIN_HELD_OUT:
        share = min(_HELD_OUT_SHARE, _MAX_HELD_OUT / len(kg.splits["train"]))
        # A folder's training queries have the facts that are now held out among their answers.
        kg, folder = kg.hold_out(share, seed=seed), None
    if not isinstance(preset, Recipe):
        preset = preset_recipe(kg, method, preset, family=family, cuda=device.type == "cuda")
    recipe = replace(
        preset,
        fuzzy=replace(preset.fuzzy, **cuts),
        adaptation=preset.adaptation if adapt else None,
        **_given(alpha=alpha, **shape),
    )
    limit = math.inf if time_limit is None else time_limit
    report: dict[str, Any] = {"method": method, "seed": seed}
    with torch.inference_mode(False):
        adopted = None if predictor is None else adopt_predictor(predictor, kg, method).to(device)
    store = None if checkpoints is None else Path(checkpoints).expanduser()
    identity = _identity(kg, folder, adopted, method, recipe, seed, device) if store else ""
    with (
        seeded(seed, device),
        torch.inference_mode(False),
        checkpointing(store, identity),
        torch.autocast(device.type, enabled=False),
    ):
        if adopted is None:
            deadline = started + _PRETRAINING_SHARE[method] * limit
            adopted, report["pretraining"] = train_predictor(kg, recipe, seed, device, deadline)
        job = Job(kg, folder, adopted.requires_grad_(False), recipe, seed, started + limit)
        reasoner = Reasoner(kg, FIT_METHOD[method](job), method)
        report |= _summary(kg, adopted, pretrained)
    reasoner.report = report | {"seconds": clock() - started}
    logger.info("%s", reasoner.summary())
    if reasoner.report["too_small"]:
        warnings.warn(
            f"the graph is too small to learn from ({len(kg.splits['train'])} facts to train on, "
            f"{len(kg.splits['valid'])} held out): known answers are exact, others are guesses",
            CQAWarning,
            stacklevel=2,
        )
    return reasoner


def _summary(kg: KnowledgeGraph, predictor: LinkPredictor, pretrained: bool) -> dict[str, Any]:
    facts, held_out = len(kg.splits["train"]), len(kg.splits["valid"])
    validator = link_validator(predictor, kg)
    return {
        "predictor": {"class": type(predictor).__name__, **predictor.config()},
        "train_facts": facts,
        "held_out_facts": held_out,
        "held_out": validator() if validator else None,
        "too_small": facts < _MIN_FACTS or (held_out < _MIN_HELD_OUT and not pretrained),
    }


def _identity(
    kg: KnowledgeGraph, folder: Path | None, predictor: LinkPredictor | None, *settings: object
) -> str:
    """A digest of everything that decides the training runs."""
    digest = hashlib.sha256(repr((kg, predictor, settings)).encode())
    for tensor in *kg.splits.values(), *(predictor.parameters() if predictor else ()):
        digest.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().data)
    for file in sorted(folder.glob("train-*.pkl")) if folder else ():
        digest.update(repr((file.name, file.stat().st_size, file.stat().st_mtime_ns)).encode())
    return digest.hexdigest()


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _check_ranges(rank: int | None, time_limit: float | None, seed: int) -> None:
    if rank is not None and (not isinstance(rank, Integral) or rank < 1):
        raise CQAError(f"the rank must be a whole number from 1 up, got {rank!r}")
    if time_limit is not None and not (isinstance(time_limit, Real) and time_limit > 0):
        raise CQAError(f"the time limit must be above 0 seconds, got {time_limit!r}")
    if not isinstance(seed, Integral) or not 0 <= seed < 2**63:
        raise CQAError(f"the seed must be a whole number from 0 to 2^63 - 1, got {seed!r}")
