import pytest

from fastfwd._columns import formats
from fastfwd._columns.sparse import SparseColumns
from fastfwd._greedy import planner, tuning

# The route, and whether the columns are copied.
SETTINGS = {
    "screened": ("screened", True),
    "cramped_screened": ("screened", False),
    "gram": ("gram", True),
    "streamed_gram": ("gram", False),
    "streamed": ("streamed", False),
    "sketched": ("sketched", False),
    "shortlist": ("shortlist", False),
    "tiny_shortlist": ("shortlist", False),
}


@pytest.fixture(params=SETTINGS)
def route(request, monkeypatch):
    """Send small problems down each route of the engine, with helper threads at work."""
    name, is_resident = SETTINGS[request.param]

    def plan(shape, steps, most, may_step):
        capacity = 7 if request.param == "cramped_screened" else most + 1
        return planner.Plan(name if may_step else "shortlist" if shape.p > shape.n else "gram", steps, capacity, False)

    monkeypatch.setattr(planner, "_plan", plan)
    monkeypatch.setattr(tuning, "is_resident", lambda design: is_resident)
    monkeypatch.setattr(tuning, "projects_everything", lambda design, rank: is_resident)
    monkeypatch.setattr(tuning, "is_worth_screening", lambda design: not is_resident)
    if name == "shortlist":
        monkeypatch.setattr(formats, "SMALL_SPARSE", 0)
        monkeypatch.setattr(SparseColumns, "has_sparse_gram", lambda self: False)
    if request.param == "tiny_shortlist":
        monkeypatch.setattr(tuning, "prefers_complement", lambda design, rank, left: rank > 5)
        monkeypatch.setattr(tuning.Pace, "next_round", lambda self, rank, left, size: (5, min(left, 4)))
