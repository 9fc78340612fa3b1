import re
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_the_example_learns(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["q2t.py", "--epochs", "1"])
    runpy.run_path(str(ROOT / "examples/q2t.py"))
    before, after = map(float, re.findall(r"MRR (\S+)", capsys.readouterr().out))
    assert after > before


@pytest.mark.parametrize("page", ["pyg.md", "q2t.md"])
def test_the_docs_run(page):
    pytest.importorskip("matplotlib").use("agg")
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {"__name__": __name__})
