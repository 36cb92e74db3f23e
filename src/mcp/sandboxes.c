/* A session's sandboxes. Their names start with its tag, so a model can name no others. */
#include "base/text.h"
#include "mcp/internal.h"
#include "model/reference.h"

enum { MAX_SANDBOXES = 8 };

static json_t *full_name(const struct mcp_session *session, const char *name)
{
    return json_sprintf("mcp-%s-%s", session->tag, name);
}

int mcp_ask(const struct call *call, const char *operation, json_t *args, json_t **out,
            struct cloche_error *err)
{
    auto_json json_t *taken = args;
    auto_json json_t *ignored = NULL;
    return args ? ops_call(call, operation, args, out ? out : &ignored, err) : error_oom(err);
}

int mcp_list_sandboxes(const struct mcp_session *session, const struct call *call, json_t **out,
                       struct cloche_error *err)
{
    auto_json json_t *page = NULL;
    int r = mcp_ask(call, "sandbox.list", json_pack("{s:{s:s}}", "labels", MCP_LABEL, session->tag),
                    &page, err);
    if (r == 0)
        *out = json_incref(get_member(page, "items"));
    return r;
}

/* Asked without a detour, the store says where a thing is. */
void mcp_pass_on(const struct mcp_session *session, const struct call *call)
{
    struct call staying = *call;
    struct cloche_error ignored;
    auto_json json_t *things = NULL;
    auto_json json_t *sandbox = NULL;
    auto_json json_t *computer = NULL;
    staying.detour = NULL;
    if (mcp_list_sandboxes(session, &staying, &things, &ignored) < 0)
        things = json_array();
    if (session->sandbox &&
        mcp_ask(&staying, "sandbox.get", json_pack("{s:s}", "sandbox", session->sandbox), &sandbox,
                &ignored) == 0)
        json_array_append(things, sandbox);
    if (mcp_ask(&staying, "computer.get", mcp_computer_key(session), &computer, &ignored) == 0)
        json_array_append(things, computer);
    ops_visit_next_node(call, things);
}

/* Only a name that is here already: a source would be a folder of the host, a snapshot may show
 * one, and a pull would use the network. */
static int choose_image(json_t *args, const char *image, struct cloche_error *err)
{
    if (!image || text_equal(image, get_text(args, "image")))
        return 0;
    if (image_kind_of(image, NULL) != IMAGE_NAMED)
        return error_say(err, -EACCES,
                         "only the user can choose '%s'; give the name of an image, or none",
                         image);
    return set_text(args, "image", image) < 0 || set_text(args, "pull", "never") < 0
               ? error_oom(err)
               : 0;
}

static int create(const struct use *use, const char *name, const char *image,
                  struct cloche_error *err)
{
    const struct mcp_session *session = use->session;
    auto_json json_t *args = json_deep_copy(session->spec);
    if (set_member(args, "name", full_name(session, name)) < 0 ||
        set_text(member_or_new(args, "labels", json_object), MCP_LABEL, session->tag) < 0 ||
        set_member(args, "ephemeral", json_boolean(!get_member(args, "workspace"))) < 0)
        return error_oom(err);
    int r = choose_image(args, image, err);
    return r < 0 ? r : mcp_ask(use->call, "sandbox.create", take_ptr(&args), NULL, err);
}

static int refuse_name(const char *name, struct cloche_error *err)
{
    return error_say(err, -ENOENT, "there is no sandbox '%s'; list_sandboxes lists them", name);
}

int use_find_sandbox(struct use *use, struct cloche_error *err)
{
    const struct mcp_session *session = use->session;
    const char *name =
        get_text(use->given, "sandbox") ? get_text(use->given, "sandbox") : DEFAULT_SANDBOX;
    if (set_member(use->args, "sandbox",
                   session->sandbox ? json_string(session->sandbox) : full_name(session, name)) < 0)
        return error_oom(err);
    if (session->sandbox)
        return 0;
    auto_json json_t *key = json_pack("{s:O}", "sandbox", get_member(use->args, "sandbox"));
    auto_json json_t *sandbox = NULL;
    int r = ops_call(use->call, "sandbox.get", key, &sandbox, err);
    if (r == -ENOENT)
        r = text_equal(name, DEFAULT_SANDBOX) ? create(use, name, NULL, err)
                                              : refuse_name(name, err);
    /* Another call may be making it just now. */
    bool coming = r == -EEXIST || (r == 0 && text_equal(get_text(sandbox, "state"), "creating"));
    return coming ? mcp_ask(use->call, "sandbox.wait",
                            json_pack("{s:O,s:[s,s,s,s]}", "sandbox", get_member(key, "sandbox"),
                                      "states", "running", "failed", "stopped", "removed"),
                            NULL, err)
                  : r;
}

TOOL(tool_create_sandbox)
{
    const char *name = get_text(use->given, "name");
    auto_json json_t *all = NULL;
    if (mcp_list_sandboxes(use->session, use->call, &all, err) < 0)
        return negative(err->code);
    if (json_array_size(all) >= MAX_SANDBOXES)
        return error_say(err, -EAGAIN, "a session may have %d sandboxes; remove one",
                         MAX_SANDBOXES);
    int r = create(use, name, get_text(use->given, "image"), err);
    if (r == 0)
        buffer_add_format(&use->text, "The sandbox '%s' is running.", name);
    return r == -EEXIST ? error_say(err, r, "there is a sandbox '%s' already", name) : r;
}

TOOL(tool_list_sandboxes)
{
    auto_json json_t *all = NULL;
    auto_json json_t *prefix = full_name(use->session, "");
    int r = mcp_list_sandboxes(use->session, use->call, &all, err);
    for (size_t i = json_array_size(all); prefix && i-- > 0;) {
        const json_t *sandbox = json_array_get(all, i);
        const char *name = get_text(sandbox, "name");
        const char *image = get_text(get_member(sandbox, "spec"), "image");
        if (name && (name = text_after(name, json_string_value(prefix))))
            buffer_add_format(&use->text, "%s: %s%s%s\n", name, get_text(sandbox, "state"),
                              image ? ", from " : "", image ? image : "");
    }
    if (r == 0 && use->text.size == 0)
        buffer_add_text(&use->text, "There is none yet. The default one starts at its first use.");
    return r;
}

/* If in doubt, it is kept. */
int mcp_release_sandbox(const struct call *call, const json_t *sandbox, struct cloche_error *err)
{
    auto_json json_t *key = json_pack("{s:O}", "sandbox", get_member(sandbox, "id"));
    auto_json json_t *changes = NULL;
    if (get_member(get_member(sandbox, "spec"), "workspace")) {
        if (mcp_ask(call, "sandbox.kill", json_incref(key), NULL, err) < 0 ||
            mcp_ask(call, "sandbox.diff", json_incref(key), &changes, err) < 0)
            return negative(err->code);
        if (json_array_size(get_member(changes, "items")) > 0 || get_flag(changes, "git_changed"))
            return 1;
    }
    return set_member(key, "force", json_true()) < 0
               ? error_oom(err)
               : mcp_ask(call, "sandbox.remove", json_incref(key), NULL, err);
}

TOOL(tool_remove_sandbox)
{
    const char *name = get_text(use->given, "name");
    int r = mcp_ask(use->call, "sandbox.remove",
                    json_pack("{s:o,s:b}", "sandbox", full_name(use->session, name), "force", true),
                    NULL, err);
    if (r == 0)
        buffer_add_format(&use->text, "The sandbox '%s' is gone.", name);
    return r == -ENOENT ? refuse_name(name, err) : r;
}
