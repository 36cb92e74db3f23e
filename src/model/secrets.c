/* What the gateway puts into requests. Trusts no input, and no message here may quote a value. */
#include "model/secrets.h"

#include <ctype.h>
#include <stdio.h>

#include "base/text.h"
#include "model/policy.h"

#define CAPITALS "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define LETTERS "abcdefghijklmnopqrstuvwxyz_" CAPITALS
#define DIGITS "0123456789"

static const char *const place_names[] = { "header", "path", "query", "body", NULL };

static int check_host(const char *text, bool whole_domains, struct cloche_error *err)
{
    struct destination host;
    int r = destination_parse(text, &host, err);
    if (r == 0 && (*host.name ? host.below && !whole_domains && !strchr(host.name, '.')
                              : host.prefix < WHOLE_ADDRESS))
        return error_say(err, -EINVAL, "'%s' is too wide for a secret; name its hosts", text);
    return r;
}

static int check_secret_host(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    return check_host(json_string_value(value), false, err);
}

static int check_injection_host(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    return check_host(json_string_value(value), true, err);
}

bool fits_in_header(const char *text)
{
    for (; *text; text++)
        if (((uint8_t)*text < ' ' && *text != '\t') || *text == 0x7f)
            return false;
    return true;
}

static bool is_plain_text(const json_t *value)
{
    return json_is_string(value) && strlen(json_string_value(value)) == json_string_length(value);
}

static int check_header(const char *name, const json_t *value, struct cloche_error *err)
{
    static const char *const framing[] = { "host",       "content-length", "transfer-encoding",
                                           "connection", "upgrade",        "accept-encoding" };
    for (size_t i = 0; i < ARRAY_SIZE(framing); i++)
        if (strcasecmp(name, framing[i]) == 0)
            return error_say(err, -EINVAL, "that header cannot be set");
    if (!*name || name[strspn(name, LETTERS DIGITS "-.!#$%&'*+^`|~")] || strlen(name) > 256 ||
        !is_plain_text(value) || !fits_in_header(json_string_value(value)))
        return error_say(err, -EINVAL,
                         "give the name of a header, and text without control characters");
    return 0;
}

static int check_slotted_header(const char *name, const json_t *value, struct cloche_error *err)
{
    int r = check_header(name, value, err);
    if (r == 0 && !strstr(json_string_value(value), SECRET_SLOT))
        return error_say(err, -EINVAL,
                         "give a header such as 'Authorization: Bearer " SECRET_SLOT "'");
    return r;
}

int check_secret_value(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    return is_plain_text(value) && json_string_length(value) > 0
               ? 0
               : error_say(err, -EINVAL, "must be text that is not empty");
}

int check_stored_name(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    const char *name = json_string_value(value);
    if (*name == '.' || name[strspn(name, LETTERS DIGITS "-.")])
        return error_say(err, -EINVAL,
                         "use only letters, digits, _ and -, and dots after the first");
    return 0;
}

int check_placeholder(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    const char *text = json_string_value(value);
    return text[strspn(text, LETTERS DIGITS "-.")]
               ? error_say(err, -EINVAL, "use only letters, digits and any of _ - .")
               : 0;
}

const struct field secret_fields[] = {
    { "hosts",
      "Who may get it: NAME or *.NAME, with an optional port. Without any, it is for injections.",
      FIELD_TEXT, SHAPE_LIST, .min = 1, .max = 300, .max_items = 64, .check = check_secret_host },
    /* Not text, whose check would quote it. */
    { "value", "A string. It is never given back.", FIELD_ANY, .max = MAX_SECRET_BYTES,
      .check = check_secret_value },
    { "stored", "Instead of a value, the name of a stored secret, whose newest version is used.",
      FIELD_TEXT, .min = 1, .max = MAX_SECRET_NAME, .check = check_stored_name },
    { "in", "Where its placeholder is swapped. Default: header; with headers, nowhere.", FIELD_TEXT,
      SHAPE_LIST, .max_items = 8, .choices = place_names },
    { "headers", "Set in every request, with " SECRET_SLOT " for the value.", FIELD_TEXT, SHAPE_MAP,
      .max = 1024, .max_items = 16, .check = check_slotted_header },
    { "placeholder", "What the sandbox has in its place. Default: a random word.", FIELD_TEXT,
      .min = 8, .max = 256, .check = check_placeholder },
    { "value_id", "Cloche sets it, anew each time that an update gives a value.", FIELD_TEXT,
      .min = 1, .max = 32 },
    { 0 },
};

