#include "judge/limits.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/embedded.h"
#include "base/yaml.h"
#include "catalog/benchmarks.h"
#include "catalog/gpus.h"
#include "judge/state.h"

#define DEPTH_LIMIT 64

struct folding {
    json_object *out;
    /* A set is in `met` once it is opened, and in `layers` once it is folded in. */
    struct map layers, met;
    int depth;
};

/* Where a document came from. `path` is NULL for a shipped one. */
struct origin {
    const char *path;
    int layer;
};

static int fold_named(struct folding *f, const char *name, const char *beside, json_object *at,
                      struct err *e);

/* An absent key and one with nothing after its colon are the same to whoever typed the file. */
static json_object *section(json_object *document, const char *key)
{
    json_object *value = json_get(document, key);
    const char *text = scalar_text(value);
    return text && !*text ? NULL : value;
}

static void set_place(json_object *copy, json_object *entry)
{
    struct err place = {0};
    yaml_error(&place, entry, "%s", "");
    char *end = strrchr(place.text, ':');
    if (end)
        *end = '\0';
    const char *slash = strrchr(place.text, '/');
    json_set_text(copy, "at", slash ? slash + 1 : place.text);
}

static enum status fold_rule(struct folding *f, json_object *entry, struct origin origin,
                             struct err *e)
{
    static const char *const keys[] = {"metric", "min",     "max",    "siblings", "level",
                                       "source", "basis",   "models", "method",   "required",
                                       "speed",  "message", "cause",  "action",   NULL};
    struct rule rule;
    if (yaml_check_keys(entry, keys, e) || rule_parse(entry, &rule, e))
        return e->status;
    /* A site's own catalog may lack models that the shipped limits name. */
    for (size_t i = 0; origin.path && i < alternatives_count(rule.models); i++) {
        json_object *model = alternatives_at(rule.models, i);
        char *name = xstrdup(scalar_text(model));
        for (char *c = name; *c; c++)
            *c = (char)tolower((unsigned char)*c);
        if (!catalog_gpu_named(scalar_text(model), e) && !catalog_gpu_named(name, e))
            yaml_error(e, model, "models: \"%s\" is not a name in gpus.yaml, such as h100-sxm",
                       scalar_text(model));
        free(name);
    }
    json_object *copy = json_object_new_object();
    json_object_object_foreach (entry, key, value)
        json_set(copy, key, json_object_get(value));
    if (origin.path) {
        if (!json_get(copy, "basis"))
            json_set_text(copy, "basis", "site");
        json_set_integer(copy, "layer", origin.layer);
        set_place(copy, entry);
    }
    json_object_array_add(json_ensure_array(f->out, "limits"), copy);
    return e->status;
}

