/* Refresh the layers of any number of arrays in one launch. refresh.py writes the tables. */
#include "prelude.cuh"
#include "ops.h"

/* A wall's condition: value = addend + sign * value, or just the addend if the sign is 0. */
typedef struct {
  int64_t sign, addend, step[3];
} term;

/* A box that is filled from another. Dimensions go from the smallest step to the largest. */
typedef struct {
  int64_t target, source, size[3], step[3], kind, first_term, terms;
} piece;

OP float combine(float addend, float value, bool add) {
  return add ? addend + value : addend - value;
}
OP double combine(double addend, double value, bool add) {
  return add ? addend + value : addend - value;
}
template <typename T> OP T combine(T addend, T value, bool add) {
  return (T)(add ? op_add_i64(addend, value) : op_sub_i64(addend, value));
}

template <typename T> OP void fill(const piece &p, const term *terms) {
  const int64_t count = p.size[0] * p.size[1] * p.size[2];
  const int64_t threads = (int64_t)gridDim.x * blockDim.x;
  for (int64_t n = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; n < count; n += threads) {
    const int64_t x = n % p.size[0], y = n / p.size[0] % p.size[1], z = n / p.size[0] / p.size[1];
    const int64_t at = x * p.step[0] + y * p.step[1] + z * p.step[2];
    T value = p.source ? *(const T *)(p.source + at) : 0;
    for (int64_t t = p.first_term; t < p.first_term + p.terms; t++) {
      const term &wall = terms[t];
      const T addend =
          *(const T *)(wall.addend + x * wall.step[0] + y * wall.step[1] + z * wall.step[2]);
      value = wall.sign ? combine(addend, value, wall.sign > 0) : addend;
    }
    *(T *)(p.target + at) = value;
  }
}

extern "C" __global__ void refresh(const piece *pieces, int64_t count, const term *terms) {
  for (int64_t number = blockIdx.y; number < count; number += gridDim.y) {
    const piece p = pieces[number];
    switch (p.kind) { /* the size of an element, negative for a float */
      case 1: fill<int8_t>(p, terms); break;
      case 2: fill<int16_t>(p, terms); break;
      case 4: fill<int32_t>(p, terms); break;
      case 8: fill<int64_t>(p, terms); break;
      case -4: fill<float>(p, terms); break;
      case -8: fill<double>(p, terms); break;
    }
  }
}
