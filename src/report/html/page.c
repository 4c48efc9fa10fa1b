/* A document as one web page, which loads nothing and runs nothing. */
#include <string.h>

#include "base/alloc.h"
#include "base/embedded.h"
#include "report/formats.h"
#include "report/html/html.h"

/* Reports come worst first, so what these cut off is what matters least. */
enum { PAGE_BYTES = 9000000, SECTION_BYTES = 2000000, MOST_LINKS = 40, OPEN_ROWS = 60 };

struct page {
    FILE *out; /* in memory, so that its length is known */
    long section_start;
    size_t left_out; /* rows and blocks of this section */
    const char *section_end, *fold;
    bool in_charts;
};

static bool is_full(const struct page *page)
{
    long length = ftell(page->out);
    return length > PAGE_BYTES || length - page->section_start > SECTION_BYTES;
}

static void put_grade(FILE *out, enum grade grade, const char *words)
{
    fprintf(out, "<span class=\"grade %s\">", html_class(grade));
    html_shape(out, grade);
    html_text(out, words);
    fputs("</span>", out);
}

static void put_cell(FILE *out, const struct document_cell *cell)
{
    if (cell->kind == CELL_COMMAND) {
        html_element(out, "code", NULL, cell->text);
    } else if (cell->kind == CELL_BLANK) {
        html_element(out, "span", "blank", cell->text);
    } else if (cell->kind == CELL_GRADE && *cell->text && strcmp(cell->text, "none") != 0) {
        put_grade(out, cell->grade, cell->text);
    } else if (cell->kind == CELL_READING && cell->grade >= GRADE_WARN) {
        put_grade(out, cell->grade, cell->text);
        fprintf(out, "<span class=\"spoken\"> %s</span>", grade_name(cell->grade));
    } else if (cell->kind == CELL_CURVE) {
        for (const char *point = cell->text; *point; point++)
            fputs(curve_glyph(*point), out);
    } else {
        html_text(out, cell->text);
    }
}

static const char *column_class(const struct column *column)
{
    static const char *const classes[] = {"", " class=\"r\"", " class=\"o\"", " class=\"r o\""};
    return classes[column->flags & (COLUMN_RIGHT | COLUMN_OPTIONAL)];
}

/* Returns how many rows there was no room for. */
static size_t put_rows(struct page *page, const struct block *table, size_t row, size_t end)
{
    FILE *out = page->out;
    fputs("<div class=\"scroll\"><table><thead><tr>", out);
    for (size_t c = 0; c < table->column_count; c++)
        if (table->columns[c].used) {
            fprintf(out, "<th%s>", column_class(&table->columns[c]));
            html_text(out, table->columns[c].title);
            fputs("</th>", out);
        }
    fputs("</tr></thead><tbody>\n", out);
    for (; row < end && !is_full(page); row++) {
        fputs("<tr>", out);
        for (size_t c = 0; c < table->column_count; c++) {
            const struct document_cell *cell = &table->cells[row * table->column_count + c];
            if (!table->columns[c].used)
                continue;
            bool prose = cell->kind != CELL_GRADE && text_width(cell->text) > 32;
            fprintf(out, "<td%s>%s", column_class(&table->columns[c]), prose ? "<div>" : "");
            put_cell(out, cell);
            fputs(prose ? "</div></td>" : "</td>", out);
        }
        fputs("</tr>\n", out);
    }
    fputs("</tbody></table></div>\n", out);
    return end - row;
}

/* The far end of a long table is folded away, which also spares the browser laying it out. */
static void put_table(struct page *page, const struct block *table)
{
    size_t rows = table->cell_count / table->column_count;
    size_t open = rows > OPEN_ROWS && !table->fold ? OPEN_ROWS / 2 : rows;
    html_element(page->out, "p", "caption", table->text);
    page->left_out += put_rows(page, table, 0, open);
    if (open == rows)
        return;
    fprintf(page->out, "<details><summary>%zu more rows</summary>", rows - open);
    page->left_out += put_rows(page, table, open, rows);
    fputs("</details>\n", page->out);
}

