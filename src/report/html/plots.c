/* Charts with axes: lines over time or size, and histograms. */
#include <math.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/units.h"
#include "report/html/html.h"

enum { LEFT = 40, RIGHT = PICTURE_WIDTH - 8, TOP = 16, MOST_TICKS = 12, STYLES = 4 };

/* A logarithmic axis holds the logarithms, to base 2, of its ends. */
struct axis {
    double low, high;
    double from, to; /* where the ends are drawn */
    bool logarithmic;
};

static void axis_include(struct axis *axis, double value)
{
    if (axis->logarithmic && value <= 0)
        return;
    axis->low = fmin(axis->low, axis->logarithmic ? log2(value) : value);
    axis->high = fmax(axis->high, axis->logarithmic ? log2(value) : value);
}

static double place(const struct axis *axis, double value)
{
    double share = html_share(axis->logarithmic ? log2(value) : value, axis->low, axis->high);
    return axis->from + share * (axis->to - axis->from);
}

/* 1, 2 or 5 times a power of ten, that cuts `span` into `most` pieces or fewer. */
static double round_step(double span, int most)
{
    double least = span / most, power = pow(10, floor(log10(least)));
    return power * (least <= power ? 1 : least <= 2 * power ? 2 : least <= 5 * power ? 5 : 10);
}

/* Returns how many multiples of `step` lie on the axis. */
static size_t list_ticks(const struct axis *axis, double step, double ticks[MOST_TICKS])
{
    size_t count = 0;
    double first = ceil(axis->low / step - 1e-6);
    for (; count < MOST_TICKS && (first + (double)count) * step <= axis->high + 1e-6 * step;
         count++) {
        double at = (first + (double)count) * step + 0.0; /* never -0 */
        ticks[count] = axis->logarithmic ? exp2(at) : at;
    }
    return count;
}

static struct quantity say_tick(double value)
{
    struct quantity tick;
    snprintf(tick.text, sizeof tick.text, "%.6g", value);
    return tick;
}

static void draw_line(FILE *out, const char *class, double x1, double y1, double x2, double y2)
{
    fprintf(out, "<path class=\"%s\" d=\"M%.1f %.1fL%.1f %.1f\"/>", class, x1, y1, x2, y2);
}

/* Widens the axis to whole steps. */
static void draw_y_axis(FILE *out, struct axis *y, double least_span)
{
    double lack = fmax(least_span - (y->high - y->low), 0), ticks[MOST_TICKS];
    y->low = y->low >= 0 && !y->logarithmic ? fmax(y->low - lack / 2, 0) : y->low;
    y->high += lack / 2;
    double decades = ceil((y->high - y->low) / log2(10) / 4 + 1e-9);
    double step = y->logarithmic ? log2(10) * decades : round_step(y->high - y->low, 5);
    y->low = floor(y->low / step) * step;
    y->high = ceil(y->high / step) * step;
    for (size_t i = 0, count = list_ticks(y, step, ticks); i < count; i++) {
        draw_line(out, "grid", LEFT, place(y, ticks[i]), RIGHT, place(y, ticks[i]));
        html_label(out, LEFT - 5, place(y, ticks[i]) + 3.5, "end", say_tick(ticks[i]).text, 7);
    }
}

static void draw_x_tick(FILE *out, double x, double y, const char *text)
{
    draw_line(out, "axis", x, y, x, y + 4);
    html_label(out, x + (x > RIGHT - 14 ? 6 : 0), y + 15, x > RIGHT - 14 ? "end" : "middle", text,
               10);
}

static void draw_x_axis(FILE *out, const struct axis *x, bool by_step, double y)
{
    double span = x->high - x->low, ticks[MOST_TICKS];
    double unit = by_step ? 1 : span > 3 * 3600 ? 3600 : span > 180 ? 60 : 1;
    double step = x->logarithmic ? fmax(ceil(span / 5), 1) : unit * round_step(span / unit, 6);
    draw_line(out, "axis", LEFT, y, RIGHT, y);
    for (size_t i = 0, count = list_ticks(x, step, ticks); i < count; i++) {
        struct quantity tick = format_bytes((uint64_t)fmin(fmax(ticks[i], 0), 0x1p63));
        if (by_step)
            snprintf(tick.text, sizeof tick.text, "%.6g", ticks[i]);
        else if (!x->logarithmic)
            snprintf(tick.text, sizeof tick.text, "%.6g %s", ticks[i] / unit,
                     unit > 60  ? "h"
                     : unit > 1 ? "min"
                                : "s");
        draw_x_tick(out, place(x, ticks[i]), y, tick.text);
    }
}

