/* Prints the man page, from the tables that --help reads. */
#include <string.h>

#include "base/alloc.h"
#include "cli/cli.h"
#include "compat/compat.h"
#include "run/suite.h"

static void print_escaped(const char *text)
{
    for (; *text; text++) {
        if (*text == '\\')
            fputs("\\e", stdout);
        else if (*text == '\'')
            fputs("\\(aq", stdout);
        else if (*text == '-')
            fputs("\\-", stdout);
        else
            putchar(*text);
    }
}

/* A line that began with a dot would be a request. */
static void print_line(const char *before, const char *text, const char *after)
{
    printf("%s\\&", before);
    print_escaped(text);
    printf("%s\n", after);
}

static void print_item(const char *name, const char *text)
{
    print_line(".TP\n\\fB", name, "\\fR");
    print_line("", text, ".");
}

static void print_options(const struct opt *table)
{
    for (const struct opt *opt = table; opt->name; opt++) {
        fputs(".TP\n\\fB", stdout);
        if (opt->letter)
            printf("\\-%c\\fR, \\fB", opt->letter);
        print_escaped("--");
        print_escaped(opt->name);
        print_line("\\fR \\fI", opt_value_word(opt), "\\fR");
        char *text = opt_describe(opt);
        print_line("", text, ".");
        free(text);
    }
}

static void print_commands(void)
{
    puts(".SH COMMANDS");
    for (const struct command *const *at = cli_public_commands(); *at; at++) {
        printf(".SS \"assay %s", (*at)->name);
        print_line(" ", (*at)->usage, "\"");
        print_line("", (*at)->summary, ".");
        if (strcmp((*at)->name, "bench") == 0)
            puts("Each takes these options, and its own under BENCHMARKS.");
        for (const struct opt_group *group = (*at)->options; group && group->table; group++)
            print_options(group->table);
    }
}

static void print_benchmarks(void)
{
    puts(".SH BENCHMARKS");
    for (const struct bench *const *bench = benchmarks; *bench; bench++) {
        print_line(".SS ", (*bench)->name, "");
        print_line("", (*bench)->summary, ".");
        print_options(step_table(*bench));
    }
}

static void print_suites(struct err *e)
{
    puts(".SH SUITES");
    json_object *names = suite_names();
    json_array_foreach (name, names) {
        struct suite suite = {0};
        if (suite_load(json_object_get_string(name), &suite, e))
            break;
        print_item(suite.name, suite.summary);
        suite_free(&suite);
    }
    json_object_put(names);
}

static void print_tools(void)
{
    puts(
        ".SH OLDER TOOLS\n"
        "\\fBassay as\\fR takes these names, and so do the links in Assay's \\fItools\\fR folder.");
    for (const struct tool *const *tool = tools; *tool; tool++) {
        fputs(".TP\n", stdout);
        for (const char *const *name = (*tool)->names; *name; name++)
            printf("\\fB%s\\fR%s", *name, name[1] ? ", " : "\n");
        print_line("", (*tool)->summary, ".");
    }
}

static void print_closing(void)
{
    static const char *const variables[][2] = {
        {"ASSAY_BACKEND, ASSAY_DEVICES",
         "As --backend and --devices, where no option can be given"},
        {"ASSAY_LIB_DIR", "As --lib-dir"},
        {"ASSAY_DATA_DIR", "A folder whose suites, limits and catalogs replace the built-in ones"},
        {"ASSAY_HOST_DEVICES", "Cuts the host's cores into this many devices"},
        {"ASSAY_HOST_ROOT", "Where a container has the host's /sys, /proc and /dev"},
        {"ASSAY_NODE_NAME", "The node's name in the results, in place of the host name"},
        {"ASSAY_RAILS, ASSAY_MANAGEMENT_PORTS",
         "The RDMA ports that serve GPUs, and those to leave alone, written as for NCCL_IB_HCA"},
        {"NO_COLOR", "No colour, even on a terminal"},
    };
    puts(".SH EXIT STATUS");
    print_item("0", "PASS or WARN");
    print_item("1", "FAIL; with --strict, WARN too");
    print_item("2", "Bad usage or input");
    print_item("3", "INCOMPLETE: evidence is missing");
    puts(".SH ENVIRONMENT");
    for (size_t i = 0; i < COUNT(variables); i++)
        print_item(variables[i][0], variables[i][1]);
    puts(".SH SEE ALSO\nThe manual in \\fIshare/doc/assay\\fR.");
}

static int manual_main(int argc, char **argv)
{
    (void)argc, (void)argv;
    struct err e = {0};
    puts(".TH ASSAY 1 \"\" \"Assay " ASSAY_VERSION "\"\n.ad l\n.nh\n"
         ".SH NAME\n"
         "assay \\- tell whether a GPU machine is good and, if not, which part is bad and why\n"
         ".SH SYNOPSIS\n"
         "\\fBassay\\fR \\fICOMMAND\\fR [\\fIoptions\\fR]\n"
         ".SH DESCRIPTION\n"
         "\\fBassay run\\fR measures the node, verifies the data, judges it and writes a report.\n"
         "A size is 4096, 64K or 1.5G, in powers of 1024. A time is 40ms, 15s, 10m, 2h or 3d.");
    print_commands();
    print_suites(&e);
    print_benchmarks();
    print_tools();
    print_closing();
    return err_failed(&e) ? cli_fail(&e) : EXIT_PASS;
}

const struct command command_manual = {.name = "manual", .usage = "", .main = manual_main};
