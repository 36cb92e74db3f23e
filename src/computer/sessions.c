/* Sessions: each has a user and a folder of its own, and outlasts the runtime. */
#include "computer/internal.h"
#include "rpc/pilot.h"

/* Not used again until they have all been, since files in /tmp may have the id still. */
enum { FIRST_USER = PILOT_FIRST_SESSION_ID, USER_COUNT = 50000 };
/* In a note: it has been looked at in this runtime, but not yet used. */
#define ONLY_SEEN "only_seen"

void session_clear(struct session *self)
{
    json_decref(take_ptr(&self->note));
    computer_clear(&self->computer);
}

static struct phrase kind_of(const struct session *self)
{
    return computer_label(&self->computer, SESSION_PREFIX);
}

static void name_places(struct session *self)
{
    int uid = (int)get_integer(self->note, "uid", 0);
    snprintf(self->user.text, sizeof(self->user.text), "%d:%d", uid, uid);
    snprintf(self->folder.text, sizeof(self->folder.text), SESSIONS_ROOT "/%d", uid);
}

static int load(struct session *self, struct cloche_error *err)
{
    const struct principal *principal = self->computer.call.principal;
    json_t *note = NULL;
    int r =
        principal && *principal->pass.session && !text_equal(principal->pass.session, self->name)
            ? -ENOENT
            : note_read(self->computer.call.manager, kind_of(self).text, self->name, &note, err);
    if (r < 0)
        return r == -ENOENT ? error_typed(err, r, "session_not_found",
                                          "the computer has no session '%s'; create it", self->name)
                            : r;
    json_decref(self->note);
    self->note = note;
    name_places(self);
    return 0;
}

int session_find(struct session *self, const struct call *call, const json_t *args,
                 struct cloche_error *err)
{
    self->name = get_text(args, "session");
    return computer_find(&self->computer, call, args, err) < 0 ? negative(err->code)
                                                               : load(self, err);
}

int session_lock(struct session *self, struct cloche_error *err)
{
    auto_close int lock_fd = computer_lock(&self->computer, err);
    return lock_fd < 0 || load(self, err) < 0 ? negative(err->code) : take_fd(&lock_fd);
}

int session_store(const struct session *self, bool durable, struct cloche_error *err)
{
    return note_write(self->computer.call.manager,
                      (struct note){ kind_of(self).text, self->name, self->note, 0, durable }, err);
}

static int64_t revision_of(const struct session *self)
{
    return get_integer(runtime_of(&self->computer), "revision", 0);
}

static bool is_in_runtime(const struct session *self)
{
    return get_integer(self->note, "revision", 0) == revision_of(self);
}

static int advance_epoch(struct session *self)
{
    return set_integer(self->note, "epoch", get_integer(self->note, "epoch", 0) + 1);
}

struct phrase shell_folder(const struct session *self, const char *rest)
{
    struct phrase path;
    snprintf(path.text, sizeof(path.text), SHELLS_ROOT "/%d%s",
             (int)get_integer(self->note, "uid", 0), rest);
    return path;
}

static int make_folder(struct session *self, struct phrase path, const char *role,
                       struct cloche_error *err)
{
    return inside_file(&self->computer, "file.mkdir",
                       json_pack("{s:s,s:s,s:i,s:b}", "path", path.text, role, self->user.text,
                                 "mode", 0700, "parents", true),
                       NULL, err);
}

/* Root makes nothing inside them, where the session could lead it astray by a symlink. */
static int make_folders(struct session *self, struct cloche_error *err)
{
    return make_folder(self, self->folder, "owner", err) < 0 ||
                   make_folder(self, shell_folder(self, ""), "owner", err) < 0 ||
                   make_folder(self, shell_folder(self, "/contexts"), "user", err) < 0 ||
                   make_folder(self, shell_folder(self, "/tmp"), "user", err) < 0
               ? negative(err->code)
               : 0;
}