static void put_fields(struct page *page, const struct block *fields)
{
    FILE *out = page->out;
    fprintf(out, "<article class=\"%s\">", html_class(fields->grade));
    if (*fields->text) {
        fputs("<h4>", out);
        if (fields->grade != GRADE_INFO)
            html_shape(out, fields->grade);
        html_text(out, fields->text);
        fputs("</h4>", out);
    }
    fputs("<dl>", out);
    for (size_t i = 0; i < fields->cell_count; i += 2) {
        const struct document_cell *name = &fields->cells[i];
        if (is_full(page)) {
            page->left_out++;
            continue;
        }
        if (i == 0 || strcmp(name->text, name[-2].text) != 0)
            html_element(out, "dt", NULL, name->text);
        fputs(strcmp(name->text, "Action") == 0 ? "<dd class=\"action\">" : "<dd>", out);
        put_cell(out, name + 1);
        fputs("</dd>", out);
    }
    fputs("</dl></article>\n", out);
}

static void put_items(struct page *page, const struct block *block)
{
    FILE *out = page->out;
    bool tiles = block->kind == BLOCK_TILES;
    html_element(out, "p", "caption", block->text);
    fputs(tiles                         ? "<ul class=\"tiles\">"
          : block->kind == BLOCK_BADGES ? "<ul class=\"badges\">"
                                        : "<ul>",
          out);
    for (size_t i = 0; i < block->cell_count; i += tiles ? 3 : 1) {
        const struct document_cell *cell = &block->cells[i];
        if (is_full(page)) {
            page->left_out++;
            continue;
        }
        fputs("<li>", out);
        put_cell(out, cell);
        if (tiles) {
            html_element(out, "b", NULL, cell[1].text);
            html_element(out, "small", NULL, cell[2].text);
        }
        fputs("</li>", out);
    }
    fputs("</ul>\n", out);
}

static void put_verdict(FILE *out, const struct block *verdict)
{
    char *opening = xformat("Verdict: %s", grade_name(verdict->grade));
    const char *rest = verdict->text;
    fprintf(out, "<div class=\"verdict %s\">", html_class(verdict->grade));
    html_shape(out, verdict->grade);
    fputs("<p>", out);
    if (strncmp(rest, opening, strlen(opening)) == 0) {
        fprintf(out, "<strong><span class=\"spoken\">Verdict: </span>%s",
                grade_name(verdict->grade));
        rest += strlen(opening);
        /* What qualifies the grade is not left to the small print. */
        const char *end = !strncmp(rest, " (", 2) ? strchr(rest, ')') : NULL;
        char *qualifiers = xformat("%.*s", end ? (int)(end + 1 - rest) : 0, rest);
        html_element(out, "span", "qualifiers", qualifiers);
        rest += strlen(qualifiers);
        free(qualifiers);
        fputs("</strong>", out);
    }
    html_text(out, rest);
    fputs("</p></div>\n", out);
    free(opening);
}

static void put_heading(FILE *out, const struct block *heading)
{
    int level = heading->level > 2 ? 5 : heading->level + 1;
    fprintf(out, "<h%d>", level);
    html_element(out, "span", NULL, heading->text);
    html_element(out, "code", NULL, heading->cell_count ? heading->cells[0].text : NULL);
    if (heading->cell_count)
        put_grade(out, heading->grade, grade_name(heading->grade));
    fprintf(out, "</h%d>\n", level);
}

/* Closes and opens what encloses neighbouring blocks: a fold, and a row of charts. */
static void enclose(struct page *page, const char *fold, bool charts)
{
    if (page->in_charts && (!charts || fold != page->fold))
        fputs("</div>\n", page->out);
    if (page->fold && fold != page->fold)
        fputs("</details>\n", page->out);
    if (fold && fold != page->fold)
        fprintf(page->out, "<details><summary>%s</summary>\n", fold);
    if (charts && (!page->in_charts || fold != page->fold))
        fputs("<div class=\"charts\">\n", page->out);
    page->fold = fold;
    page->in_charts = charts;
}

