/* The resident agent: a loop in the server that shows a model a session, and does what it says. */
#pragma once

#include "computer/resident.h"

/* From the server's flags, which must outlive it. *out stays NULL if they name no model. Call it
 * before any thread or child is started, since it takes the key out of the environment. */
MUST_CHECK int agent_open(const json_t *args, struct resident **out, struct cloche_error *err);
