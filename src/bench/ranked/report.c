/* Records about ranks. */
#include <inttypes.h>

#include "base/alloc.h"
#include "base/map.h"
#include "base/text.h"
#include "bench/ranked/ranked.h"
#include "catalog/gpus.h"
#include "engine/collective/elements.h"
#include "measure/conditions.h"

#define MOST_MISMATCHES 16

const char *const ranked_placement_names[] = {"out-of-place", "in-place", NULL};
const char *const ranked_launch_names[] = {"stream", "graph", NULL};
const char *const ranked_registration_names[] = {"none", "local", "symmetric", NULL};

struct ranked_conditions {
    const struct comm_group *comm;
    struct {
        struct telemetry *telemetry;
        struct conditions *conditions;
    } gpus[];
};

/* "gpu3" is ambiguous among several nodes, and among ranks that share it. */
static bool parts_stand_for_ranks(const struct comm_group *comm)
{
    return ranks_self(comm->ranks)->nodes == 1 && comm->sharers == 1;
}

struct comm_text ranked_part(const struct comm_group *comm, size_t position)
{
    struct comm_text name;
    if (parts_stand_for_ranks(comm))
        snprintf(name.text, sizeof name.text, "%s", comm->identities[position].part);
    else
        snprintf(name.text, sizeof name.text, "rank%zu", position);
    return name;
}

static json_object *part_record(const struct comm_group *comm, const char *name, int process,
                                const char *device)
{
    json_object *record = record_new("part");
    json_set_text(record, "part", name);
    json_set_text(record, "kind", "rank");
    json_set_text(record, "host", ranks_peer(comm->ranks, process)->host);
    json_set_integer(record, "process", process);
    json_set_text(record, "device", device);
    return record;
}

struct comm_text ranked_node_part(const struct comm_group *comm, int process)
{
    struct comm_text name = {NODE_PART};
    if (ranks_self(comm->ranks)->nodes > 1)
        snprintf(name.text, sizeof name.text, "node%d", ranks_peer(comm->ranks, process)->node);
    return name;
}

struct comm_text ranked_introduce_node(struct job *job, const struct comm_group *comm, int process)
{
    struct comm_text name = ranked_node_part(comm, process);
    if (!part_is_node(name.text))
        job->sink->put(job->sink, part_record(comm, name.text, process, NODE_PART));
    return name;
}

void ranked_introduce(struct job *job, const struct comm_group *comm)
{
    for (int i = 0; i < comm->world && !parts_stand_for_ranks(comm); i++) {
        const struct rank_identity *position = &comm->identities[i];
        json_object *record =
            part_record(comm, ranked_part(comm, (size_t)i).text, position->process, position->part);
        json_set_text(record, "model", position->model);
        json_set_text(record, "pci", position->pci);
        json_set_text(record, "pci_id", position->pci_id);
        json_set_text(record, "uuid", position->uuid);
        json_set_text(record, "serial", position->serial);
        job->sink->put(job->sink, record);
    }
    int count = 0;
    char *text = xstrdup(comm->differences ? comm->differences : ""), *rest;
    for (char *line = strtok_r(text, "\n", &rest); line;
         line = strtok_r(NULL, "\n", &rest), count++)
        fprintf(stderr, "assay: %s\n", line);
    free(text);
    if (count)
        job_metric(job, (struct metric){.name = "settings_differ",
                                        .value = count,
                                        .unit = "",
                                        .better = BETTER_LOWER,
                                        .note = comm->differences});
}

static bool is_turned_off(const char *variable)
{
    return same_text(getenv(variable), "0");
}

/* Where NVLink joins some of the job's nodes: "nvswitch" if it joins all, else "mixed". Otherwise
 * NULL. NCCL uses it among the ranks of a domain, unless it is told otherwise, or a rank has none.
 */
