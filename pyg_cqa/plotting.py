"""The one place that imports matplotlib, which is optional."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyg_cqa.errors import CQAError

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def new_axes(width: float, height: float) -> Axes:
    """The axes of a new figure of this size in inches."""
    try:
        from matplotlib import pyplot
    except ImportError:
        raise CQAError("drawing needs matplotlib: pip install matplotlib") from None
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]
