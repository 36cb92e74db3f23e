/* Taking a tab somewhere, and waiting for it to arrive. What Page.navigate may open is decided
 * here; Chromium's policies hold pages, and this too, to the same schemes. */
#include <strings.h>

#include "pilot/pilot.h"

enum {
    START_PATIENCE_MS = 1000, /* for a navigation that was asked for, and may have been refused */
    SETTLE_PATIENCE_MS = 5000,
};

static const struct {
    const char *code;
    const char *words;
} causes[] = {
    { "ERR_ABORTED", "it gave no web page, or another navigation took its place" },
    { "ERR_NAME_", "its name is unknown, or the network policy does not allow it" },
    { "ERR_CONNECTION_TIMED_OUT", "the server does not answer" },
    { "ERR_CONNECTION_", "the server or the network policy refused the connection" },
    { "ERR_SOCKET_NOT_CONNECTED", "the server or the network policy refused the connection" },
    { "ERR_EMPTY_RESPONSE", "the connection was closed with no answer" },
    { "ERR_INTERNET_DISCONNECTED", "the computer has no network" },
    { "ERR_ADDRESS_UNREACHABLE", "its address cannot be reached" },
    { "ERR_CERT_", "the server's certificate is not trusted" },
    { "ERR_SSL_", "no secure connection could be made" },
    { "ERR_TOO_MANY_REDIRECTS", "it redirects without end" },
    { "ERR_UNSAFE_PORT", "browsers do not use that port" },
    { "ERR_UNSAFE_REDIRECT", "it redirects to something that is not a web page" },
    { "ERR_BLOCKED_BY_ADMINISTRATOR", "it leads to something that is not a web page" },
    { "ERR_INVALID_AUTH_CREDENTIALS", "it asks for a user and password; put them in the URL" },
};

int navigation_check(struct task *task, const char *url)
{
    static const char *const allowed[] = { "http://", "https://", "data:" };
    for (size_t i = 0; i < ARRAY_SIZE(allowed); i++)
        if (strncasecmp(url, allowed[i], strlen(allowed[i])) == 0)
            return 0;
    if (text_equal(url, "about:blank"))
        return 0;
    size_t scheme = strcspn(url, ":/?#");
    if (url[scheme] != ':' || (url[scheme + 1] >= '0' && url[scheme + 1] <= '9'))
        return task_invalid(task, "the URL must start with http:// or https://");
    return task_fail(task, "navigation_blocked",
                     "%.*s: pages are blocked; only http://, https://, data: and about:blank open",
                     (int)LESSER(scheme, 32), url);
}

static int explain(struct task *task, const char *code)
{
    const char *words = "the browser gave up";
    for (size_t i = ARRAY_SIZE(causes); i-- > 0;)
        if (strstr(code, causes[i].code))
            words = causes[i].words;
    bool blocked = strstr(code, "ERR_BLOCKED_BY_ADMIN") || strstr(code, "ERR_UNSAFE_REDIRECT");
    return task_fail(task, blocked ? "navigation_blocked" : "navigation_failed",
                     "the page cannot be opened: %s (%.64s)", words, code);
}

/* A page that has come is good enough once time is up, or once it shows a dialog. */
static int await_load(struct task *task, unsigned commits)
{
    struct tab *tab = task->tab;
    int r = task_until(task, tab->commits != commits && !tab->loading, NO_DEADLINE);
    if (r == 0 || tab->commits == commits)
        return r;
    if (r != -ETIMEDOUT && !error_is(&task->err, "dialog_open"))
        return r;
    task->deadline = deadline_after(PILOT_DEFAULT_TIMEOUT_MS);
    return 0;
}

/* Until a navigation commits, Chromium holds back every command to the page. */
static int stop_if_late(struct task *task, int result)
{
    if (result != -ETIMEDOUT)
        return result;
    cdp_post(&task->pilot->cdp, task->tab->main.link, "Page.stopLoading", "{}");
    return task_fail(task, "timeout",
                     "the site did not answer in time; allow more with timeout_ms");
}

