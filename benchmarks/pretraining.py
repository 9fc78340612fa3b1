"""Pretraining ComplEx to a validation MRR, beside the plain float32 eager recipe.

The plain recipe runs for --epochs. Ours then runs until it is at least as good. With --steps, only
an epoch's time is compared, and the plain one is scaled up from that many steps.
"""

import time
from dataclasses import replace

import torch
from common import parser, seconds, show
from torch.nn.functional import cross_entropy

from pyg_cqa import KnowledgeGraph
from pyg_cqa.metrics.link_prediction import link_validator
from pyg_cqa.nn import ComplEx
from pyg_cqa.training import Pretraining, pretrain


def plain_epoch(model, optimizer, triples, settings, steps=None):
    """One softmax per triple, in batches of 1,000."""
    for batch in triples[torch.randperm(len(triples))].split(1000)[:steps]:
        h, r, t = model.entity[batch[:, 0]], model.relation[batch[:, 1]], model.entity[batch[:, 2]]
        loss = cross_entropy(model.tail_query(h, r) @ model.entity.T, batch[:, 2])
        relations = model.relation_query(h, t) @ model.relation.T
        loss = loss + settings.relation_weight * cross_entropy(relations, batch[:, 1])
        moduli = torch.cat([h, r, t]).unflatten(1, (2, -1)).square().sum(dim=1)
        loss = loss + settings.n3_weight * moduli.pow(1.5).sum() / len(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def main():
    arguments = parser(__doc__, predictor=False)
    arguments.add_argument("--rank", type=int, default=256)
    arguments.add_argument("--epochs", type=int, default=1)
    arguments.add_argument("--steps", type=int)
    arguments.add_argument("--relation-weight", type=float, default=4.0)
    args = arguments.parse_args()
    kg = KnowledgeGraph.read(args.data)
    settings = Pretraining(args.epochs + 1, relation_weight=args.relation_weight)
    (head, tail), edge_type = kg.edges("train")
    triples = torch.stack([head, edge_type, tail], dim=1).to(args.device)

    def new_model():
        torch.manual_seed(0)
        return ComplEx(kg.num_nodes, kg.num_edge_types, args.rank).to(args.device)

    model = new_model()
    optimizer = torch.optim.Adagrad(model.parameters(), lr=settings.learning_rate)
    pretrain(new_model(), kg, settings, time_limit=0)  # Compiles the kernels.
    if args.steps:
        sample = seconds(
            lambda: plain_epoch(model, optimizer, triples, settings, args.steps), 1, False
        )
        ours = pretrain(new_model(), kg, replace(settings, epochs=1)).seconds
        show("One epoch", {"plain": sample * len(triples) / 1000 / args.steps, "ours": ours}, "s")
        return
    start = time.perf_counter()
    for _ in range(args.epochs):
        plain_epoch(model, optimizer, triples, settings)
    goal = link_validator(model, kg)()["mrr"]
    plain = time.perf_counter() - start

    history = pretrain(new_model(), kg, settings)
    epoch = history.seconds / len(history.scores)
    print(f"plain reaches {goal:.4f}; ours, by epoch: {[round(s, 4) for s in history.scores]}")
    show("One epoch, with validation", {"plain": plain / args.epochs, "ours": epoch}, "s")
    needed = next((i + 1 for i, score in enumerate(history.scores) if score >= goal), None)
    if needed is None:
        print("ours did not reach that MRR with one epoch more")
    else:
        show("To the same validation MRR", {"plain": plain, "ours": needed * epoch}, "s")


if __name__ == "__main__":
    main()
