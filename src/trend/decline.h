/* Which of many like series has declined against its peers. It knows numbers only, and
 * docs/history.md has the method. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { DECLINE_RECENT = 3, DECLINE_LEAST_POINTS = 6 };

struct decline_point {
    double time;
    double value;   /* a logarithm, in which more is better */
    uint32_t cell;  /* its peers have the same; a series has at most one point in a cell */
    uint32_t place; /* where the part was: a fall at a move is the place's doing */
    double shared;  /* result: how far its peers were from their own levels; 0 without peers */
};

struct decline_series {
    struct decline_point *points; /* oldest first */
    size_t count;

    /* Results, as differences of logarithms. */
    bool declined;
    double baseline; /* its early values, less what was shared */
    double loss;     /* of the newest point */
    double rate;     /* of the loss, a second, lately */
};

/* Sets `shared`, and for each of `cell_count` cells what all its points have in common. */
void decline_share(struct decline_series *series, size_t count, double *cells, size_t cell_count);

/* `chance` is how often noise may pass for a decline in one series. */
void decline_judge(struct decline_series *series, size_t count, double floor, double chance);
