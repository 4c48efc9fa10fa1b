/* Which ports are the GPUs' rails. The answer must not change when one is down, slow or lost. */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "device/nic_sysfs.h"
#include "device/pci.h"

/* So many adapters of one kind are a compute fabric, even where no PCIe switch is in sight. */
#define FEWEST_FOR_A_SET 4

/* Nobody builds a node with so many GPUs and all their adapters but one. */
#define FEWEST_FOR_A_LOSS 8

struct candidate {
    struct nic *nic;
    int *nearness; /* to each GPU */
    int nearest;   /* the highest of those */
    bool allowed, chosen, spare;
    int liking; /* among the ports of the kind, which to take first */
};

struct layout {
    struct candidate *ports, *end;
    struct pci_gpu *gpus;
    size_t count, gpu_count;
    size_t *load; /* how many rails each GPU has */
};

static bool is_beside_a_gpu(const struct candidate *port)
{
    return port->nearest >= NIC_SAME_SWITCH;
}

static bool are_alike(const struct nic *a, const struct nic *b)
{
    if (!*a->board || !*b->board)
        return !strcmp(a->pci_id, b->pci_id);
    return !strcmp(a->board, b->board) ||
           (a->active && b->active && a->ethernet == b->ethernet && a->rate_gbps == b->rate_gbps);
}

static bool share_an_adapter(const struct nic *a, const struct nic *b)
{
    return !strncmp(a->pci, b->pci, strcspn(a->pci, "."));
}

/* The ports that are like one. */
struct kind {
    const struct nic *model;
    size_t ports, adapters, beside;
    bool is_set;
    int least_nearness; /* of a rail to its GPU */
};

static bool is_of(const struct candidate *port, const struct nic *model)
{
    return port->allowed && *port->nic->pci && are_alike(port->nic, model);
}

static struct kind kind_of(const struct layout *layout, const struct nic *model)
{
    struct kind kind = {.model = model};
    for (struct candidate *port = layout->ports; port < layout->end; port++) {
        if (!is_of(port, model))
            continue;
        const struct candidate *first = layout->ports;
        while (!is_of(first, model) || !share_an_adapter(first->nic, port->nic))
            first++;
        kind.ports++;
        kind.adapters += first == port;
        kind.beside += first == port && is_beside_a_gpu(port);
    }
    kind.is_set = kind.adapters >= FEWEST_FOR_A_SET || kind.beside >= FEWEST_FOR_A_SET - 1 ||
                  2 * kind.beside >= layout->gpu_count;
    if (2 * kind.beside > kind.adapters || kind.beside >= layout->gpu_count)
        kind.least_nearness = NIC_SAME_SWITCH;
    return kind;
}

static bool is_better(const struct layout *layout, struct kind a, struct kind b)
{
    size_t a_serves = a.is_set ? MIN(a.adapters, layout->gpu_count) : 0;
    size_t b_serves = b.is_set ? MIN(b.adapters, layout->gpu_count) : 0;
    double a_rate = a.model->linked ? a.model->rate_gbps : 0;
    double b_rate = b.model->linked ? b.model->rate_gbps : 0;
    return a_serves != b_serves   ? a_serves > b_serves
           : a_rate != b_rate     ? a_rate > b_rate
           : a.beside != b.beside ? a.beside > b.beside
                                  : a.ports > b.ports;
}

/* An Ethernet adapter or two are a frontend, unless someone says otherwise. */
static struct kind best_kind(const struct layout *layout, bool named)
{
    struct kind best = {0};
    for (struct candidate *port = layout->ports; port < layout->end; port++) {
        if (!is_of(port, port->nic))
            continue;
        struct kind kind = kind_of(layout, port->nic);
        if ((kind.is_set || named || !port->nic->ethernet) &&
            (!best.model || is_better(layout, kind, best)))
            best = kind;
    }
    return best;
}

static bool are_in_one_place(const struct nic *a, const struct nic *b)
{
    return a->port == b->port && !strcmp(strchrnul(a->pci, '.'), strchrnul(b->pci, '.'));
}

/* As the second port of each adapter is, where only the first ones have cables. */
static bool is_spare(const struct layout *layout, const struct nic *model, const struct nic *nic)
{
    size_t in_place = 0, on_adapter = 0;
    bool any_linked = false;
    for (struct candidate *port = layout->ports; port < layout->end; port++) {
        if (!is_of(port, model))
            continue;
        if (are_in_one_place(port->nic, nic) && port->nic->linked)
            return false;
        in_place += are_in_one_place(port->nic, nic);
        on_adapter += share_an_adapter(port->nic, nic);
        any_linked |= port->nic->linked;
    }
    return nic->port && any_linked && on_adapter > 1 && (in_place > 1 || on_adapter == 2);
}

