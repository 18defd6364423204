/* Records as text for a terminal. Everything that a user or a file supplied is made harmless. */
#pragma once

#include "base/text.h"
#include "record/record.h"

#include <stdio.h>

/* One line, without the newline in `format`, with control characters replaced. */
void print_line(FILE *, const char *format, ...) PRINTF_LIKE(2);

/* "AMD EPYC, 2 cores usable, AVX2, 23.5 GiB" */
struct phrase machine_phrase(const json_t *system);
void print_system(FILE *, const json_t *system);

/* A table that grows a row as each case ends. */
struct training_table {
    int name_width;
    bool has_header;
};
void print_training_row(FILE *, struct training_table *, const char *name, const json_t *record);

/* What the records of one command show, in a few sentences. */
void print_training_findings(FILE *, const json_t *records);
