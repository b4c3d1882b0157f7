/* The driver: it lays out the arena, and follows the steps that model_program.h lists. */
#include "model.h"

#include <stdint.h>
#if __STDC_HOSTED__
#include <string.h>
#else
/* C compilers ask these of every environment. */
void *memcpy(void *to, const void *from, size_t bytes);
void *memmove(void *to, const void *from, size_t bytes);
void *memset(void *to, int value, size_t bytes);
#endif

typedef void kernel_function(void *const *arrays, const ptrdiff_t *sizes, ptrdiff_t begin, ptrdiff_t end);

/* An integer that depends on the dimensions. Other tables name one by its position in `formulas`. */
struct formula {
    enum { CONSTANT, DIMENSION, ADD, MULTIPLY, DIVIDE, MINIMUM, MAXIMUM } operation;
    uint32_t left, right;
    int64_t value;
};

struct dimension {
    enum { FROM_INPUT, CARRIED, FROM_DATA, FOLLOWER } source;
    ptrdiff_t least, initial;
    uint32_t greatest, next; /* A follower's `next` is its leader, which it equals while it is -1. */
};

struct buffer {
    enum { IN_ARENA, IN_SLOT, IN_WEIGHTS, IN_GROWING_SLOT } place;
    int input, output; /* Which one it is, or -1. */
    size_t at;
};

/* Here and below, a list is a position in `lists`. */
struct port {
    const char *name;
    size_t element_bytes;
    int rank;
    uint32_t shape_list, bytes, buffer; /* `bytes` is the worst case, or -1 if there is none. */
};

struct state {
    size_t in_arena, in_weights, bytes;
};

struct kernel {
    kernel_function *function;
    uint32_t groups;
    int array_count, dimension_count;
    uint32_t dimension_list;
};

struct step {
    enum {
        DISPATCH,    /* A kernel, and a list: the dispatch's number, then its buffers. */
        REQUIRE,     /* A formula, and the error if it is negative. */
        READ_SIZE,   /* A buffer, and the dimension that gets its value. */
        JUMP_UNLESS, /* A buffer, and the step to go to if it holds 0. */
        JUMP,        /* Nothing, and the step to go to. */
        FINISH,
        SET_SIZE /* A formula, and the dimension that gets its value. */
    } operation;
    uint32_t first, second;
};

/* The steps and the kernels for one processor. The most capable comes first. */
struct variant {
    const char *cpu;
    unsigned features;
    const unsigned *built_with; /* Those of the features that the compiler's options turned on. */
    uint32_t first_step, first_fault;
};

#include "model_program.h"
