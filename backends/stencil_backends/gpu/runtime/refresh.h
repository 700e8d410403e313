/* Refresh the layers of several arrays in one launch. refresh.py writes the tables. */

/* A table starts with this. Its pieces follow, and then their terms. */
typedef struct {
  int64_t pieces;
  int64_t run; /* the points that a thread takes at a time */
} contents;

/* A box that is filled from another. Dimensions go from the smallest step to the largest. */
typedef struct {
  int64_t target, source, size[3], step[3];
  int64_t element; /* its size, as in records.h */
  int64_t first_term, terms;
} piece;

/* A wall's condition: value = scale * addend + weight * value + pivot_weight * pivot. A weight of 0
   leaves the value out. The pivot is so many bytes from the target. */
typedef struct {
  int64_t addend, addend_size, step[3];
  int64_t scalar; /* if there is no addend, the one that stands for it */
  int64_t pivot;
  double scale, weight, pivot_weight;
} term;

/* A float is moved as the integer of its size, so that it keeps its bits. */
OP void store(GLOBAL char *at, int64_t element, int64_t bits) {
  switch (element < 0 ? -element : element) {
    case 1: *(GLOBAL int8_t *)at = (int8_t)bits; break;
    case 2: *(GLOBAL int16_t *)at = (int16_t)bits; break;
    case 4: *(GLOBAL int32_t *)at = (int32_t)bits; break;
    default: *(GLOBAL int64_t *)at = bits;
  }
}

#define COMBINE(T, BITS)                                                                          \
  OP int64_t combined_##T(const term *wall, double addend, int64_t bits, GLOBAL const char *to) { \
    union { T f; BITS i; } value, sum;                                                            \
    value.i = (BITS)bits, sum.f = (T)(wall->scale * addend);                                      \
    if (wall->weight != 0) sum.f += (T)wall->weight * value.f;                                    \
    if (wall->pivot_weight != 0)                                                                  \
      sum.f += (T)wall->pivot_weight * *(GLOBAL const T *)(to + wall->pivot);                     \
    return sum.i;                                                                                 \
  }

COMBINE(float, int32_t)
COMBINE(double, int64_t)

/* A field has at most six walls. Their scalars come as bits. */
KERNEL refresh(TABLE, int64_t s0, int64_t s1, int64_t s2, int64_t s3, int64_t s4, int64_t s5) {
  if (frame && frame[STATE].i) return;
  OPEN_TABLE
  const int64_t given[] = {s0, s1, s2, s3, s4, s5}, threads = (int64_t)gridDim.x * blockDim.x;
  GLOBAL const contents *const all = (GLOBAL const contents *)AT(table);
  const int64_t thread = (int64_t)blockIdx.x * blockDim.x + threadIdx.x, run = all->run;
  GLOBAL const piece *const pieces = (GLOBAL const piece *)(all + 1);
  GLOBAL const term *const terms = (GLOBAL const term *)(pieces + all->pieces);
  for (int64_t number = blockIdx.y; number < all->pieces; number += gridDim.y) {
    const piece p = pieces[number];
    GLOBAL char *const target = AT(p.target), *const source = AT(p.source ? p.source : p.target);
    const int64_t count = p.size[0] * p.size[1] * p.size[2], as_bits = p.element < 0 ? p.element : -p.element;
    int64_t x = 0, y = 0, z = 0, left = 0;
    for (int64_t n = thread * run; n < count; n += --left ? 1 : 1 + (threads - 1) * run) {
      if (!left) x = n % p.size[0], y = n / p.size[0] % p.size[1], z = n / p.size[0] / p.size[1], left = run;
      else if (++x == p.size[0]) x = 0, z += y + 1 == p.size[1], y = y + 1 == p.size[1] ? 0 : y + 1;
      const int64_t at = x * p.step[0] + y * p.step[1] + z * p.step[2];
      int64_t bits = p.source ? integer_at(source + at, as_bits) : 0;
      for (int64_t t = p.first_term; t < p.first_term + p.terms; t++) {
        const term wall = terms[t];
        const int64_t place = wall.addend + x * wall.step[0] + y * wall.step[1] + z * wall.step[2];
        sd_cell addend;
        if (!wall.addend) addend.i = frame ? frame[cell + wall.scalar].i : given[wall.scalar];
        else if (p.element < 0) addend.i = integer_at(AT(place), wall.addend_size);
        else addend.f = float_at(AT(place), wall.addend_size);
        bits = p.element == 8 ? combined_double(&wall, addend.f, bits, target + at)
             : p.element == 4 ? combined_float(&wall, addend.f, bits, target + at)
             : op_add_i64(op_mul_i64((int64_t)wall.scale, addend.i), op_mul_i64((int64_t)wall.weight, bits));
      }
      store(target + at, p.element, bits);
    }
  }
}
