"""Whatever is not GTScript is refused with its file, its line and a sentence that helps."""

import functools
import inspect
import re
import textwrap

import numpy as np
import pytest

from kernel_runs import applying, captured, refusal, run
from stencil_backends.frontend.output import MAX_STATEMENTS, Output
from stencil_backends.gt4py_bridge.backends.gtscript import write_gtscript
from stencil_dsl import CompilationError, function_from_source, stencil
from stencil_dsl.operators import difference

SIGNATURE = (
    "def f(a: Field[float], b: Field[float], plane: Field[IJ, float], z: Field[K, float],"
    " v: Field[IJK, (float, (3,))], m: Field[IJK, (float, (2, 2))],"
    " table: GlobalTable[(float, (4,))], s: float, n: int, spare: Field[float] = None):\n"
)
NAMES = {"array": np.ones(3), "items": [1.0], "add": lambda x, y: x + y, "c": 1j}

# The line at fault ends with a #.
IN_A_COMPUTATION = {
    "b = typo": "'typo' is not defined",
    "b = sqtr(a)": "Did you mean 'sqrt'",
    "flux = a\nb = Flux": "Did you mean 'flux'",
    "b = ad(a, a)": "Did you mean 'add'",
    "b = math.sqtr(a)": "Did you mean 'sqrt'",
    "b = sum(a for i in rang(2))": "Did you mean 'range'",
    "b = average(a, I)": "Import it from stencil_dsl.operators",
    "b = a[1/2]": r"named ones, as in a\[I \+ 1\]",
    "b = a[I + 1/2, 0, 0]": "mixes two ways",
    "b = a[I + 1/3]": "only a constant integer or half can be added",
    "b = a[I + s]": "only a constant integer or half can be added",
    "b = a[K + n]": r"a\[0, 0, n\] for a computed offset",
    "b = a[0, 0, n + 1/2]": "A half offset must be a constant",
    "b = sum(a)": "Go through neighbours",
    "with horizontal(region[I[0] + 1/2, :]): #\n    b = a": "only whole constants",
    "for i in 3: #\n    b = a": r"write range\(3\)",
    "for i in K: #\n    b = a": "already runs on every point",
    "for i in 'IJ': #\n    b = a": r"as in \(I, J\)",
    "for i in range(4 / 2): #\n    b = a": "given 2.0. Divide with //",
    "for i, w in (1, 2): #\n    b = a": "has 2 variables.*enumerate",
    "for n in range(2): #\n    b = a": "'n' is in use as a parameter.*another name",
    "b = t #\nt = a": "'t' is read before anything is assigned",
    "b = math.nope": "has no attribute 'nope'",
    "b = array[0]": "'array' is an array.*GlobalTable",
    "array[0, 0, 0] = a": "'array' is not a parameter",
    "b = items[0]": "'items' is a list",
    "b = [a, a][0]": "cannot express a list",
    "b = c * a": "'c' is a complex",
    "b = np.roll(a, 1)": "'np.roll' has no counterpart",
    "print(a)": "'print' has no counterpart",
    "add(a, b)": "value is not used",
    "b = add(a)": r"does not fit lambda_\(x, y\)",
    "b = add[0]": "'add' is a function, which cannot be indexed",
    "b = 10**400": "too large even for a float",
    "b = add": "a function where a number is needed",
    "b = a(1)": "'a' is a computed value, not a function",
    "b = sqrt(a, a)": "'sqrt' takes one argument",
    "b = 1.0 if I == 0 else a": "only K is a value",
    "b = I": "only K is a value",
    "b = a[0, 0]": r"as in a\[0, 0, 0\]",
    "b = a[n, 0, 0]": "offset along I must be a constant",
    "b = a[0.3, 0, 0]": "integers or halves",
    "b = a[0, 0, K - 1]": "K cannot be part of one",
    "b = a[J + 1, I]": "order I, J, K",
    "b = a[0:2, 0, 0]": "a slice",
    "b = z[I + 1]": r"only the axes \(K\)",
    "b = plane.at(K=0)": "no K axis",
    "b = a.at(0)": r"\.at\(K=\.\.\.\)",
    "b = table[0]": r"table\.A\[",
    "b = table.A[4]": "out of bounds",
    "b = v": r"as in v\.A\[0\]",
    "b = v[0, 0, 0][0, 1]": "1 data dimension",
    "v = m @ v": "do not match",
    "m = v": "dimension mismatch",
    "t[0, 0, 0][1] = a": "declared explicitly",
    "table.A[0] = a": "forbidden",
    "s = a": "scalar parameter",
    "z = a": "read-only",
    "plane = a": r"computation\(FORWARD\)",
    "b[1, 0, 0] = a": "Shift the other side",
    "b[0, 0, 1] = a": "FORWARD or BACKWARD",
    "a = b = 0": "one `=`",
    "a, b = 1, 2, 3": "2 targets",
    "t: complex = a": "not a type",
    "b = b[1, 0, 0]": "another name",
    "t = a[1, 0, 0] #\na = t": "writes 'a' and reads it at an offset",
    "t = a\nb = t[0, 0, 1] #": "in PARALLEL loops: `t`",
    "t = a\nwhile t < 3: #\n    u = t[1, 0, 0]\n    t = u + 1": "the loop writes 't'",
    "with horizontal(region[J[0], :]): #\n    b = a": "not along J",
    "with horizontal(region[I[-1] : I[0], :]): #\n    b = a": "ends before it starts",
    "with horizontal(region[n, :]): #\n    b = a": "bound is a constant",
    "with horizontal(region[I[0]]): #\n    b = a": "along I and J",
    "with interval(0, 1): #\n    b = a": "cannot start here",
    "if a > 0:\n    b = 1\nelif typo: #\n    b = 2": "'typo'",
    "if __INLINED(s > 0): #\n    b = a": "plain `if`",
    "if spare is None: #\n    b = a": "which arguments are None",
    "compile_assert(1 > 2)": "Assertion failed",
    "for each in range(n): #\n    b = a": "use `while`",
    "for x in range(10**6): #\n    b += a": "makes 1,000,000 passes. The limit is 100,000",
    "for x in range(999):\n    b = sum(a for y in range(999)) #": "998,001 passes, with those",
    "for x in range(0, 3, 0): #\n    b = a": "cannot be 0",
    "for x in a: #\n    b = a": "a tuple or a range is needed",
    "for x, y in zip((a, b), (1,), strict=True): #\n    b = a": r"differ in length: \[1, 2\]",
    "for s in (1, 2): #\n    b = a": "'s' is in use",
    "for x in (a, b):\n    x = 2 * x #": r"cannot be assigned.*x\[0, 0, 0\] =",
    "if s > 0:\n    for x in (1, 2):\n        b += x\nb = x #": "no value after its `for`",
    "for x in (1, 2): #\n    b = a\nelse:\n    b = 0": "no `else`",
    "b = sum(x for x in (a, b) if x > 0)": "`if` of a generator must follow from constants",
    "r = 1\nif s > 0:\n    r = 2\nb = a[r, 0, 0] #": "must be a constant",
    "r = 1\nwhile r < 3:\n    b += a[r, 0, 0] #\n    r += 1": "must be a constant",
    "b[1 / 2, 0, 0] = a": "assigned at a half offset",
    "while a > 0:\n    break #": "no `break`",
    "return a": "returns nothing",
}
AT_THE_TOP = {
    "b = a": "outside any interval",
    "t = s": "outside any interval",
    "from __externals__ import X\nwith computation(PARALLEL), interval(X, None): #\n b = a": "ext",
    "import math": "top of the module",
    "if s > 0: #\n with computation(PARALLEL), interval(...):\n  b = a": "Move the `if` inside",
    "with computation(2), interval(...): #\n b = a": "PARALLEL, FORWARD or BACKWARD",
    "with interval(...): #\n b = a": "belongs in `with computation",
    "with computation(FORWARD):\n b = a #": "outside any interval",
    "with computation(FORWARD), interval(0, n + 1): #\n b = a": r"`n \+ 1` is none of these",
    "with computation(FORWARD):\n with interval(0, 1): b = a\n with interval(3, 2): #\n  b = a": (
        "ends above it"
    ),
    "with computation(BACKWARD): #\n with interval(0, 1): b = a\n with interval(1, 2): b = a": (
        "from the top down"
    ),
    "with computation(FORWARD): #\n with interval(0, 2): b = a\n with interval(1, 3): b = a": (
        "Overlapping"
    ),
}


