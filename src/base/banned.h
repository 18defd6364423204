/* Forced into every source file: libc calls that overflow buffers or hide parse errors. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#undef sprintf
#pragma GCC poison strcpy strcat strncat strtok sprintf vsprintf gets
#pragma GCC poison atoi atol atoll atof rand srand popen

/* Not poisoned, since libjpeg's header has it in macros that we never use. */
#define strncpy banned_strncpy
