"""Every Python example in the README and the docs runs, top to bottom, one process a page."""

import re
from importlib.util import find_spec

import pytest

from tests.guest.processes import ROOT, finish, start

EXAMPLE = re.compile(r"(<!-- not run -->\s*)?^( *)```python\n(.*?)^\2```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def script_of(page, has_knockpy=True):
    """The page's examples, each line at its own line number, so that a traceback points into the page."""
    text = page.read_text(encoding="utf-8")
    script = ""
    for example in EXAMPLE.finditer(text):
        code = re.sub(f"(?m)^{example[2]}", "", example[3])
        compile(code, page.name, "exec")
        if not example[1] and (has_knockpy or "knockpy" not in code):
            script += "\n" * (text.count("\n", 0, example.start(3)) - script.count("\n")) + code
    return script


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    script = script_of(page, has_knockpy=find_spec("knockpy") is not None)
    (tmp_path / "page.py").write_text(script, encoding="utf-8")
    finish(start("page.py", cwd=tmp_path, MPLBACKEND="agg", PYTHONUTF8=1))
    if script != script_of(page):
        pytest.skip("the examples ran, except those that need knockpy")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
