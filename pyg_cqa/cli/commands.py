"""The commands: thin shells over the library, which is imported only when one of them runs."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import pyg_cqa as cqa
from pyg_cqa.progress import is_first_process

if TYPE_CHECKING:
    from pyg_cqa.reasoning.fuzzy_model import FuzzyModel

logger = logging.getLogger("pyg_cqa")
app = typer.Typer(
    help="Answer logical queries over knowledge graphs with missing facts.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Data = Annotated[Path, Argument(help="A triples file, a folder of splits, or a BetaE folder.")]
Model = Annotated[Path, Argument(help="A model folder.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Seed = Annotated[int, Option(min=0, max=2**62, help="The same seed gives the same result.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. By default CUDA if present.")]
Columns = Annotated[
    str | None, Option(help="The head, relation and tail columns, by name or position: 0,2,1.")
]
Separator = Annotated[str | None, Option(help="The character between cells, or 'tab'.")]
Shapes = Annotated[str | None, Option(help="Such as 2p,3in. By default the 14 benchmark shapes.")]


@app.command()
def demo(seed: Seed = 0) -> None:
    """Fit a small generated world, then print the benchmark table and some answers."""
    from pyg_cqa.cli.demo import run_demo

    run_demo(seed)


@app.command()
def info(
    data: Data, as_json: Json = False, columns: Columns = None, separator: Separator = None
) -> None:
    """Count a graph's entities, relations, triples, queries and answers."""
    from pyg_cqa.cli.info import count, format_counts

    counts = count(_read(data, columns, separator), data)
    print(json.dumps(counts) if as_json else format_counts(counts))


@app.command()
def fit(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="The model folder to write.")],
    method: Annotated[str, Option(help="posterior, ckgc or q2t.")] = "posterior",
    preset: Annotated[str, Option(help="quick, or the paper's settings: paper.")] = "quick",
    predictor: Annotated[Path | None, Option(help="A kbc-style checkpoint to use.")] = None,
    family: Annotated[str, Option(help="ComplEx, DistMult, CP, SimplE or TuckER.")] = "ComplEx",
    rank: Annotated[int | None, Option(help="The link predictor's rank.")] = None,
    threshold: Annotated[float | None, Option(help="Cut predicted links up to this.")] = None,
    adapt: Annotated[bool, Option(help="CKGC's step 3.")] = True,
    alpha: Annotated[float | None, Option(help="CKGC's count for a row with no fact.")] = None,
    logic: Annotated[str | None, Option(help="product, goedel or lukasiewicz.")] = None,
    time_limit: Annotated[float | None, Option(help="Seconds to stop training at.")] = None,
    seed: Seed = 0,
    device: Device = None,
    columns: Columns = None,
    separator: Separator = None,
    labels: Annotated[Path | None, Option(help="A file of names and display labels.")] = None,
) -> None:
    """Train a model on a graph, and save it. If it is stopped, the same command resumes."""
    from pyg_cqa.api.benchmark import Opened
    from pyg_cqa.distributed import on_first
    from pyg_cqa.io.model_folder import require_writable
    from pyg_cqa.training.checkpoints import remove_checkpoints

    checkpoints = Path(f"{output.expanduser().resolve()}.checkpoints")
    with cqa.together():
        on_first(lambda: require_writable(output.expanduser()))
        reasoner = cqa.fit(
            Opened(_read(data, columns, separator, labels), data.expanduser()),
            method.lower(),
            preset=preset.lower(),
            predictor=predictor,
            family=family,
            rank=rank,
            threshold=threshold,
            adapt=adapt,
            alpha=alpha,
            logic=logic,
            time_limit=time_limit,
            seed=seed,
            device=device,
            checkpoints=checkpoints,
        )
        reasoner.save(output)
        on_first(lambda: remove_checkpoints(checkpoints))
    logger.info("Saved the model in %s", output)


@app.command()
def evaluate(
    model: Model,
    data: Data,
    split: Annotated[str, Option(help="valid or test.")] = "test",
    facts: Annotated[str | None, Option(help="Known: none, train or train+valid.")] = None,
    ties: Annotated[str, Option(help="pessimistic, mean or optimistic.")] = "pessimistic",
    shapes: Shapes = None,
    n: Annotated[int | None, Option("-n", help="At most this many queries a shape.")] = None,
    as_json: Json = False,
    memory: Annotated[float | None, Option(min=0, max=1e6, help="GiB for cached rows.")] = None,
    min_source: Annotated[
        float | None, Option(help="Members this weak follow known facts only: faster, less exact.")
    ] = None,
    backend: Annotated[str | None, Option(help="numba, triton or torch_sparse.")] = None,
    device: Device = None,
    columns: Columns = None,
    separator: Separator = None,
) -> None:
    """Print filtered MRR and Hits@k by query shape."""
    from pyg_cqa.api.benchmark import Opened

    with cqa.together():
        reasoner = cqa.load(model, device)
        if memory is not None:
            _fuzzy(reasoner, "--memory").configure(memory_budget=int(memory * 2**30))
        if min_source is not None:
            _fuzzy(reasoner, "--min-source").configure(min_source=min_source)
        if backend is not None:
            _fuzzy(reasoner, "--backend").configure(backend=backend)
        source = Opened(_read(data, columns, separator), data.expanduser())
        report = reasoner.evaluate(
            source, split, facts=facts, ties=ties, shapes=_shapes(shapes), num_queries=n
        )
    if is_first_process():
        print(json.dumps(report.to_dict()) if as_json else report)


