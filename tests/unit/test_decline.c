/* Made-up years of weekly runs, with the noise of real cards: memory bandwidth repeats to 0.2%, and
 * sustained products to 1%, with a season that some cards feel more than others. */
#include <math.h>

#include "base/alloc.h"
#include "trend/decline.h"
#include "unit.h"

enum { NODES = 100, GPUS = 8, CARDS = NODES * GPUS, WEEKS = 52, BAD = 13 };

/* What `assay history` allows each series of a fleet whose runs have 40 speeds a card. */
#define CHANCE (0.02 / (40 * CARDS))

struct year {
    int cards, weeks;
    double noise, season;
    double dips; /* the share of readings that are up to 10 deviations low */
    int onset;   /* the week after which card BAD loses 0.5% a week; 0 for never */
    unsigned short seed[3];
};

static double normal(struct year *year)
{
    return sqrt(-2 * log(1 - erand48(year->seed))) * cos(2 * M_PI * erand48(year->seed));
}

/* Gives how many healthy cards were flagged. */
static int run_year(struct year year, bool *caught)
{
    static struct decline_point points[CARDS][WEEKS];
    static struct decline_series series[CARDS];
    static double cells[NODES * WEEKS];
    for (int card = 0; card < year.cards; card++) {
        double level = 8 + 2 * year.noise * normal(&year), feels = 1 + 0.2 * normal(&year);
        for (int week = 0; week < year.weeks; week++) {
            double value = level + year.noise * normal(&year) -
                           feels * year.season * sin(M_PI * week / WEEKS) -
                           0.03 * (week > 10 + card / GPUS % 8); /* a driver, node after node */
            if (erand48(year.seed) < year.dips)
                value -= 10 * year.noise * erand48(year.seed);
            if (card == BAD && year.onset && week > year.onset)
                value -= 0.005 * (week - year.onset);
            points[card][week] = (struct decline_point){
                .time = week, .value = value, .cell = (uint32_t)(card / GPUS * WEEKS + week)};
        }
        series[card] = (struct decline_series){.points = points[card], .count = (size_t)year.weeks};
    }
    decline_share(series, (size_t)year.cards, cells, COUNT(cells));
    decline_judge(series, (size_t)year.cards, 0.01, CHANCE);
    int flagged = 0;
    for (int card = 0; card < year.cards; card++)
        flagged += series[card].declined && !(card == BAD && year.onset);
    *caught = series[BAD].declined;
    return flagged;
}

static int seeds(int usual)
{
    return getenv("SEEDS") ? (int)strtol(getenv("SEEDS"), NULL, 10) : usual;
}

static void healthy_fleets_are_left_alone(void **state)
{
    (void)state;
    int flagged = 0, count = seeds(24);
    bool caught;
    for (int seed = 0; seed < count; seed++) {
        struct year year = {.cards = CARDS,
                            .weeks = (int[]){6, 9, 26, WEEKS}[seed % 4],
                            .noise = seed / 4 % 2 ? 0.01 : 0.002,
                            .season = seed / 4 % 2 ? 0.04 : 0,
                            .dips = seed / 8 % 3 * 0.01,
                            .seed = {1, (unsigned short)seed, 7}};
        flagged += run_year(year, &caught);
    }
    print_message("%d healthy cards flagged in %d fleets\n", flagged, count);
    assert_true(flagged <= count / 40);
}

static void one_healthy_node_is_left_alone(void **state)
{
    (void)state;
    int flagged = 0;
    bool caught;
    for (int seed = 0; seed < 400; seed++)
        flagged += run_year((struct year){.cards = (int[]){2, 3, 4, GPUS}[seed % 4],
                                          .weeks = 6 + seed % 11,
                                          .noise = 0.01,
                                          .seed = {2, (unsigned short)seed, 7}},
                            &caught);
    assert_int_equal(flagged, 0);
}

/* Its limit lies ten weeks away. */
static void half_a_percent_a_week_is_caught_early(void **state)
{
    (void)state;
    int count = seeds(20);
    static const struct {
        int weeks, least_percent;
        double dips;
    } cases[] = {{3, 40, 0}, {4, 90, 0}, {5, 100, 0}, {5, 90, 0.01}, {6, 100, 0.01}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        int found = 0;
        for (int seed = 0; seed < count; seed++) {
            bool caught;
            run_year((struct year){.cards = 10 * GPUS,
                                   .weeks = WEEKS,
                                   .noise = 0.002,
                                   .dips = cases[i].dips,
                                   .onset = WEEKS - 1 - cases[i].weeks,
                                   .seed = {3, (unsigned short)seed, 7}},
                     &caught);
            found += caught;
        }
        print_message("with %g%% of dips, caught after %d weeks in %d of %d\n", 100 * cases[i].dips,
                      cases[i].weeks, found, count);
        assert_true(found >= count * cases[i].least_percent / 100);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(healthy_fleets_are_left_alone),
        cmocka_unit_test(one_healthy_node_is_left_alone),
        cmocka_unit_test(half_a_percent_a_week_is_caught_early),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
