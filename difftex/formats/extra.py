"""The packages of the `compress` extra, imported when a file needs them."""

from __future__ import annotations

from importlib import import_module
from typing import Any


def require(module: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs the package {module}. Install the codecs with: "
            "pip install 'difftex[compress]'"
        ) from error
