#include <stdint.h>
#if __STDC_HOSTED__ || !defined(__GNUC__)
#include <string.h>
#else
/* Without a C library, the compiler would call even a copy of one word. */
#define memcpy __builtin_memcpy
#endif

/* GCC's first scheduling pass moves a tile's loads ahead of their use, until its sums no longer fit the registers. */
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ >= 12 && (defined(__arm__) || defined(__aarch64__))
#pragma GCC optimize("no-schedule-insns")
#endif

#if defined(__GNUC__)
#define TOSAC_INLINE static inline __attribute__((always_inline, unused))
#define TOSAC_ALIGNED __attribute__((aligned(64)))
/* The address is formed as an integer, because it may lie outside the array. */
#define TOSAC_PREFETCH(array, offset) \
    __builtin_prefetch((const void *)((uintptr_t)(array) + (uintptr_t)(offset) * sizeof *(array)), 0, 2)
#else
#define TOSAC_INLINE static inline
#define TOSAC_ALIGNED
#define TOSAC_PREFETCH(array, offset) ((void)(array), (void)(offset))
#endif

#define TOSAC_EACH_LANE for (ptrdiff_t lane = 0; lane < TOSAC_LANES; lane++)

TOSAC_INLINE float f32_from_bits(uint32_t bits) { float x; memcpy(&x, &bits, sizeof x); return x; }
TOSAC_INLINE uint32_t f32_bits(float x) { uint32_t bits; memcpy(&bits, &x, sizeof x); return bits; }
TOSAC_INLINE double f64_from_bits(uint64_t bits) { double x; memcpy(&x, &bits, sizeof x); return x; }
TOSAC_INLINE uint64_t f64_bits(double x) { uint64_t bits; memcpy(&bits, &x, sizeof x); return bits; }

#if defined(__FMA__) || defined(FP_FAST_FMAF)
TOSAC_INLINE float f32_fma(float a, float b, float c) { return fmaf(a, b, c); }
#else
TOSAC_INLINE float f32_fma(float a, float b, float c) { return a * b + c; }
#endif
TOSAC_INLINE double f64_fma(double a, double b, double c) { return a * b + c; }

/* Several times as fast as the C library's. Near 0, where the difference would cancel, it is Lambert's continued fraction. */
#define TOSAC_TANH(x) f64_tanh(x, exp(-2 * fabs(x)))
TOSAC_INLINE double f64_tanh(double x, double decay) {
    const double s = x * x;
    const double above[] = {x * (((36 * s + 6930) * s + 270270) * s + 2027025), decay - 1, 1 - decay};
    const double below[] = {(((s + 630) * s + 51975) * s + 945945) * s + 2027025, 1 + decay};
    const int is_far = s > 0.16;
    return above[is_far + (x > 0) * is_far] / below[is_far];
}

TOSAC_INLINE int32_t i32_mul_high(int32_t a, int32_t b) { return (int32_t)((int64_t)a * b >> 32); }
TOSAC_INLINE int32_t i32_mul_q31(int32_t a, int32_t b) {
#if defined(__GNUC__) && defined(__thumb2__)
    /* The bit that rounds is shifted into the carry. */
    int32_t low, high;
    __asm__("smull %0, %1, %2, %3\n\tlsrs %0, %0, #31\n\tadc %0, %0, %1, lsl #1" : "=r"(low), "=r"(high) : "r"(a), "r"(b) : "cc");
    return low;
#else
    return (int32_t)(((int64_t)a * b + 0x40000000) >> 31);
#endif
}

/* The 16-bit floats are stored as their bits. Narrowing rounds to even. */
TOSAC_INLINE float f32_from_bf16(uint16_t half) { return f32_from_bits((uint32_t)half << 16); }

TOSAC_INLINE uint16_t bf16_from_f32(float x) {
    const uint32_t bits = f32_bits(x);
    return (uint16_t)(x != x ? bits >> 16 | 0x40u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16);
}

TOSAC_INLINE float f32_from_f16(uint16_t half) {
    const uint32_t sign = (uint32_t)(half & 0x8000u) << 16, magnitude = half & 0x7fffu;
    if (magnitude < 0x400u) return f32_from_bits(sign | f32_bits((float)magnitude * 0x1p-24f));
    return f32_from_bits(sign | ((magnitude << 13) + (magnitude < 0x7c00u ? 0x38000000u : 0x70000000u)));
}

TOSAC_INLINE uint16_t f16_from_f32(float x) {
    const uint32_t sign = f32_bits(x) >> 16 & 0x8000u, magnitude = f32_bits(x) & 0x7fffffffu;
    if (magnitude >= 0x47800000u) return (uint16_t)(sign | (magnitude > 0x7f800000u ? 0x7e00u : 0x7c00u));
    /* Adding one half leaves a subnormal result, rounded, in the low bits. */
    if (magnitude < 0x38800000u) return (uint16_t)(sign | (f32_bits(f32_from_bits(magnitude) + 0.5f) & 0x7ffu));
    return (uint16_t)(sign | (magnitude - 0x38000000u + 0xfffu + (magnitude >> 13 & 1u)) >> 13);
}
