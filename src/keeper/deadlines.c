/* A sandbox's time to live and idle time. They need no process but the keeper. */
#include "base/clock.h"
#include "base/text.h"
#include "keeper/keeper.h"

static void set_ttl_deadline(struct keeper *keeper, int64_t deadline)
{
    loop_set_timer(&keeper->loop, &keeper->deadlines.ttl, deadline);
    int64_t wall_ms = deadline == NO_DEADLINE ? 0 : clock_wall_ms() + (deadline - clock_now_ms());
    set_member(keeper->status, "expires_at", time_to_json(wall_ms));
}

static void expire(struct keeper *keeper, enum cause cause)
{
    if (keeper->deadlines.on_expiry == EXPIRY_PAUSE && keeper->state != STATE_DRAINING) {
        struct cloche_error error;
        if (lifecycle_pause(keeper, cause == CAUSE_TTL ? "ttl" : "idle", &error) == 0)
            return;
        log_say(keeper, LEVEL_ERROR, "%s; stopping instead", error.message);
    }
    keeper->remove_at_end |= keeper->deadlines.on_expiry == EXPIRY_REMOVE;
    lifecycle_stop(keeper, cause, NULL, DEFAULT_GRACE_MS);
}

static void on_ttl(struct timer *timer)
{
    struct keeper *keeper = CONTAINER_OF(timer, struct keeper, deadlines.ttl);
    set_ttl_deadline(keeper, NO_DEADLINE);
    if (keeper->state == STATE_PAUSED)
        status_publish(keeper);
    expire(keeper, CAUSE_TTL);
}

static void on_idle(struct timer *timer)
{
    struct keeper *keeper = CONTAINER_OF(timer, struct keeper, deadlines.idle);
    const struct gateway_counters *counters = keeper->network.counters;
    int64_t used_ms = counters ? counters->port_used_ms : 0;
    int64_t now_ms = clock_now_ms();
    if (used_ms > 0 && used_ms <= now_ms && used_ms + keeper->deadlines.idle_ms > now_ms)
        loop_set_timer(&keeper->loop, timer, used_ms + keeper->deadlines.idle_ms);
    else
        expire(keeper, CAUSE_IDLE);
}

void deadlines_set(struct keeper *keeper, const json_t *settings)
{
    struct deadlines *deadlines = &keeper->deadlines;
    deadlines->ttl.fire = on_ttl;
    deadlines->idle.fire = on_idle;
    if (get_member(settings, "ttl_ms")) {
        deadlines->ttl_ms = get_integer(settings, "ttl_ms", 0);
        set_ttl_deadline(keeper, deadline_after(deadlines->ttl_ms));
    }
    if (get_member(settings, "expires_in_ms"))
        set_ttl_deadline(keeper, deadline_after(get_integer(settings, "expires_in_ms", 0)));
    /* One that has run out, and so paused the sandbox, is extended from now. */
    if (get_member(settings, "extend_ms") && deadlines->ttl_ms)
        set_ttl_deadline(keeper, GREATER(deadlines->ttl.deadline, clock_now_ms()) +
                                     get_integer(settings, "extend_ms", 0));
    deadlines->idle_ms = get_integer(settings, "idle_ms", deadlines->idle_ms);
    int on_expiry = text_index(expiry_names, get_text(settings, "on_expiry"));
    if (on_expiry >= 0)
        deadlines->on_expiry = (enum on_expiry)on_expiry;
    deadlines_touch(keeper);
}

void deadlines_touch(struct keeper *keeper)
{
    struct deadlines *deadlines = &keeper->deadlines;
    bool counting = keeper->state == STATE_RUNNING && deadlines->active_clients == 0;
    loop_set_timer(&keeper->loop, &deadlines->idle,
                   deadline_after(counting ? deadlines->idle_ms : 0));
}

/* A time to live that ran out, and so paused the sandbox, starts again. */
void deadlines_resume(struct keeper *keeper)
{
    if (!keeper->deadlines.ttl.deadline)
        set_ttl_deadline(keeper, deadline_after(keeper->deadlines.ttl_ms));
}

void deadlines_clear(struct keeper *keeper)
{
    set_ttl_deadline(keeper, NO_DEADLINE);
}

void deadlines_count_client(struct client *client, bool active)
{
    if (client->active == active)
        return;
    client->active = active;
    client->keeper->deadlines.active_clients += active ? 1 : (size_t)-1;
    deadlines_touch(client->keeper);
}
