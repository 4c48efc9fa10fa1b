/* Speeds that decline: a part's against its siblings in each run, and then what is left, a node's
 * or a lone part's, against others that had the same software in the same week. */
#include <string.h>

#include "base/alloc.h"
#include "base/units.h"
#include "trend/decline.h"
#include "trend/state.h"

/* How often noise may give one finding in all the inputs. */
#define FALSE_FINDINGS 0.02

enum peers { SIBLINGS, OTHER_NODES, NO_PEERS };

/* Series of one metric that are judged together. */
struct panel {
    struct decline_series *lines;
    struct subject {
        const struct trend_series *series; /* for a whole node, that of one of its parts */
        size_t part;
    } * subjects;
    size_t count;
};

/* A subject's values before they are sorted into weeks. */
struct leftover {
    struct subject subject;
    struct dated_value {
        const struct trend_run *run;
        double value;
    } * values;
    size_t count;
    double level_sum; /* of a whole node: its parts' levels, so that its values are speeds */
    size_t level_count;
};

struct found {
    struct subject subject;
    struct decline_series line;
    enum peers peers;
    bool told;
};

struct search {
    struct trend_state *t;
    struct found *found;
    size_t found_count;
    uint32_t *members; /* for each run, how many series of the metric in hand it has */
};

static double sign_of(const struct trend_metric *metric)
{
    return metric->better == BETTER_LOWER ? -1 : 1;
}

static struct decline_series *panel_add(struct panel *panel, struct subject subject)
{
    size_t count = panel->count;
    *APPEND(panel->subjects, count) = subject;
    return APPEND(panel->lines, panel->count);
}

/* Empties the panel. */
static void panel_judge(struct search *s, struct panel *panel, enum peers peers)
{
    decline_judge(panel->lines, panel->count, s->t->request->floor,
                  FALSE_FINDINGS / (double)s->t->series_count);
    for (size_t i = 0; i < panel->count; i++) {
        const struct subject *subject = &panel->subjects[i];
        s->t->out->figure_count += panel->lines[i].count >= DECLINE_LEAST_POINTS &&
                                   subject->part == subject->series->part &&
                                   (s->t->wanted == MAP_NONE || s->t->wanted == subject->part);
        if (panel->lines[i].declined)
            *APPEND(s->found, s->found_count) =
                (struct found){*subject, panel->lines[i], peers, false};
        else
            free(panel->lines[i].points);
    }
    free(panel->lines);
    free(panel->subjects);
}

static uint32_t place_of(const struct trend_run *run, size_t part)
{
    const struct trend_sighting *seen = run_sighting(run, part);
    return (uint32_t)(run->node << 8) + (seen ? (uint32_t)part_number(seen->name) & 255 : 0);
}

static int by_time(const void *left, const void *right)
{
    const struct dated_value *a = left, *b = right;
    return (a->run->time > b->run->time) - (a->run->time < b->run->time);
}

/* One point for each week and software: the median. */
static void add_weeks(struct panel *panel, struct leftover *left, struct map *cells,
                      const char ***stacks, size_t *cell_count)
{
    struct decline_series *line = panel_add(panel, left->subject);
    double *values = xcalloc(left->count, sizeof *values);
    double level = left->level_count ? left->level_sum / (double)left->level_count : 0;
    qsort(left->values, left->count, sizeof *left->values, by_time);
    for (size_t i = 0; i < left->count; i++) {
        const struct trend_run *run = left->values[i].run;
        if (!run)
            continue;
        double week = floor(run->time / WEEK_S);
        size_t count = 0;
        for (struct dated_value *v = left->values + i; v < left->values + left->count; v++) {
            if (v->run && floor(v->run->time / WEEK_S) != week)
                break;
            if (v->run && v->run->stack == run->stack) {
                values[count++] = v->value;
                v->run = NULL;
            }
        }
        size_t cell = map_get_or_set(
            cells, KEY(key_of_number((uint64_t)fabs(week)).text, run->stack), *cell_count);
        if (cell == *cell_count)
            *APPEND(*stacks, *cell_count) = run->stack;
        *APPEND(line->points, line->count) =
            (struct decline_point){run->time, level + stats_median(values, count), (uint32_t)cell,
                                   place_of(run, left->subject.part), 0};
    }
    free(values);
}