/* With the lock. */
static int arrive(struct session *self, struct cloche_error *err)
{
    json_object_del(self->note, ONLY_SEEN);
    if (is_in_runtime(self))
        return 0;
    if (make_folders(self, err) < 0)
        return negative(err->code);
    return (advance_epoch(self) | set_integer(self->note, "revision", revision_of(self)) |
            set_integer(self->note, "browser_epoch", 0)) < 0
               ? error_oom(err)
               : 0;
}

int session_enter(struct session *self, const struct call *call, const json_t *args,
                  enum session_need need, struct cloche_error *err)
{
    self->name = get_text(args, "session");
    auto_close int lock_fd =
        computer_find_running(&self->computer, call, args, err) < 0 ? -1 : session_lock(self, err);
    if (lock_fd < 0)
        return negative(err->code);
    if (need == NEEDS_BROWSER && get_flag(self->note, "blind"))
        return error_typed(err, -EBUSY, "session_blind",
                           "the session '%s' is blind, and so has no browser", self->name);
    if (arrive(self, err) < 0)
        return negative(err->code);
    return set_member(self->note, "last_active_at", time_to_json(clock_wall_ms())) < 0
               ? error_oom(err)
               : session_store(self, false, err);
}

static void note_browser(struct session *self)
{
    struct cloche_error ignored;
    int64_t now = self->computer.browser_epoch;
    if (now <= get_integer(self->note, "browser_epoch", 0))
        return;
    auto_close int lock_fd = session_lock(self, &ignored);
    int64_t seen = get_integer(self->note, "browser_epoch", 0);
    if (lock_fd >= 0 && is_in_runtime(self) && now > seen && (!seen || advance_epoch(self) == 0) &&
        set_integer(self->note, "browser_epoch", now) == 0)
        BEST_EFFORT(session_store(self, false, &ignored));
}

int session_ask(struct session *self, const char *verb, json_t *request, json_t **out,
                struct cloche_error *err)
{
    auto_json json_t *taken = request;
    if (set_text(taken, "op", verb) < 0 || set_text(taken, "session", self->name) < 0)
        return error_oom(err);
    int r = pilot_ask(&self->computer, take_ptr(&taken), out, err);
    note_browser(self);
    return r;
}

static json_t *describe(const struct computer *computer, const json_t *note)
{
    static const char *const shown[] = { "name",           "label", "blind", "created_at",
                                         "last_active_at", "epoch", NULL };
    auto_json json_t *described =
        json_pack("{s:s,s:n,s:b,s:o}", "computer", computer->id, "label", "approves_passkeys",
                  get_flag(note, "approves_passkeys"), "control", control_describe(note));
    return copy_members(described, note, shown) < 0 ? NULL : take_ptr(&described);
}

static int answer(const struct session *self, json_t **out, struct cloche_error *err)
{
    return (*out = describe(&self->computer, self->note)) ? 0 : error_oom(err);
}

static int choose_user(struct session *self, const json_t *others, int *out,
                       struct cloche_error *err)
{
    struct manager *manager = self->computer.call.manager;
    struct phrase kind = computer_label(&self->computer, LAST_USER_PREFIX);
    auto_json json_t *last = NULL;
    int r = note_read(manager, kind.text, "last", &last, err);
    if (r < 0 && r != -ENOENT)
        return r;
    int uid = (int)get_integer(last, "uid", FIRST_USER - 1);
    for (size_t i = 0; i <= json_array_size(others);) {
        uid = i > 0 ? uid : FIRST_USER + (uid + 1 - FIRST_USER) % USER_COUNT;
        i = get_integer(json_array_get(others, i), "uid", 0) == uid ? 0 : i + 1;
    }
    auto_json json_t *next = json_pack("{s:s,s:i}", "key", "last", "uid", *out = uid);
    return next ? note_write(manager, (struct note){ kind.text, "last", next }, err)
                : error_oom(err);
}

