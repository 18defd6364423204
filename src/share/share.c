#include "share/share.h"

#include "record/mistakes.h"
#include "share/house.h"

const char *const share_mode_names[] = {"mig", "mps", "green", "timeslice", "cores", NULL};

#define S struct share_config

const struct option_def share_options[] = {
    TENANT_OPTIONS,
    {"tenants", "N|FILE", "2", TEXT_AT(S, tenants), .flags = OPTION_SWEEP,
     .help = "so many copies of the model's tenant, or a YAML list, where flags fill what it "
             "leaves out"},
    {"mode", "NAME", CHOICE_AT(S, mode), .choices = share_mode_names, .flags = OPTION_SWEEP,
     .help = "how they share (default: cores on a CPU, mig where that is on, else timeslice)"},
    {"duration", "SECONDS", "10", REAL_AT(S, duration), .min = 1e-3, .max = 1e6,
     .help = "of each tenant alone, and of all together"},
    {"reconfigure", SWITCH_AT(S, reconfigures),
     .help = "make the MIG slices that a case needs, and put the layout back after it; needs root"},
    {0},
};

/* What the record's config has of the tenants' is what all of them agree on. */
static void record_common_config(json_t *record)
{
    const json_t *entries = json_at(record, "tenants");
    const char *key;
    json_t *value;
    json_object_foreach (json_at(json_array_get(entries, 0), "config"), key, value) {
        bool is_common = true;
        FOR_EACH (entry, entries)
            is_common &= json_equal(json_object_get(json_at(entry, "config"), key), value);
        if (is_common)
            record_set_config(record, key, json_incref(value));
    }
}

static enum status check_flags(const struct share_config *config, struct error *error)
{
    const char *device = config->tenant.job.device.name;
    if (strcmp(device, "cuda:all") == 0)
        return FAIL(error, ST_INVALID,
                    "--device cuda:all: tenants share one device. Name it, as in cuda:0");
    return config->mode == MODE_CORES && device_names_gpu(device)
               ? FAIL(error, ST_INVALID, "--mode cores divides a CPU, and --device is %s", device)
               : ST_OK;
}

/* Builds no model, since the worker must fork before it starts any thread. */
static enum status begin_record(const struct share_config *config, struct tenants *tenants,
                                json_t *mistakes, json_t *record, struct error *error)
{
    tenants_read(tenants, config->tenants, &config->tenant, mistakes);
    record_unknown(record, "throughput", "samples/s", "the run has not finished");
    if (config->mode != UNSET)
        record_set_config(record, "mode", json_string(share_mode_names[config->mode]));
    record_set_config(record, "tenants", json_integer(tenants->count));
    record_set_config(record, "duration", json_real(config->duration));
    record_gpu_number(record, config->tenant.job.device.name);
    if (tenants->mix)
        record_set_config(record, "mix", json_text(tenants->mix));
    record_set(record, "tenants", json_array());
    for (int i = 0; i < tenants->count; i++) {
        const struct tenant *tenant = &tenants->all[i];
        json_array_append_new(json_at(record, "tenants"),
                              json_pack("{s:o, s:s, s:{}, s:{}}", "name",
                                        json_text(tenant->name.text), "status", "ok", "config",
                                        "metrics"));
        if (tenant_is_open(&tenant->config) &&
            tenant->config.load.rate * config->duration > MOST_REQUESTS)
            mistakes_add(mistakes, tenant->place.text, "%g requests a second for %g s are over %d",
                         tenant->config.load.rate, config->duration, MOST_REQUESTS);
    }
    return check_flags(config, error);
}

static enum status first_mistake(json_t *mistakes, struct error *error)
{
    return json_object_size(mistakes)
               ? FAIL(error, ST_INVALID, "%s", json_object_iter_key(json_object_iter(mistakes)))
               : ST_OK;
}

static void describe_tenants(const struct tenants *tenants, json_t *mistakes, json_t *record)
{
    json_t *described = NULL;
    FOR_EACH (entry, json_at(record, "tenants")) {
        const struct tenant *tenant = &tenants->all[entry_index];
        struct error error;
        if (!tenant->is_copy) {
            json_decref(described);
            described = record_new("");
            if (tenant_describe(&tenant->config, described, &error) == ST_INVALID)
                mistakes_add(mistakes, tenant->place.text, "%s", error.text);
            if (tenant->config.slice)
                record_set_config(described, "slice", json_text(tenant->config.slice));
        }
        record_set(entry, "config", json_deep_copy(json_at(described, "config")));
    }
    json_decref(described);
    record_common_config(record);
}

static enum status share_describe(const void *untyped, json_t *record, struct error *error)
{
    struct tenants tenants;
    json_t *mistakes = json_object();
    enum status status = begin_record(untyped, &tenants, mistakes, record, error);
    if (status == ST_OK) {
        describe_tenants(&tenants, mistakes, record);
        status = first_mistake(mistakes, error);
    }
    if (json_object_size(mistakes) > 1)
        json_object_set(record, "mistakes", mistakes);
    /* They would pass for tenants that ran, if the worker sent no record. */
    json_object_del(record, "tenants");
    json_decref(mistakes);
    tenants_release(&tenants);
    return status;
}

