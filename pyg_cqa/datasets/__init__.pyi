from .world import generate_world as generate_world
from .query_dataset import QueryDataset as QueryDataset
