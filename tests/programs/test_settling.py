"""The passes that lower a recording's scalars, and place the finishes of its reductions."""

from stencil_backends.contract.arithmetic import Evaluate
from stencil_backends.contract.reckoning import Finish, Reduce
from stencil_dsl import IJK, PARALLEL, Field, computation, interval, iterate, record, stencil
from stencil_dsl._programs.lowering import lower
from stencil_dsl._programs.settling import invariants, settle
from stencil_dsl._programs.slots import Slots
from step_ops import GRID


@stencil
def add(a: Field[float], x: float):
    with computation(PARALLEL), interval(...):
        a += x


def lowered(step):
    with record() as program:
        step(*(Field(GRID, IJK) for _ in "uvw"))
    recording = program._runner.recording
    return lower(recording, Slots(recording))


def words(ops):
    def word(op):
        if isinstance(op, Finish):
            return f"finish{len(op.reductions)}"
        if isinstance(op, Reduce):
            return op.terms.name
        return op.name if isinstance(op, Evaluate) else type(op).__name__.lower()

    return " ".join(map(word, ops)).replace(" refresh", "")


def test_a_loop_is_lowered_to_a_counter_and_a_flag():
    def step(u, v, w):
        for loop in iterate(3):
            loop.until(u.mean())

    wanted = "convert convert loop sum truediv truth or_ le sub or_ repeat"
    assert words(lowered(step)) == wanted


def test_a_finish_waits_until_its_result_is_needed_and_is_shared():
    def step(u, v, w):
        b, c = u.max() / 2, v.sum()
        add(GRID, IJK, w, 1.0)
        add(GRID, IJK, u, b + c)

    before = lowered(step)
    assert words(before) == "max truediv sum compute add convert compute"
    assert words(settle(before, ())) == "max sum compute finish2 truediv add convert compute"


def test_no_call_overtakes_a_scalar_that_may_fail():
    def step(u, v, w):
        _ = 2 / u.max()
        add(GRID, IJK, w, 1.0)

    assert words(settle(lowered(step), ())) == "max finish1 truediv compute"


def test_a_sum_is_rough_only_if_its_terms_last_until_its_finish():
    def step(u, v, w):
        u.sum(), v.sum()
        add(GRID, IJK, v, 1.0)

    assert [op.roughly for op in settle(lowered(step), ())[-1].reductions] == [True, False]
    assert [op.roughly for op in settle(lowered(step), {0})[-1].reductions] == [False, False]


def test_a_reduction_of_what_no_call_writes_is_invariant():
    def step(u, v, w):
        add(GRID, IJK, v, u.min() + v.max())

    assert words(invariants(lowered(step), (), ())) == "min"
    assert not invariants(lowered(step), {0}, ())
