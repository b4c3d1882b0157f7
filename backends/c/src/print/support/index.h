#include <stddef.h>
#include <stdint.h>

/* Rounds down. The divisor is not negative, and a divisor of 0 gives 0. */
static inline ptrdiff_t tosac_div(ptrdiff_t a, ptrdiff_t b) { return b == 0 ? 0 : a / b - (a % b < 0); }
static inline ptrdiff_t tosac_min(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }
static inline ptrdiff_t tosac_max(ptrdiff_t a, ptrdiff_t b) { return a > b ? a : b; }
static inline int64_t tosac_div64(int64_t a, int64_t b) { return b == 0 ? 0 : a / b - (a % b < 0); }
static inline int64_t tosac_min64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t tosac_max64(int64_t a, int64_t b) { return a > b ? a : b; }
