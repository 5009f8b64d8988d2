import shutil
import subprocess
from pathlib import Path

import pytest

import fastfwd
from tests.guest.processes import ROOT, evaluate, finish, start

pytestmark = pytest.mark.release

TYPED = Path("fastfwd", "py.typed")
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    shutil.copytree(ROOT / "fastfwd", folder / "fastfwd")
    for name in ["pyproject.toml", "README.md", "LICENSE", ".gitignore"]:
        shutil.copy(ROOT / name, folder)
    return folder


def wheel_of(source):
    finish(start("-m", "pip", "wheel", *OFFLINE, "--wheel-dir", source.parent, source))
    return next(source.parent.glob("fastfwd-*-py3-none-any.whl"))


def git_url_of(source):
    if not shutil.which("git"):
        pytest.skip("needs git")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in [["init"], ["add", "."], ["commit", "--message", "Source"]]:
        subprocess.run(["git", *identity, *command], cwd=source, check=True, capture_output=True)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("requirement_of", [wheel_of, git_url_of])
def test_an_install_outside_the_checkout_runs_the_demonstration(source, tmp_path, requirement_of):
    site = tmp_path / "site"
    finish(start("-m", "pip", "install", *OFFLINE, "--no-compile", "--target", site, requirement_of(source)))
    installed = {path.relative_to(site) for path in (site / "fastfwd").rglob("*") if path.is_file()}
    assert installed == {path.relative_to(ROOT) for path in ROOT.glob("fastfwd/**/*.py")} | {TYPED}

    outside = {"cwd": tmp_path, "PYTHONPATH": site, "NUMBA_CACHE_DIR": None}
    code = "import fastfwd, importlib.metadata as m; print(json.dumps([fastfwd.__file__, m.version('fastfwd')]))"
    assert evaluate(code, **outside) == [str(site / "fastfwd" / "__init__.py"), fastfwd.__version__]
    output = finish(start("-m", "fastfwd", **outside))
    assert "Forward selection" in output
    assert "Knockoff" in output
