"""The query model contract."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from pyg_cqa.query.shape import Shape


class QueryModel(torch.nn.Module, ABC):
    """Scores every entity as an answer to a batch of queries. Evaluation needs nothing else.

    Attributes:
        num_nodes: The number of entities.
        facts: Which facts the model treats as known when it answers, for reports.
    """

    num_nodes: int
    facts: str = "none"

    @abstractmethod
    def score(self, shape: Shape, ids: Tensor) -> Tensor:
        """Scores ``[batch, num_nodes]`` for ``ids`` ``[batch, shape.width]`` on any device."""

    @property
    def batch_size(self) -> int:
        """How many queries to score at a time, so that a batch's scores stay a modest size."""
        on_cpu = next((parameter.is_cpu for parameter in self.parameters()), True)
        return max(1, min(512, 2**25 // self.num_nodes) if on_cpu else 2**27 // self.num_nodes)