static void end_section(struct page *page)
{
    enclose(page, NULL, false);
    if (page->left_out)
        fprintf(page->out,
                "<p class=\"cut\">%zu more entries are left out to keep this page small. "
                "<code>--format json</code> has them all.</p>\n",
                page->left_out);
    fputs(page->section_end, page->out);
    page->left_out = 0;
}

static bool opens_section(const struct block *block)
{
    return block->kind == BLOCK_HEADING && block->level <= 1;
}

static void put_block(struct page *page, const struct block *block, size_t number)
{
    FILE *out = page->out;
    if (opens_section(block) && ftell(out) <= PAGE_BYTES) {
        end_section(page);
        fprintf(out, "<section id=\"s%zu\">\n", number);
        page->section_end = "</section>\n";
        page->section_start = ftell(out);
    }
    if (is_full(page)) {
        page->left_out++;
        return;
    }
    enclose(page, block->fold, block->kind == BLOCK_CHART);
    switch (block->kind) {
    case BLOCK_TITLE:
        html_element(out, "h1", NULL, block->text);
        break;
    case BLOCK_VERDICT:
        put_verdict(out, block);
        break;
    case BLOCK_HEADING:
        put_heading(out, block);
        break;
    case BLOCK_PARAGRAPH:
        html_element(out, "p", NULL, block->text);
        break;
    case BLOCK_CHART:
        html_chart(out, block);
        break;
    case BLOCK_TABLE:
        put_table(page, block);
        break;
    case BLOCK_FIELDS:
        put_fields(page, block);
        break;
    case BLOCK_LIST:
    case BLOCK_BADGES:
    case BLOCK_TILES:
        put_items(page, block);
        break;
    }
}

static void put_contents(FILE *out, const struct document *document)
{
    fputs("<nav aria-label=\"Contents\">", out);
    for (size_t i = 0, links = 0; i < document->block_count && links < MOST_LINKS; i++) {
        const struct block *heading = document->blocks[i];
        if (!opens_section(heading))
            continue;
        links++;
        fprintf(out, "<a href=\"#s%zu\" class=\"%s\">", i, html_class(heading->grade));
        if (heading->cell_count)
            html_shape(out, heading->grade);
        html_element(out, "span", NULL, heading->text);
        fputs("</a>", out);
    }
    fputs("</nav>\n", out);
}

static void put_head(FILE *out, const struct document *document)
{
    const char *title = NULL;
    for (size_t i = 0; i < document->block_count && !title; i++)
        if (document->blocks[i]->kind == BLOCK_VERDICT)
            title = document->blocks[i]->text;
    fputs("<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\"/>\n"
          "<meta http-equiv=\"Content-Security-Policy\" "
          "content=\"default-src 'none'; style-src 'unsafe-inline'\"/>\n"
          "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\"/>\n",
          out);
    html_element(out, "title", NULL, text_or(title, "Assay report"));
    fprintf(out, "\n<style>\n%s</style>\n</head>\n<body%s>\n",
            embedded_find("data/report/style.css")->start,
            document->certificate ? " class=\"certificate\"" : "");
    html_define_shapes(out);
}

void html_write(FILE *out, const struct document *document)
{
    char *body = NULL;
    size_t length = 0;
    struct page page = {.out = open_memstream(&body, &length), .section_end = "</header>\n"};
    if (!page.out)
        abort(); /* as xcalloc would */
    for (size_t i = 0; i < document->block_count; i++)
        if (!block_is_empty(document->blocks[i]))
            put_block(&page, document->blocks[i], i);
    end_section(&page);
    fclose(page.out);

    put_head(out, document);
    fputs("<main>\n<header>\n", out);
    fwrite(body, 1, length, out);
    fputs("<footer>Assay " ASSAY_VERSION "</footer>\n</main>\n", out);
    if (!document->certificate)
        put_contents(out, document);
    fputs("</body>\n</html>\n", out);
    free(body);
}
