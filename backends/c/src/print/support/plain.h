#define TOSAC_LANEWISE(type, signature, value) \
    static inline type signature { type r = {{0}}; TOSAC_EACH_LANE r.at[lane] = (value); return r; }
#define A a.at[lane]
#define B b.at[lane]

#if TOSAC_LANES == 4 && defined(__x86_64__) && !defined(__FMA__) && (defined(__clang__) || (defined(__GNUC__) && __GNUC__ >= 9))
/* The compiler's own vectors. They give the same results as the loops below, and build many times faster. */
typedef float tosac_floats __attribute__((vector_size(16)));
typedef int32_t tosac_ints __attribute__((vector_size(16)));
typedef uint32_t tosac_words __attribute__((vector_size(16)));
typedef struct { tosac_floats at; } vf;
typedef struct { tosac_ints at; } vi;
typedef vi vm;

#define TOSAC_WHOLE(type, signature, value) TOSAC_INLINE type signature { const type r = {value}; return r; }
#define TOSAC_WRAPPING(operation) (tosac_ints)((tosac_words)a.at operation)

TOSAC_INLINE vi vi_splat(int32_t x) { const vi r = {{x, x, x, x}}; return r; }
TOSAC_WHOLE(vi, vi_add(vi a, vi b), TOSAC_WRAPPING(+ (tosac_words)b.at))
TOSAC_WHOLE(vi, vi_sub(vi a, vi b), TOSAC_WRAPPING(- (tosac_words)b.at))
TOSAC_WHOLE(vi, vi_mul(vi a, vi b), TOSAC_WRAPPING(* (tosac_words)b.at))
TOSAC_WHOLE(vi, vi_shl(vi a, vi b), TOSAC_WRAPPING(<< (tosac_words)(b.at & 31)))
TOSAC_WHOLE(vi, vi_shr_unsigned(vi a, vi b), TOSAC_WRAPPING(>> (tosac_words)(b.at & 31)))
TOSAC_WHOLE(vi, vi_shr(vi a, vi b), a.at >> (b.at & 31))
TOSAC_WHOLE(vi, vi_and(vi a, vi b), a.at & b.at)
TOSAC_WHOLE(vi, vi_or(vi a, vi b), a.at | b.at)
TOSAC_WHOLE(vi, vi_xor(vi a, vi b), a.at ^ b.at)
TOSAC_WHOLE(vm, vi_eq(vi a, vi b), a.at == b.at)
TOSAC_WHOLE(vm, vi_lt(vi a, vi b), a.at < b.at)
TOSAC_WHOLE(vi, vi_select(vm m, vi a, vi b), (m.at & a.at) | (~m.at & b.at))
TOSAC_INLINE vi vi_min(vi a, vi b) { return vi_select(vi_lt(a, b), a, b); }
TOSAC_INLINE vi vi_max(vi a, vi b) { return vi_select(vi_lt(b, a), a, b); }

TOSAC_INLINE vm vm_splat(int x) { return vi_splat(-x); }
TOSAC_INLINE vm vm_first(ptrdiff_t count) { const vm r = {{-(count > 0), -(count > 1), -(count > 2), -(count > 3)}}; return r; }
#define vm_and vi_and
#define vm_or vi_or
#define vm_xor vi_xor

TOSAC_WHOLE(vf, vf_from_bits(vi a), (tosac_floats)a.at)
TOSAC_WHOLE(vi, vi_from_bits(vf a), (tosac_ints)a.at)
TOSAC_WHOLE(vf, vf_from_vi(vi a), __builtin_convertvector(a.at, tosac_floats))
TOSAC_INLINE vf vf_splat(float x) { const vf r = {{x, x, x, x}}; return r; }
TOSAC_INLINE vf vf_load(const float *p) { vf r; memcpy(&r.at, p, sizeof r); return r; }
TOSAC_INLINE void vf_store(float *p, vf a) { memcpy(p, &a.at, sizeof a); }
TOSAC_WHOLE(vf, vf_add(vf a, vf b), a.at + b.at)
TOSAC_WHOLE(vf, vf_sub(vf a, vf b), a.at - b.at)
TOSAC_WHOLE(vf, vf_mul(vf a, vf b), a.at * b.at)
TOSAC_WHOLE(vf, vf_div(vf a, vf b), a.at / b.at)
TOSAC_WHOLE(vf, vf_fma(vf a, vf b, vf c), a.at * b.at + c.at)
TOSAC_WHOLE(vf, vf_neg(vf a), -a.at)
TOSAC_WHOLE(vf, vf_abs(vf a), (tosac_floats)((tosac_ints)a.at & INT32_MAX))
TOSAC_WHOLE(vm, vf_eq(vf a, vf b), a.at == b.at)
TOSAC_WHOLE(vm, vf_ne(vf a, vf b), a.at != b.at)
TOSAC_WHOLE(vm, vf_lt(vf a, vf b), a.at < b.at)
TOSAC_WHOLE(vm, vf_le(vf a, vf b), a.at <= b.at)
TOSAC_INLINE vf vf_select(vm m, vf a, vf b) { return vf_from_bits(vi_select(m, vi_from_bits(a), vi_from_bits(b))); }
TOSAC_INLINE vf vf_min(vf a, vf b) { return vf_select(vf_lt(a, b), a, b); }
TOSAC_INLINE vf vf_max(vf a, vf b) { return vf_select(vf_lt(b, a), a, b); }
#else
typedef struct { float at[TOSAC_LANES]; } vf;
typedef struct { int32_t at[TOSAC_LANES]; } vi;
typedef vi vm;

