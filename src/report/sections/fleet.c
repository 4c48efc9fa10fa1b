/* The report of a fleet: the verdict, the bad nodes and parts, drift, and the learned limits. */
#include <math.h>

#include "base/alloc.h"
#include "base/units.h"
#include "report/compose/compose.h"

enum { BRIEF_ROWS = 20, BRIEF_METRICS = 10, BRIEF_DETAILS = 3, FULL_DETAILS = 500, NAMES = 8 };
enum { OPEN_NODES = 3 };

static size_t flagged_nodes(const struct fleet *fleet)
{
    return fleet->verdict.node_count - fleet->grade_counts[GRADE_PASS];
}

static void add_verdict(struct document *document, const struct fleet *fleet)
{
    compose_fleet_verdict(document, &fleet->verdict);

    struct range tolerances = {0};
    for (size_t i = 0; i < fleet->metric_count; i++)
        range_add(&tolerances, 100 * fleet->metrics[i].tolerance);
    char *range = say_range(tolerances, 1, "%");
    if (range)
        document_addf(document, BLOCK_PARAGRAPH,
                      "%zu figures were held to %zu learned limit%s, %s from the fleet's medians.",
                      fleet->comparisons, tolerances.count, plural(tolerances.count), range);
    free(range);
    struct block *notes = document_add(document, BLOCK_LIST, NULL);
    for (size_t i = 0; i < fleet->note_count; i++)
        block_cell(notes, CELL_TEXT, fleet->notes[i]);
}

static void add_left_out(struct document *document, size_t count, size_t shown)
{
    if (shown < count)
        document_addf(document, BLOCK_PARAGRAPH, "%zu more: --format md lists them.",
                      count - shown);
}

static void add_nodes(struct document *document, const struct fleet *fleet)
{
    size_t count = flagged_nodes(fleet), shown = count;
    if (count == 0)
        return;
    /* A delivery's failures are the point of the report, however many. */
    if (document->depth == DEPTH_BRIEF)
        shown = MIN(count, fleet->grade_counts[GRADE_FAIL] + BRIEF_ROWS);
    struct block *table = document_table(document, "Nodes, worst first",
                                         TITLES("Node", "Verdict", "Worst", ">Off by", "Findings"));
    for (size_t i = 0; i < shown; i++) {
        const struct node_verdict *node = &fleet->verdict.nodes[i];
        struct finding worst = node->finding_count ? node->findings[0] : (struct finding){0};
        block_cell(table, CELL_TEXT, node->node->name);
        block_grade(table, node->grade);
        block_cell(table, CELL_TEXT, worst.check);
        block_take(table, worst.shortfall > 0 ? xformat("%.1f%%", 100 * worst.shortfall) : NULL);
        block_take(table, say_findings(node, NULL));
    }
    add_left_out(document, count, shown);
}

static void add_parts(struct document *document, const struct fleet *fleet)
{
    if (fleet->part_count == 0)
        return;
    struct block *table =
        document_table(document, "Parts, worst first",
                       TITLES("Node", "Part", "Status", "PCI", "Serial", "Worst", "Evidence"));
    for (size_t i = 0; i < fleet->part_count; i++) {
        const struct finding *worst = fleet->parts[i].worst;
        block_cell(table, CELL_TEXT, fleet->parts[i].node->node->name);
        block_take(table, part_label(worst->identity, worst->part));
        block_grade(table, worst->grade);
        block_cell(table, CELL_TEXT, worst->identity ? worst->identity->pci : NULL);
        block_cell(table, CELL_TEXT, worst->identity ? worst->identity->serial : NULL);
        block_cell(table, CELL_TEXT, worst->check);
        block_cell(table, CELL_TEXT, worst->message);
    }
}

