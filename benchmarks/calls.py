"""What a call costs, and the shallow-water example's whole step, beside gt4py.

    python benchmarks/calls.py [--parts small many large model located] [--peers BACKEND...]

gt4py is called directly, on arrays in its own layout, and each row has its fastest backend.
"""

import argparse
import functools
import os
import runpy
import types
from pathlib import Path

import numpy as np
import platformdirs
from gt4py import storage
from gt4py.cartesian import gtscript
from gt4py.cartesian.gtscript import PARALLEL, computation, interval
from gt4py.cartesian.stencil_object import FrozenStencil

from stencil_dsl import (
    IJK,
    Bounded,
    Field,
    Indices,
    Periodic,
    function_from_source,
    record,
    register_gt4py_backends,
    stencil,
    stencil_args,
)
from suite import gt4py_peers, whole_offsets
from suite.contestants import GT4PY
from suite.report import table
from suite.timing import race

EXAMPLE = Path(__file__).parents[1] / "examples" / "shallow_water.py"
# dace:cpu_kfirst takes seconds for a step of a model with one level.
PEERS = [name for name in GT4PY if name != "dace:cpu_kfirst"]
HALO = 3
HEADER = ("ours", "µs", "against", "µs", "speed-up")


def diffuse(a: gtscript.Field[np.float64], out: gtscript.Field[np.float64], c: float):
    with computation(PARALLEL), interval(...):
        out = a + c * (a[1, 0, 0] + a[-1, 0, 0] + a[0, 1, 0] + a[0, -1, 0] - 4.0 * a)


def peer_copy(field, backend):
    return storage.from_array(field.data, backend=backend, aligned_index=(HALO, HALO, 0))


def periodic_slices(array):
    """(target, source), for I and then J."""
    return [
        (view[target], view[source])
        for view in (array, array.swapaxes(0, 1))
        for target, source in (
            (slice(HALO), slice(-2 * HALO, -HALO)),
            (slice(-HALO, None), slice(HALO, 2 * HALO)),
        )
    ]


def our_calls(shape):
    """A pair of fields, and each way to call `diffuse` on them, with its result checked."""
    indices = Indices.regular(Periodic(shape[0]), Periodic(shape[1]), Bounded(shape[2]))
    a, out = Field(indices, IJK), Field(indices, IJK)
    plain = stencil(diffuse, "native:cpu")
    static = plain.static(indices, IJK)
    with record() as one:
        plain(indices, IJK, a, out, 0.1)
    with record() as ten:
        for _ in range(5):
            plain(indices, IJK, a, out, 0.1)
            plain(indices, IJK, out, a, 0.1)
    calls = {
        "ten recorded": (lambda: ten.run(), 10),
        "recorded": (lambda: one.run(), 1),
        "static": (lambda: static(a, out, 0.1), 1),
        "plain": (lambda: plain(indices, IJK, a, out, 0.1), 1),
    }
    for call, count in calls.values():
        expected = np.random.default_rng(0).random(shape)
        a.set(expected)
        out.set(0.0)
        call()
        for _ in range(count):
            around = sum(np.roll(expected, by, axis) for by in (1, -1) for axis in (0, 1))
            expected = expected + 0.1 * (around - 4 * expected)
        padded = np.pad(expected, ((HALO, HALO), (HALO, HALO), (0, 0)), "wrap")
        np.testing.assert_allclose((out if count == 1 else a).data, padded, rtol=1e-12)
    return a, out, {name: call for name, (call, _) in calls.items()}


def gt4py_calls(backend, a, out, cache):
    built = gt4py_peers.build(diffuse, backend, np.dtype(float), cache)
    x, y = peer_copy(a, backend), peer_copy(a, backend)
    [(origin, domain)] = stencil_args(a.indices, IJK, {"a": a, "out": out})
    built(x, y, 0.1, origin=origin, domain=domain)
    np.testing.assert_allclose(y[HALO:-HALO, HALO:-HALO], np.asarray(out), rtol=1e-12)
    frozen = FrozenStencil(built, origin, domain)
    return {
        f"plain {backend}": lambda: built(x, y, 0.1, origin=origin, domain=domain),
        f"frozen {backend}": lambda: frozen(a=x, out=y, c=0.1),
    }


def row(times, ours, prefix, label=""):
    """`ours` against the fastest of those whose names start with `prefix`."""
    peer = min((name for name in times if name.startswith(prefix)), key=times.get)
    cells = f"{times[ours] * 1e6:.2f}", peer, f"{times[peer] * 1e6:.2f}"
    return (label + ours, *cells, f"{times[peer] / times[ours]:.2f}×")


def small(options):
    """On 8×8×8, doubly periodic. Our calls refresh three layers, and gt4py's none."""
    a, out, calls = our_calls((8, 8, 8))
    del calls["recorded"]
    for backend in options.peers:
        calls |= gt4py_calls(backend, a, out, options.cache)
    # A slow contestant would drop out of one race with the static call.
    static = {name: call for name, call in calls.items() if name.startswith(("static", "frozen"))}
    plain = {name: call for name, call in calls.items() if name not in static}
    times = race(plain, options.seconds) | race(static, options.seconds)
    yield row(times, "plain", "plain ")
    yield row(times, "static", "frozen ")
    yield row(times, "ten recorded", "plain ")


