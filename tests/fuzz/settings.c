/* Flags, suites and the other files that users write. Nothing is described or run. */
#include "fuzz.h"

#include "analysis/fleet/fleet.h"
#include "base/words.h"
#include "cli/commands.h"
#include "cli/runner.h"
#include "cli/suite.h"
#include "share/tenants.h"
#include "system/mig/wish.h"
#include "workloads/frameworks/interpreter.h"
#include "workloads/serving/remote.h"

#include <string.h>

static void release_cases(struct cases *cases)
{
    EXPECT(cases->count <= MAX_CASES);
    for (int i = 0; i < MIN(cases->count, 8); i++)
        json_decref(case_command(&cases->all[i]));
    cases_release(cases);
}

static void place_wish(const struct mig_wish *wish)
{
    struct mig_geometry geometry;
    struct mig_layout layout, again;
    struct error error = {0};
    EXPECT(mig_geometry_for("a100-80gb", &geometry));
    if (!is_accepted(mig_wish_place(wish, &geometry, &layout, &error), &error))
        return;
    json_t *described = mig_describe_layout(&layout, mig_memory_units(&geometry));
    EXPECT(mig_layout_from(described, &again) && again.count == layout.count);
    json_decref(described);
}

static void parse_places(const char *text)
{
    struct remote remote;
    struct error error = {0};
    if (is_accepted(remote_init(&remote, text, "convnet", 1, &error), &error))
        EXPECT(*remote.host.text && remote.port >= 0 && remote.port <= UINT16_MAX);
    remote_release(&remote);

    char *python = NULL;
    const struct job_config config = {.python = text, .framework = FRAMEWORK_PYTORCH};
    is_accepted(interpreter_find(&config, &python, &error), &error);
    free(python);
}

static void parse_values(const struct settings *settings)
{
    for (int i = 0; i < settings->count; i++) {
        struct hosts hosts = {0};
        struct mig_wish wish;
        struct error error = {0};
        is_accepted(setting_check(&settings->all[i], &error), &error);
        is_accepted(hosts_parse(&hosts, settings->all[i].text, &error), &error);
        hosts_release(&hosts);
        if (is_accepted(mig_wish_parse(&wish, settings->all[i].text, &error), &error))
            place_wish(&wish);
        parse_places(settings->all[i].text);
    }
}

static void parse_command(const struct command *command, const struct words *words)
{
    const struct workload *workload = workload_find(command->name);
    struct settings settings = {0};
    struct cases cases = {0};
    struct error error = {0};
    if (is_accepted(
            settings_read_arguments(&settings, command->options, words->count, words->all, &error),
            &error)) {
        parse_values(&settings);
        if (workload)
            is_accepted(cases_add_sweep(&cases, workload, &settings, "", &error), &error);
    }
    release_cases(&cases);
    settings_release(&settings);
}

void fuzz_flags(struct input input)
{
    struct words words = {0};
    const char *name = strsep(&input.bytes, "\n");
    for (const char *word; (word = strsep(&input.bytes, "\n"));)
        words_add(&words, "%s", word);
    for (size_t i = 0; commands[i]; i++)
        if (strcmp(commands[i]->name, name) == 0)
            parse_command(commands[i], &words);
    words_release(&words);
}

void fuzz_suite(struct input input)
{
    const struct suite_text text = {"suite.yaml", input.bytes, input.size};
    const struct suite_request request = {&text, input.size % 2, &(struct settings){0},
                                          runner_options, (int)(input.size % 3)};
    struct suite suite;
    struct cases cases = {0};
    json_t *mistakes = json_object();
    suite_read(&suite, &request, &cases, mistakes);
    settings_release(&suite.for_runner);
    release_cases(&cases);
    json_decref(mistakes);
}

void fuzz_settings_file(struct input input)
{
    const char *path = write_input("settings", input);
    struct error error = {0};
    struct hosts hosts = {0};
    is_accepted(hosts_read(&hosts, path, &error), &error);
    hosts_release(&hosts);

    json_t *spec = NULL, *mistakes = json_object();
    is_accepted(spec_read(path, &spec, &error), &error);
    json_decref(spec);

    struct mig_wish wish;
    if (is_accepted(parted_read(&(struct parted_request){path}, &wish, &error), &error))
        place_wish(&wish);

    struct mig_layout layout;
    json_t *saved = json_loadb(input.bytes, input.size, 0, NULL);
    if (mig_layout_from(saved, &layout))
        json_decref(mig_describe_layout(&layout, 8));
    json_decref(saved);

    struct tenant_config flags = {0};
    struct tenants tenants;
    tenant_set_defaults(&flags);
    tenants_read(&tenants, path, &flags, mistakes);
    EXPECT(tenants.count > 0 || json_object_size(mistakes));
    tenants_release(&tenants);
    json_decref(mistakes);
}
