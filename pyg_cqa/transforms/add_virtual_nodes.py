from torch_geometric.transforms import BaseTransform

from pyg_cqa.data.query_data import QueryData
from pyg_cqa.data.query_structure import add_virtual_nodes


class AddVirtualNodes(BaseTransform):
    """Adds the virtual head ``g_h`` and the virtual relation ``g_r`` to each branch.

    Both are joined to every node of the branch but shorten no path: in ``distance`` their pairs
    get codes of their own, from :data:`~pyg_cqa.data.query_structure.VIRTUAL` up.
    """

    def forward(self, data: QueryData) -> QueryData:
        return add_virtual_nodes(data)