static int begin_note(struct session *self, struct cloche_error *err)
{
    auto_json json_t *others = NULL;
    auto_json json_t *policy = NULL;
    int uid = 0;
    if (notes_read(self->computer.call.manager, kind_of(self).text, &others, err) < 0 ||
        policy_of(&self->computer.call, &policy, err) < 0)
        return negative(err->code);
    if ((int64_t)json_array_size(others) >= get_integer(policy, "max_sessions", 0))
        return error_typed(err, -EAGAIN, "quota_exceeded",
                           "the policy allows a computer %zu sessions; delete one",
                           json_array_size(others));
    if (choose_user(self, others, &uid, err) < 0)
        return negative(err->code);
    self->note = json_pack("{s:s,s:i,s:o,s:{s:i}}", "name", self->name, "uid", uid, "created_at",
                           time_to_json(clock_wall_ms()), "control", "version", 1);
    name_places(self);
    return self->note ? 0 : error_oom(err);
}

/* One that is left from an earlier runtime is made afresh with its folder, so that a script can
 * begin the same way after each start. */
static int enrol(struct session *self, const json_t *args, struct cloche_error *err)
{
    auto_close int lock_fd = computer_lock(&self->computer, err);
    int r = lock_fd < 0 ? lock_fd : load(self, err);
    if (r == 0 && is_in_runtime(self) && !get_flag(self->note, ONLY_SEEN))
        return error_say(err, -EEXIST, "the computer has a session '%s' already", self->name);
    if (r == -ENOENT)
        r = begin_note(self, err);
    if (r == 0)
        r = passes_revoke(self->computer.call.manager, self->computer.id, self->name, err);
    if (r < 0 || arrive(self, err) < 0)
        return negative(err->code);
    json_t *facts =
        json_pack("{s:O?,s:b,s:b,s:o}", "label", get_member(args, "label"), "approves_passkeys",
                  get_flag(args, "approves_passkeys"), "blind", get_flag(args, "blind"),
                  "last_active_at", time_to_json(clock_wall_ms()));
    return json_object_update_new(self->note, facts) < 0 ? error_oom(err)
                                                         : session_store(self, true, err);
}

static int end_processes(struct session *self, struct cloche_error *err)
{
    return inside_file(&self->computer, "file.expel",
                       json_pack("{s:s,s:s}", "path", "/", "owner", self->user.text), NULL, err);
}

static int remove_shell(struct session *self, struct cloche_error *err)
{
    return inside_file(&self->computer, "file.remove",
                       json_pack("{s:s,s:b,s:b}", "path", shell_folder(self, "").text, "recursive",
                                 true, "force", true),
                       NULL, err);
}

static int remove_folder(struct session *self, struct cloche_error *err)
{
    struct call *call = &self->computer.call;
    auto_stream struct stream *stream = NULL;
    auto_json json_t *done = NULL;
    auto_json json_t *args =
        json_pack("{s:s,s:s,s:s,s:b,s:b}", "path", self->folder.text + strlen(SESSIONS_ROOT), "cwd",
                  "/", "user", "root", "recursive", true, "force", true);
    int r = volume_open_files(call, computer_label(&self->computer, OWN_VOLUME_PREFIX).text,
                              "file.remove", false, args, &stream, err);
    return r == -ENOENT ? 0 : r < 0 ? r : stream_finish(stream, call->cancel_fd, &done, err);
}

static int dismiss(struct session *self, struct cloche_error *err)
{
    struct computer *computer = &self->computer;
    if (!computer_is(computer, "running stopped"))
        return computer_refuse(computer, err);
    if (passes_revoke(computer->call.manager, computer->id, self->name, err) < 0)
        return negative(err->code);
    if (computer_is(computer, "running") && is_in_runtime(self) &&
        ((!get_flag(self->note, "blind") &&
          session_ask(self, "session.close", json_object(), NULL, err) < 0) ||
         end_processes(self, err) < 0 || remove_shell(self, err) < 0 ||
         attachments_remove(self, err) < 0))
        return negative(err->code);
    auto_close int lock_fd = remove_folder(self, err) < 0 ? -1 : computer_lock(computer, err);
    return lock_fd < 0 || threads_forget(computer, self->name, err) < 0
               ? negative(err->code)
               : note_write(computer->call.manager,
                            (struct note){ kind_of(self).text, self->name, .durable = true }, err);
}

