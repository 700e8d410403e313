"""Ctrl-C in a `while` loop."""

import signal

import pytest

from sandbox import STENCILS

SPIN = """
import signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)

@stencil
def spin(x: Field[float], passes: Field[float]):
    with computation(PARALLEL), interval(...):
        while abs(x) > 0.5:
            passes += 1.0
            x = {update}

grid = Indices.regular(Periodic(128), Periodic(128), Bounded(4))
x, passes = Field(grid, space), Field(grid, space)
with record() as program:
    spin(grid, space, x, passes)
x.set(1.0)

def press(times, then=lambda: None):
    def keys():
        while passes.data.max() < 1e5:
            time.sleep(0.01)
        for _ in range(times):
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.3)
        then()
    threading.Thread(target=keys, daemon=True).start()
"""


@pytest.mark.parametrize("update", ["-x", "2.0 + sin(x)"], ids=["vectorised", "scalar"])
@pytest.mark.parametrize("call", ["spin(grid, space, x, passes)", "program.run(5)"])
def test_the_second_ends_a_loop_that_never_converges(box, call, update):
    done = box.run(spinning(update), f"press(2); {call}", status=-signal.SIGINT)
    assert "KeyboardInterrupt: A second Ctrl-C ended a loop" in done.stderr


def spinning(update):
    return STENCILS + SPIN.format(update=update)


def test_the_first_waits_for_the_call_and_later_calls_are_whole(box):
    script = """
    def converge():  # from outside; a loop in mid-pass may write its old value back
        while not ended:
            x.data[...] = 0.0

    for times in (2, 1):
        x.set(1.0), passes.set(0.0)
        ended = False
        press(times, then=converge if times == 1 else lambda: None)
        try:
            spin(grid, space, x, passes)
        except KeyboardInterrupt as interrupt:
            ended = True
            print("incomplete" in str(interrupt), not x.data.any())
    """
    assert box.run(spinning("-x"), script).stdout == "True False\nFalse True\n"
