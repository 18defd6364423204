#include "cli/commands.h"
#include "watch/escort.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

static void print_overview(FILE *stream)
{
    fputs("trainmark " PROGRAM_SUMMARY ".\n\nUsage: trainmark COMMAND [FLAGS]\n\nCommands:\n",
          stream);
    for (size_t i = 0; commands[i]; i++)
        fprintf(stream, "  %-22s %s\n",
                format_phrase("%s %s", commands[i]->name, commands[i]->arguments).text,
                commands[i]->summary);
    fputs("\nExamples:\n"
          "  trainmark run\n"
          "  trainmark train resnet50 --batch 16,32\n"
          "  trainmark train convnet --data fashion-mnist --target-accuracy 0.9\n"
          "  trainmark compare offer-a offer-b\n\n"
          "'trainmark COMMAND --help' lists a command's flags; 'trainmark --version' the version.\n"
          "Exit codes: " EXIT_CODES ".\n",
          stream);
}

static void print_command_help(const struct command *command)
{
    printf("Usage: trainmark %s %s\n\n%s.\n\nExamples:\n%s\n"
           "Flags%s:\n",
           command->name, command_usage(command).text, command->summary, command->examples,
           command->takes_no_lists
               ? ""
               : " (those with ,.. take a list, which makes a case for each value)");
    options_print_help(command->options, !command->takes_no_lists, stdout);
}

static enum status find_command(const char *name, const struct command **found, struct error *error)
{
    struct suggestion suggestion = {.typed = name};
    for (size_t i = 0; commands[i]; i++) {
        *found = commands[i];
        if (strcmp(commands[i]->name, name) == 0)
            return ST_OK;
        suggestion_consider(&suggestion, commands[i]->name);
    }
    suggestion_consider(&suggestion, "--help");
    suggestion_consider(&suggestion, "--version");
    return FAIL(error, ST_INVALID, "unknown command '%s'.%s 'trainmark --help' lists them.", name,
                suggestion_phrase(&suggestion, "").text);
}

static bool asks_for_help(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

static enum exit_code run_command_line(int count, char **words)
{
    const struct command *command;
    struct error error;
    bool help = strcmp(words[1], "help") == 0;
    if (find_command(words[help ? 2 : 1], &command, &error) != ST_OK)
        return exit_with(&error);
    char *const *job = words + count;
    for (int i = 2; command->takes_job && i < count; i++) {
        if (strcmp(words[i], "--") == 0) {
            job = words + i + 1;
            count = i;
        }
    }
    for (int i = 2; i < count; i++)
        help |= asks_for_help(words[i]);
    if (help) {
        print_command_help(command);
        return EXIT_OK;
    }

    struct session session = {words, job};
    if (command->takes_job && !*job)
        return exit_with(&(struct error){
            ST_INVALID,
            "give the job after two dashes, as in 'trainmark watch -- python train.py'"});
    enum status status =
        settings_read_arguments(&session.settings, command->options, count - 2, words + 2, &error);
    if (status == ST_OK)
        status = session_init(&session, &error);
    const enum exit_code code = status == ST_OK ? command->run(&session) : exit_with(&error);
    session_release(&session);
    return code;
}

int main(int count, char **words)
{
    /* With a standard stream closed, the next file to be opened would receive its output. */
    for (int descriptor; (descriptor = open("/dev/null", O_RDWR)) >= 0;) {
        if (descriptor > STDERR_FILENO) {
            close(descriptor);
            break;
        }
    }
    /* Past a file-size limit or into a closed pipe, a write should fail like any other. */
    ignore_signal_here(SIGXFSZ);
    ignore_signal_here(SIGPIPE);

    if (count < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (asks_for_help(words[1]) || (count == 2 && strcmp(words[1], "help") == 0)) {
        print_overview(stdout);
        return EXIT_OK;
    }
    if (strcmp(words[1], "--version") == 0) {
        puts("trainmark " TRAINMARK_VERSION);
        return EXIT_OK;
    }
    if (strcmp(words[1], "worker") == 0)
        return worker_main(count - 2, words + 2);
    if (strcmp(words[1], "rank") == 0)
        return rank_main(count - 2, words + 2);
    const enum exit_code code = run_command_line(count, words);
    if (code != EXIT_OK || (fflush(stdout) == 0 && !ferror(stdout)))
        return (int)code;
    fputs("trainmark: cannot write to standard output\n", stderr);
    return EXIT_FAILED;
}
