/* Computes a program's scalars, as contract/arithmetic.py does. Valid as C, CUDA and OpenCL C.

   The includer defines the integer types of <stdint.h>, OP, and the functions of <math.h>.
   frames.py reads the names below, and writes the instructions. */

#ifndef GLOBAL
#define GLOBAL /* OpenCL's qualifier for a device's memory */
#endif

typedef union {
  double f;
  int64_t i; /* a bool is 0 or 1 */
} sd_cell;

enum {
  DO_CONVERT, DO_ADD, DO_SUB, DO_MUL, DO_TRUEDIV, DO_FLOORDIV, DO_MOD, DO_POW, DO_NEG, DO_POS,
  DO_ABS, DO_MINIMUM, DO_MAXIMUM, DO_SQRT, DO_EXP, DO_LOG, DO_SIN, DO_COS, DO_AND_, DO_OR_, DO_XOR,
  DO_TIMES, DO_TRUTH, DO_LOGICAL_NOT, DO_LT, DO_LE, DO_GT, DO_GE, DO_EQ, DO_NE
};

typedef struct {
  int64_t operation, target, a, b; /* the last three are cells of the frame */
  int64_t a_is_float, b_is_float, is_lenient;
  int64_t gives_float, bits; /* of the result: 1 for a bool */
} sd_instruction;

typedef struct {
  int64_t count;
  GLOBAL const sd_instruction *instruction;
} sd_code;

#define SD_LOWEST (-0x7fffffffffffffffL - 1)

OP bool sd_is_finite(double x) { return x - x == 0; }

OP uint64_t sd_size_of(int64_t n) { return n < 0 ? 0 - (uint64_t)n : (uint64_t)n; }

/* Python rounds the quotient of two integers once, however large they are. */
OP double sd_quotient(int64_t a, int64_t b) {
  const uint64_t divisor = sd_size_of(b);
  if (!a || (sd_size_of(a) | divisor) >> 53 == 0) return (double)a / (double)b;
  uint64_t digits = sd_size_of(a) / divisor, rest = sd_size_of(a) % divisor;
  int exponent = 0;
  for (; digits >> 60 == 0; exponent--) {
    const bool fits = (rest *= 2) >= divisor;
    digits = 2 * digits + fits, rest -= fits * divisor;
  }
  return ldexp((double)(digits | (rest != 0)), exponent) * ((a < 0) == (b < 0) ? 1 : -1);
}

/* The sign of n - x, or NaN. Python compares the two exactly. */
OP double sd_excess(int64_t n, double x) {
  if ((double)n != x) return (double)n - x;
  return x >= 9223372036854775808.0 ? -1 : (n > (int64_t)x) - (n < (int64_t)x);
}

OP bool sd_multiply(int64_t a, int64_t b, int64_t *product) {
  const uint64_t most = ((uint64_t)1 << 63) - ((a < 0) == (b < 0));
  *product = (int64_t)((uint64_t)a * (uint64_t)b);
  return !a || sd_size_of(b) <= most / sd_size_of(a);
}

/* These two return whether there is a result. */
OP bool sd_of_integers(const sd_instruction *it, int64_t a, int64_t b, int64_t *result) {
  switch (it->operation) {
    case DO_CONVERT:
      *result = a;
      return it->bits == 1 ? a >> 1 == 0 : a >> (it->bits - 1) == a >> 63;
    case DO_ADD: return *result = (int64_t)((uint64_t)a + b), ((a ^ *result) & (b ^ *result)) >= 0;
    case DO_SUB: return *result = (int64_t)((uint64_t)a - b), ((a ^ b) & (a ^ *result)) >= 0;
    case DO_MUL: return sd_multiply(a, b, result);
    case DO_FLOORDIV:
    case DO_MOD: {
      if (!b) return *result = 0, it->is_lenient;
      if (b == -1) return sd_multiply(a, -(it->operation == DO_FLOORDIV), result);
      const bool is_below = a % b && (a < 0) != (b < 0);
      return *result = it->operation == DO_MOD ? a % b + is_below * b : a / b - is_below, true;
    }
    case DO_POW:
      *result = 1;
      for (int64_t n = b > 64 ? 64 + b % 2 : b; n > 0; n--)
        if (!sd_multiply(*result, a, result)) return false;
      return b >= 0;
    case DO_NEG: return sd_multiply(a, -1, result);
    case DO_ABS: return sd_multiply(a, a < 0 ? -1 : 1, result);
    case DO_MINIMUM: return *result = a < b ? a : b, true;
    case DO_MAXIMUM: return *result = a > b ? a : b, true;
    case DO_AND_: return *result = a & b, true;
    case DO_OR_: return *result = a | b, true;
    case DO_XOR: return *result = a ^ b, true;
    default: return *result = a, true;
  }
}

