/* A session's computer. The model names neither it nor its network. */
#include "computer/computer.h"
#include "base/text.h"
#include "mcp/internal.h"

#define OWN_SESSION "mcp"

bool mcp_can_browse(const struct mcp_session *session)
{
    const char *provider = get_text(session->spec, "provider");
    /* A computer here would have a network that the user has not chosen. */
    bool elsewhere = session->sandbox || get_member(session->spec, "via") ||
                     (provider && !provider_name_is_local(provider));
    return session->computer || !elsewhere;
}

static json_t *name_of(const struct mcp_session *session)
{
    return session->computer ? json_string(session->computer)
                             : json_sprintf("mcp-%s", session->tag);
}

json_t *mcp_computer_key(const struct mcp_session *session)
{
    return json_pack("{s:o}", "computer", name_of(session));
}

/* The image of the user's sandboxes seldom has a browser, so the host's comes first. */
static int create(const struct use *use, struct cloche_error *err)
{
    const struct mcp_session *session = use->session;
    auto_json json_t *here = NULL;
    if (session->sandbox)
        return error_say(err, -ENOENT,
                         "there is no computer '%s'; beside a given sandbox, the user must make it "
                         "first, to choose its network",
                         session->computer);
    if (mcp_ask(use->call, "computer.capabilities", json_object(), &here, err) < 0)
        return negative(err->code);
    const char *image = get_flag(get_member(here, "host_image"), "usable") ? NULL : "image";
    auto_json json_t *args = json_pack("{s:o,s:b}", "name", name_of(session), "start", false);
    json_t *labels =
        session->computer
            ? json_object()
            : json_pack("{s:s,s:s*,s:s*}", MCP_LABEL, session->tag, COMPUTER_LEASE_LABEL,
                        get_text(session->spec, "lease"), COMPUTER_LOCK_LABEL, session->lock);
    if (set_member(args, "labels", labels) < 0 ||
        copy_members(args, session->spec,
                     (const char *const[]){ "network", "provider", "cpus", "memory_bytes",
                                            "disk_bytes", "pids", "shm_bytes", image, NULL }) < 0)
        return error_oom(err);
    int r = mcp_ask(use->call, "computer.create", take_ptr(&args), NULL, err);
    return r == -EEXIST ? 0 : r;
}

int mcp_check_computer(const struct mcp_session *session, const struct call *call,
                       struct cloche_error *err)
{
    auto_json json_t *computer = NULL;
    const json_t *network = get_member(session->spec, "network");
    if (!session->computer || !network)
        return 0;
    if (mcp_ask(call, "computer.get", mcp_computer_key(session), &computer, err) < 0)
        return error_is(err, "computer_not_found") ? 0 : negative(err->code);
    return json_equal(network, get_member(get_member(computer, "spec"), "network"))
               ? 0
               : error_say(err, -EACCES,
                           "the computer '%s' was made with another network than the one that is "
                           "given here; give the same, or name another computer",
                           session->computer);
}

/* Other calls may be doing the same just now. */
static int prepare(const struct use *use, struct cloche_error *err)
{
    const struct mcp_session *session = use->session;
    auto_json json_t *computer = NULL;
    int r = mcp_ask(use->call, "computer.get", mcp_computer_key(session), &computer, err);
    if (r < 0 && (!error_is(err, "computer_not_found") || create(use, err) < 0))
        return negative(err->code);
    if (text_equal(get_text(computer, "state"), "paused"))
        return error_say(err, -EBUSY, "the user has paused the computer; ask them to resume it");
    if (mcp_check_computer(session, use->call, err) < 0 ||
        mcp_ask(use->call, "computer.start", mcp_computer_key(session), NULL, err) < 0)
        return negative(err->code);
    r = mcp_ask(use->call, "session.create",
                json_pack("{s:o,s:s}", "computer", name_of(session), "name", OWN_SESSION), NULL,
                err);
    return r == -EEXIST ? 0 : r;
}

int use_find_session(struct use *use, struct cloche_error *err)
{
    const char *given = use->session->computer_session;
    return set_member(use->args, "computer", name_of(use->session)) < 0 ||
                   set_text(use->args, "session", given ? given : OWN_SESSION) < 0
               ? error_oom(err)
               : mcp_check_computer(use->session, use->call, err);
}

int use_call_computer(struct use *use, const char *operation, json_t **out,
                      struct cloche_error *err)
{
    int r = ops_call(use->call, operation, use->args, out, err);
    if (r == 0 || use->session->computer_session ||
        !text_has_word("computer_not_found computer_not_running session_not_found", " ", err->type))
        return r;
    r = prepare(use, err);
    return r < 0 ? r : ops_call(use->call, operation, use->args, out, err);
}

int mcp_release_computer(const struct mcp_session *session, const struct call *call,
                         struct cloche_error *err)
{
    auto_json json_t *own = NULL;
    if (session->computer || !mcp_can_browse(session))
        return 0;
    int r = mcp_ask(call, "computer.list",
                    json_pack("{s:{s:s}}", "labels", MCP_LABEL, session->tag), &own, err);
    return r < 0 || json_array_size(get_member(own, "items")) == 0
               ? r
               : mcp_ask(call, "computer.remove", mcp_computer_key(session), NULL, err);
}
