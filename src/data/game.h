/* A game of paddle and bricks, in place of Atari's Breakout. docs/other-models.md has its rules. */
#pragma once

#include "data/dataset.h"

enum { ACTION_STAY, ACTION_LEFT, ACTION_RIGHT };
enum { BRICK_ROWS = 6 };

/* All that follows is a function of the key and the actions. */
struct game {
    uint64_t key, serves;
    int paddle, ball[2], speed[2]; /* pairs are x, then y */
    uint16_t bricks[BRICK_ROWS];
    int balls_left, moves, points;
};

struct outcome {
    int reward;
    bool ends_return; /* a ball was lost, or the game is over */
    int final_points; /* -1 unless the game is over. The next has then begun */
};

void game_start(struct game *, uint64_t key);
struct outcome game_move(struct game *, int action);

/* A pixel has a byte of each frame, the oldest lowest. `before` may be NULL, or the same. */
enum { STACK_PIXELS = GAME_SIDE * GAME_SIDE };
void game_stack_frame(const struct game *, const uint32_t *before, uint32_t *after);

/* What stands for the game where a job expects data. It has no samples to read. */
struct dataset *game_dataset(void);
