#include "cluster/readings.h"

#include <math.h>
#include <string.h>

#include "base/stats.h"
#include "base/units.h"

/* One bad node of four spoils half of the pairs, so the median would not do. */

/* A figure by one method. */
struct team_figure {
    json_object *record;
    struct metric metric;
    size_t baseline;
    uint64_t rails;
    bool shared;
    double usual; /* 0 if unknown */
};

struct sample {
    double value, nominal;
    size_t team;
};

/* A figure whatever the size of the team, so that the halves of a slow one can be judged too. */
struct baseline {
    char *label;
    struct sample *samples; /* from the pattern, team after team */
    size_t count;
};

/* Of the teams with a nominal from `least` to `most`, what they show that the figure should reach;
 * 0 if they are too few. A port's figure is in step with its rate. A whole node's may be bound by
 * its processors or GPUs, so faster links than a team's promise no more than that team gave. */
static double usual_among(const struct baseline *baseline, const struct team_figure *figure,
                          double least, double most)
{
    double *values = xcalloc(baseline->count + 1, sizeof *values);
    size_t count = 0, teams = 0, last = SIZE_MAX;
    for (size_t i = 0; i < baseline->count; i++) {
        struct sample sample = baseline->samples[i];
        if (sample.nominal < least || sample.nominal > most)
            continue;
        double scale = sample.nominal > 0 ? figure->metric.nominal / sample.nominal : 1;
        values[count++] = sample.value * (figure->rails == ALL_RAILS ? fmin(scale, 1) : scale);
        teams += sample.team != last;
        last = sample.team;
    }
    stats_sort(values, count);
    double usual = teams < LIKE_JOBS_FEWEST ? 0 : stats_percentile(values, count, LIKE_JOBS_USUAL);
    free(values);
    return usual;
}

/* Ports may differ in rate by design, and many slow ones must not lower the mark for the fast. */
static void learn_usual(const struct team_readings *r, struct team_figure *figure)
{
    const struct baseline *baseline = &r->baselines[figure->baseline];
    double own = figure->metric.nominal;
    figure->usual = usual_among(baseline, figure, 0, INFINITY);
    if (own > 0 && figure->rails == ALL_RAILS)
        figure->usual = fmax(figure->usual, usual_among(baseline, figure, own, own));
}

uint64_t rails_of_part(const struct head *head, uint32_t host, const char *part)
{
    int number = host == WHOLE_TEAM ? -1 : head_place_of(head, host, part);
    return number >= 0 && number < 63 ? (uint64_t)1 << number : ALL_RAILS;
}

static bool is_bandwidth(const struct metric *m)
{
    return m->better == BETTER_HIGHER && metric_is_speed(m);
}

static size_t baseline_of(struct team_readings *r, const struct metric *m, uint64_t rails)
{
    struct map_key_field rail = key_of_number(rails);
    char *name = xformat("%s%s", m->name, m->nominal > 0 ? " as a share" : "");
    const char *collective = json_get_text(m->params, "collective");
    size_t at =
        map_get_or_set(&r->baseline_index,
                       KEY(name, rails == ALL_RAILS ? m->part : rail.text, collective,
                           json_get_text(m->params, "type"), json_get_text(m->params, "placement"),
                           json_get_text(m->params, "launch")),
                       r->baseline_count);
    free(name);
    if (at == r->baseline_count)
        APPEND(r->baselines, r->baseline_count)->label = xformat(
            "%s/%s%s%s", m->bench, m->name, collective ? " of " : "", collective ? collective : "");
    return at;
}

void readings_add(struct team_readings *r, const struct head *head, struct team_attempt *attempt,
                  uint32_t host, json_object *records)
{
    double largest = 0;
    json_array_foreach (record, records)
        largest = fmax(largest, json_get_number(json_get(record, "params"), "bytes"));
    json_array_foreach (record, records) {
        struct metric m;
        if (record_to_metric(record, &m, &(struct err){0}) != ST_OK || !isfinite(m.value))
            continue;
        uint64_t rails = rails_of_part(head, host, m.part);
        size_t at = map_get_or_set(
            &r->figure_index,
            KEY(m.name, m.part, key_of_number(rails).text, key_of_json(m.params).text,
                key_of_json(json_get(record, "nominal")).text, attempt->shared ? "shared" : NULL),
            r->figure_count);
        if (at == r->figure_count) {
            *APPEND(r->figures, r->figure_count) = (struct team_figure){
                json_object_get(record), m, baseline_of(r, &m, rails), rails, attempt->shared, 0};
            learn_usual(r, &r->figures[at]);
        }
        bool is_rate = is_bandwidth(&m) && !m.unjudged;
        /* Short messages measure distance, which differs from pair to pair by design. */
        bool is_long = !(json_get_number(m.params, "bytes") < 0.75 * largest);
        double rank = json_get_number(record, "rank");
        bool of_member = rank >= 0 && rank < (double)attempt->team.count;
        *APPEND(attempt->readings, attempt->reading_count) = (struct team_reading){
            of_member ? attempt->team.hosts[(size_t)rank] : host, (uint32_t)at, m.value,
            is_rate && is_long && !attempt->shared && !attempt->crosses};
    }
}

