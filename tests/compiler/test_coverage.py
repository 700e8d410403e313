"""The warning of unwritten temporaries, where conditions decide."""

import itertools
import random
import textwrap

import pytest

from ir_text import notices, typed
from stencil_backends.compiler import coverage
from stencil_backends.compiler.unwritten import fill_unwritten


def is_warned_of(text):
    return any("'t'" in message for message, _ in notices(fill_unwritten(typed(text))[1]))


WRITE = "if a > 0:\n    t = a\n"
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
]
EXPOSED = [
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
