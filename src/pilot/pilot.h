/* cloche-pilot: all that it knows of the browser, its sessions and their tabs. It has one thread.
 * Events change this state in callbacks, which never wait; whatever waits is a task. */
#pragma once

#include "base/clock.h"
#include "base/text.h"
#include "pilot/cdp.h"
#include "pilot/task.h"
#include "rpc/pilot.h"

enum { MAX_FRAMES = 256, MAX_TITLE_BYTES = 1024, SHORT_ID_SIZE = 24 };

struct frame {
    char id[CDP_ID_SIZE];
    char parent[CDP_ID_SIZE]; /* "" for a tab's main frame */
    char link[CDP_ID_SIZE];   /* to the process that holds it */
    int64_t document;         /* changes with each one that it shows */
    char origin[320];         /* if its local storage is that origin's own, else "" */
    TAILQ_ENTRY(frame) entry;
};

struct tab {
    struct remains remains;
    char id[SHORT_ID_SIZE];
    char opener[SHORT_ID_SIZE];
    char label[PILOT_MAX_NAME_BYTES + 1];
    char url[PILOT_MAX_URL_BYTES + 1];
    char title[MAX_TITLE_BYTES + 1];
    struct session *session;    /* NULL for an orphan */
    struct frame main;          /* its id is the target's */
    TAILQ_HEAD(, frame) frames; /* main comes first, and a parent before its children */
    size_t frame_count;
    int64_t window;
    int64_t activated; /* orders tabs by when they were last active */
    json_t *dialog;
    json_t *references; /* see references.c */
    json_t *masked;     /* those of them that have had confined typing */
    bool internal;      /* the pilot's own */
    bool closed, crashed, crash_told;

    /* Counts of events, by which a task tells what has happened since it began. */
    unsigned requests, starts, commits, popups, choosers;
    bool loading, failed, popup_is_blank, chooser_takes_many;
    int64_t chooser_node;
    char chooser_link[CDP_ID_SIZE];

    bool rang, heeded; /* see ceremonies.c */
    char request_nonce[40];

    bool casting;
    struct buffer picture; /* the latest JPEG of the screencast */
    int64_t picture_serial;
    TAILQ_ENTRY(tab) entry;
};

struct session {
    struct remains remains;
    char name[PILOT_MAX_NAME_BYTES + 1];
    char person[PILOT_MAX_NAME_BYTES + 1]; /* "" while the agent has control */
    struct tab *active;
    int64_t last_reference;
    json_t *intent; /* for its next ceremony */
    int64_t intent_deadline;
    json_t *lesson; /* the steps that a person has consented to have recorded, or NULL */
    bool closed, opening, acting, crash_untold;
    LIST_ENTRY(session) entry;
};

/* A program that the pilot has started. */
struct child {
    struct pilot *pilot;
    struct watch watch;
    pid_t pid; /* 0: none */
    int pidfd;
};

enum browser_state { BROWSER_DOWN, BROWSER_STARTING, BROWSER_UP };

struct browser {
    enum browser_state state;
    int64_t epoch;
    struct child chromium, display;
    char version[128];
    struct cloche_error failure; /* of the last start */
    json_t *crashes;
    struct watch stderr_watch;
    int stderr_fd;
    struct buffer complaint; /* what Chromium printed before it had seen any site */
};

struct sign_ins {
    json_t *cookies; /* as last seen, in the stored format */
    json_t *origins; /* the stored entries, by origin */
    json_t *visited; /* the origins whose entries may be out of date */
    int64_t unnoted; /* visits for which visited had no room */
    int64_t skipped; /* origins for which the last save had none */
    bool saving;
    struct tab *tab; /* the pilot's own */
    struct timer timer;
};

struct pilot {
    struct loop loop;
    struct tasks tasks;
    struct cdp cdp;
    struct browser browser;
    struct sign_ins sign_ins;
    int width, height;
    char credential[PILOT_MAX_NAME_BYTES + 1];
    int64_t serial;
    int64_t last_tab, last_download;
    unsigned tabs_opening; /* they have no owner yet, but are no orphans */
    unsigned connections;
    int listen_fd;
    struct watch listen_watch;
    LIST_HEAD(, session) sessions;
    TAILQ_HEAD(, tab) tabs;
    TAILQ_HEAD(, download) downloads;
    TAILQ_HEAD(, ceremony) ceremonies;
    LIST_HEAD(, screen) screens;
};

