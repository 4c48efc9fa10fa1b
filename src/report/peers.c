#include "report/peers.h"

#include <string.h>

#include "base/alloc.h"
#include "base/map.h"
#include "base/text.h"
#include "fleet/table.h"
#include "report/series.h"

struct peers {
    struct fleet_table *table;
    struct fleet fleet;
    struct map by_name;
};

struct peers *peers_read(const struct stream_input *input, const struct judge_request *request,
                         struct err *e)
{
    struct fleet_table *table = fleet_table_take(input, request, false, e);
    if (!table)
        return NULL;
    struct peers *peers = xcalloc(1, sizeof *peers);
    peers->table = table;
    peers->fleet =
        fleet_judge(table, &(struct fleet_request){.floor = FLEET_FLOOR, .limits_suffice = true});
    for (size_t i = 0; i < peers->fleet.verdict.node_count; i++)
        map_set(&peers->by_name, KEY(peers->fleet.verdict.nodes[i].node->name), i);
    return peers;
}

void peers_free(struct peers *peers)
{
    if (!peers)
        return;
    map_free(&peers->by_name);
    fleet_free(&peers->fleet);
    fleet_table_free(peers->table);
    free(peers);
}

const struct fleet *peers_fleet(const struct peers *peers)
{
    return &peers->fleet;
}

enum status peers_require(const struct peers *peers, const char *node, struct err *e)
{
    const struct verdict *all = &peers->fleet.verdict;
    if (map_get(&peers->by_name, KEY(node)) != MAP_NONE)
        return ST_OK;
    return err_set(e, ST_INPUT,
                   "no node is called '%s' in these results; they have %zu, such as %s", node,
                   all->node_count, all->nodes->node->name);
}

static bool has_finding(const struct node_verdict *node, const struct finding *finding)
{
    for (size_t i = 0; i < node->finding_count; i++) {
        const struct finding *own = &node->findings[i];
        if (own->grade == finding->grade && same_text(own->check, finding->check) &&
            same_text(own->part, finding->part) && same_text(own->message, finding->message))
            return true;
    }
    return false;
}

static void add_finding(struct node_verdict *node, struct finding finding)
{
    finding.identity = part_is_node(finding.part) ? NULL : node_find_part(node, finding.part);
    size_t at = node->finding_count;
    (void)APPEND(node->findings, node->finding_count);
    for (; at > 0 && node->findings[at - 1].grade < finding.grade; at--)
        node->findings[at] = node->findings[at - 1];
    node->findings[at] = finding;
    node->grade = MAX(node->grade, finding.grade);
    for (size_t i = 0; i < node->section_count; i++)
        if (same_text(node->sections[i].bench, finding.bench))
            node->sections[i].grade = MAX(node->sections[i].grade, finding.grade);
}

/* One finding stands for all of a benchmark's outliers on a part, or on the whole node. */
static bool has_failed(const struct node_verdict *node, const char *bench,
                       const struct fleet_outlier *outlier)
{
    for (size_t i = 0; i < node->finding_count; i++) {
        const struct finding *finding = &node->findings[i];
        if (finding->grade == GRADE_FAIL && same_text(finding->bench, bench) &&
            (part_is_node(finding->part) || finding_concerns(finding, outlier->part) ||
             same_text(finding->part, outlier->peer)))
            return true;
    }
    return false;
}

/* The figure is then shown beside the learned limit that it missed. A fleet keeps floats. */
static void mark_outlier(struct node_verdict *node, const struct fleet_metric *metric,
                         const struct fleet_outlier *outlier)
{
    for (size_t i = 0; i < node->figure_count; i++) {
        struct figure *figure = &node->figures[i];
        const struct metric *own = figure->metric;
        if ((float)own->value != (float)outlier->value || figure->grade >= GRADE_WARN ||
            !same_text(own->bench, metric->bench) || !same_text(own->name, metric->name) ||
            !same_text(own->part, outlier->part) || !same_text(own->peer, outlier->peer))
            continue;
        figure->grade = has_failed(node, metric->bench, outlier) ? GRADE_FAIL : GRADE_WARN;
        *(metric->better == BETTER_LOWER ? &figure->max : &figure->min) = metric->limit;
        figure->source = "learned from the node's peers";
    }
}

struct node_verdict peers_judge(const struct peers *peers, const struct node_verdict *own)
{
    struct node_verdict node = {.node = own->node,
                                .newest = own->newest,
                                .grade = own->grade,
                                .partial = own->partial,
                                .host_only = own->host_only};
    for (size_t i = 0; i < own->finding_count; i++)
        *APPEND(node.findings, node.finding_count) = own->findings[i];
    for (size_t i = 0; i < own->figure_count; i++)
        *APPEND(node.figures, node.figure_count) = own->figures[i];
    for (size_t i = 0; i < own->section_count; i++)
        *APPEND(node.sections, node.section_count) = own->sections[i];

    size_t at = map_get(&peers->by_name, KEY(own->node->name));
    const struct node_verdict *among = at == MAP_NONE ? own : &peers->fleet.verdict.nodes[at];
    for (size_t i = 0; i < among->finding_count; i++)
        if (!has_finding(own, &among->findings[i]))
            add_finding(&node, among->findings[i]);
    for (size_t m = 0; node.grade >= GRADE_WARN && m < peers->fleet.metric_count; m++) {
        const struct fleet_metric *metric = &peers->fleet.metrics[m];
        for (size_t i = 0; i < metric->outlier_count; i++)
            if (same_text(metric->outliers[i].node, own->node->name))
                mark_outlier(&node, metric, &metric->outliers[i]);
    }
    return node;
}

void peers_release(struct node_verdict *node)
{
    free(node->findings);
    free(node->figures);
    free(node->sections);
}
