#include "data/game.h"

#include "base/memory.h"
#include "base/random.h"

enum { BRICK_COLUMNS = 12, BRICK_WIDTH = 7, BRICK_HEIGHT = 3, BRICKS_TOP = 15 };
enum { PADDLE_WIDTH = 12, PADDLE_TOP = 79, PADDLE_SPEED = 2, THICKNESS = 2 };
enum { SERVING_ROW = 36, SERVING_MARGIN = 10, FARTHEST = GAME_SIDE - THICKNESS };
enum { BALLS = 3, TICKS_IN_MOVE = 3, MOST_MOVES = 1000 };
enum { BRICK_GREY = 96, GREY_STEP = 16, WHITE = 255 };
enum { MOVES_IN_EPOCH = 100000 };

/* Sideways, by the quarter of the paddle that the ball meets. */
static const int SLANTS[] = {-2, -1, 1, 2};

static void serve(struct game *game)
{
    const uint64_t bits = random_bits(game->key, game->serves++);
    game->ball[0] =
        SERVING_MARGIN + (int)(bits / COUNT_OF(SLANTS) % (FARTHEST - 2 * SERVING_MARGIN));
    game->ball[1] = SERVING_ROW;
    game->speed[0] = SLANTS[bits % COUNT_OF(SLANTS)];
    game->speed[1] = 1;
}

static void begin(struct game *game)
{
    *game =
        (struct game){game->key, game->serves, (GAME_SIDE - PADDLE_WIDTH) / 2, .balls_left = BALLS};
    for (int row = 0; row < BRICK_ROWS; row++)
        game->bricks[row] = (1 << BRICK_COLUMNS) - 1;
    serve(game);
}

void game_start(struct game *game, uint64_t key)
{
    *game = (struct game){key};
    begin(game);
}

static void fly(struct game *game)
{
    for (int axis = 0; axis < 2; axis++) {
        const int next = game->ball[axis] + game->speed[axis];
        if (next < 0 || (axis == 0 && next > FARTHEST))
            game->speed[axis] = -game->speed[axis];
        game->ball[axis] += game->speed[axis];
    }
}

static void meet_paddle(struct game *game)
{
    const int reach = game->ball[0] + THICKNESS - 1 - game->paddle,
              places = PADDLE_WIDTH + THICKNESS - 1;
    if (game->ball[1] + THICKNESS != PADDLE_TOP || reach < 0 || reach >= places)
        return;
    game->speed[0] = SLANTS[reach * (int)COUNT_OF(SLANTS) / places];
    game->speed[1] = -1;
}

static bool breaks_brick(struct game *game)
{
    const int depth = game->ball[1] - BRICKS_TOP, brick = 1 << game->ball[0] / BRICK_WIDTH;
    if (depth < 0 || depth >= BRICK_ROWS * BRICK_HEIGHT ||
        !(game->bricks[depth / BRICK_HEIGHT] & brick))
        return false;
    game->bricks[depth / BRICK_HEIGHT] ^= (uint16_t)brick;
    game->speed[1] = -game->speed[1];
    return true;
}

struct outcome game_move(struct game *game, int action)
{
    const int push = PADDLE_SPEED * ((action == ACTION_RIGHT) - (action == ACTION_LEFT));
    struct outcome outcome = {.final_points = -1};
    for (int tick = 0; tick < TICKS_IN_MOVE && !outcome.ends_return; tick++) {
        game->paddle = MIN(MAX(game->paddle + push, 0), GAME_SIDE - PADDLE_WIDTH);
        fly(game);
        meet_paddle(game);
        outcome.reward += breaks_brick(game);
        outcome.ends_return = game->ball[1] == FARTHEST;
    }
    game->points += outcome.reward;
    game->balls_left -= outcome.ends_return;
    if (++game->moves == MOST_MOVES || !game->balls_left ||
        game->points == BRICK_ROWS * BRICK_COLUMNS) {
        outcome = (struct outcome){outcome.reward, true, game->points};
        begin(game);
    } else if (outcome.ends_return) {
        serve(game);
    }
    return outcome;
}

enum { NEWEST_SHIFT = 8 * (STACKED_FRAMES - 1) };

static void paint(uint32_t *stack, struct box box, uint32_t grey)
{
    for (int y = box.top; y < box.top + box.height; y++)
        for (int at = y * GAME_SIDE + box.left, end = at + box.width; at < end; at++)
            stack[at] |= grey << NEWEST_SHIFT;
}

void game_stack_frame(const struct game *game, const uint32_t *before, uint32_t *after)
{
    if (!before)
        before = memset(after, 0, STACK_PIXELS * sizeof *after);
#pragma omp simd
    for (int at = 0; at < STACK_PIXELS; at++)
        after[at] = before[at] >> 8;
    for (int row = 0; row < BRICK_ROWS; row++)
        for (int column = 0; column < BRICK_COLUMNS; column++)
            if (game->bricks[row] >> column & 1)
                paint(after,
                      (struct box){column * BRICK_WIDTH, BRICKS_TOP + row * BRICK_HEIGHT,
                                   BRICK_WIDTH, BRICK_HEIGHT},
                      (uint32_t)(BRICK_GREY + GREY_STEP * row));
    paint(after, (struct box){game->paddle, PADDLE_TOP, PADDLE_WIDTH, THICKNESS}, WHITE);
    paint(after, (struct box){game->ball[0], game->ball[1], THICKNESS, THICKNESS}, WHITE);
}

static void close_game(struct dataset *dataset)
{
    free(dataset);
}

struct dataset *game_dataset(void)
{
    static const struct dataset_format format = {"game", NULL, close_game};
    struct dataset *dataset = xcalloc(1, sizeof *dataset);
    *dataset = (struct dataset){.format = &format,
                                .size = {STACKED_FRAMES, GAME_SIDE, GAME_SIDE},
                                .samples = {[SPLIT_TRAIN] = MOVES_IN_EPOCH, [SPLIT_TEST] = 1},
                                .shuffles = true,
                                .fingerprint = {"bricks"}};
    return dataset;
}
