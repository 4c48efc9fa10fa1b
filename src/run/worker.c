#include "run/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/library.h"
#include "base/process.h"
#include "device/inventory.h"
#include "run/step.h"

#define PROGRESS_EVERY_S 0.05

struct worker {
    struct sink sink; /* first, so that a job's sink leads back here */
    struct worker_channel channel;
    _Atomic double progress_at;

    /* From the first job. A worker that is given several serves one part of one inventory. */
    json_object *inventory;
    struct part *parts;
    size_t part_count;
    struct device *device;
    struct telemetry *telemetry;
};

/* NULL once the channel has closed. */
static json_object *receive(struct worker_channel *channel)
{
    char *line = NULL;
    size_t capacity = 0;
    json_object *message = NULL;
    if (getline(&line, &capacity, channel->requests) > 0)
        message = json_tokener_parse(line);
    free(line);
    return message;
}

/* Sends {key: owned, text}. */
static void tell(struct worker_channel *channel, const char *key, json_object *owned,
                 const char *text)
{
    json_object *message = json_object_new_object();
    json_set(message, key, owned);
    json_set_text(message, "text", text);
    char *line = xformat("\n%s\n", json_line(message)); /* a prefix may have left a line open */
    json_object_put(message);
    pthread_mutex_lock(&channel->lock);
    for (size_t done = 0, length = strlen(line); done < length;) {
        ssize_t sent = TEMP_FAILURE_RETRY(write(channel->replies, line + done, length - done));
        if (sent < 0)
            _exit(EXIT_FAILURE); /* nobody is left to measure for */
        done += sent;
    }
    pthread_mutex_unlock(&channel->lock);
    free(line);
}

void worker_progress(struct worker_channel *channel, double share, const char *text)
{
    tell(channel, "progress", json_number(share), text);
}

json_object *worker_reply(enum status status, const char *reason)
{
    json_object *reply = json_object_new_object();
    json_set_integer(reply, "status", status);
    json_set_text(reply, "reason", reason);
    return reply;
}

void worker_loop(struct worker_channel *channel, int requests, int replies,
                 json_object *(*serve)(void *state, json_object *request), void *state)
{
    prctl(PR_SET_NAME, "assay"); /* it would be listed as "exe" */
    signal(SIGPIPE, SIG_IGN);    /* a library may print after the reader of stderr has gone */
    fcntl(replies, F_SETFD, FD_CLOEXEC);
    *channel = (struct worker_channel){fdopen(requests, "r"), replies, PTHREAD_MUTEX_INITIALIZER};
    if (!channel->requests)
        _exit(EXIT_FAILURE);
    for (json_object *request; (request = receive(channel)); json_object_put(request))
        tell(channel, "reply", serve(state, request), NULL);
    fclose(channel->requests);
}

static void put_record(struct sink *sink, json_object *record)
{
    tell(&((struct worker *)sink)->channel, "record", record, NULL);
}

static json_object *wait_at_barrier(struct job *job, json_object *owned)
{
    struct worker *worker = (struct worker *)job->sink;
    tell(&worker->channel, "barrier", owned ? owned : json_object_new_boolean(true), NULL);
    json_object *answer = receive(&worker->channel);
    json_object *others = json_object_get(json_get(answer, "others"));
    json_object_put(answer);
    return others;
}

static void put_checkpoint(struct job *job, json_object *records)
{
    tell(&((struct worker *)job->sink)->channel, "checkpoint", records, NULL);
}

static void show_progress(struct job *job, double share, const char *text)
{
    struct worker *worker = (struct worker *)job->sink;
    double now = clock_now_s();
    if (now - worker->progress_at < PROGRESS_EVERY_S && !(share >= 1))
        return;
    worker->progress_at = now;
    worker_progress(&worker->channel, share > 0 ? MIN(share, 1) : 0, text);
}

