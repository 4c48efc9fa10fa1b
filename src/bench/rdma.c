/* Every RDMA port, one after another. The limits are in data/limits/default/rdma.yaml. */
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/text.h"
#include "bench/bench.h"
#include "bench/health/ports.h"
#include "bench/rdma/rail.h"
#include "device/nic_parts.h"
#include "ranks/launch.h"
#include "ranks/ranks.h"

/* The rank whose ports face ours: of N ranks, r and r + N/2. */
struct partner {
    struct ranks *ranks;
    const struct rank_info *info;
    bool leads;          /* this rank is the lower: it listens, and initiates first */
    struct token secret; /* that the listener asks for */
    int listener;        /* -1 if there is none */
    json_object *card;   /* the partner's */
};

#define SECRET_S 10.0

/* Only a port that is down is at fault. */
static enum status require_ready(const struct nic *nic, struct err *e)
{
    struct err why = {0};
    if (nic->withheld)
        return err_set(e, ST_UNAVAILABLE, "%s was not given to this container", nic->name);
    if (nic_require_active(nic, &why))
        err_set(e, nic->linked ? ST_UNAVAILABLE : why.status, "%s", why.text);
    return e->status;
}

static json_object *card_of(const struct rail *rails, size_t count, int tcp_port,
                            const struct token *secret)
{
    json_object *card = json_object_new_object();
    json_set_text(card, "secret", secret->text);
    json_set_integer(card, "tcp_port", tcp_port);
    json_set_integer(card, "memories", rails->options->memories);
    for (const struct rail *rail = rails; rail < rails + count; rail++) {
        json_object *port = json_object_new_object();
        json_set_text(port, "name", rail->nic.name);
        struct err why = {0};
        json_set_integer(port, "rail", rail->nic.rail);
        json_set_number(port, "gbps", rail_usual_gbps(rail, rails, count));
        json_set_bool(port, "active", rail->nic.active);
        json_set_bool(port, "ready", !require_ready(&rail->nic, &why));
        json_set_bool(port, "gpu", rail->gpu != NULL);
        json_object_array_add(json_ensure_array(card, "ports"), port);
    }
    return card;
}

/* Every rank calls both, whatever fails. */
static enum status partner_connect(struct partner *partner, const struct rail *rails, size_t count,
                                   struct err *e)
{
    *partner = (struct partner){.listener = -1};
    struct ranks_options meeting = {.timeout_s = rails->options->patience_s};
    if (!(partner->ranks = ranks_join(&meeting, e)))
        return e->status;
    const struct rank_info *self = ranks_self(partner->ranks);
    if (self->size % 2)
        return err_set(e, ST_INPUT, "--peer needs an even number of ranks, not %d", self->size);
    partner->leads = self->rank < self->size / 2;
    partner->info = ranks_peer(partner->ranks, (self->rank + self->size / 2) % self->size);

    int tcp_port = 0;
    if (partner->leads)
        partner->listener = channel_listen(NULL, &tcp_port, e);
    launch_new_secret(&partner->secret, e);
    json_object *card = card_of(rails, count, tcp_port, &partner->secret);
    const char *line = json_line(card);
    struct ranks_piece *cards =
        ranks_gather(partner->ranks, "listing the ports", 0, RANKS_EVERY, line, strlen(line), e);
    json_object_put(card);
    if (!cards)
        return e->status;
    partner->card = json_tokener_parse(cards[partner->info->rank].bytes);
    free(cards);
    if (json_get_number(partner->card, "memories") != rails->options->memories)
        err_set(e, ST_INPUT, "rank %d was given another --memory", partner->info->rank);
    return e->status;
}

static void partner_leave(struct partner *partner, struct err *e)
{
    if (partner->listener >= 0)
        close(partner->listener);
    json_object_put(partner->card);
    if (partner->ranks)
        ranks_barrier(partner->ranks, "waiting for the other pairs", CHANNEL_PATIENCE_S, e);
    ranks_leave(partner->ranks, e);
}

/* Two lists of one length pair off in order, in which a lost rail keeps its place. */
static json_object *twin_of(const struct partner *partner, const struct rail *rail, size_t index,
                            size_t count)
{
    json_object *ports = json_get(partner->card, "ports");
    if (json_length(ports) == count || rail->nic.rail < 0 || rail->options->ports ||
        json_get_number(json_at(ports, 0), "rail") < 0)
        return json_at(ports, index);
    json_array_foreach (port, ports)
        if (json_get_number(port, "rail") == rail->nic.rail)
            return port;
    return NULL;
}

