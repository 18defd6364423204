/* What `explain` and `predict` found. */
#pragma once

#include "record/record.h"

void print_explanation(FILE *, const json_t *record);
void print_predictions(FILE *, const json_t *records);
