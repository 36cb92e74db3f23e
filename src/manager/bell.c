/* Waking whoever waits for a record to change, whichever process changes it. One thread watches for
 * all of them, since a user has few inotify instances. While anybody listens, it also brings a
 * record up to date as soon as its keeper has something to say. */
#include <sys/eventfd.h>
#include <sys/inotify.h>

#include "base/fd.h"
#include "base/text.h"
#include "base/thread.h"
#include "manager/internal.h"

/* A keeper that is killed says nothing. */
enum { SWEEP_INTERVAL_MS = 2000 };
/* Nor does another node. */
enum { FLEET_INTERVAL_MS = 250 };

/* Closing a file that was only read shows to inotify, and changes nothing on the disk. */
void bell_ring(const struct manager *manager)
{
    auto_close int fd = manager->site.home
                            ? openat(manager->home_fd, HOME_LOCKS, O_RDONLY | O_CLOEXEC)
                            : open(fd_path(manager->locks_fd, "").text, O_RDONLY | O_CLOEXEC);
}

static void wake_all(struct bell *bell)
{
    pthread_mutex_lock(&bell->mutex);
    struct listener *listener = NULL;
    LIST_FOREACH(listener, &bell->listeners, link)
        eventfd_write(listener->fd, 1);
    pthread_mutex_unlock(&bell->mutex);
}

static void hear_keeper(struct manager *manager, const char *file)
{
    char id[SANDBOX_ID_LENGTH + 1];
    struct cloche_error ignored;
    auto_record struct record record = { 0 };
    snprintf(id, sizeof(id), "%.*s", SANDBOX_ID_LENGTH, file);
    if (text_equal(file + strlen(id), STATUS_SUFFIX) &&
        WITH_STORE(manager, &ignored, find, id, false, &record) == 0 &&
        record.state != STATE_CREATING) /* of which its creator hears */
        BEST_EFFORT(record_reconcile(manager, &record, NULL, &ignored));
}

static void read_news(struct manager *manager)
{
    _Alignas(struct inotify_event) char news[8192];
    ssize_t size = read_some(manager->bell.inotify_fd, news, sizeof(news));
    bool rung = false;
    for (ssize_t at = 0; at < size && manager->bell.wanted;) {
        const struct inotify_event *event = (const void *)(news + at);
        at += (ssize_t)(sizeof(*event) + event->len);
        rung |= event->len == 0;
        if (event->len)
            hear_keeper(manager, event->name);
    }
    if (rung)
        wake_all(&manager->bell);
}

static void *watch(void *argument)
{
    struct manager *manager = argument;
    struct bell *bell = &manager->bell;
    int64_t deadline = deadline_after(SWEEP_INTERVAL_MS);
    int64_t ringing = manager->fleet ? deadline_after(FLEET_INTERVAL_MS) : NO_DEADLINE;
    while (fd_wait(bell->inotify_fd, POLLIN, bell->stop_fd, LESSER(deadline, ringing)) !=
           -ECANCELED) {
        read_news(manager);
        if (deadline_left_ms(ringing) == 0) {
            ringing = deadline_after(FLEET_INTERVAL_MS);
            wake_all(bell);
        }
        if (deadline_left_ms(deadline) > 0)
            continue;
        deadline = deadline_after(SWEEP_INTERVAL_MS);
        if (bell->wanted)
            manager_sweep(manager);
    }
    return NULL;
}

static int start(struct manager *manager)
{
    struct bell *bell = &manager->bell;
    auto_close int inotify_fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    auto_close int stop_fd = inotify_fd < 0 ? -1 : eventfd(0, EFD_CLOEXEC);
    if (stop_fd < 0 ||
        inotify_add_watch(inotify_fd, fd_path(manager->locks_fd, "").text, IN_CLOSE_NOWRITE) < 0 ||
        (manager->site.home &&
         inotify_add_watch(inotify_fd, fd_path(manager->site.sandboxes_fd, "").text, IN_MOVED_TO) <
             0))
        return negative(-errno);
    bell->inotify_fd = inotify_fd;
    bell->stop_fd = stop_fd;
    int r = thread_start(&bell->thread, watch, manager);
    bell->running = r == 0;
    if (r == 0)
        inotify_fd = stop_fd = -1;
    return r;
}

int bell_listen(struct manager *manager, struct listener *listener, struct cloche_error *err)
{
    struct bell *bell = &manager->bell;
    auto_close int fd = or_errno(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    pthread_mutex_lock(&bell->mutex);
    int r = fd < 0 ? fd : bell->running ? 0 : start(manager);
    if (r == 0) {
        *listener = (struct listener){ manager, take_fd(&fd) };
        LIST_INSERT_HEAD(&bell->listeners, listener, link);
        bell->wanted++;
    }
    pthread_mutex_unlock(&bell->mutex);
    return r < 0 ? error_set(err, r, "watch for changes") : 0;
}

int bell_keep_watching(struct manager *manager, struct cloche_error *err)
{
    AUTO(bell_leave) struct listener listener = { 0 };
    int r = bell_listen(manager, &listener, err);
    manager->bell.wanted += r == 0;
    return r;
}

void bell_reset(const struct listener *listener)
{
    eventfd_read(listener->fd, &(eventfd_t){ 0 });
}

int bell_await(const struct listener *listener, int cancel_fd, int64_t deadline)
{
    int r = fd_wait(listener->fd, POLLIN, cancel_fd, LESSER(deadline, deadline_after(1000)));
    bell_reset(listener);
    return r == -ECANCELED ? r : deadline_left_ms(deadline) == 0 ? -ETIMEDOUT : 0;
}

struct pollfd bell_readiness(struct stream *stream, bool writing)
{
    (void)writing;
    const struct bell_stream *self = CONTAINER_OF(stream, struct bell_stream, stream);
    return (struct pollfd){ self->listener.fd, POLLIN, 0 };
}

void bell_leave(struct listener *listener)
{
    struct manager *manager = take_ptr(&listener->manager);
    if (!manager)
        return;
    pthread_mutex_lock(&manager->bell.mutex);
    LIST_REMOVE(listener, link);
    manager->bell.wanted--;
    pthread_mutex_unlock(&manager->bell.mutex);
    close_fd(&listener->fd);
}

void bell_close(struct bell *bell)
{
    if (bell->running) {
        eventfd_write(bell->stop_fd, 1);
        pthread_join(bell->thread, NULL);
        close_fd(&bell->inotify_fd);
        close_fd(&bell->stop_fd);
    }
    pthread_mutex_destroy(&bell->mutex);
}
