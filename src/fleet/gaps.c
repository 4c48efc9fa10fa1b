/* Evidence that a node lacks: figures that its peers have, or the peers themselves. */
#include <string.h>

#include "base/alloc.h"
#include "fleet/learn.h"

enum { NAMES_SHOWN = 3 };

enum holding { LACKS, HAS_ALONE, HAS }; /* alone: too few others measured it in the same way */

static enum holding holding_of(const struct fleet_table *table,
                               const struct learned_limits *learned, struct fleet_reading reading)
{
    const struct metric_key *metric_key = metric_key_of(table, reading);
    if (isnan(reading.value)) /* The node's own limits say which states must be readable. */
        return metric_key->compared || metric_key->from_rows ? LACKS : HAS;
    const struct learned_group *group = learned_limits_group(learned, reading);
    return group && group->shown.nodes < FLEET_LEAST_NODES ? HAS_ALONE : HAS;
}

static void mark_holdings(const struct fleet_table *table, const struct learned_limits *learned,
                          const struct fleet_node *host, uint8_t *holdings)
{
    memset(holdings, LACKS, table->location_count);
    for (size_t i = 0; i < host->reading_count; i++) {
        uint8_t *held = &holdings[table->slots[host->readings[i].slot].location];
        *held = MAX(*held, (uint8_t)holding_of(table, learned, host->readings[i]));
    }
}

/* The places of one benchmark that a node holds in one wanting way. */
struct gap {
    const struct metric_location *first;
    enum holding holding;
    size_t count, holders;
    bool one_name, one_part;
    char *names;
};

static void gap_add(struct gap *gap, const struct metric_location *location)
{
    gap->one_name &= location->name == gap->first->name;
    gap->one_part &= location->part == gap->first->part;
    if (gap->count++ < NAMES_SHOWN)
        text_append(&gap->names, "%s%s/%s%s%s", gap->names ? ", " : "", location->bench,
                    location->name, part_is_node(location->part) ? "" : " on ",
                    part_is_node(location->part) ? "" : location->part);
}

char *location_repeat(const struct metric_location *location, bool on_all_parts)
{
    if (!on_all_parts || !strncmp(location->repeat, "sb ", 3))
        return xstrdup(location->repeat);
    /* The other options stay, so that the repeat is no easier. */
    const char *devices = strstr(location->repeat, " --devices ");
    if (!devices)
        return xstrdup(location->repeat);
    const char *rest = strchrnul(devices + strlen(" --devices "), ' ');
    return xformat("%.*s%s", (int)(devices - location->repeat), location->repeat, rest);
}

static void report_gap(struct fleet_table *table, struct fleet_node *host, struct gap *gap,
                       size_t peers)
{
    const struct metric_location *location = gap->first;
    bool lacks = gap->holding == LACKS;
    if (gap->count > NAMES_SHOWN)
        text_append(&gap->names, " and %zu more", gap->count - NAMES_SHOWN);
    char *check = gap->one_name ? xformat("%s/%s", location->bench, location->name)
                                : xstrdup(location->bench);
    char *message = lacks ? xformat("missing: %s, which %zu of %zu like nodes have", gap->names,
                                    gap->holders, peers)
                          : xformat("not compared: %s", gap->names);
    char *repeat = location_repeat(location, !gap->one_part);
    fleet_node_find(
        table, host,
        (struct finding){
            .grade = GRADE_INCOMPLETE,
            .check = check,
            .bench = location->bench,
            .part = gap->one_part ? (char *)location->part : NODE_PART,
            .message = message,
            .cause = lacks ? "it was not run here, gave no usable figure, or the part is absent"
                           : "too few other nodes measured it by this method on this model",
            .action = "run on this node what its peers ran, with the same options",
            .repeat = repeat,
        });
    free(check);
    free(message);
    free(repeat);
    free(gap->names);
}

static void report_gaps(struct fleet_table *table, struct fleet_node *host, const uint8_t *holdings,
                        const size_t *holders, size_t peers, bool needs_peers)
{
    struct gap *gaps = NULL;
    size_t count = 0;
    for (size_t p = 0; p < table->location_count; p++) {
        const struct metric_location *location = &table->locations[p];
        if (holdings[p] >= (needs_peers ? HAS : HAS_ALONE) || 2 * holders[p] < peers ||
            location->optional)
            continue;
        const struct part *part = run_find_part(&host->run, location->part);
        if (part && part_has_role(part, "management")) /* no run would read it */
            continue;
        size_t at = count;
        while (at > 0 && (gaps[at - 1].first->bench != location->bench ||
                          gaps[at - 1].holding != holdings[p]))
            at--;
        if (at == 0)
            *APPEND(gaps, count) =
                (struct gap){location, holdings[p], 0, holders[p], true, true, NULL};
        gap_add(&gaps[(at ? at : count) - 1], location);
    }
    for (size_t i = 0; i < count; i++)
        report_gap(table, host, &gaps[i], peers);
    free(gaps);
}

static void report_unjudged(struct fleet_table *table, struct fleet_node *host, char *message,
                            char *cause)
{
    fleet_node_find(table, host,
                    (struct finding){.grade = GRADE_INCOMPLETE,
                                     .check = "fleet",
                                     .part = NODE_PART,
                                     .message = message,
                                     .cause = cause,
                                     .action =
                                         "add the results of more nodes of this kind, or hold it "
                                         "to fixed limits with assay judge",
                                     .repeat = "assay run"});
    free(message);
}

