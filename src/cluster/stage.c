#include <ctype.h>

#include "base/units.h"
#include "cluster/readings.h"

#define TCP_TOLERANCE 0.5
#define MOST_FAILED_ROUNDS 3 /* without one team that works, after which the pattern ends */
#define FEWEST_FOR_A_RAIL 4  /* hosts, so that no one node is in every pair */
#define MOST_TOLD 3

struct stage_state {
    struct cluster_run *c;
    const struct stage_plan *plan;
    const char *name; /* of its `phase` record */
    struct team_readings readings;
    struct transports transports;
    struct team_attempt *attempts;
    size_t attempt_count, first; /* of the round in hand */
    char **texts;                /* that answers borrow */
    size_t text_count;
    char **troubles;
    double tolerance;
    struct locate_result everywhere; /* the rails that fail for every team */
    size_t pattern_rounds, search_rounds;
    struct map told; /* the problems that named their own ends */
    bool *named;     /* the hosts of those, which leave the run with the stage */
    bool *local;     /* the hosts whose speed is judged within their leaf */
    bool *absent;    /* from the search in hand */
    double *rates;   /* what each host's links can carry; 0 if unknown */
};

static const char *keep(struct stage_state *s, char *text)
{
    return *APPEND(s->texts, s->text_count) = text;
}

/* What one source of evidence says of a team. */
struct evidence {
    enum grade grade;
    uint64_t rails;
    char *text;
    size_t count;
    bool beyond_speed; /* of the agents' problems: one is more than a missed speed limit */
};

static void add_evidence(struct evidence *to, enum grade grade, uint64_t rails, const char *host,
                         const char *what, const char *detail)
{
    if ((rails & ~to->rails || grade > to->grade) && to->count++ < MOST_TOLD)
        text_join(&to->text, "; ", "%s: %s%s%s", host, text_or(what, ""), detail ? ": " : "",
                  text_or(detail, ""));
    to->grade = MAX(to->grade, grade);
    to->rails |= rails;
}

/* Copies between all pairs, and ranks that compare their results, say whose GPU is at fault. That
 * needs no search, which would miss a fault that strikes once. False if they do not. */
static bool take_named(struct stage_state *s, struct cluster_team team, struct head_problem problem,
                       bool fresh)
{
    const struct head_end *near = &problem.ends[0], *far = &problem.ends[1];
    if ((s->plan->kind != STAGE_DOMAIN_COPIES && !problem.located) || problem.own ||
        problem.grade != GRADE_FAIL || !near->device || near->rank >= team.count ||
        far->rank >= team.count)
        return false;
    uint32_t host = team.hosts[near->rank], other = far->device ? team.hosts[far->rank] : host;
    size_t count = s->told.count;
    s->named[host] = s->named[other] = true;
    s->c->out[host] |= problem.located; /* its team measured nothing, and runs again without it */
    if (map_get_or_set(
            &s->told,
            KEY(s->c->names[host], near->device, s->c->names[other], far->device, problem.check),
            count) == count &&
        fresh)
        blame_ends(s->c, s->plan, team, problem);
    return true;
}

/* The source that tells most comes first: an agent that crashed, one that was killed from outside
 * (which explains all that its partners then saw), one that vanished, a port, the benchmark as a
 * whole, and last an agent that merely ended badly. */
enum { BY_CRASH, BY_KILL, BY_ABSENCE, BY_PORT, BY_BENCH, BY_ENDING, SOURCES };