/* A series that has lately had no peers is compared with itself, since its software last changed.
 */
static void judge_leftovers(struct search *s, struct leftover *leftovers, size_t count)
{
    struct panel weekly = {0}, lone = {0};
    struct map cells = {0};
    const char **stacks = xcalloc(1, sizeof *stacks); /* of each cell */
    size_t cell_count = 0;
    for (size_t i = 0; i < count; i++)
        if (leftovers[i].count)
            add_weeks(&weekly, &leftovers[i], &cells, &stacks, &cell_count);
    size_t *members = xcalloc(cell_count, sizeof *members);
    for (size_t i = 0; i < weekly.count; i++)
        for (size_t k = 0; k < weekly.lines[i].count; k++)
            members[weekly.lines[i].points[k].cell]++;
    double *shifts = xcalloc(cell_count, sizeof *shifts);
    decline_share(weekly.lines, weekly.count, shifts, cell_count);
    for (size_t i = 0; i < weekly.count; i++) {
        struct decline_series *line = &weekly.lines[i];
        size_t with_peers = 0, lately = 0, kept = 0;
        for (size_t k = 0; k < line->count; k++) {
            with_peers += members[line->points[k].cell] > 1;
            lately += members[line->points[k].cell] > 1 && k + DECLINE_RECENT >= line->count;
        }
        bool alone = with_peers < DECLINE_LEAST_POINTS || !lately;
        const char *stack = stacks[line->points[line->count - 1].cell];
        for (size_t k = 0; k < line->count; k++)
            if (alone ? stacks[line->points[k].cell] == stack : members[line->points[k].cell] > 1)
                line->points[kept++] = line->points[k];
        line->count = kept;
        for (size_t k = 0; alone && k < kept; k++)
            line->points[k].shared = 0;
        if (alone) {
            *panel_add(&lone, weekly.subjects[i]) = *line;
            *line = (struct decline_series){0};
        }
    }
    panel_judge(s, &weekly, OTHER_NODES);
    panel_judge(s, &lone, NO_PEERS);
    map_free(&cells);
    free(shifts);
    free(members);
    free(stacks);
}

/* What a node's parts shared in each run becomes the node's value. */
static void add_shared(struct search *s, const struct panel *panel, const double *shifts,
                       struct leftover *of_nodes)
{
    for (size_t i = 0; i < panel->count; i++)
        for (size_t k = 0; k < panel->lines[i].count; k++) {
            const struct decline_point *point = &panel->lines[i].points[k];
            const struct trend_run *run = &s->t->runs[point->cell];
            struct leftover *node = &of_nodes[run->node];
            node->level_sum += point->value - shifts[point->cell];
            node->level_count++;
            if (!s->members[point->cell])
                continue;
            s->members[point->cell] = 0;
            node->subject = (struct subject){panel->subjects[i].series, run_host(s->t, run)};
            *APPEND(node->values, node->count) = (struct dated_value){run, shifts[point->cell]};
        }
}

