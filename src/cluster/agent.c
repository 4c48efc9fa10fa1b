#include "cluster/agent.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/net.h"
#include "base/system.h"
#include "base/text.h"
#include "base/units.h"
#include "cluster/wire.h"
#include "device/link_rate.h"
#include "device/nic.h"
#include "ranks/launch.h"

#define WORKING_VARIABLE "ASSAY_AGENT_AT_WORK"
#define BEAT_S 1.0
#define PRIVATE_BEATS 10

/* For the caller to free; NULL if none comes. A launcher may neither pass on nor close its input.
 */
static char *read_private_line(void)
{
    struct child_stream input = {.fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)};
    char *line = NULL;
    for (int beats = 0; !line && input.fd >= 0 && beats < PRIVATE_BEATS;) {
        if (child_read(&input, BEAT_S)) {
            line = wire_line(&input);
        } else if (input.fd >= 0) {
            wire_send(STDOUT_FILENO, wire_message("alive"));
            beats++;
        }
    }
    line = line ? xstrdup(line) : NULL;
    child_hang_up(&input);
    free(input.text);
    return line;
}

/* Adds the private part to the words of an order. False if there is none. */
static bool add_private(json_object *words)
{
    if (!json_get(words, "private"))
        return false;
    const char *variable = getenv(WIRE_PRIVATE_VARIABLE);
    char *line = variable ? xstrdup(variable) : read_private_line(), *rest = line;
    unsetenv(WIRE_PRIVATE_VARIABLE);
    bool came = false;
    for (char *word; (word = strsep(&rest, " "));) {
        json_object *one = wire_read_words(&word, 1);
        came |= one != NULL;
        json_merge(words, one);
        json_object_put(one);
    }
    free(line);
    return came;
}

/* `places` has the part of each rail at that rail's number, and then the other ports. */
static void describe_ports(json_object *message)
{
    struct nic *nics;
    size_t count = nic_list_adapters(&nics, &(struct err){0}), next = 0;
    int64_t rails = 0, active = 0, linked = 0;
    for (size_t i = 0; i < count; i++) {
        rails += nics[i].role == NIC_RAIL;
        next = MAX(next, (size_t)(nics[i].rail + 1));
    }
    for (size_t i = 0; i < count; i++) {
        const struct nic *nic = &nics[i];
        char part[32];
        snprintf(part, sizeof part, "nic%zu", i);
        if (nic->role != NIC_MANAGEMENT)
            json_object_array_put_idx(json_ensure_array(message, "places"),
                                      nic->rail < 0 ? next++ : (size_t)nic->rail,
                                      json_object_new_string(part));
        if (nic->role != NIC_MANAGEMENT)
            json_set_text(json_ensure_object(message, "guids"), part, nic->guid);
        active += nic_is_fabric(nic, rails) && nic->active && !nic->withheld;
        linked += nic_is_fabric(nic, rails) && nic->linked;
    }
    json_set_integer(message, "ports", active);
    json_set_number(message, "port_gbps", link_rate_of_ports().each);
    json_set_bool(message, "rails", rails || linked > active);
    free(nics);
}

static json_object *hello(bool private_came)
{
    json_object *message = wire_message("hello");
    json_set_bool(message, "private", private_came);
    json_set_text(message, "host", launch_own_host());
    json_set_text(message, "address", net_own_addresses().text);
    json_set_text(message, "boot", launch_boot_id().text);
    describe_ports(message);
    if (access(system_path("/proc/driver/nvidia").text, F_OK) == 0 ||
        access(system_path("/dev/nvidiactl").text, F_OK) == 0)
        json_set_bool(message, "nvidia", true);
    return message;
}

/* The first of the names that this node can resolve, else the last. Should rank 0 not answer there,
 * Assay's own ranks try the addresses that follow it. */
static void choose_master(const char *names)
{
    char *copy = xstrdup(names), *rest = copy;
    struct addrinfo *found = NULL;
    for (char *name; !found && (name = strtok_r(rest, ",", &rest));) {
        setenv("MASTER_ADDR", name, 1);
        if (getaddrinfo(name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) != 0)
            found = NULL;
    }
    if (found)
        freeaddrinfo(found);
    char *list = xstrdup(text_or(getenv("MASTER_ADDR"), ""));
    for (char *name; (name = strtok_r(rest, ",", &rest));)
        if (inet_pton(AF_INET, name, &(struct in_addr){0}) == 1 &&
            !same_text(name, getenv("MASTER_ADDR")))
            text_append(&list, ",%s", name);
    setenv("ASSAY_CONTROL_ADDR", list, 1);
    free(list);
    free(copy);
}

static void set_number(const char *variable, int64_t value)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, value);
    setenv(variable, text, 1);
}

static void set_environment(const struct order *order)
{
    if (order->size) {
        set_number("RANK", order->rank);
        set_number("WORLD_SIZE", order->size);
        set_number("MASTER_PORT", order->port);
    }
    if (order->job) {
        char *token = xformat("%s %s", order->job, order->secret ? order->secret : "");
        setenv("ASSAY_JOB_SECRET", token, 1);
        free(token);
    }
    unsetenv("ASSAY_CONTROL_ADDR");
    if (order->master)
        choose_master(order->master);
    unsetenv("LOCAL_WORLD_SIZE");
    unsetenv("ASSAY_CONTROL_PORT");
    setenv("ASSAY_LAUNCHER", order->master ? "MASTER_ADDR" : "none", 1);
    setenv(WORKING_VARIABLE, "1", 1);
}

