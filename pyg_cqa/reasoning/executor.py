"""The one walk over a shape. Subclasses say what a batch of sets is: crisp or fuzzy."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from pyg_cqa.query.shape import column
from pyg_cqa.query.tree import (
    Anchor,
    And,
    Everything,
    Exists,
    Not,
    Or,
    Projection,
    Query,
    Variable,
)

Sets = TypeVar("Sets")


@dataclass
class Frame:
    """A batch of queries or, inside an ``Exists``, of (query, candidate) pairs.

    Attributes:
        ids: ``[batch, shape.width]``.
        bound: The entity of each enclosing variable, nearest first. Each ``[batch]``.
        outer: The frame around the ``Exists``.
        owner: Each row's position in ``outer``.
        hoisted: Sets computed here for inner frames to share, by executor and node.
    """

    ids: Tensor
    bound: tuple[Tensor, ...] = ()
    outer: Frame | None = None
    owner: Tensor | None = None
    hoisted: dict[tuple[int, int], Any] = field(default_factory=dict)

    def bind(self, owner: Tensor, candidate: Tensor) -> Frame:
        """The frame in which row ``owner[i]`` has its variable bound to ``candidate[i]``."""
        bound = (candidate, *(entity[owner] for entity in self.bound))
        return Frame(self.ids[owner], bound, self, owner)

    def origin(self) -> tuple[Frame, Tensor]:
        """The outermost frame, and each row's query in it."""
        frame, owner = self, torch.arange(len(self.ids), device=self.ids.device)
        while frame.outer is not None and frame.owner is not None:
            owner, frame = frame.owner[owner], frame.outer
        return frame, owner

    def detached_on_cpu(self) -> Frame:
        """The same rows and bindings as an outermost frame, for the exact engine."""
        return Frame(self.ids.cpu(), tuple(entity.cpu() for entity in self.bound))

    def chunks(self, owner: Tensor, candidate: Tensor, size: int) -> Iterator[tuple[slice, Frame]]:
        """:meth:`bind`, at most ``size`` candidates at a time."""
        size = max(size, 1)
        for start in range(0, len(owner), size):
            span = slice(start, start + size)
            yield span, self.bind(owner[span], candidate[span])


class Executor(ABC, Generic[Sets]):
    """Evaluates the tree of a shape over a batch of sets. The caller owns every result."""

    def run(self, node: Query, frame: Frame) -> Sets:
        """The sets that ``node`` of a shape's tree denotes for each row of ``frame``."""
        if frame.outer is None or node.free_variables:
            return self.apply(node, frame)
        # What depends on no variable is the same for all candidates of a query.
        frame, owner = frame.origin()
        key = id(self), id(node)
        if key not in frame.hoisted:
            frame.hoisted[key] = self.apply(node, frame)
        return self.select(frame.hoisted[key], owner)

    def apply(self, node: Query, frame: Frame) -> Sets:
        """One operation of the tree."""
        match node:
            case Anchor():
                return self.singletons(frame.ids[:, column(node)])
            case Variable(index=index):
                return self.singletons(frame.bound[index])
            case Everything():
                return self.complement(self.nothing(len(frame.ids)))
            case Projection(operand=Anchor() as anchor):
                return self.neighbors(frame.ids[:, column(anchor)], frame.ids[:, column(node)])
            case Projection(operand=operand):
                return self.project(self.run(operand, frame), frame.ids[:, column(node)])
            case Not(operand=operand):
                return self.complement(self.run(operand, frame))
            case And(operands=operands):
                return reduce(self.intersect, (self.run(operand, frame) for operand in operands))
            case Or(operands=operands):
                return reduce(self.unite, (self.run(operand, frame) for operand in operands))
            case Exists(domain=domain, body=body):
                candidates = self.run(domain, frame)
                if body.free_variables:
                    return self.condition(node, candidates, frame)
                return self.gate(candidates, self.run(body, frame))
        raise TypeError(f"{type(node).__name__} is not a query operation")

    def neighbors(self, entity: Tensor, relation: Tensor) -> Sets:
        """The projection of anchors."""
        return self.project(self.singletons(entity), relation)

    @abstractmethod
    def nothing(self, count: int) -> Sets:
        """Empty sets."""

    @abstractmethod
    def singletons(self, entity: Tensor) -> Sets:
        """Sets of one entity each."""

    @abstractmethod
    def select(self, sets: Sets, index: Tensor) -> Sets:
        """Copies of some of the sets."""

    @abstractmethod
    def project(self, sets: Sets, relation: Tensor) -> Sets:
        """Where each set leads by its edge type."""

    @abstractmethod
    def complement(self, sets: Sets) -> Sets:
        """Negation. It may overwrite ``sets``."""

    @abstractmethod
    def intersect(self, left: Sets, right: Sets) -> Sets:
        """Conjunction. It may overwrite both."""

    @abstractmethod
    def unite(self, left: Sets, right: Sets) -> Sets:
        """Disjunction. It may overwrite both."""

    @abstractmethod
    def gate(self, witnesses: Sets, sets: Sets) -> Sets:
        """``sets``, to the degree that ``witnesses`` has any member."""

    @abstractmethod
    def condition(self, node: Exists, domain: Sets, frame: Frame) -> Sets:
        """The best of ``node.body`` over the members of ``domain``."""