static void pass_on_warnings(json_t *record, const json_t *source, const char *whose)
{
    FOR_EACH (warning, json_at(source, "warnings"))
        record_warn(record, "%s: %s", whose, string_of(warning));
}

static enum status open_tenants(struct house *house, json_t *record, struct error *error)
{
    static const char phase[] = "checking and tuning kernels";
    /* One at a time, so that no tenant picks its kernels under another's load. */
    for (int i = 0; i < house->count; i++) {
        struct resident *resident = &house->residents[i];
        house->progress->report(house->progress, phase, 0, resident->tenant->name.text);
        const enum status status = house_ask(house, i, 1, ORDER_OPEN, phase, error);
        static const char *const parts[] = {"config", "gpu", "driver"};
        for (size_t k = 0; k < COUNT_OF(parts); k++)
            json_object_set(resident->entry, parts[k], json_at(resident->reply, parts[k]));
        json_object_set(json_at(resident->entry, "config"), "slice",
                        json_at(resident->entry, "seat.slice"));
        json_object_set(json_at(resident->entry, "config"), "gpu",
                        json_at(house->arrangement, "card"));
        if (json_at(resident->entry, "gpu"))
            json_object_set(record, "gpu", json_at(resident->entry, "gpu"));
        TRY(status);
        if (strcmp(text_at(resident->reply, "origin"), "emulated") == 0)
            record_set(record, "origin", json_string("emulated"));
        if (!resident->tenant->is_copy)
            pass_on_warnings(record, resident->reply, resident->tenant->name.text);
        if (json_is_false(json_at(resident->entry, "seat.fills_slice")))
            record_warn(record, "%s has only a part of a slice, whose memory others can share.",
                        resident->tenant->name.text);
    }
    return ST_OK;
}

static json_t *new_whole(const struct house *house)
{
    json_t *whole = record_new("");
    if (house->is_on_gpu)
        record_set_config(whole, "gpu", json_true());
    return whole;
}

static void take_figures(json_t *to, const json_t *from)
{
    static const char *const parts[] = {"metrics", "series"};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (!json_at(to, parts[i]))
            record_set(to, parts[i], json_object());
        json_object_update(json_at(to, parts[i]), json_at(from, parts[i]));
    }
}

static enum status measure_alone(struct house *house, int number, json_t *record,
                                 struct error *error)
{
    const struct resident *resident = &house->residents[number];
    const double rounds = house->count + 1;
    const struct share_round round = {number, 1, "measuring a tenant alone", number / rounds,
                                      (number + 1) / rounds};
    const struct phrase whose = format_phrase("%.200s alone", resident->tenant->name.text);
    json_t *result = NULL, *whole = new_whole(house);
    const enum status status = measure_round(house, round, &result, whole, error);
    if (status == ST_OK) {
        json_object_clear(json_at(whole, "series"));
        record_set(resident->entry, "alone", json_object());
        take_figures(json_at(resident->entry, "alone"), whole);
        take_figures(json_at(resident->entry, "alone"), result);
        pass_on_warnings(record, whole, whose.text);
        pass_on_warnings(record, result, whose.text);
    }
    json_decref(result);
    json_decref(whole);
    return status;
}

/* Of the time that a step or a request takes, with its wait. */
static void record_slowdown(json_t *entry)
{
    const json_t *together = json_at(entry, "metrics.latency_mean"),
                 *alone = json_at(entry, "alone.metrics.latency_mean");
    const double ratio = number_at(together, "value") / number_at(alone, "value"),
                 tails = record_value(entry, "latency_p99") /
                         record_value(json_at(entry, "alone"), "latency_p99");
    const double factor = exp(hypot(log(number_at(together, "high") / number_at(together, "value")),
                                    log(number_at(alone, "high") / number_at(alone, "value"))));
    if (record_lost_requests(entry) || record_lost_requests(json_at(entry, "alone"))) {
        record_unknown(entry, "slowdown", "1", "over 1% of the requests were refused");
        record_unknown(entry, "tail_slowdown", "1", "over 1% of the requests were refused");
        return;
    }
    record_interval(entry, "slowdown", ratio, ratio / factor, ratio * factor, "1");
    if (isnan(tails))
        record_unknown(entry, "tail_slowdown", "1", "there were too few samples for a p99");
    else
        record_metric(entry, "tail_slowdown", tails, "1");
}

