#include <immintrin.h>

typedef __m512 vf;
typedef __m512i vi;
typedef __mmask16 vm;

TOSAC_INLINE vm vm_splat(int x) { return (vm)-x; }
TOSAC_INLINE vm vm_first(ptrdiff_t count) { return (vm)((1u << tosac_min(tosac_max(count, 0), 16)) - 1u); }
TOSAC_INLINE vm vm_and(vm a, vm b) { return (vm)(a & b); }
TOSAC_INLINE vm vm_or(vm a, vm b) { return (vm)(a | b); }
TOSAC_INLINE vm vm_xor(vm a, vm b) { return (vm)(a ^ b); }

TOSAC_INLINE vf vf_from_bits(vi a) { return _mm512_castsi512_ps(a); }
TOSAC_INLINE vi vi_from_bits(vf a) { return _mm512_castps_si512(a); }
TOSAC_INLINE vf vf_from_vi(vi a) { return _mm512_cvtepi32_ps(a); }
TOSAC_INLINE vi vi_from_vf(vf a) { return _mm512_cvttps_epi32(a); }

#define TOSAC_ON_HALVES(op) _mm512_##op##_pd
typedef __m512d vh;
TOSAC_INLINE vh vh_splat(double x) { return _mm512_set1_pd(x); }
TOSAC_INLINE vh vh_load(const double *p) { return _mm512_loadu_pd(p); }
TOSAC_INLINE void vh_store(double *p, vh a) { _mm512_storeu_pd(p, a); }
TOSAC_INLINE vh vh_fma(vh a, vh b, vh c) { return _mm512_fmadd_pd(a, b, c); }

TOSAC_INLINE vf vf_splat(float x) { return _mm512_set1_ps(x); }
TOSAC_INLINE vf vf_load(const float *p) { return _mm512_loadu_ps(p); }
TOSAC_INLINE void vf_store(float *p, vf a) { _mm512_storeu_ps(p, a); }
TOSAC_INLINE vf vf_load_masked(const float *p, ptrdiff_t at, vm m) { return _mm512_maskz_loadu_ps(m, p + at); }
TOSAC_INLINE void vf_store_masked(float *p, ptrdiff_t at, vm m, vf a) { _mm512_mask_storeu_ps(p + at, m, a); }
TOSAC_INLINE vf vf_add(vf a, vf b) { return _mm512_add_ps(a, b); }
TOSAC_INLINE vf vf_sub(vf a, vf b) { return _mm512_sub_ps(a, b); }
TOSAC_INLINE vf vf_mul(vf a, vf b) { return _mm512_mul_ps(a, b); }
TOSAC_INLINE vf vf_div(vf a, vf b) { return _mm512_div_ps(a, b); }
TOSAC_INLINE vf vf_min(vf a, vf b) { return _mm512_min_ps(a, b); }
TOSAC_INLINE vf vf_max(vf a, vf b) { return _mm512_max_ps(a, b); }
TOSAC_INLINE vf vf_fma(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }
TOSAC_INLINE vf vf_sqrt(vf a) { return _mm512_sqrt_ps(a); }
TOSAC_INLINE vf vf_neg(vf a) { return _mm512_xor_ps(vf_splat(-0.0f), a); }
TOSAC_INLINE vf vf_abs(vf a) { return _mm512_andnot_ps(vf_splat(-0.0f), a); }
TOSAC_INLINE vf vf_floor(vf a) { return _mm512_roundscale_ps(a, _MM_FROUND_TO_NEG_INF); }
TOSAC_INLINE vf vf_ceil(vf a) { return _mm512_roundscale_ps(a, _MM_FROUND_TO_POS_INF); }
TOSAC_INLINE vf vf_round_even(vf a) { return _mm512_roundscale_ps(a, _MM_FROUND_TO_NEAREST_INT); }
TOSAC_INLINE vm vf_eq(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ); }
TOSAC_INLINE vm vf_ne(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_NEQ_UQ); }
TOSAC_INLINE vm vf_lt(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
TOSAC_INLINE vm vf_le(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ); }
TOSAC_INLINE vf vf_select(vm m, vf a, vf b) { return _mm512_mask_blend_ps(m, b, a); }
TOSAC_INLINE float vf_sum(vf a) { return _mm512_reduce_add_ps(a); }

