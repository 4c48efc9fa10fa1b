/* What the certificates of a node and of a cluster are both made of. */
#pragma once

#include "report/certificate/certificate.h"
#include "report/compose/compose.h"

/* scope.c: all that makes a verdict worth less than that of a whole acceptance run. */

enum scope_kind {
    SCOPE_INCOMPLETE,
    SCOPE_PARTIAL,
    SCOPE_SHORTENED,
    SCOPE_HOST_ONLY,
    SCOPE_IMPORTED,
    SCOPE_LOOSENED,
    SCOPE_JUDGED_AGAIN,
    SCOPE_NOT_JUDGED,
    SCOPE_NOT_TESTED,
    SCOPE_KINDS,
};

struct scope {
    char *texts[SCOPE_KINDS]; /* NULL where there is nothing to say */
    char *limits;             /* the names of those that applied */
};

struct scope scope_of(const struct node_verdict *node, const struct judge_request *judging);
void scope_free(struct scope *scope);

char *scope_say_qualifiers(const struct scope *scope); /* "partial, shortened"; or NULL */
void scope_compose(struct document *document, const struct scope *scope);

/* Whether it is of the host's CPUs, by a benchmark that is meant for the GPUs that the node has. */
bool scope_passes_over(const struct node_verdict *node, const struct figure *figure);

/* sections.c */

/* The benchmark's headline figures, each series as one row. */
struct series_list certificate_rows(const struct node_verdict *node, const char *bench);

/* The sections that data/benchmarks.yaml names, each with at most `most_rows`, the worst ones. */
void certificate_compose_sections(struct document *document, const struct node_verdict *node,
                                  size_t most_rows);

/* frame.c */

/* Takes ownership of the text, which may be NULL, and ends it within about `columns`. */
char *certificate_cut(char *text, size_t columns);
void certificate_field(struct block *fields, const char *name, char *owned_value);

/* Every distinct text of the runs' headers under `key`, or under its `member`. */
void certificate_gather(struct names *texts, const struct node *node, const char *key,
                        const char *member);
char *certificate_say_all(const struct names *texts); /* the first few, with commas */

/* "rdma 96 of 2016 (4.8%) among 64 nodes", for the caller to free; NULL unless it is a cluster's
 * run that tested pairs. */
char *certificate_say_pairs(const struct run *run);

struct range certificate_period(const struct node *node);
char *certificate_say_period(struct range period);

/* The limits, and the comparison with peers. */
void certificate_add_basis(struct block *fields, const struct certificate_basis *basis,
                           const char *limits);

/* `by_grade` has the names of what got each grade, and is freed. */
void certificate_compose_summary(struct document *document, char *by_grade[GRADE_FAIL + 1]);

/* Repeats the document's verdict, so that the page that is signed has it. */
void certificate_compose_sign_off(struct document *document, const struct certificate_basis *basis);

/* The title, with the start of the digest, which ties the first page to the one that is signed. */
struct document certificate_begin(const struct certificate_basis *basis, struct document_form form);

/* Whether it would print on so many pages, of A4 or Letter. An estimate, which errs towards no. */
bool certificate_fits(const struct document *document, int pages);

/* node.c */

struct document certificate_compose_node(const struct node_verdict *node,
                                         const struct certificate_basis *basis,
                                         struct document_form form);

/* The newest of our own runs that lists parts, or else the newest that does; or NULL. */
const struct run *certificate_inventory(const struct node_verdict *node);
