#include "measure/job.h"

#include <stdarg.h>
#include <stdio.h>

void job_metric(struct job *job, struct metric metric)
{
    metric.bench = job->bench;
    metric.part = metric.part ? metric.part : job->part->name;
    job->sink->put(job->sink, record_from_metric(&metric));
}

void job_event(struct job *job, struct event event)
{
    event.bench = job->bench;
    event.peer = event.peer ? event.peer : job->peer;
    event.part = event.part ? event.part : job->part->name;
    job->sink->put(job->sink, record_from_event(&event));
}

enum status job_mismatch(struct job *job, json_object *detail, struct err *e, const char *format,
                         ...)
{
    char message[sizeof(e->text)];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof(message), format, args);
    va_end(args);
    job_event(job, (struct event){.kind = "mismatch", .message = message, .detail = detail});
    return err_set(e, ST_WRONG_DATA, "%s", message);
}

void job_barrier(struct job *job)
{
    json_object_put(job_exchange(job, NULL));
}

json_object *job_exchange(struct job *job, json_object *owned)
{
    if (job->barrier)
        return job->barrier(job, owned);
    json_object_put(owned);
    return NULL;
}

struct record_list {
    struct sink sink;
    json_object *records;
};

static void add_to_list(struct sink *sink, json_object *record)
{
    json_object_array_add(((struct record_list *)sink)->records, record);
}

void job_checkpoint(struct job *job, void (*report)(struct job *job, void *state), void *state)
{
    if (!job->checkpoint)
        return;
    struct record_list list = {{add_to_list}, json_object_new_array()};
    struct job listing = *job;
    listing.sink = &list.sink;
    report(&listing, state);
    job->checkpoint(job, list.records);
}

void job_progress(struct job *job, double share, const char *text)
{
    if (job->progress)
        job->progress(job, share, text);
}
