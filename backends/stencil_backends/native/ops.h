/* GTScript's operators where C's own mean something else. Valid as C, CUDA and OpenCL C.

   The includer defines the integer types of <stdint.h>, OP (the qualifiers of a function), OP_INF,
   OP_NAN, and OP_LIBM(name), which spells a function of <math.h>. */

/* Integers wrap, `%` takes the divisor's sign, and nothing traps. U is an unsigned type that C
   does not promote to int. */
#define OP_INTEGER(S, T, U, LOWEST, HIGHEST)                                          \
  OP T op_add_##S(T a, T b) { return (T)((U)a + (U)b); }                              \
  OP T op_sub_##S(T a, T b) { return (T)((U)a - (U)b); }                              \
  OP T op_mul_##S(T a, T b) { return (T)((U)a * (U)b); }                              \
  OP T op_neg_##S(T a) { return (T)((U)0 - (U)a); }                                   \
  OP T op_abs_##S(T a) { return a < 0 ? op_neg_##S(a) : a; }                          \
  OP T op_min_##S(T a, T b) { return a < b ? a : b; }                                 \
  OP T op_max_##S(T a, T b) { return a > b ? a : b; }                                 \
  OP T op_square_##S(T a) { return op_mul_##S(a, a); }                                \
  OP T op_cube_##S(T a) { return op_mul_##S(op_mul_##S(a, a), a); }                   \
  OP T op_fourth_##S(T a) { return op_square_##S(op_square_##S(a)); }                 \
  OP T op_select_##S(bool c, T a, T b) { return c ? a : b; }                          \
  OP T op_mod_##S(T a, T b) {                                                         \
    if (b == 0 || b == -1) return 0;                                                  \
    const T r = (T)(a % b);                                                           \
    return r != 0 && (r < 0) != (b < 0) ? (T)(r + b) : r;                             \
  }                                                                                   \
  OP T op_floor_divide_##S(T a, T b) {                                                \
    if (b == 0 || b == -1) return op_mul_##S(a, b);                                   \
    return (T)(a / b - ((a % b != 0) & ((a < 0) != (b < 0))));                        \
  }                                                                                   \
  OP T op_and_##S(T a, T b) { return (T)(a & b); }                                    \
  OP T op_or_##S(T a, T b) { return (T)(a | b); }                                     \
  OP T op_xor_##S(T a, T b) { return (T)(a ^ b); }                                    \
  OP T op_invert_##S(T a) { return (T)~a; }                                           \
  /* A negative or oversized count shifts all bits out. */                            \
  OP T op_left_##S(T a, T b) { return (U)b < 8 * sizeof a ? (T)((U)a << b) : 0; }     \
  OP T op_right_##S(T a, T b) {                                                       \
    return (T)(a >> ((U)b < 8 * sizeof a ? b : (T)(8 * sizeof a - 1)));               \
  }                                                                                   \
  OP T op_pow_##S(T a, T b) {                                                         \
    if (b < 0) return a == 1 || a == -1 ? (b & 1 ? a : 1) : 0;                        \
    T r = 1;                                                                          \
    for (; b; b >>= 1, a = op_square_##S(a))                                          \
      if (b & 1) r = op_mul_##S(r, a);                                                \
    return r;                                                                         \
  }                                                                                   \
  /* From a float: truncates, saturates, and takes NaN to 0. */                       \
  OP T op_to_##S(double a) {                                                          \
    const bool fits = (a > (double)(LOWEST)) & (a < (double)(HIGHEST));               \
    const T whole = (T)(fits ? a : 0.0);                                              \
    return a >= (double)(HIGHEST) ? (HIGHEST) : a <= (double)(LOWEST) ? (LOWEST) : whole; \
  }

OP_INTEGER(i8, int8_t, uint32_t, -128, 127)
OP_INTEGER(i16, int16_t, uint32_t, -32768, 32767)
OP_INTEGER(i32, int32_t, uint32_t, -2147483647 - 1, 2147483647)
OP_INTEGER(i64, int64_t, uint64_t, -9223372036854775807L - 1, 9223372036854775807L)

/* `min` and `max` pass NaN on, and of equal operands give the first, as in Python.
   F is the suffix of the functions of <math.h> for T. */
