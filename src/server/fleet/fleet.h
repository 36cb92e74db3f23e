/* A server as a node of a fleet: sending requests on to other nodes, and taking theirs. */
#pragma once

#include "server/door/door.h"

/* life.c */

/* Does nothing outside a fleet. */
MUST_CHECK int node_start(struct server *server, const json_t *args,
                          const struct http_address *addresses, size_t count,
                          const struct http_settings *http, struct cloche_error *err);

/* proof.c: refuses a request that falsely says that it comes from a node. */
MUST_CHECK int node_admit(struct visit *visit, struct cloche_error *err);

/* forward.c: takes back any reply, and sends the request where its detour leads. body is NULL if
 * none of it has been read. */
void node_forward(struct visit *visit, const struct buffer *body);

/* calls.c */

#define NODE_CALL_PATH "/api/node"
MUST_CHECK int node_take_call(struct visit *visit, struct cloche_error *err);
