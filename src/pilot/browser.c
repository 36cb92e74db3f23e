/* Chromium's life: starting it, losing it and starting it again. */
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "pilot/pilot.h"

enum { MAX_CRASHES_KEPT = 16, MAX_COMPLAINT_BYTES = 16 << 10 };

/* Services that no switch turns off are sent to a port that Chromium itself refuses to use. */
#define NOWHERE "https://127.0.0.1:9"

// NOLINTBEGIN(bugprone-suspicious-missing-comma)
static const char *const switches[] = {
    "--remote-debugging-pipe",
    "--user-data-dir=" PILOT_HOME "/profile",
    "--no-startup-window",
    "--no-first-run",
    "--no-default-browser-check",
    "--noerrdialogs",
    "--hide-crash-restore-bubble",
    "--ozone-platform=x11",
    "--disable-gpu",
    "--mute-audio",
    "--password-store=basic",
    "--force-color-profile=srgb",
    "--disable-smooth-scrolling",
    "--disable-hang-monitor",
    "--disable-prompt-on-repost",
    "--enable-aggressive-domstorage-flushing",
    /* /dev/shm is the shells' too, and they could fill it. */
    "--disable-dev-shm-usage",
    /* Each frame's document then comes and goes with one event. */
    "--disable-back-forward-cache",
    /* Windows lie on top of each other, and all are in use. */
    "--disable-backgrounding-occluded-windows",
    "--disable-renderer-backgrounding",
    "--disable-background-timer-throttling",

    "--disable-quic",
    "--disable-auto-reload",
    "--disable-background-networking",
    "--disable-breakpad",
    "--disable-component-update",
    "--disable-component-extensions-with-background-pages",
    "--disable-default-apps",
    "--disable-domain-reliability",
    "--disable-extensions",
    "--disable-field-trial-config",
    "--disable-sync",
    "--no-pings",
    "--gaia-url=" NOWHERE,
    "--gcm-checkin-url=" NOWHERE,
    "--component-updater=url-source=" NOWHERE,
    /* With paint holding, a new page drops its first input. */
    "--disable-features=PaintHolding,DestroyProfileOnBrowserClose,AutofillServerCommunication,"
    "OptimizationHints,MediaRouter,Translate,LensOverlay,WebUIOmniboxPopup,WebUIOmniboxAimPopup,"
    "PreloadTopChromeWebUI,InitialWebUI,WebUIReloadButton,AimEnabled",
};
// NOLINTEND(bugprone-suspicious-missing-comma)

static void close_stderr(struct pilot *pilot)
{
    loop_watch(&pilot->loop, &pilot->browser.stderr_watch, pilot->browser.stderr_fd, 0);
    close_fd(&pilot->browser.stderr_fd);
}

/* Once Chromium has answered, what it prints may name sites, and is thrown away. */
static void read_stderr(struct watch *watch, uint32_t events)
{
    (void)events;
    struct pilot *pilot = CONTAINER_OF(watch, struct pilot, browser.stderr_watch);
    struct browser *browser = &pilot->browser;
    char said[MAX_COMPLAINT_BYTES];
    ssize_t got = recv(browser->stderr_fd, said, sizeof(said), MSG_DONTWAIT);
    if (got == 0)
        close_stderr(pilot);
    if (got > 0 && !*browser->version && browser->complaint.size < MAX_COMPLAINT_BYTES)
        buffer_add(&browser->complaint, said, (size_t)got);
}

static int spawn(struct pilot *pilot, struct cloche_error *err)
{
    struct browser *browser = &pilot->browser;
    const char *argv[ARRAY_SIZE(switches) + 2] = { chromium_program() };
    memcpy(argv + 1, switches, sizeof(switches));
    if (!argv[0])
        return error_say(err, -ENOENT, "the image has no Chromium");
    int commands[2], complaints[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, commands) < 0)
        return error_errno(err, "start Chromium");
    auto_close int commands_fd = commands[1];
    cdp_open_take(&pilot->cdp, commands[0]);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, complaints) < 0)
        return error_errno(err, "start Chromium");
    auto_close int complaints_fd = complaints[1];
    browser->stderr_fd = complaints[0];
    browser->stderr_watch.ready = read_stderr;
    loop_watch(&pilot->loop, &browser->stderr_watch, browser->stderr_fd, EPOLLIN);
    return child_launch(pilot, &browser->chromium, argv,
                        (int[]){ -1, -1, complaints_fd, commands_fd, commands_fd }, 5, err);
}

static int explain_silence(struct task *task)
{
    const char *said = buffer_text(&task->pilot->browser.complaint);
    if (said && strcasestr(said, "sandbox"))
        return task_fail(task, "internal",
                         "Chromium cannot make its own sandbox, which needs user namespaces");
    size_t length = said ? strlen(said) : 0;
    char line[400];
    text_one_line(line, sizeof(line), said + length - LESSER(length, sizeof(line) - 1),
                  LESSER(length, sizeof(line) - 1));
    return task_fail(task, "internal", "Chromium did not answer: %s", line);
}

