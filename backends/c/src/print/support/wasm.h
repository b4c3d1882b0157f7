#include <wasm_simd128.h>

/* There is no such instruction, but Clang would still work out the address. */
#undef TOSAC_PREFETCH
#define TOSAC_PREFETCH(array, offset) ((void)(array), (void)(offset))

typedef v128_t vf;
typedef v128_t vi;
typedef v128_t vm;
typedef uint32_t vu __attribute__((vector_size(16)));

TOSAC_INLINE vi vi_splat(int32_t x) { return wasm_i32x4_splat(x); }
TOSAC_INLINE vi vi_load(const void *p) { return wasm_v128_load(p); }
TOSAC_INLINE void vi_store(void *p, vi a) { wasm_v128_store(p, a); }

#if defined(__wasm_relaxed_simd__)
TOSAC_INLINE vi vi_select(vm m, vi a, vi b) { return __builtin_wasm_relaxed_laneselect_i32x4(a, b, m); }
TOSAC_INLINE vi vi_from_vf(vf a) { return __builtin_wasm_relaxed_trunc_s_i32x4_f32x4((__f32x4)a); }
TOSAC_INLINE vf vf_fma(vf a, vf b, vf c) { return (vf)__builtin_wasm_relaxed_madd_f32x4((__f32x4)a, (__f32x4)b, (__f32x4)c); }
#else
TOSAC_INLINE vi vi_select(vm m, vi a, vi b) { return wasm_v128_bitselect(a, b, m); }
TOSAC_INLINE vi vi_from_vf(vf a) { return wasm_i32x4_trunc_sat_f32x4(a); }
TOSAC_INLINE vf vf_fma(vf a, vf b, vf c) { return wasm_f32x4_add(wasm_f32x4_mul(a, b), c); }
#endif

TOSAC_INLINE vm vm_splat(int x) { return vi_splat(-x); }
TOSAC_INLINE vm vm_first(ptrdiff_t count) { return wasm_i32x4_lt(wasm_i32x4_const(0, 1, 2, 3), vi_splat(count)); }
TOSAC_INLINE vm vm_and(vm a, vm b) { return wasm_v128_and(a, b); }
TOSAC_INLINE vm vm_or(vm a, vm b) { return wasm_v128_or(a, b); }
TOSAC_INLINE vm vm_xor(vm a, vm b) { return wasm_v128_xor(a, b); }

TOSAC_INLINE vf vf_from_bits(vi a) { return a; }
TOSAC_INLINE vi vi_from_bits(vf a) { return a; }
TOSAC_INLINE vf vf_from_vi(vi a) { return wasm_f32x4_convert_i32x4(a); }

#define TOSAC_ON_HALVES(op) wasm_f64x2_##op
typedef v128_t vh;
TOSAC_INLINE vh vh_splat(double x) { return wasm_f64x2_splat(x); }
TOSAC_INLINE vh vh_load(const double *p) { return vi_load(p); }
TOSAC_INLINE void vh_store(double *p, vh a) { vi_store(p, a); }
TOSAC_INLINE vh vh_fma(vh a, vh b, vh c) { return wasm_f64x2_add(wasm_f64x2_mul(a, b), c); }

