/* A neural network, compiled by tosac for a microcontroller.
 *
 *     static model_arena arena;
 *     model_instance instance;
 *     int error = model_init(&instance, &model_weights, &arena, sizeof arena);
 *     memcpy(arena.bytes + MODEL_INPUT_0_OFFSET, input, MODEL_INPUT_0_BYTES);
 *     if (!error) error = model_run(&instance, NULL, NULL);
 *     if (!error) use(arena.bytes + MODEL_OUTPUT_0_OFFSET);
 *
 * A call may overwrite its input in the arena, so fill that before every call. An input in a buffer of your own
 * is only read. The code needs no heap, threads or files, and writes to no global variable.
 * Tensors are dense, row-major and little-endian.
 */
