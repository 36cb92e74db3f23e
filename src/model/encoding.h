/* Text files as editors save them. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Rewrites a file's contents without a byte-order mark, UTF-16 as UTF-8, and with every line
 * ending as LF. Afterwards buffer_text() gives the whole of it. */
MUST_CHECK int encoding_normalize(struct buffer *text, struct cloche_error *err);
