"""gt4py's own backends: built in a worker, kept in our cache, and only loaded in the program."""

from stencil_backends.build import Build, Settings, submit
from stencil_backends.definition import Definition
from stencil_backends.errors import CompilationError
from stencil_backends.gt4py_backends.job import job_for
from stencil_backends.kernel import Kernel


def start_build(definition: Definition, settings: Settings) -> Build[Kernel]:
    try:
        job = job_for(definition, settings)
    except CompilationError as error:
        return Build.failed(error)
    return submit(job, settings)
