/* Forming a group and ending it. */
#include "engine/collective/comm_group.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "engine/collective/nccl_log.h"

#define AMPLE_S 600.0 /* for a transport's own waits, which the watchdog normally cuts short */
#define NETWORK_POLL_S 0.002

/* What each process tells all others. */
struct summary {
    int group, count, sharers;
    uint64_t room;
};

static void watch(const struct comm_group *comm, const char *phase)
{
    ranks_watch(comm->ranks, phase, comm->request.timeout_s);
}

struct comm_text comm_group_library(const struct comm_group *comm)
{
    struct comm_text out;
    int version = comm->transport->version, major = version < 10000 ? 1000 : 10000;
    snprintf(out.text, sizeof out.text, version ? "%s %d.%d.%d" : "%s", comm->transport->name,
             version / major, version % major / 100, version % 100);
    return out;
}

struct comm_text comm_group_name_rank(const struct comm_group *comm, size_t index)
{
    struct comm_text out;
    const struct rank_identity *position = &comm->identities[index];
    snprintf(out.text, sizeof out.text, "rank %zu (%s%s%s on %.100s)", index, position->part,
             *position->pci ? " at " : "", position->pci,
             ranks_peer(comm->ranks, position->process)->host);
    return out;
}

/* Ranks that share a GPU pose as hosts of their own. */
static bool asks_for_network(const struct comm_group *comm)
{
    return comm->request.on_network && (ranks_self(comm->ranks)->nodes > 1 || comm->request.share);
}

bool comm_group_knows_network(const struct comm_group *comm)
{
    return asks_for_network(comm) && comm->transport->network;
}

static void open_devices(struct comm_group *comm, struct err *e)
{
    const struct comm_group_request *request = &comm->request;
    watch(comm, "opening the devices");
    for (int i = 0; i < request->count && !err_failed(e); i++) {
        struct local_rank *member = &comm->members[i];
        member->part = request->parts[i];
        member->device = device_open(member->part, e);
        member->caller.queue = request->default_stream ? queue_create_default(member->device, e)
                                                       : queue_create(member->device, e);
        member->wrong = device_alloc(member->device, MEMORY_DEVICE, sizeof *member->wrong, e);
        if (err_prefix(e, "%s", member->part->name) == ST_OK)
            comm->on_gpus = device_info(member->device)->is_gpu;
    }
    if (err_failed(e))
        return;
    watch(comm, "loading the collective library");
    bool alone = request->may_be_alone && request->count * ranks_self(comm->ranks)->size == 1;
    bool by_library = !alone && !request->unconnected && (comm->on_gpus || request->library);
    if (by_library && asks_for_network(comm))
        nccl_log_start();
    comm->transport = by_library ? transport_nccl(request->library, request->parts[0]->backend, e)
                                 : &transport_host;
}

static void compare_processes(struct comm_group *comm, struct err *e)
{
    if (err_failed(e))
        return;
    const char *options = comm->request.options;
    char *library = xformat("The collective library=%s", comm_group_library(comm).text);
    char *asked = xformat("The command line=%s", options ? options : "");
    const char *facts[] = {library, "Assay's version=" ASSAY_VERSION, asked, NULL};
    comm->differences = ranks_compare(comm->ranks, facts, e);
    free(library);
    free(asked);
}

/* Without an RDMA port, the library has only sockets. */
static struct link_rate_ports network_of(const struct rank_info *self)
{
    struct link_rate_ports ports = link_rate_of_ports();
    if (!(ports.each > 0))
        ports = (struct link_rate_ports){link_rate_of_interface(self->address).gbps / 8, 1, 1};
    return ports;
}

