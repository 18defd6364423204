#include "report/comparison.h"

#include "analysis/compare.h"
#include "base/memory.h"
#include "report/findings.h"
#include "report/phrases.h"
#include "report/terminal.h"

#include <math.h>
#include <string.h>

enum { MOST_BARS = 24, MOST_CAUSES = 4, OPERATORS_SHOWN = 6 };

static struct figure inverse(struct figure ratio)
{
    return (struct figure){1 / ratio.value, 1 / ratio.high, 1 / ratio.low};
}

static struct phrase side_name(const char *letter, const char *name)
{
    const size_t length = strlen(name), shown = 50;
    if (strcasecmp(letter, name) == 0)
        return format_phrase("%s", letter);
    return format_phrase("%s (%s%s)", letter, length > shown ? "..." : "",
                         length > shown ? name + length - shown : name);
}

struct phrase comparison_verdict(const json_t *record)
{
    const char *verdict = text_at(record, "verdict");
    const struct figure ratio = figure_at(record, "metrics.ratio");
    const struct phrase a = side_name("A", text_at(record, "a.name"));
    const struct phrase b = side_name("B", text_at(record, "b.name"));
    if (json_array_size(json_at(record, "failures")))
        return format_phrase("No verdict between %s and %s, because a case failed on one of them.",
                             a.text, b.text);
    if (strcmp(verdict, "faster") == 0)
        return format_phrase("%s is faster than %s: %.2f times its speed (95%%: %.2f to %.2f).",
                             b.text, a.text, ratio.value, ratio.low, ratio.high);
    if (strcmp(verdict, "slower") == 0)
        return format_phrase(
            "%s is slower than %s, which has %.2f times its speed (95%%: %.2f to %.2f).", b.text,
            a.text, inverse(ratio).value, inverse(ratio).low, inverse(ratio).high);
    if (strcmp(verdict, "same") == 0)
        return format_phrase("%s and %s have the same speed, to within %s.", a.text, b.text,
                             percent_phrase(number_at(record, "config.tolerance")).text);
    return format_phrase("Inconclusive: %s has %.2f times the speed of %s (95%%: %.2f to %.2f).",
                         b.text, ratio.value, a.text, ratio.low, ratio.high);
}

static bool differs(const json_t *pair)
{
    return strcmp(text_at(pair, "verdict"), "faster") == 0 ||
           strcmp(text_at(pair, "verdict"), "slower") == 0;
}

static void explain_gap(json_t *sentences, const json_t *pair)
{
    double shares[FAMILIES] = {0};
    int top = 0;
    FOR_EACH (row, json_at(pair, "operators"))
        shares[family_of(text_at(row, "name"))] += number_at(row, "share_of_gap");
    for (int family = 1; family < FAMILIES; family++)
        top = shares[family] > shares[top] ? family : top;
    if (shares[top] > 0)
        add_sentence(sentences, "In %s, %s of the gap lies in %s.", text_at(pair, "name"),
                     percent_phrase(shares[top]).text, family_names[top]);
}

static json_t *all_setting_differences(const json_t *record)
{
    json_t *rows = json_object();
    FOR_EACH (pair, json_at(record, "comparisons"))
        FOR_EACH (row, json_at(pair, "differences"))
            json_object_set_nocheck(rows,
                                    format_phrase("%s\n%s\n%s", text_at(row, "name"),
                                                  text_at(row, "a"), text_at(row, "b"))
                                        .text,
                                    row);
    json_t *list = json_sorted_values(rows, NULL);
    json_decref(rows);
    return list;
}

/* A GPU's speed owes nothing to the host's threads and vectors. */
static bool has_cpu_case(const json_t *record)
{
    FOR_EACH (pair, json_at(record, "comparisons"))
        if (!json_at(pair, "a.gpu") || !json_at(pair, "b.gpu"))
            return true;
    return false;
}

