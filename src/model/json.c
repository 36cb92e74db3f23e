/* Conveniences over jansson. Trusts no value to have the type that is asked for. */
#include "model/json.h"

#include <stdio.h>

#include "base/base64.h"
#include "base/path.h"
#include "base/text.h"
#include "model/units.h"

const char *get_text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

int64_t get_integer(const json_t *object, const char *key, int64_t fallback)
{
    const json_t *value = json_object_get(object, key);
    return json_is_integer(value) ? json_integer_value(value) : fallback;
}

bool get_flag(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_true(value);
}

json_t *get_member(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

int set_member(json_t *object, const char *key, json_t *value)
{
    return json_object_set_new(object, key, value) < 0 ? -ENOMEM : 0;
}

int add_item(json_t *array, json_t *value)
{
    return json_array_append_new(array, value) < 0 ? -ENOMEM : 0;
}

int set_text(json_t *object, const char *key, const char *text)
{
    return set_member(object, key, text ? json_string(text) : json_null());
}

int set_integer(json_t *object, const char *key, int64_t value)
{
    return set_member(object, key, json_integer(value));
}

json_t *member_or_new(json_t *object, const char *key, json_t *(*make)(void))
{
    if (!get_member(object, key))
        set_member(object, key, make());
    return get_member(object, key);
}

int copy_members(json_t *to, const json_t *from, const char *const *keys)
{
    for (; *keys; keys++) {
        json_t *value = json_object_get(from, *keys);
        if (value && json_object_set(to, *keys, value) < 0)
            return -ENOMEM;
    }
    return 0;
}

static json_t *buffer_to_string(struct buffer *text)
{
    return buffer_text(text) ? json_stringn_nocheck((char *)text->data, text->size) : NULL;
}

static json_t *base64_to_json(const void *data, size_t size)
{
    auto_buffer struct buffer text = { 0 };
    base64_encode(data, size, &text);
    return buffer_to_string(&text);
}

json_t *bytes_to_json(const void *data, size_t size)
{
    if (utf8_is_valid(data, size))
        return json_stringn_nocheck(size ? data : "", size);
    return json_pack("{s:o}", "base64", base64_to_json(data, size));
}

json_t *text_to_json(const char *text)
{
    return bytes_to_json(text, strlen(text));
}

int bytes_from_json(const json_t *value, struct buffer *out)
{
    if (json_is_string(value)) {
        buffer_add(out, json_string_value(value), json_string_length(value));
        return out->failed ? -ENOMEM : 0;
    }
    const json_t *encoded = json_object_get(value, "base64");
    if (!json_is_string(encoded) || json_object_size(value) != 1)
        return -EINVAL;
    return base64_decode(json_string_value(encoded), json_string_length(encoded), out);
}

int set_bytes(json_t *object, const char *key, const void *data, size_t size)
{
    if (utf8_is_valid(data, size))
        return set_member(object, key, bytes_to_json(data, size));
    auto_buffer struct buffer text = { 0 };
    const uint8_t *bytes = data;
    for (size_t at = 0; at < size;) {
        size_t length = utf8_character(bytes + at, size - at);
        if (length == 0)
            buffer_add_text(&text, "\xef\xbf\xbd");
        buffer_add(&text, bytes + at, length);
        at += GREATER(length, 1);
    }
    char exact[64];
    snprintf(exact, sizeof(exact), "%s_base64", key);
    int r = set_member(object, key, buffer_to_string(&text));
    return r < 0 ? r : set_member(object, exact, base64_to_json(data, size));
}

int get_bytes(const json_t *object, const char *key, struct buffer *out)
{
    char exact[64];
    snprintf(exact, sizeof(exact), "%s_base64", key);
    const char *encoded = get_text(object, exact);
    return encoded ? base64_decode(encoded, strlen(encoded), out)
                   : bytes_from_json(json_object_get(object, key), out);
}

void *pool_take(struct pool *pool, void *block)
{
    buffer_add(&pool->blocks, &block, sizeof(block));
    if (block && !pool->blocks.failed)
        return block;
    free(block);
    pool->failed = true;
    return NULL;
}

char *pool_text(struct pool *pool, const json_t *value)
{
    if (!value || json_is_null(value))
        return NULL;
    struct buffer text = { 0 };
    if (bytes_from_json(value, &text) < 0 || !buffer_text(&text))
        buffer_clear(&text);
    return pool_take(pool, text.data);
}

void pool_clear(struct pool *pool)
{
    for (size_t at = 0; at < pool->blocks.size; at += sizeof(void *))
        free_pointer(pool->blocks.data + at);
    buffer_clear(&pool->blocks);
    pool->failed = false;
}

json_t *time_to_json(int64_t wall_ms)
{
    return wall_ms ? json_string(time_format(wall_ms).text) : json_null();
}

static int add_piece(const char *piece, size_t size, void *out)
{
    buffer_add(out, piece, size);
    return 0;
}

void json_write(const json_t *value, struct buffer *out)
{
    const size_t flags = JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(17);
    if (json_dump_callback(value, add_piece, out, flags) < 0)
        out->failed = true;
}

json_t *json_read(const void *data, size_t size)
{
    return size ? json_loadb(data, size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL) : NULL;
}

/* Counted before the parser allocates for each value, or recurses for each level. */
static int check_bounds(const char *text, size_t size, struct cloche_error *err)
{
    int64_t depth = 0;
    size_t values = 0;
    bool quoted = false;
    for (size_t i = 0; i < size; i++) {
        if (quoted && text[i] == '\\')
            i++;
        else if (text[i] == '"')
            quoted = !quoted;
        else if (!quoted && (text[i] == '[' || text[i] == '{') && ++depth > MAX_JSON_DEPTH)
            return error_say(err, -EINVAL, "the JSON is nested more than %d deep", MAX_JSON_DEPTH);
        else if (!quoted && (text[i] == ']' || text[i] == '}'))
            depth--;
        else if (!quoted && strchr(",[{", text[i]) && ++values > MAX_JSON_VALUES)
            return error_say(err, -E2BIG, "the JSON has more than %d values", MAX_JSON_VALUES);
    }
    return 0;
}

int json_read_bounded(const void *data, size_t size, json_t **out, struct cloche_error *err)
{
    size_t mark = size >= 3 && memcmp(data, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    const char *text = size ? (const char *)data + mark : "";
    int r = check_bounds(text, size - mark, err);
    if (r < 0)
        return r;
    json_error_t problem;
    *out = json_loadb(text, size - mark, JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES,
                      &problem);
    const char *quote = *out ? NULL : strstr(problem.text, " near ");
    return *out ? 0
                : error_say(err, -EINVAL, "this is not valid JSON, at line %d, column %d: %.*s",
                            problem.line, problem.column,
                            (int)(quote ? (size_t)(quote - problem.text) : strlen(problem.text)),
                            problem.text);
}

int json_sort(json_t *array, int (*compare)(const void *a, const void *b))
{
    size_t count = json_array_size(array);
    auto_free json_t **items = (json_t **)calloc(count + 1, sizeof(json_t *));
    if (!items)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++)
        items[i] = json_incref(json_array_get(array, i));
    qsort((void *)items, count, sizeof(json_t *), compare);
    for (size_t i = 0; i < count; i++)
        json_array_set_new(array, i, items[i]);
    return 0;
}

static int by_path(const void *a, const void *b)
{
    return path_compare(get_text(*(json_t *const *)a, "path"),
                        get_text(*(json_t *const *)b, "path"));
}

json_t *json_sorted_by_path(const json_t *objects)
{
    auto_json json_t *sorted = objects ? json_copy((json_t *)objects) : json_array();
    return sorted && json_sort(sorted, by_path) == 0 ? take_ptr(&sorted) : NULL;
}
