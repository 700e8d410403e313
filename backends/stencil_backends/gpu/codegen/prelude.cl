/* What the kernels and ops.h ask of OpenCL C 1.2, with CUDA's names for a thread's place. */
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable

#define int8_t char
#define int16_t short
#define int32_t int
#define int64_t long
#define uint8_t uchar
#define uint32_t uint
#define uint64_t ulong

#define OP static inline
#define OP_INF ((double)INFINITY)
#define OP_NAN as_double(0x7ff8000000000000L)
#define OP_LIBM(name) name
#define GLOBAL __global

/* PoCL changes a sign through an integer, which LLVM 15 cannot vectorise under a condition. */
#if defined(__clang__) && defined(__x86_64__)
#undef fabs
#undef copysign
#define OVERLOAD OP __attribute__((overloadable))
OVERLOAD float op_fabs(float x) { return __builtin_fabsf(x); }
OVERLOAD double op_fabs(double x) { return __builtin_fabs(x); }
OVERLOAD float op_copysign(float x, float y) { return __builtin_copysignf(x, y); }
OVERLOAD double op_copysign(double x, double y) { return __builtin_copysign(x, y); }
#define fabs op_fabs
#define copysign op_copysign
#endif

/* OpenCL overloads what C names by type. These are the functions that ops.h calls. */
#define copysignf copysign
#define fabsf fabs
#define floorf floor
#define fmodf fmod
#define sqrtf sqrt
#define truncf trunc

#define ALONG_AXES(get) ((long3)(get(0), get(1), get(2)))
#define gridDim ALONG_AXES(get_num_groups)
#define blockDim ALONG_AXES(get_local_size)
#define blockIdx ALONG_AXES(get_group_id)
#define threadIdx ALONG_AXES(get_local_id)
#define atomicMax atomic_max
#define __longlong_as_double as_double

/* An address is a buffer's number, and then 40 bits of a signed offset. */
#define OFFSET(address) ((long)((ulong)(address) << 24) >> 24)

/* A kernel whose arguments are in a table, at the address `table`. AT makes a pointer of one,
   which must lie in one of the eight buffers. `words` has their addresses, after the table's. */
#define KERNEL __kernel void
#define TABLE                                                                              \
  GLOBAL sd_cell *frame, long cell, GLOBAL const long *words, GLOBAL char *workspace,      \
      GLOBAL char *b0, GLOBAL char *b1, GLOBAL char *b2, GLOBAL char *b3, GLOBAL char *b4, \
      GLOBAL char *b5, GLOBAL char *b6, GLOBAL char *b7
#define OPEN_TABLE             \
  const long table = words[0]; \
  GLOBAL char *buffers[] = {b0, b1, b2, b3, b4, b5, b6, b7};
#define AT(address) resolved(buffers, words + 1, address)
#define ATOMIC_ADD atom_add
#define ATOMIC_MAX atom_max

OP GLOBAL char *resolved(GLOBAL char **buffers, GLOBAL const long *starts, long address) {
  int n = 0;
  while (n < 7 && starts[n] != address - OFFSET(address)) n++;
  return buffers[n] + OFFSET(address);
}
