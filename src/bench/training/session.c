#include "bench/training/session.h"

#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "bench/training/agreement.h"
#include "bench/training/lockstep.h"

/* For the watchdog, which reckons in bytes: this many operations may take as long as one. */
#define GPU_FLOPS_A_BYTE 1e5
#define HOST_FLOPS_A_BYTE 10.0

#define ROUND_STEPS 50 /* in lockstep, after which their hashes are exchanged */

/* What a local rank keeps from one phase to the next. */
struct learner {
    struct trainer *trainer;
    struct rank_digests digests;
    struct step_result *steps;
    double first_step_s;
};

struct session {
    struct job *job;
    struct comm_group *comm;
    struct session_plan plan;
    struct learner *learners;
    size_t replayed; /* as in the outcome */
    struct lockstep lockstep;

    /* The steps in hand. */
    const char *phase;
    size_t count, kept_at;
    bool kept;
};

/* One thread in one phase. */
struct phase {
    struct driver_thread *thread;
    const struct session_plan *plan;
    struct learner *learner;
    const char *name;
};

static void watch(const struct phase *p, double passes)
{
    const struct gpt_shape *shape = &p->plan->shape;
    double flops = gpt_flops_per_step(shape);
    thread_watch(p->thread, p->name, passes,
                 2 * (double)gpt_parameters(shape) +
                     flops / (p->thread->comm->on_gpus ? GPU_FLOPS_A_BYTE : HOST_FLOPS_A_BYTE));
}

static struct phase begin(struct driver_thread *thread, const struct session *session,
                          const char *name, double passes)
{
    struct phase p = {thread, &session->plan,
                      session->learners + (thread->members - thread->comm->members), name};
    watch(&p, passes);
    return p;
}

static void share_results(const struct phase *p, size_t steps, struct err *e)
{
    struct local_rank *member = p->thread->members;
    size_t steps_size = steps * sizeof *p->learner->steps;
    member->samples = xcalloc(1, sizeof p->learner->digests + steps_size);
    memcpy(member->samples, &p->learner->digests, sizeof p->learner->digests);
    if (steps)
        memcpy(member->samples + DIGEST_SAMPLES, p->learner->steps, steps_size);
    err_prefix(e, "%s", member->part->name);
}

/* Tuning is a probe too. In lockstep the steps check each other, so one probe is enough. */
static void check_first(struct driver_thread *thread, const void *session, struct err *e)
{
    struct phase p = begin(thread, session, "making the model", 2);
    const struct local_rank *member = thread->members;
    struct trainer_request request = {p.plan->shape, p.plan->seed, p.plan->mma_sync,
                                      p.plan->lockstep, member->caller};
    struct trainer *trainer = trainer_create(member->device, &request, thread->comm->room, e);
    struct rank_digests *digests = &p.learner->digests;
    p.learner->trainer = trainer;
    if (trainer) {
        p = begin(thread, session, "comparing gradients", 40);
        digests->kind = trainer_kind(trainer);
    }
    digests->gradients = p.plan->tune && thread->comm->on_gpus ? trainer_tune(trainer, e)
                                                               : trainer_probe(trainer, false, e);
    digests->gradients_again =
        p.plan->lockstep ? digests->gradients : trainer_probe(trainer, false, e);
    digests->algorithms = trainer ? trainer_algorithms(trainer) : 0;
    share_results(&p, 0, e);
}

static void note_progress(void *phase, bool ended, struct err *e)
{
    const struct phase *p = phase;
    if (ended && p->learner->first_step_s == 0)
        p->learner->first_step_s = clock_now_s() - p->plan->started_s;
    watch(p, 2);
    ranks_check(p->thread->comm->ranks, e);
}

static void rehearse(struct driver_thread *thread, const void *session, struct err *e)
{
    struct phase p = begin(thread, session, "warming up", 2);
    trainer_rehearse(p.learner->trainer, e);
    err_prefix(e, "%s", thread->members->part->name);
}

static void start_again(struct driver_thread *thread, const void *session, struct err *e)
{
    struct phase p = begin(thread, session, "replaying", 2);
    trainer_reset(p.learner->trainer, e);
    err_prefix(e, "%s", thread->members->part->name);
}

static void take_steps(struct driver_thread *thread, const void *state, struct err *e)
{
    const struct session *s = state;
    struct phase p = begin(thread, s, s->phase, 2);
    struct step_result *steps = xcalloc(s->count, sizeof *steps);
    thread_barrier(thread, p.name, e);
    watch(&p, 2);
    trainer_run(p.learner->trainer, s->count, steps, note_progress, &p, e);
    if (s->kept)
        memcpy(p.learner->steps + s->kept_at, steps, s->count * sizeof *steps);
    free(steps);
    err_prefix(e, "%s", thread->members->part->name);
}

/* The device is now as hot as training makes it. */
static void check_again(struct driver_thread *thread, const void *session, struct err *e)
{
    struct phase p = begin(thread, session, "comparing weights", 2);
    p.learner->digests.weights = trainer_weights_hash(p.learner->trainer, e);
    if (!p.plan->lockstep) {
        trainer_reset(p.learner->trainer, e);
        p.learner->digests.gradients_again = trainer_probe(p.learner->trainer, false, e);
    }
    share_results(&p, p.plan->warm_up + p.plan->steps, e);
}

static bool goes_on(const struct session *s, const struct err *e)
{
    return !err_failed(e) && !s->lockstep.differs;
}

