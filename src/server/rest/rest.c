/* From a request to an operation, and the form that its answer takes. */
#include "base/text.h"
#include "server/rest/internal.h"

static void release(void *work)
{
    struct errand *self = work;
    berth_leave(self);
    stream_close(self->stream);
    json_decref(self->args);
    buffer_clear(&self->partial);
    channel_close(&self->frames);
    close_fd(&self->archive_fd);
}

void errand_answer(struct errand *self, const json_t *result)
{
    const struct operation *operation = self->operation;
    struct exchange *exchange = self->visit->exchange;
    visit_answer(self->visit, operation->creates ? 201 : 200, result);
    if (!operation_is_versioned(operation))
        return;
    http_add_header(exchange, "ETag", "\"%lld\"", (long long)get_integer(result, "version", 0));
    if (operation->creates)
        http_add_header(exchange, "Location", API_PREFIX "/%s/%s",
                        text_equal(operation->result, "Computer") ? "computers" : "sandboxes",
                        get_text(result, "id"));
}

/* A proxy that compresses makes a tag weak, and a person leaves the quotes out. */
static int read_condition(struct errand *self, struct cloche_error *err)
{
    const char *given = http_header(self->visit->exchange, "If-Match");
    /* A policy that is replaced unseen could open what somebody has just closed. */
    if (!given && self->operation->scope == SCOPE_SANDBOX && get_member(self->args, "network") &&
        !get_member(self->args, "if_version")) {
        error_typed(err, -EINVAL, "precondition_required",
                    "to replace the network policy, send If-Match with the sandbox's ETag, or *");
        return negative(error_blame(err, "network"));
    }
    if (!given || text_equal(given, "*") ||
        (self->operation->scope != SCOPE_SANDBOX && !operation_takes_condition(self->operation)))
        return 0;
    char digits[32];
    const char *tag = given + strspn(given, "W/\"");
    uint64_t version = 0;
    snprintf(digits, sizeof(digits), "%.*s", (int)strcspn(tag, "\""), tag);
    if (strchr(given, ',') || text_to_u64(digits, INT64_MAX, &version) < 0 || version == 0)
        return error_say(err, -ESTALE, "If-Match is not one ETag that it has had");
    self->visit->call.if_version = (int64_t)version;
    return 0;
}

static int read_headers(struct errand *self, struct cloche_error *err)
{
    const char *key = http_header(self->visit->exchange, "Idempotency-Key");
    if (self->operation->once && idempotency_key_check(key, err) < 0)
        return negative(err->code);
    self->visit->call.idempotency_key = self->operation->once ? key : NULL;
    return read_condition(self, err);
}

static const struct codec *choose_codec(const struct errand *self)
{
    const struct exchange *exchange = self->visit->exchange;
    const struct operation *operation = self->operation;
    bool endless = operation->endless || (operation->gather && get_flag(self->args, "follow"));
    if (!operation->open || operation->duplex)
        return NULL;
    if (http_header_lists(exchange, "Accept", FRAMES_TYPE))
        return &frames_codec;
    if (endless || http_header_lists(exchange, "Accept", EVENTS_TYPE))
        return &sse_codec;
    return text_equal(operation->name, "file.read_tree") ? &frames_codec : NULL;
}

static bool gives_archive(const struct errand *self)
{
    return self->operation->cargo == CARGO_ARCHIVE_OUT &&
           (text_equal(get_text(self->args, "path"), "-") ||
            text_equal(get_text(self->args, "bundle"), "-"));
}

/* What only waits can be cut short by a stop at once, since the client will ask again. */
static bool only_waits(const struct operation *operation)
{
    return operation->replayable &&
           (operation->commands || schema_find(operation->fields, "timeout_ms"));
}

static int perform(struct errand *self, struct cloche_error *err)
{
    struct visit *visit = self->visit;
    auto_json json_t *defaults = route_defaults(self->operation);
    if (json_object_update_missing(self->args, defaults) < 0)
        return error_oom(err);
    bool uploads = self->operation->cargo && route_takes_query(self->operation);
    bool terminal = (self->operation->commands || self->operation->duplex) &&
                    http_wants_websocket(visit->exchange);
    const struct codec *codec = uploads || terminal ? NULL : choose_codec(self);
    bool resumable = terminal || only_waits(self->operation) || (codec && !self->operation->need) ||
                     self->operation->endless;
    if (read_headers(self, err) < 0 || visit_watch_client(visit, resumable, err) < 0)
        return negative(err->code);
    if (uploads || terminal)
        return uploads ? upload_begin(self, err) : terminal_reply(self, err);
    if (codec)
        return stream_reply(self, codec, err);
    if (self->operation->gather == GATHER_CONTENT)
        return visit_download(visit, self->operation->name, self->args, err);
    if (gives_archive(self))
        return archive_reply(self, err);
    auto_json json_t *result = NULL;
    int r = ops_call(&visit->call, self->operation->name, self->args, &result, err);
    if (r == 0)
        errand_answer(self, result);
    return r;
}

static void on_body(struct visit *visit)
{
    struct errand *self = visit->work;
    struct cloche_error error;
    int r = arguments_from_body(&visit->body, self->args, &error);
    buffer_clear(&visit->body);
    if (r < 0 || perform(self, &error) < 0)
        visit_refuse(visit, &error);
}

int rest_handle(struct visit *visit, const char *path, struct cloche_error *err)
{
    struct errand *self = visit_new_work(visit, sizeof(*self), release);
    if (!self)
        return error_oom(err);
    *self = (struct errand){ visit, .args = json_object(),
                             .frames = channel_take(-1, REMOTE_MAX_INPUT_BYTES), .archive_fd = -1 };
    if (route_find(self, path, err) < 0)
        return negative(err->code);
    visit->label = self->operation->name;
    int r = arguments_from_query(self->operation->fields, visit->exchange->query, self->args, err);
    if (r < 0 || (self->operation->cargo && route_takes_query(self->operation)))
        return r < 0 ? r : perform(self, err);
    visit_collect(visit, on_body);
    return 0;
}
