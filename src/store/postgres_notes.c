/* Notes and events on PostgreSQL. Values reach SQL only as bound parameters. */
#include "base/clock.h"
#include "base/text.h"
#include "store/postgres.h"

#define UNEXPIRED "SELECT value FROM notes WHERE kind = $1 AND coalesce(expires_ms > $2, true)"

int postgres_put_note(struct store *store, const struct note *note, struct cloche_error *err)
{
    auto_buffer struct buffer text = { 0 };
    struct phrase expires_ms = integer_format(note->expires_ms);
    if (note->value)
        json_write(note->value, &text);
    if (!buffer_text(&text))
        return error_oom(err);
    int r = links_run(
        links_of(store),
        note->value
            ? STATEMENT("INSERT INTO notes VALUES ($1, $2, $3, $4) ON CONFLICT (kind, key) "
                        "DO UPDATE SET value = $3, expires_ms = $4, written = DEFAULT",
                        note->kind, note->key, (char *)text.data,
                        note->expires_ms ? expires_ms.text : NULL)
            : STATEMENT("DELETE FROM notes WHERE kind = $1 AND key = $2", note->kind, note->key),
        NULL, err);
    return LESSER(r, 0);
}

int postgres_get_notes(struct store *store, const char *kind, const char *key, json_t **out,
                       struct cloche_error *err)
{
    struct phrase now = integer_format(clock_wall_ms());
    auto_rows struct rows rows = { 0 };
    auto_json json_t *values = json_array();
    int count = key && !utf8_is_valid(key, strlen(key))
                    ? 0
                    : links_run(links_of(store),
                                key ? STATEMENT(UNEXPIRED " AND key = $3", kind, now.text, key)
                                    : STATEMENT(UNEXPIRED " ORDER BY written", kind, now.text),
                                &rows, err);
    if (count < 0 || !values)
        return count < 0 ? count : error_oom(err);
    for (int i = 0; i < count; i++) {
        const char *text = rows_text(&rows, i, 0);
        if (add_item(values, json_read(text, strlen(text))) < 0)
            return error_say(err, -EIO, "the store has a damaged %s", kind);
    }
    *out = take_ptr(&values);
    return 0;
}

int postgres_purge_notes(struct store *store, struct cloche_error *err)
{
    struct phrase now = integer_format(clock_wall_ms());
    int r = links_run(links_of(store),
                      STATEMENT("DELETE FROM notes WHERE expires_ms <= $1", now.text), NULL, err);
    return LESSER(r, 0);
}

static int read_events(struct links *links, struct event_query *query, int64_t newest,
                       json_t *events, struct cloche_error *err)
{
    struct phrase after = integer_format(query->after);
    struct phrase last = integer_format(newest);
    struct phrase limit = integer_format((int64_t)LESSER(query->limit, INT32_MAX));
    auto_rows struct rows rows = { 0 };
    int count = links_run(
        links,
        STATEMENT("SELECT sequence, event FROM events WHERE sequence > $1 AND sequence <= $2 AND"
                  " ($3 OR owner IS NOT DISTINCT FROM $4) AND ($5::text IS NULL OR sandbox = $5)"
                  " ORDER BY 1 LIMIT $6",
                  after.text, last.text, query->any_owner ? "t" : "f", query->owner, query->sandbox,
                  limit.text),
        &rows, err);
    for (int i = 0; i < count; i++) {
        const char *text = rows_text(&rows, i, 1);
        json_t *event = json_pack("{s:s}", "cursor", rows_text(&rows, i, 0));
        if (add_item(events, event) < 0 ||
            json_object_update_new(event, json_read(text, strlen(text))) < 0)
            return error_oom(err);
    }
    if (count >= 0)
        query->after =
            count > 0 && (size_t)count == query->limit ? rows_integer(&rows, count - 1, 0) : newest;
    return LESSER(count, 0);
}

int postgres_get_events(struct store *store, struct event_query *query, json_t **out,
                        struct cloche_error *err)
{
    struct links *links = links_of(store);
    auto_rows struct rows bounds = { 0 };
    auto_json json_t *events = json_array();
    if (!events)
        return error_oom(err);
    if (links_run(links, (struct statement){ "SELECT number_events()" }, NULL, err) < 0 ||
        links_run(links, (struct statement){ "SELECT min(sequence), max(sequence) FROM events" },
                  &bounds, err) < 0)
        return negative(err->code);
    int64_t newest = rows_integer(&bounds, 0, 1);
    int r = event_query_start(query, rows_integer(&bounds, 0, 0), newest, err);
    if (r == 0 && query->after < newest)
        r = read_events(links, query, newest, events, err);
    if (r == 0)
        *out = take_ptr(&events);
    return r;
}
