"""The API reference is complete and current."""

import ast
import inspect
import re
import runpy
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PUBLIC = [
    (".".join(stub.parent.relative_to(ROOT).parts), alias.name)
    for stub in sorted((ROOT / "pyg_cqa").rglob("__init__.pyi"))
    for statement in ast.parse(stub.read_text()).body
    for alias in statement.names
]


@pytest.fixture(scope="module")
def page():
    return runpy.run_path(str(ROOT / "docs/build_api.py"))["render"]()


def test_the_committed_page_is_current(page):
    assert (ROOT / "docs/api.md").read_text(encoding="utf-8") == page, "run `make docs`"


def test_every_public_name_has_a_heading_and_every_link_a_target(page):
    headings = re.findall(r"^###? (.*)", page, re.M)
    assert {heading.split()[-1] for heading in headings} == {"pyg_cqa", *map(".".join, PUBLIC)}
    anchors = {heading.replace(".", "").replace(" ", "-").lower() for heading in headings}
    assert len(anchors) == len(headings)
    assert set(re.findall(r"\]\(#([\w-]+)\)", page)) <= anchors


def test_every_public_class_function_and_package_has_its_own_docstring():
    for package, name in PUBLIC:
        value = getattr(import_module(package), name)
        if callable(value) or inspect.ismodule(value):
            # A dataclass without a docstring is given its signature as one.
            assert value.__doc__ and not value.__doc__.startswith(f"{name}("), (package, name)


def test_nothing_on_the_page_is_worded_by_python_or_left_as_restructured_text(page):
    by_python = (
        r"0x[0-9a-f]{6}|<class|<factory>|typing\.|Optional\[|\) ->|Initialize self|Alias for"
    )
    assert not re.findall(rf"{by_python}|:(?:class|func|meth|attr|math):|```python", page)
