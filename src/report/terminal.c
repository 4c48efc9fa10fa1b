/* The brief report, as wide as the terminal. */
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "report/document.h"
#include "report/formats.h"
#include "report/text.h"

enum { USUAL_WIDTH = 100, LEAST_WIDTH = 60, MOST_WIDTH = 140 };
enum { INDENT = 2, LONGEST_WORD = 42 };

#define BOLD "1"
#define FAINT "2"

struct page {
    FILE *out;
    bool colour;
    size_t width;
    size_t column;  /* where the cursor is */
    unsigned marks; /* a bit for each grade whose mark the table in hand has shown */
};

static const struct {
    const char *colour;
    char mark;
} looks[] = {
    [GRADE_INFO] = {NULL, 0},           [GRADE_PASS] = {"32", 0},     [GRADE_WARN] = {"1;33", '*'},
    [GRADE_INCOMPLETE] = {"1;35", '?'}, [GRADE_FAIL] = {"1;31", '!'},
};

static void end_line(struct page *page)
{
    fputc('\n', page->out);
    page->column = 0;
}

/* Padding comes only before text, so no line ends in spaces. */
static void put(struct page *page, size_t column, const char *style, const char *text, size_t width)
{
    if (!*text)
        return;
    for (; page->column < column; page->column++)
        fputc(' ', page->out);
    if (page->colour && style)
        fprintf(page->out, "\033[%sm%s\033[0m", style, text);
    else
        fputs(text, page->out);
    page->column += width;
}

/* Puts as many words as fit in `width`, and returns the rest. */
static const char *put_words(struct page *page, size_t column, size_t width, const char *style,
                             const char *text)
{
    size_t bytes = text_fit(text, width);
    const char *space = text[bytes] ? memrchr(text, ' ', bytes + 1) : NULL;
    if (space && space > text)
        bytes = (size_t)(space - text);
    char *line = xformat("%.*s", (int)bytes, text);
    put(page, column, style, line, text_width(line));
    free(line);
    return text + bytes + strspn(text + bytes, " ");
}

static void put_wrapped(struct page *page, size_t first_column, size_t later_column,
                        const char *style, const char *text)
{
    size_t column = first_column;
    do {
        text = put_words(page, column, page->width - column, style, text);
        end_line(page);
        column = later_column;
    } while (*text);
}

static char cell_mark(const struct document_cell *cell)
{
    return (char)(cell->kind == CELL_READING ? looks[cell->grade].mark : 0);
}

/* A column's place on the page. */
struct lane {
    size_t start, width; /* width 0: not shown */
    bool marked;         /* keeps its last character for marks, so that digits line up */
    size_t least;        /* the width below which a word would be broken */
    const char *rest;    /* of the row in hand, still to be written */
};

static size_t total_width(const struct lane *lanes, size_t count, size_t gap)
{
    size_t total = INDENT;
    for (size_t c = 0; c < count; c++)
        total += lanes[c].width ? lanes[c].width + gap : 0;
    return total - gap;
}

static size_t longest_word(const char *text)
{
    size_t longest = 0;
    for (; *text; text += strspn(text, " ")) {
        char *word = xformat("%.*s", (int)strcspn(text, " "), text);
        longest = MAX(longest, text_width(word));
        text += strlen(word);
        free(word);
    }
    return longest;
}

static struct lane measure_lane(const struct block *table, size_t c)
{
    const char *title = table->columns[c].title;
    struct lane lane = {.width = text_width(title), .least = longest_word(title)};
    bool wraps = !(table->columns[c].flags & COLUMN_RIGHT);
    for (size_t i = c; i < table->cell_count; i += table->column_count) {
        lane.width = MAX(lane.width, text_width(table->cells[i].text));
        lane.least = MAX(lane.least, longest_word(table->cells[i].text));
        lane.marked |= cell_mark(&table->cells[i]) != 0;
        wraps &= table->cells[i].kind != CELL_CURVE;
    }
    lane.width = MIN(lane.width, (size_t)MOST_WIDTH) + lane.marked;
    lane.least = MIN(lane.least, (size_t)LONGEST_WORD) + lane.marked;
    lane.least = wraps ? MIN(lane.least, lane.width) : lane.width;
    return lane;
}

