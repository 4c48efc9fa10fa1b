#include "cluster/launcher.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/secrets.h"
#include "base/system.h"
#include "base/text.h"
#include "cluster/wire.h"

#define PORTS_OF_SRUN 5 /* by version, slurm.conf(5) gives 4 or 5 for a step on one host */
#define SCONTROL_S 10.0

#define NAMES_WITHOUT_PODS "auto", "slurm", "mpi", "pdsh", "ssh"
const char *const launcher_names[] = {NAMES_WITHOUT_PODS, "kubernetes", NULL};
const char *const launcher_names_without_pods[] = {NAMES_WITHOUT_PODS, NULL};
static const char *const usual_programs[] = {NULL, "srun", "mpirun", "pdsh", "ssh", "kubectl"};

static enum launcher_kind guess(const char *program)
{
    if (program)
        return strstr(basename(program), "srun")   ? LAUNCHER_SLURM
               : strstr(basename(program), "mpi")  ? LAUNCHER_MPI
               : !strcmp(basename(program), "ssh") ? LAUNCHER_SSH
                                                   : LAUNCHER_PDSH;
    if (getenv("SLURM_JOB_ID") || getenv("SLURM_JOB_NODELIST"))
        return LAUNCHER_SLURM;
    bool in_job = getenv("PBS_NODEFILE") || getenv("LSB_DJOB_HOSTFILE");
    return in_job || (!process_is_installed("pdsh") && process_is_installed("mpirun"))
               ? LAUNCHER_MPI
               : LAUNCHER_PDSH;
}

static bool site_says(const struct launcher *launcher, const char *text)
{
    for (size_t i = 1; i < launcher->word_count; i++)
        if (*launcher->words[i] == '-' && strstr(launcher->words[i], text))
            return true;
    return false;
}

/* Of "8" or "h100:8"; 0 if it is not set. */
static long count_in(const char *variable)
{
    const char *text = getenv(variable), *colon = text ? strrchr(text, ':') : NULL;
    long count = text ? strtol(colon ? colon + 1 : text, NULL, 10) : 0;
    return count > 0 && count < INT32_MAX ? count : 0;
}

/* A step inherits the job's request for GPUs, which only one by node fits. By task it would get one
 * task's share, by job it is refused, and with --exclusive alone it gets none. 0 leaves it be. */
static long gpus_to_ask_for(void)
{
    long nodes = count_in("SLURM_JOB_NUM_NODES"), tasks = count_in("SLURM_NTASKS_PER_NODE");
    if (!nodes || getenv("SLURM_GPUS_PER_NODE"))
        return 0;
    if (count_in("SLURM_GPUS_PER_TASK"))
        return count_in("SLURM_GPUS_PER_TASK") * (tasks ? tasks : count_in("SLURM_NTASKS") / nodes);
    return getenv("SLURM_GPUS") ? count_in("SLURM_GPUS") / nodes : count_in("SLURM_GPUS_ON_NODE");
}

/* srun reads these, which were meant for the job's own tasks. They would narrow an agent to a part
 * of its node, or send its records elsewhere. */
static void forget_task_shapes(void)
{
    static const char *const variables[] = {
        "SLURM_GPUS",          "SLURM_GPUS_PER_TASK", "SLURM_NTASKS_PER_GPU", "SLURM_CPUS_PER_GPU",
        "SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK",  "SLURM_TRES_PER_TASK",  "SLURM_TRES_BIND",
        "SLURM_GPU_BIND",      "SLURM_MEM_BIND",      "SLURM_EXACT",          "SLURM_HOSTFILE",
        "SLURM_DISTRIBUTION",  "SLURM_STDOUTMODE",    "SLURM_STDERRMODE",     "SRUN_OUTPUT",
        "SRUN_ERROR"};
    for (size_t i = 0; i < COUNT(variables); i++)
        unsetenv(variables[i]);
}

