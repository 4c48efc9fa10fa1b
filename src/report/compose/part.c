/* One part's report: what a vendor asks for before taking it back. */
#include <string.h>

#include "base/alloc.h"
#include "report/compose/compose.h"
#include "report/part_report.h"

static void add_identity(struct document *document, const struct part_report *part_report)
{
    static const struct {
        const char *key, *title;
    } members[] = {
        {"model", "Model"},       {"serial", "Serial"},     {"uuid", "UUID"},
        {"board", "Part number"}, {"firmware", "Firmware"}, {"inforom", "InfoROM"},
        {"pci", "PCI address"},   {"pci_id", "PCI ID"},     {"slot", "Slot"},
        {"missing", "Missing"},   {"unusable", "Unusable"}, {"busy", "Busy"},
        {"hidden", "Hidden"},
    };
    document_add(document, BLOCK_HEADING, "The part");
    struct block *fields = document_add(document, BLOCK_FIELDS, NULL);
    for (size_t i = 0; i < COUNT(members); i++) {
        const char *value =
            json_object_get_string(json_get(part_report->part->json, members[i].key));
        bool asked_for = strcmp(members[i].key, "serial") == 0;
        block_field(fields, members[i].title, CELL_TEXT,
                    text_or(value, asked_for ? "not known" : ""));
    }
    json_object *header = part_report->judged.newest ? part_report->judged.newest->header : NULL;
    block_field(fields, "Driver", CELL_TEXT, json_get_text(json_get(header, "versions"), "driver"));
    char *place = xformat("%s, as %s", part_report->node.name, part_report->part->name);
    block_field(fields, "Node", CELL_TEXT, place);
    free(place);
    const struct part *host = node_find_part(part_report->whole, NODE_PART);
    block_field(fields, "Chassis serial", CELL_TEXT, host ? host->serial : NULL);
}

/* The part's reading beside those of its kind on the node, which rules the node out as the cause.
 */
static void add_comparison(struct block *table, const struct series *series, const char *part)
{
    const struct figure *own = series_worst(series, part, NULL);
    if (!own || own->grade < GRADE_WARN)
        return;
    struct series others = {0};
    for (size_t i = 0; i < series->count; i++) {
        const struct figure *figure = series->figures[i];
        if (strcmp(text_or(figure->metric->part, ""), part) != 0 &&
            strcmp(text_or(figure->metric->peer, ""), part) != 0 &&
            (!series->sweep || figure_bytes(figure) == figure_bytes(own)))
            *APPEND(others.figures, others.count) = figure;
    }
    block_cellf(table, CELL_TEXT, "%s/%s", own->metric->bench, series->label);
    block_take(table, say_value(own->metric->value, own->metric->unit));
    block_take(table, own->other ? say_value(own->other->value, NULL) : NULL);
    block_take(table, others.count ? say_readings(&others) : NULL);
    block_take(table, say_limit(own));
    block_grade(table, own->grade);
    free(others.figures);
}

static void add_comparisons(struct document *document, const struct part_report *part_report)
{
    struct block *table = document_add(document, BLOCK_TABLE, "The figures in question:");
    block_column(table, "Metric", 0);
    block_column(table, "This part", COLUMN_RIGHT);
    block_column(table, "Other reading", COLUMN_RIGHT);
    block_column(table, "The node's others", COLUMN_RIGHT);
    block_column(table, "Tightest limit", COLUMN_RIGHT);
    block_column(table, "Grade", 0);
    for (size_t s = 0; s < part_report->judged.section_count; s++) {
        if (part_report->judged.sections[s].grade < GRADE_WARN)
            continue;
        struct series_list list =
            series_collect(part_report->whole, part_report->judged.sections[s].bench);
        for (size_t i = 0; i < list.count; i++)
            add_comparison(table, &list.items[i], part_report->part->name);
        series_list_free(&list);
    }
}

static void add_commands(struct document *document, const struct node_verdict *node)
{
    struct names commands = {0};
    for (size_t i = 0; i < node->finding_count; i++)
        if (node->findings[i].grade >= GRADE_WARN && *text_or(node->findings[i].repeat, ""))
            names_add(&commands, node->findings[i].repeat);
    if (commands.count > 0)
        document_add(document, BLOCK_HEADING, "To repeat it");
    struct block *fields = document_add(document, BLOCK_FIELDS, NULL);
    for (size_t i = 0; i < commands.count; i++)
        block_field(fields, "Command", CELL_COMMAND, commands.items[i]);
    free(commands.items);
}

/* The counters always, and a benchmark where it found something. */
static bool is_evidence(const struct section *section)
{
    return section->grade >= GRADE_WARN || shows_states(section->bench);
}

struct document document_compose_part(const struct part_report *part_report,
                                      struct document_form form)
{
    const struct node_verdict *node = &part_report->judged;
    struct document document =
        document_new((struct document_form){DEPTH_FULL, form.drawn, part_report->records});
    char *subject = xformat("%s of %s", part_report->part->name, node->node->name);
    document_addf(&document, BLOCK_TITLE, "Assay report on %s", subject);
    compose_opening(&document, node, subject);
    free(subject);
    if (node->figure_count == 0)
        document_add(&document, BLOCK_PARAGRAPH, "Nothing was measured on this part.");
    add_identity(&document, part_report);
    compose_findings(&document, node);
    add_comparisons(&document, part_report);
    add_commands(&document, node);
    compose_events(&document, node);
    compose_summary(&document, node);
    for (size_t i = 0; i < node->section_count; i++)
        if (is_evidence(&node->sections[i]))
            compose_section(&document, node, &node->sections[i]);
    compose_runs(&document, node);
    return document;
}
