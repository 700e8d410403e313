"""An unpickler that refuses every private name of ours."""

import pickle

import stencil_dsl


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        if module == "stencil_dsl":
            assert name in (*stencil_dsl.__all__, "Program")
        elif module == "stencil_dsl.solvers":
            assert name == "PoissonSolver"
        else:
            plain = ("builtins", "__builtin__", "copy_reg", "_codecs", "operator", "functools")
            plain += ("numpy", "mpi4py", "promises")
            assert module.partition(".")[0] in plain, (
                module,
                name,
            )
        return get_public if name == "getattr" else super().find_class(module, name)


def get_public(owner, name):
    assert name.endswith("__") or not name.startswith("_")
    return getattr(owner, name)
