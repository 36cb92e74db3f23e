/* A vault's bindings, and the injections that they stand for. */
#include <ctype.h>

#include "model/network.h"
#include "server/opensandbox/egress.h"

static int check_host(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    struct destination host;
    if (destination_parse(json_string_value(value), &host, err) == 0 && *host.name && !host.port)
        return 0;
    return error_say(err, -EINVAL, "'%s' is not a host; give NAME or *.NAME, without a port",
                     json_string_value(value));
}

static int check_port(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    return json_integer_value(value) == 80 || json_integer_value(value) == 443
               ? 0
               : error_say(err, -EINVAL, "the scheme decides the port, which is 80 or 443");
}

#define WORD(name, ...)                                             \
    {                                                               \
        name, .type = FIELD_TEXT, .min = 1, .max = 256, __VA_ARGS__ \
    }
#define WORDS(name, ...)                                                                          \
    {                                                                                             \
        name, .type = FIELD_TEXT, SHAPE_LIST, .min = 1, .max = 1024, .max_items = 64, __VA_ARGS__ \
    }

static const struct field match_fields[] = {
    WORDS("hosts", .required = true, .check = check_host),
    WORDS("schemes", .choices = (const char *const[]){ "https", "http", NULL }),
    WORDS("methods"),
    WORDS("paths"),
    { "ports", .type = FIELD_INTEGER, SHAPE_LIST, .max = UINT16_MAX, .max_items = 64,
      .check = check_port },
    { 0 },
};

static const struct field header_fields[] = {
    WORD("name", .required = true),
    WORD("credential", .required = true),
    { 0 },
};

static const struct field substitution_fields[] = {
    WORD("credential", .required = true),
    WORD("placeholder", .required = true),
    WORDS("in", .required = true,
          .choices = (const char *const[]){ "path", "query", "header", "body", NULL }),
    { 0 },
};

static const struct field auth_fields[] = {
    { "type", .type = FIELD_TEXT,
      .choices = (const char *const[]){ "bearer", "basic", "apiKey", "customHeaders", "passthrough",
                                        NULL } },
    WORD("credential"),
    WORD("name"),
    { "headers", .type = FIELD_OBJECT, SHAPE_LIST, .max_items = 32, .fields = header_fields },
    { "substitutions", .type = FIELD_OBJECT, SHAPE_LIST, .max_items = 64,
      .fields = substitution_fields },
    { 0 },
};

static int check_auth(const char *key, const json_t *auth, struct cloche_error *err)
{
    (void)key;
    const char *type = get_text(auth, "type");
    if (!type)
        return error_say(err, -EINVAL,
                         "give a type; this server has no credentials that are exchanged");
    const struct {
        const char *member;
        const char *types;
        bool given;
    } needs[] = {
        { "credential", "bearer basic apiKey", get_member(auth, "credential") },
        { "name", "apiKey", get_member(auth, "name") },
        { "headers", "customHeaders", json_array_size(get_member(auth, "headers")) },
    };
    for (size_t i = 0; i < ARRAY_SIZE(needs); i++)
        if (needs[i].given != text_has_word(needs[i].types, " ", type))
            return error_say(err, -EINVAL, "%s %s %s", type, needs[i].given ? "takes no" : "needs",
                             needs[i].member);
    return 0;
}

const struct field binding_fields[] = {
    WORD("name", .required = true),
    { "match", .type = FIELD_OBJECT, .required = true, .fields = match_fields },
    { "auth", .type = FIELD_OBJECT, .required = true, .fields = auth_fields, .check = check_auth },
    { 0 },
};

static const char *word_at(const json_t *list, size_t index)
{
    return json_string_value(json_array_get(list, index));
}

static int change_case(json_t *list, int (*change)(int))
{
    int r = 0;
    for (size_t i = 0; i < json_array_size(list); i++) {
        auto_free char *word = strdup(word_at(list, i));
        for (char *letter = word; letter && *letter; letter++)
            *letter = (char)change((unsigned char)*letter);
        r |= json_array_set_new(list, i, json_string(word));
    }
    return r;
}

json_t *binding_complete(const json_t *binding)
{
    auto_json json_t *whole = json_deep_copy(binding);
    auto_json json_t *defaults =
        json_pack("{s:[s],s:[s,s,s,s,s],s:[s]}", "schemes", "https", "methods", "GET", "POST",
                  "PUT", "PATCH", "DELETE", "paths", "/*");
    json_t *match = get_member(whole, "match");
    const char *name = NULL;
    json_t *usual = NULL;
    int r = defaults ? 0 : -ENOMEM;
    json_object_del(match, "ports");
    json_object_foreach(defaults, name, usual)
        r |= json_array_size(get_member(match, name)) ? 0 : json_object_set(match, name, usual);
    r |= change_case(get_member(match, "hosts"), tolower) |
         change_case(get_member(match, "methods"), toupper);
    return r < 0 ? NULL : take_ptr(&whole);
}

/* Whether all that the host narrow stands for is among what wide does. */
static bool host_holds(const char *wide, const char *narrow)
{
    struct destination outer;
    struct destination inner;
    struct cloche_error ignored;
    if (!wide || destination_parse(wide, &outer, &ignored) < 0 || !*outer.name ||
        destination_parse(narrow, &inner, &ignored) < 0)
        return false;
    return inner.below ? outer.below && (text_equal(outer.name, inner.name) ||
                                         destination_holds(&outer, inner.name, NULL))
                       : destination_holds(&outer, inner.name, NULL);
}

