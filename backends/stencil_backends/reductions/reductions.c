/* Exact sums, and extremes, of strided arrays of floats or doubles, in one pass over memory.

   A sum is held as a long fixed-point number, so neither threads nor vectors can change it. Terms
   reach it a block at a time. Adding 1.5 * 2^e to a term rounds it to a multiple of 2^(e-52), and
   leaves that multiple, its digit, in the low bits of the result, where integer addition can sum
   it. What the rounding lost is exact, and is treated likewise. Two digits hold all of most blocks
   of doubles, and one most blocks of floats.

   Further digits hardly ever change the rounded sum. So a first pass may leave them out, and say
   how much that can amount to. */

#include "team.h"

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "tiles.h"
#include "scalars.h"
#include "records.h"

#define INLINE static inline __attribute__((always_inline))

#if defined __AVX512F__
#define VECTOR_BYTES 64
#elif defined __AVX2__
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

typedef double Doubles __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t Bits __attribute__((vector_size(VECTOR_BYTES)));

enum {
  LANES = VECTOR_BYTES / 8,
  BLOCK = 1024, /* terms; their digits must sum to less than 2^63 */
  DIGIT_BITS = 51,
  HEADROOM = 4, /* bits by which later blocks may grow before the scale has to */
  TOP_SCALE = 2046,
  AHEAD = 2048, /* bytes; one core alone does not keep enough loads under way to fill the bus */
};

/* One or two arrays of one shape, with the fastest dimension first and strides in bytes. */
typedef struct {
  int64_t size_a, size_b; /* of an element, as in records.h; size_b is 0 for one array */
  int64_t parts, team;    /* `parts` threads of the team have work */
  int64_t may_drop;       /* whether a sum may leave out all but two digits of each term */
  int64_t ndim, shape[64], strides_a[64], strides_b[64]; /* NumPy has no more dimensions */
} Layout;

/* Part of a row of one array, with the next `pitch` bytes on. A size of 0 stands for no array. */
typedef struct {
  const char *start;
  int64_t size, step, pitch;
} Row;

INLINE Row next(Row row) { return row.start += row.pitch, row; }

INLINE double element(Row row, int64_t i) { return float_at(row.start + i * row.step, row.size); }

INLINE void prefetch(Row row, int64_t i) {
  if (row.size) __builtin_prefetch((const char *)((uintptr_t)row.start + i * row.step + AHEAD));
}

/* ---- Sums ---- */

typedef struct {
  __int128 limb[LIMBS]; /* wide enough to put off all carries until the end */
  double special;       /* the sum of the terms that are not finite */
  int scale;            /* the biased exponent that fitted the last block, or 0 */
  int may_drop, dropped; /* the greatest biased exponent below whose last place a rest was dropped */
} Sum;

typedef struct {
  Bits high, low;     /* sums of the digits, each still on top of its constant */
  Bits strayed, left; /* nonzero in the exponent if a term was too large; if one was too fine */
} Digits;

typedef enum { COMPLETE, REST_LEFT, TOO_LARGE } Outcome;

INLINE double term(Row a, Row b, int64_t i) {
  return b.size ? element(a, i) * element(b, i) : element(a, i);
}

/* Of a contiguous row. */
INLINE Doubles vector_at(Row row, int64_t i) {
  float narrow __attribute__((vector_size(4 * LANES)));
  Doubles x;
  if (row.size == 8) return memcpy(&x, row.start + 8 * i, sizeof x), x;
  memcpy(&narrow, row.start + 4 * i, sizeof narrow);
  for (int lane = 0; lane < LANES; lane++) x[lane] = narrow[lane];
  return x;
}

INLINE uint64_t constant_for(int scale) { return (uint64_t)scale << 52 | 1ull << 51; }

/* Add `digits` last places of a double whose biased exponent is `scale`. */
INLINE void deposit(Sum *sum, int64_t digits, unsigned scale) {
  sum->limb[(scale - 1) / 32] += (__int128)digits * ((int64_t)1 << (scale - 1) % 32);
}

