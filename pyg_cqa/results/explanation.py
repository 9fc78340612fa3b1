"""Why an entity has its score."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from pyg_cqa.text import format_score, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Link:
    """One atom with its variables bound, by name and in the relation's own direction.

    Attributes:
        score: The link's own membership, before any negation around it.
        fact: Whether it is a stored fact; otherwise the score is predicted.
        negated: Whether it stands inside a ``not``, and so counts against the answer.
    """

    head: str
    relation: str
    tail: str
    score: float
    fact: bool
    negated: bool

    @property
    def status(self) -> str:
        """``fact``, ``predicted``, or ``absent`` if there is no prediction above the cut."""
        return "fact" if self.fact else "predicted" if self.score else "absent"


@dataclass(frozen=True)
class Step:
    """A part of the query under the best binding.

    Attributes:
        operation: ``link``; ``path``, the product of its parts; ``and``, ``or`` or ``not`` in
            the model's logic; or ``is``, which tests that the entity is a given one.
        score: What the parts combine to.
        parts: The operands.
        link: The atom, if the operation is ``link``.
    """

    operation: str
    score: float
    parts: tuple[Step, ...] = ()
    link: Link | None = None

    def walk(self, depth: int = 0) -> Iterator[tuple[int, Step]]:
        """This step and all below it, each with its depth."""
        yield depth, self
        for part in self.parts:
            yield from part.walk(depth + 1)


@dataclass(frozen=True, repr=False)
class Explanation:
    """The best binding of a query's variables for one entity, and the links that it uses.

    Attributes:
        entity: The entity's name.
        known: Whether the stored facts alone make it an answer.
        bindings: The entity that each variable stands for, such as ``{"?p": "Ada"}``.
        root: How the links recombine to the score.
        labels: Display labels of the names used here.
    """

    entity: str
    known: bool
    bindings: dict[str, str]
    root: Step
    labels: dict[str, str]

    @property
    def score(self) -> float:
        """The entity's score."""
        return self.root.score

    @property
    def links(self) -> list[Link]:
        """Every link, from the anchors to the answer."""
        return [step.link for _, step in self.root.walk() if step.link]

    def show(self, name: str) -> str:
        """A name as it is displayed."""
        return printable(self.labels.get(name, name))

    def to_dict(self) -> dict[str, Any]:
        """Everything, as JSON values."""
        return asdict(self) | {"score": self.score, "links": list(map(asdict, self.links))}

    def draw(self, ax: Axes | None = None) -> Axes:
        """Draw the links: facts solid, predictions dashed, negated ones red. Needs matplotlib."""
        from pyg_cqa.results.picture import draw_explanation

        return draw_explanation(self, ax)

    def __repr__(self) -> str:
        status = "known" if self.known else "predicted"
        lines = [f"{self.show(self.entity)}: {format_score(self.score)}, {status}"]
        lines += [f"  {printable(v)} = {self.show(name)}" for v, name in self.bindings.items()]
        for depth, step in self.root.walk():
            text = step.operation
            if link := step.link:
                head, relation, tail = map(self.show, (link.head, link.relation, link.tail))
                text = f"{relation}({head}, {tail})  {link.status}"
            lines.append(f"  {format_score(step.score):>7}  {'  ' * depth}{text}")
        return "\n".join(lines)
