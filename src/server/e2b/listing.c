/* Listing sandboxes, by when they started. */
#include "model/units.h"
#include "server/e2b/internal.h"

struct wish {
    json_t *found;
    bool running;
    bool paused;
    const char *template_id;
    int64_t after_ms;
};

static int read_states(const struct parley *self, struct wish *wish, struct cloche_error *err)
{
    const json_t *given = get_member(self->query, "state");
    /* The older route has only the running ones. */
    wish->running = !given;
    wish->paused = !given && text_after(self->visit->exchange->path, "/v2/");
    for (size_t i = 0; i < json_array_size(given); i++) {
        const char *list = json_string_value(json_array_get(given, i));
        bool running = list && text_has_word(list, ",", "running");
        bool paused = list && text_has_word(list, ",", "paused");
        if (!running && !paused)
            return error_invalid(err, "state", "state: give running, paused or both");
        wish->running |= running;
        wish->paused |= paused;
    }
    return 0;
}

/* The SDKs escape each side twice more than the query needs. */
static json_t *decode_twice(const char *text, size_t length)
{
    auto_buffer struct buffer once = { 0 };
    auto_buffer struct buffer twice = { 0 };
    if (http_decode(text, length, true, &once) < 0)
        return NULL;
    const struct buffer *plain =
        http_decode((char *)once.data, once.size, false, &twice) < 0 ? &once : &twice;
    return json_stringn((char *)plain->data, plain->size);
}

static int read_labels(const struct parley *self, json_t *labels, struct cloche_error *err)
{
    const char *pairs = parley_query(self, "metadata");
    for (size_t length = 0; pairs && *pairs; pairs += length + (pairs[length] == '&')) {
        length = strcspn(pairs, "&");
        size_t split = strcspn(pairs, "&=");
        auto_json json_t *key = split < length ? decode_twice(pairs, split) : NULL;
        if (!key || set_member(labels, json_string_value(key),
                               decode_twice(pairs + split + 1, length - split - 1)) < 0)
            return error_invalid(err, "metadata", "metadata: give KEY=VALUE pairs, joined by &");
    }
    return 0;
}

static bool is_from_template(const json_t *sandbox, const char *id)
{
    return text_equal(template_of(sandbox), id) ||
           text_equal(get_text(facts_of(sandbox), "alias"), id);
}

static int add_wanted(json_t *sandbox, void *context)
{
    const struct wish *wish = context;
    enum standing standing = standing_of(sandbox);
    if (!(standing == STANDING_RUNNING ? wish->running
                                       : standing == STANDING_PAUSED && wish->paused) ||
        (wish->template_id && !is_from_template(sandbox, wish->template_id)))
        return 0;
    auto_json json_t *summary = view_summary(sandbox);
    if (summary && time_in(summary, "startedAt") < wish->after_ms)
        return 0;
    return add_item(wish->found, json_pack("[s+,O]", get_text(summary, "startedAt"),
                                           get_text(sandbox, "id"), summary));
}

PARLEY_HANDLER(sandbox_list)
{
    struct wish wish = { .template_id = parley_query(self, "template") };
    const char *after = parley_query(self, "startedAfter");
    const char *order = parley_query(self, "order");
    if (after && time_parse(after, &wish.after_ms) < 0)
        return error_invalid(err, "startedAfter", "startedAfter: give an RFC 3339 time");
    if (order && !text_has_word("asc desc", " ", order))
        return error_invalid(err, "order", "order: give asc or desc");
    auto_json json_t *filter = json_pack("{s:{}}", "labels");
    auto_json json_t *items = wish.found = json_array();
    if (read_states(self, &wish, err) < 0 ||
        read_labels(self, get_member(filter, "labels"), err) < 0 ||
        ops_each_sandbox(&self->visit->call, filter, add_wanted, &wish, err) < 0)
        return negative(err->code);
    return answer_page(self, items, !text_equal(order, "asc"), err);
}
