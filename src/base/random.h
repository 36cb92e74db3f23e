/* Random values from the kernel. */
#pragma once

#include "base/cleanup.h"

MUST_CHECK int random_bytes(void *out, size_t size);
/* Fills out with lower-case hex digits and a final NUL. */
MUST_CHECK int random_hex(char *out, size_t size);
/* For spreading load, not for secrets. */
uint32_t random_below(uint32_t bound);
