/* The manual page and the shells' completions, written from the commands' option tables. */
#pragma once

#include <stdio.h>

void write_man_page(FILE *);
void write_bash_completion(FILE *);
void write_zsh_completion(FILE *);
void write_fish_completion(FILE *);
