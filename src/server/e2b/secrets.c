/* E2B's secrets, which are the owner's stored ones. */
#include <ctype.h>

#include "base/random.h"
#include "model/secrets.h"
#include "server/e2b/network.h"

#define ID_PREFIX "sec_"

const char *secret_fold_name(struct parley *self, const char *name, size_t length)
{
    char folded[MAX_SECRET_NAME + 1];
    if (length == 0 || length > MAX_SECRET_NAME)
        return NULL;
    for (size_t i = 0; i < length; i++) {
        uint8_t letter = (uint8_t)name[i];
        if (letter > 127 || !(isalnum(letter) || letter == '_' || letter == '-'))
            return NULL;
        folded[i] = (char)tolower(letter);
    }
    return json_string_value(parley_keep(self, json_stringn(folded, length)));
}

static int refuse_unknown(struct cloche_error *err)
{
    return error_typed(err, -ENOENT, "secret_not_found", "The secret was not found");
}

json_t *secret_search(struct parley *self, const char *key, const char *value,
                      struct cloche_error *err)
{
    auto_json json_t *all = NULL;
    if (ops_call(&self->visit->call, "secret.list", NULL, &all, err) < 0)
        return NULL;
    size_t i = 0;
    json_t *secret = NULL;
    json_array_foreach(get_member(all, "items"), i, secret)
        if (text_equal(get_text(secret, key), value))
            return parley_keep(self, json_incref(secret));
    refuse_unknown(err);
    return NULL;
}

/* Runs an operation on the secret that the path names, by its id or its name. */
static json_t *ask_secret(struct parley *self, const char *operation, json_t *args,
                          struct cloche_error *err)
{
    auto_json json_t *taken = args;
    const json_t *part = get_member(self->parts, "secret");
    const char *name = secret_fold_name(self, json_string_value(part), json_string_length(part));
    if (!name)
        refuse_unknown(err);
    else if (text_after(name, ID_PREFIX))
        name = get_text(secret_search(self, "id", text_after(name, ID_PREFIX), err), "name");
    return name ? parley_ask(self, operation,
                             set_text(taken, "name", name) < 0 ? NULL : take_ptr(&taken), err)
                : NULL;
}

static json_t *view(const json_t *secret, bool with_placeholder)
{
    const char *own = get_text(secret, "placeholder");
    bool randomized = own && text_after(own, RANDOMIZED);
    json_t *metadata = json_object();
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(get_member(secret, "metadata"), key, value)
        if (json_is_string(value))
            json_object_set(metadata, key, value);
    return json_pack(
        "{s:s+,s:O,s:O,s:o,s:O,s:O,s:b,s:o*}", "secretID", ID_PREFIX, get_text(secret, "id"),
        "name", get_member(secret, "name"), "currentVersion", get_member(secret, "version"),
        "metadata", metadata, "createdAt", get_member(secret, "created_at"), "updatedAt",
        get_member(secret, "updated_at"), "randomizedPlaceholder", randomized, "placeholder",
        !with_placeholder ? NULL
        : randomized      ? json_sprintf("${%s}", own)
                          : json_sprintf(SECRET_OPENING "%s}", get_text(secret, "name")));
}

static int answer(struct parley *self, unsigned status, const json_t *secret, bool with_placeholder,
                  struct cloche_error *err)
{
    return secret ? parley_answer(self, status, view(secret, with_placeholder), err)
                  : negative(err->code);
}

static int check_key(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)value;
    return strlen(key) > 128 ? error_say(err, -EINVAL, "a key has up to 128 bytes") : 0;
}

static const struct field version_fields[] = {
    /* Not text, whose check would quote it. */
    { "value", .type = FIELD_ANY, .required = true, .max = MAX_SECRET_BYTES },
    { "metadata", .type = FIELD_TEXT, SHAPE_MAP, .max = 1024, .max_items = 32, .check = check_key },
    { 0 },
};

static const struct field create_fields[] = {
    { .fields = version_fields },
    { "name", .type = FIELD_TEXT, .required = true, .min = 1, .max = MAX_SECRET_NAME },
    { "randomizedPlaceholder", .type = FIELD_FLAG },
    { 0 },
};

static PARLEY_HANDLER(create)
{
    if (schema_check(create_fields, self->body, err) < 0)
        return negative(err->code);
    const char *given = get_text(self->body, "name");
    const char *name = secret_fold_name(self, given, strlen(given));
    if (!name || text_after(name, ID_PREFIX))
        return error_invalid(
            err, "name", "name: use letters, digits, _ and -, and do not start with " ID_PREFIX);
    char random[33];
    auto_json json_t *args = schema_select(version_fields, self->body);
    if (set_text(args, "name", name) < 0 ||
        (get_flag(self->body, "randomizedPlaceholder") &&
         (random_hex(random, sizeof(random)) < 0 ||
          set_member(args, "placeholder", json_sprintf(RANDOMIZED "%s", random)) < 0)))
        return error_oom(err);
    return answer(self, 201, parley_ask(self, "secret.create", take_ptr(&args), err), true, err);
}

static PARLEY_HANDLER(update)
{
    return schema_check(version_fields, self->body, err) < 0
               ? negative(err->code)
               : answer(self, 200, ask_secret(self, "secret.update", json_copy(self->body), err),
                        false, err);
}

static PARLEY_HANDLER(get)
{
    const char *wanted = parley_query(self, "includePlaceholder");
    return answer(self, 200, ask_secret(self, "secret.get", json_object(), err),
                  !wanted || strcasecmp(wanted, "false") != 0, err);
}

static PARLEY_HANDLER(destroy)
{
    return ask_secret(self, "secret.remove", json_object(), err) ? parley_acknowledge(self, 204)
                                                                 : negative(err->code);
}

static PARLEY_HANDLER(list)
{
    const json_t *all = parley_ask(self, "secret.list", json_object(), err);
    auto_json json_t *items = json_array();
    size_t i = 0;
    json_t *secret = NULL;
    json_array_foreach(get_member(all, "items"), i, secret)
        if (add_item(items, json_pack("[O,o]", get_member(secret, "name"), view(secret, true))) < 0)
            return error_oom(err);
    return all ? answer_page(self, items, false, err) : negative(err->code);
}

const struct dialect_route secret_routes[] = {
    { "POST /secrets", "e2b.secret_create", create },
    { "GET /secrets", "e2b.secret_list", list },
    { "GET /secrets/{secret}", "e2b.secret_get", get },
    { "POST /secrets/{secret}", "e2b.secret_update", update },
    { "DELETE /secrets/{secret}", "e2b.secret_delete", destroy },
    { 0 },
};
