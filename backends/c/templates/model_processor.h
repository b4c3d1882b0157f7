/* Asks which features the processor has. This is part of the driver, which is built without the kernels' options. */

#if defined(__x86_64__) || defined(__i386__) || defined(_M_X64) || defined(_M_IX86)

enum { IN_EAX, IN_EBX, IN_ECX, IN_EDX };

#if defined(_MSC_VER)
#include <intrin.h>

static void ask_processor(unsigned leaf, unsigned part, unsigned *words) {
    __cpuidex((int *)words, (int)leaf, (int)part);
}
#else
#include <cpuid.h>

static void ask_processor(unsigned leaf, unsigned part, unsigned *words) {
    __cpuid_count(leaf, part, words[IN_EAX], words[IN_EBX], words[IN_ECX], words[IN_EDX]);
}
#endif

/* A bit for each group of registers that the operating system saves. Only those can be used. */
static unsigned saved_registers(void) {
#if defined(_MSC_VER) && !defined(__clang__)
    return (unsigned)_xgetbv(0);
#else
    unsigned low, high;
    __asm__ __volatile__("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
#if defined(__APPLE__)
    low |= 0xe0; /* macOS starts to save those of AVX-512 at their first use. */
#endif
    return low;
#endif
}

static unsigned when_set(unsigned word, int bit, unsigned feature) {
    return word >> bit & 1 ? feature : 0;
}

static unsigned processor_features(void) {
    enum { OSXSAVE_AND_AVX = 3 << 27, AVX_REGISTERS = 0x06, AVX512_REGISTERS = 0xe6 };
    unsigned basic[4], extended[4], further[4] = {0};
    ask_processor(0, 0, basic);
    if (basic[IN_EAX] < 7) return 0;
    ask_processor(1, 0, basic);
    const unsigned saved = (basic[IN_ECX] & OSXSAVE_AND_AVX) == OSXSAVE_AND_AVX ? saved_registers() : 0;
    if ((saved & AVX_REGISTERS) != AVX_REGISTERS) return 0;
    ask_processor(7, 0, extended);
    if (extended[IN_EAX] >= 1) ask_processor(7, 1, further);
    const unsigned narrow = when_set(basic[IN_ECX], 12, FEATURE_FMA) | when_set(basic[IN_ECX], 29, FEATURE_F16C) |
                            when_set(extended[IN_EBX], 5, FEATURE_AVX2) | when_set(further[IN_EAX], 4, FEATURE_AVXVNNI);
    if ((saved & AVX512_REGISTERS) != AVX512_REGISTERS) return narrow;
    return narrow | when_set(extended[IN_EBX], 16, FEATURE_AVX512F) | when_set(extended[IN_EBX], 17, FEATURE_AVX512DQ) |
           when_set(extended[IN_EBX], 30, FEATURE_AVX512BW) | when_set(extended[IN_EBX], 31, FEATURE_AVX512VL) |
           when_set(extended[IN_ECX], 11, FEATURE_AVX512VNNI);
}

#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

static unsigned processor_features(void) {
    enum { HAS_FLOAT16 = 1 << 10, HAS_DOT_PRODUCTS = 1 << 20, SECOND_LIST = 26, HAS_MATRICES = 1 << 13 };
    const unsigned long has = getauxval(AT_HWCAP);
    return FEATURE_NEON | (has & HAS_DOT_PRODUCTS ? FEATURE_DOTPROD : 0) | (has & HAS_FLOAT16 ? FEATURE_FP16 : 0) |
           (getauxval(SECOND_LIST) & HAS_MATRICES ? FEATURE_I8MM : 0);
}

#elif defined(__arm__) && defined(__linux__)
#include <sys/auxv.h>

static unsigned processor_features(void) {
    enum { NEON_AND_VFPV4 = 1 << 12 | 1 << 16 };
    return (getauxval(AT_HWCAP) & NEON_AND_VFPV4) == NEON_AND_VFPV4 ? FEATURE_VFPV4 : 0;
}

#elif defined(__aarch64__) && defined(__APPLE__)
/* sys/sysctl.h does not compile as strict C99. */
int sysctlbyname(const char *name, void *value, size_t *bytes, void *new_value, size_t new_bytes);

static unsigned when_listed(const char *name, unsigned feature) {
    int has = 0;
    size_t bytes = sizeof has;
    return !sysctlbyname(name, &has, &bytes, NULL, 0) && has ? feature : 0;
}

static unsigned processor_features(void) {
    return FEATURE_NEON | when_listed("hw.optional.arm.FEAT_DotProd", FEATURE_DOTPROD) |
           when_listed("hw.optional.arm.FEAT_FP16", FEATURE_FP16) | when_listed("hw.optional.arm.FEAT_I8MM", FEATURE_I8MM);
}

#elif defined(_WIN32) && (defined(__aarch64__) || defined(_M_ARM64))
/* windows.h would take many of a model's possible names. */
__declspec(dllimport) int IsProcessorFeaturePresent(unsigned long feature);

static unsigned processor_features(void) {
    /* Older releases do not list float16, which their processors with dot products all have. */
    enum { HAS_DOT_PRODUCTS = 43, HAS_MATRICES = 66 };
    return FEATURE_NEON | (IsProcessorFeaturePresent(HAS_DOT_PRODUCTS) ? FEATURE_DOTPROD | FEATURE_FP16 : 0) |
           (IsProcessorFeaturePresent(HAS_MATRICES) ? FEATURE_I8MM : 0);
}

#elif defined(__wasm_simd128__)

static unsigned processor_features(void) {
#if defined(__wasm_relaxed_simd__)
    /* An engine may take the second factor's top bit as it likes, and add pairs of products in 16 bits. On Arm, V8 does that
     * only until it optimises. So the signed variant keeps to weights whose pairs fit, and asks for no more. */
    typedef int32_t words __attribute__((vector_size(16)));
    typedef signed char bytes __attribute__((vector_size(16)));
    const volatile words first = {-0x7f7f7f80, -0x7e7e7e7f, 0x7f7f7f7f, 0x7f7f7f7f}, second = {-1, -0x7f7f7f80, -1, -0x7f7f7f80};
    const words none = {0}, sums = __builtin_wasm_relaxed_dot_i8x16_i7x16_add_s_i32x4((bytes)first, (bytes)second, none);
    const words of_unsigned = {4 * -128 * 255, 4 * -127 * 128, 4 * 127 * 255, 4 * 127 * 128};
    const words of_signed = {4 * -128 * -1, 4 * -127 * -128, 4 * 127 * -1, 4 * 127 * -128};
    if (!memcmp(&sums, &of_unsigned, sizeof sums)) return FEATURE_SIMD128 | FEATURE_UNSIGNED_DOT;
    if (!memcmp(&sums, &of_signed, sizeof sums)) return FEATURE_SIMD128 | FEATURE_SIGNED_DOT;
#endif
    return FEATURE_SIMD128;
}

#else

/* There is no way to ask, so the least capable variant is taken on trust. */
static unsigned processor_features(void) {
    return *variants[VARIANT_COUNT - 1].built_with;
}

#endif
