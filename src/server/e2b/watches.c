/* Watching a folder: as a stream, or for a client that polls. What a sandbox says is hostile. */
#include <limits.h>

#include "base/clock.h"
#include "base/path.h"
#include "base/random.h"
#include "model/home.h"
#include "server/e2b/internal.h"

/* A poll waits this long for more, since a change that the caller has just made is still on its
 * way. */
enum { POLL_WAIT_MS = 25, POLL_LIMIT_MS = 1000, MAX_WATCHERS = 64 };

struct watch {
    char asked[PATH_MAX];
    char folder[PATH_MAX]; /* the same without symlinks, as events have it */
    bool with_entries;
    bool folder_gone;
};

/* Between polls its events wait in its stream, so it costs the server only this. */
struct watcher {
    char id[33];
    char sandbox[SANDBOX_ID_LENGTH + 1];
    struct watch watch;
    struct stream *stream;
    bool polled; /* it is a request's own for now */
    LIST_ENTRY(watcher) link;
};

static int arm(struct parley *self, struct watch *watch, struct cloche_error *err)
{
    const char *path = message_path(self, "path", &(struct actor){ 0 }, err);
    struct event ready;
    if (!path ||
        parley_open(
            self, "file.watch",
            file_arguments(self, NULL, path,
                           json_pack("{s:b}", "recursive", get_flag(self->body, "recursive"))),
            err) < 0 ||
        stream_next(self->stream, &ready, self->visit->call.cancel_fd, NO_DEADLINE, err) < 0)
        return negative(err->code);
    if (ready.kind != EVENT_ITEM)
        return refuse_absent(err);
    if (!text_equal(get_text(ready.json, "type"), "directory"))
        return error_say(err, -EINVAL, "path is not a directory: %s", path);
    snprintf(watch->asked, sizeof(watch->asked), "%s", path[1] ? path : "");
    snprintf(watch->folder, sizeof(watch->folder), "%s", get_text(ready.json, "path"));
    watch->with_entries = get_flag(self->body, "includeEntry");
    return 0;
}

/* NULL for what E2B has no event for. */
static json_t *describe(struct parley *self, const struct watch *watch, const json_t *item)
{
    static const char *const ours[] = { "create", "write", "attributes", "remove", "rename", NULL };
    static const char *const theirs[] = { "CREATE", "WRITE", "CHMOD", "REMOVE", "RENAME" };
    enum { WITH_ENTRY = 3 };
    int kind = text_index(ours, get_text(item, "event"));
    const char *name =
        *watch->folder == '/' ? path_below(get_text(item, "path"), watch->folder) : NULL;
    if (kind < 0 || !name)
        return NULL;
    struct cloche_error ignored;
    auto_json json_t *path = json_sprintf("%s/%s", watch->asked, name);
    json_t *entry = watch->with_entries && kind < WITH_ENTRY && path
                        ? entry_fetch(self, json_string_value(path), &ignored)
                        : NULL;
    return json_pack("{s:s,s:s+,s:o*}", "name", *name ? name : ".", "type", "EVENT_TYPE_",
                     theirs[kind], "entry", entry);
}

static int check_whole(const json_t *item, struct cloche_error *err)
{
    return text_equal(get_text(item, "event"), "overflow")
               ? error_say(err, -EIO, "changes came faster than they were read, and some are lost")
               : 0;
}

static void begin(struct parley *self, struct buffer *out)
{
    (void)self;
    rpc_write(out, json_pack("{s:{}}", "start"));
}

static void beat(struct parley *self, struct buffer *out)
{
    (void)self;
    rpc_write(out, json_pack("{s:{}}", "keepalive"));
}

/* A watch ends when its folder goes, or its sandbox. */
static int on_event(struct parley *self, const struct event *event, struct buffer *out)
{
    struct cloche_error error;
    struct watch *watch = self->state;
    if (event->kind == EVENT_END) {
        if (watch->folder_gone)
            rpc_write_end(out, NULL);
        return watch->folder_gone ? 0 : rpc_cut(self);
    }
    watch->folder_gone = text_equal(get_text(event->json, "path"), watch->folder) &&
                         !text_equal(get_text(event->json, "event"), "attributes");
    if (check_whole(event->json, &error) < 0)
        return rpc_end_in_failure(self, &error, out);
    json_t *change = describe(self, watch, event->json);
    if (change)
        rpc_write(out, json_pack("{s:o}", "filesystem", change));
    return 1;
}

PARLEY_HANDLER(watch_stream)
{
    static const struct wording wording = { RPC_STREAM_TYPE, begin, on_event, rpc_end_in_failure,
                                            beat };
    if (!parley_new_state(self, sizeof(struct watch), NULL))
        return error_oom(err);
    return rpc_begin_stream(self, err) < 0 || arm(self, self->state, err) < 0
               ? negative(err->code)
               : parley_relay(self, &wording);
}

