#include "engine/pipes/compare.h"

#include <stdlib.h>

#include "kernels/pipes_block.h"

static int by_unit(const void *a, const void *b)
{
    const struct pipes_report *left = a, *right = b;
    return (left->unit > right->unit) - (left->unit < right->unit);
}

void pipes_sort(struct pipes_report *reports, size_t count)
{
    qsort(reports, count, sizeof *reports, by_unit);
}

size_t pipes_distinct_units(const struct pipes_report *reports, size_t count)
{
    size_t distinct = 0;
    for (size_t i = 0; i < count; i++)
        distinct += i == 0 || reports[i].unit != reports[i - 1].unit;
    return distinct;
}

const struct pipes_report *pipes_stalled(const struct pipes_report *reports, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (reports[i].path == PIPES_STALLED)
            return &reports[i];
    return NULL;
}

bool pipes_majority(const struct pipes_report *reports, size_t count, uint32_t words[PIPES_THREADS])
{
    bool all = true;
    for (unsigned thread = 0; thread < PIPES_THREADS; thread++) {
        /* Boyer and Moore's vote: only a value with a majority is sure to be left standing. */
        size_t lead = 0, votes = 0;
        for (size_t i = 0; i < count; i++) {
            if (lead == 0)
                words[thread] = reports[i].words[thread];
            lead = reports[i].words[thread] == words[thread] ? lead + 1 : lead - 1;
        }
        for (size_t i = 0; i < count; i++)
            votes += reports[i].words[thread] == words[thread];
        all = all && 2 * votes > count;
    }
    return all;
}

void pipes_excuse_partners(enum pipe_kind kind, struct pipes_report *reports, size_t count,
                           const uint32_t expected[PIPES_THREADS])
{
    const size_t half = PIPES_CLUSTER_THREADS * sizeof *expected;
    for (size_t wrong = 0; kind == PIPE_CLUSTER && wrong < count; wrong++) {
        if (memcmp(reports[wrong].words, expected, half) == 0)
            continue;
        for (size_t i = 0; i < count; i++)
            if (i != wrong && reports[i].partner == reports[wrong].unit)
                memcpy(reports[i].words + PIPES_CLUSTER_THREADS, expected + PIPES_CLUSTER_THREADS,
                       half);
    }
}

struct pipes_difference pipes_compare(const struct pipes_report *reports, size_t count,
                                      const uint32_t expected[PIPES_THREADS])
{
    struct pipes_difference found = {0};
    for (size_t i = 0; i < count; i++) {
        if (memcmp(reports[i].words, expected, sizeof reports[i].words) == 0)
            continue;
        found.reports++;
        for (unsigned thread = 0; thread < PIPES_THREADS; thread++) {
            if (reports[i].words[thread] != expected[thread] && found.words++ == 0) {
                found.report = i;
                found.thread = thread;
            }
        }
    }
    return found;
}