/* srun hands on the head's limit, and a login node's is too small to register memory for RDMA. */
static void allow_locked_memory(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0)
        return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_MEMLOCK, &limit);
}

struct agent {
    struct child child; /* its messages are its `output`, and whatever it prints its `errors` */
    struct wire_reader reader;
    char *complaint;
    bool heard;     /* the head is still there */
    double stall_s; /* 0 if the child may be silent for ever */
    bool stalled;
};

/* For the report to quote. Our own messages say more than the chatter of a library. */
static void keep_complaint(struct agent *a, const char *line)
{
    if (!*line || (a->complaint && !strncmp(a->complaint, "assay", 5)))
        return;
    free(a->complaint);
    a->complaint = xformat("%.600s", line);
}

static void watch_child(struct agent *a)
{
    struct child *child = &a->child;
    for (double beat_at = 0; a->heard && !a->stalled && !child->process.ended;) {
        double polled_at = clock_now_s();
        child_poll(&child, 1, NULL, BEAT_S);
        json_object *message;
        for (const char *line; (line = wire_line(&child->output));)
            if (wire_take_piece(&a->reader, line, &message) && message)
                a->heard &= wire_send(STDOUT_FILENO, message);
        for (const char *line; (line = wire_line(&child->errors));)
            keep_complaint(a, line);
        if (clock_now_s() >= beat_at) {
            a->heard &= wire_send(STDOUT_FILENO, wire_message("alive"));
            beat_at = clock_now_s() + BEAT_S;
        }
        a->stalled =
            a->stall_s && !child->process.ended && polled_at > child->output.read_at + a->stall_s;
    }
}

static void run_child(struct agent *a, int argc, char **argv, json_object *bye)
{
    struct err e = {0};
    const char **words = xcalloc((size_t)argc + 2, sizeof *words);
    words[0] = "assay";
    /* The child has the variables already, and stores its arguments with the results. */
    for (int i = 0, count = 1; i < argc; i++)
        if (strncmp(argv[i], ORDER_VARIABLE, strlen(ORDER_VARIABLE)) != 0)
            words[count++] = argv[i];
    struct process_request request = {.program = "/proc/self/exe",
                                      .argv = words,
                                      .output = CHILD_ERRORS,
                                      .errors = CHILD_ERRORS,
                                      .channel = CHILD_OUTPUT};
    if (child_start(&a->child, request, &e) == ST_OK)
        watch_child(a);
    free(words);
    const struct process *process = &a->child.process;
    json_set_integer(bye, "status", process->ended && !err_failed(&e) ? process->exit_code : -1);
    json_set_bool(bye, "killed", process_end_of(process) == PROCESS_KILLED);
    json_set_bool(bye, "crashed", process_end_of(process) == PROCESS_CRASHED);
    if (a->stalled)
        json_set_format(bye, "ending", "hung for %s", format_seconds(a->stall_s).text);
    else
        json_set_text(bye, "ending",
                      err_failed(&e) ? "did not start" : process_ending(process).text);
    json_set_text(bye, "complaint", err_failed(&e) ? e.text : a->complaint);
    child_free(&a->child);
    free(a->reader.message);
    free(a->complaint);
}

static int speak_for(const struct order *order, bool private_came, int argc, char **argv)
{
    json_object_object_foreach (order->variables, name, value)
        setenv(name, json_object_get_string(value), 1);
    struct agent a = {.heard = wire_send(STDOUT_FILENO, hello(private_came)),
                      .stall_s = order->stall_s};
    json_object *bye = wire_message("bye");
    if (strcmp(order->task, ORDER_CALL) == 0) {
        json_set_integer(bye, "status", 0);
    } else {
        set_environment(order);
        allow_locked_memory();
        run_child(&a, argc, argv, bye);
    }
    a.heard &= wire_send(STDOUT_FILENO, bye);
    return !a.heard; /* the child dies with us */
}

/* When `kubectl exec` ends, its process lives on, and only its input is closed. The child dies with
 * us, and so frees the GPUs for the next launch. */
static void *end_with_input(void *unused)
{
    (void)unused;
    TEMP_FAILURE_RETRY(poll(&(struct pollfd){STDIN_FILENO, .events = POLLRDHUP}, 1, -1));
    _exit(1);
}

int agent_main(int argc, char **argv, agent_follower *take_part, struct err *e)
{
    bool is_child = getenv(WORKING_VARIABLE);
    json_object *words = wire_read_words(argv + 1, argc - 1);
    struct order order;
    int status = 0;
    if (!is_child)
        signal(SIGPIPE, SIG_IGN);
    bool private_came = !is_child && add_private(words);
    if (!is_child && json_get(words, "input") &&
        pthread_create(&(pthread_t){0}, NULL, end_with_input, NULL) != 0)
        err_set(e, ST_SYSTEM, "cannot start a thread");
    if (order_from_words(words, &order, e) == ST_OK)
        status = is_child ? agent_work(&order, take_part, e)
                          : speak_for(&order, private_came, argc, argv);
    order_free(&order);
    json_object_put(words);
    return status;
}
