/* data/gpus.yaml against real cards' readings, and the peaks that their maker publishes. */
#include "unit.h"

#include "base/alloc.h"
#include "engine/gemm/timing.h"
#include "engine/pipes/rates.h"

static const struct gpu_model *model_of(const char *pci_id)
{
    struct err e = {0};
    const struct gpu_model *model = catalog_gpu(pci_id, &e);
    assert_string_equal(e.text, "");
    assert_non_null(model);
    return model;
}

static void real_cards_have_the_clock_and_memory_of_their_entries(void **state)
{
    (void)state;
    static const struct {
        const char *pci_id;
        double mhz, mib;
    } cards[] = {
        {"10de:20b0", 1410, 40960},  {"10de:26b9", 2520, 46068},  {"10de:2237", 1710, 23028},
        {"10de:2330", 1980, 81559},  {"10de:2335", 1980, 143771}, {"10de:2901", 1965, 183359},
        {"10de:2941", 2062, 189471}, {"10de:3182", 2032, 275040}, {"10de:2bb5", 2430, 97887},
        {"1002:75a3", 2400, 294896},
    };
    for (size_t i = 0; i < COUNT(cards); i++) {
        const struct gpu_model *model = model_of(cards[i].pci_id);
        assert_true(model->clock_mhz == cards[i].mhz);
        assert_in_range(100 * cards[i].mib / 1024 / model->memory_gib, 93, 100);
    }
}

/* A data sheet's tensor peak is at a clock up to a tenth under the top one. */
static void the_rates_give_the_published_peaks(void **state)
{
    (void)state;
    static const struct {
        const char *pci_id;
        double fp32, bf16;
    } sheets[] = {
        {"10de:20f3", 19.5, 312},   {"10de:20b7", 10.3, 165},    {"10de:2235", 37.4, 149.7},
        {"10de:2236", 31.2, 125},   {"10de:2237", 35, 70},       {"10de:27b8", 30.3, 121},
        {"10de:26b5", 90.5, 181},   {"10de:26ba", 59.8, 119.5},  {"10de:2322", 51, 756},
        {"10de:2324", 67, 989},     {"10de:2329", 40, 148},      {"10de:3182", 75, 2250},
        {"10de:31c2", 80, 2500},    {"10de:2bb5", 120, 480},     {"10de:2204", 35.6, 71},
        {"10de:2684", 82.6, 165},   {"10de:2b85", 104.8, 209.5}, {"10de:2230", 38.7, 155},
        {"1002:740f", 45.3, 181},   {"1002:74a0", 122.6, 980.6}, {"1002:74b9", 163.4, 1307},
        {"1002:75a0", 144.2, 2307}, {"1002:75b3", 157.3, 2517},
    };
    for (size_t i = 0; i < COUNT(sheets); i++) {
        const struct gpu_model *model = model_of(sheets[i].pci_id);
        double percent = 100 * model->units * model->clock_mhz / 1e6;
        assert_in_range(percent * model->per_clock[DTYPE_FP32] / sheets[i].fp32, 97, 110);
        assert_in_range(percent * model->per_clock[DTYPE_BF16] / sheets[i].bf16, 97, 110);
    }
}

static void a_rate_that_is_cut_or_only_rated_is_no_physical_limit(void **state)
{
    (void)state;
    struct device_info hopper = {.is_gpu = true, .arch = "sm_90", .units = 100, .clock_hz = 1e9};
    const struct gpu_model *h100 = model_of("10de:2330"), *h800 = model_of("10de:2324");
    assert_true(pipes_limit(&hopper, h100, PIPE_FP64) == 128);
    assert_true(pipes_limit(&hopper, h800, PIPE_FP64) == 0);
    assert_true(pipes_limit(&hopper, h800, PIPE_FP64_TENSOR) == 0);
    assert_true(gemm_peak(&hopper, h800, DTYPE_BF16) == 409.6);
    assert_true(gemm_peak(&hopper, model_of("10de:2329"), DTYPE_BF16) == 0);
    assert_true(pipes_limit(&hopper, model_of("10de:2329"), PIPE_BF16) == 0);
    assert_true(model_of("10de:2684")->rated && model_of("10de:2684")->ecc_optional);
    assert_true(model_of("10de:2bb4")->rated && !model_of("10de:2bb5")->rated);
}

