/* Chromium's targets: each page is a tab, and each frame in another process has a link of its own.
 * A new one is held until it has been set up. Pages open as many as they like. */
#include <inttypes.h>
#include <stdio.h>

#include "pilot/passkeys.h"

enum { WINDOW_FRAME_HEIGHT = 150 };

/* For every link, a page's or a frame's. */
static void equip_link(struct pilot *pilot, const char *link)
{
    struct cdp *cdp = &pilot->cdp;
    cdp_post(cdp, link, "Page.enable", "{}");
    cdp_post(cdp, link, "Page.setInterceptFileChooserDialog", "{sb}", "enabled", true);
    cdp_post(cdp, link, "Emulation.setFocusEmulationEnabled", "{sb}", "enabled", true);
    cdp_post(cdp, link, "Target.setAutoAttach", "{sb sb sb s[{ss}]}", "autoAttach", true,
             "waitForDebuggerOnStart", true, "flatten", true, "filter", "type", "iframe");
    script_install(pilot, link);
    ceremonies_install(pilot, link);
}

static void equip_page(struct pilot *pilot, const char *link)
{
    cdp_post(&pilot->cdp, link, "Inspector.enable", "{}");
    cdp_post(&pilot->cdp, link, "Emulation.setDeviceMetricsOverride", "{si si si sb}", "width",
             pilot->width, "height", pilot->height, "deviceScaleFactor", 1, "mobile", false);
    equip_link(pilot, link);
}

static void adopt(struct pilot *pilot, struct tab *tab, const struct tab *opener)
{
    KEEP(tab->opener, opener->id);
    if (opener->session && session_is_full(pilot, opener->session))
        target_close(pilot, tab);
    else if (opener->session)
        session_show(pilot, opener->session, tab);
}

/* A link that is opened with Control held has no opener, but it shares its window with one. */
static void find_window(struct task *task)
{
    struct pilot *pilot = task->pilot;
    struct tab *tab = task->data, *other = NULL;
    auto_json json_t *found = NULL;
    int r = cdp_call(task, &found, NULL, "Browser.getWindowForTarget", "{ss}", "targetId",
                     tab->main.id);
    pilot->tabs_opening--;
    if (r < 0 || tab->closed)
        return;
    tab->window = get_integer(found, "windowId", 0);
    TAILQ_FOREACH(other, &pilot->tabs, entry)
        if (!tab->session && !tab->internal && other->session && other->window == tab->window) {
            adopt(pilot, tab, other);
            return;
        }
}

/* A tab that the browser opens for a link is not held, so its page may come unannounced. */
static void catch_up(struct task *task)
{
    struct tab *tab = task->tab = task->data;
    auto_json json_t *found = NULL;
    task->bears_dialog = true;
    if (cdp_call(task, &found, tab->main.link, "Page.getFrameTree", "{}") < 0 || tab->commits)
        return;
    const json_t *tree = get_member(found, "frameTree"), *child = NULL;
    const char *url = get_text(get_member(tree, "frame"), "url");
    if (!url || !text_after(url, "http"))
        return;
    size_t i = 0;
    frame_note(task->pilot, tab, &tab->main, get_member(tree, "frame"));
    json_array_foreach(get_member(tree, "childFrames"), i, child)
        if (!frame_find(tab, get_text(get_member(child, "frame"), "id")))
            frame_arrived(task->pilot, tab, tab->main.link, get_member(child, "frame"));
    /* The end of its loading may have been missed as well. */
    unsigned starts = tab->starts;
    BEST_EFFORT(script_call(task, &(struct element){ tab->main }, "loaded", NULL, NULL));
    if (tab->starts == starts)
        tab->loading = false;
}

static struct tab *add_tab(struct pilot *pilot, const char *id, const char *link)
{
    size_t count = 0;
    struct tab *tab = NULL;
    TAILQ_FOREACH(tab, &pilot->tabs, entry)
        count++;
    if (count > PILOT_MAX_TABS || !(tab = calloc(1, sizeof(*tab))))
        return NULL;
    snprintf(tab->id, sizeof(tab->id), "t%" PRId64, ++pilot->last_tab);
    KEEP(tab->main.id, id);
    KEEP(tab->main.link, link);
    tab->main.document = ++pilot->serial;
    TAILQ_INIT(&tab->frames);
    TAILQ_INSERT_HEAD(&tab->frames, &tab->main, entry);
    TAILQ_INSERT_TAIL(&pilot->tabs, tab, entry);
    return tab;
}

static void describe(struct tab *tab, const json_t *info)
{
    const char *url = get_text(info, "url");
    KEEP(tab->url, url && *url ? url : "about:blank");
    KEEP(tab->title, get_text(info, "title"));
}

