#include "cli/commands.h"
#include "manual/manual.h"

#include <stdlib.h>

/* As text and never as roff's requests, with the ASCII dashes and quotes that a shell needs. */
static void write_text(const char *text, FILE *stream)
{
    for (const char *c = text; *c; c++) {
        if (*c == '.' && (c == text || c[-1] == '\n'))
            fputs("\\&", stream);
        const char *escape = *c == '\\' ? "\\e" : *c == '-' ? "\\-" : *c == '\'' ? "\\(aq" : NULL;
        if (escape)
            fputs(escape, stream);
        else
            fputc(*c, stream);
    }
}

static void write_flag(const struct option_def *flag, bool marks_lists, FILE *stream)
{
    fputs(".TP\n\\fB\\-\\-", stream);
    write_text(flag->name, stream);
    if (flag->value_name) {
        fputs(" \\fI", stream);
        write_text(flag->value_name, stream);
    }
    fprintf(stream, "\\fR%s\n", marks_lists && flag->flags & OPTION_SWEEP ? ",.." : "");
    write_text(option_describe(flag).text, stream);
    fputc('\n', stream);
}

static void write_command(const struct command *command, FILE *stream)
{
    fprintf(stream, ".SS trainmark %s ", command->name);
    write_text(command_usage(command).text, stream);
    fputc('\n', stream);
    write_text(command->summary, stream);
    fputs(".\n.PP\n.nf\n", stream);
    write_text(command->examples, stream);
    fputs(".fi\n", stream);
    struct option_def *flags = options_list_flags(command->options);
    for (const struct option_def *flag = flags; flag->name; flag++)
        write_flag(flag, !command->takes_no_lists, stream);
    free(flags);
}

void write_man_page(FILE *stream)
{
    fputs(".TH TRAINMARK 1 \"\" \"trainmark " TRAINMARK_VERSION "\"\n"
          ".nh\n.ad l\n"
          ".SH NAME\n"
          "trainmark \\- " PROGRAM_SUMMARY "\n"
          ".SH SYNOPSIS\n"
          "\\fBtrainmark\\fR \\fICOMMAND\\fR [\\fIFLAGS\\fR]\n"
          ".SH DESCRIPTION\n"
          "A flag shown with ,.. takes a list, which makes a case for each value.\n",
          stream);
    for (size_t i = 0; commands[i]; i++) {
        fprintf(stream, ".TP\n.B %s\n", commands[i]->name);
        write_text(commands[i]->summary, stream);
        fputc('\n', stream);
    }
    fputs(".SH COMMANDS\n", stream);
    for (size_t i = 0; commands[i]; i++)
        write_command(commands[i], stream);
    fputs(".SH EXIT STATUS\n" EXIT_CODES ".\n"
          ".SH SEE ALSO\n"
          "The whole manual begins at\n"
          ".IR share/doc/trainmark/README.md ,\n"
          "under the folder that holds\n"
          ".IR bin/trainmark .\n",
          stream);
}
