/* Downloads: a whole file, a range of its bytes, or some of its lines. The file is hostile. */
#include "base/path.h"
#include "server/opensandbox/internal.h"

/* The lines are joined by newlines, with none after the last. */
struct excerpt {
    int64_t first; /* lines count from 1 */
    int64_t count;
    int64_t line;
    bool owes_newline;
    bool owes_return; /* it is dropped if a newline follows */
};

static int on_event(struct parley *self, const struct event *event, struct buffer *out)
{
    struct excerpt *excerpt = self->state;
    for (size_t i = 0; event->kind == EVENT_DATA && i < event->chunk.size; i++) {
        uint8_t byte = event->chunk.data[i];
        bool wanted = excerpt->line >= excerpt->first;
        if (excerpt->owes_newline || (excerpt->owes_return && byte != '\n'))
            buffer_add_text(out, excerpt->owes_newline ? "\n" : "\r");
        excerpt->owes_newline = wanted && byte == '\n';
        excerpt->owes_return = wanted && byte == '\r';
        if (wanted && byte != '\n' && byte != '\r')
            buffer_add(out, &byte, 1);
        if (byte == '\n' && ++excerpt->line - excerpt->first >= excerpt->count)
            return 0;
    }
    return event->kind != EVENT_END;
}

static int on_failure(struct parley *self, const struct cloche_error *error, struct buffer *out)
{
    (void)self, (void)out;
    return negative(error->code);
}

static int answer_lines(struct parley *self, const char *path, struct cloche_error *err)
{
    static const struct wording wording = { "text/plain; charset=utf-8", NULL, on_event,
                                            on_failure };
    struct excerpt *excerpt = parley_new_state(self, sizeof(*excerpt), NULL);
    if (!excerpt)
        return error_oom(err);
    *excerpt = (struct excerpt){ .first = 1, .count = INT64_MAX, .line = 1 };
    if (http_header(self->visit->exchange, "Range"))
        return error_invalid(err, "Range", "give a Range, or offset and limit, not both");
    /* That the file cannot be read should be the status, so that is tried first. */
    if (parley_number(self, "offset", 1, INT64_MAX, &excerpt->first, err) < 0 ||
        parley_number(self, "limit", 1, INT64_MAX, &excerpt->count, err) < 0 ||
        !ask_file(self, "file.read", path, json_pack("{s:i}", "length", 1), err) ||
        parley_open(self, "file.read", path_arguments(self, path, json_object()), err) < 0)
        return negative(err->code);
    return parley_relay(self, &wording);
}

PARLEY_HANDLER(osb_download)
{
    const char *path = path_of_query(self, err);
    if (path && (get_member(self->query, "offset") || get_member(self->query, "limit")))
        return answer_lines(self, path, err);
    const json_t *entry =
        path ? ask_file(self, "file.stat", path, json_pack("{s:b}", "follow", true), err) : NULL;
    if (!entry)
        return negative(err->code);
    auto_json json_t *args = path_arguments(self, path, json_object());
    if (!args)
        return error_oom(err);
    /* The kernel's files do not know their sizes. */
    if (http_header(self->visit->exchange, "Range") || path_below(path, "/proc") ||
        path_below(path, "/sys"))
        return visit_download(self->visit, "file.read", args, err);
    return visit_download_whole(self->visit, args, get_integer(entry, "size_bytes", 0), err);
}
