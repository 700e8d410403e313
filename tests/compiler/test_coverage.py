"""The warning of unwritten temporaries, where conditions decide."""

import itertools
import random
import re
import textwrap

import pytest

from ir_text import notices, typed
from stencil_backends.compiler import coverage
from stencil_backends.compiler.guards import guard_reads
from stencil_backends.compiler.unwritten import fill_unwritten


def is_warned_of(text):
    _, found = fill_unwritten(guard_reads(typed(text)))
    return any("'t'" in message for message, _ in notices(found))


SIGNS = ["<", "<=", ">", ">=", "==", "!="]
WRITE = "if a > 0:\n    t = a\n"
COLUMN = "PARALLEL[:]:\n if top == 0:\n  t = a\n"
PLANE = "FORWARD[:1]:\n if top == 0:\n  t: Field[IJ, np.float64] = a\n"
COVERED = [
    WRITE + "if 0 < a and b > 0:\n    out = t",
    WRITE + "out = t if a > 0 else b",
    WRITE + "if not a > 0 or t > 1:\n    out = b",
    WRITE + "if not a > 0:\n    t = b\nout = t",
    "m = a > 0\nif m:\n    t = a\na = b\nif m:\n    out = t",
    "f = 0\nif a > 0:\n    t = a\n    f = 1\nif f == 1:\n    out = t",
    "if a > 0:\n    t = a\n    a = a - b\nif a > 0:\n    out = t",
    WRITE + "while a > 0 and out < 9:\n    out = out + t",
    "PARALLEL[:]:\n if a > 0:\n  t = a\nFORWARD[1:-1]:\n if a > 0:\n  out = t",
    "if x > 0:\n    t = a\nif x > 0 and a > 0:\n    out = t[1, 0, 0]",
    "c = 0\nwhile c < 3:\n    t = a\n    c += 1\nout = t",
    "FORWARD[:1]:\n if K == 0:\n  t = a\n out = t",
    COLUMN + "PARALLEL[1:]:\n if top == 0 and a > 0:\n  out = t[0, 0, -1] + t.at(K=n)",
    COLUMN
    + "FORWARD[:]:\n if a > 0:\n  top = 2\nPARALLEL[:-1]:\n if top == 0:\n  out = t[0, 0, 1]",
    "FORWARD[:1]:\n if top > 0:\n  t = a\nFORWARD[1:]:\n if top > 0:\n  t = t[0, 0, -1]\n  out = t",
    PLANE + "BACKWARD[:]:\n if top == 0 and a > 0:\n  out = t\n  top = 1",
    "if K == 0:\n t = a\nelif K > 0:\n t = b\nout = t",
    "k = K + 1\nif k > 1:\n t = a\nif K > 200:\n out = t",
    "if K < n:\n t = a\nif K >= n:\n t = b\nout = t",
    "if K >= top:\n t = a\nif top < K or K == top:\n out = t",
    "PARALLEL[:]:\n if K > 0:\n  t = a\nPARALLEL[-1:]:\n out = t",
    "PARALLEL[:]:\n if K > 0:\n  t = a\nPARALLEL[:]:\n m = K > 1\n if m:\n  out = t[1, 0, 0]",
    "FORWARD[:]:\n if K == 0:\n  t = a\n if K > 0:\n  t = t[0, 0, -1] + a\n out = t",
    "FORWARD[:]:\n if K == 0:\n  t: Field[IJ, np.float64] = a\n else:\n  t = t + a\n out = t",
    "FORWARD[:]:\n if K == 0:\n  t: Field[IJ, np.float64] = a\n out = t",
    "PARALLEL[:1]:\n t = a\nPARALLEL[:]:\n out = t.at(K=0)",
]
EXPOSED = [
    "if K < n:\n t = a\nif K > n:\n t = b\nout = t",
    "if K < x:\n t = a\nif K >= x:\n t = b\nout = t",
    "PARALLEL[:]:\n if K < 900:\n  t = a\nPARALLEL[-1:]:\n out = t",
    "BACKWARD[:]:\n if K == 0:\n  t: Field[IJ, np.float64] = a\n out = t",
    "FORWARD[:]:\n if K == 1:\n  t: Field[IJ, np.float64] = a\n out = t",
    "PARALLEL[:1]:\n t = a\nPARALLEL[:]:\n out = t.at(K=1)",
    WRITE + "a = b\nif a > 0:\n    out = t",
    WRITE + "if a > 0 or b > 0:\n    out = t",
    WRITE + "if a <= 0:\n    t = b\nout = t",
    WRITE + "if a > 0:\n    out = t[1, 0, 0]",
    WRITE + "out = (t if a > 0 else b) + t",
    WRITE + "while out < 9:\n    if a > 0:\n        out = t\n    a = a + 1",
    "PARALLEL[1:]:\n if a > 0:\n  t = a\nPARALLEL[:]:\n if a > 0:\n  out = t",
    "FORWARD[:]:\n a = b\n if a[0,0,1] > 0:\n  t = a\nFORWARD[:]:\n if a[0,0,1] > 0:\n  out = t",
    "FORWARD[:]:\n if a[0,0,-1] > 0:\n  t = a\nFORWARD[:]:\n if a[0,0,-1] > 0:\n  out = t\n a = b",
    WRITE + "while (a > 0 and t > 1) or out < 9:\n    a = b",
    "PARALLEL[:]:\n if a > 0:\n  t = a\nFORWARD[:]:\n if a > 0:\n  out = t\n a[0, 0, 1] = b",
    "c = n\nwhile c < 3:\n    t = a\n    c += 1\nout = t",
    COLUMN + "PARALLEL[:]:\n if top == 0:\n  out = t[0, 0, -1]",
    COLUMN + "PARALLEL[:]:\n if top == 0:\n  out = t[1, 0, 0]",
    COLUMN + "FORWARD[:-1]:\n if top == 0:\n  out = t[0, 0, 1]\n top = 0",
    PLANE + "BACKWARD[:]:\n if top == 0:\n  out = t\n top = n",
    "PARALLEL[:]:\n if a > 0:\n  t = a\nPARALLEL[1:]:\n if a > 0:\n  out = t[0, 0, -1]",
]


