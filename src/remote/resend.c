/* When a request is sent again: if the server never saw it, if its operation is replayable, or if
 * it has an idempotency key. Otherwise the caller is told that it may have been done. */
#include "base/clock.h"
#include "base/fd.h"
#include "base/random.h"
#include "base/text.h"
#include "remote/remote.h"

/* How long the server may be away: before a call, if it has been there, and in the midst of one. */
enum { RESTART_MS = 3000, OUTAGE_MS = 60000 };
enum { MAX_BLIND_SENDS = 8, FIRST_PAUSE_MS = 10, LONGEST_PAUSE_MS = 500, LINGER_MS = 5000 };

struct trip trip_for(struct line *line, const struct operation *operation, const json_t *args,
                     int cancel_fd)
{
    struct trip trip = { line, operation, args, cancel_fd,
                         .linger_ms = operation->once ? LINGER_MS : 0 };
    if (operation->once && random_hex(trip.key, sizeof(trip.key)) < 0)
        *trip.key = '\0';
    return trip;
}

/* A tunnel or a proxy takes each request while the server is away, so only time can tell. One that
 * has never answered may be no server at all. */
int trip_make(struct trip *trip, struct cloche_error *err)
{
    bool safe = trip->operation->replayable || *trip->key;
    int64_t deadline = clock_now_ms() + (trip->resuming        ? OUTAGE_MS
                                         : trip->line->reached ? RESTART_MS
                                                               : 0);
    int sends = 0;
    for (int64_t pause_ms = FIRST_PAUSE_MS;; pause_ms = LESSER(2 * pause_ms, LONGEST_PAUSE_MS)) {
        int64_t began_ms = clock_now_ms();
        int r = trip_send(trip, err);
        if (r == 0 || !trip->lost || trip->committed)
            return r;
        if (trip->sent && !safe)
            return error_advise(err, "%s may or may not have been done, so it was not sent again",
                                trip->operation->name);
        if (trip->sent && (++sends == 1 || clock_now_ms() - began_ms > RESTART_MS))
            deadline = deadline_after(OUTAGE_MS);
        if ((sends == MAX_BLIND_SENDS && !trip->line->reached) || deadline_left_ms(deadline) == 0)
            return r;
        if (fd_wait(-1, 0, trip->cancel_fd, deadline_after(pause_ms)) == -ECANCELED)
            return error_say(err, -ECANCELED, "the call was cancelled");
    }
}

static bool is_plausible(const struct trip *trip, const json_t *result)
{
    const char *type = trip->operation->result;
    return json_is_object(result) &&
           (trip->take || !strstr(type, "[]") || json_is_array(get_member(result, "items"))) &&
           (!text_equal(type, "Sandbox") || get_text(result, "id"));
}

int trip_call(struct trip *trip, json_t **out, struct cloche_error *err)
{
    int r = trip_make(trip, err);
    auto_json json_t *result = r < 0        ? NULL
                               : trip->take ? json_incref(trip->said)
                                            : json_read(trip->answer.data, trip->answer.size);
    trip_clear(trip);
    if (r == 0 && !is_plausible(trip, result))
        return line_refuse_stranger(trip->line, err);
    if (r == 0 && out)
        *out = take_ptr(&result);
    return r;
}

int line_call(struct line *line, int cancel_fd, const char *operation, json_t *args, json_t **out,
              struct cloche_error *err)
{
    auto_json json_t *taken = args;
    struct trip trip = trip_for(line, ops_find(operation), args, cancel_fd);
    return args ? trip_call(&trip, out, err) : error_oom(err);
}
