#include "cluster/head.h"

#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "cluster/wire.h"

/* Those that Assay's ranks use under Slurm alone. */
#define FIRST_PORT 20000
#define PORTS 9000

static bool is_exposed(const struct head *head, size_t host)
{
    return head->hellos[host].json && !head->hellos[host].has_privacy;
}

/* The operator's name for a host chooses the network. What the host calls itself is a fallback. */
static char *names_of(const struct head *head, size_t host)
{
    const char *others[] = {head->hellos[host].host, head->hellos[host].address};
    char *names = xstrdup(hosts_target(&head->hosts->items[host]));
    for (size_t i = 0; i < COUNT(others); i++)
        if (others[i] && strcmp(others[i], names) != 0)
            text_append(&names, ",%s", others[i]);
    return names;
}

struct launcher_command head_command(const struct head *head, struct order order,
                                     struct cluster_team team, size_t index, size_t rank,
                                     const char *secret)
{
    size_t number = head->team_number + index;
    char *master = NULL, *job = NULL;
    order.variables = order.variables ? order.variables : head->port_settings;
    if (team.count > 1) {
        order.rank = (int64_t)rank;
        order.size = (int64_t)team.count;
        order.port = FIRST_PORT + (int64_t)(number % PORTS);
        order.master = master = names_of(head, team.hosts[0]);
        order.job = job = xformat("%s-%zu", head->job, number);
        order.secret = secret;
        for (size_t i = 0; i < team.count; i++)
            if (is_exposed(head, team.hosts[i]))
                order.secret = NULL;
    }
    struct launcher_command command =
        launcher_command(head->launcher, &head->hosts->items[team.hosts[rank]], &order);
    free(job);
    free(master);
    return command;
}

void head_read_report(struct head *head, struct head_report *report)
{
    json_object *said = report->said, *hello = json_get(said, "hello");
    report->answered = hello != NULL;
    report->exit_status =
        json_get(said, "status") ? json_object_get_int(json_get(said, "status")) : -1;
    report->killed = json_get_bool(said, "killed");
    report->crashed = json_get_bool(said, "crashed");
    report->ending = json_get_text(said, "ending");
    report->complaint = json_get_text(said, "complaint");
    report->grade = json_get_text(said, "grade");
    report->hidden = json_get_text(said, "hidden");
    report->host_only = json_get_bool(said, "host_only");
    report->wrong_data = json_get_bool(said, "wrong_data");
    report->figures = json_get(said, "figures");
    report->problem_count = json_length(json_get(said, "problems"));
    if (hello && !head->hellos[report->host].json)
        head->hellos[report->host] =
            (struct head_hello){json_object_get(hello),
                                json_get_text(hello, "host"),
                                json_get_text(hello, "address"),
                                json_get_text(hello, "boot"),
                                json_object_get_int(json_get(hello, "ports")),
                                json_get_bool(hello, "rails"),
                                json_get_bool(hello, "private"),
                                json_get_bool(hello, "nvidia"),
                                json_object_get_double(json_get(hello, "port_gbps")),
                                0};
    json_array_foreach (figure, report->figures)
        if (same_text(json_get_text(figure, "name"), "interface_rate"))
            head->hellos[report->host].interface_gbps = json_get_number(figure, "value") / 8;
}

static struct head_end end_of(json_object *json)
{
    return (struct head_end){json_get_text(json, "name"), json_get_text(json, "device"),
                             json_object_get_uint64(json_get(json, "rank"))};
}

const char *head_port_at(const struct head *head, size_t host, int place)
{
    return json_object_get_string(
        json_at(json_get(head->hellos[host].json, "places"), (size_t)place));
}

int head_place_of(const struct head *head, size_t host, const char *part)
{
    int count = (int)json_length(json_get(head->hellos[host].json, "places"));
    for (int place = 0; part && place < count; place++)
        if (same_text(head_port_at(head, host, place), part))
            return place;
    return -1;
}

struct head_problem head_problem_at(const struct head_report *report, size_t index)
{
    json_object *json = json_at(json_get(report->said, "problems"), index);
    bool failed = same_text(json_get_text(json, "status"), grade_name(GRADE_FAIL));
    return (struct head_problem){failed ? GRADE_FAIL : GRADE_INCOMPLETE,
                                 json_get_bool(json, "own"),
                                 json_get_bool(json, "located"),
                                 json_get_text(json, "check"),
                                 json_get_text(json, "part"),
                                 json_get_text(json, "message"),
                                 json_get_text(json, "cause"),
                                 json_get_text(json, "action"),
                                 {end_of(json_get(json, "near")), end_of(json_get(json, "far"))}};
}

char *head_describe_exposure(const struct head *head)
{
    size_t first = 0, count = 0;
    for (size_t host = 0; host < head->hosts->count; host++)
        if (is_exposed(head, host) && !count++)
            first = host;
    if (!count)
        return NULL;
    return xformat("The launcher passed neither standard input nor " WIRE_PRIVATE_VARIABLE
                   " to %s%s, so jobs there had no secret, and lacked any variable that may hold "
                   "one; --launcher ssh passes them.",
                   head->hosts->items[first].name, count > 1 ? " and other hosts" : "");
}

void head_free(struct head *head)
{
    for (size_t host = 0; head->hellos && host < head->hosts->count; host++)
        json_object_put(head->hellos[host].json);
    free(head->hellos);
}
