from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pyg_cqa.errors import ModelError
from pyg_cqa.kernels.edge_lists import EdgeLists
from pyg_cqa.kernels.entity_features import entity_features, type_affinity
from pyg_cqa.kernels.rules import NO_STEP, apply_rules, mine_rules
from pyg_cqa.kernels.sparse_rows import SparseRows, require_range

# The statistics take memory by the square of this.
MAX_RELATIONS = 8192


class GraphEvidence(torch.nn.Module):
    """What the training graph says about an entity's edges and about a pair, without embeddings.

    It is computed on the CPU and returned on the device of its arguments.

    Args:
        graph: The training facts, with their inverses.
        num_relations: The number of edge types.
        num_rules: The number of rules that ``load_state_dict`` will bring. By default the
            rules are mined from ``graph``.

    Attributes:
        rules: ``[rules, 3]`` edge types (r, r1, r2), for ``r(h, t) <- r1(h, m) and r2(m, t)``.
            An r2 of -1 means ``r(h, t) <- r1(h, t)``.
        confidence: The share of each body's paths for which the rule holds in ``graph``.
    """

    rules: Tensor
    confidence: Tensor

    def __init__(self, graph: SparseRows, num_relations: int, num_rules: int | None = None) -> None:
        super().__init__()
        if num_relations > 2 * MAX_RELATIONS:
            raise ModelError(
                f"the posterior method takes up to {MAX_RELATIONS:,} relations, and the graph has "
                f"{num_relations // 2:,}; check the order of its columns, or use the ckgc method"
            )
        require_range(graph.key[-1:] // graph.num_nodes, num_relations, "an edge type of the graph")
        self.graph, self.num_relations = graph.to("cpu"), num_relations
        if num_rules is None:
            rules, confidence = map(torch.from_numpy, mine_rules(self.edges, num_relations))
        else:
            rules, confidence = torch.zeros(num_rules, 3, dtype=torch.long), torch.zeros(num_rules)
        self.register_buffer("rules", rules)
        self.register_buffer("confidence", confidence)
        self.register_load_state_dict_post_hook(_check_rules)

    @cached_property
    def edges(self) -> EdgeLists:
        """The graph by head."""
        return EdgeLists.of(self.graph)

    @cached_property
    def _affinity(self) -> np.ndarray:
        return type_affinity(self.edges, self.num_relations)

    def of_entities(self, entity: Tensor, relation: Tensor) -> Tensor:
        """Features ``[pairs, NUM_FEATURES]`` of each entity as a head of its edge type."""
        features = entity_features(*self._checked(entity, relation), self.edges, self._affinity)
        return torch.from_numpy(features).to(entity.device)

    def of_pairs(self, head: Tensor, relation: Tensor) -> tuple[Tensor, Tensor]:
        """Sparse features of these rows' tails: ``[items, 3]`` (row, tail, feature), and values."""
        args = *self._checked(head, relation), self.edges, self.num_relations, _array(self.rules)
        items, values = apply_rules(*args, _array(self.confidence))
        return torch.from_numpy(items).to(head.device), torch.from_numpy(values).to(head.device)

    def _checked(self, entity: Tensor, relation: Tensor) -> tuple[np.ndarray, np.ndarray]:
        require_range(entity, self.graph.num_nodes, "an entity's id")
        require_range(relation, self.num_relations, "an edge type")
        return _array(entity.long()), _array(relation.long().expand_as(entity))


def _check_rules(evidence: GraphEvidence, _: object) -> None:
    steps = torch.where(evidence.rules == NO_STEP, 0, evidence.rules)
    require_range(steps, evidence.num_relations, "an edge type of a rule")


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().contiguous().numpy()
