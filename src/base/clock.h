/* Time. Deadlines are milliseconds of CLOCK_MONOTONIC. */
#pragma once

#include "base/cleanup.h"

#define NO_DEADLINE INT64_MAX

int64_t clock_now_ms(void);
int64_t clock_wall_ms(void);
int64_t clock_wall_us(void);

/* NO_DEADLINE for a timeout of 0. */
int64_t deadline_after(int64_t timeout_ms);
/* What is left, as poll() takes it. */
int deadline_left_ms(int64_t deadline);

/* For waits that no descriptor can end: each pause is twice as long as the last, up to a bound. */
struct backoff {
    int64_t deadline;
    long pause_us;
};

/* Sleeps and returns true, or returns false once the deadline has passed. */
bool backoff_pause(struct backoff *backoff);