def check(body, before, pattern):
    body = body if "#" in body else body + " #"
    text = SIGNATURE + before + textwrap.indent(body, " " * 8)
    number, line = next(item for item in enumerate(text.split("\n"), 1) if item[1].endswith("#"))
    message = refusal(function_from_source(text, **NAMES))
    assert re.search(pattern, message)
    assert message.endswith(f"line {number}, in f\n    {line.strip()}")


@pytest.mark.parametrize("body", IN_A_COMPUTATION)
def test_mistakes_in_a_computation(body):
    check(body, "    with computation(PARALLEL), interval(...):\n", IN_A_COMPUTATION[body])


@pytest.mark.parametrize("body", AT_THE_TOP)
def test_mistakes_around_computations(body):
    check(body, "", AT_THE_TOP[body])


@pytest.mark.parametrize(
    ("parameter", "message"),
    [
        ("b", "'b' has no annotation"),
        ("b: Field", "not a type"),
        ("b: Field[complex]", "not a type that stencils compute with"),
        ("b: Field['real']", "Missing 'real' dtype"),
        ("b: Field[(J, I), float]", "order I, J, K"),
        ("b: Typo", "'Typo' is not defined"),
        ("b: Field[float] = 0", "only be None"),
        ("b: int = 0.5", "not of type int64"),
    ],
)
def test_mistakes_in_a_signature(parameter, message):
    function = function_from_source(f"def f(\n    a: float,\n    {parameter},\n):\n    pass")
    with pytest.raises(CompilationError, match=f"(?s){message}.*line 3, in f"):
        captured(function)


