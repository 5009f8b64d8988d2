import pytest

from fastfwd._engine import tuning

ROUTES = [
    "resident",
    "whole_gram",
    "streamed",
    "streamed_whole_gram",
    "shortlist",
    "tiny_shortlist",
    "one_call",
]


@pytest.fixture(params=ROUTES)
def route(request, monkeypatch):
    """Send small problems down each route of the engine, with helper threads at work."""
    name = request.param
    monkeypatch.setattr(tuning, "SOLO_WORK", 1 << 60 if name == "one_call" else 0)
    monkeypatch.setattr(tuning, "is_resident", lambda design: name in ROUTES[:2])
    monkeypatch.setattr(tuning, "prefers_whole_gram", lambda n_columns, steps: "whole_gram" in name)
    monkeypatch.setattr(
        tuning,
        "prefers_shortlist",
        lambda design, steps: "shortlist" in name or (design.sparse is not None and name not in ROUTES[:2]),
    )
    monkeypatch.setattr(tuning, "shortlists_everything", lambda design, rank: name in ROUTES[:2])
    if name == "tiny_shortlist":
        monkeypatch.setattr(tuning, "prefers_complement", lambda design, rank, left: rank > 5)
        monkeypatch.setattr(tuning.Pace, "next_round", lambda self, rank, left, size: (5, min(left, 4)))
    return name
