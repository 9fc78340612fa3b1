"""Reading, loading, asking and explaining, from Python and from the command line."""

import tempfile
from pathlib import Path

import pandas as pd
import torch
from common import Comparison, measure, median_of, run_python

import pyg_cqa as cqa


def questions(kg, count):
    """Queries of three atoms: their ids and their text."""
    table = cqa.sample_queries(kg, "train", "inp", count)["inp"]
    return table.ids, [str(kg.decode(query)) for query in table.queries()]


@torch.no_grad()
def asking(case):
    reasoner = case.load()
    predictor, (ids, texts) = reasoner.model.rows.predictor, questions(reasoner.kg, 51)
    reasoner.ask(texts.pop())[0].explain()  # Loads the kernels.
    new = median_of(reasoner.ask, texts)
    ours = {
        "ask": median_of(reasoner.ask, texts),
        "ask, per query of a list": measure(lambda: reasoner.ask(texts)) * (1 / len(texts)),
        "ask, a new query": new,
        "ask, the first after load": median_of(
            lambda pair: pair[0].ask(pair[1]), ((case.load(), text) for text in texts[:7])
        ),
        "explain": median_of(
            lambda answers: answers[0].explain(), filter(None, reasoner.ask(texts))
        ),
    }
    vectors = [
        predictor.tail_query(predictor.entity[rows[:, 0]], predictor.relation[rows[:, 1]])
        for rows in ids[:, :4].reshape(-1, 2, 2).to(predictor.entity.device)
    ]
    matmul = median_of(lambda query: query @ predictor.tails.T, vectors)
    baseline = {"the matmul of its two anchor rows": matmul}
    yield Comparison("a warm ask of three atoms", ours, baseline, traffic=predictor.tails.nbytes)


def commands(case):
    kg = case.load().kg
    with tempfile.TemporaryDirectory() as scratch:
        file, e, r = Path(scratch, "facts.tsv"), kg.entities, kg.relations
        file.write_text("".join(f"{e[h]}\t{r[p]}\t{e[t]}\n" for h, p, t in kg.triples().tolist()))

        def with_pandas():
            frame = pd.read_csv(file, sep="\t", dtype=str, header=None)
            return pd.factorize(pd.concat([frame[0], frame[2]])), pd.factorize(frame[1])

        ours = {
            "KnowledgeGraph.read": measure(lambda: cqa.KnowledgeGraph.read(file)),
            "load, of the model": measure(case.load),
        }
        yield Comparison("reading triples", ours, {"pandas, with ids": measure(with_pandas)})
        ask = "ask", case.model, questions(kg, 1)[1][0], "--device", case.options.device
        lines = {"ask": ask, "ask --explain": (*ask, "--explain"), "info": ("info", file)}
        lines["--help"] = ("--help",)
        ours = {f"pyg-cqa {k}": run_python("-m", "pyg_cqa", *v)[1] for k, v in lines.items()}
    baseline = {"python -c 'import torch'": run_python("-c", "import torch")[1]}
    yield Comparison("a command, from start to exit", ours, baseline)