static void take_report(struct stage_state *s, struct team_attempt *attempt,
                        const struct head_report *report, bool fresh, struct evidence *sources)
{
    uint32_t host = report->host;
    const char *name = s->c->names[host], *trouble = report->trouble;
    bool gives_result = stage_is_fabric(s->plan) || host == attempt->team.hosts[0];
    for (size_t i = 0; i < report->problem_count; i++) {
        struct head_problem problem = head_problem_at(report, i);
        uint64_t rails = rails_of_part(&s->c->head, host, problem.part);
        bool of_speed = problem_is_of_speed(problem, report->figures);
        if (take_named(s, attempt->team, problem, fresh) || (attempt->crosses && of_speed))
            continue;
        struct evidence *source = &sources[rails == ALL_RAILS ? BY_BENCH : BY_PORT];
        source->beyond_speed |= !problem.own && !of_speed;
        if (!problem.own && problem.cause && !stage_is_fabric(s->plan))
            problem.message = keep(s, xformat("%s; %s", problem.message, problem.cause));
        if (!problem.own)
            add_evidence(source, problem.grade, rails, name, problem.check, problem.message);
        else if (fresh)
            blame_own(s->c, s->plan, attempt->team, host, problem);
    }
    if (report->killed)
        add_evidence(&sources[BY_KILL], GRADE_INCOMPLETE, ALL_RAILS, name, "ended from outside",
                     trouble ? trouble : report->ending);
    else if (report->crashed && !gives_result) /* it is a rank, and no supervisor */
        add_evidence(&sources[BY_CRASH], GRADE_FAIL, ALL_RAILS, name, "crashed", report->ending);
    if (report->status == LAUNCH_UNHEARD || report->status == LAUNCH_LOST) {
        add_evidence(&sources[BY_ABSENCE],
                     report->status == LAUNCH_LOST ? GRADE_FAIL : GRADE_INCOMPLETE, ALL_RAILS, name,
                     trouble, NULL);
        if (!s->troubles[host])
            s->troubles[host] = xstrdup(text_or(trouble, "it vanished"));
    } else if (trouble) {
        add_evidence(&sources[BY_ENDING], GRADE_FAIL, ALL_RAILS, name, trouble, NULL);
    } else if (gives_result ? !report->grade : report->exit_status != 0) {
        add_evidence(&sources[BY_ENDING], GRADE_INCOMPLETE, ALL_RAILS, name, report->ending,
                     report->complaint);
    }
    transports_take(s->c, &s->transports, attempt->team, report);
    attempt->answer.wrong_data |= report->wrong_data;
    readings_add(&s->readings, &s->c->head, attempt, stage_is_fabric(s->plan) ? host : WHOLE_TEAM,
                 report->figures);
}

static void take_team_run(void *state, size_t team, struct head_report *reports, bool fresh)
{
    struct stage_state *s = state;
    struct team_attempt *attempt = &s->attempts[s->first + team];
    struct evidence sources[SOURCES] = {0};
    for (size_t rank = 0; rank < attempt->team.count; rank++)
        take_report(s, attempt, &reports[rank], fresh, sources);
    struct locate_result *answer = &attempt->answer;
    answer->grade = GRADE_PASS;
    /* Wrong data makes every rank end badly, and has been placed already. */
    if (answer->wrong_data && team_has_any(attempt->team, s->named)) {
        free(sources[BY_ENDING].text);
        sources[BY_ENDING].text = NULL;
    }
    for (size_t kind = 0; kind < SOURCES; kind++) {
        if (sources[kind].text && !answer->evidence) {
            answer->grade = answer->wrong_data ? GRADE_FAIL : sources[kind].grade;
            answer->rails = sources[kind].rails;
            answer->only_slow = (kind == BY_PORT || kind == BY_BENCH) && !answer->wrong_data &&
                                !sources[BY_PORT].beyond_speed && !sources[BY_BENCH].beyond_speed;
            answer->evidence = keep(s, sources[kind].text);
        } else {
            free(sources[kind].text);
        }
    }
    if (!answer->evidence && !attempt->reading_count)
        *answer =
            (struct locate_result){GRADE_INCOMPLETE, ALL_RAILS, .evidence = "nothing was measured"};
}

static void show_round(struct stage_state *s)
{
    struct cluster_run *c = s->c;
    size_t failed = 0, count = s->attempt_count - s->first;
    char *told = NULL;
    for (const struct team_attempt *a = s->attempts + s->first; a < s->attempts + s->attempt_count;
         a++)
        if (a->answer.grade != GRADE_PASS && failed++ < MOST_TOLD)
            text_append(&told, "%s%s %s %s", told ? "; " : ": ", c->names[a->team.hosts[0]],
                        a->team.count == 2 ? "and" : "to",
                        c->names[a->team.hosts[a->team.count - 1]]);
    char *summary =
        failed ? xformat("%zu of %zu failed%s", failed, count, told) : xformat("%zu worked", count);
    display_end(&c->display, cluster_stopped(c) ? "stopped" : summary);
    free(summary);
    free(told);
}

