#include "bench/training/lockstep.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/map.h"
#include "kernels/shared.h"

#define PHASE "comparing steps"

struct lockstep_rank {
    struct trainer *trainer;
    uint64_t *first, *replayed; /* a row of hashes for each step */
};

static void broadcast(const struct lockstep *l, void *bytes, size_t size, struct err *e)
{
    ranks_broadcast(l->comm->ranks, PHASE, l->comm->request.timeout_s, 0, bytes, size, e);
}

/* Gives each rank's algorithms in `out`. Returns whether one is alone of its kind. */
static bool find_leaders(struct lockstep *l, const struct rank_results *digests, uint64_t *out)
{
    struct map leaders = {0};
    size_t *sizes = xcalloc(digests->ranks, sizeof *sizes);
    l->kinds = xcalloc(digests->ranks, sizeof *l->kinds);
    l->leaders = xcalloc(digests->ranks, sizeof *l->leaders);
    for (size_t rank = 0; rank < digests->ranks; rank++) {
        l->kinds[rank] = rank_digests_of(digests, rank).kind;
        l->leaders[rank] = map_get_or_set(&leaders, KEY(key_of_number(l->kinds[rank]).text), rank);
        out[rank] = rank_digests_of(digests, l->leaders[rank]).algorithms;
        sizes[l->leaders[rank]]++;
    }
    bool alone = false;
    for (size_t rank = 0; rank < digests->ranks; rank++)
        alone |= sizes[rank] == 1;
    free(sizes);
    map_free(&leaders);
    return alone;
}

void lockstep_begin(struct lockstep *l, struct comm_group *comm, struct trainer *const *trainers,
                    const struct rank_results *digests, size_t steps, struct err *e)
{
    size_t ranks = (size_t)comm->size;
    *l = (struct lockstep){.comm = comm,
                           .members = xcalloc((size_t)comm->request.count, sizeof *l->members),
                           .steps = steps,
                           .operations = trainer_operation_count(trainers[0])};
    uint64_t *told = xcalloc(ranks + 1, sizeof *told);
    if (comm->reports)
        told[ranks] = find_leaders(l, digests, told);
    broadcast(l, told, (ranks + 1) * sizeof *told, e);
    l->has_lone_rank = told[ranks];
    for (int i = 0; i < comm->request.count; i++) {
        const struct communicator *peers = comm->members[i].caller.communicator;
        l->members[i].trainer = trainers[i];
        l->members[i].first = xcalloc(steps * l->operations, sizeof(uint64_t));
        trainer_use_algorithms(trainers[i], told[peers ? peers->rank : 0]);
        trainer_hash_steps(trainers[i], l->members[i].first);
    }
    free(told);
}

void lockstep_free(struct lockstep *l)
{
    for (int i = 0; l->comm && i < l->comm->request.count; i++) {
        free(l->members[i].first);
        free(l->members[i].replayed);
    }
    free(l->members);
    free(l->kinds);
    free(l->leaders);
    free(l->among_ranks.votes);
    free(l->in_replay.votes);
}

void lockstep_begin_replay(struct lockstep *l)
{
    l->replays = true;
    l->differs = false;
    for (int i = 0; i < l->comm->request.count; i++) {
        l->members[i].replayed = xcalloc(l->steps * l->operations, sizeof(uint64_t));
        trainer_hash_steps(l->members[i].trainer, l->members[i].replayed);
    }
}

static uint64_t fold(const uint64_t *hashes, size_t count)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < count; i++)
        hash = mix64(hash + hashes[i]);
    return hash;
}

/* Collects from each rank `count` values, each of `each` hashes, from hash `first` on. In a replay
 * a value is 0 where the rank repeated itself. */
static void collect(const struct lockstep *l, size_t first, size_t count, size_t each,
                    struct rank_results *out, struct err *e)
{
    for (int i = 0; i < l->comm->request.count && !err_failed(e); i++) {
        const struct lockstep_rank *member = &l->members[i];
        double *samples = l->comm->members[i].samples = xcalloc(count, sizeof *samples);
        for (size_t n = 0, at = first; n < count; n++, at += each) {
            uint64_t value = fold(member->first + at, each);
            if (l->replays)
                value ^= fold(member->replayed + at, each);
            memcpy(&samples[n], &value, sizeof value);
        }
    }
    comm_group_collect(l->comm, PHASE, count, out, e);
}

static uint64_t value_of(const struct rank_results *results, size_t rank, size_t n)
{
    uint64_t value;
    memcpy(&value, results->samples + rank * results->sample_count + n, sizeof value);
    return value;
}

/* The number of values, if none differs. */
static size_t first_difference(const struct lockstep *l, const struct rank_results *results)
{
    for (size_t n = 0; n < results->sample_count; n++)
        for (size_t rank = 0; rank < results->ranks; rank++)
            if (value_of(results, rank, n) !=
                (l->replays ? 0 : value_of(results, l->leaders[rank], n)))
                return n;
    return results->sample_count;
}

