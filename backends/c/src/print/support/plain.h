typedef struct { float at[TOSAC_LANES]; } vf;
typedef struct { int32_t at[TOSAC_LANES]; } vi;
typedef vi vm;

#define TOSAC_LANEWISE(type, signature, value) \
    static inline type signature { type r; TOSAC_EACH_LANE r.at[lane] = (value); return r; }
#define A a.at[lane]
#define B b.at[lane]

TOSAC_LANEWISE(vm, vm_splat(int x), x)
TOSAC_LANEWISE(vm, vm_first(ptrdiff_t count), lane < count)
TOSAC_LANEWISE(vm, vm_and(vm a, vm b), A & B)
TOSAC_LANEWISE(vm, vm_or(vm a, vm b), A | B)
TOSAC_LANEWISE(vm, vm_xor(vm a, vm b), A ^ B)

TOSAC_LANEWISE(vf, vf_from_bits(vi a), f32_from_bits((uint32_t)A))
TOSAC_LANEWISE(vi, vi_from_bits(vf a), (int32_t)f32_bits(A))
TOSAC_LANEWISE(vf, vf_from_vi(vi a), (float)A)
/* A lane whose result is not used may hold any value. */
TOSAC_LANEWISE(vi, vi_from_vf(vf a), fabsf(A) < 0x1p31f ? (int32_t)A : INT32_MIN)

TOSAC_LANEWISE(vf, vf_splat(float x), x)
TOSAC_LANEWISE(vf, vf_load(const float *p), p[lane])
TOSAC_LANEWISE(vf, vf_load_masked(const float *p, ptrdiff_t at, vm m), m.at[lane] ? p[at + lane] : 0.0f)
static inline void vf_store(float *p, vf a) { TOSAC_EACH_LANE p[lane] = A; }
static inline void vf_store_masked(float *p, ptrdiff_t at, vm m, vf a) { TOSAC_EACH_LANE if (m.at[lane]) p[at + lane] = A; }
TOSAC_LANEWISE(vf, vf_add(vf a, vf b), A + B)
TOSAC_LANEWISE(vf, vf_sub(vf a, vf b), A - B)
TOSAC_LANEWISE(vf, vf_mul(vf a, vf b), A * B)
TOSAC_LANEWISE(vf, vf_div(vf a, vf b), A / B)
TOSAC_LANEWISE(vf, vf_min(vf a, vf b), A < B ? A : B)
TOSAC_LANEWISE(vf, vf_max(vf a, vf b), A > B ? A : B)
TOSAC_LANEWISE(vf, vf_fma(vf a, vf b, vf c), f32_fma(A, B, c.at[lane]))
TOSAC_LANEWISE(vf, vf_sqrt(vf a), sqrtf(A))
TOSAC_LANEWISE(vf, vf_neg(vf a), -A)
TOSAC_LANEWISE(vf, vf_abs(vf a), fabsf(A))
TOSAC_LANEWISE(vf, vf_floor(vf a), floorf(A))
TOSAC_LANEWISE(vf, vf_ceil(vf a), ceilf(A))
TOSAC_LANEWISE(vf, vf_round_even(vf a), rintf(A))
TOSAC_LANEWISE(vm, vf_eq(vf a, vf b), A == B)
TOSAC_LANEWISE(vm, vf_ne(vf a, vf b), A != B)
TOSAC_LANEWISE(vm, vf_lt(vf a, vf b), A < B)
TOSAC_LANEWISE(vm, vf_le(vf a, vf b), A <= B)
TOSAC_LANEWISE(vf, vf_select(vm m, vf a, vf b), m.at[lane] ? A : B)
static inline float vf_sum(vf a) { float sum = 0.0f; TOSAC_EACH_LANE sum += A; return sum; }

