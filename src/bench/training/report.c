/* The figures of `train`. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "bench/training/agreement.h"
#include "bench/training/figures.h"
#include "bench/training/session.h"
#include "engine/gemm/timing.h"

/* A GPU is done with a smaller step in milliseconds, so that the host sets the pace. */
#define FULL_LOAD_FLOPS 5e12

static struct step_result step_of(const struct rank_results *results, size_t position, size_t step)
{
    struct step_result result;
    const double *steps = results->samples + position * results->sample_count + DIGEST_SAMPLES;
    memcpy(&result, (const char *)steps + step * sizeof result, sizeof result);
    return result;
}

static json_object *params_of(const struct comm_group *comm, const struct session_plan *plan,
                              const char *library)
{
    const struct gpt_shape *s = &plan->shape;
    json_object *params = ranked_params(comm);
    if (comm->size > 1)
        json_set_text(params, "collectives", comm_group_library(comm).text);
    json_set_text(params, "library", library);
    json_set_text(params, "mode", comm->size > 1 ? "data parallel" : "single");
    json_set_text(params, "precision", comm->on_gpus ? "bf16" : "fp32");
    if (comm->on_gpus)
        json_set_text(params, "load", gpt_flops_per_step(s) >= FULL_LOAD_FLOPS ? "full" : "light");
    json_set_integer(params, "parameters", (int64_t)gpt_parameters(s));
    json_set_integer(params, "layers", s->layers);
    json_set_integer(params, "width", s->width);
    json_set_integer(params, "heads", s->heads);
    json_set_integer(params, "vocabulary", s->vocabulary);
    json_set_integer(params, "sequence", s->sequence);
    json_set_integer(params, "batch", s->batch);
    json_set_integer(params, "steps", (int64_t)plan->steps);
    json_set_integer(params, "seed", (int64_t)plan->seed);
    if (plan->mma_sync)
        json_set_text(params, "attention", "mma.sync");
    if (plan->lockstep)
        json_set_bool(params, "lockstep", true);
    if (!plan->tune)
        json_set_bool(params, "tuned", false);
    return params;
}

/* One step later, the all-reduce has passed it on to all. */
static void blame_first_not_finite(struct job *job, const struct comm_group *comm,
                                   const struct rank_results *results, size_t steps, struct err *e)
{
    size_t struck = 0, position = 0, step = 0;
    for (; step < steps && !struck; step++)
        for (size_t i = 0; i < results->ranks; i++)
            if (!isfinite(step_of(results, i, step).loss)) {
                struck++;
                position = i;
            }
    if (struck != 1 || results->ranks == 1)
        return;
    char *what = xformat("alone had a loss that is not finite in step %zu", step);
    agreement_blame(job, comm, position, AGREEMENT_DEVICE, what, NULL, e);
    free(what);
}

/* Forward waits for no other rank, so its time is the rank's own. */
static double report_rank(struct job *job, const struct comm_group *comm,
                          const struct session_plan *plan, const struct session_outcome *outcome,
                          size_t position, json_object *params)
{
    const struct rank_results *results = &outcome->results;
    double *times = xcalloc(plan->steps, sizeof *times);
    for (size_t i = 0; i < plan->steps; i++)
        times[i] = step_of(results, position, plan->warm_up + i).forward_s;
    struct stats seconds = stats_summarise(times, plan->steps);
    free(times);

    struct rank_digests own = rank_digests_of(results, position);
    char digest[24];
    snprintf(digest, sizeof digest, "%016" PRIx64, own.gradients);
    /* The bits of a host's products depend on its number of threads, which is not in `params`. */
    bool comparable = comm->on_gpus && own.kind == rank_digests_of(results, 0).kind;
    json_object *context = json_at(outcome->contexts, position);
    ranked_rank_metric(job, comm, position,
                       (struct metric){.name = "forward",
                                       .value = 1e3 * seconds.median,
                                       .unit = "ms",
                                       .better = BETTER_LOWER,
                                       .digest = comparable ? digest : NULL,
                                       .params = params,
                                       .stats = metric_stats(&seconds, 1e3, BETTER_LOWER),
                                       .context = json_object_get(context)});
    return seconds.median;
}

