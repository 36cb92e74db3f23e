/* Taking the values out of what a caller says of a sandbox's secrets. */
#include "manager/secrets.h"

#include "base/random.h"
#include "base/text.h"
#include "model/secrets.h"

enum { PLACEHOLDER_DIGITS = 32, VALUE_ID_DIGITS = 16 };

/* old is the secret that had the name, whose placeholder running programs may hold. */
static int take_secret(const struct call *call, const json_t *spec, const char *name,
                       const json_t *old, const char *value_id, json_t *kept,
                       struct cloche_error *err)
{
    json_t *secret = get_member(get_member(spec, "secrets"), name);
    const char *stored_name = get_text(secret, "stored");
    auto_json json_t *stored = NULL;
    if (stored_name && call->principal && *call->principal->sandbox)
        return error_typed(err, -EACCES, "forbidden",
                           "a token for one sandbox cannot name a stored secret");
    if (stored_name &&
        stored_secret_read(call->manager, call->realm, stored_name, &stored, err) < 0)
        return negative(error_blame(err, "secrets"));
    json_t *value = get_member(stored ? stored : secret, "value");
    if (!value)
        return error_invalid(err, "secrets", "the secret %s has no value", name);
    if (secret_check_fit(spec, name, json_string_value(value), err) < 0)
        return negative(err->code);
    char random[PLACEHOLDER_DIGITS + 1];
    int r = random_hex(random, sizeof(random));
    const json_t *const sources[] = { secret, old, stored };
    json_t *placeholder = NULL;
    for (size_t i = 0; !placeholder && i < ARRAY_SIZE(sources); i++)
        placeholder = json_incref(get_member(sources[i], "placeholder"));
    r |= set_member(secret, "placeholder",
                    placeholder ? placeholder : json_sprintf(PLACEHOLDER_PREFIX "%s", random));
    json_object_del(secret, "value_id");
    if (!stored && value_id)
        r |= set_text(secret, "value_id", value_id);
    if (!stored)
        r |= json_object_set(member_or_new(kept, "values", json_object),
                             secret_key(name, secret).text, value);
    json_object_del(secret, "value");
    return r < 0 ? error_oom(err) : 0;
}

static bool names_stored(const json_t *spec)
{
    const char *name = NULL;
    json_t *secret = NULL;
    json_object_foreach(get_member(spec, "secrets"), name, secret)
        if (get_member(secret, "stored"))
            return true;
    return false;
}

bool secrets_are_loose(const json_t *spec)
{
    const char *name = NULL;
    json_t *secret = NULL;
    json_object_foreach(get_member(spec, "secrets"), name, secret)
        if (!get_member(secret, "hosts"))
            return true;
    return names_stored(spec);
}

int secrets_settle(const struct call *call, const struct provider *provider, json_t *spec,
                   json_t *kept, struct cloche_error *err)
{
    if (!spec_intercepts(spec))
        return 0;
    if (!provider->local && (names_stored(spec) || json_array_size(get_member(spec, "injections"))))
        return error_say(err, -EOPNOTSUPP,
                         "the %s provider cannot give stored secrets or injections; leave them out",
                         provider->name);
    int r = secrets_check(spec, err);
    const char *name = NULL;
    json_t *secret = NULL;
    json_object_foreach(get_member(spec, "secrets"), name, secret)
        r = r < 0 ? r : take_secret(call, spec, name, NULL, NULL, kept, err);
    return r;
}

int secrets_change(const struct call *call, json_t *spec, const json_t *changes, json_t *kept,
                   struct cloche_error *err)
{
    auto_json json_t *old = json_incref(get_member(spec, "secrets"));
    json_t *secrets = old ? json_copy(old) : json_object();
    char value_id[VALUE_ID_DIGITS + 1];
    if (set_member(spec, "secrets", secrets) < 0 || random_hex(value_id, sizeof(value_id)) < 0 ||
        copy_members(spec, changes, (const char *const[]){ "injections", NULL }) < 0)
        return error_oom(err);
    const char *name = NULL;
    json_t *secret = NULL;
    json_object_foreach(get_member(changes, "secrets"), name, secret) {
        if (json_is_null(secret))
            json_object_del(secrets, name);
        else if (set_member(secrets, name, json_deep_copy(secret)) < 0)
            return error_oom(err);
    }
    int r = secrets_check(spec, err);
    json_object_foreach(get_member(changes, "secrets"), name, secret)
        if (r == 0 && !json_is_null(secret))
            r = take_secret(call, spec, name, get_member(old, name), value_id, kept, err);
    if (json_object_size(secrets) == 0)
        json_object_del(spec, "secrets");
    if (json_array_size(get_member(spec, "injections")) == 0)
        json_object_del(spec, "injections");
    return r;
}

int secrets_fetch(struct manager *manager, const struct record *record, json_t **out,
                  struct cloche_error *err)
{
    const json_t *spec = get_member(record->fields, "spec");
    auto_json json_t *values = names_stored(spec) ? json_object() : NULL;
    const char *name = NULL;
    json_t *secret = NULL;
    json_object_foreach(get_member(spec, "secrets"), name, secret) {
        const char *wanted = get_text(secret, "stored");
        auto_json json_t *stored = NULL;
        int r = wanted ? stored_secret_read(manager, get_text(record->fields, "realm"), wanted,
                                            &stored, err)
                       : -ENOENT;
        if (r < 0 && r != -ENOENT)
            return r;
        if (r == 0 && json_object_set(values, wanted, get_member(stored, "value")) < 0)
            return error_oom(err);
    }
    *out = take_ptr(&values);
    return 0;
}
