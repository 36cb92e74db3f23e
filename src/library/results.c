/* Structs for the caller, each with the strings that it points to kept just before it. */
#include "library/library.h"
#include "model/units.h"

struct owned {
    struct pool strings;
    max_align_t result[];
};

static struct owned *owner_of(void *result)
{
    return CONTAINER_OF(result, struct owned, result);
}

void *result_new(size_t size)
{
    struct owned *owned = calloc(1, sizeof(*owned) + size);
    return owned ? owned->result : NULL;
}

static const char *keep(void *result, struct buffer *text)
{
    if (!buffer_text(text))
        buffer_clear(text);
    const char *kept = pool_take(&owner_of(result)->strings, text->data);
    return kept ? kept : "";
}

const char *result_bytes(void *result, const json_t *object, const char *key, size_t *size)
{
    struct buffer bytes = { 0 };
    BEST_EFFORT(get_bytes(object, key, &bytes));
    if (size)
        *size = bytes.size;
    return keep(result, &bytes);
}

const char *result_json(void *result, const json_t *value)
{
    struct buffer text = { 0 };
    json_write(value, &text);
    return keep(result, &text);
}

int result_check(void *result, struct cloche_error *err)
{
    if (!owner_of(result)->strings.failed)
        return 0;
    result_free(result);
    return error_oom(err);
}

void result_free(void *result)
{
    if (!result)
        return;
    pool_clear(&owner_of(result)->strings);
    free(owner_of(result));
}

int64_t result_time_ms(const json_t *object, const char *key)
{
    int64_t ms = 0;
    return get_text(object, key) && time_parse(get_text(object, key), &ms) == 0 ? ms : 0;
}
