"""Every Python example in the README and the docs runs, with its long budgets cut."""

import re
import shutil
from pathlib import Path

import pytest

from tests.commands import FIXTURES

ROOT = Path(__file__).parent.parent
PAGES = [
    x for x in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in x.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(FIXTURES / "format-1" / "racer", tmp_path / "runs" / "my-run")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for example in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(example.replace("1_000_000", "5_000"), namespace)
