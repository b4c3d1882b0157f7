/* Transcribes up to 30 seconds of English with a multilingual Whisper, whose caches live in the decoder's instance.
 *
 *     transcribe ENCODER_WEIGHTS DECODER_WEIGHTS SOUND.wav
 *
 * Prints the tokens. The sound has one channel of 16 bits, at any rate.
 */
#define _POSIX_C_SOURCE 200112L

#include <stdint.h>
#include <string.h>

#include "../support.h"
#include "decoder.h"
#include "encoder.h"
#include "spectrogram.h"

#if DECODER_INPUTS != 3 || DECODER_OUTPUTS != 1
#error "compile decoder_model_merged.onnx with --state 'present.*=past_key_values.*'"
#endif

USE_MODEL(encoder, ENCODER)
USE_MODEL(decoder, DECODER)

enum { END = 50257, START = 50258, ENGLISH = 50259, TRANSCRIBE = 50359, NO_TIMESTAMPS = 50363, MOST_TOKENS = 440 };

static size_t number(const char *bytes, int count) {
    size_t value = 0;
    while (count--) value = value << 8 | (unsigned char)bytes[count];
    return value;
}

/* Resamples linearly, and leaves the rest of `sound` silent. */
static void read_wav(const char *path, float sound[SAMPLES]) {
    size_t length, rate = 0, at = 12;
    char *file = read_file(path, &length);
    for (; at + 24 <= length && memcmp(file + at, "data", 4); at += 8 + (number(file + at + 4, 4) + 1) / 2 * 2) {
        const int is_plain = number(file + at + 8, 2) == 1 && number(file + at + 10, 2) == 1;
        if (!memcmp(file + at, "fmt ", 4) && is_plain && number(file + at + 22, 2) == 16) rate = number(file + at + 12, 4);
    }
    if (!rate || at + 24 > length) fail("the sound must be a WAV file with one channel of 16 bits");
    const size_t stated = number(file + at + 4, 4), count = (stated < length - at - 8 ? stated : length - at - 8) / 2;
    for (int k = 0; k < SAMPLES; ++k) {
        const double position = (double)k * (double)rate / RATE, share = position - floor(position);
        if (position + 1 >= (double)count) break;
        const char *pair = file + at + 8 + 2 * (size_t)position;
        sound[k] = (float)(((int16_t)number(pair, 2) * (1 - share) + (int16_t)number(pair + 2, 2) * share) / 32768);
    }
    free(file);
}

/* Shows the decoder some tokens, and returns the likeliest next one. The first call fills the caches. */
static int64_t predict(decoder_instance *decoder, const encoder_instance *encoder, const int64_t *tokens,
                       ptrdiff_t count, uint8_t has_cache) {
    encoder_tensor heard;
    check_encoder(encoder, encoder_result(encoder, 0, &heard));
    const ptrdiff_t tokens_shape[] = {1, count}, flag_shape[] = {1};
    const ptrdiff_t *const shapes[] = {tokens_shape, heard.shape, flag_shape};
    const void *const inputs[] = {tokens, (char *)encoder->arena + heard.offset, &has_cache};
    check_decoder(decoder, decoder_set_shapes(decoder, shapes));
    check_decoder(decoder, decoder_run(decoder, inputs, NULL));

    decoder_tensor output;
    check_decoder(decoder, decoder_result(decoder, 0, &output));
    const float *logits = (const float *)((char *)decoder->arena + output.offset) + (count - 1) * output.shape[2];
    int64_t best = 0;
    for (int64_t k = 1; k <= END; ++k) {
        if (logits[k] > logits[best]) best = k;
    }
    return best;
}

int main(int argc, char **argv) {
    if (argc != 4) fail("usage: transcribe ENCODER_WEIGHTS DECODER_WEIGHTS SOUND.wav");
    static float sound[SAMPLES], features[BANDS * FRAMES];
    read_wav(argv[3], sound);
    log_mel(sound, features);

    encoder_instance encoder;
    start_encoder(&encoder, argv[1]);
    const ptrdiff_t features_shape[] = {1, BANDS, FRAMES}, *const shapes[] = {features_shape};
    const void *const inputs[] = {features};
    check_encoder(&encoder, encoder_set_shapes(&encoder, shapes));
    check_encoder(&encoder, encoder_run(&encoder, inputs, NULL));

    decoder_instance decoder;
    start_decoder(&decoder, argv[2]);
    const int64_t prompt[] = {START, ENGLISH, TRANSCRIBE, NO_TIMESTAMPS};
    int64_t token = predict(&decoder, &encoder, prompt, 4, 0);
    for (int count = 0; token != END && count < MOST_TOKENS; ++count) {
        printf("%lld\n", (long long)token);
        token = predict(&decoder, &encoder, &token, 1, 1);
    }
    stop_decoder(&decoder);
    stop_encoder(&encoder);
    return 0;
}
