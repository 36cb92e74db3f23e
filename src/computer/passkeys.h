/* A computer's passkeys. They stay on the host, in a file beside its other sign-ins, and the
 * runtime is lent one for as long as an approved ceremony takes. The file is a stored format:
 *   {"format": 1,
 *    "passkeys": [{id, rp_id, origin, user_name, user_display_name, created_at, last_used_at,
 *                  credential_id, user_handle, private_key, sign_count}]}
 * credential_id, user_handle and private_key (PKCS #8) are in base64, with padding. */
#pragma once

#include "computer/internal.h"

enum { MAX_PASSKEYS = 256 };

/* An array, which may be empty. */
MUST_CHECK int passkeys_read(const struct computer *self, json_t **out, struct cloche_error *err);
/* It needs the turn. */
MUST_CHECK int passkeys_write(const struct computer *self, json_t *passkeys,
                              struct cloche_error *err);
/* What may be shown of one. */
json_t *passkey_describe(const json_t *passkey);
/* Whether a site's list of credential ids, which are in base64url, has it. */
bool passkey_is_among(const json_t *passkey, const json_t *ids);