static void add_one(Sum *sum, double x) {
  uint64_t bits;
  memcpy(&bits, &x, sizeof bits);
  const int exponent = bits >> 52 & 0x7ff;
  const int64_t digits = (bits & ((1ull << 52) - 1)) | (uint64_t)(exponent > 0) << 52;
  if (exponent == 0x7ff) sum->special += x;
  else deposit(sum, x < 0 ? -digits : digits, exponent > 0 ? exponent : 1);
}

/* Returns what is left of `x`. */
INLINE Doubles take_digits(Digits *digits, int count, Doubles high, Doubles low, Doubles x) {
  const Doubles first = x + high;
  Doubles taken = first - high;
  digits->high += (Bits)first;
  digits->strayed |= (Bits)first ^ (Bits)high;
  if (count == 2) {
    x -= taken;
    const Doubles second = x + low;
    taken = second - low;
    digits->low += (Bits)second;
  }
  digits->left |= (Bits)x ^ (Bits)taken;
  return x - taken;
}

/* Add `count` digits of each term, from `scale` down. With `rest`, keep there what is left of the
   terms. Without, add nothing unless that completes the block, or the rest may be dropped. */
INLINE Outcome extract(Sum *sum, int scale, int count, int64_t rows, int64_t n, Row a, Row b,
                       Doubles *rest) {
  const int low_scale = scale > DIGIT_BITS ? scale - DIGIT_BITS : 1;
  const Doubles high = (Doubles)((Bits){0} + constant_for(scale));
  const Doubles low = (Doubles)((Bits){0} + constant_for(low_scale));
  Digits digits = {{0}, {0}, {0}, {0}};
  for (int64_t row = 0; row < rows; row++, a = next(a), b = next(b)) {
    int64_t i = 0;
    for (; i + LANES <= n; i += LANES) {
      if (!rest) prefetch(a, i), prefetch(b, i);
      const Doubles x = b.size ? vector_at(a, i) * vector_at(b, i) : vector_at(a, i);
      const Doubles left = take_digits(&digits, count, high, low, x);
      if (rest) rest[i / LANES] = left;
    }
    if (i < n) {
      Doubles x;
      for (int lane = 0; lane < LANES; lane++) x[lane] = i + lane < n ? term(a, b, i + lane) : 0;
      take_digits(&digits, count, high, low, x);
    }
  }
  const int64_t taken = rows * ((n + LANES - 1) / LANES * LANES);
  uint64_t high_sum = -taken * constant_for(scale), low_sum = -taken * constant_for(low_scale);
  uint64_t strayed = 0, left = 0;
  for (int lane = 0; lane < LANES; lane++) {
    high_sum += digits.high[lane], low_sum += digits.low[lane];
    strayed |= digits.strayed[lane], left |= digits.left[lane];
  }
  if (strayed >> 52) return TOO_LARGE;
  Outcome outcome = left << 1 ? REST_LEFT : COMPLETE; /* the sign of a zero is no rest */
  if (outcome == REST_LEFT && count == 2 && sum->may_drop) {
    sum->dropped = low_scale > sum->dropped ? low_scale : sum->dropped;
    outcome = COMPLETE;
  }
  if (rest || outcome == COMPLETE) {
    deposit(sum, (int64_t)high_sum, scale);
    if (count == 2) deposit(sum, (int64_t)low_sum, low_scale);
  }
  return outcome;
}

static int scale_for(const Doubles *terms, int64_t n) {
  typedef int32_t __attribute__((may_alias)) Half;
  Doubles exponents[BLOCK / LANES];
  for (int64_t v = 0; v < n / LANES; v++) exponents[v] = (Doubles)((Bits)terms[v] << 1 >> 53);
  int32_t greatest = 0; /* of halves, since few processors can take the maximum of 64 bits */
  for (int64_t i = 0; i < 2 * n; i++)
    greatest = ((Half *)exponents)[i] > greatest ? ((Half *)exponents)[i] : greatest;
  return greatest + 2 + HEADROOM;
}

/* Any block of whole vectors. It overwrites `terms`. */
static void add_buffered(Sum *sum, Doubles *terms, int64_t n) {
  const Row row = {(const char *)terms, 8, 8, 0};
  const int scale = scale_for(terms, n);
  if (scale > TOP_SCALE) {
    for (int64_t i = 0; i < n; i++) add_one(sum, element(row, i));
    return;
  }
  sum->scale = scale;
  for (int own = scale; extract(sum, own, 2, 1, n, row, (Row){0}, terms) != COMPLETE;) {
    own = scale_for(terms, n);
    sum->scale = 0; /* the next block is probably as wide, so do not try it in one pass */
  }
}

