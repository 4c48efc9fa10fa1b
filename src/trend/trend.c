#include "trend/trend.h"

#include <string.h>

#include "base/alloc.h"
#include "trend/decline.h"
#include "trend/state.h"

#define STALE_S (4 * WEEK_S)

enum { NAMES_SHOWN = 8 };

static void count_inputs(struct trend_state *t)
{
    struct trend *out = t->out;
    out->from = out->until = NAN;
    for (const struct trend_run *run = t->runs; run < t->runs + t->run_count; run++) {
        if (!run->dated || (t->wanted != MAP_NONE && !run_sighting(run, t->wanted)))
            continue;
        out->run_count++;
        out->from = fmin(out->from, run->time);
        out->until = fmax(out->until, run->time);
    }
    for (size_t i = 0; i < t->part_count; i++)
        out->part_count += t->parts[i].identified && (t->wanted == MAP_NONE || t->wanted == i);
}

/* Leaves one node in the verdict, with the findings on the part. */
static void narrow(struct trend_state *t, struct fleet *fleet)
{
    const struct trend_part *part = &t->parts[t->wanted];
    const char *name = t->nodes[part_last_run(t, t->wanted)->node].name;
    struct node_verdict *node = fleet->verdict.nodes;
    for (size_t i = 0; i < fleet->verdict.node_count; i++)
        if (fleet->verdict.nodes[i].node->name == name)
            *node = fleet->verdict.nodes[i];
    /* A part that nothing measured has not passed, nor has one that left with a failure. */
    bool measured = false;
    for (size_t i = 0; i < t->series_count; i++)
        measured |= t->series[i].part == t->wanted;
    for (size_t i = 0; i < part->visit_count; i++)
        measured |= t->runs[part->visits[i].run].sightings[part->visits[i].sighting].well;
    node->grade =
        measured && !(part->removed && t->out->failure_count) ? GRADE_PASS : GRADE_INCOMPLETE;
    size_t kept = 0;
    for (size_t i = 0; i < node->finding_count; i++) {
        const struct finding *f = &node->findings[i];
        bool own = part->removed ? f->identity && same_text(part_identity(f->identity),
                                                            part_identity(&part->identity))
                                 : f->part == part->identity.name || f->peer == part->identity.name;
        if (own) {
            node->grade = MAX(node->grade, f->grade);
            node->findings[kept++] = *f;
        }
    }
    node->finding_count = kept;
    node->section_count = 0;
    fleet->verdict = (struct verdict){.grade = node->grade, .nodes = node, .node_count = 1};
    fleet->part_count = 0;
    t->out->part = &part->identity;
    t->out->in_service = !part->removed;
}

static void note_stale_nodes(const struct trend_state *t, struct fleet *fleet)
{
    char *names = NULL;
    size_t count = 0;
    for (const struct trend_node *node = t->nodes; node < t->nodes + t->node_count; node++) {
        double last = NAN;
        for (size_t i = 0; i < node->run_count; i++)
            last = t->runs[node->runs[i]].dated ? t->runs[node->runs[i]].time : last;
        if (last < t->out->until - STALE_S && count++ < NAMES_SHOWN)
            text_join(&names, ", ", "%s (%s)", node->name, trend_date(last).text);
    }
    if (count > NAMES_SHOWN)
        text_append(&names, " and %zu more", count - NAMES_SHOWN);
    if (names)
        *APPEND(fleet->notes, fleet->note_count) = xformat(
            "Judged as they were at their last run, over four weeks before the newest: %s.", names);
    free(names);
}

static int gravest_first(const void *left, const void *right)
{
    const struct trend_curve *a = left, *b = right;
    if (a->grade != b->grade)
        return a->grade > b->grade ? -1 : 1;
    int order = strverscmp(a->node, b->node);
    order = order ? order : strverscmp(a->part, b->part);
    return order ? order : strcmp(a->check, b->check);
}

