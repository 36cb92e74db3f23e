/* E2B's network settings, in which allow beats deny. */
#include "server/e2b/network.h"

#include <ctype.h>

#include "model/network.h"

#define EVERYTHING "0.0.0.0/0"

static int check_allowed(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    struct destination parsed;
    int r = destination_parse(json_string_value(value), &parsed, err);
    return r == 0 && parsed.port ? error_say(err, -EINVAL, "give a destination without a port") : r;
}

static int check_denied(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    struct destination parsed;
    if (destination_parse(json_string_value(value), &parsed, err) == 0 && !*parsed.name &&
        !parsed.port)
        return 0;
    return error_say(err, -EINVAL, "'%s' is not an address or a CIDR", json_string_value(value));
}

static int check_resolver(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    struct address address;
    return address_parse(json_string_value(value), &address) == 0 && address_is_ipv4(&address)
               ? 0
               : error_say(err, -EINVAL, "'%s' is not an IPv4 address", json_string_value(value));
}

static int check_login(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    return json_is_string(value) && json_string_length(value) <= UINT8_MAX &&
                   strlen(json_string_value(value)) == json_string_length(value)
               ? 0
               : error_say(err, -EINVAL, "give text of up to 255 bytes");
}

static int check_proxy_address(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    struct destination parsed;
    return json_is_string(value) &&
                   destination_parse(json_string_value(value), &parsed, err) == 0 && parsed.port
               ? 0
               : error_say(err, -EINVAL, "give HOST:PORT");
}

static int check_proxy_tls(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    return get_flag(value, "enabled") || json_object_size(value) > 1
               ? error_say(err, -EOPNOTSUPP, "TLS to the proxy is not supported")
               : 0;
}

static int check_https_port(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    return json_integer_value(value) == ENVD_PORT
               ? error_say(err, -EINVAL, "%d is envd's port", ENVD_PORT)
               : 0;
}

static const struct field proxy_fields[] = {
    { "address", .type = FIELD_ANY, .required = true, .max = 300, .check = check_proxy_address },
    /* Not text, whose check would quote them. */
    { "username", .type = FIELD_ANY, .max = INT32_MAX, .check = check_login },
    { "password", .type = FIELD_ANY, .max = INT32_MAX, .check = check_login },
    { "tls", .type = FIELD_ANY, .max = INT32_MAX, .check = check_proxy_tls },
    { 0 },
};

#define TARGETS(name, checker)                                                              \
    {                                                                                       \
        name, .type = FIELD_TEXT, SHAPE_LIST, .min = 1, .max = 300, .max_items = MAX_RULES, \
              .check = (checker)                                                            \
    }

static const struct field egress_fields[] = {
    TARGETS("allowOut", check_allowed),
    TARGETS("denyOut", check_denied),
    TARGETS("dnsServers", check_resolver),
    { "egressProxy", .type = FIELD_OBJECT, .fields = proxy_fields },
    { "rules", .type = FIELD_ANY, SHAPE_MAP, .max = 32 * KIB, .max_items = MAX_INJECTIONS },
    { 0 },
};

static const struct field create_fields[] = {
    { .fields = egress_fields },
    { "allowPublicTraffic", .type = FIELD_FLAG },
    { "exposeLocalhostPorts", .type = FIELD_FLAG },
    { "maskRequestHost", .type = FIELD_TEXT, .max = 300 },
    { "httpsPorts", .type = FIELD_INTEGER, SHAPE_LIST, .min = 2, .max = UINT16_MAX,
      .max_items = 256, .check = check_https_port },
    { 0 },
};

static const struct field update_fields[] = {
    { .fields = egress_fields },
    { "allow_internet_access", .type = FIELD_FLAG },
    { 0 },
};

/* Returns whether one of them is a name. */
static bool add_rules(json_t *policy, const char *action, const json_t *targets, int *r)
{
    bool named = false;
    size_t i = 0;
    json_t *target = NULL;
    json_array_foreach(targets, i, target) {
        struct destination parsed;
        struct cloche_error ignored;
        named |=
            destination_parse(json_string_value(target), &parsed, &ignored) == 0 && *parsed.name;
        *r |= text_equal(action, "deny") && text_equal(json_string_value(target), EVERYTHING)
                  ? set_text(policy, "default_action", "deny")
                  : add_item(get_member(policy, "rules"),
                             json_pack("{s:s,s:O}", "action", action, "target", target));
    }
    return named;
}

static int read_policy(const json_t *given, bool offline, json_t *target, struct cloche_error *err)
{
    json_t *policy = json_pack("{s:[],s:s}", "rules", "default_action", offline ? "deny" : "allow");
    int r = set_member(target, "network", policy);
    if (r < 0)
        return error_oom(err);
    bool named = add_rules(policy, "allow", get_member(given, "allowOut"), &r);
    add_rules(policy, "allow", named ? get_member(given, "dnsServers") : NULL, &r);
    add_rules(policy, "deny", get_member(given, "denyOut"), &r);
    if (r == 0 && named && network_allows_by_default(policy))
        return error_invalid(
            err, "allowOut",
            "allowOut: with a domain there, denyOut must include ALL_TRAFFIC (" EVERYTHING ")");
    return r < 0 ? error_oom(err) : 0;
}

