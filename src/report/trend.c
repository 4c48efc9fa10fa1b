#include "report/trend.h"

#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "report/compose/compose.h"
#include "report/fleet.h"
#include "report/formats.h"

enum { BRIEF_SWAPS = 10, MOST_CHARTS = 60, MOST_POINTS = 400 };

const char *const trend_formats[] = {"table", "md", "html", "json", "csv", "junit", NULL};

static void add_chart(struct document *document, const struct trend_curve *curve)
{
    char *title = curve->node ? xformat("%s %s: %s", curve->node, curve->part, curve->check)
                              : xstrdup(curve->check);
    text_join(&title, ", ", "%s", curve->unit);
    struct chart *chart = document_chart(document, CHART_LINES, curve->grade, title);
    chart->by_date = true;
    if (!curve->node && curve->model)
        chart_say(&chart->note, xstrdup(curve->model));
    for (size_t i = 0; i < COUNT(curve->lines) && curve->lines[i].count; i++) {
        const struct trend_line *line = &curve->lines[i];
        struct trace *trace = chart_trace(chart, line->label, i ? GRADE_INFO : curve->grade);
        size_t stride = line->count / MOST_POINTS + 1;
        for (size_t k = (line->count - 1) % stride; k < line->count; k += stride)
            trace_point(trace, line->points[k].time, line->points[k].value, GRADE_INFO);
    }
    chart->least_span = curve->is_count ? 0 : 0.04 * curve->lines[0].points[0].value;
    chart_rule(chart, "limit", curve->limit, true);
}

static void add_charts(struct document *document, const struct trend *trend, bool of_parts)
{
    size_t count = 0;
    for (size_t i = 0; i < trend->curve_count; i++) {
        if ((trend->curves[i].node != NULL) != of_parts)
            continue;
        if (!count)
            document_add(document, BLOCK_HEADING,
                         trend->part ? "Over time"
                         : of_parts  ? "What changed"
                                     : "All parts over time");
        if (count++ < MOST_CHARTS)
            add_chart(document, &trend->curves[i]);
    }
    if (count > MOST_CHARTS)
        document_addf(document, BLOCK_PARAGRAPH, "%zu more: --part draws those of one part.",
                      count - MOST_CHARTS);
}

static void add_swaps(struct document *document, const struct trend *trend)
{
    if (!trend->swap_count)
        return;
    size_t shown = MIN(trend->swap_count, document->depth == DEPTH_BRIEF ? BRIEF_SWAPS : SIZE_MAX);
    struct block *table = document_table(document, "Swapped, newest first",
                                         TITLES("Seen", "Node", "Part", "Out", "In", "Came from"));
    for (const struct trend_swap *swap = trend->swaps; swap < trend->swaps + shown; swap++) {
        const char *cells[] = {swap->node, swap->part, trend_label(swap->out),
                               trend_label(swap->in), swap->came_from};
        block_cell(table, CELL_TEXT, trend_date(swap->time).text);
        for (size_t i = 0; i < COUNT(cells); i++)
            block_cell(table, CELL_TEXT, cells[i]);
    }
    if (shown < trend->swap_count)
        document_addf(document, BLOCK_PARAGRAPH, "%zu more: --format md lists them.",
                      trend->swap_count - shown);
}

static void add_extent(struct document *document, const struct trend *trend)
{
    if (!trend->run_count)
        return;
    document_addf(document, BLOCK_PARAGRAPH,
                  "%zu run%s from %s to %s; %zu part%s and %zu speed%s followed.", trend->run_count,
                  plural(trend->run_count), trend_date(trend->from).text,
                  trend_date(trend->until).text, trend->part_count, plural(trend->part_count),
                  trend->figure_count, plural(trend->figure_count));
}

