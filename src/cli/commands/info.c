#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/system.h"
#include "base/units.h"
#include "cli/cli.h"
#include "cli/inventory.h"
#include "judge/expect.h"
#include "report/text.h"

enum { FORMAT_TABLE, FORMAT_JSON, FORMAT_LIMITS };
static const char *const formats[] = {"table", "json", "limits", NULL};

struct options {
    int format;
    double timeout_s;
};

static const struct opt option_table[] = {
    {.name = "format",
     .type = OPT_CHOICE,
     .offset = offsetof(struct options, format),
     .fallback = "table",
     .choices = formats,
     .help = "The form of what is printed; limits is a file that expects a node like this one"},
    {.name = "timeout",
     .type = OPT_SECONDS,
     .offset = offsetof(struct options, timeout_s),
     .fallback = "60s",
     .min = 0.001,
     .help = "Give up on a driver that has not answered after this long"},
    {0},
};

/* Prints the words, if there are any, and frees them. */
static void print_row(const char *label, char **words)
{
    if (*words)
        text_print_line(stdout, "%-8s %s", label, *words);
    free(*words);
    *words = NULL;
}

/* `format` has one %s, for the member's text or number. */
static void add_member(char **words, const char *format, json_object *object, const char *key)
{
    if (json_get(object, key))
        text_join(words, ", ", format, json_object_get_string(json_get(object, key)));
}

static void add_memory(char **words, json_object *object)
{
    double bytes = json_get_number(object, "memory_bytes");
    if (bytes > 0)
        text_join(words, ", ", "%.1f GiB", bytes / GIB);
}

static void print_host(json_object *inventory, json_object *part)
{
    json_object *host = json_get(inventory, "host");
    char *row = NULL;
    add_member(&row, "%s", inventory, "node");
    add_member(&row, "%s", part, "model");
    add_member(&row, "%s", host, "os");
    add_member(&row, "kernel %s", host, "kernel");
    if (json_get_bool(host, "virtual"))
        text_join(&row, ", ", "virtual machine");
    print_row("host", &row);
    add_member(&row, "%s", host, "cpu");
    add_member(&row, "%s threads", host, "cores");
    add_memory(&row, host);
    print_row("", &row);
    json_object_object_foreach (json_ensure_object(inventory, "versions"), name, version)
        text_join(&row, ", ", "%s %s", name, json_object_get_string(version));
    print_row("", &row);
}

static void print_numa(json_object *part)
{
    char *row = NULL;
    add_member(&row, "%s threads", part, "units");
    add_member(&row, "%s", part, "arch");
    add_memory(&row, part);
    print_row(json_get_text(part, "part"), &row);
}

static void print_path(json_object *gpu)
{
    json_object *hops = json_get(gpu, "pcie_path");
    char *row = NULL;
    json_array_foreach (hop, hops) {
        if (!json_get(hop, "width") || !json_get(hop, "generation"))
            continue;
        text_join(&row, ", then ", "%sGen%.0f x%.0f", row ? "" : "PCIe now ",
                  json_get_number(hop, "generation"), json_get_number(hop, "width"));
        if (json_get(hop, "port"))
            text_join(&row, " ", "to %s", json_get_text(hop, "port"));
    }
    print_row("", &row);
}

/* Links that are up: all, or those that lead to `peer`, or to a switch if that is "". */
static int count_links(json_object *gpu, const char *peer)
{
    json_object *links = json_get(gpu, "links");
    int count = 0;
    json_array_foreach (link, links) {
        const char *end =
            json_get_bool(link, "to_switch") ? "" : text_or(json_get_text(link, "peer"), "?");
        count += json_get_bool(link, "up") && (!peer || strcmp(end, peer) == 0);
    }
    return count;
}

static bool has_xgmi(json_object *gpu)
{
    return same_text(json_get_text(gpu, "link_kind"), "xgmi");
}

static void print_states(json_object *part)
{
    static const char *const states[] = {"missing", "unusable", "hidden", "busy"};
    char *row = NULL;
    for (size_t i = 0; i < COUNT(states); i++) {
        if (json_get(part, states[i]))
            text_join(&row, "", "%s: %s", states[i], json_get_text(part, states[i]));
        print_row("", &row);
    }
}

