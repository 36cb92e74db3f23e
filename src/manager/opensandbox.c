/* Settling which OpenSandbox server a spec means. Its key never gets into a record. */
#include "model/opensandbox.h"

#include "manager/storage.h"

static int take_variable(json_t *server, const char *field, const char *variable,
                         struct cloche_error *err)
{
    const char *value = getenv(variable);
    if (get_member(server, field) || !value || !*value)
        return 0;
    int r = set_member(server, field, text_to_json(value)) < 0
                ? error_oom(err)
                : schema_check(opensandbox_fields, server, err);
    return r < 0 ? error_wrap(err, r, "%s", variable) : 0;
}

int opensandbox_settle(const struct call *call, json_t *spec, json_t **secrets,
                       struct cloche_error *err)
{
    json_t *server = member_or_new(spec, "opensandbox", json_object);
    /* An operator's key does not go to an address that a caller has chosen. */
    bool lends_key = !call->principal || !get_member(server, "domain");
    if (take_variable(server, "domain", "OPEN_SANDBOX_DOMAIN", err) < 0 ||
        (lends_key && take_variable(server, "api_key", "OPEN_SANDBOX_API_KEY", err) < 0))
        return negative(err->code);
    if (!get_member(server, "domain"))
        return error_invalid(err, "opensandbox",
                             "the opensandbox provider needs a server; set OPEN_SANDBOX_DOMAIN, or "
                             "give --opensandbox-domain");
    *secrets = *secrets ? *secrets : json_object();
    json_t *key = get_member(server, "api_key");
    if (key && json_object_set(*secrets, "opensandbox_key", key) < 0)
        return error_oom(err);
    json_object_del(server, "api_key");
    return 0;
}
