/* Enough of CUDA to run the generated kernels on the host. They use no barriers, so threads
   can run one after another; a race then shows as a dependence on the order. */

#define __global__
#define __device__
#define __constant__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct dim3 {
  unsigned x, y, z;
};
static dim3 gridDim, blockDim, blockIdx, threadIdx;

extern "C" {
long long shared[1 << 14];
}

#define UNARY(name) extern "C" double name(double); extern "C" float name##f(float);
#define BINARY(name) extern "C" double name(double, double); extern "C" float name##f(float, float);
UNARY(fabs) UNARY(sqrt) UNARY(cbrt) UNARY(exp) UNARY(log) UNARY(log10) UNARY(tgamma)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(erf) UNARY(erfc)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) BINARY(pow) BINARY(fmod) BINARY(copysign)
UNARY(log1p) UNARY(expm1) UNARY(log2) BINARY(atan2) BINARY(hypot)
extern "C" double ldexp(double, int);
extern "C" double fma(double, double, double);

static double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
template <typename T> static void atomicMax(T *at, T value) { *at = *at < value ? value : *at; }
template <typename T> static void atomicAdd(T *at, T value) { *at += value; }

static dim3 position(unsigned long n, dim3 size) {
  return {unsigned(n % size.x), unsigned(n / size.x % size.y), unsigned(n / size.x / size.y)};
}

template <typename T> struct argument {
  T value;
  argument(void **&next) : value(*(T *)*next++) {}
};

template <typename... Parameters> struct grid_runner {
  grid_runner(void (*kernel)(Parameters...), argument<Parameters>... arguments) {
    const unsigned long threads = (unsigned long)blockDim.x * blockDim.y * blockDim.z;
    const unsigned long all = threads * gridDim.x * gridDim.y * gridDim.z;
    for (unsigned long n = 0; n < all; n++) {
      const unsigned long shuffled = (all / 3 + n * 1000000007) % all; /* a prime: a permutation */
      blockIdx = position(shuffled / threads, gridDim);
      threadIdx = position(shuffled % threads, blockDim);
      kernel(arguments.value...);
    }
  }
};

/* Returns whether the sizes of the arguments, which end with 0, are not those of the parameters. */
template <typename... Parameters>
static int launch(void (*kernel)(Parameters...), const dim3 *shape, void **next, const int *sizes) {
  if (((*sizes++ != sizeof(Parameters)) || ...) || *sizes) return 1;
  gridDim = shape[0];
  blockDim = shape[1];
  grid_runner<Parameters...>{kernel, argument<Parameters>(next)...}; /* braces go left to right */
  return 0;
}

#define LAUNCHER(name)                                                                \
  extern "C" int launch_##name(const dim3 *shape, void **arguments, const int *sizes) { \
    return launch(name, shape, arguments, sizes);                                     \
  }
