#include "compat/superbench/run/gaps.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "bench/bench.h"
#include "report/text.h"

/* As `bench`, and of the host only, it leaves the scope of the verdict to the steps that ran. */
static json_object *header(const struct sb_gaps *gaps, const struct outcome *outcome)
{
    json_object *record = record_new("run"), *step = json_object_new_object();
    json_set_integer(record, "format", RECORD_FORMAT);
    json_set_text(record, "version", ASSAY_VERSION);
    json_set_text(record, "start", clock_timestamp(gaps->start_s).text);
    json_set_number(record, "time", gaps->start_s);
    json_set_text(record, "suite", "bench");
    json_set_bool(record, "host_only", true);
    json_set_text(step, "bench", outcome->bench);
    json_set_text(step, "part", outcome->part);
    json_object_array_add(json_ensure_array(record, "plan"), step);
    return record;
}

void sb_store_gap(struct sb_gaps *gaps, const char *node, struct outcome outcome, struct err *e)
{
    /* Under a name of Assay's own, any later step of that name would clear it. */
    char *bench = xformat("%s%s", bench_find(outcome.bench) ? "sb:" : "", outcome.bench);
    outcome.bench = bench;
    outcome.part = text_or(outcome.part, "host");
    outcome.step = 1;
    char *key = xformat("%s\n%s\n%s\n%d\n%s", node, bench, outcome.part, (int)outcome.status,
                        text_or(outcome.reason, ""));
    if (!json_get(gaps->stored, key)) {
        json_set_bool(gaps->stored, key, true);
        json_object *records[] = {header(gaps, &outcome), record_from_outcome(&outcome),
                                  record_end_now()};
        for (size_t i = 0; i < COUNT(records); i++) {
            json_set_text(records[i], "node", node);
            json_set_format(records[i], "run", "sb-%.8s-%d", gaps->salt,
                            json_object_object_length(gaps->stored));
            writer_put(gaps->writer, records[i], e);
            json_object_put(records[i]);
        }
    }
    free(key);
    free(bench);
}
