/* The end of a run: the fleet's verdict, the reports, the host lists, and what to drain. */
#include "cluster/host_lists.h"
#include "cluster/run.h"
#include "fleet/table.h"
#include "report/fleet.h"
#include "report/report.h"
#include "report/text.h"
#include "run/step.h"

struct fleet_table *verdict_judge(struct cluster_run *c, struct fleet *out, struct err *e)
{
    static const struct judge_request as_stored;
    char *path = xformat("%s/results.jsonl", writer_folder(c->writer));
    struct stream_input input = {.paths = &path, .count = 1};
    struct fleet_table *table = fleet_table_take(&input, &as_stored, false, e);
    free(path);
    if (!table)
        return NULL;
    *out =
        fleet_judge(table, &(struct fleet_request){.floor = FLEET_FLOOR, .limits_suffice = true});
    return table;
}

const struct node_verdict **verdict_by_host(const struct cluster_run *c, const struct fleet *fleet)
{
    const struct node_verdict **nodes = xcalloc(c->count, sizeof *nodes);
    struct map hosts = {0};
    for (size_t host = 0; host < c->count; host++)
        map_set(&hosts, KEY(c->names[host]), host);
    for (size_t i = 0; i < fleet->verdict.node_count; i++) {
        size_t host = map_get(&hosts, KEY(fleet->verdict.nodes[i].node->name));
        if (host != MAP_NONE)
            nodes[host] = &fleet->verdict.nodes[i];
    }
    map_free(&hosts);
    return nodes;
}

static json_object *summarise(const struct cluster_run *c, const struct fleet *fleet)
{
    json_object *summary = json_object_new_object();
    const struct node_verdict **nodes = verdict_by_host(c, fleet);
    json_set_text(summary, "pattern", pattern_names[c->plan.options.pattern]);
    json_set(summary, "phases", json_object_get(c->facts));
    json_set(summary, "domains", json_object_get(c->domains));
    host_lists_sort(
        &(struct host_lists_request){.names = c->names,
                                     .nodes = nodes,
                                     .count = c->count,
                                     .strict = c->request->strict,
                                     .scheduler = c->launcher.kind == LAUNCHER_KUBERNETES
                                                      ? HOST_LISTS_KUBERNETES
                                                      : HOST_LISTS_SLURM},
        summary);
    free(nodes);
    return summary;
}

static void add_notes(const struct cluster_run *c, struct fleet *fleet)
{
    for (size_t i = 0; i < c->note_count; i++)
        *APPEND(fleet->notes, fleet->note_count) = xstrdup(c->notes[i]);
    *APPEND(fleet->notes, fleet->note_count) = host_lists_count(fleet->cluster);
}

int verdict_deliver(struct cluster_run *c, struct err *e)
{
    const char *folder = writer_folder(c->writer);
    struct fleet fleet;
    struct fleet_table *table = verdict_judge(c, &fleet, e);
    if (!table)
        return grade_exit_status(GRADE_INCOMPLETE);
    fleet.cluster = summarise(c, &fleet);
    fleet.cluster_figures = &c->figures;
    add_notes(c, &fleet);
    if (host_lists_write(folder, fleet.cluster, &c->storage) == ST_OK)
        report_put_folder(folder, &fleet_report, &fleet, &c->storage);
    if (!c->request->quiet)
        fputc('\n', stderr);
    report_put(NULL, fleet_formats[c->request->format], &fleet_report, &fleet, e);

    host_lists_print_drain(c->request->format ? stderr : stdout, fleet.cluster);
    if (err_failed(&c->storage))
        fprintf(stderr, "assay: %s\n", c->storage.text);
    if (err_failed(&c->silence))
        text_print_line(stderr, "assay: %s", c->silence.text);
    if (cluster_stopped(c)) {
        char *resume = xstrdup("assay cluster --resume");
        command_add_option(&resume, "output", folder);
        if (c->request->strict)
            command_add_word(&resume, "--strict");
        fprintf(stderr, "\nThe run was stopped. To go on: %s\n", resume);
        free(resume);
    } else if (!c->request->quiet) {
        fprintf(stderr, "\nStored in %s\n", folder);
    }
    bool whole = !err_failed(&c->storage) && !err_failed(e);
    enum grade grade = grade_enforced(fleet.verdict.grade, c->request->strict);
    int status = grade_exit_status(MAX(grade, whole ? GRADE_PASS : GRADE_INCOMPLETE));
    json_object_put(fleet.cluster);
    fleet_free(&fleet);
    fleet_table_free(table);
    return c->pool.signal ? 128 + c->pool.signal : status;
}
