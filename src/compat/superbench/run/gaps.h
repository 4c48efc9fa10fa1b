/* Stores what did not run, so that the records are never judged better than the run was. */
#pragma once

#include "record/record.h"
#include "record/writer.h"

struct sb_gaps {
    struct writer *writer;
    const char *salt;    /* for the ids of runs */
    double start_s;      /* before any step, so that a node's newest run is one with its facts */
    json_object *stored; /* starts as an empty object */
};

/* Writes a run that holds only this outcome, whose `bench` is SuperBench's key. One that the node
 * has already is passed over. */
void sb_store_gap(struct sb_gaps *gaps, const char *node, struct outcome outcome, struct err *e);
