"""Read, fit, save, load and ask on a large generated graph, with the time and memory of each.

Entities fall into communities, each relation maps communities to communities, and degrees are
skewed. The baseline ranks tails by how often the relation has them.
"""

import argparse
import logging
import resource
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import pyg_cqa as cqa


def generate(entities, facts, relations=100, community=50):
    rng, groups = np.random.default_rng(0), entities // community
    source = (groups * rng.random(facts) ** 1.5).astype(int)
    kind = rng.integers(4, size=facts)
    relation = (source * 7 + kind * 13) % relations
    target = rng.integers(groups, size=(groups, 4))[source, kind]
    head, tail = (
        group * community + (community * rng.random(facts) ** 2).astype(int)
        for group in (source, target)
    )
    return pd.DataFrame({"head": head, "relation": relation, "tail": tail})


class Popularity(cqa.nn.QueryModel):
    def __init__(self, kg):
        super().__init__()
        self.num_nodes, self.graph = kg.num_nodes, kg.adjacency("train")

    def score(self, shape, ids):
        everyone = torch.arange(self.num_nodes)
        return torch.stack(
            [self.graph.count(everyone, r.expand_as(everyone) ^ 1) for r in ids[:, 1]]
        )


@contextmanager
def step(name):
    start = time.perf_counter()
    yield
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"{name:<22}{time.perf_counter() - start:>9.2f} s, peak so far {peak:.1f} GiB", flush=True
    )


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--entities", type=int, default=500_000)
    arguments.add_argument("--facts", type=int, default=5_000_000, help="drawn, repeats included")
    arguments.add_argument("--time-limit", type=float)
    args = arguments.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    with tempfile.TemporaryDirectory() as scratch:
        file, folder = Path(scratch, "facts.csv"), Path(scratch, "model")
        generate(args.entities, args.facts).to_csv(file, index=False)
        with step("read"):
            kg = cqa.KnowledgeGraph.read(file)
        print(kg := kg.hold_out(min(0.05, 1000 / args.facts), into="test"))
        with step("fit"):
            reasoner = cqa.fit(kg, time_limit=args.time_limit)
        with step("save"):
            reasoner.save(folder)
        del reasoner
        with step("load"):
            reasoner = cqa.load(folder)
    paths = cqa.sample_queries(kg, "train", "2p", 11)["2p"].queries()
    with step("first ask, 2p"):
        reasoner.ask(paths[0])
    with step("ten more"):
        reasoner.ask(paths[1:])
    queries = cqa.sample_queries(kg, "test", "1p").subsample(200)
    for name, model in ("ours", reasoner.model), ("popularity", Popularity(kg)):
        print(f"{name}: 1p test MRR {100 * cqa.metrics.evaluate(model, queries).mean_mrr:.1f}")


if __name__ == "__main__":
    main()
