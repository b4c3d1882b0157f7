/* Firmware for QEMU's MPS2 and MPS3 boards that runs a folder named `model` once, with no C library.
 *
 * Through semihosting it reads all inputs from input.bin, writes all outputs to output.bin, and prints what the
 * call took. QEMU itself loads the data and clears the rest.
 */
#include <stdint.h>

#include "model.h"

enum { OPEN = 1, PRINT = 4, WRITE = 5, READ = 6, EXIT = 0x18 };
enum { FOR_READING = 1, FOR_WRITING = 5, SUCCEEDED = 0x20026, FAILED = 0x20023 };
enum { WATCHED_STACK_WORDS = 1 << 16, UNTOUCHED = 0x5a3c96e1 };

/* Under `-icount shift=0` an instruction takes 1 ns. */
#if defined(MPS3)
enum { TIMER_MHZ = 32, TIMER_ON = 5, TIMER_BITS = 24 };
static volatile struct { uint32_t control, reload, value; } *const timer = (void *)0xe000e010;
#else
enum { TIMER_MHZ = 25, TIMER_ON = 1, TIMER_BITS = 32 };
static volatile struct { uint32_t control, value, reload; } *const timer = (void *)0x40000000;
#endif
static model_arena arena;

void *memmove(void *to, const void *from, size_t bytes) {
    for (size_t k = 0; k < bytes; ++k) {
        const size_t at = (uintptr_t)to < (uintptr_t)from ? k : bytes - 1 - k;
        ((volatile char *)to)[at] = ((const char *)from)[at];
    }
    return to;
}

void *memcpy(void *to, const void *from, size_t bytes) {
    return memmove(to, from, bytes);
}

void *memset(void *to, int value, size_t bytes) {
    while (bytes) ((volatile char *)to)[--bytes] = (char)value;
    return to;
}

static uintptr_t ask_host(uintptr_t operation, const void *argument) {
    register uintptr_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ __volatile__("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static void fail(const char *cause) {
    ask_host(PRINT, cause);
    ask_host(PRINT, "\n");
    ask_host(EXIT, (void *)FAILED);
}

static void check(int error) {
    if (error) fail(model_error_message(error));
}

static void report(const char *label, uint64_t number) {
    char text[24], *start = text + sizeof text;
    *--start = 0;
    *--start = '\n';
    do *--start = (char)('0' + number % 10);
    while (number /= 10);
    ask_host(PRINT, label);
    ask_host(PRINT, start);
}

static uintptr_t open_file(const char *name, size_t length, uintptr_t mode) {
    return ask_host(OPEN, (uintptr_t[]){(uintptr_t)name, mode, length});
}

static void transfer(uintptr_t operation, uintptr_t file, const model_tensor *tensor) {
    size_t bytes = tensor->element_bytes; /* An output that depends on data may not fill its buffer. */
    for (int axis = 0; axis < tensor->rank; ++axis) bytes *= (size_t)tensor->shape[axis];
    const uintptr_t request[] = {file, (uintptr_t)(arena.bytes + tensor->offset), bytes};
    if (ask_host(operation, request)) fail(operation == READ ? "cannot read input.bin" : "cannot write output.bin");
}

static void run_and_measure(model_instance *instance) {
    volatile uint32_t *top;
    __asm__ __volatile__("mov %0, sp" : "=r"(top));
    volatile uint32_t *deepest = top - WATCHED_STACK_WORDS;
    for (volatile uint32_t *word = deepest; word < top; ++word) *word = UNTOUCHED;
    const uint32_t most_ticks = UINT32_MAX >> (32 - TIMER_BITS);
    timer->reload = most_ticks;
    timer->value = most_ticks;
    timer->control = TIMER_ON;
    const int error = model_run(instance, NULL, NULL);
    const uint32_t ticks = most_ticks - timer->value;
    while (*deepest == UNTOUCHED) ++deepest;
    check(error);
    report("instructions ", (uint64_t)ticks * 1000 / TIMER_MHZ);
    report("stack ", (uintptr_t)top - (uintptr_t)deepest);
}

static __attribute__((noinline)) void run_on_files(void) {
    model_instance instance;
    model_tensor tensor;
    check(model_init(&instance, &model_weights, &arena, sizeof arena));
    uintptr_t file = open_file("input.bin", sizeof "input.bin" - 1, FOR_READING);
    for (int k = 0; k < MODEL_INPUTS; ++k) {
        check(model_input(instance.dims, k, &tensor));
        transfer(READ, file, &tensor);
    }
    run_and_measure(&instance);
    file = open_file("output.bin", sizeof "output.bin" - 1, FOR_WRITING);
    for (int k = 0; k < MODEL_OUTPUTS; ++k) {
        check(model_output(instance.last_dims, k, &tensor));
        transfer(WRITE, file, &tensor);
    }
    ask_host(EXIT, (void *)SUCCEEDED);
}

static void start(void) {
#if defined(__ARM_FP)
    *(volatile uint32_t *)0xe000ed88 = 0xf << 20; /* Turns the floating-point unit and Helium on. */
    __asm__ __volatile__("isb");
#endif
    run_on_files();
}

static void fault(void) {
    fail("the processor faulted");
}

extern char stack_top[];

__attribute__((section(".vectors"), used)) static const struct {
    void *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {start, fault, fault}};
