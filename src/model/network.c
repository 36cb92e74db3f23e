/* The parts of a spec that are about the network. No message here may quote a secret. */
#include "model/network.h"

#include <stdio.h>

#include "base/text.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"
#define DIGITS "0123456789"

static const char *const actions[] = { "allow", "deny", NULL };
static const char *const place_names[] = { "header", "path", "query", "body", NULL };

static int check_mode(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    if (net_mode_find(json_string_value(value)) >= 0)
        return 0;
    return error_say(err, -EINVAL, "'%s' is not known; use one of: none, public, non-local, all",
                     json_string_value(value));
}

int check_destination(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    return destination_parse(json_string_value(value), &(struct destination){ 0 }, err);
}

int proxy_url_parse(const char *text, struct proxy_url *out, struct cloche_error *err)
{
    *out = (struct proxy_url){ 0 };
    const char *rest = !text                         ? NULL
                       : text_after(text, "http://") ? text + strlen("http://")
                       : strstr(text, "://")         ? NULL
                                                     : text;
    const char *at = rest ? strrchr(rest, '@') : NULL;
    const char *start = at ? at + 1 : rest;
    char host[MAX_HOST_NAME + 10];
    struct destination parsed;
    if (!rest ||
        (at && text_format(out->credentials, sizeof(out->credentials), "%.*s", (int)(at - rest),
                           rest) < 0) ||
        text_format(host, sizeof(host), "%.*s", (int)strcspn(start, "/"), start) < 0 ||
        destination_parse(host, &parsed, err) < 0 || parsed.below ||
        (!*parsed.name && parsed.prefix < WHOLE_ADDRESS))
        return error_say(err, -EINVAL,
                         "it is not the URL of a proxy; give http://[USER:PASSWORD@]HOST:PORT");
    snprintf(out->host, sizeof(out->host), "%s",
             *parsed.name ? parsed.name : address_format(&parsed.network).text);
    out->port = parsed.port ? parsed.port : 80;
    snprintf(out->shown, sizeof(out->shown), "http://%s", host);
    return 0;
}

static int check_proxy(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    return proxy_url_parse(json_string_value(value), &(struct proxy_url){ 0 }, err);
}

static const struct field rule_fields[] = {
    { "action", "What happens to what matches.", FIELD_TEXT, .required = true, .choices = actions },
    { "target", "NAME, *.NAME, an address or a CIDR, with an optional port.", FIELD_TEXT,
      .required = true, .min = 1, .max = 300, .check = check_destination },
    { 0 },
};

const struct field network_fields[] = {
    { "mode", "The kinds of address in reach: none, public, non-local or all. Default: public.",
      FIELD_TEXT, .min = 1, .max = 32, .check = check_mode },
    { "rules", "The first that matches decides.", FIELD_OBJECT, SHAPE_LIST, .max_items = MAX_RULES,
      .fields = rule_fields },
    { "default_action", "For what no rule matches. Default: deny if any rule allows, else allow.",
      FIELD_TEXT, .choices = actions },
    { "ceiling", "No rule opens more than this mode reaches. A server sets it.", FIELD_TEXT,
      .choices = net_mode_names },
    /* Not text, whose check would quote it. */
    { "proxy", "An HTTP proxy for TCP to go through, as a URL.", FIELD_ANY, .max = 1024,
      .check = check_proxy },
    { "no_proxy", "Destinations that are reached without it.", FIELD_TEXT, SHAPE_LIST, .min = 1,
      .max = 300, .max_items = 256, .check = check_destination },
    { 0 },
};

static int check_address(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    if (address_parse(json_string_value(value), &(struct address){ 0 }) == 0)
        return 0;
    return error_say(err, -EINVAL,
                     "'%s' is not an address; give one such as 127.0.0.1, 0.0.0.0 or ::1",
                     json_string_value(value));
}

const struct field port_fields[] = {
    { "guest_port", "The port inside.", FIELD_INTEGER, .required = true, .min = 2,
      .max = UINT16_MAX },
    { "host_port", "Default: 0, which is a free one.", FIELD_INTEGER, .max = UINT16_MAX },
    { "host_address", "Default: 127.0.0.1.", FIELD_TEXT, .min = 1, .max = 64,
      .check = check_address },
    { "protocol", "Default: tcp.", FIELD_TEXT,
      .choices = (const char *const[]){ "tcp", "udp", NULL } },
    { 0 },
};