INLINE void add_any(Sum *sum, int64_t rows, int64_t n, Row a, Row b) {
  Doubles terms[BLOCK / LANES];
  int64_t i = 0;
  for (; rows > 0; rows--, a = next(a), b = next(b))
    for (int64_t own = 0; own < n; own++) ((double *)terms)[i++] = term(a, b, own);
  for (; i % LANES; i++) ((double *)terms)[i] = 0;
  add_buffered(sum, terms, i);
}

INLINE void add_contiguous(Sum *sum, int64_t rows, int64_t n, Row a, Row b) {
  const int scale = sum->scale, is_narrow = a.size == 4 && !b.size && !sum->dropped;
  if (scale && is_narrow && extract(sum, scale, 1, rows, n, a, b, NULL) == COMPLETE) return;
  if (!scale || extract(sum, scale, 2, rows, n, a, b, NULL) != COMPLETE) add_any(sum, rows, n, a, b);
}

/* The common cases are compiled for their own constants. */
static void visit_sum(void *sum, int64_t rows, int64_t n, Row a, Row b) {
#define CASE(A, B)                                                                 \
  if (a.size == A && a.step == A && b.size == B && b.step == B)                    \
    add_contiguous(sum, rows, n, (Row){a.start, A, A, a.pitch},                    \
                   (Row){b.start, B, B, b.pitch});                                 \
  else
  CASE(8, 0) CASE(8, 8) CASE(4, 0) CASE(4, 4) CASE(4, 8) add_any(sum, rows, n, a, b);
}

/* ---- Extremes ---- */

typedef struct {
  double least, greatest;
  int has_nan;
} Range;

INLINE void widen(Range *range, double least, double greatest, int has_nan) {
  range->least = least < range->least ? least : range->least;
  range->greatest = greatest > range->greatest ? greatest : range->greatest;
  range->has_nan |= has_nan;
}

#define SELECT(mask, a, b) (Vector)(((Bits)(mask) & (Bits)(a)) | (~(Bits)(mask) & (Bits)(b)))

/* Contiguous rows of at least two vectors, two at a time. The last pair may overlap the rest. */
#define WIDEN(T)                                                                   \
  {                                                                                \
    typedef T Vector __attribute__((vector_size(VECTOR_BYTES)));                   \
    const int64_t lanes = VECTOR_BYTES / sizeof(T), last = n - 2 * lanes;          \
    Vector x, y, least, greatest;                                                  \
    Bits nan = {0};                                                                \
    memcpy(&least, a.start, VECTOR_BYTES), greatest = least;                       \
    for (; rows > 0; rows--, a = next(a))                                          \
    for (int64_t i = 0; i < n; i += 2 * lanes) {                                   \
      const char *at = a.start + (i < last ? i : last) * sizeof(T);                \
      prefetch(a, i);                                                              \
      memcpy(&x, at, VECTOR_BYTES), memcpy(&y, at + VECTOR_BYTES, VECTOR_BYTES);   \
      const Vector lower = SELECT(x < y, x, y), upper = SELECT(x < y, y, x);       \
      least = SELECT(lower < least, lower, least);                                 \
      greatest = SELECT(greatest < upper, upper, greatest);                        \
      nan |= (Bits)(x != x) | (Bits)(y != y);                                      \
    }                                                                              \
    for (int lane = 0; lane < lanes; lane++)                                       \
      widen(&range, least[lane], greatest[lane], nan[lane % LANES] != 0);          \
  }

static void visit_range(void *state, int64_t rows, int64_t n, Row a, Row b) {
  Range range = *(Range *)state;
  (void)b;
  if (a.step != a.size || n * a.size < 2 * VECTOR_BYTES)
    for (; rows > 0; rows--, a = next(a))
      for (int64_t i = 0; i < n; i++)
        widen(&range, element(a, i), element(a, i), isnan(element(a, i)));
  else if (a.size == 8) WIDEN(double)
  else WIDEN(float)
  *(Range *)state = range;
}

