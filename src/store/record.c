/* Freeing records, and saying why one cannot be had. */
#include "store/store.h"

void record_clear(struct record *record)
{
    json_decref(record->fields);
    *record = (struct record){ 0 };
}

void record_list_clear(struct record_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        record_clear(&list->items[i]);
    free(list->items);
    *list = (struct record_list){ 0 };
}

int store_refuse_name(const char *name, struct cloche_error *err)
{
    error_say(err, -EEXIST,
              "a sandbox called '%s' exists; choose another name, or create it with --replace",
              name);
    return negative(error_blame(err, "name"));
}

int store_refuse_stale(const struct record *record, struct cloche_error *err)
{
    return error_say(err, -ESTALE, "sandbox %s was changed by somebody else", record->id);
}

int store_refuse_key(const char *key, bool ambiguous, struct cloche_error *err)
{
    return ambiguous
               ? error_invalid(err, "sandbox", "several ids start with '%s'; give more of it", key)
               : error_typed(err, -ENOENT, "sandbox_not_found",
                             "there is no sandbox '%s'; 'cloche ls' lists them", key);
}

struct qualified record_name(const struct record *record)
{
    const char *name = get_text(record->fields, "name");
    return qualify(name ? get_text(record->fields, "realm") : NULL, name ? name : "");
}

int event_query_start(struct event_query *query, int64_t oldest, int64_t newest,
                      struct cloche_error *err)
{
    if (query->after > newest)
        return error_invalid(err, "cursor", "cursor: no event has had it");
    if (query->after > 0 && query->after < oldest - 1)
        return error_say(err, -ERANGE,
                         "the events after that cursor are no longer kept; list the sandboxes "
                         "afresh, and go on without one");
    query->after = query->after < 0 ? newest : query->after;
    return 0;
}
