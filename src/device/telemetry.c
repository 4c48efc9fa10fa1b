#include "device/telemetry.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/system.h"
#include "base/text.h"
#include "device/management.h"

struct telemetry {
    const struct management *library;
    void *gpu;
};

struct fault_watch {
    const struct management *library;
    void *handle;
};

const char *const throttle_names[THROTTLE_COUNT] = {
    "power_cap", "thermal", "hw_thermal", "hw_power_brake", "hw_slowdown", "clock_setting",
};

const char *const link_error_names[LINK_ERROR_COUNT] = {
    "replays", "recoveries", "crc_errors", "effective_errors", "symbol_errors", "packet_errors",
};

static const struct gauge_reading no_telemetry = {.value = NAN,
                                                  .text = "the part has no telemetry"};

/* NULL for the host. */
static const struct management *library_of(const char *backend)
{
    if (backend && strcmp(backend, "hip") == 0)
        return &management_amd;
    return backend && strcmp(backend, "cuda") == 0 ? &management_nvml : NULL;
}

enum status telemetry_list(const char *backend, struct gpu_identity **out, size_t *count,
                           struct err *e)
{
    return library_of(backend)->list(out, count, e);
}

void gpu_identity_describe(const struct gpu_identity *gpu, json_object *record)
{
    json_set_text(record, "model", gpu->model);
    json_set_text(record, "pci_id", gpu->pci_id);
    json_set_text(record, "uuid", gpu->uuid);
    json_set_text(record, "serial", gpu->serial);
    json_set_text(record, "firmware", gpu->firmware);
    json_set_text(record, "inforom", gpu->inforom);
    json_set_text(record, "board", gpu->board);
    json_set_text(record, "partition", gpu->partition);
    json_set_number(record, "slot", gpu->slot < 0 ? NAN : gpu->slot);
    json_set_text(record, "fabric_cluster", gpu->fabric_cluster);
    if (*gpu->fabric_cluster)
        json_set_integer(record, "fabric_clique", gpu->fabric_clique);
    if (gpu->lost)
        json_set_format(record, "missing", "the driver cannot reach it: %s", gpu->lost);
}

void telemetry_versions(const char *backend, json_object *out)
{
    library_of(backend)->versions(out);
}

struct telemetry *telemetry_of(const struct management *library, void *gpu)
{
    struct telemetry *telemetry = xcalloc(1, sizeof(*telemetry));
    *telemetry = (struct telemetry){library, gpu};
    return telemetry;
}

struct telemetry *telemetry_open(const struct part *part, struct err *e)
{
    const struct management *library = library_of(part->backend);
    if (!part->pci || !library) {
        err_set(e, ST_UNAVAILABLE, "%s has no telemetry", part->name);
        return NULL;
    }
    void *gpu = library->find(part->pci, e);
    return gpu ? telemetry_of(library, gpu) : NULL;
}

void telemetry_close(struct telemetry *telemetry)
{
    free(telemetry);
}

struct gauge_reading telemetry_read(struct telemetry *telemetry, enum gauge gauge)
{
    return telemetry ? telemetry->library->read(telemetry->gpu, gauge) : no_telemetry;
}

int telemetry_absent_throttles(const struct telemetry *telemetry)
{
    return telemetry ? telemetry->library->absent_throttles : 0;
}

struct sensors telemetry_sensors(struct telemetry *telemetry)
{
    double throttles = telemetry_read(telemetry, GAUGE_THROTTLES).value;
    struct sensors now = {
        .clock_mhz = telemetry_read(telemetry, GAUGE_CLOCK_MHZ).value,
        .memory_clock_mhz = telemetry_read(telemetry, GAUGE_MEMORY_CLOCK_MHZ).value,
        .power_w = telemetry_read(telemetry, GAUGE_POWER_W).value,
        .temperature_c = telemetry_read(telemetry, GAUGE_TEMPERATURE_C).value,
        .memory_temperature_c = telemetry_read(telemetry, GAUGE_MEMORY_TEMPERATURE_C).value,
        .throttles = isnan(throttles) ? -1 : (int)throttles,
        .absent_throttles = telemetry_absent_throttles(telemetry),
    };
    double cold_c = telemetry ? telemetry->library->cold_below_c : 0;
    now.cold = now.temperature_c < cold_c && !(now.memory_temperature_c >= cold_c);
    return now;
}

/* The driver may count pids as the host does. In a container that number is then another process's,
 * or nobody's, so there a name is believed only of a process that has the GPU's library loaded. */
