#include "cluster/pods.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <string.h>

#include "base/clock.h"
#include "base/units.h"
#include "cluster/kubectl.h"
#include "cluster/run.h"

#define RUN_LABEL "assay/run"
#define LEASE_IN_PATIENCES 10
#define RENEWALS_A_LEASE 5
#define FIRST_PAUSE_S 0.05
#define LONGEST_PAUSE_S 5.0
#define S_PER_POD 0.2 /* that making or deleting one may take */

/* Only a privileged container may open the RDMA devices and the kernel log. The host's network is
 * the one under test, and has the addresses for RoCE. */
static const char pod_text[] =
    "{'apiVersion': 'v1', 'kind': 'Pod', 'metadata': {'name': 'assay'}, 'spec': {"
    "  'restartPolicy': 'Never', 'terminationGracePeriodSeconds': 1, 'hostNetwork': true,"
    "  'automountServiceAccountToken': false, 'tolerations': [{'operator': 'Exists'}],"
    "  'volumes': [{'name': 'shm', 'emptyDir': {'medium': 'Memory'}}],"
    "  'containers': [{'name': '" LAUNCHER_CONTAINER "', 'command': ['sleep', '2000000000'],"
    "    'securityContext': {'privileged': true},"
    "    'volumeMounts': [{'name': 'shm', 'mountPath': '/dev/shm'}]}]}}";

static const char job_text[] =
    "{'apiVersion': 'batch/v1', 'kind': 'Job', 'spec': {'parallelism': 0, 'completions': 1,"
    "  'ttlSecondsAfterFinished': 0, 'template': {'spec': {'restartPolicy': 'Never',"
    "    'containers': [{'name': '" LAUNCHER_CONTAINER "'}]}}}}";

struct pods_host {
    struct placement placement;
    char *boot;
    bool has_pod;
    double stuck_at; /* since when its image has failed to come; or 0 */
};

struct pods {
    const struct launcher *launcher;
    json_object *pod, *nodes; /* the pattern of each pod, and the newest list */
    struct pods_host *hosts;
    size_t count;
    char *job, *selector;
    double lease_s, began_at;
    pthread_t renewer;
    bool has_job, renewing;
    atomic_bool over;
};

static json_object *container_of(json_object *pod_spec)
{
    json_array_foreach (container, json_get(pod_spec, "containers"))
        if (same_text(json_get_text(container, "name"), LAUNCHER_CONTAINER))
            return container;
    return NULL;
}

static enum status call(struct cluster_run *c, struct kubectl_call what, struct err *e)
{
    what.signals = &c->pool.signals;
    return kubectl_run(&c->launcher, what, e);
}

/* Each host's item of a list or NULL, in an array to free(). A pod is found by its node. */
static json_object **by_host(const struct cluster_run *c, json_object *list)
{
    json_object **items = xcalloc(c->count, sizeof *items);
    struct map hosts = {0};
    for (size_t host = 0; host < c->count; host++)
        map_set(&hosts, KEY(c->names[host]), host);
    json_array_foreach (item, json_get(list, "items")) {
        const char *name = text_or(json_get_text(json_get(item, "spec"), "nodeName"),
                                   json_get_text(json_get(item, "metadata"), "name"));
        size_t host = map_get(&hosts, KEY(name));
        if (host != MAP_NONE)
            items[host] = item;
    }
    map_free(&hosts);
    return items;
}

static void patch_pod(struct pods *pods, const char *path, struct err *e)
{
    json_object *patched = NULL;
    struct err why = {0};
    kubectl_run(pods->launcher,
                (struct kubectl_call){KUBECTL_WORDS("patch", "--local", "--patch-file", path),
                                      pods->pod, .answer = &patched},
                &why);
    json_object_put(pods->pod);
    pods->pod = patched;
    if (err_failed(&why) || !container_of(json_get(patched, "spec")))
        err_set(e, ST_INPUT, "--pod-patch: %s: %s", path,
                text_or(why.text, "it removes the container '" LAUNCHER_CONTAINER "'"));
}

enum status pods_open(struct cluster_run *c, struct err *e)
{
    const struct launch_options *launch = &c->plan.launch;
    struct pods *pods = c->pods = xcalloc(1, sizeof *pods);
    pods->launcher = &c->launcher;
    pods->hosts = xcalloc(pods->count = c->count, sizeof *pods->hosts);
    pods->lease_s = LEASE_IN_PATIENCES * c->pool.patience_s;
    pods->pod = json_tokener_parse(pod_text);
    json_set_text(container_of(json_get(pods->pod, "spec")), "image", launch->image);
    if (launch->pod_patch)
        patch_pod(pods, launch->pod_patch, e);
    kubectl_run(&c->launcher,
                (struct kubectl_call){KUBECTL_WORDS("get", "nodes"), .answer = &pods->nodes}, e);
    json_object **nodes = by_host(c, pods->nodes);
    for (size_t host = 0; host < c->count && !c->stored; host++)
        if (!nodes[host])
            err_set(e, ST_INPUT, "%s is not a node of this Kubernetes cluster", c->names[host]);
    free(nodes);
    return e->status;
}

