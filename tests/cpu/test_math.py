"""The functions of cpu/math.h against mpmath, as each compiler builds them."""

import ctypes
import functools
import importlib.resources
import itertools
import math
import platform
import shutil
import subprocess

import mpmath
import numpy as np
import pytest

# In units in the last place, for float64 and float32, as docs/math.md states them.
BOUNDS = {
    "exp": (1.0, 1.0),
    "expm1": (0.9, 0.52),
    "log": (1.0, 1.0),
    "log1p": (0.9, 0.51),
    "log2": (0.51, 0.51),
    "log10": (0.51, 0.51),
    "tanh": (1.1, 0.51),
    "pow": (1.0, 0.53),
    "root": (1.0, 0.51),
    "hypot": (0.76, 0.51),
    "atan2": (0.9, 0.51),
}
TYPES = {"float64": ("f64", "double"), "float32": ("f32", "float")}
POWERS = ("pow", "root")
BINARY = (*POWERS, "hypot", "atan2")
# The references that are not simply mpmath's or NumPy's function of the same name.
MPMATH = {
    "pow": mpmath.power,
    "root": mpmath.power,
    "log2": lambda x: mpmath.log(x, 2),
    "atan2": lambda y, x: mpmath.atan2(abs(y), x) * math.copysign(1, y),  # mpmath has no -0.0
}
NUMPY = {"pow": np.power, "root": np.power, "atan2": np.arctan2}
FLAGS = "-std=c11 -O2 -fopenmp-simd -ffp-contract=off -fno-math-errno -fno-trapping-math -Wall"
X86 = platform.machine() == "x86_64"
NATIVE = "-march=native" if X86 else "-mcpu=native"
SAMPLES = 800

every_function = pytest.mark.parametrize("name", BOUNDS)
every_type = pytest.mark.parametrize("dtype", TYPES)


def loops() -> str:
    header = (
        importlib.resources.files("stencil_backends.cpu.codegen").joinpath("math.h").read_text()
    )
    return header + "".join(
        f"void {name}_{dtype}(long n, const {real} *x, const {real} *y, {real} *out) {{\n"
        "#pragma omp simd\n"
        f"  for (long i = 0; i < n; i++) out[i] = sd_{name}_{suffix}"
        f"({'x[i], y[i]' if name in BINARY else 'x[i]'});\n}}\n"
        for name, (dtype, (suffix, real)) in itertools.product(BOUNDS, TYPES.items())
    )


@pytest.fixture(scope="module", params=[f"gcc {NATIVE}", f"clang {NATIVE}", "gcc"])
def evaluate(request, tmp_path_factory):
    """Without a target, x86-64 has no fused multiply-add."""
    command = request.param.split()
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    path = tmp_path_factory.mktemp("math") / "loops.so"
    command += [*FLAGS.split(), "-shared", "-fPIC", "-xc", "-", "-o", path, "-lm"]
    subprocess.run(command, input=loops(), text=True, check=True)
    library = ctypes.CDLL(path)

    def evaluate(name, dtype, x, y=0):
        x, y = (np.array(each, dtype).ravel() for each in np.broadcast_arrays(x, y))
        out = np.empty_like(x)
        pointers = (ctypes.c_void_p(each.ctypes.data) for each in (x, y, out))
        library[f"{name}_{dtype}"](ctypes.c_long(x.size), *pointers)
        return out

    return evaluate


