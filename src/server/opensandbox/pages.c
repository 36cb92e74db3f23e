/* Lists, which are filtered by state and read by the number of a page. */
#include "server/opensandbox/internal.h"

enum { DEFAULT_PAGE_SIZE = 20, MAX_PAGE_SIZE = 200 };

static bool is_wanted(const struct parley *self, const json_t *item)
{
    const json_t *states = get_member(self->query, "state");
    for (size_t i = 0; i < json_array_size(states); i++) {
        const char *state = json_string_value(json_array_get(states, i));
        if (state && strcasecmp(state, get_text(get_member(item, "status"), "state")) == 0)
            return true;
    }
    return !states;
}

int page_answer(struct parley *self, const json_t *all, struct cloche_error *err)
{
    int64_t page = 1;
    int64_t size = DEFAULT_PAGE_SIZE;
    if (parley_number(self, "page", 1, INT32_MAX, &page, err) < 0 ||
        parley_number(self, "pageSize", 1, MAX_PAGE_SIZE, &size, err) < 0)
        return negative(err->code);
    auto_json json_t *items = json_array();
    json_int_t total = 0;
    for (size_t i = 0; i < json_array_size(all); i++) {
        json_t *item = json_array_get(all, i);
        if (is_wanted(self, item) && total++ / size == page - 1 &&
            json_array_append(items, item) < 0)
            return error_oom(err);
    }
    return parley_answer(self, 200,
                         json_pack("{s:O,s:{s:I,s:I,s:I,s:I,s:b}}", "items", items, "pagination",
                                   "page", (json_int_t)page, "pageSize", (json_int_t)size,
                                   "totalItems", total, "totalPages", (total + size - 1) / size,
                                   "hasNextPage", total > page * size),
                         err);
}