@pytest.mark.parametrize("text", COVERED + EXPOSED)
def test_a_read_is_warned_of_unless_its_conditions_imply_a_write(text):
    assert is_warned_of(text) == (text in EXPOSED)


def test_what_takes_too_long_to_prove_is_warned_of(monkeypatch):
    monkeypatch.setattr(coverage, "_EFFORT", 3)
    assert is_warned_of(COVERED[0])


def random_body(rng, depth):
    def condition(depth=2):
        if not depth or rng.random() < 0.5:
            return rng.choice(["a > 0", "b > 0", "x > 0", "m", "f == 1"])
        form = rng.choice(["({} and {})", "({} or {})", "(not {})"])
        return form.format(condition(depth - 1), condition(depth - 1))

    def statement():
        if depth and rng.random() < 0.7:
            then, otherwise = (textwrap.indent(random_body(rng, depth - 1), " ") for _ in "ab")
            return f"if {condition()}:\n{then}" + f"else:\n{otherwise}" * rng.randint(0, 1)
        simple = ["t = a"] * 5 + ["f = 1", "f = 2", "a = 1.0", f"m = {condition()}"]
        return rng.choice([*simple, f"out = t if {condition()} else b"]) + "\n"

    return "".join(statement() for _ in range(rng.randint(1, 2)))


def test_random_branches_are_warned_of_just_if_python_finds_the_name_unbound():
    rng, verdicts = random.Random(0), []
    for _ in range(300):
        text = "m = b > 0\nf = 0\nif x > 0 and m:\n t = b\n" + random_body(rng, 2)
        text += f"if {rng.choice(['a > 0', 'm', 'f == 1'])}:\n out = t"
        try:
            for values in itertools.product((-1.0, 1.0), repeat=3):
                exec(text, dict(zip("abx", values, strict=True)))
            verdicts.append(False)
        except NameError:
            verdicts.append(True)
        assert is_warned_of(text) == verdicts[-1], text
    assert 50 < sum(verdicts) < 250


