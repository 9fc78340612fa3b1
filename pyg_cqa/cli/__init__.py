"""The ``pyg-cqa`` command."""

from pyg_cqa.cli.shell import main

__all__ = ["main"]
