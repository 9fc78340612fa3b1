"""The posterior calibrator beside CKGC on one link predictor: MRR, reliability and ablation."""

import argparse
from pathlib import Path

import torch

import pyg_cqa as cqa
from pyg_cqa.metrics import draw_reliability, reliability
from pyg_cqa.nn import PosteriorCalibrator
from pyg_cqa.query.shape import BENCHMARK_SHAPES
from pyg_cqa.reasoning import FuzzyModel
from pyg_cqa.training import fit_posterior

ABLATIONS = {
    "default": {},
    "no mined rules": {"num_rules": 0},
    "no rules with constants": {"constants": False},
    "no further facts": {"further_facts": False},
    "with u": {"pair_channels": 4},
}


def line(name, report):
    averages = (100 * average["mrr"] for average in (report.avg_p, report.avg_n))
    print(f"{name:<58}" + " / ".join(f"{mrr:.1f}" for mrr in averages), flush=True)


def compare(posterior, args):
    """Test queries, with the same link predictor under both methods."""
    predictor, options = posterior.model.rows.predictor, {"num_queries": args.n}
    methods = {"posterior": posterior}
    for name, adapt in ("CKGC", True), ("CKGC without adaptation", False):
        methods[name] = cqa.fit(
            args.data, "ckgc", predictor=predictor, adapt=adapt, device=args.device
        )
    for name, reasoner in methods.items():
        for facts in "train+valid", "train":
            line(f"{name}, facts {facts}", reasoner.evaluate(args.data, facts=facts, **options))


def strict(kg, args):
    """Nothing of the valid split is used: 5% of train is held out, and then known again."""
    alone = kg.with_splits(valid=kg.triples("none"))
    report = cqa.fit(alone, device=args.device).evaluate(
        args.data, facts="train", num_queries=args.n
    )
    line("posterior, fitted on train alone, facts train", report)


def ablate(kg, posterior, args):
    """Half of the valid split fits the calibrator, and the other half judges it."""
    valid = kg.triples("valid")
    valid = valid[torch.randperm(len(valid), generator=torch.Generator().manual_seed(0))]
    halves = kg.with_splits(valid=valid[::2], test=valid[1::2])
    count, shapes = args.n or 1000, args.shapes.split(",") if args.shapes else BENCHMARK_SHAPES
    queries = cqa.sample_queries(halves, "test", shapes, count).subsample(count)
    predictor = posterior.model.rows.predictor
    for name, options in ABLATIONS.items():
        torch.manual_seed(0)
        calibrator = PosteriorCalibrator(kg.adjacency(), kg.num_edge_types, **options)
        fit_posterior(predictor, calibrator.to(args.device), halves)
        model = FuzzyModel(predictor, calibrator, halves, settings=posterior.model.settings)
        line(f"judged on half of valid: {name}", cqa.metrics.evaluate(model, queries))


def plot(kg, posterior, args):
    ckgc = cqa.fit(kg, "ckgc", predictor=posterior.model.rows.predictor, adapt=False)
    curves = {
        name: reliability(r.model, kg) for name, r in (("posterior", posterior), ("CKGC", ckgc))
    }
    for name, curve in curves.items():
        print(
            name,
            *(f"{p:.2g}:{o:.2g}" for p, o in zip(curve.predicted, curve.observed, strict=True)),
        )
    draw_reliability(curves).figure.savefig(args.plot, dpi=130, bbox_inches="tight")


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("data", type=Path, help="a BetaE folder, or a folder of splits")
    arguments.add_argument("--device", default="cpu")
    arguments.add_argument("--model", type=Path, help="a posterior model; by default one is fitted")
    arguments.add_argument("--parts", default="compare,strict,ablate", help="those to run")
    arguments.add_argument("--plot", type=Path, help="where to draw the reliability on test edges")
    arguments.add_argument("-n", type=int, help="at most this many queries a shape")
    arguments.add_argument("--shapes", help="those that judge the ablation, such as 1p,2in")
    args = arguments.parse_args()
    kg = cqa.KnowledgeGraph.read(args.data)
    posterior = cqa.load(args.model, args.device) if args.model else cqa.fit(kg, device=args.device)
    print(f"{args.data.name}: fitted in {posterior.report['seconds']:.1f} s; avg_p / avg_n")
    if "compare" in args.parts:
        compare(posterior, args)
    if "strict" in args.parts:
        strict(kg, args)
    if "ablate" in args.parts:
        ablate(kg, posterior, args)
    if args.plot:
        plot(kg, posterior, args)


if __name__ == "__main__":
    main()
