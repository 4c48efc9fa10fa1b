#include "engine/sdc/peers.h"
#include "kernels/shared.h"
#include "unit.h"

enum { MOST_DEVICES = 8, TRIALS = 20 };

struct node {
    uint64_t digests[MOST_DEVICES][TRIALS];
    size_t done[MOST_DEVICES], count;
};

static struct node healthy(uint64_t seed, size_t count)
{
    struct node node = {.count = count};
    for (size_t device = 0; device < count; device++) {
        node.done[device] = TRIALS / 2 + random_word(~seed, device) % (TRIALS / 2);
        for (size_t trial = 0; trial < TRIALS; trial++)
            node.digests[device][trial] = random_word(seed, trial);
    }
    return node;
}

static struct sdc_dispute dispute_of(struct node *node, size_t device)
{
    struct sdc_peer peers[MOST_DEVICES], own = {NULL, node->digests[device], node->done[device]};
    size_t count = 0;
    for (size_t i = 0; i < node->count; i++)
        if (i != device)
            peers[count++] = (struct sdc_peer){NULL, node->digests[i], node->done[i]};
    return sdc_find_dispute(&own, peers, count);
}

static void devices_of_any_speed_confirm_what_enough_have_done(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 200; seed++) {
        struct node node = healthy(seed, 1 + seed % MOST_DEVICES);
        size_t shared = 0;
        for (size_t trial = 0; trial < node.done[0]; trial++) {
            size_t devices = 0;
            for (size_t i = 0; i < node.count; i++)
                devices += trial < node.done[i];
            shared += devices >= (node.count > 2 ? 3 : 2);
        }
        struct sdc_dispute dispute = dispute_of(&node, 0);
        assert_false(dispute.found);
        assert_int_equal(dispute.compared, shared);
    }
}

/* The first goes wrong at any time, and a second early enough to be outvoted. */
static void no_healthy_device_is_blamed_for_being_as_fast_as_bad_ones(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 2000; seed++) {
        struct node node = healthy(seed, 3 + seed % (MOST_DEVICES - 2));
        size_t bad = node.count > 3 ? 2 : 1;
        for (size_t i = 0; i < bad; i++)
            for (size_t trial = mix64(seed + i) % (TRIALS / (i + 1)); trial < TRIALS; trial++)
                node.digests[i][trial] += i + 1;
        for (size_t device = bad; device < node.count; device++)
            assert_false(dispute_of(&node, device).found);
    }
}

static void one_wrong_device_is_outvoted_by_two_and_tied_with_one(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 500; seed++) {
        struct node node = healthy(seed, 2 + seed % (MOST_DEVICES - 1));
        size_t bad = mix64(seed) % node.count, trial = mix64(~seed) % (TRIALS / 2);
        node.digests[bad][trial] ^= 1ull << seed % 64;
        for (size_t device = 0; device < node.count; device++) {
            struct sdc_dispute dispute = dispute_of(&node, device);
            assert_int_equal(dispute.found, device == bad || node.count == 2);
            if (!dispute.found)
                continue;
            assert_int_equal(dispute.trial, trial);
            assert_int_equal(dispute.with, 1);
            assert_int_equal(dispute.against, node.count - 1);
        }
    }
}

static void a_trial_that_one_device_did_not_finish_is_no_dispute(void **state)
{
    (void)state;
    struct node node = healthy(1, 2);
    size_t all = dispute_of(&node, 0).compared;
    node.digests[1][3] = 0;
    for (size_t device = 0; device < 2; device++) {
        assert_false(dispute_of(&node, device).found);
        assert_int_equal(dispute_of(&node, device).compared, all - 1);
    }
}

static void once_all_have_done_the_disputed_trials_any_wrong_one_is_outvoted(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 2000; seed++) {
        struct node node = healthy(seed, 3 + seed % (MOST_DEVICES - 2));
        size_t bad = mix64(seed) % node.count, trial = mix64(~seed) % node.done[bad], voters = 0;
        struct sdc_peer all[MOST_DEVICES];
        for (size_t i = 0; i < node.count; i++) {
            all[i] = (struct sdc_peer){NULL, node.digests[i], node.done[i]};
            voters += trial < node.done[i];
        }
        assert_int_equal(sdc_disputed_trials(all, all + 1, node.count - 1), 0);
        node.digests[bad][trial]++;
        size_t disputed = sdc_disputed_trials(all, all + 1, node.count - 1);
        assert_int_equal(disputed, voters > 1 ? trial + 1 : 0);
        for (size_t i = 0; i < node.count; i++)
            node.done[i] = node.done[i] < disputed ? disputed : node.done[i];
        for (size_t i = 0; i < node.count; i++)
            assert_int_equal(dispute_of(&node, i).found, i == bad && voters > 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(devices_of_any_speed_confirm_what_enough_have_done),
        cmocka_unit_test(no_healthy_device_is_blamed_for_being_as_fast_as_bad_ones),
        cmocka_unit_test(one_wrong_device_is_outvoted_by_two_and_tied_with_one),
        cmocka_unit_test(a_trial_that_one_device_did_not_finish_is_no_dispute),
        cmocka_unit_test(once_all_have_done_the_disputed_trials_any_wrong_one_is_outvoted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
