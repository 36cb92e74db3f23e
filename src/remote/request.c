/* From an operation and its arguments to an HTTP request: the reverse of what the REST door does.
 */
#include "base/text.h"
#include "outgoing/outgoing.h"
#include "remote/remote.h"

static void add_escaped(struct buffer *url, const void *data, size_t size)
{
    char *escaped = size ? curl_easy_escape(NULL, data, (int)size) : NULL;
    url->failed |= size && !escaped;
    buffer_add_text(url, escaped ? escaped : "");
    curl_free(escaped);
}

static void add_value(struct buffer *url, const json_t *value)
{
    auto_buffer struct buffer text = { 0 };
    if (bytes_from_json(value, &text) < 0)
        json_write(value, &text);
    add_escaped(url, text.data, text.size);
}

static void add_path(const struct trip *trip, json_t *args, struct buffer *url)
{
    const char *base = text_after(trip->line->url, "unix:") ? "http://localhost" : trip->line->url;
    size_t length = strlen(base);
    length -= base[length - 1] == '/';
    if (length > strlen(API_PREFIX) && text_after(base + length - strlen(API_PREFIX), API_PREFIX))
        length -= strlen(API_PREFIX);
    buffer_add_format(url, "%.*s" API_PREFIX, (int)length, base);
    for (const char *rest = route_path(trip->operation); *rest;) {
        size_t plain = strcspn(rest, "{");
        buffer_add(url, rest, plain);
        rest += plain;
        if (!*rest)
            break;
        size_t name = strcspn(++rest, "}");
        add_value(url, json_object_getn(args, rest, name));
        json_object_deln(args, rest, name);
        rest += name + 1;
    }
}

static void add_parameter(struct buffer *url, const char *name, const char *key,
                          const json_t *value)
{
    if (json_is_null(value))
        return;
    buffer_add_format(url, "%c%s", memchr(url->data, '?', url->size) ? '&' : '?', name);
    if (key) {
        buffer_add_text(url, "%5B");
        add_escaped(url, key, strlen(key));
        buffer_add_text(url, "%5D");
    }
    buffer_add_text(url, "=");
    add_value(url, value);
}

static void add_query(const struct operation *operation, json_t *args, struct buffer *url)
{
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(args, name, value) {
        const struct field *field = schema_find(operation->fields, name);
        const char *key = NULL;
        json_t *item = NULL;
        if (!field || field->shape == SHAPE_ONE)
            add_parameter(url, name, NULL, value);
        else if (field->shape == SHAPE_MAP)
            json_object_foreach(value, key, item)
                add_parameter(url, name, key, item);
        for (size_t i = 0; i < json_array_size(value); i++)
            add_parameter(url, name, NULL, json_array_get(value, i));
    }
}

/* Over HTTP some flags are set unless they are said not to be. */
static int undo_defaults(const struct operation *operation, json_t *args)
{
    auto_json json_t *defaults = route_defaults(operation);
    const char *name = NULL;
    json_t *value = NULL;
    int r = 0;
    json_object_foreach(defaults, name, value)
        if (json_is_true(value) && !get_member(args, name))
            r |= set_member(args, name, json_false());
    return r;
}

static int add_header(struct request_parts *parts, const char *name, const char *prefix,
                      const char *value)
{
    return outgoing_add_header(&parts->headers, "%s: %s%s", name, prefix, value) ? 0 : -ENOMEM;
}

int request_build(const struct trip *trip, struct request_parts *out)
{
    const struct operation *operation = trip->operation;
    auto_json json_t *args = json_copy((json_t *)trip->args);
    int r = args ? undo_defaults(operation, args) : -ENOMEM;
    snprintf(out->method, sizeof(out->method), "%.*s", (int)strcspn(operation->route, " "),
             operation->route);
    add_path(trip, args, &out->url);
    if (route_takes_query(operation) && !out->url.failed)
        add_query(operation, args, &out->url);
    else
        json_write(args, &out->body);
    r |= add_header(out, "Authorization", "Bearer ", trip->line->key) |
         add_header(out, "Accept", "", trip->accept ? trip->accept : "application/json");
    if (trip->body_type || out->body.size)
        r |= add_header(out, "Content-Type", "",
                        trip->body_type ? trip->body_type : "application/json") |
             /* So that a refusal comes before the body is taken from where it cannot be had again.
              */
             add_header(out, "Expect", "", trip->body_type ? "100-continue" : "");
    if (*trip->key)
        r |= add_header(out, "Idempotency-Key", "", trip->key);
    if (get_member(args, "network") && operation->scope == SCOPE_SANDBOX)
        r |= add_header(out, "If-Match", "", "*");
    return r < 0 || !buffer_text(&out->url) || out->body.failed ? -ENOMEM : 0;
}

void request_clear(struct request_parts *parts)
{
    buffer_clear(&parts->url);
    buffer_clear(&parts->body);
    curl_slist_free_all(parts->headers);
}
