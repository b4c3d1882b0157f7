/* Turns phonemes into a WAV file with a Piper voice.
 *
 *     speak WEIGHTS VOICE.onnx.json PHONEMES OUT.wav
 *
 * PHONEMES is IPA in UTF-8, as `espeak-ng -q --ipa` prints it.
 */
#define _POSIX_C_SOURCE 200112L

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "../support.h"
#include "voice.h"

#if VOICE_INPUTS != 3
#error "this takes a voice with one speaker"
#endif

USE_MODEL(voice, VOICE)

/* The first number after a key of the voice's settings. */
static double setting(const char *settings, const char *key, int key_length) {
    char quoted[32];
    snprintf(quoted, sizeof quoted, "\"%.*s\":", key_length, key);
    const char *found = strstr(settings, quoted);
    if (!found) {
        fprintf(stderr, "error: the voice has no %s\n", quoted);
        exit(1);
    }
    found += strlen(quoted);
    return strtod(found + strspn(found, " \r\n\t["), NULL);
}

/* Each phoneme is followed by a pause, and all lie between marks for the start and the end. */
static int64_t encode(const char *settings, const char *phonemes, int64_t *ids) {
    const char *table = strstr(settings, "\"phoneme_id_map\"");
    if (!table) fail("the voice has no phoneme_id_map");
    const int64_t pause = (int64_t)setting(table, "_", 1);
    int64_t count = 0;
    ids[count++] = (int64_t)setting(table, "^", 1);
    ids[count++] = pause;
    for (int length; *phonemes; phonemes += length) {
        for (length = 1; length < 4 && (phonemes[length] & 0xc0) == 0x80;) ++length;
        ids[count++] = (int64_t)setting(table, phonemes, length);
        ids[count++] = pause;
    }
    ids[count++] = (int64_t)setting(table, "$", 1);
    return count;
}

static void put(FILE *file, uint32_t value, int bytes) {
    for (int k = 0; k < bytes; ++k) fputc((int)(value >> 8 * k & 0xff), file);
}

/* One channel of 16 bits. */
static void write_wav(const char *path, const float *samples, uint32_t count, uint32_t rate) {
    FILE *file = fopen(path, "wb");
    if (!file) fail("cannot create the WAV file");
    fputs("RIFF", file), put(file, 36 + 2 * count, 4), fputs("WAVEfmt ", file), put(file, 16, 4);
    put(file, 1, 2), put(file, 1, 2), put(file, rate, 4), put(file, 2 * rate, 4), put(file, 2, 2), put(file, 16, 2);
    fputs("data", file), put(file, 2 * count, 4);
    for (uint32_t k = 0; k < count; ++k) put(file, (uint32_t)lrintf(fminf(fmaxf(samples[k], -1), 1) * 32767), 2);
    if (ferror(file) | fclose(file)) fail("cannot write the WAV file");
}

int main(int argc, char **argv) {
    if (argc != 5) fail("usage: speak WEIGHTS VOICE.onnx.json PHONEMES OUT.wav");
    size_t length;
    char *settings = read_file(argv[2], &length);
    int64_t *ids = allocate((2 * strlen(argv[3]) + 3) * sizeof *ids);
    const int64_t count = encode(settings, argv[3], ids);
#define SETTING(key) setting(settings, key, sizeof key - 1)
    const float scales[] = {(float)SETTING("noise_scale"), (float)SETTING("length_scale"), (float)SETTING("noise_w")};

    voice_instance voice;
    start_voice(&voice, argv[1]);
    const ptrdiff_t ids_shape[] = {1, (ptrdiff_t)count}, count_shape[] = {1}, scales_shape[] = {3};
    const ptrdiff_t *const shapes[] = {ids_shape, count_shape, scales_shape};
    const void *const inputs[] = {ids, &count, scales};
    check_voice(&voice, voice_set_shapes(&voice, shapes));
    /* Only the call learns how long the sound is, so that stays in the arena. */
    check_voice(&voice, voice_run(&voice, inputs, NULL));

    voice_tensor sound;
    check_voice(&voice, voice_result(&voice, 0, &sound));
    const float *samples = (const float *)((char *)voice.arena + sound.offset);
    write_wav(argv[4], samples, (uint32_t)(sound.bytes / sizeof(float)), (uint32_t)SETTING("sample_rate"));
    stop_voice(&voice);
    free(ids);
    free(settings);
    return 0;
}
