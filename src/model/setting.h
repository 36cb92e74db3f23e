/* What an operator sets through the environment. */
#pragma once

#include "base/error.h"

/* Reads the variable as a size or a count. If it is unset or empty, *value stays. */
MUST_CHECK int setting_read(const char *variable, int64_t *value, struct cloche_error *err);
