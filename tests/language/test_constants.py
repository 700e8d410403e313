"""A value does not depend on who computes it: the frontend, the C compiler or the processor."""

from fractions import Fraction

import numpy as np
import pytest

from stencil_dsl import (
    IJK,
    PARALLEL,
    Bounded,
    Field,
    Indices,
    K,
    Neumann,
    Periodic,
    StencilWarning,
    build_config,
    cbrt,
    computation,
    erf,
    function_from_source,
    gamma,
    interval,
    sinh,
    stencil,
)

COLUMN = Indices.regular(Bounded(1), Bounded(1), Bounded(5))


def on_the_first_level(expressions, **names):
    """Each expression's value, where `a` is the number of its level."""
    outputs = [f"out{n}" for n in range(len(expressions))]
    text = f"def apply({', '.join(f'{name}: Field[float]' for name in ['a', *outputs])}):\n"
    text += " with computation(PARALLEL), interval(0, 1):\n"
    text += "".join(f"  {out} = {e}\n" for out, e in zip(outputs, expressions, strict=True))
    a, *outs = (Field(COLUMN, IJK) for _ in range(len(outputs) + 1))
    a.set(np.arange(5).reshape(1, 1, 5))
    stencil(function_from_source(text, **names))(COLUMN, IJK, a, *outs)
    return dict(zip(expressions, (out.data[0, 0, 0] for out in outs), strict=True))


def test_constants_that_select_code_have_the_configured_types():
    wanted = {
        "1.0 if 0.1 + 0.2 > 0.3 and a >= 0 else 2.0": 2,  # in float32, 0.1 + 0.2 == 0.3
        "1.0 if __INLINED(0.1 + 0.2 > 0.3) else 2.0": 2,
        "a + ((1e8 + 1.0 - 1e8) or 5.0)": 5,
        "a + (1e-50 or 5.0)": 5,
        "1.0 if not 1e-50 else 2.0": 1,
        "a.at(K=int(0.3 / 0.1))": 3,  # in float64, the quotient is just below 3
        "a[0, 0, int(16777217 / 1) - 16777214]": 2,
        "np.select([0.1 + 0.2 > 0.3], [1.0], 2.0)": 2,
        "1.0 if 2147483647 + 1 > 0 and a >= 0 else 2.0": 2,  # in int32, the sum wraps
        "1.0 if 2 ** (1 - 2) > 0 and a >= 0 else 2.0": 2,  # a power of integers is truncated
        "1.0 if int(1e30) == 2147483647 and a >= 0 else 2.0": 1,
        "1.0 if 2 in sizes and 0.1 in sizes and 3 not in sizes else 2.0": 1,
        "(a - 1.0) ** 1e-50": 1,
    }
    with build_config.override(float_type=np.float32, int_type=np.int32):
        assert on_the_first_level(wanted, sizes=(2, 0.1)) == wanted


def test_math_functions_of_what_the_compiler_knows_are_not_its_to_compute():
    @stencil
    def lid(a: Field[float], known: Field[float], unknown: Field[float]):
        with computation(PARALLEL), interval(-1, None):
            known = cbrt(K * 1.37 + 0.7) + sinh(K * 0.37) + gamma(K * 0.3) + erf(0.1 * K)
            known += cbrt(2.1)
            unknown = cbrt(a * 1.37 + 0.7) + sinh(a * 0.37) + gamma(a * 0.3) + erf(0.1 * a)
            unknown += cbrt(2.1 + 0 * a)

    for levels in (4, 7):
        grid = Indices.regular(Periodic(4), Periodic(4), Bounded(levels))
        a, plain, static, unknown = (Field(grid, IJK) for _ in range(4))
        a.set(levels - 1)
        lid(grid, IJK, a, plain, unknown)
        lid.static(grid, IJK)(a, static, unknown)
        assert plain.max().hex() == static.max().hex() == unknown.max().hex()


def powers(x, exponent):
    @stencil
    def power(a: Field[x.dtype.type], out: Field[x.dtype.type]):
        with computation(PARALLEL), interval(...):
            out = a**exponent

    out = np.zeros_like(x)
    power(Indices.regular(Bounded(x.size)), IJK, x.reshape(-1, 1, 1), out.reshape(-1, 1, 1))
    return out


@pytest.mark.parametrize("exponent", [3, 4])
@pytest.mark.parametrize(("dtype", "bound"), [(np.float64, 1.0), (np.float32, 0.53)])
def test_small_powers_meet_the_documented_bound(exponent, dtype, bound):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    least = (info.minexp - info.nmant) / exponent  # results down to the least subnormal
    sizes = [rng.uniform(*ends, 1000) for ends in [(0, 1), (least, least + 20)]]
    sizes.append(rng.uniform(least, info.maxexp / exponent - 0.01, 1000))
    x = (rng.choice([-1, 1], 3000) * 2 ** np.concatenate(sizes)).astype(dtype)
    errors = [
        abs(Fraction(float(y)) - Fraction(float(base)) ** exponent)
        / Fraction(float(np.spacing(abs(y))))
        for base, y in zip(x, powers(x, exponent), strict=True)
    ]
    assert max(errors) <= bound


@pytest.mark.parametrize("exponent", [3, 4, -1, np.float32(0.5)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_constant_powers_have_the_special_values_of_c(exponent, dtype):
    info = np.finfo(dtype)
    x = np.array([0, 4, info.smallest_subnormal, np.sqrt(info.max) / 3, np.inf, np.nan], dtype)
    x = np.concatenate([x, -x])
    with np.errstate(all="ignore"):  # for long doubles, NumPy calls the C library
        wanted = np.power(x.astype(np.longdouble), np.full(x.size, exponent)).astype(dtype)
    found = powers(x, exponent)
    np.testing.assert_array_equal(found, wanted)
    assert (np.signbit(found) == np.signbit(wanted))[~np.isnan(wanted)].all()


def divergence(read, levels="..."):
    text = f"""
    def divergence(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            flux = 2.0 * a
            one = 1
        with computation(PARALLEL), interval({levels}):
            up = 1
            down = one - 2 * up
            out = {read} - flux
    """
    return stencil(function_from_source(text))


@pytest.mark.parametrize("read", ["flux[0, 0, up]", "flux[0, 0, down]", "flux.at(K=K + 1)"])
def test_a_temporary_that_is_read_past_the_box_at_a_named_offset_warns(read):
    with pytest.warns(StencilWarning, match="'flux' is read beyond the box's levels"):
        divergence(read).wait()


@pytest.mark.filterwarnings("error::stencil_dsl.StencilWarning")
def test_inside_the_box_it_does_not():
    grid = Indices.regular(Periodic(4), Periodic(4), Bounded(5, ghosts=1))
    a, out = Field(grid, IJK, boundary={"top": Neumann(1)}), Field(grid, IJK)
    a.set(lambda x, y, z: z)
    divergence("flux[0, 0, up]", "0, -1")(grid, IJK, a, out)
    assert out.gather()[0, 0].tolist() == [2, 2, 2, 2, 0]
