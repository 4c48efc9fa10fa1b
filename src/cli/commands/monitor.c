#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/system.h"
#include "base/units.h"
#include "cli/cli.h"
#include "cli/inventory.h"
#include "device/host_load.h"
#include "measure/probe.h"
#include "report/text.h"

enum { FORMAT_TABLE, FORMAT_JSONL };
static const char *const formats[] = {"table", "jsonl", NULL};

struct options {
    double interval_s, seconds, timeout_s;
    int64_t count;
    int format;
    const char *devices;
};

static const struct opt option_table[] = {
    {.name = "interval",
     .type = OPT_SECONDS,
     .offset = offsetof(struct options, interval_s),
     .fallback = "1s",
     .min = 0.01,
     .help = "The time between readings"},
    {.name = "count",
     .type = OPT_INT,
     .offset = offsetof(struct options, count),
     .min = 1,
     .help = "Stop after this many readings"},
    {.name = "seconds",
     .type = OPT_SECONDS,
     .offset = offsetof(struct options, seconds),
     .min = 0.01,
     .help = "Stop after this long"},
    {.name = "format",
     .type = OPT_CHOICE,
     .offset = offsetof(struct options, format),
     .fallback = "table",
     .choices = formats,
     .help = "A table, redrawn on a terminal, or one JSON record a line"},
    {.name = "devices",
     .type = OPT_TEXT,
     .offset = offsetof(struct options, devices),
     .value_name = "LIST",
     .help = "Show only these GPUs, such as 0,2,4-7"},
    {.name = "timeout",
     .type = OPT_SECONDS,
     .offset = offsetof(struct options, timeout_s),
     .fallback = "10s",
     .min = 0.001,
     .help = "Call a GPU hung when its driver has not answered for this long"},
    {0},
};

struct monitored {
    struct part part;
    struct probe *probe;
    bool heard; /* it has answered, or been given up on, at least once */
    int last_xid;
};

struct monitor {
    const struct options *options;
    char node[256], run[32];
    struct monitored *gpus;
    size_t count;
    struct host_load load;
    bool redraw;
    int status;
};

static void put_record(const struct monitor *monitor, json_object *record)
{
    json_set_text(record, "node", monitor->node);
    json_set_text(record, "run", monitor->run);
    text_write_json(stdout, json_line(record));
}

/* `scale` times a member, or a dash. */
static void print_figure(json_object *sample, const char *key, int width, int decimals,
                         double scale)
{
    double value = json_get_number(sample, key) * scale;
    if (isnan(value))
        printf(" %*s", width, "-");
    else
        printf(" %*.*f", width, decimals, value);
}

static void print_gpu(const struct monitored *gpu, json_object *sample)
{
    printf("%-6s", gpu->part.name);
    if (json_get(sample, "problem")) {
        text_print_line(stdout, " %s", json_get_text(sample, "problem"));
        return;
    }
    print_figure(sample, "utilization_percent", 5, 0, 1);
    print_figure(sample, "memory_used_bytes", 6, 1, 1.0 / GIB);
    print_figure(sample, "clock_mhz", 5, 0, 1);
    print_figure(sample, "power_w", 5, 0, 1);
    print_figure(sample, "temperature_c", 6, 0, 1);
    print_figure(sample, "memory_temperature_c", 5, 0, 1);
    print_figure(sample, "ecc_corrected", 9, 0, 1);
    print_figure(sample, "ecc_uncorrected", 6, 0, 1);
    print_figure(sample, "pcie_replays", 7, 0, 1);
    json_array_foreach (reason, json_get(sample, "throttle"))
        printf(" %s", json_object_get_string(reason));
    if (gpu->last_xid)
        printf(" Xid %d", gpu->last_xid);
    putchar('\n');
}

static void print_host(json_object *sample)
{
    printf("%-6s", "host");
    print_figure(sample, "cpu_percent", 5, 0, 1);
    print_figure(sample, "memory_used_bytes", 6, 1, 1.0 / GIB);
    printf("  MB/s in");
    print_figure(sample, "network_received_bps", 1, 1, 1e-6);
    printf(", out");
    print_figure(sample, "network_sent_bps", 1, 1, 1e-6);
    if (json_get(sample, "rdma_sent_bps")) {
        printf("; RDMA in");
        print_figure(sample, "rdma_received_bps", 1, 1, 1e-6);
        printf(", out");
        print_figure(sample, "rdma_sent_bps", 1, 1, 1e-6);
    }
    putchar('\n');
}

