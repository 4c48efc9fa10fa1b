#include "unit/unit.h"

#include "base/alloc.h"
#include "base/units.h"
#include "bench/training/agreement.h"
#include "bench/training/figures.h"
#include "engine/train/batch.h"
#include "engine/train/state.h"

static const struct gpt_shape two_heads = {2, 128, 2, 64, 64, 1}, least = {1, 64, 1, 64, 64, 1};

static int open_host(void **state)
{
    json_object *record = json_tokener_parse("{\"ordinal\": 0}");
    *state = device_open(&(struct part){.name = "numa0", .backend = "host", .json = record},
                         &(struct err){0});
    json_object_put(record);
    return !*state;
}

static int close_host(void **state)
{
    device_close(*state);
    return 0;
}

static struct trainer *create(void **state, struct gpt_shape shape, uint64_t seed)
{
    struct err e = {0};
    struct trainer *t = trainer_create(
        *state, &(struct trainer_request){.shape = shape, .seed = seed}, UINT64_MAX, &e);
    assert_string_equal(e.text, "");
    return t;
}

static void the_reference_model_has_its_known_size(void **state)
{
    (void)state;
    const struct gpt_shape *shape = &gpt_sizes[GPT_1B3];
    assert_int_equal(gpt_parameters(shape), 1315819520);
    assert_int_equal(gpt_parameters(&gpt_sizes[GPT_125M]), 124475904);
    assert_near(gpt_flops_per_token(shape), 6 * (1207959552.0 + 103022592) + 603979776, 0);
    assert_true((double)trainer_bytes(shape, true) < 44.8 * (double)GIB); /* torch.compile's */
    for (int size = 0; size < GPT_SIZES; size++)
        assert_int_equal(gpt_shape_check(&gpt_sizes[size], &(struct err){0}), ST_OK);
}

static void batches_are_fresh_and_their_chains_hold_each_token_once(void **state)
{
    (void)state;
    enum { ROWS = 256 };
    struct train_token batch[ROWS], other[ROWS];
    for (int i = 0; i < 20; i++) {
        batch_make(&gpt_sizes[GPT_TINY], (uint64_t)i, i, i, batch);
        for (int changed = 0; changed < 3; changed++) {
            batch_make(&gpt_sizes[GPT_TINY], (uint64_t)i + (changed == 0), i + (changed == 1),
                       i + (changed == 2), other);
            assert_memory_not_equal(batch, other, sizeof batch);
        }
        int visits[ROWS] = {0}, chains[256] = {0};
        for (int row = 0; row < ROWS; row++) {
            assert_in_range(batch[row].target, 0, 255);
            assert_true(row % 64 == 63 || batch[row].target == batch[row + 1].input);
            assert_in_range(chains[batch[row].input] += batch[row].leads, 1, 1);
            for (int at = batch[row].leads ? row : -1; at >= 0; at = batch[at].next)
                visits[at] += batch[at].input == batch[row].input ? 1 : 2;
            assert_int_equal(visits[row], 1);
        }
    }
}

static double loss_at(struct trainer *t, struct gpt_span span, const float *weights,
                      const float *direction, double distance)
{
    for (uint64_t i = span.first; i < span.first + span.count; i++)
        t->master[i] = weights[i] + (float)distance * direction[i];
    pass_forward(t, &(struct err){0});
    return *t->loss;
}

/* Along a tensor's gradient the loss must rise by that gradient's norm. The steps before it move
 * the gains from 1 and the biases from 0. */
static void each_gradient_is_the_slope_of_the_loss(void **state)
{
    struct err e = {0};
    struct trainer *t = create(state, two_heads, 1);
    float *weights = xcalloc(t->parameters, sizeof(float));
    float *gradients = xcalloc(t->parameters, sizeof(float));
    trainer_run(t, 3, (struct step_result[3]){0}, NULL, NULL, &e);
    trainer_probe(t, false, &e);
    trainer_read(t, TRAINER_WEIGHTS, weights, &e);
    trainer_read(t, TRAINER_GRADIENTS, gradients, &e);
    for (enum gpt_tensor tensor = 0; tensor < TENSOR_KINDS; tensor++) {
        struct gpt_span span = gpt_span_of(&two_heads, tensor, 0);
        double squares = 0;
        for (uint64_t i = span.first; i < span.first + span.count; i++)
            squares += gradients[i] * gradients[i];
        double rise = 5e-4, distance = rise / squares;
        double found = loss_at(t, span, weights, gradients, distance) -
                       loss_at(t, span, weights, gradients, -distance);
        assert_near(found / 2, rise, 0.01 * rise);
        memcpy(t->master, weights, t->parameters * sizeof(float));
    }
    free(gradients);
    free(weights);
    trainer_free(t);
}

