from .cut import cut_rows as cut_rows
from .partition import log_partition as log_partition
from .projection import BACKENDS as BACKENDS
from .projection import max_product as max_product
from .rank import count_rivals as count_rivals
from .sparse_rows import SparseRows as SparseRows
