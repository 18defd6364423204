/* A compare record, for people. */
#pragma once

#include "report/page.h"

struct phrase comparison_verdict(const json_t *record);
void print_comparison(FILE *, const json_t *record);
/* Initialises the page. */
void comparison_page(struct page *, const json_t *record);
