"""The routes on inner products: from the full Gram matrix, or streaming only the rows that the path needs."""

from fastfwd._columns.moments import NOISE, SCALE
from fastfwd._greedy import tuning
from fastfwd._greedy.path import ENDS, Path
from fastfwd._greedy.planner import Plan
from fastfwd._greedy.prepared import Prepared
from fastfwd._greedy.routes.gram_cache import PANEL, empty_cache, full_cache
from fastfwd._greedy.routes.gram_walk import GramWalk, Start
from fastfwd._greedy.routes.row_batches import RowBatches, SketchedBatches, SparseBatches
from fastfwd._greedy.task import MP, NO_COLUMNS, PAUSED, Task, Unfinished
from fastfwd._native.arrays import Indices


def gram_path(prepared: Prepared, plan: Plan, task: Task, entered: Indices) -> Path | Unfinished:
    """Starts afresh, as steps on inner products cost next to nothing."""
    design, goal, source = prepared.design, task.goal, prepared.source(plan.route)
    residual, y_moments = design.standardize(task.y[None])
    capacity = min(design.n_columns, max(plan.steps, PANEL * task.is_open_ended)) + 1
    batches: RowBatches | None = None
    if plan.route == "streamed":
        c, batches = source.correlate(residual), (RowBatches if design.is_dense else SparseBatches)(design, plan.steps)
        cache = empty_cache(c.shape[1], 1, batches.n_slots, 0)
    elif plan.route == "sketched":
        sketch, c = source.sketch(residual)
        batches = SketchedBatches(design, plan.steps, sketch)
        cache = empty_cache(c.shape[1], 1, batches.n_slots, 0)
    elif prepared.is_shared:
        gram, c = prepared.gram(), source.correlate(residual)  # the first pass also measures the columns
        is_shared = goal.rule == MP or not tuning.updates_in_blocks(len(gram), capacity, is_alone=False)
        cache = full_cache(gram if is_shared else gram.copy(), is_shared)
    else:
        gram, c = source.gram(residual)
        in_blocks = task.is_open_ended or tuning.updates_in_blocks(len(gram), capacity, is_alone=True)
        cache = full_cache(gram, is_shared=not in_blocks)
    start = Start(
        residual, c[0], float(y_moments[SCALE, 0] > 0), y_moments[NOISE, 0], design.rounding, design.dimension
    )
    walk = GramWalk(source, design.moments, start, goal, capacity, cache, batches)

    n_free = task.allowance(NO_COLUMNS)
    while True:
        reason = walk.run(n_free)
        order, n_forced = walk.order, int(walk.state["n_forced"])
        if reason != PAUSED or not (more := task.allowance(order[n_forced:])):
            break
        n_free += more
    if reason not in ENDS:
        return Unfinished(reason, order[n_forced:])

    k, history = len(order), walk.work.history
    factor = walk.work.factor[:k].take(order, axis=1) if goal.keeps_factor else None
    rss, projections, moments = history.rss[: k + 1], history.projection[:k], design.moments.take(order, axis=1)
    return Path(order, n_forced, rss, projections, ENDS[reason], factor, moments, y_moments[:, 0], design.weight_unit)