TOSAC_INLINE vf vf_splat(float x) { return wasm_f32x4_splat(x); }
TOSAC_INLINE vf vf_load(const float *p) { return vi_load(p); }
TOSAC_INLINE void vf_store(float *p, vf a) { vi_store(p, a); }
TOSAC_INLINE vf vf_load_masked(const float *p, ptrdiff_t at, vm m) {
    const int on = wasm_i32x4_bitmask(m);
    if (on == 15) return vf_load(p + at);
    return wasm_f32x4_make(on & 1 ? p[at] : 0, on & 2 ? p[at + 1] : 0, on & 4 ? p[at + 2] : 0, on & 8 ? p[at + 3] : 0);
}
TOSAC_INLINE void vf_store_masked(float *p, ptrdiff_t at, vm m, vf a) {
    const int on = wasm_i32x4_bitmask(m);
    if (on == 15) vf_store(p + at, a);
    else TOSAC_EACH_LANE if (on >> lane & 1) p[at + lane] = ((__f32x4)a)[lane];
}
TOSAC_INLINE vm vf_eq(vf a, vf b) { return wasm_f32x4_eq(a, b); }
TOSAC_INLINE vm vf_ne(vf a, vf b) { return wasm_f32x4_ne(a, b); }
TOSAC_INLINE vm vf_lt(vf a, vf b) { return wasm_f32x4_lt(a, b); }
TOSAC_INLINE vm vf_le(vf a, vf b) { return wasm_f32x4_le(a, b); }
TOSAC_INLINE vf vf_select(vm m, vf a, vf b) { return vi_select(m, a, b); }
TOSAC_INLINE vf vf_add(vf a, vf b) { return wasm_f32x4_add(a, b); }
TOSAC_INLINE vf vf_sub(vf a, vf b) { return wasm_f32x4_sub(a, b); }
TOSAC_INLINE vf vf_mul(vf a, vf b) { return wasm_f32x4_mul(a, b); }
TOSAC_INLINE vf vf_div(vf a, vf b) { return wasm_f32x4_div(a, b); }
TOSAC_INLINE vf vf_min(vf a, vf b) { return wasm_f32x4_pmin(b, a); }
TOSAC_INLINE vf vf_max(vf a, vf b) { return wasm_f32x4_pmax(b, a); }
TOSAC_INLINE vf vf_sqrt(vf a) { return wasm_f32x4_sqrt(a); }
TOSAC_INLINE vf vf_neg(vf a) { return wasm_f32x4_neg(a); }
TOSAC_INLINE vf vf_abs(vf a) { return wasm_f32x4_abs(a); }
TOSAC_INLINE vf vf_floor(vf a) { return wasm_f32x4_floor(a); }
TOSAC_INLINE vf vf_ceil(vf a) { return wasm_f32x4_ceil(a); }
TOSAC_INLINE vf vf_round_even(vf a) { return wasm_f32x4_nearest(a); }
TOSAC_INLINE float vf_sum(vf a) {
    const vf two = vf_add(a, wasm_i32x4_shuffle(a, a, 2, 3, 0, 1));
    return wasm_f32x4_extract_lane(two, 0) + wasm_f32x4_extract_lane(two, 1);
}

TOSAC_INLINE vi vi_add(vi a, vi b) { return wasm_i32x4_add(a, b); }
TOSAC_INLINE vi vi_sub(vi a, vi b) { return wasm_i32x4_sub(a, b); }
TOSAC_INLINE vi vi_mul(vi a, vi b) { return wasm_i32x4_mul(a, b); }
TOSAC_INLINE vi vi_min(vi a, vi b) { return wasm_i32x4_min(a, b); }
TOSAC_INLINE vi vi_max(vi a, vi b) { return wasm_i32x4_max(a, b); }
TOSAC_INLINE vi vi_and(vi a, vi b) { return wasm_v128_and(a, b); }
TOSAC_INLINE vi vi_or(vi a, vi b) { return wasm_v128_or(a, b); }
TOSAC_INLINE vi vi_xor(vi a, vi b) { return wasm_v128_xor(a, b); }
/* One instruction if all lanes have the same count, and else one for each. */
TOSAC_INLINE vi vi_shl(vi a, vi b) { return (vi)((vu)a << (vu)(b & 31)); }
TOSAC_INLINE vi vi_shr(vi a, vi b) { return a >> (b & 31); }
TOSAC_INLINE vi vi_shr_unsigned(vi a, vi b) { return (vi)((vu)a >> (vu)(b & 31)); }
TOSAC_INLINE vm vi_eq(vi a, vi b) { return wasm_i32x4_eq(a, b); }
TOSAC_INLINE vm vi_lt(vi a, vi b) { return wasm_i32x4_lt(a, b); }

