/* Launches of one pipe on every unit of a device, each of them verified. */
#pragma once

#include "device/kernels/pipes.h"
#include "measure/measure.h"

/* What the timed launches of one pipe gave. */
struct pipes_result {
    enum pipe_kind kind;
    enum pipes_path path;
    uint32_t rounds;
    uint64_t verified_rounds; /* of all its launches, the untimed ones too */
    uint64_t digest;
    size_t reached;                 /* units that any launch ran on: clusters may leave some out */
    struct measurement measurement; /* without conditions */
    struct pipes_unit_result {
        uint32_t id;
        uint64_t cycles; /* the fewest of any launch; 0 where they are not counted */
    } * units;           /* the caller frees them */
};

struct pipes_run {
    struct job *job;
    const struct device_info *info;
    bool on_host;
    size_t units;
    struct queue *queue;
    struct stamp *start, *stop;
    struct pipes_args args;

    /* From the last launch, in the order of their units. */
    struct pipes_report *reports;
    enum pipes_path path;

    uint32_t expected[PIPES_THREADS];
    const char *witness; /* where `expected` came from; NULL until there is one */
    struct pipes_unit_result *timed;
    uint32_t timed_rounds;
    uint64_t verified_rounds;
    uint32_t *reached; /* the ids of the units that the pipe has run on */
    size_t reached_count;
};

/* Buffers and queues belong to the job's device. */
enum status pipes_run_open(struct pipes_run *t, struct job *job, uint64_t seed, bool mma_sync,
                           struct err *e);

void pipes_run_close(struct pipes_run *t);

/* A short launch, compared with the host's result where there is one. It learns `path`. */
enum status pipes_run_check(struct pipes_run *t, enum pipe_kind kind, struct err *e);

/* Timed launches of the pipe last checked, compared between units and between launches. */
enum status pipes_run_measure(struct pipes_run *t, uint32_t rounds, int launches,
                              struct pipes_result *out, struct err *e);

bool pipes_device_has(struct device *device, enum pipe_kind kind);

/* Sets all of the arguments that follow from the seed. */
void pipes_args_seed(struct pipes_args *args, uint64_t seed);

/* Whether pipes_compute gives what an `exact` launch on this device must. */
bool pipes_host_knows(const struct device_info *info, enum pipe_kind kind);

/* Enqueues all that must come before each pipes_enqueue. */
void pipes_prepare(struct queue *queue, const struct pipes_args *args, struct err *e);
