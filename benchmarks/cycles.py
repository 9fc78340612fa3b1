"""Queries with cycles and parallel edges, beside dropping atoms until a tree is left."""

import argparse
import statistics
from pathlib import Path

from common import timed

import pyg_cqa as cqa
from pyg_cqa.data import QuerySet, QueryTable
from pyg_cqa.metrics import evaluate
from pyg_cqa.query import Shape

# The trees that dropping one atom can leave, each with the columns of ids that it keeps.
TREES = {
    "2m": [("2p", [0, 1, 2]), ("2p", [0, 1, 3])],
    "2nm": [("2p", [0, 1, 2])],
    "2il": [("1p", [0, 1])],
    "3c": [("i(p(p(e)),p(p(e)))", [0, 1, 6, 2, 3, 5]), ("p(i(p(p(e)),p(e)))", [0, 1, 4, 2, 3, 5])],
    "3p": [],
}


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("model", type=Path, help="a posterior or CKGC model folder")
    arguments.add_argument("data", type=Path, help="the data that it was fitted on")
    arguments.add_argument("-n", type=int, default=300, help="queries of each shape")
    arguments.add_argument("--shapes", default=",".join(TREES))
    arguments.add_argument("--split", default="test")
    args = arguments.parse_args()
    kg = cqa.KnowledgeGraph.read(args.data)
    print(f"{'shape':<6}{'queries':>8}{'MRR':>8}{'best tree':>11}{'cold ms':>10}{'warm ms':>10}")
    for name, table in cqa.sample_queries(kg, args.split, args.shapes.split(","), args.n).items():
        cold, warm, reasoner = [], [], cqa.load(args.model)
        for query in table[:41].queries():
            for times in cold, warm:
                times.append(1000 * timed(reasoner.ask, query)[1].seconds)
        model = reasoner.model.with_facts(kg, "train+valid" if args.split == "test" else "train")
        trees = [
            QueryTable(Shape.of(shape), table.ids[:, columns], table.easy, table.hard)
            for shape, columns in TREES[name]
        ]
        ours, *dropped = (100 * evaluate(model, QuerySet([t])).mean_mrr for t in [table, *trees])
        tree = f"{max(dropped):.1f}" if dropped else ""
        medians = "".join(f"{statistics.median(times):>10.1f}" for times in (cold, warm))
        print(f"{name:<6}{len(table):>8}{ours:>8.1f}{tree:>11}{medians}", flush=True)


if __name__ == "__main__":
    main()