static void print_gpu(json_object *gpu)
{
    char *row = NULL;
    add_member(&row, "%s", gpu, json_get(gpu, "model") ? "model" : "pci_id");
    add_member(&row, "%s", gpu, "pci");
    add_member(&row, "%s", gpu, "arch");
    bool amd = same_text(json_get_text(gpu, "backend"), "hip");
    add_member(&row, amd ? "%s CUs" : "%s SMs", gpu, "units");
    add_member(&row, "%s", gpu, "partition");
    add_memory(&row, gpu);
    add_member(&row, "NUMA node %s", gpu, "numa");
    add_member(&row, "nearest %s", gpu, "nic");
    putchar('\n');
    print_row(json_get_text(gpu, "part"), &row);
    add_member(&row, "%s", gpu, "uuid");
    add_member(&row, "serial %s", gpu, "serial");
    print_row("", &row);
    add_member(&row, "VBIOS %s", gpu, "firmware");
    add_member(&row, "board %s", gpu, "board");
    add_member(&row, "slot %s", gpu, "slot");
    print_row("", &row);
    print_path(gpu);
    if (json_get(gpu, "links"))
        text_join(&row, "", "%d of %zu %s up", count_links(gpu, NULL),
                  json_length(json_get(gpu, "links")), has_xgmi(gpu) ? "xGMI links" : "NVLinks");
    print_row("", &row);
    print_states(gpu);
}

static void print_role(json_object *nic)
{
    char *row = NULL;
    if (json_get(nic, "rail"))
        add_member(&row, "rail %s", nic, "rail");
    else
        add_member(&row, "%s port", nic, "role");
    add_member(&row, "for %s", nic, "gpu");
    if (json_get(nic, "role_reason"))
        text_append(&row, ": %s", json_get_text(nic, "role_reason"));
    print_row("", &row);
}

static void print_bond(json_object *bond)
{
    char *row = NULL;
    add_member(&row, "bond %s", bond, "name");
    add_member(&row, "%s", bond, "mode");
    json_array_foreach (member, json_get(bond, "members")) {
        text_join(&row, ", ", "%s %s", json_get_text(member, "name"),
                  json_get_bool(member, "up") ? "up" : "down");
        if (json_get(member, "rate_gbps"))
            text_append(&row, " at %g Gb/s", json_get_number(member, "rate_gbps"));
    }
    print_row("", &row);
}

static void print_nic(json_object *nic)
{
    char *row = NULL;
    if (!json_get(nic, "device"))
        text_join(&row, "", "no RDMA device");
    else
        text_join(&row, "", "%s:%.0f", json_get_text(nic, "device"), json_get_number(nic, "port"));
    add_member(&row, "%s", nic, "netdev");
    add_member(&row, "%s", nic, "model");
    add_member(&row, "%s", nic, "pci");
    add_member(&row, "firmware %s", nic, "firmware");
    add_member(&row, "NUMA node %s", nic, "numa");
    putchar('\n');
    print_row(json_get_text(nic, "part"), &row);
    print_role(nic);
    add_member(&row, "%s", nic, "link_layer");
    add_member(&row, "%s", nic, "state");
    add_member(&row, "%s", nic, json_get(nic, "rate") ? "rate" : "physical_state");
    print_row("", &row);
    print_bond(json_get(nic, "bond"));
    add_member(&row, "GID %s", nic, "gid_index");
    add_member(&row, "%s", nic, "gid_description");
    add_member(&row, "%s", nic, "gid");
    print_row("", &row);
    print_states(nic);
}

static bool share_a_switch(json_object *a, json_object *b)
{
    json_object *ours = json_get(a, "pcie_path"), *theirs = json_get(b, "pcie_path");
    if (!json_length(ours) || !json_length(theirs))
        return false;
    const char *our_top = json_get_text(json_at(ours, json_length(ours) - 1), "device");
    const char *their_top = json_get_text(json_at(theirs, json_length(theirs) - 1), "device");
    return strcmp(our_top, their_top) == 0;
}

static struct quantity route(json_object *from, json_object *to)
{
    struct quantity name = {"-"};
    if (from == to)
        return name;
    int switched = MIN(count_links(from, ""), count_links(to, ""));
    int links = switched + count_links(from, text_or(json_get_text(to, "pci"), "none"));
    double here = json_get_number(from, "numa"), there = json_get_number(to, "numa");
    if (links)
        snprintf(name.text, sizeof(name.text), "%s%d", has_xgmi(from) ? "X" : "NV", links);
    else if (share_a_switch(from, to))
        strcpy(name.text, "switch");
    else
        strcpy(name.text, isnan(here + there) ? "?" : here == there ? "cpu" : "socket");
    return name;
}

static void print_matrix(json_object *const *gpus, size_t count)
{
    printf("\n%-8s", "");
    for (size_t to = 0; to < count; to++)
        printf(" %6s", json_get_text(gpus[to], "part"));
    for (size_t from = 0; from < count; from++) {
        printf("\n%-8s", json_get_text(gpus[from], "part"));
        for (size_t to = 0; to < count; to++)
            printf(" %6s", route(gpus[from], gpus[to]).text);
    }
    printf("\n\n%s. switch: a PCIe switch. cpu: one NUMA node. socket: across NUMA nodes.\n",
           has_xgmi(gpus[0]) ? "Xn: n xGMI links" : "NVn: n NVLinks");
}