/* Adds an attempt for each team. */
static bool run_round(struct stage_state *s, const struct cluster_round *round, bool of_pattern)
{
    struct cluster_run *c = s->c;
    const struct stage_plan *plan = s->plan;
    bool shared = round_shares_hosts(round, c->count);
    s->first = s->attempt_count;
    for (size_t t = 0; t < round->team_count; t++) {
        struct cluster_team team = round_team(round, t);
        team.hosts = team_copy_hosts(team);
        bool crosses =
            of_pattern && round->team_count > 1 && s->local[team.hosts[0]] &&
            s->local[team.hosts[1]] &&
            spine_leaf_of(&c->spine, team.hosts[0]) != spine_leaf_of(&c->spine, team.hosts[1]);
        *APPEND(s->attempts, s->attempt_count) = (struct team_attempt){
            .team = team, .of_pattern = of_pattern, .shared = shared, .crosses = crosses};
    }
    struct order order = stage_order(c, plan, round);
    team_runs_start(c, round,
                    &(struct team_runs){plan->phase, &order, .take = take_team_run, .state = s});
    order_free(&order);
    nodes_call_back(c, plan->phase, s->troubles, false);
    for (size_t i = s->first; i < s->attempt_count; i++)
        s->attempts[i].is_void = team_has_any(s->attempts[i].team, c->out);
    return !cluster_stopped(c);
}

/* Sets aside the rails that fail everywhere, and adds those that are slow. */
static void judge_attempt(struct stage_state *s, struct team_attempt *attempt)
{
    struct locate_result *answer = &attempt->answer;
    if (answer->rails != ALL_RAILS)
        answer->rails &= ~s->everywhere.rails;
    if (!answer->rails)
        *answer = (struct locate_result){.grade = GRADE_PASS};
    char *evidence = NULL;
    uint64_t slow = readings_slow_rails(&s->readings, attempt, s->tolerance,
                                        answer->rails | s->everywhere.rails, &evidence);
    if (!slow)
        return;
    answer->only_slow |= !answer->evidence;
    if (answer->evidence)
        text_append(&evidence, "; %s", answer->evidence);
    answer->evidence = keep(s, evidence);
    answer->grade = GRADE_FAIL;
    answer->rails |= slow;
}

static bool run_and_judge(struct stage_state *s, const struct cluster_round *round,
                          struct locate_result *answers)
{
    display_begin(&s->c->display, "  locating, round %zu", ++s->search_rounds);
    bool ran = run_round(s, round, false);
    for (size_t host = 0; host < s->c->count; host++)
        s->absent[host] |= s->c->out[host];
    for (size_t t = 0; ran && t < round->team_count; t++) {
        judge_attempt(s, &s->attempts[s->first + t]);
        answers[t] = s->attempts[s->first + t].answer;
    }
    show_round(s);
    return ran;
}

/* Teams may slow each other on uplinks that are fewer than the ports by design. So the slow ones
 * run again in two halves, until each has passed or has been slow alone. */
static bool run_for_search(void *state, const struct cluster_round *round,
                           struct locate_result *answers)
{
    struct stage_state *s = state;
    bool ran = run_and_judge(s, round, answers);
    if (!ran || round->team_count == 1 || stage_is_in_domains(s->plan))
        return ran;
    size_t *slow = xcalloc(round->team_count, sizeof *slow), count = 0;
    struct locate_result *again = xcalloc(round->team_count, sizeof *again);
    for (size_t t = 0; t < round->team_count; t++)
        if (answers[t].only_slow && !team_has_any(round_team(round, t), s->absent))
            slow[count++] = t;
    for (size_t half = 0; ran && half < MIN(count, (size_t)2); half++) {
        struct cluster_round fewer = {0};
        for (size_t i = half; i < count; i += 2)
            round_add(&fewer, round_team(round, slow[i]));
        ran = run_for_search(s, &fewer, again);
        for (size_t i = half; ran && i < count; i += 2)
            answers[slow[i]] = again[i / 2];
        round_free(&fewer);
    }
    free(again);
    free(slow);
    return ran;
}

