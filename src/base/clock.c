/* Time. */
#include "base/clock.h"

#include <limits.h>
#include <time.h>

enum { SHORTEST_PAUSE_US = 100, LONGEST_PAUSE_US = 10000 };

static int64_t read_us(clockid_t clock)
{
    struct timespec now = { 0 };
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int64_t clock_now_ms(void)
{
    return read_us(CLOCK_MONOTONIC) / 1000;
}

int64_t clock_wall_us(void)
{
    return read_us(CLOCK_REALTIME);
}

int64_t clock_wall_ms(void)
{
    return clock_wall_us() / 1000;
}

int64_t deadline_after(int64_t timeout_ms)
{
    int64_t deadline = 0;
    if (timeout_ms == 0 || __builtin_add_overflow(clock_now_ms(), timeout_ms, &deadline))
        return NO_DEADLINE;
    return deadline;
}

int deadline_left_ms(int64_t deadline)
{
    if (deadline == NO_DEADLINE)
        return -1;
    int64_t left = deadline - clock_now_ms();
    return left <= 0 ? 0 : (int)LESSER(left, INT_MAX);
}

bool backoff_pause(struct backoff *backoff)
{
    if (deadline_left_ms(backoff->deadline) == 0)
        return false;
    backoff->pause_us = LESSER(GREATER(2 * backoff->pause_us, SHORTEST_PAUSE_US), LONGEST_PAUSE_US);
    nanosleep(&(struct timespec){ .tv_nsec = backoff->pause_us * 1000 }, NULL);
    return true;
}
