/* Resuming a watch. Nothing keeps a file's changes, so a watch whose client has left stays open for
 * a while, with the last that it sent. Whoever comes too late is told that changes were missed. */
#include <sys/queue.h>

#include "base/clock.h"
#include "base/random.h"
#include "base/text.h"
#include "server/rest/internal.h"

enum { MAX_PARKED = 1024, MAX_REMEMBERED = 1024, HANDOVER_MS = 250 };

struct berth {
    char id[SANDBOX_ID_LENGTH + 1];
    json_t *identity;      /* who watches what */
    json_t *sent;          /* the last events */
    uint64_t count;        /* of all that were sent */
    struct stream *stream; /* while it is parked */
    int64_t deadline;
    bool missed;
    LIST_ENTRY(berth) link;
};

struct parking {
    pthread_mutex_t mutex;
    LIST_HEAD(, berth) berths;
    size_t count;
};

struct parking *parking_new(void)
{
    struct parking *parking = calloc(1, sizeof(*parking));
    if (parking)
        pthread_mutex_init(&parking->mutex, NULL);
    return parking;
}

static void berth_free(struct berth *berth)
{
    if (!berth)
        return;
    stream_close(berth->stream);
    json_decref(berth->identity);
    json_decref(berth->sent);
    free(berth);
}

void parking_tend(struct parking *parking)
{
    pthread_mutex_lock(&parking->mutex);
    for (struct berth *berth = LIST_FIRST(&parking->berths), *next = NULL; berth; berth = next) {
        next = LIST_NEXT(berth, link);
        if (deadline_left_ms(berth->deadline) > 0)
            continue;
        LIST_REMOVE(berth, link);
        parking->count--;
        berth_free(berth);
    }
    pthread_mutex_unlock(&parking->mutex);
}

static struct berth *take_parked(struct parking *parking, const char *id, const json_t *identity)
{
    struct berth *berth = NULL;
    pthread_mutex_lock(&parking->mutex);
    LIST_FOREACH(berth, &parking->berths, link)
        if (text_after(id, berth->id) && json_equal(berth->identity, identity))
            break;
    if (berth) {
        LIST_REMOVE(berth, link);
        parking->count--;
    }
    pthread_mutex_unlock(&parking->mutex);
    return berth;
}

int berth_enter(struct errand *self, const char *id, struct cloche_error *err)
{
    const struct principal *principal = &self->visit->principal;
    auto_json json_t *identity = json_pack("[s,s,i,o]", principal->owner, principal->sandbox,
                                           principal->port, json_deep_copy(self->args));
    const char *count = id ? strchr(id, ':') : NULL;
    struct berth *berth = NULL;
    /* The client may be back before its last connection is known to have ended. */
    struct backoff backoff = { .deadline = deadline_after(HANDOVER_MS) };
    if (count && text_to_u64(count + 1, INT64_MAX, &self->position) == 0)
        while (!(berth = take_parked(self->visit->server->parking, id, identity)) &&
               backoff_pause(&backoff))
            continue;
    if (berth) {
        self->stream = take_ptr(&berth->stream);
        berth->missed = self->position > berth->count ||
                        berth->count - self->position > json_array_size(berth->sent);
    } else if ((berth = malloc(sizeof(*berth)))) {
        *berth =
            (struct berth){ .identity = take_ptr(&identity), .sent = json_array(), .missed = id };
        BEST_EFFORT(random_hex(berth->id, sizeof(berth->id)));
        self->position = 0;
    }
    self->berth = berth;
    return berth ? 0 : error_oom(err);
}

static void write_counted(const struct berth *berth, uint64_t count, const json_t *item,
                          struct buffer *out)
{
    char id[64];
    snprintf(id, sizeof(id), "%s:%llu", berth->id, (unsigned long long)count);
    sse_write(out, "item", id, item);
}

void berth_catch_up(struct errand *self, struct buffer *out)
{
    const struct berth *berth = self->berth;
    if (!berth)
        return;
    auto_json json_t *overflow = json_pack("{s:s,s:s,s:s,s:s}", "event", "overflow", "name", "",
                                           "path", "", "type", "other");
    if (berth->missed)
        write_counted(berth, berth->count, overflow, out);
    uint64_t forgotten = berth->count - json_array_size(berth->sent);
    for (uint64_t count = self->position; !berth->missed && count < berth->count; count++)
        write_counted(berth, count + 1, json_array_get(berth->sent, count - forgotten), out);
}

void berth_write(struct errand *self, const json_t *item, struct buffer *out)
{
    struct berth *berth = self->berth;
    if (json_array_size(berth->sent) == MAX_REMEMBERED)
        json_array_remove(berth->sent, 0);
    if (json_array_append(berth->sent, (json_t *)item) < 0)
        json_array_clear(berth->sent);
    write_counted(berth, ++berth->count, item, out);
}

void berth_leave(struct errand *self)
{
    struct berth *berth = take_ptr(&self->berth);
    struct parking *parking = self->visit->server->parking;
    if (!berth)
        return;
    pthread_mutex_lock(&parking->mutex);
    if (self->stream && berth->count > 0 && parking->count < MAX_PARKED) {
        berth->stream = take_ptr(&self->stream);
        berth->deadline = deadline_after(self->visit->exchange->settings->patience_ms);
        LIST_INSERT_HEAD(&parking->berths, berth, link);
        parking->count++;
        berth = NULL;
    }
    pthread_mutex_unlock(&parking->mutex);
    berth_free(berth);
}
