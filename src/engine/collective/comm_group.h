/* The ranks of a job, joined for collectives, as one of its processes sees them.
 *
 * A process holds one or more local ranks, each a rank on a device of its own. Threads, which are
 * threads, drive them. Every process makes the same calls here in the same order. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "device/link_rate.h"
#include "engine/collective/operation.h"
#include "ranks/ranks.h"
#include "record/nvlink.h"

/* Who a rank is, for those who read the results. */
struct rank_identity {
    int process, group, rank; /* the rank within its group */
    int ordinal;
    char part[32], model[128], pci[16], pci_id[12], uuid[48], serial[32];
    char domain[NVLINK_DOMAIN_BYTES];
    struct link_rate_ports network; /* of a node's first rank, in a job of several nodes */
};

/* What one rank saw of one timed run. */
struct rank_result {
    double seconds, enqueue_s;          /* for one call, by the host's clock */
    uint64_t wrong;                     /* elements */
    uint64_t position, expected, found; /* of the first of them */
};

struct local_rank {
    const struct part *part;
    struct device *device;
    struct operation_caller caller;
    struct operation_buffers buffers;
    struct wrong_elements *wrong;
    struct rank_result result;
    double *samples; /* seconds; see comm_group_collect */
};

struct driver_thread {
    struct comm_group *comm;
    struct local_rank *members;
    int count;
};

struct comm_group_request {
    const struct part *const *parts; /* of this process's local ranks */
    int count;
    int per_thread; /* how many of them one thread drives, where the transport allows several */
    int group;      /* processes with the same number form one communicator */
    bool share;     /* several ranks may be on one GPU */
    const char *library; /* NULL: the node's own */
    const char *options; /* what every process must have been asked for; only compared */
    bool default_stream;
    bool may_be_alone; /* a job of one rank then loads no library, and is not to be connected */
    bool unconnected;  /* nor does this one, of any size */
    int cta_policy;    /* -1: the library's choice */
    double timeout_s;  /* for any one wait; 0: ample for the work in hand */
    /* Optional, and only with it is the library asked about its network. Every process calls it, in
     * a thread beside those that connect, as soon as the library has chosen one: ranks that chose
     * differently may never finish connecting. It may make exchanges. */
    void (*on_network)(void *state, const struct comm_group *comm, struct err *e);
    void *state;
};

/* Everything is for reading only. */
struct comm_group {
    struct ranks *ranks;
    const struct transport *transport;
    struct comm_group_request request;
    struct local_rank *members;
    int size;                         /* of this process's communicator */
    int world;                        /* ranks in all groups */
    bool reports;                     /* this is process 0 */
    bool on_gpus;                     /* and not host devices */
    int sharers;                      /* the most ranks on any one device */
    uint64_t room;                    /* the least device memory that any rank can count on */
    char *differences;                /* between the processes' libraries and settings, or NULL */
    struct rank_identity *identities; /* `world` of them, where it reports */

    /* From comm_group_connect. */
    unsigned types; /* a bit for each that every rank can reduce */
    uint64_t buffer_bytes;

    /* The engine's own. */
    int *groups, *counts; /* of each process */
    uint64_t seed;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int threads, arrived;
    unsigned barriers;
    atomic_int running; /* threads */
    atomic_bool failed;
    struct err failure;
};

/* Opens the devices and learns who else is there. It takes over `ranks`, and is never NULL: call
 * comm_group_leave whatever happens. `request->parts` must outlive it. */
struct comm_group *comm_group_open(struct ranks *ranks, const struct comm_group_request *request,
                                   struct err *e);

enum status comm_group_connect(struct comm_group *comm, struct err *e);

/* Whether the job may use a network, and the transport's `network` would tell. */
bool comm_group_knows_network(const struct comm_group *comm);

struct comm_buffer_request {
    uint64_t bytes;
    enum memory_kind kind;
    enum registration registration;
    int kernel, kernel_blocks; /* see the transport's use_kernel; 0 for the library's own */
};

/* Gives each local rank a buffer to send from and one to receive into. Once. */
enum status comm_group_allocate(struct comm_group *comm, const struct comm_buffer_request *request,
                                struct err *e);

/* Ends the job as ranks_leave does, and frees the group. After a failure GPUs are left as they
 * are, since they may never answer: the process should then end with _exit. */
enum status comm_group_leave(struct comm_group *comm, struct err *e);

/* Runs `work` in every thread at once. The first failure stops the others at their next wait. */
typedef void thread_work(struct driver_thread *thread, const void *state, struct err *e);
enum status comm_group_run(struct comm_group *comm, thread_work *work, const void *state,
                           struct err *e);

/* Starts the watchdog for `calls` operations of `bytes` each. Only the first thread's call counts.
 */
void thread_watch(const struct driver_thread *thread, const char *phase, double calls,
                  double bytes);

/* Over all threads of all processes. */
void thread_barrier(struct driver_thread *thread, const char *phase, struct err *e);

/* Until the local ranks' queues are idle, or the job has failed. */
enum status thread_wait(struct driver_thread *thread, struct err *e);

/* Every rank's result, in the order of the ranks. Only the process that reports gets any. */
struct rank_results {
    struct rank_result *results;
    double *samples; /* `sample_count` for each rank */
    size_t ranks, sample_count;
    uint64_t wrong; /* in all */
};

/* Gathers the local ranks' results and samples, and clears them. Free *out in either case. */
enum status comm_group_collect(struct comm_group *comm, const char *phase, size_t sample_count,
                               struct rank_results *out, struct err *e);
void rank_results_free(struct rank_results *results);

/* For each sample, the slowest rank's. The caller frees it. */
double *rank_results_slowest(const struct rank_results *results);

/* "rank 3 (gpu3 at 0000:1b:00.0 on n01)", for an index into the ranks. */
struct comm_text {
    char text[192];
};
struct comm_text comm_group_name_rank(const struct comm_group *comm, size_t position);

/* "NCCL 2.28.3", or "host". */
struct comm_text comm_group_library(const struct comm_group *comm);