TOSAC_INLINE vi vi_splat(int32_t x) { return _mm512_set1_epi32(x); }
TOSAC_INLINE vi vi_load(const void *p) { return _mm512_loadu_si512((const vi *)p); }
TOSAC_INLINE void vi_store(void *p, vi a) { _mm512_storeu_si512((vi *)p, a); }
TOSAC_INLINE vi vi_add(vi a, vi b) { return _mm512_add_epi32(a, b); }
TOSAC_INLINE vi vi_sub(vi a, vi b) { return _mm512_sub_epi32(a, b); }
TOSAC_INLINE vi vi_mul(vi a, vi b) { return _mm512_mullo_epi32(a, b); }
TOSAC_INLINE vi vi_min(vi a, vi b) { return _mm512_min_epi32(a, b); }
TOSAC_INLINE vi vi_max(vi a, vi b) { return _mm512_max_epi32(a, b); }
TOSAC_INLINE vi vi_shl(vi a, vi b) { return _mm512_sllv_epi32(a, b); }
TOSAC_INLINE vi vi_shr(vi a, vi b) { return _mm512_srav_epi32(a, b); }
TOSAC_INLINE vi vi_shr_unsigned(vi a, vi b) { return _mm512_srlv_epi32(a, b); }
TOSAC_INLINE vi vi_and(vi a, vi b) { return _mm512_and_si512(a, b); }
TOSAC_INLINE vi vi_or(vi a, vi b) { return _mm512_or_si512(a, b); }
TOSAC_INLINE vi vi_xor(vi a, vi b) { return _mm512_xor_si512(a, b); }
TOSAC_INLINE vm vi_eq(vi a, vi b) { return _mm512_cmpeq_epi32_mask(a, b); }
TOSAC_INLINE vm vi_lt(vi a, vi b) { return _mm512_cmplt_epi32_mask(a, b); }
TOSAC_INLINE vi vi_select(vm m, vi a, vi b) { return _mm512_mask_blend_epi32(m, b, a); }

#define TOSAC_ON_LONGS(op) _mm512_##op##_epi64
typedef struct { vi low, high; } vl;
TOSAC_INLINE vl vl_join(vi low, vi high) { vl r; r.low = low; r.high = high; return r; }
TOSAC_INLINE vl vl_splat(int64_t x) { return vl_join(_mm512_set1_epi64(x), _mm512_set1_epi64(x)); }
TOSAC_INLINE vl vl_from_vi(vi a) {
    return vl_join(_mm512_cvtepi32_epi64(_mm512_castsi512_si256(a)), _mm512_cvtepi32_epi64(_mm512_extracti64x4_epi64(a, 1)));
}
TOSAC_INLINE vi vi_from_vl(vl a) {
    return _mm512_permutex2var_epi32(a.low, _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30), a.high);
}
TOSAC_INLINE vm vl_eq(vl a, vl b) { return _mm512_kunpackb(_mm512_cmpeq_epi64_mask(a.high, b.high), _mm512_cmpeq_epi64_mask(a.low, b.low)); }
TOSAC_INLINE vm vl_lt(vl a, vl b) { return _mm512_kunpackb(_mm512_cmplt_epi64_mask(a.high, b.high), _mm512_cmplt_epi64_mask(a.low, b.low)); }
TOSAC_INLINE vl vl_select(vm m, vl a, vl b) {
    return vl_join(_mm512_mask_blend_epi64((__mmask8)m, b.low, a.low), _mm512_mask_blend_epi64((__mmask8)(m >> 8), b.high, a.high));
}

