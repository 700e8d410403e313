/* What ops.h asks of its includer. NVRTC has no system headers. */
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

/* CUDA overloads copysign, and cannot choose for an integer. */
OP double copysign(int size, double sign) { return copysign((double)size, sign); }
