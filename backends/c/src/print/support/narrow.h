/* What only kernels for NEON and WebAssembly call, for a compiler that lacks the instructions. */
#if !defined(TOSAC_HAS_ZIPS)
TOSAC_INLINE vi vi_zip(vi a, vi b, int start, int bytes) {
    int32_t from[2][4], zipped[4];
    vi_store(from[0], a), vi_store(from[1], b);
    for (int at = 0; at < 16 / bytes; at++) memcpy((char *)zipped + at * bytes, (char *)from[at % 2] + start + at / 2 * bytes, (size_t)bytes);
    return vi_load(zipped);
}
#define vi_zip_low_1(a, b) vi_zip(a, b, 0, 1)
#define vi_zip_low_2(a, b) vi_zip(a, b, 0, 2)
#define vi_zip_low_8(a, b) vi_zip(a, b, 0, 8)
#define vi_zip_high_1(a, b) vi_zip(a, b, 8, 1)
#define vi_zip_high_2(a, b) vi_zip(a, b, 8, 2)
#define vi_zip_high_8(a, b) vi_zip(a, b, 8, 8)
TOSAC_INLINE vi vi_load_half(const void *p) { int32_t words[4] = {0}; memcpy(words, p, 8); return vi_load(words); }
#define TOSAC_STORE_PAIR(name) TOSAC_INLINE void name##_pair(void *p, vi a, vi b) { name(p, a), name((char *)p + 4, b); }
TOSAC_STORE_PAIR(vi_store_u8)
TOSAC_STORE_PAIR(vi_store_saturated_i8)
TOSAC_STORE_PAIR(vi_store_saturated_u8)
#endif

#if !defined(TOSAC_HAS_SQUARES)
TOSAC_INLINE vi vi_dot_i8_square(vi a, vi b, vi c) {
    int32_t words[3][4];
    vi_store(words[0], a), vi_store(words[1], b), vi_store(words[2], c);
    for (int at = 0; at < 8; at++) words[2][at / 2] = i32_dot_i8(words[0][at / 4 * 2 + at % 2], words[1][at % 4], words[2][at / 2]);
    return vi_load(words[2]);
}
#endif

#if !defined(TOSAC_HAS_EXTREMES)
TOSAC_INLINE vf vf_min_or_nan(vf a, vf b) { return vf_select(vf_ne(a, a), a, vf_min(a, b)); }
TOSAC_INLINE vf vf_max_or_nan(vf a, vf b) { return vf_select(vf_ne(a, a), a, vf_max(a, b)); }
#define vf_min_number vf_min
#define vf_max_number vf_max
#endif