void readings_learn(struct team_readings *r, const struct team_attempt *attempts, size_t count)
{
    for (size_t team = 0; team < count; team++)
        for (size_t i = 0; i < attempts[team].reading_count && !attempts[team].is_void; i++) {
            const struct team_reading *reading = &attempts[team].readings[i];
            const struct team_figure *figure = &r->figures[reading->figure];
            struct baseline *baseline = &r->baselines[figure->baseline];
            if (reading->compared)
                *APPEND(baseline->samples, baseline->count) =
                    (struct sample){reading->value, figure->metric.nominal, team};
        }
    for (size_t f = 0; f < r->figure_count; f++)
        learn_usual(r, &r->figures[f]);
}

bool readings_have_baseline(const struct team_readings *r)
{
    for (size_t f = 0; f < r->figure_count; f++)
        if (r->figures[f].usual > 0)
            return true;
    return false;
}

uint64_t readings_slow_rails(const struct team_readings *r, const struct team_attempt *attempt,
                             double tolerance, uint64_t known, char **evidence)
{
    const struct team_reading *worst = NULL;
    double least = 1;
    uint64_t rails = 0;
    for (size_t i = 0; i < attempt->reading_count; i++) {
        const struct team_reading *reading = &attempt->readings[i];
        const struct team_figure *figure = &r->figures[reading->figure];
        double usual = figure->usual;
        uint64_t rail = figure->rails;
        if (!reading->compared || usual <= 0 || reading->value >= usual * (1 - tolerance) ||
            !(rail & ~known))
            continue;
        rails |= rail;
        if (reading->value / usual <= least)
            least = (worst = reading)->value / usual;
    }
    if (!worst)
        return 0;
    const struct team_figure *figure = &r->figures[worst->figure];
    const struct baseline *baseline = &r->baselines[figure->baseline];
    *evidence = xformat("%s%s%s is %s %s, %.0f%% below the usual %s, where %.0f%% is allowed",
                        baseline->label, rails == ALL_RAILS ? "" : " on ",
                        rails == ALL_RAILS ? "" : figure->metric.part,
                        format_figure(worst->value).text, figure->metric.unit, 100 * (1 - least),
                        format_figure(figure->usual).text, 100 * tolerance);
    return rails;
}

static int by_host_and_figure(const void *left, const void *right)
{
    const struct team_reading *a = left, *b = right;
    if (a->host != b->host)
        return a->host < b->host ? -1 : 1;
    if (a->figure != b->figure)
        return a->figure < b->figure ? -1 : 1;
    return (a->value > b->value) - (a->value < b->value);
}

/* `sorted` are one host's readings of one figure. Of two middle values the better counts, as
 * between siblings; of a port's own error counts, the highest. */
static json_object *summary_of(const struct team_figure *figure, const struct team_reading *sorted,
                               size_t count, const char *peer)
{
    struct metric m = figure->metric;
    size_t middle = m.better == BETTER_LOWER ? (count - 1) / 2 : count / 2;
    m.value = sorted[strncmp(m.name, "port.", 5) ? middle : count - 1].value;
    m.peer = peer;
    m.unjudged = figure->shared ? "several pairs shared a port" : m.unjudged;
    m.params = json_object_get(m.params);
    m.context = NULL;
    m.stats = record_add_stats(NULL, (struct metric_stats){(double)count, sorted[0].value,
                                                           sorted[count - 1].value, NAN, NAN});
    return record_from_metric(&m);
}

/* Whether the host has the same figure at a higher nominal rate, which makes this one its
 * partner's. The readings from `own` on begin with all of that host's. */
static bool is_capped_by_partner(const struct team_readings *r, const struct team_reading *own,
                                 const struct team_reading *end, const struct team_figure *figure)
{
    for (const struct team_reading *at = own; at < end && at->host == own->host; at++) {
        const struct team_figure *other = &r->figures[at->figure];
        if (other->baseline == figure->baseline && other->shared == figure->shared &&
            other->metric.nominal > figure->metric.nominal &&
            json_object_equal(other->metric.params, figure->metric.params))
            return true;
    }
    return false;
}

void readings_store(struct cluster_run *c, const struct team_readings *r,
                    const struct team_attempt *const *counted, size_t count, uint64_t bad_rails,
                    const char *peer)
{
    struct team_reading *all = NULL;
    size_t total = 0;
    for (size_t a = 0; a < count; a++)
        for (size_t i = 0; i < counted[a]->reading_count; i++) {
            struct team_reading reading = counted[a]->readings[i];
            bool everyone = reading.host == WHOLE_TEAM;
            if (!(r->figures[reading.figure].rails & ~bad_rails))
                continue;
            for (size_t m = 0; m < (everyone ? counted[a]->team.count : 1); m++) {
                reading.host = everyone ? counted[a]->team.hosts[m] : reading.host;
                *APPEND(all, total) = reading;
            }
        }
    if (total)
        qsort(all, total, sizeof *all, by_host_and_figure);
    for (size_t first = 0, end = 0, own = 0; first < total; first = end) {
        while (end < total && all[end].host == all[first].host &&
               all[end].figure == all[first].figure)
            end++;
        own = all[own].host == all[first].host ? own : first;
        if (is_capped_by_partner(r, all + own, all + total, &r->figures[all[first].figure]))
            continue;
        store_put(c, all[first].host,
                  summary_of(&r->figures[all[first].figure], all + first, end - first, peer));
    }
    free(all);
}