static int bring_up(struct task *task)
{
    struct pilot *pilot = task->pilot;
    int r = policies_verify(&task->err);
    if (r == 0)
        r = display_start(task);
    if (r == 0)
        r = spawn(pilot, &task->err);
    if (r < 0)
        return r;
    auto_json json_t *about = NULL;
    if (cdp_call(task, &about, NULL, "Browser.getVersion", "{}") < 0)
        return explain_silence(task);
    KEEP(pilot->browser.version, get_text(about, "product"));

    r = cdp_call(task, NULL, NULL, "Browser.setDownloadBehavior", "{ss ss sb}", "behavior",
                 "allowAndName", "downloadPath", PILOT_DOWNLOADS, "eventsEnabled", true);
    if (r == 0)
        r = cdp_call(task, NULL, NULL, "Target.setAutoAttach", "{sb sb sb s[{ss}]}", "autoAttach",
                     true, "waitForDebuggerOnStart", true, "flatten", true, "filter", "type",
                     "page");
    if (r == 0)
        r = cookies_restore(task);
    return r < 0 ? r : storage_restore(task);
}

static void start(struct task *task)
{
    struct browser *browser = &task->pilot->browser;
    task->epoch = browser->epoch;
    task->deadline = deadline_after(PILOT_SAVE_TIMEOUT_MS);
    if (bring_up(task) == 0) {
        browser->state = BROWSER_UP;
        return;
    }
    browser->failure = task->err;
    if (task->epoch == browser->epoch)
        browser_lost(task->pilot);
}

int browser_require(struct task *task)
{
    struct browser *browser = &task->pilot->browser;
    if (browser->state == BROWSER_DOWN) {
        if (!task_spawn(task->pilot, start, NULL))
            return task_oom(task);
        browser->state = BROWSER_STARTING;
        browser->epoch++;
        browser->version[0] = '\0';
        browser->failure = (struct cloche_error){ 0 };
        buffer_clear(&browser->complaint);
    }
    int r = task_until(task, browser->state == BROWSER_UP || browser->failure.code, NO_DEADLINE);
    if (r < 0)
        return r;
    if (browser->state != BROWSER_UP)
        return task_fail(task, "browser_crashed", "the browser could not be started: %s",
                         browser->failure.message);
    task->epoch = browser->epoch;
    return 0;
}

void browser_note_crash(struct pilot *pilot, const char *what, const char *cause)
{
    json_t **crashes = &pilot->browser.crashes;
    if (!*crashes)
        *crashes = json_array();
    if (json_array_size(*crashes) == MAX_CRASHES_KEPT)
        json_array_remove(*crashes, 0);
    add_item(*crashes, json_pack("{so ss ss}", "at", time_to_json(clock_wall_ms()), "what", what,
                                 "cause", cause));
}

void browser_lost(struct pilot *pilot)
{
    struct browser *browser = &pilot->browser;
    if (browser->state == BROWSER_DOWN)
        return;
    browser->state = BROWSER_DOWN;
    int status = child_stop(&browser->chromium);
    child_stop(&browser->display);
    if (browser->stderr_fd >= 0)
        read_stderr(&browser->stderr_watch, EPOLLIN);
    close_stderr(pilot);
    cdp_close(&pilot->cdp);

    char cause[32];
    snprintf(cause, sizeof(cause), "%s %d", WIFSIGNALED(status) ? "signal" : "exit code",
             WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
    browser_note_crash(pilot, "browser", cause);
    struct session *session = NULL;
    LIST_FOREACH(session, &pilot->sessions, entry)
        session->crash_untold |= session->active != NULL;
    while (!TAILQ_EMPTY(&pilot->tabs))
        target_forget(pilot, TAILQ_FIRST(&pilot->tabs));
    downloads_interrupt(pilot);
}

OPERATION(browser_status)
{
    (void)args;
    const struct pilot *pilot = task->pilot;
    const struct browser *browser = &pilot->browser;
    int sessions = 0, tabs = 0;
    const struct session *session = NULL;
    LIST_FOREACH(session, &pilot->sessions, entry)
        sessions++;
    const struct tab *tab = NULL;
    TAILQ_FOREACH(tab, &pilot->tabs, entry)
        tabs += !tab->internal;
    json_t *status = json_pack(
        "{ss ss ss sI si si sI so}", "pilot_version", CLOCHE_VERSION, "browser_version",
        browser->version, "state", (const char *[]){ "down", "starting", "up" }[browser->state],
        "restarts", (json_int_t)(browser->epoch - 1), "sessions", sessions, "tabs", tabs,
        "downloads", (json_int_t)downloads_count(pilot), "crashes",
        browser->crashes ? json_copy(browser->crashes) : json_array());
    return json_object_update_new(result, status) < 0 ? task_oom(task) : 0;
}