static bool read_process_name(unsigned pid, char *out, size_t size)
{
    static const char host_namespace[] = "pid:[4026531836]"; /* PROC_PID_INIT_INO */
    char own[sizeof host_namespace + 1] = "", line[512];
    bool believed = readlink(system_path("/proc/self/ns/pid").text, own, sizeof own - 1) > 0 &&
                    !strcmp(own, host_namespace);
    FILE *maps = believed ? NULL : fopen(system_path("/proc/%u/maps", pid).text, "re");
    while (maps && !believed && fgets(line, sizeof line, maps))
        believed = strstr(line, "/libcuda.so") != NULL;
    if (maps)
        fclose(maps);
    return believed && system_read_text(system_path("/proc/%u/comm", pid).text, out, size);
}

char *telemetry_other_processes(struct telemetry *telemetry)
{
    enum { MOST_NAMED = 4 };
    unsigned pids[TELEMETRY_MAX_PROCESSES];
    size_t count = telemetry && telemetry->library->process_ids
                       ? telemetry->library->process_ids(telemetry->gpu, pids)
                       : 0;
    char *text = NULL;
    for (size_t i = 0, named = 0; i < count && named < MOST_NAMED; i++) {
        if (!pids[i] || pids[i] == (unsigned)getpid())
            continue;
        char name[64];
        bool known = read_process_name(pids[i], name, sizeof name);
        text_join(&text, ", ", "pid %u (%s)", pids[i], known ? name : "not visible from here");
        named++;
    }
    return text;
}

struct counters telemetry_counters(struct telemetry *telemetry)
{
    struct counters counters = {
        .energy_j = telemetry_read(telemetry, GAUGE_ENERGY_J).value,
        .ecc_corrected = telemetry_read(telemetry, GAUGE_ECC_CORRECTED).value,
        .ecc_uncorrected = telemetry_read(telemetry, GAUGE_ECC_UNCORRECTED).value,
        .pcie_replays = telemetry_read(telemetry, GAUGE_PCIE_REPLAYS).value,
        .power_limit_w = telemetry_read(telemetry, GAUGE_POWER_LIMIT_W).value,
        .default_power_limit_w = telemetry_read(telemetry, GAUGE_DEFAULT_POWER_LIMIT_W).value,
        .pcie_generation = telemetry_read(telemetry, GAUGE_PCIE_GENERATION).value,
        .pcie_width = telemetry_read(telemetry, GAUGE_PCIE_WIDTH).value,
        .pcie_max_generation = telemetry_read(telemetry, GAUGE_PCIE_MAX_GENERATION).value,
        .pcie_max_width = telemetry_read(telemetry, GAUGE_PCIE_MAX_WIDTH).value,
        .processes = telemetry_read(telemetry, GAUGE_PROCESSES).value,
    };
    for (int reason = 0; reason < THROTTLE_COUNT; reason++)
        counters.throttle_s[reason] = NAN;
    if (telemetry)
        telemetry->library->throttle_times(telemetry->gpu, counters.throttle_s);
    return counters;
}

size_t telemetry_ecc_blocks(struct telemetry *telemetry, struct ecc_block out[TELEMETRY_MAX_BLOCKS])
{
    return telemetry && telemetry->library->ecc_blocks
               ? telemetry->library->ecc_blocks(telemetry->gpu, out)
               : 0;
}

struct gpu_links telemetry_links(struct telemetry *telemetry, bool peers)
{
    struct gpu_links links = {.kind = telemetry ? telemetry->library->link_kind : "link",
                              .up = no_telemetry};
    if (telemetry)
        telemetry->library->links(telemetry->gpu, peers, &links);
    return links;
}

struct gpu_links telemetry_c2c_links(struct telemetry *telemetry)
{
    struct gpu_links links = {.kind = "c2c", .up = {.value = NAN, .unsupported = true}};
    if (telemetry_read(telemetry, GAUGE_C2C).value == 1 && telemetry->library->c2c_links)
        telemetry->library->c2c_links(telemetry->gpu, &links);
    return links;
}

struct fault_watch *fault_watch_open(struct telemetry *telemetry, struct err *e)
{
    if (!telemetry) {
        err_set(e, ST_UNAVAILABLE, "%s", no_telemetry.text);
        return NULL;
    }
    if (!telemetry->library->watch_open) {
        err_set(e, ST_UNAVAILABLE, "the driver reports its faults in the kernel log alone");
        return NULL;
    }
    void *handle = telemetry->library->watch_open(telemetry->gpu, e);
    if (!handle)
        return NULL;
    struct fault_watch *watch = xcalloc(1, sizeof(*watch));
    *watch = (struct fault_watch){telemetry->library, handle};
    return watch;
}

void fault_watch_close(struct fault_watch *watch)
{
    if (watch)
        watch->library->watch_close(watch->handle);
    free(watch);
}

int fault_watch_next(struct fault_watch *watch)
{
    return watch ? watch->library->watch_next(watch->handle) : -1;
}
