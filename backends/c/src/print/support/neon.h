typedef float32x4_t vf;
typedef int32x4_t vi;
typedef int32x4_t vm;

TOSAC_INLINE vi vi_splat(int32_t x) { return vdupq_n_s32(x); }
TOSAC_INLINE vi vi_load(const void *p) { return vreinterpretq_s32_u8(vld1q_u8((const uint8_t *)p)); }
TOSAC_INLINE void vi_store(void *p, vi a) { vst1q_u8((uint8_t *)p, vreinterpretq_u8_s32(a)); }

#define TOSAC_HAS_LANES
#define vf_lane vgetq_lane_f32
#define vi_lane vgetq_lane_s32
#if defined(__ARM_FEATURE_DOTPROD) && defined(TOSAC_NEON_64)
#define vi_dot_i8_lane(a, lane, b, c) vdotq_laneq_s32(c, vreinterpretq_s8_s32(b), vreinterpretq_s8_s32(a), lane)
#endif

TOSAC_INLINE vm vm_from(uint32x4_t a) { return vreinterpretq_s32_u32(a); }
TOSAC_INLINE vm vm_splat(int x) { return vi_splat(-x); }
TOSAC_INLINE vm vm_first(ptrdiff_t count) {
    const int32_t lanes[4] = {0, 1, 2, 3};
    return vm_from(vcltq_s32(vi_load(lanes), vi_splat((int32_t)tosac_min(tosac_max(count, 0), 4))));
}
TOSAC_INLINE vm vm_and(vm a, vm b) { return vandq_s32(a, b); }
TOSAC_INLINE vm vm_or(vm a, vm b) { return vorrq_s32(a, b); }
TOSAC_INLINE vm vm_xor(vm a, vm b) { return veorq_s32(a, b); }

TOSAC_INLINE vf vf_from_bits(vi a) { return vreinterpretq_f32_s32(a); }
TOSAC_INLINE vi vi_from_bits(vf a) { return vreinterpretq_s32_f32(a); }
TOSAC_INLINE vf vf_from_vi(vi a) { return vcvtq_f32_s32(a); }
TOSAC_INLINE vi vi_from_vf(vf a) { return vcvtq_s32_f32(a); }

#if defined(TOSAC_NEON_64)
#define TOSAC_ON_HALVES(op) v##op##q_f64
typedef float64x2_t vh;
TOSAC_INLINE vh vh_splat(double x) { return vdupq_n_f64(x); }
TOSAC_INLINE vh vh_load(const double *p) { return vld1q_f64(p); }
TOSAC_INLINE void vh_store(double *p, vh a) { vst1q_f64(p, a); }
TOSAC_INLINE vh vh_fma(vh a, vh b, vh c) { return vfmaq_f64(c, a, b); }
#endif

