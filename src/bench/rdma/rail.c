#include "bench/rdma/rail.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/stats.h"
#include "base/units.h"
#include "bench/rdma/route.h"
#include "device/topology.h"

#define MOST_LANE_BYTES MIB         /* of a queue pair's buffer, and by default of a message */
#define LEAST_LANE_BYTES (64 * KIB) /* the smallest message that has limits */
#define RING_BYTES (2 * MIB)        /* that small messages go round, on all queue pairs */
#define LATENCY_SAMPLES 10000
#define SMALL_BYTES (8 * KIB) /* up to which a completion for every message would be the limit */

const char *const rail_memory_names[] = {"cpu-cpu", "cpu-gpu", "gpu-cpu", "gpu-gpu", NULL};

/* Each runs in a thread of its own, which is bound to the port's NUMA node. */
struct end {
    struct rail rail;
    int memory;
    bool initiates;
    struct rdma_channel *channel;
    int queue_pairs; /* these three are agreed with the other end */
    uint64_t lane_bytes;
    unsigned verbs;
    struct rdma_session session;
    struct err err;
    pthread_t thread;
    bool started;
};

static struct rdma_test test_of(const struct end *end, enum rdma_verb verb, bool latency)
{
    const struct rail_options *o = end->rail.options;
    const struct rdma_abilities *can = &end->session.abilities;
    uint64_t size = o->size ? o->size : end->lane_bytes;
    if (can->srd && verb == RDMA_SEND)
        size = MIN(size, can->most_bytes[verb]); /* one packet */
    struct rdma_test test = {
        .verb = verb,
        .latency = latency,
        .size = latency ? o->latency_size : size,
        .ring_bytes = MIN(end->lane_bytes, RING_BYTES / (uint64_t)end->queue_pairs),
        .shape = {.queue_pairs = end->queue_pairs,
                  .depth = (int)o->depth,
                  .receive_depth = 4 * (int)o->depth,
                  .post_list = 1,
                  .inline_bytes = latency ? 128 : 0},
        .moderation = size > SMALL_BYTES ? 1 : (int)CEIL_DIV(o->depth, 4),
    };
    if (latency) {
        test.immediate = verb == RDMA_WRITE && (end->memory != CPU_CPU || can->srd);
        test.messages = LATENCY_SAMPLES;
        test.seconds = o->seconds;
    } else {
        test.both_ways = o->both_ways;
        test.seconds = o->seconds / RAIL_WINDOWS;
        test.margin_s = test.seconds / 10;
    }
    return test;
}

static int memory_of(const struct rdma_session *session, const struct rdma_test *test)
{
    bool initiates = session->end.is_client != test->reversed;
    bool initiator = (initiates ? session->ours : session->theirs).on_gpu;
    bool target = (initiates ? session->theirs : session->ours).on_gpu;
    return initiator ? (target ? GPU_GPU : GPU_CPU) : (target ? CPU_GPU : CPU_CPU);
}

static json_object *params_of(const struct rail *rail, const struct rdma_session *session,
                              const struct rdma_test *test)
{
    int memory = memory_of(session, test);
    const struct rdma_link_info *link = rdma_link_info(session->link);
    json_object *params = json_object_new_object();
    json_set_text(params, "path", rail->on_the_wire ? "peer" : "loopback");
    json_set_text(params, "link_layer", rail->nic.link_layer);
    json_set_text(params, "rate", rail->nic.rate);
    json_set_text(params, "memory", rail_memory_names[memory]);
    json_set_integer(params, "bytes", (int64_t)test->size);
    json_set_integer(params, "mtu", link->mtu);
    json_set_text(params, "transport", session->abilities.srd ? "SRD" : NULL);
    if (session->end.rdma_cm)
        json_set_bool(params, "rdma_cm", true);
    if (test->immediate)
        json_set_bool(params, "immediate", true);
    if (!test->latency) {
        json_set_integer(params, "queue_pairs", link->shape.queue_pairs);
        json_set_integer(params, "depth", link->shape.depth);
    }
    return params;
}

static json_object *context_of(const struct rail *rail, const struct rdma_session *session,
                               int memory)
{
    const struct rdma_link_info *link = rdma_link_info(session->link);
    json_object *context = json_object_new_object();
    if (link->address.has_gid) {
        json_set_integer(context, "gid_index", link->gid.index);
        json_set_text(context, "gid_description", link->gid.description);
    }
    if (link->address.partition_key >= 0 && !rail->nic.ethernet && !session->abilities.srd)
        json_set_format(context, "partition_key", "0x%04x", link->address.partition_key);
    json_set_integer(context, "service_level", link->service_level);
    json_set_integer(context, "traffic_class", link->traffic_class);
    if (memory != CPU_CPU && rail->gpu)
        json_set_text(context, "gpu", rail->gpu->name);
    if (session->end.device)
        json_set_text(context, "registration", session->region.method);
    return context;
}

