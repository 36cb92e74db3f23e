/* Pages' WebAuthn requests, each waiting for the host to decide. A page chooses all of a request
 * but its origin, and its process may be subverted, so that is checked with the browser. */
#include "base/random.h"
#include "pilot/passkeys.h"

enum {
    ID_LENGTH = 16,
    MIN_LIFE_MS = 1000,
    DEFAULT_LIFE_MS = 300000,
    MAX_LIFE_MS = 600000,
    MAX_CEREMONIES = 2 * PILOT_MAX_TABS, /* a tab has one at a time; the rest have ended */
    MAX_REQUEST_BYTES = 256 << 10,
    REREAD_MS = 20,
};

extern const char pilot_webauthn_script[], pilot_ceremony_script[];

struct ceremony {
    struct remains remains;
    json_t *about;   /* what is listed */
    json_t *request; /* as ceremony.js words it */
    json_t *outcome; /* what the page is to get */
    struct session *session;
    struct tab *tab; /* NULL once its task has ended */
    int64_t document;
    int64_t deadline;
    TAILQ_ENTRY(ceremony) entry;
};

void ceremonies_install(struct pilot *pilot, const char *link)
{
    /* With this, a page that gets at the browser's own WebAuthn finds no device and no dialog. */
    cdp_post(&pilot->cdp, link, "WebAuthn.enable", "{sb}", "enableUI", false);
    cdp_post(&pilot->cdp, link, "Page.addScriptToEvaluateOnNewDocument", "{ss ss sb}", "source",
             pilot_ceremony_script, "worldName", SCRIPT_WORLD, "runImmediately", true);
    cdp_post(&pilot->cdp, link, "Page.addScriptToEvaluateOnNewDocument", "{ss sb}", "source",
             pilot_webauthn_script, "runImmediately", true);
}

void ceremonies_listen(struct pilot *pilot, const struct tab *tab)
{
    /* It would last from one document to the next only with Runtime.enable, which slows pages. */
    cdp_post(&pilot->cdp, tab->main.link, "Runtime.addBinding", "{ss ss}", "name", "ringPilot",
             "executionContextName", SCRIPT_WORLD);
}

static bool has_lost_page(const struct ceremony *ceremony)
{
    const struct tab *tab = ceremony->tab;
    return !tab || tab->closed || tab->crashed || tab->main.document != ceremony->document;
}

static bool is_in_state(const struct ceremony *ceremony, const char *state)
{
    return text_equal(get_text(ceremony->about, "state"), state);
}

/* Takes over outcome. With none, the page hears what it would from a person who cancels. */
static void conclude(struct ceremony *ceremony, const char *state, const char *by, json_t *outcome)
{
    json_decref(ceremony->outcome);
    ceremony->outcome = outcome ? outcome : json_pack("{ss}", "name", "NotAllowedError");
    if (set_text(ceremony->about, "state", state) < 0)
        json_object_del(ceremony->about, "state");
    set_text(ceremony->about, "decided_by", by);
    set_member(ceremony->about, "finished_at", time_to_json(clock_wall_ms()));
}

/* Ends it, if it should have ended by now. */
static bool is_pending(struct ceremony *ceremony)
{
    if (is_in_state(ceremony, "pending") && has_lost_page(ceremony))
        conclude(ceremony, "cancelled", NULL, NULL);
    if (is_in_state(ceremony, "pending") && clock_now_ms() >= ceremony->deadline)
        conclude(ceremony, "expired", NULL, NULL);
    return is_in_state(ceremony, "pending");
}

static void answer_page(struct task *task, struct tab *tab, const json_t *request, json_t *outcome)
{
    auto_json json_t *answer =
        json_pack("{sO sO}", "nonce", get_member(request, "nonce"), "outcome", outcome);
    auto_buffer struct buffer text = { 0 };
    json_write(answer, &text);
    task->tab = tab;
    task->bears_dialog = true;
    task->deadline = deadline_after(MAX_LIFE_MS);
    if (answer && buffer_text(&text))
        BEST_EFFORT(script_call(task, &(struct element){ tab->main }, "answerRequest",
                                (char *)text.data, NULL));
}

