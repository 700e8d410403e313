"""The program's end of a worker. A build would hold the GIL, and gt4py's is not thread-safe."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable
from multiprocessing.connection import Pipe, wait
from pathlib import Path
from typing import Any, NamedTuple

from stencil_backends.build.job import Job, generator_digest
from stencil_backends.build.toolchain import KilledError, failure
from stencil_backends.config.machine import allowed_cores
from stencil_backends.contract.errors import CompilationError

# A worker is no rank: DaCe would start MPI on seeing a launcher's variables. Its settings come
# with each job.
_HIDDEN = ("OMPI_COMM", "PMI_", "PMIX_", "MV2_", "PALS_", "SLURM_PROCID", "STENCIL_DSL_")
_OUTPUT_KEPT = 1 << 14

# `multiprocessing` would import the user's script again, or fork a process that has threads.
_MAIN = (
    "import gc, sys; sys.path[:] = sys.argv[2:]; "
    "gc.set_threshold(100_000); "  # imports and passes make many objects and little garbage
    "from stencil_backends.build.server import serve; serve(int(sys.argv[1]))"
)
_COMMAND = (sys.executable, "-Pu", "-W", "ignore", "-c", _MAIN)


class WorkerError(Exception):
    """The traceback of an exception in a worker, as text."""


class Request(NamedTuple):
    job: Job[Any]
    folder: Path
    private: bool
    environment: dict[str, str]


class Reply(NamedTuple):
    generator: str = ""
    """The digest of our own source after the build."""
    error: BaseException | None = None
    traceback: str = ""


class Worker:
    """A process that builds one job at a time."""

    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        self._output, output = Pipe(duplex=False)
        with theirs, output:
            self._process = subprocess.Popen(
                [*_COMMAND, str(theirs.fileno()), *_search_path()],
                stdin=subprocess.DEVNULL,
                stdout=output.fileno(),
                stderr=output.fileno(),
                pass_fds=[theirs.fileno()],
                cwd="/",
                env=_environment(),
                start_new_session=True,  # one signal then ends it with its compilers
            )
        # It inherits this thread's mask, which OpenMP may have narrowed to one core.
        with contextlib.suppress(AttributeError, OSError):
            os.sched_setaffinity(self._process.pid, allowed_cores())

    def build(self, job: Job[Any], folder: Path, private: bool, tick: Callable[[], None]) -> None:
        """Build and seal `job` in `folder`, and call `tick` about once a second meanwhile."""
        request = pickle.dumps(Request(job, folder, private, _environment()))
        output = b""
        try:
            self._connection.send_bytes(request)
            while (ready := wait([self._connection, self._output], 1)) != [self._connection]:
                tick()
                if self._output in ready:
                    if not (text := os.read(self._output.fileno(), _OUTPUT_KEPT)):
                        break
                    output = _abridged(output + text)
            reply: Reply = self._connection.recv()
        except (EOFError, OSError):
            raise self._death(output.decode(errors="replace")) from None
        if isinstance(reply.error, SystemExit):  # how gt4py's C++ builds fail
            raise failure(f"{output.decode(errors='replace')}{reply.error}")
        if reply.error is not None:
            raise reply.error from WorkerError(f"\n{reply.traceback}")
        if reply.generator != generator_digest(job.key.generator):
            # This program could not call such code safely, and the key does not describe it.
            raise CompilationError(
                "stencil-dsl itself was changed after this program started. Start it again."
            )

    @property
    def alive(self) -> bool:
        """Whether an idle worker is still there. It has nothing to say unless it died."""
        return not self._connection.closed and not self._connection.poll()

    def kill(self) -> None:
        """End the process and its compilers."""
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def close(self) -> None:
        self.kill()
        self._connection.close()
        self._output.close()

    def disown(self) -> None:
        """In a forked child: let go, so that the worker still notices when the parent ends."""
        self._process.returncode = 0
        self.close()

    def _death(self, output: str) -> CompilationError:
        self.close()
        status = self._process.returncode
        how = f"by {signal.Signals(-status).name}" if status < 0 else f"with status {status}"
        hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
        return KilledError(f"The worker process ended {how}{hint}.\n{output}".rstrip())


def _abridged(output: bytes) -> bytes:
    half = _OUTPUT_KEPT // 2
    return output[:half] + b"\n...\n" + output[-half:] if len(output) > _OUTPUT_KEPT else output


def _search_path() -> list[str]:
    """`sys.path`, with the user's own folders last, so that their modules shadow nothing."""
    folders = _real_paths(filter(None, sys.path))
    script = getattr(sys.modules.get("__main__"), "__file__", None) or "script"
    users = {*_real_paths([os.curdir]), *map(os.path.dirname, _real_paths([script]))}
    return [*sorted(folders, key=users.__contains__), str(Path(__file__).parents[2])]


def _real_paths(paths: Iterable[str]) -> list[str]:
    """Relative ones lead nowhere once the working directory has been deleted."""
    found = []
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            found.append(os.path.realpath(path))
    return found


def _environment() -> dict[str, str]:
    shown = {name: text for name, text in os.environ.copy().items() if not name.startswith(_HIDDEN)}
    return shown | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
