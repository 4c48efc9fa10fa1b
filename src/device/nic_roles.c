/* The node's ports and adapters, with what each is for. docs/rails.md gives the rules. */
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/text.h"
#include "base/yaml.h"
#include "device/nccl_settings.h"
#include "device/nic_sysfs.h"
#include "device/pci.h"

enum { CLASS_ETHERNET = 0x0200, CLASS_INFINIBAND = 0x0207, CLASS_OLD_INFINIBAND = 0x0c06 };

#define MELLANOX "15b3:"
#define BRIDGE_GBPS 100

static struct path bus_path(const char *pci, const char *name)
{
    return system_path("/sys/bus/pci/devices/%s/%s", pci, name);
}

/* The last name of what a function's link leads to; empty if there is none. */
static struct path bus_link(const char *pci, const char *name)
{
    struct path target = {""}, last = {""};
    if (*pci && readlink(bus_path(pci, name).text, target.text, sizeof target.text - 1) > 0)
        snprintf(last.text, sizeof last.text, "%s", basename(target.text));
    return last;
}

/* A function of an adapter that has a port may lack its own by design, as a bond's second does. */
static bool lacks_device(const struct nic *ports, size_t count, const char *pci)
{
    int class = pci_class(pci);
    if (class != CLASS_ETHERNET && class != CLASS_INFINIBAND && class != CLASS_OLD_INFINIBAND)
        return false;
    struct pci_id id = pci_id_of(pci);
    bool rdma = class != CLASS_ETHERNET || nic_id_is_efa(id.text) ||
                !strncmp(id.text, MELLANOX, strlen(MELLANOX));
    for (const struct nic *port = ports; port < ports + count; port++) {
        if (!strncmp(port->pci, pci, strcspn(pci, ".")))
            return false;
        rdma |= !strcmp(port->pci_id, id.text);
    }
    struct path driver = bus_link(pci, "driver");
    return rdma && !*bus_link(pci, "physfn").text && !strstr(driver.text, "vfio") &&
           strcmp(driver.text, "pci-stub") != 0;
}

/* A device of another network namespace leaves its folder on the bus, empty. */
static struct nic adapter_at(const char *pci)
{
    struct nic nic = {.rail = -1, .numa = pci_numa(pci)};
    snprintf(nic.pci, sizeof nic.pci, "%s", pci);
    memcpy(nic.pci_id, pci_id_of(pci).text, sizeof nic.pci_id);
    nic.efa = nic_id_is_efa(nic.pci_id);
    nic.ethernet = !nic.efa && pci_class(pci) == CLASS_ETHERNET;
    if (pci_is_silent(pci))
        nic.missing = "it has fallen off the PCI bus";
    else if (!*bus_link(pci, "driver").text)
        nic.missing = "it is on the PCI bus, but no driver took it";
    else if (access(bus_path(pci, "infiniband").text, F_OK) != 0)
        nic.missing = "it is on the PCI bus, but its driver made no RDMA device";
    nic.withheld = !nic.missing;
    return nic;
}

static void add_adapters_without_device(struct nic **nics, size_t *count)
{
    struct pci_address *bus;
    size_t ports = *count, functions = pci_list(&bus);
    for (size_t i = 0; i < functions; i++)
        if (lacks_device(*nics, ports, bus[i].text))
            *APPEND(*nics, *count) = adapter_at(bus[i].text);
    free(bus);
}

