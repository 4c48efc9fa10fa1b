#include <string.h>

#include "base/alloc.h"
#include "base/options.h"
#include "cluster/hosts.h"
#include "compat/superbench/commands.h"
#include "compat/superbench/pattern.h"
#include "compat/superbench/run/config.h"
#include "compat/superbench/run/execute.h"
#include "ranks/launch.h"
#include "report/text.h"

struct options {
    struct sb_request output;
    const char *config, *override, *name;
    const char *host_file, *host_list, *user, *key, *password, *docker_password, *launch_with,
        *program, *unused;
    int launcher;
    bool dry_run, force, get_info, unused_flag;
};

#define TEXT(option, member, word)                                                                 \
    .name = (option), .type = OPT_TEXT, .offset = offsetof(struct options, member),                \
    .value_name = (word)
#define FLAG(option, member)                                                                       \
    .name = (option), .type = OPT_FLAG, .offset = offsetof(struct options, member)

static const struct opt config_options[] = {
    {TEXT("config-file", config, "FILE"), .letter = 'c',
     .help = "SuperBench's YAML (default: the test plan that Assay ships)"},
    {TEXT("config-override", override, "KEY=VALUE..."), .letter = 'C',
     .help = "Such as superbench.enable=kernel-launch"},
    {FLAG("dry-run", dry_run), .help = "Print what would run, and the keys that it would give"},
    {FLAG("force", force), .help = "Test GPUs that someone else is using, too"},
    {0},
};

static const struct opt host_options[] = {
    {TEXT("host-file", host_file, "FILE"), .letter = 'f', .help = "An Ansible INI inventory"},
    {TEXT("host-list", host_list, "HOSTS"), .letter = 'l',
     .help = "With commas (default localhost)"},
    {TEXT("host-username", user, "NAME"), .help = "For hosts that the inventory gives none"},
    {.name = "launcher",
     .type = OPT_CHOICE,
     .offset = offsetof(struct options, launcher),
     .choices = launcher_names_without_pods,
     .help = "What starts Assay on the hosts"},
    {TEXT("launch-with", launch_with, "WORDS"), .help = "The launcher's program, with arguments"},
    {TEXT("program", program, "PATH"),
     .help = "Assay on the hosts (default: the same path as here)"},
    {FLAG("get-info", get_info), .letter = 'g', .help = "Not applied: use 'sb node info'"},
    {TEXT("private-key", key, "FILE"), .help = "Not applied: ssh's own configuration holds"},
    {TEXT("host-password", password, "TEXT"), .help = "The same"},
    {FLAG("no-docker", unused_flag), .help = "Ignored: there is never a container"},
    {TEXT("docker-image", unused, "NAME"), .letter = 'i', .help = "The same"},
    {TEXT("docker-username", unused, "NAME"), .help = "The same"},
    {TEXT("docker-password", docker_password, "TEXT"), .help = "The same"},
    {0},
};

struct overrides {
    char **words;
    size_t count;
};

/* -C takes every word up to the next option, and may be given again. They are taken out of argv. */
static struct overrides take_overrides(int *argc, char **argv, struct err *e)
{
    static const char joined[] = "--config-override=";
    struct overrides taken = {0};
    int kept = 1;
    bool taking = false;
    for (int i = 1; i < *argc; i++) {
        bool opens = !strcmp(argv[i], "-C") || !strcmp(argv[i], "--config-override");
        taking = opens || (taking && argv[i][0] != '-');
        if (opens && (i + 1 == *argc || argv[i + 1][0] == '-'))
            err_set(e, ST_INPUT, "%s needs superbench.KEY=VALUE", argv[i]);
        else if (!strncmp(argv[i], joined, strlen(joined)))
            *APPEND(taken.words, taken.count) = argv[i] + strlen(joined);
        else if (!taking)
            argv[kept++] = argv[i];
        else if (!opens)
            *APPEND(taken.words, taken.count) = argv[i];
    }
    *argc = kept;
    return taken;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct hosts_entry *)a)->name, ((const struct hosts_entry *)b)->name);
}

/* Sorted, as SuperBench numbers them. True if the one host is this machine. */
static bool read_hosts(const struct options *o, struct hosts *hosts, struct err *e)
{
    struct hosts user = {0};
    if (o->host_file)
        hosts_add_file(hosts, o->host_file, e);
    else
        hosts_add_list(hosts, o->host_list ? o->host_list : "localhost", e);
    if (o->user && !err_failed(e) &&
        (hosts_add_list(&user, o->user, e) || user.count != 1 || strpbrk(o->user, "@["))) {
        err_clear(e);
        err_set(e, ST_INPUT, "--host-username: '%s' is not a user's name", o->user);
    }
    hosts_free(&user);
    if (!hosts->count) {
        err_set(e, ST_INPUT, "the list of hosts is empty");
        return false;
    }
    qsort(hosts->items, hosts->count, sizeof *hosts->items, by_name);
    for (size_t i = 0; o->user && i < hosts->count; i++)
        if (!hosts->items[i].user)
            hosts->items[i].user = xstrdup(o->user);
    const char *name = hosts_target(hosts->items);
    bool here = hosts->count == 1 && (!strcmp(name, "localhost") || !strcmp(name, "127.0.0.1"));
    if (here && !hosts->items->address) {
        free(hosts->items->name);
        hosts->items->name = xstrdup(launch_own_host());
    }
    return here;
}

