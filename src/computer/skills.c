/* A computer's skills. Each is a note with its versions, and each version's text is another. */
#include "computer/thread.h"

#define SKILL_PREFIX "skill:"
#define TEXT_PREFIX "skill-text:"
enum { MAX_SKILLS = 100, MAX_VERSIONS = 50 };

struct skill {
    const struct computer *computer;
    const char *name;
    json_t *note; /* {name, enabled, active_version, last_version, versions} */
    int lock_fd;
};

static void skill_clear(struct skill *self)
{
    json_decref(self->note);
    close_fd(&self->lock_fd);
}

#define SKILL(variable, ...) \
    AUTO(skill_clear) struct skill variable = { __VA_ARGS__, .lock_fd = -1 }

static json_t *versions_of(const json_t *note)
{
    return get_member(note, "versions");
}

static int read_all_skills(const struct computer *computer, json_t **out, struct cloche_error *err)
{
    return notes_read(computer->call.manager, computer_label(computer, SKILL_PREFIX).text, out,
                      err);
}

static int load(struct skill *self, struct cloche_error *err)
{
    int r =
        note_read(self->computer->call.manager, computer_label(self->computer, SKILL_PREFIX).text,
                  self->name, &self->note, err);
    return r == -ENOENT ? error_typed(err, r, "skill_not_found", "the computer has no skill '%s'",
                                      self->name)
                        : r;
}

/* One without versions is no more. */
static int store(const struct skill *self, struct cloche_error *err)
{
    const json_t *note = json_array_size(versions_of(self->note)) ? self->note : NULL;
    return note_write(self->computer->call.manager,
                      (struct note){ computer_label(self->computer, SKILL_PREFIX).text, self->name,
                                     note, .durable = true },
                      err);
}

/* Returns its place among the versions. */
static int find_version(const struct skill *self, const char *version, struct cloche_error *err)
{
    for (size_t i = 0; i < json_array_size(versions_of(self->note)); i++)
        if (text_equal(get_text(json_array_get(versions_of(self->note), i), "version"), version))
            return (int)i;
    return error_typed(err, -ENOENT, "skill_not_found", "skill '%s' has no version '%s'",
                       self->name, version);
}

struct text_key {
    char text[128];
};

static struct text_key key_of(const struct skill *self, const char *version)
{
    struct text_key key;
    snprintf(key.text, sizeof(key.text), "%s/%s", self->name, version);
    return key;
}

/* NULL deletes it. */
static int put_content(const struct skill *self, const char *version, const char *content,
                       struct cloche_error *err)
{
    struct text_key key = key_of(self, version);
    auto_json json_t *note = json_pack("{s:s,s:s}", "key", key.text, "content", content);
    return content && !note
               ? error_oom(err)
               : note_write(self->computer->call.manager,
                            (struct note){ computer_label(self->computer, TEXT_PREFIX).text,
                                           key.text, note },
                            err);
}

static json_t *describe_version(const json_t *note, const json_t *version)
{
    auto_json json_t *described = json_copy((json_t *)version);
    bool active = text_equal(get_text(note, "active_version"), get_text(version, "version"));
    const char *state = active                                ? "active"
                        : get_member(version, "activated_at") ? "inactive"
                                                              : "draft";
    return set_text(described, "skill", get_text(note, "name")) < 0 ||
                   set_text(described, "state", state) < 0
               ? NULL
               : take_ptr(&described);
}

static int read_version(const struct skill *self, const char *version, json_t **out,
                        struct cloche_error *err)
{
    auto_json json_t *text = NULL;
    int at = find_version(self, version, err);
    int r = at < 0 ? at
                   : note_read(self->computer->call.manager,
                               computer_label(self->computer, TEXT_PREFIX).text,
                               key_of(self, version).text, &text, err);
    if (r < 0)
        return at >= 0 && r == -ENOENT
                   ? error_typed(err, r, "skill_not_found", "that version has just been deleted")
                   : r;
    auto_json json_t *described =
        describe_version(self->note, json_array_get(versions_of(self->note), (size_t)at));
    if (json_object_set(described, "content", get_member(text, "content")) < 0)
        return error_oom(err);
    *out = take_ptr(&described);
    return 0;
}

/* The active one, or else the newest. */
static const json_t *current_of(const json_t *note)
{
    const json_t *versions = versions_of(note);
    size_t at = 0;
    while (at + 1 < json_array_size(versions) &&
           !text_equal(get_text(json_array_get(versions, at), "version"),
                       get_text(note, "active_version")))
        at++;
    return json_array_get(versions, at);
}

