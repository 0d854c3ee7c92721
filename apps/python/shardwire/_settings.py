"""Turns keyword arguments into the library's settings."""

import os
from collections.abc import Mapping


def texts_of(settings: Mapping[str, str | float | os.PathLike[str] | None]) -> dict[str, str]:
    """Each setting that is given, as it would be written for its command-line flag."""
    given = {name: value for name, value in settings.items() if value is not None}
    return {name.replace("_", "-"): _as_text(value) for name, value in given.items()}


def _as_text(value: object) -> str:
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value)
    return str(value).lower() if isinstance(value, bool) else str(value)
