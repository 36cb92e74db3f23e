/* What Chromium reports by itself. Any member may be missing, and any text may be a page's. */
#include "pilot/passkeys.h"
#include "pilot/screen.h"

enum { MAX_DIALOG_BYTES = 4096 };

struct event {
    struct pilot *pilot;
    struct tab *tab; /* NULL for the browser's own */
    const char *link;
    const json_t *params;
};

static bool is_about_main_frame(const struct event *event)
{
    return text_equal(get_text(event->params, "frameId"), event->tab->main.id);
}

static void attached(const struct event *event)
{
    target_attached(event->pilot, event->tab, event->params);
}

static void detached(const struct event *event)
{
    target_detached(event->pilot, get_text(event->params, "sessionId"));
}

static void download_will_begin(const struct event *event)
{
    download_began(event->pilot, event->params);
}

static void download_progress(const struct event *event)
{
    download_progressed(event->pilot, event->params);
}

static void crashed(const struct event *event)
{
    struct tab *tab = event->tab;
    cdp_drop_link(&event->pilot->cdp, event->link);
    if (!text_equal(event->link, tab->main.link))
        return;
    tab->crashed = true;
    tab->crash_told = tab->loading = false;
    json_decref(take_ptr(&tab->dialog));
    browser_note_crash(event->pilot, "tab", "its process ended");
}

static void frame_attached(const struct event *event)
{
    frame_place(event->pilot, event->tab, get_text(event->params, "frameId"),
                get_text(event->params, "parentFrameId"), event->link);
}

static void frame_detached(const struct event *event)
{
    if (!text_equal(get_text(event->params, "reason"), "swap"))
        frame_drop(event->tab, frame_find(event->tab, get_text(event->params, "frameId")));
}

static void frame_navigated(const struct event *event)
{
    frame_arrived(event->pilot, event->tab, event->link, get_member(event->params, "frame"));
}

static void navigated_within(const struct event *event)
{
    if (is_about_main_frame(event))
        event->tab->commits++;
}

static void navigation_requested(const struct event *event)
{
    const char *where = get_text(event->params, "disposition");
    if (text_equal(where, "currentTab")) {
        event->tab->requests += is_about_main_frame(event);
    } else if (text_equal(where, "newTab")) {
        event->tab->popups++;
        event->tab->popup_is_blank = false;
    }
}

static void started_loading(const struct event *event)
{
    if (!is_about_main_frame(event))
        return;
    event->tab->starts++;
    event->tab->loading = true;
}

static void stopped_loading(const struct event *event)
{
    if (is_about_main_frame(event))
        event->tab->loading = false;
}

static void window_opened(const struct event *event)
{
    const char *url = get_text(event->params, "url");
    event->tab->popups++;
    event->tab->popup_is_blank = !url || !text_after(url, "http");
}

static json_t *dialog_text(const struct event *event, const char *key)
{
    const char *text = get_text(event->params, key);
    size_t length = text ? strnlen(text, MAX_DIALOG_BYTES) : 0;
    return json_stringn(text ? text : "", length - utf8_unfinished((const uint8_t *)text, length));
}

static void dialog_opened(const struct event *event)
{
    json_decref(event->tab->dialog);
    event->tab->dialog = json_pack("{so so so}", "type", dialog_text(event, "type"), "message",
                                   dialog_text(event, "message"), "default_text",
                                   dialog_text(event, "defaultPrompt"));
}

static void dialog_closed(const struct event *event)
{
    json_decref(take_ptr(&event->tab->dialog));
}

static void chooser_opened(const struct event *event)
{
    event->tab->choosers++;
    event->tab->chooser_node = get_integer(event->params, "backendNodeId", 0);
    KEEP(event->tab->chooser_link, event->link);
    event->tab->chooser_takes_many = text_equal(get_text(event->params, "mode"), "selectMultiple");
}

static void request_paused(const struct event *event)
{
    storage_answer(event->pilot, event->link, event->params);
}

static void picture_came(const struct event *event)
{
    screencast_take(event->pilot, event->tab, event->params);
}

static void bell_rang(const struct event *event)
{
    ceremonies_ring(event->pilot, event->tab);
}

static const struct {
    const char *method;
    void (*handle)(const struct event *event);
    bool of_tab;
} handlers[] = {
    { "Target.attachedToTarget", attached },
    { "Target.detachedFromTarget", detached },
    { "Browser.downloadWillBegin", download_will_begin },
    { "Browser.downloadProgress", download_progress },
    { "Inspector.targetCrashed", crashed, true },
    { "Page.frameAttached", frame_attached, true },
    { "Page.frameDetached", frame_detached, true },
    { "Page.frameNavigated", frame_navigated, true },
    { "Page.navigatedWithinDocument", navigated_within, true },
    { "Page.frameRequestedNavigation", navigation_requested, true },
    { "Page.frameStartedLoading", started_loading, true },
    { "Page.frameStoppedLoading", stopped_loading, true },
    { "Page.windowOpen", window_opened, true },
    { "Page.javascriptDialogOpening", dialog_opened, true },
    { "Page.javascriptDialogClosed", dialog_closed, true },
    { "Page.fileChooserOpened", chooser_opened, true },
    { "Page.screencastFrame", picture_came, true },
    { "Runtime.bindingCalled", bell_rang, true },
    { "Fetch.requestPaused", request_paused, true },
};

void events_dispatch(struct cdp *cdp, const char *link, const char *method, const json_t *params)
{
    struct pilot *pilot = CONTAINER_OF(cdp, struct pilot, cdp);
    for (size_t i = 0; i < ARRAY_SIZE(handlers); i++) {
        if (!text_equal(handlers[i].method, method))
            continue;
        struct event event = { pilot, link ? tab_of_link(pilot, link) : NULL, link, params };
        if (event.tab || !handlers[i].of_tab)
            handlers[i].handle(&event);
    }
}