/* Fills in the rail's other end. False if there is nothing to measure, which is a failure unless
 * both ends are down. */
static bool partner_face(const struct partner *partner, struct rail *rail, json_object *port,
                         struct err *e)
{
    const char *name = json_get_text(port, "name"), *host = partner->info->host;
    if (!name && rail->nic.active)
        err_set(e, ST_UNAVAILABLE, "%s has no port to face %s", host, rail->nic.name);
    if (!name)
        return false;
    snprintf(rail->peer, sizeof rail->peer, "%s:%s", host, name);
    rail->on_the_wire = partner->info->node != ranks_self(partner->ranks)->node ||
                        strcmp(name, rail->nic.name) != 0;
    rail->peer_gbps = json_get_number(port, "gbps");
    rail->has_gpus &= json_get_bool(port, "gpu");
    if (!rail->nic.linked && !rail->nic.withheld && !json_get_bool(port, "active"))
        return false;
    if (!require_ready(&rail->nic, e) && !json_get_bool(port, "ready"))
        err_set(e, ST_UNAVAILABLE, "%s faces %s, which cannot be used", rail->nic.name, rail->peer);
    return !err_failed(e);
}

/* Whoever does not know the secret of our card is dropped. */
static struct rdma_channel accept_partner(const struct partner *partner, struct err *e)
{
    for (double end = clock_now_s() + CHANNEL_PATIENCE_S; clock_now_s() < end;) {
        struct err why = {0};
        struct rdma_channel channel =
            channel_accept(partner->listener, MAX(end - clock_now_s(), 0.1), &why);
        json_object *said = channel_swap(&channel, "meeting", NULL, SECRET_S, &why);
        const char *secret = json_get_text(said, "secret");
        bool known = secret && !strcmp(secret, partner->secret.text);
        json_object_put(said);
        if (known)
            return channel;
        if (channel.socket < 0) {
            err_set(e, why.status, "%s", why.text);
            break;
        }
        channel_close(&channel, &(struct err){0});
    }
    err_set(e, ST_SYSTEM, "%s did not connect", partner->info->host);
    return CHANNEL_NONE;
}

static struct rdma_channel call_partner(const struct partner *partner, struct err *e)
{
    int tcp_port = json_object_get_int(json_get(partner->card, "tcp_port"));
    struct rdma_channel channel =
        channel_connect(partner->info->address, tcp_port, NULL, CHANNEL_PATIENCE_S, e);
    json_object *said = json_object_new_object();
    json_set_text(said, "secret", json_get_text(partner->card, "secret"));
    json_object_put(channel_swap(&channel, "meeting", said, CHANNEL_PATIENCE_S, e));
    return channel;
}

/* Each end initiates in its turn. It keeps in step with the partner even after a failure. */
static enum status partner_run(struct partner *partner, const struct rail *rail, int memory,
                               struct err *e)
{
    int turns = rail->options->one_way ? 1 : 2;
    for (int turn = 0; turn < turns && !ranks_check(partner->ranks, &(struct err){0}); turn++) {
        struct err own = {0};
        struct rdma_channel channel =
            partner->leads ? accept_partner(partner, &own) : call_partner(partner, &own);
        if (!err_failed(&own))
            rail_run_end(rail, memory, partner->leads == (turn == 0), &channel, &own);
        channel_close(&channel, &own);
        /* A rank that is gone takes its queues with it, which says nothing about the port. */
        bool deserted = own.status != ST_WRONG_DATA &&
                        ranks_check(partner->ranks, &(struct err){0}) == ST_SYSTEM;
        if (err_failed(&own) && !deserted)
            err_set(e, own.status, "%s", own.text);
    }
    return ranks_check(partner->ranks, e);
}

#define AT(member) offsetof(struct rail_options, member)
#define SET_UP_S 12.0 /* of one pair of memories: a GPU context, and the retries of a dead path */

