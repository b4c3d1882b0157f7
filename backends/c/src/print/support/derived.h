static inline vm vm_not(vm a) { return vm_xor(a, vm_splat(1)); }
static inline vm vm_select(vm m, vm a, vm b) { return vm_or(vm_and(m, a), vm_and(vm_not(m), b)); }
static inline vm vi_ne(vi a, vi b) { return vm_not(vi_eq(a, b)); }
static inline vm vi_le(vi a, vi b) { return vm_not(vi_lt(b, a)); }
static inline vm vm_load(const int32_t *p) { return vi_ne(vi_load(p), vi_splat(0)); }
static inline void vm_store(int32_t *p, vm a) { vi_store(p, vi_select(a, vi_splat(1), vi_splat(0))); }

TOSAC_INLINE vi vi_counting(int32_t first, int32_t step) {
    int32_t lanes[TOSAC_LANES];
    TOSAC_EACH_LANE lanes[lane] = (int32_t)lane;
    return vi_add(vi_splat(first), vi_mul(vi_load(lanes), vi_splat(step)));
}

/* A lane whose result is not used may hold any divisor. */
TOSAC_INLINE vi vi_div(vi a, vi b) {
    int32_t lanes[TOSAC_LANES], divisors[TOSAC_LANES];
    vi_store(lanes, a);
    vi_store(divisors, b);
    TOSAC_EACH_LANE lanes[lane] = divisors[lane] ? (int32_t)((double)lanes[lane] / divisors[lane]) : 0;
    return vi_load(lanes);
}

#if defined(TOSAC_HAS_SHUFFLES)
/* Takes the lanes whose elements are in the part, which begins at `start`, or after it. */
TOSAC_INLINE vi vi_pick(vi so_far, vi part, int start, int step) {
    const vi lanes = vi_counting(-start, step);
    return vi_select(vi_lt(lanes, vi_splat(0)), so_far, vi_permute(part, lanes));
}
/* For a step of 2 to 4. The last part ends with the last element. */
#define TOSAC_STRIDED_LOAD(name, type) \
    TOSAC_INLINE vi name##_strided(const void *first, int step) { \
        const type *const p = (const type *)first; \
        const int last = (TOSAC_LANES - 1) * (step - 1); \
        vi picked = vi_permute(name(p), vi_counting(0, step)); \
        if (step > 2) picked = vi_pick(picked, name(p + TOSAC_LANES), TOSAC_LANES, step); \
        if (step > 3) picked = vi_pick(picked, name(p + 2 * TOSAC_LANES), 2 * TOSAC_LANES, step); \
        return vi_pick(picked, name(p + last), last, step); \
    }
#else
TOSAC_INLINE vi vi_permute(vi a, vi lanes) {
    int32_t elements[TOSAC_LANES], picked[TOSAC_LANES];
    vi_store(elements, a);
    vi_store(picked, lanes);
    TOSAC_EACH_LANE picked[lane] = elements[picked[lane]];
    return vi_load(picked);
}

static inline void vi_transpose(void *square) {
    int32_t rows[TOSAC_LANES][TOSAC_LANES], column[TOSAC_LANES];
    memcpy(rows, square, sizeof rows);
    for (ptrdiff_t at = 0; at < TOSAC_LANES; at++) {
        TOSAC_EACH_LANE column[lane] = rows[lane][at];
        memcpy((int32_t *)square + at * TOSAC_LANES, column, sizeof column);
    }
}

#define TOSAC_STRIDED_LOAD(name, type) \
    TOSAC_INLINE vi name##_strided(const void *first, int step) { \
        int32_t lanes[TOSAC_LANES]; \
        type element; \
        TOSAC_EACH_LANE { memcpy(&element, (const type *)first + lane * step, sizeof element); lanes[lane] = element; } \
        return vi_load(lanes); \
    }
#endif
TOSAC_STRIDED_LOAD(vi_load, int32_t)
TOSAC_STRIDED_LOAD(vi_load_i8, int8_t)
TOSAC_STRIDED_LOAD(vi_load_u8, uint8_t)
TOSAC_STRIDED_LOAD(vi_load_i16, int16_t)
TOSAC_STRIDED_LOAD(vi_load_u16, uint16_t)
TOSAC_INLINE vf vf_load_strided(const float *first, int step) { return vf_from_bits(vi_load_strided(first, step)); }