static void add_course(struct document *document, const struct trend *trend)
{
    struct block *table =
        document_table(document, "Where it was", TITLES("From", "Until", "Node", "As", ">Runs"));
    for (const struct trend_stay *stay = trend->stays; stay < trend->stays + trend->stay_count;
         stay++) {
        block_cell(table, CELL_TEXT, trend_date(stay->from).text);
        block_cell(table, CELL_TEXT, trend_date(stay->until).text);
        block_cell(table, CELL_TEXT, stay->node);
        block_cell(table, CELL_TEXT, stay->part);
        block_cellf(table, CELL_TEXT, "%zu", stay->runs);
    }
    if (!trend->failure_count)
        return;
    table = document_table(document, "Its failures",
                           TITLES("From", "Until", "Node", "Check", "Evidence"));
    for (const struct trend_failure *f = trend->failures;
         f < trend->failures + trend->failure_count; f++) {
        block_cell(table, CELL_TEXT, trend_date(f->from).text);
        block_cell(table, CELL_TEXT, trend_date(f->until).text);
        block_cell(table, CELL_TEXT, f->node);
        block_cell(table, CELL_TEXT, f->check);
        block_cell(table, CELL_TEXT, f->message);
    }
}

static struct document compose_part(const struct trend *trend, struct document_form form)
{
    const struct node_verdict *node = trend->fleet.verdict.nodes;
    struct document document = document_new((struct document_form){.depth = form.depth});
    document_addf(&document, BLOCK_TITLE, "Assay history of %s", trend_label(trend->part));
    document_addf(&document, BLOCK_VERDICT, "Verdict: %s for %s of %s%s", grade_name(node->grade),
                  trend->part->name, node->node->name,
                  trend->in_service ? "" : ", which was taken out")
        ->grade = node->grade;
    add_extent(&document, trend);
    for (size_t i = 0; i < trend->fleet.note_count; i++)
        document_add(&document, BLOCK_PARAGRAPH, trend->fleet.notes[i]);
    struct block *fields = document_add(&document, BLOCK_FIELDS, NULL);
    block_field(fields, "Model", CELL_TEXT, trend->part->model);
    block_field(fields, "Serial", CELL_TEXT, trend->part->serial);
    block_field(fields, "UUID", CELL_TEXT, trend->part->uuid);
    /* What is only for the record comes after the history itself. */
    struct node_verdict grave = *node, rest = *node;
    for (; rest.finding_count && rest.findings->grade >= GRADE_WARN; rest.findings++)
        rest.finding_count--;
    grave.finding_count -= rest.finding_count;
    compose_findings(&document, &grave);
    if (form.drawn)
        add_charts(&document, trend, true);
    add_course(&document, trend);
    compose_findings(&document, &rest);
    return document;
}

/* A fleet's report, with the extent after its verdict, and what changed after its first section. */
static struct document compose_trend(const void *subject, struct document_form form)
{
    const struct trend *trend = subject;
    if (trend->part)
        return compose_part(trend, form);
    struct document fleet = document_compose_fleet(&trend->fleet, form);
    struct document document = document_new((struct document_form){.depth = form.depth});
    size_t headings = 0;
    for (size_t i = 0; i < fleet.block_count; i++) {
        struct block *block = fleet.blocks[i];
        if (block->kind == BLOCK_TITLE)
            chart_say(&block->text, xstrdup("Assay history"));
        if (block->kind == BLOCK_HEADING && ++headings == 2 && form.drawn)
            add_charts(&document, trend, true);
        *APPEND(document.blocks, document.block_count) = block;
        if (block->kind == BLOCK_VERDICT)
            add_extent(&document, trend);
    }
    free(fleet.blocks);
    if (headings < 2 && form.drawn)
        add_charts(&document, trend, true);
    add_swaps(&document, trend);
    if (form.drawn)
        add_charts(&document, trend, false);
    return document;
}

static json_object *identity_json(const struct part *part)
{
    json_object *object = json_object_new_object();
    json_set_text(object, "model", part->model);
    json_set_text(object, "uuid", part->uuid);
    json_set_text(object, "serial", part->serial);
    return object;
}

