"""The one place that imports matplotlib, which is optional."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pyg_cqa.errors import CQAError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Names are data: neither matplotlib nor TeX may read one as a formula.
VERBATIM: dict[str, Any] = {"parse_math": False, "usetex": False}


def new_axes(width: float, height: float) -> Axes:
    """The axes of a new figure of this size in inches."""
    try:
        from matplotlib import pyplot
    except ImportError:
        raise CQAError("drawing needs matplotlib: pip install matplotlib") from None
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]
