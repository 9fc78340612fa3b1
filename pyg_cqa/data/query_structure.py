"""The three steps from a query graph to Query2Triple's input. Each returns a changed copy."""

import copy
from functools import lru_cache

import networkx as nx
import torch
from torch import Tensor

from pyg_cqa.data.query_data import NodeType, QueryData
from pyg_cqa.errors import QueryError

#: Values of ``distance`` from here up are no distances, but the codes of a virtual node's pairs.
VIRTUAL = 2**30
#: Each virtual node has five codes: it attends to an entity or variable, to a relation, or to the
#: other virtual node; an entity or variable attends to it, or a relation does.
NUM_VIRTUAL_CODES = 10
#: The codes that join ``g_h`` to entities and variables, and ``g_r`` to relations.
ADJACENT_VIRTUAL_CODES = (0, 3, 6, 9)


def add_relation_nodes(data: QueryData) -> QueryData:
    """Replace each edge by a relation-node between its ends."""
    _require(data, "AddRelationNodes", "edge_type" in data and "distance" not in data)
    data, (start, end) = copy.copy(data), data.edge_index
    middle = data.num_nodes + torch.arange(len(start), device=start.device)
    data.edge_index = torch.stack([torch.cat([start, middle]), torch.cat([middle, end])])
    data.negated = torch.zeros_like(data.node_type, dtype=torch.bool)
    kind = torch.full_like(middle, NodeType.RELATION)
    _add_nodes(data, kind, data.edge_type, data.edge_negated, data.branch[end])
    del data.edge_type, data.edge_negated
    return data


def add_directed_distance(data: QueryData) -> QueryData:
    """Add ``distance``: the hops between two nodes, negative if the first is the deeper one."""
    _require(data, "AddDirectedDistance", not _has_virtual_nodes(data))
    data = copy.copy(data)
    data.distance = _directed_distances(
        tuple(data.node_type.tolist()),
        tuple(data.branch.tolist()),
        tuple(map(tuple, data.edge_index.T.tolist())),
    ).to(data.branch.device, copy=True)
    return data


@lru_cache(maxsize=256)
def _directed_distances(
    node_type: tuple[int, ...], branch: tuple[int, ...], edges: tuple[tuple[int, int], ...]
) -> Tensor:
    """Equations 4 and 5, computed once for each structure."""
    graph: nx.DiGraph = nx.DiGraph(list(edges))
    graph.add_nodes_from(range(len(node_type)))
    hops = dict(nx.all_pairs_shortest_path_length(graph.to_undirected()))
    depth = layers(graph, node_type)
    members = [[i for i, b in enumerate(branch) if b == number] for number in sorted(set(branch))]
    pairs = [(i, j) for nodes in members for i in nodes for j in nodes]
    if apart := [(i, j) for i, j in pairs if j not in hops[i]]:
        raise QueryError(f"no path joins the nodes {apart[0]} of one branch; connect them")
    return torch.tensor([-hops[i][j] if depth[i] > depth[j] else hops[i][j] for i, j in pairs])


def layers(graph: nx.DiGraph, node_type: tuple[int, ...]) -> dict[int, int]:
    """Each node's depth below the target: the length of its longest path there.

    In a cycle the shortest path would put both ends of an atom level, and lose its direction.
    """
    backwards = graph.reverse()
    backwards.remove_edges_from(
        (end, start)
        for start, end in graph.edges()
        if start == end or (node_type[end] == NodeType.RELATION and graph.has_edge(end, start))
    )
    if not nx.is_directed_acyclic_graph(backwards):
        raise QueryError(
            "the edges of the query graph go round in a circle; they must lead to the target, "
            "as QueryData.from_networkx makes them"
        )
    generations = nx.topological_generations(backwards)
    return {node: depth for depth, nodes in enumerate(generations) for node in nodes}


def add_virtual_nodes(data: QueryData) -> QueryData:
    """Give each branch ``g_h`` and ``g_r``, joined to all its nodes, with codes for distances."""
    ready = "negated" in data and "distance" in data and not _has_virtual_nodes(data)
    _require(data, "AddVirtualNodes", ready)
    data, sizes = copy.copy(data), data.branch.bincount().tolist()
    blocks = data.distance.split([size * size for size in sizes])
    is_relation = (data.node_type == NodeType.RELATION).long()
    data.distance = torch.cat(
        [_with_codes(block, is_relation[data.branch == i]) for i, block in enumerate(blocks)]
    )
    real = torch.arange(data.num_nodes, device=data.branch.device)
    hubs = data.num_nodes + torch.cat([2 * data.branch, 2 * data.branch + 1])
    spokes = torch.stack([hubs, real.repeat(2)])
    data.edge_index = torch.cat([data.edge_index, spokes, spokes.flip(0)], dim=1)
    new = torch.arange(2 * len(sizes), device=real.device)
    _add_nodes(data, NodeType.VIRTUAL_HEAD + new % 2, torch.full_like(new, -1), new < 0, new // 2)
    return data


def _with_codes(distance: Tensor, is_relation: Tensor) -> Tensor:
    n = len(is_relation)
    matrix = distance.new_zeros(n + 2, n + 2)
    matrix[:n, :n] = distance.view(n, n)
    for i in 0, 1:
        first = VIRTUAL + i * NUM_VIRTUAL_CODES // 2
        matrix[n + i, :n] = first + is_relation
        matrix[n + i, n + 1 - i] = first + 2
        matrix[:n, n + i] = first + 3 + is_relation
    return matrix.flatten()


def augment(data: QueryData) -> QueryData:
    """All three steps."""
    return add_virtual_nodes(add_directed_distance(add_relation_nodes(data)))


def _add_nodes(
    data: QueryData, node_type: Tensor, node_id: Tensor, negated: Tensor, branch: Tensor
) -> None:
    """Put each new node at the end of its branch, and renumber ``edge_index`` to match."""
    order = torch.cat([data.branch, branch]).argsort(stable=True)
    new = {"node_type": node_type, "node_id": node_id, "negated": negated, "branch": branch}
    for key, values in new.items():
        data[key] = torch.cat([data[key], values])[order]
    data.edge_index = order.argsort()[data.edge_index]
    data.num_nodes = len(order)


def _has_virtual_nodes(data: QueryData) -> bool:
    return "node_type" in data and bool((data.node_type >= NodeType.VIRTUAL_HEAD).any())


def _require(data: QueryData, step: str, ready: bool) -> None:
    if not (isinstance(data, QueryData) and ready) or "ptr" in data:
        raise QueryError(
            f"{step} cannot take {data}; apply AddRelationNodes, AddDirectedDistance and "
            "AddVirtualNodes to a single QueryData, once each and in that order"
        )
