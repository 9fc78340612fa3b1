"""Reading, loading, asking and explaining, from Python and from the command line.

The baselines are pandas for reading, the matmul of a query's anchor rows for asking, and
importing torch for the command line.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import torch
from common import seconds, show

import pyg_cqa as cqa


def run(*args):
    subprocess.run([sys.executable, *map(str, args)], check=True, capture_output=True)


@torch.no_grad()
def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("model", type=Path, help="a posterior or CKGC model folder")
    model = arguments.parse_args().model
    reasoner = cqa.load(model)
    kg, predictor = reasoner.kg, reasoner.model.rows.predictor
    table = cqa.sample_queries(kg, "train", ["inp"], 50)["inp"]
    texts = [str(kg.decode(query)) for query in table.queries()]

    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "facts.tsv")
        e, r = kg.entities, kg.relations
        file.write_text("".join(f"{e[h]}\t{r[p]}\t{e[t]}\n" for h, p, t in kg.triples().tolist()))
        times = {
            "pandas.read_csv, without ids": seconds(lambda: pd.read_csv(file, sep="\t", dtype=str)),
            "KnowledgeGraph.read": seconds(lambda: cqa.KnowledgeGraph.read(file)),
            "load": seconds(lambda: cqa.load(model)),
        }
        show(f"Reading {len(kg.triples()):,} facts, and loading", times)
        commands = {
            "python -c 'import torch'": ["-c", "import torch"],
            "pyg-cqa --help": ["-m", "pyg_cqa", "--help"],
            "pyg-cqa info": ["-m", "pyg_cqa", "info", file],
            "pyg-cqa ask": ["-m", "pyg_cqa", "ask", model, texts[0]],
            "pyg-cqa ask --explain": ["-m", "pyg_cqa", "ask", model, texts[0], "--explain"],
        }
        show("Commands", {k: seconds(lambda v=v: run(*v), 1) for k, v in commands.items()}, "s")

    def median(job, items):
        return statistics.median(seconds(lambda i=item: job(i), 1, False) for item in items)

    reasoner.ask(texts[0])[0].explain()  # Loads the kernels.
    anchors = table.ids[:, :4].reshape(-1, 2, 2).to(predictor.entity.device)
    fresh = [cqa.load(model) for _ in texts[:7]]
    times = {
        "the matmul of its two anchor rows": median(lambda rows: predictor(*rows.T), anchors),
        "ask, first after load": median(lambda i: fresh[i].ask(texts[i]), range(7)),
        "ask, new query": median(reasoner.ask, texts),
        "ask, warm": median(reasoner.ask, texts),
        "ask, warm, in a list": seconds(lambda: reasoner.ask(texts)) / len(texts),
        "explain": median(lambda answers: answers[0].explain(), reasoner.ask(texts)),
    }
    show("One inp query (three atoms), median", times)


if __name__ == "__main__":
    main()