static unsigned read_places(const json_t *list)
{
    unsigned places = 0;
    for (size_t i = 0; i < json_array_size(list); i++)
        places |=
            1U << (unsigned)text_index(place_names, json_string_value(json_array_get(list, i)));
    return places;
}

unsigned swap_places(const json_t *swap)
{
    return get_member(swap, "in") ? read_places(get_member(swap, "in")) : IN_HEADER;
}

unsigned secret_places(const json_t *secret)
{
    return get_member(secret, "hosts") && !json_object_size(get_member(secret, "headers"))
               ? swap_places(secret)
               : read_places(get_member(secret, "in"));
}

int check_secret(const char *name, const json_t *secret, struct cloche_error *err)
{
    const json_t *hosts = get_member(secret, "hosts");
    if (!*name || strchr(DIGITS, *name) || name[strspn(name, LETTERS DIGITS)] ||
        strlen(name) > MAX_SECRET_NAME)
        return error_say(err, -EINVAL, "a secret has the name of a variable, such as API_TOKEN");
    if (json_array_size(hosts) == 0 &&
        (hosts || secret_places(secret) || get_member(secret, "headers")))
        return error_say(err, -EINVAL, "hosts: is empty; name who may get it");
    if (get_member(secret, "value") && get_member(secret, "stored"))
        return error_say(err, -EINVAL, "give a value or the name of a stored secret, not both");
    return 0;
}

struct value_key secret_key(const char *name, const json_t *secret)
{
    const char *id = get_text(secret, "value_id");
    struct value_key key;
    snprintf(key.text, sizeof(key.text), "%s%s%s", name, id ? "." : "", id ? id : "");
    return key;
}

int piece_next(const char **rest, struct piece *out)
{
    const char *at = *rest;
    *out = (struct piece){ at, strcspn(at, "$") };
    if (*at != '$') {
        *rest += out->length;
        return *at != '\0';
    }
    size_t length = at[1] == '{' ? strspn(at + 2, LETTERS DIGITS) : 0;
    if (at[1] == '$')
        out->length = 1;
    else if (length > 0 && length <= MAX_SECRET_NAME && at[2 + length] == '}')
        out->text = NULL;
    else
        return -EINVAL;
    memcpy(out->secret, at + 2, length);
    *rest += length ? length + strlen("${}") : strlen("$$");
    return 1;
}

static int check_injected_header(const char *name, const json_t *value, struct cloche_error *err)
{
    const char *rest = json_string_value(value);
    struct piece piece;
    int r = check_header(name, value, err);
    if (r < 0)
        return r;
    while ((r = piece_next(&rest, &piece)) > 0)
        continue;
    return r < 0 ? error_say(err, r, "write ${NAME} for a secret, and $$ for a dollar sign") : 0;
}

static int check_method(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    const char *text = json_string_value(value);
    return text[strspn(text, CAPITALS "-_")]
               ? error_say(err, -EINVAL, "'%s' is not a method; give one such as GET", text)
               : 0;
}

static int check_path(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    const char *text = json_string_value(value);
    const char *odd = strpbrk(text, "*?# ");
    if (*text != '/' || (odd && !text_equal(odd, "*")))
        return error_say(err, -EINVAL, "'%s' is not a path; give one such as /v1/items or /v1/*",
                         text);
    return 0;
}

static int check_swapped(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    return fits_in_header(json_string_value(value))
               ? 0
               : error_say(err, -EINVAL, "must not hold a control character");
}