static json_object *set_metadata(const struct cluster_run *c, json_object *object, const char *name)
{
    json_object *metadata = json_ensure_object(object, "metadata");
    json_set_text(metadata, "name", name);
    json_set_text(json_ensure_object(metadata, "labels"), "app.kubernetes.io/name", "assay");
    json_set_text(json_ensure_object(metadata, "labels"), RUN_LABEL, c->plan.id);
    return metadata;
}

/* Kubernetes counts it from the Job's start, by a clock that a sleeping laptop does not stop. */
static int64_t deadline_s(const struct pods *pods)
{
    return (int64_t)ceil(fmax(clock_unix_s() - pods->began_at, 0) + pods->lease_s);
}

static enum status renew_lease(struct pods *pods, struct err *e)
{
    char *patch = xformat("{\"spec\": {\"activeDeadlineSeconds\": %" PRId64 "}}", deadline_s(pods));
    kubectl_run(pods->launcher,
                (struct kubectl_call){KUBECTL_WORDS("patch", "job", pods->job, "--patch", patch),
                                      .abandoned = &pods->over},
                e);
    free(patch);
    return e->status;
}

/* A thread, as the head may judge for minutes, or wait for whoever reads its output. */
static void *keep_renewing(void *state)
{
    struct pods *pods = state;
    for (double renewed_at = clock_now_s(); !pods->over; clock_sleep_s(FIRST_PAUSE_S))
        if (clock_now_s() >= renewed_at + pods->lease_s / RENEWALS_A_LEASE) {
            renewed_at = clock_now_s();
            renew_lease(pods, &(struct err){0});
        }
    return NULL;
}

/* Gives the reference by which the pods belong to it, for the caller to own. */
static json_object *make_job(struct cluster_run *c, struct err *e)
{
    struct pods *pods = c->pods;
    json_object *job = json_tokener_parse(job_text), *spec = json_get(job, "spec"), *made = NULL;
    pods->began_at = clock_unix_s();
    set_metadata(c, job, pods->job);
    json_set_integer(spec, "activeDeadlineSeconds", deadline_s(pods));
    json_set_text(container_of(json_get(json_get(spec, "template"), "spec")), "image",
                  c->plan.launch.image);
    call(c, (struct kubectl_call){KUBECTL_WORDS("create"), job, .answer = &made}, e);
    json_object *owner = json_tokener_parse("{'apiVersion': 'batch/v1', 'kind': 'Job'}");
    json_set_text(owner, "name", pods->job);
    json_set_text(owner, "uid", json_get_text(json_get(made, "metadata"), "uid"));
    pods->has_job = made;
    /* A user who may not renew it learns so now. */
    if (renew_lease(pods, e) == ST_OK &&
        !(pods->renewing = pthread_create(&pods->renewer, NULL, keep_renewing, pods) == 0))
        err_set(e, ST_SYSTEM, "cannot start a thread");
    json_object_put(made);
    json_object_put(job);
    return owner;
}

static json_object *pod_for(const struct cluster_run *c, size_t host, json_object *node,
                            json_object *owner)
{
    json_object *pod = NULL;
    json_object_deep_copy(c->pods->pod, &pod, NULL);
    json_object *spec = json_get(pod, "spec");
    const char *name = c->names[host];
    char *pod_name = launcher_pod_name(&c->launcher, name);
    json_object_array_add(json_ensure_array(set_metadata(c, pod, pod_name), "ownerReferences"),
                          json_object_get(owner));
    json_set_text(spec, "nodeName", name);
    /* For a pod that a patch has taken off the host's network. */
    json_set_format(spec, "hostname", "%.*s", (int)MIN(strcspn(name, "."), 63), name);
    placement_ask_for_gpus(
        node, json_ensure_object(json_ensure_object(container_of(spec), "resources"), "limits"));
    free(pod_name);
    return pod;
}

