/* The hosts that should have sent results: which node is which, and which sent nothing. */
#include <arpa/inet.h>
#include <ctype.h>
#include <string.h>

#include "base/alloc.h"
#include "fleet/state.h"

enum { NAMES_SHOWN = 8 };

/* In lower case, and cut before the domain unless `whole`. An address has no domain. */
static char *plain_name(const char *name, bool whole)
{
    bool is_address = inet_pton(AF_INET, name, &(struct in_addr){0}) == 1;
    char *plain = xformat("%.*s", (int)strcspn(name, whole || is_address ? "" : "."), name);
    for (char *letter = plain; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    if (*plain && plain[strlen(plain) - 1] == '.')
        plain[strlen(plain) - 1] = '\0';
    return plain;
}

/* The keys are a whole name, and a short name with "first" or "second". */
static struct map index_names(const char *const *names, size_t count)
{
    struct map index = {0};
    for (size_t i = 0; i < count; i++) {
        char *whole = plain_name(names[i], true), *brief = plain_name(names[i], false);
        map_get_or_set(&index, KEY(whole), i);
        if (map_get_or_set(&index, KEY(brief, "first"), i) != i)
            map_set(&index, KEY(brief, "second"), i);
        free(whole);
        free(brief);
    }
    return index;
}

/* Two names with different domains are two hosts. */
static size_t find_host(const struct fleet_table *table, struct map *index, const char *node,
                        struct err *e)
{
    char *whole = plain_name(node, true), *brief = plain_name(node, false);
    size_t at = map_get(index, KEY(whole));
    if (at == MAP_NONE && strcmp(whole, brief) != 0) {
        at = map_get(index, KEY(brief));
        size_t self = map_get(&table->fleet_node_index, KEY(node));
        const char *other =
            table->hosts[map_get_or_set(index, KEY(brief, "node"), self)]->node.name;
        if (at != MAP_NONE && strcasecmp(other, node) != 0)
            err_set(e, ST_INPUT, "the host %s may be %s or %s; list it by its full name",
                    table->expected[at], other, node);
    } else if (at == MAP_NONE) {
        at = map_get(index, KEY(brief, "first"));
        size_t second = map_get(index, KEY(brief, "second"));
        if (second != MAP_NONE)
            err_set(e, ST_INPUT, "the results of %s may be of %s or of %s; list only one of them",
                    node, table->expected[at], table->expected[second]);
    }
    free(whole);
    free(brief);
    return at;
}

enum status fleet_table_expect(struct fleet_table *table, const char *const *names, size_t count,
                               struct err *e)
{
    table->expected = names;
    table->expected_count = count;
    struct map index = index_names(names, count);
    for (size_t i = 0; i < table->fleet_node_count && !err_failed(e); i++) {
        size_t at = find_host(table, &index, table->hosts[i]->node.name, e);
        table->hosts[i]->listed = at == MAP_NONE ? 0 : at + 1;
    }
    map_free(&index);
    return e->status;
}

void expected_find_silent(struct fleet_table *table, struct fleet *fleet)
{
    if (!table->expected_count)
        return;
    bool *heard = xcalloc(table->expected_count + 1, sizeof *heard);
    char *strays = NULL;
    size_t stray_count = 0;
    for (size_t i = 0; i < table->fleet_node_count; i++) {
        heard[table->hosts[i]->listed] = true;
        if (!table->hosts[i]->listed && stray_count++ < NAMES_SHOWN)
            text_join(&strays, ", ", "%s", table->hosts[i]->node.name);
    }
    if (stray_count > NAMES_SHOWN)
        text_append(&strays, " and %zu more", stray_count - NAMES_SHOWN);
    if (strays)
        *APPEND(fleet->notes, fleet->note_count) =
            xformat("Judged, but not among the hosts, and so in no list: %s.", strays);
    for (size_t i = 0; i < table->expected_count; i++) {
        if (heard[i + 1])
            continue;
        struct fleet_node *host = fleet_table_member(table, table->expected[i]);
        host->listed = i + 1;
        fleet_node_find(table, host,
                        (struct finding){.grade = GRADE_INCOMPLETE,
                                         .check = "fleet/no-results",
                                         .part = NODE_PART,
                                         .message = "it sent no results",
                                         .cause =
                                             "it is down, was not tested, has another name in its "
                                             "results, or they were not collected",
                                         .action = "test it, and add its results to the others",
                                         .repeat = "assay run"});
    }
    free(strays);
    free(heard);
}
