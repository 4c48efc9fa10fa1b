/* TCP between the ranks r and r + N/2 of a launcher's job: the fabric of nodes without RDMA. */
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/net.h"
#include "base/stats.h"
#include "base/units.h"
#include "bench/bench.h"
#include "bench/tcp/traffic.h"
#include "device/link_rate.h"
#include "ranks/launch.h"
#include "ranks/ranks.h"

#define MOST_STREAMS 64
#define WINDOWS 3
#define MOST_PINGS 1000

struct options {
    double seconds, patience_s;
    int64_t streams;
    bool one_way;
};

static const struct opt options[] = {
    {BENCH_OPTION("seconds", OPT_SECONDS, seconds), .fallback = "0.3s", .min = 0.003, .max = 86400,
     .effect = OPT_MORE_IS_HARDER, .help = "Of each bandwidth figure, and at most of each latency"},
    {BENCH_OPTION("streams", OPT_INT, streams), .fallback = "4", .min = 1, .max = MOST_STREAMS,
     .effect = OPT_MORE_IS_HARDER, .help = "Connections, each with a thread at either end"},
    {BENCH_OPTION("one-way", OPT_FLAG, one_way), .effect = OPT_LESS_IS_HARDER,
     .help = "Only the lower rank sends, and not each in turn"},
    {BENCH_OPTION("patience", OPT_SECONDS, patience_s), .fallback = "30s", .min = 0.1, .max = 86400,
     .effect = OPT_NO_EFFECT,
     .help = "For start-up, for a connection, and for one that has stalled"},
    {0},
};

/* Where a rank listens, and what it must be told there. */
struct card {
    int port;
    struct token token;
    double gbps; /* of its interface; 0 if unknown */
};

struct pairing {
    struct job *job;
    const struct options *options;
    const struct rank_info *peer;
    struct card own, theirs;
    int listener;
    int sockets[MOST_STREAMS];
    size_t open;
};

static void make_blocking(int socket, double limit_s)
{
    struct timeval limit = {(time_t)limit_s, (suseconds_t)(limit_s * 1e6) % 1000000};
    fcntl(socket, F_SETFL, 0);
    setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
}

static void dial(struct pairing *p, struct err *e)
{
    struct err why = {0};
    int socket = net_connect(p->peer->address, p->theirs.port, p->options->patience_s, &why);
    if (socket < 0) {
        err_set(e, ST_DEVICE, "%s", why.text);
        return;
    }
    make_blocking(p->sockets[p->open++] = socket, p->options->patience_s);
    traffic_send(socket, &p->theirs.token, sizeof p->theirs.token, e);
}

/* Whoever does not know the token is dropped. */
static void pick_up(struct pairing *p, struct err *e)
{
    for (double end = clock_now_s() + p->options->patience_s; clock_now_s() < end;) {
        net_wait(p->listener, POLLIN, end - clock_now_s());
        int socket = net_accept(p->listener);
        if (socket < 0)
            continue;
        struct token token;
        make_blocking(socket, p->options->patience_s);
        if (traffic_receive(socket, &token, sizeof token, &(struct err){0}) == ST_OK &&
            !memcmp(&token, &p->own.token, sizeof token)) {
            p->sockets[p->open++] = socket;
            return;
        }
        close(socket);
    }
    err_set(e, ST_DEVICE, "no connection came from %s within %s", p->peer->host,
            format_seconds(p->options->patience_s).text);
}

/* `seconds` are those of one unit of work, which is worth `scale`. */
static void report(const struct pairing *p, struct metric metric, const double *seconds,
                   size_t count, double scale)
{
    struct stats stats = stats_summarise(seconds, count);
    bool rate = metric.better == BETTER_HIGHER;
    double ours = p->own.gbps, theirs = p->theirs.gbps;
    metric.nominal = !rate ? 0 : (ours > 0 && theirs > 0 ? MIN(ours, theirs) : ours + theirs) / 8;
    metric.peer = p->peer->host;
    metric.value = rate ? scale / stats.median : scale * stats.median;
    metric.stats = metric_stats(&stats, scale, metric.better);
    metric.params = json_object_new_object();
    json_set_integer(metric.params, rate ? "streams" : "bytes", rate ? p->options->streams : 8);
    job_metric(p->job, metric);
}

static void measure_bandwidth(const struct pairing *p, bool sends, struct err *e)
{
    double seconds_a_byte[WINDOWS];
    struct tcp_flow *flows = xcalloc(p->open, sizeof *flows);
    for (size_t window = 0; window < WINDOWS && !err_failed(e); window++) {
        for (size_t i = 0; i < p->open; i++)
            flows[i] = (struct tcp_flow){.socket = p->sockets[i],
                                         .seed = window + 1,
                                         .seconds = p->options->seconds / WINDOWS};
        traffic_run_flows(flows, p->open, sends);
        double began = flows->began_s, ended = flows->ended_s, bytes = 0;
        for (const struct tcp_flow *flow = flows; flow < flows + p->open; flow++) {
            began = MIN(began, flow->began_s);
            ended = MAX(ended, flow->ended_s);
            bytes += (double)flow->bytes;
            if (err_failed(&flow->e))
                err_set(e, flow->e.status, "%s", flow->e.text);
        }
        seconds_a_byte[window] = sends ? (ended - began) / bytes : 0;
    }
    free(flows);
    /* A receiver that found wrong data hangs up instead. */
    char verified = 1;
    if (!sends)
        traffic_send(p->sockets[0], &verified, 1, e);
    else if (traffic_receive(p->sockets[0], &verified, 1, e) == ST_OK)
        report(p, (struct metric){.name = "bandwidth", .unit = "GB/s", .better = BETTER_HIGHER},
               seconds_a_byte, WINDOWS, 1e-9);
}

