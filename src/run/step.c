#include "run/step.h"

#include <string.h>

#include "base/alloc.h"
#include "base/shell.h"

const struct opt *step_table(const struct bench *bench)
{
    static const struct opt none[1];
    return bench->options ? bench->options : none;
}

static void *default_values(const struct bench *bench)
{
    void *values = xcalloc(1, MAX(bench->options_size, 1));
    opt_defaults(step_table(bench), values);
    return values;
}

void *step_values(const struct step *step, struct err *e)
{
    const struct bench *bench = step->bench;
    void *values = default_values(bench);
    enum status status = ST_OK;
    if (step->options)
        status = opt_from_json(step_table(bench), values, step->options, e);
    if (status == ST_OK && bench->validate)
        status = bench->validate(values, e);
    if (status == ST_OK)
        return values;
    free(values);
    return NULL;
}

enum status step_set(struct step *step, const char *name, const char *text, struct err *e)
{
    const struct opt *opt = opt_find(step_table(step->bench), name);
    if (!opt)
        return err_set(e, ST_INPUT, "%s has no option '%s'; 'assay bench %s --help' lists them",
                       step->bench->name, name, step->bench->name);
    void *scratch = default_values(step->bench);
    enum status status = opt_set(opt, scratch, text, e);
    free(scratch);
    if (status == ST_OK)
        json_set(step->options, opt->name, json_object_new_string(text));
    return status;
}

bool step_keeps_rigour(const struct step *step, const char *name, const char *text)
{
    json_object *before = json_object_new_object(), *after = json_object_new_object();
    json_set(before, name, json_object_get(json_get(step->options, name)));
    json_set(after, name, json_object_new_string(text));
    bool keeps = !opt_find_easier(step->bench->options, before, after, false);
    json_object_put(before);
    json_object_put(after);
    return keeps;
}

json_object *step_selection(const struct step *step)
{
    const struct opt *table = step_table(step->bench);
    void *values = default_values(step->bench);
    json_object *selection = NULL;
    opt_from_json(table, values, step->options, &(struct err){0});
    for (const struct opt *opt = table; opt->name; opt++) {
        if (opt->type != OPT_CHOICES)
            continue;
        unsigned chosen;
        memcpy(&chosen, (char *)values + opt->offset, sizeof chosen);
        json_object *words = json_object_new_array();
        size_t offered = 0;
        for (; opt->choices[offered]; offered++)
            if (chosen >> offered & 1)
                json_object_array_add(words, json_object_new_string(opt->choices[offered]));
        if (!selection)
            selection = json_object_new_object();
        /* With none chosen, the benchmark takes all that the part has. */
        if (chosen && json_length(words) < offered)
            json_set(selection, opt->name, json_object_get(words));
        json_object_put(words);
    }
    free(values);
    return selection;
}

double step_duration_s(const struct step *step)
{
    struct err e = {0};
    void *values = step_values(step, &e);
    double seconds = values && step->bench->duration_s ? step->bench->duration_s(values) : 0;
    free(values);
    return seconds;
}

void command_add_word(char **command, const char *word)
{
    shell_add_word(command, " ", word);
}

void command_add_option(char **command, const char *name, const char *value)
{
    if (!value)
        return;
    shell_add_word(command, " --", name);
    shell_add_word(command, " ", value);
}

char *step_command(const struct step *step)
{
    char *command = xformat("assay bench %s", step->bench->name);
    for (const struct opt *opt = step_table(step->bench); opt->name; opt++) {
        const char *value = json_object_get_string(json_get(step->options, opt->name));
        if (opt->type != OPT_FLAG) {
            command_add_option(&command, opt->name, value);
        } else if (value) {
            shell_add_word(&command, " --", opt->name);
            if (strcmp(value, "true") != 0)
                shell_add_word(&command, "=", value);
        }
    }
    return command;
}