/* Of each end on each rail the first rate, or else 0 if that rail failed. */
static void draw_pair(struct cluster_run *c, const struct team_readings *r,
                      const struct team_attempt *a, size_t side)
{
    uint32_t from = a->team.hosts[side], to = a->team.hosts[1 - side];
    uint64_t failed = a->answer.grade == GRADE_FAIL ? a->answer.rails : 0, drawn = 0;
    for (const struct team_reading *at = a->readings; at && at < a->readings + a->reading_count;
         at++) {
        const struct team_figure *figure = &r->figures[at->figure];
        if (at->host != from || figure->rails == ALL_RAILS || figure->rails & drawn ||
            !is_bandwidth(&figure->metric))
            continue;
        drawn |= figure->rails;
        cluster_figures_add_pair(&c->figures, (size_t)__builtin_ctzll(figure->rails), from, to,
                                 at->value, failed & figure->rails);
    }
    for (int rail = 0; rail < (failed == ALL_RAILS ? MIN(c->head.hellos[from].ports, 63) : 63);
         rail++)
        if ((failed & ~drawn) >> rail & 1)
            cluster_figures_add_pair(&c->figures, (size_t)rail, from, to, 0, true);
}

void readings_draw_pairs(struct cluster_run *c, const struct team_readings *r,
                         const struct team_attempt *attempts, size_t count)
{
    for (size_t i = 0; i < 2 * count; i++)
        if (attempts[i / 2].of_pattern && !attempts[i / 2].is_void && !attempts[i / 2].shared)
            draw_pair(c, r, &attempts[i / 2], i % 2);
}

void readings_draw_rates(struct cluster_run *c, const struct team_readings *r,
                         const struct team_attempt *const *counted, size_t count, const char *where)
{
    for (size_t f = 0; f < r->figure_count; f++) {
        const struct metric *m = &r->figures[f].metric;
        double bytes = json_get_number(m->params, "bytes"), *values = NULL;
        size_t value_count = 0, nodes = 0;
        for (size_t a = 0; a < count && is_bandwidth(m) && bytes >= 1 && bytes < 0x1p63; a++)
            for (size_t i = 0; i < counted[a]->reading_count; i++) {
                const struct team_reading *reading = &counted[a]->readings[i];
                if (reading->figure != f || reading->host != WHOLE_TEAM)
                    continue;
                nodes = nodes ? nodes : counted[a]->team.count;
                if (counted[a]->team.count == nodes)
                    *APPEND(values, value_count) = reading->value;
            }
        char *label =
            xformat("%s%s, %s", r->baselines[r->figures[f].baseline].label, where, m->unit);
        if (value_count)
            cluster_figures_add_point(
                &c->figures, (struct cluster_figures_point){label, nodes, bytes,
                                                            stats_median(values, value_count)});
        free(label);
        free(values);
    }
}

bool problem_is_of_speed(struct head_problem problem, json_object *figures)
{
    const char *name = problem.check ? strchr(problem.check, '/') : NULL;
    json_array_foreach (record, figures) {
        struct metric m;
        if (name && record_to_metric(record, &m, &(struct err){0}) == ST_OK &&
            !strcmp(m.name, name + 1) && metric_is_speed(&m))
            return true;
    }
    return false;
}

struct readings_headline readings_headline(const struct team_readings *r,
                                           const struct team_attempt *const *counted, size_t count)
{
    const struct team_figure *first = NULL;
    double *values = NULL;
    size_t value_count = 0;
    for (size_t a = 0; a < count; a++)
        for (size_t i = 0; i < counted[a]->reading_count; i++) {
            const struct team_reading *reading = &counted[a]->readings[i];
            const struct team_figure *figure = &r->figures[reading->figure];
            first = first || !reading->compared ? first : figure;
            if (reading->compared &&
                !strcmp(r->baselines[figure->baseline].label, r->baselines[first->baseline].label))
                *APPEND(values, value_count) = reading->value;
        }
    if (!first)
        return (struct readings_headline){0};
    struct stats stats = stats_summarise(values, value_count);
    free(values);
    return (struct readings_headline){r->baselines[first->baseline].label, first->metric.unit,
                                      stats.median, stats.min};
}

void readings_free(struct team_readings *r)
{
    for (size_t i = 0; i < r->figure_count; i++)
        json_object_put(r->figures[i].record);
    for (size_t i = 0; i < r->baseline_count; i++) {
        free(r->baselines[i].label);
        free(r->baselines[i].samples);
    }
    free(r->figures);
    free(r->baselines);
    map_free(&r->figure_index);
    map_free(&r->baseline_index);
}