@app.command()
def ask(
    model: Model,
    query: Annotated[str, Argument(help="Such as '?x where knows(ana, ?x)', or SPARQL.")],
    k: Annotated[int | None, Option("-k", help="How many answers. By default 10.")] = None,
    new_only: Annotated[bool, Option("--new-only", help="Hide the known answers.")] = False,
    explain: Annotated[bool, Option("--explain", help="Show the links behind each.")] = False,
    candidate: Annotated[
        list[str] | None, Option(help="Rank only this entity, answer or not. Repeat for more.")
    ] = None,
    as_json: Json = False,
    device: Device = None,
) -> None:
    """Print the best answers to a query."""
    cqa.parse(query)  # A syntax error need not wait for the model.
    answers = cqa.load(model, device).ask(query, k, new_only=new_only, candidates=candidate or None)
    explanations = [answer.explain() for answer in answers] if explain else []
    if not as_json:
        print(answers, *explanations, sep="\n\n")
        return
    rows = [answer.to_dict() for answer in answers]
    for row, explanation in zip(rows, explanations, strict=False):
        row["explanation"] = explanation.to_dict()
    print(json.dumps(rows))


@app.command()
def sample(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="The new BetaE folder.")],
    shapes: Shapes = None,
    n: Annotated[int, Option("-n", min=1, help="Queries per shape and split.")] = 1000,
    max_hard: Annotated[int, Option(min=1, help="The most hard answers of a query.")] = 100,
    seed: Seed = 0,
    columns: Columns = None,
    separator: Separator = None,
) -> None:
    """Draw queries with their answers, and write a BetaE folder."""
    from pyg_cqa.io.betae_writer import require_unused, write_betae
    from pyg_cqa.query.betae import betae_structure

    wanted = [cqa.query.Shape.of(name) for name in _shapes(shapes) or cqa.query.BENCHMARK_SHAPES]
    for shape in wanted:
        try:
            betae_structure(shape)
        except cqa.QueryError:
            raise cqa.QueryError(
                f"a BetaE folder holds only trees that end in anchors, and {shape.name} is "
                f"not one; `pyg-cqa evaluate --shapes {shape.name}` draws such queries itself"
            ) from None
    require_unused(output)
    kg = _read(data, columns, separator)
    for split in "test", "valid":
        if len(kg.splits[split]) == 0:
            kg = kg.hold_out(into=split, seed=seed)
            logger.info("Held out %d facts as the %s split", len(kg.splits[split]), split)
    queries = {}
    for split in kg.splits:
        queries[split] = drawn = cqa.sample_queries(
            kg, split, wanted, n, max_hard=max_hard, seed=seed
        )
        counts = {shape.name: len(drawn.get(shape.name, ())) for shape in wanted}
        print(f"{split}: " + ", ".join(f"{count} {name}" for name, count in counts.items()))
        if short := [name for name, count in counts.items() if count < n and name != "1p"]:
            logger.info("The %s split gave fewer than %d of %s", split, n, ", ".join(short))
    write_betae(output, kg, queries)


def _read(
    path: Path, columns: str | None, separator: str | None, labels: Path | None = None
) -> "cqa.KnowledgeGraph":
    names = None if columns is None else [name.strip() for name in columns.split(",")]
    chosen = None if names is None else [int(c) if c.isdecimal() else c for c in names]
    return cqa.KnowledgeGraph.read(path, columns=chosen, separator=separator, labels=labels)


def _shapes(text: str | None) -> list[str] | None:
    """Split at the commas that are not inside a spelled shape."""
    if text is None:
        return None
    names: list[str] = []
    for part in text.split(","):
        if names and names[-1].count("(") > names[-1].count(")"):
            names[-1] += "," + part
        else:
            names.append(part)
    return names


def _fuzzy(reasoner: "cqa.Reasoner", option: str) -> "FuzzyModel":
    if not isinstance(reasoner.model, cqa.reasoning.FuzzyModel):
        raise cqa.CQAError(f"{option} is for the posterior and ckgc methods, not {reasoner.method}")
    return reasoner.model
