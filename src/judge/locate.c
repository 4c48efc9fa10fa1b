/* A failing team is halved until a pair fails. Both hosts of such a pair are suspects, until one
 * passes with anybody (it is good) or fails with two good partners (it is bad). What then remains
 * is a pair of good hosts, which runs again to tell a bad link from an accident. */
#include "judge/locate.h"

#include <string.h>

#include "base/alloc.h"
#include "base/map.h"

#define CONFIRMATIONS 2
#define MOST_BLIND_PROBES 4 /* with partners that are not known to be good */
#define LINK_SWEEPS 3
#define HALVINGS 3
#define NOBODY UINT32_MAX

struct host_state {
    bool good;             /* no failure since its last pass counts against it */
    uint32_t last_partner; /* with whom it passed, or NOBODY */
    uint32_t good_partners[CONFIRMATIONS];
    int confirmations; /* failures with those */
    int blind_probes;
    double slow_at; /* the highest rate of a pair in which it was slow since it passed */
    struct locate_result answer; /* of its confirmations together */
    size_t *failures;
    size_t failure_count;
};

struct failure {
    uint32_t hosts[2];
    int streak; /* failures since the pair last passed */
    struct locate_result answer;
};

/* A failing team of more than two. */
struct failed_group {
    uint32_t *hosts;
    size_t count;
    int step; /* which way to halve it next; after the last, it runs whole again */
    struct locate_result answer;
};

struct search {
    size_t count;
    const bool *absent;
    const double *rates; /* or NULL */
    struct host_state *hosts;
    struct failure *failures;
    struct failed_group *groups;
    size_t failure_count, group_count;
    struct map pairs;
    struct located_faults faults;
    round_runner *run;
    pair_filter *can_run;
    void *state;
    bool stopped;
};

struct search *search_new(size_t hosts, const bool *absent)
{
    struct search *s = xcalloc(1, sizeof *s);
    *s = (struct search){.count = hosts, .absent = absent};
    s->hosts = xcalloc(hosts, sizeof *s->hosts);
    for (size_t i = 0; i < hosts; i++)
        s->hosts[i].last_partner = NOBODY;
    return s;
}

void search_restrict(struct search *s, pair_filter *can_run)
{
    s->can_run = can_run;
}

void search_set_rates(struct search *s, const double *rates)
{
    s->rates = rates;
}

static double rate_of(const struct search *s, struct cluster_team team)
{
    double least = s->rates ? s->rates[team.hosts[0]] : 0;
    for (size_t i = 1; s->rates && i < team.count; i++)
        least = MIN(least, s->rates[team.hosts[i]]);
    return least;
}

/* Two hosts with no third as fast can be told apart only by slower ones. */
static void note_slow(struct search *s, struct cluster_team pair)
{
    double rate = rate_of(s, pair);
    size_t as_fast = 0;
    for (size_t host = 0; rate > 0 && host < s->count && as_fast <= CONFIRMATIONS; host++)
        as_fast += !s->absent[host] && s->rates[host] >= rate;
    for (size_t i = 0; i < 2 && as_fast > CONFIRMATIONS; i++)
        s->hosts[pair.hosts[i]].slow_at = MAX(s->hosts[pair.hosts[i]].slow_at, rate);
}

static bool is_out(const struct search *s, size_t host)
{
    return s->absent[host] || s->hosts[host].confirmations == CONFIRMATIONS;
}

static struct located_fault *add_fault(struct search *s, enum fault_scope scope,
                                       struct cluster_team team, struct locate_result answer)
{
    struct located_fault *fault = APPEND(s->faults.items, s->faults.count);
    *fault =
        (struct located_fault){scope, team_copy_hosts(team), team.count, {NOBODY, NOBODY}, answer};
    return fault;
}

/* Wrong data is never forgotten, and the rails to blame are those that failed both times. */
static struct locate_result combine(struct locate_result earlier, struct locate_result later)
{
    struct locate_result both = earlier.wrong_data ? earlier : later;
    both.rails = earlier.rails & later.rails;
    both.rails = both.rails ? both.rails : earlier.rails | later.rails;
    both.only_slow = earlier.only_slow && later.only_slow;
    return both;
}

