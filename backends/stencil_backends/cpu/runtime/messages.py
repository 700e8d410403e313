"""An exchange of halos as a function that the runtime calls, on the thread that Python waits in."""

import ctypes
from collections.abc import Generator

from stencil_backends.contract.kernel import Halos

_SEND, _POLL = range(2)
_Function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


class Messages:
    def __init__(self, halos: Halos) -> None:
        self.halos, self._errors = halos, list[BaseException]()
        stages = _stages(halos, self._errors)
        next(stages)
        self.function = _Function(stages.send)

    def take_error(self) -> BaseException | None:
        return self._errors.pop() if self._errors else None


def _stages(halos: Halos, errors: list[BaseException]) -> Generator[bool, int, None]:
    """An `sd_exchange`. No exception can pass through C, so they are put in `errors`.

    A signal that came while C ran is handled as soon as Python resumes. A generator is then inside
    its `try` already, which a function would not be.
    """
    while True:
        try:
            stage = yield bool(errors)
            while True:
                if errors:
                    stage = yield True
                    continue
                assert stage == _SEND
                transfer = halos.start()
                stage = yield False
                while stage == _POLL:
                    stage = yield transfer.poll()
                transfer.finish()
                stage = yield False
        except GeneratorExit:
            return
        except BaseException as error:
            errors[:] = [error]