static bool was_judged(const struct fleet_table *table, const struct learned_limits *learned,
                       const struct fleet_node *host, const struct finding *finding)
{
    for (size_t i = 0; i < host->reading_count; i++) {
        const struct learned_group *group = learned_limits_group(learned, host->readings[i]);
        if (group && !group->shown.unjudged && !metric_key_of(table, host->readings[i])->of_job &&
            (!finding->bench || group->shown.bench == finding->bench) &&
            (part_is_node(finding->part) ||
             table->slots[host->readings[i].slot].part == finding->part))
            return true;
    }
    return false;
}

/* The warning that no speed limit applied is answered once the fleet has given one. */
static bool settle_speed(struct fleet_table *table, const struct learned_limits *learned,
                         struct fleet_node *host)
{
    struct node_verdict *node = &host->verdict;
    size_t kept = 0, count = node->finding_count;
    for (size_t i = 0; i < count; i++)
        if (node->findings[i].grade != GRADE_WARN ||
            strcmp(node->findings[i].check, "speed") != 0 ||
            !was_judged(table, learned, host, &node->findings[i]))
            node->findings[kept++] = node->findings[i];
    if (kept == count)
        return false;
    node->finding_count = 0;
    node->grade = node->grade == GRADE_WARN ? GRADE_PASS : node->grade;
    for (size_t i = 0; i < node->section_count; i++)
        if (node->sections[i].grade == GRADE_WARN)
            node->sections[i].grade = GRADE_PASS;
    struct finding *findings = node->findings;
    node->findings = NULL;
    for (size_t i = 0; i < kept; i++)
        fleet_node_find(table, host, findings[i]);
    free(findings);
    return true;
}

static void check_judged(struct fleet_table *table, const struct learned_limits *learned,
                         struct fleet_node *host)
{
    size_t judged = 0, unjudged = 0;
    for (size_t i = 0; i < host->reading_count; i++) {
        const struct learned_group *group = learned_limits_group(learned, host->readings[i]);
        if (group && !isnan(group->shown.limit) && !metric_key_of(table, host->readings[i])->of_job)
            *(group->shown.unjudged ? &unjudged : &judged) += 1;
    }
    if (unjudged > judged)
        report_unjudged(table, host,
                        xformat("too few nodes to judge: %zu of its %zu figures have no limit "
                                "within 50%% of the median",
                                unjudged, judged + unjudged),
                        "a wide spread, learned from few nodes, gives limits that say little");
    else if (!judged && !host->run.id)
        report_unjudged(table, host, xstrdup("no evidence: none of its figures was compared"),
                        "it has none of which it is known which way is better");
}

static void judge_cohort(struct fleet_table *table, const struct learned_limits *learned,
                         const struct cohort *cohort, bool needs_peers, struct fleet *fleet)
{
    const char *model = cohort->hosts[0]->model, *of = *model ? " with " : "";
    if (cohort->count < FLEET_LEAST_NODES) {
        char *text = xformat("%zu node%s%s%s, where a comparison needs %d", cohort->count,
                             cohort->count == 1 ? "" : "s", of, model, FLEET_LEAST_NODES);
        *APPEND(fleet->notes, fleet->note_count) = xformat(
            "Too few nodes to %s: %s.", needs_peers ? "judge" : "compare with each other", text);
        for (size_t m = 0; needs_peers && m < cohort->count; m++)
            report_unjudged(table, cohort->hosts[m], xformat("too few nodes to judge: %s", text),
                            "the spread of healthy nodes cannot be learned from so few");
        free(text);
        return;
    }
    uint8_t *holdings = xcalloc(table->location_count, 1);
    size_t *holders = xcalloc(table->location_count, sizeof *holders), rare = 0, relative = 0;
    for (size_t m = 0; m < cohort->count; m++) {
        mark_holdings(table, learned, cohort->hosts[m], holdings);
        for (size_t p = 0; p < table->location_count; p++)
            holders[p] += holdings[p] != LACKS;
    }
    for (size_t m = 0; m < cohort->count; m++) {
        mark_holdings(table, learned, cohort->hosts[m], holdings);
        /* No run would give it the figures of parts that it lacks. */
        if (!cohort->hosts[m]->equipment.lacks_parts)
            report_gaps(table, cohort->hosts[m], holdings, holders, cohort->count, needs_peers);
        if (needs_peers)
            check_judged(table, learned, cohort->hosts[m]);
        relative += settle_speed(table, learned, cohort->hosts[m]);
    }
    if (relative)
        *APPEND(fleet->notes, fleet->note_count) =
            xformat("The speed of %zu nodes%s%s was judged only against each other: a fault that "
                    "most of them share would pass.",
                    relative, of, model);
    const struct metric_location *example = NULL;
    for (size_t p = table->location_count; p-- > 0;)
        if (holders[p] && 2 * holders[p] < cohort->count && ++rare)
            example = &table->locations[p];
    if (example)
        *APPEND(fleet->notes, fleet->note_count) =
            xformat("Fewer than half of the %zu nodes%s%s have %s/%s on %s (%zu such figures in "
                    "all), so it is not asked of the rest.",
                    cohort->count, of, model, example->bench, example->name, example->part, rare);
    free(holders);
    free(holdings);
}

void gaps_find(struct fleet_table *table, const struct learned_limits *learned,
               const struct fleet_request *request, struct fleet *fleet)
{
    struct cohort *cohorts;
    size_t count = kinds_find(table, fleet, &cohorts);
    for (size_t i = 0; i < count; i++) {
        judge_cohort(table, learned, &cohorts[i], !request->limits_suffice, fleet);
        free(cohorts[i].hosts);
    }
    free(cohorts);
}