static struct phrase ceiling_name(const json_t *pair)
{
    const char *name = text_at(pair, "name"), *precision = text_at(pair, "precision");
    const bool is_on_gpu = json_at(pair, "a.gpu") && json_at(pair, "b.gpu");
    const bool names_precision = is_on_gpu || strcmp(precision, "bf16") == 0;
    if (strcmp(text_at(pair, "metric"), "bandwidth") != 0)
        return format_phrase("%sarithmetic ceiling%s%s", is_on_gpu ? "GPU " : "",
                             names_precision ? " in " : "", names_precision ? precision : "");
    return format_phrase("%s bandwidth", starts_with(name, "probe storage")   ? "storage"
                                         : starts_with(name, "probe bus")     ? "bus"
                                         : starts_with(name, "probe network") ? "network"
                                         : is_on_gpu                          ? "GPU memory"
                                                                              : "memory");
}

static void name_what_differs(json_t *sentences, const json_t *record)
{
    json_t *rows = all_setting_differences(record);
    char text[800] = "";
    json_array_extend(rows, json_at(record, "differences"));
    FOR_EACH (row, rows)
        if (strstr(has_cpu_case(record)
                       ? " threads isa device gpu cpu cores_usable governor onednn "
                       : " gpu nvidia_driver cpu ",
                   format_phrase(" %s ", text_at(row, "name")).text))
            text_append(text, sizeof text, "%s%s (%s in A, %s in B)", *text ? "; " : "",
                        text_at(row, "name"), text_at(row, "a"), text_at(row, "b"));
    if (*text)
        add_sentence(sentences, "They differ in %s.", text);
    json_decref(rows);
}

static void describe_value(json_t *sentences, struct figure ratio, const char *spent)
{
    if (!isnan(ratio.value))
        add_sentence(sentences, "For the same %s, B does %.2f times A's work (95%%: %.2f to %.2f).",
                     spent, ratio.value, ratio.low, ratio.high);
}

static json_t *reasons(const json_t *record)
{
    json_t *sentences = json_array();
    int causes = 0, mixed[2] = {0};
    json_array_extend(sentences, json_at(record, "failures"));
    name_what_differs(sentences, record);
    FOR_EACH (pair, json_at(record, "comparisons")) {
        const bool is_probe = strcmp(text_at(pair, "command"), "probe") == 0;
        if (differs(pair) && is_probe && causes++ < MOST_CAUSES + 2)
            add_sentence(sentences, "B has %.2f times A's %s: %s against %s.",
                         number_at(pair, "ratio.value"), ceiling_name(pair).text,
                         rate_phrase(number_at(pair, "b.value"), text_at(pair, "unit")).text,
                         rate_phrase(number_at(pair, "a.value"), text_at(pair, "unit")).text);
        else if (differs(pair) && causes++ < MOST_CAUSES + 2)
            explain_gap(sentences, pair);
        mixed[number_at(pair, "ratio.value") > 1] += differs(pair) && !is_probe;
    }
    describe_value(sentences, figure_at(record, "metrics.ratio_per_price"), "money");
    describe_value(sentences, figure_at(record, "metrics.ratio_per_joule"), "energy");
    if (strcmp(text_at(record, "verdict"), "inconclusive") != 0 ||
        json_array_size(json_at(record, "failures")))
        return sentences;
    if (mixed[0] + mixed[1] > 0)
        add_sentence(sentences,
                     "The answer depends on the case: B is ahead in %d and behind in %d.", mixed[1],
                     mixed[0]);
    else
        add_sentence(sentences,
                     "These runs cannot tell the two apart. More runs on quiet machines, with "
                     "--repeat 5 on each, would narrow the interval.");
    return sentences;
}

static json_t *cautions(const json_t *record)
{
    json_t *sentences = json_array();
    const json_t *left_out = json_at(record, "not_compared");
    if (json_is_true(json_at(record, "assumes_spread")))
        add_sentence(sentences,
                     "Some cases have under three runs or were disturbed, so their speed is taken "
                     "to vary by %s from run to run.",
                     percent_phrase(ASSUMED_SPREAD).text);
    json_array_extend(sentences, json_at(record, "warnings"));
    FOR_EACH (sentence, left_out)
        if (sentence_index < MOST_BARS)
            json_array_append(sentences, sentence);
    if (json_array_size(left_out) > MOST_BARS)
        add_sentence(sentences, "%zu more cases were not compared.",
                     json_array_size(left_out) - MOST_BARS);
    return sentences;
}