/* The nodes after the first `open` are folded away. */
static void add_findings(struct document *document, const struct fleet *fleet, size_t open)
{
    size_t most = document->depth == DEPTH_BRIEF ? BRIEF_DETAILS : FULL_DETAILS;
    for (size_t i = 0; i < MIN(flagged_nodes(fleet), most); i++) {
        const struct node_verdict *node = &fleet->verdict.nodes[i];
        if (document->depth == DEPTH_BRIEF && i > 0 && node->grade < GRADE_FAIL)
            break;
        document->fold = i < open ? NULL : "The other nodes";
        document_addf(document, BLOCK_HEADING, "Node %s: %s", node->node->name,
                      grade_name(node->grade));
        document->level++;
        compose_findings(document, node);
        document->level--;
    }
    document->fold = NULL;
    if (document->depth == DEPTH_FULL && flagged_nodes(fleet) > most)
        document_addf(document, BLOCK_PARAGRAPH,
                      "The findings of %zu more nodes are in --format json and csv.",
                      flagged_nodes(fleet) - most);
}

static void add_details(struct document *document, const struct fleet *fleet)
{
    add_findings(document, fleet, SIZE_MAX);
}

/* Hundreds of nodes would bury the rest of a page, so they go under one heading. */
static void add_folded_details(struct document *document, const struct fleet *fleet)
{
    if (flagged_nodes(fleet) > 0)
        document_add(document, BLOCK_HEADING, "Findings, node by node");
    document->level++;
    add_findings(document, fleet, OPEN_NODES);
    document->level--;
}

static void add_drift(struct document *document, const struct fleet *fleet)
{
    if (fleet->drift_count == 0)
        return;
    struct block *table =
        document_table(document, "Drift", TITLES("What", "Version", ">Nodes", "Which"));
    for (size_t d = 0; d < fleet->drift_count; d++) {
        const struct fleet_drift *drift = &fleet->drifts[d];
        for (size_t v = 0; v < drift->version_count; v++) {
            const struct fleet_version *version = &drift->versions[v];
            size_t named = MIN(version->node_count,
                               (size_t)(document->depth == DEPTH_BRIEF ? NAMES : 8 * NAMES));
            char *which = NULL;
            for (size_t i = 0; v > 0 && i < named; i++)
                text_join(&which, ", ", "%s", version->nodes[i]);
            if (v > 0 && named < version->node_count)
                text_join(&which, " ", "and %zu more", version->node_count - named);
            block_cell(table, CELL_TEXT, v == 0 ? drift->what : NULL);
            block_cell(table, CELL_TEXT, version->version);
            block_cellf(table, CELL_TEXT, "%zu", version->node_count);
            block_take(table, which);
        }
    }
}

static void add_metric_row(struct block *table, const struct fleet_metric *metric)
{
    bool lower = metric->better == BETTER_LOWER;
    block_take(table, say_fleet_metric(metric));
    block_cellf(table, CELL_TEXT, "%zu", metric->nodes);
    block_take(table, say_value(metric->median, metric->unit));
    block_cellf(table, CELL_TEXT, "%.2f%%", 100 * metric->spread);
    if (isnan(metric->limit))
        block_cell(table, CELL_TEXT, "none");
    else
        block_cellf(table, CELL_TEXT, "%s %s",
                    lower ? "<=" : ">=", format_figure(metric->limit).text);
    block_cell(table, CELL_TEXT, format_figure(lower ? metric->max : metric->min).text);
    block_cellf(table, CELL_TEXT, "%zu", metric->outlier_count);
}

static void add_metrics(struct document *document, const struct fleet *fleet)
{
    if (fleet->comparisons == 0)
        return;
    size_t shown = fleet->metric_count;
    if (document->depth == DEPTH_BRIEF)
        shown = MIN(shown, (size_t)BRIEF_METRICS);
    struct block *table = document_table(
        document, "Learned limits",
        TITLES("Metric", ">Nodes", ">Median", ">Spread", ">Limit", ">Worst", ">Outliers"));
    for (size_t i = 0; i < shown; i++)
        add_metric_row(table, &fleet->metrics[i]);
    add_left_out(document, fleet->metric_count, shown);
}

const struct report_section sections_fleet[] = {
    {10, IN_ALL, .fleet = add_verdict},
    {50, IN_ALL, .fleet = add_nodes},
    {55, IN_LONG, .fleet = add_parts},
    {60, IN_ALL, .fleet = add_drift},
    {70, IN_BRIEF | IN_FULL, .fleet = add_details},
    {70, IN_DRAWN, .fleet = add_folded_details},
    {80, IN_ALL, .fleet = add_metrics},
    {0},
};
