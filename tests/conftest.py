"""Every test run poisons scratch memory, and has a cache of its own unless it is given one."""

import os
import shutil
import tempfile

import pytest

from sandbox import Sandbox


def pytest_configure(config):
    if "STENCIL_DSL_CACHE_DIR" not in os.environ:
        # A build that no test waited for may still be writing to it at the end.
        folder = tempfile.TemporaryDirectory(
            prefix="stencil-dsl-tests-", ignore_cleanup_errors=True
        )
        config.add_cleanup(folder.cleanup)
        os.environ["STENCIL_DSL_CACHE_DIR"] = folder.name
    os.environ.setdefault("POCL_CACHE_DIR", os.environ["STENCIL_DSL_CACHE_DIR"] + "/pocl")
    os.environ.setdefault("POCL_DEVICES", "pthread pthread pthread pthread")
    import crowding  # only now, since the environment is read at import

    crowding.poison_scratch()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """What is cached for the stand-in's GPU 0 would be served for the real one, and the reverse."""
    real = [item for item in items if item.get_closest_marker("gpu")]
    for item in real if len(real) < len(items) else ():
        item.add_marker(pytest.mark.skip("needs a GPU, and a process of its own: pytest -m gpu"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("cxx") and not shutil.which(os.environ.get("CXX", "c++")):
        pytest.skip("gt4py's C++ backends need a C++ compiler")


@pytest.fixture
def box(tmp_path):
    sandbox = Sandbox(tmp_path)
    yield sandbox
    sandbox.close()
