/* A stand-in libnvidia-ml.so.1 that replays the node in the file STANDIN_NODE. node.py describes
 * the file and writes it. A handle is the GPU's JSON object. */
#include <json-c/json.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device/nvml/abi.h"
#include "script.h"

#define DECLARE(name, optional, parameters) nv_status nvml##name parameters;
NV_FUNCTIONS(DECLARE)
const char *nvmlErrorString(nv_status status);

struct nv_event_set_handle {
    nv_device gpu;
    size_t delivered;
};

static json_object *node;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static json_object *member(const void *object, const char *key)
{
    return json_object_object_get(object, key);
}

static json_object *item(json_object *array, size_t index)
{
    return array ? json_object_array_get_idx(array, index) : NULL;
}

static nv_status play(json_object **value)
{
    return (nv_status)script_play(value, NV_ERROR_NOT_SUPPORTED);
}

static nv_status number(const void *object, const char *key, double *out)
{
    return (nv_status)script_number(object, key, NV_ERROR_NOT_SUPPORTED, out);
}

static nv_status wide(const void *object, const char *key, double scale, nv_u64 *out)
{
    double value;
    nv_status status = number(object, key, &value);
    *out = (nv_u64)(value * scale + 0.5);
    return status;
}

static nv_status narrow(const void *object, const char *key, double scale, unsigned *out)
{
    nv_u64 value;
    nv_status status = wide(object, key, scale, &value);
    *out = (unsigned)value;
    return status;
}

static nv_status with_sign(const void *object, const char *key, int *out)
{
    double value;
    nv_status status = number(object, key, &value);
    *out = (int)value;
    return status;
}

static nv_status text(const void *object, const char *key, char *out, unsigned size)
{
    json_object *value = member(object, key);
    nv_status status = play(&value);
    if (status == NV_SUCCESS)
        snprintf(out, size, "%s", json_object_get_string(value));
    return status;
}

static nv_status first(nv_status a, nv_status b)
{
    return a != NV_SUCCESS ? a : b;
}

#define TEXT(name, key)                                                                            \
    nv_status nvmlDeviceGet##name(nv_device gpu, char *out, unsigned size)                         \
    {                                                                                              \
        return text(gpu, key, out, size);                                                          \
    }
#define NUMBER(name, key, scale)                                                                   \
    nv_status nvmlDeviceGet##name(nv_device gpu, unsigned *out)                                    \
    {                                                                                              \
        return narrow(gpu, key, scale, out);                                                       \
    }

TEXT(UUID, "uuid")
TEXT(Name, "name")
TEXT(Serial, "serial")
TEXT(VbiosVersion, "vbios")
TEXT(InforomImageVersion, "inforom")
TEXT(BoardPartNumber, "board")
NUMBER(ModuleId, "slot", 1)
NUMBER(PowerUsage, "power_w", 1e3)
NUMBER(EnforcedPowerLimit, "power_limit_w", 1e3)
NUMBER(PowerManagementDefaultLimit, "default_power_limit_w", 1e3)
NUMBER(PersistenceMode, "persistence", 1)
NUMBER(CurrPcieLinkGeneration, "pcie_generation", 1)
NUMBER(CurrPcieLinkWidth, "pcie_width", 1)
NUMBER(MaxPcieLinkGeneration, "pcie_max_generation", 1)
NUMBER(GpuMaxPcieLinkGeneration, "pcie_card_generation", 1)
NUMBER(MaxPcieLinkWidth, "pcie_max_width", 1)
NUMBER(NumaNodeId, "numa_node", 1)
NUMBER(DefaultEccMode, "ecc_default", 1)
NUMBER(PcieReplayCounter, "pcie_replays", 1)

const char *nvmlErrorString(nv_status status)
{
    switch (status) {
    case NV_ERROR_NO_PERMISSION:
        return "Insufficient Permissions";
    case NV_ERROR_GPU_IS_LOST:
        return "GPU is lost";
    case NV_ERROR_NOT_SUPPORTED:
        return "Not Supported";
    default:
        return "Unknown Error";
    }
}

