/* Text for HTML and SVG. Whatever a user or a file supplied goes through here, and stays text. */
#pragma once

#include <stdio.h>

void write_escaped(FILE *, const char *text);

/* <TAG ATTRIBUTES>text</TAG>, where `opening` is "TAG ATTRIBUTES" and is trusted. */
void write_element(FILE *, const char *opening, const char *text);
