#include <math.h>

#include "engine/pipes/rates.h"
#include "unit.h"

/* An RTX 4080 SUPER states 2550 MHz to CUDA, and runs at 2805. */
static const struct device_info card = {.is_gpu = true, .clock_hz = 2550e6};

static long clock_mhz(const struct gpu_model *model, double top_mhz, double counted_mhz)
{
    return lround(pipes_clock_hz(&card, model, top_mhz * 1e6, counted_mhz * 1e6) / 1e6);
}

static void a_boosted_clock_is_believed_up_to_the_top_one(void **state)
{
    (void)state;
    const struct gpu_model desktop = {.rated = true};
    assert_int_equal(clock_mhz(NULL, 3100, 2805), 2805);
    assert_int_equal(clock_mhz(&desktop, 3100, 2805), 2805);
    assert_int_equal(clock_mhz(&desktop, NAN, 2805), 2805);
    assert_int_equal(clock_mhz(&desktop, 3100, 4000), 3193);
    assert_int_equal(clock_mhz(&desktop, 3100, 900), 2550);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_boosted_clock_is_believed_up_to_the_top_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
