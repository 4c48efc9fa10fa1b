/* A benchmark is one file in this folder: NAME.c defines `const struct bench bench_NAME`, and the
 * build lists it. Code that only supports one lives in a folder below, or in engine/. */
#pragma once

#include "base/options.h"
#include "measure/job.h"

/* Begins the row of an option that fills `member` of the file's `struct options`. */
#define BENCH_OPTION(option, kind, member)                                                         \
    .name = (option), .type = (kind), .offset = offsetof(struct options, member)

enum bench_target {
    BENCH_ON_GPU,  /* GPUs; host devices only when --backend host asks for it */
    BENCH_ON_HOST, /* host devices, whatever the back end */
    BENCH_ON_NODE, /* one job for the node, with no other running; it opens what it needs */
};

enum bench_company {
    BENCH_TOGETHER,
    BENCH_ALONE,               /* devices would disturb each other: one after another */
    BENCH_ALONE_THEN_TOGETHER, /* ... and again all at once, where there are several */
};

struct bench {
    const char *name, *summary;
    const struct opt *options; /* may be NULL */
    size_t options_size;
    enum bench_target target;
    enum bench_company company;
    bool passive;        /* needs no context, so it may look at a busy, partitioned or hidden GPU */
    bool no_devices;     /* of the node, but not of its GPUs: it runs whatever their state */
    bool fresh_process;  /* needs the memory that libraries of earlier steps would hold */
    bool shared_load;    /* the devices share power, cooling or links: a repeat needs them all */
    bool needs_heat;     /* after a shared load, a repeat needs the steps that heated the GPU */
    bool no_retest;      /* a missed limit stands without a second reading */
    bool ranks_from_one; /* runs through ranked/ranked.h, and one rank is enough */
    /* Benchmarks to run on a part after this one found wrong data there; ends with NULL. */
    const char *const *narrow_with;

    /* Optional: refuses options that contradict each other, before anything runs. */
    enum status (*validate)(const void *options, struct err *e);
    /* Optional: why the node lacks by design what this needs ("only one GPU"), or NULL. A suite
     * then leaves it out. The job has only its parts and its chosen devices. */
    const char *(*absent)(const struct job *job);
    /* Optional: the same for one case of an `optional` step, whose figures begin with `*name` and a
     * dot. The rest of the step runs, with that name as the job's `left_out`. */
    const char *(*absent_case)(const struct job *job, const void *options, const char **name);
    /* Optional: `no_retest` for these options, as when other nodes take part. */
    bool (*runs_once)(const void *options);
    /* Optional: the seconds that the options ask for; the deadline adds a margin. */
    double (*duration_s)(const void *options);

    /* ST_UNAVAILABLE is a skip; ST_WRONG_DATA and ST_DEVICE fail the part; the rest are errors. */
    enum status (*run)(struct job *job, const void *options, struct err *e);
};

/* In the order of their names; ends with NULL. */
extern const struct bench *const benchmarks[];

const struct bench *bench_find(const char *name);
