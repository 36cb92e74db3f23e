/* Files between a session and the browser, neither of which can read the other's folder. */
#include "base/path.h"
#include "base/random.h"
#include "computer/internal.h"
#include "rpc/pilot.h"

enum { MAX_NAMESAKES = 1000, MAX_NAME_BYTES_SHOWN = 200 };
#define MAX_ATTACHED_BYTES ((int64_t)GIB)

static json_t *as_browser(const char *path)
{
    return json_pack("{s:s,s:s,s:s,s:b}", "path", path, "user", PILOT_USER, "root", PILOT_HOME,
                     "parents", true);
}

/* A second report.pdf is "report (2).pdf". NULL is a failure. */
static json_t *choose_path(struct session *self, const char *given, struct cloche_error *err)
{
    bool safe = given && *given && !strchr(given, '/') && strlen(given) <= MAX_NAME_BYTES_SHOWN &&
                given[strspn(given, ".")];
    const char *name = safe ? given : "download";
    const char *dot = strrchr(name + 1, '.');
    int stem = (int)(dot ? (size_t)(dot - name) : strlen(name));
    for (int number = 1; number <= MAX_NAMESAKES; number++) {
        auto_json json_t *path = number == 1 ? json_sprintf(DOWNLOADS_FOLDER "/%s", name)
                                             : json_sprintf(DOWNLOADS_FOLDER "/%.*s (%d)%s", stem,
                                                            name, number, name + stem);
        int r =
            inside_file(&self->computer, "file.stat",
                        session_file_arguments(self, json_pack("{s:O}", "path", path)), NULL, err);
        if (r < 0)
            return r == -ENOENT ? take_ptr(&path) : NULL;
    }
    error_say(err, -EEXIST, "%d downloads are called '%s'; remove some", MAX_NAMESAKES, name);
    return NULL;
}

static int deliver(struct session *self, json_t *download, struct cloche_error *err)
{
    auto_json json_t *path = choose_path(self, get_text(download, "name"), err);
    if (!path || inside_copy(&self->computer, as_browser(get_text(download, "file")),
                             session_file_arguments(
                                 self, json_pack("{s:O,s:b}", "path", path, "parents", true)),
                             err) < 0)
        return session_veil_error(err);
    if (session_ask(self, "download.delivered",
                    json_pack("{s:O,s:O}", "id", get_member(download, "id"), "path", path), NULL,
                    err) < 0)
        return negative(err->code);
    return json_object_set(download, "path", path) < 0 ? error_oom(err) : 0;
}

static bool any_is_due(const json_t *list)
{
    const json_t *items = get_member(list, "items");
    for (size_t i = 0; i < json_array_size(items); i++)
        if (get_text(json_array_get(items, i), "file"))
            return true;
    return false;
}

int downloads_deliver(struct session *self, json_t **out, struct cloche_error *err)
{
    auto_json json_t *list = NULL;
    auto_close int lock_fd = -1;
    int r = session_ask(self, "download.list", json_object(), &list, err);
    /* One caller delivers each, and the others wait for that. */
    if (r == 0 && any_is_due(list)) {
        struct qualified whose = qualify(self->computer.id, self->name);
        json_decref(take_ptr(&list));
        self->computer.call.deadline = 0;
        lock_fd =
            note_lock(&self->computer.call, sha256_hex(whose.text, strlen(whose.text)).text, err);
        r = lock_fd < 0 ? lock_fd : session_ask(self, "download.list", json_object(), &list, err);
    }
    size_t i = 0;
    json_t *download = NULL;
    json_array_foreach(get_member(list, "items"), i, download) {
        if (r == 0 && get_text(download, "file"))
            r = deliver(self, download, err);
        json_object_del(download, "file");
    }
    if (r == 0 && out)
        *out = take_ptr(&list);
    return r;
}

MANAGER_TASK(task_session_downloads)
{
    SESSION(self);
    return session_enter(&self, call, args, NEEDS_BROWSER, err) < 0 ||
                   control_check_agent(&self, err) < 0
               ? negative(err->code)
               : downloads_deliver(&self, out, err);
}

static struct phrase attachments_of(const struct session *self)
{
    struct phrase folder;
    snprintf(folder.text, sizeof(folder.text), PILOT_ATTACH "/%s", path_last(self->folder.text));
    return folder;
}

int attachments_remove(struct session *self, struct cloche_error *err)
{
    json_t *args = as_browser(attachments_of(self).text);
    set_member(args, "recursive", json_true());
    int r = inside_file(&self->computer, "file.remove", args, NULL, err);
    return r == -ENOENT ? 0 : r;
}

/* Gives the arguments that read it, and no more than it has now. */
static json_t *measure_attachment(struct session *self, json_t *path, int64_t *total,
                                  struct cloche_error *err)
{
    auto_json json_t *entry = NULL;
    if (inside_file(
            &self->computer, "file.stat",
            session_file_arguments(self, json_pack("{s:O,s:b}", "path", path, "follow", true)),
            &entry, err) < 0)
        return NULL;
    int64_t size = LESSER(get_integer(entry, "size_bytes", 0), MAX_ATTACHED_BYTES + 1);
    if ((*total += size) > MAX_ATTACHED_BYTES) {
        error_say(err, -E2BIG, "paths: the files take more than 1 GiB");
        return NULL;
    }
    json_t *args = session_file_arguments(
        self, json_pack("{s:O,s:I}", "path", path, "length", (json_int_t)size));
    if (!args)
        error_oom(err);
    return args;
}

int attachments_stage(struct session *self, const json_t *paths, json_t **out,
                      struct cloche_error *err)
{
    auto_json json_t *staged = json_array();
    size_t i = 0;
    json_t *path = NULL;
    int64_t total = 0;
    json_array_foreach(paths, i, path) {
        char folder[33];
        auto_json json_t *source =
            session_check_path(path, err) < 0 ? NULL : measure_attachment(self, path, &total, err);
        if (!source)
            return session_veil_error(err);
        json_t *place = random_hex(folder, sizeof(folder)) < 0
                            ? NULL
                            : json_sprintf("%s/%s/%s", attachments_of(self).text, folder,
                                           path_last(json_string_value(path)));
        if (add_item(staged, place) < 0)
            return error_oom(err);
        if (inside_copy(&self->computer, take_ptr(&source), as_browser(json_string_value(place)),
                        err) < 0)
            return session_veil_error(err);
    }
    *out = take_ptr(&staged);
    return 0;
}
