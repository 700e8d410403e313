/* Elementary functions that a compiler can vectorise: no calls, no tables, no branches.

   Each is a fixed sequence of IEEE operations, so that a loop's vector body and its scalar
   remainder give the same bits. They avoid what AVX2 lacks: conversions between double and int64,
   and arithmetic shifts of 64 bits. Polynomials are fits by mpmath's chebyfit, evaluated by
   Estrin's scheme, because these loops wait for latency. For the same reason, unusual arguments
   go through the usual steps, and the result is replaced at the end. docs/math.md has the error
   bounds. */

#include <stdint.h>

#define SD_INLINE static inline __attribute__((always_inline))
#define SD_INF __builtin_inf()
#define SD_NAN __builtin_nan("")

/* ---- Bits and exact arithmetic ---- */

typedef union { double real; uint64_t bits; } sd_word64;
typedef union { float real; uint32_t bits; } sd_word32;
SD_INLINE uint64_t sd_bits(double x) { return (sd_word64){.real = x}.bits; }
SD_INLINE double sd_real(uint64_t bits) { return (sd_word64){.bits = bits}.real; }
SD_INLINE uint32_t sd_bitsf(float x) { return (sd_word32){.real = x}.bits; }
SD_INLINE float sd_realf(uint32_t bits) { return (sd_word32){.bits = bits}.real; }

/* sd_mad is a * b + c. So is sd_residual, which stays accurate when the two terms cancel. */
#if defined(__FP_FAST_FMA) || defined(__FMA__) || defined(__ARM_FEATURE_FMA)
SD_INLINE double sd_mad(double a, double b, double c) { return __builtin_fma(a, b, c); }
SD_INLINE float sd_madf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
SD_INLINE double sd_residual(double a, double b, double c) { return __builtin_fma(a, b, c); }
#else
SD_INLINE double sd_mad(double a, double b, double c) { return a * b + c; }
SD_INLINE float sd_madf(float a, float b, float c) { return a * b + c; }
SD_INLINE double sd_residual(double a, double b, double c) {
  double a1 = sd_real(sd_bits(a) >> 27 << 27), a2 = a - a1;
  double b1 = sd_real(sd_bits(b) >> 27 << 27), b2 = b - b1;
  return (((a1 * b1 + c) + a1 * b2) + a2 * b1) + a2 * b2;
}
#endif

/* The number hi + lo, which has more digits than a double. */
typedef struct { double hi, lo; } sd_pair;

/* a + b exactly, where |a| >= |b| or a = 0. */
SD_INLINE sd_pair sd_sum(double a, double b) {
  double hi = a + b;
  return (sd_pair){hi, (a - hi) + b};
}

/* a * b exactly. */
SD_INLINE sd_pair sd_product(double a, double b) {
  double hi = a * b;
  return (sd_pair){hi, sd_residual(a, b, -hi)};
}

/* 2^n for a whole number n. The sum holds the biased exponent in its lowest bits. */
SD_INLINE double sd_two_to(double n) { return sd_real(sd_bits(n + (0x1p52 + 1023)) << 52); }

/* The leading part of log 2 is short, so that its product with any exponent is exact. */
#define SD_LN2_HI 0x1.62e42fefa2p-1
#define SD_LN2_LO 0x1.9ef35793c7673p-41
#define SD_LN2_HI_F 0x1.62e4p-1f
#define SD_LN2_LO_F 0x1.7f7d1cp-20f
#define SD_LN2 0x1.62e42fefa39efp-1
#define SD_LOG2_E 0x1.71547652b82fep+0
#define SD_LOG2_E_LO 0x1.777d0ffda0d24p-56
#define SD_LOG10_E_HI 0x1.bcb7b1526e50ep-2
#define SD_LOG10_E_LO 0x1.95355baaafad3p-57

/* ---- exp: e^x = 2^n e^r, with |r| <= log(2) / 2 ---- */

