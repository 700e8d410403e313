"""What gt4py's frontend makes of a stencil, before any of gt4py's passes, as our IR."""

import warnings

from gt4py.cartesian.definitions import BuildOptions
from gt4py.cartesian.frontend.gtscript_frontend import GTScriptFrontend
from gt4py.cartesian.gtc import common, gtir

from stencil_backends.contract import ir
from stencil_backends.contract.errors import Site
from stencil_backends.contract.geometry import Bound, Region

_CASTS = ("int32", "int64", "float32", "float64")
_RENAMED = {"pow": "**", "mod": "%"}


class Refused(Exception):
    """gt4py's frontend has raised an error, which is often not one of its own classes."""


def parse_with_gt4py(function, externals, literal_float_precision, literal_int_precision):
    """The options are those of `gtscript.stencil`. No statement of the result has a site."""
    options = BuildOptions(
        name=function.__name__,
        module=function.__module__,
        literal_float_precision=literal_float_precision,
        literal_int_precision=literal_int_precision,
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is an experimental feature")
        try:
            stencil = GTScriptFrontend.generate(function, externals, {}, options, "numpy")
        except Exception as error:
            raise Refused(f"{type(error).__name__}: {error}") from error
    loops, parameters = stencil.vertical_loops, stencil.params
    scalars = [each for each in parameters if isinstance(each, gtir.ScalarDecl)]
    return ir.Stencil(
        name=stencil.name,
        fields=tuple(_variable(each) for each in parameters if isinstance(each, gtir.FieldDecl)),
        scalars=tuple(ir.Scalar(str(each.name), _dtype(each)) for each in scalars),
        temporaries=tuple(_variable(each) for loop in loops for each in loop.temporaries),
        blocks=tuple(map(_block, loops)),
        float_type=f"float{literal_float_precision}",
        int_type=f"int{literal_int_precision}",
    )


def _dtype(node):
    return ir.UNTYPED if node.dtype == common.DataType.AUTO else node.dtype.name.lower()


def _variable(node):
    axes = "".join(axis for axis, has in zip("IJK", node.dimensions, strict=True) if has)
    return ir.Variable(str(node.name), _dtype(node), axes, tuple(node.data_dims))


def _block(loop):
    start, stop = _bound(loop.interval.start), _bound(loop.interval.end)
    return ir.Block(ir.Order[loop.loop_order.name], start, stop, _body(loop.body), Site())


def _bound(node):
    if isinstance(node, common.RuntimeAxisBound):
        return _expression(node.offset)
    return None if node is None else Bound(node.level == common.LevelMarker.END, node.offset)


def _body(nodes):
    return tuple(map(_statement, nodes))


def _statement(node):
    match node:
        case gtir.ParAssignStmt():
            return ir.Assign(_reference(node.left), _expression(node.right), Site())
        case gtir.HorizontalRestriction():
            ends = (end for span in node.mask.intervals for end in (span.start, span.end))
            return ir.Horizontal(Region(*map(_bound, ends)), _body(node.body), Site())
        case gtir.While():
            return ir.While(_expression(node.cond), _body(node.body), Site())
    otherwise = _body(node.false_branch.body) if node.false_branch else ()
    return ir.If(_expression(node.cond), _body(node.true_branch.body), otherwise, Site())


def _expression(node):
    match node:
        case gtir.FieldAccess():
            return _reference(node)
        case gtir.ScalarAccess():
            return ir.Scalar(str(node.name))
        case gtir.IteratorAccess():
            return ir.Level(_dtype(node))
        case gtir.Literal():
            return _literal(node)
        case gtir.Cast():  # the frontend casts only True and False, to bool
            return _expression(node.expr)
        case gtir.UnaryOp():
            return _call({"-": "neg", "not": "not"}[node.op.value], node.expr)
        case gtir.BinaryOp():
            return _call(node.op.value, node.left, node.right)
        case gtir.TernaryOp():
            return _call("select", node.cond, node.true_expr, node.false_expr)
    name = node.func.value
    if name in _CASTS:
        return ir.Call("cast", (_expression(node.args[0]),), name)
    return _call(_RENAMED.get(name, name.replace("arc", "a")), *node.args)


def _call(op, *args):
    return ir.Call(op, tuple(map(_expression, args)))


def _reference(node):
    name, offset = str(node.name), node.offset
    index = tuple(map(_expression, node.data_index))
    if isinstance(offset, common.CartesianOffset):
        return ir.Ref(name, (offset.i, offset.j, offset.k), index=index)
    absolute = isinstance(offset, gtir.AbsoluteKIndex)
    return ir.Ref(name, level=_expression(offset.k), absolute=absolute, index=index)


def _literal(node):
    if node.dtype == common.DataType.BOOL:
        return ir.Literal(node.value in (common.BuiltInLiteral.TRUE, "True"), "bool")
    return ir.Literal(float(node.value) if node.dtype.isfloat() else int(node.value), _dtype(node))