static const char *path_between_nodes(const struct comm_group *comm)
{
    if (!comm->identities || is_turned_off("NCCL_MNNVL_ENABLE") ||
        is_turned_off("NCCL_CUMEM_ENABLE"))
        return NULL;
    struct map first_node = {0};
    bool joins = false, all_have_one = true;
    for (const struct rank_identity *a = comm->identities; a < comm->identities + comm->world;
         a++) {
        size_t node = (size_t)ranks_peer(comm->ranks, a->process)->node;
        joins |= map_get_or_set(&first_node, KEY(a->domain), node) != node;
        all_have_one &= *a->domain != '\0';
    }
    bool one = first_node.count == 1 && !getenv("NCCL_MNNVL_CLIQUE_ID");
    map_free(&first_node);
    return !joins || !all_have_one ? NULL : one ? "nvswitch" : "mixed";
}

bool ranked_in_one_domain(const struct comm_group *comm)
{
    return same_text(path_between_nodes(comm), "nvswitch");
}

json_object *ranked_params(const struct comm_group *comm)
{
    json_object *params = json_object_new_object();
    json_set_integer(params, "ranks", comm->size);
    json_set_integer(params, "nodes", ranks_self(comm->ranks)->nodes);
    json_set_text(params, "library", comm_group_library(comm).text);
    json_set_text(params, "path", path_between_nodes(comm));
    return params;
}

void ranked_metric(struct job *job, const struct comm_group *comm, struct metric metric)
{
    json_object *params = NULL;
    json_object_deep_copy(metric.params, &params, NULL);
    metric.params = params;
    if (comm->sharers > 1)
        metric.unjudged = "ranks share a device";
    job_metric(job, metric);
}

void ranked_rank_metric(struct job *job, const struct comm_group *comm, size_t position,
                        struct metric metric)
{
    struct comm_text part = ranked_part(comm, position), who = comm_group_name_rank(comm, position);
    metric.part = part.text;
    metric.note = parts_stand_for_ranks(comm) ? NULL : who.text;
    ranked_metric(job, comm, metric);
}

json_object *ranked_collective_params(const struct comm_group *comm, const struct timed_run *timed,
                                      int registration)
{
    const struct operation *op = &timed->op;
    json_object *params = ranked_params(comm);
    json_set_text(params, "collective", collective_names[op->collective]);
    json_set_integer(params, "bytes", (int64_t)operation_bytes(op));
    json_set_text(params, "type", element_type_names[op->type]);
    if (collective_reduces(op->collective))
        json_set_text(params, "op", reduction_names[op->reduction]);
    json_set_text(params, "placement", ranked_placement_names[op->in_place]);
    json_set_text(params, "launch", ranked_launch_names[timed->replays > 0]);
    if (timed->aggregation > 1)
        json_set_integer(params, "aggregate", timed->aggregation);
    if (registration)
        json_set_text(params, "register", ranked_registration_names[registration]);
    return params;
}

double ranked_link_gbps(const struct comm_group *comm, size_t position)
{
    const char *pci_id = comm->identities ? comm->identities[position].pci_id : "";
    const struct gpu_model *model = *pci_id ? catalog_gpu(pci_id, &(struct err){0}) : NULL;
    return model ? model->links * model->link_gbps : 0;
}

/* Of the GPUs' own links, or between nodes of the slowest node's network; 0 if unknown. */
static double link_gbps(const struct comm_group *comm)
{
    int nodes = ranks_self(comm->ranks)->nodes;
    if (nodes == 1 || ranked_in_one_domain(comm))
        return ranked_link_gbps(comm, 0);
    double least = 0;
    for (int i = 0; comm->identities && i < comm->world; i++) {
        double own = link_rate_share(comm->identities[i].network, (double)comm->size / nodes);
        least = own > 0 && (own < least || !least) ? own : least;
    }
    return least;
}

void ranked_collective_metrics(struct job *job, const struct comm_group *comm,
                               const struct operation *op, const struct stats *seconds,
                               struct metric common)
{
    double gb = operation_moved_bytes(op) / 1e9;
    const struct metric figures[] = {
        {.name = "busbw", .value = gb * operation_bus_factor(op), .nominal = link_gbps(comm)},
        {.name = "algbw", .value = gb},
        {.name = "time", .value = 1e6, .unit = "us"},
    };
    for (size_t i = 0; i < COUNT(figures); i++) {
        struct metric metric = figures[i];
        metric.better = metric.unit ? BETTER_LOWER : BETTER_HIGHER;
        metric.stats = metric_stats(seconds, metric.value, metric.better);
        metric.value *= metric.unit ? seconds->median : 1 / seconds->median;
        metric.unit = metric.unit ? metric.unit : "GB/s";
        metric.params = common.params;
        metric.unjudged = common.unjudged;
        ranked_metric(job, comm, metric);
    }
}