static void attend(struct task *task)
{
    struct ceremony *ceremony = task->data;
    task->deadline = NO_DEADLINE;
    while (is_pending(ceremony))
        BEST_EFFORT(task_until(task, !is_pending(ceremony), ceremony->deadline));
    bool awaited = !has_lost_page(ceremony) && !is_in_state(ceremony, "cancelled");
    auto_json json_t *outcome = take_ptr(&ceremony->outcome);
    auto_json json_t *request = take_ptr(&ceremony->request);
    struct tab *tab = take_ptr(&ceremony->tab);
    if (awaited)
        answer_page(task, tab, request, outcome);
}

static bool make_room(struct pilot *pilot)
{
    size_t count = 0;
    struct ceremony *each = NULL, *oldest = NULL;
    TAILQ_FOREACH(each, &pilot->ceremonies, entry) {
        count++;
        oldest = oldest || each->tab ? oldest : each;
    }
    if (count < MAX_CEREMONIES || !oldest)
        return count < MAX_CEREMONIES;
    TAILQ_REMOVE(&pilot->ceremonies, oldest, entry);
    json_decref(take_ptr(&oldest->about));
    tasks_retire(pilot, &oldest->remains);
    return true;
}

/* The session's intent, if it is about this request. It serves once. */
static json_t *take_intent(struct session *session, const json_t *request)
{
    const json_t *intent = session ? session->intent : NULL;
    if (!intent || clock_now_ms() >= session->intent_deadline)
        return NULL;
    for (const char *const *key = (const char *const[]){ "kind", "origin", NULL }; *key; key++)
        if (get_text(intent, *key) && !text_equal(get_text(intent, *key), get_text(request, *key)))
            return NULL;
    return take_ptr(&session->intent);
}

static json_t *name_in(const json_t *request, const char *key)
{
    char name[PILOT_MAX_NAME_BYTES + 1];
    KEEP(name, get_text(request, key));
    return get_text(request, key) ? json_string(name) : NULL;
}

static json_t *describe(struct tab *tab, const json_t *request, int64_t life_ms)
{
    char id[ID_LENGTH + 1];
    int64_t now = clock_wall_ms();
    if (random_hex(id, sizeof(id)) < 0)
        return NULL;
    return json_pack("{ss sO ss sO sO so? so? ss? ss so? sn sn so so sn}", "id", id, "kind",
                     get_member(request, "kind"), "state", "pending", "origin",
                     get_member(request, "origin"), "rp_id", get_member(request, "rp_id"),
                     "user_name", name_in(request, "user_name"), "user_display_name",
                     name_in(request, "user_display_name"), "session",
                     tab->session ? tab->session->name : NULL, "tab", tab->id, "intent",
                     take_intent(tab->session, request), "passkey", "decided_by", "created_at",
                     time_to_json(now), "expires_at", time_to_json(now + life_ms), "finished_at");
}

/* tab->url is the browser's word, and no page's. */
static bool is_truthful(const struct tab *tab, const json_t *request)
{
    const char *origin = get_text(request, "origin"), *site = get_text(request, "rp_id");
    const char *kind = get_text(request, "kind");
    if (!origin || !site || (!text_equal(kind, "enrolment") && !text_equal(kind, "sign_in")) ||
        json_dumpb(request, NULL, 0, JSON_COMPACT) > MAX_REQUEST_BYTES)
        return false;
    const char *host = text_after(origin, "https://") ?: text_after(origin, "http://");
    const char *path = text_after(tab->url, origin);
    if (!host || !path || *path != '/' || strpbrk(host, "/@"))
        return false;
    size_t length = strcspn(host, ":"), tail = strlen(site);
    return tail <= length && strncmp(host + length - tail, site, tail) == 0 &&
           (tail == length || host[length - tail - 1] == '.');
}

