/* What the parts of E2B's network settings share. */
#pragma once

#include "server/e2b/internal.h"

/* What a spec's secrets start with, if a rule has named them. */
#define RULE_SECRET_PREFIX "E2B_"
/* A secret's name, or its randomized placeholder, stands between this and "}". */
#define SECRET_OPENING "${e2b.secrets."
/* As the core has it, a randomized placeholder starts with this, and has no braces. */
#define RANDOMIZED "e2b.secrets.v2."

/* network_rules.c: fills in the injections and secrets of a spec, or of an update's changes. Gives
 * what getInfo may show of the rules; it is kept, and NULL is a failure. */
json_t *rules_translate(struct parley *self, json_t *rules, json_t *target,
                        struct cloche_error *err);

/* secrets.c: the stored secret whose member key has that value. Kept; NULL is a failure. */
json_t *secret_search(struct parley *self, const char *key, const char *value,
                      struct cloche_error *err);
/* A name as it is stored. Kept; NULL if it cannot be one. */
const char *secret_fold_name(struct parley *self, const char *name, size_t length);
