"""Ends an MPI job when one of its ranks dies of an exception."""

import functools
import sys
from types import TracebackType


@functools.cache
def abort_job_on_uncaught_error() -> None:
    """Without this, the rank would wait in `MPI_Finalize` for ranks that are waiting for it."""
    from mpi4py.run import set_abort_status

    report = sys.excepthook

    def report_and_abort(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        # mpi4py aborts as the interpreter ends, after files are flushed and workers are stopped.
        set_abort_status(1)
        report(kind, error, traceback)

    sys.excepthook = report_and_abort
