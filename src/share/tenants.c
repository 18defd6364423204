#include "share/tenants.h"

#include "record/document.h"

#include <regex.h>

const char *const tenant_task_names[] = {"infer", "train", NULL};

static const struct option_def flag_keys[] = {TENANT_OPTIONS, {0}};
static const struct option_def file_keys[] = {
    {"name", TEXT_AT(struct tenant_config, name)},
    {"portion", INT_AT(struct tenant_config, portion), .min = 1, .max = 1024},
    {"copies", INT_AT(struct tenant_config, copies), .min = 1, .max = MOST_TENANTS},
    {0},
};

static const char EXAMPLE[] =
    "A tenant is a line such as '- infer: resnet50', with its settings under it";

void tenant_set_defaults(struct tenant_config *config)
{
    options_set_defaults(flag_keys, config);
}

bool tenant_is_open(const struct tenant_config *config)
{
    return config->role == ROLE_INFER && !isnan(config->load.rate);
}

int tenant_portion(const struct tenant *tenant)
{
    return (int)MAX(tenant->config.portion, 1);
}

int tenants_total_portions(const struct tenants *tenants)
{
    int total = 0;
    for (int i = 0; i < tenants->count; i++)
        total += tenant_portion(&tenants->all[i]);
    return total;
}

void tenants_portions(const struct tenants *tenants, int *portions)
{
    for (int i = 0; i < tenants->count; i++)
        portions[i] = tenant_portion(&tenants->all[i]);
}

static bool reads_as_slice(const char *name)
{
    regex_t form;
    if (regcomp(&form, "^(whole|([0-9]c\\.)?[0-9]g(\\.[0-9]+gb([-+][a-z.]+)?)?)$",
                REG_EXTENDED | REG_ICASE | REG_NOSUB) != 0)
        BUG("out of memory");
    const bool matches = regexec(&form, name, 0, NULL, 0) == 0;
    regfree(&form);
    return matches;
}

static void add_copies(struct tenants *tenants, const struct tenant_config *config,
                       const char *place, json_t *mistakes)
{
    const int64_t copies = MAX(config->copies, 1);
    if (config->slice && !reads_as_slice(config->slice))
        mistakes_add(mistakes, place, "%sslice: '%.100s' is no name such as 1g, 3g.40gb or whole",
                     *place ? "" : "--", config->slice);
    if (tenants->count + copies > MOST_TENANTS) {
        mistakes_add(mistakes, place, "there can be %d tenants at most", MOST_TENANTS);
        return;
    }
    for (int64_t i = 0; i < copies; i++)
        APPEND(tenants->all, tenants->count,
               (struct tenant){
                   *config,
                   format_phrase("%.100s", config->name ? config->name : config->job.model),
                   format_phrase("%s", place), i > 0});
}

static void number_namesakes(struct tenants *tenants)
{
    json_t *names = json_object();
    for (int i = 0; i < tenants->count; i++)
        json_add(json_row(names, tenants->all[i].name.text), "all", 1);
    for (struct tenant *tenant = tenants->all; tenant && tenant < tenants->all + tenants->count;
         tenant++) {
        json_t *row = json_row(names, tenant->name.text);
        json_add(row, "so_far", 1);
        if (number_at(row, "all") > 1)
            text_append(tenant->name.text, sizeof tenant->name.text, " #%.0f",
                        number_at(row, "so_far"));
    }
    json_decref(names);
}

/* "train: resnet50" sets both the model and the task. */
static const struct option_def *find_key(const char *key, struct tenant_config *config)
{
    for (int role = 0; tenant_task_names[role]; role++) {
        if (strcmp(key, tenant_task_names[role]) == 0) {
            config->role = role;
            return flag_keys;
        }
    }
    if (strcmp(key, "device") == 0)
        return NULL;
    return option_find(file_keys, key) ? option_find(file_keys, key) : option_find(flag_keys, key);
}

static void complain_of_key(struct document *file, const yaml_node_t *node)
{
    const struct phrase key = key_of(node);
    struct suggestion suggestion = {.typed = key.text};
    for (int role = 0; tenant_task_names[role]; role++)
        suggestion_consider(&suggestion, tenant_task_names[role]);
    for (const struct option_def *option = flag_keys; option->name; option++)
        if (strcmp(option->name, "device") != 0)
            suggestion_consider(&suggestion, option->name);
    for (const struct option_def *option = file_keys; option->name; option++)
        suggestion_consider(&suggestion, option->name);
    COMPLAIN(file, node, "'%s' is not a setting of one tenant.%s", key.text,
             suggestion_phrase(&suggestion, "").text);
}

