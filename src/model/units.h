/* Sizes, durations, times and signals, as people type and read them. */
#pragma once

#include "base/cleanup.h"

/* Returned by value so that it can be used in place: printf("%s", size_format(n).text). */
struct phrase {
    char text[48];
};

/* Each returns -EINVAL, or -ERANGE for a number that is too large. */

/* "512m", "2GiB", "1.5 G". Every unit is a power of 1024; a bare number counts bare_unit. */
MUST_CHECK int size_parse(const char *text, uint64_t bare_unit, int64_t *bytes);
/* "500ms", "90", "1h30m". A bare number is seconds. */
MUST_CHECK int duration_parse(const char *text, int64_t *ms);
/* "1.5", in thousandths. */
MUST_CHECK int decimal_parse(const char *text, int64_t *thousandths);
/* RFC 3339, or a date alone. Without an offset it is local time. */
MUST_CHECK int time_parse(const char *text, int64_t *wall_ms);
/* "TERM", "sigterm" or "15". */
MUST_CHECK int signal_parse(const char *text, int *signal);

struct phrase integer_format(int64_t value);
struct phrase size_format(uint64_t bytes);
struct phrase duration_format(int64_t ms);
struct phrase time_format(int64_t wall_ms);
struct phrase signal_format(int signal);
