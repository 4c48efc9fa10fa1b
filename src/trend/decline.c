#include "trend/decline.h"

#include <math.h>

#include "base/alloc.h"
#include "base/stats.h"

enum { POLISHES = 3, LEAST_FOR_SCATTER = 20, RATE_POINTS = 5 };

#define DEVIATIONS 5.0
#define MAD_TO_DEVIATION 1.4826

/* The shares of the threshold that the newest points must have lost, newest first. One or two bad
 * readings do not pass, and a steady decline does as soon as its newest point has. */
static const double recent_shares[DECLINE_RECENT] = {1, 0.6, 0.2};

struct numbers {
    double *items;
    size_t count;
};

static void add(struct numbers *numbers, double value)
{
    *APPEND(numbers->items, numbers->count) = value;
}

/* How many of the sorted numbers are below the value. */
static size_t rank_of(const struct numbers *sorted, double value)
{
    size_t low = 0, high = sorted->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (sorted->items[middle] < value)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static double median_without(const struct numbers *sorted, double value)
{
    size_t left = sorted->count - 1, own = rank_of(sorted, value);
    if (!left)
        return 0;
    size_t low = (left - 1) / 2, high = left / 2;
    return (sorted->items[low + (low >= own)] + sorted->items[high + (high >= own)]) / 2;
}

static double level_of(const struct decline_series *series, const double *cells)
{
    double *values = xcalloc(series->count, sizeof *values);
    for (size_t i = 0; i < series->count; i++)
        values[i] = series->points[i].value - cells[series->points[i].cell];
    double level = stats_median(values, series->count);
    free(values);
    return level;
}

/* Tukey's median polish: a value is its series' level and its cell's shift. */
void decline_share(struct decline_series *series, size_t count, double *cells, size_t cell_count)
{
    double *levels = xcalloc(count, sizeof *levels);
    struct numbers *members = xcalloc(cell_count, sizeof *members);
    for (size_t c = 0; c < cell_count; c++)
        cells[c] = 0;
    for (int round = 0; round < POLISHES; round++) {
        for (size_t c = 0; c < cell_count; c++)
            members[c].count = 0;
        for (size_t s = 0; s < count; s++) {
            levels[s] = level_of(&series[s], cells);
            for (size_t i = 0; i < series[s].count; i++)
                add(&members[series[s].points[i].cell], series[s].points[i].value - levels[s]);
        }
        for (size_t c = 0; c < cell_count; c++) {
            if (!members[c].count)
                continue;
            stats_sort(members[c].items, members[c].count);
            cells[c] = stats_percentile(members[c].items, members[c].count, 0.5);
        }
    }
    for (size_t s = 0; s < count; s++)
        for (size_t i = 0; i < series[s].count; i++) {
            struct decline_point *point = &series[s].points[i];
            point->shared = median_without(&members[point->cell], point->value - levels[s]);
        }
    for (size_t c = 0; c < cell_count; c++)
        free(members[c].items);
    free(members);
    free(levels);
}

static double deviation_of(const struct numbers *numbers)
{
    if (!numbers->items)
        return 0;
    double middle = stats_median(numbers->items, numbers->count);
    double *distances = xcalloc(numbers->count, sizeof *distances);
    for (size_t i = 0; i < numbers->count; i++)
        distances[i] = fabs(numbers->items[i] - middle);
    double deviation = MAD_TO_DEVIATION * stats_median(distances, numbers->count);
    free(distances);
    return deviation;
}

/* What is the series' own. A fall at a move is added to what is shared from there on. */
static double *own_values(struct decline_series *series)
{
    struct decline_point *points = series->points;
    double *own = xcalloc(series->count, sizeof *own);
    for (size_t i = 0; i < series->count; i++)
        own[i] = points[i].value - points[i].shared;
    for (size_t i = 1; i < series->count; i++) {
        if (points[i].place == points[i - 1].place)
            continue;
        size_t before = MIN(i, (size_t)DECLINE_RECENT);
        double fall = stats_median(own + i - before, before) -
                      stats_median(own + i, MIN(series->count - i, (size_t)DECLINE_RECENT));
        for (size_t k = i; fall > 0 && k < series->count; k++) {
            own[k] += fall;
            points[k].shared -= fall;
        }
    }
    return own;
}

static size_t early_count(size_t count)
{
    return MAX((count - DECLINE_RECENT) / 2, (size_t)DECLINE_RECENT);
}

/* The noise of all the series. Neither steps nor dips grow with a slow decline. */
struct noise {
    struct numbers steps;  /* from one point to the next */
    struct numbers dips;   /* of a point, below its neighbours */
    struct numbers losses; /* of each series */
};

/* Gives the series' own deviation. */
static double note_noise(struct noise *noise, const double *own, size_t count)
{
    struct numbers steps = {0};
    for (size_t i = 1; i < count; i++) {
        add(&steps, own[i] - own[i - 1]);
        add(&noise->steps, own[i] - own[i - 1]);
    }
    for (size_t i = 2; i + 2 < count; i++) {
        double around[] = {own[i - 2], own[i - 1], own[i + 1], own[i + 2]};
        add(&noise->dips, stats_median(around, COUNT(around)) - own[i]);
    }
    double deviation = deviation_of(&steps) / sqrt(2);
    free(steps.items);
    return deviation;
}

static double chance_of(const struct numbers *dips, double threshold)
{
    double chance = 1;
    for (size_t i = 0; i < DECLINE_RECENT; i++)
        chance *= 1 - (double)rank_of(dips, recent_shares[i] * threshold) / (double)dips->count;
    return chance;
}

/* Theil and Sen's slope. */
static double recent_rate(const struct decline_series *series, const double *own)
{
    struct numbers slopes = {0};
    for (size_t i = series->count - RATE_POINTS; i < series->count; i++)
        for (size_t k = i + 1; k < series->count; k++)
            if (series->points[k].time > series->points[i].time)
                add(&slopes, (own[i] - own[k]) / (series->points[k].time - series->points[i].time));
    double rate = slopes.count ? stats_median(slopes.items, slopes.count) : 0;
    free(slopes.items);
    return rate;
}

static bool has_declined(const struct decline_series *series, const double *own, double threshold)
{
    for (size_t i = 0; i < DECLINE_RECENT; i++)
        if (series->baseline - own[series->count - 1 - i] < recent_shares[i] * threshold)
            return false;
    /* That its peers got better is no fault of this one. */
    struct numbers early = {0};
    for (size_t i = 0; i < early_count(series->count); i++)
        add(&early, series->points[i].value);
    double fall = stats_median(early.items, early.count) - series->points[series->count - 1].value;
    free(early.items);
    return fall > series->loss / 4 || fall > threshold;
}

void decline_judge(struct decline_series *series, size_t count, double floor, double chance)
{
    struct noise noise = {0};
    double **own = xcalloc(count, sizeof *own), *deviations = xcalloc(count, sizeof *deviations);
    for (size_t s = 0; s < count; s++) {
        series[s].declined = false;
        if (series[s].count < DECLINE_LEAST_POINTS)
            continue;
        own[s] = own_values(&series[s]);
        deviations[s] = note_noise(&noise, own[s], series[s].count);
        series[s].baseline = stats_median(own[s], early_count(series[s].count));
        series[s].loss = series[s].baseline - own[s][series[s].count - 1];
        series[s].rate = recent_rate(&series[s], own[s]);
        add(&noise.losses, series[s].loss);
    }
    double least = fmax(floor, 1e-4), common = 0;
    if (noise.steps.count) {
        /* Few steps may have been small by luck. */
        common = deviation_of(&noise.steps) / sqrt(2) * (1 + 10.0 / (double)noise.steps.count);
        if (noise.losses.count >= LEAST_FOR_SCATTER)
            least = fmax(least, DEVIATIONS * deviation_of(&noise.losses));
        stats_sort(noise.dips.items, noise.dips.count);
        while (chance_of(&noise.dips, least) > chance)
            least *= 1.05;
    }
    for (size_t s = 0; s < count; s++) {
        if (!own[s])
            continue;
        /* The baseline has an error too. A series counts as noisier only if it clearly is. */
        double doubt = sqrt(1 + M_PI / 2 / (double)early_count(series[s].count));
        double threshold = DEVIATIONS * doubt * fmax(common, deviations[s] / 1.5);
        series[s].declined = has_declined(&series[s], own[s], fmax(least, threshold));
        free(own[s]);
    }
    void *arrays[] = {own, deviations, noise.steps.items, noise.dips.items, noise.losses.items};
    for (size_t i = 0; i < COUNT(arrays); i++)
        free(arrays[i]);
}
