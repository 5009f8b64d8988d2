"""Optional dependencies."""

from importlib import import_module
from typing import Any

_DISTRIBUTIONS = {"sklearn": "scikit-learn", "bed_reader": "bed-reader"}


def require(module: str, feature: str) -> Any:
    """Import `module`, or say which package `feature` needs and how to install it."""
    package = module.partition(".")[0]
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise  # the package is there, and something it needs is not
        name = _DISTRIBUTIONS.get(package, package)
        message = f"{feature} needs {name}. Install it with: pip install {name}"
        raise ModuleNotFoundError(message, name=package) from error
