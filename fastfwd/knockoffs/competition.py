"""Variables against their knockoffs, draw by draw, on the scales that fit best."""

import numpy as np
from numpy.random import Generator

from fastfwd._display.progress import progress_bar
from fastfwd._native.arrays import Matrix, Vector
from fastfwd.knockoffs.covariance.variables import sum_by
from fastfwd.knockoffs.samples import Sample
from fastfwd.knockoffs.scoring import Scorer
from fastfwd.knockoffs.sources import (
    Draw,
    Request,
    Source,
)
from fastfwd.knockoffs.statistics.coef_diff import lack_of_fit

_BATCH = 32  # draws that are scored together


def compete(
    samples: list[Sample], sources: list[Source], score: Scorer, request: Request, n_draws: int, random: Generator
) -> tuple[Matrix, Vector, tuple[int, int]]:
    """W for each draw, each group's separation, and which scales of X and of y were used."""
    W: list[Vector] = []
    with progress_bar(n_draws, request.progress, "copy") as advance:
        draw, (x_scale, y_scale) = _best_scales(samples, [source.draw(random) for source in sources])
        separation = sum_by(request.groups, draw.rivals.separation()) / np.bincount(request.groups)
        source = sources[x_scale]
        while True:
            n_more = min(n_draws - len(W), _BATCH) - 1 if source.keeps_rivals else 0
            responses = [draw.responses[y_scale], *(source.draw(random).responses[y_scale] for _ in range(n_more))]
            W += score(draw.rivals, np.array(responses))
            advance(len(responses))
            if len(W) == n_draws:
                return np.array(W), separation, (x_scale, y_scale)
            del draw  # before the next takes as much memory
            draw = source.draw(random)


def _best_scales(samples: list[Sample], draws: list[Draw]) -> tuple[Draw, tuple[int, int]]:
    """Those on which the variables and their knockoffs together fit y best. No swap can change the choice."""

    def criterion(scales: tuple[int, int]) -> float:
        sample, draw = samples[scales[0]], draws[scales[0]]
        return lack_of_fit(draw.rivals, draw.responses[scales[1]]) + sample.n * np.log(sample.unexplained[scales[1]])

    choices = [(i, j) for i, draw in enumerate(draws) for j in range(len(draw.responses))]
    best = min(choices, key=criterion) if len(choices) > 1 else choices[0]
    return draws[best[0]], best
