"""How names are written in query text, and how an error points into a text."""

import re

from pyg_cqa.errors import QueryError

KEYWORDS = ("where", "and", "or", "not")
ESCAPES = {'"': '"', "\\": "\\", "n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
CODE_POINT = r"\\u[0-9a-fA-F]{4}|\\U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}"

_LETTER_OF = {character: letter for letter, character in ESCAPES.items()}
_CONTEXT = 40


def write_name(name: str | int) -> str:
    """A name as query text, quoted if need be; an id is ``#`` and its number."""
    if not isinstance(name, str):
        return f"#{name}"
    if re.fullmatch(r"[\w/][\w/.:#-]*", name) and name.lower() not in KEYWORDS:
        return name
    return '"' + "".join(_escaped(c) if c in '"\\' else _visible(c) for c in name) + '"'


def error_at(text: str, position: int, message: str) -> QueryError:
    """An error that gives the line and column of ``position`` and shows the text around it."""
    start = text.rfind("\n", 0, position) + 1
    before = "".join(map(_visible, text[max(start, position - _CONTEXT) : position]))
    after = "".join(map(_visible, re.split("[\r\n]", text[position : position + _CONTEXT])[0]))
    line = text.count("\n", 0, position) + 1
    return QueryError(
        f"line {line}, column {position - start + 1}: {message}\n"
        f"  {before}{after}\n  {' ' * len(before)}^"
    )


def _visible(character: str) -> str:
    return character if character.isprintable() else _escaped(character)


def _escaped(character: str) -> str:
    if character in _LETTER_OF:
        return "\\" + _LETTER_OF[character]
    # Two surrogates in the short form would be read back as one character.
    code = ord(character)
    return f"\\u{code:04x}" if code < 0xD800 else f"\\U{code:08x}"
