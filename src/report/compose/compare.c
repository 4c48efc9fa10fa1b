/* The report of a comparison: what got worse, what got better, and what has no counterpart. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "fleet/compare.h"
#include "report/compose/compose.h"

enum { BRIEF_ROWS = 30 };

/* How many of `count` rows the table in hand gets. The rest are counted below it. */
static size_t rows_shown(struct document *document, size_t count)
{
    if (document->depth == DEPTH_FULL || count <= BRIEF_ROWS)
        return count;
    document_addf(document, BLOCK_PARAGRAPH, "%zu more: --format md lists them.",
                  count - BRIEF_ROWS);
    return BRIEF_ROWS;
}

/* A brief report gives only as much of a method as tells the changes of one metric apart. */
static char *say_changed(const struct document *document, const struct fleet_comparison *c,
                         const struct fleet_change *change)
{
    json_object *method = json_object_new_object();
    if (json_object_is_type(change->method, json_type_object)) {
        json_object_object_foreach (change->method, key, value) {
            bool telling = document->depth == DEPTH_FULL || !strcmp(key, "bytes") ||
                           !strcmp(key, change->bench);
            for (const struct fleet_change *other = c->changes;
                 !telling && other < c->changes + c->change_count; other++)
                telling = !strcmp(other->bench, change->bench) &&
                          !strcmp(other->name, change->name) &&
                          !json_object_equal(json_get(other->method, key), value);
            if (telling)
                json_set(method, key, json_object_get(value));
        }
    }
    char *words = say_fleet_metric(
        &(struct fleet_metric){.bench = change->bench, .name = change->name, .method = method});
    json_object_put(method);
    return words;
}

static void add_changes(struct document *document, const struct fleet_comparison *c, bool worse)
{
    size_t count = worse ? c->regressions : c->change_count - c->regressions;
    if (count == 0)
        return;
    struct block *table =
        document_table(document, worse ? "Regressions" : "Improvements",
                       TITLES("Node", "Part", "Metric", ">Before", ">After", ">Change", ">Noise"));
    for (size_t i = 0, shown = rows_shown(document, count); i < shown; i++) {
        const struct fleet_change *change = &c->changes[worse ? i : c->change_count - 1 - i];
        block_cell(table, CELL_TEXT, text_or(change->node, "all"));
        block_cellf(table, CELL_TEXT, "%s%s%s", text_or(change->part, "median"),
                    change->peer ? " to " : "", text_or(change->peer, ""));
        block_take(table, say_changed(document, c, change));
        block_take(table, say_value(change->before, change->unit));
        block_take(table, say_value(change->after, NULL));
        if (isinf(change->loss))
            block_cellf(table, CELL_TEXT, "%+.0f", change->after);
        else
            block_cellf(table, CELL_TEXT, "%+.1f%%",
                        copysign(100 * change->loss, change->after - change->before));
        block_cellf(table, CELL_TEXT, "%.1f%%", 100 * change->noise);
    }
}

static void add_findings(struct document *document, const struct fleet_comparison *c)
{
    if (c->finding_count == 0)
        return;
    struct block *table = document_table(document, "New findings",
                                         TITLES("Node", "Part", "Status", "Check", "Evidence"));
    for (size_t i = 0, shown = rows_shown(document, c->finding_count); i < shown; i++) {
        const struct finding *finding = c->findings[i].finding;
        block_cell(table, CELL_TEXT, c->findings[i].node);
        block_cell(table, CELL_TEXT, finding->part);
        block_grade(table, finding->grade);
        block_cell(table, CELL_TEXT, finding->check);
        block_cell(table, CELL_TEXT, finding->message);
    }
}

static void add_unmatched(struct document *document, const struct fleet_comparison *c)
{
    if (c->unmatched_count == 0)
        return;
    size_t added = 0;
    while (added < c->unmatched_count && !c->unmatched[added].before)
        added++;
    struct block *table = document_table(document, "On one side only",
                                         TITLES("Only", "Node", "Part", "Figures", "Why"));
    for (size_t i = 0, shown = rows_shown(document, c->unmatched_count); i < shown; i++) {
        /* What has gone matters more than what is new. */
        const struct fleet_unmatched *unmatched = &c->unmatched[(added + i) % c->unmatched_count];
        char *figures = NULL;
        text_join(&figures, "", "%s/%s", unmatched->bench, unmatched->first_name);
        if (unmatched->count > 1)
            text_join(&figures, " ", "and %zu more", unmatched->count - 1);
        block_cell(table, CELL_TEXT, unmatched->before ? "before" : "after");
        block_cell(table, CELL_TEXT, unmatched->node);
        block_cell(table, CELL_TEXT, unmatched->part);
        block_take(table, figures);
        block_cell(table, CELL_TEXT, unmatched->why);
    }
}

struct document document_compose_comparison(const void *comparison, struct document_form form)
{
    const struct fleet_comparison *c = comparison;
    struct document document = document_new(form);
    char *line = NULL;
    size_t gone = 0, better = c->change_count - c->regressions;
    for (size_t i = 0; i < c->unmatched_count; i++)
        gone += c->unmatched[i].before ? c->unmatched[i].count : 0;
    text_join(&line, "",
              "Verdict: %s for %zu figure%s measured on both sides: %zu worse, %zu better",
              grade_name(c->grade), c->pairs, plural(c->pairs), c->regressions, better);
    if (c->finding_count)
        text_join(&line, "; ", "%zu new finding%s", c->finding_count, plural(c->finding_count));
    if (gone)
        text_join(&line, "; ", "%zu not measured again", gone);
    document_add(&document, BLOCK_TITLE, "Assay comparison");
    document_add(&document, BLOCK_VERDICT, line)->grade = c->grade;
    free(line);
    struct block *notes = document_add(&document, BLOCK_LIST, NULL);
    for (size_t i = 0, shown = rows_shown(&document, c->note_count); i < shown; i++)
        block_cell(notes, CELL_TEXT, c->notes[i]);
    add_changes(&document, c, true);
    add_findings(&document, c);
    add_changes(&document, c, false);
    add_unmatched(&document, c);
    return document;
}