/* e^(x + extra) / 2^n, where `extra` is small and n is the sum / log 2, rounded. */
SD_INLINE sd_pair sd_exp_reduced(double x, double extra, double n) {
  double head = sd_mad(n, -SD_LN2_HI, x), rest = sd_mad(n, -SD_LN2_LO, extra);
  double r = head + rest, r2 = r * r, r4 = r2 * r2;
  double c01 = sd_mad(r, 0x1.5555555555556p-3, 0x1.0000000000001p-1);
  double c23 = sd_mad(r, 0x1.11111111109b3p-7, 0x1.5555555553d63p-5);
  double c45 = sd_mad(r, 0x1.a01a01a7c41d5p-13, 0x1.6c16c1788bd90p-10);
  double c67 = sd_mad(r, 0x1.71de0dae63bb3p-19, 0x1.a019b90d2ae7ap-16);
  double c89 = sd_mad(r, 0x1.af38a9b0ec855p-26, 0x1.289185613a3d6p-22);
  double higher = sd_mad(r4, sd_mad(r2, c89, c67), sd_mad(r2, c45, c23));
  sd_pair linear = sd_sum(1.0, head);
  return (sd_pair){linear.hi, sd_mad(r4, higher, sd_mad(r2, c01, linear.lo + rest))};
}

/* e^(x + extra) for |x| < 1000. */
SD_INLINE double sd_exp_of_sum(double x, double extra) {
  double n = __builtin_rint(x * SD_LOG2_E);
  sd_pair e = sd_exp_reduced(x, extra, n);
  /* 2^n as two factors, so that the last product overflows or underflows as it should. */
  uint64_t exponents = sd_bits(n + (0x1p52 + 2 * 1023)), half = exponents >> 1;
  return (e.hi + e.lo) * sd_real(half << 52) * sd_real((exponents - half) << 52);
}

SD_INLINE double sd_exp_f64(double x) {
  double usual = sd_exp_of_sum(x, -0.0);
  return x < -746.0 ? 0.0 : x > 710.0 ? SD_INF : usual;
}

SD_INLINE float sd_exp_f32(float x) {
  float n = __builtin_rintf(x * (float)SD_LOG2_E);
  float head = sd_madf(n, -SD_LN2_HI_F, x), rest = n * -SD_LN2_LO_F;
  float r = head + rest, r2 = r * r;
  float c01 = sd_madf(r, 0x1.5554dcp-3f, 0.5f);
  float c23 = sd_madf(r, 0x1.120b6ep-7f, 0x1.55551ap-5f);
  float higher = sd_madf(r2, 0x1.6d110ap-10f, c23);
  float linear = 1.0f + head, lost = ((1.0f - linear) + head) + rest;
  float e = linear + sd_madf(r2 * r2, higher, sd_madf(r2, c01, lost));
  uint32_t exponents = sd_bitsf(n + (0x1p23f + 2 * 127)), half = exponents >> 1;
  float usual = e * sd_realf(half << 23) * sd_realf((exponents - half) << 23);
  return x < -104.0f ? 0.0f : x > 89.0f ? (float)SD_INF : usual;
}

/* e^r - 1 for a reduced r, to 30 bits: enough for a result that is then rounded to float. */
SD_INLINE double sd_expm1_short(double r) {
  double r2 = r * r;
  double c01 = sd_mad(r, 0x1.5555555a78ed4p-3, 0x1.0000000b9129bp-1);
  double c23 = sd_mad(r, 0x1.1110e0f238322p-7, 0x1.5554e9063586ep-5);
  double c45 = sd_mad(r, 0x1.a124f19fe89acp-13, 0x1.6d43246b523b4p-10);
  return sd_mad(r2 * r2, sd_mad(r2, c45, c23), sd_mad(r2, c01, r));
}

/* e^x - 1 for |x| < 700, to be rounded to float. */
SD_INLINE double sd_expm1_wide(double x) {
  double n = __builtin_rint(x * SD_LOG2_E), scale = sd_two_to(n);
  return sd_mad(sd_expm1_short(sd_mad(n, -SD_LN2, x)), scale, scale - 1.0);
}

/* 2^n ((1 - 2^-n) + r + r^2 / 2 + ...). The first two terms may cancel, which would magnify the
   error of sd_exp_reduced, so the series is longer and the rounding of r is made up for. */
