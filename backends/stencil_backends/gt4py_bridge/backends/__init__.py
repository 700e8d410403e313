"""gt4py's own backends: built in a worker, kept in our cache, and only loaded in the program."""

from stencil_backends.build.pool import submit
from stencil_backends.config.settings import Settings
from stencil_backends.contract.definition import Definition
from stencil_backends.contract.errors import CompilationError
from stencil_backends.contract.future import Build
from stencil_backends.contract.kernel import Kernel, Source
from stencil_backends.gt4py_bridge.backends.job import job_for


def start_build(definition: Source, settings: Settings) -> Build[Kernel]:
    try:
        if not isinstance(definition, Definition):
            raise CompilationError("Only the native backends can build from IR.")
        job = job_for(definition, settings)
    except CompilationError as error:
        return Build.failed(error)
    return submit(job, settings)