static void draw_dates(FILE *out, const struct axis *x, double y)
{
    double ticks[MOST_TICKS], day = 86400;
    draw_line(out, "axis", LEFT, y, RIGHT, y);
    size_t count = list_ticks(x, day * (floor((x->high - x->low) / day / 4) + 1), ticks);
    for (size_t i = 0; i < count; i++) {
        struct timestamp date = clock_timestamp(ticks[i]);
        date.text[sizeof "2026-05-22" - 1] = '\0';
        double at = place(x, ticks[i]);
        draw_line(out, "axis", at, y, at, y + 4);
        html_label(out, fmin(at, RIGHT - 22), y + 15, "middle", date.text, 10);
    }
}

static void draw_spans(FILE *out, const struct chart *chart, const struct axis *x, double bottom)
{
    for (size_t i = 0; i < chart->span_count; i++) {
        double from = place(x, chart->spans[i].at), width = place(x, chart->spans[i].until) - from;
        fprintf(out,
                "<rect class=\"span\" x=\"%.1f\" y=\"%d\" width=\"%.1f\" height=\"%.0f\"><title>",
                from, TOP, fmax(width - 1, 0), bottom - TOP);
        html_text(out, chart->spans[i].label);
        fputs("</title></rect>", out);
        if (width > 26)
            html_label(out, from + width / 2, TOP - 5, "middle", chart->spans[i].label,
                       (size_t)(width / 5.5));
    }
}

/* A few lines each get a pattern of their own. Among many, only those in trouble do. */
static bool stands_alone(const struct chart *chart, const struct trace *trace)
{
    return chart->trace_count <= STYLES || trace->grade >= GRADE_WARN;
}

static void open_stroke(FILE *out, const struct trace *trace, size_t style)
{
    fprintf(out, "<path class=\"stroke s%zu %s\" d=\"", style % STYLES, html_class(trace->grade));
}

static void draw_trace(FILE *out, const struct trace *trace, const struct axis *x,
                       const struct axis *y)
{
    for (size_t i = 0; i < trace->count; i++)
        fprintf(out, "%c%.1f %.1f", i ? 'L' : 'M', place(x, trace->points[i].x),
                place(y, trace->points[i].y));
    fputs(trace->count == 1 ? "h.1\"><title>" : "\"><title>", out);
    html_text(out, trace->label);
    fputs("</title></path>", out);
    for (size_t i = 0; i < trace->count; i++)
        if (trace->points[i].grade >= GRADE_WARN)
            fprintf(out, "<circle class=\"missed %s\" cx=\"%.1f\" cy=\"%.1f\" r=\"3\"/>",
                    html_class(trace->points[i].grade), place(x, trace->points[i].x),
                    place(y, trace->points[i].y));
}

static void draw_legend(FILE *out, const struct chart *chart)
{
    size_t style = 0;
    fputs("<p class=\"legend\">", out);
    for (const struct trace *t = chart->traces; t < chart->traces + chart->trace_count; t++) {
        if (!stands_alone(chart, t))
            continue;
        fputs("<span><svg>", out);
        open_stroke(out, t, style++);
        fputs("M1 5h22\"/></svg>", out);
        html_text(out, t->label);
        if (t->grade >= GRADE_WARN)
            fprintf(out, " %s", grade_name(t->grade));
        fputs("</span>", out);
    }
    if (style < chart->trace_count)
        fprintf(out, "<span><svg><path class=\"stroke crowd\" d=\"M1 5h22\"/></svg>%s %zu</span>",
                style ? "the other" : "all", chart->trace_count - style);
    for (size_t i = 0; i < chart->rule_count; i++) {
        fprintf(out, "<span><svg><path class=\"%s\" d=\"M1 5h22\"/></svg>",
                chart->rules[i].is_limit ? "limit" : "guide");
        html_text(out, chart->rules[i].label);
        fprintf(out, " %s</span>", format_figure(chart->rules[i].at).text);
    }
    fputs("</p>", out);
}

