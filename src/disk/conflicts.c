/* Whether the host may have changed a file since the workspace was made. That is told by the file's
 * ctime, which no program can set. The sandbox's copy says nothing: it can be newer, yet stale. */
#include <stdio.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "disk/disk.h"
#include "model/units.h"

#define BILLION INT64_C(1000000000)
enum { MAX_NAMED_CONFLICTS = 5 };

static int64_t to_ns(struct timespec time)
{
    return time.tv_sec * BILLION + time.tv_nsec;
}

static int remember(json_t *set, const char *path, size_t length, json_t *value)
{
    return json_object_setn_new_nocheck(set, path, length, value) < 0 ? -ENOMEM : 0;
}

/* The file is a run of "CTIME PATH", each ended by a NUL. A later one wins. */
int ledger_open(const struct review *review, struct ledger *out, struct cloche_error *err)
{
    struct job *job = review->job;
    const json_t *workspace = get_member(get_member(job->args, "image"), "workspace");
    char path[PATH_MAX];
    snprintf(path, sizeof(path), HOME_SANDBOXES "/%s/" SANDBOX_APPLIED, get_text(job->args, "id"));
    *out = (struct ledger){ .fd = openat(job->lease.home_fd, path,
                                         O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600),
                            .workspace_fd = review->view.fds[review->view.count - 1],
                            .written = json_object(),
                            .clean = json_object() };
    auto_buffer struct buffer text = { 0 };
    int r = out->fd < 0 || flock(out->fd, LOCK_EX) < 0 ? negative(-errno)
                                                       : read_all(out->fd, GIB, &text);
    if (r == 0)
        r = time_parse(get_text(workspace, "created_at"), &out->since_ns);
    out->since_ns *= 1000000;
    struct stat top;
    out->replaced = fstat(out->workspace_fd, &top) < 0 ||
                    (int64_t)top.st_ino != get_integer(workspace, "inode", 0);
    for (size_t at = 0; r == 0 && buffer_text(&text) && at < text.size;) {
        char *record = (char *)text.data + at;
        at += strlen(record) + 1;
        long long ctime_ns = strtoll(record, &record, 10);
        if (*record == ' ')
            r = remember(out->written, record + 1, strlen(record + 1), json_integer(ctime_ns));
    }
    return r < 0 ? error_set(err, r, "read what was applied before") : 0;
}

static int look(const struct ledger *ledger, const char *path, size_t length, struct stat *status)
{
    auto_free char *start = strndup(path, length);
    auto_close int fd =
        start ? open_beneath(ledger->workspace_fd, start, O_PATH | O_NOFOLLOW) : -ENOMEM;
    return fd < 0 ? fd : or_errno(fstat(fd, status));
}

void ledger_note(struct ledger *ledger, const char *path)
{
    struct stat status;
    auto_buffer struct buffer record = { 0 };
    if (look(ledger, path, strlen(path), &status) < 0)
        return;
    buffer_add_format(&record, "%lld %s", (long long)to_ns(status.st_ctim), path);
    if (buffer_text(&record))
        BEST_EFFORT(write_all(ledger->fd, record.data, record.size + 1));
}

void ledger_close(struct ledger *ledger)
{
    const char *path = NULL;
    json_t *clean = NULL;
    json_object_foreach(ledger->clean, path, clean)
        if (json_is_true(clean))
            ledger_note(ledger, path);
    json_decref(ledger->clean);
    json_decref(ledger->written);
    close_fd(&ledger->fd);
}

static bool is_changed(const struct ledger *ledger, const char *path, size_t length,
                       const struct stat *status)
{
    /* Some file systems keep whole seconds only. */
    int64_t since_ns =
        ledger->since_ns - (status->st_ctim.tv_nsec ? 0 : ledger->since_ns % BILLION);
    int64_t ctime_ns = to_ns(status->st_ctim);
    return ctime_ns >= since_ns &&
           ctime_ns != json_integer_value(json_object_getn(ledger->written, path, length));
}

struct checker {
    struct ledger *ledger;
    json_t *going;   /* the paths that are to be deleted */
    json_t *sources; /* the stamps of all deleted files, which may have been renamed */
    struct walk walk;
    const char *folder; /* that the walk is in */
};

struct way {
    bool blocked;        /* by a file or symlink that is to stay */
    bool moved;          /* a folder on it may be another than it was, or hold what it did not */
    bool parent_changed; /* the last one that exists */
};