#define TOSAC_HAS_SHUFFLES
TOSAC_INLINE vi vi_permute(vi a, vi lanes) { return _mm512_permutexvar_epi32(lanes, a); }
TOSAC_INLINE vi vi_zip(vi a, vi b, int first) {
    const vi lanes = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    return _mm512_permutex2var_epi32(a, vi_add(lanes, vi_splat(first)), b);
}
/* Interleaves the four quarters of a square. Doing so twice transposes it. */
TOSAC_INLINE void vi_interleave(int32_t *to, const int32_t *from) {
    for (int row = 0; row < 4; row++, from += 16, to += 64) {
        const vi a = vi_load(from), b = vi_load(from + 64), c = vi_load(from + 128), d = vi_load(from + 192);
        vi_store(to, vi_zip(vi_zip(a, c, 0), vi_zip(b, d, 0), 0));
        vi_store(to + 16, vi_zip(vi_zip(a, c, 0), vi_zip(b, d, 0), 8));
        vi_store(to + 32, vi_zip(vi_zip(a, c, 8), vi_zip(b, d, 8), 0));
        vi_store(to + 48, vi_zip(vi_zip(a, c, 8), vi_zip(b, d, 8), 8));
    }
}
TOSAC_INLINE void vi_transpose(void *square) {
    int32_t halfway[256] TOSAC_ALIGNED;
    vi_interleave(halfway, (const int32_t *)square);
    vi_interleave((int32_t *)square, halfway);
}

#define TOSAC_HAS_COMPRESS
TOSAC_INLINE int32_t vm_count(vm m) { return (int32_t)_mm_popcnt_u32(m); }
/* Merging into the operand, since the form that clears lanes waits for its destination on some processors. */
TOSAC_INLINE vi vi_compress(vm m, vi a) { return _mm512_mask_compress_epi32(a, m, a); }

#define TOSAC_HAS_INTEGER_MASKS
TOSAC_INLINE vi vi_load_masked(const void *p, ptrdiff_t at, vm m) { return _mm512_maskz_loadu_epi32(m, (const int32_t *)p + at); }
TOSAC_INLINE void vi_store_masked(void *p, ptrdiff_t at, vm m, vi a) { _mm512_mask_storeu_epi32((int32_t *)p + at, m, a); }
#define TOSAC_NARROW_LOADS(name, type, widen, prefix, load, bits) \
    TOSAC_INLINE vi name(const type *p) { return widen(prefix##_##load((const void *)p)); } \
    TOSAC_INLINE vi name##_masked(const type *p, ptrdiff_t at, vm m) { return widen(prefix##_maskz_loadu_epi##bits(m, p + at)); }
TOSAC_NARROW_LOADS(vi_load_i8, int8_t, _mm512_cvtepi8_epi32, _mm, loadu_si128, 8)
TOSAC_NARROW_LOADS(vi_load_u8, uint8_t, _mm512_cvtepu8_epi32, _mm, loadu_si128, 8)
TOSAC_NARROW_LOADS(vi_load_i16, int16_t, _mm512_cvtepi16_epi32, _mm256, loadu_si256, 16)
TOSAC_NARROW_LOADS(vi_load_u16, uint16_t, _mm512_cvtepu16_epi32, _mm256, loadu_si256, 16)
TOSAC_INLINE vi vi_load_pairs(const int8_t *p) { return _mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i *)p)); }
TOSAC_INLINE void vi_store_u8(void *p, vi a) { _mm_storeu_si128((__m128i *)p, _mm512_cvtepi32_epi8(a)); }
TOSAC_INLINE void vi_store_u16(void *p, vi a) { _mm256_storeu_si256((__m256i *)p, _mm512_cvtepi32_epi16(a)); }
TOSAC_INLINE void vi_store_u8_masked(void *p, ptrdiff_t at, vm m, vi a) { _mm_mask_storeu_epi8((uint8_t *)p + at, m, _mm512_cvtepi32_epi8(a)); }
TOSAC_INLINE void vi_store_u16_masked(void *p, ptrdiff_t at, vm m, vi a) { _mm256_mask_storeu_epi16((uint16_t *)p + at, m, _mm512_cvtepi32_epi16(a)); }
TOSAC_INLINE void vi_store_saturated_i8(void *p, vi a) { _mm_storeu_si128((__m128i *)p, _mm512_cvtsepi32_epi8(a)); }
TOSAC_INLINE void vi_store_saturated_u8(void *p, vi a) { _mm_storeu_si128((__m128i *)p, _mm512_cvtusepi32_epi8(vi_max(a, vi_splat(0)))); }
TOSAC_INLINE vi vi_gather(const void *p, vi a) { return _mm512_i32gather_epi32(a, p, 4); }
TOSAC_INLINE vi vi_lookup_byte(const void *p, vi a) {
    const uint8_t *const table = (const uint8_t *)p;
    const vi word = _mm512_srli_epi32(a, 2);
    const vi low = _mm512_permutex2var_epi32(vi_load(table), word, vi_load(table + 64));
    const vi high = _mm512_permutex2var_epi32(vi_load(table + 128), word, vi_load(table + 192));
    return _mm512_rorv_epi32(vi_select(_mm512_test_epi32_mask(a, vi_splat(128)), high, low), _mm512_slli_epi32(a, 3));
}
TOSAC_INLINE vf vf_from_f16(vi a) { return _mm512_cvtph_ps(_mm512_cvtepi32_epi16(a)); }
#define TOSAC_HAS_NARROW_FLOATS
TOSAC_INLINE vf vf_load_f16(const uint16_t *p) { return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)p)); }
TOSAC_INLINE vi vi_f16_from_vf(vf a) { return _mm512_cvtepu16_epi32(_mm512_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT)); }
TOSAC_INLINE vf vf_lookup_16(const float *p, vi a) { return _mm512_permutexvar_ps(a, vf_load(p)); }
TOSAC_INLINE vi vi_nearest(vf a) { return _mm512_cvtps_epi32(a); }

