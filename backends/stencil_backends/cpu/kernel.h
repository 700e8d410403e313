/* What generated kernels and the runtime share. */

#include "tiles.h"

#define OP_INF __builtin_inf()
#define OP_NAN __builtin_nan("")
#define OP_LIBM(name) __builtin_##name

OP bool sd_gives_up(sd_watch *watch) {
  return __builtin_expect(--watch->passes_left < 0, 0) && watch->ask(watch);
}

/* Hints on how to treat memory: ask for rows ahead of time; write outputs past the caches. */
enum { SD_FETCH = 1, SD_STREAM = 2 };

/* A pointer that the compiler cannot relate to any other. Where it knows that a row of floats and
   a row of doubles have one base, gcc 12 finds the one's address by doubling the other's, writes
   that as an offset from null, and later drops the loop for using a null pointer. */
OP void *sd_apart(void *pointer) {
  __asm__ volatile("" : "+r"(pointer));
  return pointer;
}

/* The C library's inexact functions. With -fno-builtin they are always called: a compiler that
   computes one itself, for an argument that it knows, may round differently. */
#define SD_LIBM(name) __attribute__((const)) double name(double); __attribute__((const)) float name##f(float);
SD_LIBM(sin) SD_LIBM(cos) SD_LIBM(tan) SD_LIBM(asin) SD_LIBM(acos) SD_LIBM(atan)
SD_LIBM(sinh) SD_LIBM(cosh) SD_LIBM(asinh) SD_LIBM(acosh) SD_LIBM(atanh)
SD_LIBM(cbrt) SD_LIBM(tgamma) SD_LIBM(erf) SD_LIBM(erfc)

/* ---- Boxes ---- */

#define SD_FAR ((int64_t)1 << 60)
#define SD_ALL {-SD_FAR, SD_FAR}
#define SD_NONE {SD_FAR, -SD_FAR}

OP bool sd_has(sd_span s, int64_t at) { return s.start <= at && at < s.stop; }

OP bool sd_is_empty(sd_span s) { return s.start >= s.stop; }

OP sd_span sd_grow(sd_span s, int64_t low, int64_t high) {
  return (sd_span){s.start + low, s.stop + high};
}

OP sd_span sd_meet(sd_span a, sd_span b) {
  return (sd_span){a.start > b.start ? a.start : b.start, a.stop < b.stop ? a.stop : b.stop};
}

OP sd_span sd_hull(sd_span a, sd_span b) {
  return (sd_span){a.start < b.start ? a.start : b.start, a.stop > b.stop ? a.stop : b.stop};
}

/* The part of `box` inside these spans. An empty box stays empty when grown, and adds nothing to
   a hull. */
OP sd_box sd_clip(sd_box box, sd_span i, sd_span j, sd_span k) {
  const sd_box cut = {{sd_meet(box.along[I], i), sd_meet(box.along[J], j), sd_meet(box.along[K], k)}};
  const bool is_empty = sd_is_empty(cut.along[I]) | sd_is_empty(cut.along[J]) | sd_is_empty(cut.along[K]);
  return is_empty ? (sd_box){{SD_NONE, SD_NONE, SD_NONE}} : cut;
}

OP sd_box sd_widen(sd_box box, int64_t i_low, int64_t i_high, int64_t j_low, int64_t j_high) {
  return (sd_box){{sd_grow(box.along[I], i_low, i_high), sd_grow(box.along[J], j_low, j_high), SD_ALL}};
}

OP sd_box sd_join(sd_box a, sd_box b) {
  return (sd_box){{sd_hull(a.along[I], b.along[I]), sd_hull(a.along[J], b.along[J]), SD_ALL}};
}

/* ---- Layers ---- */

/* Axes are sorted from the largest stride to the smallest. Strides count elements.
   At a wall, target = scale * addend + weight * source + pivot_weight * pivot. */
typedef struct {
  char *target;
  const char *source, *addend, *pivot;
  int64_t size[3], stride[3], addend_stride[3];
  int64_t itemsize, is_float;
  int64_t addend_size; /* of an element; 0 for a plain copy */
  int64_t scalar;      /* if there is no addend, the call's scalar that stands for it */
  double scale, weight, pivot_weight;
  /* For a move that follows each tile: the kernel's axis for each of its own, and where along
     it the source starts. */
  int64_t axis[3], start[3];
} sd_move;

/* Does all moves of a static stencil, and those at walls through `general`. */
typedef void sd_refresh(const sd_move *moves, void (*general)(const sd_move *));

