/* What a picture shows, before it has a size or a colour. Its text is printable, as a document's.
 */
#pragma once

#include "judge/judge.h"

enum chart_kind {
    CHART_BARS,      /* a trace for each row, and in it a point for each part; x is unused */
    CHART_LINES,     /* a trace for each line */
    CHART_LINKS,     /* a trace for each row; x is a position in `columns` */
    CHART_UNITS,     /* one trace; x is a unit's number, and y its speed as a share of the median */
    CHART_HISTOGRAM, /* a trace of counts in equal bins from `low` to `high`, then the outliers' x
                      */
};

struct point {
    double x, y;
    enum grade grade;
};

struct trace {
    char *label;
    char *value, *note; /* beside a bar: its reading, and what that is held against */
    enum grade grade;
    double limit, peak; /* of a bar; NaN for none */
    struct point *points;
    size_t count;
};

/* A labelled value across the chart, or with `until`, a stretch of x. */
struct marker {
    char *label;
    double at, until;
    bool is_limit;
};

struct chart {
    enum chart_kind kind;
    enum better better;
    char *note;
    bool by_size;      /* x is in bytes, and not in seconds */
    bool by_step;      /* ... or in steps; with `by_size`, a count on the same scale */
    bool by_date;      /* ... or in seconds since 1970 */
    double least_span; /* of y, so that noise does not look like a trend; 0 starts y at zero */
    double low, high;
    struct trace *traces;
    struct marker *rules, *spans;
    char **columns;
    size_t trace_count, rule_count, span_count, column_count;
};

/* The trace is good until the next is added. */
struct trace *chart_trace(struct chart *chart, const char *label, enum grade grade);

/* These pass over what is not finite. */
void trace_point(struct trace *trace, double x, double y, enum grade grade);
void chart_rule(struct chart *chart, const char *label, double at, bool is_limit);
void chart_span(struct chart *chart, const char *label, double from, double until);

/* Stores a printable copy of `owned_text`, which may be NULL, and frees it. */
void chart_say(char **field, char *owned_text);

void chart_free(struct chart *chart);
