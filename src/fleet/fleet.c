/* Each node against the learned limits, and nodes and parts into ranks. */
#include "fleet/fleet.h"

#include <string.h>

#include "base/alloc.h"
#include "fleet/learn.h"

static void report_drift(struct fleet_table *table, struct fleet_node *host, const char *drift,
                         const struct learned_group *lagging)
{
    if (!lagging && !drift)
        return;
    char *message = xformat("it has %s", drift ? drift : lagging->stack);
    if (lagging)
        text_append(&message, "; the %zu nodes with %s are %.1f%% behind the rest in %s/%s",
                    lagging->shown.nodes, lagging->stack, 100 * lagging->lag, lagging->shown.bench,
                    lagging->shown.name);
    fleet_node_find(table, host,
                    (struct finding){.grade = lagging ? GRADE_WARN : GRADE_INFO,
                                     .check = "drift",
                                     .part = NODE_PART,
                                     .message = message,
                                     .cause = "the nodes were not installed alike",
                                     .action = "bring the fleet to one version",
                                     .repeat = "assay info"});
    free(message);
}

static void judge_fleet_node(struct fleet_table *table, const struct learned_limits *learned,
                             const struct fleet *fleet, struct fleet_node *host)
{
    const char *drift = drift_of(table, fleet, host);
    bool any_outlier = false;
    const struct learned_group *lagging = NULL;
    for (size_t i = 0; i < host->reading_count; i++) {
        struct fleet_reading reading = host->readings[i];
        struct learned_group *group = learned_limits_group(learned, reading);
        if (!group || metric_key_of(table, reading)->of_job)
            continue;
        struct fleet_metric *metric = &group->shown;
        double closeness = group_gap(group, reading.value) / fabs(metric->limit - metric->median);
        if (closeness > host->closeness)
            host->closeness = closeness;
        if (group->lag > metric->tolerance && (!lagging || group->lag > lagging->lag))
            lagging = group;
        if (!outliers_include(group, reading.value))
            continue;
        const struct fleet_column *slot = &table->slots[reading.slot];
        *APPEND(metric->outliers, metric->outlier_count) =
            (struct fleet_outlier){host->node.name, slot->part, slot->peer, reading.value};
        any_outlier = true;
    }
    if (any_outlier)
        outliers_report(table, learned, host, drift);
    report_drift(table, host, drift, lagging);
}

static int weigh(const struct finding *a, const struct finding *b)
{
    if (a->grade != b->grade)
        return a->grade > b->grade ? -1 : 1;
    return (a->shortfall < b->shortfall) - (a->shortfall > b->shortfall);
}

static int by_weight(const void *left, const void *right)
{
    const struct finding *a = left, *b = right;
    int order = weigh(a, b);
    order = order ? order : strverscmp(a->part, b->part);
    order = order ? order : strverscmp(a->check, b->check);
    return order ? order : strcmp(a->message, b->message);
}

/* Wrong data, a hang or a lost GPU has no shortfall, and is worse than any. */
static double gravity(const struct finding *findings, size_t count, const char *part)
{
    double worst = 0;
    for (size_t i = 0; i < count && findings[i].grade == GRADE_FAIL; i++)
        if (!part || findings[i].part == part)
            worst = fmax(worst, findings[i].shortfall > 0 ? findings[i].shortfall : INFINITY);
    return worst;
}

static int fleet_nodes_worst_first(const void *left, const void *right)
{
    const struct fleet_node *a = *(struct fleet_node *const *)left,
                            *b = *(struct fleet_node *const *)right;
    double one = gravity(a->verdict.findings, a->verdict.finding_count, NULL);
    double other = gravity(b->verdict.findings, b->verdict.finding_count, NULL);
    if (a->verdict.grade != b->verdict.grade)
        return a->verdict.grade > b->verdict.grade ? -1 : 1;
    if (one != other)
        return one > other ? -1 : 1;
    if (a->closeness != b->closeness)
        return a->closeness > b->closeness ? -1 : 1;
    return strverscmp(a->node.name, b->node.name);
}

