"""The Query2Triple paper's ablations, as MRR x 100. Each row changes one setting of the first."""

from dataclasses import replace
from functools import cache

import torch
from q2t_common import SIZES, argument_parser, load

from pyg_cqa import nn
from pyg_cqa.io import read_checkpoint
from pyg_cqa.metrics import evaluate
from pyg_cqa.training import Pretraining, pretrain, train_q2t, training_queries

STUDIES = {
    "encoding": ["none", "adjacency", "undirected"],
    "label_smoothing": [0.0, 0.2, 0.4, 0.6, 0.8],
    "num_layers": [1, 2, 4, 6],
    "freeze": [False],
    "predictor": ["ComplEx", "DistMult", "CP", "TuckER"],
    "init": ["normal", "spectral"],
}


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--split", choices=["valid", "test"], default="valid")
    parser.add_argument("--steps", type=int, help="for each run; by default the size's own")
    # The spectral start sets distance biases, so it would favour the encodings that have them.
    parser.add_argument("--init", choices=STUDIES["init"], default="normal")
    parser.add_argument("--train-queries", type=int, help="of each positive shape")
    parser.add_argument("--queries", type=int, default=1000, help="of each shape, to evaluate on")
    parser.add_argument("--pretrain-epochs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    kg, queries = load(args.data, args.split, args.queries)
    mix = training_queries(kg, args.train_queries, seed=args.seed)
    config, settings = SIZES[args.size]
    settings = replace(settings, steps=args.steps or settings.steps)

    @cache
    def pretrained(name):
        if name == "checkpoint":
            return read_checkpoint(args.predictor, kg).to(args.device)
        torch.manual_seed(args.seed)
        rank = min(args.rank, 64) if name == "TuckER" else args.rank  # Its core is rank cubed.
        predictor = getattr(nn, name)(kg.num_nodes, kg.num_edge_types, rank).to(args.device)
        pretrain(predictor, kg, Pretraining(epochs=args.pretrain_epochs), seed=args.seed)
        return predictor

    def run(name, predictor, label_smoothing, **config):
        predictor = pretrained(predictor)
        torch.manual_seed(args.seed)
        model = nn.Query2Triple(predictor, **config)
        changed = replace(settings, label_smoothing=label_smoothing)
        history = train_q2t(model, mix, None, changed, seed=args.seed)
        report = evaluate(model, queries)
        rows = report.shapes.get("1p"), report.avg_p, report.avg_n
        cells = "".join(f"{100 * row['mrr']:>8.1f}" if row else f"{'-':>8}" for row in rows)
        print(f"{name:<26}{cells}{history.seconds:>9.0f}", flush=True)

    base = config | {
        "predictor": "checkpoint" if args.predictor else "ComplEx",
        "label_smoothing": settings.label_smoothing,
        "init": args.init,
    }
    print(f"{args.split} queries; {settings.steps} steps; {base}")
    print(f"{'variant':<26}{'1p':>8}{'avg_p':>8}{'avg_n':>8}{'seconds':>9}")
    run("base", **base)
    for study in args.studies:
        for value in STUDIES[study]:
            if value != base.get(study):
                run(f"{study}={value}", **base | {study: value})


if __name__ == "__main__":
    main()