nv_status nvmlInit_v2(void)
{
    const char *path = getenv("STANDIN_NODE");
    node = path ? json_object_from_file(path) : NULL;
    json_object *init = member(node, "init");
    return play(&init);
}

nv_status nvmlSystemGetDriverVersion(char *out, unsigned size)
{
    return text(node, "driver", out, size);
}

nv_status nvmlSystemGetNVMLVersion(char *out, unsigned size)
{
    return text(node, "nvml", out, size);
}

nv_status nvmlDeviceGetCount_v2(unsigned *out)
{
    *out = (unsigned)json_object_array_length(member(node, "gpus"));
    return NV_SUCCESS;
}

nv_status nvmlDeviceGetHandleByIndex_v2(unsigned index, nv_device *out)
{
    json_object *gpu = item(member(node, "gpus"), index);
    if (!gpu)
        return NV_ERROR_NOT_FOUND;
    if (json_object_get_boolean(member(gpu, "lost")))
        return NV_ERROR_GPU_IS_LOST;
    *out = (nv_device)gpu;
    return NV_SUCCESS;
}

nv_status nvmlDeviceGetHandleByPciBusId_v2(const char *address, nv_device *out)
{
    unsigned index = 0;
    json_object *gpu;
    while ((gpu = item(member(node, "gpus"), index)) &&
           strcasecmp(json_object_get_string(member(gpu, "pci")), address) != 0)
        index++;
    return nvmlDeviceGetHandleByIndex_v2(index, out);
}

static nv_status pci_of(const void *object, nv_pci *out)
{
    char id[16] = "0:0";
    *out = (nv_pci){0};
    nv_status status = text(object, "pci", out->address, sizeof(out->address));
    text(object, "pci_id", id, sizeof(id));
    sscanf(out->address, "%x:%x:%x", &out->domain, &out->bus, &out->device);
    out->id = (unsigned)(strtoul(id, NULL, 16) | strtoul(strchr(id, ':') + 1, NULL, 16) << 16);
    return status;
}

nv_status nvmlDeviceGetPciInfo_v3(nv_device gpu, nv_pci *out)
{
    return pci_of(gpu, out);
}

static json_object *link_of(nv_device gpu, unsigned link)
{
    return item(member(gpu, "links"), link);
}