SD_INLINE double sd_expm1_f64(double x) {
  double n = __builtin_rint(x * SD_LOG2_E);
  sd_pair reduced = sd_sum(sd_mad(n, -SD_LN2_HI, x), n * -SD_LN2_LO);
  double r = reduced.hi, r2 = r * r, r4 = r2 * r2;
  double c01 = sd_mad(r, 0x1.5555555555555p-5, 0x1.5555555555556p-3);
  double c23 = sd_mad(r, 0x1.6c16c16c167e1p-10, 0x1.11111111109b4p-7);
  double c45 = sd_mad(r, 0x1.a01a01a47adc4p-16, 0x1.a01a01a7c3d59p-13);
  double c67 = sd_mad(r, 0x1.27e4e1f5246c7p-22, 0x1.71de0daf7a6ccp-19);
  double c89 = sd_mad(r, 0x1.1f66de051eb02p-29, 0x1.af38a71a18cb9p-26);
  double series = sd_mad(r4, sd_mad(r4, c89, sd_mad(r2, c67, c45)), sd_mad(r2, c23, c01));
  sd_pair constant = sd_sum(1.0, -sd_two_to(n > 100.0 ? -100.0 : -n));
  sd_pair linear = sd_sum(constant.hi, r);
  double lost = sd_mad(reduced.lo, 1.0 + r, constant.lo + linear.lo);
  double sum = linear.hi + sd_mad(r2, 0.5, sd_mad(r2 * r, series, lost));
  double usual = __builtin_copysign(2.0 * sum * sd_two_to(n - 1.0), x); /* n may be 1024 */
  return x < -40.0 ? -1.0 : x > 710.0 ? SD_INF : usual;
}

SD_INLINE float sd_expm1_f32(float x) {
  float usual = __builtin_copysignf((float)sd_expm1_wide(x), x);
  return x < -40.0f ? -1.0f : x > 89.0f ? (float)SD_INF : usual;
}

/* ---- log: x = 2^k (1 + f), and log(1 + f) = 2 atanh(s), with s = f / (2 + f), |s| < 0.172 ---- */

typedef struct { double k, f; } sd_parts;

/* The parts of a positive normal x. */
SD_INLINE sd_parts sd_split_normal(double x) {
  const uint64_t root_half = 0x3fe6a09e667f3bcd;
  uint64_t moved = sd_bits(x) + (sd_bits(1.0) - root_half);
  double k = sd_real(moved >> 52 | sd_bits(0x1p52)) - (0x1p52 + 1023);
  return (sd_parts){k, sd_real((moved & 0xfffffffffffff) + root_half) - 1.0};
}

SD_INLINE sd_parts sd_split(double x) {
  sd_parts p = sd_split_normal(x < 0x1p-1022 ? x * 0x1p52 : x);
  return (sd_parts){p.k - (x < 0x1p-1022 ? 52.0 : 0.0), p.f};
}

/* `usual` where x is positive and finite, and elsewhere what any logarithm gives. */
SD_INLINE double sd_log_ends(double x, double usual) {
  double low = x == 0.0 ? -SD_INF : SD_NAN, high = x < SD_INF ? usual : x;
  return x > 0.0 ? high : low;
}

SD_INLINE float sd_log_endsf(float x, float usual) {
  float low = x == 0.0f ? (float)-SD_INF : (float)SD_NAN, high = x < (float)SD_INF ? usual : x;
  return x > 0.0f ? high : low;
}

/* log x + extra to within 2^-55, from x's parts and a tiny `extra`; lo may be as large as 0.07.
   With h = f^2 / 2, 2s = f - h + s h. The rounding of s then only touches a term of third order. */
SD_INLINE sd_pair sd_log_plain(sd_parts p, double extra) {
  double s = p.f / (2.0 + p.f), z = s * s, z2 = z * z, h = 0.5 * p.f * p.f;
  double c01 = sd_mad(z, 0x1.99999999952d7p-2, 0x1.5555555555558p-1);
  double c23 = sd_mad(z, 0x1.c71c62e3f11e6p-3, 0x1.2492492df281ap-2);
  double c45 = sd_mad(z, 0x1.39fe51a7c18f9p-3, 0x1.7462b51cb66b1p-3);
  double c46 = sd_mad(z2, 0x1.2b5900de53b32p-3, c45);
  double series = sd_mad(z2 * z2, c46, sd_mad(z2, c23, c01));
  sd_pair linear = sd_sum(p.k * SD_LN2_HI, p.f);
  double small = sd_mad(s, sd_mad(z, series, h), sd_mad(p.k, SD_LN2_LO, linear.lo + extra));
  return (sd_pair){linear.hi, small - h};
}

