"""Opens what 0.1.0 pickled. A pickle names private classes by module, so those that have moved get stand-ins."""

import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

# By the module that 0.1.0 had them in: the module of this package with their stand-ins, and their names.
_STAND_INS = {
    "_engine.many": ("selections", ["_Paths"]),
    "_engine.path": ("selections", ["Path"]),
    "selection.layout": ("selections", ["Layout"]),
    "knockoffs.columns": ("samplers", ["Frame"]),
    "knockoffs.dense": ("samplers", ["DenseModel", "_Banded"]),
    "knockoffs.estimation.sparse_noise": ("samplers", ["Sources"]),
    "knockoffs.estimation.tall": ("samplers", ["TallModel"]),
    "knockoffs.estimation.wide": ("samplers", ["WideModel"]),
    "knockoffs.factors": ("samplers", ["FactorModel"]),
    "knockoffs.gaussian": ("samplers", ["GaussianKnockoffs"]),
}


def stand_ins(home: str, names: list[str]) -> Callable[[str], Any]:
    """A module's `__getattr__`, which imports the stand-ins only when a pickle asks for one."""

    def find(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"module has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{home}"), name)

    return find


def add_removed_modules() -> None:
    for name, entry in _STAND_INS.items():
        module = sys.modules[f"fastfwd.{name}"] = ModuleType(f"fastfwd.{name}")
        vars(module)["__getattr__"] = stand_ins(*entry)
