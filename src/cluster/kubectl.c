#include "cluster/kubectl.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/text.h"

#define CALL_S 120.0

/* Warnings and retries come first, and the cause last. */
static const char *last_line(struct child_stream *stream)
{
    const char *last = NULL;
    for (const char *line; (line = child_line(stream, true));)
        last = text_or(line, last);
    return last;
}

static void watch(struct child *child, struct kubectl_call call)
{
    child_stop(child, 0, CALL_S + call.more_s, 1);
    while (!child_is_over(child)) {
        child_poll(&child, 1, call.signals, 1);
        if (child->stage == CHILD_STOPPING &&
            ((call.signals && call.signals->impatient) || (call.abandoned && *call.abandoned)))
            child_stop(child, SIGKILL, 0, 1);
    }
}

enum status kubectl_run(const struct launcher *launcher, struct kubectl_call call, struct err *e)
{
    if (err_failed(e))
        return e->status;
    const char **argv = NULL;
    size_t count = 0;
    for (size_t i = 0; i < launcher->word_count; i++)
        *APPEND(argv, count) = launcher->words[i];
    for (const char *const *word = call.words; *word; word++)
        *APPEND(argv, count) = *word;
    if (call.input)
        *APPEND(argv, count) = "--filename=-";
    if (call.answer)
        *APPEND(argv, count) = "--output=json";
    (void)APPEND(argv, count);

    /* A large cluster's nodes are more than a child's stream keeps. */
    int input = memfd_create("input", MFD_CLOEXEC), output = memfd_create("output", MFD_CLOEXEC);
    if (input < 0 || output < 0 || (call.input && dprintf(input, "%s", json_line(call.input)) < 0))
        err_set(e, ST_SYSTEM, "cannot keep kubectl's input: %m");
    lseek(input, 0, SEEK_SET);
    struct child child;
    struct process_request request = {
        .argv = argv, .input = input, .output = output, .errors = CHILD_ERRORS};
    if (child_start(&child, request, e) == ST_OK)
        watch(&child, call);
    if (call.complaints)
        *call.complaints = xstrdup(child.errors.text);
    if (child.stage > CHILD_STOPPING)
        err_set(e, ST_SYSTEM, "kubectl %s gave no answer in time", *call.words);
    else if (child.process.exit_code != 0)
        err_set(e, ST_SYSTEM, "kubectl %s: %s", *call.words,
                text_or(last_line(&child.errors), process_ending(&child.process).text));
    lseek(output, 0, SEEK_SET);
    if (call.answer && !err_failed(e) &&
        !(*call.answer = json_object_from_fd_ex(output, DEEPEST_NESTING)))
        err_set(e, ST_SYSTEM, "kubectl %s printed no JSON", *call.words);
    child_free(&child);
    close(input);
    close(output);
    free(argv);
    return e->status;
}

enum status kubectl_select_nodes(const struct launcher *launcher, const char *selector,
                                 struct hosts *hosts, struct err *e)
{
    json_object *nodes = NULL, *named = json_object_new_array();
    kubectl_run(launcher,
                (struct kubectl_call){KUBECTL_WORDS("get", "nodes", "--selector", selector),
                                      .answer = &nodes},
                e);
    json_array_foreach (node, json_get(nodes, "items"))
        json_object_array_add(named, json_object_get(json_get(node, "metadata")));
    if (!err_failed(e) && hosts_add_json(hosts, named, e) == ST_OK && !hosts->count)
        err_set(e, ST_INPUT, "--selector: no node matches '%s'", selector);
    json_object_put(named);
    json_object_put(nodes);
    return e->status;
}
