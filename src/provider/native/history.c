/* The commands that a sandbox's folder remembers, which the keeper wrote. */
#include <signal.h>

#include "base/fd.h"
#include "base/text.h"
#include "model/result.h"
#include "provider/native/native.h"

int folder_open(const struct target *target)
{
    int fd = dir_open(target->site->sandboxes_fd, target->id);
    return GREATER(fd, -1);
}

int history_mark_lost(json_t *command)
{
    return result_mark_lost(command, "its keeper was killed");
}

static bool is_running(const json_t *command)
{
    return text_equal(get_text(command, "state"), "running");
}

int history_find(const struct target *target, const char *id, json_t **out,
                 struct cloche_error *err)
{
    auto_close int folder_fd = folder_open(target);
    auto_journal_reader struct journal_reader reader;
    auto_buffer struct buffer found = { 0 };
    bool main = text_equal(id, "main");
    char *end = NULL;
    uint64_t number = strtoull(id, &end, 16);
    struct journal_entry entry;
    for (int r = journal_seek(&reader, folder_fd, JOURNAL_COMMANDS, JOURNAL_OLDEST);
         r == 0 && journal_read(&reader, &entry) > 0;) {
        if (main ? entry.main : entry.command == number && !*end) {
            found.size = 0;
            buffer_add(&found, entry.chunk.data, entry.chunk.size);
        }
    }
    auto_json json_t *command = json_read(found.data, found.size);
    if (!get_text(command, "id"))
        return error_typed(err, -ENOENT, "command_not_found",
                           "the sandbox has no command '%s'; 'cloche ps' lists them", id);
    if (is_running(command) && history_mark_lost(command) < 0)
        return error_oom(err);
    *out = take_ptr(&command);
    return 0;
}

static void read_on(struct journal_reader *reader, json_t *by_id)
{
    for (struct journal_entry entry; journal_read(reader, &entry) > 0;) {
        auto_json json_t *command = json_read(entry.chunk.data, entry.chunk.size);
        if (get_text(command, "id"))
            json_object_set(by_id, get_text(command, "id"), command);
    }
}

struct listed {
    json_t *command;
    size_t place; /* decides among those that started in the same millisecond */
};

static int by_start(const void *a, const void *b)
{
    const struct listed *first = a;
    const struct listed *second = b;
    int order =
        strcmp(get_text(first->command, "started_at"), get_text(second->command, "started_at"));
    return order ? order : first->place < second->place ? -1 : 1;
}

static json_t *in_order(json_t *by_id)
{
    auto_free struct listed *all = calloc(json_object_size(by_id) + 1, sizeof(*all));
    if (!all)
        return NULL;
    size_t count = 0;
    const char *id = NULL;
    json_t *command = NULL;
    json_object_foreach(by_id, id, command) {
        all[count] = (struct listed){ command, count };
        count += get_text(command, "started_at") != NULL;
    }
    qsort(all, count, sizeof(*all), by_start);
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append(list, all[i].command);
    return list;
}

/* The history is read before and after the keeper is asked, so that a command that starts or ends
 * meanwhile is neither missed nor taken for lost. */
int history_list(const struct target *target, json_t **out, struct cloche_error *err)
{
    auto_close int folder_fd = folder_open(target);
    auto_journal_reader struct journal_reader reader;
    auto_json json_t *by_id = json_object();
    auto_json json_t *running = NULL;
    BEST_EFFORT(journal_seek(&reader, folder_fd, JOURNAL_COMMANDS, JOURNAL_OLDEST));
    read_on(&reader, by_id);
    int r = keeper_call(target, "commands", NULL, &running, err);
    if (r < 0 && r != -ESRCH)
        return r;
    const char *id = NULL;
    json_t *command = NULL;
    json_object_foreach(by_id, id, command)
        if (is_running(command) && history_mark_lost(command) < 0)
            return error_oom(err);
    size_t i = 0;
    json_array_foreach(running, i, command)
        json_object_set(by_id, get_text(command, "id"), command);
    read_on(&reader, by_id);
    *out = in_order(by_id);
    return *out ? 0 : error_oom(err);
}