static struct rank_identity identity_of(const struct comm_group *comm,
                                        const struct local_rank *member)
{
    const struct device_info *info = device_info(member->device);
    const struct part *part = member->part;
    struct rank_identity position = {.process = ranks_self(comm->ranks)->rank,
                                     .group = comm->request.group,
                                     .ordinal = info->ordinal};
    snprintf(position.part, sizeof position.part, "%s", part->name);
    snprintf(position.model, sizeof position.model, "%s", info->name);
    snprintf(position.pci, sizeof position.pci, "%s", info->pci);
    snprintf(position.pci_id, sizeof position.pci_id, "%s", part->pci_id ? part->pci_id : "");
    snprintf(position.uuid, sizeof position.uuid, "%s", info->uuid);
    snprintf(position.serial, sizeof position.serial, "%s", part->serial ? part->serial : "");
    snprintf(position.domain, sizeof position.domain, "%s", part_nvlink_domain(part).text);
    const struct rank_info *self = ranks_self(comm->ranks);
    if (self->nodes > 1 && !self->local_rank && member == comm->members)
        position.network = network_of(self);
    return position;
}

static bool same_device(const struct comm_group *comm, const struct rank_identity *a,
                        const struct rank_identity *b)
{
    return strcmp(a->uuid, b->uuid) == 0 && (*a->uuid || strcmp(a->part, b->part) == 0) &&
           ranks_peer(comm->ranks, a->process)->node == ranks_peer(comm->ranks, b->process)->node;
}

static int compare_devices(const void *left, const void *right, void *comm)
{
    const struct ranks *ranks = ((const struct comm_group *)comm)->ranks;
    const struct rank_identity *a = *(const struct rank_identity *const *)left;
    const struct rank_identity *b = *(const struct rank_identity *const *)right;
    int order = ranks_peer(ranks, a->process)->node - ranks_peer(ranks, b->process)->node;
    order = order ? order : *a->uuid ? strcmp(a->uuid, b->uuid) : strcmp(a->part, b->part);
    return order ? order : (a > b) - (a < b);
}

/* NCCL would answer two ranks on one GPU with "invalid usage". */
static int count_sharers(struct comm_group *comm, struct err *e)
{
    size_t world = (size_t)comm->world;
    const struct rank_identity **sorted = xcalloc(world, sizeof *sorted);
    for (size_t i = 0; i < world; i++)
        sorted[i] = &comm->identities[i];
    qsort_r(sorted, world, sizeof *sorted, compare_devices, comm);
    int most = 1, run = 1;
    for (size_t i = 1; i < world; i++) {
        const struct rank_identity *a = sorted[i - 1], *b = sorted[i];
        run = same_device(comm, a, b) ? run + 1 : 1;
        most = MAX(most, run);
        if (run > 1 && comm->on_gpus && a->group == b->group &&
            (!comm->request.share || a->process == b->process))
            err_set(e, ST_UNAVAILABLE,
                    "%s and rank %d are on one GPU: give each its own, or a process each and "
                    "ASSAY_SHARE_GPU=1",
                    comm_group_name_rank(comm, (size_t)(a - comm->identities)).text,
                    (int)(b - comm->identities));
    }
    free(sorted);
    return most;
}

static int gather_identities(struct comm_group *comm, struct err *e)
{
    size_t count = (size_t)comm->request.count;
    struct rank_identity *mine = xcalloc(count, sizeof *mine);
    for (size_t i = 0; i < count; i++)
        mine[i] = identity_of(comm, &comm->members[i]);
    struct ranks_piece *pieces =
        ranks_gather(comm->ranks, "listing the devices", comm->request.timeout_s, 0, mine,
                     count * sizeof *mine, e);
    free(mine);
    if (!pieces)
        return 0;
    for (int process = 0; process < ranks_self(comm->ranks)->size; process++)
        for (size_t at = 0; at + sizeof *mine <= pieces[process].size; at += sizeof *mine) {
            size_t index = (size_t)comm->world++;
            memcpy(APPEND(comm->identities, index), pieces[process].bytes + at, sizeof *mine);
        }
    free(pieces);
    return count_sharers(comm, e);
}

