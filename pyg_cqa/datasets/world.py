"""A generated world of researchers, for demos and tests."""

import random
from itertools import product

from pyg_cqa.data.knowledge_graph import KnowledgeGraph
from pyg_cqa.errors import DataError

_AWARD_OF_FIELD = {
    "Deep Learning": "Turing Award",
    "Databases": "Turing Award",
    "Cryptography": "Turing Award",
    "Topology": "Abel Prize",
    "Number Theory": "Abel Prize",
    "Genetics": "Lasker Award",
    "Immunology": "Lasker Award",
    "Astrophysics": "Kavli Prize",
    "Neuroscience": "Kavli Prize",
    "Ecology": "Tyler Prize",
}
_CITIES_OF_COUNTRY = {
    "Norland": ["Port Velm", "Askerby", "Holmvik"],
    "Estrava": ["Brelmar", "Castavo", "Lunara"],
    "Kestria": ["Dunmere", "Oakhollow", "Wrenford"],
    "Tamuria": ["Zahrin", "Kolvat", "Merash"],
}
_FIRST_NAMES = (
    "Ada Bo Cyra Dev Eli Farah Gus Hana Ivo Jun Kira Leo Mina Nils Omar Pia Quinn Rosa Sami Tess "
    "Uma Vik Wen Xia Yuri Zoe Anil Bea Cleo Dara"
)
_LAST_NAMES = (
    "Arvel Brandis Corvin Dalmar Elwick Fenro Galdin Horvel Iskar Jorund Kelmar Lindro Morvan "
    "Norrel Ostrin Pellan Quill Rendal Sorvik Tamrin Ulvar Vesper Wyndal Yarrel Zorin"
)
_LAB_SIZE = 8


def generate_world(num_people: int = 400, seed: int = 0) -> KnowledgeGraph:
    """Invented people in labs, with fields, awards, universities, cities and countries.

    A lab has one field and one university, and its members mostly share them, work with each
    other and live nearby. Awards go by field. So a hidden fact can usually be inferred. The valid
    and the test split each have 6% of the facts.
    """
    rng = random.Random(seed)
    names = [" ".join(pair) for pair in product(_FIRST_NAMES.split(), _LAST_NAMES.split())]
    if not _LAB_SIZE <= num_people <= len(names):
        raise DataError(f"the world holds {_LAB_SIZE} to {len(names)} people, not {num_people}")
    people, fields = rng.sample(names, num_people), list(_AWARD_OF_FIELD)
    country_of = {city: land for land, cities in _CITIES_OF_COUNTRY.items() for city in cities}
    city_of = {f"{city} {kind}": city for city in country_of for kind in ("University", "Tech")}
    universities = list(city_of)
    facts = [(city, "city_in", country) for city, country in country_of.items()]
    facts += [(university, "located_in", city) for university, city in city_of.items()]
    facts += [(award, "awarded_for", field) for field, award in _AWARD_OF_FIELD.items()]

    def mostly(usual: str, others: list[str], share: float) -> str:
        return usual if rng.random() < share else rng.choice(others)

    for number, start in enumerate(range(0, num_people, _LAB_SIZE)):
        lab = people[start : start + _LAB_SIZE]
        subject, home = fields[number % len(fields)], rng.choice(universities)
        for person in lab:
            field, university = mostly(subject, fields, 0.92), mostly(home, universities, 0.92)
            city = mostly(city_of[university], list(country_of), 0.9)
            birthplace = mostly(city, list(country_of), 0.4)
            facts += [
                (person, "field", field),
                (person, "works_at", university),
                (person, "lives_in", city),
                (person, "born_in", birthplace),
                (person, "citizen_of", country_of[birthplace]),
            ]
            if person != lab[0]:
                facts.append((lab[0], "advises", person))
            if rng.random() < (0.9 if person == lab[0] else 0.03):
                facts.append((person, "won", _AWARD_OF_FIELD[field]))
            for colleague in {mostly(rng.choice(lab), people, 0.92) for _ in range(3)} - {person}:
                facts += [(person, "works_with", colleague), (colleague, "works_with", person)]
    kg = KnowledgeGraph.from_triples(facts)
    return kg.hold_out(0.06, into="test", seed=seed).hold_out(0.06 / 0.94, seed=seed + 1)
