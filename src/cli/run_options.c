#include "cli/run_options.h"

#include <string.h>

#include "base/text.h"
#include "cli/cli.h"
#include "report/report.h"

#define AT(member) offsetof(struct run_options, member)

const struct opt run_node_options[] = {
    {.name = "backend",
     .type = OPT_TEXT,
     .offset = AT(request.backend),
     .value_name = "NAME",
     .help = "auto, cuda, hip or host; only host lets GPU benchmarks run on the CPU"},
    {.name = "devices",
     .type = OPT_TEXT,
     .offset = AT(request.devices),
     .value_name = "LIST",
     .help = "Use only these, such as 0,2,4-7, numbered as 'assay info' numbers them"},
    {.name = "limits",
     .type = OPT_TEXT,
     .offset = AT(request.limits),
     .value_name = "NAME|FILE",
     .help = "Judge by these limits in place of the default ones"},
    {.name = "expect-gpus",
     .type = OPT_INT,
     .offset = AT(request.expect_gpus),
     .min = 1,
     .max = 1024,
     .help = "Fail unless the node has this many GPUs"},
    {.name = "lib-dir",
     .type = OPT_TEXT,
     .offset = AT(request.lib_dir),
     .value_name = "DIR",
     .help = "Look here first for vendor libraries such as cuBLASLt"},
    {.name = "timeout",
     .type = OPT_SECONDS,
     .offset = AT(request.timeout_s),
     .min = 0.001,
     .help = "Call a step hung after this long, whatever its options imply"},
    {0},
};

const struct opt run_work_options[] = {
    {.name = "output",
     .letter = 'o',
     .type = OPT_TEXT,
     .offset = AT(request.folder),
     .value_name = "DIR",
     .help = "Store results and reports in this new or empty folder"},
    {.name = "format",
     .type = OPT_CHOICE,
     .offset = AT(format),
     .fallback = "table",
     .choices = report_formats,
     .help = "The form of the report that is printed"},
    {.name = "force",
     .type = OPT_FLAG,
     .offset = AT(request.force),
     .help = "Test GPUs that someone else is using, too"},
    {.name = "quiet",
     .letter = 'q',
     .type = OPT_FLAG,
     .offset = AT(request.quiet),
     .help = "Show no progress"},
    {0},
};

const struct opt run_suite_options[] = {
    {.name = "only",
     .type = OPT_TEXT,
     .offset = offsetof(struct run_request, only),
     .value_name = "NAMES",
     .help = "Run only these of the suite's benchmarks"},
    {.name = "skip",
     .type = OPT_TEXT,
     .offset = offsetof(struct run_request, skip),
     .value_name = "NAMES",
     .help = "Leave these benchmarks out"},
    {.name = "set",
     .type = OPT_TEXT,
     .offset = offsetof(struct run_request, settings),
     .value_name = "SETTINGS",
     .help = "Change the suite's options, such as burn.seconds=1m,memtest.passes=3"},
    {0},
};

char *run_all_values(int argc, char **argv, const char *option)
{
    char *list = NULL;
    size_t length = strlen(option);
    for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++) {
        if (strncmp(argv[i], option, length) != 0)
            continue;
        const char *rest = argv[i] + length;
        const char *value = *rest == '=' ? rest + 1 : *rest ? NULL : argv[++i];
        if (value)
            text_append(&list, "%s%s", list ? "," : "", value);
    }
    return list;
}

enum status run_named_hosts(const char *list, const char *file, struct hosts *hosts, struct err *e)
{
    if (list && file)
        return err_set(e, ST_INPUT, "give --hosts or --hostfile, not both");
    if (file)
        return hosts_add_file(hosts, file, e);
    if (hosts_add_list(hosts, list, e) == ST_OK && !hosts->count)
        err_set(e, ST_INPUT, "expected hosts, such as n[01-16]");
    return err_prefix(e, "--hosts");
}

int run_and_report(const struct run_options *options)
{
    struct run_result result;
    struct err e = {0};
    int status = EXIT_PASS;
    if (run_execute(&options->request, &result, &e) == ST_OK) {
        status = run_exit_status(&result, options->strict);
        if (!options->request.quiet)
            fputc('\n', stderr);
        report_write(stdout, report_formats[options->format], &result.results, &result.verdict, &e);
        fflush(stdout);
        if (result.folder && !options->request.quiet)
            fprintf(stderr, "\nStored in %s\n", result.folder);
    }
    if (err_failed(&e)) {
        int failure = cli_fail(&e);
        status = status == EXIT_PASS ? failure : status;
    }
    run_result_free(&result);
    return status;
}
