/* RDMA ports as sysfs shows them. Nothing here needs libibverbs, or root. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/system.h"

enum nic_role {
    NIC_DATA,       /* a frontend, storage or spare port */
    NIC_RAIL,       /* it serves GPUs */
    NIC_MANAGEMENT, /* listed, and never tested or read */
};

extern const char *const nic_role_names[]; /* ends with NULL */

enum { NIC_MOST_MEMBERS = 8 };

struct nic_bond {
    char name[32]; /* "bond0"; empty if the port is no bond, or its interface is out of sight */
    char mode[24]; /* "802.3ad", "active-backup" */
    int count;
    struct nic_member {
        char name[32];
        bool up;
        double rate_gbps; /* 0 if unknown */
    } members[NIC_MOST_MEMBERS];
};

/* One port of an adapter. A text that the machine does not give is empty. */
struct nic {
    char device[64]; /* "mlx5_0" */
    int port;
    char name[80];                      /* "mlx5_0:1" */
    char state[24], physical_state[32]; /* "ACTIVE", "LinkUp" */
    char link_layer[16];                /* "InfiniBand", "Ethernet" */
    char rate[48];                      /* "400 Gb/sec (4X NDR)" */
    double rate_gbps;                   /* of data, and of all a bond's working members; or 0 */
    bool active, ethernet;
    bool linked;       /* its cable is up, whether or not a subnet manager has configured it */
    bool switched_off; /* by an administrator, so that being down is no fault */
    bool withheld;     /* its device file was not given to this container */
    bool foreign;      /* iWARP and the like, which connect in other ways */
    bool efa;
    bool software; /* no hardware is behind it */
    char model[64], board[64], firmware[64], guid[24], netdev[32];
    char pci[16], pci_id[10];
    int numa; /* -1 if unknown */
    struct nic_bond bond;

    enum nic_role role;
    const char *role_reason; /* static; NULL where the role says it all */
    int rail;                /* -1 unless it is one; N for GPU N's first, on every node */
    char gpu[16];            /* the address of the GPU that a rail serves */
    int full_set; /* of a rail, on a node that may have lost some or be built so: of how many */
    const char *missing; /* why an adapter has no RDMA device; `port` is then 0 */
};

/* By device, with mlx5_2 before mlx5_10, then by port; entry i is the part "nic<i>". The caller
 * frees *out. */
size_t nic_list(struct nic **out);

/* The same, followed by the adapters that should have an RDMA device here and have none. A setting
 * of the roles that fits no port is ignored, and is in `e`: ST_INPUT, or ST_UNAVAILABLE if it is
 * NCCL's. */
size_t nic_list_adapters(struct nic **out, struct err *e);

/* Without its role. One that has gone from the machine has no `state`. */
struct nic nic_read(const char *device, int port);

/* Reads the state and the rate again. */
void nic_refresh(struct nic *nic);

/* Whether a test between nodes takes it: a rail, or any data port on a node that has none. */
bool nic_is_fabric(const struct nic *nic, bool node_has_rails);

/* ST_DEVICE, with what its state suggests, unless the port is active. */
enum status nic_require_active(const struct nic *nic, struct err *e);

/* A file in the port's folder. */
struct path nic_path(const struct nic *nic, const char *format, ...) PRINTF_LIKE(2);

enum nic_error {
    NIC_LINK_DOWNS,
    NIC_LINK_RECOVERIES,
    NIC_SYMBOL_ERRORS,
    NIC_RECEIVE_ERRORS,
    NIC_DISCARDS,
    NIC_RETRANSMISSIONS,
    NIC_ERROR_COUNT
};

extern const char *const nic_error_names[NIC_ERROR_COUNT];

/* The total since the counters were last cleared; NaN where the port keeps none. */
double nic_read_errors(const struct nic *nic, enum nic_error kind);

/* Whether one of that kind's counters stands at its maximum, where it counts no further. */
bool nic_errors_are_stuck(const struct nic *nic, enum nic_error kind);

struct nic_gid {
    int index;
    bool link_local;
    uint8_t bytes[16];
    char address[48];        /* "::ffff:192.0.2.1" */
    const char *description; /* "RoCEv2 IPv4-mapped IPv6" */
};

/* The entry `wanted` of the port's table (ST_INPUT if it is not in use). For -1, the best:
 * IPv4-mapped, then IPv6, then link-local, and within each RoCE v2 before v1 (ST_UNAVAILABLE if
 * there is none). */
enum status nic_choose_gid(const struct nic *nic, int wanted, struct nic_gid *out, struct err *e);

/* Higher is nearer: the PCI bridges above both devices, then a shared NUMA node. `pci` may be NULL
 * or empty. */
int nic_nearness(const struct nic *nic, const char *pci);

#define NIC_SAME_SWITCH 4 /* the least nearness of two devices under one root port */

/* out[i] is the active port nearest the GPU at pci[i], a rail before any other, or -1. GPUs that
 * are equally near several ports take different ones. Entry i of the comma list CLOSEST_NIC
 * overrides it; ST_INPUT if that is mistyped, and `out` then holds the choice without it. */
enum status nic_choose_nearest(const struct nic *nics, size_t count, const char *const *pci,
                               size_t gpus, int *out, struct err *e);
