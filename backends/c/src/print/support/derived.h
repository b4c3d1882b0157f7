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

#if defined(TOSAC_LACKS_DOT_U8)
/* Even and odd bytes go apart, so that no 16-bit sum saturates. */
TOSAC_INLINE vi vi_dot_u8(vi a, vi b, vi c) {
    return vi_dot_u8_short(vi_and(a, vi_splat(0xff00ff)), b, vi_dot_u8_short(vi_and(a, vi_splat(~0xff00ff)), b, c));
}
#endif

/* Vectors of 64-bit integers are arrays, which the C compiler loops over. */
typedef struct { int64_t at[TOSAC_LANES]; } vl;
TOSAC_INLINE vl vl_splat(int64_t x) { vl r; TOSAC_EACH_LANE r.at[lane] = x; return r; }
TOSAC_INLINE vl vl_load(const int64_t *p) { vl r; TOSAC_EACH_LANE r.at[lane] = p[lane]; return r; }
TOSAC_INLINE void vl_store(int64_t *p, vl a) { TOSAC_EACH_LANE p[lane] = a.at[lane]; }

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
