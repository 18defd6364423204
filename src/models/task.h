/* What a model is asked to do, and the conventions that it shares with its data. */
#pragma once

enum task {
    TASK_IMAGES,
    TASK_CLASSIFY,   /* tokens -> a class */
    TASK_CONTINUE,   /* tokens -> each one's successor */
    TASK_TRANSLATE,  /* tokens -> other tokens */
    TASK_TRANSCRIBE, /* a spectrogram -> letters */
};

/* The start of a translator's vocabulary. */
enum { TOKEN_PADDING, TOKEN_START, TOKEN_END, TOKEN_UNKNOWN, FIRST_WORD };

/* Windows of 20 ms every 10 ms, whose bins lie 50 Hz apart and reach 8 kHz. */
enum { FRAMES_PER_SECOND = 100, SPECTRUM_BINS = 161 };
/* A clip of n frames gives n / 2 outputs, rounded up. */
enum { FRAMES_PER_OUTPUT = 2 };

/* By label. The first stands for CTC's blank. */
#define ALPHABET "_ 'abcdefghijklmnopqrstuvwxyz"
enum { ALPHABET_SIZE = sizeof ALPHABET - 1 };
