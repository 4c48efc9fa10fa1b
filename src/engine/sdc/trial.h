/* One test with one seed: its launches, and the comparison of what they leave. */
#pragma once

#include "engine/sdc/tests.h"

#define SDC_MOST_NAMED TILES_MOST_NAMED

struct sdc_trial {
    struct sdc_test *test;
    uint64_t seed;
    void *result; /* pinned */
    struct stamp *start, *stop;
    struct err wrong; /* the library's products are partly checked as they are queued */
};

struct sdc_result {
    bool wrong;
    char how[256];   /* for the reader */
    size_t sm_count; /* of the SMs that were wrong, as far as they are known and fit */
    uint32_t sms[SDC_MOST_NAMED];
    bool stalled; /* an SM gave up a wait */
    uint32_t stalled_sm;
    uint64_t digest;   /* of what most SMs gave; 0 if there is none */
    double operations; /* 0 if it did not run to its end on every SM */
};

/* A pipe's `exact` test must have been checked once before its others are queued. */
void sdc_trial_enqueue(struct sdc_tests *tests, struct sdc_trial *trial, struct err *e);

/* Waits for it. Wrong data is a result, and no error. */
struct sdc_result sdc_trial_check(struct sdc_tests *tests, struct sdc_trial *trial, struct err *e);
