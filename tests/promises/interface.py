"""Describes the public interface, in the same way for the release and for today."""

import argparse
import functools
import inspect

import stencil_dsl as sd

MEMBERS = [
    f"{owner}.{member}"
    for owner, members in {
        "Indices": "regular",
        "regular": "index_spaces index_conventions coordinates shape spacing",
        "own": "index_spaces index_conventions coordinates",
        "space": "subset shape",
        "union": "args",
        "field": "indices index_space name data __getitem__ __setitem__ set gather to_xarray "
        "sum min max",
        "Field": "__class_getitem__",
        "GlobalTable": "__class_getitem__",
        "region": "__getitem__",
        "Stencil": "__call__ ready wait sources stencil_object specialize static",
        "StaticStencil": "__call__ ready wait sources set_constant_array",
        "program": "run",
        "parameter": "value",
        "build_config": "override",
    }.items()
    for member in members.split()
]
"""Those that the release's docs/api.md names."""
NEVER_CALLED = ("Stencil", "StaticStencil", "GlobalTable", "CompilationError", "StencilWarning")


def find(name):
    grid = sd.Indices.regular(sd.Periodic(4))
    with sd.record() as program:
        pass
    instances = {
        "regular": grid,
        "own": sd.Indices({}, {}),
        "space": grid.index_spaces[sd.IJK],
        "union": sd.UnionCartesian(),
        "field": sd.Field(grid, sd.IJK),
        "program": program,
        "parameter": sd.Parameter(0),
    }
    first, *rest = name.split(".")
    public = {each: getattr(sd, each) for each in sd.__all__}
    return functools.reduce(getattr, rest, (instances | public)[first])


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([each.replace(annotation=each.empty) for each in parameters])


def command_lines(parser, command="stencil-dsl"):
    """A line for each subcommand, argument and spelling of a flag."""
    yield command
    for action in parser._actions:
        needed = " required" * action.required
        if isinstance(action, argparse._SubParsersAction):
            yield from [f"{command} SUBCOMMAND{needed}"] * action.required
            for name, inner in action.choices.items():
                yield from command_lines(inner, f"{command} {name}")
        elif action.dest != "help":
            values = {None: " VALUE", 0: ""}.get(action.nargs, f" VALUE{action.nargs}")
            has_default = action.default not in (None, argparse.SUPPRESS)
            default = f" default={action.default}" * has_default
            for flag in action.option_strings or [""]:
                yield f"{command} {flag}".rstrip() + values + default + needed