OP bool sd_of_floats(const sd_instruction *it, double a, double b, double *result) {
  const bool divides = it->is_lenient || b != 0;
  switch (it->operation) {
    case DO_CONVERT: return *result = a, it->bits == 64 || !sd_is_finite(a) || sd_is_finite((float)a);
    case DO_ADD: return *result = a + b, true;
    case DO_SUB: return *result = a - b, true;
    case DO_MUL: return *result = a * b, true;
    case DO_TIMES: return *result = a != 0 && b != 0 ? a * b : 0, true;
    case DO_TRUEDIV: return *result = a / b, divides;
    case DO_FLOORDIV:
    case DO_MOD: {
      const double rest = fmod(a, b);
      const bool is_below = rest != 0 && (rest < 0) != (b < 0);
      const double near = (a - rest) / b - is_below, whole = floor(near);
      if (it->operation == DO_MOD) *result = is_below ? rest + b : rest != 0 ? rest : copysign(0.0, b);
      else if (b == 0) *result = a / b;
      else *result = near == 0 ? copysign(0.0, a / b) : near - whole > 0.5 ? whole + 1 : whole;
      return divides;
    }
    case DO_POW:
      *result = pow(a, b);
      return it->is_lenient || sd_is_finite(*result) || !sd_is_finite(a) || !sd_is_finite(b);
    case DO_NEG: return *result = -a, true;
    case DO_ABS: return *result = fabs(a), true;
    case DO_MINIMUM: return *result = a < b || a != a ? a : b, true;
    case DO_MAXIMUM: return *result = a > b || a != a ? a : b, true;
    case DO_SQRT: return *result = sqrt(a), true;
    case DO_EXP: return *result = exp(a), true;
    case DO_LOG: return *result = log(a), true;
    case DO_SIN: return *result = sin(a), true;
    case DO_COS: return *result = cos(a), true;
    default: return *result = a, true;
  }
}

OP bool sd_compare(const sd_instruction *it, sd_cell a, sd_cell b, double x, double y) {
  if (!it->a_is_float && !it->b_is_float) x = a.i > b.i, y = a.i < b.i;
  else if (!it->is_lenient && !it->a_is_float) x = sd_excess(a.i, y), y = 0;
  else if (!it->is_lenient && !it->b_is_float) y = sd_excess(b.i, x), x = 0;
  switch (it->operation) {
    case DO_LT: return x < y;
    case DO_LE: return x <= y;
    case DO_GT: return x > y;
    case DO_GE: return x >= y;
    case DO_EQ: return x == y;
    default: return x != y;
  }
}

/* Returns 0, or one more than the number of the instruction that has no result. */
OP int64_t sd_follow(const sd_code *code, GLOBAL sd_cell *frame) {
  for (int64_t n = 0; n < code->count; n++) {
    const sd_instruction own = code->instruction[n], *const it = &own;
    const sd_cell a = frame[it->a], b = frame[it->b];
    const double x = it->a_is_float ? a.f : (double)a.i, y = it->b_is_float ? b.f : (double)b.i;
    sd_cell result;
    if (it->operation >= DO_LT) {
      result.i = sd_compare(it, a, b, x, y);
    } else if (it->operation >= DO_TRUTH) {
      result.i = (x != 0) == (it->operation == DO_TRUTH);
    } else if (it->gives_float) {
      if (!sd_of_floats(it, x, y, &result.f)) return n + 1;
      const bool is_exact = !(it->a_is_float || it->b_is_float || it->is_lenient);
      if (it->operation == DO_TRUEDIV && is_exact) result.f = sd_quotient(a.i, b.i);
    } else {
      if (!sd_of_integers(it, a.i, b.i, &result.i)) return n + 1;
      if (it->bits == 1) result.i = result.i != 0;
    }
    frame[it->target] = result;
  }
  return 0;
}