TOSAC_LANEWISE(vi, vi_splat(int32_t x), x)
static inline vi vi_load(const void *p) { vi r; memcpy(&r, p, sizeof r); return r; }
static inline void vi_store(void *p, vi a) { memcpy(p, &a, sizeof a); }
TOSAC_LANEWISE(vi, vi_add(vi a, vi b), (int32_t)((uint32_t)A + (uint32_t)B))
TOSAC_LANEWISE(vi, vi_sub(vi a, vi b), (int32_t)((uint32_t)A - (uint32_t)B))
TOSAC_LANEWISE(vi, vi_mul(vi a, vi b), (int32_t)((uint32_t)A * (uint32_t)B))
TOSAC_LANEWISE(vi, vi_min(vi a, vi b), A < B ? A : B)
TOSAC_LANEWISE(vi, vi_max(vi a, vi b), A > B ? A : B)
TOSAC_LANEWISE(vi, vi_shl(vi a, vi b), (int32_t)((uint32_t)A << (B & 31)))
TOSAC_LANEWISE(vi, vi_shr(vi a, vi b), A >> (B & 31))
TOSAC_LANEWISE(vi, vi_shr_unsigned(vi a, vi b), (int32_t)((uint32_t)A >> (B & 31)))
TOSAC_LANEWISE(vi, vi_and(vi a, vi b), A & B)
TOSAC_LANEWISE(vi, vi_or(vi a, vi b), A | B)
TOSAC_LANEWISE(vi, vi_xor(vi a, vi b), A ^ B)
TOSAC_LANEWISE(vm, vi_eq(vi a, vi b), A == B)
TOSAC_LANEWISE(vm, vi_lt(vi a, vi b), A < B)
TOSAC_LANEWISE(vi, vi_select(vm m, vi a, vi b), m.at[lane] ? A : B)

TOSAC_LANEWISE(vi, vi_load_i8(const int8_t *p), p[lane])
TOSAC_LANEWISE(vi, vi_load_u8(const uint8_t *p), p[lane])
TOSAC_LANEWISE(vi, vi_load_i16(const int16_t *p), p[lane])
TOSAC_LANEWISE(vi, vi_load_u16(const uint16_t *p), p[lane])
TOSAC_LANEWISE(vi, vi_load_pairs(const int8_t *p), i32_load_pairs(p + 2 * lane))
static inline void vi_store_u8(void *p, vi a) { TOSAC_EACH_LANE ((uint8_t *)p)[lane] = (uint8_t)A; }
static inline void vi_store_u16(void *p, vi a) { TOSAC_EACH_LANE ((uint16_t *)p)[lane] = (uint16_t)A; }
static inline void vi_store_saturated_i8(void *p, vi a) { vi_store_u8(p, vi_min(vi_max(a, vi_splat(-128)), vi_splat(127))); }
static inline void vi_store_saturated_u8(void *p, vi a) { vi_store_u8(p, vi_min(vi_max(a, vi_splat(0)), vi_splat(255))); }
TOSAC_LANEWISE(vi, vi_gather(const void *p, vi a), i32_load((const int32_t *)p + A))
TOSAC_LANEWISE(vi, vi_lookup_byte(const void *p, vi a), ((const uint8_t *)p)[A & 255])
TOSAC_LANEWISE(vf, vf_from_f16(vi a), f32_from_f16((uint16_t)A))
static inline vi vi_nearest(vf a) { return vi_from_vf(vf_round_even(a)); }
TOSAC_LANEWISE(vi, vi_mul_high(vi a, vi b), i32_mul_high(A, B))
TOSAC_LANEWISE(vi, vi_mul_q31(vi a, vi b), i32_mul_q31(A, B))
static inline vi vi_short_fma(vi a, vi b, vi c) { return vi_add(vi_mul(a, b), c); }
TOSAC_LANEWISE(vi, vi_dot_i16(vi a, vi b, vi c), i32_dot_i16(A, B, c.at[lane]))
TOSAC_LANEWISE(vi, vi_dot_i8(vi a, vi b, vi c), i32_dot_i8(A, B, c.at[lane]))
TOSAC_LANEWISE(vi, vi_dot_u8(vi a, vi b, vi c), i32_dot_u8(A, B, c.at[lane]))
#define vi_dot_i8_short vi_dot_i8
#define vi_dot_u8_short vi_dot_u8

#undef A
#undef B