static int check_mask(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    const char *host = json_string_value(value);
    return host[strspn(host, LETTERS DIGITS "-.:[]{}")]
               ? error_say(err, -EINVAL, "give a host such as localhost:" PORT_SLOT)
               : 0;
}

const struct field ingress_fields[] = {
    { "public", "Whoever knows its id reaches its ports by their host names, with no key.",
      .type = FIELD_FLAG },
    { "host", "The Host that its programs are sent, with " PORT_SLOT " for the port.", FIELD_TEXT,
      .min = 1, .max = 255, .check = check_mask },
    { 0 },
};

static int check_host(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    struct destination host;
    int r = destination_parse(json_string_value(value), &host, err);
    if (r == 0 &&
        (*host.name ? host.below && !strchr(host.name, '.') : host.prefix < WHOLE_ADDRESS))
        return error_say(err, -EINVAL, "'%s' is too wide for a secret; name its hosts",
                         json_string_value(value));
    return r;
}

static bool fits_in_header(const json_t *value)
{
    const char *text = json_string_value(value);
    for (size_t i = 0; i < json_string_length(value); i++)
        if (((uint8_t)text[i] < ' ' && text[i] != '\t') || text[i] == 0x7f)
            return false;
    return true;
}

static int check_header(const char *name, const json_t *value, struct cloche_error *err)
{
    static const char *const framing[] = { "host",       "content-length", "transfer-encoding",
                                           "connection", "upgrade",        "accept-encoding" };
    for (size_t i = 0; i < ARRAY_SIZE(framing); i++)
        if (strcasecmp(name, framing[i]) == 0)
            return error_say(err, -EINVAL, "that header cannot be set");
    if (!*name || name[strspn(name, LETTERS DIGITS "-.")] || !fits_in_header(value) ||
        !strstr(json_string_value(value), SECRET_SLOT))
        return error_say(err, -EINVAL,
                         "give a header such as 'Authorization: Bearer " SECRET_SLOT "'");
    return 0;
}

const struct field secret_fields[] = {
    { "hosts", "Who may get it: NAME or *.NAME, with an optional port.", FIELD_TEXT, SHAPE_LIST,
      .required = true, .min = 1, .max = 300, .max_items = 64, .check = check_host },
    { "value", "A string. It is never given back.", FIELD_ANY, .max = MAX_SECRET_BYTES },
    { "in", "Where its placeholder is swapped. Default: header; with headers, nowhere.", FIELD_TEXT,
      SHAPE_LIST, .max_items = 8, .choices = place_names },
    { "headers", "Set in every request, with " SECRET_SLOT " for the value.", FIELD_TEXT, SHAPE_MAP,
      .max = 1024, .max_items = 16, .check = check_header },
    { "placeholder", "What the sandbox has in its place. Default: a random word.", FIELD_TEXT,
      .min = 8, .max = 256 },
    { 0 },
};

unsigned secret_places(const json_t *secret)
{
    const json_t *list = get_member(secret, "in");
    unsigned places = list || json_object_size(get_member(secret, "headers")) ? 0 : IN_HEADER;
    for (size_t i = 0; i < json_array_size(list); i++)
        places |=
            1U << (unsigned)text_index(place_names, json_string_value(json_array_get(list, i)));
    return places;
}

int check_secret(const char *name, const json_t *secret, struct cloche_error *err)
{
    const json_t *value = get_member(secret, "value");
    const char *placeholder = get_text(secret, "placeholder");
    if (!*name || strchr(DIGITS, *name) || name[strspn(name, LETTERS DIGITS)] || strlen(name) > 128)
        return error_say(err, -EINVAL, "a secret has the name of a variable, such as API_TOKEN");
    if (json_array_size(get_member(secret, "hosts")) == 0)
        return error_say(err, -EINVAL, "hosts: is empty; name who may get it");
    if (placeholder && placeholder[strspn(placeholder, LETTERS DIGITS "-.")])
        return error_say(err, -EINVAL, "placeholder: use only letters, digits and any of _ - .");
    if (value && (json_string_length(value) == 0 ||
                  strlen(json_string_value(value)) != json_string_length(value)))
        return error_say(err, -EINVAL, "value: must be text that is not empty");
    if ((secret_places(secret) & IN_HEADER || get_member(secret, "headers")) &&
        !fits_in_header(value))
        return error_say(err, -EINVAL,
                         "its value holds a line break or another control character, which no "
                         "header can; remove that");
    return 0;
}
