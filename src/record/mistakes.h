/* Bad input is collected, so that a user sees all of it at once. */
#pragma once

#include "record/record.h"

enum { MOST_MISTAKES = 40 };

/* `mistakes` is an object used as a set. `place` is "FILE:LINE", or empty. */
void mistakes_add(json_t *mistakes, const char *place, const char *format, ...) PRINTF_LIKE(3);
bool mistakes_are_full(const json_t *mistakes);

/* If there are any, prints all but the last, which becomes the error. */
enum status mistakes_report(json_t *mistakes, struct error *);
