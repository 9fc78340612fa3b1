from .benchmarks import NELL995 as NELL995
from .benchmarks import BetaEDataset as BetaEDataset
from .benchmarks import FB15k as FB15k
from .benchmarks import FB15k237 as FB15k237
from .query_dataset import QueryDataset as QueryDataset
from .world import generate_world as generate_world