/* The line of kubectl's that names the host's pod, or else its last. */
static void set_refused(struct cluster_run *c, size_t host, const char *complaints,
                        const struct err *last)
{
    char *name = launcher_pod_name(&c->launcher, c->names[host]), *quoted = xformat("\"%s\"", name);
    const char *at = strstr(text_or(complaints, ""), quoted);
    const char *why = at ? at + strlen(quoted) : last->text;
    placement_set(&c->pods->hosts[host].placement, PLACEMENT_REFUSED, "its pod%s%.*s",
                  at ? "" : " was not made: ", (int)strcspn(why, "\n"), why);
    c->pods->hosts[host].has_pod = false;
    free(quoted);
    free(name);
}

/* Gives the list, for the caller to own. */
static json_object *list_pods(struct cluster_run *c, struct err *e)
{
    json_object *list = NULL;
    call(c,
         (struct kubectl_call){KUBECTL_WORDS("get", "pods", "--selector", c->pods->selector),
                               .answer = &list},
         e);
    return list;
}

/* Ranks meet at the pod's address, since no name service need know a node's name. True if the pod
 * is still worth waiting for: a pull that failed gets some more tries. */
static bool take_pod(struct cluster_run *c, size_t host, json_object *pod)
{
    struct pods_host *own = &c->pods->hosts[host];
    struct hosts_entry *entry = &c->plan.hosts.items[host];
    const char *address = json_get_text(json_get(pod, "status"), "podIP");
    placement_of_pod(pod, &own->placement);
    if (address) {
        free(entry->address);
        entry->address = xstrdup(address);
    }
    if (own->placement.obstacle == PLACEMENT_NO_IMAGE && !own->stuck_at)
        own->stuck_at = clock_now_s();
    return own->placement.may_clear && (own->placement.obstacle != PLACEMENT_NO_IMAGE ||
                                        clock_now_s() < own->stuck_at + c->pool.patience_s);
}

static void pause_for(struct cluster_run *c, double seconds)
{
    for (double end = clock_now_s() + seconds;
         !launch_pool_interrupted(&c->pool) && clock_now_s() < end;) {
        child_poll(NULL, 0, &c->pool.signals, FIRST_PAUSE_S);
        display_refresh(&c->display);
    }
}

static void wait_for_pods(struct cluster_run *c, const char *complaints, const struct err *refusal,
                          struct err *e)
{
    double began_at = clock_now_s(), heard_at = began_at;
    for (bool waiting = true, first = true; waiting && !launch_pool_interrupted(&c->pool);) {
        struct err why = {0};
        json_object *list = list_pods(c, &why), **pods = by_host(c, list);
        heard_at = list ? clock_now_s() : heard_at;
        waiting = !list;
        for (size_t host = 0; list && host < c->count; host++)
            if (c->pods->hosts[host].has_pod && !pods[host] && first && err_failed(refusal))
                set_refused(c, host, complaints, refusal);
            else if (c->pods->hosts[host].has_pod)
                waiting |= take_pod(c, host, pods[host]);
        first &= !list;
        waiting &= clock_now_s() < began_at + c->pool.first_patience_s &&
                   clock_now_s() < heard_at + c->pool.patience_s;
        if (!waiting && !list)
            *e = why;
        free(pods);
        json_object_put(list);
        if (waiting)
            pause_for(c, MIN(FIRST_PAUSE_S + (clock_now_s() - began_at) / 4, LONGEST_PAUSE_S));
    }
}

static void make_pods(struct cluster_run *c, json_object *owner, struct err *e)
{
    json_object *list = json_tokener_parse("{'apiVersion': 'v1', 'kind': 'List', 'items': []}");
    json_object **nodes = by_host(c, c->pods->nodes);
    for (size_t host = 0; host < c->count; host++) {
        struct pods_host *own = &c->pods->hosts[host];
        placement_of_node(nodes[host], NULL, c->plan.common.run.expect_gpus, &own->placement);
        own->has_pod = !own->placement.obstacle;
        if (placement_boot_id(nodes[host]))
            own->boot = xstrdup(placement_boot_id(nodes[host]));
        if (own->has_pod)
            json_object_array_add(json_get(list, "items"), pod_for(c, host, nodes[host], owner));
    }
    char *complaints = NULL;
    struct err refusal = {0};
    if (json_length(json_get(list, "items"))) {
        call(c,
             (struct kubectl_call){KUBECTL_WORDS("create"), list, .complaints = &complaints,
                                   .more_s = S_PER_POD * (double)c->count},
             &refusal);
        wait_for_pods(c, complaints, &refusal, e);
    }
    free(complaints);
    free(nodes);
    json_object_put(list);
}

