#include "engine/sdc/fault.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/text.h"

static const char *const replay_names[] = {[SDC_LASTING] = "lasting",
                                           [SDC_INTERMITTENT] = "intermittent",
                                           [SDC_NOT_REPEATED] = "not_repeated"};
static const char *const replay_words[] = {[SDC_LASTING] = "it is lasting",
                                           [SDC_INTERMITTENT] = "it comes and goes",
                                           [SDC_NOT_REPEATED] = "it did not return"};

struct replays {
    int done;
    int returned;  /* on a suspected SM; or anywhere, if none is */
    int elsewhere; /* on other SMs */
    int changed;   /* the device did not repeat its own first result */
};

static const char *sm_word(const struct sdc *sdc)
{
    return sdc->tests.pipes.on_host ? "thread" : "SM";
}

static bool is_suspected(const struct sdc_fault *fault, uint32_t sm)
{
    for (size_t i = 0; i < fault->sm_count; i++)
        if (fault->sms[i] == sm)
            return true;
    return false;
}

/* Every SM repeats the work. The digests are this device's first and its rival's, if it has one. */
static struct replays replay(struct sdc *sdc, struct sdc_test *test, const struct sdc_fault *fault,
                             const uint64_t *own, const uint64_t *rival, struct err *e)
{
    struct replays count = {0};
    struct sdc_trial *trial = &sdc->queued[0];
    queue_wait(sdc->tests.pipes.queue, e);
    trial->test = test;
    trial->seed = fault->seed;
    for (int i = 0; i < sdc->request.replays; i++) {
        sdc_trial_enqueue(&sdc->tests, trial, e);
        struct sdc_result result = sdc_trial_check(&sdc->tests, trial, e);
        if (err_failed(e))
            break;
        if (!result.wrong && !result.operations)
            continue;
        count.done++;
        size_t suspected = 0;
        for (size_t n = 0; n < result.sm_count; n++)
            suspected += is_suspected(fault, result.sms[n]);
        bool wrong = result.wrong || (rival && result.digest != *rival);
        count.returned += fault->sm_count ? suspected > 0 : wrong;
        count.elsewhere += fault->sm_count && wrong && (!suspected || suspected < result.sm_count);
        count.changed += own && (result.wrong || result.digest != *own);
    }
    return count;
}

static void report_replays(struct sdc *sdc, struct sdc_fault *fault, struct replays count)
{
    if (!count.done)
        return;
    fault->replay = count.returned == count.done        ? SDC_LASTING
                    : count.returned || count.elsewhere ? SDC_INTERMITTENT
                                                        : SDC_NOT_REPEATED;
    json_object *detail = json_object_new_object();
    json_set_text(detail, "replay", replay_names[fault->replay]);
    json_set_integer(detail, "replays", count.done);
    json_set_integer(detail, "returned", count.returned);
    json_set_integer(detail, "elsewhere", count.elsewhere);
    char *text = xformat("%s: of %d replays, %d were wrong", replay_words[fault->replay],
                         count.done, count.returned);
    if (fault->sm_count)
        text_append(&text, " there and %d on other %ss", count.elsewhere, sm_word(sdc));
    text_append(&text, "; --units %s --seed %" PRIu64 " begins with its inputs", fault->unit,
                fault->seed);
    job_event(sdc->job, (struct event){.kind = "mismatch", .message = text, .detail = detail});
    free(text);
}

static json_object *new_detail(const struct sdc *sdc, const struct sdc_fault *fault)
{
    json_object *detail = json_object_new_object();
    json_set_text(detail, "unit", fault->unit);
    json_set_integer(detail, "seed", (int64_t)fault->seed);
    json_set_number(detail, "seconds", round(fault->found_s * 1e3) / 1e3);
    json_set_number(detail, "temperature_c", telemetry_sensors(sdc->job->telemetry).temperature_c);
    if (fault->sm_count == 1)
        json_set_integer(detail, "sm", fault->sms[0]);
    for (size_t i = 0; i < fault->sm_count; i++)
        json_object_array_add(json_ensure_array(detail, "sms"),
                              json_object_new_int64(fault->sms[i]));
    return detail;
}