static void note_pair(struct search *s, struct cluster_team pair, struct locate_result answer)
{
    struct map_key_field key = key_of_number(team_pair_id(pair));
    size_t at = map_get(&s->pairs, KEY(key.text));
    if (answer.grade != GRADE_PASS && answer.only_slow)
        note_slow(s, pair);
    if (at != MAP_NONE && answer.grade == GRADE_PASS) {
        s->failures[at].streak = 0;
    } else if (at != MAP_NONE) {
        s->failures[at].streak++;
        s->failures[at].answer = combine(s->failures[at].answer, answer);
    } else if (answer.grade != GRADE_PASS) {
        map_set(&s->pairs, KEY(key.text), s->failure_count);
        for (size_t i = 0; i < 2; i++) {
            struct host_state *host = &s->hosts[pair.hosts[i]];
            *APPEND(host->failures, host->failure_count) = s->failure_count;
        }
        *APPEND(s->failures, s->failure_count) =
            (struct failure){{pair.hosts[0], pair.hosts[1]}, 1, answer};
    }
}

void search_note(struct search *s, struct cluster_team team, struct locate_result answer)
{
    if (team_has_any(team, s->absent))
        return;
    if (team.count == 2)
        note_pair(s, team, answer);
    if (answer.grade != GRADE_PASS && team.count > 2) {
        *APPEND(s->groups, s->group_count) =
            (struct failed_group){team_copy_hosts(team), team.count, 0, answer};
        return;
    }
    double rate = rate_of(s, team);
    for (size_t i = 0; i < team.count; i++) {
        struct host_state *host = &s->hosts[team.hosts[i]];
        if (answer.grade == GRADE_PASS && rate < host->slow_at)
            continue;
        host->good = answer.grade == GRADE_PASS;
        if (host->good) {
            host->slow_at = 0;
            host->last_partner = team.hosts[(i + 1) % team.count];
            host->confirmations = host->blind_probes = 0;
        }
    }
}

/* NULL, for an empty round or a stopped search, means that there is no more to do. */
static struct locate_result *run_round(struct search *s, const struct cluster_round *round)
{
    if (!round->team_count || s->stopped)
        return NULL;
    struct locate_result *answers = xcalloc(round->team_count, sizeof *answers);
    s->stopped = !s->run(s->state, round, answers);
    if (!s->stopped)
        return answers;
    free(answers);
    return NULL;
}

/* Four quarters make two halves in three ways, and any two hosts share a half in one of them. So
 * a bad link is followed as surely as a bad node. */
static void add_halves(const struct search *s, const struct failed_group *group,
                       struct cluster_round *round)
{
    uint32_t *half = xcalloc(group->count, sizeof *half);
    for (int side = 0; side < 2; side++) {
        size_t count = 0;
        for (size_t i = 0; i < group->count; i++) {
            size_t quarter = 4 * i / group->count;
            bool first = group->step == HALVINGS || !quarter || quarter == (size_t)group->step + 1;
            if (first == !side && !s->absent[group->hosts[i]])
                half[count++] = group->hosts[i];
        }
        if (count > 1)
            round_add(round, (struct cluster_team){half, count});
    }
    free(half);
}

/* Takes the group, which gave the teams from `first` to before `end`. */
static void follow(struct search *s, struct failed_group group, const struct cluster_round *round,
                   const struct locate_result *answers, size_t first, size_t end)
{
    struct cluster_team whole = {group.hosts, group.count};
    bool narrowed = false;
    for (size_t t = first; t < end && group.step < HALVINGS; t++) {
        search_note(s, round_team(round, t), answers[t]);
        narrowed |= answers[t].grade != GRADE_PASS;
    }
    if (group.step < HALVINGS && !narrowed && !team_has_any(whole, s->absent)) {
        group.step++;
        *APPEND(s->groups, s->group_count) = group;
        return;
    }
    if (group.step == HALVINGS && !team_has_any(whole, s->absent)) {
        bool again = answers[first].grade != GRADE_PASS;
        add_fault(s, again ? FAULT_GROUP : FAULT_ONCE, whole,
                  again ? combine(group.answer, answers[first]) : group.answer);
    } else if (group.answer.wrong_data && !narrowed) {
        add_fault(s, FAULT_ONCE, whole, group.answer);
    }
    free(group.hosts);
}

