#include "report/page.h"

#include "base/file.h"
#include "base/memory.h"
#include "report/markup.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { COMMANDS_SHOWN = 3, MOST_COMMANDS = 60 };

static const char HEAD[] =
    "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" "
    "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">\n"
    "<link rel=\"icon\" href=\"data:,\">\n<style>\n"
    "body{font:15px/1.5 system-ui,Helvetica,Arial,sans-serif;color:#1c1c1c;background:#fff;"
    "max-width:1000px;margin:0 auto;padding:24px 16px 48px;overflow-wrap:anywhere}\n"
    "h1{font-size:26px;line-height:1.2;margin:0}\n"
    "h2{font-size:20px;margin:36px 0 12px;padding-bottom:4px;border-bottom:1px solid #ccc}\n"
    "h3,figcaption b{display:block;font-size:15px;font-weight:600;margin:20px 0 4px}\n"
    ".subtitle,.caption,.source{color:#555;font-size:13px;margin:4px 0}\n"
    ".lead{font-size:21px;line-height:1.35;font-weight:600;margin:22px 0 8px}\n"
    "ul{margin:18px 0;padding:10px 16px 10px 32px;border-left:4px solid "
    "#0072b2;background:#f2f7fb}\n"
    "li{margin:3px 0}\n"
    "ul.warnings{border-color:#e69f00;background:#fdf7ea;font-size:14px}\n"
    ".figures{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(100%,340px),1fr));"
    "gap:4px 44px}\n"
    "figure{margin:0;min-width:0}\n"
    "svg{display:block;width:100%;max-width:520px;height:auto;margin:8px 0 2px}\n"
    "img{display:block;width:100%;max-width:520px;margin:8px 0 2px}\n"
    "code{display:block;font:11.5px/1.5 ui-monospace,Menlo,Consolas,monospace;"
    "padding-left:2ch;text-indent:-2ch}\n"
    "code span{display:inline-block;text-indent:0}\n"
    "summary{cursor:pointer}\n"
    ".scrolls{overflow-x:auto}\n"
    "table{border-collapse:collapse;width:100%;font-size:13.5px;overflow-wrap:normal;"
    "font-variant-numeric:tabular-nums}\n"
    "th,td{text-align:left;vertical-align:top;padding:4px 14px 4px 0;border-bottom:1px solid "
    "#e6e6e6}\n"
    "th{border-color:#999;font-weight:600;vertical-align:bottom}\n"
    "td.number{white-space:nowrap}.number{text-align:right}\n"
    "@media (max-width:520px){table{font-size:11.5px}th,td{padding-right:8px}}\n"
    "@media print{body{padding:0;font-size:12px}table{font-size:10.5px}.scrolls{overflow:visible}"
    ".figures{grid-template-columns:1fr 1fr;gap:0 24px}figure,tr{break-inside:avoid}"
    "h2,h3{break-after:avoid}code{font-size:8.5px}.caption{font-size:10.5px}"
    "figure details{display:none}body>details::details-content{content-visibility:visible}}\n"
    "</style>\n";

void page_init(struct page *page, const char *title, const char *subtitle)
{
    *page = (struct page){.charts = json_object(), .commands = json_object()};
    page->stream = open_memstream(&page->html, &page->size);
    if (!page->stream)
        BUG("out of memory");
    fputs(HEAD, page->stream);
    write_element(page->stream, "title", title);
    fputs("</head><body>\n", page->stream);
    write_element(page->stream, "h1", title);
    write_element(page->stream, "p class=\"subtitle\"", subtitle);
}

void page_release(struct page *page)
{
    fclose(page->stream);
    free(page->html);
    json_decref(page->charts);
    json_decref(page->commands);
}

/* Figures that follow each other share a grid. */
static FILE *begin_block(struct page *page, bool is_figure)
{
    if (page->among_figures && (!is_figure || *page->heading.text)) {
        fputs("</div>\n", page->stream);
        page->among_figures = false;
    }
    if (*page->heading.text)
        write_element(page->stream, "h2", page->heading.text);
    if (is_figure && !page->among_figures)
        fputs("<div class=\"figures\">\n", page->stream);
    page->among_figures = is_figure;
    *page->heading.text = '\0';
    return page->stream;
}

void page_heading(struct page *page, const char *text)
{
    page->heading = format_phrase("%s", text);
}

void page_lead(struct page *page, const char *text)
{
    write_element(begin_block(page, false), "p class=\"lead\"", text);
}

void page_text(struct page *page, const char *format, ...)
{
    char text[2048];
    FORMAT_INTO(text, format);
    write_element(begin_block(page, false), "p class=\"caption\"", text);
}

void page_list(struct page *page, const char *style, const json_t *sentences)
{
    if (!json_array_size(sentences))
        return;
    fprintf(begin_block(page, false), "<ul class=\"%s\">\n", style);
    FOR_EACH (sentence, sentences)
        write_element(page->stream, "li", string_of(sentence));
    fputs("</ul>\n", page->stream);
}

