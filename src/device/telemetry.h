/* A GPU's sensors and counters, from its vendor's management library. */
#pragma once

#include <math.h>

#include "record/record.h"

struct telemetry;

enum throttle {
    THROTTLE_POWER_CAP, /* how a healthy card behaves under load */
    THROTTLE_THERMAL,   /* the firmware lowers clocks to hold a temperature */
    THROTTLE_HW_THERMAL,
    THROTTLE_HW_POWER_BRAKE,
    THROTTLE_HW_SLOWDOWN,
    THROTTLE_CLOCK_SETTING, /* someone has locked or lowered the clocks */
    THROTTLE_COUNT
};

/* "power_cap", "thermal", "hw_thermal", "hw_power_brake", "hw_slowdown", "clock_setting" */
extern const char *const throttle_names[THROTTLE_COUNT];

/* Quick to read. NaN where a sensor is absent or unreadable. */
struct sensors {
    double clock_mhz, memory_clock_mhz;
    double power_w; /* instant, where the card has it */
    double temperature_c, memory_temperature_c;
    int throttles;        /* a bit for each enum throttle; -1 if unreadable */
    int absent_throttles; /* the bits that this GPU never reports */
    bool cold;            /* too cold for THROTTLE_THERMAL to be believed */
};

/* Some milliseconds to read. NaN where absent or unreadable. */
struct counters {
    double energy_j;
    double throttle_s[THROTTLE_COUNT]; /* time so far under each reason */
    double ecc_corrected, ecc_uncorrected, pcie_replays;
    double power_limit_w, default_power_limit_w;
    double pcie_generation, pcie_width, pcie_max_generation, pcie_max_width;
    double processes; /* that hold a compute context on it */
};

/* NULL and ST_UNAVAILABLE for a part without telemetry, such as a host device. */
struct telemetry *telemetry_open(const struct part *part, struct err *e);
void telemetry_close(struct telemetry *telemetry); /* accepts NULL */

/* Safe from any thread. With a NULL `telemetry` everything is NaN. */
struct sensors telemetry_sensors(struct telemetry *telemetry);
struct counters telemetry_counters(struct telemetry *telemetry);

enum { TELEMETRY_MAX_PROCESSES = 128 };

/* Those that compute on the GPU, but for this one: "pid 4242 (python3), pid 4250". NULL if the
 * driver names none. The caller frees it. */
char *telemetry_other_processes(struct telemetry *telemetry);

/* A bit for each enum throttle that this GPU never reports. */
int telemetry_absent_throttles(const struct telemetry *telemetry);

/* Every figure that can be asked for by itself. Flags are 0 or 1. */
enum gauge {
    GAUGE_CLOCK_MHZ,
    GAUGE_MAX_CLOCK_MHZ,
    GAUGE_MEMORY_CLOCK_MHZ,
    GAUGE_POWER_W,
    GAUGE_POWER_LIMIT_W,
    GAUGE_DEFAULT_POWER_LIMIT_W,
    GAUGE_ENERGY_J,
    GAUGE_TEMPERATURE_C,
    GAUGE_SLOWDOWN_TEMPERATURE_C,
    GAUGE_MEMORY_TEMPERATURE_C,
    GAUGE_MAX_MEMORY_TEMPERATURE_C,
    GAUGE_THROTTLES, /* a bit for each enum throttle */
    GAUGE_UTILIZATION_PERCENT,
    GAUGE_MEMORY_BYTES,
    GAUGE_MEMORY_USED_BYTES, /* without what the driver keeps for itself */
    GAUGE_NUMA_NODE,         /* where the kernel runs the GPU's memory as one */
    GAUGE_PROCESSES,
    GAUGE_PARTITIONED,
    GAUGE_PERSISTENCE,
    GAUGE_ECC_ENABLED,
    GAUGE_ECC_DEFAULT,
    GAUGE_ECC_CHANGE_PENDING,
    GAUGE_ECC_CORRECTED, /* since the driver was loaded */
    GAUGE_ECC_UNCORRECTED,
    GAUGE_ECC_CORRECTED_LIFETIME,
    GAUGE_ECC_UNCORRECTED_LIFETIME,
    GAUGE_SRAM_CORRECTED,
    GAUGE_SRAM_UNCORRECTED,
    GAUGE_SRAM_THRESHOLD_EXCEEDED,
    GAUGE_ROWS_CORRECTED, /* rows remapped after errors of that kind */
    GAUGE_ROWS_UNCORRECTED,
    GAUGE_ROWS_PENDING,
    GAUGE_ROWS_FAILED,
    GAUGE_BANKS_WITHOUT_SPARES,
    GAUGE_PAGES_RETIRED,
    GAUGE_PAGES_PENDING,
    GAUGE_CHANNEL_REPAIR_PENDING,
    GAUGE_TPC_REPAIR_PENDING,
    GAUGE_MEMORY_UNREPAIRABLE,
    GAUGE_RECOVERY_NEEDED, /* the reading's `text` says which action */
    GAUGE_INFOROM_CORRUPT,
    GAUGE_PCIE_GENERATION,
    GAUGE_PCIE_WIDTH,
    GAUGE_PCIE_MAX_GENERATION, /* that the card and its slot have in common */
    GAUGE_PCIE_CARD_GENERATION,
    GAUGE_PCIE_MAX_WIDTH,
    GAUGE_PCIE_REPLAYS,
    GAUGE_C2C, /* it is joined to its CPU chip to chip, and PCIe carries none of its data */
    GAUGE_FABRIC_READY, /* registered with its switches; else `text` says how far it got */
    GAUGE_FABRIC_DEGRADED,
    GAUGE_FABRIC_ROUTE_RECOVERY,
    GAUGE_FABRIC_ROUTE_UNHEALTHY,
    GAUGE_FABRIC_ACCESS_TIMEOUT,
    GAUGE_FABRIC_MISCONFIGURED, /* `text` says how */
    GAUGE_COUNT
};

