from torch_geometric.transforms import BaseTransform

from pyg_cqa.data.query_data import QueryData
from pyg_cqa.data.query_structure import add_relation_nodes


class AddRelationNodes(BaseTransform):
    """Turns each edge of a query graph into a relation-node between its two ends.

    ``edge_type`` moves into ``node_id``, and ``edge_negated`` becomes the nodes' ``negated``.
    """

    def forward(self, data: QueryData) -> QueryData:
        return add_relation_nodes(data)
