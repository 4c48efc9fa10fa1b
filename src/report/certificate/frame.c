/* What every certificate says of when and how it was judged, and where it is signed. */
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/shell.h"
#include "base/units.h"
#include "report/certificate/parts.h"

enum { MOST_NAMED = 4, LONGEST_FIELD = 400, LONGEST_COMMAND = 200 };

char *certificate_cut(char *text, size_t columns)
{
    char *shown = text ? text_printable(text) : NULL;
    free(text);
    if (!shown || text_width(shown) <= columns)
        return shown;
    size_t bytes = text_fit(shown, columns);
    const char *space = memrchr(shown, ' ', bytes + 1);
    char *cut = xformat("%.*s ...", (int)(space ? (size_t)(space - shown) : bytes), shown);
    free(shown);
    return cut;
}

void certificate_field(struct block *fields, const char *name, char *owned_value)
{
    char *value = certificate_cut(owned_value, LONGEST_FIELD);
    block_field(fields, name, CELL_TEXT, value);
    free(value);
}

void certificate_gather(struct names *texts, const struct node *node, const char *key,
                        const char *member)
{
    for (size_t i = 0; i < node->run_count; i++) {
        json_object *header = node->runs[i].header;
        const char *text =
            member ? json_get_text(json_get(header, key), member) : json_get_text(header, key);
        if (text)
            names_add(texts, text);
    }
}

char *certificate_say_all(const struct names *texts)
{
    char *words = NULL;
    for (size_t i = 0; i < MIN(texts->count, (size_t)MOST_NAMED); i++)
        text_join(&words, ", ", "%s", texts->items[i]);
    if (texts->count > MOST_NAMED)
        text_append(&words, " and %zu more", texts->count - MOST_NAMED);
    return words;
}

char *certificate_say_pairs(const struct run *run)
{
    json_object *pairs = json_get(run->end, "pairs");
    double nodes = json_get_number(run->end, "nodes"), all = nodes * (nodes - 1) / 2;
    if (!json_object_is_type(pairs, json_type_object) || !(all >= 1))
        return NULL;
    char *words = NULL;
    json_object_object_foreach (pairs, bench, count)
        text_join(&words, ", ", "%s %.0f of %.0f (%s%%)", bench, json_object_get_double(count), all,
                  format_figure(100 * json_object_get_double(count) / all).text);
    if (words)
        text_append(&words, " among %.0f nodes", nodes);
    return words;
}

struct range certificate_period(const struct node *node)
{
    struct range period = {0};
    for (size_t i = 0; i < 2 * node->run_count; i++) {
        const struct run *run = &node->runs[i / 2];
        double time = json_get_number(i % 2 ? run->end : run->header, "time");
        if (time > 0 && time < 1e11)
            range_add(&period, time);
    }
    return period;
}

char *certificate_say_period(struct range period)
{
    if (!period.count)
        return xstrdup("at an unknown time");
    return xformat("from %s to %s", clock_timestamp(period.low).text,
                   clock_timestamp(period.high).text);
}

void certificate_add_basis(struct block *fields, const struct certificate_basis *basis,
                           const char *limits)
{
    char *words = xformat("%s, and the shipped floors", limits);
    size_t nodes = basis->fleet->verdict.node_count;
    if (basis->fleet->comparisons)
        text_append(&words, "; also limits learned from all %zu nodes", nodes);
    else if (nodes > 1)
        text_append(&words, "; too few like nodes to learn limits from");
    certificate_field(fields, "Limits", words);
}

void certificate_compose_summary(struct document *document, char *by_grade[GRADE_FAIL + 1])
{
    struct block *table = document_table(document, "Summary", TITLES("Result", "Tests"));
    for (int grade = GRADE_FAIL; grade >= GRADE_INFO; grade--) {
        if (!by_grade[grade])
            continue;
        block_cell(table, CELL_GRADE, grade == GRADE_INFO ? "not judged" : grade_name(grade))
            ->grade = grade;
        block_take(table, certificate_cut(by_grade[grade], LONGEST_FIELD));
    }
}

