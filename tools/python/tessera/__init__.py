"""Trains wide-and-deep models on frames and raw files, within a stated memory limit."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tessera._errors import BadDataError, BadJobError, DivergedError, DoesNotFitError, Error, JobWarning
    from tessera._estimators import Classifier, Regressor, load
    from tessera._jobs import Result, evaluate, plan, train

__all__ = [
    "BadDataError",
    "BadJobError",
    "Classifier",
    "DivergedError",
    "DoesNotFitError",
    "Error",
    "JobWarning",
    "Regressor",
    "Result",
    "evaluate",
    "load",
    "plan",
    "train",
]


# Importing scikit-learn takes a second, which neither the command nor a job on files should wait for.
def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("tessera._library").version()
    for module in ("_errors", "_jobs", "_estimators") if name in __all__ else ():
        if found := getattr(import_module(f"tessera.{module}"), name, None):
            return found
    raise AttributeError(f"module 'tessera' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
