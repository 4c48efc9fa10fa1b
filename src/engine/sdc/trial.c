#include "engine/sdc/trial.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/alloc.h"
#include "engine/pipes/compare.h"
#include "engine/pipes/rates.h"
#include "engine/sdc/peers.h"
#include "kernels/pipes_block.h"

static struct pipes_args pipe_args(const struct sdc_tests *t, const struct sdc_trial *trial)
{
    const struct sdc_test *test = trial->test;
    struct pipes_args args = t->pipes.args;
    pipes_args_seed(&args, trial->seed);
    args.kind = test->kind;
    args.exact = test->exact;
    args.mma_sync = test->mma_sync;
    args.rounds = test->exact ? PIPES_EXACT_ROUNDS
                              : pipes_rounds(t->pipes.info, t->model, test->kind, test->path,
                                             sdc_test_seconds(t, test));
    return args;
}

static void enqueue_pipe(struct sdc_tests *t, struct sdc_trial *trial, struct err *e)
{
    struct pipes_args args = pipe_args(t, trial);
    pipes_prepare(t->pipes.queue, &args, e);
    pipes_enqueue(t->pipes.queue, &args, trial->test->path, e);
    queue_copy(t->pipes.queue, trial->result, args.reports, t->pipes.units * sizeof *args.reports,
               e);
}

static void learn_path(struct sdc_tests *t, const struct sdc_test *from, enum pipes_path path)
{
    for (struct sdc_test *test = t->tests; test < t->tests + t->count; test++)
        if (test->family == SDC_PIPE && test->kind == from->kind &&
            test->mma_sync == from->mma_sync) {
            test->path = path;
            test->unbuilt = path == PIPES_NONE;
        }
}

/* False if there is nothing to compare with. */
static bool expect_of_pipe(const struct sdc_tests *t, const struct sdc_trial *trial,
                           uint32_t expected[PIPES_THREADS], const char **witness)
{
    const struct device_info *info = t->pipes.info;
    const struct sdc_test *test = trial->test;
    if (!pipes_host_knows(info, test->kind) ||
        !(test->exact || (!info->is_gpu && info->units < SDC_FEWEST_TO_OUTVOTE))) {
        *witness = "what most gave";
        return pipes_majority(trial->result, t->pipes.units, expected);
    }
    struct pipes_args args = pipe_args(t, trial);
    memset(expected, PIPES_UNWRITTEN, PIPES_THREADS * sizeof *expected);
    pipes_compute(&args, test->path, pipes_words(info, test->kind), expected);
    *witness = "the host's exact result";
    return true;
}

static void check_pipe(struct sdc_tests *t, struct sdc_trial *trial, struct sdc_result *out)
{
    struct sdc_test *test = trial->test;
    struct pipes_report *reports = trial->result;
    size_t units = t->pipes.units, silent = 0;
    for (size_t i = 0; i < units; i++)
        silent += reports[i].path >= PIPES_PATH_COUNT;
    if (silent) {
        out->wrong = true;
        snprintf(out->how, sizeof out->how, "%zu of %zu results were never written", silent, units);
        return;
    }
    const struct pipes_report *stalled = pipes_stalled(reports, units);
    if (stalled) {
        out->stalled = true;
        out->stalled_sm = stalled->unit;
        return;
    }
    pipes_sort(reports, units);
    if (test->path == PIPES_NONE)
        learn_path(t, test, reports[units / 2].path);
    if (test->unbuilt)
        return;

    uint32_t expected[PIPES_THREADS];
    const char *witness;
    if (!expect_of_pipe(t, trial, expected, &witness)) {
        out->wrong = true;
        snprintf(out->how, sizeof out->how, "no result is shared by most of the %zu", units);
        return;
    }
    for (size_t i = 0; i < PIPES_THREADS; i++)
        out->digest = mix64(out->digest + expected[i]);
    if (pipes_distinct_units(reports, units) == units || test->kind == PIPE_CLUSTER)
        out->operations = pipes_round_work(t->pipes.info, test->kind, test->path) *
                          pipe_args(t, trial).rounds * (double)units;

    pipes_excuse_partners(test->kind, reports, units, expected);
    struct pipes_difference wrong = pipes_compare(reports, units, expected);
    if (!wrong.reports)
        return;
    out->wrong = true;
    snprintf(
        out->how, sizeof out->how,
        "%zu word%s in %zu of %zu results differ%s from %s, first 0x%08" PRIx32 " for 0x%08" PRIx32,
        wrong.words, wrong.words == 1 ? "" : "s", wrong.reports, units, wrong.words == 1 ? "s" : "",
        witness, reports[wrong.report].words[wrong.thread], expected[wrong.thread]);
    size_t length = strlen(out->how);
    if (test->kind == PIPE_CLUSTER && wrong.thread >= PIPES_CLUSTER_THREADS)
        snprintf(out->how + length, sizeof out->how - length, ", in what it received from SM %u",
                 reports[wrong.report].partner);
    for (size_t i = 0; i < units && out->sm_count < SDC_MOST_NAMED; i++)
        if ((wrong.reports < units || units == 1) &&
            pipes_compare(&reports[i], 1, expected).reports)
            out->sms[out->sm_count++] = reports[i].unit;
}