TOSAC_INLINE vf vf_splat(float x) {
    vf all = vdupq_n_f32(x);
#if defined(TOSAC_NEON_64) && defined(__GNUC__) && !defined(__clang__)
    /* GCC would fetch a constant that it can see at each use, in two instructions. */
    if (__builtin_constant_p(x) && x != 0) __asm__("" : "+w"(all));
#endif
    return all;
}
TOSAC_INLINE vf vf_load(const float *p) { return vld1q_f32(p); }
TOSAC_INLINE void vf_store(float *p, vf a) { vst1q_f32(p, a); }
static inline vf vf_load_masked(const float *p, ptrdiff_t at, vm m) {
    int32_t on[4];
    float lanes[4];
    vi_store(on, m);
    TOSAC_EACH_LANE lanes[lane] = on[lane] ? p[at + lane] : 0.0f;
    return vf_load(lanes);
}
static inline void vf_store_masked(float *p, ptrdiff_t at, vm m, vf a) {
    int32_t on[4];
    float lanes[4];
    vi_store(on, m);
    vf_store(lanes, a);
    TOSAC_EACH_LANE if (on[lane]) p[at + lane] = lanes[lane];
}
TOSAC_INLINE vm vf_eq(vf a, vf b) { return vm_from(vceqq_f32(a, b)); }
TOSAC_INLINE vm vf_ne(vf a, vf b) { return vmvnq_s32(vf_eq(a, b)); }
TOSAC_INLINE vm vf_lt(vf a, vf b) { return vm_from(vcltq_f32(a, b)); }
TOSAC_INLINE vm vf_le(vf a, vf b) { return vm_from(vcleq_f32(a, b)); }
TOSAC_INLINE vf vf_select(vm m, vf a, vf b) { return vbslq_f32(vreinterpretq_u32_s32(m), a, b); }
TOSAC_INLINE vf vf_add(vf a, vf b) { return vaddq_f32(a, b); }
TOSAC_INLINE vf vf_sub(vf a, vf b) { return vsubq_f32(a, b); }
TOSAC_INLINE vf vf_mul(vf a, vf b) { return vmulq_f32(a, b); }
TOSAC_INLINE vf vf_div(vf a, vf b) { return vdivq_f32(a, b); }
/* NEON's own minimum and maximum treat NaN in another way. */
TOSAC_INLINE vf vf_min(vf a, vf b) { return vf_select(vf_lt(a, b), a, b); }
TOSAC_INLINE vf vf_max(vf a, vf b) { return vf_select(vf_lt(b, a), a, b); }
#define TOSAC_HAS_EXTREMES
TOSAC_INLINE vf vf_min_or_nan(vf a, vf b) { return vminq_f32(a, b); }
TOSAC_INLINE vf vf_max_or_nan(vf a, vf b) { return vmaxq_f32(a, b); }
TOSAC_INLINE vf vf_min_number(vf a, vf b) { return vminnmq_f32(a, b); }
TOSAC_INLINE vf vf_max_number(vf a, vf b) { return vmaxnmq_f32(a, b); }
TOSAC_INLINE vf vf_fma(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }
TOSAC_INLINE vf vf_sqrt(vf a) { return vsqrtq_f32(a); }
TOSAC_INLINE vf vf_neg(vf a) { return vnegq_f32(a); }
TOSAC_INLINE vf vf_abs(vf a) { return vabsq_f32(a); }
TOSAC_INLINE vf vf_floor(vf a) { return vrndmq_f32(a); }
TOSAC_INLINE vf vf_ceil(vf a) { return vrndpq_f32(a); }
TOSAC_INLINE vf vf_round_even(vf a) { return vrndnq_f32(a); }
TOSAC_INLINE float vf_sum(vf a) { return vaddvq_f32(a); }

/* GCC takes a signed addition or multiplication not to overflow. */
TOSAC_INLINE uint32x4_t vi_unsigned(vi a) { return vreinterpretq_u32_s32(a); }
TOSAC_INLINE vi vi_add(vi a, vi b) { return vm_from(vaddq_u32(vi_unsigned(a), vi_unsigned(b))); }
TOSAC_INLINE vi vi_sub(vi a, vi b) { return vm_from(vsubq_u32(vi_unsigned(a), vi_unsigned(b))); }
TOSAC_INLINE vi vi_mul(vi a, vi b) { return vm_from(vmulq_u32(vi_unsigned(a), vi_unsigned(b))); }
TOSAC_INLINE vi vi_min(vi a, vi b) { return vminq_s32(a, b); }
TOSAC_INLINE vi vi_max(vi a, vi b) { return vmaxq_s32(a, b); }
TOSAC_INLINE vi vi_shl(vi a, vi b) { return vshlq_s32(a, b); }
TOSAC_INLINE vi vi_shr(vi a, vi b) { return vshlq_s32(a, vnegq_s32(b)); }
TOSAC_INLINE vi vi_shr_unsigned(vi a, vi b) { return vm_from(vshlq_u32(vi_unsigned(a), vnegq_s32(b))); }
TOSAC_INLINE vi vi_and(vi a, vi b) { return vandq_s32(a, b); }
TOSAC_INLINE vi vi_or(vi a, vi b) { return vorrq_s32(a, b); }
TOSAC_INLINE vi vi_xor(vi a, vi b) { return veorq_s32(a, b); }
TOSAC_INLINE vm vi_eq(vi a, vi b) { return vm_from(vceqq_s32(a, b)); }
TOSAC_INLINE vm vi_lt(vi a, vi b) { return vm_from(vcltq_s32(a, b)); }
TOSAC_INLINE vi vi_select(vm m, vi a, vi b) { return vbslq_s32(vi_unsigned(m), a, b); }

