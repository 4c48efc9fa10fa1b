/* The head's side of a run over many hosts: it makes a launch of an order, and reads what the
 * agent said. The roll call is order_roll_call, sent to each host. */
#pragma once

#include "cluster/launcher.h"
#include "cluster/pattern.h"

/* A host's answer to the roll call. */
struct head_hello {
    json_object *json; /* holds the texts; NULL if the host has never answered */
    const char *host, *address, *boot;
    int ports;             /* active RDMA ports that a test between nodes takes */
    bool has_rails;        /* whatever their state; or such ports that wait for a subnet manager */
    bool has_privacy;      /* a secret can reach it */
    bool has_nvidia;       /* that driver is loaded */
    double port_gbps;      /* GB/s of each of the `ports` */
    double interface_gbps; /* the same for TCP, once a test has told it; else 0 */
};

struct head {
    const struct hosts *hosts;
    const struct launcher *launcher; /* NULL if the one host is this one */
    const char *job;                 /* names the run to its ranks, and is no secret */
    struct head_hello *hellos;       /* one for each host; start them from zero */
    json_object *port_settings;      /* variables that give ports their roles; may be NULL */
    size_t team_number;              /* of the next team, which gives it a port of its own */
};

enum launch_status {
    LAUNCH_FINISHED, /* it said "bye" */
    LAUNCH_UNHEARD,  /* it never said "hello" */
    LAUNCH_LOST,     /* it went silent, or its launcher ended */
    LAUNCH_STOPPED,  /* by us, as the rest of its team had ended */
};

/* How one launch went. */
struct head_report {
    uint32_t host;
    enum launch_status status;
    char *trouble;  /* unless it finished: what happened, in words */
    double seconds; /* that its team took; in rank 0's report */
    bool trained;   /* set by whoever has seen its records */

    json_object *said; /* the agent's `result` and `bye` as one object, which holds the rest */
    bool answered;     /* a roll call */
    int exit_status;   /* of its work; -1 if that is unknown */
    bool killed, crashed;
    const char *ending, *complaint;
    const char *grade;  /* NULL if it gave no result */
    const char *hidden; /* why some GPU is */
    bool host_only, wrong_data;
    json_object *figures; /* metric records */
    size_t problem_count;
};

/* A part of some member of the team. */
struct head_end {
    const char *name;   /* in the problem's message */
    const char *device; /* on its own node; NULL if there is no such end */
    size_t rank;
};

struct head_problem {
    enum grade grade;
    bool own;     /* it is this node's, whatever its team did */
    bool located; /* wrong data that the benchmark has traced to its part */
    const char *check, *part, *message, *cause, *action;
    struct head_end ends[2]; /* its part and its peer, where they stand for ranks */
};

/* A port's place is the same on all hosts, as its part's number need not be: a rail's is that
 * rail's number. -1 and NULL where there is none. */
int head_place_of(const struct head *head, size_t host, const char *part);
const char *head_port_at(const struct head *head, size_t host, int place);

/* The launch of one rank of the round's team `index`, for the caller to free. */
struct launcher_command head_command(const struct head *head, struct order order,
                                     struct cluster_team team, size_t index, size_t rank,
                                     const char *secret);

/* Fills in all that follows `said`, and keeps a host's first answer to a roll call. */
void head_read_report(struct head *head, struct head_report *report);
struct head_problem head_problem_at(const struct head_report *report, size_t index);

/* What to tell the user of hosts that no secret can reach, for the caller to free; or NULL. */
char *head_describe_exposure(const struct head *head);

void head_free(struct head *head);
