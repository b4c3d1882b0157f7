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