SD_INLINE double sd_log_f64(double x) {
  sd_pair ln = sd_log_plain(sd_split(x), -0.0);
  return sd_log_ends(x, ln.hi + ln.lo);
}

SD_INLINE float sd_log_f32(float x) {
  const uint32_t root_half = 0x3f3504f3;
  uint32_t moved = sd_bitsf(x < 0x1p-126f ? x * 0x1p23f : x) + (sd_bitsf(1.0f) - root_half);
  float k = (float)(int32_t)(moved >> 23) - (x < 0x1p-126f ? 150.0f : 127.0f);
  float f = sd_realf((moved & 0x7fffff) + root_half) - 1.0f;
  float s = f / (2.0f + f), z = s * s, h = 0.5f * f * f;
  float series = sd_madf(z * z, 0x1.2ee656p-2f, sd_madf(z, 0x1.997c2ep-2f, 0x1.55555cp-1f));
  float whole = k * SD_LN2_HI_F, linear = whole + f, lost = (whole - linear) + f;
  float small = sd_madf(s, sd_madf(z, series, h), sd_madf(k, SD_LN2_LO_F, lost));
  return sd_log_endsf(x, linear + (small - h));
}

/* log x to 63 bits, for a positive finite x: pow multiplies its error by up to 745. */
SD_INLINE sd_pair sd_log_long(double x) {
  sd_parts p = sd_split(x);
  double inverse = 1.0 / (2.0 + p.f), s = p.f * inverse;
  double s_lost = sd_residual(-s, p.f, sd_mad(s, -2.0, p.f)) * inverse;
  sd_pair square = sd_product(s, s), cube = sd_product(s, square.hi);
  double z = square.hi, z2 = z * z, cube_lost = sd_mad(s, square.lo, cube.lo);

  const double two_thirds = 0x1.5555555555555p-1, two_thirds_lost = 0x1.5555555555555p-55;
  sd_pair third = sd_product(cube.hi, two_thirds);
  third.lo = sd_mad(cube_lost, two_thirds, sd_mad(cube.hi, two_thirds_lost, third.lo));

  double c01 = sd_mad(z, 0x1.2492492492521p-2, 0x1.999999999999ap-2);
  double c23 = sd_mad(z, 0x1.745d177a96056p-3, 0x1.c71c71c6eaa10p-3);
  double c45 = sd_mad(z, 0x1.1118c7e4b0917p-3, 0x1.3b1395d2190c1p-3);
  double c67 = sd_mad(z, 0x1.e02e6fff27908p-4, 0x1.df7cc8e5fa539p-4);
  double series = sd_mad(z2 * z2, sd_mad(z2, c67, c45), sd_mad(z2, c23, c01));

  sd_pair first = sd_sum(p.k * SD_LN2_HI, 2.0 * s), second = sd_sum(first.hi, third.hi);
  double slope = sd_mad(z2 + z, 2.0, 2.0); /* of 2 atanh(s) */
  double lost = sd_mad(s_lost, slope, sd_mad(p.k, SD_LN2_LO, first.lo)) + (second.lo + third.lo);
  return sd_sum(second.hi, sd_mad(cube.hi * z, series, lost));
}

/* log x to 35 bits, for a positive finite x that came from a float. */
SD_INLINE double sd_log_short(double x) {
  sd_parts p = sd_split_normal(x);
  double s = p.f / (2.0 + p.f), z = s * s;
  double c01 = sd_mad(z, 0x1.9999eb63e783dp-2, 0x1.5555554bb1b2fp-1);
  double c23 = sd_mad(z, 0x1.ddcf7101b6371p-3, 0x1.245c40aecb50cp-2);
  return sd_mad(s * z, sd_mad(z * z, c23, c01), sd_mad(p.k, SD_LN2, s + s));
}

