#include "run/journal.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/process.h"
#include "base/system.h"
#include "base/text.h"

/* Results get sent to vendors and customers, so nothing is stored by prefix or by default. */
static const char *const stored_variables[] = {
    "ASSAY_BACKEND",
    "ASSAY_DATA_DIR",
    "ASSAY_DEVICES",
    "ASSAY_HOST_DEVICES",
    "ASSAY_HOST_ROOT",
    "ASSAY_LIB_DIR",
    "CUDA_DEVICE_ORDER",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_MODULE_LOADING",
    "CUDA_VISIBLE_DEVICES",
    "GPU_MAX_HW_QUEUES",
    "HIP_VISIBLE_DEVICES",
    "NVIDIA_TF32_OVERRIDE",
    "NVIDIA_VISIBLE_DEVICES",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "ROCR_VISIBLE_DEVICES",
    "ROCM_PATH",
    "HSA_ENABLE_SDMA",
    "HSA_XNACK",
    "HIPBLASLT_TUNING_OVERRIDE_FILE",
    "SLURM_JOB_ID",
};

static json_object *environment(void)
{
    json_object *stored = json_object_new_object();
    for (size_t i = 0; i < COUNT(stored_variables); i++) {
        const char *value = getenv(stored_variables[i]);
        if (value)
            json_set(stored, stored_variables[i], json_object_new_string(value));
    }
    return stored;
}

/* main's copy has been reordered by the option parser. */
static json_object *arguments(void)
{
    json_object *words = json_object_new_array();
    FILE *file = fopen("/proc/self/cmdline", "re");
    if (!file)
        return words;
    char *word = NULL;
    for (size_t capacity = 0; getdelim(&word, &capacity, '\0', file) > 0;)
        json_object_array_add(words,
                              json_object_new_string(json_length(words) ? word : basename(word)));
    free(word);
    fclose(file);
    return words;
}

/* The GPUs that are left where some are hidden, for the caller to free; else NULL. */
static char *visible_gpus(const struct plan *plan)
{
    bool any_hidden = false;
    for (size_t i = 0; i < plan->part_count; i++)
        any_hidden |= plan->parts[i].state.hidden != NULL;
    if (!any_hidden || plan->on_host)
        return NULL;
    char *list = NULL;
    for (size_t i = 0; i < plan->chosen_count; i++)
        text_join(&list, ",", "%s", part_digits(plan->chosen[i]));
    return list ? list : xstrdup("none");
}

static void add_partial(json_object *record, const struct plan *plan, const struct suite *suite)
{
    char *visible = visible_gpus(plan);
    const char *devices = plan->devices ? plan->devices : visible;
    if (plan->request->only || plan->request->skip || devices || suite->weakened) {
        json_object *partial = json_ensure_object(record, "partial");
        json_set_text(partial, "only", plan->request->only);
        json_set_text(partial, "skip", plan->request->skip);
        json_set_text(partial, "devices", devices);
        json_set_text(partial, "set", suite->weakened);
    }
    free(visible);
}

/* Uptime puts the runs of one boot in order, whatever was done to the clock between them. */
static void add_boot(json_object *record, double start_s)
{
    char id[64];
    struct timespec up;
    if (!system_read_text(system_path("/proc/sys/kernel/random/boot_id").text, id, sizeof id) ||
        clock_gettime(CLOCK_BOOTTIME, &up) != 0)
        return;
    json_object *boot = json_ensure_object(record, "boot");
    json_set_text(boot, "id", id);
    json_set_number(boot, "uptime_s",
                    (double)up.tv_sec + (double)up.tv_nsec * 1e-9 - (clock_unix_s() - start_s));
}

json_object *header_make(const struct plan *plan, const struct suite *suite, json_object *limits,
                         double start_s)
{
    json_object *record = record_new("run");
    json_set_integer(record, "format", RECORD_FORMAT);
    json_set_text(record, "version", ASSAY_VERSION);
    json_set_text(record, "start", clock_timestamp(start_s).text);
    json_set_number(record, "time", start_s);
    add_boot(record, start_s);
    json_set_text(record, "suite", suite->name);
    if (strcmp(plan->backend, "auto") != 0)
        json_set_text(record, "backend", plan->backend);
    json_set(record, "command", arguments());
    json_set(record, "plan", json_object_get(plan->entries));
    json_set(record, "not_planned", json_object_get(plan->not_planned));
    json_set_bool(record, "host_only", plan->host_only);
    add_partial(record, plan, suite);
    json_set(record, "limits", json_object_get(limits));
    if (plan->request->expect_gpus)
        json_set_integer(json_ensure_object(record, "expect"), "gpus", plan->request->expect_gpus);
    json_set(record, "host", json_object_get(json_get(plan->inventory, "host")));
    json_set(record, "versions", json_object_get(json_get(plan->inventory, "versions")));
    json_set(record, "environment", environment());
    return record;
}

