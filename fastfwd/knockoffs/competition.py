"""Variables against their knockoffs, draw by draw, on the scales that fit best."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from fastfwd._greedy.task import NO_COLUMNS
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._progress import progress_bar
from fastfwd.knockoffs.adjustment import Adjustment
from fastfwd.knockoffs.curves import find_curves, usable_responses
from fastfwd.knockoffs.partitions import sum_by
from fastfwd.knockoffs.samples import Sample, Tested
from fastfwd.knockoffs.scoring import Scorer
from fastfwd.knockoffs.sources import Draw, Source
from fastfwd.knockoffs.statistics.coef_diff import lack_of_fit

_BATCH = 32  # draws that are scored together


class Contest(NamedTuple):
    """The knockoffs that the variables meet. A scale is 1 for normal scores, and 0 for the values as given."""

    source: Source
    waiting: list[Draw]  # the first draw, which `compete` takes away so that its memory can be freed
    x_scale: int = 0
    y_scale: int = 0
    curved: Indices = NO_COLUMNS  # tested columns whose curves became covariates
    adjustment: Adjustment = Adjustment()


def arrange(
    scales: list[Tested], samples: list[Sample], responses: Matrix, source_of: Callable[[Sample], Source],
    random: Generator,
) -> Contest:  # fmt: skip
    """The contest on the scales that fit best. Where there was a choice for X, curves are also taken out."""
    sources = [source_of(sample) for sample in samples]
    draw, (x_scale, y_scale) = _best_scales(samples, [source.draw(random) for source in sources])
    source, sample, curved = sources[x_scale], samples[x_scale], NO_COLUMNS
    if len(scales) > 1:
        hinges, curved = find_curves(scales[x_scale], sample, sample.responses[y_scale])
        if hinges.size:
            del sources, source, draw
            source = source_of(sample := scales[x_scale].given(hinges).sample(responses))
            draw = source.draw(random)
    return Contest(source, [draw], x_scale, y_scale, curved, sample.adjustment)


def compete(
    contest: Contest, score: Scorer, groups: Indices, n_draws: int, random: Generator, progress: bool | None
) -> tuple[Matrix, Vector]:
    """W for each draw, and each group's separation."""
    source, y_scale, draw = contest.source, contest.y_scale, contest.waiting.pop()
    W: list[Vector] = []
    with progress_bar(n_draws, progress, "copy") as advance:
        separation = sum_by(groups, draw.rivals.separation()) / np.bincount(groups)
        while True:
            n_more = min(n_draws - len(W), _BATCH) - 1 if source.keeps_rivals else 0
            responses = [draw.responses[y_scale], *(source.draw(random).responses[y_scale] for _ in range(n_more))]
            W += score(draw.rivals, np.array(responses))
            advance(len(responses))
            if len(W) == n_draws:
                return np.array(W), separation
            del draw  # before the next takes as much memory
            draw = source.draw(random)


def _best_scales(samples: list[Sample], draws: list[Draw]) -> tuple[Draw, tuple[int, int]]:
    """Those on which the variables and their knockoffs together fit y best. No swap can change the choice."""

    def criterion(scales: tuple[int, int]) -> float:
        sample, draw = samples[scales[0]], draws[scales[0]]
        return lack_of_fit(draw.rivals, draw.responses[scales[1]]) + sample.n * np.log(sample.unexplained[scales[1]])

    y_scales = usable_responses(samples[0])
    choices = [(i, j) for i in range(len(draws)) for j in y_scales]
    best = min(choices, key=criterion) if len(choices) > 1 else choices[0]
    return draws[best[0]], best