// clang-format off
static const struct opt options[] = {
    {.name = "ports", .type = OPT_TEXT, .offset = AT(ports), .value_name = "LIST",
     .automatic = OPT_ALL,
     .help = "Such as mlx5_0,mlx5_1:2 or nic0,nic3; by default every active one"},
    {.name = "peer", .type = OPT_FLAG, .offset = AT(peer),
     .help = "Measure to another rank of the launcher's job, not in loopback"},
    {.name = "verbs", .type = OPT_CHOICES, .offset = AT(verbs), .fallback = "all",
     .choices = rdma_verb_names, .help = "Each gives a bandwidth and a latency"},
    {.name = "memory", .type = OPT_CHOICES, .offset = AT(memories), .choices = rail_memory_names,
     .automatic = "cpu-cpu,gpu-gpu",
     .help = "The initiator's and the target's; by default cpu-cpu, and gpu-gpu on a port that is a GPU's nearest"},
    {.name = "size", .type = OPT_BYTES, .offset = AT(size), .automatic = "1M", .min = 1,
     .max = RDMA_MOST_MESSAGE_BYTES, .effect = OPT_MORE_IS_HARDER,
     .help = "Bytes of a message, for bandwidth; by default 1M, or less where little memory may be locked"},
    {.name = "latency-size", .type = OPT_BYTES, .offset = AT(latency_size), .fallback = "8", .min = 1,
     .max = RDMA_MOST_MESSAGE_BYTES, .help = "Bytes of a message, for latency"},
    {.name = "seconds", .type = OPT_SECONDS, .offset = AT(seconds), .fallback = "0.3s", .min = 0.003,
     .max = 86400, .effect = OPT_MORE_IS_HARDER,
     .help = "Of each bandwidth figure, and at most of each latency"},
    {.name = "queue-pairs", .type = OPT_INT, .offset = AT(queue_pairs), .automatic = "2", .min = 1,
     .max = RDMA_MOST_QUEUE_PAIRS, .effect = OPT_MORE_IS_HARDER,
     .help = "Connections that share the port; by default 2, but 8 above 200 Gb/s, on an EFA, and for each member of a bond"},
    {.name = "depth", .type = OPT_INT, .offset = AT(depth), .fallback = "16", .min = 1, .max = 4096,
     .effect = OPT_MORE_IS_HARDER,
     .help = "Messages in flight on each"},
    {.name = "both-ways", .type = OPT_FLAG, .offset = AT(both_ways), .effect = OPT_MORE_IS_HARDER,
     .help = "Both ends send at once, and their bandwidths are added"},
    {.name = "one-way", .type = OPT_FLAG, .offset = AT(one_way), .effect = OPT_LESS_IS_HARDER,
     .help = "With --peer, only the lower rank initiates, and not each in turn"},
    {.name = "patience", .type = OPT_SECONDS, .offset = AT(patience_s), .fallback = "2m", .min = 0.1,
     .effect = OPT_NO_EFFECT,
     .help = "With --peer, how long to wait for the other ranks to start"},
    {.name = "gid-index", .type = OPT_INT, .offset = AT(gid_index), .fallback = "-1", .min = -1,
     .max = 255, .effect = OPT_NO_EFFECT,
     .help = "The address to send from; -1 takes NCCL_IB_GID_INDEX, or the one that 'assay info' shows"},
    {.name = "pkey-index", .type = OPT_INT, .offset = AT(pkey_index), .fallback = "-1", .min = -1,
     .max = 65535, .effect = OPT_NO_EFFECT,
     .help = "InfiniBand's partition; -1 takes NCCL_IB_PKEY, or the first of which the port is a full member"},
    {.name = "service-level", .type = OPT_INT, .offset = AT(service_level), .fallback = "-1", .min = -1,
     .max = 15, .help = "InfiniBand's service level; -1 takes NCCL_IB_SL, or 0"},
    {.name = "traffic-class", .type = OPT_INT, .offset = AT(traffic_class), .fallback = "-1", .min = -1,
     .max = 255,
     .help = "RoCE's traffic class: four times the DSCP of the lossless queue; -1 takes NCCL_IB_TC, or 0"},
    {.name = "rdma-cm", .type = OPT_FLAG, .offset = AT(rdma_cm),
     .help = "Connect through rdma_cm, from each port's IP address"},
    {0},
};
// clang-format on

static bool has_rails(const struct job *job)
{
    for (size_t i = 0; i < job->part_count; i++)
        if (part_has_role(&job->parts[i], nic_role_names[NIC_RAIL]))
            return true;
    return false;
}

/* Beside rails, an Ethernet port without an address of its own is not set up for RDMA: a virtual
 * switch's uplink, for one. Other nodes' data ports need not be on the same network at all. */
static bool is_tested(const struct job *job, const struct part *part, const struct nic *nic,
                      bool with_peer)
{
    struct nic_gid gid;
    if (part->state.hidden)
        return false;
    if (with_peer)
        return nic_is_fabric(nic, has_rails(job));
    return !part->state.unusable &&
           (nic->role == NIC_RAIL || !nic->ethernet || !has_rails(job) ||
            (!nic_choose_gid(nic, -1, &gid, &(struct err){0}) && !gid.link_local));
}

