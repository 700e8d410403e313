"""The same ops run on any arrays, chained wherever no Python has to come between."""

import numpy as np
import pytest

from stencil_backends.steps.binding import Binder, bind_call
from stencil_backends.steps.ops import Agree, Send, Wait
from stencil_dsl._fields.refreshes import lower_refreshes
from step_ops import compute, refresh


def arrays_of(seed, order="F"):
    values = np.random.default_rng(seed).uniform(size=(6, 4, 3))
    padded = np.pad(values, ((2, 2), (2, 2), (0, 0)), "wrap")
    return np.array(padded, order=order), np.zeros(padded.shape, order=order)


def there_and_back(backend=None):
    first = compute(0, "s * a[1, 0, 0]", 0, 1, (1,), backend)
    return [first, refresh(0, 1), compute(1, "s + a[0, -1, 0]", 1, 0, (0,)), refresh(1, 0)]


class Witness:
    """A transport, its transfer and the peers, all of which only take notes."""

    def __init__(self):
        self.notes = []

    def start(self, arrays):
        self.notes.append(("start", [float(array[2, 2, 0]) for array in arrays]))
        return self

    def finish(self):
        self.notes.append("finish")

    def share(self, error):
        self.notes.append(type(error))


@pytest.mark.parametrize(("backend", "runs"), [("native:cpu", 1), ("numpy", 2)])
def test_one_step_serves_arrays_anywhere(backend, runs):
    ops = lower_refreshes(there_and_back(backend))
    for seed, order in enumerate("FC"):
        arrays = arrays_of(seed, order)
        expected = 5.0 + np.roll(2.0 * arrays[0][2:-2, 2:-2], (-1, 1), (0, 1))
        step = Binder(arrays).step(ops)
        assert len(step.runs) == runs
        for run in step.runs:
            run(arrays, (5.0, 2.0))
        np.testing.assert_array_equal(arrays[0], np.pad(expected, ((2, 2), (2, 2), (0, 0)), "wrap"))


def test_a_step_of_native_ops_is_one_chain():
    arrays = arrays_of(0)
    expected = np.roll(arrays[0][2:-2, 2:-2], -3, 0)
    ops = [refresh(0, 0), compute(1, "a[1, 0, 0]", 0, 1), compute(2, "a", 1, 0)]
    Binder(arrays).step(lower_refreshes(ops)).chain((), 3)
    np.testing.assert_array_equal(arrays[0][2:-2, 2:-2], expected)


def test_work_can_stand_between_a_send_and_its_wait():
    arrays, witness = arrays_of(0), Witness()
    send = Send(0, (1, 0), ("IJK", "IJK"), witness)
    bind_call([send, compute(1, "a", 0, 1), Wait(2, send)], arrays)(arrays, ())
    assert witness.notes == [("start", [0.0, arrays[0][2, 2, 0]]), "finish"]
    assert arrays[1][2, 2, 0] == arrays[0][2, 2, 0]


def test_a_rank_that_fails_still_sends_and_then_tells_the_others():
    arrays, witness = arrays_of(0), Witness()
    send = Send(0, (), (), witness)
    ops = [compute(0, "s * a", 0, 1, (0,)), send, Wait(0, send), Agree(0, witness)]
    with pytest.raises(Exception, match="float") as caught:
        bind_call(ops, arrays)(arrays, ("no number",))
    assert witness.notes == [("start", []), "finish", caught.type]
