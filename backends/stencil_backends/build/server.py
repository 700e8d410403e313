"""A worker's own end: it builds the jobs that arrive until the program goes away."""

import os
import pickle
import queue
import shutil
import signal
import tempfile
import threading
import traceback
from multiprocessing.connection import Connection

from stencil_backends.build import cache
from stencil_backends.build.job import read_generator_digest
from stencil_backends.build.worker import Reply, Request
from stencil_backends.contract.errors import CompilationError, SourceError
from stencil_backends.contract.syntax import deep_recursion


def serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(connection, requests), daemon=True).start()
    umask = os.umask(0o077)
    while True:
        message = requests.get()
        try:
            request: Request = pickle.loads(message)
            os.umask(umask | (0o077 if request.private else 0o002))
            reply = _build(request)
        except (Exception, SystemExit) as error:
            reply = Reply(error=_portable(error), traceback=traceback.format_exc())
        connection.send(reply)


def _listen(connection: Connection, requests: "queue.SimpleQueue[bytes]") -> None:
    try:
        while True:
            requests.put(connection.recv_bytes())
    finally:  # the program has ended, perhaps by `kill -9`, and possibly in mid-build
        os.killpg(0, signal.SIGKILL)


def _build(request: Request) -> Reply:
    job, folder = request.job, request.folder
    # Whatever a tool drops in its working or temporary folder goes away with the build's.
    scratch = folder / "scratch"
    scratch.mkdir()
    os.chdir(scratch)
    os.environ.clear()
    os.environ.update(request.environment, TMPDIR=str(scratch))
    tempfile.tempdir = None
    with deep_recursion():
        job.build(folder)
    os.chdir("/")
    shutil.rmtree(scratch)
    cache.seal(folder, job.name, job.key)
    return Reply(read_generator_digest(job.key.generator))


def _portable(error: BaseException) -> BaseException:
    """`error` in a form that the program can unpickle without importing gt4py."""
    if isinstance(error, SourceError | CompilationError):
        return error
    if isinstance(error, SystemExit):
        return SystemExit(str(error))
    if isinstance(error, OSError) and error.errno:
        return OSError(error.errno, error.strerror, error.filename)
    return CompilationError(f"{type(error).__name__}: {error}")
