#include "unit.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "base/alloc.h"
#include "device/kernels/pipes.h"
#include "engine/pipes/compare.h"
#include "kernels/pipes_block.h"
#include "kernels/pipes_instructions.h"

static const unsigned formats[] = {PIPES_FP16_EXPONENT, PIPES_BF16_EXPONENT};

static void narrow_formats_have_their_published_values(void **state)
{
    (void)state;
    assert_true(pipes_widen16(0x3c00, PIPES_FP16_EXPONENT) == 1);
    assert_true(pipes_widen16(0xfbff, PIPES_FP16_EXPONENT) == -65504);
    assert_true(pipes_widen16(0x0001, PIPES_FP16_EXPONENT) == 0x1p-24);
    for (uint32_t code = 0; code <= 0x7f80; code++)
        assert_true(pipes_widen16(code, PIPES_BF16_EXPONENT) == pipes_float(code << 16));
    assert_int_equal(pipes_narrow16(65519.99, PIPES_FP16_EXPONENT), 0x7bff);
    assert_int_equal(pipes_narrow16(65520, PIPES_FP16_EXPONENT), 0x7c00);
    assert_int_equal(pipes_pack8(1, -448), 0xdf3cfe38);
    assert_int_equal(pipes_pack8(INFINITY, 0x1p-9f), 0x187b017e);
}

static void every_midpoint_rounds_to_even(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT(formats); i++) {
        for (uint32_t code = 0; code + 1 < pipes_infinity16(formats[i]); code++) {
            double value = pipes_widen16(code, formats[i]);
            double middle = (value + pipes_widen16(code + 1, formats[i])) / 2;
            assert_int_equal(pipes_narrow16(-value, formats[i]), 0x8000 | code);
            assert_int_equal(pipes_narrow16(middle, formats[i]), code + code % 2);
            assert_int_equal(pipes_narrow16(nextafter(middle, 0), formats[i]), code);
            assert_int_equal(pipes_narrow16(nextafter(middle, INFINITY), formats[i]), code + 1);
        }
    }
}

/* 1.5 x (1 + 2^-7) lies midway between two numbers, and the addend is too small for a double. */
static void a_tiny_addend_breaks_a_tie(void **state)
{
    (void)state;
    assert_int_equal(pipes_fma16(0x3fc0, 0x3f81, 0x0000, PIPES_BF16_EXPONENT), 0x3fc2);
    assert_int_equal(pipes_fma16(0x3fc0, 0x3f81, 0x8001, PIPES_BF16_EXPONENT), 0x3fc1);
    assert_int_equal(pipes_fma16(0xbfc0, 0x3f81, 0x0001, PIPES_BF16_EXPONENT), 0xbfc1);
    assert_int_equal(pipes_fma16(0x3fc0, 0x3f83, 0x0001, PIPES_BF16_EXPONENT), 0x3fc5);
    assert_int_equal(pipes_fma_pair(0x7c003c00, 0x00004000, 0, PIPES_FP16_EXPONENT), 0xffff4000);
}

enum { ZERO, SUBNORMAL, NORMAL, INFINITE, CLASSES };

static int class_of(double value, double least_normal)
{
    assert_false(isnan(value));
    return value == 0                   ? ZERO
           : fabs(value) < least_normal ? SUBNORMAL
           : isinf(value)               ? INFINITE
                                        : NORMAL;
}

/* The launch that the host repeats has at least this many operands. */
static void operands_hold_every_extreme_and_no_nan(void **state)
{
    (void)state;
    unsigned seen[4][CLASSES] = {{0}}, sparse = 0, dense = 0, count = 0;
    for (unsigned thread = 0; thread < PIPES_THREADS; thread++) {
        struct pipes_thread t = pipes_thread_start(1, thread);
        for (unsigned i = 0; i < 3 * PIPES_EXACT_ROUNDS; i++, count++) {
            seen[0][class_of(pipes_draw_double(&t), 0x1p-1022)]++;
            seen[1][class_of(pipes_draw_float(&t), 0x1p-126)]++;
            for (size_t f = 0; f < COUNT(formats); f++) {
                uint32_t code = pipes_draw_pair(&t, formats[f]) >> i % 2 * 16;
                seen[2 + f][class_of(pipes_widen16(code, formats[f]), f ? 0x1p-126 : 0x1p-14)]++;
            }
            uint32_t ones = pipes_count_bits(pipes_draw_word(&t));
            sparse += ones <= 4;
            dense += ones >= 28;
        }
    }
    for (size_t f = 0; f < COUNT(seen); f++) {
        for (int class = 0; class < CLASSES; class ++)
            assert_true(seen[f][class] >= 10);
        assert_true(seen[f][NORMAL] > count / 2 && seen[f][INFINITE] < count / 10);
    }
    assert_true(sparse > count / 20 && dense > count / 20);
}

