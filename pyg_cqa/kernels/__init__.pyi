from .cut import cut_rows as cut_rows
from .projection import BACKENDS as BACKENDS
from .projection import max_product as max_product
from .rank import count_rivals as count_rivals
from .softmax_loss import cross_entropy as cross_entropy
from .sparse_rows import SparseRows as SparseRows
