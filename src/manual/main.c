/* Run by the build, and not installed. */
#include "base/memory.h"
#include "manual/manual.h"

#include <string.h>

int main(int count, char **words)
{
    static const struct {
        const char *name;
        void (*write)(FILE *);
    } forms[] = {{"man", write_man_page},
                 {"bash", write_bash_completion},
                 {"zsh", write_zsh_completion},
                 {"fish", write_fish_completion}};
    for (size_t i = 0; count == 3 && i < COUNT_OF(forms); i++) {
        if (strcmp(words[1], forms[i].name) != 0)
            continue;
        FILE *stream = fopen(words[2], "we");
        if (stream)
            forms[i].write(stream);
        if (stream && fclose(stream) == 0)
            return 0;
        perror(words[2]);
        return 1;
    }
    fputs("Usage: write_manual man|bash|zsh|fish FILE\n", stderr);
    return 2;
}