static void fused_epilogues_give_the_same_gradients(void **state)
{
    struct err e = {0};
    struct trainer *t = create(state, least, 1);
    float *plain = xcalloc(t->parameters, sizeof(float));
    uint64_t hash = trainer_probe(t, false, &e);
    trainer_read(t, TRAINER_GRADIENTS, plain, &e);
    assert_int_equal(trainer_tune(t, &e), hash);
    int fused = 0;
    for (int i = 0; i < LINEARS * DIRECTIONS; i++) {
        struct trainer_product *p = &t->products[i / DIRECTIONS][i % DIRECTIONS];
        assert_int_equal(p->tried, p->fused ? p->candidates * TRIALS : 0);
        p->chosen = p->candidates - 1;
        fused += p->fused != NULL;
    }
    assert_int_equal(fused, 3);
    memset(t->gradients, 0xff, t->parameters * sizeof(float));
    assert_int_not_equal(trainer_probe(t, true, &e), hash);
    for (uint64_t i = 0; i < t->parameters; i++)
        assert_near(((float *)t->gradients)[i], plain[i], 1e-6);
    assert_int_equal(trainer_probe(t, false, &e), hash);
    free(plain);
    trainer_free(t);
}

static void algorithms_pass_from_one_trainer_to_another(void **state)
{
    struct err e = {0};
    struct trainer *a = create(state, least, 1), *b = create(state, least, 1);
    assert_int_equal(trainer_kind(a), trainer_kind(b));
    a->products[LINEAR_OUT][TO_INPUT].chosen = a->products[LINEAR_QKV][TO_WEIGHT].chosen = 1;
    assert_int_not_equal(trainer_probe(a, true, &e), trainer_probe(b, true, &e));
    trainer_use_algorithms(b, trainer_algorithms(a));
    assert_int_equal(trainer_probe(a, true, &e), trainer_probe(b, true, &e));
    b->products[LINEAR_IN][FORWARD].candidates--;
    assert_int_not_equal(trainer_kind(a), trainer_kind(b));
    trainer_free(a);
    trainer_free(b);
}

static void the_fastest_candidate_is_chosen_though_one_trial_was_held_up(void **state)
{
    struct trainer *t = create(state, least, 1);
    struct trainer_product *p = &t->products[LINEAR_IN][FORWARD];
    p->candidates = 4;
    memcpy(p->trials_s,
           (double[][TRIALS]){
               {8, 8, 8, 8}, {INFINITY, INFINITY, INFINITY, INFINITY}, {99, 7, 7, 7}, {9, 9, 1, 9}},
           4 * sizeof *p->trials_s);
    products_choose(t);
    assert_int_equal(p->chosen, 2);
    trainer_free(t);
}

static void every_operation_of_a_step_has_a_hash(void **state)
{
    struct err e = {0};
    struct trainer *t = create(state, gpt_sizes[GPT_TINY], 1);
    size_t count = trainer_operation_count(t);
    uint64_t *hashes = xcalloc(2 * count, sizeof *hashes);
    trainer_hash_steps(t, hashes);
    trainer_run(t, 2, (struct step_result[2]){0}, NULL, NULL, &e);
    assert_int_equal(t->operations_done, count);
    for (size_t i = 0; i < count; i++)
        assert_true(hashes[i] && hashes[count + i] && hashes[i] != hashes[count + i]);
    free(hashes);
    trainer_free(t);
}

static uint64_t checksum_of(struct queue *queue, const uint32_t *words)
{
    unsigned long long sum = 0;
    struct err e = {0};
    train_enqueue_checksum(
        queue, &(struct train_checksum_args){&sum, {{words, 3}, {words + 12, 1}, {words + 16, 2}}},
        &e);
    assert_int_equal(queue_wait(queue, &e), ST_OK);
    return sum;
}

static void any_flipped_bit_or_swapped_pair_changes_the_checksum(void **state)
{
    struct queue *queue = queue_create(*state, &(struct err){0});
    uint32_t words[24], other[COUNT(words)];
    for (size_t i = 0; i < COUNT(words); i++)
        words[i] = (uint32_t)random_word(1, i);
    uint64_t sum = checksum_of(queue, words);
    for (size_t i = 0; i < COUNT(words); i++) {
        for (size_t change = 0; change < 32 + i; change++) {
            memcpy(other, words, sizeof other);
            other[i] = change < 32 ? words[i] ^ 1u << change : words[change - 32];
            if (change >= 32)
                other[change - 32] = words[i];
            assert_int_not_equal(checksum_of(queue, other), sum);
        }
    }
}