static void report_ranks(struct job *job, const struct comm_group *comm,
                         const struct session_plan *plan, const struct session_outcome *outcome,
                         json_object *params)
{
    size_t ranks = outcome->results.ranks, slowest = 0;
    double *forward_s = xcalloc(ranks, sizeof *forward_s);
    for (size_t position = 0; position < ranks; position++) {
        forward_s[position] = report_rank(job, comm, plan, outcome, position, params);
        slowest = forward_s[position] > forward_s[slowest] ? position : slowest;
    }
    if (ranks > 1) {
        struct comm_text who = comm_group_name_rank(comm, slowest);
        char *same =
            xformat("all have the hash %016" PRIx64, rank_digests_of(&outcome->results, 0).weights);
        ranked_metric(job, comm,
                      (struct metric){
                          .name = "slowest_rank",
                          .value = 100 * (forward_s[slowest] / stats_median(forward_s, ranks) - 1),
                          .unit = "%",
                          .better = BETTER_LOWER,
                          .note = who.text,
                          .params = params});
        ranked_metric(job, comm,
                      (struct metric){.name = "same_weights",
                                      .value = (double)ranks,
                                      .unit = "ranks",
                                      .note = same,
                                      .params = params});
        free(same);
    }
    free(forward_s);
}

/* 0 unless each rank has a device to itself, and each could be read. */
static double total_power_w(const struct comm_group *comm, json_object *contexts)
{
    double power_w = 0;
    for (size_t position = 0; position < (size_t)comm->world; position++)
        power_w += json_get_number(json_at(contexts, position), "power_w");
    return comm->sharers == 1 && isfinite(power_w) ? power_w : 0;
}

static void report_whole(struct job *job, const struct comm_group *comm,
                         const struct session_plan *plan, const struct session_outcome *outcome,
                         json_object *params, struct err *e)
{
    const struct rank_results *results = &outcome->results;
    size_t steps = plan->warm_up + plan->steps;
    double *step_s = xcalloc(steps, sizeof *step_s), *losses = xcalloc(steps, sizeof *losses);
    for (size_t position = 0; position < results->ranks; position++)
        for (size_t i = 0; i < steps; i++) {
            struct step_result step = step_of(results, position, i);
            step_s[i] = MAX(step_s[i], step.seconds);
            losses[i] += step.loss / (double)results->ranks;
        }
    const struct local_rank *member = comm->members;
    double tokens = (double)(plan->shape.batch * plan->shape.sequence * comm->size);
    double peak = gemm_peak(device_info(member->device), catalog_gpu(member->part->pci_id, e),
                            comm->on_gpus ? DTYPE_BF16 : DTYPE_FP32);
    training_report(
        job, &(struct training){.step_s = step_s + plan->warm_up,
                                .steps = plan->steps,
                                .losses = losses,
                                .loss_count = steps - outcome->replayed,
                                .items_per_step = tokens,
                                .flops_per_step = comm->size * gpt_flops_per_step(&plan->shape),
                                .devices = comm->size,
                                .peak_tflops = peak,
                                .memory_bytes = (double)trainer_bytes(&plan->shape, comm->on_gpus),
                                .power_w = total_power_w(comm, outcome->contexts),
                                .unjudged = comm->sharers > 1 ? "ranks share a device" : NULL,
                                .params = params,
                                .context = comm->size == 1 ? json_at(outcome->contexts, 0) : NULL});
    free(losses);
    free(step_s);
}

void session_report(struct job *job, const struct comm_group *comm, const struct session_plan *plan,
                    const struct session_outcome *outcome, struct err *e)
{
    blame_first_not_finite(job, comm, &outcome->results, plan->warm_up + plan->steps, e);
    if (err_failed(e))
        return;
    json_object *params = params_of(comm, plan, outcome->library);
    report_whole(job, comm, plan, outcome, params, e);
    ranked_metric(
        job, comm,
        (struct metric){
            .name = "first_step", .value = outcome->first_step_s, .unit = "s", .params = params});
    report_ranks(job, comm, plan, outcome, params);
    if (plan->lockstep) {
        char *note = xformat("each of %zu operations gave the same bits %s", outcome->operations,
                             outcome->replayed ? "in a replay" : "on all ranks of a kind");
        ranked_metric(
            job, comm,
            (struct metric){.name = "same_steps",
                            .value = (double)(plan->warm_up + plan->steps - outcome->replayed),
                            .unit = "steps",
                            .note = note,
                            .params = params});
        free(note);
    }
    json_object_put(params);
}
