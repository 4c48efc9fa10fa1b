#include "report/fleet.h"

#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "cli/inputs.h"
#include "cli/run_options.h"
#include "cluster/host_lists.h"

struct choices {
    struct review review;
    const char *hosts, *hostfile, *lists;
    int scheduler;
};

static const struct opt options[] = {
    {.name = "floor",
     .type = OPT_PERCENT,
     .offset = offsetof(struct review, floor),
     .fallback = "1%",
     .help = "A figure this close to the fleet's median is never an outlier"},
    {.name = "format",
     .type = OPT_TEXT,
     .offset = offsetof(struct review, format),
     .value_name = "FORMAT",
     .help = "table, md, html, json, csv, junit or prometheus. The default is what the file's "
             "ending says, or table"},
    OUTPUT_FILE_OPTION("the report"),
    {.name = "hosts",
     .type = OPT_TEXT,
     .offset = offsetof(struct choices, hosts),
     .value_name = "LIST",
     .help = "The hosts that should have sent results, such as 'n[01-16],n20'"},
    {.name = "hostfile",
     .type = OPT_TEXT,
     .offset = offsetof(struct choices, hostfile),
     .value_name = "FILE",
     .help = "The same, from a plain list, an MPI host file or an Ansible INI inventory"},
    {.name = "lists",
     .type = OPT_TEXT,
     .offset = offsetof(struct choices, lists),
     .value_name = "DIR",
     .help = "Write the lists of the good, bad and undecided hosts in this folder"},
    {.name = "scheduler",
     .type = OPT_CHOICE,
     .offset = offsetof(struct choices, scheduler),
     .fallback = "slurm",
     .choices = host_lists_schedulers,
     .help = "Whose commands to print for draining or cordoning the bad hosts"},
    {0},
};

/* Neither the report nor the lists may take the place of the host file. */
static void protect_hostfile(const struct choices *chosen, struct err *e)
{
    struct operands file = {.words = (char *[]){(char *)chosen->hostfile}, .count = 1};
    inputs_protect(&file, chosen->review.output, e);
    const char *name = basename(chosen->hostfile);
    if (!chosen->lists || !host_lists_is_file(name))
        return;
    char *path = xformat("%s/%s", chosen->lists, name);
    inputs_protect(&file, path, e);
    free(path);
}

static void gather_hosts(const struct choices *chosen, const char *list, struct hosts *hosts,
                         struct err *e)
{
    if (err_failed(e))
        return;
    if (list || chosen->hostfile)
        run_named_hosts(list, chosen->hostfile, hosts, e);
    else if (chosen->lists)
        err_set(e, ST_INPUT, "--lists: name the hosts too, with --hosts or --hostfile");
    if (chosen->hostfile && !err_failed(e))
        protect_hostfile(chosen, e);
}

static void sort_hosts(const struct choices *chosen, const char *const *names, size_t count,
                       struct fleet *fleet, struct err *e)
{
    fleet->hosts = json_object_new_object();
    host_lists_sort(&(struct host_lists_request){names, fleet->listed, count, chosen->review.strict,
                                                 (enum host_lists_scheduler)chosen->scheduler},
                    fleet->hosts);
    *APPEND(fleet->notes, fleet->note_count) = host_lists_count(fleet->hosts);
    if (chosen->lists && !file_make_folders(chosen->lists))
        err_set(e, ST_SYSTEM, "cannot write the lists in %s: %m", chosen->lists);
    else if (chosen->lists)
        host_lists_write(chosen->lists, fleet->hosts, e);
}

static int judge_fleet(const struct choices *chosen, const char *list, struct operands inputs)
{
    const struct review *review = &chosen->review;
    struct err e = {0};
    struct hosts hosts = {0};
    const char *format = choose_format(review, fleet_formats, "table", &e);
    gather_hosts(chosen, list, &hosts, &e);
    const char **names = xcalloc(hosts.count, sizeof *names);
    for (size_t i = 0; i < hosts.count; i++)
        names[i] = hosts.items[i].name;
    inputs_protect(&inputs, review->output, &e);
    struct fleet_table *table = fleet_table_read(&inputs, review, false, &e);
    enum grade grade = GRADE_INFO;
    if (table && fleet_table_expect(table, names, hosts.count, &e) == ST_OK) {
        struct fleet fleet = fleet_judge(table, &(struct fleet_request){.floor = review->floor});
        if (hosts.count)
            sort_hosts(chosen, names, hosts.count, &fleet, &e);
        report_put(review->output, format, &fleet_report, &fleet, &e);
        host_lists_print_drain(strcmp(format, "table") ? stderr : stdout, fleet.hosts);
        grade = grade_enforced(fleet.verdict.grade, review->strict);
        json_object_put(fleet.hosts);
        fleet_free(&fleet);
    }
    fleet_table_free(table);
    free(names);
    hosts_free(&hosts);
    return exit_status_for(grade, &e);
}

static int fleet_main(int argc, char **argv)
{
    struct choices chosen = {0};
    struct operands inputs;
    char *list = run_all_values(argc, argv, "--hosts");
    int status;
    if (cli_parse(&command_fleet, &chosen, argc, argv, &inputs, &status)) {
        chosen.review.hosts_listed = chosen.hosts || chosen.hostfile;
        status = judge_fleet(&chosen, list ? list : chosen.hosts, inputs);
    }
    free(list);
    return status;
}

const struct command command_fleet = {
    .name = "fleet",
    .usage = "INPUT... [options]",
    .summary = "Find the nodes and parts that stand out from their peers",
    .order = 75,
    .options = (const struct opt_group[]){{options, 0},
                                          {review_options, 0},
                                          {cli_strict_option, offsetof(struct review, strict)},
                                          {0}},
    .main = fleet_main,
};