static json_t *describe(const json_t *note)
{
    const json_t *versions = versions_of(note);
    return json_pack(
        "{s:O,s:O,s:O,s:O?,s:O}", "name", get_member(note, "name"), "description",
        get_member(current_of(note), "description"), "enabled", get_member(note, "enabled"),
        "active_version", get_member(note, "active_version"), "latest_version",
        get_member(json_array_get(versions, json_array_size(versions) - 1), "version"));
}

int skill_read(const struct computer *computer, const char *name, const char *version, json_t **out,
               struct cloche_error *err)
{
    SKILL(self, computer, name);
    int r = load(&self, err);
    return r < 0
               ? r
               : read_version(&self, version ? version : get_text(current_of(self.note), "version"),
                              out, err);
}

static int begin(struct skill *self, struct cloche_error *err)
{
    auto_json json_t *all = NULL;
    if (read_all_skills(self->computer, &all, err) < 0)
        return negative(err->code);
    if (json_array_size(all) >= MAX_SKILLS)
        return error_typed(err, -EAGAIN, "quota_exceeded", "a computer has %d skills at most",
                           MAX_SKILLS);
    self->note = json_pack("{s:s,s:b,s:[]}", "name", self->name, "enabled", true, "versions");
    return self->note ? 0 : error_oom(err);
}

int skill_add_draft(const struct computer *computer, const json_t *skill, const json_t *turn,
                    json_t **out, struct cloche_error *err)
{
    SKILL(self, computer, get_text(skill, "name"));
    int r = load(&self, err);
    if ((r == -ENOENT ? begin(&self, err) : r) < 0)
        return negative(err->code);
    if (json_array_size(versions_of(self.note)) >= MAX_VERSIONS)
        return error_typed(err, -EAGAIN, "quota_exceeded",
                           "a skill has %d versions at most; delete one", MAX_VERSIONS);
    int64_t number = get_integer(self.note, "last_version", 0) + 1;
    struct phrase version = integer_format(number);
    if (set_integer(self.note, "last_version", number) < 0 ||
        add_item(versions_of(self.note),
                 json_pack("{s:s,s:O,s:O,s:O,s:O,s:o,s:n}", "version", version.text, "description",
                           get_member(skill, "description"), "source", get_member(turn, "kind"),
                           "session", get_member(turn, "session"), "turn", get_member(turn, "id"),
                           "created_at", time_to_json(clock_wall_ms()), "activated_at")) < 0)
        return error_oom(err);
    if (put_content(&self, version.text, get_text(skill, "content"), err) < 0 ||
        store(&self, err) < 0)
        return negative(err->code);
    *out = json_pack("{s:s,s:s}", "skill", self.name, "version", version.text);
    return *out ? 0 : error_oom(err);
}

int skills_forget(const struct computer *self, struct cloche_error *err)
{
    int r = computer_forget(self, SKILL_PREFIX, "name", err);
    return r < 0 ? r : computer_forget(self, TEXT_PREFIX, "key", err);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(get_text(*(json_t *const *)a, "name"), get_text(*(json_t *const *)b, "name"));
}

/* add() appends whatever each skill has for the list. */
static int list(const struct computer *computer,
                int (*add)(const struct skill *skill, json_t *items, struct cloche_error *err),
                json_t **out, struct cloche_error *err)
{
    auto_json json_t *all = NULL;
    auto_json json_t *items = json_array();
    int r = read_all_skills(computer, &all, err);
    if (r == 0 && json_sort(all, by_name) < 0)
        return error_oom(err);
    for (size_t i = 0; r == 0 && i < json_array_size(all); i++) {
        json_t *note = json_array_get(all, i);
        r = add(&(struct skill){ computer, get_text(note, "name"), note }, items, err);
    }
    return r == 0 && !(*out = json_pack("{s:O}", "items", items)) ? error_oom(err) : r;
}

static int add_skill(const struct skill *self, json_t *items, struct cloche_error *err)
{
    return add_item(items, describe(self->note)) < 0 ? error_oom(err) : 0;
}

static int add_versions(const struct skill *self, bool only_drafts, json_t *items,
                        struct cloche_error *err)
{
    size_t i = 0;
    const json_t *version = NULL;
    json_array_foreach(versions_of(self->note), i, version)
        if (!(only_drafts && get_member(version, "activated_at")) &&
            add_item(items, describe_version(self->note, version)) < 0)
            return error_oom(err);
    return 0;
}