static void read_tenant(struct tenants *tenants, struct document *file, const yaml_node_t *item,
                        struct tenant_config config, FILE *mix)
{
    const size_t earlier_mistakes = json_object_size(file->mistakes);
    json_t *seen = json_object();
    for (size_t i = 0; i < MIN(pair_count(item), 2UL * MOST_MISTAKES); i++) {
        const yaml_node_t *key = key_at(file, item, i), *value = value_at(file, item, i);
        const struct option_def *option = find_key(key_of(key).text, &config);
        struct error error;
        if (!option) {
            complain_of_key(file, key);
            continue;
        }
        words_add(&tenants->texts, "%s", scalar_of(value) ? scalar_of(value) : "");
        const char *text = tenants->texts.all[tenants->texts.count - 1];
        if (json_object_get(seen, option->name))
            COMPLAIN(file, key, "the %s is given twice. Does a new tenant lack its '-'?",
                     option->name);
        else if (!scalar_of(value))
            COMPLAIN(file, value, "%s takes one value", key_of(key).text);
        else if (option_parse(option, text, &config, &error) != ST_OK)
            COMPLAIN(file, value, "%s", error.text + strspn(error.text, "-"));
        json_row(seen, option->name);
        json_row(seen, key_of(key).text);
        fprintf(mix, "%s%s=%s", i ? " " : tenants->count ? "; " : "", key_of(key).text, text);
    }
    if (json_at(seen, "task") && (json_at(seen, "train") || json_at(seen, "infer")))
        COMPLAIN(file, item, "'train' and 'infer' name the task, so leave out 'task'");
    if (json_object_size(file->mistakes) == earlier_mistakes && !json_object_get(seen, "model"))
        COMPLAIN(file, item, "this names no model. %s", EXAMPLE);
    if (json_object_size(file->mistakes) == earlier_mistakes)
        add_copies(tenants, &config, document_place(file, item).text, file->mistakes);
    json_decref(seen);
}

static void read_file(struct tenants *tenants, const char *path, const struct tenant_config *flags,
                      json_t *mistakes)
{
    struct document file = {path, "list of tenants", EXAMPLE, mistakes};
    const yaml_node_t *root = document_read_file(&file),
                      *under = value_named(&file, root, "tenants"), *list = under ? under : root;
    size_t size;
    FILE *mix = open_memstream(&tenants->mix, &size);
    for (size_t i = 0; under && i < pair_count(root); i++)
        if (value_at(&file, root, i) != under)
            COMPLAIN(&file, key_at(&file, root, i),
                     "'%s' cannot stand beside 'tenants'. It may be a flag",
                     key_of(key_at(&file, root, i)).text);
    if (list && !item_count(list))
        COMPLAIN(&file, list, "expected a list of tenants. %s", EXAMPLE);
    for (size_t i = 0;
         i < MIN(item_count(list), MOST_TENANTS + 1UL) && !mistakes_are_full(mistakes); i++)
        read_tenant(tenants, &file, item_at(&file, list, i), *flags, mix);
    fclose(mix);
    document_release(&file);
}

void tenants_read(struct tenants *tenants, const char *given, const struct tenant_config *flags,
                  json_t *mistakes)
{
    struct tenant_config config = *flags;
    struct error error;
    const char *digits = given + (*given == '-');
    *tenants = (struct tenants){0};
    options_set_defaults(file_keys, &config);
    if (digits[strspn(digits, "0123456789")])
        read_file(tenants, given, &config, mistakes);
    else if (!config.job.model)
        mistakes_add(mistakes, "", "name a model to make copies of, or give --tenants FILE");
    else if (option_parse(option_find(file_keys, "copies"), given, &config, &error) != ST_OK)
        mistakes_add(mistakes, "", "--tenants%s", strchr(error.text, ':'));
    else
        add_copies(tenants, &config, "", mistakes);
    if (tenants->mix && flags->job.model)
        mistakes_add(mistakes, "", "give either the model %s or --tenants %s, which names its own",
                     flags->job.model, given);
    number_namesakes(tenants);
}

void tenants_release(struct tenants *tenants)
{
    free(tenants->all);
    free(tenants->mix);
    words_release(&tenants->texts);
}