static bool has_one_cpu(void)
{
    cpu_set_t allowed;
    return !sched_getaffinity(0, sizeof allowed, &allowed) && CPU_COUNT(&allowed) == 1;
}

static void report(const struct rail *rail, const struct rdma_session *session,
                   const struct rdma_test *test, const char *suffix, struct metric metric)
{
    int memory = memory_of(session, test);
    char name[64];
    snprintf(name, sizeof name, "%s_%s%s%s%s", rdma_verb_names[test->verb],
             test->latency ? "lat" : "bw", suffix, memory == CPU_CPU ? "" : ".",
             memory == CPU_CPU ? "" : rail_memory_names[memory]);
    metric.name = name;
    metric.part = rail->part->name;
    metric.peer = *rail->peer ? rail->peer : NULL;
    metric.params = params_of(rail, session, test);
    metric.context = context_of(rail, session, memory);
    metric.note = rail->on_the_wire
                      ? NULL
                      : "loopback: the data stayed in the adapter, and tested no cable or switch";
    metric.unjudged = rail->nic.software ? "a software device" : rail->unjudged;
    if (session->abilities.srd && !rail->on_the_wire)
        metric.unjudged = "an EFA has no published speed in loopback";
    if (!*rail->peer && has_one_cpu() && (test->latency || test->verb == RDMA_SEND))
        metric.unjudged = "both ends took turns on one CPU";
    job_metric(rail->job, metric);
}

static json_object *stats_of(double samples, double min, double max, double seconds)
{
    return record_add_stats(NULL, (struct metric_stats){samples, min, max, NAN, seconds});
}

static double gbps_of(const struct rdma_test *test, const struct rdma_figures *figures)
{
    return figures->messages ? figures->messages * (double)test->size / figures->seconds * 1e-9 : 0;
}

/* A container may be given a bond's RDMA device without its interfaces. */
static bool is_bond(const struct nic *nic)
{
    return nic->bond.count || strstr(nic->device, "_bond");
}

/* Gb/s. `is_whole` is false where the port may be faster than it says: older drivers show 100 Gb/s
 * for every EFA, and a bond shows one member's rate. Loopback uses no more than one member. */
static double rate_of(const struct rail *rail, const struct rdma_session *session, bool *is_whole)
{
    const struct nic *nic = &rail->nic;
    double told = is_bond(nic) && !nic->bond.count ? session->abilities.rate_gbps : 0;
    *is_whole = !nic->efa && (!is_bond(nic) || nic->bond.count || told);
    if (!rail->on_the_wire)
        return nic->bond.count ? fmin(strtod(nic->rate, NULL), nic->rate_gbps) : nic->rate_gbps;
    return told ? told : nic->rate_gbps;
}

double rail_usual_gbps(const struct rail *rail, const struct rail *all, size_t count)
{
    const struct nic *nic = &rail->nic;
    if (nic->software || nic->efa || (is_bond(nic) && !nic->bond.count))
        return 0;
    double *rates = xcalloc(count + 1, sizeof *rates);
    size_t known = 0;
    for (const struct rail *other = all; nic->role == NIC_RAIL && other < all + count; other++)
        if (other->nic.role == NIC_RAIL && other->nic.active)
            rates[known++] = other->nic.rate_gbps;
    stats_sort(rates, known);
    double usual = fmax(nic->rate_gbps, rates[known / 2]);
    free(rates);
    return usual;
}

static double least_known(double a, double b)
{
    return a > 0 && (a < b || b <= 0) ? a : b;
}

void rail_report_bandwidth(const struct rail *rail, const struct rdma_session *session,
                           const struct rdma_test *test, const struct rdma_result *windows,
                           size_t count)
{
    double gbps[RAIL_WINDOWS], seconds = 0;
    for (size_t i = 0; i < count; i++) {
        gbps[i] = gbps_of(test, &windows[i].ours) + gbps_of(test, &windows[i].theirs);
        seconds += (windows[i].ours.messages ? windows[i].ours : windows[i].theirs).seconds;
    }
    struct stats stats = stats_summarise(gbps, count);
    /* In loopback both ways share one PCIe link, and the port's rate bounds nothing. */
    double ways = test->both_ways && rail->on_the_wire ? 2 : 1;
    bool is_whole = false;
    double line = rail->nic.software ? 0 : ways * rate_of(rail, session, &is_whole) / 8;
    double most = ways * least_known(session->ours.bus_gbps, session->theirs.bus_gbps);
    most = least_known(most, ways * rail->peer_gbps / 8);
    report(rail, session, test, test->both_ways ? ".both" : "",
           (struct metric){.value = stats.median,
                           .unit = "GB/s",
                           .better = BETTER_HIGHER,
                           .nominal = most > 0 ? fmin(line, most) : line,
                           .peak = rail->on_the_wire && is_whole ? line : 0,
                           .stats = stats_of((double)count, stats.min, stats.max, seconds)});
}

