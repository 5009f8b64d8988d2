import re
import runpy
import sys

import pytest


def run(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["fastfwd", *arguments])
    runpy.run_module("fastfwd", run_name="__main__")


def test_the_demonstration_finds_its_signals_twice(monkeypatch, capsys):
    run(monkeypatch)
    printed = capsys.readouterr().out
    assert "Knockoff filter" in printed
    assert re.findall(r"Power (\S+),", printed) == ["1.00", "1.00"]
    assert len(re.findall(r"Time: [\d.]+ ms", printed)) == 2


def test_a_bad_option_exits_with_its_cause(monkeypatch, capsys):
    with pytest.raises(SystemExit):
        run(monkeypatch, "-p", "5")
    assert "only 5 columns" in capsys.readouterr().err
