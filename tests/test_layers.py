"""Imports between the library's packages run one way."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "pyg_cqa"
# Each may import only those before it.
ORDER = [
    *("errors", "text", "plotting", "progress", "distributed"),
    *("query", "kernels", "data", "transforms", "nn", "results", "reasoning"),
    *("metrics", "io", "training", "datasets", "loader", "api", "cli", "__main__"),
]
# KnowledgeGraph.read
EXCEPTIONS = {("data/knowledge_graph.py", "io")}


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path}, line {node.lineno}: write the import in full"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("pyg_cqa."))


def test_imports_run_one_way():
    backward = set()
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        name = path.relative_to(PACKAGE)
        layer = name.parts[0].removesuffix(".py")
        assert layer in ORDER, f"give {layer} a place in ORDER"
        allowed = ORDER[: ORDER.index(layer) + 1]
        backward |= {(name.as_posix(), to) for to in imported_layers(path) if to not in allowed}
    assert backward == EXCEPTIONS
