/* Errors that grow, and ports that flap. */
#include "base/alloc.h"
#include "trend/state.h"

#define WINDOW_S (4 * WEEK_S)

enum { GROWING_DAYS = 3, LEAST_SHARING = 3 };

struct rise {
    double recent, recent_s; /* in the last four weeks */
    double late, late_s;     /* the same, or in the later half of a history under eight weeks */
    double early, early_s;   /* before that */
    int days;                /* recent ones on which it rose */
};

/* Between a sample and the one before it in its boot, as a wrong clock may mix two boots. */
static double step_of(const struct trend_state *t, const struct trend_series *series, size_t i)
{
    const struct wear_counter *counter = t->metrics[series->metric].counter;
    const struct trend_sample *now = &series->samples[i], *then = now - 1;
    const struct trend_run *run = &t->runs[now->run];
    for (size_t k = i; run->boot && k-- > 0;)
        if (t->runs[series->samples[k].run].boot == run->boot) {
            then = &series->samples[k];
            break;
        }
    bool restarted = now->value < then->value || !runs_share_boot(run, &t->runs[then->run]);
    return restarted && !counter->lifetime ? fmax(now->value - (double)counter->at_boot, 0)
                                           : fmax((double)now->value - then->value, 0);
}

static struct rise rise_of(const struct trend_state *t, const struct trend_series *series)
{
    struct rise rise = {0};
    double first = t->runs[series->samples[0].run].time, day = -INFINITY;
    double last = t->runs[series->samples[series->count - 1].run].time;
    double middle = fmax(last - WINDOW_S, (first + last) / 2);
    for (size_t i = 1; i < series->count; i++) {
        double time = t->runs[series->samples[i].run].time, step = step_of(t, series, i);
        double seconds = time - t->runs[series->samples[i - 1].run].time;
        *(time > middle ? &rise.late : &rise.early) += step;
        *(time > middle ? &rise.late_s : &rise.early_s) += seconds;
        if (time <= last - WINDOW_S + DAY_S / 2)
            continue;
        rise.recent += step;
        rise.recent_s += seconds;
        if (step > 0 && floor(time / DAY_S) > day) {
            day = floor(time / DAY_S);
            rise.days++;
        }
    }
    return rise;
}

static bool is_too_much(const struct wear_counter *counter, struct rise rise)
{
    /* The first of these readings may have come long after the one before it. */
    double recent = rise.recent * fmin(1, (WINDOW_S + WEEK_S) / rise.recent_s);
    bool faster = rise.early_s > 0 && rise.late * rise.early_s >= 2 * rise.early * rise.late_s;
    return recent > (double)counter->most || (counter->days && rise.days >= counter->days) ||
           (recent >= (double)counter->growing && rise.days >= GROWING_DAYS && faster);
}

static void draw(struct trend_state *t, const struct trend_series *series, size_t part,
                 enum grade grade)
{
    struct trend_line line = {.label = "since the first run"};
    double total = 0;
    for (size_t i = 0; i < series->count; i++) {
        total += i ? step_of(t, series, i) : 0;
        trend_line_add(&line, t->runs[series->samples[i].run].time, total);
    }
    struct trend_curve *curve =
        total > 0 ? trend_add_curve(t, part, &t->metrics[series->metric], grade) : NULL;
    if (curve)
        curve->lines[0] = line;
    else
        free(line.points);
}

enum scope { OF_THE_PART, OF_THE_NODE, OF_MOST_NODES };

static void report(struct trend_state *t, const struct trend_series *series, enum scope scope,
                   struct map *told)
{
    const struct trend_metric *metric = &t->metrics[series->metric];
    const struct wear_counter *counter = metric->counter;
    size_t part = scope == OF_THE_PART ? series->part : run_host(t, part_last_run(t, series->part));
    size_t at = (size_t)(series - t->series);
    if (map_get_or_set(told, KEY(key_of_number(part).text, counter->message), at) != at)
        return;
    struct rise rise = rise_of(t, series);
    char *message = xstrdup("");
    if (scope != OF_THE_PART)
        text_append(&message, "as on most of its like, on %s ",
                    t->parts[series->part].identity.name);
    text_append(&message, "%s: %s rose by %.0f in the %.0f days to %s, on %d of them",
                counter->message, metric->check, rise.recent, ceil(rise.recent_s / DAY_S - 0.25),
                trend_date(t->runs[series->samples[series->count - 1].run].time).text, rise.days);
    if (rise.early_s >= DAY_S)
        text_append(&message, "; at first it rose by %.3g a week",
                    rise.early / rise.early_s * WEEK_S);
    const char *const causes[] = {
        counter->cause, "what the node's parts share, such as a board, a switch or its cooling",
        "what most nodes share, such as their work or a change to the network"};
    const char *const actions[] = {counter->action, "look at what they share",
                                   "none for this node"};
    enum grade grade =
        trend_find(t, part,
                   (struct finding){.grade = scope == OF_MOST_NODES ? GRADE_INFO : GRADE_WARN,
                                    .check = (char *)counter->check,
                                    .bench = metric->bench,
                                    .message = message,
                                    .cause = (char *)causes[scope],
                                    .action = (char *)actions[scope],
                                    .repeat = (char *)counter->repeat});
    draw(t, series, part, grade);
}

static bool is_most(size_t some, size_t all)
{
    return some >= LEAST_SHARING && 2 * some > all;
}

static void judge_counter(struct trend_state *t, const struct trend_metric *metric,
                          struct map *told)
{
    struct tally {
        size_t parts, rising;
    } *tallies = xcalloc(t->node_count, sizeof *tallies), nodes = {0};
    bool *rising = xcalloc(metric->series_count, sizeof *rising);
    for (size_t i = 0; i < metric->series_count; i++) {
        const struct trend_series *series = &t->series[metric->series[i]];
        if (series->count < 2 || !t->parts[series->part].visit_count)
            continue;
        rising[i] = is_too_much(metric->counter, rise_of(t, series));
        struct tally *tally = &tallies[part_last_run(t, series->part)->node];
        tally->parts += !t->parts[series->part].removed;
        tally->rising += rising[i] && !t->parts[series->part].removed;
    }
    for (size_t n = 0; n < t->node_count; n++) {
        nodes.parts += tallies[n].parts > 0;
        nodes.rising += is_most(tallies[n].rising, tallies[n].parts);
    }
    for (size_t i = 0; i < metric->series_count; i++) {
        const struct trend_series *series = &t->series[metric->series[i]];
        if (!rising[i]) {
            if (series->part == t->wanted)
                draw(t, series, series->part, GRADE_INFO);
            continue;
        }
        struct tally tally = tallies[part_last_run(t, series->part)->node];
        bool own = !is_most(tally.rising, tally.parts) || t->parts[series->part].removed;
        report(t, series,
               own                                  ? OF_THE_PART
               : is_most(nodes.rising, nodes.parts) ? OF_MOST_NODES
                                                    : OF_THE_NODE,
               told);
    }
    free(rising);
    free(tallies);
}

void counters_judge(struct trend_state *t)
{
    struct map told = {0};
    for (size_t i = 0; i < t->metric_count; i++)
        if (t->metrics[i].counter)
            judge_counter(t, &t->metrics[i], &told);
    map_free(&told);
}
