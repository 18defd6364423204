/* Records as text for a terminal. Everything that a user or a file supplied is made harmless. */
#pragma once

#include "base/text.h"
#include "record/record.h"

#include <stdio.h>

/* One line, without the newline in `format`, with control characters replaced. */
void print_line(FILE *, const char *format, ...) PRINTF_LIKE(2);
void print_sentences(FILE *, const char *prefix, const json_t *sentences);

/* The results of one command, shown as each case ends. */
struct screen {
    FILE *stream;
    bool is_brief;  /* a suite's: one line of ceilings, and no tables of probes or profiles */
    bool is_single; /* there is one case, and room for its details */
    bool has_ranks; /* some training has several */
    int name_width;
    bool has_output;
    const char *header;     /* of the rows that are being printed, or NULL */
    struct phrase ceilings; /* waiting for its line to fill */
    struct phrase gpu;      /* that the latest result is of, or empty */
};

void screen_add(struct screen *, const char *name, const json_t *record);
/* Pooled figures for repeated cases, and the findings. */
void screen_finish(struct screen *, const json_t *records);
