/* The records of a template's builds, newest first: waiting, building, and then ready or failed. */
#include "base/fd.h"
#include "base/random.h"
#include "base/text.h"
#include "manager/member.h"
#include "manager/templates.h"
#include "model/units.h"

enum { MAX_UNFINISHED = 32, MAX_HISTORY = 20, DEFAULT_LOG_PAGE = 1000 };

json_t *build_in(const json_t *template, const char *id)
{
    size_t i = 0;
    json_t *each = NULL;
    json_array_foreach(get_member(template, "builds"), i, each)
        if (text_equal(get_text(each, "id"), id))
            return each;
    return NULL;
}

static bool build_is(const json_t *build, const char *state)
{
    return text_equal(get_text(build, "state"), state);
}

bool build_has_ended(const json_t *build)
{
    return build_is(build, "ready") || build_is(build, "failed");
}

bool build_is_tagged(const json_t *template, const json_t *build)
{
    const char *name = NULL;
    json_t *tag = NULL;
    json_object_foreach(get_member(template, "tags"), name, tag)
        if (json_equal(get_member(tag, "build"), get_member(build, "id")))
            return true;
    return false;
}

json_t *build_describe(const json_t *build)
{
    json_t *shown = json_copy((json_t *)build);
    json_object_del(shown, "own");
    return shown;
}

static struct hash_hex lock_name(const json_t *build)
{
    struct hash_hex name = sha256_hex(get_text(build, "id"), BUILD_ID_LENGTH);
    name.text[SANDBOX_ID_LENGTH] = '\0';
    return name;
}

static int set_state(json_t *build, const char *state)
{
    return set_text(build, "state", state) |
           set_member(build, "updated_at", time_to_json(clock_wall_ms()));
}

static bool is_unattended(struct manager *manager, const json_t *build)
{
    const json_t *own = get_member(build, "own");
    struct cloche_error error;
    return fleet_is_here(manager, own) ? !lock_is_taken(manager, lock_name(build).text)
                                       : node_find(manager, get_text(own, "node"),
                                                   &(struct node_address){ 0 }, &error) < 0 &&
                                             error_is(&error, NODE_LOST);
}

static const char *why_abandoned(struct manager *manager, const json_t *build)
{
    int64_t created_ms = 0;
    if (build_is(build, "building") && is_unattended(manager, build))
        return "the build was cut short, because the process that ran it has ended; build it again";
    if (build_is(build, "waiting") && time_parse(get_text(build, "created_at"), &created_ms) == 0 &&
        clock_wall_ms() - created_ms > RESERVATION_MS)
        return "the build was never started";
    return NULL;
}

void builds_reconcile(struct manager *manager, json_t *template)
{
    size_t i = 0;
    json_t *each = NULL;
    json_array_foreach(get_member(template, "builds"), i, each) {
        const char *why = why_abandoned(manager, each);
        if (why && set_text(each, "message", why) == 0)
            set_text(each, "state", "failed");
    }
}

/* Each has a thread, or is about to. */
static int check_room(const struct call *call, struct cloche_error *err)
{
    auto_json json_t *all = NULL;
    int r = templates_read(call->manager, &all, err);
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *template = json_array_get(all, i);
        const json_t *builds = get_member(template, "builds");
        for (size_t at = 0; at < json_array_size(builds); at++)
            count += realm_equal(get_text(template, "owner"), call->realm) &&
                     build_is(json_array_get(builds, at), "building");
    }
    return r == 0 && count >= MAX_UNFINISHED
               ? error_typed(err, -EAGAIN, "quota_exceeded",
                             "%d builds are running, which is the most; wait for one",
                             MAX_UNFINISHED)
               : r;
}

/* Reservations count too, so that they cannot pile up. */
static void forget_oldest(json_t *template)
{
    json_t *builds = get_member(template, "builds");
    for (size_t i = 0, kept = 0; i < json_array_size(builds);) {
        const json_t *each = json_array_get(builds, i);
        if (build_is(each, "building") || build_is_tagged(template, each) ||
            ++kept <= (build_is(each, "waiting") ? MAX_HISTORY + MAX_UNFINISHED : MAX_HISTORY))
            i++;
        else
            json_array_remove(builds, i);
    }
}

/* Borrowed; NULL is a failure. Its id is a UUID, as other products' clients expect. */
static json_t *add_build(json_t *template, const json_t *args, struct cloche_error *err)
{
    char hex[31];
    int r = random_hex(hex, sizeof(hex));
    if (r < 0) {
        error_set(err, r, "name the build");
        return NULL;
    }
    json_t *tags = get_member(args, "tags");
    json_t *build = json_pack(
        "{s:o,s:O,s:o,s:O*,s:O*,s:o,s:{s:{}}}", "id",
        json_sprintf("%.8s-%.4s-4%.3s-8%.3s-%s", hex, hex + 8, hex + 12, hex + 15, hex + 18),
        "template", get_member(template, "name"), "tags",
        json_array_size(tags) ? json_incref(tags) : json_pack("[s]", DEFAULT_TAG), "cpus",
        get_member(args, "cpus"), "memory_bytes", get_member(args, "memory_bytes"), "created_at",
        time_to_json(clock_wall_ms()), "own", "keeps");
    if (json_array_insert_new(get_member(template, "builds"), 0, build) < 0 ||
        set_state(build, "waiting") < 0 ||
        set_integer(template, "build_count", get_integer(template, "build_count", 0) + 1) < 0) {
        error_oom(err);
        return NULL;
    }
    forget_oldest(template);
    return build;
}