static json_object *add_item(json_object *document, const char *list, const char *node, double from,
                             double until)
{
    json_object *item = json_object_new_object();
    json_set_text(item, "node", node);
    json_set_text(item, isnan(until) ? "seen" : "from", clock_timestamp(from).text);
    json_set_text(item, "until", isnan(until) ? NULL : clock_timestamp(until).text);
    json_object_array_add(json_ensure_array(document, list), item);
    return item;
}

static void add_part_json(json_object *document, const struct trend *trend)
{
    json_object *part = identity_json(trend->part);
    json_set(document, "part", part);
    json_set_bool(part, "in_service", trend->in_service);
    for (const struct trend_stay *stay = trend->stays; stay < trend->stays + trend->stay_count;
         stay++) {
        json_object *item = add_item(part, "places", stay->node, stay->from, stay->until);
        json_set_text(item, "part", stay->part);
        json_set_integer(item, "runs", (int64_t)stay->runs);
    }
    json_ensure_array(part, "failures");
    for (size_t i = 0; i < trend->failure_count; i++) {
        const struct trend_failure *f = &trend->failures[i];
        json_object *item = add_item(part, "failures", f->node, f->from, f->until);
        json_set_text(item, "check", f->check);
        json_set_text(item, "message", f->message);
    }
}

static void trend_json(FILE *out, const void *subject)
{
    const struct trend *trend = subject;
    const struct verdict *verdict = &trend->fleet.verdict;
    json_object *document = json_object_new_object();
    json_set_text(document, "verdict", grade_name(verdict->grade));
    json_set_integer(document, "runs", (int64_t)trend->run_count);
    json_set_text(document, "from", trend->run_count ? clock_timestamp(trend->from).text : NULL);
    json_set_text(document, "until", trend->run_count ? clock_timestamp(trend->until).text : NULL);
    json_set_integer(document, "speeds_followed", (int64_t)trend->figure_count);
    bool partial = false, host_only = true;
    for (size_t i = 0; i < verdict->node_count; i++) {
        partial |= verdict->nodes[i].partial;
        host_only &= verdict->nodes[i].host_only;
    }
    json_set_bool(document, "partial", partial);
    json_set_bool(document, "host_only", host_only);
    for (size_t i = 0; i < verdict->node_count; i++) {
        json_object *node = node_json(&verdict->nodes[i]);
        json_object_object_del(node, "figures");
        if (trend->part)
            json_object_object_del(node, "parts");
        json_object_array_add(json_ensure_array(document, "nodes"), node);
    }
    json_ensure_array(document, "swaps");
    for (size_t i = 0; i < trend->swap_count; i++) {
        const struct trend_swap *swap = &trend->swaps[i];
        json_object *item = add_item(document, "swaps", swap->node, swap->time, NAN);
        json_set_text(item, "part", swap->part);
        json_set(item, "out", identity_json(swap->out));
        json_set(item, "in", identity_json(swap->in));
        json_set_text(item, "came_from", swap->came_from);
    }
    if (trend->part)
        add_part_json(document, trend);
    json_object *notes = json_ensure_array(document, "notes");
    for (size_t i = 0; i < trend->fleet.note_count; i++)
        json_object_array_add(notes, json_object_new_string(trend->fleet.notes[i]));
    text_write_json(out, json_line(document));
    json_object_put(document);
}

static void trend_csv(FILE *out, const void *trend)
{
    fleet_csv(out, &((const struct trend *)trend)->fleet);
}

static void trend_junit(FILE *out, const void *trend)
{
    format_write(out, "junit", NULL, &((const struct trend *)trend)->fleet.verdict);
}

const struct report_kind trend_report = {
    compose_trend, {{"json", trend_json}, {"csv", trend_csv}, {"junit", trend_junit}}};