static bool begin(struct pilot *pilot, struct tab *tab, json_t *request)
{
    int64_t life_ms = get_integer(request, "timeout_ms", DEFAULT_LIFE_MS);
    life_ms = GREATER(life_ms, MIN_LIFE_MS);
    life_ms = LESSER(life_ms, MAX_LIFE_MS);
    if (!is_truthful(tab, request) || !make_room(pilot))
        return false;
    auto_json json_t *about = describe(tab, request, life_ms);
    struct ceremony *ceremony = about ? malloc(sizeof(*ceremony)) : NULL;
    if (!ceremony || !task_spawn(pilot, attend, ceremony)) {
        free(ceremony);
        return false;
    }
    *ceremony = (struct ceremony){ .about = take_ptr(&about),
                                   .request = json_incref(request),
                                   .session = tab->session,
                                   .tab = tab,
                                   .document = tab->main.document,
                                   .deadline = deadline_after(life_ms) };
    TAILQ_INSERT_TAIL(&pilot->ceremonies, ceremony, entry);
    return true;
}

static void read_request(struct task *task, struct tab *tab)
{
    int64_t document = tab->main.document;
    auto_json json_t *request = NULL;
    task->deadline = deadline_after(MAX_LIFE_MS);
    if (script_call(task, &(struct element){ tab->main }, "readRequest", NULL, &request) < 0 ||
        target_refresh(task, tab) < 0 || task_check(task) < 0 || tab->main.document != document)
        return;
    const char *nonce = get_text(request, "nonce");
    if (nonce && text_equal(nonce, tab->request_nonce))
        return;
    KEEP(tab->request_nonce, nonce);
    struct ceremony *each = NULL;
    TAILQ_FOREACH(each, &task->pilot->ceremonies, entry)
        if (each->tab == tab && is_pending(each))
            conclude(each, "cancelled", NULL, NULL);
    if (!nonce || begin(task->pilot, tab, request))
        return;
    auto_json json_t *refusal = json_pack("{ss}", "name", "NotAllowedError");
    answer_page(task, tab, request, refusal);
}

/* One for each tab, and at a measured pace, however often its page rings. */
static void heed(struct task *task)
{
    struct tab *tab = task->tab = task->data;
    task->bears_dialog = true;
    while (tab->rang && task_check(task) == 0) {
        tab->rang = false;
        read_request(task, tab);
        BEST_EFFORT(task_until(task, false, deadline_after(REREAD_MS)));
    }
    tab->heeded = false;
}

void ceremonies_ring(struct pilot *pilot, struct tab *tab)
{
    tab->rang = true;
    if (!tab->heeded && !tab->internal)
        tab->heeded = task_spawn(pilot, heed, tab) != NULL;
}

void ceremonies_abandon(struct pilot *pilot, struct session *session)
{
    struct ceremony *each = NULL;
    TAILQ_FOREACH(each, &pilot->ceremonies, entry)
        if (each->session == session)
            each->session = NULL;
    json_decref(take_ptr(&session->intent));
}

static bool is_visible(const struct task *task, const struct ceremony *ceremony)
{
    return !task->session || ceremony->session == task->session;
}

static bool any_is_pending(const struct task *task)
{
    struct ceremony *each = NULL;
    TAILQ_FOREACH(each, &task->pilot->ceremonies, entry)
        if (is_pending(each) && is_visible(task, each))
            break;
    return each != NULL;
}

/* Its credentials are those that the page allows for a sign-in, or excludes from an enrolment. */
static int report(struct task *task, const struct ceremony *ceremony, json_t *out)
{
    return json_object_update(out, ceremony->about) < 0 ||
                   copy_members(out, ceremony->request,
                                (const char *const[]){ "credentials", NULL }) < 0
               ? task_oom(task)
               : 0;
}

/* With agent, the request is a session's own, and waits its turn like the rest of them. */
static int enter(struct task *task, const json_t *args)
{
    int r = get_member(args, "session") ? session_enter(task, get_text(args, "session")) : 0;
    task->needs_control = get_flag(args, "agent");
    return r < 0 ? r : task_check(task);
}

OPERATION(ceremonies_list)
{
    int64_t patience = deadline_after(get_integer(args, "duration_ms", 0));
    int r = enter(task, args);
    task->deadline = NO_DEADLINE;
    if (r == 0 && get_flag(args, "wait"))
        r = task_until(task, any_is_pending(task), patience);
    if (r == -ETIME)
        return task_fail(task, "timeout", "no ceremony is pending yet");
    json_t *items = member_or_new(result, "items", json_array);
    const char *state = get_text(args, "state");
    struct ceremony *each = NULL;
    TAILQ_FOREACH(each, &task->pilot->ceremonies, entry) {
        is_pending(each);
        if (r < 0 || !is_visible(task, each) || (state && !is_in_state(each, state)))
            continue;
        json_t *item = json_object();
        r = add_item(items, item) < 0 ? task_oom(task) : report(task, each, item);
    }
    return r;
}

