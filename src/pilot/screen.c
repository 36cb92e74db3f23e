/* Screens. Each is fed by the screencast of one tab, which runs only while somebody watches. Only
 * the latest picture is kept, so a slow viewer skips the others. */
#include "pilot/screen.h"

#include <sys/socket.h>

#include "base/base64.h"

enum {
    MAX_SCREENS = 64,
    JPEG_QUALITY = 75,
    READ_BYTES = 16 << 10,
    BLANK_AFTER_MS = 1000, /* a page that hangs, or shows a dialog, draws nothing */
    MEND_PAUSE_MS = 1000,
};

OPERATION(screen_describe)
{
    (void)args;
    size_t count = 0;
    const struct screen *screen = NULL;
    LIST_FOREACH(screen, &task->pilot->screens, entry)
        count++;
    if (!task->viewer || !*task->viewer)
        return task_invalid(task, "name the viewer");
    if (count >= MAX_SCREENS)
        return task_fail(task, "conflict", "%d screens are open; close one", MAX_SCREENS);
    if (set_integer(result, "width", task->pilot->width) < 0 ||
        set_integer(result, "height", task->pilot->height) < 0)
        return task_oom(task);
    return 0;
}

static void screen_close(struct screen *screen)
{
    struct pilot *pilot = screen->pilot;
    loop_watch(&pilot->loop, &screen->watch, screen->fd, 0);
    loop_set_timer(&pilot->loop, &screen->timer, NO_DEADLINE);
    close_fd(&screen->fd);
    person_let_go(screen);
    if (screen->in.data)
        explicit_bzero(screen->in.data, screen->in.capacity);
    buffer_clear(&screen->in);
    buffer_clear(&screen->out);
    LIST_REMOVE(screen, entry);
    tasks_retire(pilot, &screen->remains);
}

static void ready(struct watch *watch, uint32_t events)
{
    struct screen *screen = CONTAINER_OF(watch, struct screen, watch);
    if (events == EPOLLOUT)
        return;
    uint8_t *room = events & EPOLLIN ? buffer_reserve(&screen->in, READ_BYTES) : NULL;
    ssize_t got = room ? recv(screen->fd, room, READ_BYTES, 0) : 0;
    if (got > 0)
        screen->in.size += (size_t)got;
    else if (got == 0 || errno != EAGAIN)
        screen_close(screen);
}

static void wake(struct timer *timer)
{
    (void)timer; /* every screen is updated after any event */
}

void screen_open_take(struct task *task, int fd, struct buffer *early)
{
    struct pilot *pilot = task->pilot;
    struct screen *screen = calloc(1, sizeof(*screen));
    if (!screen) {
        close(fd);
        return;
    }
    screen->pilot = pilot;
    KEEP(screen->session, task->session->name);
    KEEP(screen->viewer, task->viewer);
    screen->fd = fd;
    screen->watch.ready = ready;
    screen->timer.fire = wake;
    screen->rfb =
        (struct rfb){ .width = (uint16_t)pilot->width, .height = (uint16_t)pilot->height };
    buffer_add(&screen->in, early->data, early->size);
    buffer_add_text(&screen->out, RFB_VERSION);
    LIST_INSERT_HEAD(&pilot->screens, screen, entry);
}

static bool can_take_more(const struct screen *screen)
{
    return screen->queued < MAX_QUEUED_INPUTS && screen->out.size < 8 * MIB;
}

static int take_messages(struct screen *screen)
{
    size_t at = 0;
    int r = 0;
    while (at < screen->in.size && can_take_more(screen)) {
        struct rfb_input input;
        r = rfb_receive(&screen->rfb, screen->in.data + at, screen->in.size - at, &input,
                        &screen->out);
        if (r <= 0)
            break;
        at += (size_t)r;
        person_input_take(screen, &input);
    }
    buffer_drop_front(&screen->in, at);
    if (at > 0)
        explicit_bzero(screen->in.data + screen->in.size, at);
    return LESSER(r, 0);
}

static int flush(struct screen *screen)
{
    if (screen->out.failed)
        return -ENOMEM;
    ssize_t sent =
        screen->out.size ? send(screen->fd, screen->out.data, screen->out.size, MSG_NOSIGNAL) : 0;
    if (sent < 0)
        return errno == EAGAIN ? 0 : -errno;
    buffer_drop_front(&screen->out, (size_t)sent);
    return 0;
}

