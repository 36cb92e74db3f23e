/* The credential vault. Its values are the sandbox's secrets, and its bindings its injections. The
 * rest is among the sandbox's facts: by name, a credential's {revision}, and a binding's {revision,
 * binding}. */
#include "model/secrets.h"
#include "server/opensandbox/egress.h"

enum { MAX_BINDINGS = MAX_INJECTIONS / 2 };

static int check_source_type(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    return text_equal(json_string_value(value), "inline")
               ? 0
               : error_typed(err, -EINVAL, "SANDBOX::API_NOT_SUPPORTED",
                             "this server has only inline credentials");
}

static const struct field source_fields[] = {
    { "type", .type = FIELD_TEXT, .max = 64, .check = check_source_type },
    /* Not text, whose check would quote it. */
    { "value", .type = FIELD_ANY, .required = true, .max = MAX_SECRET_BYTES,
      .check = check_secret_value },
    { "endpoint", .type = FIELD_ANY, .max = 4096, .check = check_source_type },
    { 0 },
};

static const struct field credential_fields[] = {
    { "name", .type = FIELD_TEXT, .required = true, .min = 1, .max = 256 },
    { "source", .type = FIELD_OBJECT, .required = true, .fields = source_fields },
    { 0 },
};

#define LIST(name, most, members)                                                        \
    {                                                                                    \
        name, .type = FIELD_OBJECT, SHAPE_LIST, .max_items = (most), .fields = (members) \
    }
#define MUTATIONS(name, most, members)                                  \
    {                                                                   \
        name, .type = FIELD_OBJECT, .fields = (const struct field[])    \
        {                                                               \
            LIST("add", most, members), LIST("replace", most, members), \
                { "delete", .type = FIELD_TEXT, SHAPE_LIST,             \
                  .min = 1, .max = 256,         .max_items = (most) },  \
            {                                                           \
                0                                                       \
            }                                                           \
        }                                                               \
    }

static const struct field create_fields[] = {
    LIST("credentials", MAX_SECRETS, credential_fields),
    LIST("bindings", MAX_BINDINGS, binding_fields),
    { 0 },
};

static const struct field patch_fields[] = {
    { "expectedRevision", .type = FIELD_INTEGER, .max = INT64_MAX },
    MUTATIONS("credentials", MAX_SECRETS, credential_fields),
    MUTATIONS("bindings", MAX_BINDINGS, binding_fields),
    { 0 },
};

#define REVISION                                                                        \
    {                                                                                   \
        "revision", .type = FIELD_INTEGER, .required = true, .min = 1, .max = INT32_MAX \
    }

static const struct field kept_fields[] = {
    REVISION,
    { "credentials", .type = FIELD_OBJECT, SHAPE_MAP, .required = true, .max_items = MAX_SECRETS,
      .fields = (const struct field[]){ REVISION, { 0 } } },
    { "bindings", .type = FIELD_OBJECT, SHAPE_MAP, .required = true, .max_items = MAX_BINDINGS,
      .fields = (const struct field[]){ REVISION,
                                        { "binding", .type = FIELD_OBJECT, .required = true,
                                          .fields = binding_fields },
                                        { 0 } } },
    { 0 },
};

/* The owner may have written anything there. */
json_t *vault_of(const json_t *sandbox)
{
    json_t *vault = get_member(facts_of(sandbox), "vault");
    struct cloche_error ignored;
    return vault && schema_check(kept_fields, vault, &ignored) == 0 ? vault : NULL;
}

static int require_vault(const struct parley *self, struct cloche_error *err)
{
    return vault_of(self->sandbox)
               ? 0
               : error_typed(err, -ENOENT, "NOT_FOUND", "the sandbox has no credential vault");
}

static json_t *describe(const char *name, const json_t *entry)
{
    const json_t *binding = get_member(entry, "binding");
    const json_t *auth = get_member(binding, "auth");
    if (!binding)
        return json_pack("{s:s,s:s,s:O}", "name", name, "sourceType", "inline", "revision",
                         get_member(entry, "revision"));
    return json_pack("{s:s,s:O,s:O,s:{s:O,s:O*}}", "name", name, "revision",
                     get_member(entry, "revision"), "match", get_member(binding, "match"), "auth",
                     "type", get_member(auth, "type"), "name", get_member(auth, "name"));
}

