/* What only a fleet's page has: a tally, the actions, and each metric's spread drawn. */
#include <math.h>

#include "base/alloc.h"
#include "base/map.h"
#include "base/units.h"
#include "report/compose/compose.h"

enum { OPEN_CHARTS = 9, MOST_CHARTS = 240, MOST_MARKERS = 400, MOST_NAMED = 3 };
enum { MOST_ACTIONS = 12, PARTS_AN_ACTION = 10 };

static char *say_spread(const struct fleet_metric *metric)
{
    char *note = NULL;
    char *median = say_value(metric->median, metric->unit);
    text_join(&note, "", "%zu figures, median %s", metric->count, median);
    free(median);
    if (isfinite(metric->limit))
        text_join(&note, ", ", "limit %s", format_figure(metric->limit).text);
    if (metric->unjudged)
        text_join(&note, "; ", "%s", metric->unjudged);
    if (metric->outlier_count)
        text_join(&note, ". ", "%zu outlier%s:", metric->outlier_count,
                  plural(metric->outlier_count));
    for (size_t i = 0; i < MIN(metric->outlier_count, (size_t)MOST_NAMED); i++) {
        const struct fleet_outlier *outlier = &metric->outliers[i];
        text_join(&note, i ? ", " : " ", "%s %s (%s)", outlier->node, outlier->part,
                  format_figure(outlier->value).text);
    }
    text_join(&note, "", "%s", metric->outlier_count > MOST_NAMED ? " and more." : ".");
    return note;
}

static void add_histogram(struct document *document, const struct fleet_metric *metric)
{
    struct chart *chart =
        document_chart(document, CHART_HISTOGRAM, GRADE_INFO, say_fleet_metric(metric));
    double counts[FLEET_BINS];
    for (size_t i = 0; i < FLEET_BINS; i++)
        counts[i] = metric->bins[i];
    /* The end bins also count what lies beyond them, and markers show that where it is. */
    for (size_t i = 0; i < metric->outlier_count; i++) {
        counts[0] -= metric->outliers[i].value < metric->low;
        counts[FLEET_BINS - 1] -= metric->outliers[i].value > metric->high;
    }
    struct trace *trace = chart_trace(chart, NULL, GRADE_INFO);
    for (size_t i = 0; i < FLEET_BINS; i++)
        trace_point(trace, (double)i, counts[i], GRADE_INFO);
    trace = chart_trace(chart, NULL, GRADE_FAIL);
    size_t stride = metric->outlier_count / MOST_MARKERS + 1;
    for (size_t i = 0; i < metric->outlier_count; i += stride)
        trace_point(trace, metric->outliers[i].value, 0, GRADE_FAIL);
    chart->low = metric->low;
    chart->high = metric->high;
    chart_rule(chart, "limit", metric->limit, true);
    chart_say(&chart->note, say_spread(metric));
}

/* Counters that read the same everywhere have no shape to show. */
static bool has_spread(const struct fleet_metric *metric)
{
    return metric->nodes >= FLEET_LEAST_NODES && metric->max > metric->min &&
           metric->high > metric->low;
}

static void add_distributions(struct document *document, const struct fleet *fleet)
{
    size_t count = 0;
    for (size_t i = 0; i < fleet->metric_count; i++) {
        if (!has_spread(&fleet->metrics[i]))
            continue;
        if (count == 0) {
            document_add(document, BLOCK_HEADING, "Distributions");
            document_add(document, BLOCK_PARAGRAPH,
                         "Metrics with outliers come first. A diamond is an outlier, and an arrow "
                         "is one beyond the axis.");
        }
        document->fold = count < OPEN_CHARTS ? NULL : "More metrics";
        if (count++ < MOST_CHARTS)
            add_histogram(document, &fleet->metrics[i]);
    }
    document->fold = NULL;
    if (count > MOST_CHARTS)
        document_addf(document, BLOCK_PARAGRAPH, "%zu more metrics are not drawn.",
                      count - MOST_CHARTS);
}

static void add_tally(struct document *document, const struct fleet *fleet)
{
    struct block *tiles = document_add(document, BLOCK_TILES, NULL);
    double nodes = (double)MAX(fleet->verdict.node_count, 1);
    for (enum grade grade = GRADE_FAIL; grade >= GRADE_PASS; grade--) {
        block_grade(tiles, grade);
        block_cellf(tiles, CELL_TEXT, "%zu", fleet->grade_counts[grade]);
        block_cellf(tiles, CELL_TEXT, "%.4g%% of the nodes",
                    round(10000 * (double)fleet->grade_counts[grade] / nodes) / 100);
    }
}

/* The parts that call for one action, worst first. */
struct action {
    const struct finding *worst;
    char *parts;
    size_t count;
};

static void add_action(struct document *document, struct action *action)
{
    struct block *fields =
        document_addf(document, BLOCK_FIELDS, "%s: %zu part%s", grade_name(action->worst->grade),
                      action->count, plural(action->count));
    fields->grade = action->worst->grade;
    if (action->count > PARTS_AN_ACTION)
        text_join(&action->parts, " ", "and %zu more", action->count - PARTS_AN_ACTION);
    block_field(fields, "Action", CELL_TEXT, action->worst->action);
    block_field(fields, "Where", CELL_TEXT, action->parts);
    char *worst =
        xformat("%s: %s", text_or(action->worst->check, ""), text_or(action->worst->message, ""));
    block_field(fields, action->count > 1 ? "The worst" : "Evidence", CELL_TEXT, worst);
    free(worst);
}

static void add_actions(struct document *document, const struct fleet *fleet)
{
    struct action *actions = NULL;
    size_t count = 0;
    struct map index = {0};
    for (size_t i = 0; i < fleet->part_count; i++) {
        const struct finding *worst = fleet->parts[i].worst;
        size_t number = map_get_or_set(
            &index, KEY(grade_name(worst->grade), text_or(worst->action, "")), count);
        struct action *action = number < count ? &actions[number] : APPEND(actions, count);
        action->worst = action->worst ? action->worst : worst;
        char *label = part_label(worst->identity, worst->part);
        if (action->count++ < PARTS_AN_ACTION)
            text_join(&action->parts, ", ", "%s %s", fleet->parts[i].node->node->name, label);
        free(label);
    }
    if (count > 0)
        document_add(document, BLOCK_HEADING, "What to do");
    for (size_t i = 0; i < count; i++) {
        if (i < MOST_ACTIONS)
            add_action(document, &actions[i]);
        free(actions[i].parts);
    }
    if (count > MOST_ACTIONS)
        document_addf(document, BLOCK_PARAGRAPH, "%zu more actions are with each node's findings.",
                      count - MOST_ACTIONS);
    free(actions);
    map_free(&index);
}

const struct report_section sections_distributions[] = {
    {20, IN_DRAWN, .fleet = add_tally},
    {30, IN_DRAWN, .fleet = add_actions},
    {75, IN_DRAWN, .fleet = add_distributions},
    {0},
};