static enum status measure_together(struct house *house, json_t *record, struct error *error)
{
    const int count = house->count;
    const struct share_round round = {
        0, count, count > 1 ? "measuring all tenants together" : "measuring a tenant alone",
        count > 1 ? count / (count + 1.0) : 0, 1};
    json_t *results[MOST_TENANTS] = {0}, *whole = new_whole(house);
    const enum status status = measure_round(house, round, results, whole, error);
    if (status == ST_OK) {
        take_figures(record, whole);
        json_array_extend(json_at(record, "warnings"), json_at(whole, "warnings"));
    }
    for (int i = 0; i < count; i++) {
        json_t *entry = house->residents[i].entry;
        if (status == ST_OK) {
            take_figures(entry, results[i]);
            pass_on_warnings(record, results[i], text_at(entry, "name"));
        }
        if (status == ST_OK && count > 1)
            record_slowdown(entry);
        json_decref(results[i]);
    }
    json_decref(whole);
    return status;
}

static void record_totals(json_t *record)
{
    static const char *const worst[] = {"slowdown", "latency_p50", "latency_p95", "latency_p99",
                                        "peak_memory"};
    double memory = 0, kernels = 0;
    FOR_EACH (entry, json_at(record, "tenants")) {
        memory += record_value(entry, "peak_memory");
        kernels += record_value(entry, "kernels_checked");
        for (size_t i = 0; i < COUNT_OF(worst); i++) {
            json_t *own = json_object_get(json_at(entry, "metrics"), worst[i]);
            /* If any tenant's is unknown, so is the worst. */
            if (own && (entry_index == 0 || isnan(number_at(own, "value")) ||
                        number_at(own, "value") > record_value(record, worst[i])))
                record_set(json_at(record, "metrics"), worst[i], json_deep_copy(own));
        }
    }
    record_count(record, "total_memory", memory, "B");
    record_count(record, "kernels_checked", kernels, "1");
}

static enum status run_tenants(struct house *house, json_t *record, struct error *error)
{
    static const char closing[] = "checking the kernels again";
    struct phrase proof;
    TRY(house_fill(house, record, error));
    TRY(open_tenants(house, record, error));
    record_common_config(record);
    TRY(prove_mode(house, &proof, error));
    for (int i = 0; i < house->count && house->count > 1; i++)
        TRY(measure_alone(house, i, record, error));
    TRY(measure_together(house, record, error));
    TRY(prove_mode(house, &proof, error));
    house->progress->report(house->progress, closing, 1, "");
    for (int i = 0; i < house->count; i++) {
        TRY(house_ask(house, i, 1, ORDER_CLOSE, closing, error));
        take_figures(house->residents[i].entry, house->residents[i].reply);
    }
    record_set(record, "proof", json_string(proof.text));
    record_totals(record);
    return ST_OK;
}

/* What the others did beside a tenant that failed is no measure of sharing. */
static void withdraw_tenants(json_t *record, const struct error *error)
{
    FOR_EACH (entry, json_at(record, "tenants")) {
        json_object_clear(json_at(entry, "metrics"));
        json_object_del(entry, "series");
        if (record_ok(entry))
            record_fail(entry, &(struct error){ST_INTERRUPTED,
                                               "the case ended before this tenant had finished"});
        /* Figures from a mode that was not in force must not be taken for its own. */
        if (error->status == ST_DEVICE)
            json_object_del(entry, "alone");
    }
}

static enum status keep_house(struct house *house, json_t *record, struct error *error)
{
    struct error leaving;
    house->progress->report(house->progress, "preparing the device", 0, "");
    enum status status = caretaker_start(&house->caretaker, house->config, house->tenants,
                                         &house->arrangement, error);
    house->mode = (enum share_mode)json_integer_value(json_at(house->arrangement, "mode"));
    house->is_on_gpu = json_at(house->arrangement, "card");
    if (json_at(house->arrangement, "mode"))
        record_set_config(record, "mode", json_string(share_mode_names[house->mode]));
    json_object_set(record, "layout", json_at(house->arrangement, "layout"));
    if (status == ST_OK)
        status = run_tenants(house, record, error);
    if (house->is_on_gpu)
        record_set_config(record, "gpu", json_incref(json_at(house->arrangement, "card")));
    house_empty(house, status == ST_OK);
    if (status != ST_OK)
        withdraw_tenants(record, error);
    if (caretaker_dismiss(&house->caretaker, &leaving) != ST_OK && status == ST_OK)
        status = (*error = leaving).status;
    json_decref(house->arrangement);
    return status;
}

static enum status share_run(const void *config, json_t *record, struct progress *progress,
                             struct error *error)
{
    struct tenants tenants;
    json_t *mistakes = json_object();
    enum status status = begin_record(config, &tenants, mistakes, record, error);
    if (status == ST_OK)
        status = first_mistake(mistakes, error);
    if (status == ST_OK)
        status = keep_house(&(struct house){config, &tenants, progress}, record, error);
    json_decref(mistakes);
    tenants_release(&tenants);
    return status;
}

static struct footprint share_footprint(const void *config)
{
    (void)config;
    return (struct footprint){0};
}

const struct workload share_workload = {
    .name = "share",
    .options = share_options,
    .config_size = sizeof(struct share_config),
    .describe = share_describe,
    .run = share_run,
    .footprint = share_footprint,
    .tidying_seconds = 40,
};
