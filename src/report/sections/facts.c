/* What was tested, and how: the parts, the events and the runs. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/units.h"
#include "report/compose/compose.h"

enum { MOST_EVENTS = 200, FIRST_FACT = 2 };

static void add_part(struct block *table, const struct node_verdict *node, const struct part *part,
                     bool full)
{
    static const char *const states[] = {"missing", "unusable", "busy", "hidden"};
    double bytes = json_get_number(part->json, "memory_bytes");
    double units = json_get_number(part->json, "units"), numa = json_get_number(part->json, "numa");
    block_take(table, part_label(part, part->name));
    enum grade worst = GRADE_INFO;
    for (size_t i = 0; i < node->finding_count; i++)
        if (strcmp(text_or(node->findings[i].part, ""), part->name) == 0)
            worst = MAX(worst, node->findings[i].grade);
    char *findings = say_findings(node, part->name);
    block_cell(table, CELL_GRADE, text_or(findings, "none"))->grade = worst;
    free(findings);
    block_cell(table, CELL_TEXT, part->model);
    block_cell(table, CELL_TEXT, part->pci);
    block_cell(table, CELL_TEXT, part->serial);
    block_cell(table, CELL_TEXT, full ? part->uuid : NULL);
    block_cell(table, CELL_TEXT, full ? part->firmware : NULL);
    block_cell(table, CELL_TEXT,
               bytes > 0 && bytes < 0x1p63 ? format_bytes((uint64_t)bytes).text : NULL);
    block_cell(table, CELL_TEXT, full && units > 0 ? format_figure(units).text : NULL);
    block_cell(table, CELL_TEXT, full && numa >= 0 ? format_figure(numa).text : NULL);

    char *state = NULL;
    for (size_t i = 0; i < COUNT(states); i++) {
        const char *why = json_get_text(part->json, states[i]);
        if (why)
            text_join(&state, "; ", "%s%s%s", states[i], full ? ": " : "", full ? why : "");
    }
    block_take(table, state);
}

/* What all parts have in common goes above the table, which then fits the page. */
static void state_once(struct block *table)
{
    char *common = NULL;
    for (size_t c = FIRST_FACT; c < table->column_count; c++) {
        bool alike = table->columns[c].used && table->cell_count > table->column_count;
        for (size_t i = c; alike && i < table->cell_count; i += table->column_count)
            alike = !strcmp(table->cells[i].text, table->cells[c].text);
        if (alike)
            text_join(&common, "; ", "%s: %s", table->columns[c].title, table->cells[c].text);
        table->columns[c].used &= !alike;
    }
    if (common) {
        free(table->text);
        table->text = common;
    }
}

enum part_group { GROUP_GPUS, GROUP_ADAPTERS, GROUP_OTHERS };

static void add_parts(struct document *document, const struct node_verdict *node,
                      enum part_group group)
{
    static const char *const headings[] = {"GPUs", "Adapters", "Host parts"};
    bool gpus = group == GROUP_GPUS;
    struct block *table = NULL;
    for (size_t i = 0; node->newest && i < node->newest->part_count; i++) {
        const struct part *part = &node->newest->parts[i];
        enum part_group own = same_text(part->kind, "gpu")   ? GROUP_GPUS
                              : same_text(part->kind, "nic") ? GROUP_ADAPTERS
                                                             : GROUP_OTHERS;
        if (own != group || same_text(part->kind, "host"))
            continue;
        if (!table)
            table = document_table(document, headings[group],
                                   TITLES("Part", "Findings", "Model", "PCI address", "Serial",
                                          group == GROUP_ADAPTERS ? "GUID" : "UUID", "Firmware",
                                          ">?Memory", gpus ? ">SMs" : ">Cores", ">NUMA", "State"));
        add_part(table, node, part, document->depth == DEPTH_FULL);
    }
    if (table && document->drawn)
        state_once(table);
}

static void add_all_parts(struct document *document, const struct node_verdict *node)
{
    add_parts(document, node, GROUP_GPUS);
    add_parts(document, node, GROUP_ADAPTERS);
    if (document->depth == DEPTH_FULL || node->host_only)
        add_parts(document, node, GROUP_OTHERS);
}

static void add_event(struct block *table, const struct event *event)
{
    bool dated = event->time > 0 && event->time < 1e11;
    block_cell(table, CELL_TEXT, dated ? clock_timestamp(event->time).text : NULL);
    block_cell(table, CELL_TEXT, event->kind);
    block_cell(table, CELL_TEXT, event->part);
    block_cell(table, CELL_TEXT, event->bench);
    block_cell(table, CELL_TEXT, event->message);
    block_take(table, say_members(event->detail, NULL));
}

void compose_events(struct document *document, const struct node_verdict *node)
{
    struct block *table = NULL;
    size_t count = 0;
    for (size_t r = node->node->run_count; r > 0; r--) {
        const struct run *run = &node->node->runs[r - 1];
        if (!table && run->event_count > 0)
            table =
                document_table(document, "Events",
                               TITLES("Time", "Kind", "Part", "Benchmark", "Message", "Detail"));
        for (size_t i = 0; i < run->event_count; i++)
            if (count++ < MOST_EVENTS)
                add_event(table, &run->events[i]);
    }
    if (count > MOST_EVENTS)
        document_addf(document, BLOCK_PARAGRAPH, "%zu more are in the stored results.",
                      count - MOST_EVENTS);
}

static void add_members(struct block *fields, const char *name, json_object *object)
{
    char *text = say_members(object, NULL);
    block_field(fields, name, CELL_TEXT, text);
    free(text);
}

static void add_run(struct document *document, const struct run *run)
{
    json_object *header = run->header, *command = json_get(header, "command");
    struct block *fields = document_addf(document, BLOCK_FIELDS, "Run %s", text_or(run->id, ""));
    block_field(fields, "Suite", CELL_TEXT, json_get_text(header, "suite"));
    block_field(fields, "Back end", CELL_TEXT, json_get_text(header, "backend"));
    block_field(fields, "Start", CELL_TEXT, json_get_text(header, "start"));
    block_field(fields, "End", CELL_TEXT,
                run->end ? json_get_text(run->end, "end") : "none: the run was cut off");
    block_field(fields, "Interrupted by", CELL_TEXT, json_get_text(run->end, "interrupted"));

    char *words = NULL;
    text_join(&words, " ", "%s", text_or(json_get_text(header, "command"), ""));
    json_array_foreach (word, command)
        text_join(&words, " ", "%s", text_or(json_object_get_string(word), "''"));
    block_field(fields, "Command", CELL_COMMAND, words);
    free(words);

    block_field(fields, "Assay", CELL_TEXT, json_get_text(header, "version"));
    add_members(fields, "Versions", json_get(header, "versions"));
    add_members(fields, "Host", json_get(header, "host"));
    add_members(fields, "Expected", json_get(header, "expect"));
    add_members(fields, "Environment", json_get(header, "environment"));
}

void compose_runs(struct document *document, const struct node_verdict *node)
{
    document_add(document, BLOCK_HEADING, node->node->run_count > 1 ? "The runs" : "The run");
    for (size_t i = 0; i < node->node->run_count; i++)
        add_run(document, &node->node->runs[i]);
}

const struct report_section sections_facts[] = {
    {40, IN_BRIEF | IN_LONG, .node = add_all_parts},
    {80, IN_LONG, .node = compose_events},
    {90, IN_LONG, .node = compose_runs},
    {0},
};
