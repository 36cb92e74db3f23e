/* What an operator says to a server. The command line checks it, and hands it on as JSON. */
#pragma once

#include "model/schema.h"

#define DEFAULT_LISTEN "127.0.0.1:7411"

extern const struct field serve_fields[];
