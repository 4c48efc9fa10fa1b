/* Faults that came back. Every run lists the kernel's faults since boot again, so what is counted
 * is not reports of a fault, but the times that it began after it had gone. */
#include "base/alloc.h"
#include "trend/state.h"

/* After longer than this, a fault is more likely a new one than the old one back. */
#define RETURN_WITHIN_S (90 * DAY_S)

/* What one run shows of one kind of fault on one part. */
struct sign {
    const struct trend_fault *standing, *reset;
    bool logged; /* one of those that stand is from the log */
};

static struct sign sign_in(const struct trend_run *run, size_t sighting,
                           const struct wear_fault *kind)
{
    struct sign sign = {0};
    for (const struct trend_fault *f = run->faults; f && f < run->faults + run->fault_count; f++) {
        if (f->sighting != sighting || f->kind != kind)
            continue;
        const struct trend_fault **first = f->reset ? &sign.reset : &sign.standing;
        *first = *first ? *first : f;
        sign.logged |= f->logged && !f->reset;
    }
    return sign;
}

/* As when a PCIe switch or the power fails. */
static bool struck_most(const struct trend_state *t, const struct trend_run *run, size_t part,
                        const struct wear_fault *kind)
{
    size_t siblings = 0, struck = 0;
    for (size_t i = 0; i < run->sighting_count; i++) {
        if (t->parts[run->sightings[i].part].identity.kind != t->parts[part].identity.kind)
            continue;
        struct sign sign = sign_in(run, i, kind);
        siblings++;
        struck += sign.standing || sign.reset;
    }
    return struck > 1 && 2 * struck >= siblings;
}

struct course {
    size_t times, times_in_boot;
    bool standing, logged, soon, shared;
    double first, latest, last_seen; /* when it first began, last began, and last stood */
    const char *ended_by, *returned_after;
    const struct trend_fault *newest;
};

static void begin(struct course *course, const struct trend_run *run,
                  const struct trend_fault *fault, bool shared)
{
    if (course->times++) {
        course->soon |=
            run->time - course->last_seen <= RETURN_WITHIN_S && !shared && !course->shared;
        course->returned_after = course->ended_by;
    } else {
        course->first = run->time;
    }
    course->times_in_boot++;
    course->shared = shared;
    course->latest = course->last_seen = run->time;
    course->newest = fault;
    course->standing = true;
}

static void end(struct course *course, const char *by)
{
    course->ended_by = course->standing ? by : course->ended_by;
    course->standing = false;
}

static struct course follow(const struct trend_state *t, size_t at, const struct wear_fault *kind)
{
    const struct trend_part *part = &t->parts[at];
    struct course course = {0};
    const struct trend_run *before = NULL;
    bool reset_known = false; /* in this boot */
    struct map last = {0};    /* of each boot's visits */
    for (size_t i = 0; i < part->visit_count; i++)
        map_set(&last, KEY(t->runs[part->visits[i].run].boot), i);
    for (const struct trend_visit *visit = part->visits; visit < part->visits + part->visit_count;
         visit++) {
        const struct trend_run *run = &t->runs[visit->run];
        struct sign sign = sign_in(run, visit->sighting, kind);
        if (before && !runs_share_boot(before, run)) {
            /* A wrong clock has put it in the middle of another boot. */
            if (before->boot && part->visits + map_get(&last, KEY(before->boot)) > visit)
                continue;
            end(&course, before->node == run->node ? "a reboot" : "a move to another node");
            course.times_in_boot = 0;
            reset_known = false;
        }
        before = run;
        bool shared = (sign.standing || sign.reset) && struck_most(t, run, at, kind);
        if (sign.reset && !course.times_in_boot)
            begin(&course, run, sign.reset, shared);
        if (sign.reset &&
            (!sign.standing || (sign.logged && course.times_in_boot == 1 && !reset_known)))
            end(&course, "a reset");
        reset_known |= sign.reset && !course.standing;
        /* That the log no longer has it shows nothing, unless it is unknown when the node booted.
         */
        if (!sign.standing && run->sightings[visit->sighting].well && !(course.logged && run->boot))
            end(&course, "it had gone");
        if (!sign.standing)
            continue;
        course.logged = sign.logged || (course.standing && course.logged);
        if (!course.standing)
            begin(&course, run, sign.standing, shared);
        course.last_seen = run->time;
    }
    map_free(&last);
    return course;
}

static void report(struct trend_state *t, size_t part, const struct wear_fault *kind,
                   struct course course)
{
    char *message = xformat("%s, %zu times: first seen on %s, and after %s again on %s", kind->name,
                            course.times, trend_date(course.first).text, course.returned_after,
                            trend_date(course.latest).text);
    text_append(&message, " (%s: %s)", course.newest->check,
                text_or(course.newest->message, "in the log"));
    bool own = course.soon && !part_is_node(t->parts[part].identity.name);
    trend_find(
        t, part,
        (struct finding){
            .grade = own ? GRADE_FAIL : GRADE_WARN,
            .check = "history/returned",
            .message = message,
            .cause = own ? "a lasting fault of the part, which a reset only hides"
                         : "the part, or what it shares with others; or two faults, far apart",
            .action = own ? "replace it; 'assay rma' gathers what its vendor will ask for"
                          : "test it under load, and replace it if it fails alone again",
            .repeat = "assay run",
        });
}

static void list_failure(struct trend_state *t, const struct trend_run *run, double previous,
                         const struct trend_fault *fault)
{
    struct trend *out = t->out;
    const char *node = t->nodes[run->node].name;
    for (size_t i = out->failure_count; i-- > 0;) {
        struct trend_failure *known = &out->failures[i];
        if (known->check == fault->check && known->node == node && known->boot == run->boot &&
            (known->until >= previous || known->message == fault->message)) {
            known->until = run->time;
            return;
        }
    }
    *APPEND(out->failures, out->failure_count) =
        (struct trend_failure){node, run->boot, fault->check, fault->message, run->time, run->time};
}

static void judge_part_faults(struct trend_state *t, size_t at)
{
    const struct trend_part *part = &t->parts[at];
    struct map followed = {0};
    for (size_t i = 0; i < part->visit_count; i++) {
        const struct trend_run *run = &t->runs[part->visits[i].run];
        for (const struct trend_fault *f = run->faults; f && f < run->faults + run->fault_count;
             f++) {
            if (f->sighting != part->visits[i].sighting)
                continue;
            if (at == t->wanted)
                list_failure(t, run, t->runs[part->visits[i - (i > 0)].run].time, f);
            if (!f->kind || map_get(&followed, KEY(f->kind->name)) != MAP_NONE)
                continue;
            map_set(&followed, KEY(f->kind->name), 0);
            struct course course = follow(t, at, f->kind);
            if (course.times > 1)
                report(t, at, f->kind, course);
        }
    }
    map_free(&followed);
}

void faults_judge(struct trend_state *t)
{
    for (size_t i = 0; i < t->part_count; i++)
        judge_part_faults(t, i);
}
