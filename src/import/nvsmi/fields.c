#include "import/nvsmi/fields.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "base/units.h"
#include "device/management.h"
#include "device/nvml/status.h"

/* What is printed, beyond the gauges themselves. */
enum field {
    MODEL = GAUGE_COUNT,
    UUID,
    SERIAL,
    FIRMWARE,
    INFOROM,
    BOARD,
    SLOT,
    DEVICE_ID,
    VIRTUALIZATION,
    ECC_NEXT,
    MARGIN,
    SLOWDOWN_MARGIN,
    RESET_REQUIRED,
    DRAIN_RECOMMENDED,
    FABRIC_STATUS,
    FABRIC_CLIQUE,
    FABRIC_CLUSTER,
    FABRIC_PARTITION,
    FIRST_THROTTLE, /* and one for each enum throttle */
};

#define VOLATILE "ecc_errors/volatile/"
#define AGGREGATE "ecc_errors/aggregate/"
#define GENERATION(xml, text)                                                                      \
    "pci/pci_gpu_link_info/pcie_gen/" xml, "PCI/GPU Link Info/PCIe Generation/" text
#define WIDTH(xml, text)                                                                           \
    "pci/pci_gpu_link_info/link_widths/" xml, "PCI/GPU Link Info/Link Width/" text
#define ROWS(xml, text) "remapped_rows/" xml, "Remapped Rows/" text
#define TEMPERATURE(xml, text) "temperature/" xml, "Temperature/" text
#define EVENT(xml, text)                                                                           \
    "clocks_event_reasons/clocks_event_reason_" xml, "Clocks Event Reasons/" text
#define THROTTLE(xml, text)                                                                        \
    "clocks_throttle_reasons/clocks_throttle_reason_" xml, "Clocks Throttle Reasons/" text
/* Driver 535 renamed them. */
#define REASON(reason, xml, text)                                                                  \
    {FIRST_THROTTLE + (reason), EVENT(xml, text)},                                                 \
    {                                                                                              \
        FIRST_THROTTLE + (reason), THROTTLE(xml, text)                                             \
    }

/* A field is the sum of its rows; those of different drivers' layouts never come together. A row
 * has the text's path only where its letters are not those of the XML's. */
