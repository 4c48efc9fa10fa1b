#include "unit.h"

#include "base/alloc.h"
#include "engine/pipes/compare.h"
#include "engine/pipes/rates.h"

enum { TRIALS = 200, LATER_STEPS = 4000 };

static struct pipes_factors factors;

/* The share of single flips of `bit` that still show after LATER_STEPS more steps. */
static double fp32_survival(unsigned bit)
{
    int survived = 0;
    for (unsigned trial = 0; trial < TRIALS; trial++) {
        struct fp32_chains good;
        pipes_fp32_start(&good, 7, trial);
        for (unsigned i = 0; i <= trial; i++)
            pipes_fp32_step(&good, &factors);
        struct fp32_chains bad = good;
        uint32_t bits;
        memcpy(&bits, &bad.x[trial % PIPES_CHAINS], sizeof bits);
        bad.x[trial % PIPES_CHAINS] = pipes_float(bits ^ 1u << bit);
        for (int i = 0; i < LATER_STEPS; i++) {
            pipes_fp32_step(&good, &factors);
            pipes_fp32_step(&bad, &factors);
        }
        survived += pipes_fp32_end(&good) != pipes_fp32_end(&bad);
    }
    return (double)survived / TRIALS;
}

static void a_wrong_float_bit_reaches_the_result(void **state)
{
    (void)state;
    const unsigned high[] = {10, 22, 30, 31};
    for (size_t i = 0; i < COUNT(high); i++)
        assert_true(fp32_survival(high[i]) >= 0.99);
    /* The last bit is as small as the rounding of each step, which can absorb it. */
    assert_true(fp32_survival(0) >= 0.25);
}

static void floats_neither_grow_nor_settle(void **state)
{
    (void)state;
    for (unsigned thread = 0; thread < 4; thread++) {
        struct fp32_chains singles;
        struct fp64_chains doubles;
        pipes_fp32_start(&singles, 1, thread);
        pipes_fp64_start(&doubles, 1, thread);
        for (int i = 0; i < 150000; i++) { /* longer than a default launch on a GPU */
            pipes_fp32_step(&singles, &factors);
            pipes_fp64_step(&doubles, &factors);
        }
        for (int i = 0; i < PIPES_CHAINS; i++) {
            assert_near(hypotf(singles.x[i], singles.y[i]), 1.7, 1.3);
            assert_near(hypot(doubles.x[i], doubles.y[i]), 1.7, 1.3);
        }
    }
}

static void every_wrong_integer_bit_reaches_the_result(void **state)
{
    (void)state;
    for (unsigned flip = 0; flip < 32 * PIPES_CHAINS; flip++) {
        struct int32_chains good;
        pipes_int32_start(&good, 3, flip);
        struct int32_chains bad = good;
        bad.y[flip / 32] ^= 1u << flip % 32;
        for (int i = 0; i < 500; i++) {
            pipes_int32_step(&good, &factors);
            pipes_int32_step(&bad, &factors);
        }
        assert_int_not_equal(pipes_int32_end(&good), pipes_int32_end(&bad));
    }
}

static void a_stuck_sign_does_not_cancel(void **state)
{
    (void)state;
    uint32_t good = 0, bad = 0;
    for (unsigned i = 0; i < 128; i++) {
        uint32_t bits = (uint32_t)random_word(5, i);
        good = pipes_fold(good, bits);
        bad = pipes_fold(bad, bits ^ 1u << 31);
        assert_int_not_equal(good, bad);
    }
}

static double decode(uint64_t bits, int exponent_bits, int mantissa_bits)
{
    int exponent = (int)(bits >> mantissa_bits) & ((1 << exponent_bits) - 1);
    double fraction = ldexp((double)(bits & (((uint64_t)1 << mantissa_bits) - 1)), -mantissa_bits);
    double size = bits ? ldexp(1 + fraction, exponent - (1 << (exponent_bits - 1)) + 1) : 0;
    return bits >> (exponent_bits + mantissa_bits) & 1 ? -size : size;
}

static const struct {
    enum pipe_kind kind;
    int exponent_bits, mantissa_bits;
} formats[] = {{PIPE_FP64_TENSOR, 11, 52},
               {PIPE_TF32, 8, 23},
               {PIPE_FP16, 5, 10},
               {PIPE_BF16, 8, 7},
               {PIPE_FP8, 4, 3}};

static void integers_are_encoded_exactly(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT(formats); i++) {
        for (uint64_t byte = 0; byte < 256; byte++) {
            int value = pipes_integer(formats[i].kind, byte, 0);
            uint64_t bits = pipes_encode(formats[i].kind, value);
            assert_near(decode(bits, formats[i].exponent_bits, formats[i].mantissa_bits), value, 0);
        }
    }
}

