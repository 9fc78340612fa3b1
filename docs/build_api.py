"""Writes api.md from the docstrings of the public names. Run it with ``make docs``."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from enum import Enum
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import pyg_cqa

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """\
# API reference

`make docs` builds this page from the docstrings. A class lists what it adds to its base; types
are in the source.
"""
_SECTION = re.compile(r"^(Args|Attributes|Returns|Raises|Shapes|Example):\n((?: .*\n|\n)+)", re.M)
_FORMULA = re.compile(r"^\.\. math::(.*\n(?: .*\n)*)", re.M)


def render() -> str:
    """The whole page."""
    packages = [pyg_cqa, *(v for _, v in _exports(pyg_cqa) if inspect.ismodule(v))]
    rows = (f"| {_link(p.__name__, 'package-')} | {p.__doc__} |" for p in packages)
    blocks = [INTRODUCTION, "\n".join(["| package | holds |", "|---|---|", *rows])]
    homes: dict[int, str] = {}
    for package in reversed(packages):  # The shortest path wins.
        homes |= {id(value): f"{package.__name__}.{name}" for name, value in _exports(package)}
    for package in packages:
        blocks.append(f"## Package {package.__name__}")
        for name, value in _exports(package):
            if not inspect.ismodule(value):
                blocks += _entry(f"{package.__name__}.{name}", value, homes)
    return "\n\n".join(filter(None, map(str.strip, blocks))) + "\n"


def _exports(package: ModuleType) -> list[tuple[str, Any]]:
    return [(name, getattr(package, name)) for name in sorted(package.__all__, key=str.lower)]


def _link(path: str, prefix: str = "") -> str:
    return f"[`{path}`](#{prefix}{path.replace('.', '').lower()})"


def _entry(path: str, value: Any, homes: dict[int, str]) -> Iterator[str]:
    yield f"### {path}"
    if homes[id(value)] != path:
        yield f"The same as {_link(homes[id(value)])}."
    elif inspect.isclass(value):
        yield from _class(value, homes)
    elif callable(value):
        yield f"`{value.__name__}{_signature(value)}`"
        yield _markdown(value.__doc__)
    else:
        yield f"`{value!r}`"


def _class(kind: type, homes: dict[int, str]) -> Iterator[str]:
    # Other libraries' docstrings and signatures change with their versions.
    ours = [base for base in kind.__mro__ if base.__module__.startswith("pyg_cqa.")]
    constructor = next((vars(base)["__init__"] for base in ours if "__init__" in vars(base)), None)
    parent = next((homes[id(base)] for base in ours[1:] if id(base) in homes), None)
    if issubclass(kind, Enum):
        head = ", ".join(f"`{member.name}`" for member in kind)
    elif issubclass(kind, tuple):
        head = f"`class {kind.__name__}{_signature(kind)}`"
    else:
        head = f"`class {kind.__name__}{_signature(constructor) if constructor else ''}`"
    yield f"{head}, extends {_link(parent)}" if parent else head
    yield _markdown(kind.__doc__ or "")
    if constructor:
        yield _markdown(constructor.__doc__ or "")
    for name, member in vars(kind).items():
        if name.startswith("_"):
            continue
        if isinstance(member, property | cached_property):
            call = ""
        elif inspect.isfunction(member) or isinstance(member, staticmethod | classmethod):
            call = _signature(getattr(kind, name))
        else:
            continue
        if member.__doc__:
            yield f"**`.{name}{call}`** {_markdown(member.__doc__)}"


def _signature(function: Any) -> str:
    """Parameters and defaults. Annotations print differently in each version of Python."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self" and not parameter.name.startswith("_")
    ]
    return re.sub(r"=<[^<>]*>", "=...", str(inspect.Signature(parameters)))


def _markdown(docstring: str) -> str:
    text = inspect.cleandoc(docstring) + "\n"
    text = _FORMULA.sub(_formula, text)
    text = re.sub(r":math:`([^`]+)`", r"$`\1`$", text)
    text = re.sub(r":(?:attr|class|data|func|meth|mod):`(?:~[\w.]*\.)?([^`]+)`", r"`\1`", text)
    return _SECTION.sub(_section, text.replace("``", "`")).replace("~~~", "```").strip()


def _formula(match: re.Match[str]) -> str:
    body = "\n".join(line.strip() for line in match[1].strip().splitlines())
    if "&" in body:
        body = f"\\begin{{aligned}}\n{body}\n\\end{{aligned}}"
    return f"~~~math\n{body}\n~~~\n"


def _section(match: re.Match[str]) -> str:
    title, body = match[1], textwrap.dedent(match[2]).strip()
    if title == "Example":
        return f"~~~pycon\n{body}\n~~~\n\n"
    if title == "Returns":
        return f"{title}: {body}\n\n"
    items = re.sub(r"^([\w*, ]+):", r"- `\1`:", re.sub(r"\n +", " ", body), flags=re.M)
    return f"{items}\n\n" if title == "Args" else f"{title}:\n\n{items}\n\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
