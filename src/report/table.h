/* The one table type, for the terminal and for pages. */
#pragma once

#include "base/text.h"

#include <stdio.h>

enum { TABLE_MAX_COLUMNS = 12 };

struct table {
    const char *headings[TABLE_MAX_COLUMNS]; /* one that starts with '#' is of numbers */
    char **cells;
    int cell_count;
};

/* Adds the next cell, row by row. */
void table_cell(struct table *, const char *format, ...) PRINTF_LIKE(2);
void table_release(struct table *);

/* Both release the table, and write nothing for one with no rows. */
void table_print(struct table *, FILE *);
void table_write_html(struct table *, FILE *);
