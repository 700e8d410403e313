/* Refresh the layers of any number of arrays in one launch. refresh.py writes the tables. */
#include "prelude.cuh"
#include "ops.h"
#include "scalars.h"
#include "records.h"
#include "reckon.cuh"

/* A wall's condition: value = scale * addend + weight * value + pivot_weight * pivot. A weight of 0
   leaves the value out. The pivot is so many bytes from the target. */
typedef struct {
  int64_t addend, addend_size, step[3];
  int64_t scalar; /* if there is no addend, the one that stands for it */
  int64_t pivot;
  double scale, weight, pivot_weight;
} term;

/* A box that is filled from another. Dimensions go from the smallest step to the largest. */
typedef struct {
  int64_t target, source, size[3], step[3], kind, first_term, terms;
} piece;

template <typename T> OP T combine(const term &wall, const char *addend, T value, const char *target) {
  if ((T)0.5 == 0) {
    const int64_t own = op_mul_i64((int64_t)wall.scale, integer_at(addend, -wall.addend_size));
    return (T)op_add_i64(own, op_mul_i64((int64_t)wall.weight, (int64_t)value));
  }
  T sum = (T)(wall.scale * float_at(addend, wall.addend_size));
  if (wall.weight != 0) sum += (T)wall.weight * value;
  return wall.pivot_weight != 0 ? sum + (T)wall.pivot_weight * *(const T *)(target + wall.pivot) : sum;
}

template <typename T> OP void fill(const piece &p, const term *terms, const sd_cell *scalars) {
  const int64_t count = p.size[0] * p.size[1] * p.size[2];
  const int64_t threads = (int64_t)gridDim.x * blockDim.x;
  for (int64_t n = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; n < count; n += threads) {
    const int64_t x = n % p.size[0], y = n / p.size[0] % p.size[1], z = n / p.size[0] / p.size[1];
    const int64_t at = x * p.step[0] + y * p.step[1] + z * p.step[2];
    T value = p.source ? *(const T *)(p.source + at) : 0;
    for (int64_t t = p.first_term; t < p.first_term + p.terms; t++) {
      const term &wall = terms[t];
      const int64_t addend = wall.addend + x * wall.step[0] + y * wall.step[1] + z * wall.step[2];
      const char *const own = wall.addend ? (const char *)addend : (const char *)&scalars[wall.scalar];
      value = combine(wall, own, value, (const char *)(p.target + at));
    }
    *(T *)(p.target + at) = value;
  }
}

extern "C" __global__ void refresh(const sd_cell *frame, int64_t cell, const piece *pieces, int64_t count,
                                   const term *terms, sd_cell s0, sd_cell s1, sd_cell s2,
                                   sd_cell s3, sd_cell s4, sd_cell s5) {
  if (frame && frame[STATE].i) return;
  const sd_cell given[] = {s0, s1, s2, s3, s4, s5}; /* a field has at most six walls */
  const sd_cell *const scalars = frame ? frame + cell : given;
  for (int64_t number = blockIdx.y; number < count; number += gridDim.y) {
    const piece p = pieces[number];
    switch (p.kind) { /* the size of an element, negative for a float */
      case 1: fill<int8_t>(p, terms, scalars); break;
      case 2: fill<int16_t>(p, terms, scalars); break;
      case 4: fill<int32_t>(p, terms, scalars); break;
      case 8: fill<int64_t>(p, terms, scalars); break;
      case -4: fill<float>(p, terms, scalars); break;
      case -8: fill<double>(p, terms, scalars); break;
    }
  }
}
