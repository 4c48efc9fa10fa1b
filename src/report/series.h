/* A benchmark's figures, sorted into the rows of a report. */
#pragma once

#include "judge/judge.h"

/* The figures of one metric by one method, over all parts, peers and message sizes. */
struct series {
    const char *name;
    char *variant; /* the params that tell it from others of its name, but for size; or NULL */
    char *label;   /* both together */
    bool sweep;    /* measured at several sizes */
    bool matrix;   /* measured between parts, rather than from each to one peer of its own */
    const struct figure **figures;
    size_t count;
};

struct series_list {
    struct series *items; /* in the order measured */
    size_t count;
};

struct series_list series_collect(const struct node_verdict *node, const char *bench);
struct series_list series_of(const struct figure *const *figures,
                             size_t count); /* of one benchmark */
void series_list_free(struct series_list *list);

/* The figures of a sweep at one size; the whole of any other series. The result has its own
 * `figures`, and no `variant` or `label`. */
struct series series_at_size(const struct series *series, double bytes);

bool is_main_series(const struct series *series);

/* The series as one row: a sweep by its largest size, unless a smaller one is graded worse. The
 * caller frees its `label` and `figures`. */
struct series series_headline(const struct series *series, const char *bench);

/* The figure with the worst grade, and among those the worst value. `part` and `peer` narrow the
 * choice unless they are NULL. NULL if there is none. */
const struct figure *series_worst(const struct series *series, const char *part, const char *peer);

/* NaN where there is no size, or no physical limit. */
double figure_bytes(const struct figure *figure);
double figure_share_of_peak(const struct figure *figure);

/* Distinct names, borrowed, in natural order: gpu2 before gpu10. Start from zero; free `items`. */
struct names {
    const char **items;
    size_t count;
};
void names_add(struct names *names, const char *name);
bool names_have(const struct names *names, const char *name);

/* Evidence that the whole node lacks is lacking for each part too. */
bool finding_concerns(const struct finding *finding, const char *part);

/* The part's newest record on the node, or NULL. */
const struct part *node_find_part(const struct node_verdict *node, const char *name);

/* "nic2 (mlx5_2)", or else `name`, for the caller to free. `part` may be NULL. */
char *part_label(const struct part *part, const char *name);

/* The worst of the findings that concern the part, or PASS if a figure of its own passed. */
enum grade part_grade(const struct node_verdict *node, const char *part);
