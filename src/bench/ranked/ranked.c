/* Starting the ranks of a benchmark, and being one. */
#include "bench/ranked/ranked.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/units.h"

#define USUAL_PATIENCE_S 150.0 /* beyond the ranks' own, so that it is they who name a hang */

bool bench_is_ranked(const struct bench *bench)
{
    return bench->absent == ranked_absent || bench->ranks_from_one;
}

const struct ranked_options *ranked_options_of(const struct bench *bench, const void *options)
{
    return bench_is_ranked(bench) ? options : NULL;
}

static bool environment_shares(void)
{
    bool on = false;
    const char *text = getenv("ASSAY_SHARE_GPU");
    return text && parse_switch(text, &on) && on;
}

const char *ranked_absent(const struct job *job)
{
    if (job->chosen_count == 1 && (job->is_rank || job->share_gpu || environment_shares()))
        return NULL;
    return job->chosen_count >= 2 ? NULL : job->chosen_count ? "only one GPU" : "no GPU";
}

double ranked_patience_s(const void *options)
{
    double given = ((const struct ranked_options *)options)->patience_s;
    return given > 0 ? 2 * given : USUAL_PATIENCE_S;
}

static bool may_share(const struct job *job, const struct ranked_options *o)
{
    bool aliased = false;
    for (size_t i = 0; i < job->chosen_count; i++)
        for (size_t j = 0; j < i; j++)
            aliased |= strcmp(job->chosen[i]->name, job->chosen[j]->name) == 0;
    return aliased || o->share || environment_shares();
}

/* The processes of a node take equal runs of its devices. One that was started for a single rank,
 * or that sees only its own GPU, takes one. */
static struct comm_group_request share_out(const struct job *job, const struct ranked_options *o,
                                           const struct rank_info *self)
{
    size_t devices = job->chosen_count, processes = (size_t)self->local_size;
    size_t count = !ranks_were_spawned() && devices % processes == 0 ? devices / processes : 1;
    return (struct comm_group_request){
        .parts = job->chosen + (size_t)self->local_rank * count % devices,
        .count = (int)count,
        .per_thread = 1,
        .share = may_share(job, o),
        .library = o->library,
        .may_be_alone = bench_find(job->bench)->ranks_from_one,
        .cta_policy = -1,
        .timeout_s = o->patience_s,
    };
}

struct poster {
    struct sink sink;
    struct ranks *ranks;
};

static void post_record(struct sink *sink, json_object *record)
{
    const char *line = json_line(record);
    ranks_post(((struct poster *)sink)->ranks, line, strlen(line), &(struct err){0});
    json_object_put(record);
}

/* It travels as an array, which no record is. */
static void post_checkpoint(struct job *job, json_object *records)
{
    post_record(job->sink, records);
}

/* As with a worker, a rank that hangs or crashes in its work fails the node. */
static void blame_hardware(bool crashed, struct err *e)
{
    if (e->status == ST_TIMEOUT || crashed)
        e->status = ST_DEVICE;
}

static enum status be_rank(struct job job, const void *options, ranked_work *work, bool connect,
                           struct err *e)
{
    const struct ranked_options *o = options;
    struct ranks *ranks = ranks_join(&(struct ranks_options){.timeout_s = o->patience_s}, e);
    if (!ranks) {
        fprintf(stderr, "assay: %s\n", e->text);
        return e->status;
    }
    struct poster poster = {{post_record}, ranks};
    if (!job.sink) {
        job.sink = &poster.sink;
        job.checkpoint = post_checkpoint;
    }
    json_object *asked = opt_to_json(bench_find(job.bench)->options, options);
    struct comm_group_request request = share_out(&job, o, ranks_self(ranks));
    request.options = json_line(asked);
    request.unconnected = !connect;
    request.on_network = ranked_check_network;
    request.state = &job;

    struct comm_group *comm = comm_group_open(ranks, &request, e);
    if (!err_failed(e) && comm->size < 2 && !request.may_be_alone)
        err_set(e, ST_UNAVAILABLE, "it needs two ranks, and one runs alone");
    if (!err_failed(e) && comm->reports)
        ranked_introduce(&job, comm);
    if (connect && comm->size > 1)
        comm_group_connect(comm, e);
    if (!err_failed(e))
        work(&job, comm, options, e);
    ranked_report_network(&job, comm, e);
    comm_group_leave(comm, e);
    blame_hardware(false, e);
    json_object_put(asked);
    return e->status;
}

static void pass_on(void *state, int rank, const char *bytes, size_t size)
{
    (void)rank, (void)size;
    struct job *job = state;
    json_object *record = json_tokener_parse(bytes);
    if (json_object_is_type(record, json_type_object))
        job->sink->put(job->sink, record);
    else if (record && job->checkpoint)
        job->checkpoint(job, record);
    else
        json_object_put(record);
}

static void show_phase(void *job, const char *phase)
{
    job_progress(job, 0, phase);
}

static enum status start_ranks(struct job *job, const void *options, int count, struct err *e)
{
    json_object *request = json_object_new_object();
    json_set(request, "options", opt_to_json(bench_find(job->bench)->options, options));
    for (size_t i = 0; i < job->chosen_count; i++)
        json_object_array_add(json_ensure_array(request, "chosen"),
                              json_object_get(job->chosen[i]->json));
    int exit_code = 0, culprit = -1;
    bool crashed = false;
    struct ranks_spawn spawn = {
        .count = count,
        .argv = (const char *const[]){"assay", "rank", job->bench, json_line(request), NULL},
        .output = STDERR_FILENO,
        .errors = STDERR_FILENO,
        .timeout_s = ((const struct ranked_options *)options)->patience_s,
        .receive = pass_on,
        .progress = show_phase,
        .state = job,
        .culprit = &culprit,
        .crashed = &crashed};
    if (ranks_spawn(&spawn, &exit_code, e) == ST_OK && exit_code)
        err_set(e, ST_SYSTEM, "a rank exited with status %d", exit_code);
    blame_hardware(crashed, e);
    if (e->status == ST_DEVICE && culprit >= 0)
        job_event(job,
                  (struct event){.kind = "halt",
                                 .part = job->chosen[(size_t)culprit % job->chosen_count]->name,
                                 .message = e->text});
    json_object_put(request);
    return e->status;
}

static enum status run(struct job *job, const void *options, ranked_work *work, bool connect,
                       struct err *e)
{
    const struct ranked_options *o = options;
    size_t devices = job->chosen_count, fewest = bench_find(job->bench)->ranks_from_one ? 1 : 2;
    size_t count = o->ranks ? (size_t)o->ranks : MAX(devices, fewest);
    if (!devices)
        return err_set(e, ST_UNAVAILABLE, "there is no GPU");
    if (job->is_rank)
        return be_rank(*job, options, work, connect, e);
    if (count > devices && !may_share(job, o))
        return err_set(e, ST_UNAVAILABLE, "%zu ranks need as many devices, or --share-gpu", count);
    return start_ranks(job, options, (int)count, e);
}

enum status ranked_run(struct job *job, const void *options, ranked_work *work, struct err *e)
{
    return run(job, options, work, true, e);
}

enum status ranked_run_unconnected(struct job *job, const void *options, ranked_work *work,
                                   struct err *e)
{
    return run(job, options, work, false, e);
}