static const struct part *gpu_for(const struct job *job, const struct rail *rail)
{
    const struct part *nearest = NULL, *served = NULL;
    int most = -1;
    for (size_t i = 0; i < job->chosen_count; i++) {
        const struct part *gpu = job->chosen[i];
        const char *its_port = json_get_text(gpu->json, "nic");
        if (strcmp(gpu->kind, "gpu") != 0)
            continue;
        if (same_text(gpu->name, json_get_text(rail->part->json, "gpu")))
            return gpu;
        if (!served && same_text(its_port, rail->part->name))
            served = gpu;
        int nearness = nic_nearness(&rail->nic, gpu->pci);
        nearest = nearness > most ? gpu : nearest;
        most = MAX(most, nearness);
    }
    return served ? served : rail->options->memories ? nearest : NULL;
}

/* Those that `name` stands for; all for NULL. */
static void add_rails(struct job *job, const struct rail_options *o, const char *name,
                      struct rail **rails, size_t *count)
{
    for (const struct part *part = job->parts; part < job->parts + job->part_count; part++) {
        struct rail rail = {.job = job, .options = o, .part = part};
        if (!nic_of_part(part, &rail.nic))
            continue;
        bool named = name && (!strcmp(name, part->name) || !strcmp(name, rail.nic.device) ||
                              !strcmp(name, rail.nic.name));
        if (name ? !named : !is_tested(job, part, &rail.nic, o->peer))
            continue;
        rail.gpu = gpu_for(job, &rail);
        rail.has_gpus = rail.gpu != NULL;
        *APPEND(*rails, *count) = rail;
    }
}

static int by_rail(const void *left, const void *right)
{
    return ((const struct rail *)left)->nic.rail - ((const struct rail *)right)->nic.rail;
}

static struct rail *choose_rails(struct job *job, const struct rail_options *o, size_t *count,
                                 struct err *e)
{
    struct rail *rails = NULL;
    char *list = xstrdup(o->ports ? o->ports : ""), *rest = list;
    *count = 0;
    if (!o->ports)
        add_rails(job, o, NULL, &rails, count);
    if (*count && o->peer && has_rails(job))
        qsort(rails, *count, sizeof *rails, by_rail);
    for (char *name; (name = strtok_r(rest, ", ", &rest));) {
        size_t before = *count;
        add_rails(job, o, name, &rails, count);
        if (*count == before)
            err_set(
                e, ST_INPUT,
                "--ports: this node has no '%s' that can be tested; 'assay info' lists its ports",
                name);
    }
    free(list);
    if (!*count && o->ports)
        err_set(e, ST_INPUT, "--ports: expected names such as mlx5_0");
    else if (!*count)
        err_set(e, ST_UNAVAILABLE, "no port is open to this process");
    return rails;
}

static bool is_fault(enum status status)
{
    return status == ST_DEVICE || status == ST_TIMEOUT || status == ST_WRONG_DATA;
}

/* 1 if it went well, 0 with the fault as its note, and otherwise unreadable. */
static void report_state(const struct rail *rail, const char *name, const struct err *failure,
                         bool is_zero)
{
    bool unknown = err_failed(failure) && !is_zero;
    job_metric(rail->job, (struct metric){.name = name,
                                          .part = rail->part->name,
                                          .peer = *rail->peer ? rail->peer : NULL,
                                          .value = unknown ? NAN : (double)!is_zero,
                                          .unit = "",
                                          .better = BETTER_HIGHER,
                                          .reason = unknown ? failure->text : NULL,
                                          .note = is_zero ? failure->text : NULL});
}

static enum status run_memory(const struct rail *rail, struct partner *partner, int memory,
                              struct err *e)
{
    if (partner)
        return partner_run(partner, rail, memory, e);
    return err_failed(e) ? e->status : rail_loop_back(rail, memory, e);
}

static void run_rail(const struct rail *rail, struct partner *partner, struct err *e)
{
    unsigned memories = rail->options->memories;
    for (int memory = 0; memory < MEMORY_PAIRS; memory++)
        if (memories ? memories >> memory & 1 : memory == CPU_CPU)
            run_memory(rail, partner, memory, e);
    if (memories || !rail->has_gpus || (!partner && err_failed(e)))
        return;
    /* Nobody asked for GPU memory by name, so its absence is a reading and not a skip. */
    struct err direct = {0};
    run_memory(rail, partner, GPU_GPU, &direct);
    if (err_failed(&direct) && direct.status != ST_UNAVAILABLE)
        err_set(e, direct.status, "%s", direct.text);
    if (!err_failed(e))
        report_state(rail, "gpu_direct", &direct, err_failed(&direct));
}

