/* What a model is asked to do, and the conventions that it shares with its data. */
#pragma once

#include <stdbool.h>

enum task {
    TASK_IMAGES,
    TASK_CLASSIFY,   /* tokens -> a class */
    TASK_CONTINUE,   /* tokens -> each one's successor */
    TASK_TRANSLATE,  /* tokens -> other tokens */
    TASK_TRANSCRIBE, /* a spectrogram -> letters */
    TASK_DETECT,     /* an image -> its objects' boxes and classes */
    TASK_GENERATE,   /* noise -> an image */
    TASK_PLAY,       /* a game's frames -> an action */
};

static inline bool task_takes_sequences(enum task task)
{
    return task >= TASK_CLASSIFY && task <= TASK_TRANSCRIBE;
}

static inline bool task_has_classes(enum task task)
{
    return task == TASK_IMAGES || task == TASK_CLASSIFY || task == TASK_DETECT;
}

enum { NOISE_SIZE = 128, CRITIC_STEPS = 5 };

enum { GAME_SIDE = 84, STACKED_FRAMES = 4, GAME_ACTIONS = 3 };
static const double REWARD_DISCOUNT = 0.99;

/* A detector's input for images of that height, and up to a third wider. Its features have a pixel
 * for each 16. */
static inline int canvas_height(int height)
{
    return (height + 15) / 16 * 16;
}

static inline int canvas_width(int height)
{
    return canvas_height(height * 4 / 3);
}

/* The start of a translator's vocabulary. */
enum { TOKEN_PADDING, TOKEN_START, TOKEN_END, TOKEN_UNKNOWN, FIRST_WORD };

/* Windows of 20 ms every 10 ms, whose bins lie 50 Hz apart and reach 8 kHz. */
enum { FRAMES_PER_SECOND = 100, SPECTRUM_BINS = 161 };
/* A clip of n frames gives n / 2 outputs, rounded up. */
enum { FRAMES_PER_OUTPUT = 2 };

/* By label. The first stands for CTC's blank. */
#define ALPHABET "_ 'abcdefghijklmnopqrstuvwxyz"
enum { ALPHABET_SIZE = sizeof ALPHABET - 1 };