/* How many sruns fit in the site's SrunPortRange; 0 if it has none, or does not say. */
static size_t sruns_that_fit(void)
{
    struct child scontrol;
    unsigned long first = 0, last = 0;
    child_run(&scontrol, (const char *const[]){"scontrol", "show", "config", NULL}, SCONTROL_S,
              &(struct err){0});
    char *at = strstr(text_or(scontrol.output.text, ""), "\nSrunPortRange");
    if (at && (at = strchr(at, '='))) {
        first = strtoul(at + 1, &at, 10);
        last = *at == '-' ? strtoul(at + 1, NULL, 10) : 0;
    }
    child_free(&scontrol);
    return last > first ? MAX((last - first + 1) / PORTS_OF_SRUN, 1) : 0;
}

static void fit_to_nodes(struct launcher *launcher)
{
    if (launcher->kind == LAUNCHER_SLURM) {
        long gpus = gpus_to_ask_for();
        if (gpus && !site_says(launcher, "-gpus") && !site_says(launcher, "-gres"))
            *APPEND(launcher->words, launcher->word_count) = xformat("--gpus-per-node=%ld", gpus);
        forget_task_shapes();
        launcher->most = sruns_that_fit();
    }
    /* pdsh's own default is rsh. Its -R still comes before this. */
    if (launcher->kind == LAUNCHER_PDSH && !*text_or(getenv("PDSH_RCMD_TYPE"), "") &&
        access(system_path("/etc/pdsh/rcmd_default").text, F_OK) != 0)
        setenv("PDSH_RCMD_TYPE", "ssh", 1);
    /* MPICH starts nothing on a node that lacks the head's working folder. */
    if (launcher->kind == LAUNCHER_MPI && *launcher->program == '/' &&
        !site_says(launcher, "-wd")) {
        *APPEND(launcher->words, launcher->word_count) = xstrdup("-wdir");
        *APPEND(launcher->words, launcher->word_count) = xstrdup("/");
    }
}

/* True if it was moved. `typed` is what the user wrote before the value. */
static bool move_to_environment(struct launcher *launcher, const char *name, const char *typed,
                                const char *value)
{
    bool moved = secrets_may_hold(name, value) && setenv(name, value, 1) == 0;
    if (moved) {
        *APPEND(launcher->moved, launcher->moved_count) = xstrdup(name);
        secrets_wipe_argument(typed, value);
    }
    return moved;
}

/* Of NAME=VALUE it leaves NAME, if the value was moved. */
static bool move_assignment(struct launcher *launcher, char *text)
{
    char *equals = strchr(text, '=');
    if (!equals)
        return false;
    char *typed = xformat("%.*s", (int)(equals + 1 - text), text);
    *equals = '\0';
    bool moved = move_to_environment(launcher, text, typed, equals + 1);
    *equals = moved ? '\0' : '=';
    free(typed);
    return moved;
}

/* srun's ALL,A=1,B=2 */
static void move_list(struct launcher *launcher, char *list)
{
    char *copy = xstrdup(list), *rest = copy;
    for (char *item; (item = strsep(&rest, ","));) {
        move_assignment(launcher, item);
        list = stpcpy(stpcpy(list, item), rest ? "," : "");
    }
    free(copy);
}

static bool is_one_of(const char *word, const char *const *words)
{
    while (*words && strcmp(word, *words) != 0)
        words++;
    return *words;
}

#define IS_ONE_OF(word, ...) is_one_of(word, (const char *const[]){__VA_ARGS__, NULL})

/* Gives how many words from words[0] on have become needless. Open MPI's -x, srun's --export and a
 * container's --env also take a bare name; MPICH and env pass on what they find. */
static size_t move_secret(struct launcher *launcher, char **words, size_t count)
{
    char *word = words[0], *next = count > 1 ? words[1] : NULL;
    if (!strncmp(word, "--export=", strlen("--export="))) {
        move_list(launcher, strchr(word, '=') + 1);
    } else if (!strncmp(word, "--env=", strlen("--env="))) {
        move_assignment(launcher, strchr(word, '=') + 1);
    } else if (next && !strcmp(word, "--export")) {
        move_list(launcher, next);
    } else if (next && IS_ONE_OF(word, "-x", "--env", "-e")) {
        move_assignment(launcher, next);
    } else if (next && IS_ONE_OF(word, "-genv", "-env")) {
        if (strchr(next, '='))
            return move_assignment(launcher, next) ? 2 : 0;
        char *typed = xformat("%s ", next);
        bool moved = count > 2 && move_to_environment(launcher, next, typed, words[2]);
        free(typed);
        return moved ? 3 : 0;
    } else if (!strcmp(basename(launcher->words[0]), "env") && isupper((unsigned char)*word)) {
        return move_assignment(launcher, word);
    }
    return 0;
}

