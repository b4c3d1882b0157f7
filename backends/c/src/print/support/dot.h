/* A word holds two or four integers, in the order that they have in memory. */
TOSAC_INLINE int32_t i32_load(const void *p) { int32_t word; memcpy(&word, p, sizeof word); return word; }
TOSAC_INLINE int32_t i32_load_pairs(const int8_t *p) { const int16_t parts[2] = {p[0], p[1]}; return i32_load(parts); }

#define TOSAC_DOT(name, first, second) \
    TOSAC_INLINE int32_t name(int32_t a, int32_t b, int32_t sum) { \
        uint32_t total = (uint32_t)sum; \
        for (unsigned shift = 0; shift < 32; shift += 8 * (unsigned)sizeof(first)) \
            total += (uint32_t)((int32_t)(first)((uint32_t)a >> shift) * (second)((uint32_t)b >> shift)); \
        return (int32_t)total; \
    }
TOSAC_DOT(i32_dot_i16, int16_t, int16_t)
TOSAC_DOT(i32_dot_i8, int8_t, int8_t)
TOSAC_DOT(i32_dot_u8, uint8_t, int8_t)

TOSAC_INLINE int32_t i32_dot_f16(int32_t a, int32_t b, int32_t sums) {
    uint32_t both = 0;
    for (unsigned shift = 0; shift < 32; shift += 16) {
        const float x = f32_from_f16((uint16_t)((uint32_t)a >> shift)), y = f32_from_f16((uint16_t)((uint32_t)b >> shift));
        both |= (uint32_t)f16_from_f32(x * y + f32_from_f16((uint16_t)((uint32_t)sums >> shift))) << shift;
    }
    return (int32_t)both;
}