/* In the order of their names. */
static json_t *describe_all(const json_t *vault, const char *kind)
{
    auto_json json_t *items = json_array();
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach(get_member(vault, kind), name, entry) {
        size_t place = 0;
        while (place < json_array_size(items) &&
               strcmp(get_text(json_array_get(items, place), "name"), name) < 0)
            place++;
        if (json_array_insert_new(items, place, describe(name, entry)) < 0)
            return NULL;
    }
    return take_ptr(&items);
}

static int answer_state(struct parley *self, unsigned status, struct cloche_error *err)
{
    const json_t *vault = vault_of(self->sandbox);
    if (require_vault(self, err) < 0)
        return negative(err->code);
    return parley_answer(self, status,
                         json_pack("{s:O,s:o,s:o}", "revision", get_member(vault, "revision"),
                                   "credentials", describe_all(vault, "credentials"), "bindings",
                                   describe_all(vault, "bindings")),
                         err);
}

PARLEY_HANDLER(osb_vault_get)
{
    return answer_state(self, 200, err);
}

static int answer_part(struct parley *self, const char *kind, struct cloche_error *err)
{
    const json_t *vault = vault_of(self->sandbox);
    const char *name = get_text(self->parts, "name");
    const json_t *entry = name ? get_member(get_member(vault, kind), name) : NULL;
    if (require_vault(self, err) < 0)
        return negative(err->code);
    if (name && !entry)
        return error_typed(err, -ENOENT, "NOT_FOUND", "'%s' is not among the vault's %s", name,
                           kind);
    return parley_answer(self, 200,
                         name ? describe(name, entry)
                              : json_pack("{s:O,s:o}", "revision", get_member(vault, "revision"),
                                          kind, describe_all(vault, kind)),
                         err);
}

PARLEY_HANDLER(osb_vault_credentials)
{
    return answer_part(self, "credentials", err);
}

PARLEY_HANDLER(osb_vault_bindings)
{
    return answer_part(self, "bindings", err);
}

/* Puts item in the vault, or with NULL takes name out; and for a credential, the same in secrets.
 */
static int put(json_t *vault, const char *kind, const char *name, const json_t *item,
               json_t *secrets)
{
    json_t *entries = get_member(vault, kind);
    bool credential = text_equal(kind, "credentials");
    json_t *entry = item ? json_pack("{s:O}", "revision", get_member(vault, "revision")) : NULL;
    int r = item ? set_member(entries, name, entry) : json_object_del(entries, name);
    if (r < 0 || !credential)
        return r < 0 || !item ? r : set_member(entry, "binding", binding_complete(item));
    return set_member(secrets, secret_name_for(CREDENTIAL_PREFIX, name).text,
                      item ? json_pack("{s:O,s:[]}", "value",
                                       get_member(get_member(item, "source"), "value"), "in")
                           : json_null());
}

static int mutate(json_t *vault, const char *kind, const json_t *mutations, json_t *secrets,
                  struct cloche_error *err)
{
    static const char *const steps[] = { "delete", "replace", "add" };
    for (size_t step = 0; step < ARRAY_SIZE(steps); step++) {
        size_t i = 0;
        json_t *item = NULL;
        json_array_foreach(get_member(mutations, steps[step]), i, item) {
            const char *name = step ? get_text(item, "name") : json_string_value(item);
            bool known = get_member(get_member(vault, kind), name);
            if (known == text_equal(steps[step], "add"))
                return error_invalid(err, kind, "%s: cannot %s '%s', which %s", kind, steps[step],
                                     name, known ? "is there already" : "is not there");
            if (put(vault, kind, name, step ? item : NULL, secrets) < 0)
                return error_oom(err);
        }
    }
    return 0;
}