/* Periodic layers are often three points wide, and a loop over so few costs more than they do. */
OP void sd_copy_row(char *target, const char *source, int64_t bytes) {
#define SD_ENDS(n) (__builtin_memcpy(target, source, n), \
                    __builtin_memcpy(target + bytes - n, source + bytes - n, n))
  if (bytes > 128) __builtin_memcpy(target, source, bytes);
  else if (bytes >= 64) SD_ENDS(64);
  else if (bytes >= 32) SD_ENDS(32);
  else if (bytes >= 16) SD_ENDS(16);
  else if (bytes >= 8) SD_ENDS(8);
  else if (bytes >= 4) SD_ENDS(4);
  else if (bytes >= 2) SD_ENDS(2);
  else *target = *source;
#undef SD_ENDS
}

OP void sd_copy(char *target, const char *source, int64_t planes, int64_t rows, int64_t length,
                int64_t plane_stride, int64_t row_stride, int64_t stride, int64_t itemsize) {
#define SD_ROWS(copy)                                                                     \
  for (int64_t plane = 0; plane < planes; plane++)                                        \
    for (int64_t row = 0, at = plane * plane_stride * itemsize; row < rows;               \
         row++, at += row_stride * itemsize)                                              \
      copy
  /* The usual widths of a layer are told apart once, and not for each row. */
  switch (stride == 1 ? length * itemsize : 0) {
    case 4: SD_ROWS(__builtin_memcpy(target + at, source + at, 4)); break;
    case 8: SD_ROWS(__builtin_memcpy(target + at, source + at, 8)); break;
    case 16: SD_ROWS(__builtin_memcpy(target + at, source + at, 16)); break;
    case 24: SD_ROWS(__builtin_memcpy(target + at, source + at, 24)); break;
    default: SD_ROWS(sd_copy_row(target + at, source + at, length * itemsize)); break;
    case 0:
      SD_ROWS(for (int64_t n = 0, to = at; n < length; n++, to += stride * itemsize)
                sd_copy_row(target + to, source + to, itemsize));
  }
#undef SD_ROWS
}

/* ---- Vectors ---- */

/* AVX2 cannot convert 64-bit integers. Each half goes through a mantissa, and one rounding is
   left, in the sum. */
OP double sd_to_f64(int64_t n) {
#if defined(__AVX2__) && !defined(__AVX512DQ__)
  const union { uint64_t bits; double real; }
    low = {((uint64_t)n & 0xffffffff) | 0x4330000000000000},
    high = {((uint64_t)n >> 32) ^ 0x4530000080000000};
  return (high.real - (0x1p84 + 0x1p63 + 0x1p52)) + low.real;
#else
  return (double)n;
#endif
}

/* Whether a row of masks, which are all ones or all zeros, has one that differs from `other`. */
__attribute__((noinline, unused)) static bool sd_any(const void *masks, int64_t bytes, int32_t other) {
  typedef int32_t vector __attribute__((vector_size(32), aligned(4), may_alias));
  typedef int32_t word __attribute__((may_alias));
  const char *at = masks, *const end = at + bytes;
  vector many = {0};
  for (; end - at >= 32; at += 32) many |= *(const vector *)at ^ other;
  int32_t any = many[0] | many[1] | many[2] | many[3] | many[4] | many[5] | many[6] | many[7];
  for (; at < end; at += 4) any |= *(const word *)at ^ other;
  return any;
}

OP void sd_fetch(const void *row, int64_t start, int64_t stop) {
  for (int64_t at = start; at < stop; at += 64) __builtin_prefetch((const char *)row + at);
}

/* Copies to memory past the caches, which saves reading what is about to be overwritten. A
   copy of it in each stage would take a tenth of a build. */
__attribute__((noinline, unused)) static void sd_stream(void *to, const void *from, int64_t bytes) {
  char *target = to;
  const char *source = from;
#ifdef __x86_64__
#ifdef __AVX__
  typedef float vector __attribute__((vector_size(32)));
#define SD_STORE "vmovntps %1, %0"
#else
  typedef float vector __attribute__((vector_size(16)));
#define SD_STORE "movntps %1, %0"
#endif
  const int64_t head = -(intptr_t)target & 63;
  if (bytes >= head + 64) {
    if (head) __builtin_memcpy(target, source, head);
    for (target += head, source += head, bytes -= head; bytes >= 64; bytes -= 64)
      for (int64_t part = 0; part < 64; part += sizeof(vector)) {
        vector value;
        __builtin_memcpy(&value, source, sizeof value);
        __asm__(SD_STORE : "=m"(*(vector *)target) : "x"(value));
        target += sizeof value, source += sizeof value;
      }
  }
#endif
  if (bytes) __builtin_memcpy(target, source, bytes);
}

/* Streamed stores are not ordered with others until this. */
OP void sd_end_streams(void) {
#ifdef __x86_64__
  __asm__ volatile("sfence" ::: "memory");
#endif
}
