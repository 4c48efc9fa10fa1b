#include "cluster/host_lists.h"

#include <string.h>

#include "cluster/placement.h"
#include "cluster/run.h"
#include "report/report.h"
#include "report/text.h"
#include "run/step.h"

#define REASON_COLUMNS 160
#define FILE_ENDING "-hosts.txt"

const char *const host_lists_schedulers[] = {"slurm", "kubernetes", NULL};

static const char *const list_names[] = {"good", "bad", "undecided"};

/* Why the node itself is unfit for work; NULL if nothing shows that. */
static const struct finding *disqualification(const struct node_verdict *node, bool strict)
{
    static const char *const absences[] = {CLUSTER_SUITE "/unreachable", CLUSTER_SUITE "/cut-off"};
    bool excused = false; /* its pod was taken from it */
    for (size_t i = 0; i < node->finding_count; i++)
        excused |= !strcmp(node->findings[i].check, CLUSTER_SUITE "/" PLACEMENT_UNPLACED);
    for (size_t i = 0; i < node->finding_count; i++) {
        const struct finding *finding = &node->findings[i];
        if (grade_enforced(finding->grade, strict) == GRADE_FAIL &&
            !check_is_shared(finding->check))
            return finding;
        for (size_t k = 0; !excused && k < COUNT(absences); k++)
            if (finding->grade == GRADE_INCOMPLETE && !strcmp(finding->check, absences[k]))
                return finding;
    }
    return NULL;
}

static json_object *drain_command(enum host_lists_scheduler scheduler, const char *host,
                                  const struct finding *why)
{
    char *raw =
        xformat("Reason=assay: %s%s%s: %s", why->check, part_is_node(why->part) ? "" : " on ",
                part_is_node(why->part) ? "" : why->part, why->message);
    char *reason = text_printable(raw), *command;
    reason[text_fit(reason, REASON_COLUMNS)] = '\0';
    if (scheduler == HOST_LISTS_KUBERNETES) {
        command = xformat("kubectl cordon %s", host);
    } else {
        command = xformat("scontrol update NodeName=%s State=DRAIN", host);
        command_add_word(&command, reason);
    }
    json_object *text = json_object_new_string(command);
    free(reason);
    free(raw);
    free(command);
    return text;
}

void host_lists_sort(const struct host_lists_request *request, json_object *lists)
{
    for (size_t i = 0; i < COUNT(list_names); i++)
        json_ensure_array(lists, list_names[i]);
    json_object *drain = json_ensure_array(lists, "drain");
    for (size_t host = 0; host < request->count; host++) {
        const struct node_verdict *node = request->nodes[host];
        const struct finding *why = node ? disqualification(node, request->strict) : NULL;
        bool good = node && grade_enforced(node->grade, request->strict) <= GRADE_WARN;
        json_object_array_add(json_get(lists, why    ? "bad"
                                              : good ? "good"
                                                     : "undecided"),
                              json_object_new_string(request->names[host]));
        if (why)
            json_object_array_add(drain,
                                  drain_command(request->scheduler, request->names[host], why));
    }
}

char *host_lists_count(json_object *lists)
{
    return xformat("Hosts: %zu good, %zu bad, %zu undecided.", json_length(json_get(lists, "good")),
                   json_length(json_get(lists, "bad")), json_length(json_get(lists, "undecided")));
}

static void fill_lines(FILE *out, const void *texts)
{
    json_array_foreach (text, texts)
        fprintf(out, "%s\n", json_object_get_string(text));
}

enum status host_lists_write(const char *folder, json_object *lists, struct err *e)
{
    for (size_t i = 0; i < COUNT(list_names) && !err_failed(e); i++) {
        char *path = xformat("%s/%s" FILE_ENDING, folder, list_names[i]);
        report_replace_file(path, fill_lines, json_get(lists, list_names[i]), e);
        free(path);
    }
    return e->status;
}

bool host_lists_is_file(const char *name)
{
    for (size_t i = 0; i < COUNT(list_names); i++) {
        size_t length = strlen(list_names[i]);
        if (!strncmp(name, list_names[i], length) && !strcmp(name + length, FILE_ENDING))
            return true;
    }
    return false;
}

void host_lists_print_drain(FILE *out, json_object *lists)
{
    json_object *drain = json_get(lists, "drain");
    if (!json_length(drain))
        return;
    fputs("\nNothing was drained. These lines would drain the bad nodes:\n", out);
    fill_lines(out, drain);
    fflush(out);
}
