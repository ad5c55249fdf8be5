// Operations with no undefined behaviour, so that the host and the GPU must agree bit for bit.
typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef long i64;
typedef unsigned long u64;
typedef _Float16 f16;
typedef float f32;
typedef double f64;

#define GENERIC template <class T> DEVICE inline
#define BITS (8 * (int)sizeof(T))

GENERIC T add(T a, T b) { return (u64)a + (u64)b; }
GENERIC T subtract(T a, T b) { return (u64)a - (u64)b; }
GENERIC T multiply(T a, T b) { return (u64)a * (u64)b; }
GENERIC T multiply_high(T a, T b) { return (__int128)((unsigned __int128)a * b) >> BITS; }
GENERIC T divide(T a, T b) { return b == 0 || b == (T)-1 ? a : a / b; }
GENERIC T modulo(T a, T b) { return b == 0 || b == (T)-1 ? a : a % b; }
GENERIC T shift_left(T a, T b) { return (u64)a << (b & (BITS - 1)); }
GENERIC T shift_right(T a, T b) { return a >> (b & (BITS - 1)); }
GENERIC T smaller(T a, T b) { return a < b ? a : b; }
GENERIC T larger(T a, T b) { return a > b ? a : b; }
GENERIC T add_saturated(T a, T b) {
  T sum, top = (T)-1 < 0 ? (1ul << (BITS - 1)) - 1 : -1;
  return __builtin_add_overflow(a, b, &sum) ? (b < 0 ? ~top : top) : sum;
}
GENERIC T overflows(T a, T b) { return __builtin_sub_overflow(a, b, &a) + 2 * __builtin_mul_overflow(a, b, &b); }
GENERIC T rotate(T a, T b) { return BITS == 64 ? __builtin_rotateleft64(a, b) : __builtin_rotateright32(a, b); }
GENERIC T magnitude(T a) { return a < 0 ? subtract<T>(0, a) : a; }
GENERIC T count_ones(T a) { return __builtin_popcountl(a); }
GENERIC T leading_zeros(T a) { return !a ? 77 : BITS == 64 ? __builtin_clzl(a) : __builtin_clz(a); }
GENERIC T trailing_zeros(T a) { return !a ? 77 : BITS == 64 ? __builtin_ctzl(a) : __builtin_ctz(a); }
GENERIC T swap_bytes(T a) { return BITS == 64 ? __builtin_bswap64(a) : __builtin_bswap32(a); }
GENERIC T reverse_bits(T a) { return BITS == 64 ? __builtin_bitreverse64(a) : __builtin_bitreverse32(a); }

#define BUILTIN(name, ...) (BITS == 64 ? (T)__builtin_##name(__VA_ARGS__) : (T)__builtin_##name##f(__VA_ARGS__))
GENERIC T fused(T a, T b, T c) {
#ifdef __HIP_DEVICE_COMPILE__
  if constexpr (BITS == 16) return __builtin_fmaf16(a, b, c);
#else
  if constexpr (BITS == 16) return (f64)a * (f64)b + (f64)c;
#endif
  return BUILTIN(fma, a, b, c);
}
// Adding zero hides which zero was chosen.
GENERIC T minimum(T a, T b) { return a != a ? b : b != b ? a : BUILTIN(fmin, a, b) + 0; }
GENERIC T maximum(T a, T b) { return a != a ? b : b != b ? a : BUILTIN(fmax, a, b) + 0; }
GENERIC T with_sign(T a, T b) { return b != b ? a : BUILTIN(copysign, a, b); }
GENERIC T absolute(T a) { return BUILTIN(fabs, a); }
GENERIC T root(T a) { return BUILTIN(sqrt, absolute(a) + 1); }
GENERIC T down(T a) { return BUILTIN(floor, a); }
GENERIC T up(T a) { return BUILTIN(ceil, a); }
GENERIC T truncated(T a) { return BUILTIN(trunc, a); }
GENERIC T nearest(T a) { return BUILTIN(rint, a); }

template <class I, class T> DEVICE inline I to_integer(T a) {
  f64 limit = (f64)(1ul << (8 * sizeof(I) - 1));
  return (f64)a < limit && (f64)a > ((I)-1 < 0 ? -limit : -1) ? (I)a : (I)3;
}

// Two values at once, for packed instructions.
template <class T, class F> DEVICE inline T paired(T a, T b, T c, F operation) {
  typedef T two __attribute__((ext_vector_type(2)));
  two result = operation((two){a, b}, (two){c, a});
  return result.x - result.y;
}

GENERIC T input(const u64* words, int index) {
  T value;
  __builtin_memcpy(&value, words + index, sizeof value);
  return value;
}

GENERIC u64 output(T value) {
  u64 word = 0;
  __builtin_memcpy(&word, &value, sizeof value);
  return value != value ? 0x7fff : word;
}