static bool path_holds(const char *wide, const char *narrow)
{
    size_t fixed = strcspn(wide, "*");
    return wide[fixed] ? strncmp(wide, narrow, fixed) == 0 : text_equal(wide, narrow);
}

static bool overlap(const json_t *one, const json_t *other)
{
    static const struct {
        const char *list;
        bool (*holds)(const char *wide, const char *narrow);
    } parts[] = { { "schemes", text_equal },
                  { "methods", text_equal },
                  { "paths", path_holds },
                  { "hosts", host_holds } };
    bool meet = true;
    for (size_t part = 0; meet && part < ARRAY_SIZE(parts); part++) {
        const json_t *these = get_member(get_member(one, "match"), parts[part].list);
        const json_t *those = get_member(get_member(other, "match"), parts[part].list);
        meet = false;
        for (size_t i = 0; !meet && i < json_array_size(these); i++)
            for (size_t j = 0; !meet && j < json_array_size(those); j++)
                meet = parts[part].holds(word_at(these, i), word_at(those, j)) ||
                       parts[part].holds(word_at(those, j), word_at(these, i));
    }
    return meet;
}

static bool is_allowed_by_name(const char *host, const json_t *rules)
{
    for (size_t i = 0; i < json_array_size(rules); i++)
        if (host_holds(get_text(json_array_get(rules, i), "target"), host))
            return text_equal(get_text(json_array_get(rules, i), "action"), "allow");
    return false;
}

int bindings_check(json_t *bindings, const json_t *rules, struct cloche_error *err)
{
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach(bindings, name, entry) {
        const json_t *binding = get_member(entry, "binding");
        const json_t *hosts = get_member(get_member(binding, "match"), "hosts");
        for (size_t i = 0; i < json_array_size(hosts); i++)
            if (!is_allowed_by_name(word_at(hosts, i), rules))
                return error_invalid(err, "bindings",
                                     "the binding '%s' needs an egress rule that allows %s", name,
                                     word_at(hosts, i));
        const char *other_name = NULL;
        json_t *other = NULL;
        json_object_foreach(bindings, other_name, other)
            if (strcmp(name, other_name) < 0 && overlap(binding, get_member(other, "binding")))
                return error_invalid(err, "bindings",
                                     "the bindings '%s' and '%s' can match the same request", name,
                                     other_name);
    }
    return 0;
}

static int find_credential(const json_t *user, const json_t *credentials, struct secret_name *out,
                           struct cloche_error *err)
{
    const char *name = get_text(user, "credential");
    *out = secret_name_for(CREDENTIAL_PREFIX, name);
    return get_member(credentials, name)
               ? 0
               : error_invalid(err, "bindings", "a binding names the unknown credential '%s'",
                               name);
}

/* user has a credential, and unless there is a scheme the header's name. */
static int add_header(json_t *headers, const json_t *user, const char *scheme,
                      const json_t *credentials, struct cloche_error *err)
{
    struct secret_name secret;
    const char *name = *scheme ? "Authorization" : get_text(user, "name");
    if (find_credential(user, credentials, &secret, err) < 0)
        return negative(err->code);
    if (get_member(headers, name))
        return error_invalid(err, "bindings", "a binding sets the header %s twice", name);
    return set_member(headers, name, json_sprintf("%s${%s}", scheme, secret.text)) < 0
               ? error_oom(err)
               : 0;
}

static int translate_auth(const json_t *auth, const json_t *credentials, json_t *injection,
                          struct cloche_error *err)
{
    const char *type = get_text(auth, "type");
    json_t *headers = member_or_new(injection, "headers", json_object);
    int r = !get_member(auth, "credential") ? 0
                                            : add_header(headers, auth,
                                                         text_equal(type, "bearer")  ? "Bearer "
                                                         : text_equal(type, "basic") ? "Basic "
                                                                                     : "",
                                                         credentials, err);
    size_t i = 0;
    json_t *each = NULL;
    json_array_foreach(get_member(auth, "headers"), i, each)
        r = r < 0 ? r : add_header(headers, each, "", credentials, err);
    json_array_foreach(get_member(auth, "substitutions"), i, each) {
        struct secret_name secret;
        if (r < 0 || find_credential(each, credentials, &secret, err) < 0)
            return negative(err->code);
        if (add_item(member_or_new(injection, "swaps", json_array),
                     json_pack("{s:O,s:s,s:O}", "placeholder", get_member(each, "placeholder"),
                               "secret", secret.text, "in", get_member(each, "in"))) < 0)
            return error_oom(err);
    }
    return r;
}

int binding_translate(const json_t *binding, const json_t *credentials, json_t *injections,
                      struct cloche_error *err)
{
    const json_t *match = get_member(binding, "match");
    const json_t *hosts = get_member(match, "hosts");
    const json_t *schemes = get_member(match, "schemes");
    for (size_t i = 0; i < json_array_size(schemes); i++) {
        int port = text_equal(word_at(schemes, i), "http") ? 80 : 443;
        json_t *injection = json_pack("{s:[],s:s}", "hosts", "scheme", word_at(schemes, i));
        if (add_item(injections, injection) < 0)
            return error_oom(err);
        int r = copy_members(injection, match, (const char *const[]){ "methods", "paths", NULL });
        for (size_t j = 0; j < json_array_size(hosts); j++)
            r |= add_item(get_member(injection, "hosts"),
                          json_sprintf("%s:%d", word_at(hosts, j), port));
        r = r < 0 ? error_oom(err)
                  : translate_auth(get_member(binding, "auth"), credentials, injection, err);
        if (r < 0)
            return r;
    }
    return 0;
}
