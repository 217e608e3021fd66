"""Click commands from annotated functions, so that an option's name, type, default and help stand in one place."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

import click


class Option:
    """Marks a parameter as an option. Unless ``names`` are given, it is called after the parameter."""

    def __init__(self, *names: str, help: str, metavar: str | None = None, type: Any = None) -> None:
        self.names, self.help, self.metavar, self.type = names, help, metavar, type


@dataclass(frozen=True)
class Argument:
    """Marks a parameter as one that is given by its position."""

    help: str


class _Command(click.Command):
    """A command whose help also explains its arguments."""

    arguments: list[tuple[str, str]]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if self.arguments:
            with formatter.section("Arguments"):
                formatter.write_dl(self.arguments)
        super().format_options(ctx, formatter)


def command(function: Callable[..., None]) -> click.Command:
    """Each parameter is ``Annotated`` with an ``Option`` or an ``Argument``, or is a dataclass of such fields."""
    declared = inspect.signature(function).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in declared.items() if is_dataclass(each.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [each for name in declared for each in fields.get(name, {name: declared[name]}).values()]

    def run(**given: Any) -> None:
        values = {name: _as_annotated(value) for name, value in given.items()}
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in fields[name]})
        function(**values)

    made = _Command(
        function.__name__, callback=run, params=list(map(_parameter, flat)), help=function.__doc__
    )
    marks = {each.name.upper(): get_args(each.annotation)[1] for each in flat}
    made.arguments = [(name, mark.help) for name, mark in marks.items() if isinstance(mark, Argument)]
    return made


def _as_annotated(value: Any) -> Any:
    """Click gives a repeated option as a tuple, which is empty if the option is absent."""
    return (list(value) or None) if isinstance(value, tuple) else value


def _parameter(declared: inspect.Parameter) -> click.Parameter:
    kind, mark = get_args(declared.annotation)
    if isinstance(kind, UnionType):
        [kind] = set(get_args(kind)) - {NoneType}
    required = declared.default is declared.empty
    settings: dict[str, Any] = (
        {"required": True} if required else {"required": False, "default": declared.default}
    )
    if get_origin(kind) is list:
        settings["multiple"] = True
    elif kind is bool:
        settings["is_flag"] = True
    elif kind is Path:
        settings["type"] = click.Path(path_type=Path, readable=False)
    else:
        settings["type"] = kind
    if isinstance(mark, Argument):
        return click.Argument([declared.name], **settings)
    if mark.type:
        settings["type"] = mark.type
    names = mark.names or [f"--{declared.name.replace('_', '-')}"]
    shown = kind is not bool
    return click.Option(
        [*names, declared.name], help=mark.help, metavar=mark.metavar, show_default=shown, **settings
    )
