#if defined(__GNUC__) && defined(__ARM_FEATURE_SAT)
#define TOSAC_SATURATE(x, bits) (int32_t)__builtin_arm_ssat(x, bits)
#define TOSAC_SATURATE_UNSIGNED(x, bits) (int32_t)__builtin_arm_usat(x, bits)
#else
TOSAC_INLINE int32_t i32_clamp(int32_t x, int32_t least, int32_t most) { return x < least ? least : x > most ? most : x; }
#define TOSAC_SATURATE(x, bits) i32_clamp(x, -(1 << (bits - 1)), (1 << (bits - 1)) - 1)
#define TOSAC_SATURATE_UNSIGNED(x, bits) i32_clamp(x, 0, (1 << bits) - 1)
#endif
