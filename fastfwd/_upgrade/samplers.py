"""Stand-ins for a 0.1.0 `GaussianKnockoffs`. Each model turns into the construction with the same distribution."""

from dataclasses import fields
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import csr_array

from fastfwd._native.arrays import Matrix, Vector
from fastfwd.knockoffs.covariance.variables import Scaling
from fastfwd.knockoffs.samplers import gaussian
from fastfwd.knockoffs.samplers.construction import Construction, placing
from fastfwd.knockoffs.samplers.dense import DenseGaussian
from fastfwd.knockoffs.samplers.dense import _Banded as _Banded
from fastfwd.knockoffs.samplers.factors import FactorGaussian
from fastfwd.knockoffs.samplers.fixed_x import FixedX, Recipe
from fastfwd.knockoffs.samplers.graphical import Graphical, _DenseMixer, _SparseMixer
from fastfwd.knockoffs.samplers.residual_noise import Mixer
from fastfwd.knockoffs.samplers.sparse_noise import Sources as Sources

Frame = Scaling
Built = TypeVar("Built")


def _built(kind: type[Built], **attributes: Any) -> Built:
    """Without the work of its constructor, whose inputs were not stored."""
    instance = object.__new__(kind)
    vars(instance).update(attributes)
    return instance


class _Model(SimpleNamespace):
    @property
    def s_root(self) -> csr_array:
        return placing(np.sqrt(self.s))

    def _graphical(self, graph: csr_array, V: Matrix, shifts: Vector, mixer: Mixer) -> Construction:
        fit = SimpleNamespace(scaling=self.frame, graph=graph, V=V, misfit=SimpleNamespace(row_weight=0.0))
        s_root = self.s_root[:, self.frame.used]
        return _built(Graphical, fit=fit, shifts=shifts, mixer=mixer, s_root=s_root)


class DenseModel(_Model):
    def construction(self) -> Construction:
        parts = {"mean": self.mean, "unit": self.unit, "shift": self.pull, "root": self.root}
        return _built(DenseGaussian, s_root=self.s_root, **parts)


class FactorModel(_Model):
    def construction(self) -> Construction:
        return FactorGaussian(*(getattr(self, field.name) for field in fields(FactorGaussian)))


class TallModel(_Model):
    def construction(self) -> Construction:
        (used, _, spread), free = self.frame, self.free
        units, embed = placing(spread, used, len(self.s)), placing(np.ones(len(free)), free, len(used))
        root = np.ascontiguousarray((embed @ self.root.T).T)
        if not self.is_exact:
            graph, mixer = csr_array(embed @ self.whitening), _DenseMixer(free, units @ root.T)
            return self._graphical(graph, np.empty((len(used), 0)), embed @ self.pulls, mixer)
        s_root = self.s_root[:, used[free]]
        span, shift = placing(np.ones(len(used))), placing(self.pulls, free, len(used))
        recipe = Recipe(span, self.whitening, shift, root, placing(1 / spread) @ s_root[used])
        parts = {"scaling": self.frame, "recipe": recipe, "units": units, "follows_tails": self.follows_tails}
        return _built(FixedX, s_root=s_root, **parts)


class WideModel(_Model):
    def construction(self) -> Construction:
        (used, _, spread), (ends, weights) = self.frame, self.sources
        loadings = placing(self.pulls * spread, used, len(self.s)) @ self.V
        mixer = _SparseMixer(ends[:, 0], used[ends], weights * spread[ends], loadings)
        return self._graphical(self.graph, self.V, self.pulls, mixer)


class GaussianKnockoffs(gaussian.GaussianKnockoffs):
    def __setstate__(self, state: dict[str, Any]) -> None:
        self._construction, self.groups = state["_model"].construction(), None
        self._origin, self._names = state["_origin"], state["_names"]
        self.__class__ = gaussian.GaussianKnockoffs  # type: ignore[assignment]
