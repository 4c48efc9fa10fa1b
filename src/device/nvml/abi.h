/* The part of NVML's binary interface that we use, so that building needs no nvml.h.
 * tests/nvml_abi holds every line of it against the real header. */
#pragma once

/* Each is the vendor's NVML_ constant of the same name. */
#define NV_CONSTANTS(X)                                                                            \
    X(SUCCESS, 0)                                                                                  \
    X(ERROR_INVALID_ARGUMENT, 2)                                                                   \
    X(ERROR_NOT_SUPPORTED, 3)                                                                      \
    X(ERROR_NO_PERMISSION, 4)                                                                      \
    X(ERROR_NOT_FOUND, 6)                                                                          \
    X(ERROR_INSUFFICIENT_SIZE, 7)                                                                  \
    X(ERROR_TIMEOUT, 10)                                                                           \
    X(ERROR_FUNCTION_NOT_FOUND, 13)                                                                \
    X(ERROR_CORRUPTED_INFOROM, 14)                                                                 \
    X(ERROR_GPU_IS_LOST, 15)                                                                       \
    X(ERROR_RESET_REQUIRED, 16)                                                                    \
    X(ERROR_UNKNOWN, 999)                                                                          \
    X(CLOCK_SM, 1)                                                                                 \
    X(CLOCK_MEM, 2)                                                                                \
    X(TEMPERATURE_GPU, 0)                                                                          \
    X(TEMPERATURE_THRESHOLD_SLOWDOWN, 1)                                                           \
    X(TEMPERATURE_THRESHOLD_MEM_MAX, 2)                                                            \
    X(MEMORY_ERROR_TYPE_CORRECTED, 0)                                                              \
    X(MEMORY_ERROR_TYPE_UNCORRECTED, 1)                                                            \
    X(VOLATILE_ECC, 0)                                                                             \
    X(AGGREGATE_ECC, 1)                                                                            \
    X(NVLINK_DEVICE_TYPE_SWITCH, 2)                                                                \
    X(GPU_FABRIC_STATE_NOT_SUPPORTED, 0)                                                           \
    X(GPU_FABRIC_STATE_NOT_STARTED, 1)                                                             \
    X(GPU_FABRIC_STATE_COMPLETED, 3)                                                               \
    X(GPU_FABRIC_HEALTH_MASK_WIDTH_DEGRADED_BW, 3)                                                 \
    X(GPU_FABRIC_HEALTH_MASK_DEGRADED_BW_NOT_SUPPORTED, 0)                                         \
    X(GPU_FABRIC_HEALTH_MASK_DEGRADED_BW_TRUE, 1)                                                  \
    X(GPU_FABRIC_HEALTH_MASK_DEGRADED_BW_FALSE, 2)                                                 \
    X(GPU_FABRIC_HEALTH_MASK_SHIFT_DEGRADED_BW, 0)                                                 \
    X(GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_RECOVERY, 2)                                              \
    X(GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_UNHEALTHY, 4)                                             \
    X(GPU_FABRIC_HEALTH_MASK_SHIFT_ACCESS_TIMEOUT_RECOVERY, 6)                                     \
    X(GPU_FABRIC_HEALTH_MASK_SHIFT_INCORRECT_CONFIGURATION, 8)                                     \
    X(GPU_FABRIC_HEALTH_MASK_WIDTH_INCORRECT_CONFIGURATION, 0xf)                                   \
    X(GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_NONE, 1)                                      \
    X(GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_NO_PARTITION, 4)                              \
    X(GPU_FABRIC_HEALTH_MASK_SHIFT_PARTITION_ASSIGNED, 12)                                         \
    X(NVLINK_BER_MANTISSA_SHIFT, 8)                                                                \
    X(NVLINK_BER_MANTISSA_WIDTH, 0xf)                                                              \
    X(NVLINK_BER_EXP_WIDTH, 0xff)                                                                  \
    X(VALUE_TYPE_DOUBLE, 0)                                                                        \
    X(VALUE_TYPE_UNSIGNED_INT, 1)                                                                  \
    X(VALUE_TYPE_UNSIGNED_LONG, 2)                                                                 \
    X(VALUE_TYPE_UNSIGNED_LONG_LONG, 3)                                                            \
    X(VALUE_TYPE_SIGNED_LONG_LONG, 4)                                                              \
    X(VALUE_TYPE_SIGNED_INT, 5)                                                                    \
    X(VALUE_TYPE_UNSIGNED_SHORT, 6)                                                                \
    X(FI_DEV_RETIRED_SBE, 29)                                                                      \
    X(FI_DEV_RETIRED_DBE, 30)                                                                      \
    X(FI_DEV_RETIRED_PENDING, 31)                                                                  \
    X(FI_DEV_PERF_POLICY_POWER, 74)                                                                \
    X(FI_DEV_PERF_POLICY_THERMAL, 75)                                                              \
    X(FI_DEV_MEMORY_TEMP, 82)                                                                      \
    X(FI_DEV_NVLINK_SPEED_MBPS_COMMON, 90)                                                         \
    X(FI_DEV_NVLINK_ERROR_DL_REPLAY, 161)                                                          \
    X(FI_DEV_NVLINK_ERROR_DL_RECOVERY, 162)                                                        \
    X(FI_DEV_NVLINK_ERROR_DL_CRC, 163)                                                             \
    X(FI_DEV_NVLINK_GET_SPEED, 164)                                                                \
    X(FI_DEV_C2C_LINK_COUNT, 170)                                                                  \
    X(FI_DEV_C2C_LINK_GET_STATUS, 171)                                                             \
    X(FI_DEV_C2C_LINK_GET_MAX_BW, 172)                                                             \
    X(FI_DEV_POWER_INSTANT, 186)                                                                   \
    X(FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT, 194)                                                     \
    X(FI_DEV_NVLINK_COUNT_MALFORMED_PACKET_ERRORS, 206)                                            \
    X(FI_DEV_NVLINK_COUNT_BUFFER_OVERRUN_ERRORS, 207)                                              \
    X(FI_DEV_NVLINK_COUNT_RCV_ERRORS, 208)                                                         \
    X(FI_DEV_NVLINK_COUNT_RCV_REMOTE_ERRORS, 209)                                                  \
    X(FI_DEV_NVLINK_COUNT_RCV_GENERAL_ERRORS, 210)                                                 \
    X(FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS, 211)                                        \
    X(FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS, 215)                                               \
    X(FI_DEV_NVLINK_COUNT_EFFECTIVE_ERRORS, 219)                                                   \
    X(FI_DEV_NVLINK_COUNT_EFFECTIVE_BER, 220)                                                      \
    X(FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS, 221)                                                      \
    X(FI_DEV_NVLINK_COUNT_SYMBOL_BER, 222)                                                         \
    X(FI_DEV_GET_GPU_RECOVERY_ACTION, 230)                                                         \
    X(FI_DEV_C2C_LINK_ERROR_INTR, 231)                                                             \
    X(FI_DEV_C2C_LINK_ERROR_REPLAY, 232)                                                           \
    X(FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN, 269)                                           \
    X(FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN, 270)                                           \
    X(FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN, 271)