static void random_rows_hold_what_they_should(void **state)
{
    (void)state;
    const struct pipes_args args = {.seed = 1};
    for (size_t i = 0; i < COUNT(formats); i++) {
        const enum pipe_kind kind = formats[i].kind;
        const struct pipes_fields f = pipes_fields_of(kind);
        const unsigned width = 8 * pipes_element_bytes(kind), words = PIPES_ROW_BYTES / 8;
        const uint64_t element = UINT64_MAX >> (64 - width);
        unsigned rows[PIPES_ROW_ORDINARY + 1] = {0}, negative = 0, count = 0;
        for (unsigned row = 0; row < PIPES_ROWS + PIPES_WGMMA_COLUMNS; row++) {
            enum pipes_row holds = pipes_row_of(args.seed, row);
            unsigned infinities = 0;
            rows[holds]++;
            for (unsigned index = 0; index < words; index++) {
                uint64_t packed = pipes_operand(kind, &args, row, index);
                if (holds == PIPES_ROW_SUBNORMAL)
                    assert_int_equal(packed & f.exponent, 0);
                if (holds == PIPES_ROW_CANCELLING)
                    assert_int_equal(packed ^ pipes_operand(kind, &args, row, index ^ words / 2),
                                     row < PIPES_ROWS ? 0 : f.sign);
                for (unsigned at = 0; at < 64; at += width, count++) {
                    uint64_t bits = packed >> at & element;
                    infinities += (bits & f.exponent) == (element & f.exponent);
                    negative += (bits & f.sign) != 0;
                    if (holds >= PIPES_ROW_SPARSE) {
                        double size =
                            fabs(decode(bits, formats[i].exponent_bits, formats[i].mantissa_bits));
                        assert_true(size >= 0.125 && size < 2);
                    }
                }
            }
            assert_int_equal(infinities, holds == PIPES_ROW_INFINITY);
        }
        for (size_t holds = 0; holds < COUNT(rows); holds++)
            assert_true(rows[holds] > (holds == PIPES_ROW_ORDINARY ? 300 : 0));
        assert_near((double)negative / count, 0.5, 0.05);
    }
}

static struct pipes_report *agreeing_reports(size_t count)
{
    struct pipes_report *reports = xcalloc(count, sizeof *reports);
    for (size_t i = 0; i < count; i++) {
        reports[i].unit = (uint32_t)(3 * (count - i)); /* neither dense nor in order */
        for (unsigned thread = 0; thread < PIPES_THREADS; thread++)
            reports[i].words[thread] = (uint32_t)random_word(1, thread);
    }
    return reports;
}

static void any_minority_is_outvoted_and_located(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 100; seed++) {
        size_t count = 3 + random_word(seed, 0) % 30;
        size_t wrong = 1 + random_word(seed, 1) % ((count - 1) / 2);
        size_t first = random_word(seed, 2) % (count - wrong + 1);
        unsigned thread = random_word(seed, 3) % PIPES_THREADS;
        struct pipes_report *reports = agreeing_reports(count);
        pipes_sort(reports, count);
        for (size_t i = first; i < first + wrong; i++)
            reports[i].words[thread] ^= 1u << seed % 32;

        uint32_t expected[PIPES_THREADS];
        assert_true(pipes_majority(reports, count, expected));
        struct pipes_difference found = pipes_compare(reports, count, expected);
        assert_int_equal(found.reports, wrong);
        assert_int_equal(found.words, wrong);
        assert_int_equal(reports[found.report].unit, 3 * (first + 1));
        assert_int_equal(found.thread, thread);
        free(reports);
    }
}

static void a_tie_blames_nobody(void **state)
{
    (void)state;
    struct pipes_report *reports = agreeing_reports(4);
    reports[0].words[9] = reports[3].words[9] = 0;
    uint32_t expected[PIPES_THREADS];
    assert_false(pipes_majority(reports, 4, expected));
    free(reports);
}

static void a_unit_that_ran_twice_leaves_one_missing(void **state)
{
    (void)state;
    struct pipes_report *reports = agreeing_reports(6);
    reports[5].unit = reports[1].unit;
    pipes_sort(reports, 6);
    assert_int_equal(pipes_distinct_units(reports, 6), 5);
    free(reports);
}

static void limits_come_from_the_architecture_and_the_model(void **state)
{
    (void)state;
    struct err e = {0};
    const struct gpu_model *model = catalog_gpu_named("h100-sxm", &e);
    struct device_info hopper = {.arch = "sm_90", .is_gpu = true};
    struct device_info later = {.arch = "sm_900", .is_gpu = true};
    assert_near(pipes_limit(&hopper, model, PIPE_BF16), 4096, 0);
    assert_near(pipes_limit(&hopper, model, PIPE_FP64_TENSOR), 256, 0);
    assert_near(pipes_limit(&hopper, NULL, PIPE_FP64), 128, 0);
    assert_near(pipes_limit(&hopper, NULL, PIPE_BF16), 0, 0);
    assert_near(pipes_limit(&later, NULL, PIPE_FP32), 0, 0);

    /* Two groups of warps, four instructions each, of 64 x 256 x 16 multiply-adds. */
    assert_near(pipes_round_work(&hopper, PIPE_BF16, PIPES_WGMMA), 2 * 4 * 64 * 256 * 16 * 2, 0);
    assert_int_equal(pipes_rounds(&hopper, model, PIPE_BF16, PIPES_WGMMA, 4e-3), 7813);
    assert_int_equal(pipes_rounds(&later, NULL, PIPE_FP64, PIPES_PLAIN, 1e-6), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wrong_float_bit_reaches_the_result),
        cmocka_unit_test(floats_neither_grow_nor_settle),
        cmocka_unit_test(every_wrong_integer_bit_reaches_the_result),
        cmocka_unit_test(a_stuck_sign_does_not_cancel),
        cmocka_unit_test(integers_are_encoded_exactly),
        cmocka_unit_test(random_rows_hold_what_they_should),
        cmocka_unit_test(any_minority_is_outvoted_and_located),
        cmocka_unit_test(a_tie_blames_nobody),
        cmocka_unit_test(a_unit_that_ran_twice_leaves_one_missing),
        cmocka_unit_test(limits_come_from_the_architecture_and_the_model),
    };
    factors = pipes_choose_factors(1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
