"""Optional dependencies."""

import importlib

from gradeline_stages.core.errors import UsageError


def require_extra(extra: str, feature: str, *modules: str) -> None:
    """Import `modules`, or raise UsageError saying that `feature` needs the extra `extra`."""
    try:
        for module in modules:
            importlib.import_module(module)
    except ImportError as error:
        raise UsageError(
            f"{feature} needs the `{extra}` extra: in a checkout, pip install '.[{extra}]'"
        ) from error
