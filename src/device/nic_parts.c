#include "device/nic_parts.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"

static void add_bond(json_object *part, const struct nic_bond *bond)
{
    json_object *json = json_ensure_object(part, "bond");
    json_set_text(json, "name", bond->name);
    json_set_text(json, "mode", bond->mode);
    for (const struct nic_member *member = bond->members; member < bond->members + bond->count;
         member++) {
        json_object *item = json_object_new_object();
        json_set_text(item, "name", member->name);
        json_set_bool(item, "up", member->up);
        json_set_number(item, "rate_gbps", member->rate_gbps > 0 ? member->rate_gbps : NAN);
        json_object_array_add(json_ensure_array(json, "members"), item);
    }
}

static json_object *part_of(const struct nic *nic, size_t index)
{
    json_object *part = record_new("part");
    json_set_format(part, "part", "nic%zu", index);
    json_set_text(part, "kind", "nic");
    json_set_text(part, "model", nic->software ? "software device" : nic->model);
    json_set_text(part, "pci", nic->pci);
    json_set_text(part, "pci_id", nic->pci_id);
    json_set_text(part, "uuid", nic->guid);
    json_set_text(part, "firmware", nic->firmware);
    json_set_text(part, "board", nic->board);
    if (nic->numa >= 0)
        json_set_integer(part, "numa", nic->numa);
    json_set_text(part, "device", nic->device);
    json_set_number(part, "port", nic->port ? nic->port : NAN);
    json_set_text(part, "role", nic_role_names[nic->role]);
    json_set_text(part, "role_reason", nic->role_reason);
    json_set_number(part, "rail", nic->rail < 0 ? NAN : nic->rail);
    json_set_number(part, "full_set", nic->full_set ? nic->full_set : NAN);
    json_set_text(part, "missing", nic->missing);
    json_set_text(part, "netdev", nic->netdev);
    json_set_text(part, "link_layer", nic->efa ? "EFA" : nic->link_layer);
    json_set_text(part, "state", nic->state);
    json_set_text(part, "physical_state", nic->physical_state);
    if (nic->active) {
        json_set_text(part, "rate", nic->rate);
        json_set_number(part, "rate_gbps", nic->rate_gbps);
    }
    if (*nic->bond.name)
        add_bond(part, &nic->bond);

    struct nic_gid gid;
    if (nic->port && nic->role != NIC_MANAGEMENT &&
        nic_choose_gid(nic, -1, &gid, &(struct err){0}) == ST_OK) {
        json_set_integer(part, "gid_index", gid.index);
        json_set_text(part, "gid", gid.address);
        json_set_text(part, "gid_description", gid.description);
    }
    if (nic->withheld)
        json_set_text(part, "unusable",
                      "its file in /dev/infiniband was not given to this container");
    if (nic->foreign)
        json_set_text(part, "unusable", "it is not InfiniBand, RoCE or EFA");
    return part;
}

static void mark_nearest(json_object *inventory, const struct nic *nics, size_t count,
                         struct err *e)
{
    json_object *parts = json_get(inventory, "parts");
    json_object **gpus = xcalloc(json_length(parts), sizeof *gpus);
    const char **addresses = xcalloc(json_length(parts), sizeof *addresses);
    int *nearest = xcalloc(json_length(parts), sizeof *nearest);
    size_t gpu_count = 0;
    json_array_foreach (part, parts) {
        if (strcmp(json_get_text(part, "kind"), "gpu") != 0)
            continue;
        addresses[gpu_count] = json_get_text(part, "pci");
        gpus[gpu_count++] = part;
    }
    nic_choose_nearest(nics, count, addresses, gpu_count, nearest, e);
    for (size_t i = 0; i < gpu_count; i++)
        if (nearest[i] >= 0)
            json_set_format(gpus[i], "nic", "nic%d", nearest[i]);
    free(nearest);
    free(addresses);
    free(gpus);
}

static json_object *gpu_at(json_object *parts, const char *pci)
{
    json_array_foreach (part, parts)
        if (same_text(json_get_text(part, "kind"), "gpu") &&
            !strcasecmp(text_or(json_get_text(part, "pci"), "none"), pci))
            return part;
    return NULL;
}

/* A container with some of the GPUs needs only that share of the rails. */
static bool has_share_of_rails(json_object *parts, const struct nic *nics, size_t count)
{
    size_t gpus = 0, given_gpus = 0, rails = 0, given_rails = 0;
    json_array_foreach (part, parts) {
        bool is_gpu = same_text(json_get_text(part, "kind"), "gpu");
        gpus += is_gpu;
        given_gpus += is_gpu && !record_to_state(part).hidden;
    }
    for (size_t i = 0; i < count; i++) {
        rails += nics[i].role == NIC_RAIL;
        given_rails += nics[i].role == NIC_RAIL && !nics[i].withheld;
    }
    return gpus && given_rails * gpus >= rails * given_gpus;
}

void nic_add_parts(json_object *inventory)
{
    struct nic *nics;
    struct err e = {0};
    size_t count = nic_list_adapters(&nics, &e);
    json_object *parts = json_get(inventory, "parts");
    if (count)
        mark_nearest(inventory, nics, count, &e);
    json_set_text(inventory, "nic_problem", e.text);
    bool has_share = has_share_of_rails(parts, nics, count);
    for (size_t i = 0; i < count; i++) {
        json_object *part = part_of(&nics[i], i), *gpu = gpu_at(parts, nics[i].gpu);
        json_set_text(part, "gpu", json_get_text(gpu, "part"));
        if (nics[i].role == NIC_RAIL && nics[i].withheld &&
            (has_share || record_to_state(gpu).hidden))
            json_set_text(part, "hidden", "it is for GPUs that this process was not given");
        json_object_array_add(parts, part);
    }
    free(nics);
}

bool nic_of_part(const struct part *part, struct nic *out)
{
    const char *role = json_get_text(part->json, "role"),
               *device = json_get_text(part->json, "device");
    if (!same_text(part->kind, "nic") || same_text(role, nic_role_names[NIC_MANAGEMENT]))
        return false;
    if (device) {
        *out = nic_read(device, json_object_get_int(json_get(part->json, "port")));
    } else {
        *out = (struct nic){.numa = -1,
                            .rail = -1,
                            .missing = part->state.missing,
                            .withheld = !part->state.missing};
        snprintf(out->pci, sizeof out->pci, "%s", text_or(part->pci, ""));
        snprintf(out->name, sizeof out->name, "the adapter%s%s", part->pci ? " at " : "", out->pci);
    }
    if (same_text(role, nic_role_names[NIC_RAIL])) {
        out->role = NIC_RAIL;
        out->rail = json_object_get_int(json_get(part->json, "rail"));
    }
    return true;
}
