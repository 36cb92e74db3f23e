/* The model's tools. Most are an operation with fewer arguments. The model is trusted with nothing:
 * what it gets wrong goes back to it as the tool's result. */
#include "agent/internal.h"
#include "model/skill.h"

enum { COMMAND_TIMEOUT_MS = 120000, MAX_READ_BYTES = 256 << 10 };

struct tool {
    const char *name;
    const char *about;
    enum { FOR_ALL, FOR_BROWSER, FOR_SECRETS, FOR_APPROVER, FOR_SKILLS, FOR_DRAFTING } use;
    /* It may change args. */
    int (*perform)(struct run *run, const struct tool *tool, json_t *args, json_t *result,
                   struct cloche_error *err);
    const char *operation;
    const char *takes;          /* which of the operation's fields */
    const struct field *fields; /* or its own */
    const char *gives;          /* which members of the operation's result */
};

#define TOOL(name)                                                                    \
    static int name(struct run *run, __attribute__((unused)) const struct tool *tool, \
                    json_t *args, json_t *result, struct cloche_error *err)

TOOL(relay)
{
    auto_json json_t *done = NULL;
    if (step_call(run, tool->operation, json_incref(args), &done, err) < 0)
        return negative(err->code);
    json_t *data = json_object();
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(done, key, value)
        if (text_has_word(tool->gives, " ", key))
            json_object_set(data, key, value);
    return step_report(run, result, "text", data, err);
}

TOOL(observe)
{
    return set_text(result, "text", "Observed.") < 0
               ? error_oom(err)
               : step_observe(run, json_incref(args), result, err);
}

/* A look that fails must not have the model do the deed again. */
static int conclude(struct run *run, const char *text, json_t *result, struct cloche_error *err)
{
    bool seen = step_observe(run, json_object(), result, err) == 0;
    return set_member(
               result, "text",
               json_pack("s+", text, seen ? "" : " The page could not be read; observe it.")) < 0
               ? error_oom(err)
               : 0;
}

TOOL(browse)
{
    auto_json json_t *done = NULL;
    int r = step_call(run, tool->operation, json_incref(args), &done, err);
    return r < 0 ? r : conclude(run, "Done.", result, err);
}

TOOL(navigate)
{
    return set_text(args, "tab", "active") < 0 ? error_oom(err)
                                               : browse(run, tool, args, result, err);
}

static bool pastes(const char *keys)
{
    static const char *const ends[] = { "+v", "+insert" };
    for (const char *plus = keys; plus && (plus = strchr(plus, '+')); plus++)
        for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
            if (strcspn(plus, " ") == strlen(ends[i]) &&
                strncasecmp(plus, ends[i], strlen(ends[i])) == 0)
                return true;
    return false;
}

/* The clipboard would carry a secret that a page shows to any other origin. */
TOOL(act)
{
    return json_object_size(run->hidden) && pastes(get_text(args, "keys"))
               ? error_say(err, -EPERM, "pasting is off where there are secrets; type the text")
               : browse(run, tool, args, result, err);
}

TOOL(type_secret)
{
    size_t i = 0;
    const json_t *secret = NULL;
    json_array_foreach(run->work->secrets, i, secret) {
        if (!text_equal(get_text(secret, "name"), get_text(args, "name")))
            continue;
        auto_json json_t *typing =
            json_pack("{s:s,s:O,s:O,s:O,s:b,s:b}", "action", "type", "ref", get_member(args, "ref"),
                      "text", get_member(secret, "value"), "origin", get_member(secret, "origin"),
                      "clear", true, "submit", get_flag(args, "submit"));
        return browse(run, tool, typing, result, err);
    }
    return error_invalid(err, "name", "name: this turn has no secret '%s'", get_text(args, "name"));
}

TOOL(shell)
{
    return json_object_update_missing_new(args,
                                          json_pack("{s:i}", "timeout_ms", COMMAND_TIMEOUT_MS)) < 0
               ? error_oom(err)
               : relay(run, tool, args, result, err);
}

TOOL(read_file)
{
    return set_integer(args, "length", MAX_READ_BYTES) < 0 ? error_oom(err)
                                                           : relay(run, tool, args, result, err);
}

TOOL(write_file)
{
    return set_member(args, "parents", json_true()) < 0 ? error_oom(err)
                                                        : relay(run, tool, args, result, err);
}

TOOL(ask)
{
    return step_ask(run, get_text(args, "question"), result, err);
}

