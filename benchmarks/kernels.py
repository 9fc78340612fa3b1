"""Building CKGC's tensor, projecting through it, and sampling queries, beside baselines."""

import random
from collections import defaultdict

import torch
from common import parser, seconds, show

from pyg_cqa import CQAError, KnowledgeGraph, sample_queries
from pyg_cqa.io import read_checkpoint
from pyg_cqa.kernels import BACKENDS, max_product
from pyg_cqa.kernels.projection import find_backend
from pyg_cqa.nn import CKGCCalibrator
from pyg_cqa.reasoning import FuzzyModel, FuzzySettings


def plain_matrix(rows, relation):
    """One relation's dense matrix, by softmax and mask."""
    predictor, heads = rows.predictor, torch.arange(rows.num_nodes, device=rows.device)
    scores = (
        predictor.tail_query(predictor.entity, predictor.relation[relation]) @ predictor.tails.T
    )
    count = rows.calibrator.graph_on(rows.device).count(heads, torch.full_like(heads, relation))
    matrix = (scores.softmax(dim=1) * count.clamp(min=0.1)[:, None]).clamp(max=1)
    return matrix * (matrix > rows.settings.threshold)


def building(rows, relations):
    n = rows.num_nodes
    keys = [r * n + torch.arange(n, device=rows.device) for r in relations]

    def matmul():
        for key in torch.cat(keys).split(1024):
            rows.predictor(key % n, key // n)

    jobs = {
        "plain dense softmax and mask": lambda: [
            plain_matrix(rows, r).to_sparse() for r in relations
        ],
        "ours": lambda: [list(rows.build(key)) for key in keys],
        "the bare matmul": matmul,
    }
    next(rows.build(keys[0][:64]))
    times = {name: seconds(job, 1, warm_up=False) / len(relations) for name, job in jobs.items()}
    show("Scores to sparse rows, per relation", times, "s")


def dense_blocks(matrix, x):
    """The published projection: the members' rows made dense, a block at a time."""
    out = torch.zeros_like(x)
    for members in x.nonzero()[:, 0].split(1500):
        block = matrix.index_select(0, members).to_dense() * x[members, None]
        out = torch.maximum(out, block.amax(dim=0))
    return out


def projection(rows, relation, batch=64):
    n = rows.num_nodes
    matrix = plain_matrix(rows, relation).to_sparse()
    by_tail = matrix.T.coalesce().to_sparse_csr()
    *_, ours = rows.sparse(relation * n + torch.arange(n, device=rows.device))
    relations = torch.full((batch,), relation, device=rows.device)
    for density in 1.0, 0.01:
        x = (torch.rand(batch, n) * (torch.rand(batch, n) < density)).to(rows.device)
        expected = dense_blocks(matrix, x[0])
        times = {"dense blocks": seconds(lambda x=x: dense_blocks(matrix, x[0]))}
        if x.is_cpu:
            spmm = seconds(lambda x=x: torch.sparse.mm(by_tail, x.T.contiguous(), "amax"), 9)
            times[f"torch.sparse.mm, batch of {batch}"] = spmm / batch
        for backend in filter(lambda name: works(name, rows.device), BACKENDS):
            for size in batch, 1:

                def job(x=x, backend=backend, size=size):
                    return max_product(x[:size], relations[:size], ours, backend=backend)

                torch.testing.assert_close(job()[0], expected, atol=1e-4, rtol=1e-3)
                times[f"{backend}, batch of {size}"] = seconds(job, 9) / size
        show(f"One projection, {density:.0%} members, {ours.num_entries:,} entries", times)


def works(backend, device):
    try:
        return bool(find_backend(backend, device))
    except CQAError:
        return False


def plain_sampler(graphs, hops, count):
    """Test paths with their easy and hard answers, over Python sets."""
    full = graphs[1]
    entities, found = list(full), {}
    while len(found) < count:
        entity, path = random.choice(entities), []
        for _ in range(hops):
            path.insert(0, random.choice(list(full[entity])) ^ 1)
            entity = random.choice(list(full[entity][path[0] ^ 1]))
        answers = []
        for graph in graphs:
            members = {entity}
            for step in path:
                members = set().union(*(graph[m].get(step, ()) for m in members if m in graph))
            answers.append(members)
        if 0 < len(answers[1] - answers[0]) <= 100:
            found[entity, *path] = answers


def sampling(kg, count=2000):
    graphs = []
    for facts in "train+valid", "train+valid+test":
        graphs.append(graph := defaultdict(lambda: defaultdict(set)))
        (head, tail), edge_type = kg.edges(facts)
        for h, r, t in zip(head.tolist(), edge_type.tolist(), tail.tolist(), strict=True):
            graph[h][r].add(t)
    for hops in 2, 3:
        times = {
            "Python sets": seconds(lambda hops=hops: plain_sampler(graphs, hops, count), 1, False),
            "ours": seconds(lambda hops=hops: sample_queries(kg, "test", [f"{hops}p"], count)),
        }
        show(f"Sampling {count:,} {hops}p test queries with their answers", times)


@torch.no_grad()
def main():
    arguments = parser(__doc__)
    arguments.add_argument("--threshold", type=float, default=5e-5)
    args = arguments.parse_args()
    random.seed(0)
    torch.manual_seed(0)
    kg = KnowledgeGraph.read(args.data)
    calibrator = CKGCCalibrator(kg.adjacency(), kg.num_edge_types, adapt=False)
    predictor = read_checkpoint(args.predictor, kg)
    model = FuzzyModel(predictor, calibrator, kg, "none", FuzzySettings(args.threshold))
    rows, relations = model.to(args.device).rows, random.sample(range(kg.num_edge_types), 3)
    building(rows, relations)
    # Of those relations, the one of median size.
    heads = torch.arange(0, kg.num_nodes, 50, device=rows.device)
    relations.sort(key=lambda r: sum(b.num_entries for b in rows.build(r * kg.num_nodes + heads)))
    projection(rows, relations[1])
    sampling(kg)


if __name__ == "__main__":
    main()