static void bisect(struct search *s)
{
    while (s->group_count) {
        struct failed_group *groups = s->groups;
        size_t count = s->group_count, *starts = xcalloc(count + 1, sizeof *starts);
        struct cluster_round round = {0};
        s->groups = NULL;
        s->group_count = 0;
        for (size_t i = 0; i < count; i++) {
            add_halves(s, &groups[i], &round);
            starts[i + 1] = round.team_count;
        }
        struct locate_result *answers = run_round(s, &round);
        for (size_t i = 0; i < count; i++)
            if (answers)
                follow(s, groups[i], &round, answers, starts[i], starts[i + 1]);
            else
                free(groups[i].hosts);
        round_free(&round);
        free(answers);
        free(starts);
        free(groups);
    }
}

/* What a test with a partner can tell of a suspect, least first. */
enum worth { USELESS, MERE_REPEAT, UNKNOWN, GOOD_BUT_FAILED_WITH, ONCE_GOOD, GOOD, GOOD_WITH };

static enum worth worth_of(const struct search *s, size_t suspect, size_t other, bool failed_with)
{
    const struct host_state *host = &s->hosts[suspect], *partner = &s->hosts[other];
    if (other == suspect || is_out(s, other) || (s->rates && s->rates[other] < host->slow_at) ||
        (s->can_run && !s->can_run(s->state, (uint32_t)suspect, (uint32_t)other)) ||
        (host->confirmations && host->good_partners[0] == other))
        return USELESS;
    if (partner->good)
        return failed_with ? GOOD_BUT_FAILED_WITH : host->last_partner == other ? GOOD_WITH : GOOD;
    if (host->blind_probes >= MOST_BLIND_PROBES || (failed_with && host->blind_probes))
        return USELESS;
    return failed_with ? MERE_REPEAT : partner->last_partner != NOBODY ? ONCE_GOOD : UNKNOWN;
}

static void mark_failures(const struct search *s, size_t suspect, bool *marks, bool value)
{
    for (size_t i = 0; i < s->hosts[suspect].failure_count; i++) {
        const struct failure *failure = &s->failures[s->hosts[suspect].failures[i]];
        marks[failure->hosts[0]] = marks[failure->hosts[1]] = value;
    }
}

/* Of the worthiest partners the nearest in the list, which is the likeliest to share a switch: a
 * bad uplink must not condemn the nodes behind it. NOBODY if they are all busy. */
static uint32_t choose_partner(const struct search *s, size_t suspect, const bool *busy,
                               bool *marks)
{
    enum worth best = USELESS;
    uint32_t chosen = NOBODY, last_partner = s->hosts[suspect].last_partner;
    mark_failures(s, suspect, marks, true);
    if (last_partner != NOBODY && !busy[last_partner] &&
        worth_of(s, suspect, last_partner, marks[last_partner]) == GOOD_WITH)
        best = GOOD, chosen = last_partner;
    for (size_t i = 1; i < s->count && (best < GOOD || chosen == NOBODY); i++) {
        size_t other = (suspect + (i % 2 ? s->count - (i + 1) / 2 : i / 2)) % s->count;
        enum worth worth = MIN(worth_of(s, suspect, other, marks[other]), GOOD);
        if (worth > best)
            best = worth, chosen = NOBODY;
        if (worth == best && best != USELESS && chosen == NOBODY && !busy[other])
            chosen = (uint32_t)other;
    }
    mark_failures(s, suspect, marks, false);
    return chosen;
}

static struct cluster_round pair_suspects(const struct search *s)
{
    struct cluster_round round = {0};
    bool *busy = xcalloc(s->count, sizeof *busy), *marks = xcalloc(s->count, sizeof *marks);
    /* Those that have passed before choose first, being the likeliest to become good partners. */
    for (int never_passed = 0; never_passed < 2; never_passed++)
        for (size_t i = 0; i < s->count; i++) {
            if (busy[i] || s->hosts[i].good || is_out(s, i) ||
                (s->hosts[i].last_partner == NOBODY) != never_passed)
                continue;
            uint32_t partner = choose_partner(s, i, busy, marks);
            if (partner == NOBODY)
                continue;
            busy[i] = busy[partner] = true;
            round_add_pair(&round, i, partner);
        }
    free(marks);
    free(busy);
    return round;
}

static void note_probe(struct search *s, struct cluster_team pair, struct locate_result answer)
{
    struct host_state *suspect = &s->hosts[pair.hosts[0]], *partner = &s->hosts[pair.hosts[1]];
    if (team_has_any(pair, s->absent))
        return;
    if (answer.grade != GRADE_PASS && partner->good) {
        note_pair(s, pair, answer);
        suspect->answer = suspect->confirmations ? combine(suspect->answer, answer) : answer;
        suspect->good_partners[suspect->confirmations++] = pair.hosts[1];
        return;
    }
    suspect->blind_probes++;
    partner->blind_probes++;
    search_note(s, pair, answer);
}