static int await_person(struct run *run, const char *reason, const char *outcome, json_t *result,
                        struct cloche_error *err)
{
    auto_buffer struct buffer text = { 0 };
    buffer_add_text(&text, outcome);
    int r = step_await_person(run, reason, &text, err);
    return r < 0                ? r
           : buffer_text(&text) ? conclude(run, (char *)text.data, result, err)
                                : error_oom(err);
}

TOOL(ask_person)
{
    auto_json json_t *control = NULL;
    int r = step_call(run, tool->operation, json_incref(args), &control, err);
    return r < 0 ? r
                 : await_person(run, get_text(args, "reason"),
                                "You have control again. See whether what you asked for was done.",
                                result, err);
}

/* A site may never ask, and a wait with no limit would take the rest of the turn. */
TOOL(list_ceremonies)
{
    enum { DEFAULT_WAIT_MS = 60000 };
    if (!get_integer(args, "timeout_ms", 0) && set_integer(args, "timeout_ms", DEFAULT_WAIT_MS) < 0)
        return error_oom(err);
    return relay(run, tool, args, result, err);
}

TOOL(read_skill)
{
    size_t i = 0;
    const json_t *skill = NULL;
    json_array_foreach(run->skills, i, skill)
        if (text_equal(get_text(skill, "skill"), get_text(args, "name")))
            return json_object_set(result, "text", get_member(skill, "content")) < 0
                       ? error_oom(err)
                       : 0;
    return error_invalid(err, "name", "name: there is no skill '%s'", get_text(args, "name"));
}

TOOL(save_skill)
{
    int r = skill_save(run, get_text(args, "content"), err);
    return r == 0 && set_text(result, "text", "Saved.") < 0 ? error_oom(err) : r;
}

#define REQUIRED_TEXT(name, about, most)                                   \
    {                                                                      \
        name, about, FIELD_TEXT, .required = true, .min = 1, .max = (most) \
    }

static const struct field secret_fields[] = {
    REQUIRED_TEXT("name", "The secret's name.", 64),
    REQUIRED_TEXT("ref", "The field, as the tree has it, such as e12.", 32),
    { "submit", "Press Enter afterwards.", .type = FIELD_FLAG },
    { 0 },
};
static const struct field shell_fields[] = {
    REQUIRED_TEXT("script", "Shell code; it may have several lines.", 100 * KIB),
    { "timeout_ms", "Kill it after this long. Default: 120000.", FIELD_DURATION, .min = 1,
      .max = 86400000 },
    { 0 },
};
static const struct field ask_fields[] = { REQUIRED_TEXT("question", "What to ask.", 4000), { 0 } };
static const struct field reading_fields[] = {
    REQUIRED_TEXT("name", "The skill's name.", MAX_SKILL_NAME_BYTES), { 0 }
};
static const struct field saving_fields[] = {
    REQUIRED_TEXT("content", "The whole SKILL.md.", MAX_SKILL_BYTES), { 0 }
};

// clang-format off
static const struct tool tools[] = {
    { "observe", "Look at the active tab: its address, and its elements with their refs.",
      FOR_BROWSER, observe, "session.observe", "" },
    { "navigate", "Load a URL in the active tab, or take a step in its history.",
      FOR_BROWSER, navigate, "tab.navigate", "url history" },
    { "act", "Do one thing in the active tab. Name an element by ref if you can, else by x and y.",
      FOR_BROWSER, act, "session.act",
      "action ref x y modifiers to_ref to_x to_y dx dy text clear submit keys value duration_ms url "
      "paths accept" },
    { "type_secret", "Fill a field with a secret. It works only on that secret's origin.",
      FOR_SECRETS, type_secret, "session.act", .fields = secret_fields },
    { "list_tabs", "List the open tabs.", FOR_BROWSER, relay, "tab.list", "", .gives = "items" },
    { "open_tab", "Open a tab, which becomes the active one.", FOR_BROWSER, browse, "tab.create", "url" },
    { "activate_tab", "Make a tab the active one.", FOR_BROWSER, browse, "tab.activate", "tab" },
    { "close_tab", "Close a tab.", FOR_BROWSER, browse, "tab.close", "tab" },
    { "shell", "Run a script. The working directory and variables last from one to the next.",
      FOR_ALL, shell, "session.exec", .fields = shell_fields,
      .gives = "exit_code reason stdout stderr notes" },
    { "read_file", "Read a text file. Of a long one you get a part; use the shell for the rest.",
      FOR_ALL, read_file, "session.file.read", "path", .gives = "content size_bytes" },
    { "write_file", "Write a file, whole.", FOR_ALL, write_file, "session.file.write",
      "path content", .gives = "path size_bytes" },
    { "list_files", "List a folder.", FOR_ALL, relay, "session.file.list", "path", .gives = "items" },
    { "ask", "Ask the user a question, and wait for the answer.", FOR_ALL, ask, .fields = ask_fields },
    { "ask_person", "Have a person take over the browser, as for a CAPTCHA, and wait until they are done.",
      FOR_BROWSER, ask_person, "control.request", "reason" },
    { "declare_passkey", "Say why, before you have a site make or use a passkey. The site then waits for approval.",
      FOR_BROWSER, relay, "session.ceremony.declare", "reason", .gives = "expires_at" },
    { "list_passkey_requests", "List what sites have asked of the computer's passkeys. A wait lasts a minute by default.",
      FOR_APPROVER, list_ceremonies, "session.ceremony.list", "state wait timeout_ms", .gives = "items" },
    { "approve_passkey", "Approve such a request, only if the goal needs it and its origin is the right one.",
      FOR_APPROVER, browse, "session.ceremony.approve", "ceremony passkey" },
    { "read_skill", "Read a skill's instructions.", FOR_SKILLS, read_skill, .fields = reading_fields },
    { "save_skill", "Save the skill as a draft.", FOR_DRAFTING, save_skill, .fields = saving_fields },
};
// clang-format on