/* Whether any team worked, on some rail. */
static bool run_pattern(struct stage_state *s, const struct cluster_rounds *rounds, bool any_works)
{
    for (size_t r = 0; r < rounds->count && !cluster_stopped(s->c) &&
                       (any_works || s->pattern_rounds < MOST_FAILED_ROUNDS);
         r++) {
        struct cluster_round round = {0};
        for (size_t t = 0; t < rounds->items[r].team_count; t++)
            if (!team_has_any(round_team(&rounds->items[r], t), s->c->out))
                round_add(&round, round_team(&rounds->items[r], t));
        if (round.team_count) {
            display_begin(&s->c->display, "%s, %s %zu/%zu", s->plan->bench, s->plan->level, r + 1,
                          rounds->count);
            s->pattern_rounds++;
            run_round(s, &round, true);
            show_round(s);
            for (size_t i = s->first; i < s->attempt_count; i++)
                any_works |= s->attempts[i].answer.rails != ALL_RAILS;
        }
        round_free(&round);
    }
    return any_works;
}

static void run_patterns(struct stage_state *s)
{
    struct cluster_run *c = s->c;
    enum stage_kind kind = s->plan->kind;
    bool any_works = run_pattern(s, &s->plan->rounds, false);
    for (size_t host = 0; host < c->count && !stage_is_in_domains(s->plan); host++) {
        const struct head_hello *hello = &c->head.hellos[host];
        s->rates[host] = kind == STAGE_TCP || !hello->ports ? hello->interface_gbps
                         : kind == STAGE_RDMA               ? hello->port_gbps
                                                            : hello->port_gbps * hello->ports;
    }
    if (!any_works || kind > STAGE_PAIRS || c->plan.options.pattern == PATTERN_PAIR_WISE)
        return;
    struct cluster_rounds rounds = pattern_like_with_like(c->count, c->out, s->rates);
    run_pattern(s, &rounds, true);
    rounds_free(&rounds);
}

/* A rail that is dead everywhere would leave no node good, and so hide every other fault. */
static void find_dead_rails(struct stage_state *s)
{
    struct locate_result common = {.rails = ALL_RAILS};
    const struct team_attempt *first = NULL;
    bool apart = false; /* some two of them have no host in common */
    for (const struct team_attempt *a = s->attempts; a && a < s->attempts + s->attempt_count; a++) {
        if (a->is_void || a->answer.rails == ALL_RAILS)
            continue;
        uint64_t rails = common.rails & a->answer.rails;
        if (rails == a->answer.rails || !first)
            common = a->answer;
        common.rails = rails;
        first = first ? first : a;
        const uint32_t *x = first->team.hosts, *y = a->team.hosts;
        apart |= x[0] != y[0] && x[0] != y[1] && x[1] != y[0] && x[1] != y[1];
    }
    if (!apart || !common.rails || cluster_count_present(s->c) < FEWEST_FOR_A_RAIL)
        return;
    if (common.only_slow) { /* perhaps only because all ran at once */
        struct cluster_round one = {0};
        struct locate_result alone = {0};
        round_add(&one, first->team);
        run_and_judge(s, &one, &alone);
        common.rails &= alone.rails;
        round_free(&one);
    }
    if (common.rails)
        s->everywhere = common;
}

double stage_tolerance(const struct cluster_run *c, enum stage_kind kind)
{
    if (c->plan.options.tolerance)
        return c->plan.options.tolerance;
    return c->one_machine ? 1 : kind == STAGE_TCP ? TCP_TOLERANCE : LIKE_JOBS_TOLERANCE;
}

static size_t count_pairs(const struct stage_state *s)
{
    struct map met = {0};
    size_t count = 0;
    for (const struct team_attempt *a = s->attempts; a && a < s->attempts + s->attempt_count; a++)
        if (a->team.count == 2 && !a->is_void && a->answer.grade != GRADE_INFO)
            count += map_get_or_set(&met, KEY(key_of_number(team_pair_id(a->team)).text), count) ==
                     count;
    map_free(&met);
    return count;
}

