/* One port under the `rdma` benchmark, with itself or with its twin on a peer rank. */
#pragma once

#include "engine/rdma/session.h"
#include "measure/job.h"

#define RAIL_WINDOWS 3 /* of a bandwidth figure, which is their median */

/* The initiator's memory, then the target's. */
enum { CPU_CPU, CPU_GPU, GPU_CPU, GPU_GPU, MEMORY_PAIRS };
extern const char *const rail_memory_names[MEMORY_PAIRS + 1];

struct rail_options {
    const char *ports;
    bool peer, both_ways, one_way, rdma_cm;
    unsigned verbs, memories;    /* no memories: the host's, and the GPU's where there is one */
    uint64_t size, latency_size; /* a size of 0 is left to us */
    double seconds, patience_s;
    int64_t queue_pairs, depth;                                  /* so are 0 queue pairs */
    int64_t gid_index, pkey_index, service_level, traffic_class; /* -1: as NCCL would */
};

struct rail {
    struct job *job;
    const struct rail_options *options;
    const struct part *part;
    const struct part *gpu; /* NULL if none goes with this port */
    struct nic nic;
    char peer[320];       /* "n02:mlx5_3:1"; empty in loopback */
    double peer_gbps;     /* Gb/s that the other end should carry; 0 if unknown */
    bool on_the_wire;     /* the other end is another port */
    bool has_gpus;        /* both ends have one */
    double share;         /* of the benchmark that is done */
    const char *unjudged; /* why the limits are not meant for this test, or NULL */
};

/* The records of tests that a session has run. They need none of the rail's `options`. */
void rail_report_bandwidth(const struct rail *rail, const struct rdma_session *session,
                           const struct rdma_test *test, const struct rdma_result *windows,
                           size_t count); /* at most RAIL_WINDOWS */
void rail_report_latency(const struct rail *rail, const struct rdma_session *session,
                         const struct rdma_test *test, const struct rdma_figures *figures);

/* If `e` holds ST_WRONG_DATA. `memory` may be NULL. */
void rail_report_mismatch(const struct rail *rail, const struct rdma_mismatch *wrong,
                          const char *memory, const struct err *e);

/* One pair of memories with both ends here. Reports the figures and any wrong data. */
enum status rail_loop_back(const struct rail *rail, int memory, struct err *e);

/* The same for one end, whose channel it closes. Only an initiator reports figures. */
enum status rail_run_end(const struct rail *rail, int memory, bool initiates,
                         struct rdma_channel *channel, struct err *e);

/* For the other end's `peer_gbps`. A rail that is slower than most of its node's gives their rate,
 * so that it excuses no figure. */
double rail_usual_gbps(const struct rail *rail, const struct rail *all, size_t count);