static bool is_offered(const struct run *run, const struct tool *tool)
{
    if (run->drafts || tool->use == FOR_DRAFTING)
        return run->drafts && tool->use == FOR_DRAFTING;
    if (tool->use == FOR_SKILLS)
        return json_array_size(run->skills);
    if (tool->use == FOR_ALL || run->work->blind)
        return tool->use == FOR_ALL;
    return tool->use == FOR_SECRETS ? json_array_size(run->work->secrets) > 0
                                    : tool->use == FOR_BROWSER || run->work->approves_passkeys;
}

static bool takes(const struct field *field, const void *context)
{
    const struct tool *tool = context;
    return tool->fields || text_has_word(tool->takes, " ", field->name);
}

static const struct field *fields_of(const struct tool *tool)
{
    return tool->fields ? tool->fields : ops_find(tool->operation)->fields;
}

json_t *tools_offer(const struct run *run)
{
    auto_json json_t *all = json_array();
    for (const struct tool *tool = tools; tool < tools + ARRAY_SIZE(tools); tool++)
        if (is_offered(run, tool) &&
            add_item(all, json_pack("{s:s,s:s,s:o}", "name", tool->name, "description", tool->about,
                                    "parameters",
                                    schema_describe(fields_of(tool), true, takes, tool))) < 0)
            return NULL;
    return take_ptr(&all);
}

static int attempt(struct run *run, const json_t *call, json_t *result, struct cloche_error *err)
{
    const struct tool *tool = tools;
    while (!text_equal(tool->name, get_text(call, "name")) || !is_offered(run, tool))
        if (++tool == tools + ARRAY_SIZE(tools))
            return error_say(err, -EINVAL, "there is no tool '%s'", get_text(call, "name"));
    if (get_flag(call, "malformed"))
        return error_say(err, -EINVAL, "the arguments were not one whole JSON object");
    auto_json json_t *args = json_object();
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(get_member(call, "arguments"), key, value) {
        const struct field *field = schema_find(fields_of(tool), key);
        if (!field || !takes(field, tool))
            return error_say(err, -EINVAL, "%s takes no '%.100s'", tool->name, key);
        if (!json_is_null(value) && json_object_set(args, key, value) < 0)
            return error_oom(err);
    }
    int r = tool->fields ? schema_check(tool->fields, args, err) : 0;
    return r < 0 ? r : tool->perform(run, tool, args, result, err);
}

int tool_perform(struct run *run, const json_t *call, json_t *result, struct cloche_error *err)
{
    int r = 0;
    while ((r = attempt(run, call, result, err)) < 0 && error_is(err, "computer_not_running"))
        if (step_await_computer(run, err) < 0)
            return negative(err->code);
    if (r == 0 || run->halted || r == -ECANCELED || error_is(err, "unauthenticated") ||
        (run->drafts && error_is(err, "quota_exceeded")))
        return r;
    if (set_member(result, "error", json_true()) < 0)
        return error_oom(err);
    /* It was meant for the page as it was before they came. */
    if (error_is(err, "person_in_control"))
        return await_person(run, NULL, "Not done: a person took control. They have handed it back.",
                            result, err);
    return step_report(
        run, result, "text",
        json_pack("{s:s,s:o}", "error", err->type, "message", conceal_text(NULL, err->message)),
        err);
}