/* A sentence for the report, and the same for scripts. */
static void describe(struct stage_state *s, size_t present, struct readings_headline headline)
{
    struct cluster_run *c = s->c;
    const struct stage_plan *plan = s->plan;
    json_object *fact = json_object_new_object();
    size_t pairs = count_pairs(s), all = c->count * (c->count - 1) / 2;
    char *note = stage_is_in_domains(plan)
                     ? xformat("NVLink (%s): ", plan->bench)
                     : xformat("%c%s (%s): ", toupper(*plan->phase), plan->phase + 1, plan->bench);
    if (headline.metric) {
        json_set_text(fact, "metric", headline.metric);
        json_set_text(fact, "unit", headline.unit);
        json_set_number(fact, "median", headline.median);
        json_set_number(fact, "least", headline.least);
    }
    json_set_text(fact, "phase", plan->phase);
    json_set_text(fact, "bench", plan->bench);
    json_set_text(fact, "level", plan->level);
    json_set_integer(fact, "nodes", (int64_t)present);
    json_set_integer(fact, "rounds", (int64_t)s->pattern_rounds);
    json_set_integer(fact, "search_rounds", (int64_t)s->search_rounds);
    bool compared = s->tolerance < 1 && readings_have_baseline(&s->readings);
    if (compared)
        json_set_number(fact, "tolerance", s->tolerance);
    if (plan->kind <= STAGE_PAIRS) {
        json_set_integer(fact, "pairs", (int64_t)pairs);
        json_set_number(fact, "share_of_pairs", (double)pairs / (double)all);
        text_append(&note, "%zu of %zu pairs tested (%s%%) in %zu round%s", pairs, all,
                    format_figure(100.0 * (double)pairs / (double)all).text, s->pattern_rounds,
                    s->pattern_rounds == 1 ? "" : "s");
    } else {
        text_append(&note, "%zu node%s %s", present, present == 1 ? "" : "s",
                    stage_is_in_domains(plan)    ? "in their domains"
                    : plan->kind == STAGE_GROUPS ? "in groups"
                                                 : "together");
    }
    if (s->search_rounds)
        text_append(&note, ", with %zu round%s to locate faults", s->search_rounds,
                    s->search_rounds == 1 ? "" : "s");
    if (headline.metric)
        text_append(&note, "; %s %s %s", headline.metric, format_figure(headline.median).text,
                    headline.unit);
    if (headline.least < headline.median)
        text_append(&note, " (the median; the least that passed is %s)",
                    format_figure(headline.least).text);
    transports_describe(&s->transports, &note);
    bool could_compare = headline.metric && plan->kind < STAGE_ALL && s->tolerance < 1;
    text_append(&note, could_compare && !compared ? "; too few to compare." : ".");
    cluster_note(c, note);
    json_object_array_add(c->facts, fact);
}

/* Only teams that passed stand for their hosts, so that none is marked down for its partner. */
static bool conclude(struct stage_state *s, struct located_faults faults, size_t present)
{
    struct cluster_run *c = s->c;
    const struct team_attempt **counted = xcalloc(s->attempt_count, sizeof *counted);
    size_t count = 0;
    for (const struct team_attempt *a = s->attempts; a && a < s->attempts + s->attempt_count; a++)
        if (a->answer.grade == GRADE_PASS && !a->is_void && !a->crosses &&
            (a->of_pattern || s->plan->kind <= STAGE_PAIRS))
            counted[count++] = a;
    if (s->plan->kind == STAGE_RDMA)
        readings_draw_pairs(c, &s->readings, s->attempts, s->attempt_count);
    readings_draw_rates(c, &s->readings, counted, count,
                        stage_is_in_domains(s->plan) ? " over NVLink" : "");
    bool known = store_has_phase(c, s->name);
    if (!known && s->everywhere.rails)
        blame_rails(c, s->plan, s->everywhere);
    if (!known)
        readings_store(c, &s->readings, counted, count, s->everywhere.rails, s->plan->level);
    if (!known)
        transports_blame(c, s->plan, &s->transports);
    blame_faults(c, s->plan, faults, known);
    if (!known)
        store_end_phase(c, s->name, NULL);
    describe(s, present, readings_headline(&s->readings, counted, count));
    free(counted);
    return count > 0;
}

/* Among the hosts of `team`, or with NULL among all. */
static void search_among(struct stage_state *s, const struct cluster_team *team, size_t attempts,
                         struct located_faults *faults)
{
    struct cluster_run *c = s->c;
    for (size_t host = 0; host < c->count; host++)
        s->absent[host] = team || c->out[host];
    for (size_t i = 0; team && i < team->count; i++)
        s->absent[team->hosts[i]] = c->out[team->hosts[i]];
    struct search *search = search_new(c->count, s->absent);
    search_set_rates(search, s->rates);
    struct map slow = {0}; /* a pair that the pattern found slow twice has still not run alone */
    for (size_t i = 0; i < attempts && !cluster_stopped(c); i++) {
        const struct team_attempt *a = &s->attempts[i];
        if (!a->answer.only_slow || a->team.count != 2 ||
            map_get_or_set(&slow, KEY(key_of_number(team_pair_id(a->team)).text), i) == i)
            search_note(search, a->team, a->answer);
    }
    map_free(&slow);
    struct located_faults found =
        search_finish(search, cluster_stopped(c) ? NULL : run_for_search, s);
    for (size_t i = 0; i < found.count; i++)
        *APPEND(faults->items, faults->count) = found.items[i];
    free(found.items);
}

