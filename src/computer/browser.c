/* What an agent asks of its session's browser. */
#include "computer/internal.h"

/* The pilot takes the rest as they are. */
static json_t *request_of(const json_t *args)
{
    json_t *request = json_object();
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach((json_t *)args, key, value)
        if (!json_is_null(value) && !text_equal(key, "computer") &&
            json_object_set(request, key, value) < 0)
            json_decref(take_ptr(&request));
    return request;
}

int session_browse(const struct call *call, const char *verb, const json_t *args, json_t **out,
                   struct cloche_error *err)
{
    SESSION(self);
    if (session_enter(&self, call, args, NEEDS_BROWSER, err) < 0 ||
        control_check_agent(&self, err) < 0)
        return negative(err->code);
    if (get_member(args, "paths") && !text_equal(get_text(args, "action"), "attach"))
        return error_invalid(err, "paths", "paths: only the action attach takes them");
    auto_json json_t *request = request_of(args);
    json_t *staged = NULL;
    if (get_member(args, "paths") &&
        attachments_stage(&self, get_member(args, "paths"), &staged, err) < 0)
        return negative(err->code);
    if (staged && set_member(request, "paths", staged) < 0)
        return error_oom(err);
    return session_ask(&self, verb, take_ptr(&request), out, err);
}

int computer_orphans(const struct call *call, const char *verb, const json_t *args, json_t **out,
                     struct cloche_error *err)
{
    if (get_member(args, "session")) {
        SESSION(self);
        int r = session_enter(&self, call, args, NEEDS_BROWSER, err);
        return r < 0 ? r : session_ask(&self, verb, request_of(args), out, err);
    }
    COMPUTER(computer);
    auto_json json_t *request = request_of(args);
    if (set_text(request, "op", verb) < 0)
        return error_oom(err);
    int r = computer_find_running(&computer, call, args, err);
    return r < 0 ? r : pilot_ask(&computer, take_ptr(&request), out, err);
}
