/* Base64 as in RFC 4648, with padding. */
#pragma once

#include "base/buffer.h"

void base64_encode(const void *data, size_t size, struct buffer *out);
/* Returns -EINVAL for anything but well-formed base64. */
MUST_CHECK int base64_decode(const char *text, size_t length, struct buffer *out);