static const struct row {
    int field;
    const char *xml, *text;
} rows[] = {
    {MODEL, "product_name", NULL},
    {UUID, "uuid", "GPU UUID"},
    {SERIAL, "serial", "Serial Number"},
    {FIRMWARE, "vbios_version", NULL},
    {INFOROM, "inforom_version/img_version", "Inforom Version/Image Version"},
    {BOARD, "board_part_number", NULL},
    {SLOT, "platformInfo/module_id", NULL},
    {SLOT, "gpu_module_id", "Module ID"},
    {DEVICE_ID, "pci/pci_device_id", "PCI/Device Id"},
    {VIRTUALIZATION, "gpu_virtualization_mode/virtualization_mode", NULL},
    {GAUGE_PERSISTENCE, "persistence_mode", NULL},
    {GAUGE_PARTITIONED, "mig_mode/current_mig", "MIG Mode/Current"},
    {GAUGE_C2C, "c2c_mode", "GPU C2C Mode"},
    {GAUGE_MEMORY_BYTES, "fb_memory_usage/total", NULL},
    {GAUGE_RECOVERY_NEEDED, "gpu_recovery_action", NULL},
    {RESET_REQUIRED, "gpu_reset_status/reset_required", NULL},
    {DRAIN_RECOMMENDED, "gpu_reset_status/drain_and_reset_recommended", NULL},

    {GAUGE_PCIE_GENERATION, GENERATION("current_link_gen", "Current")},
    {GAUGE_PCIE_MAX_GENERATION, GENERATION("max_link_gen", "Max")},
    {GAUGE_PCIE_CARD_GENERATION, GENERATION("max_device_link_gen", "Device Max")},
    {GAUGE_PCIE_WIDTH, WIDTH("current_link_width", "Current")},
    {GAUGE_PCIE_MAX_WIDTH, WIDTH("max_link_width", "Max")},
    {GAUGE_PCIE_REPLAYS, "pci/replay_counter", "PCI/Replays Since Reset"},

    REASON(THROTTLE_POWER_CAP, "sw_power_cap", "SW Power Cap"),
    REASON(THROTTLE_THERMAL, "sw_thermal_slowdown", "SW Thermal Slowdown"),
    REASON(THROTTLE_HW_SLOWDOWN, "hw_slowdown", "HW Slowdown"),
    REASON(THROTTLE_HW_THERMAL, "hw_thermal_slowdown", "HW Thermal Slowdown"),
    REASON(THROTTLE_HW_POWER_BRAKE, "hw_power_brake_slowdown", "HW Power Brake Slowdown"),
    REASON(THROTTLE_CLOCK_SETTING, "applications_clocks_setting", "Applications Clocks Setting"),

    {GAUGE_ECC_ENABLED, "ecc_mode/current_ecc", "ECC Mode/Current"},
    {ECC_NEXT, "ecc_mode/pending_ecc", "ECC Mode/Pending"},
    {GAUGE_ECC_CORRECTED, VOLATILE "dram_correctable", NULL},
    {GAUGE_ECC_CORRECTED, VOLATILE "sram_correctable", NULL},
    {GAUGE_ECC_CORRECTED, VOLATILE "single_bit/total", NULL},
    {GAUGE_ECC_UNCORRECTED, VOLATILE "dram_uncorrectable", NULL},
    {GAUGE_ECC_UNCORRECTED, VOLATILE "sram_uncorrectable", NULL},
    {GAUGE_ECC_UNCORRECTED, VOLATILE "sram_uncorrectable_parity", NULL},
    {GAUGE_ECC_UNCORRECTED, VOLATILE "sram_uncorrectable_secded", NULL},
    {GAUGE_ECC_UNCORRECTED, VOLATILE "double_bit/total", NULL},
    {GAUGE_ECC_CORRECTED_LIFETIME, AGGREGATE "dram_correctable", NULL},
    {GAUGE_ECC_CORRECTED_LIFETIME, AGGREGATE "sram_correctable", NULL},
    {GAUGE_ECC_CORRECTED_LIFETIME, AGGREGATE "single_bit/total", NULL},
    {GAUGE_ECC_UNCORRECTED_LIFETIME, AGGREGATE "dram_uncorrectable", NULL},
    {GAUGE_ECC_UNCORRECTED_LIFETIME, AGGREGATE "sram_uncorrectable", NULL},
    {GAUGE_ECC_UNCORRECTED_LIFETIME, AGGREGATE "sram_uncorrectable_parity", NULL},
    {GAUGE_ECC_UNCORRECTED_LIFETIME, AGGREGATE "sram_uncorrectable_secded", NULL},
    {GAUGE_ECC_UNCORRECTED_LIFETIME, AGGREGATE "double_bit/total", NULL},
    {GAUGE_SRAM_CORRECTED, AGGREGATE "sram_correctable", NULL},
    {GAUGE_SRAM_UNCORRECTED, AGGREGATE "sram_uncorrectable", NULL},
    {GAUGE_SRAM_UNCORRECTED, AGGREGATE "sram_uncorrectable_parity", NULL},
    {GAUGE_SRAM_UNCORRECTED, AGGREGATE "sram_uncorrectable_secded", NULL},
    {GAUGE_SRAM_THRESHOLD_EXCEEDED, AGGREGATE "sram_threshold_exceeded", NULL},
    {GAUGE_CHANNEL_REPAIR_PENDING, "ecc_errors/channel_repair_pending", NULL},
    {GAUGE_TPC_REPAIR_PENDING, "ecc_errors/tpc_repair_pending", NULL},
    {GAUGE_MEMORY_UNREPAIRABLE, "ecc_errors/unrepairable_memory", NULL},

    {GAUGE_PAGES_RETIRED, "retired_pages/multiple_single_bit_retirement/retired_count",
     "Retired Pages/Single Bit ECC"},
    {GAUGE_PAGES_RETIRED, "retired_pages/double_bit_retirement/retired_count",
     "Retired Pages/Double Bit ECC"},
    {GAUGE_PAGES_PENDING, "retired_pages/pending_retirement",
     "Retired Pages/Pending Page Blacklist"},
    {GAUGE_PAGES_PENDING, "Retired Pages/Pending", NULL},
    {GAUGE_ROWS_CORRECTED, ROWS("remapped_row_corr", "Correctable Error")},
    {GAUGE_ROWS_UNCORRECTED, ROWS("remapped_row_unc", "Uncorrectable Error")},
    {GAUGE_ROWS_PENDING, ROWS("remapped_row_pending", "Pending")},
    {GAUGE_ROWS_FAILED, ROWS("remapped_row_failure", "Remapping Failure Occurred")},
    {GAUGE_BANKS_WITHOUT_SPARES, ROWS("row_remapper_histogram/row_remapper_histogram_none",
                                      "Bank Remap Availability Histogram/None")},

    {GAUGE_TEMPERATURE_C, TEMPERATURE("gpu_temp", "GPU Current Temp")},
    {GAUGE_SLOWDOWN_TEMPERATURE_C, TEMPERATURE("gpu_temp_slow_threshold", "GPU Slowdown Temp")},
    {MARGIN, TEMPERATURE("gpu_temp_tlimit", "GPU T.Limit Temp")},
    {SLOWDOWN_MARGIN, TEMPERATURE("gpu_temp_slow_tlimit_threshold", "GPU Slowdown T.Limit Temp")},
    {GAUGE_MEMORY_TEMPERATURE_C, TEMPERATURE("memory_temp", "Memory Current Temp")},
    {GAUGE_MAX_MEMORY_TEMPERATURE_C,
     TEMPERATURE("gpu_temp_max_mem_threshold", "Memory Max Operating Temp")},
    {GAUGE_POWER_W, "gpu_power_readings/instant_power_draw",
     "GPU Power Readings/Instantaneous Power Draw"},
    {GAUGE_POWER_W, "gpu_power_readings/power_draw", NULL},
    {GAUGE_POWER_W, "power_readings/power_draw", NULL},
    {GAUGE_POWER_LIMIT_W, "gpu_power_readings/current_power_limit", NULL},
    {GAUGE_POWER_LIMIT_W, "power_readings/enforced_power_limit", NULL},
    {GAUGE_DEFAULT_POWER_LIMIT_W, "gpu_power_readings/default_power_limit", NULL},
    {GAUGE_DEFAULT_POWER_LIMIT_W, "power_readings/default_power_limit", NULL},
    {GAUGE_CLOCK_MHZ, "clocks/sm_clock", "Clocks/SM"},
    {GAUGE_MEMORY_CLOCK_MHZ, "clocks/mem_clock", "Clocks/Memory"},

    {GAUGE_FABRIC_READY, "fabric/state", NULL},
    {FABRIC_STATUS, "fabric/status", NULL},
    {FABRIC_CLIQUE, "fabric/cliqueId", NULL},
    {FABRIC_CLUSTER, "fabric/clusterUuid", NULL},
    {GAUGE_FABRIC_DEGRADED, "fabric/health/bandwidth", NULL},
    {GAUGE_FABRIC_ROUTE_RECOVERY, "fabric/health/route_recovery_in_progress", NULL},
    {GAUGE_FABRIC_ROUTE_UNHEALTHY, "fabric/health/route_unhealthy", NULL},
    {GAUGE_FABRIC_ACCESS_TIMEOUT, "fabric/health/access_timeout_recovery", NULL},
    {GAUGE_FABRIC_MISCONFIGURED, "fabric/health/incorrect_configuration", NULL},
    {FABRIC_PARTITION, "fabric/health/partition_assigned", NULL},
};

