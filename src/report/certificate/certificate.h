/* The certificate: a verdict on one node in two pages, or on many in a page and a row each. */
#pragma once

#include "base/sha256.h"
#include "fleet/fleet.h"
#include "judge/stream.h"
#include "report/document.h"

/* What was judged, and how. It must outlast the certificate. */
struct certificate_basis {
    const struct stream_input *input;
    const struct judge_request *judging;
    const struct fleet *fleet; /* of all the input's nodes */
    struct sha256 digest;      /* of the input */
};

struct certificate;

/* It is `alone` if only one node will be added. */
struct certificate *certificate_new(const struct certificate_basis *basis,
                                    struct document_form form, bool alone);
void certificate_free(struct certificate *certificate); /* accepts NULL */

/* Replaces what the node had. */
void certificate_add(struct certificate *certificate, const struct node_verdict *node);

enum grade certificate_grade(const struct certificate *certificate);
struct document certificate_take_document(struct certificate *certificate); /* only once */
