/* What follows a mismatch: its record, and its replay. */
#pragma once

#include "engine/sdc/peers.h"
#include "engine/sdc/sdc.h"

/* For a trial that was wrong within the device. `fault` has its seed and time. */
void sdc_report_wrong(struct sdc *sdc, struct sdc_test *test, const struct sdc_result *result,
                      struct sdc_fault *fault, struct err *e);

/* A trial on which the device's SMs agree with each other, and not with another device's. */
struct sdc_disagreement {
    struct sdc_test *test;
    struct sdc_dispute dispute;
    const struct sdc_peer *own, *peers;
    size_t peer_count;
};

/* Every device calls it after each comparison, with NULL if it is in no dispute, since those that
 * are tied exchange what their replays showed. `fault` has the trial's seed and the time. */
void sdc_settle(struct sdc *sdc, const struct sdc_disagreement *disagreement,
                struct sdc_fault *fault, struct err *e);