void rail_report_latency(const struct rail *rail, const struct rdma_session *session,
                         const struct rdma_test *test, const struct rdma_figures *f)
{
    struct metric metric = {.value = f->mean * 1e6, .unit = "us", .better = BETTER_LOWER};
    if (!test->messages) {
        report(rail, session, test, ".mean", metric);
        return;
    }
    struct metric median = metric;
    median.value = f->median * 1e6;
    median.stats = stats_of(f->messages, f->min * 1e6, f->max * 1e6, f->seconds);
    json_set_number(median.stats, "mean", f->mean * 1e6);
    json_set_number(median.stats, "p99.9", f->p999 * 1e6);
    report(rail, session, test, "", median);
    metric.value = f->p99 * 1e6;
    report(rail, session, test, ".p99", metric);
}

static void measure_bandwidth(struct end *end, enum rdma_verb verb)
{
    const struct rdma_test test = test_of(end, verb, false);
    struct rdma_result windows[RAIL_WINDOWS];
    for (int i = 0; i < RAIL_WINDOWS; i++)
        rdma_session_run(&end->session, &test, &windows[i], &end->err);
    if (end->initiates && !err_failed(&end->err))
        rail_report_bandwidth(&end->rail, &end->session, &test, windows, RAIL_WINDOWS);
}

static void measure_latency(struct end *end, enum rdma_verb verb)
{
    const struct rdma_test test = test_of(end, verb, true);
    struct rdma_result result;
    if (rdma_session_run(&end->session, &test, &result, &end->err) || !end->initiates)
        return;
    rail_report_latency(&end->rail, &end->session, &test, &result.ours);
    free(result.samples);
}

/* One queue pair carries about 280 Gb/s at best, and stays on one member of a bond, which a hash
 * may choose. */
static int queue_pairs_for(const struct nic *nic)
{
    if (is_bond(nic))
        return 8 * MAX(nic->bond.count, 2);
    return nic->rate_gbps > 200 || nic->efa ? 8 : 2;
}

/* What was left to us, as both ends can do it. */
static void agree(struct end *end, const struct rdma_abilities *can)
{
    const struct rail_options *o = end->rail.options;
    unsigned verbs = 0;
    for (int verb = 0; verb < RDMA_VERB_COUNT; verb++)
        verbs |= (unsigned)(can->most_bytes[verb] > 0) << verb;
    /* Half of the locked memory is left for the queues. In loopback, one process has both ends. */
    double room = (double)rdma_lockable_bytes() / (*end->rail.peer ? 2 : 4);
    int queue_pairs = queue_pairs_for(&end->rail.nic);
    json_object *ours = json_object_new_object();
    json_set_integer(ours, "verbs", verbs);
    json_set_number(ours, "room", room);
    json_set_integer(ours, "queue_pairs", queue_pairs);
    json_object *theirs =
        channel_swap(end->channel, "comparing the ports", ours, CHANNEL_PATIENCE_S, &end->err);
    verbs &= (unsigned)json_object_get_int(json_get(theirs, "verbs"));
    room = fmin(room, json_get_number(theirs, "room"));
    queue_pairs = MAX(queue_pairs, json_object_get_int(json_get(theirs, "queue_pairs")));
    json_object_put(theirs);

    end->queue_pairs =
        o->queue_pairs ? (int)o->queue_pairs : MIN(queue_pairs, RDMA_MOST_QUEUE_PAIRS);
    /* An EFA that has none of the verbs asked for is tested with the first that it has. */
    end->verbs = o->verbs & verbs ? o->verbs & verbs : verbs & -verbs;
    end->lane_bytes = MOST_LANE_BYTES;
    while (end->lane_bytes > LEAST_LANE_BYTES &&
           2.0 * end->queue_pairs * (double)end->lane_bytes > room)
        end->lane_bytes /= 2;
}

/* Data Direct is a PCI function of its own, which may lie beside another GPU than the port does. */
static const struct part *gpu_beside(const struct rail *rail, const char *data_direct)
{
    struct nic function = rail->nic;
    snprintf(function.pci, sizeof function.pci, "%s", data_direct);
    const struct part *best = rail->gpu;
    for (size_t i = 0; i < rail->job->chosen_count; i++) {
        const struct part *gpu = rail->job->chosen[i];
        if (!strcmp(gpu->kind, "gpu") &&
            nic_nearness(&function, gpu->pci) > nic_nearness(&function, best->pci))
            best = gpu;
    }
    return best;
}

