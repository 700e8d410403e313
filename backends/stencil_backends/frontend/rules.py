"""What one interval may not both write and read. These are the rules of `gtir.VerticalLoop`."""

from stencil_backends.contract import ir
from stencil_backends.contract.errors import SourceError
from stencil_backends.contract.geometry import Bound


def check_intervals(stencil: ir.Stencil) -> None:
    shown = {variable.name: variable.shown for variable in (*stencil.fields, *stencil.temporaries)}
    existing = {field.name for field in stencil.fields}
    parameters = frozenset(existing)
    for block in stencil.blocks:
        statements = [s for s in ir.statements(block.body) if not isinstance(s, ir.Horizontal)]
        written = {s.target.name for s in statements if isinstance(s, ir.Assign)}
        levels_race = block.order is ir.Order.PARALLEL and not _is_one_level(block)
        for statement in statements:
            for ref in ir.refs(*ir.expressions(statement)):
                if ref.name not in written:
                    continue
                if ref.offset[:2] != (0, 0) and ref.name in existing:
                    message = _sideways(shown[ref.name], ref.name in parameters)
                    raise SourceError(message, statement.site)
                if levels_race and (ref.offset[2] or ref.level is not None):
                    raise SourceError(_vertical(shown[ref.name], ref), statement.site)
        existing |= written


def _is_one_level(block: ir.Block) -> bool:
    start = block.start
    return isinstance(start, Bound) and block.stop == Bound(start.from_end, start.offset + 1)


def _sideways(name: str, is_parameter: bool) -> str:
    found = f"Illegal write and read with horizontal offset: this interval writes '{name}'"
    if is_parameter:
        return f"{found} and reads it at an offset in I or J. Write the result to another field."
    return (
        f"{found}, which an earlier one has written, and reads it at an offset in I or J. "
        "Give the temporary another name here."
    )


def _vertical(name: str, ref: ir.Ref) -> str:
    how = "k-offsets" if ref.level is None else "`VariableKOffset` and/or `AbsoluteKIndex`"
    return (
        f"Not allowed to write and read with {how} in PARALLEL loops: `{name}`. Read it in a "
        "later computation, or sweep with computation(FORWARD) or computation(BACKWARD)."
    )
