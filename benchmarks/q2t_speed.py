"""Query2Triple's training step and inference, beside a plain padded float32 version.

The plain version has torch.nn's transformer layers and gathers its negatives' embeddings. Its
batches are built before the clock starts, and it too skips the encoder for one-hop branches.
"""

import statistics
import time

import torch
from q2t_common import SIZES, argument_parser, load
from torch import nn
from torch_geometric.utils import to_dense_batch

from pyg_cqa.data import NodeType
from pyg_cqa.data.query_batch import QueryBatcher
from pyg_cqa.data.query_structure import NUM_VIRTUAL_CODES, VIRTUAL, augment
from pyg_cqa.io import read_checkpoint
from pyg_cqa.nn import ComplEx, Query2Triple
from pyg_cqa.training import training_queries
from pyg_cqa.training.q2t import Q2TObjective


class Plain(nn.Module):
    def __init__(self, predictor, hidden_channels, num_layers, heads, dropout):
        super().__init__()
        self.predictor, width = predictor.requires_grad_(False), predictor.entity.size(1)
        self.tokens = nn.Embedding(len(NodeType), width)
        self.lin_in = nn.Linear(width, hidden_channels)
        self.lin_negation = nn.Linear(hidden_channels, hidden_channels)
        self.norm = nn.Sequential(nn.LayerNorm(hidden_channels), nn.Dropout(dropout))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                hidden_channels, heads, hidden_channels, dropout, "gelu", batch_first=True
            )
            for _ in range(num_layers)
        )
        self.biases = nn.ModuleList(nn.Embedding(32, heads) for _ in range(num_layers))
        self.lin_head = nn.Linear(hidden_channels, width)
        self.lin_relation = nn.Linear(hidden_channels, predictor.relation.size(1))

    def forward(self, kind, ids, negated, code, real):
        is_entity, is_relation = kind == NodeType.ENTITY, kind == NodeType.RELATION
        x = self.tokens(kind)
        x[is_entity] = self.predictor.entity[ids[is_entity]]
        x[is_relation] = self.predictor.relation[ids[is_relation]]
        x = self.lin_in(x)
        x[negated] = self.lin_negation(x[negated])
        x = self.norm(x)
        for layer, bias in zip(self.layers, self.biases, strict=True):
            mask = bias(code).permute(0, 3, 1, 2).masked_fill(~real[:, None, None], -1e9)
            x = layer(x, mask.flatten(0, 1))
        g_h, g_r = x[kind == NodeType.VIRTUAL_HEAD], x[kind == NodeType.VIRTUAL_RELATION]
        return self.lin_head(g_h), self.lin_relation(g_r)


def padded(batch):
    kind, real = to_dense_batch(batch.node_type, batch.branch, NodeType.VARIABLE.value)
    ids, negated = (to_dense_batch(v, batch.branch)[0] for v in (batch.node_id, batch.negated))
    code = kind.new_zeros(*kind.shape, kind.size(1))
    hops = batch.distance.clamp(-10, 10) + 10 + NUM_VIRTUAL_CODES
    virtual = batch.distance >= VIRTUAL
    code[real[:, :, None] & real[:, None]] = torch.where(virtual, batch.distance - VIRTUAL, hops)
    return kind, ids, negated, code, real


def training_steps(model, plain, queries, settings):
    objective = Q2TObjective(model.train(), queries, settings)
    optimizer, batches, device = objective.optimizer(), objective.batches(), objective.device
    index, answers = next(batches)
    inputs = padded(objective.batcher(objective.which[index], objective.ids[index]).to(device))
    plain_optimizer = torch.optim.AdamW(plain.train().parameters(), settings.learning_rate)

    def ours():
        objective.backward(*next(batches))
        optimizer.step()

    def theirs():
        negatives = torch.randint(model.num_nodes, (len(index), settings.num_negatives))
        tails = plain.predictor.tails[torch.cat([answers[:, :1], negatives], dim=1).to(device)]
        query = plain.predictor.tail_query(*plain(*inputs))
        logits = torch.bmm(tails, query[:, :, None])[:, :, 0]
        target = torch.zeros(len(index), dtype=torch.long, device=device)
        loss = nn.functional.cross_entropy(logits, target, label_smoothing=settings.label_smoothing)
        plain_optimizer.zero_grad()
        loss.backward()
        plain_optimizer.step()

    return theirs, ours


def inference(model, plain, queries):
    model.eval(), plain.eval()
    predictor, device, work = plain.predictor, model.tokens.device, []
    for table in queries.values():
        for ids in table.ids.split(model.batch_size):
            batch = QueryBatcher([table.shape], augment)(ids.new_zeros(len(ids)), ids)
            work.append((table.shape, ids, padded(batch.to(device))))

    @torch.no_grad()
    def ours():
        for shape, ids, _ in work:
            model.score(shape, ids)

    @torch.no_grad()
    def theirs():
        for shape, ids, inputs in work:
            if shape.name in ("1p", "2u"):
                head, relation = ids.to(device).view(-1, 2).T
                triple = predictor.entity[head], predictor.relation[relation]
            else:
                triple = plain(*inputs)
            scores = predictor.tail_query(*triple) @ predictor.tails.T
            if len(scores) > len(ids):
                scores.unflatten(0, (len(ids), -1)).amax(dim=1)

    @torch.no_grad()
    def floor():
        for _, _, (kind, *_) in work:
            first = torch.zeros(len(kind), dtype=torch.long, device=device)
            predictor(first, first)

    return theirs, ours, floor


def compare(name, functions, args):
    """Time the two in turn, so that a drifting machine treats both alike."""
    clock = time.process_time if args.cpu_time else time.perf_counter
    times = [], []
    for _ in range(1 + args.repeats):
        for function, taken in zip(functions, times, strict=True):
            start = clock()
            function()
            if args.device.startswith("cuda"):
                torch.cuda.synchronize()
            taken.append(clock() - start)
    plain, ours = (1000 * statistics.median(taken[1:]) for taken in times)
    print(f"{name:<32}{plain:>10.1f}{ours:>10.1f}{plain / ours:>8.1f}x", flush=True)


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--dropout", type=float, default=0.1)
    parser.add_argument("--queries", type=int, default=512, help="of each shape, for inference")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    args = parser.parse_args()
    torch.backends.mha.set_fastpath_enabled(False)  # It would read the biases as a boolean mask.
    kg, queries = load(args.data, "valid", args.queries)
    if args.predictor:
        predictor = read_checkpoint(args.predictor, kg).to(args.device)
    else:
        predictor = ComplEx(kg.num_nodes, kg.num_edge_types, args.rank).to(args.device)
        for table in predictor.parameters():
            nn.init.normal_(table, std=0.3)
    config, settings = SIZES[args.size]
    model = Query2Triple(predictor, **config, dropout=args.dropout)
    plain = Plain(predictor, **config, dropout=args.dropout).to(args.device)
    mix = training_queries(kg, 5000).subsample(5000)

    print(f"{args.size} model, {args.device}, {torch.get_num_threads()} threads")
    print(f"{'job':<32}{'plain ms':>10}{'ours ms':>10}{'ratio':>9}")
    steps = training_steps(model, plain, mix, settings)
    compare(f"training step, batch {settings.batch_size}", steps, args)
    theirs, ours, floor = inference(model, plain, queries)
    compare(f"scoring {queries.num_queries} queries", (theirs, ours), args)
    # No encoder, however fast, can beat this ratio.
    compare("  the link predictor's part", (theirs, floor), args)


if __name__ == "__main__":
    main()
