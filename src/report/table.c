#include "report/table.h"

#include "base/memory.h"
#include "report/markup.h"

#include <stdlib.h>
#include <string.h>

void table_cell(struct table *table, const char *format, ...)
{
    char text[1024];
    FORMAT_INTO(text, format);
    APPEND(table->cells, table->cell_count, text_printable(text));
}

void table_release(struct table *table)
{
    for (int i = 0; i < table->cell_count; i++)
        free(table->cells[i]);
    free(table->cells);
    table->cells = NULL;
    table->cell_count = 0;
}

static int column_count(const struct table *table)
{
    int count = 1;
    while (count < TABLE_MAX_COLUMNS && table->headings[count])
        count++;
    return count;
}

static bool is_numeric(const struct table *table, int column)
{
    return *table->headings[column] == '#';
}

/* Negative indices are the headings. */
static const char *cell_text(const struct table *table, int index, int columns)
{
    if (index >= 0)
        return table->cells[index];
    return table->headings[index + columns] + is_numeric(table, index + columns);
}

void table_print(struct table *table, FILE *stream)
{
    const int columns = column_count(table), first = table->cell_count ? -columns : 0;
    int widths[TABLE_MAX_COLUMNS] = {0};
    for (int i = first; i < table->cell_count; i++) {
        int *width = &widths[(i + columns) % columns];
        *width = MAX(*width, (int)strlen(cell_text(table, i, columns)));
    }
    for (int i = first; i < table->cell_count; i++) {
        const int column = (i + columns) % columns;
        const bool is_last = column == columns - 1;
        /* Rows are indented under the first heading. */
        const int indent = column == 0 && i < 0 ? 0 : 2;
        const int width = widths[column] + 2 - indent;
        if (is_last && !*cell_text(table, i, columns)) {
            fputc('\n', stream);
            continue;
        }
        /* A heading can hold a path or a name too. */
        char *text = text_printable(cell_text(table, i, columns));
        fprintf(stream, "%*s%*s%s", indent, "",
                is_numeric(table, column) ? width
                : is_last                 ? 0
                                          : -width,
                text, is_last ? "\n" : "");
        free(text);
    }
    fflush(stream);
    table_release(table);
}

void table_write_html(struct table *table, FILE *stream)
{
    const int columns = column_count(table);
    if (!table->cell_count)
        return;
    fputs("<div class=\"scrolls\"><table><thead>", stream);
    for (int i = -columns; i < table->cell_count; i++) {
        const int column = (i + columns) % columns;
        fputs(column == 0 ? "<tr>" : "", stream);
        write_element(stream,
                      format_phrase("%s%s", i < 0 ? "th" : "td",
                                    is_numeric(table, column) ? " class=\"number\"" : "")
                          .text,
                      cell_text(table, i, columns));
        fputs(i == -1 ? "</tr></thead>" : column == columns - 1 ? "</tr>" : "", stream);
    }
    fputs("</table></div>\n", stream);
    table_release(table);
}