static void add_escaped(struct buffer *out, const char *text)
{
    for (; text && *text; text++)
        buffer_add_format(out, (uint8_t)*text < 128 && isalnum(*text) ? "%c" : "%%%02X",
                          (uint8_t)*text);
}

static json_t *proxy_url_of(const json_t *proxy)
{
    auto_buffer struct buffer url = { 0 };
    buffer_add_text(&url, "socks5://");
    if (get_member(proxy, "username") || get_member(proxy, "password")) {
        add_escaped(&url, get_text(proxy, "username"));
        buffer_add_text(&url, ":");
        add_escaped(&url, get_text(proxy, "password"));
        buffer_add_text(&url, "@");
    }
    buffer_add_text(&url, get_text(proxy, "address"));
    return json_string(buffer_text(&url));
}

/* Fills in a spec or an update's changes, but for the proxy; and in facts, what getInfo gives. */
static int read_egress(struct parley *self, const json_t *given, json_t *target, json_t *facts,
                       struct cloche_error *err)
{
    json_t *internet = get_member(self->body, "allow_internet_access");
    json_t *rules = get_member(given, "rules");
    const json_t *proxy = get_member(given, "egressProxy");
    if (internet && !json_is_boolean(internet))
        return error_invalid(err, "allow_internet_access",
                             "allow_internet_access: give true or false");
    if (read_policy(given, json_is_false(internet), target, err) < 0 ||
        (rules && !(rules = rules_translate(self, rules, target, err))))
        return negative(err->code);
    json_t *shown =
        json_pack("{s:O*,s:o*}", "rules", rules, "egressProxy",
                  proxy ? json_pack("{s:O,s:O*}", "address", get_member(proxy, "address"),
                                    "username", get_member(proxy, "username"))
                        : NULL);
    if (set_member(facts, "network", shown) < 0 ||
        copy_members(shown, given,
                     (const char *const[]){ "allowOut", "denyOut", "dnsServers", NULL }) < 0 ||
        json_object_set(facts, "internet", internet ? internet : json_null()) < 0)
        return error_oom(err);
    return 0;
}

int network_read(struct parley *self, json_t *spec, json_t *facts, struct cloche_error *err)
{
    const json_t *given = get_member(self->body, "network");
    const json_t *proxy = get_member(given, "egressProxy");
    json_t *ports = get_member(given, "httpsPorts");
    if (given && schema_check(create_fields, given, err) < 0)
        return error_wrap(err, err->code, "network");
    if (json_is_false(get_member(given, "exposeLocalhostPorts")))
        return error_say(
            err, -EOPNOTSUPP,
            "exposeLocalhostPorts: false is not supported: the port proxy reaches loopback too");
    if (read_egress(self, given, spec, facts, err) < 0)
        return negative(err->code);
    if ((proxy && set_member(get_member(spec, "network"), "proxy", proxy_url_of(proxy)) < 0) ||
        (ports &&
         json_object_set(member_or_new(spec, "ingress", json_object), "https_ports", ports) < 0))
        return error_oom(err);
    return 0;
}

int network_describe(const json_t *sandbox, json_t *details)
{
    json_t *network = member_or_new(details, "network", json_object);
    json_t *internet = get_member(facts_of(sandbox), "internet");
    json_t *ports = get_member(get_member(spec_of(sandbox), "ingress"), "https_ports");
    json_object_update(network, get_member(facts_of(sandbox), "network"));
    return ingress_describe(sandbox, network) |
           (ports ? json_object_set(network, "httpsPorts", ports) : 0) |
           set_member(details, "allowInternetAccess",
                      json_is_boolean(internet) ? json_incref(internet) : json_null());
}

/* It replaces all that this door has set before. A proxy that is set cuts every connection, and
 * injections need a keeper that knows of them, so neither is mentioned without need. */
static int compose_update(struct parley *self, json_t *changes, struct cloche_error *err)
{
    const json_t *before = get_member(facts_of(self->sandbox), "network");
    const json_t *proxy = get_member(self->body, "egressProxy");
    json_t *old = get_member(self->sandbox, "metadata");
    json_t *metadata = json_is_object(old) ? json_deep_copy(old) : json_object();
    if (standing_of(self->sandbox) == STANDING_PAUSED)
        return error_typed(err, -EBUSY, "conflict", "the sandbox is paused; resume it first");
    if (set_member(changes, "metadata", metadata) < 0 ||
        secrets_drop(self->sandbox, RULE_SECRET_PREFIX, changes) < 0 ||
        (get_member(before, "rules") && !member_or_new(changes, "injections", json_array)) ||
        ((proxy || get_member(before, "egressProxy")) &&
         set_member(changes, "proxy", proxy ? proxy_url_of(proxy) : json_string("")) < 0))
        return error_oom(err);
    return read_egress(self, self->body, changes, member_or_new(metadata, "e2b", json_object), err);
}

PARLEY_HANDLER(network_update)
{
    return sandbox_find(self, err) < 0 || schema_check(update_fields, self->body, err) < 0 ||
                   parley_update(self, compose_update, err) < 0
               ? negative(err->code)
               : parley_acknowledge(self, 204);
}