static void mend(struct task *task)
{
    struct screen *screen = task->data;
    task->session = session_named(task->pilot, screen->session);
    if (task->session && browser_require(task) == 0)
        BEST_EFFORT(session_furnish(task));
    screen->mending = false;
    screen->mend_at = deadline_after(MEND_PAUSE_MS);
}

/* Returns when it must be called again, if no event comes first. */
static int64_t show(struct screen *screen, const struct tab *tab)
{
    int64_t now = clock_now_ms(), target = tab ? tab->activated : -1;
    if (target != screen->target) {
        screen->target = target;
        screen->blank_at = now + BLANK_AFTER_MS;
    }
    if (!screen->rfb.wants || screen->out.size > 0)
        return NO_DEADLINE;
    bool has_picture = tab && tab->picture.size > 0;
    int64_t serial = has_picture ? tab->picture_serial : -1;
    if (serial == screen->shown && !screen->rfb.wants_all)
        return NO_DEADLINE;
    if (!has_picture && now < screen->blank_at)
        return screen->blank_at;
    screen->shown = serial;
    rfb_put_picture(&screen->rfb, has_picture ? tab->picture.data : NULL,
                    has_picture ? tab->picture.size : 0, &screen->out);
    return NO_DEADLINE;
}

static int update(struct screen *screen)
{
    struct pilot *pilot = screen->pilot;
    const struct session *session = session_named(pilot, screen->session);
    if (!session)
        return -ENOENT;
    if (!person_has_control(screen))
        person_let_go(screen);
    int r = flush(screen);
    if (r == 0)
        r = take_messages(screen);
    if (r == 0)
        r = flush(screen);
    if (r < 0)
        return r;
    int64_t again = show(screen, session->active);
    /* Nobody else may be about to open its window again. */
    if (!session->active && !screen->mending && clock_now_ms() >= screen->mend_at)
        screen->mending = task_spawn(pilot, mend, screen);
    else if (!session->active && !screen->mending)
        again = LESSER(again, screen->mend_at);
    r = flush(screen);
    loop_set_timer(&pilot->loop, &screen->timer, again);
    loop_watch(&pilot->loop, &screen->watch, screen->fd,
               EPOLLHUP | (can_take_more(screen) ? EPOLLIN : 0) |
                   (screen->out.size ? EPOLLOUT : 0));
    return r;
}

static bool is_watched(const struct pilot *pilot, const struct tab *tab)
{
    const struct screen *screen = NULL;
    LIST_FOREACH(screen, &pilot->screens, entry)
        if (tab->session && tab->session->active == tab && !tab->crashed &&
            text_equal(screen->session, tab->session->name))
            return true;
    return false;
}

static void cast(struct pilot *pilot, struct tab *tab, bool casting)
{
    tab->casting = casting;
    buffer_clear(&tab->picture);
    if (casting)
        cdp_post(&pilot->cdp, tab->main.link, "Page.startScreencast", "{ss si si si}", "format",
                 "jpeg", "quality", JPEG_QUALITY, "maxWidth", pilot->width, "maxHeight",
                 pilot->height);
    else
        cdp_post(&pilot->cdp, tab->main.link, "Page.stopScreencast", "{}");
}

void screens_update(struct pilot *pilot)
{
    for (struct screen *screen = LIST_FIRST(&pilot->screens), *next = NULL; screen; screen = next) {
        next = LIST_NEXT(screen, entry);
        if (update(screen) < 0)
            screen_close(screen);
    }
    struct tab *tab = NULL;
    TAILQ_FOREACH(tab, &pilot->tabs, entry)
        if (tab->casting != is_watched(pilot, tab))
            cast(pilot, tab, !tab->casting);
}

void screencast_take(struct pilot *pilot, struct tab *tab, const json_t *params)
{
    /* At once: Chromium drops pictures while it waits, and might drop a page's last. */
    cdp_post(&pilot->cdp, tab->main.link, "Page.screencastFrameAck", "{sO}", "sessionId",
             get_member(params, "sessionId"));
    const json_t *data = get_member(params, "data");
    auto_buffer struct buffer picture = { 0 };
    if (!tab->casting ||
        base64_decode(json_string_value(data), json_string_length(data), &picture) < 0 ||
        !rfb_picture_fits(picture.data, picture.size, pilot->width, pilot->height))
        return;
    struct buffer old = tab->picture;
    tab->picture = picture;
    tab->picture_serial = ++pilot->serial;
    picture = old;
}
