/* What was read from other tools' logs. */
#pragma once

#include "record/record.h"

void print_imports(FILE *, const json_t *records);