/* Borrowed; NULL is a failure. */
static json_t *hold_build(const struct call *call, const char *name, const char *id,
                          struct held_template *held, struct cloche_error *err)
{
    if (template_hold(call, name, false, held, err) < 0)
        return NULL;
    json_t *build = build_in(held->json, id);
    if (!build)
        error_typed(err, -ENOENT, "template_not_found", "the template '%s' has no build '%s'", name,
                    id);
    return build;
}

/* The one that args names, or else a new one. */
static json_t *hold_waiting(const struct call *call, const json_t *args, struct held_template *held,
                            struct cloche_error *err)
{
    const char *name = get_text(args, "template");
    if (!get_text(args, "build"))
        return template_hold(call, name, true, held, err) < 0 ? NULL
                                                              : add_build(held->json, args, err);
    json_t *build = hold_build(call, name, get_text(args, "build"), held, err);
    if (!build || build_is(build, "waiting"))
        return build;
    error_invalid(err, "build", "build: it has been started already; ask for a new one");
    return NULL;
}

MANAGER_TASK(task_template_reserve)
{
    auto_template struct held_template held = NO_TEMPLATE;
    const json_t *build = hold_waiting(call, args, &held, err);
    if (!build || template_save(&held, err) < 0)
        return negative(err->code);
    *out = build_describe(build);
    return *out ? 0 : error_oom(err);
}

MANAGER_TASK(task_template_status)
{
    auto_template struct held_template held = NO_TEMPLATE;
    const char *id = get_text(args, "build");
    const json_t *build = hold_build(call, get_text(args, "template"), id, &held, err);
    if (!build)
        return negative(err->code);
    auto_json json_t *shown = build_describe(build);
    template_release(&held);
    /* Read second, so that the log of one that has ended is whole. */
    json_t *logs = NULL;
    if (build_log_read(call->manager, id, get_integer(args, "offset", 0),
                       get_integer(args, "limit", DEFAULT_LOG_PAGE), &logs, err) < 0)
        return negative(err->code);
    if (set_member(shown, "logs", logs) < 0)
        return error_oom(err);
    *out = take_ptr(&shown);
    return 0;
}

int build_begin(const struct call *call, const json_t *args, struct running_build *out,
                struct cloche_error *err)
{
    static const char *const chosen[] = { "cpus", "memory_bytes", NULL };
    auto_template struct held_template held = NO_TEMPLATE;
    json_t *build = hold_waiting(call, args, &held, err);
    if (!build || check_room(call, err) < 0)
        return negative(err->code);
    auto_close int lock_fd = lock_take(call->manager, lock_name(build).text);
    auto_close int log_fd =
        lock_fd < 0 ? lock_fd : build_log_open(held.lock_fd, get_text(build, "id"));
    if (log_fd < 0)
        return error_set(err, log_fd, "begin the build");
    if (copy_members(build, args, chosen) < 0 || set_state(build, "building") < 0 ||
        (call->manager->fleet &&
         set_text(get_member(build, "own"), "node", manager_node(call->manager)) < 0) ||
        (json_array_size(get_member(args, "tags")) &&
         json_object_set(build, "tags", get_member(args, "tags")) < 0))
        return error_oom(err);
    int r = template_save(&held, err);
    if (r == 0)
        *out =
            (struct running_build){ call, json_incref(build), take_fd(&lock_fd), take_fd(&log_fd) };
    return r;
}

static json_t *hold_running(const struct running_build *build, struct held_template *held,
                            struct cloche_error *err)
{
    return hold_build(build->call, get_text(build->json, "template"), get_text(build->json, "id"),
                      held, err);
}

int build_keep(const struct running_build *build, const char *name, struct cloche_error *err)
{
    auto_template struct held_template held = NO_TEMPLATE;
    const json_t *stored = hold_running(build, &held, err);
    if (!stored || !name)
        return stored ? 0 : negative(err->code);
    return set_member(get_member(get_member(stored, "own"), "keeps"), name, json_true()) < 0
               ? error_oom(err)
               : template_save(&held, err);
}

int build_end(struct running_build *build, json_t *outcome, json_t **out, struct cloche_error *err)
{
    auto_template struct held_template held = NO_TEMPLATE;
    json_t *stored = hold_running(build, &held, err);
    if (!stored)
        return negative(err->code);
    int r = json_object_update_recursive(stored, outcome);
    if (r == 0 && !get_member(stored, "message") &&
        template_set_tags(held.json, stored, get_member(stored, "tags"), err) < 0)
        r = set_text(stored, "message", err->message);
    if (r < 0 || set_state(stored, get_member(stored, "message") ? "failed" : "ready") < 0 ||
        json_object_set(stored, "finished_at", get_member(stored, "updated_at")) < 0)
        return error_oom(err);
    r = template_save(&held, err);
    return r == 0 && !(*out = build_describe(stored)) ? error_oom(err) : r;
}

void build_close(struct running_build *build)
{
    close_fd(&build->log_fd);
    close_fd(&build->lock_fd);
    json_decref(take_ptr(&build->json));
}