static nv_status fetch_field(nv_device gpu, nv_field *field)
{
    static const struct {
        const char *key;
        double scale;
        unsigned id;
        const char *list; /* of the links that have it; NULL if the GPU does */
    } known[] = {
        {"retired_pages", 1, NV_FI_DEV_RETIRED_SBE, NULL},
        {"retired_pages_double_bit", 1, NV_FI_DEV_RETIRED_DBE, NULL},
        {"retirement_pending", 1, NV_FI_DEV_RETIRED_PENDING, NULL},
        {"power_cap_s", 1e9, NV_FI_DEV_PERF_POLICY_POWER, NULL},
        {"thermal_s", 1e9, NV_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN, NULL},
        {"hw_thermal_s", 1e9, NV_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN, NULL},
        {"hw_power_brake_s", 1e9, NV_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN, NULL},
        {"memory_temperature_c", 1, NV_FI_DEV_MEMORY_TEMP, NULL},
        {"power_w", 1e3, NV_FI_DEV_POWER_INSTANT, NULL},
        {"recovery_action", 1, NV_FI_DEV_GET_GPU_RECOVERY_ACTION, NULL},
        {"gbps", 1e3, NV_FI_DEV_NVLINK_GET_SPEED, "links"},
        {"replays", 1, NV_FI_DEV_NVLINK_ERROR_DL_REPLAY, "links"},
        {"recoveries", 1, NV_FI_DEV_NVLINK_ERROR_DL_RECOVERY, "links"},
        {"crc_errors", 1, NV_FI_DEV_NVLINK_ERROR_DL_CRC, "links"},
        {"recovery_events", 1, NV_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS, "links"},
        {"symbol_errors", 1, NV_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS, "links"},
        {"effective_errors", 1, NV_FI_DEV_NVLINK_COUNT_EFFECTIVE_ERRORS, "links"},
        {"effective_ber", 1, NV_FI_DEV_NVLINK_COUNT_EFFECTIVE_BER, "links"},
        {"symbol_ber", 1, NV_FI_DEV_NVLINK_COUNT_SYMBOL_BER, "links"},
        {"malformed_packets", 1, NV_FI_DEV_NVLINK_COUNT_MALFORMED_PACKET_ERRORS, "links"},
        {"overruns", 1, NV_FI_DEV_NVLINK_COUNT_BUFFER_OVERRUN_ERRORS, "links"},
        {"packet_errors", 1, NV_FI_DEV_NVLINK_COUNT_RCV_ERRORS, "links"},
        {"remote_errors", 1, NV_FI_DEV_NVLINK_COUNT_RCV_REMOTE_ERRORS, "links"},
        {"header_errors", 1, NV_FI_DEV_NVLINK_COUNT_RCV_GENERAL_ERRORS, "links"},
        {"integrity_errors", 1, NV_FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS, "links"},
        {"up", 1, NV_FI_DEV_C2C_LINK_GET_STATUS, "c2c_links"},
        {"gbps", 1e3, NV_FI_DEV_C2C_LINK_GET_MAX_BW, "c2c_links"},
        {"crc_errors", 1, NV_FI_DEV_C2C_LINK_ERROR_INTR, "c2c_links"},
        {"replays", 1, NV_FI_DEV_C2C_LINK_ERROR_REPLAY, "c2c_links"},
    };
    if (field->id == NV_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT) {
        field->type = NV_VALUE_TYPE_SIGNED_INT;
        return with_sign(gpu, "slowdown_tlimit_c", &field->value.s32);
    }
    field->type = NV_VALUE_TYPE_UNSIGNED_LONG_LONG;
    if (field->id == NV_FI_DEV_C2C_LINK_COUNT && member(gpu, "c2c_links")) {
        field->value.u64 = json_object_array_length(member(gpu, "c2c_links"));
        return NV_SUCCESS;
    }
    for (size_t i = 0; i < sizeof(known) / sizeof(known[0]); i++)
        if (known[i].id == field->id)
            return wide(known[i].list ? (void *)item(member(gpu, known[i].list), field->scope)
                                      : gpu,
                        known[i].key, known[i].scale, &field->value.u64);
    return NV_ERROR_NOT_SUPPORTED;
}

nv_status nvmlDeviceGetFieldValues(nv_device gpu, int count, nv_field *fields)
{
    for (int i = 0; i < count; i++)
        fields[i].status = fetch_field(gpu, &fields[i]);
    return NV_SUCCESS;
}

nv_status nvmlDeviceGetClockInfo(nv_device gpu, unsigned clock, unsigned *out)
{
    return narrow(gpu, clock == NV_CLOCK_SM ? "clock_mhz" : "memory_clock_mhz", 1, out);
}

nv_status nvmlDeviceGetMaxClockInfo(nv_device gpu, unsigned clock, unsigned *out)
{
    return narrow(gpu, clock == NV_CLOCK_SM ? "max_clock_mhz" : "", 1, out);
}

nv_status nvmlDeviceGetTotalEnergyConsumption(nv_device gpu, nv_u64 *out)
{
    return wide(gpu, "energy_j", 1e3, out);
}

nv_status nvmlDeviceGetTemperature(nv_device gpu, unsigned sensor, unsigned *out)
{
    return narrow(gpu, sensor == NV_TEMPERATURE_GPU ? "temperature_c" : "", 1, out);
}