static json_object *new_sample(const char *part)
{
    json_object *sample = record_new("sample");
    json_set_text(sample, "part", part);
    json_set_number(sample, "time", round(clock_unix_s() * 1e3) / 1e3);
    return sample;
}

static void set_rate(json_object *sample, const char *key, double rise, double span)
{
    if (span > 0 && rise >= 0)
        json_set_number(sample, key, round(rise / span * 10) / 10);
}

static json_object *sample_host(struct monitor *monitor)
{
    struct host_load was = monitor->load, now = host_load_read();
    double seconds = now.at_s - was.at_s;
    json_object *sample = new_sample("host");
    set_rate(sample, "cpu_percent", 100 * (now.busy_ticks - was.busy_ticks),
             now.all_ticks - was.all_ticks);
    json_set_number(sample, "memory_used_bytes", now.memory_used_bytes);
    set_rate(sample, "network_received_bps", now.received_bytes - was.received_bytes, seconds);
    set_rate(sample, "network_sent_bps", now.sent_bytes - was.sent_bytes, seconds);
    set_rate(sample, "rdma_received_bps", now.rdma_received_bytes - was.rdma_received_bytes,
             seconds);
    set_rate(sample, "rdma_sent_bps", now.rdma_sent_bytes - was.rdma_sent_bytes, seconds);
    monitor->load = now;
    return sample;
}

static void note_xid(const struct monitor *monitor, struct monitored *gpu, int code)
{
    gpu->last_xid = code;
    if (monitor->options->format != FORMAT_JSONL)
        return;
    char message[48];
    snprintf(message, sizeof(message), "Xid %d on %.15s", code, gpu->part.pci);
    json_object *detail = json_object_new_object();
    json_set_integer(detail, "code", code);
    json_set_text(detail, "pci", gpu->part.pci);
    json_set_text(detail, "source", "nvml");
    json_set_bool(detail, "during", true);
    json_object *event = record_from_event(&(struct event){
        .kind = "xid", .part = gpu->part.name, .message = message, .detail = detail});
    put_record(monitor, event);
    json_object_put(event);
}

static json_object *problem_sample(struct monitor *monitor, const struct monitored *gpu,
                                   const char *problem, int status)
{
    json_object *sample = new_sample(gpu->part.name);
    json_set_text(sample, "problem", problem);
    if (monitor->status != EXIT_FAIL && status != EXIT_PASS)
        monitor->status = status;
    return sample;
}

/* The first answer is waited for until the timeout, since the driver may have to wake the GPU. */
static json_object *sample_gpu(struct monitor *monitor, struct monitored *gpu, double asked_s)
{
    const struct options *options = monitor->options;
    const char *missing = gpu->part.state.missing;
    if (missing)
        return problem_sample(monitor, gpu, missing, EXIT_FAIL);
    struct snapshot snapshot;
    double patience_s = gpu->heard ? fmin(1, options->timeout_s) : options->timeout_s;
    gpu->heard = true;
    if (!probe_collect(gpu->probe, asked_s + patience_s, &snapshot)) {
        double waiting_s = probe_waiting_s(gpu->probe);
        char problem[96];
        snprintf(problem, sizeof(problem), "no answer from the driver for %s",
                 format_seconds(waiting_s).text);
        return problem_sample(monitor, gpu, problem,
                              waiting_s >= options->timeout_s ? EXIT_FAIL : EXIT_PASS);
    }
    for (int i = 0; i < snapshot.xid_count; i++)
        note_xid(monitor, gpu, snapshot.xids[i]);
    if (err_failed(&snapshot.failure))
        return problem_sample(monitor, gpu, snapshot.failure.text,
                              snapshot.failure.status == ST_DEVICE ? EXIT_FAIL : EXIT_INCOMPLETE);
    json_object *sample = snapshot_to_sample(&snapshot, gpu->part.name);
    json_set_number(sample, "utilization_percent", snapshot.utilization_percent);
    json_set_number(sample, "memory_used_bytes", snapshot.memory_used_bytes);
    return sample;
}