static const char *skip_marks(const char *text)
{
    while (*text && *text != '/' && !isalnum((unsigned char)*text))
        text++;
    return text;
}

bool nvsmi_path_covers(const char *path, const char *known)
{
    if (!*skip_marks(path))
        return false;
    for (; known; path++, known++) {
        path = skip_marks(path);
        known = skip_marks(known);
        if (!*path)
            return !*known || *known == '/';
        if (tolower((unsigned char)*path) != tolower((unsigned char)*known))
            break;
    }
    return false;
}

/* Its place among `words`, which end with NULL; or -1. */
static int place_of(const char *value, const char *const *words)
{
    for (int i = 0; value && words[i]; i++)
        if (strcasecmp(value, words[i]) == 0)
            return i;
    return -1;
}

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

static const char *const losses[] = {"GPU is lost", "GPU requires reset", NULL};

bool nvsmi_gpu_take(struct nvsmi_gpu *gpu, const char *path, const char *value)
{
    gpu->named |= nvsmi_path_covers(path, "product_name");
    gpu->finished |=
        nvsmi_path_covers(path, "processes") || nvsmi_path_covers(path, "compute_processes");
    gpu->inforom_corrupt |= strcasecmp(value, "Corrupted infoROM") == 0;
    if (place_of(value, losses) >= 0)
        gpu->lost = losses[place_of(value, losses)];
    if (!gpu->values)
        gpu->values = xcalloc(COUNT(rows), sizeof *gpu->values);
    bool agrees = true;
    for (size_t i = 0; *value && i < COUNT(rows); i++) {
        if (!nvsmi_path_covers(path, rows[i].xml) && !nvsmi_path_covers(path, rows[i].text))
            continue;
        if (gpu->values[i]) {
            agrees &= strcmp(gpu->values[i], value) == 0;
            continue;
        }
        gpu->values[i] = xstrdup(value);
        gpu->value_count++;
    }
    return agrees;
}