nv_status nvmlDeviceGetTemperatureThreshold(nv_device gpu, unsigned which, unsigned *out)
{
    bool core = which == NV_TEMPERATURE_THRESHOLD_SLOWDOWN;
    return narrow(gpu, core ? "slowdown_temperature_c" : "max_memory_temperature_c", 1, out);
}

nv_status nvmlDeviceGetMarginTemperature(nv_device gpu, nv_margin *out)
{
    return with_sign(gpu, "temperature_margin_c", &out->degrees);
}

/* Only the older of the two names for this, so that the search for either is exercised. */
nv_status nvmlDeviceGetCurrentClocksThrottleReasons(nv_device gpu, nv_u64 *out)
{
    return wide(gpu, "throttle", 1, out);
}

nv_status nvmlDeviceGetUtilizationRates(nv_device gpu, nv_utilization *out)
{
    return narrow(gpu, "utilization", 1, &out->gpu);
}

nv_status nvmlDeviceGetMemoryInfo_v2(nv_device gpu, nv_memory *out)
{
    return first(wide(gpu, "memory_bytes", 1, &out->total),
                 wide(gpu, "memory_used_bytes", 1, &out->used));
}

nv_status nvmlDeviceGetComputeRunningProcesses_v3(nv_device gpu, unsigned *count, nv_process *out)
{
    unsigned room = *count;
    nv_status status = narrow(gpu, "processes", 1, count);
    for (unsigned i = 0; status == NV_SUCCESS && i < *count && i < room; i++)
        out[i] = (nv_process){.pid = 4242 + i};
    return status;
}

nv_status nvmlDeviceGetMigMode(nv_device gpu, unsigned *now, unsigned *next)
{
    nv_status status = narrow(gpu, "mig", 1, now);
    *next = *now;
    return status;
}

nv_status nvmlDeviceGetEccMode(nv_device gpu, unsigned *now, unsigned *next)
{
    nv_status status = narrow(gpu, "ecc_enabled", 1, now);
    if (narrow(gpu, "ecc_enabled_next", 1, next) != NV_SUCCESS)
        *next = *now;
    return status;
}

nv_status nvmlDeviceGetTotalEccErrors(nv_device gpu, unsigned kind, unsigned period, nv_u64 *out)
{
    static const char *const keys[2][2] = {{"ecc_corrected", "ecc_corrected_lifetime"},
                                           {"ecc_uncorrected", "ecc_uncorrected_lifetime"}};
    return wide(gpu, keys[kind][period], 1, out);
}

nv_status nvmlDeviceGetSramEccErrorStatus(nv_device gpu, nv_sram *out)
{
    wide(gpu, "sram_corrected", 1, &out->lifetime_corrected);
    wide(gpu, "sram_uncorrected", 1, &out->lifetime_parity);
    return narrow(gpu, "sram_threshold_exceeded", 1, &out->threshold_exceeded);
}

nv_status nvmlDeviceGetRemappedRows(nv_device gpu, unsigned *corrected, unsigned *uncorrected,
                                    unsigned *pending, unsigned *failed)
{
    return first(
        first(narrow(gpu, "rows_corrected", 1, corrected),
              narrow(gpu, "rows_uncorrected", 1, uncorrected)),
        first(narrow(gpu, "rows_pending", 1, pending), narrow(gpu, "rows_failed", 1, failed)));
}

nv_status nvmlDeviceGetRowRemapperHistogram(nv_device gpu, nv_spares *out)
{
    return narrow(gpu, "banks_without_spares", 1, &out->none);
}

nv_status nvmlDeviceGetRepairStatus(nv_device gpu, nv_repair *out)
{
    return first(narrow(gpu, "channel_repair_pending", 1, &out->channel_pending),
                 narrow(gpu, "tpc_repair_pending", 1, &out->tpc_pending));
}

