"""What ``pyg-cqa demo`` prints."""

from pyg_cqa.api.fitting import fit
from pyg_cqa.datasets.world import generate_world

_QUESTIONS = {
    "Where do Turing Award winners outside deep learning work?": (
        '?u where won(?p, "Turing Award") and not field(?p, "Deep Learning") and works_at(?p, ?u)'
    ),
    "Which geneticists live in Norland?": (
        "?p where field(?p, Genetics) and lives_in(?p, ?c) and city_in(?c, Norland)"
    ),
    "Who works on topology or number theory?": (
        '?p where field(?p, Topology) or field(?p, "Number Theory")'
    ),
}


def run_demo(seed: int) -> None:
    """Hide some facts of a generated world, fit the rest, and see what comes back."""
    world = generate_world(seed=seed)
    print(
        f"A generated world of {world.num_nodes} entities and "
        f"{len(world.triples('train+valid')):,} facts. {len(world.triples('test'))} more are "
        "hidden from the model.\n"
    )
    reasoner = fit(world, seed=seed)
    print(reasoner.evaluate(world, num_queries=200))
    for question, query in _QUESTIONS.items():
        new = reasoner.ask(query, k=3, new_only=True)
        print(f"\n{question}\n{query}\n\n{reasoner.ask(query, k=3)}")
        print(f"\nThe likeliest answers that the stored facts miss:\n{new}")
        print(f"\nWhy {new[0].explain()}")
