/* What the kernels and ops.h ask of CUDA. NVRTC has no system headers. */
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;

#define OP static __device__ __forceinline__
#define OP_INF __longlong_as_double(0x7ff0000000000000LL)
#define OP_NAN __longlong_as_double(0x7ff8000000000000LL)
#define OP_LIBM(name) name
#define GLOBAL

/* A kernel whose arguments are in a table, at the address `table`. AT makes a pointer of one. */
#define KERNEL extern "C" __global__ void
#define TABLE sd_cell *frame, int64_t cell, int64_t table
#define OPEN_TABLE
#define AT(address) ((char *)(address))
#define ATOMIC_ADD(at, n) atomicAdd((unsigned long long *)(at), (unsigned long long)(n))
#define ATOMIC_MAX(at, n) atomicMax((long long *)(at), (long long)(n))