static const struct part *find_part(const struct worker *worker, json_object *name)
{
    for (size_t i = 0; i < worker->part_count; i++)
        if (!strcmp(worker->parts[i].name, json_object_get_string(name)))
            return &worker->parts[i];
    abort(); /* the supervisor names only parts that it has sent */
}

static void note_part(struct worker *worker, json_object *request, struct err *e)
{
    worker->inventory = json_object_get(json_get(request, "parts"));
    json_array_foreach (record, worker->inventory)
        record_to_part(record, APPEND(worker->parts, worker->part_count), e);
    const struct part *part = find_part(worker, json_get(request, "part"));
    if (!strcmp(part->kind, "gpu"))
        worker->telemetry = telemetry_open(part, &(struct err){0});
}

static enum status run_job(struct job *job, const struct step *step, struct err *e)
{
    void *values = step_values(step, e);
    if (!values)
        return e->status;
    size_t mark = job->device ? device_mark(job->device) : 0;
    enum status status = step->bench->run(job, values, e);
    if (status == ST_OK)
        status = e->status;
    /* Releasing waits for the device, and a faulted one may never answer. */
    if (job->device && status != ST_DEVICE && status != ST_TIMEOUT)
        device_release_to(job->device, mark);
    free(values);
    return status;
}

static json_object *serve_job(struct worker *worker, json_object *request)
{
    struct err e = {0};
    if (!worker->inventory)
        note_part(worker, request, &e);
    json_object *names = json_get(request, "chosen");
    const struct part **chosen = xcalloc(json_length(names) + 1, sizeof(*chosen));
    for (size_t i = 0; i < json_length(names); i++)
        chosen[i] = find_part(worker, json_at(names, i));

    struct step step = {.bench = bench_find(json_get_text(request, "bench")),
                        .options = json_get(request, "options")};
    struct job job = {
        .bench = step.bench->name,
        .part = find_part(worker, json_get(request, "part")),
        .parts = worker->parts,
        .part_count = worker->part_count,
        .chosen = chosen,
        .chosen_count = json_length(names),
        .telemetry = worker->telemetry,
        .together = json_get_bool(request, "together"),
        .is_rank = json_get_bool(request, "is_rank"),
        .left_out = json_get_text(request, "left_out"),
        .sink = &worker->sink,
        .barrier = wait_at_barrier,
        .checkpoint = put_checkpoint,
        .progress = show_progress,
    };
    if (json_get_bool(request, "device")) {
        struct err ignored = {0}; /* readings matter most on a GPU that will not open */
        if (!worker->device)
            worker->device = device_open(job.part, step.bench->passive ? &ignored : &e);
        job.device = worker->device;
    }
    worker->progress_at = 0;
    int libraries = library_count();
    enum status status = err_failed(&e) ? e.status : run_job(&job, &step, &e);
    free(chosen);

    json_object *reply = worker_reply(status, e.text);
    json_set_bool(reply, "libraries", library_count() != libraries);
    return reply;
}

static json_object *serve(void *worker, json_object *request)
{
    json_object *wanted = json_get(request, "inventory");
    if (!wanted)
        return serve_job(worker, request);
    return inventory_take(&(struct inventory_request){.backend = json_get_text(wanted, "backend"),
                                                      .passive = json_get_bool(wanted, "passive"),
                                                      .links = json_get_bool(wanted, "links")});
}

int worker_serve(void)
{
    int type;
    if (getsockopt(PROCESS_CHANNEL_FD, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof(type)})) {
        fputs("assay: a worker is started by 'assay run', not by hand\n", stderr);
        return 2;
    }
    clock_skip_suspensions();
    struct worker worker = {.sink.put = put_record};
    worker_loop(&worker.channel, PROCESS_CHANNEL_FD, PROCESS_CHANNEL_FD, serve, &worker);
    device_close(worker.device);
    telemetry_close(worker.telemetry);
    free(worker.parts);
    json_object_put(worker.inventory);
    return EXIT_SUCCESS;
}