def noisy(x):
    print(x)
    return x


def outer(x):
    return 2 * noisy(x)


def test_a_mistake_in_a_helper_shows_the_chain_of_calls():
    broken = stencil(applying(outer))
    with pytest.raises(CompilationError) as caught:
        run(broken)
    first = {f: inspect.getsourcelines(f)[1] for f in (outer, noisy)}
    assert str(caught.value).endswith(
        "in apply\n    out = helper(a)\n"
        f'  File "{__file__}", line {first[outer] + 1}, in outer\n    return 2 * noisy(x)\n'
        f'  File "{__file__}", line {first[noisy] + 1}, in noisy\n    print(x)'
    )
    assert caught.value.__cause__ is not None


def even(n):
    return True if n == 0 else odd(n - 1)


def odd(n):
    return False if n == 0 else even(n - 1)


def checked(x):
    assert x > 0
    return x


def half_returning(x):
    if x > 0:
        return x


def writing(x):
    x = 0.0


@pytest.mark.parametrize(
    ("helper", "message", "line"),
    [
        (even, "recursion", "else even(n - 1)"),
        (checked, "no `assert`", "assert x > 0"),
        (half_returning, "only one branch", "if x > 0:"),
        (writing, "returns nothing", "out = helper(a)"),
    ],
)
def test_helpers_that_cannot_be_inlined(helper, message, line):
    found = refusal(applying(helper))
    assert message in found
    assert found.endswith(line)


def twice(f, x):
    return f(f(x))


@pytest.mark.parametrize(
    "doubled", [lambda f: lambda x: f(x) + f(x), lambda f: functools.partial(twice, f)]
)
def test_helpers_that_fan_out_are_refused_before_they_are_inlined(doubled, monkeypatch):
    helper, steps = abs, []
    for _ in range(60):
        helper = doubled(helper)
    count = Output.count
    monkeypatch.setattr(Output, "count", lambda *args: steps.append(count(*args)))
    assert f"more than {MAX_STATEMENTS:,} statements" in refusal(applying(helper))
    assert len(steps) < MAX_STATEMENTS / 50


def test_many_calls_within_the_limit_are_all_inlined():
    helper = functools.partial(twice, lambda x: x + 1.0)
    for _ in range(9):
        helper = functools.partial(twice, helper)
    source = write_gtscript(captured(applying(helper))).source
    assert source.count("+ 1.0") == 2**10


def test_a_hint_knows_the_names_that_a_misspelling_leaves_uncaptured():
    def limiter(x):
        return x

    def imports(x):
        from __externals__ import DAMPING  # noqa: F401

        return DAMPNG * x  # noqa: F821

    assert "mean 'difference'" in refusal(applying(lambda x: diference(x, 0)))  # noqa: F821
    assert "mean 'limiter'" in refusal(applying(lambda x: limitter(x)))  # noqa: F821
    assert "mean 'DAMPING'" in refusal(applying(imports), externals={"DAMPING": 2})


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("a, 0", "gives an axis is I, J or K, not a number"),
        ("a, 'x'", "without quotes"),
        ("a, (I, J)", "go through them with `for`"),
        ("I, a", "check their order"),
    ],
)
def test_an_operator_that_is_given_no_axis_says_what_one_is(arguments, advice):
    helper = function_from_source(f"lambda a: difference({arguments})", difference=difference)
    assert advice in refusal(applying(helper))