static void wrap_widest(struct lane *lanes, size_t count, size_t gap, size_t page_width)
{
    while (total_width(lanes, count, gap) > page_width) {
        struct lane *widest = NULL;
        for (struct lane *lane = lanes; lane < lanes + count; lane++)
            if (lane->width > lane->least && (!widest || lane->width > widest->width))
                widest = lane;
        if (!widest)
            return;
        widest->width--;
    }
}

/* Places the first column, and the others from `from` on. To fit the page it drops optional columns
 * from the left, closes the gaps, wraps the widest text between words, and narrows the first column
 * until its names need lines of their own. Returns the first column that still has no room. */
static size_t place_lanes(const struct block *table, struct lane *lanes, size_t from,
                          size_t page_width)
{
    size_t count = table->column_count, end = count;
    for (size_t c = 0; c < count; c++)
        lanes[c] =
            table->columns[c].used && (!c || c >= from) ? measure_lane(table, c) : (struct lane){0};
    for (size_t c = 0; c < count && total_width(lanes, count, 1) > page_width; c++)
        if (table->columns[c].flags & COLUMN_OPTIONAL)
            lanes[c].width = 0;
    size_t gap = total_width(lanes, count, 2) > page_width && count > 6 ? 1 : 2;
    wrap_widest(lanes, count, gap, page_width);
    size_t first_width = lanes->width;
    lanes->width = MIN(first_width, (size_t)1);
    while (end > from + 1 && total_width(lanes, count, gap) > page_width)
        lanes[--end].width = 0;
    while (lanes->width < first_width && total_width(lanes, count, gap) < page_width)
        lanes->width++;
    size_t start = INDENT;
    for (size_t c = 0; c < count; c++) {
        lanes[c].start = start;
        start += lanes[c].width ? lanes[c].width + gap : 0;
    }
    return end;
}

static void put_cell_line(struct page *page, struct lane *lane, bool right,
                          const struct document_cell *cell, const char *style)
{
    if (cell->kind == CELL_CURVE) {
        for (; *lane->rest; lane->rest++)
            put(page, lane->start, NULL, curve_glyph(*lane->rest), 1);
        return;
    }
    if (!style && (cell->kind == CELL_GRADE || cell_mark(cell)))
        style = looks[cell->grade].colour;
    size_t width = lane->width - lane->marked;
    size_t slack = right ? width - MIN(width, text_width(lane->rest)) : 0;
    lane->rest = put_words(page, lane->start + slack, width, style, lane->rest);
    if (cell_mark(cell) && !*lane->rest) {
        put(page, 0, style, (char[]){cell_mark(cell), 0}, 1);
        page->marks |= 1U << cell->grade;
    }
}

static void put_row(struct page *page, const struct block *table, struct lane *lanes,
                    const struct document_cell *cells, const char *style)
{
    for (size_t c = 0; c < table->column_count; c++)
        lanes[c].rest = lanes[c].width ? cells[c].text : "";
    if (longest_word(lanes->rest) > lanes->width - lanes->marked) {
        put_wrapped(page, INDENT, INDENT, style, lanes->rest);
        lanes->rest = "";
    }
    for (bool more = true; more; end_line(page)) {
        more = false;
        for (size_t c = 0; c < table->column_count; c++) {
            if (*lanes[c].rest)
                put_cell_line(page, &lanes[c], table->columns[c].flags & COLUMN_RIGHT, &cells[c],
                              style);
            more |= *lanes[c].rest != 0;
        }
    }
}

static void put_legend(struct page *page)
{
    char *legend = NULL;
    for (enum grade grade = GRADE_FAIL; grade >= GRADE_WARN; grade--)
        if (page->marks & (1U << grade))
            text_join(&legend, "   ", "%c %s", looks[grade].mark, grade_name(grade));
    if (legend)
        put_wrapped(page, INDENT, INDENT, FAINT, legend);
    free(legend);
    page->marks = 0;
}

