/* Products of 16-bit parts of words, with the DSP instructions of Cortex-M. */
#if defined(__GNUC__) && defined(__ARM_FEATURE_SIMD32) && defined(__ARMEL__)
#define TOSAC_WIDEN(name, type, sign, shift) \
    TOSAC_INLINE int32_t name(int32_t word, int32_t addend) { \
        int32_t halves; \
        if (__builtin_constant_p(addend) && !addend) __asm__(#sign "xtb16 %0, %1, ror #" #shift : "=r"(halves) : "r"(word)); \
        else __asm__(#sign "xtab16 %0, %2, %1, ror #" #shift : "=r"(halves) : "r"(word), "r"(addend)); \
        return halves; \
    }
/* Being volatile keeps the compiler from moving later loads up, for which it has no registers. */
#define TOSAC_MULTIPLY(name, instruction, parts) \
    TOSAC_INLINE int32_t name(int32_t a, int32_t b, int32_t sum) { \
        __asm__ __volatile__(#instruction " %0, %1, %2, %0" : "+r"(sum) : "r"(a), "r"(b)); \
        return sum; \
    }
#else
#define TOSAC_WIDEN(name, type, sign, shift) \
    TOSAC_INLINE int32_t name(int32_t word, int32_t addend) { \
        const uint32_t bytes = (uint32_t)word >> shift, low = (uint32_t)(type)bytes + (uint32_t)addend; \
        return (int32_t)((low & 0xffffu) | ((uint32_t)(type)(bytes >> 16) + ((uint32_t)addend >> 16)) << 16); \
    }
#define TOSAC_MULTIPLY(name, instruction, parts) \
    TOSAC_INLINE int32_t name(int32_t a, int32_t b, int32_t sum) { return i32_dot_i16(a, (int32_t)((uint32_t)b & parts), sum); }
#endif
TOSAC_WIDEN(i32_widen_i8_even, int8_t, s, 0)
TOSAC_WIDEN(i32_widen_i8_odd, int8_t, s, 8)
TOSAC_WIDEN(i32_widen_u8_even, uint8_t, u, 0)
TOSAC_WIDEN(i32_widen_u8_odd, uint8_t, u, 8)
TOSAC_MULTIPLY(i32_dsp_i16, smlad, 0xffffffffu)
TOSAC_MULTIPLY(i32_dsp_i16_first, smlabb, 0xffffu)
TOSAC_MULTIPLY(i32_dsp_i16_second, smlatt, 0xffff0000u)
