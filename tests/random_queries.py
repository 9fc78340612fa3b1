"""Random ids and answers of given shapes, with no graph behind them."""

import random

import torch

from pyg_cqa.data import QuerySet, QueryTable, Ragged
from pyg_cqa.query import Shape

NUM_NODES, NUM_EDGE_TYPES = 20, 6


def random_queries(shapes, count=4, seed=0):
    rng = random.Random(seed)

    def table(shape):
        limits = [
            NUM_NODES if i in shape.entity_columns else NUM_EDGE_TYPES for i in range(shape.width)
        ]
        ids = torch.tensor([[rng.randrange(limit) for limit in limits] for _ in range(count)])
        easy = [rng.sample(range(10), rng.randrange(4)) for _ in range(count)]
        hard = [rng.sample(range(10, 20), rng.randrange(1, 3)) for _ in range(count)]
        return QueryTable(shape, ids, Ragged.from_sets(easy), Ragged.from_sets(hard))

    return QuerySet(table(Shape.of(shape)) for shape in shapes)
