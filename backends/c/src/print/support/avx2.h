#include <immintrin.h>

typedef __m256 vf;
typedef __m256i vi;
typedef __m256i vm;

TOSAC_INLINE vm vm_splat(int x) { return _mm256_set1_epi32(-x); }
TOSAC_INLINE vm vm_first(ptrdiff_t count) {
    const vi limit = _mm256_set1_epi32((int)tosac_min(tosac_max(count, 0), 8));
    return _mm256_cmpgt_epi32(limit, _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
TOSAC_INLINE vm vm_and(vm a, vm b) { return _mm256_and_si256(a, b); }
TOSAC_INLINE vm vm_or(vm a, vm b) { return _mm256_or_si256(a, b); }
TOSAC_INLINE vm vm_xor(vm a, vm b) { return _mm256_xor_si256(a, b); }

TOSAC_INLINE vf vf_from_bits(vi a) { return _mm256_castsi256_ps(a); }
TOSAC_INLINE vi vi_from_bits(vf a) { return _mm256_castps_si256(a); }
TOSAC_INLINE vf vf_from_vi(vi a) { return _mm256_cvtepi32_ps(a); }
TOSAC_INLINE vi vi_from_vf(vf a) { return _mm256_cvttps_epi32(a); }

#define TOSAC_ON_HALVES(op) _mm256_##op##_pd
typedef __m256d vh;
TOSAC_INLINE vh vh_splat(double x) { return _mm256_set1_pd(x); }
TOSAC_INLINE vh vh_load(const double *p) { return _mm256_loadu_pd(p); }
TOSAC_INLINE void vh_store(double *p, vh a) { _mm256_storeu_pd(p, a); }
TOSAC_INLINE vh vh_fma(vh a, vh b, vh c) { return _mm256_fmadd_pd(a, b, c); }

TOSAC_INLINE vf vf_splat(float x) { return _mm256_set1_ps(x); }
TOSAC_INLINE vf vf_load(const float *p) { return _mm256_loadu_ps(p); }
TOSAC_INLINE void vf_store(float *p, vf a) { _mm256_storeu_ps(p, a); }
TOSAC_INLINE vf vf_load_masked(const float *p, ptrdiff_t at, vm m) { return _mm256_maskload_ps(p + at, m); }
TOSAC_INLINE void vf_store_masked(float *p, ptrdiff_t at, vm m, vf a) { _mm256_maskstore_ps(p + at, m, a); }
TOSAC_INLINE vf vf_add(vf a, vf b) { return _mm256_add_ps(a, b); }
TOSAC_INLINE vf vf_sub(vf a, vf b) { return _mm256_sub_ps(a, b); }
TOSAC_INLINE vf vf_mul(vf a, vf b) { return _mm256_mul_ps(a, b); }
TOSAC_INLINE vf vf_div(vf a, vf b) { return _mm256_div_ps(a, b); }
TOSAC_INLINE vf vf_min(vf a, vf b) { return _mm256_min_ps(a, b); }
TOSAC_INLINE vf vf_max(vf a, vf b) { return _mm256_max_ps(a, b); }
TOSAC_INLINE vf vf_fma(vf a, vf b, vf c) { return _mm256_fmadd_ps(a, b, c); }
TOSAC_INLINE vf vf_sqrt(vf a) { return _mm256_sqrt_ps(a); }
TOSAC_INLINE vf vf_neg(vf a) { return _mm256_xor_ps(vf_splat(-0.0f), a); }
TOSAC_INLINE vf vf_abs(vf a) { return _mm256_andnot_ps(vf_splat(-0.0f), a); }
TOSAC_INLINE vf vf_floor(vf a) { return _mm256_round_ps(a, _MM_FROUND_TO_NEG_INF); }
TOSAC_INLINE vf vf_ceil(vf a) { return _mm256_round_ps(a, _MM_FROUND_TO_POS_INF); }
TOSAC_INLINE vf vf_round_even(vf a) { return _mm256_round_ps(a, _MM_FROUND_TO_NEAREST_INT); }
TOSAC_INLINE vm vf_eq(vf a, vf b) { return vi_from_bits(_mm256_cmp_ps(a, b, _CMP_EQ_OQ)); }
TOSAC_INLINE vm vf_ne(vf a, vf b) { return vi_from_bits(_mm256_cmp_ps(a, b, _CMP_NEQ_UQ)); }
TOSAC_INLINE vm vf_lt(vf a, vf b) { return vi_from_bits(_mm256_cmp_ps(a, b, _CMP_LT_OQ)); }
TOSAC_INLINE vm vf_le(vf a, vf b) { return vi_from_bits(_mm256_cmp_ps(a, b, _CMP_LE_OQ)); }
TOSAC_INLINE vf vf_select(vm m, vf a, vf b) { return _mm256_blendv_ps(b, a, vf_from_bits(m)); }
TOSAC_INLINE float vf_sum(vf a) {
    const __m128 four = _mm_add_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps(a, 1));
    const __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

TOSAC_INLINE vi vi_splat(int32_t x) { return _mm256_set1_epi32(x); }
TOSAC_INLINE vi vi_load(const void *p) { return _mm256_loadu_si256((const vi *)p); }
TOSAC_INLINE void vi_store(void *p, vi a) { _mm256_storeu_si256((vi *)p, a); }
TOSAC_INLINE vi vi_add(vi a, vi b) { return _mm256_add_epi32(a, b); }
TOSAC_INLINE vi vi_sub(vi a, vi b) { return _mm256_sub_epi32(a, b); }
TOSAC_INLINE vi vi_mul(vi a, vi b) { return _mm256_mullo_epi32(a, b); }
TOSAC_INLINE vi vi_min(vi a, vi b) { return _mm256_min_epi32(a, b); }
TOSAC_INLINE vi vi_max(vi a, vi b) { return _mm256_max_epi32(a, b); }
TOSAC_INLINE vi vi_shl(vi a, vi b) { return _mm256_sllv_epi32(a, b); }
TOSAC_INLINE vi vi_shr(vi a, vi b) { return _mm256_srav_epi32(a, b); }
TOSAC_INLINE vi vi_shr_unsigned(vi a, vi b) { return _mm256_srlv_epi32(a, b); }
TOSAC_INLINE vi vi_and(vi a, vi b) { return _mm256_and_si256(a, b); }
TOSAC_INLINE vi vi_or(vi a, vi b) { return _mm256_or_si256(a, b); }
TOSAC_INLINE vi vi_xor(vi a, vi b) { return _mm256_xor_si256(a, b); }
TOSAC_INLINE vm vi_eq(vi a, vi b) { return _mm256_cmpeq_epi32(a, b); }
TOSAC_INLINE vm vi_lt(vi a, vi b) { return _mm256_cmpgt_epi32(b, a); }
TOSAC_INLINE vi vi_select(vm m, vi a, vi b) { return _mm256_blendv_epi8(b, a, m); }

#define TOSAC_ON_LONGS(op) _mm256_##op##_epi64
typedef struct { vi low, high; } vl;
TOSAC_INLINE vl vl_join(vi low, vi high) { vl r; r.low = low; r.high = high; return r; }
TOSAC_INLINE vl vl_splat(int64_t x) { return vl_join(_mm256_set1_epi64x(x), _mm256_set1_epi64x(x)); }
TOSAC_INLINE vl vl_from_vi(vi a) {
    return vl_join(_mm256_cvtepi32_epi64(_mm256_castsi256_si128(a)), _mm256_cvtepi32_epi64(_mm256_extracti128_si256(a, 1)));
}
TOSAC_INLINE vi vi_from_vl(vl a) {
    return _mm256_permute4x64_epi64(vi_from_bits(_mm256_shuffle_ps(vf_from_bits(a.low), vf_from_bits(a.high), 0x88)), 0xd8);
}
TOSAC_INLINE vm vl_eq(vl a, vl b) { return vi_from_vl(vl_join(_mm256_cmpeq_epi64(a.low, b.low), _mm256_cmpeq_epi64(a.high, b.high))); }
TOSAC_INLINE vm vl_lt(vl a, vl b) { return vi_from_vl(vl_join(_mm256_cmpgt_epi64(b.low, a.low), _mm256_cmpgt_epi64(b.high, a.high))); }
TOSAC_INLINE vl vl_select(vm m, vl a, vl b) {
    return vl_join(vi_select(vl_from_vi(m).low, a.low, b.low), vi_select(vl_from_vi(m).high, a.high, b.high));
}

#define TOSAC_HAS_SHUFFLES
TOSAC_INLINE vi vi_permute(vi a, vi lanes) { return _mm256_permutevar8x32_epi32(a, lanes); }
/* Transposes each half of four rows. */
TOSAC_INLINE void vi_transpose_halves(vi *columns, const int32_t *rows) {
    const vi a = vi_load(rows), b = vi_load(rows + 8), c = vi_load(rows + 16), d = vi_load(rows + 24);
    columns[0] = _mm256_unpacklo_epi64(_mm256_unpacklo_epi32(a, b), _mm256_unpacklo_epi32(c, d));
    columns[1] = _mm256_unpackhi_epi64(_mm256_unpacklo_epi32(a, b), _mm256_unpacklo_epi32(c, d));
    columns[2] = _mm256_unpacklo_epi64(_mm256_unpackhi_epi32(a, b), _mm256_unpackhi_epi32(c, d));
    columns[3] = _mm256_unpackhi_epi64(_mm256_unpackhi_epi32(a, b), _mm256_unpackhi_epi32(c, d));
}
TOSAC_INLINE void vi_store_halves(int32_t *row, vi top, vi bottom) {
    vi_store(row, _mm256_permute2x128_si256(top, bottom, 0x20));
    vi_store(row + 32, _mm256_permute2x128_si256(top, bottom, 0x31));
}
TOSAC_INLINE void vi_transpose(void *square) {
    int32_t *const rows = (int32_t *)square;
    vi top[4], bottom[4];
    vi_transpose_halves(top, rows);
    vi_transpose_halves(bottom, rows + 32);
    vi_store_halves(rows, top[0], bottom[0]);
    vi_store_halves(rows + 8, top[1], bottom[1]);
    vi_store_halves(rows + 16, top[2], bottom[2]);
    vi_store_halves(rows + 24, top[3], bottom[3]);
}

#define TOSAC_HAS_COMPRESS
TOSAC_INLINE uint32_t vm_bits(vm m) { return (uint32_t)_mm256_movemask_ps(vf_from_bits(m)); }
TOSAC_INLINE int32_t vm_count(vm m) { return (int32_t)_mm_popcnt_u32(vm_bits(m)); }
TOSAC_INLINE vi vi_compress(vm m, vi a) {
    /* For each four bits, the positions of those that are set, as hexadecimal digits. */
    static const uint16_t set[16] = {0, 0, 1, 0x10, 2, 0x20, 0x21, 0x210, 3, 0x30, 0x31, 0x310, 0x32, 0x320, 0x321, 0x3210};
    const uint32_t low = vm_bits(m) & 15, lanes = set[low] | (set[vm_bits(m) >> 4] + 0x4444u) << 4 * _mm_popcnt_u32(low);
    return vi_permute(a, vi_shr(vi_splat((int32_t)lanes), _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28)));
}

TOSAC_INLINE vi vi_load_i8(const int8_t *p) { return _mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)p)); }
TOSAC_INLINE vi vi_load_u8(const uint8_t *p) { return _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)p)); }
TOSAC_INLINE vi vi_load_i16(const int16_t *p) { return _mm256_cvtepi16_epi32(_mm_loadu_si128((const __m128i *)p)); }
TOSAC_INLINE vi vi_load_u16(const uint16_t *p) { return _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)p)); }
TOSAC_INLINE vi vi_load_pairs(const int8_t *p) { return _mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)p)); }
TOSAC_INLINE void vi_store_u8(void *p, vi a) {
    const vi low = _mm256_shuffle_epi8(a, vi_splat(0x0c080400));
    _mm_storel_epi64((__m128i *)p, _mm_unpacklo_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
}
TOSAC_INLINE void vi_store_u16(void *p, vi a) {
    const vi low = vi_and(a, vi_splat(0xffff));
    _mm_storeu_si128((__m128i *)p, _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
}
TOSAC_INLINE __m128i vi_saturated_halves(vi a) { return _mm_packs_epi32(_mm256_castsi256_si128(a), _mm256_extracti128_si256(a, 1)); }
TOSAC_INLINE void vi_store_saturated_i8(void *p, vi a) { _mm_storel_epi64((__m128i *)p, _mm_packs_epi16(vi_saturated_halves(a), _mm_setzero_si128())); }
TOSAC_INLINE void vi_store_saturated_u8(void *p, vi a) { _mm_storel_epi64((__m128i *)p, _mm_packus_epi16(vi_saturated_halves(a), _mm_setzero_si128())); }
TOSAC_INLINE vi vi_gather(const void *p, vi a) { return _mm256_i32gather_epi32((const int *)p, a, 4); }
TOSAC_INLINE vi vi_lookup_byte(const void *p, vi a) {
    const vi words = vi_gather(p, vi_and(_mm256_srli_epi32(a, 2), vi_splat(63)));
    return vi_shr_unsigned(words, vi_and(_mm256_slli_epi32(a, 3), vi_splat(24)));
}
TOSAC_INLINE vf vf_from_f16(vi a) {
    return _mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128(a), _mm256_extracti128_si256(a, 1)));
}
#define TOSAC_HAS_NARROW_FLOATS
TOSAC_INLINE vf vf_load_f16(const uint16_t *p) { return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)p)); }
TOSAC_INLINE vi vi_f16_from_vf(vf a) { return _mm256_cvtepu16_epi32(_mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT)); }
TOSAC_INLINE vf vf_lookup_16(const float *p, vi a) {
    return vf_select(_mm256_slli_epi32(a, 28), _mm256_permutevar8x32_ps(vf_load(p + 8), a), _mm256_permutevar8x32_ps(vf_load(p), a));
}
TOSAC_INLINE vi vi_nearest(vf a) { return _mm256_cvtps_epi32(a); }