static void move_secrets(struct launcher *launcher)
{
    char **words = launcher->words;
    for (size_t i = 0; i < launcher->word_count;) {
        size_t needless = i ? move_secret(launcher, words + i, launcher->word_count - i) : 0;
        for (size_t j = 0; j < needless; j++)
            free(words[i + j]);
        launcher->word_count -= needless;
        memmove(words + i, words + i + needless, (launcher->word_count - i) * sizeof *words);
        if (needless)
            continue;
        text_append(&launcher->command, "%s%s", i ? " " : "", words[i]);
        i++;
    }
}

enum status launcher_open(enum launcher_kind kind, const char *command, const char *program,
                          struct launcher *out, struct err *e)
{
    *out = (struct launcher){.run = "RUN"};
    char *copy = xstrdup(command ? command : ""), *rest = copy;
    for (char *word; (word = strtok_r(rest, " \t", &rest));)
        *APPEND(out->words, out->word_count) = xstrdup(word);
    free(copy);
    move_secrets(out);
    out->kind = kind ? kind : guess(out->word_count ? out->words[0] : NULL);
    if (!out->word_count)
        *APPEND(out->words, out->word_count) = xstrdup(usual_programs[out->kind]);
    if (*out->words[0] == '-')
        return err_set(e, ST_INPUT, "--launch-with: expected the program first, as in '%s %s'",
                       usual_programs[out->kind], out->command);

    if (out->kind == LAUNCHER_KUBERNETES &&
        (site_says(out, "--token") || site_says(out, "--password")))
        return err_set(
            e, ST_INPUT,
            "--launch-with is stored, and `ps` shows it; put credentials in a kubeconfig");

    program = !program && out->kind == LAUNCHER_KUBERNETES ? "assay" : program;
    out->program = program ? xstrdup(program) : realpath("/proc/self/exe", NULL);
    if (!out->program)
        return err_set(e, ST_INPUT, "cannot tell where this program is; give --program");
    if (!*out->program || *out->program == '-' ||
        (out->kind >= LAUNCHER_PDSH && !wire_is_plain(out->program)))
        return err_set(e, ST_INPUT,
                       "'%s' would not reach a node as one plain word; give --program a path of "
                       "letters, digits and _.,:/@+-",
                       out->program);
    fit_to_nodes(out);
    return ST_OK;
}

void launcher_close(struct launcher *launcher)
{
    for (size_t i = 0; i < launcher->word_count; i++)
        free(launcher->words[i]);
    for (size_t i = 0; i < launcher->moved_count; i++)
        free(launcher->moved[i]);
    free(launcher->moved);
    free(launcher->command);
    free(launcher->words);
    free(launcher->program);
    *launcher = (struct launcher){0};
}

void launcher_add_option(struct launcher *launcher, const char *name, const char *value)
{
    if (value)
        *APPEND(launcher->words, launcher->word_count) = xformat("--%s=%s", name, value);
}

char *launcher_pod_name(const struct launcher *launcher, const char *host)
{
    return xformat("assay-%s-%s", launcher->run, host);
}

enum status launcher_require(const struct launcher *launcher, struct err *e)
{
    if (process_is_installed(launcher->words[0]))
        return ST_OK;
    return err_set(e, ST_INPUT, "%s is not installed; --launcher or --launch-with chooses another",
                   launcher->words[0]);
}

static void add_words(struct launcher_command *command, const char *const *words)
{
    for (; *words; words++)
        *APPEND(command->argv, command->count) = xstrdup(*words);
}

#define ADD(command, ...) add_words(command, (const char *const[]){__VA_ARGS__, NULL})