/* The product data is slow to read, so a port that is too fast to be a bridge's is not asked. */
static bool is_nvswitch_bridge(const struct nic *nic, json_object *boards)
{
    json_array_foreach (board, boards)
        if (same_text(scalar_text(board), nic->board))
            return true;
    if (nic->ethernet || !*nic->pci || (nic->active && nic->rate_gbps > BRIDGE_GBPS))
        return false;
    char data[1024];
    int fd = open(bus_path(nic->pci, "vpd").text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t size = read(fd, data, sizeof data);
    close(fd);
    return size > 0 && memmem(data, (size_t)size, "SW_MNG", strlen("SW_MNG"));
}

/* The kernel gives such a device no verbs, and whoever made it may have named it anything. */
static bool is_subnet_interface(const struct nic *nic)
{
    glob_t found;
    bool any = false, own = false;
    if (*nic->pci && !glob(bus_path(nic->pci, "infiniband_verbs/*/ibdev").text, 0, NULL, &found)) {
        for (size_t i = 0; i < found.gl_pathc; i++) {
            char owner[sizeof nic->device];
            any |= system_read_text(found.gl_pathv[i], owner, sizeof owner);
            own |= any && !strcmp(owner, nic->device);
        }
        globfree(&found);
    }
    return nic->port && ((any && !own) || !strncmp(nic->device, "smi", 3));
}

static void set_management(struct nic *nic, const char *reason)
{
    nic->role = NIC_MANAGEMENT;
    nic->role_reason = reason;
}

/* A virtual function is spare, unless it is all that this container has of its adapter. */
static void sort_out_virtual_function(struct nic *nics, size_t count, struct nic *virtual)
{
    struct path parent = bus_link(virtual->pci, "physfn");
    for (struct nic *nic = nics; *parent.text && nic < nics + count; nic++) {
        if (strcmp(nic->pci, parent.text) != 0)
            continue;
        if (nic->withheld && !virtual->withheld)
            set_management(nic, "this container has one of its virtual functions");
        else
            set_management(virtual, "a spare virtual function");
    }
}

static void find_management(struct nic *nics, size_t count, struct err *e)
{
    json_object *known = yaml_load_data("adapters.yaml", e);
    for (struct nic *nic = nics; nic < nics + count; nic++) {
        if (is_nvswitch_bridge(nic, json_get(known, "nvswitch_bridges")))
            set_management(nic, "it leads to the NVSwitches");
        else if (is_subnet_interface(nic))
            set_management(nic, "a subnet management interface");
        else
            sort_out_virtual_function(nics, count, nic);
    }
    json_object_put(known);
}

/* NCCL's syntax: "^" turns the list round, then "=" asks for whole names and not their beginnings.
 * An entry may end in ":port". */
static bool list_takes(const char *list, const struct nic *nic)
{
    bool negated = *list == '^', found = false, any = false;
    bool exact = list[negated] == '=';
    for (const char *entry = list + negated + exact; *entry; entry += strcspn(entry, ",")) {
        entry += strspn(entry, ", ");
        size_t length = strcspn(entry, ":, ");
        long port = entry[length] == ':' ? strtol(entry + length + 1, NULL, 10) : -1;
        any |= length > 0;
        found |= length && !strncmp(nic->device, entry, length) &&
                 (!exact || !nic->device[length]) && (port < 0 || port == nic->port);
    }
    return (found || !any) != negated;
}

static void apply_site_management(struct nic *nics, size_t count)
{
    const char *list = getenv("ASSAY_MANAGEMENT_PORTS");
    for (struct nic *nic = nics; list && *list && nic < nics + count; nic++)
        if (nic->port && list_takes(list, nic))
            set_management(nic, "ASSAY_MANAGEMENT_PORTS names it");
}

static bool may_be_rail(const struct nic *nic)
{
    return nic->role != NIC_MANAGEMENT && !nic->foreign;
}

/* A list that takes nothing would hide every rail, so it is ignored. NCCL_IB_HCA is not about EFA,
 * and is often set for a whole site, whatever adapters a node has. */
static bool list_applies(const char *name, const char *list, const struct nic *nics, size_t count,
                         bool by_site, struct err *e)
{
    bool any = false;
    for (const struct nic *nic = nics; list && *list && nic < nics + count; nic++) {
        if (!nic->port || !may_be_rail(nic) || (nic->efa && !by_site))
            continue;
        if (list_takes(list, nic))
            return true;
        any = true;
    }
    if (any)
        err_set(e, by_site ? ST_INPUT : ST_UNAVAILABLE,
                "%s: '%s' takes none of this node's ports; 'assay info' lists them", name, list);
    return false;
}

/* Whether the list is of whole names, and the node has them all. */
static bool list_is_met(const char *list, const struct nic *nics, size_t count)
{
    if (*list == '^')
        return false;
    for (const char *entry = list + (*list == '='); *entry; entry += strcspn(entry, ",")) {
        entry += strspn(entry, ", ");
        size_t length = strcspn(entry, ":, ");
        bool found = !length;
        for (const struct nic *nic = nics; nic < nics + count; nic++)
            found |= strlen(nic->device) == length && !strncmp(nic->device, entry, length);
        if (!found)
            return false;
    }
    return true;
}

/* An adapter without an RDMA device has no name, so it goes with the ports that have its chip. */
static bool list_lacks(const char *list, const struct nic *nics, size_t count,
                       const struct nic *adapter)
{
    for (const struct nic *nic = nics; nic < nics + count; nic++)
        if (nic->port && may_be_rail(nic) && !strcmp(nic->pci_id, adapter->pci_id) &&
            list_takes(list, nic))
            return !list_is_met(list, nics, count);
    return false;
}

static void find_rails(struct nic **nics, size_t *count, struct err *e)
{
    const char *site = getenv("ASSAY_RAILS");
    if (site && !strcasecmp(site, "none"))
        return;
    char *nccl = nccl_setting("NCCL_IB_HCA");
    bool by_site = list_applies("ASSAY_RAILS", site, *nics, *count, true, e);
    const char *list = by_site                                                      ? site
                       : list_applies("NCCL_IB_HCA", nccl, *nics, *count, false, e) ? nccl
                                                                                    : NULL;
    bool *allowed = xcalloc(*count, sizeof *allowed);
    for (size_t i = 0; i < *count; i++) {
        struct nic *nic = &(*nics)[i];
        bool taken =
            !list || (nic->efa && !by_site) || (list_takes(list, nic) && (nic->port || !by_site)) ||
            ((nic->missing || (!nic->port && !by_site)) && list_lacks(list, *nics, *count, nic));
        allowed[i] = may_be_rail(nic) && taken;
        if (may_be_rail(nic) && nic->port && !taken)
            nic->role_reason = by_site ? "ASSAY_RAILS leaves it out" : "NCCL_IB_HCA leaves it out";
    }
    nic_choose_rails(nics, count,
                     (struct nic_choice){allowed, by_site, list && *list != '^',
                                         list && list_is_met(list, *nics, *count)});
    free(allowed);
    free(nccl);
}

size_t nic_list_adapters(struct nic **out, struct err *e)
{
    size_t count = nic_list_ports(out), kept = 0;
    add_adapters_without_device(out, &count);
    if (!count)
        return 0;
    find_management(*out, count, e);
    apply_site_management(*out, count);
    find_rails(out, &count, e);
    /* An Ethernet adapter that is no rail need not have RDMA. */
    for (const struct nic *nic = *out; nic < *out + count; nic++)
        if (nic->port || nic->role == NIC_RAIL ||
            (nic->role == NIC_DATA && nic->missing && !nic->ethernet))
            (*out)[kept++] = *nic;
    return kept;
}

size_t nic_list(struct nic **out)
{
    size_t count = nic_list_adapters(out, &(struct err){0});
    while (count && !(*out)[count - 1].port)
        count--;
    return count;
}
