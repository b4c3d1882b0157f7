/* Whisper's input: 80 mel bands for each 10 ms of 30 seconds at 16 kHz, on a logarithmic scale. */
#include <math.h>
#include <stddef.h>

enum { RATE = 16000, SAMPLES = 30 * RATE, WINDOW = 400, HOP = 160, BINS = WINDOW / 2 + 1 };
enum { BANDS = 80, FRAMES = SAMPLES / HOP };

/* Slaney's scale is linear up to 1 kHz, which is 15 mels. The bands' edges are evenly spread up to 8 kHz. */
static double edge_in_hertz(int edge) {
    const double step = log(6.4) / 27, mels = (15 + log(RATE / 2000.0) / step) * edge / (BANDS + 1);
    return mels < 15 ? mels * 200 / 3 : 1000 * exp((mels - 15) * step);
}

static void power_spectrum(const float *sound, int frame, const double *cosines, double *power) {
    double windowed[WINDOW];
    for (int k = 0; k < WINDOW; ++k) {
        const int at = abs(frame * HOP + k - WINDOW / 2);
        windowed[k] = sound[at < SAMPLES ? at : 2 * (SAMPLES - 1) - at] * (0.5 - 0.5 * cosines[k]);
    }
    for (int bin = 0; bin < BINS; ++bin) {
        double real = 0, imaginary = 0;
        for (int k = 0; k < WINDOW; ++k) {
            real += windowed[k] * cosines[bin * k % WINDOW];
            imaginary += windowed[k] * cosines[(bin * k + WINDOW / 4) % WINDOW];
        }
        power[bin] = real * real + imaginary * imaginary;
    }
}

static void log_mel(const float sound[SAMPLES], float features[BANDS * FRAMES]) {
    double cosines[WINDOW], edges[BANDS + 2], power[BINS];
    for (int k = 0; k < WINDOW; ++k) cosines[k] = cos(2 * acos(-1) * k / WINDOW);
    for (int k = 0; k < BANDS + 2; ++k) edges[k] = edge_in_hertz(k);
    float loudest = -10;
    for (int frame = 0; frame < FRAMES; ++frame) {
        power_spectrum(sound, frame, cosines, power);
        for (int band = 0; band < BANDS; ++band) {
            const double low = edges[band], middle = edges[band + 1], high = edges[band + 2];
            double sum = 0;
            for (int bin = 0; bin < BINS; ++bin) {
                const double hertz = (double)bin * RATE / WINDOW;
                if (hertz <= low || hertz >= high) continue;
                sum += power[bin] * fmin((hertz - low) / (middle - low), (high - hertz) / (high - middle));
            }
            features[band * FRAMES + frame] = (float)log10(fmax(sum * 2 / (high - low), 1e-10));
            loudest = fmaxf(loudest, features[band * FRAMES + frame]);
        }
    }
    for (int k = 0; k < BANDS * FRAMES; ++k) features[k] = (fmaxf(features[k], loudest - 8) + 4) / 4;
}