static void gather_ranks(struct comm_group *comm, struct err *e)
{
    if (err_failed(e))
        return;
    const struct rank_info *self = ranks_self(comm->ranks);
    struct summary mine = {comm->request.group, comm->request.count, gather_identities(comm, e),
                           UINT64_MAX};
    for (int i = 0; i < mine.count; i++) {
        struct device *device = comm->members[i].device;
        uint64_t room =
            comm->on_gpus ? device_info(device)->memory_bytes : device_free_bytes(device, e);
        mine.room = MIN(mine.room, room);
    }
    struct summary *all = xcalloc((size_t)self->size, sizeof *all);
    ranks_allgather(comm->ranks, "counting the ranks", comm->request.timeout_s, &mine, sizeof mine,
                    all, e);
    comm->groups = xcalloc((size_t)self->size, sizeof(int));
    comm->counts = xcalloc((size_t)self->size, sizeof(int));
    comm->world = 0;
    comm->room = mine.room;
    comm->sharers = MAX(all[0].sharers, 1);
    for (int process = 0; process < self->size; process++) {
        comm->groups[process] = all[process].group;
        comm->counts[process] = all[process].count;
        comm->world += all[process].count;
        comm->size += all[process].group == mine.group ? all[process].count : 0;
        comm->room = MIN(comm->room, all[process].room);
    }
    comm->room /= (uint64_t)comm->sharers;
    free(all);
}

/* Groups are few, so each is numbered in a pass of its own. */
static void number_ranks(struct comm_group *comm)
{
    bool *done = xcalloc((size_t)comm->world, sizeof *done);
    for (int first = 0; first < comm->world; first++)
        for (int i = done[first] ? comm->world : first, rank = 0; i < comm->world; i++)
            if (comm->identities[i].group == comm->identities[first].group) {
                comm->identities[i].rank = rank++;
                done[i] = true;
            }
    free(done);
}

struct comm_group *comm_group_open(struct ranks *ranks, const struct comm_group_request *request,
                                   struct err *e)
{
    struct comm_group *comm = xcalloc(1, sizeof *comm);
    comm->ranks = ranks;
    comm->request = *request;
    comm->members = xcalloc((size_t)MAX(request->count, 1), sizeof *comm->members);
    comm->reports = ranks_self(ranks)->rank == 0;
    pthread_mutex_init(&comm->lock, NULL);
    pthread_cond_init(&comm->changed, NULL);
    /* No context is made until every process has looked whether its GPUs are busy. */
    if (ranks_barrier(ranks, "choosing the devices", request->timeout_s, e) != ST_OK)
        return comm;
    open_devices(comm, e);
    compare_processes(comm, e);
    gather_ranks(comm, e);
    if (comm->reports && !err_failed(e))
        number_ranks(comm);
    return comm;
}

/* NCCL takes ranks with different host ids for different machines, and joins them by sockets. */
static void pose_as_own_host(const struct rank_info *self)
{
    char id[32];
    snprintf(id, sizeof id, "assay-rank-%d", self->rank);
    setenv("NCCL_HOSTID", id, 1);
    if (self->nodes == 1)
        setenv("NCCL_SOCKET_IFNAME", "lo", 0);
}

static void create_communicators(struct comm_group *comm, struct endpoint_address *cards,
                                 struct err *e)
{
    const struct rank_info *self = ranks_self(comm->ranks);
    struct communicator_request request = {
        .size = comm->size,
        .address = self->address,
        .timeout_s = comm->request.timeout_s > 0 ? 2 * comm->request.timeout_s : AMPLE_S,
        .cta_policy = comm->request.cta_policy};
    for (int process = 0; process < self->rank; process++)
        if (comm->groups[process] == comm->request.group)
            request.rank += comm->counts[process];
    for (int i = 0; i < comm->request.count && !err_failed(e); i++, request.rank++) {
        struct operation_caller *caller = &comm->members[i].caller;
        request.device = comm->members[i].device;
        caller->transport = comm->transport;
        caller->communicator = comm->transport->create(&request, &cards[i], e);
    }
}

