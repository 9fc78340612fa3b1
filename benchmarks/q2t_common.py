"""What the Query2Triple benchmarks share: their data and their model sizes."""

import argparse
from pathlib import Path

from pyg_cqa.data import KnowledgeGraph
from pyg_cqa.io import read_betae_queries
from pyg_cqa.reasoning import sample_queries
from pyg_cqa.training import Q2TTraining

SIZES = {
    "small": (
        {"hidden_channels": 256, "num_layers": 2, "heads": 8},
        Q2TTraining(steps=4000, batch_size=512, learning_rate=1.5e-3),
    ),
    "paper": ({"hidden_channels": 768, "num_layers": 6, "heads": 16}, Q2TTraining()),
}


def argument_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="a BetaE folder, or a folder of splits")
    parser.add_argument("--predictor", type=Path, help="a kbc-style checkpoint")
    parser.add_argument("--rank", type=int, default=256, help="of a predictor without checkpoint")
    parser.add_argument("--size", choices=SIZES, default="small")
    parser.add_argument("--device", default="cpu")
    return parser


def load(path, split, count):
    """The graph, and at most ``count`` queries of each shape: the folder's own if it has any."""
    kg = KnowledgeGraph.read(path)
    if (path / f"{split}-queries.pkl").exists():
        return kg, read_betae_queries(path, split, kg).subsample(count)
    return kg, sample_queries(kg, split, num_queries=count).subsample(count)