static void watcher_free(struct watcher *watcher)
{
    LIST_REMOVE(watcher, link);
    stream_close(watcher->stream);
    free(watcher);
}

static bool has_ended(struct watcher *watcher)
{
    struct pollfd state = stream_readiness(watcher->stream, false);
    return poll(&state, 1, 0) > 0 && state.revents & POLLHUP;
}

/* Returns how many the sandbox has. Those of sandboxes that have gone go too. */
static size_t tidy(struct e2b_memory *memory, const char *sandbox)
{
    size_t count = 0;
    for (struct watcher *each = LIST_FIRST(&memory->watchers), *next = NULL; each; each = next) {
        next = LIST_NEXT(each, link);
        if (!each->polled && has_ended(each))
            watcher_free(each);
        else
            count += text_equal(each->sandbox, sandbox);
    }
    return count;
}

void e2b_tend(struct e2b_memory *memory)
{
    pthread_mutex_lock(&memory->watchers_mutex);
    tidy(memory, NULL);
    pthread_mutex_unlock(&memory->watchers_mutex);
}

PARLEY_HANDLER(watcher_create)
{
    struct e2b_memory *memory = self->visit->server->e2b;
    auto_free struct watcher *watcher = calloc(1, sizeof(*watcher));
    if (!watcher || random_hex(watcher->id, sizeof(watcher->id)) < 0)
        return error_oom(err);
    if (arm(self, &watcher->watch, err) < 0)
        return negative(err->code);
    snprintf(watcher->sandbox, sizeof(watcher->sandbox), "%s", sandbox_id(self));
    auto_json json_t *made = json_pack("{s:s}", "watcherId", watcher->id);
    pthread_mutex_lock(&memory->watchers_mutex);
    bool fits = tidy(memory, watcher->sandbox) < MAX_WATCHERS;
    if (fits) {
        struct watcher *kept = take_ptr(&watcher);
        kept->stream = take_ptr(&self->stream);
        LIST_INSERT_HEAD(&memory->watchers, kept, link);
    }
    pthread_mutex_unlock(&memory->watchers_mutex);
    return fits ? parley_answer(self, 200, take_ptr(&made), err)
                : error_say(err, -EAGAIN, "the sandbox has %d watchers; stop some first",
                            MAX_WATCHERS);
}

/* It is the caller's alone until it is put back. NULL is a failure. */
static struct watcher *borrow(struct parley *self, struct cloche_error *err)
{
    struct e2b_memory *memory = self->visit->server->e2b;
    struct backoff backoff = { .deadline = deadline_after(2 * POLL_LIMIT_MS) };
    struct watcher *found = NULL;
    bool taken = false;
    do {
        pthread_mutex_lock(&memory->watchers_mutex);
        LIST_FOREACH(found, &memory->watchers, link)
            if (text_equal(found->id, get_text(self->body, "watcherId")) &&
                text_equal(found->sandbox, sandbox_id(self)))
                break;
        if ((taken = found && !found->polled))
            found->polled = true;
        pthread_mutex_unlock(&memory->watchers_mutex);
    } while (found && !taken && backoff_pause(&backoff));
    if (!taken)
        error_say(err, found ? -EAGAIN : -ENOENT,
                  found ? "the watcher is being polled" : "there is no such watcher");
    return taken ? found : NULL;
}

static void put_back(struct parley *self, struct watcher *watcher, bool ended)
{
    struct e2b_memory *memory = self->visit->server->e2b;
    pthread_mutex_lock(&memory->watchers_mutex);
    watcher->polled = false;
    if (ended)
        watcher_free(watcher);
    pthread_mutex_unlock(&memory->watchers_mutex);
}

PARLEY_HANDLER(watcher_poll)
{
    struct watcher *watcher = borrow(self, err);
    if (!watcher)
        return negative(err->code);
    auto_json json_t *events = json_array();
    struct event event = { .kind = EVENT_ITEM };
    int r = 0;
    for (int64_t limit = deadline_after(POLL_LIMIT_MS);
         r == 0 && event.kind != EVENT_END && deadline_left_ms(limit) > 0;) {
        r = stream_next(watcher->stream, &event, -1, deadline_after(POLL_WAIT_MS), err);
        if (r == 0 && event.kind == EVENT_ITEM && (r = check_whole(event.json, err)) == 0)
            add_item(events, describe(self, &watcher->watch, event.json));
    }
    r = r == -ETIMEDOUT ? 0 : r;
    put_back(self, watcher, r < 0 || event.kind == EVENT_END);
    return r < 0 ? r : parley_answer(self, 200, json_pack("{s:O}", "events", events), err);
}

PARLEY_HANDLER(watcher_remove)
{
    struct watcher *watcher = borrow(self, err);
    if (!watcher)
        return negative(err->code);
    put_back(self, watcher, true);
    return parley_answer(self, 200, json_object(), err);
}