static const struct gauge_reading not_held = {.value = NAN, .unsupported = true, .not_held = true};
static const struct gauge_reading not_supported = {.value = NAN, .unsupported = true};

static bool is_unsupported(const char *value)
{
    return place_of(value, WORDS("N/A", "Not Supported", "Function Not Found",
                                 "Requested functionality has been deprecated")) >= 0;
}

/* In the place of a value that it cannot get, nvidia-smi prints NVML's error. */
static struct gauge_reading failure_of(const char *value)
{
    if (!value || is_unsupported(value))
        return value ? not_supported : not_held;
    return (struct gauge_reading){
        .value = NAN, .text = value, .lost = place_of(value, losses) >= 0};
}

/* For fields whose words are not all known, where any other word names a fault. */
static bool is_failure(const char *value)
{
    return !value || is_unsupported(value) || place_of(value, losses) >= 0 ||
           place_of(value, WORDS("Unknown Error", "Insufficient Permissions", "Invalid Argument",
                                 "Timeout", "System is not in ready state")) >= 0;
}

static struct gauge_reading reading_of(const char *value)
{
    int flag = place_of(value, WORDS("No", "Yes", "Disabled", "Enabled", "Not Active", "Active"));
    if (flag >= 0)
        return (struct gauge_reading){.value = flag % 2};
    char *unit;
    double number = strtod(value, &unit);
    int place = place_of(unit, WORDS(" MiB", "", "x", " C", " W", " MHz", " bank(s)"));
    if (unit == value || place < 0 || !(fabs(number) < 0x1p64))
        return failure_of(value);
    return (struct gauge_reading){.value = place == 0 ? number * MIB : number};
}

static struct gauge_reading number_of(const struct nvsmi_gpu *gpu, int field)
{
    struct gauge_reading sum = not_held;
    for (size_t i = 0; gpu->values && i < COUNT(rows); i++) {
        if (rows[i].field != field || !gpu->values[i])
            continue;
        struct gauge_reading term = reading_of(gpu->values[i]);
        if (isnan(term.value) && !term.unsupported)
            return term;
        if (sum.unsupported)
            sum = term;
        else if (!term.unsupported)
            sum.value += term.value;
    }
    return sum;
}

static const char *text_of(const struct nvsmi_gpu *gpu, int field)
{
    for (size_t i = 0; gpu->values && i < COUNT(rows); i++)
        if (rows[i].field == field && gpu->values[i])
            return gpu->values[i];
    return NULL;
}

static struct gauge_reading read_ecc_change(const struct nvsmi_gpu *gpu)
{
    struct gauge_reading now = number_of(gpu, GAUGE_ECC_ENABLED), next = number_of(gpu, ECC_NEXT);
    if (isnan(now.value) || isnan(next.value))
        return isnan(now.value) ? now : next;
    return (struct gauge_reading){.value = now.value != next.value};
}

static struct gauge_reading read_slowdown_temperature(const struct nvsmi_gpu *gpu)
{
    double limit = nvml_slowdown_temperature(number_of(gpu, GAUGE_TEMPERATURE_C).value,
                                             number_of(gpu, MARGIN).value,
                                             number_of(gpu, SLOWDOWN_MARGIN).value);
    return isnan(limit) ? number_of(gpu, GAUGE_SLOWDOWN_TEMPERATURE_C)
                        : (struct gauge_reading){.value = limit};
}

static struct gauge_reading read_throttles(const struct nvsmi_gpu *gpu)
{
    struct gauge_reading all = not_held;
    for (int reason = 0; reason < THROTTLE_COUNT; reason++) {
        struct gauge_reading flag = number_of(gpu, FIRST_THROTTLE + reason);
        if (isnan(flag.value) && !flag.unsupported)
            return flag;
        if (!flag.unsupported)
            all =
                (struct gauge_reading){.value = fmax(all.value, 0) + ((flag.value > 0) << reason)};
    }
    return all;
}

