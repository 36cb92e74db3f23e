/* WebAuthn. A page's tab never has an authenticator. Its request waits as a ceremony, and once that
 * is approved the pilot makes the same request in a tab of its own, with the one key it needs. */
#pragma once

#include "pilot/pilot.h"

/* ceremonies.c */
void ceremonies_install(struct pilot *pilot, const char *link);
/* A tab has a new document, which may come to ask. */
void ceremonies_listen(struct pilot *pilot, const struct tab *tab);
/* Something in the tab says that its request has changed. */
void ceremonies_ring(struct pilot *pilot, struct tab *tab);
/* Another session of that name inherits nothing. */
void ceremonies_abandon(struct pilot *pilot, struct session *session);
OPERATION(ceremonies_list);
OPERATION(ceremonies_get);
OPERATION(ceremonies_perform);
OPERATION(ceremonies_approve);
OPERATION(ceremonies_decline);
OPERATION(ceremonies_declare);

/* authenticator.c: key is NULL for an enrolment. Gives the page's outcome, which is {credential,
 * id} or an exception's {name, message}, and with the first the key as it is afterwards. */
MUST_CHECK int authenticator_perform(struct task *task, const json_t *request, const json_t *key,
                                     json_t **outcome, json_t **key_after);