#define TOSAC_HAS_SHUFFLES
TOSAC_INLINE vi vi_permute(vi a, vi lanes) {
    return wasm_i8x16_swizzle(a, vi_add(vi_mul(vi_and(lanes, vi_splat(3)), vi_splat(0x04040404)), vi_splat(0x03020100)));
}
TOSAC_INLINE void vi_transpose(void *square) {
    int32_t *const rows = (int32_t *)square;
    const vi a = vi_load(rows), b = vi_load(rows + 4), c = vi_load(rows + 8), d = vi_load(rows + 12);
    const vi low[2] = {wasm_i32x4_shuffle(a, b, 0, 4, 1, 5), wasm_i32x4_shuffle(c, d, 0, 4, 1, 5)};
    const vi high[2] = {wasm_i32x4_shuffle(a, b, 2, 6, 3, 7), wasm_i32x4_shuffle(c, d, 2, 6, 3, 7)};
    vi_store(rows, wasm_i64x2_shuffle(low[0], low[1], 0, 2));
    vi_store(rows + 4, wasm_i64x2_shuffle(low[0], low[1], 1, 3));
    vi_store(rows + 8, wasm_i64x2_shuffle(high[0], high[1], 0, 2));
    vi_store(rows + 12, wasm_i64x2_shuffle(high[0], high[1], 1, 3));
}

TOSAC_INLINE vi vi_load_i8(const int8_t *p) { return wasm_i32x4_extend_low_i16x8(wasm_i16x8_extend_low_i8x16(wasm_v128_load32_zero(p))); }
TOSAC_INLINE vi vi_load_u8(const uint8_t *p) { return wasm_u32x4_extend_low_u16x8(wasm_u16x8_extend_low_u8x16(wasm_v128_load32_zero(p))); }
TOSAC_INLINE vi vi_load_i16(const int16_t *p) { return wasm_i32x4_load16x4(p); }
TOSAC_INLINE vi vi_load_u16(const uint16_t *p) { return wasm_u32x4_load16x4(p); }
TOSAC_INLINE vi vi_load_pairs(const int8_t *p) { return wasm_i16x8_load8x8(p); }
TOSAC_INLINE vi vi_saturated_halves(vi a) { return wasm_i16x8_narrow_i32x4(a, a); }
TOSAC_INLINE void vi_store_saturated_i8(void *p, vi a) {
    wasm_v128_store32_lane(p, wasm_i8x16_narrow_i16x8(vi_saturated_halves(a), vi_saturated_halves(a)), 0);
}
TOSAC_INLINE void vi_store_saturated_u8(void *p, vi a) {
    wasm_v128_store32_lane(p, wasm_u8x16_narrow_i16x8(vi_saturated_halves(a), vi_saturated_halves(a)), 0);
}
TOSAC_INLINE void vi_store_u8(void *p, vi a) { vi_store_saturated_u8(p, vi_and(a, vi_splat(0xff))); }
TOSAC_INLINE void vi_store_u16(void *p, vi a) {
    const vi low = vi_and(a, vi_splat(0xffff));
    wasm_v128_store64_lane(p, wasm_u16x8_narrow_i32x4(low, low), 0);
}

#define TOSAC_HAS_ZIPS
TOSAC_INLINE vi vi_zip_low_1(vi a, vi b) { return wasm_i8x16_shuffle(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23); }
TOSAC_INLINE vi vi_zip_low_2(vi a, vi b) { return wasm_i16x8_shuffle(a, b, 0, 8, 1, 9, 2, 10, 3, 11); }
TOSAC_INLINE vi vi_zip_high_2(vi a, vi b) { return wasm_i16x8_shuffle(a, b, 4, 12, 5, 13, 6, 14, 7, 15); }
TOSAC_INLINE vi vi_load_half(const void *p) { return wasm_v128_load64_zero(p); }
TOSAC_INLINE void vi_store_saturated_i8_pair(void *p, vi a, vi b) {
    const vi halves = wasm_i16x8_narrow_i32x4(a, b);
    wasm_v128_store64_lane(p, wasm_i8x16_narrow_i16x8(halves, halves), 0);
}
TOSAC_INLINE void vi_store_saturated_u8_pair(void *p, vi a, vi b) {
    const vi halves = wasm_i16x8_narrow_i32x4(a, b);
    wasm_v128_store64_lane(p, wasm_u8x16_narrow_i16x8(halves, halves), 0);
}
TOSAC_INLINE void vi_store_u8_pair(void *p, vi a, vi b) {
    vi_store_saturated_u8_pair(p, vi_and(a, vi_splat(0xff)), vi_and(b, vi_splat(0xff)));
}

