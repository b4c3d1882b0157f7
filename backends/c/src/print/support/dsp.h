/* Dot products of words, with the DSP instructions of Cortex-M4 and M7. */
TOSAC_INLINE int32_t i32_load(const void *p) { int32_t word; memcpy(&word, p, sizeof word); return word; }

#define TOSAC_EXTEND(name, instruction) \
    TOSAC_INLINE int32_t name(int32_t word) { \
        int32_t halves; \
        __asm__(instruction : "=r"(halves) : "r"(word)); \
        return halves; \
    }
TOSAC_EXTEND(i8_even, "sxtb16 %0, %1")
TOSAC_EXTEND(i8_odd, "sxtb16 %0, %1, ror #8")
TOSAC_EXTEND(u8_even, "uxtb16 %0, %1")
TOSAC_EXTEND(u8_odd, "uxtb16 %0, %1, ror #8")

/* Being volatile keeps the compiler from moving later loads up, for which it has no registers. */
TOSAC_INLINE int32_t i32_dot_i16(int32_t a, int32_t b, int32_t sum) {
    __asm__ __volatile__("smlad %0, %1, %2, %0" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

#define TOSAC_DOT(type) \
    TOSAC_INLINE int32_t i32_dot_##type(int32_t a, int32_t b, int32_t sum) { \
        sum = i32_dot_i16(type##_even(a), i8_even(b), sum); \
        return i32_dot_i16(type##_odd(a), i8_odd(b), sum); \
    }
TOSAC_DOT(i8)
TOSAC_DOT(u8)
