"""Opens the pickles of 0.1.0 and 0.2.0, which name private classes by the modules that those releases had.

Nothing else in this package is imported until a pickle asks for a module or a name that is gone.
"""

from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def old_names(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of a module that has lost a class which those releases pickled."""

    def find(name: str) -> Any:
        if not name.startswith("__"):  # the import system looks for some of those
            from fastfwd._upgrade.stand_ins import stand_in

            if found := stand_in(module, name):
                return found
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


class RemovedModules:
    """Last in `sys.meta_path`, so it is asked only for a module that does not exist."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith("fastfwd."):
            return None
        from fastfwd._upgrade.stand_ins import had_module

        return ModuleSpec(name, self, is_package=True) if had_module(name) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = old_names(module.__name__)