#define TOSAC_HAS_SHUFFLES
TOSAC_INLINE vi vi_permute(vi a, vi lanes) {
    const vi bytes = vi_add(vi_mul(lanes, vi_splat(0x04040404)), vi_splat(0x03020100));
    return vreinterpretq_s32_u8(vqtbl1q_u8(vreinterpretq_u8_s32(a), vreinterpretq_u8_s32(bytes)));
}
TOSAC_INLINE void vi_transpose(void *square) {
    int32_t *const rows = (int32_t *)square;
    const int32x4x2_t even = vzipq_s32(vi_load(rows), vi_load(rows + 8)), odd = vzipq_s32(vi_load(rows + 4), vi_load(rows + 12));
    vi_store(rows, vzip1q_s32(even.val[0], odd.val[0]));
    vi_store(rows + 4, vzip2q_s32(even.val[0], odd.val[0]));
    vi_store(rows + 8, vzip1q_s32(even.val[1], odd.val[1]));
    vi_store(rows + 12, vzip2q_s32(even.val[1], odd.val[1]));
}

TOSAC_INLINE vi vi_load_i8(const int8_t *p) { return vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8((uint32_t)i32_load(p))))); }
TOSAC_INLINE vi vi_load_u8(const uint8_t *p) { return vm_from(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8((uint32_t)i32_load(p)))))); }
TOSAC_INLINE vi vi_load_i16(const int16_t *p) { return vmovl_s16(vld1_s16(p)); }
TOSAC_INLINE vi vi_load_u16(const uint16_t *p) { return vm_from(vmovl_u16(vld1_u16(p))); }
TOSAC_INLINE vi vi_load_pairs(const int8_t *p) { return vreinterpretq_s32_s16(vmovl_s8(vld1_s8(p))); }
TOSAC_INLINE void vi_store_four_bytes(void *p, int8x8_t bytes) {
    const int32_t word = vget_lane_s32(vreinterpret_s32_s8(bytes), 0);
    memcpy(p, &word, sizeof word);
}
TOSAC_INLINE int16x8_t vi_padded(int16x4_t halves) { return vcombine_s16(halves, vdup_n_s16(0)); }
TOSAC_INLINE void vi_store_u8(void *p, vi a) { vi_store_four_bytes(p, vmovn_s16(vi_padded(vmovn_s32(a)))); }
TOSAC_INLINE void vi_store_saturated_i8(void *p, vi a) { vi_store_four_bytes(p, vqmovn_s16(vi_padded(vqmovn_s32(a)))); }
TOSAC_INLINE void vi_store_saturated_u8(void *p, vi a) { vi_store_four_bytes(p, vreinterpret_s8_u8(vqmovun_s16(vi_padded(vqmovn_s32(a))))); }
TOSAC_INLINE void vi_store_u16(void *p, vi a) { vst1_s16((int16_t *)p, vmovn_s32(a)); }

#define TOSAC_HAS_ZIPS
#define TOSAC_ZIP(name, type) \
    TOSAC_INLINE vi vi_zip_low_##name(vi a, vi b) { \
        return vreinterpretq_s32_##type(vzip1q_##type(vreinterpretq_##type##_s32(a), vreinterpretq_##type##_s32(b))); \
    } \
    TOSAC_INLINE vi vi_zip_high_##name(vi a, vi b) { \
        return vreinterpretq_s32_##type(vzip2q_##type(vreinterpretq_##type##_s32(a), vreinterpretq_##type##_s32(b))); \
    }
TOSAC_ZIP(1, s8)
TOSAC_ZIP(2, s16)
TOSAC_ZIP(8, s64)
TOSAC_INLINE vi vi_load_half(const void *p) { return vreinterpretq_s32_s8(vcombine_s8(vld1_s8((const int8_t *)p), vdup_n_s8(0))); }
TOSAC_INLINE int16x8_t vi_saturated_halves(vi a, vi b) { return vcombine_s16(vqmovn_s32(a), vqmovn_s32(b)); }
TOSAC_INLINE void vi_store_saturated_i8_pair(void *p, vi a, vi b) { vst1_s8((int8_t *)p, vqmovn_s16(vi_saturated_halves(a, b))); }
TOSAC_INLINE void vi_store_saturated_u8_pair(void *p, vi a, vi b) { vst1_u8((uint8_t *)p, vqmovun_s16(vi_saturated_halves(a, b))); }
TOSAC_INLINE void vi_store_u8_pair(void *p, vi a, vi b) {
    vst1_s8((int8_t *)p, vmovn_s16(vuzp1q_s16(vreinterpretq_s16_s32(a), vreinterpretq_s16_s32(b))));
}

