"""A reasoner's parts as JSON values and tensors, and back."""

import math
import operator
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pyg_cqa import nn
from pyg_cqa.data.knowledge_graph import KnowledgeGraph
from pyg_cqa.data.vocabulary import Vocabulary
from pyg_cqa.errors import ModelError
from pyg_cqa.io.expansion import check_expansion
from pyg_cqa.nn.calibrator import Calibrator
from pyg_cqa.nn.predictors.base import LinkPredictor
from pyg_cqa.nn.query_model import QueryModel
from pyg_cqa.reasoning.fuzzy_model import FuzzyModel
from pyg_cqa.reasoning.settings import FuzzySettings


@dataclass
class State:
    """Everything that is saved.

    Attributes:
        method: The name of the recipe.
        kg: The facts as they were when the model was fitted, without test facts.
        model: Scores queries.
        report: What fitting found, as JSON values.
        edits: Facts added (True) or retracted (False) since, by their ids.
    """

    method: str
    kg: KnowledgeGraph
    model: QueryModel
    report: dict[str, Any] = field(default_factory=dict)
    edits: dict[tuple[int, int, int], bool] = field(default_factory=dict)


def pack(state: State) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The description and the tensors of a model folder."""
    kg, model = state.kg, state.model
    description: dict[str, Any] = {"method": state.method, "report": state.report}
    tensors = {f"facts.{name}": kg.splits[name].int() for name in ("train", "valid")}
    edits = [(*triple, added) for triple, added in state.edits.items()]
    tensors["facts.edits"] = torch.tensor(edits, dtype=torch.int).view(-1, 4)
    parts: dict[str, Any]
    if isinstance(model, FuzzyModel):
        parts = {"predictor": model.rows.predictor, "calibrator": model.rows.calibrator}
        # A backend belongs to a machine, not to a model.
        description |= {
            "facts": model.facts,
            "settings": asdict(model.settings) | {"backend": None},
        }
    elif isinstance(model, nn.Query2Triple):
        parts = {"predictor": model.predictor, "encoder": model}
    else:
        raise ModelError(f"cannot save a {type(model).__name__}: only a FuzzyModel or Query2Triple")
    for role, part in parts.items():
        description[role] = {"class": type(part).__name__, "config": part.config()}
        tensors |= {
            f"{role}.{name}": tensor
            for name, tensor in part.state_dict().items()
            if not name.startswith("predictor.")
        }
    for key, names in ("relations", kg.relations), ("entities", kg.entities):
        description[key] = {"names": list(names), "labels": names.labels}
    return description, tensors


def unpack(description: dict[str, Any], tensors: dict[str, Tensor]) -> State:
    """The inverse of :func:`pack`."""
    entities, relations = (
        Vocabulary(description[key]["names"], kind, description[key]["labels"])
        for key, kind in (("entities", "entity"), ("relations", "relation"))
    )
    facts = _under("facts.", tensors)
    edits = facts.pop("edits")
    kg = KnowledgeGraph(entities, relations, facts)
    kg.with_splits(train=edits[:, :3], valid=edits[:0, :3])  # Checks their range.
    budget = _Budget(sum(tensor.nbytes for tensor in tensors.values()))

    def build(role: str, base: type, *args: Any) -> Any:
        kind = _find_class(description[role]["class"], base)
        with torch.random.fork_rng([]), budget:
            part = kind(*args, **description[role]["config"])
        inherited = {k: v for k, v in part.state_dict().items() if k.startswith("predictor.")}
        part.load_state_dict(inherited | _under(f"{role}.", tensors), assign=True)
        return part

    with torch.device("meta"):  # The largest tables are never allocated twice.
        predictor = build("predictor", LinkPredictor)
    predictor.require_size(kg.num_nodes, kg.num_edge_types)
    model: QueryModel
    if "encoder" in description:
        model = build("encoder", QueryModel, predictor)
    else:
        calibrator = build("calibrator", Calibrator, kg.adjacency("train"), kg.num_edge_types)
        settings = FuzzySettings(**description["settings"])
        model = FuzzyModel(predictor, calibrator, kg, description["facts"], settings)
    changes = {(h, r, t): bool(added) for h, r, t, added in edits.tolist()}
    return State(description["method"], kg, model.eval(), description["report"], changes)


class _Budget(TorchFunctionMode):
    """Stops constructors that ask for far more memory than the saved weights can fill."""

    _FACTORIES = torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn
    # For a tensor and its module, so that countless tiny layers count too.
    _OVERHEAD = 2**13

    def __init__(self, saved: int) -> None:
        super().__init__()
        self.saved, self.asked = saved, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in self._FACTORIES:
            shape = args[0] if args and isinstance(args[0], tuple | list) else args
            self.asked += 4 * math.prod(map(operator.index, shape)) + self._OVERHEAD
            check_expansion(
                "the weights", self.saved, self.asked, "the sizes declared are not those saved"
            )
        return func(*args, **kwargs or {})


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def _find_class(name: str, base: type) -> type:
    """One of the library's classes, or a subclass that the program has defined itself."""
    candidates = [getattr(nn, name)] if name in dir(nn) else base.__subclasses__()
    for kind in candidates:
        if isinstance(kind, type) and issubclass(kind, base):
            if kind.__name__ == name:
                return kind
            candidates += kind.__subclasses__()
    raise ModelError(f"its {base.__name__} is a {name!r}; import that class before loading")
