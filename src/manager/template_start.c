/* Starting a sandbox from a template. A build holds no memory, so its start command runs afresh in
 * each, as the main process. */
#include "base/fd.h"
#include "base/text.h"
#include "manager/member.h"
#include "manager/templates.h"

enum { FIRST_PAUSE_MS = 10, LONGEST_PAUSE_MS = 250, SAID_BYTES = 200 };

json_t *build_as_entry(const struct call *call, const json_t *build)
{
    const json_t *own = get_member(build, "own");
    return json_pack("{s:s++,s:s?,s:O?,s:O*,s:O*}", "name", get_text(build, "template"), ":",
                     get_text(build, "id"), "owner", call->realm, "id",
                     get_member(build, "image_id"), "node", get_member(own, "node"), PARCEL,
                     get_member(own, PARCEL));
}

int build_share(const struct work *work, const json_t *image, json_t *outcome,
                struct cloche_error *err)
{
    json_t *parcel = NULL;
    if (!stack_can_travel(work->call->manager, image))
        return 0;
    if (parcel_send(work, image, &parcel, err) < 0)
        return negative(err->code);
    return set_member(get_member(outcome, "own"), PARCEL, parcel) < 0 ? error_oom(err) : 0;
}

int template_resolve(const struct work *work, const char *reference, json_t **out,
                     struct cloche_error *err)
{
    auto_json json_t *build = NULL;
    auto_json json_t *image = NULL;
    if (template_find_build(work->call, reference, &build, err) < 0)
        return negative(err->code);
    auto_json json_t *entry = build_as_entry(work->call, build);
    if (fleet_is_here(work->call->manager, entry)
            ? image_of_entry(work, shelf_of(work->call, HOME_STEPS), get_text(build, "id"), &image,
                             err) < 0
            : entry_stack(work, HOME_STEPS, entry, &image, err) < 0 ||
                  grants_check_stack(work->call, image, err) < 0)
        return negative(err->code);
    if (copy_members(image, build, (const char *const[]){ "user", "workdir", NULL }) < 0 ||
        json_object_set(image, "template", build) < 0)
        return error_oom(err);
    *out = take_ptr(&image);
    return 0;
}

int template_apply(const json_t *build, json_t *spec)
{
    const json_t *settings = get_member(get_member(build, "own"), "settings");
    bool has_own_main = get_member(spec, "main");
    bool restricted = text_equal(get_text(spec, "security"), "restricted");
    auto_json json_t *defaults =
        json_pack("{s:O*,s:O*,s:O*,s:O*}", "cpus", get_member(build, "cpus"), "memory_bytes",
                  get_member(build, "memory_bytes"), "main", get_member(settings, "main"), "sudo",
                  restricted ? NULL : get_member(settings, "sudo"));
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(defaults, key, value)
        if (!get_member(spec, key) && json_object_set(spec, key, value) < 0)
            return -ENOMEM;
    return defaults ? !has_own_main : -ENOMEM;
}

/* Returns 1 if it passes. said gets the end of its output. */
static int try_ready(const struct call *call, struct record *record, const json_t *ready,
                     int64_t deadline, struct buffer *said, struct cloche_error *err)
{
    auto_json json_t *command = json_copy((json_t *)ready);
    auto_stream struct stream *stream = NULL;
    if (set_member(command, "foreground", json_true()) < 0 ||
        set_integer(command, "timeout_ms", GREATER(deadline - clock_now_ms(), 1)) < 0)
        return error_oom(err);
    int r = manager_open_stream(call, record, NEED_AWAKE, "exec", command, &stream, err);
    struct event event = { .kind = EVENT_ITEM };
    while (r >= 0 && event.kind != EVENT_END &&
           (r = stream_next(stream, &event, call->cancel_fd, NO_DEADLINE, err)) >= 0)
        if (event.kind == EVENT_DATA) {
            buffer_add(said, event.chunk.data, event.chunk.size);
            buffer_drop_front(said, said->size - LESSER(said->size, SAID_BYTES));
        }
    return r < 0 ? r : get_integer(event.json, "exit_code", 1) == 0;
}

static int check_main(const struct call *call, struct record *record, struct cloche_error *err)
{
    auto_json json_t *status = NULL;
    int r = manager_call(call, record, NEED_LIVE, "touch", NULL, &status, err);
    int64_t code = get_integer(get_member(status, "main"), "exit_code", 0);
    return r == 0 && code ? error_typed(err, -EIO, "guest_command_failed",
                                        "the template's start command failed: exit status %lld",
                                        (long long)code)
                          : r;
}

int template_await_ready(const struct call *call, struct record *record, const json_t *settings,
                         struct cloche_error *err)
{
    const json_t *ready = get_member(settings, "ready");
    int64_t limit_ms = get_integer(settings, "ready_timeout_ms", DEFAULT_READY_MS);
    int64_t deadline = deadline_after(limit_ms);
    auto_buffer struct buffer said = { 0 };
    for (int64_t pause_ms = FIRST_PAUSE_MS; ready && clock_now_ms() < deadline;
         pause_ms = LESSER(2 * pause_ms, LONGEST_PAUSE_MS)) {
        int passed = try_ready(call, record, ready, deadline, &said, err);
        if (passed < 0 || check_main(call, record, err) < 0 || call_check(call, err) < 0)
            return negative(err->code);
        if (passed)
            return 0;
        BEST_EFFORT(fd_wait(call->cancel_fd, POLLIN, -1, deadline_after(pause_ms)));
    }
    char line[SAID_BYTES + 1];
    text_one_line(line, sizeof(line), buffer_text(&said), said.size);
    return ready ? error_typed(err, -EIO, "guest_command_failed",
                               "the template's ready command did not pass within %g s%s%s",
                               (double)limit_ms / 1000, *line ? ": " : "", line)
                 : 0;
}