static void a_slow_type_gets_a_smaller_shape_that_still_has_a_floor(void **state)
{
    (void)state;
    static const struct {
        const char *pci_id;
        int units;
        enum dtype dtype;
        enum gemm_mode mode;
        struct gemm_shape shape;
    } cases[] = {
        {"10de:2330", 132, DTYPE_FP64, GEMM_BURST, {2816, 3072, 8192}},
        {"10de:2335", 132, DTYPE_FP64, GEMM_SUSTAINED, {2816, 6144, 16384}},
        {"10de:2335", 132, DTYPE_FP32, GEMM_SUSTAINED, {8192, 8192, 8192}},
        {"10de:20b2", 108, DTYPE_FP64, GEMM_BURST, {8192, 8192, 8192}},
        {"10de:2324", 132, DTYPE_FP64, GEMM_SUSTAINED, {2816, 3072, 2048}},
        {"10de:27b8", 58, DTYPE_FP64, GEMM_BURST, {2048, 2048, 2048}},
        {"10de:27b8", 58, DTYPE_BF16, GEMM_BURST, {8192, 8192, 8192}},
        {"10de:3182", 148, DTYPE_FP64, GEMM_BURST, {4096, 4096, 2048}},
        {"10de:3182", 148, DTYPE_INT8, GEMM_BURST, {8192, 8192, 8192}},
        {"10de:3fff", 100, DTYPE_FP64, GEMM_BURST, {4096, 2048, 2048}},
        {"10de:3fff", 100, DTYPE_BF16, GEMM_BURST, {8192, 8192, 8192}},
        {"10de:3fff", 4, DTYPE_BF16, GEMM_BURST, {4096, 4096, 4096}},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct device_info info = {.is_gpu = true, .units = cases[i].units, .clock_hz = 2e9};
        const struct gpu_model *model = catalog_gpu(cases[i].pci_id, &(struct err){0});
        struct gemm_shape shape = gemm_fixed_shape(&info, model, cases[i].dtype, cases[i].mode);
        assert_memory_equal(&shape, &cases[i].shape, sizeof shape);
        assert_true(gemm_shape_is_large(shape, cases[i].dtype == DTYPE_FP64));
    }
}

static void blackwell_chips_differ_in_fp64_and_in_what_pipes_leaves_out(void **state)
{
    (void)state;
    struct device_info b200 = {.is_gpu = true, .arch = "sm_100"};
    struct device_info b300 = {.is_gpu = true, .arch = "sm_103"};
    struct device_info rtx = {.is_gpu = true, .arch = "sm_120"};
    assert_true(pipes_limit(&b200, model_of("10de:2901"), PIPE_FP64) == 128);
    assert_true(pipes_limit(&b300, model_of("10de:3182"), PIPE_FP64) == 4);
    assert_true(pipes_limit(&b300, model_of("10de:3182"), PIPE_INT8) == 0);
    assert_true(pipes_limit(&rtx, NULL, PIPE_FP64) == 4 &&
                pipes_limit(&rtx, NULL, PIPE_FP32) == 256);
    assert_true(pipes_untested(&b200, PIPE_BF16) && pipes_untested(&b300, PIPE_FP8));
    assert_true(!pipes_untested(&b200, PIPE_FP64_TENSOR) && !pipes_untested(&rtx, PIPE_BF16));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(real_cards_have_the_clock_and_memory_of_their_entries),
        cmocka_unit_test(the_rates_give_the_published_peaks),
        cmocka_unit_test(a_rate_that_is_cut_or_only_rated_is_no_physical_limit),
        cmocka_unit_test(blackwell_chips_differ_in_fp64_and_in_what_pipes_leaves_out),
        cmocka_unit_test(a_slow_type_gets_a_smaller_shape_that_still_has_a_floor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