/* A device that faults in a replay is no longer fit for use, which outweighs the wrong data. */
static void conclude(const struct err *wrong, struct err *e)
{
    if (!err_failed(e))
        *e = *wrong;
}

void sdc_report_wrong(struct sdc *sdc, struct sdc_test *test, const struct sdc_result *result,
                      struct sdc_fault *fault, struct err *e)
{
    fault->unit = test->unit;
    fault->sm_count = result->sm_count;
    memcpy(fault->sms, result->sms, sizeof fault->sms);
    char *where = NULL;
    if (fault->sm_count)
        where = xformat(" on %s%s", sm_word(sdc), fault->sm_count > 1 ? "s" : "");
    for (size_t i = 0; i < fault->sm_count; i++)
        text_append(&where, "%s %" PRIu32, i ? "," : "", fault->sms[i]);
    if (fault->sm_count == SDC_MOST_NAMED)
        text_append(&where, " or more, which points to memory or to what they share");
    struct err wrong = {0};
    job_mismatch(sdc->job, new_detail(sdc, fault), &wrong, "%s was wrong%s after %.1f s: %s",
                 fault->unit, text_or(where, ""), fault->found_s, result->how);
    free(where);
    report_replays(sdc, fault, replay(sdc, test, fault, NULL, NULL, e));
    conclude(&wrong, e);
}

/* Whether every peer that gave another digest has since failed to repeat its own. */
static bool rivals_are_unsteady(const struct sdc_disagreement *d, json_object *others)
{
    size_t trial = d->dispute.trial;
    for (const struct sdc_peer *peer = d->peers; peer < d->peers + d->peer_count; peer++) {
        bool cleared = !sdc_peer_differs(peer, trial, d->own->digests[trial]);
        json_array_foreach (other, others)
            cleared |= same_text(json_get_text(other, "unsteady"), peer->part);
        if (!cleared)
            return false;
    }
    return true;
}

static void report_disagreement(struct sdc *sdc, const struct sdc_disagreement *d,
                                struct sdc_fault *fault, const char *evidence, const char *action,
                                struct err *wrong)
{
    fault->unit = d->test->unit;
    const char *rival = d->peers[d->dispute.rival].part;
    json_object *detail = new_detail(sdc, fault);
    json_set_text(detail, "differs_from", rival);
    err_set(wrong, ST_WRONG_DATA,
            "%s gave other bits than on %s after %.1f s, on all %ss alike, which points to memory "
            "or to what they share; %s",
            fault->unit, rival, fault->found_s, sm_word(sdc), evidence);
    job_event(sdc->job,
              (struct event){
                  .kind = "mismatch", .message = wrong->text, .action = action, .detail = detail});
}

void sdc_settle(struct sdc *sdc, const struct sdc_disagreement *d, struct sdc_fault *fault,
                struct err *e)
{
    struct err wrong = {0};
    struct replays count = {0};
    if (d && d->dispute.against > d->dispute.with) {
        char *evidence =
            xformat("%zu devices agree against %zu", d->dispute.against, d->dispute.with);
        report_disagreement(sdc, d, fault, evidence, NULL, &wrong);
        free(evidence);
    }
    if (d)
        count = replay(sdc, d->test, fault, &d->own->digests[d->dispute.trial],
                       &d->peers[d->dispute.rival].digests[d->dispute.trial], e);
    json_object *offer = json_object_new_object();
    json_set_text(offer, "unsteady", count.changed || err_failed(e) ? sdc->job->part->name : NULL);
    json_object *others = job_exchange(sdc->job, offer);
    if (count.changed && !err_failed(&wrong))
        report_disagreement(sdc, d, fault, "this one did not repeat its own result", NULL, &wrong);
    else if (d && !err_failed(&wrong) && !rivals_are_unsteady(d, others))
        report_disagreement(
            sdc, d, fault, "there is no majority, and no replay tells which is right",
            "compare each with a third part of this model to see which is wrong", &wrong);
    json_object_put(others);
    if (!err_failed(&wrong))
        return;
    report_replays(sdc, fault, count);
    conclude(&wrong, e);
}
