/* The door for OpenSandbox's SDKs. */
#pragma once

#include "server/door/door.h"

bool opensandbox_claims(const struct visit *visit);
MUST_CHECK int opensandbox_handle(struct visit *visit, struct cloche_error *err);
