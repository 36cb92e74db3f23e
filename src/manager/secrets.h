/* How values get to a sandbox's keeper. None ever gets into a record. */
#pragma once

#include "base/fd.h"
#include "manager/storage.h"

/* stored_secrets.c: with its value. */
MUST_CHECK int stored_secret_read(struct manager *manager, const char *realm, const char *name,
                                  json_t **out, struct cloche_error *err);

/* secrets.c */

/* Moves the values of a new spec to kept, under "values". */
MUST_CHECK int secrets_settle(const struct call *call, const struct provider *provider,
                              json_t *spec, json_t *kept, struct cloche_error *err);
/* Applies an update's secrets and injections to spec, and moves their values to kept. */
MUST_CHECK int secrets_change(const struct call *call, json_t *spec, const json_t *changes,
                              json_t *kept, struct cloche_error *err);
/* The values of the stored secrets that the record names, as far as they exist; or NULL. */
MUST_CHECK int secrets_fetch(struct manager *manager, const struct record *record, json_t **out,
                             struct cloche_error *err);
/* Whether the spec has a secret that an update could send elsewhere, or that is a realm's. */
bool secrets_are_loose(const json_t *spec);

/* secrets_delivery.c */

/* Returns a descriptor. Whoever holds it alone changes that sandbox's values. */
MUST_CHECK int secrets_lock(const struct call *call, const struct record *record,
                            struct cloche_error *err);
/* Call with the lock, before spec goes into the record: has the provider keep kept beside the old
 * values, and a live sandbox trust its CA. */
MUST_CHECK int secrets_stage(const struct call *call, struct record *record, const json_t *spec,
                             const json_t *kept, struct cloche_error *err);
/* Call with the lock: tells a live sandbox what its record now says. */
MUST_CHECK int secrets_tell(const struct call *call, struct record *record, bool new_proxy,
                            struct cloche_error *err);
/* Call with the lock: has the provider forget the values that the record no longer names. */
void secrets_prune(const struct call *call, struct record *record);
/* Tells a sandbox that started with launched of any stored secret that has changed since. */
MUST_CHECK int secrets_catch_up(const struct call *call, struct record *record,
                                const json_t *launched, struct cloche_error *err);
/* Tells each sandbox of the call's realm that names that stored secret. */
MUST_CHECK int secrets_spread(const struct call *call, const char *name, struct cloche_error *err);

/* trust.c: if needed, has a live sandbox that started without a CA trust one. Fails for a keeper
 * that is too old to be told of secrets. */
MUST_CHECK int authority_install(const struct call *call, struct record *record, bool needed,
                                 struct cloche_error *err);