/* Returns whether it is a tie. */
static bool hold_vote(const struct lockstep *l, const struct rank_results *results,
                      struct lockstep_difference *d)
{
    d->operation = first_difference(l, results);
    d->votes = xcalloc(results->ranks, sizeof *d->votes);
    for (size_t rank = 0; rank < results->ranks; rank++) {
        uint64_t value = value_of(results, rank, d->operation);
        d->votes[rank] =
            (struct agreement_vote){l->kinds[rank], value, .stands = !value, .decided = true};
    }
    if (!l->replays)
        votes_count(d->votes, results->ranks);
    bool is_tie = false;
    for (size_t rank = 0; rank < results->ranks; rank++)
        is_tie |= !d->votes[rank].decided;
    return is_tie;
}

/* A value for each step goes round, and only for a step that differs one for each operation. */
void lockstep_compare(struct lockstep *l, size_t first, size_t count, struct err *e)
{
    struct rank_results results;
    collect(l, first * l->operations, count, l->operations, &results, e);
    uint64_t agreed = first_difference(l, &results);
    rank_results_free(&results);
    broadcast(l, &agreed, sizeof agreed, e);
    if (err_failed(e) || agreed == count)
        return;

    struct lockstep_difference *d = l->replays ? &l->in_replay : &l->among_ranks;
    d->step = first + agreed;
    collect(l, d->step * l->operations, l->operations, 1, &results, e);
    l->is_tie = l->comm->reports && !err_failed(e) && hold_vote(l, &results, d);
    rank_results_free(&results);
    broadcast(l, &l->is_tie, sizeof l->is_tie, e);
    l->differs = !err_failed(e);
}

size_t lockstep_steps_to_replay(const struct lockstep *l)
{
    return l->is_tie ? l->among_ranks.step + 1 : 0;
}

static struct trainer_operation operation_of(const struct lockstep *l,
                                             const struct lockstep_difference *d)
{
    return trainer_operation(l->members->trainer, d->operation);
}

/* "step 7, at qkv.weight of layer 3". */
static struct comm_text place_of(const struct lockstep *l, const struct lockstep_difference *d)
{
    struct comm_text out;
    struct trainer_operation operation = operation_of(l, d);
    int length =
        snprintf(out.text, sizeof out.text, "step %zu, at %s", d->step + 1, operation.name);
    if (operation.layer >= 0)
        snprintf(out.text + length, sizeof out.text - (size_t)length, " of layer %" PRId64,
                 operation.layer + 1);
    return out;
}

static json_object *detail_of(const struct lockstep *l, const struct lockstep_difference *d)
{
    json_object *detail = json_object_new_object();
    json_set_integer(detail, "step", (int64_t)d->step + 1);
    json_set_text(detail, "operation", operation_of(l, d).name);
    if (operation_of(l, d).layer >= 0)
        json_set_integer(detail, "layer", operation_of(l, d).layer + 1);
    return detail;
}

/* A sum that changed on all ranks at once says nothing of any one of them. */
static bool replay_names_ranks(const struct lockstep *l)
{
    const struct lockstep_difference *d = &l->in_replay;
    bool any_stands = false;
    for (int rank = 0; d->votes && rank < l->comm->size; rank++)
        any_stands |= d->votes[rank].stands;
    return d->votes && (any_stands || !operation_of(l, d).collective);
}

static char *describe(const struct lockstep *l, const struct lockstep_difference *d, size_t rank)
{
    const struct agreement_vote *vote = &d->votes[rank];
    if (d == &l->among_ranks)
        return xformat(
            "first differed from the rest in %s: hash %016" PRIx64 " on %zu of %zu ranks%s",
            place_of(l, d).text, vote->value, vote->agreeing, vote->voters,
            vote->decided ? "" : ", and neither a majority nor a replay tells which is wrong");
    if (!l->among_ranks.votes)
        return xformat("first differed from its own replay in %s", place_of(l, d).text);
    return xformat(
        "first differed from its own replay in %s, after the ranks had split evenly in %s",
        place_of(l, d).text, place_of(l, &l->among_ranks).text);
}

void lockstep_blame(const struct lockstep *l, struct job *job, struct err *e)
{
    if (err_failed(e) || !l->comm->reports)
        return;
    ranks_watch(l->comm->ranks, PHASE, l->comm->request.timeout_s);
    const struct lockstep_difference *d = replay_names_ranks(l) ? &l->in_replay : &l->among_ranks;
    /* Ranks of several kinds add different gradients, in an order that the library may change. */
    if (!d->votes)
        err_set(e, ST_SYSTEM,
                "every rank's replay got other sums in %s, so later steps cannot be compared: "
                "run collective, and train each kind of GPU by itself",
                place_of(l, &l->in_replay).text);
    for (size_t rank = 0, left = AGREEMENT_MOST_BLAMED;
         d->votes && rank < (size_t)l->comm->size && left; rank++) {
        if (d->votes[rank].stands)
            continue;
        char *what = describe(l, d, rank);
        agreement_blame(job, l->comm, rank,
                        !d->votes[rank].decided         ? AGREEMENT_UNDECIDED
                        : operation_of(l, d).collective ? AGREEMENT_DEVICE_OR_LINK
                                                        : AGREEMENT_DEVICE,
                        what, detail_of(l, d), e);
        free(what);
        left--;
    }
}