static int by_nearness(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    int order =
        a->nearest != b->nearest ? b->nearest - a->nearest : strcmp(a->nic->pci, b->nic->pci);
    return order ? order : (a->nic > b->nic) - (a->nic < b->nic);
}

static int by_liking(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    return a->liking != b->liking ? b->liking - a->liking : by_nearness(left, right);
}

/* The nearest with room, and of those the one with the fewest; -1 if there is none. */
static int gpu_for(const struct layout *layout, const struct candidate *port, size_t room,
                   int least_nearness)
{
    int best = -1;
    for (int gpu = 0; gpu < (int)layout->gpu_count; gpu++) {
        if (layout->load[gpu] >= room || port->nearness[gpu] < least_nearness)
            continue;
        if (best < 0 || port->nearness[gpu] > port->nearness[best] ||
            (port->nearness[gpu] == port->nearness[best] && layout->load[gpu] < layout->load[best]))
            best = gpu;
    }
    return best;
}

/* One model serves both networks. Beside InfiniBand ports that divide evenly among the GPUs, its
 * Ethernet ports are a frontend; beside others, they are rails that were set wrongly. */
static size_t leave_out_frontend(struct layout *layout, struct kind kind, size_t count)
{
    size_t infiniband = 0, gpus = layout->gpu_count;
    for (struct candidate *port = layout->ports; port < layout->end; port++)
        infiniband += port->chosen && !port->nic->ethernet;
    if (kind.model->ethernet || 2 * infiniband < count || !infiniband ||
        (gpus % infiniband && infiniband % gpus))
        return count;
    for (struct candidate *port = layout->ports; port < layout->end; port++) {
        port->spare |= port->nic->ethernet;
        port->chosen &= !port->spare;
    }
    return infiniband;
}

/* Each GPU gets the same number, so a storage port of the same model stays a data port. */
static void choose_ports(struct layout *layout, struct kind kind)
{
    size_t count = 0;
    for (struct candidate *port = layout->ports; port < layout->end; port++) {
        const struct nic *nic = port->nic;
        port->chosen = is_of(port, kind.model) && port->nearest >= kind.least_nearness;
        if (port->chosen && is_spare(layout, kind.model, nic)) {
            port->chosen = false;
            port->spare = true;
            port->nic->role_reason = "a spare port of its adapter";
        }
        port->liking = 8 * (nic->ethernet == kind.model->ethernet) +
                       4 * !strcmp(nic->board, kind.model->board) + 2 * nic->linked +
                       (nic->rate_gbps >= kind.model->rate_gbps);
        count += port->chosen;
    }
    count = leave_out_frontend(layout, kind, count);
    size_t each = MAX(1, (count + (layout->gpu_count - 1) / 2) / layout->gpu_count);
    qsort(layout->ports, layout->count, sizeof *layout->ports, by_liking);
    for (struct candidate *port = layout->ports; port < layout->end; port++) {
        int gpu = port->chosen ? gpu_for(layout, port, each, kind.least_nearness) : -1;
        port->chosen = gpu >= 0;
        if (port->chosen)
            layout->load[gpu]++;
    }
    memset(layout->load, 0, layout->gpu_count * sizeof *layout->load);
}

static void make_rail(const struct layout *layout, struct nic *nic, size_t gpu)
{
    nic->role = NIC_RAIL;
    nic->role_reason = NULL;
    nic->rail = (int)(gpu + layout->gpu_count * layout->load[gpu]++);
    memcpy(nic->gpu, layout->gpus[gpu].address, sizeof nic->gpu);
}

static size_t number_rails(struct layout *layout)
{
    size_t count = 0, numbered = 0;
    for (struct candidate *port = layout->ports; port < layout->end; port++)
        count += port->chosen;
    qsort(layout->ports, layout->count, sizeof *layout->ports, by_nearness);
    for (struct candidate *port = layout->ports; port < layout->end; port++) {
        if (port->chosen && layout->gpu_count) {
            int gpu = gpu_for(layout, port, CEIL_DIV(count, layout->gpu_count), 0);
            make_rail(layout, port->nic, (size_t)gpu);
        } else if (port->chosen) {
            port->nic->role = NIC_RAIL;
            port->nic->rail = (int)numbered++;
        }
    }
    return count;
}

/* False if no adapter of the rails' chip is there for this GPU, not even one that was left out. One
 * of another board may be for storage, unless it is all that a set lacks. */
