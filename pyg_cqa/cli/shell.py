"""What is around every command: progress on stderr, and one message for a user's mistake."""

import io
import logging
import sys
import warnings

from pyg_cqa.cli.commands import app
from pyg_cqa.errors import CQAError
from pyg_cqa.progress import console
from pyg_cqa.text import printable


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _tell(record.getMessage())


def _tell(message: str) -> None:
    console.out("\n".join(map(printable, message.split("\n"))), highlight=False)


def main() -> None:
    """Run the command line."""
    logger = logging.getLogger("pyg_cqa")
    logger.handlers, logger.propagate = [_Stderr()], False
    logger.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _tell(f"warning: {message}")
        try:
            app(prog_name="pyg-cqa")
        except (CQAError, OSError, MemoryError) as error:
            _tell(f"error: {str(error) or 'out of memory'}")
            sys.exit(1)
