"""Every Python example in the README and the docs runs, top to bottom, one process a page."""

import re
from contextlib import nullcontext
from importlib.util import find_spec

import pytest

from tests.guest.processes import ROOT, finish, start
from tests.simulation.test_dask import local_cluster

EXAMPLE = re.compile(r"^( *)```python\n(.*?)^\1```", re.DOTALL | re.MULTILINE)
SCHEDULER = "tcp://head:8786"  # a local one takes its place
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def script_of(page, has_knockpy=True):
    """The page's examples, each line at its own line number, so that a traceback points into the page."""
    text = page.read_text(encoding="utf-8")
    script = ""
    for example in EXAMPLE.finditer(text):
        code = re.sub(f"(?m)^{example[1]}", "", example[2])
        compile(code, page.name, "exec")
        if has_knockpy or "knockpy" not in code:
            script += "\n" * (text.count("\n", 0, example.start(2)) - script.count("\n")) + code
    return script


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    script = script_of(page, has_knockpy=find_spec("knockpy") is not None)
    with (
        local_cluster(tmp_path, n_workers=2, threads_per_worker=1) if SCHEDULER in script else nullcontext() as cluster
    ):
        address = cluster.scheduler_address if cluster else SCHEDULER
        (tmp_path / "page.py").write_text(script.replace(SCHEDULER, address), encoding="utf-8")
        finish(start("page.py", cwd=tmp_path, MPLBACKEND="agg", PYTHONUTF8=1))
    if script != script_of(page):
        pytest.skip("the examples ran, except those that need knockpy")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