/* (hi + lo) log x. */
SD_INLINE double sd_log_times(double x, double hi, double lo) {
  sd_pair ln = sd_log_long(x), scaled = sd_product(ln.hi, hi);
  return sd_log_ends(x, scaled.hi + sd_mad(ln.lo, hi, sd_mad(ln.hi, lo, scaled.lo)));
}

SD_INLINE double sd_log2_f64(double x) { return sd_log_times(x, SD_LOG2_E, SD_LOG2_E_LO); }
SD_INLINE double sd_log10_f64(double x) { return sd_log_times(x, SD_LOG10_E_HI, SD_LOG10_E_LO); }

SD_INLINE float sd_log2_f32(float x) {
  return sd_log_endsf(x, (float)(sd_log_short(x) * SD_LOG2_E));
}

SD_INLINE float sd_log10_f32(float x) {
  return sd_log_endsf(x, (float)(sd_log_short(x) * SD_LOG10_E_HI));
}

/* Where k is 0, f is x itself. Elsewhere the rounding of 1 + x is made up for, to first order. */
SD_INLINE double sd_log1p_f64(double x) {
  double sum = 1.0 + x, extra = (x - (sum - 1.0)) / sum;
  sd_parts p = sd_split_normal(sum);
  sd_pair ln = sd_log_plain((sd_parts){p.k, p.k == 0.0 ? x : p.f}, p.k == 0.0 ? 0.0 : extra);
  return sd_log_ends(sum, __builtin_copysign(ln.hi + ln.lo, x));
}

/* A double holds enough of 1 + x, unless x is so small that it is the result. */
SD_INLINE float sd_log1p_f32(float x) {
  float usual = sd_log_endsf(1.0f + x, (float)sd_log_short(1.0 + x));
  return __builtin_fabsf(x) < 0x1p-25f ? x : usual;
}

/* ---- pow: |x|^y = e^(y log |x|), times a factor for the sign ---- */

/* -1 for an odd power of a negative number or of -0, NaN if the power is not real, else 1.
   What depends on y alone folds away when y is a literal. */
SD_INLINE double sd_pow_sign(double x, double y) {
  double whole = __builtin_rint(y), parity = y - 2.0 * __builtin_rint(0.5 * y);
  double sign = __builtin_fabs(parity) == 1.0 ? __builtin_copysign(1.0, x) : 1.0;
  return ((whole != y) & (x < 0.0) & (x > -SD_INF)) ? SD_NAN : sign;
}

/* x^y for x >= 0: `usual` if |y log x| is below `limit`, else 0, 1, infinity or NaN. */
SD_INLINE double sd_pow_ends(double x, double y, double ln, double limit, double usual) {
  double finite = x < SD_INF ? ln : x, exponent = y * (x == 0.0 ? -SD_INF : finite);
  double beyond = exponent < 0.0 ? 0.0 : exponent + SD_INF;
  double power = __builtin_fabs(exponent) < limit ? usual : beyond;
  return ((x == 1.0) | (y == 0.0)) ? 1.0 : power;
}

SD_INLINE double sd_pow_f64(double x, double y) {
  double size = __builtin_fabs(x);
  sd_pair ln = sd_log_long(size), exponent = sd_product(y, ln.hi);
  double usual = sd_exp_of_sum(exponent.hi, sd_mad(y, ln.lo, exponent.lo));
  return sd_pow_sign(x, y) * sd_pow_ends(size, y, ln.hi, 1000.0, usual);
}

/* e^x for |x| < 700, to be rounded to float. */
SD_INLINE double sd_exp_short(double x) {
  double n = __builtin_rint(x * SD_LOG2_E), scale = sd_two_to(n);
  return sd_mad(sd_expm1_short(sd_mad(n, -SD_LN2, x)), scale, scale);
}

SD_INLINE float sd_pow_f32(float x, float y) {
  double size = __builtin_fabsf(x), ln = sd_log_short(size);
  return (float)(sd_pow_sign(x, y) * sd_pow_ends(size, y, ln, 200.0, sd_exp_short(y * ln)));
}

/* ---- root: pow for 0 < |y| <= 0.9, at two thirds of the cost ----
   Such a power neither magnifies the error of the logarithm nor leaves the range of its type. */

