"""Fuzzy conjunction and disjunction. Negation is ``1 - a`` in all of them."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

# (a, b, out) to the result, written into `out` unless that is None.
Connective = Callable[[Tensor, Tensor, Tensor | None], Tensor]


class Logic(NamedTuple):
    """A t-norm and its dual under De Morgan's law."""

    conjunction: Connective
    disjunction: Connective


LOGICS = {
    "product": Logic(
        lambda a, b, out: torch.mul(a, b, out=out),
        # 1 - (1 - a)(1 - b), in a form that keeps small memberships apart in float32.
        lambda a, b, out: torch.lerp(a, a.new_ones(()), b, out=out),
    ),
    "goedel": Logic(
        lambda a, b, out: torch.minimum(a, b, out=out),
        lambda a, b, out: torch.maximum(a, b, out=out),
    ),
    "lukasiewicz": Logic(
        lambda a, b, out: torch.clamp(a - (1 - b), min=0, out=out),
        lambda a, b, out: torch.clamp(a + b, max=1, out=out),
    ),
}