/* Steps `first` to `end`. Their results are kept from `kept_at` on, unless that is negative. */
static void run_steps(struct session *s, const char *phase, size_t first, size_t end,
                      ptrdiff_t kept_at, struct err *e)
{
    s->phase = phase;
    s->kept = kept_at >= 0;
    for (size_t at = first; at < end && goes_on(s, e); at += s->count) {
        s->count = s->plan.lockstep ? MIN(end - at, (size_t)ROUND_STEPS) : end - at;
        s->kept_at = (size_t)kept_at + at - first;
        comm_group_run(s->comm, take_steps, s, e);
        if (s->plan.lockstep)
            lockstep_compare(&s->lockstep, at, s->count, e);
    }
}

static void begin_replay(struct session *s, struct err *e)
{
    lockstep_begin_replay(&s->lockstep);
    comm_group_run(s->comm, start_again, s, e);
}

/* Where a rank has no other of its kind, half of the timed steps are a replay. */
static void begin_lockstep(struct session *s, const struct rank_results *digests, struct err *e)
{
    size_t members = (size_t)s->comm->request.count;
    struct trainer **trainers = xcalloc(members, sizeof *trainers);
    for (size_t i = 0; i < members; i++)
        trainers[i] = s->learners[i].trainer;
    lockstep_begin(&s->lockstep, s->comm, trainers, digests, s->plan.warm_up + s->plan.steps, e);
    free(trainers);
    if (s->lockstep.has_lone_rank) {
        s->replayed = MAX(CEIL_DIV(s->plan.steps, 2), (size_t)SESSION_FEWEST_STEPS);
        s->plan.steps = 2 * s->replayed;
    }
}

/* Gives the conditions in the timed steps. */
static json_object *run_all_steps(struct session *s, struct err *e)
{
    size_t warm_up = s->plan.warm_up, end = warm_up + s->plan.steps - s->replayed;
    comm_group_run(s->comm, rehearse, s, e);
    run_steps(s, "warming up", 0, warm_up, 0, e);
    if (!goes_on(s, e))
        return NULL;
    struct ranked_conditions *conditions = ranked_conditions_begin(s->comm);
    run_steps(s, "training", warm_up, end, (ptrdiff_t)warm_up, e);
    if (s->replayed && goes_on(s, e)) {
        begin_replay(s, e);
        run_steps(s, "replaying", 0, warm_up, -1, e);
        run_steps(s, "replaying", warm_up, end, (ptrdiff_t)end, e);
    }
    return ranked_conditions_end(conditions, e);
}

static void blame_tied_ranks(struct job *job, void *lockstep)
{
    lockstep_blame(lockstep, job, &(struct err){0});
}

static void blame_nobody(struct job *job, void *lockstep)
{
    (void)job, (void)lockstep;
}

/* A replay may take minutes. The tie is stored unless it ends, or names a rank by its fault. */
static void blame_difference(struct session *s, struct err *e)
{
    size_t steps = lockstep_steps_to_replay(&s->lockstep);
    if (steps) {
        if (s->comm->reports)
            job_checkpoint(s->job, blame_tied_ranks, &s->lockstep);
        begin_replay(s, e);
        run_steps(s, "replaying", 0, steps, -1, e);
        if (s->comm->reports &&
            (!err_failed(e) || e->status == ST_DEVICE || e->status == ST_TIMEOUT))
            job_checkpoint(s->job, blame_nobody, NULL);
    }
    lockstep_blame(&s->lockstep, s->job, e);
}

/* Returns whether this process reports. */
static bool collect(struct comm_group *comm, size_t steps, struct rank_results *out, struct err *e)
{
    size_t samples = DIGEST_SAMPLES + steps * sizeof(struct step_result) / sizeof(double);
    return comm_group_collect(comm, "collecting the hashes", samples, out, e) == ST_OK &&
           comm->reports;
}

static void conclude(struct session *s, struct session_outcome *outcome, struct err *e)
{
    comm_group_run(s->comm, check_again, s, e);
    if (collect(s->comm, s->plan.warm_up + s->plan.steps, &outcome->results, e) &&
        agreement_judge(s->job, s->comm, &outcome->results, e) == ST_OK) {
        outcome->replayed = s->replayed;
        outcome->operations = trainer_operation_count(s->learners->trainer);
        outcome->library = trainer_library(s->learners->trainer);
        outcome->first_step_s = s->learners->first_step_s;
        session_report(s->job, s->comm, &s->plan, outcome, e);
    }
}

void session_train(struct job *job, struct comm_group *comm, struct session_plan plan,
                   struct err *e)
{
    size_t members = (size_t)comm->request.count;
    struct session s = {job, comm, plan, .learners = xcalloc(members, sizeof *s.learners)};
    struct session_outcome outcome = {0};
    comm_group_run(comm, check_first, &s, e);
    /* Lockstep judges these last, since the steps can tell the operation too. */
    if (collect(comm, 0, &outcome.results, e) && !plan.lockstep)
        agreement_judge(job, comm, &outcome.results, e);
    if (plan.lockstep && !err_failed(e))
        begin_lockstep(&s, &outcome.results, e);
    rank_results_free(&outcome.results);

    for (size_t i = 0; i < members; i++)
        s.learners[i].steps = xcalloc(plan.warm_up + s.plan.steps, sizeof(struct step_result));
    outcome.contexts = run_all_steps(&s, e);
    if (s.lockstep.differs)
        blame_difference(&s, e);
    else
        conclude(&s, &outcome, e);

    rank_results_free(&outcome.results);
    json_object_put(outcome.contexts);
    lockstep_free(&s.lockstep);
    for (size_t i = 0; i < members; i++) {
        trainer_free(s.learners[i].trainer);
        free(s.learners[i].steps);
    }
    free(s.learners);
}