static int parts_worst_first(const void *left, const void *right)
{
    const struct fleet_part *a = left, *b = right;
    double one = gravity(a->node->findings, a->node->finding_count, a->worst->part);
    double other = gravity(b->node->findings, b->node->finding_count, b->worst->part);
    int order = one != other ? (one < other) - (one > other) : weigh(a->worst, b->worst);
    if (order || a->node != b->node)
        return order ? order : a->node < b->node ? -1 : 1;
    return strverscmp(a->worst->part, b->worst->part);
}

static void list_parts(struct fleet *fleet, const struct node_verdict *node)
{
    size_t first = fleet->part_count;
    for (size_t i = 0; i < node->finding_count && node->findings[i].grade >= GRADE_WARN; i++) {
        const struct finding *finding = &node->findings[i];
        size_t at = first;
        while (at < fleet->part_count && fleet->parts[at].worst->part != finding->part)
            at++;
        if (at == fleet->part_count)
            *APPEND(fleet->parts, fleet->part_count) = (struct fleet_part){node, finding, 0};
        fleet->parts[at].finding_count++;
    }
}

void fleet_table_rank(struct fleet_table *table, struct fleet *fleet)
{
    size_t count = table->fleet_node_count;
    struct fleet_node **order = xcalloc(count, sizeof *order);
    for (size_t i = 0; i < count; i++) {
        struct node_verdict *node = &(order[i] = table->hosts[i])->verdict;
        if (node->finding_count)
            qsort(node->findings, node->finding_count, sizeof *node->findings, by_weight);
    }
    qsort(order, count, sizeof *order, fleet_nodes_worst_first);
    fleet->verdict = (struct verdict){.grade = count ? order[0]->verdict.grade : GRADE_INCOMPLETE,
                                      .nodes = xcalloc(count, sizeof(struct node_verdict)),
                                      .node_count = count};
    fleet->listed = xcalloc(table->expected_count, sizeof *fleet->listed);
    for (size_t i = 0; i < count; i++) {
        fleet->verdict.nodes[i] = order[i]->verdict;
        fleet->grade_counts[order[i]->verdict.grade]++;
        list_parts(fleet, &fleet->verdict.nodes[i]);
        /* Of a host's two names, the worse speaks for it. */
        if (order[i]->listed && !fleet->listed[order[i]->listed - 1])
            fleet->listed[order[i]->listed - 1] = &fleet->verdict.nodes[i];
    }
    if (fleet->part_count)
        qsort(fleet->parts, fleet->part_count, sizeof *fleet->parts, parts_worst_first);
    free(order);
}

static int outliers_worst_first(const void *left, const void *right, void *metric)
{
    const struct fleet_outlier *a = left, *b = right;
    bool lower = ((const struct fleet_metric *)metric)->better == BETTER_LOWER;
    if (a->value != b->value)
        return (a->value > b->value) == lower ? -1 : 1;
    int order = strverscmp(a->node, b->node);
    return order ? order : strverscmp(a->part, b->part);
}

static int groups_in_order(const void *left, const void *right)
{
    const struct learned_group *a = left, *b = right;
    if (a->shown.outlier_count != b->shown.outlier_count)
        return a->shown.outlier_count > b->shown.outlier_count ? -1 : 1;
    if (a->metric_key != b->metric_key)
        return a->metric_key < b->metric_key ? -1 : 1;
    return strverscmp(a->shown.group ? a->shown.group : "", b->shown.group ? b->shown.group : "");
}