/* ---- Whole arrays ---- */

INLINE int64_t fewer(int64_t a, int64_t b) { return a < b ? a : b; }

typedef void Visit(void *state, int64_t rows, int64_t n, Row a, Row b);

INLINE int64_t count_of(const Layout *l) {
  int64_t count = 1;
  for (int d = 0; d < l->ndim; d++) count *= l->shape[d];
  return count;
}

/* Visit one of `l->parts` equal parts of the points, in blocks: part of a row, or short rows. */
static void walk(const Layout *l, int64_t part, const char *a, const char *b, Visit *visit,
                 void *state) {
  int64_t at[sizeof l->shape / sizeof *l->shape];
  const int64_t count = count_of(l), first = count * part / l->parts, last = count * (part + 1) / l->parts;
  for (int64_t d = 0, rest = first; d < l->ndim; rest /= l->shape[d++]) {
    at[d] = rest % l->shape[d];
    a += at[d] * l->strides_a[d], b += at[d] * l->strides_b[d];
  }
  const int64_t most_rows = l->ndim > 1 ? BLOCK / (l->shape[0] + LANES) : 1;
  for (int64_t left = last - first, rows, n; left > 0; left -= rows * n) {
    n = fewer(fewer(l->shape[0] - at[0], left), BLOCK);
    rows = most_rows > 1 && !at[0] && left >= most_rows * n ? fewer(most_rows, l->shape[1] - at[1]) : 1;
    visit(state, rows, n, (Row){a, l->size_a, l->strides_a[0], l->strides_a[1]},
          (Row){b, l->size_b, l->strides_b[0], l->strides_b[1]});
    for (int64_t d = rows > 1, by = rows > 1 ? rows : n; d < l->ndim; d++, by = 1) {
      const int wraps = at[d] + by == l->shape[d];
      const int64_t moved = wraps ? -at[d] : by;
      at[d] += moved, a += moved * l->strides_a[d], b += moved * l->strides_b[d];
      if (!wraps) break;
    }
  }
}

INLINE int threads_for(const Layout *l) { return l->parts > 1 ? team_for(l->team) : 1; }

/* Writes the finite terms' sum, in two's complement, lowest byte first. Returns the others'.
   Two more bytes hold a `Sum`'s `dropped`. */
double exact_sum(const Layout *l, const char *a, const char *b, uint8_t bytes[4 * LIMBS + 2]) {
  Sum total = {0};
#pragma omp parallel for schedule(static, 1) num_threads(threads_for(l))
  for (int64_t part = 0; part < l->parts; part++) {
    Sum sum = {.may_drop = l->may_drop};
    walk(l, part, a, b ? b : a, visit_sum, &sum);
#pragma omp critical(exact_sum)
    {
      for (int n = 0; n < LIMBS; n++) total.limb[n] += sum.limb[n];
      total.special += sum.special;
      total.dropped = sum.dropped > total.dropped ? sum.dropped : total.dropped;
    }
  }
  __int128 rest = 0;
  for (int n = 0; n < LIMBS; n++) {
    rest += total.limb[n];
    for (int byte = 0; byte < 4; byte++, rest >>= 8) bytes[4 * n + byte] = (uint8_t)rest;
  }
  bytes[4 * LIMBS] = total.dropped % 256, bytes[4 * LIMBS + 1] = total.dropped / 256;
  return total.special;
}

/* Writes the least and the greatest value, or NaN for both. */
void extremes(const Layout *l, const char *a, double result[2]) {
  Range total = {INFINITY, -INFINITY, 0};
#pragma omp parallel for schedule(static, 1) num_threads(threads_for(l))
  for (int64_t part = 0; part < l->parts; part++) {
    Range range = {INFINITY, -INFINITY, 0};
    walk(l, part, a, a, visit_range, &range);
#pragma omp critical(extremes)
    widen(&total, range.least, range.greatest, range.has_nan);
  }
  result[0] = total.has_nan ? NAN : total.least;
  result[1] = total.has_nan ? NAN : total.greatest;
}

#include "folds.h"
#include "along.h"