MANAGER_TASK(task_session_create)
{
    SESSION(self);
    self.name = get_text(args, "name");
    auto_json json_t *token = NULL;
    struct pass pass = { .kind = PASS_SESSION };
    if (computer_find_running(&self.computer, call, args, err) < 0 || enrol(&self, args, err) < 0)
        return negative(err->code);
    memcpy(pass.computer, self.computer.id, sizeof(pass.computer));
    snprintf(pass.session, sizeof(pass.session), "%s", self.name);
    struct cloche_error ignored;
    if ((!get_flag(args, "blind") &&
         session_ask(&self, "session.open", json_object(), NULL, err) < 0) ||
        pass_mint(&self.computer.call, &pass, 0, &token, err) < 0) {
        /* So that it can be created again. */
        auto_close int lock_fd = session_lock(&self, &ignored);
        if (lock_fd >= 0 && set_integer(self.note, "revision", 0) == 0)
            BEST_EFFORT(session_store(&self, false, &ignored));
        return negative(err->code);
    }
    int r = answer(&self, out, err);
    return r == 0 && json_object_set(*out, "token", get_member(token, "token")) < 0 ? error_oom(err)
                                                                                    : r;
}

static int oldest_first(const void *a, const void *b)
{
    return strcmp(get_text(*(json_t *const *)a, "created_at"),
                  get_text(*(json_t *const *)b, "created_at"));
}

MANAGER_TASK(task_session_list)
{
    COMPUTER(computer);
    auto_json json_t *notes = NULL;
    auto_json json_t *items = json_array();
    if (computer_find(&computer, call, args, err) < 0 ||
        notes_read(call->manager, computer_label(&computer, SESSION_PREFIX).text, &notes, err) < 0)
        return negative(err->code);
    for (size_t i = 0; i < json_array_size(notes); i++)
        if (add_item(items, describe(&computer, json_array_get(notes, i))) < 0)
            return error_oom(err);
    return json_sort(items, oldest_first) < 0 || !(*out = json_pack("{s:O}", "items", items))
               ? error_oom(err)
               : 0;
}

MANAGER_TASK(task_session_get)
{
    SESSION(self);
    struct cloche_error ignored;
    if (session_find(&self, call, args, err) < 0)
        return negative(err->code);
    if (!computer_is(&self.computer, "running") || !self.computer.sandbox.fields)
        return answer(&self, out, err);
    /* Its epoch should tell of a restart that it has not yet met with. */
    auto_close int lock_fd = is_in_runtime(&self) ? -1 : session_lock(&self, &ignored);
    if (lock_fd >= 0 && !is_in_runtime(&self) && arrive(&self, &ignored) == 0 &&
        set_member(self.note, ONLY_SEEN, json_true()) == 0)
        BEST_EFFORT(session_store(&self, false, &ignored));
    close_fd(&lock_fd);
    if (!get_flag(self.note, "blind"))
        BEST_EFFORT(session_ask(&self, "status", json_object(), NULL, &ignored));
    return answer(&self, out, err);
}

MANAGER_TASK(task_session_update)
{
    SESSION(self);
    auto_close int lock_fd =
        session_find(&self, call, args, err) < 0 ? -1 : session_lock(&self, err);
    if (lock_fd < 0)
        return negative(err->code);
    if (copy_members(self.note, args, (const char *const[]){ "label", NULL }) < 0)
        return error_oom(err);
    return session_store(&self, true, err) < 0 ? negative(err->code) : answer(&self, out, err);
}

MANAGER_TASK(task_session_remove)
{
    SESSION(self);
    return session_find(&self, call, args, err) < 0 || dismiss(&self, err) < 0
               ? negative(err->code)
               : answer(&self, out, err);
}

MANAGER_TASK(task_session_terminal)
{
    SESSION(self);
    if (session_enter(&self, call, args, NEEDS_SHELL, err) < 0 || end_processes(&self, err) < 0 ||
        remove_shell(&self, err) < 0 || make_folders(&self, err) < 0)
        return negative(err->code);
    auto_close int lock_fd = session_lock(&self, err);
    if (lock_fd >= 0 && advance_epoch(&self) < 0)
        return error_oom(err);
    return lock_fd < 0 || session_store(&self, false, err) < 0 ? negative(err->code)
                                                               : answer(&self, out, err);
}