static enum status fold_demands(struct folding *f, json_object *document, struct err *e)
{
    json_object *expect = section(document, "expect"), *require = section(document, "require");
    if (expect && expect_fold(f->out, expect, e))
        return e->status;
    for (size_t i = 0; i < alternatives_count(require); i++) {
        json_object *bench = alternatives_at(require, i);
        const char *name = scalar_text(bench);
        if (!name || !*name || name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_")])
            return yaml_error(e, bench ? bench : require,
                              "require: expected benchmark names in lower case, as in [hbm, gemm]");
        json_object *all = json_ensure_array(f->out, "require");
        if (map_get_or_set(&f->met, KEY("require", name), json_length(all)) == json_length(all))
            json_object_array_add(all, json_object_get(bench));
    }
    return ST_OK;
}

/* Takes ownership of the document, which is NULL if it did not load. Returns its layer. */
static int fold_document(struct folding *f, json_object *document, const char *path, struct err *e)
{
    static const char *const keys[] = {"extends", "expect", "require", "limits", NULL};
    struct origin origin = {.path = path, .layer = path != NULL};
    if (!document || yaml_check_keys(document, keys, e))
        goto release;
    json_object *extends = section(document, "extends"), *limits = section(document, "limits");
    for (size_t i = 0; i < alternatives_count(extends) && !err_failed(e); i++) {
        json_object *base = alternatives_at(extends, i);
        if (!scalar_text(base)) {
            yaml_error(e, extends, "extends: expected a name, a path or a list of them");
            break;
        }
        int below = fold_named(f, scalar_text(base), path, base, e);
        if (path)
            origin.layer = MAX(origin.layer, below + 1);
    }
    if (limits && !json_object_is_type(limits, json_type_array))
        yaml_error(e, limits, "limits: expected a list, each entry starting with \"- \"");
    for (size_t i = 0; i < json_length(limits) && !err_failed(e); i++)
        fold_rule(f, json_at(limits, i), origin, e);
    if (!err_failed(e))
        fold_demands(f, document, e);
release:
    json_object_put(document);
    return origin.layer;
}

static void fold_default(struct folding *f, struct err *e)
{
    for (const struct embedded *file = embedded_files; file->name && !err_failed(e); file++)
        if (!fnmatch("data/limits/default/*.yaml", file->name, 0))
            fold_document(f, yaml_load_data(file->name + strlen("data/"), e), NULL, e);
}

/* NULL with no error if no such set is shipped. */
static json_object *load_shipped(const char *name, struct err *e)
{
    struct err why = {0};
    char *file = xformat("limits/%s.yaml", name);
    json_object *document = yaml_load_data(file, &why);
    free(file);
    if (!document && why.status != ST_UNAVAILABLE)
        err_set(e, why.status, "%s", why.text);
    return document;
}

static int refuse(json_object *at, const char *name, const char *why, struct err *e)
{
    if (at)
        yaml_error(e, at, "extends: \"%s\" %s", name, why);
    else
        err_set(e, ST_INPUT, "limits \"%s\": %s", name, why);
    return 0;
}

static char *resolve_path(const char *name, const char *beside)
{
    const char *slash = beside && name[0] != '/' ? strrchr(beside, '/') : NULL;
    return slash ? xformat("%.*s/%s", (int)(slash - beside), beside, name) : xstrdup(name);
}

/* A bare word is a shipped set where there is one, so a stray file cannot stand in for it. */
static int fold_named(struct folding *f, const char *name, const char *beside, json_object *at,
                      struct err *e)
{
    bool is_default = !strcmp(name, "default");
    json_object *shipped = is_default || strpbrk(name, "/.") ? NULL : load_shipped(name, e);
    char *path = is_default || shipped ? NULL : resolve_path(name, beside);
    char *real = path ? realpath(path, NULL) : NULL;
    struct map_key key = KEY(path ? "file" : "shipped", real ? real : path ? path : name);
    size_t known = map_get(&f->layers, key);
    int layer = 0;
    if (known != MAP_NONE) {
        layer = (int)known;
    } else if (map_get(&f->met, key) != MAP_NONE) {
        refuse(at, name, "extends this file in turn, which makes a cycle", e);
    } else if (f->depth == DEPTH_LIMIT) {
        refuse(at, name, "lies more than 64 files deep", e);
    } else if (path && access(path, F_OK)) {
        refuse(at, name, "is neither a file nor a shipped set (default, h100-8gpu, h100-targets)",
               e);
    } else {
        map_set(&f->met, key, 0);
        f->depth++;
        if (is_default)
            fold_default(f, e);
        else
            layer = fold_document(f, path ? yaml_load_file(path, e) : json_object_get(shipped),
                                  path, e);
        f->depth--;
        map_set(&f->layers, key, (size_t)layer);
    }
    json_object_put(shipped);
    free(real);
    free(path);
    return layer;
}

static bool covers_gpu_state(const char *pattern)
{
    for (const struct benchmark_info *info = catalog_benchmarks(NULL); info->name; info++)
        if (info->subject == SUBJECT_GPU && info->figures == FIGURES_STATE &&
            fnmatch(pattern, info->name, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

void limits_keep_passive(json_object *limits)
{
    json_object *all = json_get(limits, "limits");
    json_object_object_del(limits, "require");
    for (size_t i = json_length(all); i-- > 0;) {
        json_object *rule = json_at(all, i);
        const char *metric = json_get_text(rule, "metric");
        char *bench = xformat("%.*s", (int)strcspn(metric, "/"), metric);
        if (json_get(rule, "layer") && strchr(metric, '/') && !covers_gpu_state(bench))
            json_object_array_del_idx(all, i, 1);
        free(bench);
    }
}

json_object *limits_load(const char *name, struct err *e)
{
    struct folding f = {.out = json_object_new_object()};
    json_set_text(f.out, "name", basename(name));
    if (*text_or(getenv("ASSAY_DATA_DIR"), ""))
        json_set_bool(f.out, "own_data", true);
    json_ensure_array(f.out, "limits");
    fold_named(&f, name, NULL, NULL, e);
    struct rules *rules = err_failed(e) ? NULL : rules_compile(f.out, e);
    if (rules && !rules->count && !rules->from_site && strcmp(name, "default") != 0)
        refuse(NULL, name, "sets nothing; start it with \"extends: default\"", e);
    rules_free(rules);
    /* Leaving out `extends` loosens nothing. */
    if (!err_failed(e))
        fold_named(&f, "default", NULL, NULL, e);
    map_free(&f.layers);
    map_free(&f.met);
    if (!err_failed(e))
        return f.out;
    json_object_put(f.out);
    return NULL;
}