def large(options):
    """On 256×256×80, doubly periodic, against our own plain call."""
    _, _, calls = our_calls((256, 256, 80))
    del calls["ten recorded"]
    times = race(calls, options.seconds)
    yield row(times, "static", "plain")
    yield row(times, "recorded", "plain")


def many(options):
    """A frozen gt4py call with 20 fields and two scalars on 4×4×4, by backend."""
    names = [f"a{n}" for n in range(20)]
    text = f"def total({', '.join(f'{name}: F' for name in names)}, c: float, d: float):\n"
    text += f" with computation(PARALLEL), interval(...):\n  a0 = d + c * ({'+'.join(names[1:])})"
    words = {"F": gtscript.Field[np.float64], "computation": computation, "interval": interval}
    definition = function_from_source(text, PARALLEL=PARALLEL, **words)
    definition.__module__, definition.__exec_source__ = "calls", text
    register_gt4py_backends()
    calls, origin, domain = {}, dict.fromkeys(names, (0, 0, 0)), (4, 4, 4)
    for backend in ("native:cpu", *options.peers):
        built = gt4py_peers.build(definition, backend, np.dtype(float), options.cache)
        given = {name: storage.ones(domain, backend=backend) for name in names}
        given |= {"c": 2.0, "d": 1.0}
        frozen = built.freeze(origin=origin, domain=domain)
        label = "ours" if backend == "native:cpu" else f"frozen {backend}"
        calls[label] = functools.partial(frozen, **given)
        calls[label]()
        assert (given["a0"] == 39).all()
    yield row(race(calls, options.seconds), "ours", "frozen ")


def gt4py_step(backend, state, dt, cache):
    """The example's step on gt4py, with NumPy slices for the layers, and the arrays it advances."""
    indices, names = state.h.indices, ("h", "u", "v", "start", "out")
    now, first, second = ([peer_copy(field, backend) for field in state] for _ in range(3))
    work = []
    for source, target, span in (now, first, dt / 3), (first, second, dt / 2), (second, now, dt):
        for n, definition in enumerate(whole_offsets.STENCILS):
            built = gt4py_peers.build(definition, backend, np.dtype(float), cache)
            fields = dict(zip(names, (*state, state[n], state[n]), strict=True))
            [(origin, domain)] = stencil_args(indices, state[n].index_space, fields)
            arrays = dict(zip(names, (*source, now[n], target[n]), strict=True))
            frozen = FrozenStencil(built, origin, domain)
            call = functools.partial(frozen, **arrays, dt=span, per_dx=1 / indices.spacing[0])
            work.append((call, periodic_slices(target[n])))

    def step():
        for call, slices in work:
            call()
            for target, source in slices:
                target[...] = source

    return step, now


def model(options):
    """One step of examples/shallow_water.py: nine calls and their layers."""
    example = types.SimpleNamespace(**runpy.run_path(str(EXAMPLE)))
    for size in 64, 1024:
        indices = example.make_grid(size)
        state, dt = example.unstable_jets(indices), example.stable_step(indices)
        peers = {name: gt4py_step(name, state, dt, options.cache) for name in options.peers}
        program = example.record_step(indices, state, dt)
        program.run()
        for step, arrays in peers.values():
            step()
            np.testing.assert_allclose(arrays, [field.data for field in state], atol=1e-12)
        calls = {f"gt4py {name}": step for name, (step, _) in peers.items()}
        times = race(calls | {"program": program.run}, options.seconds)
        yield row(times, "program", "gt4py ", f"{size}² ")


def located(options):
    """The same example with its half offsets, and with whole ones, in runs of 20 steps."""
    for size in 64, 256, 1024:
        states, calls = [], {}
        for label, definitions in ("half offsets", ()), ("whole offsets", whole_offsets.STENCILS):
            names = runpy.run_path(str(EXAMPLE))["make_step"].__globals__
            names |= {each.__name__: stencil(each) for each in definitions}
            indices = names["make_grid"](size)
            states.append(state := names["unstable_jets"](indices))
            program = names["record_step"](indices, state, names["stable_step"](indices))
            calls[label] = functools.partial(program.run, 20)
            calls[label]()
        np.testing.assert_allclose(*([each.data for each in own] for own in states), atol=1e-13)
        yield row(race(calls, options.seconds), "half offsets", "whole", f"{size}² ")


def main():
    parts = {part.__name__: part for part in (small, many, large, model, located)}
    cache = os.environ.get("PEER_CACHE_DIR", platformdirs.user_cache_path("stencil-dsl-peers"))
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--peers", nargs="+", choices=GT4PY, default=PEERS)
    parser.add_argument("--seconds", type=float, default=3.0, help="for each race")
    parser.add_argument("--cache", type=Path, default=cache, help="for the peers' builds")
    options = parser.parse_args()
    options.cache = options.cache.resolve()
    for part in map(parts.get, options.parts):
        print(f"{part.__doc__}\n\n{table(HEADER, part(options))}", flush=True)


if __name__ == "__main__":
    main()
