"""The stored form of everything that pickles. It names no module, so files can move.

An object is stored as a *record*: a dict of its kind and its fields, in which private parts are records too. A change
to any kind's fields needs a new `VERSION`, and a step in `load_stored` that rewrites the records of the last.
"""

from functools import cached_property
from importlib import import_module
from typing import Any

VERSION = 1
KIND, ARGUMENTS = "fastfwd.kind", "fastfwd.arguments"
Record = dict[str, Any]

# By module, where each kind is today. If a class is renamed, write "Kind=Class".
_MODULES = {
    "_columns.calls": "Calls",
    "_columns.triangle": "TriangleColumns",
    "_families.binomial": "Binomial Proportions",
    "_families.cox": "Cox",
    "_families.poisson": "Poisson",
    "_greedy.factorization": "Estimate",
    "_greedy.path": "Path",
    "_greedy.records": "Paths Record",
    "_inputs.cross_products": "CrossProducts",
    "_inputs.faults": "BadColumnsError",
    "_inputs.genotypes": "Genotypes",
    "_inputs.groups": "Groups",
    "_inputs.layout": "Layout",
    "_inputs.variants": "Variants",
    "knockoffs.covariance.structure": "Misfit Structure",
    "knockoffs.variables": "Scaling",
    "knockoffs.genome_result": "GenomeResult",
    "knockoffs.result": "KnockoffResult",
    "knockoffs.constructions.gaussian": "DenseGaussian Banded=_Banded",
    "knockoffs.constructions.factors": "FactorGaussian",
    "knockoffs.constructions.fixed_x": "FixedX Recipe",
    "knockoffs.sampler": "GaussianKnockoffs",
    "knockoffs.constructions.graphical": "Graphical DenseMixer=_DenseMixer SparseMixer=_SparseMixer",
    "knockoffs.constructions.grouped": "Grouped",
    "selection.deviance_result": "DevianceMoves DevianceSelection Unscaled=_Unscaled",
    "selection.deviance_rules": "DevianceRule EventRule",
    "selection.deviance_search": "Intercept",
    "selection.many": "Selections",
    "selection.moves": "Move Moves Snapshot",
    "selection.result": "Candidate Curve Selection",
    "selection.rules": "StoppingRule",
    "selection.scores": "CandidateScores",
    "selection.space": "ModelSpace",
    "selection.steps": "ForwardSteps",
    "selection.summary": "ModelSummary",
    "simulation.results": "FailedReplicate Study",
    "simulation.study": "TrialError",
    "simulation.summary": "Summary",
}
_HOMES = {
    entry.split("=")[0]: (f"fastfwd.{module}", entry.split("=")[-1])
    for module, entries in _MODULES.items()
    for entry in entries.split()
}
_KINDS = {home: kind for kind, home in _HOMES.items()}


def load_stored(version: int, record: Record, subclass: type | None = None) -> Any:
    """What `pickle` calls to open any stored fastfwd object. You need never call it."""
    if version > VERSION:
        raise ValueError(f"this object was stored in format {version} by a later fastfwd; upgrade fastfwd to open it")
    return _built(record, subclass)


load_stored.__module__ = "fastfwd"  # the one path that a pickle names


def reduction(value: Any) -> tuple[Any, ...]:
    """`__reduce__`, for a class that users can hold."""
    base = next(each for each in type(value).__mro__ if _kind_of(each))
    arguments = VERSION, record_of(value, base)
    return load_stored, arguments if type(value) is base else (*arguments, type(value))


class Stored:
    """Pickles as a record."""

    __reduce__ = reduction

    def __setstate__(self, state: Any) -> None:
        """Only the pickles of 0.1.0 and 0.2.0 come this way."""
        from fastfwd._upgrade.records import upgraded

        vars(self).update(state)
        _, (_, record, *subclass) = reduction(self)
        vars(self).clear()
        vars(self).update(vars(load_stored(1, upgraded(record), *subclass)))


def class_of(kind: str) -> Any:
    module, name = _HOMES[kind]
    return getattr(import_module(module), name)


def _kind_of(cls: type) -> str | None:
    return _KINDS.get((cls.__module__, cls.__name__)) or vars(cls).get("stands_in_for")


def record_of(value: Any, cls: type) -> Record:
    """Cached values are left out."""
    fields = value._asdict() if isinstance(value, tuple) else vars(value)  # type: ignore[attr-defined]
    record = {
        name: _plain(field) for name, field in fields.items() if type(getattr(cls, name, None)) is not cached_property
    }
    if isinstance(value, str | list | Exception):
        record[ARGUMENTS] = value.args if isinstance(value, Exception) else (value[:],)
    return {KIND: _kind_of(cls)} | record


def _plain(value: Any) -> Any:
    """Whatever has its own `reduction` is left to that."""
    cls = type(value)
    if cls in (list, tuple):
        return cls(map(_plain, value)) if value and _kind_of(type(value[0])) else value
    if isinstance(value, type) and (kind := _kind_of(value)):
        return {KIND: "class", "of": kind}
    if cls.__name__ == "csr_array" and cls.__module__.startswith("scipy"):
        return {KIND: "csr", "parts": (value.data, value.indices, value.indptr), "shape": value.shape}
    return record_of(value, cls) if _kind_of(cls) and getattr(cls, "__reduce__", None) is not reduction else value


def is_record(value: Any) -> bool:
    return type(value) is dict and KIND in value


def _built(value: Any, subclass: type | None = None) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_built, value)) if value and is_record(value[0]) else value
    if not is_record(value):
        return value
    fields = {name: _built(field) for name, field in value.items()}
    kind, arguments = fields.pop(KIND), fields.pop(ARGUMENTS, ())
    if kind == "class":
        return class_of(fields["of"])
    if kind == "csr":
        from scipy.sparse import csr_array

        return csr_array(fields["parts"], shape=fields["shape"])
    cls = subclass or class_of(kind)
    if issubclass(cls, tuple):
        return cls(**fields)
    instance = cls.__new__(cls, *arguments)
    if isinstance(instance, list):
        instance.extend(*arguments)
    vars(instance).update(fields)
    return instance
