"""The errors and warnings that the library raises for input it cannot use."""

from collections.abc import Iterable


class CQAError(ValueError):
    """Bad input. The message names the cause and is meant for the user."""


class DataError(CQAError):
    """A graph, query set or file that cannot be read as it stands."""


class QueryError(CQAError):
    """A query that is malformed, too large, or names something unknown."""


class ModelError(CQAError):
    """A model or checkpoint that is damaged or does not fit the data."""


class CQAWarning(UserWarning):
    """The call worked, with a caveat that the user should know."""


def check_choice(
    what: str, value: object, choices: Iterable[str], error: type[CQAError] = CQAError
) -> None:
    """Refuse a ``value`` that is none of ``choices``, and list them."""
    if value not in (choices := tuple(choices)):
        raise error(f"unknown {what} {value!r}; use one of {', '.join(choices)}")
