/* The kernels of definitions.py as one would write them in OpenCL C, with a work-item for each point
   or column. The options define `real`, NK, HALO, and the steps SJ and SK between rows and levels. */
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

#define IN __global const real *restrict
#define OUT __global real *restrict
#define HERE (get_global_id(0) + HALO + (get_global_id(1) + HALO) * SJ + (get_global_id(2) + HALO) * SK)
#define R(x) ((real)(x))
#define HELPER static inline __attribute__((always_inline)) real

__kernel void copy(IN a, OUT out) { out[HERE] = a[HERE]; }

__kernel void seven_point(IN a, OUT out) {
  const long n = HERE;
  out[n] = a[n] + R(0.1) * (a[n + 1] + a[n - 1] + a[n + SJ] + a[n - SJ] + a[n + SK] + a[n - SK] - 6 * a[n]);
}

HELPER laplacian(IN a, long n) { return 4 * a[n] - (a[n + 1] + a[n - 1] + a[n + SJ] + a[n - SJ]); }

HELPER limited(IN a, long n, long along) {
  const real flux = laplacian(a, n + along) - laplacian(a, n);
  return flux * (a[n + along] - a[n]) > 0 ? 0 : flux;
}

__kernel void horizontal_diffusion(IN a, IN coeff, OUT out) {
  const long n = HERE;
  out[n] = a[n] - coeff[n] * (limited(a, n, 1) - limited(a, n - 1, 1) + limited(a, n, SJ) - limited(a, n - SJ, SJ));
}

__kernel void tridiagonal(IN lower, IN diag, IN upper, IN rhs, OUT out) {
  real c[NK], d[NK];
  long n = HERE;
  c[0] = upper[n] / diag[n], d[0] = rhs[n] / diag[n];
  for (int k = 1; k < NK; k++) {
    n += SK;
    const real scale = 1 / (diag[n] - lower[n] * c[k - 1]);
    c[k] = upper[n] * scale, d[k] = (rhs[n] - lower[n] * d[k - 1]) * scale;
  }
  real above = out[n] = d[NK - 1];
  for (int k = NK - 2; k >= 0; k--) out[n -= SK] = above = d[k] - c[k] * above;
}

__kernel void saturation(IN t, IN q, IN p, OUT out) {
  const long n = HERE;
  const real kelvin = t[n] * 50 + 200, es = 611 * exp(R(17.5) * (kelvin - 273) / (kelvin - 32));
  const real qs = R(0.622) * es / (p[n] * R(1e5) - R(0.378) * es), vapour = q[n] * R(0.01);
  out[n] = vapour > qs ? (vapour - qs) / (1 + qs * log(p[n] + 1)) : pow(qs, R(0.3));
}

HELPER upwind(IN speed, IN a, long n, long s) {
  const real centred = 37 * (a[n] + a[n - s]) - 8 * (a[n + s] + a[n - 2 * s]) + (a[n + 2 * s] + a[n - 3 * s]);
  const real damping = 10 * (a[n] - a[n - s]) - 5 * (a[n + s] - a[n - 2 * s]) + (a[n + 2 * s] - a[n - 3 * s]);
  return speed[n] * centred - fabs(speed[n]) * damping;
}

__kernel void advection(IN a, IN u, IN v, IN w, OUT out) {
  const long n = HERE;
  out[n] = a[n] - R(0.002) * (upwind(u, a, n + 1, 1) - upwind(u, a, n, 1) + upwind(v, a, n + SJ, SJ)
                              - upwind(v, a, n, SJ) + upwind(w, a, n + SK, SK) - upwind(w, a, n, SK));
}

#define VORTICITY(n) (v[n] - v[n - 1] - u[n] + u[n - SJ])
#define SPIN(n) (VORTICITY(n) + coriolis[n])
#define ENERGY(n) (R(0.25) * (u[n] * u[n] + u[n + 1] * u[n + 1] + v[n] * v[n] + v[n + SJ] * v[n + SJ]))
#define STRETCH(n) (viscosity[n] * (u[n + 1] - u[n] + v[n + SJ] - v[n]))
#define SHEAR(n) (R(0.5) * (viscosity[n] + viscosity[n - 1 - SJ]) * VORTICITY(n))
#define NORTH(n) (SPIN(n) * (v[n] + v[n - 1]))
#define EAST(n) (SPIN(n) * (u[n] + u[n - SJ]))
#define ALONG(f, s) (STRETCH(n) - STRETCH(n - s) - (ENERGY(n) - ENERGY(n - s))             \
                     - R(0.25) * (w[n] + w[n - s]) * (f[n] - f[n - SK])                    \
                     - R(0.25) * (w[n + SK] + w[n - s + SK]) * (f[n + SK] - f[n])          \
                     - 2 * (p[n] - p[n - s]) / (rho[n] + rho[n - s]))

__kernel void momentum(IN u, IN v, IN w, IN p, IN rho, IN viscosity, IN coriolis, OUT du, OUT dv) {
  const long n = HERE;
  du[n] = R(0.25) * (NORTH(n) + NORTH(n + SJ)) + ALONG(u, 1) - (SHEAR(n + SJ) - SHEAR(n));
  dv[n] = -R(0.25) * (EAST(n) + EAST(n + 1)) + ALONG(v, SJ) + (SHEAR(n + 1) - SHEAR(n));
}

__kernel void warm_rain(IN t, IN q, IN p, OUT heat, OUT rain) {
  real falling = 0;
  for (int k = NK - 1; k >= 0; k--) {
    const long n = HERE + k * SK;
    const real excess = q[n] - t[n] * t[n] * t[n] / p[n];
    real cloud = 0, residual = fmax(excess, R(0));
    while (residual * residual > R(1e-8)) {
      real warm = t[n] + R(0.4) * cloud;
      cloud += residual / (1 + R(1.2) * warm * warm / p[n]);
      warm = t[n] + R(0.4) * cloud;
      residual = q[n] - cloud - warm * warm * warm / p[n];
    }
    real gained = cloud;
    if (k == NK - 1) falling = R(0.1) * cloud;
    else if (excess < 0) falling += gained = -fmin(falling, -R(0.2) * excess * falling);
    else falling += R(0.05) * cloud * falling + (cloud > R(0.2) ? R(0.1) * (cloud - R(0.2)) : 0);
    rain[n] = falling, heat[n] = t[n] + R(0.4) * gained;
  }
}