TOSAC_INLINE vi vi_gather(const void *p, vi a) {
    int32_t lanes[4];
    vi_store(lanes, a);
    TOSAC_EACH_LANE lanes[lane] = i32_load((const int32_t *)p + lanes[lane]);
    return vi_load(lanes);
}
TOSAC_INLINE vi vi_lookup_byte(const void *p, vi a) {
    int32_t lanes[4];
    vi_store(lanes, a);
    TOSAC_EACH_LANE lanes[lane] = ((const uint8_t *)p)[lanes[lane] & 255];
    return vi_load(lanes);
}
TOSAC_INLINE vf vf_from_f16(vi a) { return tosac_widen_f16(vmovn_s32(a)); }
TOSAC_INLINE vi vi_f16_from_vf(vf a) { return vm_from(vmovl_u16(tosac_narrow_f16(a))); }
TOSAC_INLINE vi vi_nearest(vf a) { return vcvtnq_s32_f32(a); }

TOSAC_INLINE vi vi_mul_high(vi a, vi b) {
    return vuzp2q_s32(vreinterpretq_s32_s64(vmull_s32(vget_low_s32(a), vget_low_s32(b))), vreinterpretq_s32_s64(vmull_high_s32(a, b)));
}
TOSAC_INLINE vi vi_mul_q31(vi a, vi b) { return vqrdmulhq_s32(a, b); }
TOSAC_INLINE vi vi_short_fma(vi a, vi b, vi c) { return vmlal_s16(c, vmovn_s32(a), vmovn_s32(b)); }
TOSAC_INLINE vi vi_dot_i16(vi a, vi b, vi c) {
    const int16x8_t x = vreinterpretq_s16_s32(a), y = vreinterpretq_s16_s32(b);
    return vi_add(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)), c);
}
TOSAC_INLINE vi vi_dot_i8_short(vi a, vi b, vi c) {
    const int8x16_t x = vreinterpretq_s8_s32(a), y = vreinterpretq_s8_s32(b);
    return vpadalq_s16(c, vpaddq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(y)), vmull_high_s8(x, y)));
}
TOSAC_INLINE vi vi_dot_i8(vi a, vi b, vi c) {
    const int8x16_t x = vreinterpretq_s8_s32(a), y = vreinterpretq_s8_s32(b);
#if defined(__ARM_FEATURE_DOTPROD) && defined(TOSAC_NEON_64)
    return vdotq_s32(c, x, y);
#else
    return vi_add(vpaddq_s32(vpaddlq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(y))), vpaddlq_s16(vmull_high_s8(x, y))), c);
#endif
}
#if defined(__ARM_FEATURE_MATMUL_INT8) && defined(TOSAC_NEON_64)
#define TOSAC_HAS_SQUARES
TOSAC_INLINE vi vi_dot_i8_square(vi a, vi b, vi c) { return vmmlaq_s32(c, vreinterpretq_s8_s32(a), vreinterpretq_s8_s32(b)); }
#endif
#if defined(__ARM_FEATURE_FP16_VECTOR_ARITHMETIC) && defined(TOSAC_NEON_64)
#define TOSAC_HAS_DOT_F16
TOSAC_INLINE vi vi_dot_f16(vi a, vi b, vi c) {
#if defined(__GNUC__) && !defined(__clang__)
    /* GCC would keep each sum twice, once in each type, and run out of registers. */
    __asm__("fmla %0.8h, %1.8h, %2.8h" : "+w"(c) : "w"(a), "w"(b));
    return c;
#else
    return vreinterpretq_s32_f16(vfmaq_f16(vreinterpretq_f16_s32(c), vreinterpretq_f16_s32(a), vreinterpretq_f16_s32(b)));
#endif
}
#endif