nv_status nvmlDeviceGetUnrepairableMemoryFlag_v1(nv_device gpu, nv_unrepairable *out)
{
    return narrow(gpu, "memory_unrepairable", 1, &out->set);
}

nv_status nvmlDeviceGetC2cModeInfoV(nv_device gpu, nv_c2c *out)
{
    return narrow(gpu, "c2c", 1, &out->enabled);
}

nv_status nvmlDeviceValidateInforom(nv_device gpu)
{
    unsigned corrupt;
    nv_status status = narrow(gpu, "inforom_corrupt", 1, &corrupt);
    return first(status, corrupt ? NV_ERROR_CORRUPTED_INFOROM : NV_SUCCESS);
}

nv_status nvmlDeviceGetNvLinkState(nv_device gpu, unsigned link, unsigned *out)
{
    return link < 18 ? narrow(link_of(gpu, link), "up", 1, out) : NV_ERROR_INVALID_ARGUMENT;
}

nv_status nvmlDeviceGetNvLinkRemotePciInfo_v2(nv_device gpu, unsigned link, nv_pci *out)
{
    return pci_of(link_of(gpu, link), out);
}

nv_status nvmlDeviceGetNvLinkRemoteDeviceType(nv_device gpu, unsigned link, unsigned *out)
{
    return narrow(link_of(gpu, link), "to_switch", NV_NVLINK_DEVICE_TYPE_SWITCH, out);
}

nv_status nvmlDeviceGetGpuFabricInfoV(nv_device gpu, nv_fabric *out)
{
    unsigned state;
    nv_status status = narrow(gpu, "fabric_state", 1, &state);
    out->state = (unsigned char)state;
    narrow(gpu, "fabric_status", 1, &out->status);
    narrow(gpu, "fabric_health", 1, &out->health);
    narrow(gpu, "clique", 1, &out->clique_id);
    char uuid[40] = "";
    text(gpu, "cluster_uuid", uuid, sizeof(uuid));
    const char *digits = uuid;
    for (size_t i = 0; i < sizeof(out->cluster) && strlen(digits) >= 2; i++) {
        sscanf(digits, "%2hhx", &out->cluster[i]);
        digits += 2 + (digits[2] == '-');
    }
    return status;
}

nv_status nvmlEventSetCreate(nv_event_set *out)
{
    *out = calloc(1, sizeof(**out));
    return NV_SUCCESS;
}

nv_status nvmlDeviceRegisterEvents(nv_device gpu, nv_u64 types, nv_event_set set)
{
    set->gpu = gpu;
    return types == NV_EVENT_XID && member(gpu, "xids") ? NV_SUCCESS : NV_ERROR_NOT_SUPPORTED;
}

/* The first look for events is when the node's scripted faults happen. */
static void change_files(void)
{
    static bool done;
    json_object *change;
    for (size_t i = 0; !done && (change = item(member(node, "changes"), i)); i++) {
        FILE *file = fopen(json_object_get_string(member(change, "path")),
                           json_object_get_string(member(change, "mode")));
        if (!file)
            continue;
        fputs(json_object_get_string(member(change, "text")), file);
        fclose(file);
    }
    done = true;
}

nv_status nvmlEventSetWait_v2(nv_event_set set, nv_event *out, unsigned timeout_ms)
{
    (void)timeout_ms;
    pthread_mutex_lock(&lock);
    change_files();
    pthread_mutex_unlock(&lock);
    json_object *code = item(member(set->gpu, "xids"), set->delivered);
    if (!code)
        return NV_ERROR_TIMEOUT;
    set->delivered++;
    *out =
        (nv_event){.device = set->gpu, .type = NV_EVENT_XID, .data = json_object_get_uint64(code)};
    return NV_SUCCESS;
}

nv_status nvmlEventSetFree(nv_event_set set)
{
    free(set);
    return NV_SUCCESS;
}
