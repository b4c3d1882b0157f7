#include <stddef.h>

/* Rounds down. The divisor is not negative, and a divisor of 0 gives 0. */
static inline ptrdiff_t tosac_div(ptrdiff_t a, ptrdiff_t b) { return b == 0 ? 0 : a / b - (a % b < 0); }
static inline ptrdiff_t tosac_min(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }
static inline ptrdiff_t tosac_max(ptrdiff_t a, ptrdiff_t b) { return a > b ? a : b; }