/* One bad port does not stop the others. The gravest failure is the outcome. */
static void run_rails(struct rail *rails, size_t count, struct partner *partner, struct err *e)
{
    for (size_t i = 0; i < count; i++) {
        struct rail *rail = &rails[i];
        struct err failure = {0};
        rail->share = (double)i / (double)count;
        if (partner ? partner_face(partner, rail, twin_of(partner, rail, i, count), &failure)
                    : rail->nic.active)
            run_rail(rail, partner, &failure);
        else if (rail->options->ports)
            nic_require_active(&rail->nic, &failure);
        else if (!err_failed(&failure))
            continue;
        if (failure.status != ST_WRONG_DATA)
            report_state(rail, "works", &failure, is_fault(failure.status));
        if (is_fault(failure.status) && !is_fault(e->status))
            err_clear(e);
        if (err_failed(&failure))
            err_set(e, failure.status, "%s: %s", rail->part->name, failure.text);
    }
}

static void run_with_partner(struct rail *rails, size_t count, struct err *e)
{
    struct partner partner;
    struct err job_failure = {0}; /* a bad port here must not stop the other pairs */
    if (!partner_connect(&partner, rails, count, &job_failure) && partner.info)
        run_rails(rails, count, &partner, e);
    partner_leave(&partner, &job_failure);
    if (err_failed(&job_failure))
        err_set(e, job_failure.status == ST_INPUT ? ST_INPUT : ST_SYSTEM, "%s", job_failure.text);
}

static enum status run(struct job *job, const void *values, struct err *e)
{
    const struct rail_options *o = values;
    size_t count;
    struct rail *rails = choose_rails(job, o, &count, e);
    if (!err_failed(e) && (o->peer || !rdma_load(e))) {
        struct port_baseline *baselines = ports_take_baseline(job);
        if (!o->ports)
            ports_report_rails(job);
        rdma_load(&(struct err){0}); /* before any thread; a peer hears of a failure port by port */
        if (o->peer)
            run_with_partner(rails, count, e);
        else
            run_rails(rails, count, NULL, e);
        ports_report_changes(job, baselines);
        free(baselines);
    }
    free(rails);
    return e->status;
}

static const char *absent(const struct job *job)
{
    static const char *const reasons[] = {
        "no RDMA port", "no RDMA port is active",
        "no active RDMA port is set up for RDMA and open to this process",
        "no subnet manager has configured the RDMA ports"};
    size_t reason = 0;
    for (const struct part *part = job->parts; part < job->parts + job->part_count; part++) {
        struct nic nic;
        if (!nic_of_part(part, &nic))
            continue;
        if (nic.active && is_tested(job, part, &nic, false))
            return NULL;
        reason = MAX(reason, nic.active ? 2U : nic.linked ? 3U : 1U);
    }
    return reasons[reason];
}

/* One node would take the second reading alone, after its partner has left. */
static bool runs_once(const void *values)
{
    return ((const struct rail_options *)values)->peer;
}

static double duration_s(const void *values)
{
    const struct rail_options *o = values;
    struct nic *nics;
    double ports = (double)nic_list(&nics);
    free(nics);
    double turns = (o->memories ? __builtin_popcount(o->memories) : 2) * (o->peer ? 2 : 1);
    return ports * turns * (SET_UP_S + __builtin_popcount(o->verbs) * 2 * o->seconds) +
           (o->peer ? MAX(o->patience_s, CHANNEL_PATIENCE_S) : 0);
}

static enum status validate(const void *values, struct err *e)
{
    if (((const struct rail_options *)values)->peer && !ranks_launcher())
        return err_set(e, ST_INPUT,
                       "--peer needs a launcher that starts one rank on each of two nodes or more");
    struct nic *nics;
    struct err roles = {0};
    size_t count = nic_list_adapters(&nics, &roles);
    if (roles.status == ST_INPUT)
        err_set(e, ST_INPUT, "%s", roles.text);
    if (count)
        nic_choose_nearest(nics, count, NULL, 0, NULL, e);
    free(nics);
    return e->status;
}

const struct bench bench_rdma = {
    .name = "rdma",
    .summary = "Bandwidth and latency of every RDMA port, in loopback or to a peer rank",
    .options = options,
    .options_size = sizeof(struct rail_options),
    .target = BENCH_ON_NODE,
    .validate = validate,
    .absent = absent,
    .runs_once = runs_once,
    .duration_s = duration_s,
    .run = run,
};
