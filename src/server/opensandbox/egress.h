/* OpenSandbox's egress policy and credential vault. */
#pragma once

#include "server/opensandbox/internal.h"

/* egress.c */

extern const struct field policy_fields[], credential_proxy_fields[];
/* Adds a checked request's networkPolicy and credentialProxy to spec, which has its facts. */
MUST_CHECK int egress_translate(const json_t *body, json_t *spec, struct cloche_error *err);
PARLEY_HANDLER(osb_policy_get);
PARLEY_HANDLER(osb_policy_replace);
PARLEY_HANDLER(osb_policy_patch);
PARLEY_HANDLER(osb_policy_delete);

/* vault_bindings.c. bindings is a vault's, and each has passed binding_fields. */

extern const struct field binding_fields[];
/* A copy, with its defaults filled in. */
json_t *binding_complete(const json_t *binding);
/* That no two could match one request, and that rules, a spec's, allow each host by name. */
MUST_CHECK int bindings_check(json_t *bindings, const json_t *rules, struct cloche_error *err);
/* Adds the injections for one. credentials has the names that exist. */
MUST_CHECK int binding_translate(const json_t *binding, const json_t *credentials,
                                 json_t *injections, struct cloche_error *err);
/* What the sandbox's spec calls a credential. */
#define CREDENTIAL_PREFIX "OSB_"

/* vault.c */

/* {revision, credentials, bindings}, or NULL if it has none. Borrowed. */
json_t *vault_of(const json_t *sandbox);
PARLEY_HANDLER(osb_vault_create);
PARLEY_HANDLER(osb_vault_get);
PARLEY_HANDLER(osb_vault_patch);
PARLEY_HANDLER(osb_vault_delete);
PARLEY_HANDLER(osb_vault_credentials);
PARLEY_HANDLER(osb_vault_bindings);
