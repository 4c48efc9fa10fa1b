#include "run/pool.h"

#include <math.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/child.h"
#include "base/clock.h"

#define TURN_S 0.2
#define LEAVE_S 3.0  /* for a retired worker to exit by itself */
#define STUCK_S 15.0 /* for a killed one to go; a driver may first scrub its memory */

struct pool_worker {
    struct child child;
    const struct part *device;
    const char *const *argv;
    struct pool_call *call; /* while busy */
    double called_at;
    json_object *offered, *checkpoint; /* at the barrier, and of the call; each may be NULL */
    bool at_barrier, holds_devices, has_libraries, gone;
};

struct pool {
    struct pool_hooks hooks;
    const char *lib_dir;
    struct pool_worker **workers;
    size_t worker_count;
    struct child_signals signals;
};

struct pool *pool_open(const struct pool_hooks *hooks, const char *lib_dir, struct err *e)
{
    struct child_signals signals;
    if (child_signals_open(&signals, e) != ST_OK)
        return NULL;
    struct pool *pool = xcalloc(1, sizeof(*pool));
    *pool = (struct pool){.hooks = *hooks, .lib_dir = lib_dir, .signals = signals};
    return pool;
}

void pool_close(struct pool *pool)
{
    if (!pool)
        return;
    for (size_t i = 0; i < pool->worker_count; i++) {
        struct pool_worker *worker = pool->workers[i];
        process_kill(&worker->child.process, worker->gone ? 0 : STUCK_S);
        child_free(&worker->child);
        json_object_put(worker->offered);
        json_object_put(worker->checkpoint);
        free(worker);
    }
    child_signals_close(&pool->signals);
    free(pool->workers);
    free(pool);
}

static enum status start_process(const struct pool *pool, const struct pool_call *call,
                                 struct child *out, struct err *e)
{
    const struct part *device = call->device;
    char *environment[5] = {xformat("ASSAY_SUPERVISOR_PID=%d", getpid())};
    size_t count = 1;
    if (!getenv("CUDA_MODULE_LOADING"))
        environment[count++] = xstrdup("CUDA_MODULE_LOADING=LAZY");
    if (pool->lib_dir)
        environment[count++] = xformat("ASSAY_LIB_DIR=%s", pool->lib_dir);
    /* The driver then leaves the other GPUs alone: it starts sooner, and a hung one cannot hang
     * this worker too. */
    if (device && device->uuid && device->backend && !strcmp(device->backend, "cuda"))
        environment[count++] = xformat("CUDA_VISIBLE_DEVICES=%s", device->uuid);

    struct process_request request = {
        .program = "/proc/self/exe",
        .argv = (const char *[]){"assay", "worker", device ? device->name : NULL, NULL},
        .environment = (const char *const *)environment,
        .output = STDERR_FILENO, /* libraries print there, and stdout is for the report */
        .errors = STDERR_FILENO,
        .channel = CHILD_SOCKET,
    };
    if (call->argv) {
        request.program = NULL;
        request.argv = call->argv;
        request.input = request.output = CHILD_SOCKET;
        request.channel = 0;
    }
    enum status status = child_start(out, request, e);
    while (count)
        free(environment[--count]);
    return status;
}