/* The pod of a node that has died would wait for its kubelet for ever. */
static void delete_all(struct cluster_run *c, struct err *e)
{
    const char *selector = c->pods->selector;
    char *timeout = xformat("--timeout=%.0fs", c->pool.patience_s + S_PER_POD * (double)c->count);
    struct kubectl_call deletion = {
        KUBECTL_WORDS("delete", "pods,jobs", "--selector", selector, timeout),
        .more_s = c->pool.patience_s + 2 * S_PER_POD * (double)c->count};
    if (call(c, deletion, &(struct err){0}) != ST_OK) {
        deletion.words = KUBECTL_WORDS("delete", "pods,jobs", "--selector", selector, timeout,
                                       "--force", "--grace-period=0");
        call(c, deletion, e);
    }
    free(timeout);
}

/* An obstacle that is not the hardware's and stops every node is better mended, and the run
 * resumed.
 */
static void sum_up(struct cluster_run *c, struct err *e)
{
    size_t running = 0;
    bool short_of_gpus = false;
    for (size_t host = 0; host < c->count; host++) {
        running += !pods_obstacle(c, host);
        short_of_gpus |= c->pods->hosts[host].placement.obstacle == PLACEMENT_SHORT_OF_GPUS;
    }
    if (!running && !short_of_gpus)
        err_set(e, ST_SYSTEM, "for %s, %s", c->names[0], pods_obstacle(c, 0)->message);
    char *summary = xformat("%zu of %zu run", running, c->count);
    display_end(&c->display, err_failed(e) || c->pool.signal ? "stopped" : summary);
    free(summary);
    if (err_failed(e) && !c->pool.signal) {
        err_set(&c->silence, ST_SYSTEM, "no pod could be started: %s", e->text);
        cluster_note(c, xformat("No pod could be started: %s.", e->text));
    }
}

void pods_start(struct cluster_run *c)
{
    struct pods *pods = c->pods;
    struct err e = {0};
    c->launcher.run = c->plan.id;
    pods->job = xformat("assay-%s", c->plan.id);
    pods->selector = xformat(RUN_LABEL "=%s", c->plan.id);
    display_begin(&c->display, "Pods");
    /* Those of a head that was killed may still hold the GPUs. */
    if (c->stored)
        delete_all(c, &e);
    json_object *owner = make_job(c, &e);
    if (!err_failed(&e) && !launch_pool_interrupted(&c->pool))
        make_pods(c, owner, &e);
    json_object_put(owner);
    sum_up(c, &e);
}

void pods_look(struct cluster_run *c)
{
    if (!c->pods || cluster_stopped(c))
        return;
    struct err e = {0};
    json_object *node_list = NULL, *pod_list = list_pods(c, &e);
    call(c, (struct kubectl_call){KUBECTL_WORDS("get", "nodes"), .answer = &node_list}, &e);
    json_object **nodes = by_host(c, node_list), **pods = by_host(c, pod_list);
    for (size_t host = 0; host < c->count; host++) {
        struct pods_host *own = &c->pods->hosts[host];
        if (!own->has_pod)
            continue;
        if (err_failed(&e))
            placement_set(&own->placement, PLACEMENT_UNKNOWN,
                          "it does not answer, and Kubernetes does not say why: %s", e.text);
        else
            placement_of_node(nodes[host], own->boot, 0, &own->placement);
        if (!own->placement.obstacle)
            placement_of_pod(pods[host], &own->placement);
    }
    free(nodes);
    free(pods);
    json_object_put(node_list);
    json_object_put(pod_list);
}

const struct placement *pods_obstacle(const struct cluster_run *c, size_t host)
{
    return c->pods && c->pods->hosts[host].placement.obstacle ? &c->pods->hosts[host].placement
                                                              : NULL;
}

void pods_remove(struct cluster_run *c)
{
    struct pods *pods = c->pods;
    struct err e = {0};
    if (!pods || !pods->has_job)
        return;
    pods->over = true;
    if (pods->renewing)
        pthread_join(pods->renewer, NULL);
    display_begin(&c->display, "Removing the pods");
    delete_all(c, &e);
    display_end(&c->display, err_failed(&e) ? "failed" : "done");
    if (err_failed(&e))
        cluster_note(c, xformat("The pods were left for Kubernetes to remove within %s: %s.",
                                format_seconds(pods->lease_s).text, e.text));
}

void pods_free(struct pods *pods)
{
    if (!pods)
        return;
    for (size_t host = 0; host < pods->count; host++) {
        placement_clear(&pods->hosts[host].placement);
        free(pods->hosts[host].boot);
    }
    json_object_put(pods->pod);
    json_object_put(pods->nodes);
    free(pods->hosts);
    free(pods->job);
    free(pods->selector);
    free(pods);
}