static int carry_out(const struct options *o, const struct sb_plan *plan, bool here, struct err *e)
{
    struct launcher launcher = {0};
    struct sb_folder dated = sb_default_folder();
    int status = 0;
    if (o->key || o->password)
        puts("not applied: --private-key and --host-password; ssh's own configuration holds");
    if (o->get_info)
        puts("not applied: --get-info; run 'sb node info' on each host");
    sb_plan_print(stdout, plan, o->dry_run);
    fflush(stdout);
    if (o->dry_run)
        return 0;
    if (here || (launcher_open((enum launcher_kind)o->launcher, o->launch_with, o->program,
                               &launcher, e) == ST_OK &&
                 launcher_require(&launcher, e) == ST_OK)) {
        const char *forced = getenv("ASSAY_FORCE");
        status = sb_execute(&(struct sb_execution){plan, here ? NULL : &launcher,
                                                   text_or(o->output.folder, dated.text), o->config,
                                                   o->force || (forced && !strcmp(forced, "1"))},
                            e);
    }
    launcher_close(&launcher);
    return status;
}

/* An option's text is the argument itself, which `ps` shows to every user. */
static void wipe(const char *argument)
{
    if (argument)
        memset((char *)argument, '*', strlen(argument));
}

static int run(const struct tool_command *self, int argc, char **argv, struct err *e)
{
    struct options o = {0};
    bool one_process = self == &sb_exec;
    struct overrides overrides = take_overrides(&argc, argv, e);
    int status = 0;
    if (!err_failed(e) && sb_parse(self, &o, argc, argv, e)) {
        wipe(o.password);
        wipe(o.docker_password);
        struct hosts hosts = {0};
        struct sb_plan plan = {0};
        bool here = read_hosts(&o, &hosts, e);
        if (o.override)
            *APPEND(overrides.words, overrides.count) = (char *)o.override;
        json_object *written = err_failed(e) ? NULL : sb_config_read(o.config, e);
        json_object *config =
            written ? sb_config_make(written, overrides.words, overrides.count, e) : NULL;
        if (config)
            sb_print_unknown(stdout, written, config);
        if (config && sb_plan_make(config, &hosts, one_process,
                                   text_or(getenv("ASSAY_DEVICES"), NULL), &plan, e) == ST_OK) {
            unsetenv("ASSAY_DEVICES"); /* the host's benchmarks would take it for NUMA nodes */
            status = carry_out(&o, &plan, here, e);
        }
        sb_plan_free(&plan);
        json_object_put(config);
        json_object_put(written);
        hosts_free(&hosts);
    }
    free(overrides.words);
    return status;
}

const struct tool_command sb_run = {
    "run", NULL,
    (const struct opt_group[]){{config_options, 0},
                               {sb_folder_option, offsetof(struct options, output)},
                               {host_options, 0},
                               {0}},
    run};

const struct tool_command sb_exec = {
    "exec", NULL,
    (const struct opt_group[]){
        {config_options, 0}, {sb_folder_option, offsetof(struct options, output)}, {0}},
    run};

static const struct opt list_options[] = {
    {TEXT("name", name, "PATTERN"), .letter = 'n', .help = "Only names that begin like this"},
    {0},
};

static int list_benchmarks(const struct tool_command *self, int argc, char **argv, struct err *e)
{
    struct options o = {0};
    if (!sb_parse(self, &o, argc, argv, e))
        return 0;
    char *anchored = xformat("^(?:%s)", text_or(o.name, ""));
    json_object *text = json_object_new_string(anchored), *names = sb_plan_names();
    json_object *listed = json_object_new_array();
    struct pattern *pattern = pattern_compile(text, e);
    for (size_t i = 0; pattern && i < json_length(names); i++)
        if (pattern_search(pattern, sb_word(names, i)))
            json_object_array_add(listed, json_object_new_string(sb_word(names, i)));
    if (!json_length(listed))
        err_set(e, ST_INPUT, "no benchmark that Assay has matches '%s'", o.name);
    else
        puts(json_object_to_json_string_ext(listed, JSON_C_TO_STRING_PRETTY));
    pattern_free(pattern);
    json_object_put(listed);
    json_object_put(names);
    json_object_put(text);
    free(anchored);
    return 0;
}

const struct tool_command sb_benchmark_list = {
    "benchmark", "list", (const struct opt_group[]){{list_options, 0}, {0}}, list_benchmarks};
