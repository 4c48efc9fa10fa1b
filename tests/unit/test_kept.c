/* Checks every few hours for months, into a folder that holds few of them. */
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "record/kept.h"
#include "unit.h"

enum { START = 1767225600, HOUR = 3600, DAY = 24 * HOUR }; /* 2026-01-01 */

static char folder[] = "/tmp/assay-kept-XXXXXX";

static void store(int time, int state, bool failed, uint64_t most_bytes)
{
    json_object *records = json_object_new_array(), *header = json_object_new_object();
    json_set_text(header, "node", "n01");
    json_set_format(header, "run", "%d", time);
    json_set_number(header, "time", time);
    json_object_array_add(records, header);
    struct kept_check check = {records, json_object_new_int(state), failed};
    assert_int_equal(kept_store(folder, most_bytes, &check, &(struct err){0}), ST_OK);
    json_object_put(check.state);
    json_object_put(records);
}

static size_t count_files(const char *pattern, uint64_t *bytes, bool remove)
{
    char *path = xformat("%s/n01/%s", folder, pattern);
    glob_t found = {0};
    glob(path, 0, NULL, &found);
    size_t count = found.gl_pathc;
    for (size_t i = 0; i < count; i++) {
        struct stat about;
        assert_int_equal(stat(found.gl_pathv[i], &about), 0);
        *bytes += (uint64_t)about.st_size;
        if (remove)
            unlink(found.gl_pathv[i]);
    }
    globfree(&found);
    free(path);
    return count;
}

static size_t count(const char *pattern)
{
    return count_files(pattern, &(uint64_t){0}, false);
}

static int empty_folder(void **state)
{
    (void)state;
    count_files("*", &(uint64_t){0}, true);
    return 0;
}

static void like_checks_are_thinned_with_age(void **state)
{
    (void)state;
    for (int time = 0; time <= 4 * DAY; time += HOUR / 2)
        store(START + time, 0, false, UINT64_MAX);
    assert_int_equal(count("*-20260101T*"), 1);
    assert_int_equal(count("*-20260102T*"), 1);
    assert_int_equal(count("*-20260103T*"), 24);
    assert_int_equal(count("*-20260104T*"), 25);
}

static void a_flood_pushes_out_neither_the_weeks_nor_a_failure(void **state)
{
    (void)state;
    enum { MOST = 2400, WEEKS = 6 }; /* about 32 files */
    for (int day = 0; day < 7 * WEEKS; day++) {
        store(START + day * DAY, 0, false, MOST);
        if (day == 3) {
            store(START + day * DAY + HOUR, 1, true, MOST);
            store(START + day * DAY + 2 * HOUR, 0, false, MOST);
        }
    }
    for (int i = 0; i < 120; i++) /* a warning and a failure that come and go */
        store(START + 7 * WEEKS * DAY + 300 * i, 2 + i % 3, i % 3 == 2, MOST);
    uint64_t bytes = 0;
    count_files("*", &bytes, false);
    assert_in_range(bytes, MOST - 200, MOST);
    assert_int_equal(count("*-20260104T01*-fail-*"), 1);
    assert_int_equal(count("*-20260104T02*"), 1);
    for (int i = 0; i < 120; i++) /* a new failure each time */
        store(START + (7 * WEEKS + 1) * DAY + 300 * i, 10 + i, true, MOST);
    static const char *const weeks[] = {"*0101T*", "*0108T*", "*0115T*",
                                        "*0122T*", "*0129T*", "*0205T*"};
    for (size_t i = 0; i < COUNT(weeks); i++)
        assert_int_equal(count(weeks[i]), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(like_checks_are_thinned_with_age, empty_folder),
        cmocka_unit_test_teardown(a_flood_pushes_out_neither_the_weeks_nor_a_failure, empty_folder),
    };
    if (!mkdtemp(folder))
        return 1;
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    char *inner = xformat("%s/n01", folder);
    rmdir(inner);
    rmdir(folder);
    free(inner);
    return failures;
}