static void put_table(struct page *page, const struct block *table)
{
    struct lane *lanes = xcalloc(table->column_count, sizeof *lanes);
    struct document_cell *titles = xcalloc(table->column_count, sizeof *titles);
    for (size_t c = 0; c < table->column_count; c++)
        titles[c].text = table->columns[c].title;
    size_t from = 1;
    do {
        from = place_lanes(table, lanes, from, page->width);
        put_row(page, table, lanes, titles, FAINT);
        for (size_t i = 0; i < table->cell_count; i += table->column_count)
            put_row(page, table, lanes, &table->cells[i], NULL);
    } while (from < table->column_count);
    put_legend(page);
    free(titles);
    free(lanes);
}

static void put_fields(struct page *page, const struct block *fields)
{
    size_t margin = *fields->text ? 2 * INDENT : INDENT, widest = strlen("Evidence");
    for (size_t i = 0; i < fields->cell_count; i += 2)
        widest = MAX(widest, text_width(fields->cells[i].text));
    size_t column = margin + MIN(widest, page->width / 3) + 2;
    for (size_t i = 0; i < fields->cell_count; i += 2) {
        const struct document_cell *name = &fields->cells[i], *value = name + 1;
        if (i == 0 || strcmp(name->text, name[-2].text) != 0)
            put_words(page, margin, column - margin - 2, FAINT, name->text);
        if (value->kind == CELL_COMMAND) { /* Left whole, to be pasted. */
            put(page, column, NULL, value->text, 0);
            end_line(page);
        } else {
            put_wrapped(page, column, column, NULL, value->text);
        }
    }
}

static void put_block(struct page *page, const struct block *block)
{
    bool heading = block->kind <= BLOCK_HEADING;
    const char *style = heading ? BOLD : NULL;
    if (block->grade != GRADE_INFO)
        style = looks[block->grade].colour;
    size_t margin = heading ? 0 : INDENT;
    if (*block->text)
        put_wrapped(page, margin, block->kind == BLOCK_PARAGRAPH ? margin : margin + INDENT, style,
                    block->text);

    if (block->kind == BLOCK_TABLE)
        put_table(page, block);
    else if (block->kind == BLOCK_FIELDS)
        put_fields(page, block);
    else
        for (size_t i = 0; i < block->cell_count; i++)
            put_wrapped(page, INDENT, 2 * (size_t)INDENT, NULL, block->cells[i].text);
}

static bool wants_colour(FILE *out)
{
    const char *refused = getenv("NO_COLOR"), *terminal = getenv("TERM");
    return isatty(fileno(out)) && !(refused && *refused) &&
           strcmp(text_or(terminal, ""), "dumb") != 0;
}

static size_t width_of(FILE *out)
{
    struct winsize window;
    if (ioctl(fileno(out), TIOCGWINSZ, &window) != 0 || !window.ws_col)
        return USUAL_WIDTH;
    return MIN(MAX(window.ws_col, LEAST_WIDTH), MOST_WIDTH);
}

void terminal_write(FILE *out, const struct document *document)
{
    struct page page = {.out = out, .colour = wants_colour(out), .width = width_of(out)};
    const struct block *last = NULL, *verdict_line = NULL;
    for (size_t i = 0; i < document->block_count; i++) {
        const struct block *block = document->blocks[i];
        if (block_is_empty(block) || block->kind == BLOCK_TITLE)
            continue;
        bool runs_on = last && block->kind > BLOCK_HEADING &&
                       (last->kind <= BLOCK_HEADING || block->kind != BLOCK_TABLE);
        if (last && !runs_on)
            end_line(&page);
        put_block(&page, block);
        if (block->kind == BLOCK_VERDICT && !verdict_line)
            verdict_line = block;
        last = block;
    }
    /* The top has scrolled away by now. */
    if (verdict_line) {
        end_line(&page);
        put_block(&page, verdict_line);
    }
}