TOSAC_INLINE vi vi_odd_lanes(vi a) { return _mm256_shuffle_epi32(a, 0xf5); }
TOSAC_INLINE vi vi_mul_high(vi a, vi b) {
    const vi even = _mm256_mul_epi32(a, b), odd = _mm256_mul_epi32(vi_odd_lanes(a), vi_odd_lanes(b));
    return _mm256_blend_epi32(vi_odd_lanes(even), odd, 0xaa);
}
TOSAC_INLINE vi vi_mul_q31(vi a, vi b) {
    const vi half = _mm256_set1_epi64x(1 << 30), even = _mm256_add_epi64(_mm256_mul_epi32(a, b), half);
    const vi odd = _mm256_add_epi64(_mm256_mul_epi32(vi_odd_lanes(a), vi_odd_lanes(b)), half);
    return _mm256_blend_epi32(_mm256_srli_epi64(even, 31), _mm256_add_epi64(odd, odd), 0xaa);
}

/* Given the intrinsics, GCC reorders the additions or copies the sums, and runs out of registers. */
#if defined(__GNUC__) && defined(__AVXVNNI__)
TOSAC_INLINE vi vi_dot_i16(vi a, vi b, vi c) { __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(c) : "x"(a), "x"(b)); return c; }
TOSAC_INLINE vi vi_dot_u8(vi a, vi b, vi c) { __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(c) : "x"(a), "x"(b)); return c; }
#elif defined(__AVXVNNI__)
TOSAC_INLINE vi vi_dot_i16(vi a, vi b, vi c) { return _mm256_dpwssd_avx_epi32(c, a, b); }
TOSAC_INLINE vi vi_dot_u8(vi a, vi b, vi c) { return _mm256_dpbusd_avx_epi32(c, a, b); }
#else
#define TOSAC_LACKS_DOT_U8
#if defined(__GNUC__)
TOSAC_INLINE vi vi_dot_i16(vi a, vi b, vi c) { __asm__("vpaddd %1, %0, %0" : "+x"(c) : "x"(_mm256_madd_epi16(a, b))); return c; }
#else
TOSAC_INLINE vi vi_dot_i16(vi a, vi b, vi c) { return vi_add(_mm256_madd_epi16(a, b), c); }
#endif
#endif
TOSAC_INLINE vi vi_dot_u8_short(vi a, vi b, vi c) { return vi_dot_i16(_mm256_maddubs_epi16(a, b), vi_splat(0x10001), c); }
TOSAC_INLINE vi vi_short_fma(vi a, vi b, vi c) { return vi_dot_i16(a, vi_and(b, vi_splat(0xffff)), c); }