/* Each step combines the lanes that are some distance apart. A float's NaN wins. */
#define TOSAC_FOLD(name, step) \
    TOSAC_INLINE vi name##_at(vi a, int distance) { \
        const vi b = vi_permute(a, vi_xor(vi_counting(0, 1), vi_splat(distance % TOSAC_LANES))); \
        return distance < TOSAC_LANES ? step : a; \
    } \
    TOSAC_INLINE int32_t name(vi a) { \
        int32_t lanes[TOSAC_LANES]; \
        vi_store(lanes, name##_at(name##_at(name##_at(name##_at(a, 8), 4), 2), 1)); \
        return lanes[0]; \
    }
#define TOSAC_WITH_NAN(op) \
    vi_select(vf_ne(vf_from_bits(a), vf_from_bits(a)), a, vi_from_bits(op(vf_from_bits(a), vf_from_bits(b))))
TOSAC_FOLD(vi_sum, vi_add(a, b))
TOSAC_FOLD(vi_least, vi_min(a, b))
TOSAC_FOLD(vi_greatest, vi_max(a, b))
TOSAC_FOLD(vf_least_bits, TOSAC_WITH_NAN(vf_min))
TOSAC_FOLD(vf_greatest_bits, TOSAC_WITH_NAN(vf_max))
TOSAC_INLINE float vf_least(vf a) { return f32_from_bits((uint32_t)vf_least_bits(vi_from_bits(a))); }
TOSAC_INLINE float vf_greatest(vf a) { return f32_from_bits((uint32_t)vf_greatest_bits(vi_from_bits(a))); }

#if !defined(TOSAC_HAS_COMPRESS)
TOSAC_INLINE int32_t vm_count(vm m) {
    int32_t on[TOSAC_LANES], count = 0;
    vm_store(on, m);
    TOSAC_EACH_LANE count += on[lane];
    return count;
}
TOSAC_INLINE vi vi_compress(vm m, vi a) {
    int32_t on[TOSAC_LANES], lanes[TOSAC_LANES], count = 0;
    vm_store(on, m);
    vi_store(lanes, a);
    TOSAC_EACH_LANE { lanes[count] = lanes[lane]; count += on[lane]; }
    return vi_load(lanes);
}
#endif

#if !defined(TOSAC_HAS_NARROW_FLOATS)
TOSAC_INLINE vf vf_load_f16(const uint16_t *p) { return vf_from_f16(vi_load_u16(p)); }
TOSAC_INLINE vf vf_lookup_16(const float *p, vi a) { return vf_from_bits(vi_gather(p, a)); }
#endif

#if defined(TOSAC_SATURATE) && !defined(TOSAC_HAS_SUMS_OF_DOTS)
TOSAC_INLINE vi vi_join(int32_t a, int32_t b, int32_t c, int32_t d) { const int32_t lanes[] = {a, b, c, d}; return vi_load(lanes); }
TOSAC_INLINE int32_t i32_add_dots(vi a, vi b, int32_t sum) { return (int32_t)((uint32_t)sum + (uint32_t)vi_sum(vi_dot_i8(a, b, vi_splat(0)))); }
#endif

#if !defined(TOSAC_HAS_LANES)
TOSAC_INLINE float vf_lane(vf a, int lane) { float lanes[TOSAC_LANES]; vf_store(lanes, a); return lanes[lane]; }
TOSAC_INLINE int32_t vi_lane(vi a, int lane) { int32_t lanes[TOSAC_LANES]; vi_store(lanes, a); return lanes[lane]; }
#endif
#if !defined(vi_dot_i8_lane)
#define vi_dot_i8_lane(a, lane, b, c) vi_dot_i8(vi_splat(vi_lane(a, lane)), b, c)
#endif

#if !defined(TOSAC_HAS_DOT_F16)
TOSAC_INLINE vi vi_dot_f16(vi a, vi b, vi c) {
    int32_t words[3][TOSAC_LANES];
    vi_store(words[0], a), vi_store(words[1], b), vi_store(words[2], c);
    TOSAC_EACH_LANE words[2][lane] = i32_dot_f16(words[0][lane], words[1][lane], words[2][lane]);
    return vi_load(words[2]);
}
#endif

#if defined(TOSAC_LACKS_DOT_U8)
/* Even and odd bytes go apart, so that no 16-bit sum saturates. */
TOSAC_INLINE vi vi_dot_u8(vi a, vi b, vi c) {
    return vi_dot_u8_short(vi_and(a, vi_splat(0xff00ff)), b, vi_dot_u8_short(vi_and(a, vi_splat(~0xff00ff)), b, c));
}
#endif

/* A vector of 64-bit integers is two registers, or else an array, which the C compiler loops over. */
#if defined(TOSAC_ON_LONGS)
TOSAC_INLINE vl vl_load(const int64_t *p) { return vl_join(vi_load(p), vi_load(p + TOSAC_LANES / 2)); }
TOSAC_INLINE void vl_store(int64_t *p, vl a) { vi_store(p, a.low); vi_store(p + TOSAC_LANES / 2, a.high); }
#define TOSAC_LONGS(op, sign) \
    TOSAC_INLINE vl vl_##op(vl a, vl b) { return vl_join(TOSAC_ON_LONGS(op)(a.low, b.low), TOSAC_ON_LONGS(op)(a.high, b.high)); }
#else
typedef struct { int64_t at[TOSAC_LANES]; } vl;
TOSAC_INLINE vl vl_splat(int64_t x) { vl r; TOSAC_EACH_LANE r.at[lane] = x; return r; }
TOSAC_INLINE vl vl_load(const int64_t *p) { vl r; TOSAC_EACH_LANE r.at[lane] = p[lane]; return r; }
TOSAC_INLINE void vl_store(int64_t *p, vl a) { TOSAC_EACH_LANE p[lane] = a.at[lane]; }
TOSAC_INLINE vl vl_from_vi(vi a) { vl r; int32_t words[TOSAC_LANES]; vi_store(words, a); TOSAC_EACH_LANE r.at[lane] = words[lane]; return r; }
TOSAC_INLINE vi vi_from_vl(vl a) { int32_t words[TOSAC_LANES]; TOSAC_EACH_LANE words[lane] = (int32_t)a.at[lane]; return vi_load(words); }
TOSAC_INLINE vm vl_eq(vl a, vl b) { int32_t on[TOSAC_LANES]; TOSAC_EACH_LANE on[lane] = a.at[lane] == b.at[lane]; return vm_load(on); }
TOSAC_INLINE vm vl_lt(vl a, vl b) { int32_t on[TOSAC_LANES]; TOSAC_EACH_LANE on[lane] = a.at[lane] < b.at[lane]; return vm_load(on); }
TOSAC_INLINE vl vl_select(vm m, vl a, vl b) {
    int32_t on[TOSAC_LANES];
    vm_store(on, m);
    TOSAC_EACH_LANE a.at[lane] = on[lane] ? a.at[lane] : b.at[lane];
    return a;
}
#define TOSAC_LONGS(op, sign) \
    TOSAC_INLINE vl vl_##op(vl a, vl b) { TOSAC_EACH_LANE a.at[lane] = (int64_t)((uint64_t)a.at[lane] sign (uint64_t)b.at[lane]); return a; }
#endif
TOSAC_LONGS(add, +)
TOSAC_LONGS(sub, -)
TOSAC_INLINE vm vl_ne(vl a, vl b) { return vm_not(vl_eq(a, b)); }
TOSAC_INLINE vm vl_le(vl a, vl b) { return vm_not(vl_lt(b, a)); }
TOSAC_INLINE vl vl_min(vl a, vl b) { return vl_select(vl_lt(a, b), a, b); }
TOSAC_INLINE vl vl_max(vl a, vl b) { return vl_select(vl_lt(a, b), b, a); }

/* A vector of float64 is two registers, or else an array too. */
#if defined(TOSAC_ON_HALVES)
typedef struct { vh low, high; } vd;
TOSAC_INLINE vd vd_join(vh low, vh high) { vd r; r.low = low; r.high = high; return r; }
TOSAC_INLINE vd vd_splat(double x) { return vd_join(vh_splat(x), vh_splat(x)); }
TOSAC_INLINE vd vd_load(const double *p) { return vd_join(vh_load(p), vh_load(p + TOSAC_LANES / 2)); }
TOSAC_INLINE void vd_store(double *p, vd a) { vh_store(p, a.low); vh_store(p + TOSAC_LANES / 2, a.high); }
TOSAC_INLINE vd vd_fma(vd a, vd b, vd c) { return vd_join(vh_fma(a.low, b.low, c.low), vh_fma(a.high, b.high, c.high)); }
#define TOSAC_DOUBLES(op, sign) \
    TOSAC_INLINE vd vd_##op(vd a, vd b) { return vd_join(TOSAC_ON_HALVES(op)(a.low, b.low), TOSAC_ON_HALVES(op)(a.high, b.high)); }
#else
typedef struct { double at[TOSAC_LANES]; } vd;
TOSAC_INLINE vd vd_splat(double x) { vd r; TOSAC_EACH_LANE r.at[lane] = x; return r; }
TOSAC_INLINE vd vd_load(const double *p) { vd r; TOSAC_EACH_LANE r.at[lane] = p[lane]; return r; }
TOSAC_INLINE void vd_store(double *p, vd a) { TOSAC_EACH_LANE p[lane] = a.at[lane]; }
TOSAC_INLINE vd vd_fma(vd a, vd b, vd c) { TOSAC_EACH_LANE c.at[lane] = f64_fma(a.at[lane], b.at[lane], c.at[lane]); return c; }
#define TOSAC_DOUBLES(op, sign) \
    TOSAC_INLINE vd vd_##op(vd a, vd b) { TOSAC_EACH_LANE a.at[lane] = a.at[lane] sign b.at[lane]; return a; }
#endif
TOSAC_DOUBLES(add, +)
TOSAC_DOUBLES(sub, -)
TOSAC_DOUBLES(mul, *)
TOSAC_DOUBLES(div, /)

#if !defined(TOSAC_HAS_INTEGER_MASKS)
#define TOSAC_MASKED_LOAD(name, type) \
    static inline vi name(const void *p, ptrdiff_t at, vm m) { \
        int32_t on[TOSAC_LANES], lanes[TOSAC_LANES]; \
        vi_store(on, m); \
        TOSAC_EACH_LANE lanes[lane] = on[lane] ? ((const type *)p)[at + lane] : 0; \
        return vi_load(lanes); \
    }
#define TOSAC_MASKED_STORE(name, type) \
    static inline void name(void *p, ptrdiff_t at, vm m, vi a) { \
        int32_t on[TOSAC_LANES], lanes[TOSAC_LANES]; \
        vi_store(on, m); \
        vi_store(lanes, a); \
        TOSAC_EACH_LANE if (on[lane]) ((type *)p)[at + lane] = (type)lanes[lane]; \
    }
TOSAC_MASKED_LOAD(vi_load_masked, int32_t)
TOSAC_MASKED_LOAD(vi_load_i8_masked, int8_t)
TOSAC_MASKED_LOAD(vi_load_u8_masked, uint8_t)
TOSAC_MASKED_LOAD(vi_load_i16_masked, int16_t)
TOSAC_MASKED_LOAD(vi_load_u16_masked, uint16_t)
TOSAC_MASKED_STORE(vi_store_masked, int32_t)
TOSAC_MASKED_STORE(vi_store_u8_masked, uint8_t)
TOSAC_MASKED_STORE(vi_store_u16_masked, uint16_t)
#endif

/* Words that are 2 to 4 apart. With masks, each vector's worth of memory is one access, and a shuffle. */
#if defined(TOSAC_HAS_INTEGER_MASKS)
TOSAC_INLINE vi vi_owners(int part, int step) {
    return vi_shr(vi_mul(vi_counting(part * TOSAC_LANES, 1), vi_splat(65536 / step + 1)), vi_splat(16));
}
TOSAC_INLINE vm vm_of_part(vm m, int part, int step) {
    const vi owners = vi_owners(part, step), on = vi_permute(vi_select(m, vi_splat(1), vi_splat(0)), owners);
    return vm_and(vi_ne(on, vi_splat(0)), vi_eq(vi_mul(owners, vi_splat(step)), vi_counting(part * TOSAC_LANES, 1)));
}
#define TOSAC_EACH_PART(action) action(0); action(1); if (step > 2) action(2); if (step > 3) action(3)
TOSAC_INLINE vi vi_load_strided_masked(const void *p, ptrdiff_t at, int step, vm m) {
    vi picked = vi_splat(0);
#define TOSAC_LOAD_PART(k) picked = vi_pick(picked, vi_load_masked(p, at + k * TOSAC_LANES, vm_of_part(m, k, step)), k * TOSAC_LANES, step)
    TOSAC_EACH_PART(TOSAC_LOAD_PART);
    return picked;
}
TOSAC_INLINE void vi_store_strided_masked(void *p, ptrdiff_t at, int step, vm m, vi a) {
#define TOSAC_STORE_PART(k) vi_store_masked(p, at + k * TOSAC_LANES, vm_of_part(m, k, step), vi_permute(a, vi_owners(k, step)))
    TOSAC_EACH_PART(TOSAC_STORE_PART);
}
#else
TOSAC_INLINE vi vi_load_strided_masked(const void *p, ptrdiff_t at, int step, vm m) {
    int32_t on[TOSAC_LANES], lanes[TOSAC_LANES] = {0};
    vm_store(on, m);
    TOSAC_EACH_LANE if (on[lane]) memcpy(&lanes[lane], (const int32_t *)p + (at + lane * step), sizeof *lanes);
    return vi_load(lanes);
}
TOSAC_INLINE void vi_store_strided_masked(void *p, ptrdiff_t at, int step, vm m, vi a) {
    int32_t on[TOSAC_LANES], lanes[TOSAC_LANES];
    vm_store(on, m);
    vi_store(lanes, a);
    TOSAC_EACH_LANE if (on[lane]) memcpy((int32_t *)p + (at + lane * step), &lanes[lane], sizeof *lanes);
}
#endif
TOSAC_INLINE vf vf_load_strided_masked(const float *p, ptrdiff_t at, int step, vm m) {
    return vf_from_bits(vi_load_strided_masked(p, at, step, m));
}
TOSAC_INLINE void vf_store_strided_masked(float *p, ptrdiff_t at, int step, vm m, vf a) {
    vi_store_strided_masked(p, at, step, m, vi_from_bits(a));
}
