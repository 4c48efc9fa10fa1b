/* A folder of one node's checks, of bounded size. A file's name says all that thinning needs, so
 * none is read and no lock is held. docs/history.md says which are kept. */
#pragma once

#include "base/json.h"

struct kept_check {
    json_object *records; /* of one run, its `run` record first */
    json_object *state;   /* equal for two checks if the second has nothing new to say */
    bool failed;
};

/* Stores it in FOLDER/NODE/, which it then thins to `most_bytes`. */
enum status kept_store(const char *folder, uint64_t most_bytes, const struct kept_check *check,
                       struct err *e);

/* Whether kept_store gives such names, so that the file may go at any moment. */
bool kept_is_check(const char *path);