static struct table cases_table(const json_t *record)
{
    struct table table = {{"Case", "#A", "#B", "#runs", "#B / A (95%)", "verdict"}};
    FOR_EACH (pair, json_at(record, "comparisons")) {
        const struct figure ratio = figure_at(pair, "ratio");
        table_cell(&table, "%s", text_at(pair, "name"));
        table_cell(&table, "%s",
                   rate_phrase(number_at(pair, "a.value"), text_at(pair, "unit")).text);
        table_cell(&table, "%s",
                   rate_phrase(number_at(pair, "b.value"), text_at(pair, "unit")).text);
        table_cell(&table, "%.0f, %.0f", number_at(pair, "a.runs"), number_at(pair, "b.runs"));
        table_cell(&table, "%.2f (%.2f-%.2f)", ratio.value, ratio.low, ratio.high);
        table_cell(&table, "%s", text_at(pair, "verdict"));
    }
    return table;
}

static struct table price_table(const json_t *record)
{
    struct table table = {{"For 1,000 of the price", "#A", "#B"}};
    FOR_EACH (pair, json_at(record, "comparisons")) {
        if (!json_at(pair, "a.per_price"))
            continue;
        table_cell(&table, "%s", text_at(pair, "name"));
        table_cell(&table, "%s",
                   rate_phrase(1000 * number_at(pair, "a.per_price"), text_at(pair, "unit")).text);
        table_cell(&table, "%s",
                   rate_phrase(1000 * number_at(pair, "b.per_price"), text_at(pair, "unit")).text);
    }
    return table;
}

static struct table energy_table(const json_t *record)
{
    struct table table = {{"Samples for a joule", "#A", "#B", "#B / A (95%)", "of"}};
    FOR_EACH (pair, json_at(record, "comparisons")) {
        const struct figure ratio = figure_at(pair, "ratio_per_joule");
        if (isnan(ratio.value))
            continue;
        table_cell(&table, "%s", text_at(pair, "name"));
        table_cell(&table, "%s", format_number(number_at(pair, "a.per_joule")).text);
        table_cell(&table, "%s", format_number(number_at(pair, "b.per_joule")).text);
        table_cell(&table, "%.2f (%.2f-%.2f)", ratio.value, ratio.low, ratio.high);
        table_cell(&table, "%s", json_at(pair, "a.gpu") ? "the GPUs" : "the processors");
    }
    return table;
}

static struct table differences_table(const json_t *record)
{
    struct table table = {{"Differences", "A", "B"}};
    json_t *rows = all_setting_differences(record);
    json_array_extend(rows, json_at(record, "differences"));
    FOR_EACH (row, rows) {
        table_cell(&table, "%s", text_at(row, "name"));
        table_cell(&table, "%s", text_at(row, "a"));
        table_cell(&table, "%s", text_at(row, "b"));
    }
    json_decref(rows);
    return table;
}

void print_comparison(FILE *stream, const json_t *record)
{
    json_t *sentences = reasons(record), *warnings = cautions(record);
    struct table tables[] = {cases_table(record), price_table(record), energy_table(record),
                             differences_table(record)};
    print_line(stream, "%s", comparison_verdict(record).text);
    print_sentences(stream, "", sentences);
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        fputs(tables[i].cell_count ? "\n" : "", stream);
        table_print(&tables[i], stream);
    }
    fputc('\n', stream);
    fflush(stream);
    print_sentences(stderr, "warning: ", warnings);
    json_decref(sentences);
    json_decref(warnings);
}

static void cite_both(struct page *page, const json_t *pair)
{
    page_cite(page, json_at(pair, "a.command"));
    page_cite(page, json_at(pair, "b.command"));
}

static void add_ratio_chart(struct page *page, const json_t *record)
{
    struct bar_chart chart = {"B's speed over A's", .mark = 1};
    FOR_EACH (pair, json_at(record, "comparisons")) {
        if (pair_index >= MOST_BARS)
            continue;
        const struct figure ratio = figure_at(pair, "ratio");
        struct bar *bar = chart_add_bar(&chart, text_at(pair, "name"));
        bar->note = format_phrase("%.2f, %s", ratio.value, text_at(pair, "verdict"));
        bar->parts[0] = ratio.value;
        bar->low = ratio.low;
        bar->high = ratio.high;
        bar->is_estimate = json_is_true(json_at(pair, "is_estimate"));
    }
    page_cite(page, record_command(record));
    page_bar_chart(
        page, "B against A",
        "A bar that passes the orange line means that B is faster. Whiskers are 95% intervals.",
        &chart);
}

