#include "trend/state.h"

#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/text.h"

struct trend_date trend_date(double unix_s)
{
    struct trend_date date = {0};
    memcpy(date.text, clock_timestamp(unix_s).text, sizeof date.text - 1);
    return date;
}

const char *trend_label(const struct part *part)
{
    return text_or(part->serial, text_or(part->uuid, part->name));
}

const struct trend_run *part_last_run(const struct trend_state *t, size_t part)
{
    return &t->runs[t->parts[part].visits[t->parts[part].visit_count - 1].run];
}

const struct trend_sighting *run_sighting(const struct trend_run *run, size_t part)
{
    for (size_t i = 0; i < run->sighting_count; i++)
        if (run->sightings[i].part == part)
            return &run->sightings[i];
    return NULL;
}

bool runs_share_boot(const struct trend_run *one, const struct trend_run *other)
{
    return one->boot && other->boot ? one->boot == other->boot : one->node == other->node;
}

size_t run_host(const struct trend_state *t, const struct trend_run *run)
{
    for (size_t i = 0; i < run->sighting_count; i++)
        if (part_is_node(t->parts[run->sightings[i].part].identity.name))
            return run->sightings[i].part;
    return MAP_NONE;
}

enum grade trend_find(struct trend_state *t, size_t at, struct finding finding)
{
    const struct trend_part *part = &t->parts[at];
    struct fleet_node *host =
        fleet_table_member(t->table, t->nodes[part_last_run(t, at)->node].name);
    /* Asked about by itself, a part is as bad on a shelf as in a node. */
    bool left = part->removed && at != t->wanted;
    finding.part = xformat("%s%s", part->identity.name, part->removed ? REMOVED_MARK : "");
    if (left && finding.grade > GRADE_INFO) {
        finding.grade = GRADE_INFO;
        finding.action = "none for this node; keep the part out of service";
    }
    /* A part that is to be replaced is not also to be reset. */
    for (size_t i = 0; finding.grade == GRADE_FAIL && i < host->verdict.finding_count; i++) {
        struct finding *other = &host->verdict.findings[i];
        if (other->grade == GRADE_FAIL && !other->peer && same_text(other->part, finding.part))
            other->action = fleet_table_intern(t->table, finding.action);
    }
    fleet_node_find(t->table, host, finding);
    if (!part_is_node(finding.part))
        host->verdict.findings[host->verdict.finding_count - 1].identity = &part->identity;
    free(finding.part);
    free(finding.message);
    return finding.grade;
}

struct trend_curve *trend_add_curve(struct trend_state *t, size_t part,
                                    const struct trend_metric *metric, enum grade grade)
{
    if (t->wanted != MAP_NONE && part != t->wanted)
        return NULL;
    struct trend_curve *curve = APPEND(t->out->curves, t->out->curve_count);
    *curve = (struct trend_curve){.check = metric->check,
                                  .unit = metric->unit,
                                  .model = metric->model,
                                  .grade = grade,
                                  .is_count = metric->counter != NULL,
                                  .limit = NAN};
    if (part != MAP_NONE) {
        curve->node = t->nodes[part_last_run(t, part)->node].name;
        curve->part = t->parts[part].identity.name;
    }
    return curve;
}

void trend_line_add(struct trend_line *line, double time, double value)
{
    *APPEND(line->points, line->count) = (struct trend_point){time, value};
}
