"""Link predictors trained by kbc and the tools derived from it."""

import pickle
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pyg_cqa.data.knowledge_graph import KnowledgeGraph
from pyg_cqa.errors import ModelError
from pyg_cqa.metrics.fit_check import require_better_than_chance, training_fact_shares
from pyg_cqa.nn.predictors.base import Factorization, from_tables
from pyg_cqa.nn.predictors.complex import ComplEx
from pyg_cqa.nn.predictors.cp import CP
from pyg_cqa.nn.predictors.distmult import DistMult


def read_checkpoint(path: str | PathLike[str], kg: KnowledgeGraph) -> Factorization:
    """A ComplEx, DistMult or CP model from a kbc-style checkpoint. No code in the file is run.

    The file has no names, so its rows are taken in the id order of ``kg``. Nor does it say where
    inverse relations are, or which model made it: the reading that ranks a sample of the training
    facts best is used, and the file is refused if none does better than chance.
    """
    path = Path(path).expanduser()
    state = _read_tensors(path)
    kinds: list[type[Factorization]]
    if {"embeddings.0.weight", "embeddings.1.weight"} <= state.keys():
        entity, relation = state["embeddings.0.weight"], state["embeddings.1.weight"]
        kinds = [DistMult] if entity.size(1) % 2 else [ComplEx, DistMult]
    elif {"lhs.weight", "rel.weight", "rhs.weight"} <= state.keys():
        if state["lhs.weight"].shape != state["rhs.weight"].shape:
            raise ModelError(f"{path} has head and tail tables of different sizes")
        entity = torch.cat([state["lhs.weight"], state["rhs.weight"]], dim=1)
        relation, kinds = state["rel.weight"], [CP]
    else:
        raise ModelError(
            f"{path} is not a kbc-style checkpoint: expected the tables embeddings.0.weight and "
            f"embeddings.1.weight, found {list(state)[:6]}"
        )
    if len(entity) != kg.num_nodes:
        raise ModelError(
            f"{path} has {len(entity):,} entities and the graph has {kg.num_nodes:,}; "
            "it was trained on other data"
        )
    if not (entity.isfinite().all() and relation.isfinite().all()):
        raise ModelError(f"{path} holds NaN or infinite weights")
    layouts = _relation_layouts(path, len(relation), kg.num_relations)
    readings = [
        from_tables(kind, entity, kind.with_inverses(relation) if rows is None else relation[rows])
        for kind in kinds
        for rows in layouts
    ]
    standings = [(training_fact_shares(model, kg), model) for model in readings]
    shares, best = max(standings, key=lambda pair: float(pair[0].mean()))
    require_better_than_chance(shares, str(path))
    return best


def _relation_layouts(path: Path, rows: int, relations: int) -> list[Tensor | None]:
    """Where each edge type's row may be; ``None`` if the file has no inverses."""
    edge_type = torch.arange(2 * relations)
    if rows == relations:
        return [None]
    if rows == 2 * relations:
        return [edge_type, edge_type // 2 + relations * (edge_type % 2)]
    if rows == 4 * relations:  # kbc added inverses to data that had them already.
        return [edge_type]
    raise ModelError(
        f"{path} has {rows:,} relations and the graph has {relations:,}, or {2 * relations:,} "
        "with inverses; it was trained on other data"
    )


def _read_tensors(path: Path) -> dict[str, Tensor]:
    with path.open("rb") as file:
        try:
            state: Any = torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise ModelError(
                f"{path} is no checkpoint, or holds more than tensors and plain containers, which "
                "could run code; save the model's state_dict() instead"
            ) from None
        except Exception as error:  # A damaged archive can raise nearly anything.
            raise ModelError(f"{path} is damaged or is no checkpoint: {error!r}") from None
    for wrapper in "model_state_dict", "state_dict":
        if isinstance(state, Mapping):
            state = state.get(wrapper, state)
    if not isinstance(state, Mapping):
        raise ModelError(f"{path} holds a {type(state).__name__}; expected a state_dict")
    return {
        str(name): value.float()
        for name, value in state.items()
        if isinstance(value, Tensor) and value.dim() == 2
    }
