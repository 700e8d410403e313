"""The command line, and how its errors are shown."""

import argparse
import logging
import math
import os
import re
import sys
from collections.abc import Sequence

from stencil_backends.config.configuration import build_config
from stencil_backends.contract.errors import CompilationError
from stencil_dsl._cli import building, caching, diagnosis
from stencil_dsl._cli.building import CommandError

_SETTINGS = {
    "cache_dir": ("FOLDER", str, "the cache to use"),
    "backend": ("NAME", str, "the backend of stencils that name none"),
    "target": ("NAME", str, "the architecture to build for, such as x86-64-v3 or sm_90"),
    "workers": ("N", int, "builds at a time"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        for name in _SETTINGS.keys() & vars(options).keys():
            setattr(build_config, name, getattr(options, name))
    except ValueError as error:
        parser.error(str(error))
    logging.basicConfig(format="%(message)s")
    if getattr(options, "verbose", False):
        logging.getLogger("stencil_dsl").setLevel(logging.INFO)
    try:
        status: int = options.run(options) or 0
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (CommandError, CompilationError, OSError) as error:
        print(f"stencil-dsl: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="stencil-dsl", description="Build stencils ahead of a run, and look after their cache."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    build = commands.add_parser("build", help="fill the cache with the stencils of some modules")
    build.add_argument("modules", nargs="+", metavar="MODULE", help="a dotted name, or a file")
    build.add_argument("-v", "--verbose", action="store_true", help="log each build")
    _add_settings(build, *_SETTINGS)
    build.set_defaults(run=lambda options: building.build(options.modules))

    show = commands.add_parser("show", help="print the code that is generated for a stencil")
    show.add_argument("stencil", metavar="MODULE:STENCIL")
    _add_settings(show, "cache_dir", "backend", "target")
    show.set_defaults(run=lambda options: building.show(options.stencil))

    doctor = commands.add_parser("doctor", help="say which backends work here")
    doctor.set_defaults(run=lambda options: diagnosis.report())

    _add_cache_actions(commands.add_parser("cache", help="show, prune or clear the cache"))
    return parser


def _add_cache_actions(cache: argparse.ArgumentParser) -> None:
    cache.set_defaults(run=lambda options: caching.show())
    actions = cache.add_subparsers(metavar="ACTION")
    show = actions.add_parser("show", help="list the entries (the default)")
    clear = actions.add_parser("clear", help="remove every entry")
    clear.set_defaults(run=lambda options: caching.clear())
    prune = actions.add_parser("prune", help="remove entries that are damaged or long unused")
    prune.add_argument(
        "--days", type=_days, default=30, help="keep what was used in this many days (30)"
    )
    prune.add_argument(
        "--max-size",
        type=_size,
        default=math.inf,
        metavar="SIZE",
        help="keep at most this much, such as 500M, of what was used last",
    )
    prune.set_defaults(run=lambda options: caching.prune(options.days, options.max_size))
    for parser in (cache, show, clear, prune):
        _add_settings(parser, "cache_dir")


def _add_settings(parser: argparse.ArgumentParser, *names: str) -> None:
    for name in names:
        metavar, kind, text = _SETTINGS[name]
        flag = f"--{name.replace('_', '-')}"
        parser.add_argument(flag, metavar=metavar, type=kind, help=text, default=argparse.SUPPRESS)


def _days(text: str) -> float:
    if not re.fullmatch(r"\d+(\.\d*)?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of days")
    return float(text)


def _size(text: str) -> float:
    if not (size := re.fullmatch(r"(\d+(?:\.\d*)?) ?([kmgt]?)b?", text.lower())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500M or 2G")
    return float(size[1]) * math.pow(1000, ("", *"kmgt").index(size[2]))
