"""GTScript text to typed IR, and IR back to text, so that a pass's test reads like its docstring.

Both ways, statements without a header stand in one `PARALLEL[:]`, and `FORWARD[1:]:` is short for
`with computation(FORWARD), interval(1, None):`.
"""

import re
import textwrap

from stencil_backends import frontend
from stencil_backends.capture import capture
from stencil_backends.compiler import flat
from stencil_backends.compiler.flatten import flatten
from stencil_backends.compiler.level_sets import OPEN
from stencil_backends.compiler.versions import rename_versions
from stencil_backends.contract import ir
from stencil_backends.contract.geometry import Bound
from stencil_dsl import function_from_source

PARAMETERS = {
    **dict.fromkeys(("a", "b", "out"), "Field[np.float64]"),
    "surface": "Field[IJ, np.float64]",
    "top": "Field[IJ, np.int64]",
    "x": "np.float64",
    "n": "np.int64",
}
"""A stencil has those of these that its text names. Any other name is a temporary."""

_HEADER = re.compile(r"^(PARALLEL|FORWARD|BACKWARD)\[(.*):(.*)\]:$", re.MULTILINE)
_WHOLE = "PARALLEL[:]:"
_INFIX = {"+", "-", "*", "/", "%", "<", "<=", ">", ">=", "==", "!=", "and", "or"}


def lines(text):
    return textwrap.dedent(text).strip("\n").rstrip()


def typed(text, vertical_extents=False, **parameters):
    """The stencil with this body. Other keywords declare further parameters."""
    body = lines(text)
    if not _HEADER.search(body):
        body = "\n".join(_block(_WHOLE, body.splitlines()))
    body = _HEADER.sub(
        lambda m: f"with computation({m[1]}), interval({m[2] or 0}, {m[3] or None}):", body
    )
    named = {name: kind for name, kind in PARAMETERS.items() if re.search(rf"\b{name}\b", body)}
    signature = ", ".join(f"{name}: {kind}" for name, kind in (named | parameters).items())
    function = function_from_source("\n".join(_block(f"def f({signature}):", body.splitlines())))
    types = {"float_type": "float64", "int_type": "int64"}
    return frontend.parse(capture(function, vertical_extents=vertical_extents, **types))


def flattened(text, **parameters):
    """The stencil as the passes on the flat form are given it."""
    return rename_versions(*flatten(typed(text, **parameters)))


def shown(stencil):
    """An `ir.Stencil` or a `flat.Flat`. Passes' names are numbered by first appearance."""
    if isinstance(stencil, flat.Flat):
        parts = [(s.order, s.interval, _steps(s.steps, stencil.clips)) for s in stencil.sections]
    else:
        parts = [(b.order, (b.start, b.stop, b.clipped), _body(b.body)) for b in stencil.blocks]
    text = [line for order, levels, body in parts for line in _block(_header(order, *levels), body)]
    if len(parts) == 1 and text[0] == _WHOLE:
        text = parts[0][2]
    return _renumbered("\n".join(text))


def expression(expr):
    match expr:
        case ir.Literal(value, dtype):
            return f"{value}f" if dtype == "float32" else str(value)
        case ir.Scalar(name):
            return name
        case ir.Level():
            return "K"
        case ir.Ref():
            return _ref(expr)
        case ir.Call("cast", (arg,), dtype):
            return f"{dtype}({expression(arg)})"
        case ir.Call("not", (arg,)):
            return f"not {_operand(arg)}"
        case ir.Call("select", args):
            return "{1} if {0} else {2}".format(*map(_operand, args))
        case ir.Call(op, args) if op in _INFIX:
            return f" {op} ".join(map(_operand, args))
    return f"{expr.op}({', '.join(map(expression, expr.args))})"


