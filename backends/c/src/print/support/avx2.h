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
