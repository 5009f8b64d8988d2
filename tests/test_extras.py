import importlib
import sys

import pytest

from fastfwd._extras import require


def hide(monkeypatch, package):
    for name in [package, *(name for name in sys.modules if name.startswith(f"{package}."))]:
        monkeypatch.setitem(sys.modules, name, None)


@pytest.mark.parametrize(("module", "package"), [("sklearn", "scikit-learn"), ("knockpy", "knockpy")])
def test_an_adapter_names_the_package_it_needs(monkeypatch, module, package):
    hide(monkeypatch, module)
    monkeypatch.delitem(sys.modules, f"fastfwd.{module}", raising=False)
    with pytest.raises(ImportError, match=f"pip install {package}$"):
        importlib.import_module(f"fastfwd.{module}")


def test_a_plot_names_matplotlib(monkeypatch):
    from fastfwd._display.plots import plot_path

    hide(monkeypatch, "matplotlib")
    with pytest.raises(ImportError, match=r"pip install matplotlib$"):
        plot_path([], [], None, False, "F")


def test_a_broken_package_is_not_reported_as_missing(monkeypatch, tmp_path):
    (tmp_path / "installed_but_broken.py").write_text("import its_missing_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError, match="No module named 'its_missing_dependency'"):
        require("installed_but_broken", "this")