def zone(terms, clips):
    """`box(0, 1, 0, 0)` is the box grown by that extent, and `box & region[...]` a clipped area."""

    def area(number):
        if number == 0:
            return "box"
        clip = clips[number - 1]
        return "(" + " & ".join([zone(clip.zone, clips), *map(_region, clip.regions)]) + ")"

    return " | ".join(area(n) + (str(tuple(by)) if any(by) else "") for n, by in terms)


def levels(start, stop):
    """As a slice. Levels beyond the box are `bottom-1` and `top+1`."""

    def end(bound, default):
        if not isinstance(bound, Bound):
            return expression(bound)
        if bound.offset == 0:
            return "" if bound.from_end == default else ("bottom", "top")[bound.from_end]
        if bound.from_end == (bound.offset > 0):
            return f"{('bottom', 'top')[bound.from_end]}{bound.offset:+}"
        return str(bound.offset)

    return f"[{end(start, False)}:{end(stop, True)}]"


def notices(found):
    """Each message, with the statement that it points at."""
    return [(notice.message, notice.site.text) for notice in found]


def _operand(expr):
    is_compound = isinstance(expr, ir.Call) and expr.op in {*_INFIX, "select"}
    return f"({expression(expr)})" if is_compound else expression(expr)


def _ref(ref):
    i, j, k = ref.offset
    if ref.absolute:
        place = f".at(K={expression(ref.level)})"
    elif ref.level is not None:
        place = f"[{i}, {j}, <{expression(ref.level)}>{f'{k:+}' if k else ''}]"
    else:
        place = f"[{i}, {j}, {k}]" if any(ref.offset) else ""
    if ref.guard:
        place += "{{{}:{}}}".format(*(end if end < OPEN else "" for end in ref.guard))
    return ref.name + place + "".join(f"[{expression(index)}]" for index in ref.index)


def _region(region):
    def end(axis, bound):
        if bound is None:
            return ""
        offset = bound.offset + bound.from_end  # `I[-1]` is one before the end
        return f"{axis}[{-bound.from_end}]{f'{offset:+}' if offset else ''}"

    return "region[{}:{}, {}:{}]".format(*map(end, "IIJJ", region))


def _header(order, start, stop, clipped):
    return f"{order.name}{levels(start, stop)}{'' if clipped else ' unclipped'}:"


def _block(header, body):
    return [header, *(f"    {line}" for line in body)]


def _body(statements):
    return [line for statement in statements for line in _statement(statement)]


def _statement(statement):
    if isinstance(statement, ir.Assign):
        return [f"{expression(statement.target)} = {expression(statement.value)}"]
    body = _body(statement.body)
    if isinstance(statement, ir.Horizontal):
        return _block(f"with horizontal({_region(statement.region)}):", body)
    if isinstance(statement, ir.While):
        return _block(f"while {expression(statement.condition)}:", body)
    otherwise = _block("else:", _body(statement.otherwise)) if statement.otherwise else []
    return [*_block(f"if {expression(statement.condition)}:", body), *otherwise]


def _steps(steps, clips):
    return [line for step in steps for line in _step(step, clips)]


def _step(step, clips):
    notes = [f"when {expression(condition)}" for condition in step.when]
    if step.zone:
        notes.append(f"on {zone(step.zone, clips)}")
    else:
        notes += [f"in {_region(region)}" for region in step.regions]
    if isinstance(step, flat.Loop):
        header = "  ".join([f"while {expression(step.active)}", *notes])
        return _block(f"{header}:", _steps(step.body, clips))
    mask = [] if step.mask is None else [f"where {expression(step.mask)}"]
    return ["  ".join([f"{expression(step.target)} = {expression(step.value)}", *mask, *notes])]


def _renumbered(text):
    """The passes' own numbers follow from the order of their work, which no test should fix."""
    seen = {}

    def number(match):
        names = seen.setdefault(match[1], [])
        if match[0] not in names:
            names.append(match[0])
        return f"{match[1]}{names.index(match[0]) + 1}"

    return re.sub(r"(\w*#[a-z]*|[a-z]\w*[:'])\d+", number, text)