static void judge_metric(struct search *s, const struct trend_metric *metric)
{
    struct trend_state *t = s->t;
    memset(s->members, 0, t->run_count * sizeof *s->members);
    for (size_t i = 0; i < metric->series_count; i++)
        for (size_t k = 0; k < t->series[metric->series[i]].count; k++)
            s->members[t->series[metric->series[i]].samples[k].run]++;
    size_t leftover_count = t->node_count + metric->series_count;
    struct leftover *leftovers = xcalloc(leftover_count, sizeof *leftovers);
    struct panel panel = {0};
    for (size_t i = 0; i < metric->series_count; i++) {
        const struct trend_series *series = &t->series[metric->series[i]];
        if (!t->parts[series->part].visit_count)
            continue;
        struct leftover *left = &leftovers[t->node_count + i];
        left->subject = (struct subject){series, series->part};
        struct decline_series *line = panel_add(&panel, left->subject);
        for (const struct trend_sample *at = series->samples; at < series->samples + series->count;
             at++) {
            const struct trend_run *run = &t->runs[at->run];
            double value = sign_of(metric) * log((double)at->value);
            if (s->members[at->run] > 1)
                *APPEND(line->points, line->count) = (struct decline_point){
                    run->time, value, at->run, place_of(run, series->part), 0};
            else
                *APPEND(left->values, left->count) = (struct dated_value){run, value};
        }
    }
    double *shifts = xcalloc(t->run_count, sizeof *shifts);
    decline_share(panel.lines, panel.count, shifts, t->run_count);
    add_shared(s, &panel, shifts, leftovers);
    panel_judge(s, &panel, SIBLINGS);
    judge_leftovers(s, leftovers, leftover_count);
    for (size_t i = 0; i < leftover_count; i++)
        free(leftovers[i].values);
    free(leftovers);
    free(shifts);
}

static const struct trend_metric *metric_of(const struct search *s, const struct found *found)
{
    return &s->t->metrics[found->subject.series->metric];
}

static bool is_of_all_parts(const struct found *found)
{
    return found->subject.part != found->subject.series->part;
}

static size_t peer_of(const struct found *found)
{
    return is_of_all_parts(found) ? MAP_NONE : found->subject.series->peer;
}

static bool involves(const struct search *s, const struct found *found, const char *bench,
                     size_t part)
{
    return metric_of(s, found)->bench == bench &&
           (found->subject.part == part || peer_of(found) == part);
}

/* Whether the part's links to others than `other` have declined too. */
static bool has_other_links(const struct search *s, const char *bench, size_t part, size_t other)
{
    for (const struct found *f = s->found; f < s->found + s->found_count; f++)
        if (peer_of(f) != MAP_NONE && involves(s, f, bench, part) && !involves(s, f, bench, other))
            return true;
    return false;
}

static char *describe(const struct search *s, const struct found *found, double limit)
{
    static const char *const against[] = {" beyond what its siblings lost",
                                          " beyond what its like in other nodes lost", ""};
    const struct trend_metric *metric = metric_of(s, found);
    const struct decline_series *line = &found->line;
    const struct decline_point *newest = &line->points[line->count - 1];
    double sign = sign_of(metric), now = exp(sign * newest->value);
    char *text = xformat("%s%s has declined by %.1f%%%s: %s %s on %s, where %s was to be expected",
                         metric->check, is_of_all_parts(found) ? " of most of its parts" : "",
                         100 * fabs(expm1(-sign * line->loss)), against[found->peers],
                         format_figure(now).text, metric->unit, trend_date(newest->time).text,
                         format_figure(exp(sign * (line->baseline + newest->shared))).text);
    double weekly = line->rate * WEEK_S, weeks = sign * log(now / limit) / weekly;
    if (weekly > 0.001 && weekly < line->loss)
        text_append(&text, "; it loses %.1f%% a week", 100 * weekly);
    if (weekly > 0.001 && weekly < line->loss && weeks > 0)
        text_append(&text, ", and would reach its fixed limit of %s in about %.0f week%s",
                    format_figure(limit).text, ceil(weeks), weeks > 1 ? "s" : "");
    return text;
}

static void draw(struct search *s, const struct found *found, size_t part, enum grade grade,
                 double limit)
{
    const struct trend_metric *metric = metric_of(s, found);
    struct trend_curve *curve = trend_add_curve(s->t, part, metric, grade);
    if (!curve)
        return;
    curve->limit = limit;
    curve->lines[0].label = "measured";
    curve->lines[1].label = found->peers == NO_PEERS ? "at first" : "had it kept up with its peers";
    for (size_t i = 0; i < found->line.count; i++) {
        const struct decline_point *point = &found->line.points[i];
        trend_line_add(&curve->lines[0], point->time, exp(sign_of(metric) * point->value));
        trend_line_add(&curve->lines[1], point->time,
                       exp(sign_of(metric) * (found->line.baseline + point->shared)));
    }
}