static void *run_end(void *state)
{
    struct end *end = state;
    struct rail *rail = &end->rail;
    struct route_choice choice;
    topology_bind_thread(rail->nic.numa);
    route_choose(rail->options, &rail->nic, &choice, &end->err);
    struct rdma_end place = {.nic = &rail->nic,
                             .route = choice.route,
                             .channel = end->channel,
                             .is_client = end->initiates,
                             .rdma_cm = rail->options->rdma_cm};
    struct rdma_port *port = rdma_port_open(&rail->nic, &choice.route, &end->err);
    struct rdma_abilities can = rdma_port_abilities(port);
    rdma_port_close(port);
    agree(end, &can);
    if (rail->gpu && *can.data_direct && choice.data_direct) {
        place.gpu_access = RDMA_GPU_DATA_DIRECT;
        rail->gpu = gpu_beside(rail, can.data_direct);
    }
    if (end->memory == GPU_GPU || end->memory == (end->initiates ? GPU_CPU : CPU_GPU)) {
        if (!rail->gpu)
            err_set(&end->err, ST_UNAVAILABLE, "%s needs a GPU, and none is under test",
                    rail_memory_names[end->memory]);
        else
            place.device = device_open(rail->gpu, &end->err);
    }

    struct rdma_test stream = test_of(end, RDMA_WRITE, false), one = test_of(end, RDMA_WRITE, true);
    rdma_session_open(&end->session, &place, MAX(rdma_test_bytes(&stream), rdma_test_bytes(&one)),
                      &end->err);
    route_try(&end->session, &end->err);
    for (int verb = 0; verb < RDMA_VERB_COUNT && !err_failed(&end->err); verb++) {
        if (!(end->verbs >> verb & 1))
            continue;
        if (end->initiates || *rail->peer)
            job_progress(rail->job, rail->share, rail->nic.name);
        measure_bandwidth(end, verb);
        measure_latency(end, verb);
    }
    route_name_settings(&choice, &end->err);
    channel_close(end->channel, &end->err);
    rdma_session_close(&end->session);
    device_close(place.device);
    return NULL;
}

static void start(struct end *end)
{
    errno = pthread_create(&end->thread, NULL, run_end, end);
    end->started = errno == 0;
    if (!end->started) {
        err_set(&end->err, ST_SYSTEM, "starting a thread: %m");
        channel_close(end->channel, &end->err);
    }
}

static void join(struct end *end)
{
    if (end->started)
        pthread_join(end->thread, NULL);
}

void rail_report_mismatch(const struct rail *rail, const struct rdma_mismatch *wrong,
                          const char *memory, const struct err *e)
{
    if (e->status != ST_WRONG_DATA)
        return;
    json_object *detail = json_object_new_object();
    json_set_text(detail, "memory", memory);
    if (wrong->count) {
        json_set_integer(detail, "offset", (int64_t)wrong->offset);
        json_set_integer(detail, "expected", wrong->expected);
        json_set_integer(detail, "found", wrong->found);
        json_set_integer(detail, "count", (int64_t)wrong->count);
    }
    job_event(rail->job, (struct event){.kind = "mismatch",
                                        .part = rail->part->name,
                                        .peer = *rail->peer ? rail->peer : NULL,
                                        .message = e->text,
                                        .detail = detail});
}

static enum status conclude(const struct end *end, struct err *e)
{
    rail_report_mismatch(&end->rail, &end->session.mismatch, rail_memory_names[end->memory],
                         &end->err);
    return err_failed(&end->err) ? err_set(e, end->err.status, "%s", end->err.text) : e->status;
}

enum status rail_run_end(const struct rail *rail, int memory, bool initiates,
                         struct rdma_channel *channel, struct err *e)
{
    struct end end = {.rail = *rail, .memory = memory, .initiates = initiates, .channel = channel};
    start(&end);
    join(&end);
    return conclude(&end, e);
}

enum status rail_loop_back(const struct rail *rail, int memory, struct err *e)
{
    struct rdma_channel channels[2];
    if (channel_pair(channels, e))
        return e->status;
    struct end ends[2] = {
        {.rail = *rail, .memory = memory, .initiates = true, .channel = &channels[0]},
        {.rail = *rail, .memory = memory, .channel = &channels[1]},
    };
    start(&ends[0]);
    start(&ends[1]);
    join(&ends[0]);
    join(&ends[1]);
    return conclude(&ends[channels[0].peer_failed && err_failed(&ends[1].err)], e);
}
