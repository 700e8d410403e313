/* Whether a compiler, with its options, does the arithmetic that kernels and exact sums rely on.
   Operands are hidden from the compiler, and results are compared as integers. */

#include <stdint.h>
#include <stdio.h>

#define HIDDEN(T, bits_type, name)                                            \
  static T name(bits_type bits) {                                             \
    volatile union { bits_type bits; T real; } word = {bits};                 \
    return word.real;                                                         \
  }
HIDDEN(double, uint64_t, real)
HIDDEN(float, uint32_t, single)

static int differs(double found, uint64_t wanted) {
  volatile union { double real; uint64_t bits; } word = {found};
  return word.bits != wanted;
}

/* Compilers use approximate instructions mostly in vectorised loops of floats. */
__attribute__((noinline)) static int approximates(void) {
  enum { COUNT = 16 };
  float x[COUNT], quotient[COUNT], root[COUNT];
  for (int n = 0; n < COUNT; n++) x[n] = single(0x40400000 + 0x31415 * n);
#pragma omp simd
  for (int n = 0; n < COUNT; n++) quotient[n] = 7 / x[n], root[n] = __builtin_sqrtf(x[n]);
  int wrong = 0;
  for (int n = 0; n < COUNT; n++) {
    volatile double wide = x[n], wide_quotient = 7 / wide, wide_root = __builtin_sqrt(wide);
    wrong |= quotient[n] != (float)wide_quotient || root[n] != (float)wide_root;
  }
  return wrong;
}

/* Prints a bit for each fault, in the order in which compilers.py names them. */
int main(void) {
  const uint64_t ONE = 0x3ff0000000000000, SIGN = 0x8000000000000000;
  const double one = real(ONE), large = real(0x4700000000000000) /* 2^113 */;
  const double nan = real(0x7ff8000000000000), infinity = real(0x7ff0000000000000);
  const double near_one = real(ONE + (1 << 22)) /* 1 + 2^-30 */, three = real(0x4008000000000000);
  const double minus_square = real(SIGN + ONE + (1 << 23)); /* of near_one, rounded */
  const float single_one = single(0x3f800000), single_large = single(0x4e000000) /* 2^29 */;
  const int faults[] = {
      differs((one + large) - large, 0),
      nan == nan || !__builtin_isinf(infinity) || !differs(infinity - infinity, 0),
      differs(real(3) * three, 9),
      differs(0.1, 0x3fb999999999999a) || __FLT_EVAL_METHOD__ % 16 != 0 ||
          differs((single_one + single_large) - single(0x4e000000), 0),
      differs(near_one * near_one + minus_square, 0),
      differs(three / 10, 0x3fd3333333333333) || approximates(),
      differs(real(SIGN) + 0.0, 0),
  };
  int found = 0;
  for (unsigned n = 0; n < sizeof faults / sizeof *faults; n++) found |= faults[n] << n;
  printf("%d", found);
}
