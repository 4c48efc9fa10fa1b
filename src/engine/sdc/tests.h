/* The tests that a search for silent corruption rotates through. Each is a fixed amount of work
 * that follows from the device's model and a seed, so that devices of one model must agree. */
#pragma once

#include "engine/burn/products.h"
#include "engine/burn/tiles.h"
#include "engine/pipes/run.h"

/* How much longer than a launch of a pipe a heavy test lasts. */
#define SDC_HEAVY_LENGTHS 24

enum sdc_family {
    SDC_PIPE,    /* a unit test of `pipes` */
    SDC_PRODUCT, /* Assay's own products, whose sums round */
    SDC_VENDOR,  /* the library's, with exact sums, where ours do not use the chip's best path */
};

struct sdc_test {
    char unit[32]; /* "fp32", "gemm.bf16", "vendor.bf16"; a unit has several tests */
    enum sdc_family family;
    bool heavy;      /* it is one of those that hold the power up */
    bool unbuilt;    /* its kernel turned out to be missing from this build */
    double verified; /* operations so far; of shared memory, bytes */
    uint64_t unfinished_in_a_row;

    /* SDC_PIPE */
    enum pipe_kind kind;
    enum pipes_path path; /* what its last launch took */
    bool exact, mma_sync;

    /* SDC_PRODUCT has only the `work` of `products`. */
    struct burn_products products;
    int count;   /* of products */
    bool stored; /* they store D, which is hashed too */
};

/* What it refers to, but for `tests`, belongs to the device. */
struct sdc_tests {
    struct sdc_test *tests; /* in the order of a rotation */
    size_t count;
    size_t result_bytes; /* the most that one of them leaves */

    struct job muted;              /* whose records go nowhere */
    const struct gpu_model *model; /* may be NULL */
    double length_s;
    struct pipes_run pipes; /* its queue serves all */
    struct gemm_tile *tiles;
};

/* ST_INPUT unless `units` is NULL, or a comma-separated list of patterns that each name one. */
enum status sdc_check_units(const char *units, struct err *e);

/* `length_s` is about that of one launch of a pipe. */
enum status sdc_tests_open(struct sdc_tests *out, struct job *job, const char *units,
                           double length_s, struct err *e);
void sdc_tests_close(struct sdc_tests *tests);

static inline double sdc_test_seconds(const struct sdc_tests *tests, const struct sdc_test *test)
{
    return tests->length_s * (test->heavy ? SDC_HEAVY_LENGTHS : 1);
}

static inline size_t sdc_tiles_bytes(const struct sdc_test *test)
{
    return (size_t)test->count * gemm_tile_count(&test->products.work.problem) *
           sizeof(struct gemm_tile);
}
