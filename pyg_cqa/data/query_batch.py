"""PyG batches of queries, gathered from one template graph for each shape."""

import copy
from collections.abc import Callable, Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.utils import cumsum

from pyg_cqa.data.query_data import QueryData
from pyg_cqa.data.query_set import QuerySet
from pyg_cqa.kernels.sparse_rows import expand_ranges
from pyg_cqa.query.shape import Shape

Transform = Callable[[QueryData], QueryData]

_ID_KEYS = ("node_id", "edge_type")


@lru_cache(maxsize=256)
def _template(shape: Shape) -> QueryData:
    """The graph with ``2 * column`` for each id, plus 1 where an edge had to be inverted."""
    return QueryData.from_query(shape.fill(range(0, 2 * shape.width, 2)))


def _fill(slots: Tensor, ids: Tensor, row: Tensor | int) -> Tensor:
    if ids.size(1) == 0:
        return slots
    return torch.where(slots < 0, slots, ids[row, slots >> 1] ^ (slots & 1))


def query_data(shape: Shape, ids: Tensor) -> QueryData:
    """The graph of the query with this shape and row of ids."""
    data = copy.copy(_template(shape)).apply(torch.clone)
    return data.apply(lambda slots: _fill(slots, ids[None], 0), *_ID_KEYS)


def stacked_ids(queries: QuerySet) -> tuple[Tensor, Tensor]:
    """The position of each query's table ``[queries]``, and its ids ``[queries, widest]``."""
    tables = list(queries.values())
    width = max(table.shape.width for table in tables)
    ids = [torch.nn.functional.pad(table.ids, (0, width - table.shape.width)) for table in tables]
    return torch.repeat_interleave(torch.tensor(list(map(len, tables)))), torch.cat(ids)


class QueryBatcher:
    """Builds what ``Batch.from_data_list`` would, with a few gathers for the whole batch.

    Args:
        shapes: The shapes that queries may have.
        transform: Applied once for each shape, so it must not depend on a query's ids.
    """

    def __init__(self, shapes: Sequence[Shape], transform: Transform | None = None) -> None:
        graphs = [_template(shape).clone() for shape in shapes]
        graphs = graphs if transform is None else [transform(graph) for graph in graphs]
        self.sizes = torch.tensor([graph.num_nodes for graph in graphs])
        # For each key: the templates' values end to end, their bounds, their increments, the dim.
        self.tables: dict[str, tuple[Tensor, Tensor, Tensor, int]] = {}
        for key, first in graphs[0]:
            if isinstance(first, Tensor) and first.dim():
                dim = graphs[0].__cat_dim__(key, first)
                values = [graph[key][None] if dim is None else graph[key] for graph in graphs]
                bounds = cumsum(torch.tensor([value.size(dim or 0) for value in values]))
                steps = torch.tensor([graph.__inc__(key, graph[key]) for graph in graphs])
                self.tables[key] = torch.cat(values, dim or 0), bounds, steps, dim or 0

    def __call__(self, which: Tensor, ids: Tensor) -> Batch:
        """The batch in which query ``i`` has the shape ``shapes[which[i]]`` and ``ids[i]``."""
        batch = Batch(_base_cls=QueryData)
        batch._num_graphs, batch._slice_dict, batch._inc_dict = len(which), {}, {}
        for key, (values, bounds, steps, dim) in self.tables.items():
            sizes = bounds.diff()[which]
            row, index = expand_ranges(bounds[which], sizes)
            value, offsets = values.index_select(dim, index), cumsum(steps[which])[:-1]
            if key in _ID_KEYS:
                value = _fill(value, ids, row)
            elif steps.any():
                value.movedim(dim, -1).add_(offsets[row])
            attach(batch, key, value, cumsum(sizes), offsets)
        sizes = self.sizes[which]
        batch.batch, batch.ptr = torch.repeat_interleave(sizes), cumsum(sizes)
        batch.num_nodes, batch._store._num_nodes = len(batch.batch), sizes.tolist()
        return batch


def attach(
    batch: Batch, key: str, value: Tensor, bounds: Tensor, offsets: Tensor | None = None
) -> None:
    """Set an attribute, with what ``batch[i]`` and ``to_data_list`` need to take it apart."""
    batch[key], batch._slice_dict[key], batch._inc_dict[key] = value, bounds, offsets
