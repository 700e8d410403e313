"""An exchange of halos as a function that the runtime calls, on the thread that Python waits in."""

import ctypes

from stencil_backends.contract.kernel import Halos, Transfer

_SEND, _POLL, _WAIT = range(3)
_Function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


class Messages:
    def __init__(self, halos: Halos) -> None:
        self.halos, self._state = halos, _State(halos)
        self._function = _Function(self._state)
        self.address = ctypes.cast(self._function, ctypes.c_void_p).value or 0

    def take_error(self) -> BaseException | None:
        error, self._state.error = self._state.error, None
        return error


class _State:
    """An `sd_exchange`."""

    def __init__(self, halos: Halos) -> None:
        self._start = halos.start
        self._transfer: Transfer | None = None
        self.error: BaseException | None = None

    def __call__(self, stage: int) -> bool:
        try:
            if self.error is None and stage == _SEND:
                self._transfer = self._start()
            elif self.error is None and self._transfer:
                if stage == _POLL:
                    return self._transfer.poll()
                self._transfer.finish()
        except BaseException as error:  # it cannot pass through C
            self.error = error
        return self.error is not None
