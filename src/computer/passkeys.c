/* Keeping, listing and deleting passkeys. The file is their only copy, so nothing that a runtime
 * saves can bring one back. */
#include "computer/passkeys.h"

enum { PASSKEYS_FORMAT = 1 };

int passkeys_read(const struct computer *self, json_t **out, struct cloche_error *err)
{
    auto_json json_t *kept = sign_ins_read_part(self, PASSKEYS_PART);
    if (!kept && errno == ENOENT)
        return (*out = json_array()) ? 0 : error_oom(err);
    if (get_integer(kept, "format", 0) != PASSKEYS_FORMAT ||
        !json_is_array(get_member(kept, "passkeys")))
        return error_say(err, -EIO,
                         "the computer's passkeys are unreadable, or from a later version");
    *out = json_incref(get_member(kept, "passkeys"));
    return 0;
}

int passkeys_write(const struct computer *self, json_t *passkeys, struct cloche_error *err)
{
    auto_json json_t *kept =
        json_pack("{s:i,s:O}", "format", PASSKEYS_FORMAT, "passkeys", passkeys);
    int r = kept ? sign_ins_write_part(self, PASSKEYS_PART, kept) : -ENOMEM;
    return r < 0 ? error_set(err, r, "write the passkeys to CLOCHE_HOME") : 0;
}

/* As sites write it. */
static json_t *credential_id_of(const json_t *passkey)
{
    auto_free char *id = strdup(get_text(passkey, "credential_id") ?: "");
    for (char *at = id; at && *at; at++)
        *at = (char)(*at == '+' ? '-' : *at == '/' ? '_' : *at);
    return id ? json_stringn(id, strcspn(id, "=")) : NULL;
}

json_t *passkey_describe(const json_t *passkey)
{
    static const char *const shown[] = {
        "id", "rp_id", "origin", "user_name", "user_display_name", "created_at", "sign_count", NULL
    };
    auto_json json_t *described =
        json_pack("{s:o,s:O?}", "credential_id", credential_id_of(passkey), "last_used_at",
                  get_member(passkey, "last_used_at"));
    return copy_members(described, passkey, shown) < 0 ? NULL : take_ptr(&described);
}

bool passkey_is_among(const json_t *passkey, const json_t *ids)
{
    auto_json json_t *id = credential_id_of(passkey);
    for (size_t i = 0; i < json_array_size(ids); i++)
        if (json_equal(id, json_array_get(ids, i)))
            return true;
    return false;
}

MANAGER_TASK(task_passkey_list)
{
    COMPUTER(self);
    auto_json json_t *passkeys = NULL;
    auto_json json_t *items = json_array();
    if (computer_find(&self, call, args, err) < 0 || passkeys_read(&self, &passkeys, err) < 0)
        return negative(err->code);
    for (size_t i = 0; i < json_array_size(passkeys); i++)
        if (add_item(items, passkey_describe(json_array_get(passkeys, i))) < 0)
            return error_oom(err);
    return (*out = json_pack("{s:O}", "items", items)) ? 0 : error_oom(err);
}

MANAGER_TASK(task_passkey_remove)
{
    COMPUTER(self);
    auto_json json_t *passkeys = NULL;
    if (computer_find(&self, call, args, err) < 0 || computer_take_turn(&self, err) < 0 ||
        passkeys_read(&self, &passkeys, err) < 0)
        return negative(err->code);
    size_t i = 0;
    json_t *passkey = NULL;
    json_array_foreach(passkeys, i, passkey) {
        if (!text_equal(get_text(passkey, "id"), get_text(args, "passkey")))
            continue;
        auto_json json_t *described = passkey_describe(passkey);
        json_array_remove(passkeys, i);
        int r = described ? passkeys_write(&self, passkeys, err) : error_oom(err);
        if (r == 0)
            *out = take_ptr(&described);
        return r;
    }
    return error_typed(err, -ENOENT, "passkey_not_found",
                       "the computer has no such passkey; list them");
}
