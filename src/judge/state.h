/* One node while it is being judged: the state that the files of this folder share. */
#pragma once

#include "base/text.h"
#include "base/yaml.h"
#include "judge/entry.h"

#define ANY_BENCH "*"
#define REMOVED_MARK " (removed)"
#define DEVICES_OPTION " --devices "

/* Clocks that nobody synchronises still agree within this. */
#define CLOCK_SLACK_S 300

/* A run, in its place in time. */
struct judged_run {
    const struct run *run;
    struct rules *rules;
    const char *suite; /* "" if unknown */
    double start;
    struct map_key_field id;
    const char *boot; /* the kernel's boot id, or NULL */
    double uptime_s;
    double clock_error_s; /* by which its clock was ahead of a later run's in the same boot */
    bool in_future;
    /* A log of a job on several nodes: its troubles are reported by jobs_stage.c. */
    bool shared, job_measured, job_compared, job_speed_judged;
};

/* What must pass before a failure is cleared. */
enum repeat_scope {
    REPEAT_STEP,  /* the step that saw it */
    REPEAT_LOAD,  /* all that its run did to the part, since any of it may have been the cause */
    REPEAT_SUITE, /* it came before the run, under unknown work: any whole suite */
};

/* What a part was held to, beyond what every run asks. A set of these is `unsigned`. */
enum held_to { HELD_TO_SIBLINGS = 1, HELD_TO_SITE_LIMITS = 2, HELD_TO_FULL_LOAD = 4 };

/* Where a failure or a gap lies. */
struct failure_site {
    const struct judged_run *judged;
    const char *bench, *part;
    size_t position; /* among the run's outcomes, as for a metric */
    enum repeat_scope scope;
    unsigned held_to;
};

/* A failure, for the history of its part. */
struct failure_note {
    struct failure_site site;
    size_t finding;
    size_t message_start; /* past the words that say that it is of an earlier run */
    char *action;         /* as if it stood */
};

struct judge_state {
    const struct judge_request *request;
    struct node_verdict *out;
    struct err *e;
    struct judged_run *runs; /* oldest first */
    size_t run_count;
    const struct judged_run *inventory; /* the one whose parts describe the node now */
    struct rules *rules;                /* the newest run's limits */
    struct entry *entries;
    size_t entry_count;
    size_t *next_reading;    /* for each entry, the next of the same thing; or MAP_NONE */
    struct history *history; /* NULL for a node that is judged alone */
    struct failure_note *failures;
    size_t failure_count;
    struct map faults;   /* run, bench, part -> the finding that covers a failure there */
    struct map xids;     /* part -> the finding of a fatal Xid */
    struct map compared; /* run, bench, part: it was held to a sibling's figure or bits */
    struct map health, sections, said;
};

/* A finding in the making. Texts are borrowed. */
struct finding_draft {
    enum grade grade;
    const struct judged_run *judged;
    const char *bench; /* whose section it grades; may be NULL */
    const char *name;  /* the check is "bench/name", or whichever of them is set */
    const char *check; /* overrides that */
    const char *part, *peer;
    const char *cause, *action;
    const char *repeat; /* NULL: derived from the benchmark and the part */
    const char *beside; /* a sibling that the repeat needs too, having no other baseline */
    double shortfall;
    bool earlier;    /* superseded: listed as INFO */
    size_t position; /* as in struct failure_site */
    enum repeat_scope scope;
    unsigned held_to;
    const char *shown_by; /* the benchmark to repeat, where `bench` is a cluster's phase */
};

/* state.c. Each file calls only those that stand before it here. */

void section_grade_raise(struct judge_state *t, const char *bench, enum grade grade);

/* The record of a part as `judged` saw it, else as the node has it now; may be NULL. */
const struct part *judge_part(const struct judge_state *t, const struct judged_run *judged,
                              const char *name);
bool judge_part_missing(const struct judge_state *t, const char *name);

bool judged_run_is(const struct judged_run *judged, const char *suite);
/* Most of other tools' logs name only the GPUs that they used. */
bool judged_run_lists_gpus(const struct judged_run *judged);
bool judged_run_is_suite(const struct judged_run *judged);
/* Whether one is known to have run after the other. Another tool's log does not say when it ran,
 * and a wrong clock can leave it open. */
bool judged_run_follows(const struct judged_run *later, const struct judged_run *earlier);
bool judged_run_is_dated(const struct judged_run *judged);

/* A health reading, or NULL. Of several, as for the hops of a path, one below its nominal value. */
const struct metric *judge_health_reading(const struct judge_state *t, const char *name,
                                          const char *part);
