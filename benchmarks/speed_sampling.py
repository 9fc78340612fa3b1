"""Drawing queries with their answers, beside a sampler over Python sets."""

import random
from collections import defaultdict

from common import Comparison, measure, timed

from pyg_cqa import sample_queries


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


def sampling(case, count=2000):
    kg, graphs = case.kg, []
    random.seed(0)
    for facts in "train+valid", "train+valid+test":
        graphs.append(graph := defaultdict(lambda: defaultdict(set)))
        (head, tail), edge_type = kg.edges(facts)
        for h, r, t in zip(head.tolist(), edge_type.tolist(), tail.tolist(), strict=True):
            graph[h][r].add(t)
    for hops in 2, 3:
        shape = f"{hops}p"
        found = sample_queries(kg, "test", shape, count).num_queries
        ours = measure(lambda shape=shape, found=found: sample_queries(kg, "test", shape, found))
        plain = timed(plain_sampler, graphs, hops, found)[1]
        job = f"sampling {shape} test queries"
        yield Comparison(job, {"ours": ours}, {"Python sets": plain}, note=f"{found:,} queries")
