/* The verdict line of a node or of several, and the table of nodes. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/units.h"
#include "report/compose/compose.h"

enum { BRIEF_NODE_ROWS = 20 };

void compose_verdict(struct document *document, enum grade grade, const char *qualifiers,
                     const char *subject, const char *findings)
{
    char *line = xformat("Verdict: %s", grade_name(grade));
    if (qualifiers)
        text_append(&line, " (%s)", qualifiers);
    text_append(&line, " for %s", subject);
    text_join(&line, ": ", "%s", text_or(findings, ""));
    document_add(document, BLOCK_VERDICT, line)->grade = grade;
    free(line);
}

static const char *qualifiers_of(bool partial, bool host_only)
{
    if (partial)
        return host_only ? "partial, host only" : "partial";
    return host_only ? "host only" : NULL;
}

void compose_opening(struct document *document, const struct node_verdict *node,
                     const char *subject)
{
    char *findings = say_findings(node, NULL), *gpus = say_gpus(node->newest);
    char *not_judged = say_not_judged(node);
    char *said = xformat("%s%s%s", subject, findings ? ": " : "", text_or(findings, ""));
    if (not_judged)
        text_append(&said, "; speed not judged: %s", not_judged);
    compose_verdict(document, node->grade, qualifiers_of(node->partial, node->host_only), said,
                    NULL);
    free(said);
    free(not_judged);

    json_object *header = node->newest ? node->newest->header : NULL;
    json_object *end = node->newest ? node->newest->end : NULL;
    const char *driver = json_get_text(json_get(header, "versions"), "driver");
    double seconds = json_get_number(end, "time") - json_get_number(header, "time");
    char *line = NULL;
    text_join(&line, ", ", "%s",
              text_or(gpus, text_or(json_get_text(json_get(header, "host"), "cpu"), "")));
    if (driver)
        text_join(&line, ", ", "driver %s", driver);
    if (json_get_text(header, "suite"))
        text_join(&line, "; ", "%s", json_get_text(header, "suite"));
    if (json_get_text(header, "start"))
        text_join(&line, " ", "at %s", json_get_text(header, "start"));
    if (seconds >= 0)
        text_join(&line, " ", "in %s", format_seconds(seconds).text);
    if (node->node->run_count > 1)
        text_join(&line, "; ", "the newest of %zu runs", node->node->run_count);
    if (line)
        document_add(document, BLOCK_PARAGRAPH, line);
    free(line);
    free(findings);
    free(gpus);
}

void document_count(struct document_totals *totals, enum grade grade, bool partial, bool host_only)
{
    bool first = totals->node_count++ == 0;
    totals->nodes[grade]++;
    totals->grade = first ? grade : MAX(totals->grade, grade);
    totals->partial |= partial;
    totals->host_only = host_only && (first || totals->host_only);
}

void compose_totals(struct document *document, const struct document_totals *totals,
                    const char *qualifiers)
{
    char *tally = NULL;
    for (enum grade grade = GRADE_FAIL; grade >= GRADE_PASS; grade--)
        if (totals->nodes[grade])
            text_join(&tally, ", ", "%zu %s", totals->nodes[grade], grade_name(grade));
    char *subject = xformat("%zu node%s", totals->node_count, plural(totals->node_count));
    compose_verdict(document, totals->grade, qualifiers, subject, tally);
    free(subject);
    free(tally);
}

void compose_fleet_verdict(struct document *document, const struct verdict *verdict)
{
    struct document_totals totals = {0};
    for (size_t i = 0; i < verdict->node_count; i++) {
        const struct node_verdict *node = &verdict->nodes[i];
        document_count(&totals, node->grade, node->partial, node->host_only);
    }
    totals.grade = verdict->grade;
    compose_totals(document, &totals, qualifiers_of(totals.partial, totals.host_only));
}

struct document_row document_row_of(const struct node_verdict *node)
{
    bool found = node->finding_count > 0 && node->findings[0].grade >= GRADE_WARN;
    return (struct document_row){.node = xstrdup(node->node->name),
                                 .gpus = say_gpus(node->newest),
                                 .findings = say_findings(node, NULL),
                                 .worst = found ? xstrdup(node->findings[0].check) : NULL,
                                 .grade = node->grade,
                                 .partial = node->partial,
                                 .host_only = node->host_only};
}

void document_row_free(struct document_row *row)
{
    free(row->node);
    free(row->gpus);
    free(row->findings);
    free(row->worst);
}

static void add_node_table(struct document *document, const struct document_row *rows, size_t count)
{
    struct block *table = document_table(document, "Nodes, worst first",
                                         TITLES("Node", "Verdict", "?GPUs", "Findings", "Worst"));
    for (const struct document_row *row = rows; row < rows + count; row++) {
        block_cell(table, CELL_TEXT, row->node);
        block_cellf(table, CELL_GRADE, "%s%s%s", grade_name(row->grade),
                    row->partial ? ", partial" : "", row->host_only ? ", host only" : "")
            ->grade = row->grade;
        block_cell(table, CELL_TEXT, row->gpus);
        block_cell(table, CELL_TEXT, row->findings);
        block_cell(table, CELL_TEXT, row->worst);
    }
}

struct document document_compose_overview(const struct document_totals *totals,
                                          const struct document_row *rows, enum depth depth)
{
    struct document document = {.level = 1};
    document_add(&document, BLOCK_TITLE, "Assay report");
    compose_totals(&document, totals, qualifiers_of(totals->partial, totals->host_only));
    size_t count = totals->node_count, listed = depth == DEPTH_BRIEF ? BRIEF_NODE_ROWS : count;
    while (listed < count && rows[listed].grade >= GRADE_INCOMPLETE)
        listed++;
    add_node_table(&document, rows, MIN(listed, count));
    if (listed < count)
        document_addf(&document, BLOCK_PARAGRAPH, "%zu more, none worse than %s.", count - listed,
                      grade_name(rows[listed].grade));
    return document;
}
