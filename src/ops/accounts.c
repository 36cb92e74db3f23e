/* Looking a user up in a sandbox's own accounts, which are hostile. */
#include "base/accounts.h"

#include "base/text.h"
#include "ops/handlers.h"

const struct field account_fields[] = {
    { .fields = sandbox_fields },
    { "user", "A name or a number. Default: the sandbox's user.", FIELD_TEXT, .min = 1,
      .max = 127 },
    { 0 },
};

CALL_HANDLER(op_account)
{
    const char *given = get_text(request->args, "user");
    if (!given)
        given = get_text(get_member(request->record->fields, "spec"), "user");
    auto_free char *user = given ? strndup(given, strcspn(given, ":")) : strdup("root");
    auto_json json_t *args = json_pack("{s:s,s:s,s:i}", "sandbox", request->record->id, "path",
                                       "/etc/passwd", "length", (int)(4 * MIB));
    auto_json json_t *file = NULL;
    if (!user || !args)
        return error_oom(err);
    if (ops_call(request->call, "file.read", args, &file, err) < 0 && !error_is(err, "not_found"))
        return negative(err->code);
    AUTO(accounts_clear) struct accounts accounts = { 0 };
    struct account account;
    if (file && get_bytes(file, "content", &accounts.passwd) < 0)
        return error_oom(err);
    if (accounts_find(&accounts, user, &account, err) < 0)
        return negative(err->code);
    auto_json json_t *result =
        json_pack("{s:i,s:i}", "uid", (int)account.uid, "gid", (int)account.gid);
    if (set_bytes(result, "name", account.name, strlen(account.name)) < 0 ||
        set_bytes(result, "home", account.home, strlen(account.home)) < 0)
        return error_oom(err);
    *out = take_ptr(&result);
    return 0;
}