void html_lines(FILE *out, const struct block *block)
{
    enum { BOTTOM = 160 };
    const struct chart *chart = block->chart;
    const struct trace *end = chart->traces + chart->trace_count;
    struct axis x = {NAN, NAN, LEFT, RIGHT, chart->by_size};
    struct axis y = {NAN, NAN, BOTTOM, TOP, chart->by_size && chart->better == BETTER_LOWER};
    for (const struct trace *t = chart->traces; t < end; t++)
        for (size_t i = 0; i < t->count; i++) {
            axis_include(&x, t->points[i].x);
            axis_include(&y, t->points[i].y);
        }
    for (size_t i = 0; i < chart->rule_count; i++)
        axis_include(&y, chart->rules[i].at);
    if (chart->least_span == 0)
        axis_include(&y, 0);

    html_open_picture(out, block, BOTTOM + 20);
    draw_spans(out, chart, &x, BOTTOM);
    draw_y_axis(out, &y, chart->least_span);
    if (chart->by_date)
        draw_dates(out, &x, BOTTOM);
    else
        draw_x_axis(out, &x, chart->by_step, BOTTOM);
    for (const struct marker *r = chart->rules; r && r < chart->rules + chart->rule_count; r++)
        draw_line(out, r->is_limit ? "limit" : "guide", LEFT, place(&y, r->at), RIGHT,
                  place(&y, r->at));
    for (const struct trace *t = chart->traces; t < end; t++)
        if (!stands_alone(chart, t)) {
            fputs("<path class=\"stroke crowd\" d=\"", out);
            draw_trace(out, t, &x, &y);
        }
    size_t style = 0;
    for (const struct trace *t = chart->traces; t < end; t++)
        if (stands_alone(chart, t)) {
            open_stroke(out, t, style++);
            draw_trace(out, t, &x, &y);
        }
    fputs("</svg>", out);
    draw_legend(out, chart);
}

static void draw_bins(FILE *out, const struct chart *chart, const struct axis *x, double bottom)
{
    const struct trace *bins = &chart->traces[0];
    double most = 1, left = place(x, chart->low);
    double width = (place(x, chart->high) - left) / (double)MAX(bins->count, 1);
    for (size_t i = 0; i < bins->count; i++)
        most = fmax(most, bins->points[i].y);
    fputs("<path class=\"bins\" d=\"", out);
    for (size_t i = 0; i < bins->count; i++) {
        double height = fmax((bottom - TOP - 4) * bins->points[i].y / most, 1.5);
        if (bins->points[i].y > 0)
            fprintf(out, "M%.1f %.0fv-%.1fh%.1fv%.1fz", left + (double)i * width, bottom, height,
                    fmax(0.85 * width, 1), height);
    }
    fputs("\"/>", out);
}

/* The axis takes in outliers up to twice the bins' range away; one beyond that is an arrow. */
void html_histogram(FILE *out, const struct block *block)
{
    enum { EDGE = 12, BOTTOM = 92 };
    const struct chart *chart = block->chart;
    const struct trace *outliers = &chart->traces[1];
    struct axis x = {chart->low, chart->high, EDGE, PICTURE_WIDTH - EDGE, false};
    double reach = 2 * (chart->high - chart->low), ticks[MOST_TICKS];
    for (size_t i = 0; i < outliers->count; i++)
        axis_include(&x,
                     fmin(fmax(outliers->points[i].x, chart->low - reach), chart->high + reach));

    html_open_picture(out, block, BOTTOM + 20);
    draw_bins(out, chart, &x, BOTTOM);
    draw_line(out, "axis", x.from, BOTTOM, x.to, BOTTOM);
    for (size_t i = 0, n = list_ticks(&x, round_step(x.high - x.low, 6), ticks); i < n; i++)
        draw_x_tick(out, place(&x, ticks[i]), BOTTOM, say_tick(ticks[i]).text);
    for (const struct marker *r = chart->rules; r && r < chart->rules + chart->rule_count; r++) {
        double at = place(&x, r->at);
        draw_line(out, "limit", at, TOP - 2, at, BOTTOM);
        html_label(out, fmin(fmax(at, 20), RIGHT - 12), TOP - 6, "middle", r->label, 12);
    }
    /* Markers that would hide one another are stacked. */
    unsigned char stacks[PICTURE_WIDTH / 8 + 1] = {0};
    for (size_t i = 0; i < outliers->count; i++) {
        double value = outliers->points[i].x, at = place(&x, value);
        unsigned char *stack = &stacks[(size_t)at / 8];
        if (*stack < 8)
            fprintf(out, "<path class=\"outlier %s\" d=\"M%.1f %d%s\"/>",
                    html_class(outliers->grade), at, BOTTOM - 6 - 9 * (*stack)++,
                    value < x.low    ? "m-6 0 9-4v8z"
                    : value > x.high ? "m6 0-9-4v8z"
                                     : "m0-4.5 4.5 4.5-4.5 4.5-4.5-4.5z");
    }
    fputs("</svg>", out);
}