static const struct field swap_fields[] = {
    { "placeholder", "The text to look for.", FIELD_TEXT, .required = true, .min = 1, .max = 256,
      .check = check_swapped },
    { "secret", "The secret whose value takes its place.", FIELD_TEXT, .required = true, .min = 1,
      .max = MAX_SECRET_NAME },
    { "in", "Where. Default: header.", FIELD_TEXT, SHAPE_LIST, .max_items = 8,
      .choices = place_names },
    { 0 },
};

const struct field injection_fields[] = {
    { "hosts", "NAME or *.NAME, with an optional port. This does not allow them.", FIELD_TEXT,
      SHAPE_LIST, .required = true, .min = 1, .max = 300, .max_items = 64,
      .check = check_injection_host },
    { "scheme", "Default: https. Over http, whoever is on the way can read the values.", FIELD_TEXT,
      .choices = (const char *const[]){ "https", "http", NULL } },
    { "methods", "Default: all.", FIELD_TEXT, SHAPE_LIST, .min = 1, .max = 32, .max_items = 32,
      .check = check_method },
    { "paths", "Each is exact, or with a final * a start. Default: all.", FIELD_TEXT, SHAPE_LIST,
      .min = 1, .max = 1024, .max_items = 64, .check = check_path },
    { "headers", "To set, with ${NAME} for a secret's value and $$ for a dollar sign.", FIELD_ANY,
      SHAPE_MAP, .max = 8 << 10, .max_items = 32, .check = check_injected_header },
    { "expected", "Each of these headers is set only if it is sent with this value; else dropped.",
      FIELD_ANY, SHAPE_MAP, .max = 8 << 10, .max_items = 32, .check = check_header },
    { "swaps", "Placeholders of your own choosing.", FIELD_OBJECT, SHAPE_LIST, .max_items = 64,
      .fields = swap_fields },
    { 0 },
};

int check_injection(const char *key, const json_t *injection, struct cloche_error *err)
{
    (void)key;
    static const char *const lists[] = { "hosts", "methods", "paths" };
    for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
        if (get_member(injection, lists[i]) && !json_array_size(get_member(injection, lists[i])))
            return error_say(err, -EINVAL, "%s: is empty, so nothing would match", lists[i]);
    json_t *headers = get_member(injection, "headers");
    const char *name = NULL;
    const char *other = NULL;
    json_t *value = NULL;
    json_object_foreach(get_member(injection, "expected"), name, value)
        if (!get_member(headers, name))
            return error_say(err, -EINVAL, "expected: %s is not among its headers", name);
    json_object_foreach(headers, name, value)
        json_object_foreach(headers, other, value)
            if (name != other && strcasecmp(name, other) == 0)
                return error_say(err, -EINVAL, "headers: %s is given twice", name);
    return 0;
}

/* The places of each secret that the injection names. */
static json_t *find_uses(const json_t *injection)
{
    auto_json json_t *uses = json_object();
    const json_t *swaps = get_member(injection, "swaps");
    const char *name = NULL;
    json_t *value = NULL;
    struct piece piece;
    int r = 0;
    json_object_foreach(get_member(injection, "headers"), name, value)
        for (const char *rest = json_string_value(value); piece_next(&rest, &piece) > 0;)
            r |= piece.text ? 0 : set_integer(uses, piece.secret, IN_HEADER);
    for (size_t i = 0; i < json_array_size(swaps); i++) {
        name = get_text(json_array_get(swaps, i), "secret");
        r |= set_integer(uses, name,
                         get_integer(uses, name, 0) | swap_places(json_array_get(swaps, i)));
    }
    return r < 0 ? NULL : take_ptr(&uses);
}

json_t *injections_uses(const json_t *injections)
{
    auto_json json_t *all = json_object();
    for (size_t i = 0; i < json_array_size(injections); i++) {
        auto_json json_t *uses = find_uses(json_array_get(injections, i));
        const char *name = NULL;
        json_t *places = NULL;
        if (!uses)
            return NULL;
        json_object_foreach(uses, name, places)
            if (set_integer(all, name, get_integer(all, name, 0) | json_integer_value(places)) < 0)
                return NULL;
    }
    return take_ptr(&all);
}

