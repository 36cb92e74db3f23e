/* What the tools are made of. All that comes from the computer is hostile, and may hold a secret.
 */
#include "agent/internal.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/random.h"

enum { MAX_TEXT_BYTES = 16 << 10, MAX_PAGE_BYTES = 80 << 10, PAUSED_POLL_MS = 250 };
#define MAX_IMAGE_BYTES (4 * MIB)

int step_call(struct run *run, const char *operation, json_t *args, json_t **out,
              struct cloche_error *err)
{
    auto_json json_t *taken = args;
    return json_object_update(taken, run->work->place) < 0
               ? error_oom(err)
               : ops_call(&run->call, operation, taken, out, err);
}

/* A line for each member. Long ones are clipped, which must come after concealing. */
static void lay_out(json_t *data, size_t max_bytes, struct buffer *out)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(data, key, value) {
        auto_free char *dumped =
            json_is_string(value) ? NULL : json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
        auto_json json_t *clipped =
            text_clip(dumped ? dumped : json_string_value(value), max_bytes);
        const char *text = json_string_value(clipped);
        out->failed |= !text;
        if (text && !json_is_null(value))
            buffer_add_format(out, "%s:%s%s\n", key, strchr(text, '\n') ? "\n" : " ", text);
    }
}

int step_report(const struct run *run, json_t *result, const char *key, json_t *data,
                struct cloche_error *err)
{
    auto_json json_t *taken = data;
    auto_json json_t *concealed = conceal_json(run->hidden, taken);
    auto_buffer struct buffer text = { 0 };
    /* Chosen after the data was, which so cannot end its own quotation. */
    char mark[13];
    int r = random_hex(mark, sizeof(mark));
    if (r < 0)
        return error_set(err, r, "choose a mark");
    buffer_add_format(&text, "<untrusted-%s>\n", mark);
    lay_out(concealed, text_equal(key, "page") ? MAX_PAGE_BYTES : MAX_TEXT_BYTES, &text);
    buffer_add_format(&text, "</untrusted-%s>", mark);
    return !concealed || !buffer_text(&text) || set_text(result, key, (char *)text.data) < 0
               ? error_oom(err)
               : 0;
}

/* Nothing can be taken out of a picture, so one that may show a secret is not sent. */
static bool may_show_secret(const struct run *run, const json_t *page)
{
    if (json_object_size(run->hidden) == 0)
        return false;
    const char *tree = get_text(page, "tree");
    auto_json json_t *concealed = conceal_text(run->hidden, tree);
    return !tree || !text_equal(tree, json_string_value(concealed)) || strstr(tree, "(cut: ") ||
           strstr(tree, "…\"");
}

int step_observe(struct run *run, json_t *args, json_t *result, struct cloche_error *err)
{
    static const char *const shown[] = {
        "tab", "url", "title", "dialog", "viewport", "tree", NULL
    };
    auto_json json_t *seen = NULL;
    auto_json json_t *page = json_object();
    set_text(args, "screenshot", run->vision ? "jpeg" : "none");
    if (step_call(run, "session.observe", args, &seen, err) < 0)
        return negative(err->code);
    json_t *image = get_member(get_member(seen, "screenshot"), "base64");
    int r = copy_members(page, seen, shown);
    if (image && may_show_secret(run, page))
        r |= set_text(page, "screenshot", "withheld, since it may show a secret");
    else if (run->vision && json_is_string(image) && json_string_length(image) <= MAX_IMAGE_BYTES)
        r |= json_object_set(result, "image", image);
    if (get_text(page, "tree") && json_object_size(run->hidden))
        r |= set_member(page, "tree", conceal_tree(run->hidden, get_text(page, "tree")));
    return r < 0 ? error_oom(err) : step_report(run, result, "page", take_ptr(&page), err);
}

int step_ask(struct run *run, const char *question, json_t *result, struct cloche_error *err)
{
    char id[TURN_ID_LENGTH + 1];
    int r = random_hex(id, sizeof(id));
    if (r < 0)
        return error_set(err, r, "choose an id");
    auto_json json_t *asked = json_pack("{s:s,s:s}", "id", id, "text", question);
    auto_json json_t *answers = NULL;
    if (!asked)
        return error_oom(err);
    if (assignment_record(run->work, "question", json_incref(asked),
                          json_pack("{s:s,s:O}", "state", "waiting_for_answer", "question", asked),
                          err) < 0 ||
        assignment_await(run->work, "answers", run->call.cancel_fd, err) < 0 ||
        assignment_collect(run->work, "answers", &answers, err) < 0)
        return negative(err->code);
    return set_member(result, "text",
                      json_pack("s+", "The user answers: ",
                                json_string_value(json_array_get(answers, 0)))) < 0
               ? error_oom(err)
               : 0;
}

int step_await_person(struct run *run, const char *reason, struct buffer *said,
                      struct cloche_error *err)
{
    auto_json json_t *control = NULL;
    if (assignment_record(run->work, "waiting_for_person", json_pack("{s:s?}", "text", reason),
                          json_pack("{s:s}", "state", "waiting_for_person"), err) < 0 ||
        step_call(run, "control.get", json_pack("{s:b}", "until_agent", true), &control, err) < 0)
        return negative(err->code);
    auto_json json_t *note = conceal_text(run->hidden, get_text(control, "note"));
    if (said && json_string_length(note))
        buffer_add_format(said, " They say: %s", json_string_value(note));
    return assignment_record(run->work, "resumed", json_pack("{s:O?}", "text", note),
                             json_pack("{s:s}", "state", "running"), err);
}

/* One that has stopped ends the turn, and so this wait. */
int step_await_computer(struct run *run, struct cloche_error *err)
{
    while (fd_wait(run->call.cancel_fd, POLLIN, -1, deadline_after(PAUSED_POLL_MS)) == -ETIMEDOUT) {
        auto_json json_t *entry = NULL;
        if (step_call(run, "session.file.stat", json_pack("{s:s}", "path", "."), &entry, err) ==
                0 ||
            !error_is(err, "computer_not_running"))
            return 0;
    }
    return error_say(err, -ECANCELED, "the turn is ending");
}
