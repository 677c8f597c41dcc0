"""A setting is declared once, as a dataclass field. Flags, files and checks are derived from it."""

import dataclasses
import json
import math
import numbers
import re
from decimal import Decimal
from typing import Any

from jaxppo.errors import UsageError

INT32_MAX = 2**31 - 1
_TRUTH = {"true": True, "false": False}


class Options(dict):
    """The default of a setting that is a JSON object. A dataclass wants its defaults hashable."""

    def __hash__(self) -> int:  # type: ignore[override]
        return 0


def setting(
    default: Any,
    help: str,
    *,
    low: float = -math.inf,
    high: float = INT32_MAX,
    choices: tuple[str, ...] = (),
    shape: str = "",
) -> Any:
    """A field whose type is its default's. The bounds are inclusive, and apply inside tuples.

    One with no help is recorded in a run, and has no flag. `shape` stands for its value in the
    help, where its type would not say enough.
    """
    metadata = {"help": help, "low": low, "high": high, "choices": choices, "shape": shape}
    return dataclasses.field(default=default, metadata=metadata)


def inherited(parent: type, name: str, default: Any) -> Any:
    """A parent's setting, with another default."""
    return dataclasses.field(default=default, metadata=by_name(parent)[name].metadata)


def by_name(*groups: Any) -> dict[str, dataclasses.Field]:
    """The settings of some dataclasses. A field with no metadata is not one."""
    return {f.name: f for group in groups for f in dataclasses.fields(group) if f.metadata}


def values(config: Any) -> dict[str, Any]:
    return {name: getattr(config, name) for name in by_name(config)}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def check(config: Any) -> None:
    """Refuse a field that is out of bounds. Traced values, as in a vmapped sweep, pass."""
    for field in by_name(config).values():
        value, rules = getattr(config, field.name), field.metadata
        if rules["choices"] and value not in rules["choices"]:
            choices = ", ".join(rules["choices"])
            raise UsageError(f"{flag(field.name)} must be one of {choices}, not {value!r}")
        for number in value if isinstance(value, tuple) else [value]:
            if isinstance(number, numbers.Real) and not rules["low"] <= number <= rules["high"]:
                bounds = f"between {rules['low']:,} and {rules['high']:,}"
                raise UsageError(f"{flag(field.name)} must be {bounds}, not {number}")


def parse(field: dataclasses.Field, value: Any) -> Any:
    """A value as it was typed on the command line or saved in a file, in the field's type."""
    kind = type(field.default)
    text = str(value).strip()
    try:
        if kind is bool:
            return _TRUTH[text.lower()]
        if kind is tuple:
            return tuple(_whole(word) for word in re.split(r"[\s,()\[\]]+", text) if word)
        if kind is Options:
            return {**json.loads(json.dumps(value) if isinstance(value, dict) else text)}
        if kind is str:
            return value.strip()
        if kind is int:
            grouped = re.fullmatch(r"\d{1,3}(,\d{3})+", text)
            return _whole(text.replace(",", "") if grouped else text)
        return float(text)
    except (ValueError, KeyError, ArithmeticError, AttributeError, TypeError):
        wanted = {bool: "true or false", tuple: "whole numbers, as in 64,64", str: "a name"}
        wanted |= {int: "a whole number", float: "a number", Options: 'JSON, as in {"size": 8}'}
        raise UsageError(f"{flag(field.name)} takes {wanted[kind]}, not {value!r}") from None


def _whole(text: str) -> int:
    number = Decimal(text)
    if number != number.to_integral_value() or abs(number) > 2**64:
        raise ValueError(text)
    return int(number)
