/* One HTML file that needs no network and no script, and reads on a phone and on paper. */
#pragma once

#include "record/record.h"
#include "report/chart.h"
#include "report/table.h"

struct page {
    FILE *stream;
    char *html;
    size_t size;
    bool among_figures;
    json_t *charts;        /* SVG by file name */
    json_t *commands;      /* for the next figure or table */
    struct phrase heading; /* written with the first thing under it, so that none stands empty */
};

void page_init(struct page *, const char *title, const char *subtitle);
void page_release(struct page *);

void page_heading(struct page *, const char *text);
void page_lead(struct page *, const char *text);
void page_text(struct page *, const char *format, ...) PRINTF_LIKE(2);
/* An array of sentences. `style` is "findings" or "warnings". */
void page_list(struct page *, const char *style, const json_t *sentences);

/* Names a command, as an array of words, that the next figure or table comes from. */
void page_cite(struct page *, const json_t *words);

/* Each releases what it is given, and adds nothing if that is empty. */
void page_xy_chart(struct page *, const char *title, const char *caption, struct xy_chart *);
void page_bar_chart(struct page *, const char *title, const char *caption, struct bar_chart *);
void page_matrix_chart(struct page *, const char *title, const char *caption,
                       const struct matrix_chart *);
/* Takes over the SVG, which may be NULL. */
void page_figure(struct page *, const char *title, const char *caption, char *svg);
void page_jpeg(struct page *, const char *title, const char *caption, const char *base64);
void page_table(struct page *, const char *title, struct table *);

/* Both add the paths that they write to the array `written`. */
enum status page_save(struct page *, const char *path, json_t *written, struct error *);
enum status page_save_charts(const struct page *, const char *folder, json_t *written,
                             struct error *);

/* As a shell would need it typed. To be freed. */
char *shell_line(const json_t *words);
