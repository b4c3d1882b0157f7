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

#undef A
#undef B
