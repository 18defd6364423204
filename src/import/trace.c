/* A trace of PyTorch's profiler, or Horovod's timeline: where its time goes. */
#include "import/coverage.h"
#include "import/trace_events.h"

enum { MOST_NAMES = 4096, MOST_KEPT_NAMES = 20 };

/* Each of the first three holds the one before it. */
enum activity { COMPUTING, OR_SUMMING, OR_COPYING, LOADING, ACTIVITIES };

struct trace {
    struct coverage covered[ACTIVITIES];
    json_t *record, *kernels, *operators, *begun;
    struct phrase device; /* the first that ran anything */
    struct stretch all, steps;
    double origin, events;
    bool has_other_devices, is_horovod;
};

static bool recognises(const char *start)
{
    start += byte_order_mark_size(start, strlen(start));
    const char first = start[strspn(start, " \t\r\n")];
    return (first == '{' &&
            (strstr(start, "\"traceEvents\"") || strstr(start, "\"schemaVersion\""))) ||
           (first == '[' && strstr(start, "\"ph\"") && strstr(start, "\"ts\""));
}

static void widen(struct stretch *stretch, double start, double seconds)
{
    *stretch = (struct stretch){fmin(stretch->start, start), fmax(stretch->end, start + seconds)};
}

static void tally(json_t *rows, const char *name, double seconds)
{
    json_t *row = json_row(rows, json_object_size(rows) < MOST_NAMES || json_object_get(rows, name)
                                     ? name
                                     : "(others)");
    json_add(row, "seconds", seconds);
    json_add(row, "calls", 1);
}

static void take_device_work(struct trace *trace, const struct trace_event *event, bool is_kernel,
                             double start)
{
    if (!*trace->device.text)
        trace->device = format_phrase("#%s", event->process.text);
    if (strncmp(trace->device.text + 1, event->process.text, sizeof trace->device.text - 2) != 0) {
        trace->has_other_devices = true;
        return;
    }
    const enum activity first = !is_kernel                                      ? OR_COPYING
                                : strncasecmp(event->name.text, "nccl", 4) == 0 ? OR_SUMMING
                                                                                : COMPUTING;
    for (enum activity activity = first; activity <= OR_COPYING; activity++)
        coverage_add(&trace->covered[activity], start, event->seconds);
    tally(trace->kernels, event->name.text, event->seconds);
}

/* Horovod gives each tensor a process, in which events begin and end within each other. */
static void take_edge(struct trace *trace, const struct trace_event *event, double time)
{
    if (json_object_size(trace->begun) >= MOST_NAMES &&
        !json_object_get(trace->begun, event->process.text))
        return;
    json_t *open = json_row(trace->begun, event->process.text);
    const double depth = fmax(number_at(open, "depth"), 0);
    if (event->phase == 'B' && depth == 0) {
        record_set(open, "what", json_text(event->name.text));
        record_set(open, "since", json_real(time));
    } else if (event->phase == 'E' && depth == 1 && time >= number_at(open, "since")) {
        const double since = number_at(open, "since");
        tally(trace->operators, text_at(open, "what"), time - since);
        trace->is_horovod |= starts_with(text_at(open, "what"), "NEGOTIATE_");
        if (strcmp(text_at(open, "what"), "ALLREDUCE") == 0)
            coverage_add(&trace->covered[OR_SUMMING], since, time - since);
    }
    record_set(open, "depth", json_real(depth + (event->phase == 'B' ? 1 : -1)));
    widen(&trace->all, time, 0);
}

static bool is_among(const char *category, const char *list)
{
    return *category && strcasestr(list, format_phrase(" %s ", category).text);
}

static void take_event(void *context, const struct trace_event *event)
{
    struct trace *trace = context;
    trace->origin = trace->events++ ? trace->origin : event->start;
    const double start = event->start - trace->origin;
    const char *name = event->name.text, *category = event->category.text;
    if (event->phase == 'B' || event->phase == 'E')
        take_edge(trace, event, start);
    if (event->phase != 'X' || !(event->seconds >= 0 && event->seconds < 1e9))
        return;
    const bool is_kernel = is_among(category, " kernel ");
    if (is_kernel || is_among(category, " gpu_memcpy memcpy gpu_memset memset ")) {
        take_device_work(trace, event,
                         is_kernel || strstr(name, "DtoD") || strcasestr(category, "memset"),
                         start);
    } else if (!is_among(category, " cpu_op operator user_annotation ")) {
        return;
    } else if (starts_with(name, "ProfilerStep#")) {
        widen(&trace->steps, start, event->seconds);
        if (json_array_size(json_at(trace->record, "series.step_seconds")) < MOST_LOGGED_VALUES)
            record_append(trace->record, "step_seconds", event->seconds);
    } else if (starts_with(name, "enumerate(DataLoader)")) {
        coverage_add(&trace->covered[LOADING], start, event->seconds);
    } else if (!is_among(category, " user_annotation ")) {
        tally(trace->operators, name, event->seconds);
    }
    widen(&trace->all, start, event->seconds);
}