/* A partner from another NVLink domain would fail whoever is at fault. */
static struct located_faults locate(struct stage_state *s)
{
    struct located_faults faults = {0};
    size_t attempts = s->attempt_count;
    for (size_t i = 0; i < attempts && !cluster_stopped(s->c); i++)
        judge_attempt(s, &s->attempts[i]);
    if (!stage_is_in_domains(s->plan))
        search_among(s, NULL, attempts, &faults);
    for (size_t i = 0; i < attempts && stage_is_in_domains(s->plan); i++) {
        struct cluster_team domain = s->attempts[i].team;
        search_among(s, &domain, attempts, &faults);
    }
    return faults;
}

/* Pairs that cross the spine together share its links, which that phase has judged. So a host's
 * speed is judged with a neighbour on its leaf, if it has one. */
static bool *find_local(const struct cluster_run *c, const struct stage_plan *plan)
{
    bool *local = xcalloc(c->count, sizeof *local);
    if (!c->spine_judged || plan->kind > STAGE_PAIRS)
        return local;
    struct cluster_rounds rounds = spine_local_rounds(&c->spine, c->out);
    for (size_t r = 0; r < rounds.count && rounds.items->team_count >= LIKE_JOBS_FEWEST; r++)
        for (size_t i = 0; i < rounds.items[r].host_count; i++)
            local[rounds.items[r].hosts[i]] = true;
    rounds_free(&rounds);
    return local;
}

bool stage_run_once(struct cluster_run *c, const struct stage_plan *plan, int attempt, bool *passed)
{
    size_t present =
        stage_is_in_domains(plan) ? plan->rounds.items->host_count : cluster_count_present(c);
    char *name = xformat("%s %s %d", plan->bench, plan->level, attempt);
    struct stage_state s = {c, plan, name, .tolerance = stage_tolerance(c, plan->kind)};
    s.troubles = xcalloc(c->count, sizeof *s.troubles);
    s.named = xcalloc(c->count, sizeof *s.named);
    s.absent = xcalloc(c->count, sizeof *s.absent);
    s.local = find_local(c, plan);
    s.rates = xcalloc(c->count, sizeof *s.rates);
    run_patterns(&s);
    find_dead_rails(&s);
    readings_learn(&s.readings, s.attempts, s.attempt_count);
    struct located_faults faults = locate(&s);
    bool any = !cluster_stopped(c) && conclude(&s, faults, present);
    faults_free(&faults);
    for (size_t host = 0; host < c->count; host++)
        c->out[host] |= s.named[host];
    for (size_t i = 0; i < s.attempt_count; i++) {
        const struct team_attempt *a = &s.attempts[i];
        for (size_t m = 0; passed && a->of_pattern && m < a->team.count; m++)
            passed[a->team.hosts[m]] = a->answer.grade == GRADE_PASS && !a->is_void;
        free((void *)s.attempts[i].team.hosts);
        free(s.attempts[i].readings);
    }
    for (size_t i = 0; i < s.text_count; i++)
        free(s.texts[i]);
    readings_free(&s.readings);
    transports_free(&s.transports);
    free(s.texts);
    free(s.attempts);
    free(s.troubles);
    free(s.named);
    free(s.absent);
    free(s.local);
    free(s.rates);
    map_free(&s.told);
    free(name);
    return any;
}

bool stage_run(struct cluster_run *c, enum stage_kind kind)
{
    for (int attempt = 1; attempt <= (kind >= STAGE_ALL ? STAGE_WHOLE_ATTEMPTS : 1); attempt++) {
        size_t present = cluster_count_present(c);
        struct stage_plan plan = stage_plan_make(c, kind);
        bool adds = plan.rounds.count || (kind != STAGE_GROUPS && kind != STAGE_ALL);
        bool passed = plan.options && adds && present && !cluster_stopped(c) &&
                      stage_run_once(c, &plan, attempt, NULL);
        rounds_free(&plan.rounds);
        if (passed || cluster_count_present(c) == present)
            return passed;
    }
    return false;
}
