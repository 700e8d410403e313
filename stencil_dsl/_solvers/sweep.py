"""The stencil that solves along K in each column, in double precision whatever `u` has.

With the cells' widths w, the gaps h from each centre to the next and a column's shift λ, row k is

    (u[k] - u[k+1]) / h[k] + (u[k] - u[k-1]) / h[k-1] + λ w[k] u[k] = -w[k] f[k]

Elimination leaves the pivot 1 / h[k] + excess[k]. Unlike that for the pivot, the recurrence for the
excess subtracts nothing, so a tiny λ or a thin cell loses no digits.

It turns `f` into `scale` times `u`, in place. `is_open` is 1 where something flows through a cell's
upper face, and `bottom` is 1 / h[-1]. Both are 0 on a `Neumann` wall.
"""

from stencil_backends.capture import function_from_source

# As text, since capture takes a function of this package for a library's, and does not read it.
poisson_sweep = function_from_source("""
def poisson_sweep(
    u: Field[float],
    shift: Field[IJ, np.float64],
    width: Field[K, np.float64],
    gap: Field[K, np.float64],
    is_open: Field[K, np.float64],
    bottom: np.float64,
    scale: np.float64,
):
    with computation(FORWARD):
        with interval(0, 1):
            excess = shift * width + bottom
            gain = 1 / (excess * gap + is_open)
            flux = gain * width * u
        with interval(1, None):
            excess = shift * width + gain[0, 0, -1] * excess[0, 0, -1]
            gain = 1 / (excess * gap + is_open)
            flux = gain * (width * u + flux[0, 0, -1])
    with computation(BACKWARD):
        with interval(-1, None):
            solution = -gap * flux
            u = scale * solution
        with interval(0, -1):
            solution = gain * solution[0, 0, 1] - gap * flux
            u = scale * solution
""")
