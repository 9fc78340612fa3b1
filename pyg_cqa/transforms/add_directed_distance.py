from torch_geometric.transforms import BaseTransform

from pyg_cqa.data.query_data import QueryData
from pyg_cqa.data.query_structure import add_directed_distance


class AddDirectedDistance(BaseTransform):
    """Adds Query2Triple's directed shortest-path distances, flattened, as ``distance``.

    The distance from one node to another is their undirected hop count, negated if the first is
    deeper below the target. networkx computes it once for each structure.
    """

    def forward(self, data: QueryData) -> QueryData:
        return add_directed_distance(data)
