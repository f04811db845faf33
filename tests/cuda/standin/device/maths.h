// CUDA's maths library: the host's where it has the function, so the last bits may differ.
#pragma once

#define STANDIN_UNARY(name)        \
  extern "C" float name##f(float); \
  extern "C" double name(double);  \
  inline float name(float x) { return name##f(x); }
#define STANDIN_BINARY(name)              \
  extern "C" float name##f(float, float); \
  extern "C" double name(double, double); \
  inline float name(float x, float y) { return name##f(x, y); }

// clang-format off
#pragma GCC visibility push(default)
STANDIN_UNARY(exp) STANDIN_UNARY(exp2) STANDIN_UNARY(exp10) STANDIN_UNARY(expm1)
STANDIN_UNARY(log) STANDIN_UNARY(log2) STANDIN_UNARY(log10) STANDIN_UNARY(log1p)
STANDIN_UNARY(sin) STANDIN_UNARY(cos) STANDIN_UNARY(tan)
STANDIN_UNARY(asin) STANDIN_UNARY(acos) STANDIN_UNARY(atan)
STANDIN_UNARY(sinh) STANDIN_UNARY(cosh) STANDIN_UNARY(tanh)
STANDIN_UNARY(asinh) STANDIN_UNARY(acosh) STANDIN_UNARY(atanh)
STANDIN_UNARY(sqrt) STANDIN_UNARY(cbrt) STANDIN_UNARY(fabs) STANDIN_UNARY(logb)
STANDIN_UNARY(erf) STANDIN_UNARY(erfc) STANDIN_UNARY(lgamma) STANDIN_UNARY(tgamma)
STANDIN_UNARY(floor) STANDIN_UNARY(ceil) STANDIN_UNARY(trunc)
STANDIN_UNARY(round) STANDIN_UNARY(rint) STANDIN_UNARY(nearbyint)
STANDIN_BINARY(pow) STANDIN_BINARY(atan2) STANDIN_BINARY(hypot) STANDIN_BINARY(copysign)
STANDIN_BINARY(fmod) STANDIN_BINARY(remainder) STANDIN_BINARY(nextafter)
STANDIN_BINARY(fmin) STANDIN_BINARY(fmax) STANDIN_BINARY(fdim)
extern "C" {
float fmaf(float, float, float);        double fma(double, double, double);
float ldexpf(float, int);               double ldexp(double, int);
float scalbnf(float, int);              double scalbn(double, int);
float frexpf(float, int*);              double frexp(double, int*);
float modff(float, float*);             double modf(double, double*);
void sincosf(float, float*, float*);    void sincos(double, double*, double*);
long long llrintf(float);               long long llrint(double);
float nanf(const char*);                double nan(const char*);
}
#pragma GCC visibility pop
// clang-format on

inline float fma(float x, float y, float z) { return fmaf(x, y, z); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return rsqrt(double(x)); }
inline float rsqrt(float x) { return rsqrtf(x); }
inline double normcdf(double x) { return erfc(-0.70710678118654752 * x) / 2; }
inline float normcdff(float x) { return normcdf(x); }

// Reduces to an eighth of a turn first, which is exact, so that the zeros are exact too.
inline void sincospi(double x, double* sine, double* cosine) {
  const double turn = fmod(x, 2.0), quarters = rint(2 * turn);
  const double angle = (turn - quarters / 2) * 3.14159265358979324;
  const double values[]{sin(angle), cos(angle), -sin(angle), -cos(angle)};
  const int quarter = quarters == quarters ? int(quarters) : 0;
  *sine = values[quarter & 3];
  *cosine = values[(quarter + 1) & 3];
}
inline double sinpi(double x) {
  double sine, cosine;
  sincospi(x, &sine, &cosine);
  return sine;
}
inline double cospi(double x) {
  double sine, cosine;
  sincospi(x, &sine, &cosine);
  return cosine;
}
inline float sinpif(float x) { return sinpi(x); }
inline float cospif(float x) { return cospi(x); }
inline void sincospif(float x, float* sine, float* cosine) {
  *sine = sinpi(x);
  *cosine = cospi(x);
}

inline float __expf(float x) { return expf(x); }
inline float __logf(float x) { return logf(x); }
inline float __fdividef(float x, float y) { return x / y; }

// These promise to round once, and never to be fused with a neighbour.
#define STANDIN_ROUNDED(name, operation)                                       \
  __attribute__((noinline)) inline float __f##name##_rn(float x, float y) {    \
    return x operation y;                                                      \
  }                                                                            \
  __attribute__((noinline)) inline double __d##name##_rn(double x, double y) { \
    return x operation y;                                                      \
  }
STANDIN_ROUNDED(add, +)
STANDIN_ROUNDED(sub, -)
STANDIN_ROUNDED(mul, *)
STANDIN_ROUNDED(div, /)
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __frcp_rn(float x) { return 1 / x; }

#define STANDIN_FLOATING(T, suffix)                           \
  inline bool isnan(T x) { return __builtin_isnan(x); }       \
  inline bool isinf(T x) { return __builtin_isinf(x); }       \
  inline bool isfinite(T x) { return __builtin_isfinite(x); } \
  inline bool signbit(T x) { return __builtin_signbit(x); }   \
  inline T abs(T x) { return fabs##suffix(x); }               \
  inline T min(T x, T y) { return fmin##suffix(x, y); }       \
  inline T max(T x, T y) { return fmax##suffix(x, y); }
STANDIN_FLOATING(float, f)
STANDIN_FLOATING(double, )

#define STANDIN_ORDERED(Result, A, B)                                   \
  inline Result min(A x, B y) { return (Result)y < (Result)x ? y : x; } \
  inline Result max(A x, B y) { return (Result)y > (Result)x ? y : x; }
#define STANDIN_INTEGER(T)                            \
  inline T abs(T x) { return x < 0 ? -x : x; }        \
  STANDIN_ORDERED(T, T, T)                            \
  STANDIN_ORDERED(unsigned T, unsigned T, unsigned T) \
  STANDIN_ORDERED(unsigned T, T, unsigned T)          \
  STANDIN_ORDERED(unsigned T, unsigned T, T)
STANDIN_INTEGER(int)
STANDIN_INTEGER(long)
STANDIN_INTEGER(long long)
inline long long llabs(long long x) { return abs(x); }
