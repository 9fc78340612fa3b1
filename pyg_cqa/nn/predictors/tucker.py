import torch
from torch import Tensor

from pyg_cqa.nn.predictors.base import Factorization


class TuckER(Factorization):
    r"""From "TuckER: Tensor Factorization for Knowledge Graph Completion" (Balazevic et al., 2019).

    .. math:: f(h, r, t) = \sum_{ijk} W_{ijk} h_i r_j t_k

    The core :math:`W` has ``rank ** 3`` entries, so a useful rank is lower than for the others.
    """

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if not hasattr(self, "core"):
            self.core = torch.nn.Parameter(torch.empty(self.rank, self.rank, self.rank))
        # At this scale a score varies as much as DistMult's does.
        torch.nn.init.normal_(self.core, std=1 / self.rank)

    def tail_query(self, head: Tensor, relation: Tensor) -> Tensor:
        return torch.einsum("bjk,bj->bk", self._contract(head), relation)

    def relation_query(self, head: Tensor, tail: Tensor) -> Tensor:
        return torch.einsum("bjk,bk->bj", self._contract(head), tail)

    def _contract(self, head: Tensor) -> Tensor:
        return torch.einsum("bi,ijk->bjk", head, self.core)
