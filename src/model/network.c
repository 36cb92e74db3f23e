/* The parts of a spec that are about the network. No message here may quote a secret. */
#include "model/network.h"

#include <stdio.h>

#include "base/text.h"

#define ALPHANUMERICS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789"

static const char *const actions[] = { "allow", "deny", NULL };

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
    out->socks = text && text_after(text, "socks5://");
    const char *rest = !text                         ? NULL
                       : out->socks                  ? text + strlen("socks5://")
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
                         "it is not the URL of a proxy; give http://[USER:PASSWORD@]HOST:PORT, or "
                         "the same with socks5://");
    snprintf(out->host, sizeof(out->host), "%s",
             *parsed.name ? parsed.name : address_format(&parsed.network).text);
    out->port = parsed.port ? parsed.port : out->socks ? 1080 : 80;
    snprintf(out->shown, sizeof(out->shown), "%s://%s", out->socks ? "socks5" : "http", host);
    return 0;
}

const char *proxy_credentials(const json_t *kept, const char *shown)
{
    const json_t *proxies = get_member(kept, "proxies");
    return !shown ? NULL : proxies ? get_text(proxies, shown) : get_text(kept, "proxy");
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

int check_new_proxy(const char *key, const json_t *value, struct cloche_error *err)
{
    return text_equal(json_string_value(value), "") ? 0 : check_proxy(key, value, err);
}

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
    { "proxy", "An HTTP or SOCKS5 proxy for TCP to go through, as a URL.", FIELD_ANY,
      .max = MAX_PROXY_URL, .check = check_proxy },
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
    return host[strspn(host, ALPHANUMERICS "-.:[]{}")]
               ? error_say(err, -EINVAL, "give a host such as localhost:" PORT_SLOT)
               : 0;
}

const struct field ingress_fields[] = {
    { "public", "Whoever knows its id reaches its ports by their host names, with no key.",
      .type = FIELD_FLAG },
    { "host", "The Host that its programs are sent, with " PORT_SLOT " for the port.", FIELD_TEXT,
      .min = 1, .max = 255, .check = check_mask },
    { "https_ports", "Those on which the program speaks TLS. Its certificate is not checked.",
      FIELD_INTEGER, SHAPE_LIST, .min = 2, .max = UINT16_MAX, .max_items = 256 },
    { 0 },
};
