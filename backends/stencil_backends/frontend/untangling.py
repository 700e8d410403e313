"""Take a statement apart into several, of which each assigns once or is one loop.

    if a > 0:                          if' = a > 0
        t = t[0, 0, 1]                 if if':
        out = t                 ->         t' = t[0, 0, 1]
                                       if if':
                                           t = t'
                                       if if':
                                           out = t

Other statements can then go between them. What a condition says of `K` is repeated beside its flag,
so that it still narrows the levels of each part.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from stencil_backends.contract import ir


def untangled(
    statement: ir.Statement,
    fields: Mapping[str, ir.Variable],
    temporaries: dict[str, ir.Variable],
    cutting: set[str],
) -> list[ir.Statement]:
    """`temporaries` gains those that it needs. A statement that is apart comes back alone.

    No part reads on another level a temporary that it writes or, if it writes a field, one of
    `cutting`. A loop stays as it is.
    """
    untangler = _Untangler(fields, temporaries, cutting)
    return [statement] if untangler.is_apart(statement) else untangler.run(statement, None)


@dataclass
class _Untangler:
    fields: Mapping[str, ir.Variable]
    temporaries: dict[str, ir.Variable]
    cutting: set[str]

    def is_apart(self, statement: ir.Statement) -> bool:
        if isinstance(statement, ir.While):
            return True
        written = ir.written((statement,))
        names = (written - self.fields.keys()) | (
            self.cutting if written & self.fields.keys() else set()
        )
        if any(ref.name in names and ref.leaves_level for ref in ir.refs(*ir.inputs(statement))):
            return False
        match statement:
            case ir.If(_, [only], []) | ir.Horizontal(_, [only]):
                return self.is_apart(only)
        return isinstance(statement, ir.Assign)

    def run(self, statement: ir.Statement, mask: ir.Expr | None) -> list[ir.Statement]:
        site = statement.site
        match statement:
            case ir.If(condition, then, otherwise):
                taken, other = self.new("if", "bool"), self.new("else", "bool")
                result: list[ir.Statement] = [ir.Assign(taken, _both(mask, condition), site)]
                if otherwise:
                    result.append(ir.Assign(other, _both(mask, ir.Call("not", (taken,))), site))
                for body, flag, holds in ((then, taken, True), (otherwise, other, False)):
                    levels = _all_of(mask and _of_level(mask, True), _of_level(condition, holds))
                    own = _both(levels, flag)
                    result += [each for inner in body for each in self.run(inner, own)]
                return result
            case ir.Horizontal(_, inside):
                apart = [each for inner in inside for each in self.run(inner, mask)]
                return [replace(statement, body=(each,)) for each in apart]
            case ir.Assign(target, value) if not self.is_apart(statement):
                variable = self.fields.get(target.name) or self.temporaries[target.name]
                steps = [ir.Assign(held := self.new(variable.shown, variable.dtype), value, site)]
                indices = []
                for index in target.index:
                    if not isinstance(index, ir.Literal):
                        steps.append(ir.Assign(self.new("index", "int64"), index, site))
                    indices.append(index if isinstance(index, ir.Literal) else steps[-1].target)
                steps.append(ir.Assign(replace(target, index=tuple(indices)), held, site))
                return _under(mask, steps)
        return _under(mask, [statement])

    def new(self, label: str, dtype: str) -> ir.Ref:
        name = f"{label}'{len(self.temporaries)}"
        self.temporaries[name] = ir.Variable(name, dtype, label=label)
        return ir.Ref(name)


def _under(mask: ir.Expr | None, steps: Sequence[ir.Statement]) -> list[ir.Statement]:
    return [step if mask is None else ir.If(mask, (step,), (), step.site) for step in steps]


def _both(mask: ir.Expr | None, condition: ir.Expr) -> ir.Expr:
    return condition if mask is None else ir.Call("and", (mask, condition))


def _all_of(one: ir.Expr | None, other: ir.Expr | None) -> ir.Expr | None:
    return one if other is None else _both(one, other)


def _of_level(condition: ir.Expr, holds: bool) -> ir.Expr | None:
    """A condition on `K` that is true wherever `condition` comes out as `holds`."""
    if not ir.has_level(condition):
        return None
    if ir.is_uniform(condition):
        return condition if holds else ir.Call("not", (condition,))
    match condition:
        case ir.Call("not", (negated,)):
            return _of_level(negated, not holds)
        case ir.Call("and" | "or" as op, args):
            one, other = (_of_level(arg, holds) for arg in args)
            if (op == "and") == holds:
                return _all_of(one, other)
            return one and other and ir.Call("or", (one, other))
    return None
