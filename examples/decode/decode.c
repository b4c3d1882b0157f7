/* Greedy decoding with a language model whose key and value cache lives in the instance.
 *
 *     decode WEIGHTS THREADS COUNT TOKEN...
 *
 * Prints the COUNT tokens that follow the given ones. The model takes input_ids, attention_mask and position_ids,
 * each int64 with a batch of one, and gives float32 logits.
 */
#define _POSIX_C_SOURCE 200112L

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "llm.h"
#include "llm_pool.h"

#if LLM_INPUTS != 3 || LLM_OUTPUTS != 1
#error "compile the model with --state 'present.*=past_key_values.*'"
#endif

static void fail(const char *message) {
    fprintf(stderr, "error: %s\n", message);
    exit(1);
}

static void check(int error) {
    if (error) fail(llm_error_message(error));
}

static void *allocate(size_t bytes) {
    void *block = NULL;
    if (posix_memalign(&block, LLM_ALIGNMENT, bytes)) fail("out of memory");
    return block;
}

static void *read_weights(const char *path) {
    void *weights = allocate(LLM_WEIGHTS_BYTES);
    FILE *file = fopen(path, "rb");
    if (!file || fread(weights, 1, LLM_WEIGHTS_BYTES, file) != LLM_WEIGHTS_BYTES) fail("cannot read the weights");
    fclose(file);
    return weights;
}

/* The arena that a call needs depends on its dimensions. */
static void make_room(llm_instance *instance) {
    size_t bytes;
    check(llm_arena_bytes(instance->dims, &bytes));
    if (bytes <= instance->arena_bytes) return;
    void *old_arena = instance->arena;
    bytes += bytes / 8;
    check(llm_move_arena(instance, allocate(bytes), bytes));
    free(old_arena);
}

static void *place_of_input(const llm_instance *instance, int index) {
    llm_tensor tensor;
    check(llm_input(instance->dims, index, &tensor));
    return (char *)instance->arena + tensor.offset;
}

/* Shows the model tokens[seen..length), and returns the likeliest next one. */
static int64_t predict(llm_instance *instance, const int64_t *tokens, ptrdiff_t seen, ptrdiff_t length) {
    const ptrdiff_t new_shape[] = {1, length - seen}, whole_shape[] = {1, length};
    const ptrdiff_t *const shapes[] = {new_shape, whole_shape, new_shape};
    check(llm_set_shapes(instance, shapes));
    make_room(instance);

    int64_t *mask = place_of_input(instance, 1), *positions = place_of_input(instance, 2);
    for (ptrdiff_t k = 0; k < length; ++k) mask[k] = 1;
    for (ptrdiff_t k = seen; k < length; ++k) positions[k - seen] = k;
    const void *const inputs[] = {tokens + seen, NULL, NULL};
    check(llm_run(instance, inputs, NULL));

    llm_tensor output;
    check(llm_output(instance->last_dims, 0, &output));
    const ptrdiff_t vocabulary = output.shape[2];
    const float *logits = (const float *)((char *)instance->arena + output.offset) + (output.shape[1] - 1) * vocabulary;
    int64_t best = 0;
    for (ptrdiff_t k = 1; k < vocabulary; ++k) {
        if (logits[k] > logits[best]) best = k;
    }
    return best;
}

int main(int argc, char **argv) {
    if (argc < 5 || atoi(argv[3]) < 0) fail("usage: decode WEIGHTS THREADS COUNT TOKEN...");
    const ptrdiff_t prompt_length = argc - 4, full_length = prompt_length + atoi(argv[3]);
    int64_t *tokens = allocate((size_t)full_length * sizeof *tokens);
    for (ptrdiff_t k = 0; k < prompt_length; ++k) tokens[k] = atoll(argv[4 + k]);

    static llm_pool pool;
    llm_instance instance;
    void *weights = read_weights(argv[1]);
    check(llm_init(&instance, weights, allocate(LLM_STATE_BYTES), LLM_STATE_BYTES));
    if (llm_pool_start(&pool, atoi(argv[2]))) fail("cannot start the threads");
    instance.parallel_for = llm_pool_run;
    instance.parallel_context = &pool;

    for (ptrdiff_t seen = 0, length = prompt_length; length < full_length; seen = length++) {
        tokens[length] = predict(&instance, tokens, seen, length);
        printf("%lld\n", (long long)tokens[length]);
        fflush(stdout);
    }

    llm_pool_stop(&pool);
    free(instance.arena);
    free(weights);
    free(tokens);
    return 0;
}