enum status trend_read(const struct stream_input *input, const struct trend_request *request,
                       struct trend *out, struct err *e)
{
    struct trend_state *t = xcalloc(1, sizeof *t);
    *out = (struct trend){.state = t};
    *t = (struct trend_state){.request = request,
                              .out = out,
                              .table = xcalloc(1, sizeof *t->table),
                              .wanted = MAP_NONE,
                              .spool = spool_new(SPOOL_IN_MEMORY)};
    t->table->request = &request->judging;
    if (runs_read(t, input, e) != ST_OK)
        return e->status;
    places_follow(t);
    if (places_find_wanted(t, e) != ST_OK)
        return e->status;
    count_inputs(t);
    places_report(t);
    speeds_judge(t);
    counters_judge(t);
    faults_judge(t);
    if (out->curve_count)
        qsort(out->curves, out->curve_count, sizeof *out->curves, gravest_first);
    overview_draw(t);
    fleet_table_rank(t->table, &out->fleet);
    if (t->wanted == MAP_NONE)
        note_stale_nodes(t, &out->fleet);
    else
        narrow(t, &out->fleet);
    if (!out->figure_count)
        *APPEND(out->fleet.notes, out->fleet.note_count) = xformat(
            "No speed was followed: that takes %d runs by one method.", DECLINE_LEAST_POINTS);
    return ST_OK;
}

struct trend_bearing trend_bearing_of(const struct trend *trend, const char *node, const char *id)
{
    const struct trend_state *t = trend->state;
    char *alias = xformat("%s %s", node, id);
    size_t at = map_get(&t->run_index, KEY(alias));
    free(alias);
    if (at == MAP_NONE)
        return (struct trend_bearing){0};
    const struct trend_run *run = &t->runs[at];
    const struct trend_sighting *seen = run_sighting(run, t->wanted);
    const char *name = seen ? seen->name : NULL;
    /* A cluster's run lists no parts, and a log has no time: they go by the part's last place. */
    const struct trend_stay *stay = &trend->stays[trend->stay_count - 1];
    if (!run->sighting_count && t->nodes[run->node].name == stay->node &&
        (run->dated
             ? run->time > stay->from - DAY_S && (trend->in_service || run->time < stay->until)
             : trend->in_service))
        name = stay->part;
    return (struct trend_bearing){name, run->decides};
}

void trend_list_others(const struct trend *trend, void (*take)(void *context, const char *word),
                       void *context)
{
    const struct trend_state *t = trend->state;
    size_t own = part_last_run(t, t->wanted)->node;
    for (size_t i = 0; i < t->node_count; i++)
        if (i != own)
            take(context, t->nodes[i].name);
    for (size_t i = 0; i < t->part_count; i++) {
        const struct part *part = &t->parts[i].identity;
        if (!t->parts[i].visit_count || part_last_run(t, i)->node == own)
            continue;
        if (part->uuid)
            take(context, part->uuid);
        if (part->serial)
            take(context, part->serial);
    }
}

static void state_free(struct trend_state *t)
{
    for (size_t i = 0; i < t->node_count; i++)
        free(t->nodes[i].runs);
    for (size_t i = 0; i < t->run_count; i++) {
        free(t->runs[i].sightings);
        free(t->runs[i].readings);
        free(t->runs[i].faults);
    }
    for (size_t i = 0; i < t->part_count; i++)
        free(t->parts[i].visits);
    for (size_t i = 0; i < t->metric_count; i++)
        free(t->metrics[i].series);
    for (size_t i = 0; i < t->series_count; i++)
        free(t->series[i].samples);
    struct map *indexes[] = {&t->node_index,   &t->run_index,    &t->part_index,
                             &t->metric_index, &t->series_index, &t->known_metrics};
    for (size_t i = 0; i < COUNT(indexes); i++)
        map_free(indexes[i]);
    fleet_table_free(t->table);
    spool_free(t->spool);
    void *arrays[] = {t->nodes, t->runs, t->parts, t->metrics, t->series, t->order, t};
    for (size_t i = 0; i < COUNT(arrays); i++)
        free(arrays[i]);
}

void trend_free(struct trend *trend)
{
    for (size_t i = 0; i < trend->curve_count; i++)
        for (size_t k = 0; k < COUNT(trend->curves[i].lines); k++)
            free(trend->curves[i].lines[k].points);
    free(trend->curves);
    free(trend->swaps);
    free(trend->stays);
    free(trend->failures);
    fleet_free(&trend->fleet);
    if (trend->state)
        state_free(trend->state);
    *trend = (struct trend){0};
}
