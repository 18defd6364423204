/* A speech model's input. A window lasts 20 ms at any sample rate, so that a bin stands for the
 * same frequency and no clip needs resampling. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The windows that fit whole, and 1 for a clip that is shorter than a window. */
int64_t spectrogram_frames(int64_t samples, int rate);

/* Fills frames x SPECTRUM_BINS log magnitudes, with a mean of 0 and a deviation of 1, or with zeros
 * for silence. False if the samples are so large that they overflow. Thread-safe. */
bool spectrogram_compute(const float *samples, int64_t count, int rate, float *to);