/* Makes vault, which may be NULL, the sandbox's. */
static int compose_vault(const struct parley *self, json_t *vault, json_t *changes,
                         struct cloche_error *err)
{
    json_t *metadata = json_deep_copy(get_member(self->sandbox, "metadata"));
    json_t *injections = member_or_new(changes, "injections", json_array);
    if (set_member(changes, "metadata", metadata) < 0 || !injections ||
        json_object_set(facts_of(changes), "vault", vault ? vault : json_null()) < 0)
        return error_oom(err);
    int r = vault ? schema_check(kept_fields, vault, err) : 0;
    if (r == 0)
        r = bindings_check(get_member(vault, "bindings"),
                           get_member(get_member(spec_of(self->sandbox), "network"), "rules"), err);
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach(get_member(vault, "bindings"), name, entry)
        r = r < 0 ? r
                  : binding_translate(get_member(entry, "binding"),
                                      get_member(vault, "credentials"), injections, err);
    return r;
}

static int compose_mutations(const struct parley *self, json_t *vault, const json_t *mutations,
                             json_t *changes, struct cloche_error *err)
{
    json_t *secrets = member_or_new(changes, "secrets", json_object);
    if (!vault || !mutations)
        return error_oom(err);
    if (mutate(vault, "credentials", get_member(mutations, "credentials"), secrets, err) < 0 ||
        mutate(vault, "bindings", get_member(mutations, "bindings"), secrets, err) < 0)
        return negative(err->code);
    return compose_vault(self, vault, changes, err);
}

static int compose_creation(struct parley *self, json_t *changes, struct cloche_error *err)
{
    if (!get_flag(facts_of(self->sandbox), "credential_proxy"))
        return error_typed(err, -ESTALE, "PRECONDITION_FAILED",
                           "the sandbox was not made with credentialProxy.enabled");
    if (vault_of(self->sandbox))
        return error_typed(err, -EEXIST, "CONFLICT", "the sandbox has a credential vault already");
    auto_json json_t *vault =
        json_pack("{s:i,s:{},s:{}}", "revision", 1, "credentials", "bindings");
    auto_json json_t *mutations = json_pack("{s:{s:O?},s:{s:O?}}", "credentials", "add",
                                            get_member(self->body, "credentials"), "bindings",
                                            "add", get_member(self->body, "bindings"));
    return compose_mutations(self, vault, mutations, changes, err);
}

PARLEY_HANDLER(osb_vault_create)
{
    return schema_check(create_fields, self->body, err) < 0 ||
                   parley_update(self, compose_creation, err) < 0
               ? negative(err->code)
               : answer_state(self, 201, err);
}

static int compose_patch(struct parley *self, json_t *changes, struct cloche_error *err)
{
    if (require_vault(self, err) < 0)
        return negative(err->code);
    auto_json json_t *vault = json_deep_copy(vault_of(self->sandbox));
    int64_t revision = get_integer(vault, "revision", 0);
    if (get_integer(self->body, "expectedRevision", revision) != revision)
        return error_typed(err, -EBUSY, "CONFLICT", "the vault is at revision %lld; read it again",
                           (long long)revision);
    return set_integer(vault, "revision", revision + 1) < 0
               ? error_oom(err)
               : compose_mutations(self, vault, self->body, changes, err);
}

PARLEY_HANDLER(osb_vault_patch)
{
    return schema_check(patch_fields, self->body, err) < 0 ||
                   parley_update(self, compose_patch, err) < 0
               ? negative(err->code)
               : answer_state(self, 200, err);
}

static int compose_deletion(struct parley *self, json_t *changes, struct cloche_error *err)
{
    if (require_vault(self, err) < 0)
        return negative(err->code);
    return secrets_drop(self->sandbox, CREDENTIAL_PREFIX, changes) < 0
               ? error_oom(err)
               : compose_vault(self, NULL, changes, err);
}

PARLEY_HANDLER(osb_vault_delete)
{
    return parley_update(self, compose_deletion, err) < 0 ? negative(err->code)
                                                          : parley_acknowledge(self, 204);
}
