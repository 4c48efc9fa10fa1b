/* The headline figures over time, whether or not anything is wrong with them. */
#include "base/alloc.h"
#include "catalog/benchmarks.h"
#include "trend/state.h"

static int by_time_and_value(const void *left, const void *right)
{
    const struct trend_point *a = left, *b = right;
    if (a->time != b->time)
        return a->time < b->time ? -1 : 1;
    return (a->value > b->value) - (a->value < b->value);
}

/* Every value of the parts in question, at the start of its day or week. */
static struct trend_line collect(const struct trend_state *t, const struct trend_metric *metric,
                                 double *limit)
{
    struct trend_line all = {0};
    double from = t->out->from, step = t->out->until - from > 5 * WEEK_S ? WEEK_S : DAY_S;
    for (size_t i = 0; i < metric->series_count; i++) {
        const struct trend_series *series = &t->series[metric->series[i]];
        if (t->wanted != MAP_NONE && series->part != t->wanted)
            continue;
        *limit = t->wanted == MAP_NONE ? NAN : series->limit;
        for (size_t k = 0; k < series->count; k++) {
            double time = t->runs[series->samples[k].run].time;
            trend_line_add(&all, from + round((time - from) / step) * step,
                           series->samples[k].value);
        }
    }
    if (all.count)
        qsort(all.points, all.count, sizeof *all.points, by_time_and_value);
    return all;
}

static void draw(struct trend_state *t, const struct trend_metric *metric)
{
    static const char *const labels[] = {"median", "lowest", "highest"};
    double limit = NAN;
    struct trend_line all = collect(t, metric, &limit);
    if (all.count && all.points[0].time < all.points[all.count - 1].time) {
        struct trend_curve *curve = trend_add_curve(t, t->wanted, metric, GRADE_INFO);
        curve->limit = limit;
        bool several = false;
        for (size_t i = 1; i < all.count; i++)
            several |= all.points[i].time == all.points[i - 1].time;
        for (size_t first = 0, last = 0; first < all.count; first = ++last) {
            while (last + 1 < all.count && all.points[last + 1].time == all.points[first].time)
                last++;
            const size_t picks[] = {(first + last) / 2, first, last};
            for (size_t i = 0; i < (several ? COUNT(picks) : 1); i++) {
                curve->lines[i].label = several ? labels[i] : "measured";
                trend_line_add(&curve->lines[i], all.points[first].time,
                               all.points[picks[i]].value);
            }
        }
    }
    free(all.points);
}

static size_t sample_count(const struct trend_state *t, const struct trend_metric *metric)
{
    size_t count = 0;
    for (size_t i = 0; i < metric->series_count; i++) {
        const struct trend_series *series = &t->series[metric->series[i]];
        count += t->wanted == MAP_NONE || series->part == t->wanted ? series->count : 0;
    }
    return count;
}

static bool is_drawn(const struct trend_state *t, const struct trend_metric *metric)
{
    for (size_t i = 0; t->wanted != MAP_NONE && i < t->out->curve_count; i++)
        if (t->out->curves[i].check == metric->check)
            return true;
    return false;
}

/* Of a figure's methods, that which was used most, and of a sweep's sizes the largest. */
void overview_draw(struct trend_state *t)
{
    struct map best = {0};
    for (int pass = 0; pass < 2; pass++)
        for (size_t i = 0; i < t->metric_count; i++) {
            const struct trend_metric *metric = &t->metrics[i];
            if (metric->counter ||
                !benchmark_matches(catalog_benchmark(metric->bench)->glance, metric->name))
                continue;
            struct map_key key = KEY(metric->check, metric->model);
            const struct trend_metric *rival = &t->metrics[map_get_or_set(&best, key, i)];
            size_t own = sample_count(t, metric), other = sample_count(t, rival);
            if (own > other || (own == other && metric->bytes > rival->bytes))
                map_set(&best, key, i);
            if (pass && rival == metric && !is_drawn(t, metric))
                draw(t, metric);
        }
    map_free(&best);
}
