/* Paging. A cursor is the key of the last item, so a list that changes meanwhile repeats nothing.
 */
#include "base/base64.h"
#include "server/e2b/internal.h"

enum { MAX_PAGE = 100 };
#define CURSOR_MARK "after:"

static const char *key_of(const json_t *item)
{
    return json_string_value(json_array_get(item, 0));
}

static int by_key(const void *a, const void *b)
{
    return strcmp(key_of(*(json_t *const *)a), key_of(*(json_t *const *)b));
}

static int read_cursor(const struct parley *self, struct buffer *text, const char **out,
                       struct cloche_error *err)
{
    const char *token = parley_query(self, "nextToken");
    if (!token || !*token)
        return 0;
    if (base64_decode(token, strlen(token), text) == 0 && buffer_text(text) &&
        (*out = text_after((char *)text->data, CURSOR_MARK)))
        return 0;
    return error_invalid(err, "nextToken", "nextToken: it is not one that a list gave");
}

static void add_cursor(struct exchange *exchange, const char *key)
{
    auto_buffer struct buffer plain = { 0 };
    auto_buffer struct buffer token = { 0 };
    buffer_add_format(&plain, CURSOR_MARK "%s", key);
    base64_encode(plain.data, plain.size, &token);
    if (buffer_text(&token))
        http_add_header(exchange, "X-Next-Token", "%s", (char *)token.data);
}

int answer_page(struct parley *self, json_t *items, bool descending, struct cloche_error *err)
{
    int64_t limit = MAX_PAGE;
    auto_buffer struct buffer text = { 0 };
    const char *after = NULL;
    if (parley_number(self, "limit", 1, MAX_PAGE, &limit, err) < 0 ||
        read_cursor(self, &text, &after, err) < 0)
        return negative(err->code);
    auto_free json_t **due = calloc(json_array_size(items) + 1, sizeof(json_t *));
    if (!due)
        return error_oom(err);
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *item = json_array_get(items, i);
        if (!after ||
            (descending ? strcmp(key_of(item), after) < 0 : strcmp(key_of(item), after) > 0))
            due[count++] = item;
    }
    qsort(due, count, sizeof(json_t *), by_key);
    json_t *page = json_array();
    const json_t *last = NULL;
    for (size_t i = 0; i < LESSER(count, (size_t)limit); i++) {
        last = due[descending ? count - 1 - i : i];
        json_array_append(page, json_array_get(last, 1));
    }
    int r = parley_answer(self, 200, page, err);
    if (r == 0 && count > (size_t)limit)
        add_cursor(self->visit->exchange, key_of(last));
    return r;
}
