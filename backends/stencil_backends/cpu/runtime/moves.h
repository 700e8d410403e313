/* Fills layers: a whole move, a thread's share of one, or the part that comes from a tile. */

/* Rows at a wall, of elements T. Factors are of type F, and TERM is the addend at an address. */
#define REFLECT(name, T, F, TERM)                                                               \
  static void name(const sd_move *m, int outer, int middle, int inner) {                        \
    typedef T vector __attribute__((vector_size(32), aligned(sizeof(T)), may_alias));           \
    const int64_t lanes = 32 / sizeof(T), count = m->size[inner], size = m->addend_size;        \
    const int64_t step = m->stride[inner], addend_step = m->addend_stride[inner] * size;        \
    const F weight = FACTOR(F, m->weight), pivot_weight = FACTOR(F, m->pivot_weight);           \
    const double scale = m->scale;                                                              \
    const bool is_row = step == 1 && m->weight && !m->pivot;                                    \
    for (int64_t plane = 0; plane < m->size[outer]; plane++)                                    \
      for (int64_t row = 0; row < m->size[middle]; row++) {                                     \
        const int64_t at = plane * m->stride[outer] + row * m->stride[middle];                  \
        T *const target = (T *)m->target + at;                                                  \
        const T *const source = (const T *)m->source + at;                                      \
        const char *const addend =                                                              \
            m->addend + size * (plane * m->addend_stride[outer] + row * m->addend_stride[middle]); \
        int64_t i = 0;                                                                          \
        if (is_row && !addend_step) {                                                           \
          for (const T own = TERM(T, addend); i + lanes <= count; i += lanes)                   \
            *(vector *)(target + i) = own + (T)weight * *(const vector *)(source + i);          \
        } else if ((T)0.5 && is_row && size == sizeof(T) && addend_step == size) {              \
          _Pragma("omp simd") for (int64_t n = 0; n < count; n++)                               \
            target[n] = (T)(scale * ((const T *)addend)[n]) + weight * source[n];               \
          continue;                                                                             \
        }                                                                                       \
        for (; i < count; i++) {                                                                \
          T value = TERM(T, addend + i * addend_step);                                          \
          if (weight) value += weight * source[i * step];                                       \
          if ((T)0.5 && m->pivot) value += pivot_weight * ((const T *)m->pivot)[at + i * step]; \
          target[i * step] = value;                                                             \
        }                                                                                       \
      }                                                                                         \
  }
#define FACTOR(F, x) ((F)0.5 ? (F)(x) : (F)(int64_t)(x))
#define OF_FLOATS(T, at) (T)(scale * (size == 8 ? *(const double *)(at) : *(const float *)(at)))
#define OF_INTEGERS(T, at) (T)(FACTOR(uint64_t, scale) * (size == 8 ? *(const uint64_t *)(at) : *(const T *)(at)))
REFLECT(reflect_f64, double, double, OF_FLOATS)
REFLECT(reflect_f32, float, float, OF_FLOATS)
REFLECT(reflect_64, uint64_t, uint64_t, OF_INTEGERS)
REFLECT(reflect_32, uint32_t, uint64_t, OF_INTEGERS)
REFLECT(reflect_16, uint16_t, uint64_t, OF_INTEGERS)
REFLECT(reflect_8, uint8_t, uint64_t, OF_INTEGERS)

__attribute__((noinline)) static void do_move(const sd_move *m) {
  const int64_t size = m->itemsize;
  if (!m->addend_size) {
    sd_copy(m->target, m->source, m->size[0], m->size[1], m->size[2], m->stride[0], m->stride[1],
            m->stride[2], size);
    return;
  }
  __typeof__(reflect_8) *const reflect =
      m->is_float ? (size == 8 ? reflect_f64 : reflect_f32)
                  : size == 8 ? reflect_64 : size == 4 ? reflect_32 : size == 2 ? reflect_16 : reflect_8;
  /* A wall is one point thick. If that is the last axis, the one before it serves as the row. */
  if (m->size[2] == 1) reflect(m, 2, 0, 1);
  else reflect(m, 0, 1, 2);
}

static void narrow(sd_move *m, int axis, sd_span part) {
  m->target += part.start * m->stride[axis] * m->itemsize;
  m->source += part.start * m->stride[axis] * m->itemsize;
  if (m->pivot) m->pivot += part.start * m->stride[axis] * m->itemsize;
  if (m->addend) m->addend += part.start * m->addend_stride[axis] * m->addend_size;
  m->size[axis] = part.stop - part.start;
}

static sd_move with_scalars(sd_move m, const char *scalars) {
  if (m.addend_size && !m.addend) m.addend = scalars + 8 * m.scalar;
  return m;
}

static void move_from_tile(sd_move m, const sd_box *tile) {
  for (int axis = 0; axis < 3; axis++) {
    const sd_span own = sd_grow(tile->along[m.axis[axis]], -m.start[axis], -m.start[axis]);
    const sd_span part = sd_meet(own, (sd_span){0, m.size[axis]});
    if (sd_is_empty(part)) return;
    narrow(&m, axis, part);
  }
  do_move(&m);
}

static sd_span share(int64_t count, int64_t part, int64_t parts) {
  if (parts == 1) return (sd_span){0, count};
  return (sd_span){count * part / parts, count * (part + 1) / parts};
}

static void move_share(sd_move m, int64_t thread, int64_t threads) {
  const int axis = m.size[0] >= 4 * threads || m.size[0] >= m.size[1] ? 0 : 1;
  narrow(&m, axis, share(m.size[axis], thread, threads));
  do_move(&m);
}