SD_INLINE double sd_root_f64(double x, double y) {
  sd_pair ln = sd_log_plain(sd_split(x), -0.0), major = sd_product(y, ln.hi);
  double minor = sd_mad(y, ln.lo, major.lo);
  double n = __builtin_rint(sd_mad(minor, SD_LOG2_E, major.hi * SD_LOG2_E));
  sd_pair e = sd_exp_reduced(major.hi, minor, n);
  double usual = (e.hi + e.lo) * sd_two_to(n), positive = x > 0.0 ? usual : SD_NAN;
  double finite = x == 0.0 ? (y > 0.0 ? 0.0 : SD_INF) : positive;
  return __builtin_fabs(x) == SD_INF ? (y > 0.0 ? SD_INF : 0.0) : finite;
}

SD_INLINE float sd_root_f32(float x, float y) {
  float usual = (float)sd_exp_short(y * sd_log_short(x)), infinity = (float)SD_INF;
  float positive = x > 0.0f ? usual : (float)SD_NAN;
  float finite = x == 0.0f ? (y > 0.0f ? 0.0f : infinity) : positive;
  return __builtin_fabsf(x) == infinity ? (y > 0.0f ? infinity : 0.0f) : finite;
}

/* ---- tanh x = (e^2x - 1) / (e^2x + 1), which rounds to 1 before x is 20 ---- */

SD_INLINE double sd_tanh_f64(double x) {
  double twice = 2.0 * __builtin_fabs(x);
  twice = twice > 40.0 ? 40.0 : twice;
  double n = __builtin_rint(twice * SD_LOG2_E), one = sd_two_to(-n);
  sd_pair e = sd_exp_reduced(twice, -0.0, n);
  sd_pair less = sd_sum(e.hi, -one), more = sd_sum(e.hi, one);
  sd_pair top = sd_sum(less.hi, less.lo + e.lo), bottom = sd_sum(more.hi, more.lo + e.lo);
  double inverse = 1.0 / bottom.hi, ratio = top.hi * inverse;
  double lost = sd_residual(-ratio, bottom.hi, top.hi) + sd_mad(-ratio, bottom.lo, top.lo);
  return __builtin_copysign(sd_mad(lost, inverse, ratio), x);
}

SD_INLINE float sd_tanh_f32(float x) {
  double twice = 2.0 * __builtin_fabsf(x);
  double less = sd_expm1_wide(twice > 40.0 ? 40.0 : twice);
  return __builtin_copysignf((float)(less / (less + 2.0)), x);
}

/* ---- hypot: the root of x^2 + y^2, which is infinite if either is, even beside a NaN ---- */

/* The scale keeps the larger square and its rounding error in range. One step of Newton's method
   makes up for the rounding of the squares, their sum and the root. */
SD_INLINE double sd_hypot_f64(double x, double y) {
  double a = __builtin_fabs(x), b = __builtin_fabs(y), big = a > b ? a : b, small = a > b ? b : a;
  double scale = big > 0x1p400 ? 0x1p-700 : big < 0x1p-400 ? 0x1p700 : 1.0;
  double back = sd_real(2 * sd_bits(1.0) - sd_bits(scale));
  sd_pair major = sd_product(big * scale, big * scale);
  sd_pair minor = sd_product(small * scale, small * scale), sum = sd_sum(major.hi, minor.hi);
  double root = __builtin_sqrt(sum.hi);
  double lost = sd_residual(-root, root, sum.hi) + (sum.lo + (major.lo + minor.lo));
  double usual = (root + lost / (root + root)) * back, finite = sum.hi > 0.0 ? usual : sum.hi;
  return ((a == SD_INF) | (b == SD_INF)) ? SD_INF : finite;
}

SD_INLINE float sd_hypot_f32(float x, float y) {
  float a = __builtin_fabsf(x), b = __builtin_fabsf(y), infinity = (float)SD_INF;
  float usual = (float)__builtin_sqrt(sd_mad(a, a, (double)b * b));
  return ((a == infinity) | (b == infinity)) ? infinity : usual;
}

/* ---- atan2: |angle| = n pi / 4 + atan t, with t = top / bottom, |t| <= 1/2 ---- */

/* The leading part ends in three zero bits, so that its product with n is exact. */
#define SD_QUARTER_PI_HI 0x1.921fb54442d18p-1
#define SD_QUARTER_PI_LO 0x1.1a62633145c07p-55