char *shell_line(const json_t *words)
{
    static const char safe[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_=+.,:/@%";
    char *line;
    size_t size;
    FILE *stream = open_memstream(&line, &size);
    if (!stream)
        BUG("out of memory");
    FOR_EACH (item, words) {
        const char *word = string_of(item), *quote = *word && !word[strspn(word, safe)] ? "" : "'";
        fprintf(stream, "%s%s", item_index ? " " : "", quote);
        for (; *word; word++)
            fprintf(stream, *word == '\'' ? "'\\%c'" : "%c", *word);
        fputs(quote, stream);
    }
    fclose(stream);
    return line;
}

void page_cite(struct page *page, const json_t *words)
{
    char *line = shell_line(words);
    if (*line && json_object_size(page->commands) < MOST_COMMANDS)
        json_object_set_new(page->commands, line, json_true());
    free(line);
}

/* Each word is a block, or a browser would break the line after a flag's dashes. */
static void write_command(FILE *stream, const char *line)
{
    char *copy = xstrdup(line), *rest = copy;
    fputs("<code>", stream);
    for (const char *word; (word = strsep(&rest, " "));) {
        fputs("<span>", stream);
        write_escaped(stream, word);
        fputs(rest ? "</span> " : "</span>", stream);
    }
    fputs("</code>\n", stream);
    free(copy);
}

static void write_commands(struct page *page)
{
    const size_t count = json_object_size(page->commands);
    const char *line;
    json_t *unused;
    if (count == 0)
        return;
    if (count > COMMANDS_SHOWN)
        fprintf(page->stream, "<details class=\"source\"><summary>%s%zu commands</summary>",
                count == MOST_COMMANDS ? "The first " : "", count);
    else
        fputs("<div class=\"source\">", page->stream);
    json_object_foreach (page->commands, line, unused)
        write_command(page->stream, line);
    fputs(count > COMMANDS_SHOWN ? "</details>" : "</div>", page->stream);
}

static struct phrase chart_file_name(const struct page *page, const char *title)
{
    struct phrase name = format_phrase("%02zu-", json_object_size(page->charts) + 1);
    for (size_t at = 0; title[at] && at < 60; at++)
        if (isalnum((unsigned char)title[at]) || !ends_with(name.text, "-"))
            text_append(name.text, sizeof name.text, "%c",
                        isalnum((unsigned char)title[at]) ? tolower((unsigned char)title[at])
                                                          : '-');
    return format_phrase("%s.svg", name.text);
}

static void write_figure(struct page *page, const char *title, const char *caption,
                         const char *markup)
{
    fputs("<figure><figcaption>", begin_block(page, true));
    write_element(page->stream, "b", title);
    write_element(page->stream, "p class=\"caption\"", caption);
    fprintf(page->stream, "</figcaption>%s", markup);
    write_commands(page);
    fputs("</figure>\n", page->stream);
}

void page_jpeg(struct page *page, const char *title, const char *caption, const char *base64)
{
    char *markup =
        xformat("<img alt=\"A grid of images\" src=\"data:image/jpeg;base64,%s\">", base64);
    if (*base64 && !base64[strspn(base64, BASE64_LETTERS)])
        write_figure(page, title, caption, markup);
    json_object_clear(page->commands);
    free(markup);
}

void page_figure(struct page *page, const char *title, const char *caption, char *svg)
{
    if (svg) {
        write_figure(page, title, caption, svg);
        json_object_set_new(page->charts, chart_file_name(page, title).text,
                            json_string_nocheck(svg));
    }
    json_object_clear(page->commands);
    free(svg);
}

void page_xy_chart(struct page *page, const char *title, const char *caption,
                   struct xy_chart *chart)
{
    page_figure(page, title, caption, xy_chart_svg(chart, title));
}

void page_bar_chart(struct page *page, const char *title, const char *caption,
                    struct bar_chart *chart)
{
    page_figure(page, title, caption, bar_chart_svg(chart, title));
}

void page_matrix_chart(struct page *page, const char *title, const char *caption,
                       const struct matrix_chart *chart)
{
    page_figure(page, title, caption, matrix_chart_svg(chart, title));
}

void page_table(struct page *page, const char *title, struct table *table)
{
    if (table->cell_count) {
        begin_block(page, false);
        if (*title)
            write_element(page->stream, "h3", title);
        table_write_html(table, page->stream);
        write_commands(page);
    }
    json_object_clear(page->commands);
}

static enum status save_text(const char *path, const char *text, json_t *written,
                             struct error *error)
{
    struct atomic_file file;
    TRY(atomic_file_open(&file, path, error));
    fputs(text, file.stream);
    TRY(atomic_file_commit(&file, error));
    json_array_append_new(written, json_text(path));
    return ST_OK;
}

enum status page_save(struct page *page, const char *path, json_t *written, struct error *error)
{
    page_heading(page, "");
    fputs("</body></html>\n", begin_block(page, false));
    fflush(page->stream);
    return save_text(path, page->html, written, error);
}

enum status page_save_charts(const struct page *page, const char *folder, json_t *written,
                             struct error *error)
{
    const char *name;
    json_t *svg;
    TRY(make_folders(folder, error));
    json_object_foreach (page->charts, name, svg) {
        char *path = xformat("%s/%s", folder, name);
        const enum status status = save_text(path, json_string_value(svg), written, error);
        free(path);
        TRY(status);
    }
    return ST_OK;
}