static void probe_suspects(struct search *s)
{
    for (bool more = true; more;) {
        struct cluster_round round = pair_suspects(s);
        struct locate_result *answers = run_round(s, &round);
        for (size_t t = 0; answers && t < round.team_count; t++)
            note_probe(s, round_team(&round, t), answers[t]);
        more = answers != NULL;
        round_free(&round);
        free(answers);
    }
}

static bool joins_good_hosts(const struct search *s, const struct failure *failure)
{
    return s->hosts[failure->hosts[0]].good && s->hosts[failure->hosts[1]].good &&
           !team_has_any((struct cluster_team){failure->hosts, 2}, s->absent);
}

/* Runs again each pair of good hosts that has failed just once. If it fails again, both are
 * suspects once more, for one of them may have gone bad since it passed. */
static void retest_links(struct search *s)
{
    bool *doubted = xcalloc(s->count, sizeof *doubted), *busy = xcalloc(s->count, sizeof *busy);
    for (bool more = true; more;) {
        struct cluster_round round = {0};
        memset(busy, 0, s->count * sizeof *busy);
        for (const struct failure *f = s->failures; f && f < s->failures + s->failure_count; f++)
            if (f->streak == 1 && joins_good_hosts(s, f) && !busy[f->hosts[0]] &&
                !busy[f->hosts[1]]) {
                busy[f->hosts[0]] = busy[f->hosts[1]] = true;
                round_add(&round, (struct cluster_team){f->hosts, 2});
            }
        struct locate_result *answers = run_round(s, &round);
        for (size_t t = 0; answers && t < round.team_count; t++) {
            struct cluster_team pair = round_team(&round, t);
            note_pair(s, pair, answers[t]);
            if (answers[t].grade != GRADE_PASS && !team_has_any(pair, s->absent))
                doubted[pair.hosts[0]] = doubted[pair.hosts[1]] = true;
        }
        more = answers != NULL;
        round_free(&round);
        free(answers);
    }
    for (size_t i = 0; i < s->count; i++)
        s->hosts[i].good &= !doubted[i];
    free(busy);
    free(doubted);
}

static void judge_host(struct search *s, uint32_t at)
{
    const struct host_state *host = &s->hosts[at];
    struct cluster_team alone = {&at, 1};
    if (host->confirmations == CONFIRMATIONS) {
        memcpy(add_fault(s, FAULT_NODE, alone, host->answer)->partners, host->good_partners,
               sizeof host->good_partners);
    } else if (host->failure_count) {
        const struct failure *last = &s->failures[host->failures[host->failure_count - 1]];
        struct located_fault *fault = add_fault(s, FAULT_UNLOCATED, alone, last->answer);
        fault->partners[0] = fault->partners[1] = last->hosts[last->hosts[0] == at];
    } else {
        add_fault(s, FAULT_UNTESTED, alone, (struct locate_result){.grade = GRADE_INCOMPLETE});
    }
}

struct located_faults search_finish(struct search *s, round_runner *run, void *state)
{
    s->stopped = !run;
    s->run = run;
    s->state = state;
    bisect(s);
    probe_suspects(s);
    for (int sweep = 0; sweep < LINK_SWEEPS; sweep++) {
        retest_links(s);
        probe_suspects(s);
    }
    for (size_t i = 0; i < s->count; i++)
        if (!s->absent[i] && !s->hosts[i].good)
            judge_host(s, (uint32_t)i);
    for (const struct failure *f = s->failures; f && f < s->failures + s->failure_count; f++)
        if (joins_good_hosts(s, f))
            add_fault(s, f->streak > 1 ? FAULT_LINK : FAULT_ONCE,
                      (struct cluster_team){f->hosts, 2}, f->answer);

    struct located_faults faults = s->faults;
    for (size_t i = 0; i < s->count; i++)
        free(s->hosts[i].failures);
    map_free(&s->pairs);
    free(s->failures);
    free(s->hosts);
    free(s);
    return faults;
}

void faults_free(struct located_faults *faults)
{
    for (size_t i = 0; i < faults->count; i++)
        free(faults->items[i].hosts);
    free(faults->items);
    *faults = (struct located_faults){0};
}