/* Before driver 570 there were two flags in its place. */
static struct gauge_reading read_recovery(const struct nvsmi_gpu *gpu)
{
    const char *const *actions = WORDS("None", "Reset", "Reboot", "Drain P2P", "Drain and Reset");
    const char *action = text_of(gpu, GAUGE_RECOVERY_NEEDED);
    struct gauge_reading reset = number_of(gpu, RESET_REQUIRED);
    if (number_of(gpu, DRAIN_RECOMMENDED).value > 0)
        action = "Drain and Reset";
    else if (reset.value > 0 || (gpu->lost == losses[1] && place_of(action, actions) <= 0))
        action = "Reset";
    if (!action)
        return reset;
    return is_failure(action) ? failure_of(action)
                              : nvml_recovery_reading((unsigned)place_of(action, actions));
}

static const struct {
    int field, shift;
    const char *set, *clear;
} fabric_flags[] = {
    {GAUGE_FABRIC_DEGRADED, NV_GPU_FABRIC_HEALTH_MASK_SHIFT_DEGRADED_BW, "Degraded", "Full"},
    {GAUGE_FABRIC_ROUTE_RECOVERY, NV_GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_RECOVERY, "True", "False"},
    {GAUGE_FABRIC_ROUTE_UNHEALTHY, NV_GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_UNHEALTHY, "True",
     "False"},
    {GAUGE_FABRIC_ACCESS_TIMEOUT, NV_GPU_FABRIC_HEALTH_MASK_SHIFT_ACCESS_TIMEOUT_RECOVERY, "True",
     "False"},
    {FABRIC_PARTITION, NV_GPU_FABRIC_HEALTH_MASK_SHIFT_PARTITION_ASSIGNED, "True", "False"},
};

/* What NVML gave to nvidia-smi. Each list of words is in the order of NVML's codes, from 1. */
static nv_fabric fabric_of(const struct nvsmi_gpu *gpu)
{
    enum { ANY_FAILURE = 999 };
    const char *status = text_of(gpu, FABRIC_STATUS);
    const char *configuration = text_of(gpu, GAUGE_FABRIC_MISCONFIGURED);
    int state = place_of(text_of(gpu, GAUGE_FABRIC_READY),
                         WORDS("Not Started", "In Progress", "Completed"));
    double clique = number_of(gpu, FABRIC_CLIQUE).value;
    nv_fabric fabric = {.state = (unsigned char)(state + 1),
                        .clique_id = clique >= 0 && clique < 0x1p32 ? (unsigned)clique : 0};
    if (status && strcasecmp(status, "Success") != 0)
        fabric.status = is_unsupported(status) ? NV_ERROR_NOT_SUPPORTED : ANY_FAILURE;
    for (size_t i = 0; i < COUNT(fabric_flags); i++) {
        int place = place_of(text_of(gpu, fabric_flags[i].field),
                             WORDS(fabric_flags[i].set, fabric_flags[i].clear));
        fabric.health |= (unsigned)(place + 1) << fabric_flags[i].shift;
    }
    int fault = place_of(
        configuration, WORDS("None", "Incorrect SystemGuid", "Incorrect Chassis Serial Number",
                             "No Partition", "Insufficient Nvlink Resources",
                             "Incompatible GPU Firmware", "Invalid Location", "GPU State Invalid"));
    if (!is_failure(configuration))
        fabric.health |= (fault < 0 ? NV_GPU_FABRIC_HEALTH_MASK_WIDTH_INCORRECT_CONFIGURATION
                                    : (unsigned)fault + 1)
                         << NV_GPU_FABRIC_HEALTH_MASK_SHIFT_INCORRECT_CONFIGURATION;
    const char *uuid = text_or(text_of(gpu, FABRIC_CLUSTER), "");
    for (size_t i = 0; i < sizeof fabric.cluster && isxdigit(uuid[0]) && isxdigit(uuid[1]); i++) {
        fabric.cluster[i] = (unsigned char)strtoul((char[]){uuid[0], uuid[1], '\0'}, NULL, 16);
        uuid += 2 + (uuid[2] == '-');
    }
    return fabric;
}

static struct gauge_reading read_fabric(const struct nvsmi_gpu *gpu, enum gauge gauge)
{
    nv_fabric fabric = fabric_of(gpu);
    struct gauge_reading reading = nvml_fabric_reading(&fabric, text_of(gpu, FABRIC_STATUS), gauge);
    if (!reading.unsupported || (fabric.state && gauge == GAUGE_FABRIC_READY))
        return reading;
    return failure_of(text_of(gpu, (int)gauge));
}

