#include "unit/unit.h"

#include "base/stats.h"
#include "base/units.h"

static void sizes_are_binary(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        uint64_t bytes;
    } good[] = {{"4096", 4096}, {"64k", 65536}, {"1.5G", 3 * GIB / 2}, {"256 MiB", 256 * MIB}};
    uint64_t bytes;
    for (size_t i = 0; i < sizeof(good) / sizeof(good[0]); i++) {
        assert_true(parse_bytes(good[i].text, &bytes));
        assert_int_equal(bytes, good[i].bytes);
    }
    static const char *const bad[] = {"",    "G",   "-1",   "1X",  "0x10",
                                      "nan", "inf", "1e30", "1.5", " 1"};
    for (size_t i = 0; i < sizeof(bad) / sizeof(bad[0]); i++)
        assert_false(parse_bytes(bad[i], &bytes));
}

static void times_and_shares_take_their_units(void **state)
{
    (void)state;
    double value;
    assert_true(parse_seconds("10m", &value) && value == 600);
    assert_true(parse_seconds("40ms", &value) && fabs(value - 0.04) < 1e-15);
    assert_false(parse_seconds("-1", &value));
    assert_true(parse_percent("2%", &value) && value == 0.02);
    assert_false(parse_percent("2", &value));
    assert_false(parse_number("1,5", &value));
    int64_t whole;
    assert_false(parse_integer("99999999999999999999", &whole));
}

static void quantities_print_as_people_read_them(void **state)
{
    (void)state;
    assert_string_equal(format_bytes(256 * MIB).text, "256 MiB");
    assert_string_equal(format_seconds(0.04).text, "40 ms");
    assert_string_equal(format_seconds(0.99999).text, "1 s");
    assert_string_equal(format_seconds(600).text, "10 min");
    assert_string_equal(format_figure(3192.54).text, "3193");
    assert_string_equal(format_figure(52.3105).text, "52.31");
    assert_string_equal(format_figure(16).text, "16");
}

static void an_outlier_moves_neither_median_nor_spread(void **state)
{
    (void)state;
    struct stats stats = stats_summarise((double[]){101, 1e9, 99, 100, 98}, 5);
    assert_near(stats.median, 100, 0);
    assert_near(stats.spread, 0.014826, 1e-9);
    assert_near(stats.max, 1e9, 0);
    assert_near(stats_percentile((double[]){1, 2, 4}, 3, 0.75), 3, 0);
    assert_true(isnan(stats_median(NULL, 0)));
}

static void the_midmean_follows_two_groups_smoothly(void **state)
{
    (void)state;
    struct midmean one = stats_midmean((double[]){1e9, 4, 1, 3, 5, 6, 0, 7}, 8);
    assert_near(one.value, 4.5, 0);
    assert_near(one.error, sqrt(14.0 / 12), 1e-12);
    for (int slow = 25; slow <= 75; slow++) {
        double readings[100];
        for (int i = 0; i < 100; i++)
            readings[i] = i < slow ? 62 : 57;
        struct midmean both = stats_midmean(readings, 100);
        assert_near(both.value, 57 + (slow - 25) / 10.0, 1e-9);
        assert_true(slow == 25 || slow == 75 || both.error > 0.4);
    }
    assert_true(isnan(stats_midmean(NULL, 0).value));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_binary),
        cmocka_unit_test(times_and_shares_take_their_units),
        cmocka_unit_test(quantities_print_as_people_read_them),
        cmocka_unit_test(an_outlier_moves_neither_median_nor_spread),
        cmocka_unit_test(the_midmean_follows_two_groups_smoothly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
