#include "device/inventory.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/json.h"
#include "base/system.h"
#include "base/text.h"
#include "base/units.h"
#include "catalog/gpus.h"
#include "device/backend.h"
#include "device/code.h"
#include "device/nic_parts.h"
#include "device/pci.h"
#include "device/processor.h"
#include "device/telemetry.h"
#include "device/vendors.h"

static json_object *host_facts(void)
{
    json_object *host = json_object_new_object();
    char *os = system_find_value("/etc/os-release", "PRETTY_NAME");
    char *cpu = processor_model();
    struct utsname kernel;
    json_set_text(host, "os", os);
    if (uname(&kernel) == 0) {
        json_set_text(host, "kernel", kernel.release);
        json_set_text(host, "cpu", cpu ? cpu : kernel.machine);
    }
    json_set_integer(host, "cores", sysconf(_SC_NPROCESSORS_ONLN));
    json_set_integer(host, "memory_bytes", sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    int virtual = processor_is_virtual();
    if (virtual >= 0)
        json_set_bool(host, "virtual", virtual);
    free(cpu);
    free(os);
    return host;
}

static void copy_firmware_text(json_object *part, const char *key, const char *name)
{
    char text[128];
    if (system_read_text(system_path("/sys/class/dmi/id/%s", name).text, text, sizeof(text)))
        json_set_text(part, key, text);
}

static json_object *host_part(void)
{
    json_object *part = record_new("part");
    json_set_text(part, "part", "host");
    json_set_text(part, "kind", "host");
    copy_firmware_text(part, "model", "product_name");
    copy_firmware_text(part, "serial", "product_serial");
    copy_firmware_text(part, "firmware", "bios_version");
    return part;
}

static void add_host_devices(json_object *parts)
{
    struct err e = {0};
    struct device_info *devices = NULL;
    size_t count = 0;
    const struct backend *backend = backend_find("host", &e);
    if (!backend || backend->list(&devices, &count, &e) != ST_OK) {
        json_set_text(json_at(parts, 0), "unusable", e.text);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        json_object *part = record_new("part");
        json_set_format(part, "part", "numa%d", devices[i].ordinal);
        json_set_text(part, "kind", "numa");
        json_set_text(part, "model", devices[i].name);
        json_set_text(part, "backend", "host");
        json_set_integer(part, "ordinal", devices[i].ordinal);
        json_set_text(part, "arch", devices[i].arch);
        json_set_integer(part, "units", devices[i].units);
        json_set_integer(part, "memory_bytes", (int64_t)devices[i].memory_bytes);
        if (devices[i].numa >= 0)
            json_set_integer(part, "numa", devices[i].numa);
        json_object_array_add(parts, part);
    }
    free(devices);
}

/* The GPUs of the inventory: what the bus, the management library and the runtime each show. */

/* One GPU, as each of three witnesses saw it; NULL where one did not. */
struct gpu {
    const struct pci_gpu *bus;
    const struct gpu_identity *managed;
    const struct device_info *runtime;
    const char *pci;
    json_object *record;
};

struct gpu_scan {
    const struct vendor *vendor; /* whose GPUs are to be tested */
    struct pci_gpu *bus;
    struct gpu_identity *managed;
    struct device_info *runtime;
    size_t bus_count, managed_count, runtime_count;
    struct err management_failure, runtime_failure;
    bool runtime_asked;
    struct gpu *gpus;
    size_t count;
};

/* The GPU with this UUID or else this address, added if it is new. */
static struct gpu *gpu_for(struct gpu_scan *scan, const char *uuid, const char *pci)
{
    for (size_t i = 0; *uuid && i < scan->count; i++)
        if (scan->gpus[i].managed && strcmp(scan->gpus[i].managed->uuid, uuid) == 0)
            return &scan->gpus[i];
    for (size_t i = 0; *pci && i < scan->count; i++)
        if (strcasecmp(scan->gpus[i].pci, pci) == 0)
            return &scan->gpus[i];
    struct gpu *gpu = APPEND(scan->gpus, scan->count);
    gpu->pci = pci;
    gpu->record = record_new("part");
    json_set_text(gpu->record, "part", "gpu"); /* holds its place until the GPUs are numbered */
    json_set_text(gpu->record, "kind", "gpu");
    return gpu;
}

enum { LOADED_PERCENT = 5 };

/* Where a GPU's memory is a NUMA node, as on Grace, the kernel puts file cache in it, and the
 * driver counts that as used. */
static double file_cache_bytes(struct telemetry *telemetry)
{
    double node = telemetry_read(telemetry, GAUGE_NUMA_NODE).value;
    if (isnan(node))
        return 0;
    char path[64], key[40];
    snprintf(path, sizeof path, "/sys/devices/system/node/node%.0f/meminfo", node);
    snprintf(key, sizeof key, "Node %.0f FilePages", node);
    char *value = system_find_value(path, key);
    double bytes = value ? strtod(value, NULL) * KIB : 0;
    free(value);
    return bytes;
}

/* A process in another container is not listed, but its memory shows. */
static void note_use(const struct vendor *vendor, struct gpu *gpu)
{
    struct err e = {0};
    struct part part = {.name = gpu->pci, .pci = gpu->pci, .backend = vendor->backend};
    struct telemetry *telemetry = telemetry_open(&part, &e);
    double processes = telemetry_read(telemetry, GAUGE_PROCESSES).value;
    double cached = file_cache_bytes(telemetry);
    double used = telemetry_read(telemetry, GAUGE_MEMORY_USED_BYTES).value - cached;
    if (cached > (double)vendor->busy_bytes)
        json_set_number(gpu->record, "file_cache_bytes", cached);
    struct quantity held = format_bytes(used > 0 ? (uint64_t)used : 0);
    char *named = processes > 0 ? telemetry_other_processes(telemetry) : NULL;
    if (processes > 0)
        json_set_format(gpu->record, "busy", "%.0f other %s using it%s%s%s%s", processes,
                        processes == 1 ? "process is" : "processes are", used > 0 ? ", with " : "",
                        used > 0 ? held.text : "", named ? ": " : "", named ? named : "");
    else if (used > (double)vendor->busy_bytes)
        json_set_format(gpu->record, "busy", "%s of its memory is held by a process out of sight",
                        held.text);
    free(named);
    if (record_to_state(gpu->record).busy &&
        telemetry_read(telemetry, GAUGE_UTILIZATION_PERCENT).value >= LOADED_PERCENT)
        json_set_bool(gpu->record, "loaded", true);
    if (telemetry_read(telemetry, GAUGE_PARTITIONED).value == 1)
        json_set_text(gpu->record, "unusable", vendor->partitioned);
    json_set_number(gpu->record, "memory_bytes",
                    telemetry_read(telemetry, GAUGE_MEMORY_BYTES).value);
    telemetry_close(telemetry);
}

/* One run drives one vendor's GPUs: the one asked for, or else NVIDIA's where there are any. */
static const struct vendor *choose_vendor(const struct gpu_scan *scan, const char *backend)
{
    if (backend && strcmp(backend, vendor_amd.backend) == 0)
        return &vendor_amd;
    bool only_amd =
        scan->bus_count > 0 && !(backend && strcmp(backend, vendor_nvidia.backend) == 0);
    for (size_t i = 0; i < scan->bus_count; i++)
        only_amd &= scan->bus[i].vendor == PCI_VENDOR_AMD;
    return only_amd ? &vendor_amd : &vendor_nvidia;
}

/* AMD's libraries also list display adapters and a CPU's graphics, which the bus scan leaves out.
 */
static bool is_bystander(const struct gpu_scan *scan, const char *pci)
{
    for (size_t i = 0; i < scan->bus_count; i++)
        if (strcasecmp(scan->bus[i].address, pci) == 0)
            return false;
    return scan->vendor == &vendor_amd && scan->bus_count > 0;
}

static void ask_witnesses(struct gpu_scan *scan, const struct inventory_request *request,
                          json_object *versions)
{
    scan->bus_count = pci_list_gpus(&scan->bus);
    for (size_t i = 0; i < scan->bus_count; i++)
        gpu_for(scan, "", scan->bus[i].address)->bus = &scan->bus[i];

    scan->vendor = choose_vendor(scan, request->backend);
    const char *name = scan->vendor->backend;
    telemetry_list(name, &scan->managed, &scan->managed_count, &scan->management_failure);
    telemetry_versions(name, versions);
    for (size_t i = 0; i < scan->managed_count; i++) {
        const struct gpu_identity *identity = &scan->managed[i];
        /* One that is too far gone to give its address is known from the bus, if that shows. */
        if ((!*identity->pci && scan->bus_count) || is_bystander(scan, identity->pci))
            continue;
        struct gpu *gpu = gpu_for(scan, "", identity->pci);
        gpu->managed = identity;
        if (!identity->lost)
            note_use(scan->vendor, gpu);
    }

    scan->runtime_asked =
        !request->passive && !(request->backend && strcmp(request->backend, "host") == 0);
    const struct backend *backend =
        scan->runtime_asked ? backend_find(name, &scan->runtime_failure) : NULL;
    if (!backend ||
        backend->list(&scan->runtime, &scan->runtime_count, &scan->runtime_failure) != ST_OK)
        return;
    if (backend->versions)
        backend->versions(versions);
    for (size_t i = 0; i < scan->runtime_count; i++) {
        const struct device_info *info = &scan->runtime[i];
        if (!is_bystander(scan, info->pci))
            gpu_for(scan, info->uuid, info->pci)->runtime = info;
    }
}

static void describe(const struct gpu_scan *scan, const struct gpu *gpu)
{
    json_object *record = gpu->record;
    struct err e = {0};
    json_set_text(record, "pci", gpu->pci);
    const struct vendor *vendor = !gpu->bus                            ? scan->vendor
                                  : gpu->bus->vendor == PCI_VENDOR_AMD ? &vendor_amd
                                                                       : &vendor_nvidia;
    json_set_text(record, "backend", vendor->backend);
    json_set_text(record, "unproven", vendor == scan->vendor ? vendor->unproven : NULL);
    if (gpu->bus) {
        const struct gpu_model *model = catalog_gpu(gpu->bus->id, &e);
        json_set_text(record, "pci_id", gpu->bus->id);
        json_set_text(record, "model", model ? model->name : NULL);
    }
    if (gpu->managed)
        gpu_identity_describe(gpu->managed, record);
    /* On a partitioned card the runtime describes a slice. */
    if (gpu->runtime && !record_to_state(record).unusable) {
        json_set_text(record, "model", gpu->managed ? NULL : gpu->runtime->name);
        json_set_text(record, "uuid", gpu->runtime->uuid);
        json_set_integer(record, "ordinal", gpu->runtime->ordinal);
        json_set_text(record, "arch", gpu->runtime->arch);
        json_set_integer(record, "units", gpu->runtime->units);
        json_set_text(record, "no_blas", code_lacks_blas(gpu->runtime->backend));
        if (!json_get(record, "memory_bytes"))
            json_set_integer(record, "memory_bytes", (int64_t)gpu->runtime->memory_bytes);
    }
    int numa = gpu->bus ? pci_numa(gpu->pci) : -1;
    json_set_number(record, "numa", numa < 0 ? NAN : numa);
}

/* For a GPU that only the bus shows. */
static void explain_absence(const struct gpu_scan *scan, const struct gpu *gpu)
{
    const struct pci_gpu *bus = gpu->bus;
    json_object *record = gpu->record;
    bool managed = !err_failed(&scan->management_failure);
    bool driver_answers = managed || scan->runtime_count > 0;
    const struct vendor *vendor = scan->vendor;
    bool ours = strcmp(bus->driver, vendor->driver) == 0;
    const char *why;
    struct err e = {0};
    if (strstr(bus->driver, "vfio") || strcmp(bus->driver, "pci-stub") == 0)
        json_set_format(record, "hidden", "it is set aside for a virtual machine (%s)",
                        bus->driver);
    else if (bus->silent)
        json_set_text(record, "missing", "it has fallen off the PCI bus");
    else if (bus->vendor != vendor->pci_vendor)
        json_set_format(record, "hidden", "it needs --backend %s",
                        json_get_text(record, "backend"));
    else if (!driver_answers)
        json_set_format(record, "unusable", "no %s driver answers: %s", vendor->name,
                        scan->management_failure.text);
    else if (ours && (why = vendor->withheld(gpu->pci)))
        json_set_text(record, "hidden", why);
    else if (ours && !managed && (why = vendor->hiding_variable(scan->bus_count)))
        json_set_format(record, "hidden", "%s leaves it out", why);
    else if (ours)
        json_set_text(record, "missing", "it is on the PCI bus, but the driver cannot reach it");
    else if (bus->display && !catalog_gpu(bus->id, &e))
        json_set_text(record, "hidden", "it is a display adapter that the driver does not serve");
    else if (*bus->driver)
        json_set_format(record, "unusable", "it is bound to the %s driver", bus->driver);
    else
        json_set_text(record, "missing", "it is on the PCI bus, but the driver did not take it");
}

static void classify(const struct gpu_scan *scan, const struct gpu *gpu)
{
    json_object *record = gpu->record;
    const char *variable = scan->vendor->hiding_variable(scan->managed_count);
    if (gpu->managed && gpu->managed->lost)
        return;
    if (gpu->bus && !gpu->managed && !gpu->runtime)
        explain_absence(scan, gpu);
    else if (gpu->runtime || !scan->runtime_asked || record_to_state(record).unusable)
        return;
    else if (err_failed(&scan->runtime_failure))
        json_set_text(record, "unusable", scan->runtime_failure.text);
    else if (variable)
        json_set_format(record, "hidden", "%s leaves it out", variable);
    else
        json_set_text(record, "missing", scan->vendor->only_managed);
}

/* GPUs that nvidia-smi would not list here come last, so that the others have its numbers. */
static int compare_gpus(const void *left, const void *right)
{
    const struct gpu *pair[] = {left, right};
    int last[2];
    for (int i = 0; i < 2; i++)
        last[i] = !*pair[i]->pci || (!pair[i]->managed && record_to_state(pair[i]->record).hidden);
    return last[0] != last[1] ? last[0] - last[1] : strcasecmp(pair[0]->pci, pair[1]->pci);
}

/* Why no GPU can be used, or NULL. */
static const char *find_problem(const struct gpu_scan *scan)
{
    if (!scan->count && scan->vendor == &vendor_amd && scan->runtime_asked)
        return err_failed(&scan->runtime_failure)
                   ? scan->runtime_failure.text
                   : "there is no AMD GPU: neither the PCI bus nor HIP shows one";
    const char *problem = NULL;
    for (size_t i = 0; i < scan->count; i++) {
        struct part_state state = record_to_state(scan->gpus[i].record);
        const char *why = text_or(state.unusable, text_or(state.missing, state.hidden));
        if (!why)
            return NULL;
        problem = problem ? problem : why;
    }
    return problem;
}

/* Appends to the inventory's `parts` and `versions`, and sets `gpu_node` and `problem`. */
static void inventory_add_gpus(json_object *inventory, const struct inventory_request *request)
{
    struct gpu_scan scan = {0};
    ask_witnesses(&scan, request, json_ensure_object(inventory, "versions"));
    for (size_t i = 0; i < scan.count; i++) {
        describe(&scan, &scan.gpus[i]);
        classify(&scan, &scan.gpus[i]);
    }
    if (scan.count)
        qsort(scan.gpus, scan.count, sizeof(*scan.gpus), compare_gpus);
    for (size_t i = 0; i < scan.count; i++) {
        json_set_format(scan.gpus[i].record, "part", "gpu%zu", i);
        json_object_array_add(json_ensure_array(inventory, "parts"), scan.gpus[i].record);
    }
    if (scan.bus_count)
        json_set_integer(json_ensure_object(inventory, "host"), "link_switches",
                         pci_count_link_switches());
    json_set_bool(inventory, "gpu_node", scan.count > 0);
    json_set_text(inventory, "problem", find_problem(&scan));
    free(scan.gpus);
    free(scan.runtime);
    free(scan.managed);
    free(scan.bus);
}

static void set_known(json_object *object, const char *key, int value)
{
    json_set_number(object, key, value ? value : NAN);
}

static void add_path(json_object *gpu, const char *pci)
{
    json_object *hops = json_ensure_array(gpu, "pcie_path");
    struct pci_path path = pci_path_of(pci);
    for (int i = 0; i < path.count; i++) {
        json_object *hop = json_object_new_object();
        json_set_text(hop, "device", path.hop[i].device);
        json_set_text(hop, "port", path.hop[i].port);
        set_known(hop, "generation", path.hop[i].generation);
        set_known(hop, "width", path.hop[i].width);
        set_known(hop, "max_generation", path.hop[i].device_generation);
        set_known(hop, "max_width", path.hop[i].device_width);
        json_object_array_add(hops, hop);
    }
}

static void add_links(json_object *gpu, const struct part *part)
{
    struct telemetry *telemetry = telemetry_open(part, &(struct err){0});
    struct gpu_links links = telemetry_links(telemetry, true);
    telemetry_close(telemetry);
    json_set_text(gpu, "link_kind", links.count ? links.kind : NULL);
    for (int i = 0; i < links.count; i++) {
        json_object *link = json_object_new_object();
        json_set_integer(link, "link", links.link[i].number);
        json_set_bool(link, "up", links.link[i].up);
        json_set_number(link, "gbps", links.link[i].gbps);
        json_set_bool(link, "to_switch", links.link[i].to_switch);
        json_set_text(link, "peer", links.link[i].peer);
        json_object_array_add(json_ensure_array(gpu, "links"), link);
    }
}

/* Gives each GPU of an inventory its `pcie_path` and `links`, and the whole `link_switches`. */
static void describe_links(json_object *inventory)
{
    json_array_foreach (record, json_get(inventory, "parts")) {
        struct part part;
        if (record_to_part(record, &part, &(struct err){0}) != ST_OK || !part.pci)
            continue;
        add_path(record, part.pci);
        add_links(record, &part);
    }
    json_set_integer(inventory, "link_switches", pci_count_link_switches());
}

json_object *inventory_take(const struct inventory_request *request)
{
    json_object *inventory = json_object_new_object();
    json_object *parts = json_ensure_array(inventory, "parts");
    json_object_array_add(parts, host_part());
    add_host_devices(parts);
    json_set(inventory, "host", host_facts());
    inventory_add_gpus(inventory, request);
    nic_add_parts(inventory);
    if (request->links)
        describe_links(inventory);
    return inventory;
}