static void report_mismatch(struct job *job, const struct comm_group *comm,
                            const struct timed_run *timed, size_t position,
                            const struct rank_result *result, bool everywhere, struct err *e)
{
    json_object *detail = json_object_new_object();
    json_set_integer(detail, "count", (int64_t)result->wrong);
    json_set_integer(detail, "offset", (int64_t)(result->position * element_bytes(timed->op.type)));
    json_set_format(detail, "expected", "0x%" PRIx64, result->expected);
    json_set_format(detail, "found", "0x%" PRIx64, result->found);
    char *message = xformat(
        "%s left %" PRIu64 " wrong element%s on %s%s; element %" PRIu64 " is 0x%" PRIx64
        ", not 0x%" PRIx64,
        timed_run_name(timed).text, result->wrong, result->wrong == 1 ? "" : "s",
        comm_group_name_rank(comm, position).text, everywhere ? ", and some on every rank" : "",
        result->position, result->found, result->expected);
    struct comm_text part = ranked_part(comm, position);
    job_event(job,
              (struct event){.kind = "mismatch",
                             .part = everywhere ? NULL : part.text,
                             .message = message,
                             .cause = everywhere ? "wrong data from one GPU or link, which the "
                                                   "collective passed on to all"
                                                 : "wrong data in this rank's GPU, or on a "
                                                   "link or from a peer that feeds it",
                             .action = "run peer-link and memtest to find the part",
                             .detail = detail});
    err_set(e, ST_WRONG_DATA, "%s", message);
    free(message);
}

enum status ranked_verdict(struct job *job, const struct comm_group *comm,
                           const struct timed_run *timed, const struct rank_results *results,
                           struct err *e)
{
    size_t struck = 0;
    for (size_t i = 0; i < results->ranks; i++)
        struck += results->results[i].wrong > 0;
    bool everywhere = struck == results->ranks;
    for (size_t i = 0, left = everywhere ? 1 : MOST_MISMATCHES; i < results->ranks && left; i++)
        if (results->results[i].wrong) {
            report_mismatch(job, comm, timed, i, &results->results[i], everywhere, e);
            left--;
        }
    return e->status;
}

struct ranked_conditions *ranked_conditions_begin(const struct comm_group *comm)
{
    int count = comm->request.count;
    struct ranked_conditions *all = xcalloc(1, sizeof *all + (size_t)count * sizeof all->gpus[0]);
    all->comm = comm;
    for (int i = 0; i < count; i++) {
        all->gpus[i].telemetry = telemetry_open(comm->members[i].part, &(struct err){0});
        all->gpus[i].conditions = conditions_begin(all->gpus[i].telemetry);
    }
    return all;
}

json_object *ranked_conditions_end(struct ranked_conditions *all, struct err *e)
{
    const struct comm_group *comm = all->comm;
    json_object *mine = json_object_new_array();
    for (int i = 0; i < comm->request.count; i++) {
        json_object_array_add(mine, conditions_end(all->gpus[i].conditions));
        telemetry_close(all->gpus[i].telemetry);
    }
    free(all);
    const char *line = json_line(mine);
    struct ranks_piece *pieces = ranks_gather(comm->ranks, "reading the sensors",
                                              comm->request.timeout_s, 0, line, strlen(line), e);
    json_object_put(mine);
    json_object *contexts = pieces ? json_object_new_array() : NULL;
    for (int process = 0; pieces && process < ranks_self(comm->ranks)->size; process++) {
        json_object *theirs = json_tokener_parse(pieces[process].bytes);
        json_array_foreach (context, theirs)
            json_object_array_add(contexts, json_object_get(context));
        json_object_put(theirs);
    }
    free(pieces);
    return contexts;
}