struct gauge_reading {
    double value;     /* NaN if there is none */
    bool unsupported; /* there is none because this model or driver has no such figure */
    const char *text; /* static: why there is no value, or what the value stands for; may be NULL */
    bool lost;        /* there is none because the GPU no longer answers */
    bool not_held;    /* unsupported, but only by the saved report that stands for the GPU */
};

struct gauge_reading telemetry_read(struct telemetry *telemetry, enum gauge gauge);

/* Errors in one block of the chip, since the driver was loaded. */
struct ecc_block {
    const char *name; /* "umc" */
    struct gauge_reading corrected, uncorrected;
};
enum { TELEMETRY_MAX_BLOCKS = 8 };

/* How many it gave: none where the driver keeps only totals. */
size_t telemetry_ecc_blocks(struct telemetry *telemetry,
                            struct ecc_block out[TELEMETRY_MAX_BLOCKS]);

enum link_error {
    LINK_REPLAYS,
    LINK_RECOVERIES,
    LINK_CRC_ERRORS,
    LINK_EFFECTIVE_ERRORS, /* that forward error correction left */
    LINK_SYMBOL_ERRORS,    /* that retransmission left too */
    LINK_PACKET_ERRORS,    /* malformed, overrun or received damaged */
    LINK_ERROR_COUNT
};
enum { TELEMETRY_MAX_LINKS = 36 };

/* "replays", "recoveries", "crc_errors" and so on. */
extern const char *const link_error_names[LINK_ERROR_COUNT];

/* NVLink, xGMI or C2C. Figures are NaN where unreadable. */
struct gpu_link {
    int number;
    bool up, to_switch;
    char peer[16]; /* the PCI address of the far end, where the driver knows it */
    double gbps;   /* each way */
    double errors[LINK_ERROR_COUNT];
    double effective_ber, symbol_ber; /* bit error rates; only where those errors are counted */
};

struct gpu_links {
    const char *kind;        /* "nvlink", "xgmi", "c2c" */
    struct gauge_reading up; /* how many are */
    bool unrated;            /* the driver gives no rates at all */
    int count;
    struct gpu_link link[TELEMETRY_MAX_LINKS];
};

/* Adds a link whose error counts are not known yet. There must be room. */
static inline struct gpu_link *gpu_links_add(struct gpu_links *links, int number, bool up)
{
    struct gpu_link *link = &links->link[links->count++];
    *link = (struct gpu_link){.number = number, .up = up};
    for (int kind = 0; kind < LINK_ERROR_COUNT; kind++)
        link->errors[kind] = NAN;
    return link;
}

/* With `peers` it also asks where each link leads, which is slower. */
struct gpu_links telemetry_links(struct telemetry *telemetry, bool peers);

/* The links to its CPU; none unless GAUGE_C2C is set. */
struct gpu_links telemetry_c2c_links(struct telemetry *telemetry);

/* Fault reports (Xids) as the driver raises them. */
struct fault_watch;

/* NULL and ST_UNAVAILABLE where the driver gives none. Close it before its `telemetry`. */
struct fault_watch *fault_watch_open(struct telemetry *telemetry, struct err *e);
void fault_watch_close(struct fault_watch *watch); /* accepts NULL */

/* The code of the next report, or -1 if none is waiting. */
int fault_watch_next(struct fault_watch *watch);

struct gpu_identity {
    char pci[16], pci_id[10], uuid[96], model[96];
    char serial[32], firmware[32], inforom[32], board[80];
    char partition[24]; /* "SPX/NPS1"; empty where the card has no such modes */
    int slot;           /* the number printed on the baseboard; -1 if unknown */
    /* Its NVLink domain, where that can span nodes; else the UUID is empty. */
    char fabric_cluster[40];
    unsigned fabric_clique;
    const char *lost; /* static: why it does not answer. The other members may then be empty */
};

/* Sets the members of a `part` record. */
void gpu_identity_describe(const struct gpu_identity *gpu, json_object *record);

/* The GPUs that the management library of a back end ("cuda", "hip") shows to this process. The
 * caller frees *out. ST_UNAVAILABLE says why there is no library or driver. */
enum status telemetry_list(const char *backend, struct gpu_identity **out, size_t *count,
                           struct err *e);

/* Adds the versions of the driver and the library to a JSON object, once they are loaded. */
void telemetry_versions(const char *backend, json_object *out);