static struct way check_way(struct checker *self, const char *path)
{
    struct way way = { 0 };
    bool there = true;
    for (const char *end = path; end; end = strchr(end + 1, '/')) {
        size_t length = (size_t)(end - path);
        struct stat status;
        int r = there ? look(self->ledger, path, length, &status) : -ENOENT;
        there = r == 0 && S_ISDIR(status.st_mode);
        way.blocked |= r != -ENOENT && !there && !json_object_getn(self->going, path, length);
        bool changed = length == 0 && self->ledger->staged
                           ? !get_flag(self->ledger->clean, "")
                           : there && is_changed(self->ledger, path, length, &status);
        /* A rename stamps the folder and its parent, but not what is in it. */
        way.moved |=
            changed && way.parent_changed && to_ns(status.st_ctim) != to_ns(status.st_mtim);
        way.moved |= changed && json_object_getn(self->going, path, length);
        way.parent_changed = there ? changed : way.parent_changed;
        if (!json_object_getn(self->ledger->clean, path, length))
            BEST_EFFORT(remember(self->ledger->clean, path, length, json_boolean(!changed)));
    }
    return way;
}

static int refuse_what_stays(struct walk *walk, int dir_fd, const char *name,
                             const struct stat *status, struct cloche_error *err)
{
    (void)dir_fd;
    (void)name;
    (void)status;
    struct checker *self = CONTAINER_OF(walk, struct checker, walk);
    char path[PATH_MAX];
    int r =
        text_format(path, sizeof(path), "%s%s%s", self->folder, *walk->path ? "/" : "", walk->path);
    return r == 0 && json_object_get(self->going, path) ? 0
                                                        : error_say(err, -ENOTEMPTY, "it stays");
}

static bool will_be_gone(struct checker *self, const char *path)
{
    struct cloche_error ignored;
    auto_close int parent_fd = open_parent_beneath(self->ledger->workspace_fd, path, 0);
    self->walk = (struct walk){ refuse_what_stays, path };
    self->folder = path;
    return walk_tree(&self->walk, parent_fd, path_last(path), &ignored) == 0;
}

/* Returns why the change must not be applied, or NULL. Sets *forcible. */
static const char *find_conflict(struct checker *self, const struct difference *item,
                                 bool *forcible)
{
    struct way way = check_way(self, item->path);
    struct stat status;
    size_t length = strlen(item->path);
    bool there = look(self->ledger, item->path, length, &status) == 0;
    *forcible = false;
    if (way.blocked)
        return "a file, symlink or mount that stays is in its way";
    if (there && S_ISDIR(status.st_mode) != item->folder && !will_be_gone(self, item->path))
        return S_ISDIR(status.st_mode)
                   ? "on the host it is a folder, not all of which would be deleted"
                   : "on the host it is a file, which would not be deleted";
    *forcible = true;
    if (self->ledger->replaced)
        return "the workspace's folder was replaced on the host";
    if (item->kind == 'A' && there)
        return item->folder || json_object_get(self->going, item->path) ? NULL
                                                                        : "the host has it too";
    if (there)
        return is_changed(self->ledger, item->path, length, &status) ? "changed on the host"
               : way.moved ? "its folder was moved or changed on the host"
                           : NULL;
    bool renamed = json_object_getn(self->sources, (const char *)&item->stamp, sizeof(item->stamp));
    bool was_there = item->kind != 'A' || (item->copied_up && !renamed) ||
                     (!item->folder && json_object_get(self->ledger->written, item->path));
    return was_there && way.parent_changed ? "gone from the host" : NULL;
}

int conflicts_check(const struct review *review, struct ledger *ledger, bool force,
                    struct cloche_error *err)
{
    auto_json json_t *going = json_object();
    auto_json json_t *sources = json_object();
    int r = 0;
    for (size_t i = 0; i < review->count; i++) {
        const struct difference *item = &review->items[i];
        if (item->kind == 'D')
            r |= remember(sources, (const char *)&item->stamp, sizeof(item->stamp), json_true());
        if (item->kind == 'D' && item->chosen)
            r |= remember(going, item->path, strlen(item->path), json_true());
    }
    struct checker self = { ledger, going, sources };
    auto_buffer struct buffer list = { 0 };
    size_t count = 0;
    bool all_forcible = true;
    for (size_t i = 0; r == 0 && i < review->count; i++) {
        const struct difference *item = &review->items[i];
        bool forcible = true;
        const char *why =
            item->chosen && !item->implied ? find_conflict(&self, item, &forcible) : NULL;
        if (!why || (force && forcible))
            continue;
        all_forcible &= forcible;
        if (count++ < MAX_NAMED_CONFLICTS)
            buffer_add_format(&list, "%s'%.80s' (%s)", list.size ? ", " : "", item->path, why);
    }
    if (count > MAX_NAMED_CONFLICTS)
        buffer_add_format(&list, " and %zu more", count - MAX_NAMED_CONFLICTS);
    if (r < 0 || !buffer_text(&list))
        return error_oom(err);
    if (count == 0)
        return 0;
    json_object_clear(ledger->clean);
    error_say(err, -EBUSY, "nothing was written, because of %s", (char *)list.data);
    return error_advise(
        err, "name the other paths, or take its commits with --only-commits and merge them%s",
        all_forcible ? ", or overwrite with --force" : "");
}