/* Most cards are blank, so they travel without their trailing zeros. The caller frees them. */
static struct endpoint_address *swap_cards(struct comm_group *comm,
                                           const struct endpoint_address *mine, struct err *e)
{
    size_t size = (size_t)comm->request.count * sizeof *mine;
    while (size && !((const char *)mine)[size - 1])
        size--;
    struct ranks_piece *pieces = ranks_gather(comm->ranks, "swapping addresses",
                                              comm->request.timeout_s, RANKS_EVERY, mine, size, e);
    struct endpoint_address *cards = xcalloc((size_t)comm->size, sizeof *cards), *next = cards;
    for (int process = 0; pieces && process < ranks_self(comm->ranks)->size; process++) {
        if (comm->groups[process] != comm->request.group)
            continue;
        size_t room = (size_t)comm->counts[process] * sizeof *cards;
        memcpy(next, pieces[process].bytes, MIN(pieces[process].size, room));
        next += comm->counts[process];
    }
    free(pieces);
    return cards;
}

static void connect_thread(struct driver_thread *thread, const void *cards, struct err *e)
{
    const struct transport *transport = thread->comm->transport;
    if (thread->count > 1)
        transport->begin(e);
    for (int i = 0; i < thread->count && !err_failed(e); i++)
        transport->connect(thread->members[i].caller.communicator, cards, e);
    if (thread->count > 1)
        transport->end(e);
}

struct network_watch {
    struct comm_group *comm;
    atomic_bool connected; /* or failed to */
    struct err e;
};

static void *await_network(void *state)
{
    struct network_watch *w = state;
    while (!w->connected && !*w->comm->transport->network().name)
        clock_sleep_s(NETWORK_POLL_S);
    w->comm->request.on_network(w->comm->request.state, w->comm, &w->e);
    watch(w->comm, "connecting");
    return NULL;
}

static enum status connect_all(struct comm_group *comm, const struct endpoint_address *cards,
                               struct err *e)
{
    if (err_failed(e))
        return e->status;
    watch(comm, "connecting");
    struct network_watch w = {.comm = comm};
    pthread_t watcher;
    bool watched = comm_group_knows_network(comm);
    if (watched && pthread_create(&watcher, NULL, await_network, &w) != 0)
        return err_set(e, ST_SYSTEM, "cannot start a thread");
    comm_group_run(comm, connect_thread, cards, e);
    w.connected = true;
    if (watched)
        pthread_join(watcher, NULL);
    return err_failed(&w.e) ? err_set(e, w.e.status, "%s", w.e.text) : e->status;
}

static void agree_on_types(struct comm_group *comm, struct err *e)
{
    const struct transport *transport = comm->transport;
    unsigned mine = (1u << ELEMENT_TYPE_COUNT) - 1;
    for (int i = 0; i < comm->request.count && transport->has_type; i++)
        for (enum element_type type = 0; type < ELEMENT_TYPE_COUNT; type++)
            if (!transport->has_type(comm->members[i].caller.communicator, type))
                mine &= ~(1u << type);
    size_t processes = (size_t)ranks_self(comm->ranks)->size;
    unsigned *all = xcalloc(processes, sizeof *all);
    ranks_allgather(comm->ranks, "connecting", comm->request.timeout_s, &mine, sizeof mine, all, e);
    for (size_t i = 0; i < processes; i++)
        mine &= all[i];
    comm->types = mine;
    free(all);
}

enum status comm_group_connect(struct comm_group *comm, struct err *e)
{
    if (err_failed(e))
        return e->status;
    if (comm->on_gpus && comm->request.share && comm->sharers > 1)
        pose_as_own_host(ranks_self(comm->ranks));
    watch(comm, "starting the collective library");
    struct endpoint_address *mine = xcalloc((size_t)comm->request.count, sizeof *mine);
    create_communicators(comm, mine, e);
    struct endpoint_address *cards = swap_cards(comm, mine, e);
    if (connect_all(comm, cards, e) == ST_OK)
        agree_on_types(comm, e);
    free(cards);
    free(mine);
    return e->status;
}