static int add_drafts(const struct skill *self, json_t *items, struct cloche_error *err)
{
    return add_versions(self, true, items, err);
}

static int add_offered(const struct skill *self, json_t *items, struct cloche_error *err)
{
    const char *active = get_text(self->note, "active_version");
    json_t *version = NULL;
    if (!active || !get_flag(self->note, "enabled"))
        return 0;
    int r = read_version(self, active, &version, err);
    return r == 0 && add_item(items, version) < 0 ? error_oom(err) : r == -ENOENT ? 0 : r;
}

MANAGER_TASK(task_skill_list)
{
    COMPUTER(computer);
    int r = computer_find(&computer, call, args, err);
    return r < 0 ? r : list(&computer, add_skill, out, err);
}

MANAGER_TASK(task_skill_drafts)
{
    COMPUTER(computer);
    int r = computer_find(&computer, call, args, err);
    return r < 0 ? r : list(&computer, add_drafts, out, err);
}

MANAGER_TASK(task_agent_skills)
{
    SESSION(session);
    int r = session_find(&session, call, args, err);
    return r < 0 ? r : list(&session.computer, add_offered, out, err);
}

static int with_skill(const struct call *call, const json_t *args,
                      int (*step)(struct skill *self, const char *version, json_t **out,
                                  struct cloche_error *err),
                      json_t **out, struct cloche_error *err)
{
    COMPUTER(computer);
    SKILL(self, &computer, get_text(args, "skill"));
    return computer_find(&computer, call, args, err) < 0 ||
                   (self.lock_fd = computer_lock(&computer, err)) < 0 || load(&self, err) < 0
               ? negative(err->code)
               : step(&self, get_text(args, "version"), out, err);
}

/* Defines a task that works on one skill, with the lock. */
#define SKILL_TASK(task)                                                                    \
    static int task##_step(struct skill *self, const char *version, json_t **out,           \
                           struct cloche_error *err);                                       \
    MANAGER_TASK(task)                                                                      \
    {                                                                                       \
        return with_skill(call, args, task##_step, out, err);                               \
    }                                                                                       \
    static int task##_step(struct skill *self, __attribute__((unused)) const char *version, \
                           json_t **out, struct cloche_error *err)

static int answer(const struct skill *self, json_t **out, struct cloche_error *err)
{
    return (*out = describe(self->note)) ? 0 : error_oom(err);
}

/* Takes over value. */
static int change(struct skill *self, const char *key, json_t *value, json_t **out,
                  struct cloche_error *err)
{
    int r = set_member(self->note, key, value) < 0 ? error_oom(err) : store(self, err);
    return r < 0 ? r : answer(self, out, err);
}

SKILL_TASK(task_skill_get)
{
    return answer(self, out, err);
}

SKILL_TASK(task_skill_versions)
{
    auto_json json_t *items = json_array();
    int r = add_versions(self, false, items, err);
    return r == 0 && !(*out = json_pack("{s:O}", "items", items)) ? error_oom(err) : r;
}

SKILL_TASK(task_skill_version)
{
    return read_version(self, version, out, err);
}

SKILL_TASK(task_skill_enable)
{
    return change(self, "enabled", json_true(), out, err);
}

SKILL_TASK(task_skill_disable)
{
    return change(self, "enabled", json_false(), out, err);
}

SKILL_TASK(task_skill_deactivate)
{
    return change(self, "active_version", json_null(), out, err);
}

SKILL_TASK(task_skill_activate)
{
    int at = find_version(self, version, err);
    if (at < 0)
        return at;
    return set_member(json_array_get(versions_of(self->note), (size_t)at), "activated_at",
                      time_to_json(clock_wall_ms())) < 0
               ? error_oom(err)
               : change(self, "active_version", json_string(version), out, err);
}

SKILL_TASK(task_skill_remove_version)
{
    int at = find_version(self, version, err);
    if (at < 0)
        return at;
    if (text_equal(get_text(self->note, "active_version"), version))
        return error_say(err, -EBUSY, "that version is the active one; deactivate it first");
    auto_json json_t *removed =
        describe_version(self->note, json_array_get(versions_of(self->note), (size_t)at));
    if (!removed)
        return error_oom(err);
    json_array_remove(versions_of(self->note), (size_t)at);
    if (store(self, err) < 0 || put_content(self, version, NULL, err) < 0)
        return negative(err->code);
    *out = take_ptr(&removed);
    return 0;
}
