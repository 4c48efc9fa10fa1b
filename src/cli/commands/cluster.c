#include "cluster/cluster.h"

#include <sys/stat.h>

#include "base/text.h"
#include "cli/cli.h"
#include "cli/run_options.h"
#include "report/fleet.h"

#define AT(member) offsetof(struct choices, member)

struct choices {
    struct cluster_request request;
    const char *hosts, *hostfile;
    struct run_options run;
};

// clang-format off
static const struct opt options[] = {
    {.name = "hosts", .type = OPT_TEXT, .offset = AT(hosts), .value_name = "LIST",
     .help = "Such as 'n[01-16],n20' (default: those of the allocation)"},
    {.name = "hostfile", .type = OPT_TEXT, .offset = AT(hostfile), .value_name = "FILE",
     .help = "A plain list, an MPI host file or an Ansible INI inventory"},
    {.name = "output", .letter = 'o', .type = OPT_TEXT, .offset = AT(request.folder), .value_name = "DIR",
     .help = "Store results, reports and host lists in this new or empty folder"},
    {.name = "resume", .type = OPT_FLAG, .offset = AT(request.resume),
     .help = "Go on with the run in that folder, repeating nothing that it finished"},
    {.name = "dry-run", .type = OPT_FLAG, .offset = AT(request.dry_run),
     .help = "Print the plan and the commands, and start nothing"},
    {.name = "format", .type = OPT_CHOICE, .offset = AT(request.format), .fallback = "table",
     .choices = fleet_formats, .help = "The form of the report that is printed"},
    {.name = "force", .type = OPT_FLAG, .offset = AT(run.request.force),
     .help = "Test GPUs that someone else is using, too"},
    {.name = "quiet", .letter = 'q', .type = OPT_FLAG, .offset = AT(request.quiet),
     .help = "Show no progress"},
    {0},
};
// clang-format on

static bool is_folder(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

static void take_operands(struct cluster_request *request, struct operands operands, struct err *e)
{
    if (request->resume && !request->folder && operands.count &&
        is_folder(operands.words[operands.count - 1]))
        request->folder = operands.words[--operands.count];
    if (operands.count > 1)
        err_set(e, ST_INPUT, "one suite at a time, not '%s' too; hosts are joined by commas",
                operands.words[1]);
    if (operands.count)
        request->asked.suite = operands.words[0];
}

/* A launcher need not pass the environment on, so what it chooses travels as an option. */
static struct order common_order(const struct choices *chosen)
{
    struct order order = {.run = chosen->run.request};
    order.run.backend = text_or(order.run.backend, text_or(getenv("ASSAY_BACKEND"), NULL));
    order.run.devices = text_or(order.run.devices, text_or(getenv("ASSAY_DEVICES"), NULL));
    order.run.lib_dir = text_or(order.run.lib_dir, getenv("ASSAY_LIB_DIR"));
    return order;
}

static int cluster_main(int argc, char **argv)
{
    struct choices chosen = {0};
    struct cluster_plan *asked = &chosen.request.asked;
    char *only = run_all_values(argc, argv, "--only"), *skip = run_all_values(argc, argv, "--skip");
    char *settings = run_all_values(argc, argv, "--set");
    char *hosts = run_all_values(argc, argv, "--hosts");
    struct operands operands;
    struct err e = {0};
    int status;
    if (cli_parse(&command_cluster, &chosen, argc, argv, &operands, &status)) {
        if (asked->options.selector && (chosen.hosts || chosen.hostfile))
            err_set(&e, ST_INPUT, "give --selector or name the hosts, not both");
        else if (chosen.hosts || chosen.hostfile)
            run_named_hosts(hosts ? hosts : chosen.hosts, chosen.hostfile, &asked->hosts, &e);
        else if (!asked->options.selector && !asked->launch.image)
            hosts_add_allocation(&asked->hosts, &e);
        take_operands(&chosen.request, operands, &e);
        asked->allocated = !chosen.hosts && !chosen.hostfile && !asked->options.selector;
        asked->common = common_order(&chosen);
        asked->narrow.run = (struct run_request){.only = only, .skip = skip, .settings = settings};
        status = err_failed(&e) ? EXIT_PASS : cluster_execute(&chosen.request, &e);
        int failure = err_failed(&e) ? cli_fail(&e) : EXIT_PASS;
        status = status == EXIT_PASS ? failure : status;
    }
    free(hosts);
    free(settings);
    free(skip);
    free(only);
    cluster_plan_free(asked);
    return status;
}

const struct command command_cluster = {
    .name = "cluster",
    .usage = "[quick|standard|full|host|FILE.yaml] [options]",
    .summary = "Test many nodes and their fabric, and name the bad node, port or link",
    .order = 60,
    .options = (const struct opt_group[]){{options, 0},
                                          {launch_options, AT(request.asked.launch)},
                                          {plan_options, AT(request.asked.options)},
                                          {run_suite_options, AT(run.request)},
                                          {run_node_options, AT(run)},
                                          {cli_strict_option, AT(request.strict)},
                                          {0}},
    .main = cluster_main,
};