static void add_launcher(struct launcher_command *command, const struct launcher *launcher,
                         const struct hosts_entry *host)
{
    char *target =
        launcher->kind == LAUNCHER_KUBERNETES
            ? launcher_pod_name(launcher, host->name)
            : xformat("%s%s%s", text_or(host->user, ""), host->user ? "@" : "", hosts_target(host));
    for (size_t i = 0; i < launcher->word_count; i++)
        ADD(command, launcher->words[i]);
    if (launcher->kind == LAUNCHER_SLURM)
        ADD(command, "--nodes=1", "--ntasks=1", "--ntasks-per-node=1", "--cpu-bind=none",
            "--mpi=none", "--job-name=assay", getenv("SLURM_JOB_ID") ? "--overlap" : "--exclusive",
            "--nodelist", host->name);
    else if (launcher->kind == LAUNCHER_MPI)
        ADD(command, "--bind-to", "none", "-np", "1", "-host", target);
    else if (launcher->kind == LAUNCHER_SSH)
        ADD(command, "-T", "-oBatchMode=yes", target);
    else if (launcher->kind == LAUNCHER_KUBERNETES)
        ADD(command, "exec", "--stdin", "--container", LAUNCHER_CONTAINER, target, "--");
    else
        ADD(command, "-N", "-w", target);
    free(target);
}

static bool is_private(const char *key, const char *value)
{
    if (strncmp(key, ORDER_VARIABLE, strlen(ORDER_VARIABLE)) != 0)
        return !strcmp(key, "secret");
    return secrets_may_hold(key + strlen(ORDER_VARIABLE), value);
}

struct launcher_command launcher_command(const struct launcher *launcher,
                                         const struct hosts_entry *host, const struct order *order)
{
    struct launcher_command command = {.by_variable = launcher && launcher->kind == LAUNCHER_PDSH,
                                       .holds_input =
                                           launcher && launcher->kind == LAUNCHER_KUBERNETES};
    if (launcher)
        add_launcher(&command, launcher, host);
    ADD(&command, launcher ? launcher->program : "/proc/self/exe", "member");
    json_object *words = order_to_words(order);
    json_object_object_foreach (words, key, value) {
        char *word = wire_word(key, json_object_get_string(value));
        if (is_private(key, json_object_get_string(value)))
            text_join(&command.private_order, " ", "%s", word);
        else
            ADD(&command, word);
        free(word);
    }
    if (command.private_order)
        ADD(&command, "private=follows");
    if (command.holds_input)
        ADD(&command, "input=held");
    (void)APPEND(command.argv, command.count);
    json_object_put(words);
    return command;
}

void launcher_command_free(struct launcher_command *command)
{
    for (size_t i = 0; i < command->count; i++)
        free(command->argv[i]);
    free(command->argv);
    free(command->private_order);
}

static int input_holding(const char *line, struct err *e)
{
    int file = memfd_create("order", MFD_CLOEXEC);
    if (file < 0 || dprintf(file, "%s\n", line) < 0 || lseek(file, 0, SEEK_SET) != 0)
        err_set(e, ST_SYSTEM, "cannot keep an agent's order: %m");
    return file;
}

enum status launcher_start(const struct launcher_command *command, struct child *out, struct err *e)
{
    const char *site = getenv("PDSH_SSH_ARGS_APPEND");
    char *order = NULL, *sending = NULL;
    if (command->private_order && command->by_variable) {
        order = xformat(WIRE_PRIVATE_VARIABLE "=%s", command->private_order);
        sending = xformat("PDSH_SSH_ARGS_APPEND=-oSendEnv=" WIRE_PRIVATE_VARIABLE " %s",
                          site ? site : "");
    }
    /* Acceptance is often run by root, before a cluster has users. */
    const char *environment[] = {"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
                                 order, sending, NULL};
    int input = command->holds_input     ? CHILD_SOCKET
                : command->private_order ? input_holding(command->private_order, e)
                                         : 0;
    struct process_request request = {.argv = (const char *const *)command->argv,
                                      .environment = environment,
                                      .input = input,
                                      .output = command->holds_input ? CHILD_SOCKET : CHILD_OUTPUT,
                                      .errors = CHILD_ERRORS};
    if (child_start(out, request, e) == ST_OK && command->holds_input && command->private_order)
        dprintf(out->output.fd, "%s\n", command->private_order);
    if (input > 0)
        close(input);
    free(sending);
    free(order);
    return e->status;
}