def arguments(name: str, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """Samples of the whole range, and more of them where the method is weakest."""
    random, info = np.random.default_rng(1), np.finfo(dtype)
    uniform = functools.partial(random.uniform, size=SAMPLES)
    lowest, highest = np.log(float(info.smallest_subnormal)), np.log(float(info.max))
    anywhere, signs = np.exp(uniform(lowest, highest)), np.sign(uniform(-1, 1))
    if name in ("hypot", "atan2"):
        subnormal, huge = uniform(0, 2) * float(info.tiny), uniform(0.25, 1) * float(info.max)
        near_one = uniform(1, 8)
        pairs = [
            (anywhere, random.permutation(anywhere)),
            (anywhere, anywhere * np.exp(uniform(-40, 0))),
            (near_one, near_one * uniform(0.45, 0.55)),  # where atan2 changes its reduction
            (near_one, subnormal),
            *((size, size * uniform(0, 1)) for size in (near_one, subnormal, huge)),
        ]
        sizes = random.permuted(np.concatenate(pairs, axis=1), axis=0)
        return tuple((sizes * random.choice([-1, 1], sizes.shape)).astype(dtype))
    if name == "exp":
        x = [uniform(lowest - 1, highest + 1), uniform(lowest, lowest + 40), uniform(-2, 2)]
        x.append(signs * np.exp(uniform(lowest, 0)))
    elif name == "expm1":
        x = [signs * anywhere, uniform(-42, 42), uniform(highest - 2, highest + 1)]
        x += [signs * uniform(0.33, 0.41), signs * np.exp(uniform(-42, 0))]
    elif name == "log1p":
        x = [anywhere, -np.exp(uniform(lowest, 0)), np.exp(uniform(np.log(info.eps), 0)) - 1]
        x += [uniform(0.38, 0.44), uniform(-0.31, -0.22), np.exp(uniform(-42, 42))]
    elif name == "tanh":
        x = [signs * anywhere, uniform(-22, 22), uniform(-1, 1)]
    else:
        x = [anywhere, uniform(0.5, 2), uniform(1.39, 1.44), 1 + signs * np.exp(uniform(-15, -1))]
    x = np.concatenate(x).astype(dtype)
    if name == "pow":
        y = random.uniform(lowest - 1, highest + 1, x.size) / np.log(x.astype(float))
        y[::2] = random.uniform(-4, 4, x.size // 2)
        x[::7], y[::7] = -x[::7], np.rint(y[::7])
    else:
        y = random.uniform(-0.9, 0.9, x.size)
    return x, y.astype(dtype)


@functools.cache
def exact(name: str, dtype: str) -> list[mpmath.mpf]:
    x, y = (each.tolist() for each in arguments(name, dtype))
    function = MPMATH.get(name) or getattr(mpmath, name)
    with mpmath.workprec(100):
        return list(map(function, x, y) if name in BINARY else map(function, x))


def ulps(found: float, wanted: mpmath.mpf, info: np.finfo) -> float:
    if abs(wanted) > float(info.max):
        return 0.0 if found == np.inf * int(mpmath.sign(wanted)) else np.inf
    exponent = max(mpmath.frexp(wanted)[1] - 1, info.minexp)
    return float(mpmath.ldexp(abs(wanted - found), info.nmant - exponent))


@every_function
@every_type
def test_the_error_is_within_the_documented_bound(evaluate, name, dtype):
    found, info = evaluate(name, dtype, *arguments(name, dtype)).tolist(), np.finfo(dtype)
    errors = [ulps(*pair, info) for pair in zip(found, exact(name, dtype), strict=True)]
    assert np.max(errors) <= BOUNDS[name][list(TYPES).index(dtype)]


@every_function
@every_type
def test_special_values_are_those_of_c(evaluate, name, dtype):
    info = np.finfo(dtype)
    odd = 2.0 ** (info.nmant + 1) - 1
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 2.5, 3, 1e4, odd / 2, odd, odd + 1]
    values = np.array([*sizes, info.max, np.inf, np.nan], dtype)
    values = np.concatenate([values, -values])
    exponents = np.array([0.9, 0.5, info.tiny, -0.3, -0.9], dtype) if name == "root" else values
    x, y = (each.ravel() for each in np.meshgrid(values, exponents))
    function = NUMPY.get(name) or getattr(np, name)
    with np.errstate(all="ignore"):
        wide = x.astype(np.longdouble)  # for which NumPy calls the C library
        wanted = (function(wide, y) if name in BINARY else function(wide)).astype(dtype)
    found = evaluate(name, dtype, x, y)
    ends = ~np.isfinite(wanted) | (wanted == 0)
    np.testing.assert_array_equal(found[ends], wanted[ends])
    np.testing.assert_array_max_ulp(found[~ends], wanted[~ends], maxulp=1)
    assert (np.signbit(found) == np.signbit(wanted))[~np.isnan(wanted)].all()


@every_function
@every_type
def test_a_loops_body_and_remainder_give_the_same_bits(evaluate, name, dtype):
    x, y = (each[::25] for each in arguments(name, dtype))
    singly = [evaluate(name, dtype, *pair) for pair in zip(x, y, strict=True)]
    assert evaluate(name, dtype, x, y).tobytes() == np.concatenate(singly).tobytes()


@every_type
def test_results_that_the_type_can_hold_are_exact(evaluate, dtype):
    info = np.finfo(dtype)
    assert evaluate("exp", dtype, 0) == 1
    assert evaluate("log", dtype, 1) == 0
    assert evaluate("log10", dtype, [10**n for n in range(11)]).tolist() == list(range(11))

    x, _ = arguments("pow", dtype)
    assert (evaluate("pow", dtype, x, 1) == x).all()
    assert (evaluate("pow", dtype, x, 0) == 1).all()
    n = np.arange(info.minexp - info.nmant, info.maxexp)
    assert (evaluate("pow", dtype, 2, n) == np.ldexp(1.0, n)).all()
    assert (evaluate("log2", dtype, np.ldexp(1.0, n)) == n).all()
    tiny = np.ldexp([[1.5], [-1.5]], n[n < -60]).astype(dtype).ravel()
    for name in ("expm1", "log1p", "atan2"):
        assert (evaluate(name, dtype, tiny, 1) == tiny).all()

    assert (evaluate("hypot", dtype, x, 0) == abs(x)).all()
    for sides in [(3, 4, 5), (21, 20, 29), (4059, 4060, 5741)]:
        a, b, c = (np.ldexp(float(side), n[:-12]) for side in sides)
        assert (evaluate("hypot", dtype, a, b) == c).all()
    directions = [0, 1, 1, 1, 0], [1, 1, 0, -1, -1]
    for size in (info.smallest_subnormal, 3, info.max):
        angles = evaluate("atan2", dtype, *np.multiply(directions, size))
        assert (angles == (np.arange(5) * np.pi / 4).astype(dtype)).all()

    pairs = itertools.product(range(-200, 200), range(60))
    powers = [(b, n, b**n) for b, n in pairs if abs(b**n) < 2 ** (info.nmant + 1)]
    base, exponent, power = zip(*powers, strict=True)
    assert evaluate("pow", dtype, base, exponent).tolist() == list(power)
    roots = np.arange(64)
    for name, degree in itertools.product(POWERS, (2, 4)):
        assert (evaluate(name, dtype, roots**degree, 1 / degree) == roots).all()


@pytest.mark.skipif(not X86 or not shutil.which("gcc"), reason="reads gcc's x86-64 assembly")
def test_every_loop_is_vectorised_and_calls_nothing():
    command = ["gcc", *FLAGS.split(), "-march=x86-64-v3", "-S", "-xc", "-", "-o", "-"]
    assembly = subprocess.run(command, input=loops(), text=True, check=True, capture_output=True)
    functions = assembly.stdout.split(".cfi_startproc")[1:]
    assert len(functions) == len(BOUNDS) * len(TYPES)
    assert all("%ymm" in body and "call" not in body for body in functions)