typedef struct { double n, top; sd_pair bottom; } sd_angle;

/* Near a diagonal, t is (small - big) / (small + big), whose top is exact. Elsewhere it is
   small / big. Zeros and infinities lie on an axis or a diagonal: t is 0, or NaN beside a NaN. */
SD_INLINE sd_angle sd_atan2_reduced(double y, double x) {
  double a = __builtin_fabs(x), b = __builtin_fabs(y), big = a < b ? b : a, small = a < b ? a : b;
  double diagonal = ((small + small >= big) & (small > 0.0)) ? 1.0 : 0.0;
  double side = __builtin_copysign(1.0, x), sign = a < b ? -side : side;
  double axis = a < b ? 2.0 : 2.0 - 2.0 * side;
  double top = sd_mad(-diagonal, big, small), at_ends = small >= 0.0 ? 0.0 : small;
  sd_pair bottom = sd_sum(big, diagonal * small);
  int ends = (big == 0.0) | (big == SD_INF);
  return (sd_angle){sd_mad(sign, diagonal, axis), sign * (ends ? at_ends : top),
                    {ends ? 1.0 : bottom.hi, ends ? 0.0 : bottom.lo}};
}

/* The scale keeps the bottom, its inverse and the remainder of the division in range. */
SD_INLINE double sd_atan2_f64(double y, double x) {
  double scale = __builtin_fabs(x) + __builtin_fabs(y) > 0x1p500 ? 0x1p-200 : 0x1p200;
  sd_angle a = sd_atan2_reduced(y * scale, x * scale);
  double inverse = 1.0 / a.bottom.hi, t = a.top * inverse, z = t * t, z2 = z * z, z4 = z2 * z2;
  double t_lost = sd_mad(-t, a.bottom.lo, sd_residual(-t, a.bottom.hi, a.top)) * inverse;
  double c01 = sd_mad(z, 0x1.99999999998e1p-3, -0x1.5555555555555p-2);
  double c23 = sd_mad(z, 0x1.c71c71c01b24cp-4, -0x1.2492492488296p-3);
  double c45 = sd_mad(z, 0x1.3b138e6372dcap-4, -0x1.745d16026efd7p-4);
  double c67 = sd_mad(z, 0x1.e1a7b2562efc5p-5, -0x1.110ea50256abfp-4);
  double c89 = sd_mad(z, 0x1.7b20b751c966ap-5, -0x1.ad44da04adea3p-5);
  double cab = sd_mad(z, 0x1.99b4e0c058248p-6, -0x1.37d750492dd9bp-5);
  double higher = sd_mad(z4, -0x1.2dfbaab9786efp-7, sd_mad(z2, cab, c89));
  double series = sd_mad(z4, sd_mad(z4, higher, sd_mad(z2, c67, c45)), sd_mad(z2, c23, c01));
  sd_pair linear = sd_sum(a.n * SD_QUARTER_PI_HI, t);
  double slope = sd_mad(z, -0.8, 1.0); /* of atan t, roughly */
  double lost = sd_mad(t_lost, slope, sd_mad(a.n, SD_QUARTER_PI_LO, linear.lo));
  return __builtin_copysign(linear.hi + sd_mad(t * z, series, lost), y);
}

SD_INLINE float sd_atan2_f32(float y, float x) {
  sd_angle a = sd_atan2_reduced(y, x);
  double t = a.top / a.bottom.hi, z = t * t, z2 = z * z;
  double c01 = sd_mad(z, 0x1.99998e5d08a30p-3, -0x1.55555551ac2b1p-2);
  double c23 = sd_mad(z, 0x1.c690dd60717cfp-4, -0x1.248f71a7107c9p-3);
  double c45 = sd_mad(z, 0x1.12136866c2b52p-4, -0x1.6ddf9d2833e45p-4);
  double series = sd_mad(z2 * z2, sd_mad(z2, -0x1.0c35bd6f32a2ep-5, c45), sd_mad(z2, c23, c01));
  return __builtin_copysignf((float)sd_mad(t * z, series, sd_mad(a.n, SD_QUARTER_PI_HI, t)), y);
}
