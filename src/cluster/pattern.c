#include "cluster/pattern.h"

#include <string.h>

#include "base/alloc.h"
#include "base/file.h"

#define BLANKS " \t"

void rounds_free(struct cluster_rounds *rounds)
{
    for (size_t i = 0; i < rounds->count; i++)
        round_free(&rounds->items[i]);
    free(rounds->items);
    *rounds = (struct cluster_rounds){0};
}

bool round_shares_hosts(const struct cluster_round *round, size_t hosts)
{
    bool *seen = xcalloc(hosts, sizeof *seen), shares = false;
    for (size_t i = 0; i < round->host_count; i++) {
        shares |= seen[round->hosts[i]];
        seen[round->hosts[i]] = true;
    }
    free(seen);
    return shares;
}

/* Host 0 keeps its slot, the others move on by one each round, and each slot is paired with its
 * mirror image. An odd number gets an empty slot. */
static struct cluster_rounds round_robin(size_t hosts, size_t most)
{
    struct cluster_rounds rounds = {0};
    size_t slots = hosts + hosts % 2, turns = hosts < 2 ? 0 : slots - 1, count = MIN(turns, most);
    for (size_t r = 0; r < count; r++) {
        struct cluster_round *round = APPEND(rounds.items, rounds.count);
        size_t turn = r * turns / count;
        for (size_t slot = 0; slot < slots / 2; slot++) {
            size_t first = slot ? 1 + (slot - 1 + turn) % turns : 0;
            size_t second = 1 + (slots - 2 - slot + turn) % turns;
            if (first < hosts && second < hosts)
                round_add_pair(round, first, second);
        }
    }
    return rounds;
}

struct cluster_rounds pattern_pair_wise(size_t hosts)
{
    return round_robin(hosts, SIZE_MAX);
}

struct cluster_rounds pattern_quick(size_t hosts)
{
    return round_robin(hosts, PATTERN_QUICK_ROUNDS);
}

struct cluster_rounds pattern_like_with_like(size_t hosts, const bool *out, const double *rates)
{
    struct cluster_rounds rounds = {0};
    uint32_t *like = xcalloc(hosts, sizeof *like);
    for (double done = 0;;) {
        double rate = 0;
        size_t count = 0;
        for (uint32_t host = 0; host < hosts; host++) {
            if (out[host] || !(rates[host] > done) || (count && rates[host] > rate))
                continue;
            count = rates[host] == rate ? count : 0;
            rate = rates[host];
            like[count++] = host;
        }
        if (!count)
            break;
        struct cluster_rounds own = pattern_quick(done > 0 ? count : 0);
        for (size_t r = 0; r < own.count; r++) {
            if (r == rounds.count)
                (void)APPEND(rounds.items, rounds.count);
            for (size_t t = 0; t < own.items[r].team_count; t++) {
                const uint32_t *pair = round_team(&own.items[r], t).hosts;
                round_add_pair(&rounds.items[r], like[pair[0]], like[pair[1]]);
            }
        }
        rounds_free(&own);
        done = rate;
    }
    free(like);
    return rounds;
}

struct cluster_rounds pattern_star(size_t hosts, bool sends)
{
    struct cluster_rounds rounds = {0};
    for (size_t centre = 0; hosts > 1 && centre < hosts; centre++) {
        struct cluster_round *round = APPEND(rounds.items, rounds.count);
        for (size_t other = 0; other < hosts; other++)
            if (other != centre)
                round_add_pair(round, sends ? centre : other, sends ? other : centre);
    }
    return rounds;
}

struct cluster_round pattern_alone(size_t hosts, const bool *absent)
{
    struct cluster_round round = {0};
    for (uint32_t host = 0; host < hosts; host++)
        if (!absent || !absent[host])
            round_add(&round, (struct cluster_team){&host, 1});
    return round;
}

struct cluster_rounds pattern_batches(size_t hosts, const bool *absent, size_t size)
{
    struct cluster_rounds rounds = {0};
    struct cluster_round all = pattern_alone(hosts, absent);
    struct cluster_round *round = all.host_count > 1 ? APPEND(rounds.items, rounds.count) : NULL;
    for (size_t start = 0, count; round && start < all.host_count; start += count) {
        count = all.host_count - start <= size + 1 ? all.host_count - start : size;
        round_add(round, (struct cluster_team){all.hosts + start, count});
    }
    round_free(&all);
    return rounds;
}

static size_t take_host(char **at, size_t hosts, struct err *e)
{
    *at += strspn(*at, BLANKS);
    size_t digits = strspn(*at, "0123456789"), host = strtoul(*at, NULL, 10);
    if (!digits)
        err_set(e, ST_INPUT, "expected pairs of host numbers, such as 0,3;1,2");
    else if (host >= hosts)
        err_set(e, ST_INPUT, "expected a host number from 0 to %zu, not %.*s", hosts - 1,
                (int)MIN(digits, 20), *at);
    *at += digits + strspn(*at + digits, BLANKS);
    return host;
}

static void read_round(char *line, size_t hosts, struct cluster_round *round, struct err *e)
{
    while (*line && !err_failed(e)) {
        size_t first = take_host(&line, hosts, e);
        bool paired = *line == ',';
        line += paired;
        size_t second = take_host(&line, hosts, e);
        if (!paired || (*line && *line != ';'))
            err_set(e, ST_INPUT, "expected pairs of host numbers, such as 0,3;1,2");
        if (first == second)
            err_set(e, ST_INPUT, "expected two different hosts, not %zu twice", first);
        round_add_pair(round, first, second);
        line += strspn(line, ";" BLANKS);
    }
}

enum status pattern_read_pairs(const char *path, size_t hosts, struct cluster_rounds *out,
                               struct err *e)
{
    size_t size;
    char *text = file_read_typed(path, &size, e), *rest = text, *line;
    for (size_t number = 1; !err_failed(e) && (line = file_next_line(&rest)); number++) {
        line += strspn(line, BLANKS);
        line[strcspn(line, "#")] = '\0';
        if (*line)
            read_round(line, hosts, APPEND(out->items, out->count), e);
        err_prefix(e, "%s:%zu", path, number);
    }
    if (!out->count)
        err_set(e, ST_INPUT, "%s: expected a round of pairs on each line, and found none", path);
    free(text);
    return e->status;
}
