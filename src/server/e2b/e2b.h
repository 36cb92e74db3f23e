/* The door for E2B's SDKs. */
#pragma once

#include "server/proxy/proxy.h"

/* What it keeps between requests. None of that is needed after a restart but its polled watches. */
struct e2b_memory *e2b_memory_new(void);
/* Lets go of what was for sandboxes that have gone. */
void e2b_tend(struct e2b_memory *memory);

/* Whether its headers or its host name say which sandbox it is for, and it is no caller of the
 * proxy's own. */
bool e2b_names_sandbox(const struct visit *visit, struct port_name *out);
MUST_CHECK int e2b_enter_sandbox(struct visit *visit, const struct port_name *name,
                                 struct cloche_error *err);

bool e2b_claims(const struct visit *visit);
MUST_CHECK int e2b_handle(struct visit *visit, struct cloche_error *err);
