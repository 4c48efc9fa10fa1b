/* A search for silent corruption on one device.
 *
 * It goes round its tests, with the next seed in each rotation, and keeps several trials queued so
 * that the device works while the host compares. Time is cut into cycles. Each ends with power
 * steps, and with a comparison of digests among the devices that run beside each other. */
#pragma once

#include "engine/sdc/trial.h"

struct sdc_request {
    const char *units; /* patterns, or NULL for all */
    double length_s;   /* of one launch of a pipe */
    int replays;
};

enum sdc_replay { SDC_NOT_REPLAYED, SDC_LASTING, SDC_INTERMITTENT, SDC_NOT_REPEATED };

struct sdc_fault {
    const char *unit; /* NULL if nothing was found */
    uint64_t seed;
    double found_s; /* into the run */
    size_t sm_count;
    uint32_t sms[SDC_MOST_NAMED];
    enum sdc_replay replay;
};

struct sdc_mean {
    double sum, weight, least, most;
};

/* Of the latest run, with each test's `verified`. */
struct sdc_exposure {
    double seconds;
    uint64_t rotations, trials, power_steps;
    uint64_t unfinished;     /* trials that missed an SM, or in which one gave up a wait */
    uint64_t confirmed;      /* trials whose digest another device gave too */
    struct sdc_mean power_w; /* outside the power steps */
    struct sdc_mean temperature_c;
};

#define SDC_MOST_QUEUED 24

struct sdc {
    struct job *job;
    struct sdc_request request;
    struct sdc_tests tests;
    struct sdc_exposure exposure;
    /* May be NULL. A run gives it to job_checkpoint from time to time, with this as its state. */
    void (*report)(struct job *job, void *sdc);

    struct sdc_trial queued[SDC_MOST_QUEUED];
    size_t depth;
};

/* Close it whatever this returns. Buffers and queues belong to the job's device. */
enum status sdc_open(struct sdc *sdc, struct job *job, const struct sdc_request *request,
                     struct err *e);
void sdc_close(struct sdc *sdc);

/* At least one rotation, and then until the time is up or something is wrong. That is reported at
 * once, then replayed, and gives ST_WRONG_DATA. It may be called again. */
enum status sdc_run(struct sdc *sdc, uint64_t seed, double seconds, struct sdc_fault *fault,
                    struct err *e);