static char *allocate(struct local_rank *member, const struct comm_buffer_request *request,
                      struct err *e)
{
    const struct transport *transport = member->caller.transport;
    if (transport->alloc && request->kind == MEMORY_DEVICE && !err_failed(e))
        return transport->alloc(member->caller.communicator, MAX(request->bytes, 1), e);
    return device_alloc(member->device, request->kind, request->bytes, e);
}

static void enrol_thread(struct driver_thread *thread, const struct comm_buffer_request *request,
                         struct err *e)
{
    const struct transport *transport = thread->comm->transport;
    transport->begin(e);
    for (int i = 0; i < 2 * thread->count && !err_failed(e); i++) {
        const struct local_rank *member = &thread->members[i / 2];
        transport->enrol(member->caller.communicator,
                         i % 2 ? member->buffers.receive : member->buffers.send, request->bytes,
                         request->registration, e);
    }
    transport->end(e);
}

static void use_kernels(struct driver_thread *thread, const struct comm_buffer_request *request,
                        struct err *e)
{
    const struct transport *transport = thread->comm->transport;
    if (!transport->use_kernel) {
        err_set(e, ST_UNAVAILABLE, "device kernels need NCCL on GPUs");
        return;
    }
    transport->begin(e);
    for (int i = 0; i < thread->count && !err_failed(e); i++)
        transport->use_kernel(thread->members[i].caller.communicator, request->kernel,
                              request->kernel_blocks, e);
    transport->end(e);
    err_prefix(e, "device kernel %d cannot run here", request->kernel);
    if (e->status == ST_SYSTEM || e->status == ST_COLLECTIVE)
        e->status = ST_UNAVAILABLE;
}

static void allocate_thread(struct driver_thread *thread, const void *state, struct err *e)
{
    const struct comm_buffer_request *request = state;
    for (int i = 0; i < thread->count && !err_failed(e); i++) {
        struct local_rank *member = &thread->members[i];
        member->buffers.send = allocate(member, request, e);
        member->buffers.receive = allocate(member, request, e);
        err_prefix(e, "%s", member->part->name);
    }
    if (request->registration && request->bytes && thread->comm->transport->enrol && !err_failed(e))
        enrol_thread(thread, request, e);
    if (request->kernel && !err_failed(e))
        use_kernels(thread, request, e);
}

enum status comm_group_allocate(struct comm_group *comm, const struct comm_buffer_request *request,
                                struct err *e)
{
    if (err_failed(e))
        return e->status;
    comm->buffer_bytes = request->bytes;
    watch(comm, "allocating buffers");
    return comm_group_run(comm, allocate_thread, request, e);
}

static void leave_thread(struct driver_thread *thread, const void *state, struct err *e)
{
    (void)state, (void)e;
    struct communicator **communicator = &thread->members[0].caller.communicator;
    if (*communicator)
        thread->comm->transport->leave(*communicator, false);
    *communicator = NULL;
}

static void close_members(struct comm_group *comm)
{
    for (int i = 0; i < comm->request.count; i++) {
        struct local_rank *member = &comm->members[i];
        if (member->caller.communicator)
            comm->transport->leave(member->caller.communicator, true);
        device_close(member->device);
        free(member->samples);
    }
}

enum status comm_group_leave(struct comm_group *comm, struct err *e)
{
    bool orderly = ranks_barrier(comm->ranks, "finishing", comm->request.timeout_s, e) == ST_OK;
    if (orderly) {
        /* A communicator may wait for the others of its process, so each leaves in a thread. */
        comm->request.per_thread = 1;
        watch(comm, "disconnecting");
        comm_group_run(comm, leave_thread, NULL, e);
        close_members(comm);
    }
    ranks_leave(comm->ranks, e);
    if (!orderly && !comm->on_gpus)
        close_members(comm);
    pthread_mutex_destroy(&comm->lock);
    pthread_cond_destroy(&comm->changed);
    free(comm->differences);
    free(comm->identities);
    free(comm->groups);
    free(comm->counts);
    free(comm->members);
    free(comm);
    return e->status;
}