static struct gauge_reading read_gauge(void *handle, enum gauge gauge)
{
    const struct nvsmi_gpu *gpu = handle;
    switch (gauge) {
    case GAUGE_ECC_CHANGE_PENDING:
        return read_ecc_change(gpu);
    case GAUGE_SLOWDOWN_TEMPERATURE_C:
        return read_slowdown_temperature(gpu);
    case GAUGE_THROTTLES:
        return read_throttles(gpu);
    case GAUGE_RECOVERY_NEEDED:
        return read_recovery(gpu);
    case GAUGE_INFOROM_CORRUPT:
        return gpu->inforom_corrupt ? (struct gauge_reading){.value = 1} : not_held;
    case GAUGE_FABRIC_READY:
    case GAUGE_FABRIC_DEGRADED:
    case GAUGE_FABRIC_ROUTE_RECOVERY:
    case GAUGE_FABRIC_ROUTE_UNHEALTHY:
    case GAUGE_FABRIC_ACCESS_TIMEOUT:
    case GAUGE_FABRIC_MISCONFIGURED:
        return read_fabric(gpu, gauge);
    default:
        return number_of(gpu, (int)gauge);
    }
}

static void read_c2c_links(void *handle, struct gpu_links *out)
{
    (void)handle;
    out->up = not_held;
}

static void read_links(void *handle, bool peers, struct gpu_links *out)
{
    (void)peers;
    const struct nvsmi_gpu *gpu = handle;
    *out = gpu->links ? *gpu->links : (struct gpu_links){.up = not_held};
    out->kind = management_nvml.link_kind;
}

struct telemetry *nvsmi_gpu_telemetry(struct nvsmi_gpu *gpu)
{
    static const struct management saved = {.cold_below_c = NVML_COLD_BELOW_C,
                                            .read = read_gauge,
                                            .links = read_links,
                                            .c2c_links = read_c2c_links};
    return telemetry_of(&saved, gpu);
}

static void copy_field(char *out, size_t size, const struct nvsmi_gpu *gpu, int field)
{
    const char *value = text_of(gpu, field);
    snprintf(out, size, "%s", is_failure(value) ? "" : value);
}

void nvsmi_gpu_identify(struct nvsmi_gpu *gpu)
{
    struct gpu_identity *out = &gpu->identity;
    copy_field(out->model, sizeof out->model, gpu, MODEL);
    copy_field(out->firmware, sizeof out->firmware, gpu, FIRMWARE);
    copy_field(out->inforom, sizeof out->inforom, gpu, INFOROM);
    copy_field(out->board, sizeof out->board, gpu, BOARD);
    /* People blank these out before they send a report, and all their cards are not one card. */
    const char *uuid = text_or(text_of(gpu, UUID), ""), *serial = text_or(text_of(gpu, SERIAL), "");
    if (strncmp(uuid, "GPU-", 4) == 0 && isxdigit(uuid[4]))
        copy_field(out->uuid, sizeof out->uuid, gpu, UUID);
    if (strpbrk(serial, "123456789"))
        copy_field(out->serial, sizeof out->serial, gpu, SERIAL);
    unsigned long id = strtoul(text_or(text_of(gpu, DEVICE_ID), ""), NULL, 16);
    if (id > 0xffff)
        snprintf(out->pci_id, sizeof out->pci_id, "%04lx:%04lx", id & 0xffff, id >> 16 & 0xffff);
    double slot = number_of(gpu, SLOT).value;
    out->slot = slot >= 0 && slot < 0x1p16 ? (int)slot : -1;
    /* NVML would no longer open a GPU that is lost, but does open one that waits for a reset. */
    out->lost = gpu->no_handle ? gpu->no_handle : gpu->lost == losses[0] ? gpu->lost : NULL;
    nv_fabric fabric = fabric_of(gpu);
    nvml_fabric_identity(&fabric, out);
}

int nvsmi_gpu_is_virtual(const struct nvsmi_gpu *gpu)
{
    return MIN(place_of(text_of(gpu, VIRTUALIZATION), WORDS("None", "Pass-Through", "VGPU")), 1);
}

void nvsmi_gpu_free(struct nvsmi_gpu *gpu)
{
    for (size_t i = 0; gpu->values && i < COUNT(rows); i++)
        free(gpu->values[i]);
    free(gpu->values);
    free(gpu->no_handle);
    free(gpu->links);
}