/* One finding for a part and a benchmark, by its worst figure. */
static void report(struct search *s, const struct found *found)
{
    struct trend_state *t = s->t;
    const struct trend_series *series = found->subject.series;
    const char *bench = metric_of(s, found)->bench;
    size_t part = found->subject.part, peer = peer_of(found), others = 0;
    if (peer != MAP_NONE && has_other_links(s, bench, part, peer)) {
        peer = MAP_NONE;
    } else if (peer != MAP_NONE &&
               (t->parts[peer].removed || has_other_links(s, bench, peer, part))) {
        part = peer;
        peer = MAP_NONE;
    }
    for (struct found *f = s->found; f < s->found + s->found_count; f++)
        if (!f->told && involves(s, f, bench, part)) {
            f->told = true;
            others += f != found;
        }
    bool whole = part_is_node(t->parts[part].identity.name);
    /* With nothing to hold it against, what a whole node does may be the season. */
    bool shared = whole && found->peers == NO_PEERS;
    char *message = describe(s, found, series->limit);
    if (others)
        text_append(&message, "; so ha%s %zu more of its figures", others > 1 ? "ve" : "s", others);
    const char *cause = found->peers == NO_PEERS
                            ? "wear, or the room's heat: no like part was measured beside it"
                        : whole ? "what the node's parts share, such as its cooling or power"
                                : "unexplained: the part, its cooling or its link is getting worse";
    const char *action = shared ? "none, unless it nears its limit"
                                : "test it every day, and plan its repair before it fails";
    char *repeat = whole ? command_with_devices(series->repeat, "") : xstrdup(series->repeat);
    bool explained = series->cause && !shared;
    enum grade grade = trend_find(
        t, part,
        (struct finding){.grade = shared ? GRADE_INFO : GRADE_WARN,
                         .check = "history/decline",
                         .bench = bench,
                         .peer = peer == MAP_NONE ? NULL : (char *)t->parts[peer].identity.name,
                         .message = message,
                         .cause = (char *)(explained ? series->cause : cause),
                         .action = (char *)(explained ? series->action : action),
                         .repeat = repeat,
                         .shortfall = -expm1(-found->line.loss)});
    free(repeat);
    draw(s, found, part, grade, series->limit);
}

/* A slow part slows the node's figures of that benchmark, and all that its parts do together. */
static bool is_explained_by_a_part(const struct search *s, const struct found *whole)
{
    const struct trend_state *t = s->t;
    for (const struct found *f = s->found; f < s->found + s->found_count; f++)
        if (!part_is_node(t->parts[f->subject.part].identity.name) &&
            !t->parts[f->subject.part].removed &&
            part_last_run(t, f->subject.part)->node ==
                part_last_run(t, whole->subject.part)->node &&
            (!is_of_all_parts(whole) || metric_of(s, f)->bench == metric_of(s, whole)->bench))
            return true;
    return false;
}

static int worst_loss_first(const void *left, const void *right)
{
    const struct found *a = left, *b = right;
    return (a->line.loss < b->line.loss) - (a->line.loss > b->line.loss);
}

void speeds_judge(struct trend_state *t)
{
    struct search s = {.t = t, .members = xcalloc(t->run_count, sizeof *s.members)};
    for (size_t i = 0; i < t->metric_count; i++)
        if (!t->metrics[i].counter)
            judge_metric(&s, &t->metrics[i]);
    if (s.found_count)
        qsort(s.found, s.found_count, sizeof *s.found, worst_loss_first);
    for (size_t i = 0; i < s.found_count; i++) {
        const struct found *found = &s.found[i];
        bool whole = part_is_node(t->parts[found->subject.part].identity.name);
        if (!found->told && !(whole && is_explained_by_a_part(&s, found)))
            report(&s, found);
        free(found->line.points);
    }
    free(s.found);
    free(s.members);
}
