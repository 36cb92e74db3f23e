/* A build's log: a line of JSON for each entry. What goes in comes from a sandbox. */
#include "base/fd.h"
#include "base/text.h"
#include "manager/templates.h"

enum { MAX_LOG_BYTES = 4 << 20, MAX_ENTRY_BYTES = 8192 };

int build_log_open(int builds_fd, const char *id)
{
    char name[BUILD_ID_LENGTH + sizeof(LOG_SUFFIX)];
    int r = text_format(name, sizeof(name), "%s" LOG_SUFFIX, id);
    return r < 0
               ? r
               : or_errno(openat(builds_fd, name, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600));
}

static void append(struct running_build *build, const char *level, const char *step,
                   const char *message)
{
    auto_json json_t *entry = json_pack("{s:o,s:s,s:s,s:s}", "time", time_to_json(clock_wall_ms()),
                                        "level", level, "step", step, "message", message);
    auto_buffer struct buffer line = { 0 };
    json_write(entry, &line);
    buffer_add_text(&line, "\n");
    if (entry && !line.failed && write_all(build->log_fd, line.data, line.size) == 0)
        build->logged_bytes += line.size;
}

void build_log(struct running_build *build, const char *level, const char *step, const void *data,
               size_t size)
{
    bool had_room = build->logged_bytes < MAX_LOG_BYTES;
    if (!had_room && !text_equal(level, "error"))
        return;
    char message[MAX_ENTRY_BYTES];
    text_printable(message, sizeof(message), data, size);
    append(build, level, step, message);
    if (had_room && build->logged_bytes >= MAX_LOG_BYTES)
        append(build, "warn", step, "the log is full, so the rest of the output is left out");
}

int build_log_read(const struct manager *manager, const char *id, int64_t offset, int64_t limit,
                   json_t **out, struct cloche_error *err)
{
    char path[PATH_MAX];
    auto_buffer struct buffer text = { 0 };
    auto_json json_t *entries = json_array();
    int r = text_format(path, sizeof(path), HOME_BUILDS "/%s" LOG_SUFFIX, id);
    if (r == 0)
        r = file_read(manager->home_fd, path, 2 * (size_t)MAX_LOG_BYTES, &text);
    if (r < 0 && r != -ENOENT)
        return error_set(err, r, "read the build's log");
    const char *line = buffer_text(&text);
    if (!line || !entries)
        return error_oom(err);
    /* A line without its end is still being written. */
    for (const char *end = NULL;
         (int64_t)json_array_size(entries) < limit && (end = strchr(line, '\n')); line = end + 1)
        if (offset-- <= 0 && add_item(entries, json_read(line, (size_t)(end - line))) < 0)
            return error_say(err, -EBADMSG, "the build's log is damaged");
    *out = take_ptr(&entries);
    return 0;
}