/* Copies text, or "" for NULL, into an array: on one line, and cut to fit. */
#define KEEP(array, text) keep_text(array, sizeof(array), text)
static inline void keep_text(char *out, size_t size, const char *text)
{
    text_printable(out, size, text ? text : "", text ? strlen(text) : 0);
}

static inline double get_number(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

/* An operation fills in result, which starts as an empty object. */
#define OPERATION(name) int name(struct task *task, const json_t *args, json_t *result)

/* prepare.c */
MUST_CHECK int pilot_prepare(struct cloche_error *err);
MUST_CHECK int policies_verify(struct cloche_error *err);

/* child.c */
MUST_CHECK int child_launch(struct pilot *pilot, struct child *child, const char *const *argv,
                            const int *fds, size_t count, struct cloche_error *err);
/* Kills it and its process group. Returns its wait status. */
int child_stop(struct child *child);

/* display.c */
#define DISPLAY_NAME "unix/:0"
#define DISPLAY_AUTHORITY PILOT_HOME "/xauthority"
/* Takes the display's names, for good. */
MUST_CHECK int display_reserve(struct cloche_error *err);
MUST_CHECK int display_start(struct task *task);

/* browser.c */
/* Waits until the browser is up, starting it if need be. The task then fails if it goes down. */
MUST_CHECK int browser_require(struct task *task);
void browser_lost(struct pilot *pilot);
void browser_note_crash(struct pilot *pilot, const char *what, const char *cause);
OPERATION(browser_status);

/* events.c */
void events_dispatch(struct cdp *cdp, const char *link, const char *method, const json_t *params);

/* targets.c */
void target_attached(struct pilot *pilot, struct tab *parent, const json_t *params);
void target_detached(struct pilot *pilot, const char *link);
/* Brings the URL and title up to date, of a tab or of all that a session has; NULL has the orphans.
 */
MUST_CHECK int target_refresh(struct task *task, struct tab *tab);
MUST_CHECK int targets_refresh(struct task *task, const struct session *session);
/* A blank tab that belongs to nobody yet. */
MUST_CHECK int target_create(struct task *task, struct tab **out);
void target_close(struct pilot *pilot, struct tab *tab);
void target_forget(struct pilot *pilot, struct tab *tab);

/* frames.c */
struct frame *frame_find(const struct tab *tab, const char *id);
struct tab *tab_of_frame(const struct pilot *pilot, const char *id);
struct tab *tab_of_link(const struct pilot *pilot, const char *link);
/* Finds or adds a frame, and notes that link now holds it. NULL past MAX_FRAMES. */
struct frame *frame_place(struct pilot *pilot, struct tab *tab, const char *id, const char *parent,
                          const char *link);
/* A frame has a new document, which about describes. */
void frame_arrived(struct pilot *pilot, struct tab *tab, const char *link, const json_t *about);
/* The same, for one whose children may be known already. */
void frame_note(struct pilot *pilot, struct tab *tab, struct frame *frame, const json_t *about);
void frame_drop_children(struct tab *tab, const struct frame *frame);
void frame_drop(struct tab *tab, struct frame *frame);

/* sessions.c */
struct session *session_named(const struct pilot *pilot, const char *name);
/* Sets task->session, which is made if need be. */
MUST_CHECK int session_enter(struct task *task, const char *name);
/* Gives task->session a tab if it has none. */
MUST_CHECK int session_furnish(struct task *task);
bool session_is_full(const struct pilot *pilot, const struct session *session);
/* Makes tab the session's own, and its active one. */
void session_show(struct pilot *pilot, struct session *session, struct tab *tab);
void session_lose(struct pilot *pilot, struct tab *tab);
OPERATION(sessions_focus);
OPERATION(sessions_close);
OPERATION(sessions_control);

/* tabs.c */
/* Sets task->tab to the one that args names, reloaded if it had crashed. */
MUST_CHECK int tab_enter(struct task *task, const json_t *args);
/* Adds the members of a Tab to out. */
MUST_CHECK int tab_report(struct task *task, struct tab *tab, json_t *out);
OPERATION(tabs_list);
OPERATION(tabs_create);
OPERATION(tabs_navigate);
OPERATION(tabs_label);
OPERATION(tabs_activate);
OPERATION(tabs_close);

/* navigation.c: each is about task->tab */
MUST_CHECK int navigation_check(struct task *task, const char *url);
MUST_CHECK int navigation_go(struct task *task, const char *url);
MUST_CHECK int navigation_step(struct task *task, const char *history);

struct progress {
    unsigned requests, starts, popups;
};

struct progress navigation_progress(const struct tab *tab);
/* Waits briefly for what an action has set off since before. */
MUST_CHECK int navigation_settle(struct task *task, struct progress before);

/* references.c */
struct element {
    struct frame frame; /* a copy, since a frame may go during any wait */
    int64_t node;       /* 0: the frame's window */
};

/* The number that stands for a node of a document in task->tab, or 0. */
int64_t reference_for(struct task *task, int64_t document, int64_t node);
MUST_CHECK int reference_resolve(struct task *task, const char *name, struct element *out);
/* Calls a function of page.js on what a ref names. It answers with a word. */
MUST_CHECK int reference_ask(struct task *task, const char *name, const char *function,
                             const char *argument, struct element *element, json_t **said);
MUST_CHECK int reference_stale(struct task *task, const char *name);

/* script.c */
#define SCRIPT_WORLD "cloche"
void script_install(struct pilot *pilot, const char *link);
/* Calls a function of page.js, where the page's scripts cannot interfere. argument may be NULL. */
MUST_CHECK int script_call(struct task *task, const struct element *on, const char *function,
                           const char *argument, json_t **out);

/* observe.c, act.c, forms.c, waiting.c */
OPERATION(observe_tab);
OPERATION(act_on_tab);
MUST_CHECK int form_select(struct task *task, const json_t *args);
MUST_CHECK int form_attach(struct task *task, const json_t *args);
MUST_CHECK int wait_as_asked(struct task *task, const json_t *args);

/* lessons.c: gives the steps, and ends the recording. */
OPERATION(lesson_take);

/* downloads.c */
void download_began(struct pilot *pilot, const json_t *params);
void download_progressed(struct pilot *pilot, const json_t *params);
void downloads_interrupt(struct pilot *pilot);
void downloads_abandon(struct pilot *pilot, const struct session *session);
size_t downloads_count(const struct pilot *pilot);
MUST_CHECK int downloads_list_orphans(const struct pilot *pilot, json_t *items);
/* Gives an orphan to session, or with NULL discards it. False if there is none by that id. */
bool download_settle_orphan(struct pilot *pilot, const char *id, struct session *session);
OPERATION(downloads_list);
OPERATION(downloads_delivered);

/* orphans.c */
OPERATION(orphans_list);
OPERATION(orphans_claim);
OPERATION(orphans_discard);

/* cookies.c, storage.c, sign_ins.c */
MUST_CHECK int cookies_fetch(struct task *task);
MUST_CHECK int cookies_restore(struct task *task);
MUST_CHECK int storage_fetch(struct task *task);
MUST_CHECK int storage_restore(struct task *task);
/* Sets task->tab to a new one of the pilot's own, to which every address is an empty page. */
MUST_CHECK int storage_open_tab(struct task *task);
void storage_visit(struct pilot *pilot, const char *origin);
void storage_answer(struct pilot *pilot, const char *link, const json_t *params);
/* Has the cookies copied soon, against a crash. */
void sign_ins_touch(struct pilot *pilot);
OPERATION(sign_ins_bind);
OPERATION(sign_ins_save);

/* operations.c, requests.c */
OPERATION(operation_run);
MUST_CHECK int requests_listen(struct pilot *pilot, struct cloche_error *err);
