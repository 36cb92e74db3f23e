/* Watching a file or a tree, until the host leaves or the sandbox stops. The files are hostile. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/inotify.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "init/file_job.h"

#define EVENTS                                                                                 \
    (IN_CREATE | IN_MODIFY | IN_DELETE | IN_MOVE | IN_ATTRIB | IN_DELETE_SELF | IN_MOVE_SELF | \
     IN_EXCL_UNLINK)

struct watched {
    int number;
    char *path;
};

struct watcher {
    struct walk walk;
    struct job *job;
    int inotify_fd;
    struct buffer list;    /* of struct watched, by number, which the kernel hands out in order */
    const char *only;      /* the name of the one file, if it is a file that is watched */
    bool announce;         /* what a walk finds: it got there before its folder was watched */
    uint32_t draft_cookie; /* of the rename that is ending one of Cloche's own writes */
};

static struct watched *watched_at(const struct watcher *self, size_t index)
{
    return index < self->list.size / sizeof(struct watched)
               ? (struct watched *)(void *)self->list.data + index
               : NULL;
}

static int by_number(const void *number, const void *watched)
{
    return *(const int *)number - ((const struct watched *)watched)->number;
}

static struct watched *find(const struct watcher *self, int number)
{
    return self->list.size
               ? bsearch(&number, self->list.data, self->list.size / sizeof(struct watched),
                         sizeof(struct watched), by_number)
               : NULL;
}

static int tell(struct watcher *self, enum file_change change, const char *path, bool folder,
                struct cloche_error *err)
{
    struct file_entry entry = { .path = path,
                                .change = change,
                                .type = folder ? TYPE_DIRECTORY : TYPE_FILE };
    return self->job->server.to_host.entry(&self->job->server.to_host, &entry, err);
}

