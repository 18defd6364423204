#include "data/sequences/spectrogram.h"

#include "base/memory.h"
#include "models/task.h"

#include <kiss_fftr.h>
#include <math.h>

enum { WINDOWS_PER_SECOND = 50 };
/* Magnitudes grow with the window, so they are scaled to those of 16 kHz. */
enum { USUAL_WINDOW = 2 * (SPECTRUM_BINS - 1) };

struct fourier {
    int size;
    float *window, *frame;
    kiss_fft_cpx *complex_frame, *bins;
    /* One of the two: the faster transform for real input takes only even sizes. */
    kiss_fftr_cfg even;
    kiss_fft_cfg odd;
};

static int window_size(int rate)
{
    return (rate + WINDOWS_PER_SECOND / 2) / WINDOWS_PER_SECOND;
}

int64_t spectrogram_frames(int64_t samples, int rate)
{
    const int64_t starts = samples - window_size(rate) + 1;
    return starts > 0 ? divide_up(starts * FRAMES_PER_SECOND, rate) : 1;
}

static struct fourier fourier_new(int size)
{
    struct fourier fourier = {
        .size = size,
        .window = xcalloc((size_t)size, sizeof(float)),
        .frame = xcalloc((size_t)size, sizeof(float)),
        .complex_frame = xcalloc((size_t)size, sizeof(kiss_fft_cpx)),
        .bins = xcalloc((size_t)size, sizeof(kiss_fft_cpx)),
    };
    for (int i = 0; i < size; i++)
        fourier.window[i] = (float)((0.54 - 0.46 * cos(2 * M_PI * i / size)) * USUAL_WINDOW / size);
    size_t bytes = 0;
    if (size % 2) {
        kiss_fft_alloc(size, 0, NULL, &bytes);
        fourier.odd = kiss_fft_alloc(size, 0, xcalloc(bytes, 1), &bytes);
    } else {
        kiss_fftr_alloc(size, 0, NULL, &bytes);
        fourier.even = kiss_fftr_alloc(size, 0, xcalloc(bytes, 1), &bytes);
    }
    return fourier;
}

static void fourier_release(struct fourier *fourier)
{
    free(fourier->window);
    free(fourier->frame);
    free(fourier->complex_frame);
    free(fourier->bins);
    free(fourier->even);
    free(fourier->odd);
}

static void compute_frame(const struct fourier *fourier, const float *samples, int64_t available,
                          float *to)
{
    for (int i = 0; i < fourier->size; i++)
        fourier->frame[i] = i < available ? samples[i] * fourier->window[i] : 0;
    if (fourier->even) {
        kiss_fftr(fourier->even, fourier->frame, fourier->bins);
    } else {
        for (int i = 0; i < fourier->size; i++)
            fourier->complex_frame[i].r = fourier->frame[i];
        kiss_fft(fourier->odd, fourier->complex_frame, fourier->bins);
    }
    for (int i = 0; i < SPECTRUM_BINS; i++) {
        const kiss_fft_cpx bin = i <= fourier->size / 2 ? fourier->bins[i] : (kiss_fft_cpx){0};
        to[i] = log1pf(sqrtf(bin.r * bin.r + bin.i * bin.i));
    }
}

static bool standardize(float *values, int64_t count)
{
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < count; i++)
        sum += values[i];
    const double mean = sum / (double)count;
    for (int64_t i = 0; i < count; i++)
        squares += (values[i] - mean) * (values[i] - mean);
    const double scale = squares > 0 ? sqrt((double)count / squares) : 0;
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)((values[i] - mean) * scale);
    return isfinite(sum);
}

bool spectrogram_compute(const float *samples, int64_t count, int rate, float *to)
{
    const int64_t frames = spectrogram_frames(count, rate);
    struct fourier fourier = fourier_new(window_size(rate));
    for (int64_t frame = 0; frame < frames; frame++) {
        const int64_t start = frame * rate / FRAMES_PER_SECOND;
        compute_frame(&fourier, samples + start, count - start, to + frame * SPECTRUM_BINS);
    }
    fourier_release(&fourier);
    return standardize(to, frames * SPECTRUM_BINS);
}