/* The first update moves each weight by the rate, against its gradient, beside the decay. */
static void the_first_update_is_adam_with_decay(void **state)
{
    struct err e = {0};
    struct trainer *t = create(state, least, 1);
    float *before = xcalloc(t->parameters, sizeof(float));
    trainer_read(t, TRAINER_WEIGHTS, before, &e);
    trainer_run(t, 1, &(struct step_result){0}, NULL, NULL, &e);
    double rate = 0.25 / 64 / 10, clipped = 0;
    for (uint64_t i = 0; i < t->parameters; i++) {
        double gradient = t->first[i] / 0.1;
        clipped += gradient * gradient;
        assert_true(gradient * ((float *)t->gradients)[i] >= 0);
        assert_near(t->master[i],
                    before[i] - rate * (0.1 * before[i] + gradient / (fabs(gradient) + 1e-8)),
                    2e-7);
    }
    assert_true(*t->squares > 1.1);
    assert_near(clipped, 1, 1e-4);
    free(before);
    trainer_free(t);
}

static void the_loss_falls_for_every_seed(void **state)
{
    enum { STEPS = 10 }; /* the fewest that the options allow */
    for (uint64_t seed = 1; seed <= 20; seed++) {
        size_t mark = device_mark(*state);
        struct trainer *t = create(state, least, seed);
        struct step_result steps[STEPS];
        double losses[STEPS];
        trainer_run(t, STEPS, steps, NULL, NULL, &(struct err){0});
        for (size_t i = 0; i < STEPS; i++)
            losses[i] = steps[i].loss;
        assert_near(losses[0], log(64), 0.25);
        assert_true(training_loss_fall(losses, STEPS) > 0.1);
        trainer_free(t);
        device_release_to(*state, mark);
    }
}

static void jitter_and_fall_follow_their_definitions(void **state)
{
    (void)state;
    double steps[21];
    for (size_t i = 0; i < COUNT(steps); i++)
        steps[i] = i == 4 ? 9 : i == 7 ? 2.5 : 2;
    assert_near(training_jitter(steps, COUNT(steps)), 0.25, 1e-12);
    assert_near(training_loss_fall((double[]){10, 1, 1, 1, 1, 1, 7, 5}, 8), 0.4, 1e-12);
}

static void votes_match_a_count_by_hand(void **state)
{
    (void)state;
    for (uint64_t round = 0; round < 500; round++) {
        struct agreement_vote votes[9];
        size_t count = 1 + round % COUNT(votes), tally[2][3] = {{0}};
        for (size_t i = 0; i < count; i++) {
            uint64_t word = random_word(round, i);
            votes[i] = (struct agreement_vote){.kind = word >> 63, .value = word % 3};
            tally[votes[i].kind][votes[i].value]++;
        }
        votes_count(votes, count);
        for (const struct agreement_vote *v = votes; v < votes + count; v++) {
            const size_t *of = tally[v->kind];
            bool leads[3];
            for (size_t i = 0; i < 3; i++)
                leads[i] = of[i] > of[(i + 1) % 3] && of[i] > of[(i + 2) % 3];
            assert_int_equal(v->agreeing, of[v->value]);
            assert_int_equal(v->voters, of[0] + of[1] + of[2]);
            assert_int_equal(v->stands, leads[v->value]);
            assert_int_equal(v->decided, leads[0] || leads[1] || leads[2]);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_reference_model_has_its_known_size),
        cmocka_unit_test(batches_are_fresh_and_their_chains_hold_each_token_once),
        cmocka_unit_test(each_gradient_is_the_slope_of_the_loss),
        cmocka_unit_test(fused_epilogues_give_the_same_gradients),
        cmocka_unit_test(algorithms_pass_from_one_trainer_to_another),
        cmocka_unit_test(every_operation_of_a_step_has_a_hash),
        cmocka_unit_test(any_flipped_bit_or_swapped_pair_changes_the_checksum),
        cmocka_unit_test(the_fastest_candidate_is_chosen_though_one_trial_was_held_up),
        cmocka_unit_test(the_first_update_is_adam_with_decay),
        cmocka_unit_test(the_loss_falls_for_every_seed),
        cmocka_unit_test(jitter_and_fall_follow_their_definitions),
        cmocka_unit_test(votes_match_a_count_by_hand),
    };
    return cmocka_run_group_tests(tests, open_host, close_host);
}