static bool fill_gap(const struct layout *layout, struct kind kind, size_t gpu, size_t each,
                     bool is_lone)
{
    bool any = false;
    for (struct candidate *port = layout->ports; port < layout->end; port++) {
        struct nic *nic = port->nic;
        if (nic->role == NIC_RAIL || port->spare || strcmp(nic->pci_id, kind.model->pci_id) != 0 ||
            (kind.least_nearness && port->nearness[gpu] < NIC_SAME_SWITCH) ||
            (!(kind.least_nearness && is_lone) && !are_alike(nic, kind.model)))
            continue;
        any = true;
        if (nic->role == NIC_DATA && (port->allowed || nic->missing) && layout->load[gpu] < each)
            make_rail(layout, nic, gpu);
    }
    return any;
}

/* Boards hold GPUs in fours, and most have the same number of rails for every GPU, or one for every
 * second or fewer, as many on each half of the board. */
static bool has_gaps(const struct layout *layout, struct kind kind, size_t rails)
{
    size_t gpus = layout->gpu_count, each = CEIL_DIV(rails, gpus), on_first_half = 0;
    if (gpus % 4 || !rails || rails == each * gpus)
        return false;
    if (each > 1)
        return 4 * rails >= 3 * each * gpus;
    for (size_t gpu = 0; gpu < gpus / 2; gpu++)
        on_first_half += layout->load[gpu];
    return gpus % rails || (2 * rails == gpus && rails >= FEWEST_FOR_A_SET && kind.least_nearness &&
                            2 * on_first_half != rails);
}

/* An adapter that has left the bus leaves a switch port like any empty one: real switches report a
 * card in both. So only a lone gap is a loss, and of more the rails say that it may be. */
static struct nic *find_lost(const struct layout *layout, struct kind kind, size_t rails,
                             size_t *count)
{
    struct nic *lost = NULL;
    if (!has_gaps(layout, kind, rails))
        return NULL;
    size_t gpus = layout->gpu_count, each = CEIL_DIV(rails, gpus), gaps = 0;
    bool is_lone =
        gpus >= FEWEST_FOR_A_LOSS && each * gpus - rails <= MIN(each, kind.ports / kind.adapters);
    size_t full = each * gpus;
    while (full % 2 == 0 && full / 2 > rails)
        full /= 2;
    size_t *lacking = xcalloc(gpus, sizeof *lacking);
    for (size_t gpu = 0; gpu < gpus; gpu++)
        if (layout->load[gpu] < each && !fill_gap(layout, kind, gpu, each, is_lone))
            gaps += lacking[gpu] = each - layout->load[gpu];
    for (size_t gpu = 0; is_lone && gpu < gpus; gpu++)
        for (size_t i = 0; i < lacking[gpu]; i++) {
            struct nic *nic = APPEND(lost, *count);
            nic->numa = -1;
            nic->missing = "its GPU has no adapter on the PCI bus, as the other GPUs have";
            make_rail(layout, nic, gpu);
        }
    bool in_doubt = !is_lone && each * gpus - gaps < full;
    for (struct candidate *port = layout->ports; in_doubt && port < layout->end; port++)
        port->nic->full_set = port->nic->role == NIC_RAIL ? (int)full : 0;
    free(lacking);
    return lost;
}

void nic_choose_rails(struct nic **nics, size_t *count, struct nic_choice choice)
{
    struct layout layout = {.ports = xcalloc(*count, sizeof *layout.ports), .count = *count};
    layout.end = layout.ports + *count;
    layout.gpu_count = pci_list_gpus(&layout.gpus);
    layout.load = xcalloc(layout.gpu_count + 1, sizeof *layout.load);
    int *nearness = xcalloc(*count * layout.gpu_count + 1, sizeof *nearness);
    for (size_t i = 0; i < *count; i++) {
        struct candidate *port = &layout.ports[i];
        *port = (struct candidate){.nic = *nics + i,
                                   .nearness = nearness + i * layout.gpu_count,
                                   .allowed = choice.allowed[i],
                                   .chosen = choice.all && choice.allowed[i]};
        for (size_t gpu = 0; gpu < layout.gpu_count; gpu++) {
            port->nearness[gpu] = nic_nearness(port->nic, layout.gpus[gpu].address);
            port->nearest = MAX(port->nearest, port->nearness[gpu]);
        }
    }
    struct kind kind = layout.gpu_count ? best_kind(&layout, choice.named) : (struct kind){0};
    if (kind.model && !choice.all)
        choose_ports(&layout, kind);
    size_t rails = number_rails(&layout), lost_count = 0;
    bool as_listed = choice.whole;
    for (struct candidate *port = layout.ports; port < layout.end; port++)
        as_listed &= port->allowed == port->chosen;
    struct nic *lost =
        kind.model && !as_listed ? find_lost(&layout, kind, rails, &lost_count) : NULL;
    for (size_t i = 0; i < lost_count; i++)
        *APPEND(*nics, *count) = lost[i];
    free(lost);
    free(nearness);
    free(layout.load);
    free(layout.gpus);
    free(layout.ports);
}
