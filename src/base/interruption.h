#pragma once

#include <stdbool.h>

/* After this, SIGINT, SIGTERM and SIGHUP only set a flag. */
void interruption_watch(void);
bool interruption_requested(void);