static void add_digest(struct block *fields, const struct certificate_basis *basis)
{
    const struct stream_input *input = basis->input;
    char *command = xstrdup("sha256sum");
    for (size_t i = 0; i < input->count && strlen(command) <= LONGEST_COMMAND; i++)
        shell_add_word(&command, *input->paths[i] == '-' ? " ./" : " ", input->paths[i]);
    bool listed = input->count == 1 || strlen(command) <= LONGEST_COMMAND;
    if (!listed)
        command[strlen("sha256sum")] = '\0';
    if (input->count > 1)
        text_append(&command, "%s | cut -c-64 | sort | sha256sum", listed ? "" : " FILE...");
    block_field(fields, "Results, SHA-256", CELL_COMMAND, basis->digest.text);
    char *name = listed ? xstrdup("To check it") : xformat("To check all %zu files", input->count);
    block_field(fields, name, CELL_COMMAND, command);
    free(name);
    free(command);
}

void certificate_compose_sign_off(struct document *document, const struct certificate_basis *basis)
{
    const struct block *verdict = document->blocks[1];
    document_add(document, BLOCK_HEADING, "Sign-off");
    struct block *fields = document_add(document, BLOCK_FIELDS, NULL);
    block_field(fields, "Verdict", CELL_TEXT, verdict->text + strlen("Verdict: "));
    add_digest(fields, basis);
    block_field(fields, "Decision", CELL_TEXT,
                "☐ accepted    ☐ accepted with reservations    ☐ rejected");
    struct block *table =
        document_table(document, NULL, TITLES("For the", "Name", "Date", "Signature"));
    static const char *const signers[] = {"Supplier", "Customer"};
    for (size_t i = 0; i < COUNT(signers); i++) {
        block_cell(table, CELL_TEXT, signers[i]);
        block_cell(table, CELL_BLANK, "________________________");
        block_cell(table, CELL_BLANK, "____________");
        block_cell(table, CELL_BLANK, "________________________");
    }
}

struct document certificate_begin(const struct certificate_basis *basis, struct document_form form)
{
    struct document document = document_new(form);
    document.certificate = true;
    document_addf(&document, BLOCK_TITLE, "Assay certificate %.12s", basis->digest.text);
    return document;
}

/* In CSS pixels and characters, as data/report/style.css prints a certificate. */
enum { PAGE_HEIGHT = 925, LINE = 12, ROW_GAP = 3, BLOCK_GAP = 5, HEADING = 26, BLANK_ROW = 32 };
enum { FIELD_COLUMNS = 115, ROW_COLUMNS = 125, VERDICT_COLUMNS = 90, VERDICT_LINE = 19 };

static size_t row_height(const struct document_cell *cells, size_t count, size_t columns)
{
    size_t width = 0;
    for (size_t i = 0; i < count; i++) {
        if (cells[i].kind == CELL_BLANK)
            return BLANK_ROW;
        width += text_width(cells[i].text);
    }
    return LINE * MAX(CEIL_DIV(width, columns), 1) + ROW_GAP;
}

static size_t block_height(const struct block *block)
{
    size_t height = BLOCK_GAP;
    switch (block->kind) {
    case BLOCK_VERDICT:
        return HEADING + VERDICT_LINE * CEIL_DIV(text_width(block->text), VERDICT_COLUMNS);
    case BLOCK_TABLE:
        for (size_t i = 0; i < block->cell_count; i += block->column_count)
            height += row_height(&block->cells[i], block->column_count, ROW_COLUMNS);
        return height + LINE + ROW_GAP;
    case BLOCK_FIELDS:
        for (size_t i = 1; i < block->cell_count; i += 2)
            height += row_height(&block->cells[i], 1, FIELD_COLUMNS);
        return height;
    default:
        return HEADING;
    }
}

bool certificate_fits(const struct document *document, int pages)
{
    size_t height = 0;
    for (size_t i = 0; i < document->block_count; i++)
        if (!block_is_empty(document->blocks[i]))
            height += block_height(document->blocks[i]);
    return height <= (size_t)pages * PAGE_HEIGHT;
}