static void add_operator_chart(struct page *page, const json_t *pair)
{
    const bool is_profiled = strcmp(text_at(pair, "operators_from"), "profile") == 0;
    struct bar_chart chart = {"milliseconds for one sample"};
    memcpy(chart.part_names, family_names, sizeof family_names);
    for (const char *side = "ab"; *side; side++) {
        const char key[] = {*side, '\0'};
        struct bar *bar = chart_add_bar(&chart, *side == 'a' ? "A" : "B");
        bar->is_estimate = !is_profiled;
        bar->note = format_seconds(1 / number_at(json_object_get(pair, key), "value"));
        FOR_EACH (row, json_at(pair, "operators"))
            bar->parts[family_of(text_at(row, "name"))] += 1000 * number_at(row, key);
    }
    cite_both(page, pair);
    page_bar_chart(page, format_phrase("Where the time goes: %s", text_at(pair, "name")).text,
                   is_profiled
                       ? "The split comes from both sides' profiles."
                       : "The total is measured. Its split is estimated from the kernels' trials; "
                         "profiles of both sides would measure it.",
                   &chart);
}

static struct table gaps_table(const json_t *record)
{
    struct table table = {{"Case", "operator", "#A, for one sample", "#B", "#share of the gap"}};
    FOR_EACH (pair, json_at(record, "comparisons")) {
        FOR_EACH (row, differs(pair) ? json_at(pair, "operators") : NULL) {
            if (row_index >= OPERATORS_SHOWN || !(number_at(row, "share_of_gap") >= 0.02))
                continue;
            table_cell(&table, "%s", row_index ? "" : text_at(pair, "name"));
            table_cell(&table, "%s", text_at(row, "name"));
            table_cell(&table, "%s", format_seconds(number_at(row, "a")).text);
            table_cell(&table, "%s", format_seconds(number_at(row, "b")).text);
            table_cell(&table, "%s", percent_phrase(number_at(row, "share_of_gap")).text);
        }
    }
    return table;
}

static struct table sides_table(const json_t *record)
{
    struct table table = {{"Side", "results", "host", "machine"}};
    for (const char *const *key = (const char *const[]){"a", "b", NULL}; *key; key++) {
        const json_t *side = json_object_get(record, *key);
        table_cell(&table, "%s", **key == 'a' ? "A" : "B");
        table_cell(&table, "%s", text_at(side, "name"));
        table_cell(&table, "%s", text_at(side, "machine"));
        table_cell(&table, "%s", machine_phrase(json_at(side, "system")).text);
    }
    return table;
}

void comparison_page(struct page *page, const json_t *record)
{
    json_t *sentences = reasons(record), *warnings = cautions(record);
    struct table cases = cases_table(record), prices = price_table(record);
    struct table operators = gaps_table(record), sides = sides_table(record);
    struct table energy = energy_table(record), differences = differences_table(record);
    page_init(page, "trainmark comparison",
              format_phrase("Compared on %.10s", text_at(record, "run.started")).text);
    page_lead(page, comparison_verdict(record).text);
    page_list(page, "findings", sentences);
    page_list(page, "warnings", warnings);

    page_heading(page, "Case by case");
    add_ratio_chart(page, record);
    FOR_EACH (pair, json_at(record, "comparisons"))
        if (json_array_size(json_at(pair, "operators")) &&
            json_object_size(page->charts) <= MOST_CAUSES + 1)
            add_operator_chart(page, pair);
    FOR_EACH (pair, json_at(record, "comparisons"))
        cite_both(page, pair);
    page_table(page, "Speeds", &cases);
    page_text(page, "The overall ratio is the geometric mean of the training cases, or of the "
                    "probes if there is no training.");
    page_table(page,
               format_phrase("For the money: A costs %.12g, B costs %.12g",
                             number_at(record, "a.price"), number_at(record, "b.price"))
                   .text,
               &prices);
    page_table(page, "For the energy", &energy);
    page_table(page, "The operators that account for the gap", &operators);

    page_heading(page, "The two systems");
    page_table(page, "", &sides);
    page_table(page, "What differs", &differences);
    json_decref(sentences);
    json_decref(warnings);
}
