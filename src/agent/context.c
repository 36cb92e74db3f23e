/* Keeping a thread's messages within what the model can read. A call and its result go together,
 * since the APIs refuse either alone. */
#include "agent/internal.h"

enum {
    BYTES_PER_TOKEN = 3,
    IMAGE_TOKENS = 1500,
    KEPT_IMAGES = 2,
    KEPT_PAGES = 3,
    MIN_CLIPPED_BYTES = 1000,
};

int64_t context_tokens(const json_t *messages)
{
    size_t bytes = 0;
    size_t i = 0;
    json_t *message = NULL;
    json_array_foreach(messages, i, message) {
        const char *key = NULL;
        json_t *value = NULL;
        json_object_foreach(message, key, value)
            bytes += text_equal(key, "image") ? IMAGE_TOKENS * BYTES_PER_TOKEN
                     : json_is_string(value)  ? json_string_length(value)
                                              : json_dumpb(value, NULL, 0, JSON_COMPACT);
    }
    return (int64_t)(bytes / BYTES_PER_TOKEN);
}

/* Returns whether any went. */
static bool keep_newest(json_t *messages, const char *key, size_t count)
{
    size_t seen = 0;
    for (size_t i = json_array_size(messages); i-- > 0;) {
        json_t *message = json_array_get(messages, i);
        if (get_member(message, key) && ++seen > count)
            json_object_del(message, key);
    }
    return seen > count;
}

void context_keep_images(json_t *messages, size_t count)
{
    keep_newest(messages, "image", count);
}

static void drop(json_t *messages, size_t from, size_t to)
{
    while (to > from)
        json_array_remove(messages, --to);
}

static bool drop_oldest_turn(json_t *messages)
{
    size_t next = 1;
    while (next < json_array_size(messages) && !get_flag(json_array_get(messages, next), "goal"))
        next++;
    if (next >= json_array_size(messages))
        return false;
    drop(messages, 0, next);
    return true;
}

static size_t next_step(const json_t *messages, size_t from)
{
    while (from < json_array_size(messages) &&
           !has_role(json_array_get(messages, from), "assistant"))
        from++;
    return from;
}

/* What the user has said stays, and so does the last step. */
static bool drop_oldest_step(json_t *messages)
{
    size_t from = next_step(messages, 0), to = from + 1;
    if (next_step(messages, to) >= json_array_size(messages))
        return false;
    while (has_role(json_array_get(messages, to), "tool"))
        to++;
    drop(messages, from, to);
    return true;
}

json_t *text_clip(const char *text, size_t max_bytes)
{
    size_t size = text ? strlen(text) : 0;
    if (size <= max_bytes)
        return json_string(text);
    size_t head = max_bytes * 3 / 4, tail = size - max_bytes / 4;
    head -= utf8_unfinished((const uint8_t *)text, head);
    tail -= utf8_unfinished((const uint8_t *)text, tail);
    return json_sprintf("%.*s\n(%zu bytes are left out here)\n%s", (int)head, text, tail - head,
                        text + tail);
}

static bool halve_results(json_t *messages)
{
    static const char *const keys[] = { "text", "page" };
    bool halved = false;
    size_t i = 0;
    json_t *message = NULL;
    json_array_foreach(messages, i, message)
        for (size_t k = 0; has_role(message, "tool") && k < ARRAY_SIZE(keys); k++) {
            const char *text = get_text(message, keys[k]);
            if (text && strlen(text) > MIN_CLIPPED_BYTES)
                halved |= set_member(message, keys[k], text_clip(text, strlen(text) / 2)) == 0;
        }
    return halved;
}

void context_fit(json_t *messages, int64_t tokens)
{
    keep_newest(messages, "image", KEPT_IMAGES);
    keep_newest(messages, "page", KEPT_PAGES);
    while (context_tokens(messages) > tokens &&
           (keep_newest(messages, "image", 1) || keep_newest(messages, "page", 1) ||
            drop_oldest_turn(messages) || drop_oldest_step(messages) || halve_results(messages) ||
            keep_newest(messages, "image", 0)))
        continue;
}

json_t *context_to_store(const json_t *messages)
{
    auto_json json_t *stored = json_array();
    size_t i = 0;
    json_t *message = NULL;
    json_array_foreach(messages, i, message)
        if (add_item(stored, json_copy(message)) < 0)
            return NULL;
    keep_newest(stored, "image", 0);
    return take_ptr(&stored);
}