TOSAC_INLINE vi vi_odd_lanes(vi a) { return _mm512_shuffle_epi32(a, _MM_PERM_DDBB); }
TOSAC_INLINE vi vi_mul_high(vi a, vi b) {
    const vi even = _mm512_mul_epi32(a, b), odd = _mm512_mul_epi32(vi_odd_lanes(a), vi_odd_lanes(b));
    return _mm512_mask_shuffle_epi32(odd, 0x5555, even, _MM_PERM_DDBB);
}
TOSAC_INLINE vi vi_mul_q31(vi a, vi b) {
    const vi half = _mm512_set1_epi64(1 << 30), even = _mm512_add_epi64(_mm512_mul_epi32(a, b), half);
    const vi odd = _mm512_add_epi64(_mm512_mul_epi32(vi_odd_lanes(a), vi_odd_lanes(b)), half);
    return _mm512_mask_blend_epi32(0xaaaa, _mm512_srli_epi64(even, 31), _mm512_add_epi64(odd, odd));
}

/* Given the intrinsics, GCC copies each sum to another register and back in every pass of a loop. */
#if defined(__GNUC__) && defined(__AVX512VNNI__)
TOSAC_INLINE vi vi_dot_i16(vi a, vi b, vi c) { __asm__("vpdpwssd %2, %1, %0" : "+v"(c) : "v"(a), "v"(b)); return c; }
TOSAC_INLINE vi vi_dot_u8(vi a, vi b, vi c) { __asm__("vpdpbusd %2, %1, %0" : "+v"(c) : "v"(a), "v"(b)); return c; }
#elif defined(__AVX512VNNI__)
TOSAC_INLINE vi vi_dot_i16(vi a, vi b, vi c) { return _mm512_dpwssd_epi32(c, a, b); }
TOSAC_INLINE vi vi_dot_u8(vi a, vi b, vi c) { return _mm512_dpbusd_epi32(c, a, b); }
#else
#define TOSAC_LACKS_DOT_U8
#if defined(__GNUC__)
TOSAC_INLINE vi vi_dot_i16(vi a, vi b, vi c) { __asm__("vpaddd %1, %0, %0" : "+v"(c) : "v"(_mm512_madd_epi16(a, b))); return c; }
#else
TOSAC_INLINE vi vi_dot_i16(vi a, vi b, vi c) { return vi_add(_mm512_madd_epi16(a, b), c); }
#endif
#endif
TOSAC_INLINE vi vi_dot_u8_short(vi a, vi b, vi c) { return vi_dot_i16(_mm512_maddubs_epi16(a, b), vi_splat(0x10001), c); }
TOSAC_INLINE vi vi_short_fma(vi a, vi b, vi c) { return vi_dot_i16(a, vi_and(b, vi_splat(0xffff)), c); }
