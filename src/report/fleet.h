/* A record of `check`, for people. */
#pragma once

#include "report/page.h"

void print_check(FILE *, const json_t *record);
/* Initialises the page. */
void check_page(struct page *, const json_t *record);

/* A cell for each host. `ratios` are to the median, or null. NULL if there is nothing to draw. */
char *heat_map_svg(const json_t *hosts, const json_t *ratios, const json_t *marked,
                   double tolerance, const char *title);
