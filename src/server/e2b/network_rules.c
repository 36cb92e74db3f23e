/* From E2B's rules, which set headers by domain, to injections. No message may quote a header. */
#include <ctype.h>

#include "model/network.h"
#include "server/e2b/network.h"

#define IDENTITY_OPENING "${e2b.identity."

static const struct field transform_fields[] = {
    { "headers", .type = FIELD_ANY, SHAPE_MAP, .max = INT32_MAX, .max_items = 32 },
    { 0 },
};

static const struct field rule_fields[] = {
    { "transform", .type = FIELD_OBJECT, .fields = transform_fields },
    { 0 },
};

/* The secret that the text between SECRET_OPENING and "}" stands for. */
static json_t *find_named(struct parley *self, const char *text, size_t length, bool *randomized,
                          struct cloche_error *err)
{
    const char *name = secret_fold_name(self, text, length);
    char placeholder[300];
    snprintf(placeholder, sizeof(placeholder), "e2b.secrets.%.*s", (int)LESSER(length, 256), text);
    bool random = text_after(placeholder, RANDOMIZED);
    json_t *secret = random ? secret_search(self, "placeholder", placeholder, err)
                     : name ? parley_ask(self, "secret.get", json_pack("{s:s}", "name", name), err)
                            : NULL;
    const char *own = get_text(secret, "placeholder");
    *randomized |= random;
    if (secret && (random || !own || !text_after(own, RANDOMIZED)))
        return secret;
    if (secret)
        error_invalid(err, "rules", "the secret '%s' goes only by its randomized placeholder",
                      name);
    else if (!name || err->code == -ENOENT)
        error_invalid(err, "rules", "there is no secret '%s'", name ? name : "of that placeholder");
    return NULL;
}

/* Writes the value as an injection has it, and adds the secrets that it names to target. */
static int translate_value(struct parley *self, const char *text, json_t *target, bool *randomized,
                           struct buffer *out, struct cloche_error *err)
{
    if (strstr(text, IDENTITY_OPENING))
        return error_say(err, -EOPNOTSUPP, "this server issues no identity tokens");
    while (*text) {
        const char *name = text_after(text, SECRET_OPENING);
        const char *end = name ? strchr(name, '}') : NULL;
        if (!end) {
            buffer_add(out, *text == '$' ? "$$" : text, *text == '$' ? 2 : 1);
            text++;
            continue;
        }
        const char *stored =
            get_text(find_named(self, name, (size_t)(end - name), randomized, err), "name");
        if (!stored)
            return negative(err->code);
        struct secret_name own = secret_name_for(RULE_SECRET_PREFIX, stored);
        if (set_member(member_or_new(target, "secrets", json_object), own.text,
                       json_pack("{s:s,s:[]}", "stored", stored, "in")) < 0)
            return error_oom(err);
        buffer_add_format(out, "${%s}", own.text);
        text = end + 1;
    }
    return buffer_text(out) ? 0 : error_oom(err);
}

/* A later rule's header takes the place of an earlier one's, in any case of letters. */
static int make_room(json_t *injection, const char *name, bool randomized, struct cloche_error *err)
{
    json_t *headers = get_member(injection, "headers");
    const char *old = NULL;
    json_t *value = NULL;
    json_object_foreach(headers, old, value) {
        if (strcasecmp(old, name) != 0)
            continue;
        if (randomized || get_member(get_member(injection, "expected"), old))
            return error_invalid(err, "rules",
                                 "one with a randomized placeholder cannot be repeated");
        return json_object_del(headers, old);
    }
    return 0;
}

