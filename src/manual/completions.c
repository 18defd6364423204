#include "cli/commands.h"
#include "cli/suite.h"
#include "manual/manual.h"
#include "models/models.h"

#include <stdlib.h>
#include <string.h>

/* Only text can be a path. */
static bool takes_files(const struct option_def *option)
{
    return option->type == OPTION_TEXT;
}

/* The values that are known by name, each after a space. */
static void write_values(const struct option_def *option, FILE *stream)
{
    for (const char *const *choice = option->choices; choice && *choice; choice++)
        fprintf(stream, " %s", *choice);
    if (strcmp(option->name, "model") == 0)
        for (const struct model *model = models; model->name; model++)
            fprintf(stream, " %s", model->name);
    if (strcmp(option->name, "suite") == 0)
        for (const struct builtin_suite *suite = builtin_suites; suite->name; suite++)
            fprintf(stream, " %s", suite->name);
}

static void write_argument_values(const struct command *command, FILE *stream)
{
    for (const struct option_def *option = command->options[0]; option->name; option++)
        if (option->flags & OPTION_POSITIONAL)
            write_values(option, stream);
}

static bool needs_value(const struct option_def *flag)
{
    return flag->type != OPTION_SWITCH && !flag->implied;
}

/* For between single quotes. Each of `special` gets a backslash. */
static void write_quoted(const char *text, const char *special, FILE *stream)
{
    for (; *text; text++)
        if (*text == '\'')
            fputs("'\\''", stream);
        else
            fprintf(stream, "%s%c", strchr(special, *text) ? "\\" : "", *text);
}

static void write_bash_command(const struct command *command, FILE *stream)
{
    struct option_def *flags = options_list_flags(command->options);
    for (const struct option_def *flag = flags; flag->name; flag++) {
        if (!needs_value(flag))
            continue;
        fprintf(stream, "    %s:--%s:*) words='", command->name, flag->name);
        write_values(flag, stream);
        fprintf(stream, "' files=%s ;;\n", takes_files(flag) ? "yes" : "");
    }
    fprintf(stream, "    %s:*:-) words='--help", command->name);
    for (const struct option_def *flag = flags; flag->name; flag++)
        fprintf(stream, " --%s", flag->name);
    fprintf(stream, "' ;;\n    %s:*) words='", command->name);
    write_argument_values(command, stream);
    fputs("' files=yes ;;\n", stream);
    free(flags);
}

void write_bash_completion(FILE *stream)
{
    fputs("_trainmark() {\n"
          "    local word=$2 before=$3 command=${COMP_WORDS[1]} words= files=\n"
          "    [[ $before != = ]] || before=${COMP_WORDS[COMP_CWORD - 2]}\n"
          "    ((COMP_CWORD > 1)) || command=\n"
          "    case $command:$before:${word:0:1} in\n"
          "    :* | help:*) words='--help --version",
          stream);
    for (size_t i = 0; commands[i]; i++)
        fprintf(stream, " %s", commands[i]->name);
    fputs("' ;;\n", stream);
    for (size_t i = 0; commands[i]; i++)
        write_bash_command(commands[i], stream);
    fputs("    esac\n"
          "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$word\")\n"
          "    [[ -z $files ]] || compopt -o default\n"
          "}\n"
          "complete -F _trainmark trainmark\n",
          stream);
}

static void write_zsh_command(const struct command *command, FILE *stream)
{
    fprintf(stream, "%s) _arguments -S --help \\\n", command->name);
    struct option_def *flags = options_list_flags(command->options);
    for (const struct option_def *flag = flags; flag->name; flag++) {
        fprintf(stream, "    '--%s%s[", flag->name, needs_value(flag) ? "=" : "");
        write_quoted(flag->help, "\\[]:", stream);
        fputc(']', stream);
        if (needs_value(flag)) {
            fputs(":value: _alternative \"names\\:name\\:(", stream);
            write_values(flag, stream);
            fprintf(stream, ")\"%s", takes_files(flag) ? " files\\:file\\:_files" : "");
        }
        fputs("' \\\n", stream);
    }
    fputs("    '*:argument: _alternative \"names:name:(", stream);
    write_argument_values(command, stream);
    fputs(")\" files:file:_files' ;;\n", stream);
    free(flags);
}

void write_zsh_completion(FILE *stream)
{
    fputs("#compdef trainmark\nif ((CURRENT == 2)); then\n    local -a names=(\n", stream);
    for (size_t i = 0; commands[i]; i++) {
        fprintf(stream, "        '%s:", commands[i]->name);
        write_quoted(commands[i]->summary, "\\", stream);
        fputs("'\n", stream);
    }
    fputs("    )\n    _describe command names\n    return\nfi\n"
          "shift words\n((CURRENT--))\ncase $words[1] in\n",
          stream);
    for (size_t i = 0; commands[i]; i++)
        write_zsh_command(commands[i], stream);
    fputs("esac\n", stream);
}

static void write_fish_command(const struct command *command, FILE *stream)
{
    fprintf(stream, "complete -c trainmark -f -n __fish_use_subcommand -a %s -d '", command->name);
    write_quoted(command->summary, "\\", stream);
    const struct phrase start =
        format_phrase("complete -c trainmark -n '__trainmark_in %s'", command->name);
    fprintf(stream, "'\n%s -l help -d 'list the flags'\n%s -a '", start.text, start.text);
    write_argument_values(command, stream);
    fputs("'\n", stream);
    struct option_def *flags = options_list_flags(command->options);
    for (const struct option_def *flag = flags; flag->name; flag++) {
        fprintf(stream, "%s -l %s", start.text, flag->name);
        if (needs_value(flag)) {
            fprintf(stream, " %s -a '", takes_files(flag) ? "-r" : "-x");
            write_values(flag, stream);
            fputc('\'', stream);
        }
        fputs(" -d '", stream);
        write_quoted(flag->help, "\\", stream);
        fputs("'\n", stream);
    }
    free(flags);
}

void write_fish_completion(FILE *stream)
{
    fputs("function __trainmark_in\n"
          "    set -l words (commandline -opc)\n"
          "    test \"$words[2]\" = $argv[1]\n"
          "end\n",
          stream);
    for (size_t i = 0; commands[i]; i++)
        write_fish_command(commands[i], stream);
}
