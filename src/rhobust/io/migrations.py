"""How a model file of each earlier format version becomes one of the next."""

from collections.abc import Callable
from typing import Any, TypeAlias

#: A model file, or a part of one, as JSON gives it.
Document: TypeAlias = dict[str, Any]


def _from_version_1(document: Document) -> None:
    *front, last = document["steps"]
    last["model"], last["extras"] = {"layers": last.pop("layers")}, {}
    threats = [last["parameters"]["threat"], last["resolved_threat"]]
    for table in front:
        table["sparse"] = False
        text = [column["name"] for column in table["columns"] if column["categories"]]
        for threat in filter(None, (table["threat"], table["resolved_threat"])):
            _leave_out(threat["value"], ("bounds", "scale"), text)
        threats += [table["threat"], table["resolved_threat"]]
        for column in table["columns"]:
            named = [value for value in column["categories"] or () if value is not None]
            pooled = bool(named) and (column["fill"] > 0 or len(named) == 1)
            column.update(levels=None, words=None, pooled=pooled)
    for threat in filter(None, threats):
        _drop_what_had_no_effect(threat["value"])


def _drop_what_had_no_effect(threat: Document) -> None:
    """Version 1 passed over some statements that are now refused, or that now have an effect."""
    if threat["radius"] is None:
        threat["scale"] = None
    if not threat["flips"]:
        threat["binary"] = None
    frozen, up, down = (_names(threat[key]) for key in ("frozen", "increase_only", "decrease_only"))
    if both := [name for name in up if name in down]:
        frozen = threat["frozen"] = [*frozen, *both]
        threat["increase_only"] = [name for name in up if name not in both]
    _leave_out(threat, ("budget", "scale"), frozen)


def _leave_out(threat: Document, keys: tuple[str, ...], names: list[object]) -> None:
    for key in keys:
        if isinstance(threat[key], dict) and "$" not in threat[key]:
            threat[key] = {name: value for name, value in threat[key].items() if name not in names}


def _names(selection: object) -> list[object]:
    """The features in a selection that goes by name."""
    items = selection if isinstance(selection, list) else [selection]
    return list(items) if all(isinstance(item, str) for item in items) else []


#: Each changes a document of that version, in place, into one of the next.
MIGRATIONS: dict[int, Callable[[Document], None]] = {1: _from_version_1}