int secrets_check(const json_t *spec, struct cloche_error *err)
{
    json_t *secrets = get_member(spec, "secrets");
    auto_json json_t *uses = injections_uses(get_member(spec, "injections"));
    const char *name = NULL;
    json_t *item = NULL;
    if (!uses)
        return error_oom(err);
    if (json_object_size(secrets) > MAX_SECRETS)
        return error_invalid(err, "secrets", "secrets: that makes more than %d; remove some",
                             MAX_SECRETS);
    /* So whoever may change the injections cannot send a value past the hosts that it came with. */
    json_object_foreach(uses, name, item)
        if (!get_member(secrets, name) || get_member(get_member(secrets, name), "hosts"))
            return error_invalid(err, "injections", "injections: the secret %s %s", name,
                                 get_member(secrets, name) ? "has hosts of its own; leave those out"
                                                           : "is not among the sandbox's secrets");
    json_object_foreach(secrets, name, item) {
        if (!get_member(item, "hosts") && !get_member(item, "in") && !get_member(uses, name))
            return error_invalid(err, "secrets",
                                 "secrets: %s has no hosts and is in no injection; name who may "
                                 "get it, or give it \"in\": [] to keep it for later",
                                 name);
        if (secret_places(item) && get_member(get_member(spec, "env"), name))
            return error_invalid(err, "secrets",
                                 "%s is both a secret and a variable; leave the variable out, "
                                 "since it gets the placeholder",
                                 name);
    }
    return 0;
}

int secret_check_fit(const json_t *spec, const char *name, const char *value,
                     struct cloche_error *err)
{
    if (fits_in_header(value))
        return 0;
    const json_t *secret = get_member(get_member(spec, "secrets"), name);
    auto_json json_t *uses = injections_uses(get_member(spec, "injections"));
    if ((secret_places(secret) | get_integer(uses, name, 0)) & IN_HEADER ||
        get_member(secret, "headers"))
        return error_invalid(err, "secrets",
                             "secrets: '%s': its value holds a line break or another control "
                             "character, which no header can; remove that",
                             name);
    return 0;
}

bool spec_intercepts(const json_t *spec)
{
    return json_object_size(get_member(spec, "secrets")) > 0 ||
           json_array_size(get_member(spec, "injections")) > 0;
}

/* Whether some server could read it as leading up: by "..", escaped or not, or escaped twice. */
static bool may_climb(const char *path, size_t length)
{
    size_t dots = 0;
    bool only_dots = true;
    for (size_t i = 0; i <= length; i++) {
        int byte = i < length ? path[i] : '/';
        if (byte == '%' && length - i > 2 && isxdigit((uint8_t)path[i + 1]) &&
            isxdigit((uint8_t)path[i + 2])) {
            byte = (int)strtol((char[]){ path[i + 1], path[i + 2], 0 }, NULL, 16);
            i += 2;
        }
        bool ends = strchr("/\\;#?", byte) != NULL;
        if (byte == '%' || (ends && only_dots && dots >= 2))
            return true;
        dots = ends ? 0 : dots + (byte == '.');
        only_dots = ends || (only_dots && (byte == '.' || isspace((uint8_t)byte)));
    }
    return false;
}

bool injection_covers(const json_t *injection, const char *method, const char *target)
{
    const json_t *methods = get_member(injection, "methods");
    const json_t *paths = get_member(injection, "paths");
    bool has_method = !methods;
    for (size_t i = 0; i < json_array_size(methods); i++)
        has_method |= text_equal(json_string_value(json_array_get(methods, i)), method);
    size_t length = strcspn(target, "?");
    bool has_path = !paths;
    for (size_t i = 0; has_method && i < json_array_size(paths); i++) {
        const char *path = json_string_value(json_array_get(paths, i));
        size_t fixed = strcspn(path, "*");
        has_path |= fixed <= length && memcmp(path, target, fixed) == 0 &&
                    (path[fixed] ? fixed == 1 || !may_climb(target, length) : fixed == length);
    }
    return has_method && has_path;
}
