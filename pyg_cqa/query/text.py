"""Reads query text, ``?x where FORMULA``."""

import re
from functools import cache

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args

from pyg_cqa.errors import QueryError
from pyg_cqa.query.formula import Atom, Conjunction, Disjunction, Formula, Negation, Term, Var
from pyg_cqa.query.syntax import CODE_POINT, ESCAPES, error_at
from pyg_cqa.query.tree import MAX_DEPTH

MAX_LENGTH = 100_000

_GRAMMAR = r"""
    start: variable "where"i disjunction
    ?disjunction: conjunction ("or"i conjunction)*
    ?conjunction: factor ("and"i factor)*
    ?factor: "not"i factor              -> negation
           | name "(" term "," term ")" -> atom
           | variable "=" term          -> equality
           | "(" disjunction ")"
    ?term: variable | name
    variable: VARIABLE
    name: BARE -> bare | QUOTED -> quoted | ID -> id

    VARIABLE: /\?\w+/
    BARE: /[^\s\x00-\x1f(),"=?#][^\s\x00-\x1f(),"=?]*/
    QUOTED: /"(?:[^"\\]|\\.)*"/s
    ID: /#-?[0-9]{1,18}(?!\w)/
    %ignore /\s+/
"""
_EXPECTED = {
    "WHERE": "'where'",
    "BARE": "a name",
    "VARIABLE": "a ?variable",
    "NOT": "'not'",
    "AND": "'and'",
    "OR": "'or'",
    "LPAR": "'('",
    "RPAR": "')'",
    "COMMA": "','",
    "EQUAL": "'='",
    "$END": "the end of the query",
}
_SURROGATE_PAIR = r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"


def read_text(text: str) -> tuple[Formula, str]:
    """The formula and the name of the answer variable."""
    if len(text) > MAX_LENGTH:
        raise QueryError(f"the query has {len(text):,} characters; the limit is {MAX_LENGTH:,}")
    try:
        answer, formula = _parser().parse(text).children
    except _BadEscape as error:
        hint = r"unknown escape; use \\ for a backslash, or \", \n, \t or \uXXXX"
        raise error_at(text, error.args[0], hint) from None
    except UnexpectedCharacters as error:
        position = error.pos_in_stream or 0
        hint = f"unexpected {error.char!r}; a name that holds it goes in double quotes"
        hint = "this quote is never closed" if error.char == '"' else hint
        raise error_at(text, position, hint) from None
    except UnexpectedToken as error:
        raise _unexpected(text, error) from None
    assert isinstance(formula, Formula) and isinstance(answer, Var)
    return formula, answer.name


def _unexpected(text: str, error: UnexpectedToken) -> QueryError:
    token, accepted = error.token, error.accepts or error.expected
    ended = token.type == "$END"
    found = "the query ends" if ended else f"found {token.value[:40]!r}"
    expected = " or ".join(words for kind, words in _EXPECTED.items() if kind in accepted)
    hint = ""
    if accepted == {"VARIABLE"} or accepted == {"WHERE"}:
        hint = "; a query reads like ?x where knows(ana, ?x)"
    elif token.type in ("BARE", "WHERE", "AND", "OR", "NOT") and "AND" not in accepted:
        hint = "; a name that has spaces or is a keyword goes in double quotes"
    position = len(text.rstrip()) if ended else token.start_pos or 0
    return error_at(text, position, f"expected {expected}, but {found}{hint}")


class _BadEscape(Exception):
    """Holds the position of the escape."""


@v_args(inline=True)
class _Builder(Transformer[Token, Formula]):
    def disjunction(self, *operands: Formula) -> Formula:
        return _shallow(Disjunction.of(operands))

    def conjunction(self, *operands: Formula) -> Formula:
        return _shallow(Conjunction.of(operands))

    def negation(self, operand: Formula) -> Formula:
        return _shallow(Negation(operand))

    def atom(self, relation: str | int, head: Term, tail: Term) -> Formula:
        return Atom(relation, head, tail)

    def equality(self, left: Var, right: Term) -> Formula:
        return Atom(None, left, right)

    def variable(self, token: Token) -> Var:
        return Var(token[1:])

    def bare(self, token: Token) -> str:
        return str(token)

    def id(self, token: Token) -> int:
        return int(token[1:])

    def quoted(self, token: Token) -> str:
        def unescape(match: re.Match[str]) -> str:
            escape = match[0][1:]
            if match["pair"]:  # JSON's way to write a character beyond U+FFFF
                return bytes.fromhex(match[0].replace("\\u", "")).decode("utf-16-be")
            if len(escape) > 1:
                return chr(int(escape[1:], 16))
            if escape not in ESCAPES and escape not in "'/":
                raise _BadEscape((token.start_pos or 0) + 1 + match.start())
            return ESCAPES.get(escape, escape)

        return re.sub(rf"(?s)(?P<pair>{_SURROGATE_PAIR})|{CODE_POINT}|\\.", unescape, token[1:-1])


def _shallow(formula: Formula) -> Formula:
    if formula.depth > MAX_DEPTH:
        raise QueryError(f"the query nests 'and', 'or' and 'not' more than {MAX_DEPTH} deep")
    return formula


@cache
def _parser() -> Lark:
    # The contextual lexer would read `order(...)` after an atom as `or der(...)`.
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", transformer=_Builder())
