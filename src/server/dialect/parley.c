/* One request in a dialect, from its route to its answer. */
#include "server/dialect/dialect.h"

enum { MAX_PARAMETERS = 4096 };

static const char *pattern_of(const struct dialect_route *route)
{
    return strchr(route->route, ' ') + 1;
}

const struct dialect_route *dialect_find(const struct dialect_route *routes, const char *method,
                                         const char *path)
{
    if (text_equal(method, "HEAD"))
        method = "GET";
    for (const struct dialect_route *each = routes; each->route; each++) {
        const char *rest = method ? text_after(each->route, method) : " ";
        if (rest && *rest == ' ' && path_match(pattern_of(each), path, NULL))
            return each;
    }
    return NULL;
}

static void release(void *work)
{
    struct parley *self = work;
    if (self->release)
        self->release(self->state);
    free(self->state);
    inflow_free(self->inflow);
    stream_close(self->stream);
    json_decref(self->kept);
}

static int read_query(struct parley *self, struct cloche_error *err)
{
    AUTO(http_parameter_clear) struct http_parameter each = { 0 };
    const char *query = self->visit->exchange->query;
    for (int count = 0, r = 0; (r = http_next_parameter(&query, &each)) != 0; count++) {
        if (r < 0 || !utf8_is_valid(each.name.data, each.name.size))
            return error_say(err, -EINVAL, "the query has a broken escape; write %% as %%25");
        if (count == MAX_PARAMETERS)
            return error_say(err, -E2BIG, "the query has more than %d values", MAX_PARAMETERS);
        if (add_item(member_or_new(self->query, (char *)each.name.data, json_array),
                     bytes_to_json(each.value.data, each.value.size)) < 0)
            return error_oom(err);
    }
    return 0;
}

int parley_begin(struct visit *visit, const struct dialect_route *routes, const char *path,
                 struct parley **out, struct cloche_error *err)
{
    const struct dialect_route *route = dialect_find(routes, visit->exchange->method, path);
    if (!route && dialect_find(routes, NULL, path))
        return error_typed(err, -EINVAL, "method_not_allowed", "this path takes other methods");
    if (!route)
        return error_typed(err, -ENOENT, "route_not_found",
                           "there is no such route; docs/compatibility.md says what is served");
    struct parley *self = visit_new_work(visit, sizeof(*self), release);
    if (!self)
        return error_oom(err);
    *self = (struct parley){ visit, route, .kept = json_array() };
    visit->label = route->label;
    self->parts = parley_keep(self, json_object());
    self->query = parley_keep(self, json_object());
    if (!self->parts || !self->query)
        return error_oom(err);
    if (path_match(pattern_of(route), path, self->parts) < 0)
        return error_say(err, -EINVAL, "the path has a broken escape; write %% as %%25");
    *out = self;
    return read_query(self, err);
}

static int read_json(struct parley *self, struct cloche_error *err)
{
    struct buffer *body = &self->visit->body;
    json_t *value = body->size ? NULL : json_object();
    int r = body->size ? json_read_bounded(body->data, body->size, &value, err) : 0;
    buffer_clear(body);
    return r == 0 && !(self->body = parley_keep(self, value)) ? error_oom(err) : r;
}

static void on_body(struct visit *visit)
{
    struct parley *self = visit->work;
    struct cloche_error error;
    if ((self->route->body == BODY_JSON && read_json(self, &error) < 0) ||
        self->route->handle(self, &error) < 0)
        visit_refuse(visit, &error);
}

int parley_proceed(struct parley *self, struct cloche_error *err)
{
    int r = visit_watch_client(self->visit, self->route->resumable, err);
    if (r < 0 || self->route->body == BODY_STREAM)
        return r < 0 ? r : self->route->handle(self, err);
    visit_collect(self->visit, on_body);
    return 0;
}

json_t *parley_keep(struct parley *self, json_t *value)
{
    return add_item(self->kept, value) < 0 ? NULL : value;
}

void *parley_new_state(struct parley *self, size_t size, void (*release_state)(void *state))
{
    self->state = calloc(1, size);
    self->release = self->state ? release_state : NULL;
    return self->state;
}

const char *parley_query(const struct parley *self, const char *name)
{
    return json_string_value(json_array_get(get_member(self->query, name), 0));
}

int parley_number(const struct parley *self, const char *name, int64_t least, int64_t most,
                  int64_t *out, struct cloche_error *err)
{
    const char *text = parley_query(self, name);
    uint64_t value = 0;
    if (!get_member(self->query, name))
        return 0;
    if (!text || text_to_u64(text, (uint64_t)most, &value) < 0 || (int64_t)value < least)
        return error_invalid(err, name, "%s: give a whole number from %lld to %lld", name,
                             (long long)least, (long long)most);
    *out = (int64_t)value;
    return 0;
}

json_t *parley_ask(struct parley *self, const char *operation, json_t *args,
                   struct cloche_error *err)
{
    auto_json json_t *taken = args;
    json_t *result = NULL;
    if (taken && ops_call(&self->visit->call, operation, taken, &result, err) < 0)
        return NULL;
    if (!(result = parley_keep(self, result)))
        error_oom(err);
    return result;
}

int parley_open(struct parley *self, const char *operation, json_t *args, struct cloche_error *err)
{
    auto_json json_t *taken = args;
    stream_close(take_ptr(&self->stream));
    return taken ? ops_open(&self->visit->call, operation, taken, false, &self->stream, err)
                 : error_oom(err);
}

int parley_answer(struct parley *self, unsigned status, json_t *value, struct cloche_error *err)
{
    auto_json json_t *taken = value;
    if (!taken)
        return error_oom(err);
    visit_answer(self->visit, status, taken);
    return 0;
}

int parley_acknowledge(struct parley *self, unsigned status)
{
    http_reply(self->visit->exchange, status, NULL, NULL);
    visit_guard_reply(self->visit);
    return 0;
}