static void fill(const struct gemm_work *work, void *operand, int64_t rows, uint64_t seed,
                 struct err *e)
{
    struct matrix_fill_args args = {.matrix = operand,
                                    .dtype = work->problem.dtype,
                                    .data = DATA_NORMAL,
                                    .count = (uint64_t)(rows * work->problem.k),
                                    .seed = seed};
    matrix_enqueue_fill(work->queue, &args, e);
}

/* Each product moves every tile on to another SM, from where the last seed left it. */
static void enqueue_products(struct sdc_tests *t, struct sdc_trial *trial, struct err *e)
{
    const struct sdc_test *test = trial->test;
    const struct gemm_work *work = &test->products.work;
    fill(work, work->a, work->problem.m, random_word(trial->seed, 0), e);
    fill(work, work->b, work->problem.n, random_word(trial->seed, 1), e);
    queue_set(work->queue, t->tiles, 0, sdc_tiles_bytes(test), e);
    for (int i = 0; i < test->count; i++) {
        struct gemm_tile *tiles = t->tiles + (size_t)i * gemm_tile_count(&work->problem);
        if (test->stored)
            gemm_work_poison(work, e);
        gemm_work_enqueue_tiles(work, tiles, (uint32_t)(trial->seed % 1024 * test->count + i), e);
        if (test->stored)
            gemm_enqueue_hash(work->queue, &work->problem, work->c, tiles, e);
    }
    queue_copy(work->queue, trial->result, t->tiles, sdc_tiles_bytes(test), e);
}

static void check_products(const struct sdc_tests *t, const struct sdc_trial *trial,
                           struct sdc_result *out)
{
    const struct sdc_test *test = trial->test;
    size_t count = gemm_tile_count(&test->products.work.problem);
    struct gemm_tile *expected = xcalloc(count, sizeof *expected);
    tiles_vote(trial->result, count, expected);
    struct tiles_blame blame = tiles_compare(trial->result, (size_t)test->count, count, expected);
    for (size_t i = 0; i < count; i++)
        out->digest = mix64(out->digest + expected[i].hash);
    free(expected);
    out->operations = test->count * gemm_operations(&test->products.work.problem);
    if (!blame.wrong)
        return;
    out->wrong = true;
    snprintf(out->how, sizeof out->how, "%zu of %zu %stiles differ%s from what most gave",
             blame.wrong, count * (size_t)test->count, test->stored ? "stored " : "",
             blame.wrong == 1 ? "s" : "");
    out->sm_count = t->pipes.units == 2 ? 0 : blame.unit_count; /* neither outvotes the other */
    memcpy(out->sms, blame.units, sizeof out->sms);
}

static void enqueue_vendor(struct sdc_tests *t, struct sdc_trial *trial)
{
    struct sdc_test *test = trial->test;
    queue_set(t->pipes.queue, test->products.difference, 0, sizeof *test->products.difference,
              &trial->wrong);
    products_renew(&t->muted, &test->products, trial->seed, &trial->wrong);
    for (int i = 0; i < test->count; i++)
        products_enqueue(&test->products, NULL, &trial->wrong);
}

static void check_vendor(struct sdc_tests *t, struct sdc_trial *trial, struct sdc_result *out,
                         struct err *e)
{
    struct sdc_test *test = trial->test;
    products_check(&t->muted, &test->products, &trial->wrong);
    out->operations = test->count * gemm_operations(&test->products.work.problem);
    out->wrong = trial->wrong.status == ST_WRONG_DATA;
    if (out->wrong)
        snprintf(out->how, sizeof out->how, "%.255s", trial->wrong.text);
    else if (err_failed(&trial->wrong))
        err_set(e, trial->wrong.status, "%s", trial->wrong.text);
}

void sdc_trial_enqueue(struct sdc_tests *t, struct sdc_trial *trial, struct err *e)
{
    if (err_failed(e))
        return;
    err_clear(&trial->wrong);
    queue_stamp(t->pipes.queue, trial->start, e);
    if (trial->test->family == SDC_PIPE)
        enqueue_pipe(t, trial, e);
    else if (trial->test->family == SDC_PRODUCT)
        enqueue_products(t, trial, e);
    else
        enqueue_vendor(t, trial);
    queue_stamp(t->pipes.queue, trial->stop, e);
}

struct sdc_result sdc_trial_check(struct sdc_tests *t, struct sdc_trial *trial, struct err *e)
{
    struct sdc_result result = {0};
    stamp_elapsed_s(trial->start, trial->stop, e);
    if (err_failed(e))
        return result;
    if (trial->test->family == SDC_PIPE)
        check_pipe(t, trial, &result);
    else if (trial->test->family == SDC_PRODUCT)
        check_products(t, trial, &result);
    else
        check_vendor(t, trial, &result, e);
    return result;
}
