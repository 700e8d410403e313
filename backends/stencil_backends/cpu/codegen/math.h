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

/* log x to within 2^-55, for a positive finite x; lo may be as large as 0.07.
   With h = f^2 / 2, 2s = f - h + s h. The rounding of s then only touches a term of third order. */
SD_INLINE sd_pair sd_log_plain(double x) {
  sd_parts p = sd_split(x);
  double s = p.f / (2.0 + p.f), z = s * s, z2 = z * z, h = 0.5 * p.f * p.f;
  double c01 = sd_mad(z, 0x1.99999999952d7p-2, 0x1.5555555555558p-1);
  double c23 = sd_mad(z, 0x1.c71c62e3f11e6p-3, 0x1.2492492df281ap-2);
  double c45 = sd_mad(z, 0x1.39fe51a7c18f9p-3, 0x1.7462b51cb66b1p-3);
  double c46 = sd_mad(z2, 0x1.2b5900de53b32p-3, c45);
  double series = sd_mad(z2 * z2, c46, sd_mad(z2, c23, c01));
  sd_pair linear = sd_sum(p.k * SD_LN2_HI, p.f);
  double small = sd_mad(s, sd_mad(z, series, h), sd_mad(p.k, SD_LN2_LO, linear.lo));
  return (sd_pair){linear.hi, small - h};
}

SD_INLINE double sd_log_f64(double x) {
  sd_pair ln = sd_log_plain(x);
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

SD_INLINE double sd_log10_f64(double x) {
  sd_pair ln = sd_log_long(x), scaled = sd_product(ln.hi, SD_LOG10_E_HI);
  double lost = sd_mad(ln.lo, SD_LOG10_E_HI, sd_mad(ln.hi, SD_LOG10_E_LO, scaled.lo));
  return sd_log_ends(x, scaled.hi + lost);
}

SD_INLINE float sd_log10_f32(float x) {
  return sd_log_endsf(x, (float)(sd_log_short(x) * SD_LOG10_E_HI));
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
  sd_pair ln = sd_log_plain(x), major = sd_product(y, ln.hi);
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
  twice = twice > 40.0 ? 40.0 : twice;
  double n = __builtin_rint(twice * SD_LOG2_E), scale = sd_two_to(n);
  double less = sd_mad(sd_expm1_short(sd_mad(n, -SD_LN2, twice)), scale, scale - 1.0);
  return __builtin_copysignf((float)(less / (less + 2.0)), x);
}