static int check_pending(struct task *task, struct ceremony *ceremony)
{
    return is_pending(ceremony) ? 0
                                : task_fail(task, "ceremony_ended",
                                            "the ceremony has ended (%s); have the page ask again",
                                            get_text(ceremony->about, "state") ?: "forgotten");
}

/* The pending one that args names; else NULL, with the error described. */
static struct ceremony *find(struct task *task, const json_t *args)
{
    struct ceremony *each = NULL;
    if (enter(task, args) < 0)
        return NULL;
    TAILQ_FOREACH(each, &task->pilot->ceremonies, entry)
        if (is_visible(task, each) &&
            text_equal(get_text(each->about, "id"), get_text(args, "ceremony")))
            return check_pending(task, each) < 0 ? NULL : each;
    task_fail(task, "ceremony_not_found", "there is no such ceremony; list them");
    return NULL;
}

OPERATION(ceremonies_get)
{
    const struct ceremony *ceremony = find(task, args);
    return ceremony ? report(task, ceremony, result) : -EIO;
}

static int fail(struct task *task, struct ceremony *ceremony, const char *by, json_t *exception)
{
    task_fail(task, "ceremony_failed", "the page was given %.40s: %.200s",
              get_text(exception, "name") ?: "an error", get_text(exception, "message") ?: "");
    conclude(ceremony, "failed", by, exception);
    return -EIO;
}

OPERATION(ceremonies_perform)
{
    struct ceremony *ceremony = find(task, args);
    if (!ceremony)
        return -EIO;
    if (get_flag(args, "excluded"))
        return fail(task, ceremony, get_text(args, "by"),
                    json_pack("{ss ss}", "name", "InvalidStateError", "message",
                              "The authenticator has a passkey for this account already."));
    auto_json json_t *request = json_incref(ceremony->request);
    auto_json json_t *outcome = NULL;
    auto_json json_t *key = NULL;
    task->epoch = task->pilot->browser.epoch;
    int r = authenticator_perform(task, request, get_member(args, "key"), &outcome, &key);
    if (r < 0 || (r = check_pending(task, ceremony)) < 0)
        return r;
    if (!key)
        return fail(task, ceremony, get_text(args, "by"), take_ptr(&outcome));
    json_decref(ceremony->outcome);
    ceremony->outcome = take_ptr(&outcome);
    return json_object_set(result, "key", key) < 0 ? task_oom(task) : 0;
}

OPERATION(ceremonies_approve)
{
    struct ceremony *ceremony = find(task, args);
    if (!ceremony)
        return -EIO;
    if (!ceremony->outcome)
        return task_fail(task, "conflict", "the ceremony has not been performed");
    set_text(ceremony->about, "passkey", get_text(args, "passkey"));
    conclude(ceremony, "approved", get_text(args, "by"), take_ptr(&ceremony->outcome));
    return report(task, ceremony, result);
}

OPERATION(ceremonies_decline)
{
    struct ceremony *ceremony = find(task, args);
    if (!ceremony)
        return -EIO;
    conclude(ceremony, "declined", get_text(args, "by"), NULL);
    return report(task, ceremony, result);
}

OPERATION(ceremonies_declare)
{
    int r = enter(task, args);
    if (r < 0)
        return r;
    int64_t now = clock_wall_ms(), life_ms = get_integer(args, "ttl_ms", DEFAULT_LIFE_MS);
    json_t *intent =
        json_pack("{ss? ss? ss? so so}", "reason", get_text(args, "reason"), "kind",
                  get_text(args, "kind"), "origin", get_text(args, "origin"), "declared_at",
                  time_to_json(now), "expires_at", time_to_json(now + life_ms));
    json_decref(task->session->intent);
    task->session->intent = intent;
    task->session->intent_deadline = deadline_after(life_ms);
    return json_object_update(result, intent) < 0 ? task_oom(task) : 0;
}
