/* Which OpenSandbox server a sandbox is to run on. */
#pragma once

#include "model/schema.h"

extern const struct field opensandbox_fields[];
