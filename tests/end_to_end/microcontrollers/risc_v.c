/* Runs a folder named `model` from standard input to standard output, on a 32-bit RISC-V with no library at all. */
#include <stdint.h>

#include "model.h"

enum { READ = 63, WRITE = 64, EXIT = 93 };

static model_arena arena __attribute__((section(".bss.fast")));

static long ask_system(long call, long first, void *second, long third) {
    register long a0 __asm__("a0") = first, a2 __asm__("a2") = third, a7 __asm__("a7") = call;
    register void *a1 __asm__("a1") = second;
    __asm__ __volatile__("ecall" : "+r"(a0) : "r"(a1), "r"(a2), "r"(a7) : "memory");
    return a0;
}

void *memmove(void *to, const void *from, size_t bytes) {
    for (size_t k = 0; k < bytes; ++k) {
        const size_t at = (uintptr_t)to < (uintptr_t)from ? k : bytes - 1 - k;
        ((volatile char *)to)[at] = ((const char *)from)[at];
    }
    return to;
}

void *memcpy(void *to, const void *from, size_t bytes) { return memmove(to, from, bytes); }

void *memset(void *to, int value, size_t bytes) {
    while (bytes) ((volatile char *)to)[--bytes] = (char)value;
    return to;
}

uint64_t __udivdi3(uint64_t a, uint64_t b) {
    uint64_t quotient = 0, rest = 0;
    for (int bit = 0; bit < 64; ++bit, a <<= 1) {
        rest = rest << 1 | a >> 63;
        quotient = quotient << 1 | (rest >= b);
        if (rest >= b) rest -= b;
    }
    return quotient;
}

int64_t __divdi3(int64_t a, int64_t b) {
    const int64_t quotient = (int64_t)__udivdi3((uint64_t)(a < 0 ? -a : a), (uint64_t)(b < 0 ? -b : b));
    return (a < 0) == (b < 0) ? quotient : -quotient;
}

void _start(void) {
    model_instance instance;
    int error = model_init(&instance, &model_weights, &arena, sizeof arena);
    ask_system(READ, 0, arena.bytes + MODEL_INPUT_0_OFFSET, MODEL_INPUT_0_BYTES);
    if (!error) error = model_run(&instance, NULL, NULL);
    ask_system(WRITE, 1, arena.bytes + MODEL_OUTPUT_0_OFFSET, MODEL_OUTPUT_0_BYTES);
    ask_system(EXIT, error, NULL, 0);
}
