/* The parts of a report. Each adds its blocks to the document; outline.c puts sections in order. */
#pragma once

#include "catalog/benchmarks.h"
#include "fleet/fleet.h"
#include "report/document.h"
#include "report/series.h"
#include "report/text.h"

/* The forms that a report takes. */
enum {
    IN_BRIEF = 1,
    IN_SINGLE = 2, /* brief, on a node that ran one benchmark */
    IN_FULL = 4,
    IN_DRAWN = 8,
    IN_LONG = IN_FULL | IN_DRAWN,
    IN_ALL = IN_BRIEF | IN_SINGLE | IN_LONG,
};

enum { SECTION_ORDERS = 100 };

/* The build finds each sections/NAME.c, which defines sections_NAME[], ending with a zeroed row. */
struct report_section {
    int order; /* its place, below SECTION_ORDERS */
    unsigned forms;
    void (*node)(struct document *document, const struct node_verdict *node);
    void (*fleet)(struct document *document, const struct fleet *fleet);
};

/* Its figures are counters and settings, not speeds. */
static inline bool shows_states(const char *bench)
{
    return catalog_benchmark(bench)->figures != FIGURES_SPEED;
}

static inline bool has_timeline(const char *bench)
{
    return catalog_benchmark(bench)->curves || same_text(bench, WATCHER_BENCH);
}

/* The verdict's line. `qualifiers`, such as "partial", and `findings` may be NULL. */
void compose_verdict(struct document *document, enum grade grade, const char *qualifiers,
                     const char *subject, const char *findings);
void compose_totals(struct document *document, const struct document_totals *totals,
                    const char *qualifiers);
void compose_fleet_verdict(struct document *document, const struct verdict *verdict);

/* The verdict line for `subject`, and what was run. */
void compose_opening(struct document *document, const struct node_verdict *node,
                     const char *subject);
void compose_section(struct document *document, const struct node_verdict *node,
                     const struct section *section);
void compose_findings(struct document *document, const struct node_verdict *node);
void compose_summary(struct document *document, const struct node_verdict *node);
void compose_events(struct document *document, const struct node_verdict *node);
void compose_runs(struct document *document, const struct node_verdict *node);
void compose_curves(struct document *document, const struct node_verdict *node, const char *bench);

/* For each figure whose `stats` has a `curve`, such as a loss: a chart, or else a small drawing. */
void compose_progress(struct document *document, const struct series_list *list);

/* The run that measured `bench`, or else the newest; NULL if there is none. */
const struct run *run_of(const struct node_verdict *node, const char *bench);

/* Only for a drawn document. */
void compose_timeline(struct document *document, const struct node_verdict *node,
                      const char *bench);

/* Sets `drawn` for each series that a chart shows whole. */
void compose_pictures(struct document *document, const struct series_list *list, bool *drawn);

/* A row for each series, showing each part's worst figure in it. */
void compose_rows(struct document *document, const struct series_list *list);

/* As compose_rows, but links and sweeps are spread out in tables of their own. */
void compose_figures(struct document *document, const struct series_list *list);

void compose_notes(struct document *document, const struct series_list *list);
void compose_conditions(struct document *document, const struct series_list *list);
void compose_methods(struct document *document, const struct series_list *list, enum depth depth);

/* Wording that the parts share, in wording.c. The caller frees each result; NULL says nothing. */

/* The least and greatest of some numbers. Start from zero; NaN is passed over. */
struct range {
    double low, high;
    size_t count;
};
void range_add(struct range *range, double value);

char *say_range(struct range range, int decimals, const char *unit); /* "640-700 W" */
char *say_value(double value, const char *unit);              /* "3012 GB/s"; unit may be NULL */
char *say_limit(const struct figure *figure);                 /* ">= 2950" */
char *say_parts(const struct names *parts);                   /* "gpu0-3, gpu6" */
char *say_members(json_object *object, const char *left_out); /* "data normal, bytes 1 GiB" */
char *say_readings(const struct series *series);              /* "2900-3157 GB/s" */
char *
say_standing(const struct series *series); /* "FAIL on gpu3; 87% of peak 3352; limit >= 3000" */
/* "hbm/read (NVIDIA H200, size 4 GiB)" */
char *say_fleet_metric(const struct fleet_metric *metric);
/* "2 failures (gpu3), 8 warnings", of one part or, for NULL, of all */
char *say_findings(const struct node_verdict *node, const char *part);
/* The parts whose findings give the section its grade. */
char *say_troubled(const struct node_verdict *node, const struct section *section);
/* The benchmarks of which no speed was judged: "burn, gemm on the host" */
char *say_not_judged(const struct node_verdict *node);
char *say_gpus(const struct run *run);                /* "8 x NVIDIA H100 80GB HBM3" */
char *say_limits(struct range min, struct range max); /* of several parts: ">= 41.15-41.27" */

static inline const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}