static void measure_latency(const struct pairing *p, struct err *e)
{
    double trips[MOST_PINGS];
    size_t count = traffic_ping(p->sockets[0], p->options->seconds, trips, MOST_PINGS, e);
    if (!err_failed(e))
        report(p, (struct metric){.name = "latency", .unit = "us", .better = BETTER_LOWER}, trips,
               count, 1e6 / 2);
}

/* The sender connects, so that two turns show each end reachable from the other. */
static void take_turn(struct pairing *p, bool sends, struct err *e)
{
    while (p->open < (size_t)p->options->streams && !err_failed(e))
        (sends ? dial : pick_up)(p, e);
    if (sends && !err_failed(e))
        measure_latency(p, e);
    else if (!err_failed(e))
        traffic_echo(p->sockets[0], e);
    if (!err_failed(e))
        measure_bandwidth(p, sends, e);
    while (p->open)
        close(p->sockets[--p->open]);
}

static double duration_s(const void *values)
{
    const struct options *o = values;
    return 4 * o->seconds + 3 * o->patience_s;
}

static void report_interface(struct pairing *p, const char *address)
{
    struct link_rate_interface own = link_rate_of_interface(address);
    p->own.gbps = own.gbps;
    if (!(own.gbps > 0))
        return;
    json_object *params = json_object_new_object();
    json_set_text(params, "adapter", own.adapter);
    job_metric(p->job,
               (struct metric){
                   .name = "interface_rate", .value = own.gbps, .unit = "Gb/s", .params = params});
}

/* A pair's own failure goes to `path`, and does not stop the other pairs. */
static void work(struct pairing *p, struct ranks *ranks, struct err *path, struct err *e)
{
    const struct rank_info *self = ranks_self(ranks);
    if (self->size % 2)
        err_set(e, ST_INPUT, "it needs an even number of ranks, not %d", self->size);
    p->peer = ranks_peer(ranks, (self->rank + self->size / 2) % self->size);
    p->listener = net_listen(self->nodes == 1 ? NET_LOOPBACK : NULL, &p->own.port, e);
    launch_new_secret(&p->own.token, e);
    report_interface(p, self->address);
    struct card *cards = xcalloc((size_t)self->size, sizeof *cards);
    if (ranks_allgather(ranks, "swapping ports", 0, &p->own, sizeof p->own, cards, e) == ST_OK) {
        p->theirs = cards[p->peer->rank];
        for (int turn = 0; turn < (p->options->one_way ? 1 : 2); turn++)
            take_turn(p, (self->rank < p->peer->rank) == (turn == 0), path);
    }
    free(cards);
    if (p->listener >= 0)
        close(p->listener);
    ranks_barrier(ranks, "waiting for the other pairs", duration_s(p->options), e);
}

static enum status run(struct job *job, const void *values, struct err *e)
{
    struct pairing p = {.job = job, .options = values};
    struct err path = {0};
    struct ranks *ranks =
        ranks_join(&(struct ranks_options){.timeout_s = p.options->patience_s}, e);
    if (ranks)
        work(&p, ranks, &path, e);
    if (e->status == ST_SYSTEM && path.status == ST_DEVICE)
        err_clear(&path); /* a rank is gone, and took its connections with it */
    if (e->status == ST_TIMEOUT) {
        err_set(&path, ST_DEVICE, "%s", e->text);
        err_clear(e);
    }
    if (ranks && path.status == ST_WRONG_DATA)
        job_mismatch(job, NULL, &(struct err){0}, "with %s, %s", p.peer->host, path.text);
    else if (path.status == ST_DEVICE || (!err_failed(&path) && !err_failed(e)))
        job_metric(job, (struct metric){.name = "reachable",
                                        .peer = ranks ? p.peer->host : NULL,
                                        .value = !err_failed(&path),
                                        .unit = "",
                                        .better = BETTER_HIGHER,
                                        .note = err_failed(&path) ? path.text : NULL});
    ranks_leave(ranks, e);
    if (err_failed(&path))
        err_clear(e);
    return err_failed(&path) && path.status != ST_DEVICE ? err_set(e, path.status, "%s", path.text)
                                                         : e->status;
}

static enum status validate(const void *values, struct err *e)
{
    (void)values;
    if (!ranks_launcher())
        err_set(e, ST_INPUT,
                "it needs 'assay cluster', or a launcher that starts two ranks or more");
    return e->status;
}

const struct bench bench_tcp = {
    .name = "tcp",
    .summary = "TCP reachability, bandwidth and latency between pairs of a launcher's ranks",
    .options = options,
    .options_size = sizeof(struct options),
    .target = BENCH_ON_NODE,
    .no_devices = true,
    .no_retest = true,
    .validate = validate,
    .duration_s = duration_s,
    .run = run,
};