static void a_top_bit_that_is_wrong_in_every_round_does_not_cancel(void **state)
{
    (void)state;
    const struct pipes_factors factors = pipes_choose_factors(1);
    for (unsigned chain = 0; chain < PIPES_CHAINS; chain++) {
        struct int32_chains good, bad;
        pipes_int32_start(&good, 1, 0);
        bad = good;
        uint32_t good_word = chain, bad_word = chain;
        for (int round = 0; round < 64; round++) {
            bad.y[chain] ^= 1u << 31;
            for (int i = 0; i < PIPES_STEPS; i++) {
                pipes_int32_step(&good, &factors);
                pipes_int32_step(&bad, &factors);
            }
            good_word = pipes_shared_step(good_word);
            bad_word = pipes_shared_step(bad_word) ^ 1u << 31;
            assert_int_not_equal(pipes_int32_end(&good), pipes_int32_end(&bad));
            assert_int_not_equal(good_word, bad_word);
        }
    }
}

static void a_library_that_flushes_subnormals_does_not_change_the_hosts_result(void **state)
{
    (void)state;
#if defined(__x86_64__)
    const unsigned flush = 0x8040, before = _mm_getcsr();
    const struct pipes_args args = {.kind = PIPE_FP32_EXTREMES, .seed = 1, .rounds = 100};
    uint32_t plain, flushed;
    pipes_compute(&args, PIPES_PLAIN, 1, &plain);
    _mm_setcsr(before | flush);
    pipes_compute(&args, PIPES_PLAIN, 1, &flushed);
    unsigned after = _mm_getcsr();
    _mm_setcsr(before);
    assert_int_equal(plain, flushed);
    assert_int_equal(after & flush, flush);
#else
    skip();
#endif
}

/* Of three clusters, SM 2's own work is wrong and reaches SM 3, and SM 4 receives wrongly. */
static void a_wrong_sm_does_not_get_its_partner_blamed(void **state)
{
    (void)state;
    static const uint32_t expected[PIPES_THREADS];
    static struct pipes_report reports[6];
    for (unsigned i = 0; i < COUNT(reports); i++)
        reports[i] = (struct pipes_report){.unit = i, .partner = (uint16_t)(i ^ 1)};
    reports[2].words[7] = 1;
    reports[3].words[PIPES_CLUSTER_THREADS + 7] = reports[4].words[PIPES_CLUSTER_THREADS] = 1;

    pipes_excuse_partners(PIPE_BULK, reports, COUNT(reports), expected);
    assert_int_equal(pipes_compare(reports, COUNT(reports), expected).reports, 3);
    pipes_excuse_partners(PIPE_CLUSTER, reports, COUNT(reports), expected);
    for (unsigned i = 0; i < COUNT(reports); i++)
        assert_int_equal(pipes_compare(&reports[i], 1, expected).reports, i == 2 || i == 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(narrow_formats_have_their_published_values),
        cmocka_unit_test(every_midpoint_rounds_to_even),
        cmocka_unit_test(a_tiny_addend_breaks_a_tie),
        cmocka_unit_test(operands_hold_every_extreme_and_no_nan),
        cmocka_unit_test(a_top_bit_that_is_wrong_in_every_round_does_not_cancel),
        cmocka_unit_test(a_library_that_flushes_subnormals_does_not_change_the_hosts_result),
        cmocka_unit_test(a_wrong_sm_does_not_get_its_partner_blamed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