#define NV_ENUMERATOR(name, value) NV_##name = (value),
enum { NV_CONSTANTS(NV_ENUMERATOR) };

enum {
    NV_REASON_CLOCK_SETTING = 0x2,
    NV_REASON_POWER_CAP = 0x4,
    NV_REASON_HW_SLOWDOWN = 0x8,
    NV_REASON_THERMAL = 0x20,
    NV_REASON_HW_THERMAL = 0x40,
    NV_REASON_HW_POWER_BRAKE = 0x80,
    NV_EVENT_XID = 0x8,
};

/* The first member of a structure that has had several layouts. */
#define NV_VERSION(type, number) ((unsigned)sizeof(type) | (number) << 24)

typedef unsigned nv_status;
typedef unsigned long long nv_u64;
typedef struct nv_device_handle *nv_device;
typedef struct nv_event_set_handle *nv_event_set;

typedef struct {
    char legacy_address[16];
    unsigned domain, bus, device, id, subsystem_id;
    char address[32];
} nv_pci;

typedef struct {
    unsigned version;
    nv_u64 total, reserved, free, used;
} nv_memory;

typedef struct {
    unsigned gpu, memory;
} nv_utilization;

typedef struct {
    unsigned pid;
    nv_u64 memory;
    unsigned gpu_instance, compute_instance;
} nv_process;

typedef struct {
    unsigned id, scope;
    long long timestamp, latency;
    unsigned type;
    nv_status status;
    union {
        double real;
        int s32;
        unsigned u32;
        nv_u64 u64;
        long long s64;
        unsigned short u16;
    } value;
} nv_field;

typedef struct {
    unsigned version;
    nv_u64 lifetime_parity, lifetime_double_bit, lifetime_corrected;
    nv_u64 volatile_counts[3], by_unit[5];
    unsigned threshold_exceeded;
} nv_sram;

/* Memory banks, by how many spare rows they have left. */
typedef struct {
    unsigned all, most, some, one, none;
} nv_spares;

typedef struct {
    unsigned version;
    unsigned char cluster[16];
    nv_status status;
    unsigned clique_id;
    unsigned char state;
    unsigned health;
} nv_fabric;

typedef struct {
    unsigned version, channel_pending, tpc_pending;
} nv_repair;

typedef struct {
    unsigned set;
} nv_unrepairable;

typedef struct {
    unsigned enabled;
} nv_c2c;

typedef struct {
    unsigned version;
    int degrees;
} nv_margin;

typedef struct {
    nv_device device;
    nv_u64 type, data;
    unsigned gpu_instance, compute_instance;
} nv_event;

/* X(name after "nvml", whether a supported driver may lack it, parameters). All return nv_status.
 */