static int add(struct watcher *self, int dir_fd, const char *name, const char *path,
               struct cloche_error *err)
{
    auto_close int fd = openat(dir_fd, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    char link[32];
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    struct watched watched = { fd < 0 ? -1 : inotify_add_watch(self->inotify_fd, link, EVENTS) };
    if (watched.number < 0 && errno == ENOSPC)
        return error_say(err, -EAGAIN,
                         "watch '%s': too many folders for fs.inotify.max_user_watches", path);
    if (watched.number < 0)
        return self->list.size > 0 ? 0 : error_errno(err, "watch '%s'", path);
    if (find(self, watched.number))
        return 0;
    watched.path = strdup(path);
    buffer_add(&self->list, &watched, sizeof(watched));
    return !watched.path || self->list.failed ? error_oom(err) : 0;
}

static int join(char out[PATH_MAX], const char *folder, const char *name)
{
    return text_format(out, PATH_MAX, "%s%s%s", folder,
                       *name && !text_equal(folder, "/") ? "/" : "", name);
}

static int add_entry(struct walk *walk, int dir_fd, const char *name, const struct stat *status,
                     struct cloche_error *err)
{
    struct watcher *self = CONTAINER_OF(walk, struct watcher, walk);
    char path[PATH_MAX];
    if (join(path, walk->top, walk->path) < 0)
        return WALK_SKIP;
    int r = self->announce && walk->depth > 0
                ? tell(self, CHANGE_CREATE, path, S_ISDIR(status->st_mode), err)
                : 0;
    if (r == 0 && S_ISDIR(status->st_mode))
        r = add(self, dir_fd, name, path, err);
    return r == 0 && !(self->job->request->flags & FILE_RECURSIVE) ? WALK_SKIP : r;
}

static int add_tree(struct watcher *self, const struct place *place, struct cloche_error *err)
{
    self->walk = (struct walk){ add_entry, place->path, .skip_closed = true };
    return walk_tree(&self->walk, place->dir_fd, place->name, err);
}

static int follow_folder(struct watcher *self, const char *path, uint32_t mask,
                         struct cloche_error *err)
{
    /* One that has been moved may now be outside the root. */
    struct watched *watched = NULL;
    for (size_t i = 0; mask & IN_MOVED_FROM && (watched = watched_at(self, i)); i++) {
        if (watched->path && path_below(watched->path, path)) {
            inotify_rm_watch(self->inotify_fd, watched->number);
            free(take_ptr(&watched->path));
        }
    }
    auto_place struct place place = NO_PLACE;
    if (!(mask & (IN_CREATE | IN_MOVED_TO)) || job_resolve(self->job, path, 0, &place, err) < 0)
        return 0;
    int r = add_tree(self, &place, err);
    return r == -ENOENT || r == -ENOTDIR ? 0 : r;
}

static enum file_change change_of(const struct watcher *self, const struct inotify_event *event)
{
    if (event->mask & IN_MOVED_TO && event->cookie == self->draft_cookie)
        return CHANGE_WRITE;
    return event->mask & (IN_CREATE | IN_MOVED_TO)        ? CHANGE_CREATE
           : event->mask & IN_MODIFY                      ? CHANGE_WRITE
           : event->mask & (IN_DELETE | IN_DELETE_SELF)   ? CHANGE_REMOVE
           : event->mask & (IN_MOVED_FROM | IN_MOVE_SELF) ? CHANGE_RENAME
           : event->mask & IN_ATTRIB                      ? CHANGE_ATTRIBUTES
                                                          : CHANGE_NONE;
}

/* Returns 1 when what is watched has itself gone. */
static int on_event(struct watcher *self, const struct inotify_event *event,
                    struct cloche_error *err)
{
    if (event->mask & IN_Q_OVERFLOW)
        return tell(self, CHANGE_OVERFLOW, watched_at(self, 0)->path, true, err);
    struct watched *watched = find(self, event->wd);
    const char *name = event->len ? event->name : "";
    bool top = watched == watched_at(self, 0);
    bool gone = top && event->mask & (IN_DELETE_SELF | IN_MOVE_SELF);
    if (text_after(name, DRAFT_PREFIX)) {
        self->draft_cookie = event->cookie;
        return 0;
    }
    /* The kernel's name for a draft that has none yet. */
    if (*name == '#' && name[1] && !name[1 + strspn(name + 1, "0123456789")] &&
        event->mask & (IN_ATTRIB | IN_MODIFY))
        return 0;
    if (watched && !top && event->mask & IN_IGNORED)
        free(take_ptr(&watched->path));
    char path[PATH_MAX];
    enum file_change change = change_of(self, event);
    /* What happens to a folder itself is reported by the one above it. */
    if (!watched || !watched->path || change == CHANGE_NONE || (!*name && !top) ||
        (self->only && !gone && !text_equal(name, self->only)) ||
        join(path, watched->path, name) < 0)
        return 0;
    int r = tell(self, change, path, event->mask & IN_ISDIR || !*name, err);
    if (r == 0 && event->mask & IN_ISDIR && *name && self->job->request->flags & FILE_RECURSIVE)
        r = follow_folder(self, path, event->mask, err);
    return r < 0 ? r : gone;
}

static int relay_events(struct watcher *self, struct cloche_error *err)
{
    int r = 0;
    while (r == 0) {
        struct pollfd fds[] = { { self->job->server.stream.fd, POLLIN, 0 },
                                { self->inotify_fd, POLLIN, 0 } };
        if (poll(fds, ARRAY_SIZE(fds), -1) < 0 || fds[0].revents)
            return 0;
        _Alignas(struct inotify_event) char events[16384];
        ssize_t size = read_some(self->inotify_fd, events, sizeof(events));
        for (ssize_t at = 0; r == 0 && at < size;) {
            const struct inotify_event *event = (void *)(events + at);
            r = on_event(self, event, err);
            at += (ssize_t)(sizeof(*event) + event->len);
        }
    }
    return LESSER(r, 0);
}

void job_yield_to_stop(void)
{
    sigset_t terminate;
    sigemptyset(&terminate);
    sigaddset(&terminate, SIGTERM);
    sigprocmask(SIG_UNBLOCK, &terminate, NULL);
}

FILE_HANDLER(job_watch)
{
    struct watcher self = { .job = job, .inotify_fd = inotify_init1(IN_CLOEXEC) };
    if (self.inotify_fd < 0)
        return error_errno(err, "watch '%s'", job->request->path);
    auto_place struct place place = NO_PLACE;
    struct stat status;
    if (job_resolve(job, job->request->path, FOLLOW_LAST, &place, err) < 0)
        return negative(err->code);
    if (fstatat(place.dir_fd, place.name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return error_errno(err, "watch '%s'", job->request->path);
    /* A file is watched through its folder, so that the watch outlives its being replaced. */
    self.only = S_ISDIR(status.st_mode) ? NULL : place.name;
    auto_free char *folder =
        strndup(place.path, GREATER((size_t)(path_last(place.path) - place.path) - 1, 1));
    int r = !folder     ? error_oom(err)
            : self.only ? add(&self, place.dir_fd, ".", folder, err)
                        : add_tree(&self, &place, err);
    if (r == 0 && self.list.size == 0)
        r = error_set(err, -ENOTDIR, "watch '%s'", job->request->path);
    if (r == 0)
        r = tell(&self, CHANGE_READY, place.path, !self.only, err);
    self.announce = true;
    job_yield_to_stop();
    return r < 0 ? r : relay_events(&self, err);
}