bool siblings_were_compared(const struct judge_state *t, const struct judged_run *judged,
                            const char *bench, const char *part);

/* NULL if it has none, or only a placeholder. Its identity is the first that it has. */
const char *part_uuid(const struct part *part);
const char *part_serial(const struct part *part);
const char *part_identity(const struct part *part);

/* part_test.c */

/* One step, as it concerns one part. */
struct part_test {
    const char *bench; /* NULL stands for a whole suite */
    json_object *options;
    const char *part;
    const struct outcome *step;
    size_t gpus; /* that shared the load; 0 where the step is the part's alone */
    bool on_gpu;
    unsigned held_to;
};

struct part_test part_test_of(const struct run *run, const struct outcome *step, const char *part);
/* The option that makes `repeat` easier than `first`, which is of the same benchmark; or NULL. */
const char *part_test_easier(const struct part_test *first, const struct part_test *repeat);
bool step_tested(const struct run *run, const struct outcome *step, const char *part);
/* Whether the run was a whole suite, and put the part under load. */
bool suite_tested(const struct judged_run *judged, const char *part);

/* The tests that clear it. The caller frees the list. */
struct part_test *failure_tests(const struct failure_site *site, size_t *count);
struct failure_site draft_site(const struct finding_draft *draft);
/* Whether a benchmark of the whole node had this GPU among its devices. */
bool run_includes(const struct run *run, const char *gpu);
bool outcome_concluded(const struct outcome *outcome);
bool run_has_figure(const struct run *run, const char *bench, const char *part); /* NULL: any */
/* Whether the GPU bore on what the step showed. */
bool step_involved(const struct run *run, const struct outcome *step, const char *gpu);

/* history.c */

struct jobs *history_jobs(const struct history *history); /* NULL for NULL */

/* Whether the part passed a test no easier in another node: after `since`, unless that is NULL. */
bool history_has_pass(const struct judge_state *t, const struct part_test *test,
                      const struct judged_run *since);

/* What other nodes know of a part that this one has now. */
struct history_record {
    const char *holder; /* the last other node to have it in its inventory; or NULL */
    double held_until;
    const struct finding *failure; /* the newest that stands; or NULL */
};

struct history_record history_of(const struct judge_state *t, const char *part);

/* supersede.c: what a later run of a node takes over from an earlier one. */

/* Later runs passed those tests on this part, none of them easier; or the part has left. */
bool failure_superseded(const struct judge_state *t, struct failure_site site);
bool judge_part_left(const struct judge_state *t, const struct judged_run *judged,
                     const char *part);
/* The tests were passed in one later run, or for NULL in other nodes. */
bool failure_repeated_in(const struct judge_state *t, struct failure_site site,
                         const struct judged_run *in);
/* Why the newest attempt at a repeat clears nothing, for the caller to free; or NULL. */
char *failure_why_standing(const struct judge_state *t, struct failure_site site);

/* finding.c */

/* Adds a finding, unless the same one is there, and gives its position. */
size_t finding_add(struct judge_state *t, struct finding_draft draft, const char *format, ...)
    PRINTF_LIKE(3);
char *finding_repeat(struct finding_draft draft);         /* the caller frees it */
char *judged_run_repeat(const struct judged_run *judged); /* of its whole suite; likewise */
/* With another list after --devices; an empty one drops the option. The caller frees it. */
char *command_with_devices(const char *command, const char *list);

/* The stages, in the order in which they run. */

/* Sorts the runs, oldest first. */
void runs_order(struct judge_state *t);
/* Gives the parts of every run the names that they have in the node now. One that has left is
 * named like "gpu2 (removed)". A log from another machine is taken out. */
void runs_rename_parts(struct judge_state *t);
void renamed_runs_free(struct renamed_runs *runs); /* accepts NULL */

void entries_gather(struct judge_state *t);
void events_judge(struct judge_state *t);
void siblings_compare(struct judge_state *t);
void jobs_judge(struct judge_state *t, struct jobs *jobs);
void entries_restore(struct judge_state *t);
void links_blame(struct judge_state *t);
void figures_report(struct judge_state *t);
void coverage_report(struct judge_state *t); /* speeds not judged, or more loosely than shipped */
void imported_judge(struct judge_state *t);
bool entry_speed_is_judged(const struct entry *entry);
void outcomes_judge(struct judge_state *t);
void clocks_judge(struct judge_state *t);
void changes_judge(struct judge_state *t);
void history_keep(const struct judge_state *t);
void moves_judge(struct judge_state *t);
void required_judge(struct judge_state *t);