/* A sample stays in memory if the last one kept of its part is older than this share of the run so
 * far. Their number then grows with the logarithm of time: under 2,000 a part after a month. */
#define SAMPLE_SPACING 0.005

static struct timestamp compact_time(double unix_s)
{
    struct timestamp compact;
    struct tm parts;
    gmtime_r(&(time_t){(time_t)unix_s}, &parts);
    strftime(compact.text, sizeof(compact.text), "%Y%m%d-%H%M%S", &parts);
    return compact;
}

void journal_begin(struct journal *journal, const struct run_request *request,
                   struct run_result *result)
{
    *journal = (struct journal){.request = request,
                                .results = &result->results,
                                .storage = &result->storage,
                                .start_s = clock_unix_s(),
                                .sampled_at = json_object_new_object()};
    snprintf(journal->node, sizeof(journal->node), "%s", system_node_name().text);
    uint32_t salt;
    if (getrandom(&salt, sizeof(salt), GRND_NONBLOCK) != sizeof(salt))
        salt = (uint32_t)getpid();
    snprintf(journal->id, sizeof(journal->id), "%.15s-%08x", compact_time(journal->start_s).text,
             salt);
}

enum status journal_open_folder(struct journal *journal, struct err *e)
{
    if (journal->request->folder) {
        journal->writer = writer_open(journal->request->folder, false, e);
    } else if (journal->request->name_folder) {
        const char *parent = journal->request->parent;
        char *name = xformat("%s%sassay-%.*s-%s", parent ? parent : "", parent ? "/" : "",
                             (int)strcspn(journal->node, "./"), journal->node,
                             compact_time(journal->start_s).text);
        journal->writer = writer_open(name, true, e);
        free(name);
    }
    return e->status;
}

void journal_free(struct journal *journal)
{
    writer_close(journal->writer);
    json_object_put(journal->sampled_at);
}

static bool is_worth_keeping(struct journal *journal, json_object *record)
{
    const char *type = json_get_text(record, "type"), *part = json_get_text(record, "part");
    if (!type || !part || strcmp(type, "sample") != 0)
        return true;
    double time = json_get_number(record, "time");
    double since = time - json_get_number(journal->sampled_at, part);
    if (fabs(since) < SAMPLE_SPACING * (time - journal->start_s))
        return false;
    json_set_number(journal->sampled_at, part, time);
    return true;
}

/* The record with `type`, `node` and `run` first, where someone reading the file looks for them. */
static json_object *stamp(const struct journal *journal, json_object *record)
{
    json_object *stamped = json_object_new_object();
    json_set_text(stamped, "type", json_get_text(record, "type"));
    json_set_text(stamped, "node", journal->node);
    json_set_text(stamped, "run", journal->id);
    if (json_object_is_type(record, json_type_object)) {
        json_object_object_foreach (record, key, value) {
            if (!json_get(stamped, key))
                json_object_object_add(stamped, key, json_object_get(value));
        }
    }
    json_object_put(record);
    return stamped;
}

static void store(struct journal *journal, json_object *record)
{
    if (journal->writer && !err_failed(journal->storage))
        writer_put(journal->writer, record, journal->storage);
}

static void lend(const struct journal *journal, json_object *record)
{
    if (journal->request->on_record)
        journal->request->on_record(journal->request->state, record);
}

enum status journal_put(struct journal *journal, json_object *record, struct err *e)
{
    record = stamp(journal, record);
    enum status status = ST_OK;
    if (is_worth_keeping(journal, record))
        status = results_add(journal->results, json_object_get(record), e);
    if (status == ST_OK) {
        store(journal, record);
        lend(journal, record);
    }
    json_object_put(record);
    return status;
}

void journal_put_opening(struct journal *journal, json_object *header, const struct plan *plan,
                         struct err *e)
{
    journal_put(journal, header, e);
    for (size_t i = 0; i < plan->part_count; i++)
        journal_put(journal, json_object_get(plan->parts[i].json), e);
}

void journal_sync(struct journal *journal)
{
    if (journal->writer && !err_failed(journal->storage))
        writer_sync(journal->writer, journal->storage);
}

void journal_end(struct journal *journal, int signal)
{
    json_object *record = stamp(journal, record_end_now());
    if (signal)
        json_set_text(record, "interrupted", signal_name(signal).text);
    store(journal, record);
    journal_sync(journal);
    if (!err_failed(journal->storage)) {
        results_add(journal->results, json_object_get(record), &(struct err){0});
        lend(journal, record);
    }
    json_object_put(record);
}

const struct run *journal_run(const struct journal *journal)
{
    return &journal->results->nodes[0].runs[0];
}
