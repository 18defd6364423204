#pragma once

#include "record/record.h"

/* Gives a finished record of `explain` its "verdict", "finding", "advice" and "fix". `command` is
 * the words that ran it, and `system` this host's inventory. */
void name_bottleneck(json_t *record, const json_t *command, const json_t *system);
