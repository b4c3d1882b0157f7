#include <arm_neon.h>

#if !defined(__arm__)
#define TOSAC_NEON_64
#define tosac_widen_f16(bits) vcvt_f32_f16(vreinterpret_f16_s16(bits))
#define tosac_narrow_f16(a) vreinterpret_u16_f16(vcvt_f16_f32(a))
#else
/* What only AArch64 has, on 32-bit Arm. Its vectors take a denormal float for 0. */
#define TOSAC_NEON_32

/* GCC has no type for float16 without another option. */
TOSAC_INLINE float32x4_t tosac_widen_f16(int16x4_t bits) { float32x4_t a; __asm__("vcvt.f32.f16 %q0, %P1" : "=w"(a) : "w"(bits)); return a; }
TOSAC_INLINE uint16x4_t tosac_narrow_f16(float32x4_t a) { uint16x4_t bits; __asm__("vcvt.f16.f32 %P0, %q1" : "=w"(bits) : "w"(a)); return bits; }

TOSAC_INLINE float32x4_t tosac_roots(float32x4_t a) { TOSAC_EACH_LANE a[lane] = sqrtf(a[lane]); return a; }
TOSAC_INLINE float32x4_t tosac_round(float32x4_t a) {
    const float32x4_t whole = vdupq_n_f32(0x1p23f), size = vabsq_f32(a);
    const uint32x4_t changes = vshrq_n_u32(vcltq_f32(size, whole), 1);
    return vbslq_f32(changes, vsubq_f32(vaddq_f32(size, whole), whole), a);
}
TOSAC_INLINE float32x4_t tosac_floor(float32x4_t a) {
    const float32x4_t nearest = tosac_round(a);
    return vbslq_f32(vcltq_f32(a, nearest), vsubq_f32(nearest, vdupq_n_f32(1)), nearest);
}
TOSAC_INLINE uint8x16_t tosac_pick(uint8x16_t table, uint8x16_t at) {
    const uint8x8x2_t halves = {{vget_low_u8(table), vget_high_u8(table)}};
    return vcombine_u8(vtbl2_u8(halves, vget_low_u8(at)), vtbl2_u8(halves, vget_high_u8(at)));
}
#define TOSAC_PAIRS(type, a, b) \
    vcombine_##type(vpadd_##type(vget_low_##type(a), vget_high_##type(a)), vpadd_##type(vget_low_##type(b), vget_high_##type(b)))

#define vdivq_f32(a, b) ((a) / (b))
#define vsqrtq_f32 tosac_roots
#define vrndnq_f32 tosac_round
#define vrndmq_f32 tosac_floor
#define vrndpq_f32(a) vnegq_f32(tosac_floor(vnegq_f32(a)))
#define vcvtnq_s32_f32(a) vcvtq_s32_f32(tosac_round(a))
#define vminnmq_f32 vf_min
#define vmaxnmq_f32 vf_max
#define vaddvq_f32(a) ((a[0] + a[1]) + (a[2] + a[3]))
#define vqtbl1q_u8 tosac_pick
#define vpaddq_s16(a, b) TOSAC_PAIRS(s16, a, b)
#define vpaddq_s32(a, b) TOSAC_PAIRS(s32, a, b)
#define vmull_high_s8(a, b) vmull_s8(vget_high_s8(a), vget_high_s8(b))
#define vmull_high_s16(a, b) vmull_s16(vget_high_s16(a), vget_high_s16(b))
#define vmull_high_s32(a, b) vmull_s32(vget_high_s32(a), vget_high_s32(b))
#define vuzp1q_s16(a, b) vuzpq_s16(a, b).val[0]
#define vuzp2q_s32(a, b) vuzpq_s32(a, b).val[1]
#define vzip1q_s8(a, b) vzipq_s8(a, b).val[0]
#define vzip2q_s8(a, b) vzipq_s8(a, b).val[1]
#define vzip1q_s16(a, b) vzipq_s16(a, b).val[0]
#define vzip2q_s16(a, b) vzipq_s16(a, b).val[1]
#define vzip1q_s32(a, b) vzipq_s32(a, b).val[0]
#define vzip2q_s32(a, b) vzipq_s32(a, b).val[1]
#define vzip1q_s64(a, b) vcombine_s64(vget_low_s64(a), vget_low_s64(b))
#define vzip2q_s64(a, b) vcombine_s64(vget_high_s64(a), vget_high_s64(b))
#endif