int navigation_go(struct task *task, const char *url)
{
    struct tab *tab = task->tab;
    /* The blank page of a new tab must not be taken for the one that is asked for. */
    int r = tab->commits ? 0 : cdp_call(task, NULL, tab->main.link, "Page.enable", "{}");
    if (r < 0 && r != -EPROTO)
        return r;
    unsigned commits = tab->commits;
    auto_json json_t *went = NULL;
    r = cdp_call(task, &went, tab->main.link, "Page.navigate", "{ss}", "url", url);
    if (r == -EPROTO && strstr(task->err.message, "invalid URL"))
        return task_invalid(task, "the URL is malformed");
    if (r < 0 && tab->commits == commits)
        return stop_if_late(task, r);
    const char *code = get_text(went, "errorText");
    /* Older versions do not say whether it was a download. */
    if (text_equal(code, "net::ERR_ABORTED") && !json_is_false(get_member(went, "isDownload")))
        return 0;
    /* The server's error has no page of its own, but is still its answer. */
    if (!code || !*code || text_equal(code, "net::ERR_HTTP_RESPONSE_CODE_FAILURE"))
        return await_load(task, commits);
    r = task_until(task, !tab->loading, deadline_after(START_PATIENCE_MS));
    return patiently(r) < 0 ? r : explain(task, code);
}

static int move_in_history(struct task *task, int step)
{
    const char *link = task->tab->main.link;
    auto_json json_t *history = NULL;
    int r = cdp_call(task, &history, link, "Page.getNavigationHistory", "{}");
    if (r < 0)
        return r;
    size_t index = (size_t)(get_integer(history, "currentIndex", 0) + step);
    json_t *id = get_member(json_array_get(get_member(history, "entries"), index), "id");
    if (!id)
        return task_fail(task, "navigation_failed", "the tab has no %s page",
                         step < 0 ? "earlier" : "later");
    return cdp_call(task, NULL, link, "Page.navigateToHistoryEntry", "{sO}", "entryId", id);
}

int navigation_step(struct task *task, const char *history)
{
    struct tab *tab = task->tab;
    unsigned commits = tab->commits;
    int r = 0;
    if (text_equal(history, "reload"))
        cdp_post(&task->pilot->cdp, tab->main.link, "Page.reload", "{}");
    else if (text_equal(history, "back") || text_equal(history, "forward"))
        r = move_in_history(task, history[0] == 'b' ? -1 : 1);
    else
        r = task_invalid(task, "history must be back, forward or reload");
    if (r == 0)
        r = await_load(task, commits);
    if (r == 0 && tab->failed)
        return task_fail(task, "navigation_failed", "the page cannot be opened; observe shows why");
    return stop_if_late(task, r);
}

struct progress navigation_progress(const struct tab *tab)
{
    return (struct progress){ tab->requests, tab->starts, tab->popups };
}

static int follow_popup(struct task *task, int64_t patience)
{
    const struct tab *opener = task->tab;
    struct session *session = task->session;
    int r = task_until(task, session->active != opener, deadline_after(START_PATIENCE_MS));
    if (r < 0 || !session->active || opener->popup_is_blank)
        return r;
    struct tab *popup = task->tab = session->active;
    return task_until(task, popup->commits && !popup->loading, patience);
}

int navigation_settle(struct task *task, struct progress before)
{
    struct tab *tab = task->tab;
    int64_t patience = LESSER(deadline_after(SETTLE_PATIENCE_MS), task->deadline);
    /* Whatever the page set off, it has reported before it answers this. */
    auto_call struct call echo = { 0 };
    cdp_send(&task->pilot->cdp, &echo, tab->main.link, "Page.enable", "{}");
    int r = task_until(task, !echo.pending || tab->starts != before.starts, patience);
    if (r == 0 && tab->popups != before.popups)
        return patiently(follow_popup(task, patience));
    if (r == 0 && tab->requests != before.requests)
        r = task_until(task, tab->starts != before.starts, deadline_after(START_PATIENCE_MS));
    if (r == 0 && tab->starts != before.starts)
        r = task_until(task, !tab->loading, patience);
    return patiently(r);
}
