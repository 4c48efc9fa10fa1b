#include "bench/training/agreement.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"

struct rank_digests rank_digests_of(const struct rank_results *results, size_t position)
{
    struct rank_digests digests;
    memcpy(&digests, results->samples + position * results->sample_count, sizeof digests);
    return digests;
}

static int by_kind_and_value(const void *left, const void *right)
{
    const struct agreement_vote *a = *(struct agreement_vote *const *)left,
                                *b = *(struct agreement_vote *const *)right;
    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    return (a->value > b->value) - (a->value < b->value);
}

static void count_kind(struct agreement_vote **votes, size_t count)
{
    size_t most = 0, leaders = 0;
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && votes[end]->value == votes[first]->value)
            end++;
        for (size_t i = first; i < end; i++)
            votes[i]->agreeing = end - first;
        leaders = end - first > most ? 1 : leaders + (end - first == most);
        most = MAX(most, end - first);
    }
    for (size_t i = 0; i < count; i++) {
        votes[i]->voters = count;
        votes[i]->decided = leaders == 1;
        votes[i]->stands = leaders == 1 && votes[i]->agreeing == most;
    }
}

void votes_count(struct agreement_vote *votes, size_t count)
{
    struct agreement_vote **sorted = xcalloc(count + 1, sizeof *sorted);
    for (size_t i = 0; i < count; i++)
        sorted[i] = &votes[i];
    qsort(sorted, count, sizeof *sorted, by_kind_and_value);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && sorted[end]->kind == sorted[first]->kind)
            end++;
        count_kind(sorted + first, end - first);
    }
    free(sorted);
}

void agreement_blame(struct job *job, const struct comm_group *comm, size_t position,
                     enum agreement_fault fault, const char *what, json_object *detail,
                     struct err *e)
{
    static const struct event faults[] = {
        [AGREEMENT_DEVICE] = {.cause = "wrong data: this device computes or stores wrongly",
                              .action = "take it out of service; pipes, memtest and burn may show "
                                        "which unit is at fault"},
        [AGREEMENT_DEVICE_OR_LINK] = {.cause =
                                          "wrong data in this device, or on the link that brought "
                                          "it the summed gradients",
                                      .action =
                                          "run memtest, peer-link and collective to find the part"},
        [AGREEMENT_UNDECIDED] = {.cause = "wrong data on at least one of the ranks that disagree",
                                 .action = "repeat it with a third device to see which"},
    };
    struct comm_text part = ranked_part(comm, position);
    char *message = xformat("%s %s", comm_group_name_rank(comm, position).text, what);
    struct event event = faults[fault];
    event.kind = "mismatch";
    event.part = part.text;
    event.message = message;
    event.detail = detail ? detail : json_object_new_object();
    json_set_integer(event.detail, "rank", (int64_t)position);
    json_set_bool(event.detail, "located", fault == AGREEMENT_DEVICE);
    job_event(job, event);
    err_set(e, ST_WRONG_DATA, "%s", message);
    free(message);
}

static void check_repeats(struct job *job, const struct comm_group *comm,
                          const struct rank_results *results, struct err *e)
{
    for (size_t position = 0, left = AGREEMENT_MOST_BLAMED; position < results->ranks && left;
         position++) {
        struct rank_digests t = rank_digests_of(results, position);
        if (t.gradients == t.gradients_again)
            continue;
        char *what = xformat(
            "got other gradients from the same batch %s: hash %016" PRIx64 ", then %016" PRIx64,
            t.weights ? "after training" : "a second time", t.gradients, t.gradients_again);
        agreement_blame(job, comm, position, AGREEMENT_DEVICE, what, NULL, e);
        free(what);
        left--;
    }
}

static void hold_vote(struct job *job, const struct comm_group *comm,
                      const struct rank_results *results, bool on_weights, struct err *e)
{
    struct agreement_vote *votes = xcalloc(results->ranks, sizeof *votes);
    for (size_t position = 0; position < results->ranks; position++) {
        struct rank_digests t = rank_digests_of(results, position);
        /* A rank that disagrees with itself has been named, and is a kind of its own. */
        uint64_t kind = t.gradients != t.gradients_again ? position
                        : on_weights                     ? UINT64_MAX
                                                         : t.kind;
        votes[position] =
            (struct agreement_vote){.kind = kind, .value = on_weights ? t.weights : t.gradients};
    }
    votes_count(votes, results->ranks);
    for (size_t position = 0, left = AGREEMENT_MOST_BLAMED; position < results->ranks && left;
         position++) {
        const struct agreement_vote *vote = &votes[position];
        if (vote->stands)
            continue;
        char *what = xformat("%s: hash %016" PRIx64 " on %zu of %zu ranks%s",
                             on_weights ? "ended with other weights than the rest"
                                        : "got other gradients than the rest from the same batch",
                             vote->value, vote->agreeing, vote->voters,
                             vote->decided ? "" : ", and no hash has a majority");
        agreement_blame(job, comm, position,
                        !vote->decided ? AGREEMENT_UNDECIDED
                        : on_weights   ? AGREEMENT_DEVICE_OR_LINK
                                       : AGREEMENT_DEVICE,
                        what, NULL, e);
        free(what);
        left--;
    }
    free(votes);
}

enum status agreement_judge(struct job *job, const struct comm_group *comm,
                            const struct rank_results *results, struct err *e)
{
    check_repeats(job, comm, results, e);
    hold_vote(job, comm, results, false, e);
    hold_vote(job, comm, results, true, e);
    return e->status;
}