static struct pool_worker *start_worker(struct pool *pool, const struct pool_call *call,
                                        struct err *e)
{
    struct child child;
    if (start_process(pool, call, &child, e) != ST_OK) {
        child_free(&child);
        return NULL;
    }
    struct timeval patience = {.tv_sec = (time_t)STUCK_S};
    setsockopt(child.output.fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
    struct pool_worker *worker = xcalloc(1, sizeof(*worker));
    *worker = (struct pool_worker){.child = child, .device = call->device, .argv = call->argv};
    return *APPEND(pool->workers, pool->worker_count) = worker;
}

static bool is_idle(const struct pool_worker *worker)
{
    return !worker->gone && !worker->call && worker->child.stage == CHILD_AT_WORK;
}

static struct pool_worker *idle_worker(const struct pool *pool, const struct part *device,
                                       const char *const *argv)
{
    for (size_t i = 0; i < pool->worker_count; i++)
        if (is_idle(pool->workers[i]) && pool->workers[i]->device == device &&
            pool->workers[i]->argv == argv)
            return pool->workers[i];
    return NULL;
}

/* A worker that cannot be told has died or hung, and that is found out in the usual way. */
static void tell(struct pool_worker *worker, const char *line)
{
    send(worker->child.output.fd, line, strlen(line), MSG_NOSIGNAL);
}

void pool_call(struct pool *pool, struct pool_call *call, json_object *request)
{
    char *line = xformat("%s\n", json_line(request));
    json_object_put(request);
    call->state = CALL_RUNNING;
    struct pool_worker *worker = idle_worker(pool, call->device, call->argv);
    if (!worker)
        worker = start_worker(pool, call, &call->error);
    if (worker) {
        worker->call = call;
        worker->called_at = clock_now_s();
        child_allow(&worker->child, call->timeout_s);
        worker->holds_devices |= call->holds_devices;
        tell(worker, line);
    } else {
        call->state = CALL_BROKEN;
        if (pool->hooks.ended)
            pool->hooks.ended(pool->hooks.state, call);
    }
    free(line);
}

/* A worker exits when its channel closes. `signal` may be 0. */
static void stop_worker(struct pool_worker *worker, int signal)
{
    child_stop(&worker->child, signal, LEAVE_S, STUCK_S);
    child_hang_up(&worker->child.output);
}

static void replace(json_object **place, json_object *borrowed)
{
    json_object_put(*place);
    *place = json_object_get(borrowed);
}

static void end_call(struct pool *pool, struct pool_worker *worker, enum pool_call_state state)
{
    struct pool_call *call = worker->call;
    json_array_foreach (record, worker->checkpoint)
        if (pool->hooks.record)
            pool->hooks.record(pool->hooks.state, call, json_object_get(record));
    replace(&worker->checkpoint, NULL);
    worker->call = NULL;
    worker->at_barrier = false;
    if (state == CALL_REPLIED && worker->device)
        child_allow(&worker->child, INFINITY);
    else
        stop_worker(worker, state == CALL_REPLIED ? 0 : SIGKILL);
    call->state = state;
    call->process = worker->child.process;
    call->seconds = clock_now_s() - worker->called_at;
    if (pool->hooks.ended)
        pool->hooks.ended(pool->hooks.state, call);
}

static void take_line(struct pool *pool, struct pool_worker *worker, const char *line)
{
    struct pool_call *call = worker->call;
    if (!call || !*line || (worker->argv && *line != '{')) /* a container's banner */
        return;
    call->heard = true;
    json_object *message = json_tokener_parse(line);
    if (json_get(message, "record")) {
        if (call->each_record)
            child_allow(&worker->child, call->timeout_s);
        if (pool->hooks.record)
            pool->hooks.record(pool->hooks.state, call,
                               json_object_get(json_get(message, "record")));
    } else if (json_get(message, "progress")) {
        double share = json_get_number(message, "progress");
        if (share > call->share) {
            call->share = share;
            child_allow(&worker->child, MAX(worker->child.left_s, call->patience_s));
        }
        if (pool->hooks.progress)
            pool->hooks.progress(pool->hooks.state, call, share, json_get_text(message, "text"));
    } else if (json_get(message, "checkpoint")) {
        replace(&worker->checkpoint, json_get(message, "checkpoint"));
    } else if (json_get(message, "barrier")) {
        json_object *value = json_get(message, "barrier");
        replace(&worker->offered, json_object_is_type(value, json_type_object) ? value : NULL);
        if (worker->offered && call->patience_s)
            child_allow(&worker->child, call->patience_s);
        worker->at_barrier = true;
    } else if (json_get(message, "reply")) {
        call->reply = json_object_get(json_get(message, "reply"));
        worker->has_libraries |= json_get_bool(call->reply, "libraries");
        end_call(pool, worker, CALL_REPLIED);
    } else {
        err_set(&call->error, ST_SYSTEM, "its worker sent a message that cannot be read");
        end_call(pool, worker, CALL_BROKEN);
    }
    json_object_put(message);
}

static bool is_suspended(const struct pool_worker *worker)
{
    siginfo_t info = {0};
    waitid(P_PID, worker->child.process.pid, &info, WSTOPPED | WNOHANG | WNOWAIT);
    return info.si_pid;
}

static void look_after(struct pool *pool, struct pool_worker *worker)
{
    struct child *child = &worker->child;
    if (worker->gone)
        return;
    for (const char *line; (line = child_line(&child->output, false));)
        take_line(pool, worker, line);
    worker->gone = child_is_over(child) || pool->signals.impatient;
    if (worker->gone) {
        /* A scheduler signals all of a job's processes at once. */
        if (worker->call)
            end_call(pool, worker, child_signals_read(&pool->signals) ? CALL_CANCELLED : CALL_DIED);
        if (child->stage == CHILD_STUCK && pool->hooks.stuck)
            pool->hooks.stuck(pool->hooks.state, worker->device, worker->holds_devices,
                              child->process.pid);
        process_signal(&child->process, SIGKILL);
        child_free(child);
    } else if (worker->call && !worker->at_barrier && child->left_s <= 0) {
        end_call(pool, worker, CALL_HUNG);
    }
}

static void let_through(const struct pool *pool, struct pool_worker *worker)
{
    json_object *answer = json_object_new_object();
    for (size_t i = 0; worker->offered && i < pool->worker_count; i++) {
        const struct pool_worker *other = pool->workers[i];
        if (other != worker && other->at_barrier && other->offered)
            json_object_array_add(json_ensure_array(answer, "others"),
                                  json_object_get(other->offered));
    }
    char *line = xformat("%s\n", json_line(answer));
    tell(worker, line);
    free(line);
    json_object_put(answer);
}

static void open_barrier(struct pool *pool)
{
    bool all_there = true;
    for (size_t i = 0; i < pool->worker_count; i++) {
        const struct pool_worker *worker = pool->workers[i];
        all_there &= !worker->call || worker->call->background || worker->at_barrier;
    }
    for (size_t i = 0; i < pool->worker_count; i++) {
        struct pool_worker *worker = pool->workers[i];
        if (worker->at_barrier && (all_there || worker->call->background))
            let_through(pool, worker);
    }
    for (size_t i = 0; i < pool->worker_count; i++) {
        struct pool_worker *worker = pool->workers[i];
        worker->at_barrier = worker->at_barrier && !all_there && !worker->call->background;
    }
}

void pool_turn(struct pool *pool)
{
    struct child **children = NULL;
    size_t count = 0;
    for (size_t i = 0; i < pool->worker_count; i++) {
        struct pool_worker *worker = pool->workers[i];
        worker->child.paused = worker->call && (worker->at_barrier || is_suspended(worker));
        if (!worker->gone)
            *APPEND(children, count) = &worker->child;
    }
    child_poll(children, count, &pool->signals, TURN_S);
    free(children);
    for (size_t i = 0; i < pool->worker_count; i++)
        look_after(pool, pool->workers[i]);
    open_barrier(pool);
}

void pool_call_and_wait(struct pool *pool, struct pool_call *call, json_object *request)
{
    pool_call(pool, call, request);
    while (call->state == CALL_RUNNING) {
        pool_turn(pool);
        if (pool_signal(pool))
            pool_cancel(pool);
    }
}

void pool_finish(struct pool *pool)
{
    if (pool)
        pool_retire(pool, NULL);
    while (pool && pool_is_leaving(pool, true))
        pool_turn(pool);
    pool_close(pool);
}

int pool_signal(const struct pool *pool)
{
    return pool->signals.first;
}

void pool_cancel(struct pool *pool)
{
    for (size_t i = 0; i < pool->worker_count; i++)
        if (pool->workers[i]->call && !pool->workers[i]->call->background)
            end_call(pool, pool->workers[i], CALL_CANCELLED);
}

void pool_ask_to_stop(struct pool *pool, struct pool_call *call, double timeout_s)
{
    for (size_t i = 0; i < pool->worker_count; i++) {
        if (pool->workers[i]->call != call)
            continue;
        process_signal(&pool->workers[i]->child.process, SIGTERM);
        call->timeout_s = timeout_s;
        child_allow(&pool->workers[i]->child, timeout_s);
    }
}

void pool_retire(struct pool *pool, const struct part *device)
{
    for (size_t i = 0; i < pool->worker_count; i++)
        if (is_idle(pool->workers[i]) && (!device || pool->workers[i]->device == device))
            stop_worker(pool->workers[i], 0);
}

void pool_retire_after(struct pool *pool, const struct pool_call *call)
{
    struct pool_worker *worker = idle_worker(pool, call->device, call->argv);
    if (worker)
        stop_worker(worker, 0);
}

bool pool_has_libraries(const struct pool *pool, const struct part *device)
{
    const struct pool_worker *worker = idle_worker(pool, device, NULL);
    return worker && worker->has_libraries;
}

bool pool_is_leaving(const struct pool *pool, bool any)
{
    for (size_t i = 0; i < pool->worker_count; i++) {
        const struct pool_worker *worker = pool->workers[i];
        if (!worker->gone && worker->child.stage != CHILD_AT_WORK && (any || worker->holds_devices))
            return true;
    }
    return false;
}

bool pool_started(const struct pool *pool, pid_t pid)
{
    for (size_t i = 0; i < pool->worker_count; i++)
        if (pool->workers[i]->child.process.pid == pid)
            return true;
    return false;
}