TOSAC_INLINE vi vi_gather(const void *p, vi a) {
    const int32_t *const words = (const int32_t *)p;
    return wasm_i32x4_make(i32_load(words + a[0]), i32_load(words + a[1]), i32_load(words + a[2]), i32_load(words + a[3]));
}
TOSAC_INLINE vi vi_lookup_byte(const void *p, vi a) {
    const uint8_t *const bytes = (const uint8_t *)p;
    return wasm_i32x4_make(bytes[a[0] & 255], bytes[a[1] & 255], bytes[a[2] & 255], bytes[a[3] & 255]);
}
TOSAC_INLINE vf vf_from_f16(vi a) {
    const vi magnitude = vi_and(a, vi_splat(0x7fff)), sign = wasm_i32x4_shl(vi_xor(a, magnitude), 16);
    const vi bias = vi_select(vi_lt(magnitude, vi_splat(0x7c00)), vi_splat(0x38000000), vi_splat(0x70000000));
    const vf normal = vi_add(wasm_i32x4_shl(magnitude, 13), bias), tiny = vf_mul(vf_from_vi(magnitude), vf_splat(0x1p-24f));
    return vi_or(sign, vi_select(vi_lt(magnitude, vi_splat(0x400)), tiny, normal));
}
TOSAC_INLINE vi vi_f16_from_vf(vf a) {
    vi halves = a;
    TOSAC_EACH_LANE halves[lane] = f16_from_f32(((__f32x4)a)[lane]);
    return halves;
}
TOSAC_INLINE vi vi_nearest(vf a) { return vi_from_vf(vf_round_even(a)); }

/* Clang would widen a factor outside its loop, and then multiply all 64 bits, which takes an engine eight instructions. */
TOSAC_INLINE vi vi_unknown(vi a) { const volatile vi copy = a; return copy; }
TOSAC_INLINE vi vi_mul_high(vi a, vi factor) {
    const vi b = vi_unknown(factor);
    return wasm_i32x4_shuffle(wasm_i64x2_extmul_low_i32x4(a, b), wasm_i64x2_extmul_high_i32x4(a, b), 1, 3, 5, 7);
}
TOSAC_INLINE vi vi_doubled_q31(vi products) { return wasm_i64x2_shl(wasm_i64x2_add(products, wasm_i64x2_splat(1 << 30)), 1); }
TOSAC_INLINE vi vi_mul_q31(vi a, vi factor) {
    const vi b = vi_unknown(factor);
    const vi low = vi_doubled_q31(wasm_i64x2_extmul_low_i32x4(a, b)), high = vi_doubled_q31(wasm_i64x2_extmul_high_i32x4(a, b));
    return wasm_i32x4_shuffle(low, high, 1, 3, 5, 7);
}
TOSAC_INLINE vi vi_dot_i16(vi a, vi b, vi c) { return vi_add(wasm_i32x4_dot_i16x8(a, b), c); }
/* Only a variant whose engine has been found to take all 8 bits, with this sign, calls one of these. */
#if defined(__wasm_relaxed_simd__)
TOSAC_INLINE vi vi_dot_u8(vi a, vi b, vi c) { return __builtin_wasm_relaxed_dot_i8x16_i7x16_add_s_i32x4((__i8x16)b, (__i8x16)a, c); }
#else
TOSAC_INLINE vi vi_dot_u8(vi a, vi b, vi c) { (void)a, (void)b, (void)c, __builtin_trap(); }
#endif
#define vi_dot_i8_short vi_dot_u8
TOSAC_INLINE vi vi_short_fma(vi a, vi b, vi c) { return vi_dot_i16(a, vi_and(b, vi_splat(0xffff)), c); }
