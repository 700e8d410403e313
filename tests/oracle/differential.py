"""Holds our frontend, and the GTScript that we write, against gt4py's frontend.

Each check gives two outlines of a random stencil that must be equal, or raises `Incomparable`.
For a long run: `cd tests && python -m oracle.differential FIRST COUNT`.
"""

import difflib
import functools
import re
import sys
from collections import Counter
from dataclasses import replace

import numpy as np

from oracle.generator import BEYOND_GTSCRIPT, EXTERNALS, generate
from oracle.gt4py_frontend import Refused, parse_with_gt4py
from oracle.harness import captured, define
from oracle.normal_forms import (
    as_spelt,
    folded,
    outline,
    with_names_reused,
    with_parts_in_place,
)
from stencil_backends import frontend
from stencil_backends.compiler.types import infer_types
from stencil_backends.contract import ir
from stencil_backends.contract.errors import Site, SourceError
from stencil_backends.contract.geometry import BOTTOM, TOP
from stencil_backends.frontend.dropping import drop_branches
from stencil_backends.frontend.output import Output
from stencil_backends.gt4py_bridge.backends.gtscript import write_gtscript
from stencil_backends.gt4py_bridge.backends.plainer import in_plain_gtscript

OURS_ALONE = (
    "helpers", "tuples", "declarations", "skewed", "chained comparisons", "nested regions",
    "numbers as conditions",
)  # fmt: skip
"""Features that gt4py refuses, reads wrongly, or gives other temporaries."""

LIMITS = {
    "a region reads at an offset what was written": (
        "written before being referenced with an offset|The region reads .* at an offset"
    ),
    "a new temporary in a computation's region": "HorizontalRestriction.*got 'FieldDecl",
    "a loop reads at an offset what indexes a target": "horizontal offset detected for",
    "nested regions": "Cannot nest `with` node inside a horizontal region",
    "an absolute level in a region": "'AbsoluteKIndex' object has no attribute 'get'",
    "a computed level in another column": "ignore an offset in I or J beside a computed offset",
    "bits of integers": "cannot express .* of integers",
    "a number as a truth": (
        "Condition in .* must be boolean|only allowed with boolean expression"
        "|Arithmetic expression is not allowed in boolean"
    ),
}
"""What gt4py cannot express, by the messages of its frontend and of our writer."""


class Incomparable(Exception):
    """For the known reason that it names."""


def own_source(seed):
    """The stencil as it was written, through our frontend and through gt4py's."""
    case = generate(seed, without=(*OURS_ALONE, *BEYOND_GTSCRIPT))
    types = case.arithmetic
    ours = frontend.parse_untyped(definition := captured(case))
    if any(each.label == "again" for each in ours.temporaries):
        raise Incomparable("a loop's condition takes statements")
    bits = (8 * np.dtype(name).itemsize for name in (types.float_type, types.int_type))
    theirs = _within_limits(parse_with_gt4py, define(case), EXTERNALS, *bits)
    simplify = functools.partial(folded, types)
    joined = with_names_reused(ours)
    if all(each.dtype for each in ours.temporaries):  # as splitting and dropping leave them
        typed = replace(theirs, temporaries=infer_types(theirs).temporaries)
        # A condition may be constant by chance, and gt4py keeps both branches.
        blocks = (replace(b, body=ir.map_expressions(b.body, simplify)) for b in typed.blocks)
        typed = replace(typed, blocks=tuple(blocks))
        theirs = drop_branches(typed, Output(definition, settles=True))
    return outline(with_parts_in_place(joined), simplify), outline(theirs, simplify)


def written_source(seed):
    """Our IR, and what gt4py's frontend makes of the GTScript that is written from it.

    A stencil that gt4py cannot express is drawn again, without the usual causes of that.
    """
    try:
        return _written(generate(seed))
    except Incomparable:
        return _written(generate(seed, without=("numbers as conditions", "nested regions", "bits")))


def _written(case):
    definition = captured(case)
    script = _within_limits(write_gtscript, definition)
    theirs = _within_limits(parse_with_gt4py, script.function(), **script.options)
    ours = in_plain_gtscript(frontend.parse_untyped(definition))
    ours = replace(ours, blocks=(*_zeros(ours.temporaries), *ours.blocks))
    simplify = functools.partial(as_spelt, ours.int_type)
    return outline(ours, simplify), outline(theirs, simplify)


def difference(ours, theirs):
    return "\n".join(difflib.unified_diff(ours, theirs, "ours", "gt4py's", n=1, lineterm=""))


def _within_limits(function, *args, **keywords):
    try:
        return function(*args, **keywords)
    except (Refused, SourceError) as error:
        for limit, pattern in LIMITS.items():
            if re.search(pattern, str(error), re.DOTALL):
                raise Incomparable(limit) from error
        raise


def _zeros(temporaries):
    """gt4py takes data dimensions only from a declaration, and that assigns."""
    body = tuple(
        ir.Assign(
            ir.Ref(each.name, index=tuple(ir.Literal(n, "int32") for n in index)),
            ir.Literal(np.zeros((), each.dtype).item(), each.dtype),
            Site(),
        )
        for each in temporaries
        if each.data_dims
        for index in np.ndindex(each.data_dims)
    )
    return [ir.Block(ir.Order.PARALLEL, BOTTOM, TOP, body, Site())] if body else []


def main(first, count):
    outcomes = Counter()
    for check in (own_source, written_source):
        for seed in range(first, first + count):
            try:
                lines = difference(*check(seed))
            except Incomparable as reason:
                outcomes[check.__name__, str(reason)] += 1
                continue
            except (Refused, SourceError) as error:
                lines = str(error)
            outcomes[check.__name__, "fault" if lines else "equal"] += 1
            if lines:
                print(f"\n{check.__name__}({seed})\n{lines}", flush=True)
    for (check, outcome), number in sorted(outcomes.items()):
        print(f"{check}: {number} {outcome}")
    return any(outcome == "fault" for _, outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
