/* The integer vectors of Cortex-M55 and M85. Kernels keep floats out of them, so they need no floating-point unit. */
#include <arm_mve.h>

typedef int32x4_t vi;
typedef int32x4_t vm;
typedef float vf __attribute__((vector_size(16)));

TOSAC_INLINE vi vi_splat(int32_t x) { const vi all = {x, x, x, x}; return all; }
TOSAC_INLINE vi vi_load(const void *p) { return (vi)vldrbq_s8((const int8_t *)p); }
TOSAC_INLINE void vi_store(void *p, vi a) { vstrbq_s8((int8_t *)p, (int8x16_t)a); }
TOSAC_INLINE vi vi_load_i8(const int8_t *p) { return vldrbq_s32(p); }
TOSAC_INLINE vi vi_load_u8(const uint8_t *p) { return (vi)vldrbq_u32(p); }
TOSAC_INLINE vi vi_load_i16(const int16_t *p) { return vldrhq_s32(p); }
TOSAC_INLINE vi vi_load_u16(const uint16_t *p) { return (vi)vldrhq_u32(p); }
TOSAC_INLINE void vi_store_u8(void *p, vi a) { vstrbq_s32((int8_t *)p, a); }
TOSAC_INLINE void vi_store_u16(void *p, vi a) { vstrhq_s32((int16_t *)p, a); }

TOSAC_INLINE vi vi_add(vi a, vi b) { return (vi)((uint32x4_t)a + (uint32x4_t)b); }
TOSAC_INLINE vi vi_sub(vi a, vi b) { return (vi)((uint32x4_t)a - (uint32x4_t)b); }
TOSAC_INLINE vi vi_mul(vi a, vi b) { return (vi)((uint32x4_t)a * (uint32x4_t)b); }
TOSAC_INLINE vi vi_min(vi a, vi b) { return vminq_s32(a, b); }
TOSAC_INLINE vi vi_max(vi a, vi b) { return vmaxq_s32(a, b); }
TOSAC_INLINE vi vi_shl(vi a, vi b) { return vshlq_s32(a, b); }
TOSAC_INLINE vi vi_shr(vi a, vi b) { return vshlq_s32(a, -b); }
TOSAC_INLINE vi vi_shr_unsigned(vi a, vi b) { return (vi)vshlq_u32((uint32x4_t)a, -b); }
TOSAC_INLINE vi vi_and(vi a, vi b) { return a & b; }
TOSAC_INLINE vi vi_or(vi a, vi b) { return a | b; }
TOSAC_INLINE vi vi_xor(vi a, vi b) { return a ^ b; }
TOSAC_INLINE vi vi_mul_high(vi a, vi b) { return vmulhq_s32(a, b); }
TOSAC_INLINE vi vi_mul_q31(vi a, vi b) { return vqrdmulhq_s32(a, b); }
TOSAC_INLINE vi vi_short_fma(vi a, vi b, vi c) { return vi_add(vi_mul(a, b), c); }
TOSAC_INLINE vm vi_eq(vi a, vi b) { return a == b; }
TOSAC_INLINE vm vi_lt(vi a, vi b) { return a < b; }
TOSAC_INLINE vi vi_select(vm m, vi a, vi b) { return (m & a) | (~m & b); }

TOSAC_INLINE vm vm_splat(int x) { return vi_splat(-x); }
TOSAC_INLINE vm vm_first(ptrdiff_t count) { const vi lanes = {0, 1, 2, 3}; return lanes < vi_splat((int32_t)count); }
TOSAC_INLINE vm vm_and(vm a, vm b) { return a & b; }
TOSAC_INLINE vm vm_or(vm a, vm b) { return a | b; }
TOSAC_INLINE vm vm_xor(vm a, vm b) { return a ^ b; }

/* Each narrowing leaves its results in the low half of their lanes. */
TOSAC_INLINE void vi_store_saturated_i8(void *p, vi a) {
    const int16x8_t halves = vqmovnbq_s32((int16x8_t)a, a);
    vi_store_u8(p, (vi)vqmovnbq_s16((int8x16_t)halves, halves));
}
TOSAC_INLINE void vi_store_saturated_u8(void *p, vi a) {
    const int16x8_t halves = vqmovnbq_s32((int16x8_t)a, a);
    vi_store_u8(p, (vi)vqmovunbq_s16((uint8x16_t)halves, halves));
}
TOSAC_INLINE vi vi_gather(const void *p, vi a) { return vldrwq_gather_shifted_offset_s32((const int32_t *)p, (uint32x4_t)a); }
TOSAC_INLINE vi vi_lookup_byte(const void *p, vi a) { return (vi)vldrbq_gather_offset_u32((const uint8_t *)p, (uint32x4_t)(a & 255)); }

#define TOSAC_HAS_SUMS_OF_DOTS
TOSAC_INLINE vi vi_join(int32_t a, int32_t b, int32_t c, int32_t d) { const vi all = {a, b, c, d}; return all; }
TOSAC_INLINE int32_t i32_add_dots(vi a, vi b, int32_t sum) { return vmladavaq_s8(sum, (int8x16_t)a, (int8x16_t)b); }

/* What the functions that are derived from these name, and no kernel calls. */
#define TOSAC_HAS_NARROW_FLOATS
#define TOSAC_HAS_DOT_F16
TOSAC_INLINE vf vf_from_bits(vi a) { return (vf)a; }
TOSAC_INLINE vi vi_from_bits(vf a) { return (vi)a; }
TOSAC_INLINE void vf_store(float *p, vf a) { vi_store(p, (vi)a); }
TOSAC_INLINE vm vf_ne(vf a, vf b) { return (vm)(a != b); }
TOSAC_INLINE vf vf_min(vf a, vf b) { return (vf)vi_select((vm)(a < b), (vi)a, (vi)b); }
TOSAC_INLINE vf vf_max(vf a, vf b) { return (vf)vi_select((vm)(b < a), (vi)a, (vi)b); }