static void print_table(json_object *inventory)
{
    json_object *parts = json_get(inventory, "parts"), **gpus = NULL;
    size_t count = 0;
    json_array_foreach (part, parts) {
        const char *kind = json_get_text(part, "kind");
        if (strcmp(kind, "host") == 0) {
            print_host(inventory, part);
        } else if (strcmp(kind, "numa") == 0) {
            print_numa(part);
        } else if (strcmp(kind, "gpu") == 0) {
            print_gpu(part);
            *APPEND(gpus, count) = part;
        } else if (strcmp(kind, "nic") == 0) {
            print_nic(part);
        }
    }
    char *problem = NULL;
    add_member(&problem, "%s", inventory, "nic_problem");
    print_row("ignored", &problem);
    if (json_get_number(inventory, "link_switches") > 0)
        printf("\n%.0f NVSwitches are on the PCI bus.\n",
               json_get_number(inventory, "link_switches"));
    if (count > 1)
        print_matrix(gpus, count);
    if (count && json_get(gpus[0], "unproven"))
        printf("\nNote: %s.\n", json_get_text(gpus[0], "unproven"));
    if (!count)
        puts("\nNeither the PCI bus nor a driver shows a GPU.");
    free(gpus);
}

/* Text is quoted as in JSON, which YAML reads, and which keeps 580.10 from becoming a number. */
static void print_expectation(const char *key, json_object *values)
{
    size_t count = json_length(values);
    printf("  %s: %s", key, count > 1 ? "[" : "");
    for (size_t i = 0; i < count; i++) {
        json_object *value = json_at(values, i);
        const char *text = json_object_get_string(value);
        bool plain = *text != '0' && !text[strspn(text, "0123456789GM")];
        char *shown = text_printable(plain ? text : json_line(value));
        printf("%s%s", i ? ", " : "", shown);
        free(shown);
    }
    puts(count > 1 ? "]" : "");
}

/* A rail that is lost, down or slow where most are well would lower what is asked of every node. */
static json_object *find_bad_rail(json_object *parts)
{
    json_object *bad = NULL;
    double fastest = 0;
    int balance = 0;
    json_array_foreach (part, parts)
        if (json_get(part, "rail"))
            fastest = fmax(fastest, expect_rail_gbps(part));
    json_array_foreach (part, parts) {
        if (!json_get(part, "rail") || record_to_state(part).hidden)
            continue;
        bool well = expect_rail_gbps(part) >= fastest;
        balance += well ? 1 : -1;
        bad = bad || well ? bad : part;
    }
    return balance > 0 ? bad : NULL;
}

static enum status print_limits(json_object *inventory, struct err *e)
{
    json_object *rail = find_bad_rail(json_get(inventory, "parts"));
    if (rail)
        return err_set(e, ST_DEVICE,
                       "limits need a node whose rails are all well, unlike %s; see 'assay check'",
                       json_get_text(rail, "part"));
    json_array_foreach (part, json_get(inventory, "parts")) {
        const char *why = text_or(record_to_state(part).missing, record_to_state(part).unusable);
        if (why && strcmp(json_get_text(part, "kind"), "gpu") == 0)
            return err_set(e, ST_DEVICE, "limits need a node whose GPUs all work, unlike %s: %s",
                           json_get_text(part, "part"), why);
    }
    text_print_line(
        stdout, "# What %s has, from 'assay info --format limits'. Delete a line that may differ.",
        text_or(json_get_text(inventory, "node"), "one node"));
    puts("extends: default\nexpect:");
    json_object *expect = expect_describe(inventory);
    json_object_object_foreach (expect, key, values)
        print_expectation(key, values);
    json_object_put(expect);
    return ST_OK;
}

static int info_run(void *values, struct operands operands)
{
    struct options options = *(struct options *)values;
    struct err e = {0};
    if (operands.count)
        err_set(&e, ST_INPUT, "info: expected an option, not '%s'", operands.words[0]);
    json_object *inventory =
        operands.count ? NULL : inventory_from_child(false, options.timeout_s, &e);
    if (!inventory)
        return cli_fail(&e);
    json_set_text(inventory, "node", system_node_name().text);
    if (options.format == FORMAT_JSON)
        text_write_json(stdout, json_object_to_json_string_ext(
                                    inventory, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
                                                   JSON_C_TO_STRING_NOSLASHESCAPE));
    else if (options.format == FORMAT_LIMITS)
        print_limits(inventory, &e);
    else
        print_table(inventory);
    json_object_put(inventory);
    return err_failed(&e) ? cli_fail(&e) : EXIT_PASS;
}

const struct command command_info = {
    .name = "info",
    .usage = "[options]",
    .summary = "Show the node's parts, and how they are connected",
    .order = 20,
    .options = (const struct opt_group[]){{option_table, 0}, {0}},
    .values_size = sizeof(struct options),
    .run = info_run,
};