#define OP_FLOAT(S, T, F, LARGEST)                                                    \
  OP T op_min_##S(T a, T b) { const T r = b < a ? b : a; return b != b ? b : r; }     \
  OP T op_max_##S(T a, T b) { const T r = b > a ? b : a; return b != b ? b : r; }     \
  OP T op_add_##S(T a, T b) { return a + b; }                                         \
  OP T op_sub_##S(T a, T b) { return a - b; }                                         \
  OP T op_square_##S(T a) { return a * a; }                                           \
  OP T op_times_##S(T a, T b) { const T r = a * b; return ((a != 0) & (b != 0)) ? r : 0; } \
  /* Unlike a square root, `a ** 0.5` is positive at -0 and at minus infinity. */     \
  OP T op_half_power_##S(T a) {                                                       \
    return OP_LIBM(sqrt##F)(((a == 0) | (a < -LARGEST)) ? OP_LIBM(fabs##F)(a) : a);   \
  }                                                                                   \
  OP T op_select_##S(bool c, T a, T b) { return c ? a : b; }                          \
  OP bool op_isnan_##S(T a) { return a != a; }                                        \
  OP bool op_isinf_##S(T a) { return OP_LIBM(fabs##F)(a) > LARGEST; }                 \
  OP bool op_isfinite_##S(T a) { return OP_LIBM(fabs##F)(a) <= LARGEST; }             \
  OP T op_round_away_from_zero_##S(T a) {                                             \
    const T whole = OP_LIBM(trunc##F)(a);                                             \
    const T further = whole + OP_LIBM(copysign##F)((T)1, a);                          \
    return OP_LIBM(fabs##F)(a - whole) >= (T)0.5 ? further : whole;                   \
  }                                                                                   \
  OP T op_mod_##S(T a, T b) {                                                         \
    const T r = OP_LIBM(fmod##F)(a, b);                                               \
    return r == 0 ? OP_LIBM(copysign##F)((T)0, b) : (r < 0) != (b < 0) ? r + b : r;   \
  }                                                                                   \
  /* Agrees with `%`, as floor(a / b) does not: 1 // 0.1 is 9. The difference is a    \
     multiple of b, so the quotient is whole but for its rounding. */                 \
  OP T op_floor_divide_##S(T a, T b) {                                                \
    const T r = OP_LIBM(fmod##F)(a, b);                                               \
    const T q = (a - r) / b - (T)(r != 0 && (r < 0) != (b < 0));                      \
    const T low = OP_LIBM(floor##F)(q), whole = q - low > (T)0.5 ? low + 1 : low;     \
    return b == 0 ? a / b : q == 0 ? OP_LIBM(copysign##F)((T)0, a / b) : whole;       \
  }

OP_FLOAT(f32, float, f, 3.40282346638528859812e38f)
OP_FLOAT(f64, double, , 1.79769313486231570815e308)

/* Third and fourth powers are rounded once. For doubles, what rounding takes from the square is
   added back, except where the power overflows. */
OP float op_cube_f32(float a) { return (float)((double)a * a * a); }
OP float op_fourth_f32(float a) { return (float)op_square_f64((double)a * a); }

OP double op_cube_f64(double a) {
  const double square = a * a, rest = OP_LIBM(fma)(a, a, -square) * a;
  return OP_LIBM(fma)(square, a, op_isfinite_f64(rest) ? rest : 0.0);
}

OP double op_fourth_f64(double a) {
  const double square = a * a, rest = OP_LIBM(fma)(a, a, -square) * (square + square);
  return OP_LIBM(fma)(square, square, op_isfinite_f64(rest) ? rest : 0.0);
}

/* By reflection and recurrence to an argument of 16 or more, where the asymptotic series serves. */
OP double op_digamma_f64(double a) {
  const double pi = 3.14159265358979323846;
  double sum = a < 0 ? -pi / OP_LIBM(tan)(pi * (a - OP_LIBM(rint)(a))) : 0;
  for (a = a < 0 ? 1 - a : a; a < 16; a++) sum -= 1 / a;
  const double z = 1 / (a * a), rest = 1 / 252. - z * (1 / 240. - z * (1 / 132. - z * (691 / 32760.)));
  return sum + OP_LIBM(log)(a) - 0.5 / a - z * (1 / 12. - z * (1 / 120. - z * rest));
}

OP float op_digamma_f32(float a) { return (float)op_digamma_f64(a); }

OP bool op_select_b(bool c, bool a, bool b) { return (c & a) | (!c & b); }
OP int64_t op_clamp(int64_t a, int64_t lowest, int64_t highest) {
  return op_min_i64(op_max_i64(a, lowest), highest);
}