/* Returns 1 if it holds a randomized placeholder, which is a credential of sorts. */
static int add_header(struct parley *self, const char *name, const json_t *value, json_t *injection,
                      json_t *target, struct cloche_error *err)
{
    const char *text = json_string_value(value);
    if (!text || strlen(text) != json_string_length(value))
        return error_invalid(err, "rules", "give text");
    text += strspn(text, " \t");
    size_t length = strlen(text);
    while (length > 0 && isblank((uint8_t)text[length - 1]))
        length--;
    auto_free char *trimmed = strndup(text, length);
    auto_buffer struct buffer translated = { 0 };
    bool randomized = false;
    if (!trimmed)
        return error_oom(err);
    if (translate_value(self, trimmed, target, &randomized, &translated, err) < 0 ||
        make_room(injection, name, randomized, err) < 0)
        return negative(err->code);
    if (set_text(get_member(injection, "headers"), name, buffer_text(&translated)) < 0 ||
        (randomized &&
         set_text(member_or_new(injection, "expected", json_object), name, trimmed) < 0))
        return error_oom(err);
    return randomized;
}

/* Takes the headers that may not be shown out of rule. */
static int add_rule(struct parley *self, json_t *rule, json_t *injection, json_t *target,
                    struct cloche_error *err)
{
    int r = schema_check(rule_fields, rule, err);
    json_t *headers = r < 0 ? NULL : get_member(get_member(rule, "transform"), "headers");
    const char *name = NULL;
    json_t *value = NULL;
    void *next = NULL;
    json_object_foreach_safe(headers, next, name, value)
    {
        int hidden = add_header(self, name, value, injection, target, err);
        if (hidden < 0)
            return error_wrap(err, hidden, "%.64s", name);
        if (hidden)
            json_object_del(headers, name);
    }
    return r;
}

/* An exact name comes before any wildcard, and a longer wildcard before a shorter. */
static size_t rank_of(const json_t *injection)
{
    const char *host = json_string_value(json_array_get(get_member(injection, "hosts"), 0));
    return *host == '*' ? strlen(host) : SIZE_MAX;
}

static int add_domain(struct parley *self, const char *domain, const json_t *rules, json_t *shown,
                      json_t *target, struct cloche_error *err)
{
    struct destination parsed;
    if (destination_parse(domain, &parsed, err) < 0 || !*parsed.name || parsed.port ||
        !json_is_array(rules))
        return error_invalid(err, "rules", "give a list of rules for a NAME or a *.NAME");
    char host[MAX_HOST_NAME + 3];
    snprintf(host, sizeof(host), "%s%s", parsed.below ? "*." : "", parsed.name);
    if (get_member(shown, host))
        return error_invalid(err, "rules", "that domain is given twice");
    json_t *copy = json_deep_copy(rules);
    auto_json json_t *injection = json_pack("{s:[s],s:{}}", "hosts", host, "headers");
    json_t *all = member_or_new(target, "injections", json_array);
    if (set_member(shown, host, copy) < 0 || !injection)
        return error_oom(err);
    for (size_t i = 0; i < json_array_size(copy); i++)
        if (add_rule(self, json_array_get(copy, i), injection, target, err) < 0)
            return negative(err->code);
    size_t place = 0;
    while (place < json_array_size(all) &&
           rank_of(json_array_get(all, place)) >= rank_of(injection))
        place++;
    return json_array_insert(all, place, injection) < 0 ? error_oom(err) : 0;
}

/* A domain without headers need not be intercepted, unless it keeps a wildcard's from applying. */
static void drop_idle(json_t *injections)
{
    for (size_t i = json_array_size(injections); i-- > 0;) {
        const json_t *each = json_array_get(injections, i);
        bool has_headers = json_object_size(get_member(each, "headers")) > 0;
        if (has_headers && rank_of(each) != SIZE_MAX)
            return;
        if (!has_headers)
            json_array_remove(injections, i);
    }
}

json_t *rules_translate(struct parley *self, json_t *rules, json_t *target,
                        struct cloche_error *err)
{
    json_t *shown = parley_keep(self, json_object());
    const char *domain = NULL;
    json_t *list = NULL;
    if (!shown)
        error_oom(err);
    json_object_foreach(shown ? rules : NULL, domain, list)
        if (add_domain(self, domain, list, shown, target, err) < 0) {
            error_wrap(err, err->code, "rules: %.64s", domain);
            return NULL;
        }
    drop_idle(get_member(target, "injections"));
    return shown;
}