static void list_metrics(struct learned_limits *learned, struct fleet *fleet)
{
    if (learned->group_count)
        qsort(learned->groups, learned->group_count, sizeof *learned->groups, groups_in_order);
    fleet->metrics = xcalloc(learned->group_count, sizeof *fleet->metrics);
    for (size_t i = 0; i < learned->group_count; i++) {
        struct fleet_metric *metric = &fleet->metrics[fleet->metric_count++];
        *metric = learned->groups[i].shown;
        if (metric->outlier_count)
            qsort_r(metric->outliers, metric->outlier_count, sizeof *metric->outliers,
                    outliers_worst_first, metric);
    }
}

/* Metrics of which one thing is to be said. */
struct remark {
    const char *said, *bench, *name;
    size_t count;
};

struct remarks {
    struct remark *items;
    size_t count;
};

static void remark(struct remarks *remarks, const char *lead, const char *bench, const char *name)
{
    size_t at = 0;
    while (at < remarks->count && strcmp(remarks->items[at].said, lead) != 0)
        at++;
    if (at == remarks->count)
        *APPEND(remarks->items, remarks->count) = (struct remark){lead, bench, name, 0};
    remarks->items[at].count++;
}

static void add_notes(struct fleet_table *table, struct fleet *fleet)
{
    struct remarks remarks = {0};
    for (size_t i = 0; i < fleet->metric_count; i++) {
        const struct fleet_metric *m = &fleet->metrics[i];
        if (m->unjudged && m->median != 0)
            remark(&remarks,
                   fleet_table_intern_owned(table, xformat("Not judged, as %s", m->unjudged)),
                   m->bench, m->name);
        else if (m->heavy_tails)
            remark(&remarks, "Given a wider limit, as its noise has heavy tails", m->bench,
                   m->name);
        if (m->group)
            remark(&remarks, "Judged apart for a version or a position in which all nodes differ",
                   m->bench, m->name);
    }
    for (size_t i = 0; i < table->metric_key_count; i++) {
        const struct metric_key *g = &table->metric_keys[i];
        if (g->from_rows && g->kind == SUPERBENCH_FIGURE && g->better == BETTER_NEITHER)
            remark(&remarks, "Not judged, as it is not known which way is better", g->bench,
                   g->name);
    }
    for (size_t i = 0; i < remarks.count; i++) {
        const struct remark *r = &remarks.items[i];
        char *note = xformat("%s: %s/%s", r->said, r->bench, r->name);
        text_append(&note, r->count > 1 ? " and %zu more." : ".", r->count - 1);
        *APPEND(fleet->notes, fleet->note_count) = note;
    }
    free(remarks.items);
}

struct fleet fleet_judge(struct fleet_table *table, const struct fleet_request *request)
{
    struct learned_limits learned = learned_limits_learn(table, request);
    struct fleet fleet = {.comparisons = learned.comparisons};
    drift_find(table, &fleet);
    for (size_t i = 0; i < table->fleet_node_count; i++)
        judge_fleet_node(table, &learned, &fleet, table->hosts[i]);
    gaps_find(table, &learned, request, &fleet);
    expected_find_silent(table, &fleet);
    fleet_table_rank(table, &fleet);
    list_metrics(&learned, &fleet);
    add_notes(table, &fleet);
    learned_limits_free(&learned);
    return fleet;
}

void fleet_free(struct fleet *fleet)
{
    for (size_t i = 0; i < fleet->metric_count; i++)
        free(fleet->metrics[i].outliers);
    for (size_t i = 0; i < fleet->drift_count; i++) {
        for (size_t v = 0; v < fleet->drifts[i].version_count; v++)
            free(fleet->drifts[i].versions[v].nodes);
        free(fleet->drifts[i].versions);
    }
    for (size_t i = 0; i < fleet->note_count; i++)
        free(fleet->notes[i]);
    void *arrays[] = {fleet->verdict.nodes, fleet->parts, fleet->metrics,
                      fleet->drifts,        fleet->notes, fleet->listed};
    for (size_t i = 0; i < COUNT(arrays); i++)
        free(arrays[i]);
    *fleet = (struct fleet){0};
}
