#ifndef TOSAC_MODEL_H
#define TOSAC_MODEL_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* @interface */

/* What the functions return. */
enum {
    MODEL_OK,
    MODEL_ERROR_ARGUMENT,  /* A pointer is null or misaligned, or there is no such input or output. */
    MODEL_ERROR_SHAPE,     /* An input has the wrong shape, or disagrees with another input or with the state. */
    MODEL_ERROR_RANGE,     /* A dimension is out of range, or so large that a size overflows. */
    MODEL_ERROR_ARENA,     /* The arena is too small for these dimensions, or for this data. */
    MODEL_ERROR_PROCESSOR, /* This processor lacks instructions that the code was built with. */
    MODEL_ERROR_WEIGHTS,   /* The weights are not those that were compiled with this code. */
    MODEL_ERROR_CHECK      /* This and every code above it: one of the network's own checks failed. */
};

/* A sentence for any code, in static storage. */
const char *model_error_message(int error);

/* Calls `task` on ranges that cover 0 <= i < count once, on any threads, and returns when all are done. */
typedef void model_parallel_for(void *context, void (*task)(void *argument, ptrdiff_t begin, ptrdiff_t end),
                                void *argument, ptrdiff_t count);

typedef struct model_instance {
    /* Set by model_init and model_move_arena. */
    const void *weights;
    void *arena;
    size_t arena_bytes;
    /* The code that model_init chose for this processor: its position in the manifest, and its name for --cpu. */
    int variant;
    const char *cpu;
    /* Set these after model_init to use threads. */
    model_parallel_for *parallel_for;
    void *parallel_context;
    /* If set, it is called as each dispatch ends, with its number in the program. For profiling. */
    void (*after_dispatch)(void *context, size_t dispatch);
    void *after_dispatch_context;
    /* If set, a call that finds the arena too small, as it starts or when it learns a size, calls this. It answers
     * with model_move_arena, to an arena of at least `bytes`; if it does not, the call fails. No worst case is then
     * reserved, and outputs in the arena are found with model_result. It is ignored unless MODEL_CAN_GROW. */
    void (*grow_arena)(void *context, struct model_instance *instance, size_t bytes);
    void *grow_context;
    /* The dimensions of the next call. Set those of the inputs here, or with model_set_shapes. */
    ptrdiff_t dims[MODEL_DIMS + 1];
    /* The dimensions of the last call that succeeded, with those that depend on data. */
    ptrdiff_t last_dims[MODEL_DIMS + 1];
    /* The driver's own: why it last failed, how much of the arena is in use, and where each growing slot starts. */
    const char *failure;
    size_t live_bytes, growing[MODEL_GROWING_SLOTS + 1];
} model_instance;

/* Sets an instance up, with a fresh state and each open dimension at its least value. Both blocks are
 * aligned to MODEL_ALIGNMENT, and stay the caller's. `weights` may be null if MODEL_WEIGHTS_BYTES is 0.
 * Otherwise they start with a stamp, by which those of another build are refused. */
int model_init(model_instance *instance, const void *weights, void *arena, size_t arena_bytes);

/* Gives the state and the carried dimensions their initial values. */
void model_reset(model_instance *instance);

#if MODEL_HAS_SET_SEED
/* Starts the sequence of random numbers anew from this seed, if the network draws any. model_reset keeps the seed. */
void model_set_seed(model_instance *instance, unsigned long long seed);
#endif

/* Changes to another arena, and copies the state there; within `grow_arena`, all that the call is using.
 * The old one can be freed afterwards. */
int model_move_arena(model_instance *instance, void *arena, size_t arena_bytes);

/* Sets `instance->dims` from the extents of each input. Changes nothing if it fails. */
int model_set_shapes(model_instance *instance, const ptrdiff_t *const *shapes);

/* Runs the network once. A pointer to an input or an output is aligned for its elements, and an output
 * overlaps nothing else. Where a pointer, or a whole list, is null, the tensor is at its place in the arena.
 * An output whose size has no bound must be left there. Those places are reused: fill the inputs before every call,
 * and read the outputs before that. After MODEL_ERROR_CHECK the state may be partly updated, so reset it,
 * as after MODEL_ERROR_ARENA if MODEL_GROWING_SLOTS is not 0. */
int model_run(model_instance *instance, const void *const *inputs, void *const *outputs);

/* The functions below take dimensions, such as `instance.dims`. They may be null if MODEL_DIMS is 0. */

/* The size of the arena that a call needs without `grow_arena`. Sizes that depend on data count at their worst
 * case. Those that have none do not count: they take what room the arena has left. */
int model_arena_bytes(const ptrdiff_t *dims, size_t *bytes);

typedef struct model_tensor {
    const char *name;
    int rank;
    ptrdiff_t shape[MODEL_MAX_RANK + 1];
    size_t element_bytes;
    size_t bytes;  /* What a buffer must hold. An output that depends on data may use less; 0 if it has no bound. */
    size_t offset; /* Its place in the arena. */
} model_tensor;

/* Describe an input or an output. For an output whose shape depends on data, pass `instance.last_dims`. */
int model_input(const ptrdiff_t *dims, int index, model_tensor *tensor);
int model_output(const ptrdiff_t *dims, int index, model_tensor *tensor);

#if MODEL_CAN_GROW
/* Describes an output of the call that has just succeeded: its real shape and bytes, and its place if it was left
 * in the arena. */
int model_result(const model_instance *instance, int index, model_tensor *tensor);

/* As model_input and model_result for every index, in about the time of one. */
int model_every_input(const ptrdiff_t *dims, model_tensor *tensors);
int model_every_result(const model_instance *instance, model_tensor *tensors);

/* The sentence for an error that model_set_shapes or model_run has just given, in static storage. Unlike that of
 * model_error_message, it names the input and the axis, or the output. */
const char *model_explain(const model_instance *instance, int error);
#endif

#ifdef __cplusplus
}
#endif

#endif