static void attach_page(struct pilot *pilot, const json_t *info, const char *link)
{
    const char *id = get_text(info, "targetId");
    struct tab *tab = add_tab(pilot, id, link);
    if (!tab) {
        cdp_post(&pilot->cdp, NULL, "Target.closeTarget", "{ss}", "targetId", id);
        return;
    }
    describe(tab, info);
    equip_page(pilot, link);
    task_spawn(pilot, catch_up, tab);
    pilot->tabs_opening += task_spawn(pilot, find_window, tab) != NULL;
    const struct tab *opener = tab_of_frame(pilot, get_text(info, "openerId"));
    if (opener)
        adopt(pilot, tab, opener);
}

void target_attached(struct pilot *pilot, struct tab *parent, const json_t *params)
{
    const json_t *info = get_member(params, "targetInfo");
    const char *link = get_text(params, "sessionId"), *type = get_text(info, "type");
    const char *above = get_text(info, "parentFrameId");
    if (!link)
        return;
    if (!parent && text_equal(type, "page")) {
        attach_page(pilot, info, link);
    } else if (text_equal(type, "iframe")) {
        if (parent)
            frame_place(pilot, parent, get_text(info, "targetId"), above ? above : parent->main.id,
                        link);
        equip_link(pilot, link);
    }
    cdp_post(&pilot->cdp, link, "Runtime.runIfWaitingForDebugger", "{}");
}

void target_detached(struct pilot *pilot, const char *link)
{
    struct tab *tab = tab_of_link(pilot, link);
    if (link)
        cdp_drop_link(&pilot->cdp, link);
    if (!tab)
        return;
    if (text_equal(tab->main.link, link)) {
        target_forget(pilot, tab);
        return;
    }
    /* The frame has either gone, which its parent will say, or moved into its parent's process. */
    struct frame *frame = NULL;
    TAILQ_FOREACH(frame, &tab->frames, entry) {
        const struct frame *parent = frame_find(tab, frame->parent);
        if (parent && text_equal(frame->link, link))
            KEEP(frame->link, parent->link);
    }
}

int target_refresh(struct task *task, struct tab *tab)
{
    /* The browser answers this itself, whatever state the page is in. */
    struct tab *relied_on = take_ptr(&task->tab);
    auto_json json_t *found = NULL;
    int r = cdp_call(task, &found, NULL, "Target.getTargetInfo", "{ss}", "targetId", tab->main.id);
    task->tab = relied_on;
    if (r == 0)
        describe(tab, get_member(found, "targetInfo"));
    return r == -EPROTO ? 0 : r; /* it is closing */
}

int targets_refresh(struct task *task, const struct session *session)
{
    /* One at a time, since a URL can take megabytes. The list may change during each wait. */
    struct tab *tabs[PILOT_MAX_TABS + 1], *tab = NULL;
    size_t count = 0;
    TAILQ_FOREACH(tab, &task->pilot->tabs, entry)
        if (tab->session == session && count < ARRAY_SIZE(tabs))
            tabs[count++] = tab;
    int r = 0;
    for (size_t i = 0; r == 0 && i < count; i++)
        r = target_refresh(task, tabs[i]);
    return r;
}

int target_create(struct task *task, struct tab **out)
{
    struct pilot *pilot = task->pilot;
    /* Chromium puts a new tab in whichever window was used last, perhaps another session's, so
     * each gets a new one. The answer is awaited come what may, or the tab would be left behind. */
    int64_t deadline = task->deadline;
    task->must_finish = true;
    task->deadline = deadline_after(PILOT_DEFAULT_TIMEOUT_MS);
    auto_json json_t *made = NULL;
    pilot->tabs_opening++;
    int r = cdp_call(task, &made, NULL, "Target.createTarget", "{ss sb si si si si}", "url",
                     "about:blank", "newWindow", true, "left", 0, "top", 0, "width", pilot->width,
                     "height", pilot->height + WINDOW_FRAME_HEIGHT);
    pilot->tabs_opening--;
    task->must_finish = false;
    task->deadline = deadline;
    struct tab *tab = r < 0 ? NULL : tab_of_frame(pilot, get_text(made, "targetId"));
    int checked = task_check(task);
    if (checked < 0 && tab)
        target_close(pilot, tab);
    if (checked < 0 || r < 0)
        return checked < 0 ? checked : r;
    if (!tab)
        return task_fail(task, "conflict", "the browser has %d tabs; close one", PILOT_MAX_TABS);
    *out = tab;
    return 0;
}

void target_close(struct pilot *pilot, struct tab *tab)
{
    if (tab->closed)
        return;
    cdp_post(&pilot->cdp, NULL, "Target.closeTarget", "{ss}", "targetId", tab->main.id);
    target_forget(pilot, tab);
}

void target_forget(struct pilot *pilot, struct tab *tab)
{
    TAILQ_REMOVE(&pilot->tabs, tab, entry);
    tab->closed = true;
    session_lose(pilot, tab);
    if (pilot->sign_ins.tab == tab)
        pilot->sign_ins.tab = NULL;
    frame_drop_children(tab, &tab->main);
    json_decref(take_ptr(&tab->dialog));
    json_decref(take_ptr(&tab->references));
    json_decref(take_ptr(&tab->masked));
    buffer_clear(&tab->picture);
    tasks_retire(pilot, &tab->remains);
}