TOSAC_LANEWISE(vm, vm_splat(int x), x)
TOSAC_LANEWISE(vm, vm_first(ptrdiff_t count), lane < count)
TOSAC_LANEWISE(vm, vm_and(vm a, vm b), A & B)
TOSAC_LANEWISE(vm, vm_or(vm a, vm b), A | B)
TOSAC_LANEWISE(vm, vm_xor(vm a, vm b), A ^ B)
TOSAC_LANEWISE(vf, vf_from_bits(vi a), f32_from_bits((uint32_t)A))
TOSAC_LANEWISE(vi, vi_from_bits(vf a), (int32_t)f32_bits(A))
TOSAC_LANEWISE(vf, vf_from_vi(vi a), (float)A)
TOSAC_LANEWISE(vf, vf_splat(float x), x)
TOSAC_LANEWISE(vf, vf_load(const float *p), p[lane])
static inline void vf_store(float *p, vf a) { TOSAC_EACH_LANE p[lane] = A; }
TOSAC_LANEWISE(vf, vf_add(vf a, vf b), A + B)
TOSAC_LANEWISE(vf, vf_sub(vf a, vf b), A - B)
TOSAC_LANEWISE(vf, vf_mul(vf a, vf b), A * B)
TOSAC_LANEWISE(vf, vf_div(vf a, vf b), A / B)
TOSAC_LANEWISE(vf, vf_min(vf a, vf b), A < B ? A : B)
TOSAC_LANEWISE(vf, vf_max(vf a, vf b), A > B ? A : B)
TOSAC_LANEWISE(vf, vf_fma(vf a, vf b, vf c), f32_fma(A, B, c.at[lane]))
TOSAC_LANEWISE(vf, vf_neg(vf a), -A)
TOSAC_LANEWISE(vf, vf_abs(vf a), fabsf(A))
TOSAC_LANEWISE(vm, vf_eq(vf a, vf b), A == B)
TOSAC_LANEWISE(vm, vf_ne(vf a, vf b), A != B)
TOSAC_LANEWISE(vm, vf_lt(vf a, vf b), A < B)
TOSAC_LANEWISE(vm, vf_le(vf a, vf b), A <= B)
TOSAC_LANEWISE(vf, vf_select(vm m, vf a, vf b), m.at[lane] ? A : B)
TOSAC_LANEWISE(vi, vi_splat(int32_t x), x)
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
#endif

/* A lane whose result is not used may hold any value. */
TOSAC_LANEWISE(vi, vi_from_vf(vf a), fabsf(A) < 0x1p31f ? (int32_t)A : INT32_MIN)

TOSAC_LANEWISE(vf, vf_load_masked(const float *p, ptrdiff_t at, vm m), m.at[lane] ? p[at + lane] : 0.0f)
static inline void vf_store_masked(float *p, ptrdiff_t at, vm m, vf a) { TOSAC_EACH_LANE if (m.at[lane]) p[at + lane] = A; }
TOSAC_LANEWISE(vf, vf_sqrt(vf a), sqrtf(A))
TOSAC_LANEWISE(vf, vf_floor(vf a), floorf(A))
TOSAC_LANEWISE(vf, vf_ceil(vf a), ceilf(A))
TOSAC_LANEWISE(vf, vf_round_even(vf a), rintf(A))
static inline float vf_sum(vf a) { float sum = 0.0f; TOSAC_EACH_LANE sum += A; return sum; }

static inline vi vi_load(const void *p) { vi r; memcpy(&r, p, sizeof r); return r; }
static inline void vi_store(void *p, vi a) { memcpy(p, &a, sizeof a); }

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
TOSAC_LANEWISE(vi, vi_f16_from_vf(vf a), f16_from_f32(A))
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