/* clang-format off */
#define NV_FUNCTIONS(X) \
    X(Init_v2, false, (void)) \
    X(SystemGetDriverVersion, false, (char *, unsigned)) \
    X(SystemGetNVMLVersion, false, (char *, unsigned)) \
    X(DeviceGetCount_v2, false, (unsigned *)) \
    X(DeviceGetHandleByIndex_v2, false, (unsigned, nv_device *)) \
    X(DeviceGetHandleByPciBusId_v2, false, (const char *, nv_device *)) \
    X(DeviceGetPciInfo_v3, false, (nv_device, nv_pci *)) \
    X(DeviceGetUUID, false, (nv_device, char *, unsigned)) \
    X(DeviceGetName, false, (nv_device, char *, unsigned)) \
    X(DeviceGetSerial, false, (nv_device, char *, unsigned)) \
    X(DeviceGetVbiosVersion, false, (nv_device, char *, unsigned)) \
    X(DeviceGetInforomImageVersion, false, (nv_device, char *, unsigned)) \
    X(DeviceGetBoardPartNumber, false, (nv_device, char *, unsigned)) \
    X(DeviceGetModuleId, true, (nv_device, unsigned *)) \
    X(DeviceGetFieldValues, false, (nv_device, int, nv_field *)) \
    X(DeviceGetClockInfo, false, (nv_device, unsigned, unsigned *)) \
    X(DeviceGetMaxClockInfo, true, (nv_device, unsigned, unsigned *)) \
    X(DeviceGetPowerUsage, false, (nv_device, unsigned *)) \
    X(DeviceGetEnforcedPowerLimit, false, (nv_device, unsigned *)) \
    X(DeviceGetPowerManagementDefaultLimit, false, (nv_device, unsigned *)) \
    X(DeviceGetTotalEnergyConsumption, false, (nv_device, nv_u64 *)) \
    X(DeviceGetTemperature, true, (nv_device, unsigned, unsigned *)) \
    X(DeviceGetTemperatureThreshold, true, (nv_device, unsigned, unsigned *)) \
    X(DeviceGetMarginTemperature, true, (nv_device, nv_margin *)) \
    X(DeviceGetCurrentClocksEventReasons, true, (nv_device, nv_u64 *)) \
    X(DeviceGetCurrentClocksThrottleReasons, true, (nv_device, nv_u64 *)) \
    X(DeviceGetUtilizationRates, false, (nv_device, nv_utilization *)) \
    X(DeviceGetMemoryInfo_v2, true, (nv_device, nv_memory *)) \
    X(DeviceGetNumaNodeId, true, (nv_device, unsigned *)) \
    X(DeviceGetComputeRunningProcesses_v3, true, (nv_device, unsigned *, nv_process *)) \
    X(DeviceGetMigMode, true, (nv_device, unsigned *, unsigned *)) \
    X(DeviceGetPersistenceMode, false, (nv_device, unsigned *)) \
    X(DeviceGetEccMode, false, (nv_device, unsigned *, unsigned *)) \
    X(DeviceGetDefaultEccMode, true, (nv_device, unsigned *)) \
    X(DeviceGetTotalEccErrors, false, (nv_device, unsigned, unsigned, nv_u64 *)) \
    X(DeviceGetSramEccErrorStatus, true, (nv_device, nv_sram *)) \
    X(DeviceGetRemappedRows, true, (nv_device, unsigned *, unsigned *, unsigned *, unsigned *)) \
    X(DeviceGetRowRemapperHistogram, true, (nv_device, nv_spares *)) \
    X(DeviceGetRepairStatus, true, (nv_device, nv_repair *)) \
    X(DeviceGetUnrepairableMemoryFlag_v1, true, (nv_device, nv_unrepairable *)) \
    X(DeviceValidateInforom, false, (nv_device)) \
    X(DeviceGetCurrPcieLinkGeneration, false, (nv_device, unsigned *)) \
    X(DeviceGetCurrPcieLinkWidth, false, (nv_device, unsigned *)) \
    X(DeviceGetMaxPcieLinkGeneration, false, (nv_device, unsigned *)) \
    X(DeviceGetGpuMaxPcieLinkGeneration, true, (nv_device, unsigned *)) \
    X(DeviceGetMaxPcieLinkWidth, false, (nv_device, unsigned *)) \
    X(DeviceGetPcieReplayCounter, false, (nv_device, unsigned *)) \
    X(DeviceGetC2cModeInfoV, true, (nv_device, nv_c2c *)) \
    X(DeviceGetNvLinkState, false, (nv_device, unsigned, unsigned *)) \
    X(DeviceGetNvLinkRemotePciInfo_v2, false, (nv_device, unsigned, nv_pci *)) \
    X(DeviceGetNvLinkRemoteDeviceType, true, (nv_device, unsigned, unsigned *)) \
    X(DeviceGetGpuFabricInfoV, true, (nv_device, nv_fabric *)) \
    X(EventSetCreate, false, (nv_event_set *)) \
    X(DeviceRegisterEvents, false, (nv_device, nv_u64, nv_event_set)) \
    X(EventSetWait_v2, false, (nv_event_set, nv_event *, unsigned)) \
    X(EventSetFree, false, (nv_event_set))
/* clang-format on */