def test_random_conditions_on_levels_are_warned_of_just_if_some_level_has_a_gap():
    rng, verdicts = random.Random(0), []

    def condition():
        one, other = (
            f"{rng.choice(['K', 'K + 1', '2 * K'])} {rng.choice(SIGNS)} {rng.randint(0, 12)}"
            for _ in "ab"
        )
        return rng.choice([one, one, f"{one} and {other}", f"{one} or {other}"])

    for _ in range(300):
        first, second, third = condition(), condition(), condition()
        text = f"if {first}:\n t = a\nif {second}:\n t = b\nif {third}:\n out = t"
        gap = f"({third}) and not ({first} or {second})"
        verdicts.append(any(eval(gap, {"K": k}) for k in range(20)))
        assert is_warned_of(text) == verdicts[-1], text
    assert 50 < sum(verdicts) < 250


def random_sweeps(rng):
    """Each an order, a slice of levels, and a body. `t` is a plane in about a third of them."""
    is_plane = rng.random() < 0.3
    write = "t: Field[IJ, np.float64] = a" if is_plane else "t = a"
    reads = ["t"] if is_plane else ["t", "t[0, 0, -1]", "t[0, 0, 1]", "t.at(K=n)", "t.at(K=1)"]
    tests = ["top == 0"] * 5 + ["not top == 0", "top == 0 and a > 0", "a > 0", "K > 0", "x > 0"]
    tests += ["K == 0", "K < 2", "K >= 2"]

    def sweep(statements):
        levels = rng.choice([(0, None)] * 3 + [(0, 1), (1, None), (0, -1), (1, -1)])
        body = "".join(f"if {rng.choice(tests)}:\n {each}\n" for each in statements)
        return rng.choice(["FORWARD", "BACKWARD"]), levels, body

    others = [write, write, "top = 1", "top = 1", "top = 0", "top = n"]
    first = [[write], *(rng.sample(others, 2) for _ in range(rng.randint(0, 2)))]
    last = [f"out = {rng.choice(reads)}", *rng.sample(others, rng.randint(0, 2))]
    return is_plane, [*map(sweep, first), sweep(rng.sample(last, len(last)))]


def finds_a_gap(is_plane, sweeps, rng):
    """Runs one column of six levels in Python."""
    a, written = rng.choices([-1, 1], k=6), set()
    names = {"top": rng.choice([0, 0, 1]), "n": rng.choice([0, 5]), "x": rng.choice([-1, 1])}
    names |= {"seen": written, "at": (lambda k: 0) if is_plane else (lambda k: k)}
    for order, levels, body in sweeps:
        body = re.sub(r" t\b.* = a", " seen.add(at(K))", body)
        body = re.sub(r"t\[0, 0, (.*)\]", r"t.at(K=K + \1)", body).replace("= t\n", "= t.at(K=K)\n")
        body = re.sub(r"out = t.at\(K=(.*)\)", r"assert at(\1) in seen", body)
        for k in range(6)[slice(*levels)][:: 1 if order == "FORWARD" else -1]:
            names |= {"K": k, "a": a[k]}
            try:
                exec(body, names)
            except AssertionError:
                return True
    return False


def test_random_sweeps_are_warned_of_whenever_a_column_finds_a_gap():
    rng, silent = random.Random(0), 0
    for _ in range(600):
        is_plane, sweeps = random_sweeps(rng)
        text = "".join(
            f"{order}[{start}:{stop or ''}]:\n{textwrap.indent(body, ' ')}"
            for order, (start, stop), body in sweeps
        )
        if not is_warned_of(text):
            silent += 1
            assert not any(finds_a_gap(is_plane, sweeps, rng) for _ in range(40)), text
    assert silent > 80