static void show_reading(struct monitor *monitor)
{
    json_object **samples = xcalloc(monitor->count + 1, sizeof(*samples));
    for (size_t i = 0; i < monitor->count; i++)
        probe_ask(monitor->gpus[i].probe, PROBE_COUNTERS);
    double asked_s = clock_now_s();
    for (size_t i = 0; i < monitor->count; i++)
        samples[i] = sample_gpu(monitor, &monitor->gpus[i], asked_s);
    samples[monitor->count] = sample_host(monitor);

    bool table = monitor->options->format == FORMAT_TABLE;
    if (table)
        printf("%s%s\n%-6s %5s %6s %5s %5s %6s %5s %9s %6s %7s %s\n",
               monitor->redraw ? "\033[H\033[J" : "", clock_timestamp(clock_unix_s()).text, "",
               "Use %", "GiB", "MHz", "W", "Core C", "Mem C", "ECC fixed", "failed", "Replays",
               "Throttling");
    for (size_t i = 0; i <= monitor->count; i++) {
        if (!table)
            put_record(monitor, samples[i]);
        else if (i < monitor->count)
            print_gpu(&monitor->gpus[i], samples[i]);
        else
            print_host(samples[i]);
        json_object_put(samples[i]);
    }
    free(samples);
}

static void keep_showing(struct monitor *monitor)
{
    const struct options *options = monitor->options;
    monitor->load = host_load_read();
    /* The host's rates need a moment to form. */
    double first_s = clock_now_s() + fmin(options->interval_s, 0.1), next_s = first_s;
    for (int64_t shown = 0; !options->count || shown < options->count; shown++) {
        if (options->seconds > 0 && next_s - first_s > options->seconds)
            return;
        clock_sleep_s(fmax(next_s - clock_now_s(), 0));
        show_reading(monitor);
        if (fflush(stdout) != 0)
            return;
        next_s = fmax(next_s + options->interval_s, clock_now_s());
    }
}

static enum status choose_gpus(struct monitor *monitor, json_object *parts, struct err *e)
{
    const char *devices = monitor->options->devices;
    uint64_t wanted = 0;
    if (devices && parse_index_set(devices, &wanted, e) != ST_OK)
        return err_prefix(e, "--devices");
    for (size_t i = 0, number = 0; i < json_length(parts) && !err_failed(e); i++) {
        struct part part;
        if (record_to_part(json_at(parts, i), &part, e) != ST_OK || strcmp(part.kind, "gpu") != 0)
            continue;
        uint64_t bit = number < 64 ? (uint64_t)1 << number : 0;
        number++;
        if (devices ? !(wanted & bit) : part.state.hidden != NULL)
            continue;
        wanted &= ~bit;
        *APPEND(monitor->gpus, monitor->count) =
            (struct monitored){.part = part, .probe = probe_start(&part, e)};
    }
    if (wanted)
        err_set(e, ST_INPUT, "--devices: this node has no gpu%d", __builtin_ctzll(wanted));
    return e->status;
}

static int monitor_run(void *values, struct operands operands)
{
    struct options options = *(struct options *)values;
    struct err e = {0};
    if (operands.count)
        err_set(&e, ST_INPUT, "monitor: expected an option, not '%s'", operands.words[0]);
    json_object *inventory =
        operands.count ? NULL : inventory_from_child(true, options.timeout_s, &e);

    const char *terminal = getenv("TERM");
    struct monitor monitor = {
        .options = &options,
        .redraw = isatty(STDOUT_FILENO) && options.count != 1 &&
                  strcmp(text_or(terminal, "dumb"), "dumb") != 0,
    };
    snprintf(monitor.node, sizeof(monitor.node), "%s", system_node_name().text);
    snprintf(monitor.run, sizeof(monitor.run), "monitor-%.0f", clock_unix_s());
    if (inventory && choose_gpus(&monitor, json_get(inventory, "parts"), &e) == ST_OK)
        keep_showing(&monitor);
    for (size_t i = 0; i < monitor.count; i++)
        probe_stop(monitor.gpus[i].probe);
    free(monitor.gpus);
    json_object_put(inventory);
    return err_failed(&e) ? cli_fail(&e) : monitor.status;
}

const struct command command_monitor = {
    .name = "monitor",
    .usage = "[options]",
    .summary = "Show live telemetry of the GPUs and the host",
    .order = 22,
    .options = (const struct opt_group[]){{option_table, 0}, {0}},
    .values_size = sizeof(struct options),
    .run = monitor_run,
};
