/* Parts over weeks: what declines, grows or returns, and what was swapped. docs/history.md has the
 * rules. Text in it is as the inputs had it, and not yet safe to show. */
#pragma once

#include "fleet/fleet.h"
#include "judge/stream.h"

struct trend_point {
    double time, value;
};

struct trend_line {
    const char *label;
    struct trend_point *points; /* oldest first */
    size_t count;
};

/* A figure or a count over time: of one part, or with no `node` of all that have it. */
struct trend_curve {
    const char *node, *part, *check, *unit, *model;
    enum grade grade; /* of its finding; INFO if it has none */
    bool is_count;
    double limit; /* NaN for none */
    struct trend_line lines[3];
};

/* Another part in a slot. */
struct trend_swap {
    double time; /* of the first run that saw it */
    const char *node, *part;
    const struct part *out, *in;
    const char *came_from; /* "n02 gpu1"; NULL for a part that is new */
};

/* A time that a part spent in one place. */
struct trend_stay {
    const char *node, *part;
    double from, until;
    size_t runs;
};

/* A failure of a part, with its repeats in later runs of that boot. */
struct trend_failure {
    const char *node, *boot, *check, *message;
    double from, until;
};

struct trend {
    struct fleet fleet; /* the verdict, with no metrics */
    size_t run_count, part_count, figure_count;
    double from, until;
    struct trend_curve *curves; /* those with a finding first */
    struct trend_swap *swaps;   /* newest first */
    size_t curve_count, swap_count;

    /* Where one part was asked for, all of the above is of that part, and these are set. */
    const struct part *part;
    bool in_service;
    struct trend_stay *stays; /* oldest first, as are its failures */
    struct trend_failure *failures;
    size_t stay_count, failure_count;

    struct trend_state *state;
};

struct trend_date {
    char text[11];
};
struct trend_date trend_date(double unix_s); /* "2026-05-22" */

/* Its serial number, else its UUID, else its name. */
const char *trend_label(const struct part *part);

#define TREND_FLOOR 0.01 /* the default of `assay history` */

struct trend_request {
    struct judge_request judging;
    double floor;     /* the least decline that counts, as a share */
    const char *part; /* a name, NODE:NAME, serial number or UUID; or NULL */
};

/* Free *out whatever happens. ST_INPUT unless exactly one part answers to `request->part`. */
enum status trend_read(const struct stream_input *input, const struct trend_request *request,
                       struct trend *out, struct err *e);
void trend_free(struct trend *trend);

/* How a run bears on the part that was asked for. */
struct trend_bearing {
    const char *part; /* its name in that run; NULL if the run says nothing of it */
    bool decides;     /* the verdict needs this run */
};
struct trend_bearing trend_bearing_of(const struct trend *trend, const char *node, const char *run);

/* Gives the names of all other nodes, and the UUIDs and serial numbers of the parts that were last
 * seen in them. */
void trend_list_others(const struct trend *trend, void (*take)(void *context, const char *word),
                       void *context);
