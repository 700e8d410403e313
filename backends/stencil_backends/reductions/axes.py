"""Reductions along axes, for any device and any split over ranks.

A rank's exact sums are *limbs*: for each of some powers of 2 ** 32, an array of its multiples.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from stencil_backends.contract.arrays import computable, device_of, on_device, put
from stencil_backends.contract.kernel import Array
from stencil_backends.contract.reckoning import Partners, ReduceAlong
from stencil_backends.reductions import folds, native, portable
from stencil_backends.reductions.partials import LIMBS, UNIT_BITS, from_keys, keys_of

_Limbs: TypeAlias = dict[int, Array]
_LOW = 2**32 - 1
_ROOM = 2
"""Limbs above the highest, into which it may carry."""


def along(op: ReduceAlong, array: Array, out: Array) -> None:
    [box], name = op.terms.boxes, op.terms.name
    terms, result = [computable(each[box]) for each in op.terms.arrays([array])], out[op.result_box]
    dimensions = tuple(n for n, axis in enumerate(op.terms.axes) if axis not in op.kept)
    library = native.library() if isinstance(terms[0], np.ndarray) else None
    is_long = name == "sum" and portable.in_floats(*terms)
    if library and op.partners is None:
        own = (
            result if isinstance(result, np.ndarray) else np.empty(result.shape, result.dtype, "F")
        )
        folds.along(library, op, terms, own)
        if own is not result:
            put(result, own)
    elif is_long:
        if library and terms[0].size >= LIMBS * result.size:
            words = np.empty((*result.shape, LIMBS + 1), np.int64)
            folds.along(library, op, terms, words)
            used = np.flatnonzero(words.reshape(-1, LIMBS + 1)[:, :-1].any(0)).tolist()
            limbs, special = {n: words[..., n] for n in used}, words[..., -1].view(np.float64)
        else:
            limbs, special = _limbs_of(terms, dimensions)
        with np.errstate(all="ignore"):
            _store(_sums(limbs, special, op.partners, result.dtype), op.divisor, result)
    elif name == "sum":
        _store(_joined(terms[0].sum(dimensions, np.int64), op.partners, True), op.divisor, result)
    else:
        keys = keys_of(name, portable.extreme(name, terms[0], dimensions))
        put(
            result,
            from_keys(name, _to_round(_joined(keys, op.partners, False), result), result.dtype),
        )


def _store(sums: Array, divisor: int, result: Array) -> None:
    sums = _to_round(sums, result).astype(result.dtype)
    put(result, sums / result.dtype.type(divisor) if divisor else sums + result.dtype.type(0))


def _to_round(values: Array, result: Array) -> Array:
    """Only the host rounds to a denormal `float32`."""
    return on_device(values, None) if result.dtype == np.float32 else values


def _joined(words: Array, partners: Partners | None, are_sums: bool) -> Array:
    if partners is None:
        return words
    on_host = np.array(on_device(words, None), np.int64, order="C")
    partners.join(on_host.reshape(-1), on_host.size * are_sums)
    return on_device(on_host, device_of(words))


def _limbs_of(arrays: list[Array], dimensions: tuple[int, ...]) -> tuple[_Limbs, Array]:
    """And the sums of the terms that are not finite."""
    terms, limbs = portable.widened(arrays[0], np.float64), _Limbs()
    with np.errstate(all="ignore"):
        terms = terms * arrays[1] if len(arrays) > 1 else terms
        finite = np.isfinite(terms)
        special, terms = np.where(finite, 0, terms).sum(dimensions), np.where(finite, terms, 0)
        while largest := float(abs(terms).max()):
            limb = (math.frexp(largest)[1] - 1 + UNIT_BITS) // 32
            unit = math.ldexp(1, 32 * limb - UNIT_BITS)
            digits = np.trunc(terms / unit)
            limbs[limb] = digits.astype(np.int64).sum(dimensions)
            terms -= digits * unit
    return limbs, special


def _sums(limbs: _Limbs, special: Array, partners: Partners | None, dtype: np.dtype[Any]) -> Array:
    own = [-min(limbs, default=LIMBS), max(limbs, default=0), bool((special != 0).any())]
    lowest, highest, has_special = _joined(np.array(own), partners, False).tolist()
    first, zeros = min(-lowest, highest), np.zeros_like(special, np.int64)
    words = [limbs.get(n, zeros) for n in range(first, highest + 1 + _ROOM)]
    counts = [zeros + each for each in (np.isnan(special), special > 0, special < 0)]
    stacked = _joined(np.stack(words + counts * has_special), partners, True)
    sums = _rounded(stacked[: len(words)], first, to_odd=dtype.itemsize == 4)
    if has_special:
        nan, above, below = (stacked[n] > 0 for n in (-3, -2, -1))
        sums = np.where(above, np.inf, np.where(below, -np.inf, sums))
        sums = np.where(nan | above & below, np.nan, sums)
    return sums


def _rounded(limbs: Array, first: int, to_odd: bool) -> Array:
    """As `rounded` in records.h, for a stack of arrays."""
    _carry(limbs)
    signs = np.where(limbs[-1] < 0, -1, 1)
    limbs *= signs
    _carry(limbs)
    # From the top, digits are shifted in until there are as many as this, and others only count.
    wanted, digits = 53 if to_odd else 62, limbs[-1]
    exponents, rest = np.zeros_like(digits) + 32 * (first + len(limbs) - 1) - UNIT_BITS, digits < 0
    for n in reversed(range(len(limbs) - 1)):
        shift = np.clip(wanted - np.frexp(digits.astype(np.float64))[1].astype(np.int64), 0, 32)
        digits, exponents = digits << shift | limbs[n] >> 32 - shift, exponents - shift
        rest = rest | (limbs[n] & _LOW >> shift != 0)
    return signs * np.ldexp((digits | rest).astype(np.float64), exponents.astype(np.int32))


def _carry(limbs: Array) -> None:
    for n in range(len(limbs) - 1):
        limbs[n + 1] += limbs[n] >> 32
        limbs[n] &= _LOW