static void name_limit(json_t *record, const double *shares, bool is_on_gpu)
{
    const double idle = 1 - shares[OR_COPYING],
                 input = is_on_gpu ? fmin(shares[LOADING], idle) : shares[LOADING];
    const struct {
        const char *verdict, *words;
        double share;
    } limits[] = {
        {"compute", is_on_gpu ? "kernels" : "work on the CPU",
         is_on_gpu ? shares[COMPUTING] : 1 - input},
        {"input", "waiting for the DataLoader", input},
        {"network", "collectives that nothing hides", shares[OR_SUMMING] - shares[COMPUTING]},
        {"bus", "copies that nothing hides", shares[OR_COPYING] - shares[OR_SUMMING]},
        {"host", "the GPU waiting for the host", is_on_gpu ? idle - input : 0}};
    size_t worst = 0;
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        if (limits[i].share >= LIMITING_SHARE && (!worst || limits[i].share > limits[worst].share))
            worst = i;
        if (is_on_gpu || i < 2)
            record_metric(record, format_phrase("%s_share", limits[i].verdict).text,
                          limits[i].share, "1");
    }
    const bool has_steps = json_at(record, "series.step_seconds");
    record_set(record, "verdict", json_string(has_steps ? limits[worst].verdict : "inconclusive"));
    record_set(
        record, "finding",
        json_text(format_phrase("%.0f%% of the time is %s.%s", 100 * limits[worst].share,
                                limits[worst].words,
                                has_steps ? ""
                                          : " But no step is marked, so that may be the start-up: "
                                            "give the profiler a schedule, and call its step().")
                      .text));
}

static void record_steps(const struct trace *trace, const struct tool_log *log, double ranks)
{
    json_t *record = trace->record;
    record_mean_of(record, "step_time", "step_seconds", "s");
    const json_t *step = json_at(record, "metrics.step_time");
    const double samples = (double)log->hints->batch * ranks;
    if (!step || log->hints->batch == UNSET || !log->hints->model)
        return;
    record_set(record, "command",
               json_string(import_task_names[log->hints->task == UNSET ? 1 : log->hints->task]));
    record_set_config(record, "framework", json_string("pytorch"));
    set_count(record, "ranks", ranks);
    record_interval(record, "throughput", samples / number_at(step, "value"),
                    samples / number_at(step, "high"), samples / number_at(step, "low"),
                    "samples/s");
    record_warn(record, "The profiler slows what it traces.");
}

static void conclude(const struct trace *trace, const struct tool_log *log,
                     const struct trace_reader *reader, const double *covered)
{
    json_t *record = trace->record;
    const bool is_on_gpu = *trace->device.text;
    const struct stretch window = trace->steps.end > trace->steps.start ? trace->steps : trace->all;
    const double seconds = window.end - window.start;
    double shares[ACTIVITIES];
    for (int i = 0; i < ACTIVITIES; i++)
        shares[i] = fmin(covered[i] / seconds, 1);
    record_metric(record, "traced_time", seconds, "s");
    record_count(record, "events", trace->events, "1");
    json_t *longest = json_sorted_values(is_on_gpu ? trace->kernels : trace->operators, "seconds");
    while (json_array_size(longest) > MOST_KEPT_NAMES)
        json_array_remove(longest, json_array_size(longest) - 1);
    record_set(record, "longest", longest);
    if (trace->is_horovod) {
        record_metric(record, "communication", covered[OR_SUMMING], "s");
        record_set(record, "verdict", json_string("inconclusive"));
        record_set(record, "finding",
                   json_text(format_phrase("An all-reduce is under way for %.0f%% of the time. "
                                           "Horovod's timeline does not show what hides it.",
                                           100 * shares[OR_SUMMING])
                                 .text));
        return;
    }
    name_limit(record, shares, is_on_gpu);
    record_steps(trace, log, fmax(fmax(reader->world_size, (double)log->hints->ranks), 1));
    if (is_on_gpu)
        record_metric(record, "kernel_time", covered[OR_SUMMING], "s");
    if (is_on_gpu && *reader->gpu.text)
        record_set_config(record, "gpu", json_text(reader->gpu.text));
    if (trace->has_other_devices)
        record_warn(record, "Of the trace's GPUs, only the first to be used counts.");
    /* PyTorch writes the GPU's events after all of the host's. */
    if (reader->is_cut) {
        record_warn(record,
                    "The trace is cut short or damaged after %.0f events. What came later is lost, "
                    "and may be from any time.",
                    trace->events);
        record_set(record, "verdict", json_string("inconclusive"));
    }
}

static enum status read_trace(struct tool_log *log, struct error *error)
{
    struct trace trace = {.record = log_add_record(log, "import"),
                          json_object(),
                          json_object(),
                          json_object(),
                          .all = {NAN, NAN},
                          .steps = {NAN, NAN}};
    struct trace_reader reader = {take_event, &trace};
    double covered[ACTIVITIES];
    enum status status = trace_read_events(&reader, log->file, error);
    for (int i = 0; i < ACTIVITIES; i++)
        covered[i] = coverage_finish(&trace.covered[i]);
    if (status == ST_OK && !(trace.all.end > trace.all.start))
        status = FAIL(error, ST_INVALID, "it is a trace, but has no operator or kernel%s",
                      reader.is_cut ? " before it is cut short or damaged" : "");
    if (status == ST_OK)
        conclude(&trace, log, &reader, covered);
    json_decref(trace.kernels);
    json_decref(trace.operators);
    json_decref(trace.begun);
    return status;
}

const struct log_format trace_format = {"trace", "traces of PyTorch's profiler or Horovod",
                                        recognises, read_trace};
