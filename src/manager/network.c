/* Settling and changing what a spec says of the network. A secret never gets into a record. */
#include <stdio.h>

#include "base/text.h"
#include "manager/secrets.h"
#include "model/network.h"

#define PROXY_VARIABLE "CLOCHE_PROXY"
#define NO_PROXY_VARIABLE "CLOCHE_NO_PROXY"

static int spell_mode(json_t *network)
{
    int mode = net_mode_find(get_text(network, "mode"));
    return mode < 0 ? 0 : set_text(network, "mode", net_mode_names[mode]);
}

static int default_proxy(json_t *spec, struct cloche_error *err)
{
    const char *url = getenv(PROXY_VARIABLE);
    if (!url || !*url || get_member(get_member(spec, "network"), "proxy"))
        return 0;
    json_t *network = member_or_new(spec, "network", json_object);
    const char *exempt = get_member(network, "no_proxy") ? NULL : getenv(NO_PROXY_VARIABLE);
    auto_free char *list = strdup(exempt ? exempt : "");
    int r = list ? set_member(network, "proxy", text_to_json(url)) : -ENOMEM;
    for (char *rest = list, *each = NULL; r == 0 && (each = strsep(&rest, ", "));)
        r = *each ? add_item(member_or_new(network, "no_proxy", json_array),
                             *each == '.' ? json_sprintf("*%s", each) : text_to_json(each))
                  : 0;
    r = r < 0 ? error_oom(err) : schema_check(network_fields, network, err);
    return r < 0 ? error_wrap(err, r, PROXY_VARIABLE) : 0;
}

int network_settle(const struct call *call, const struct provider *provider, json_t *spec,
                   json_t **secrets, struct cloche_error *err)
{
    int r = provider->local ? default_proxy(spec, err) : 0;
    json_t *network = get_member(spec, "network");
    auto_json json_t *taken = json_object();
    struct proxy_url proxy = { 0 };
    if (r < 0 || (get_member(network, "proxy") &&
                  proxy_url_parse(get_text(network, "proxy"), &proxy, err) < 0))
        return negative(err->code);
    if (spell_mode(network) < 0 || (*proxy.shown && set_text(network, "proxy", proxy.shown) < 0) ||
        (*proxy.credentials && set_text(taken, "proxy", proxy.credentials) < 0))
        return error_oom(err);
    if (secrets_settle(call, provider, spec, taken, err) < 0)
        return negative(err->code);
    *secrets = json_object_size(taken) ? take_ptr(&taken) : NULL;
    return 0;
}

static bool lists(const json_t *targets, const json_t *target)
{
    for (size_t i = 0; i < json_array_size(targets); i++)
        if (strcasecmp(json_string_value(json_array_get(targets, i)), json_string_value(target)) ==
            0)
            return true;
    return false;
}

static int add_rules(json_t *rules, const char *action, const json_t *targets)
{
    int r = 0;
    for (size_t i = 0; i < json_array_size(targets); i++)
        r |= add_item(
            rules, json_pack("{s:s,s:O}", "action", action, "target", json_array_get(targets, i)));
    return r;
}

/* Nothing is opened but what is named: denials add up, and permissions take the place of the old.
 */
static int amend(json_t *network, const json_t *allow, const json_t *deny)
{
    auto_json json_t *rules = json_array();
    const json_t *old = get_member(network, "rules");
    int r = add_rules(rules, "deny", deny);
    for (size_t i = 0; i < json_array_size(old); i++) {
        json_t *rule = json_array_get(old, i);
        const json_t *target = get_member(rule, "target");
        if (!lists(deny, target) && !lists(allow, target) &&
            !(allow && text_equal(get_text(rule, "action"), "allow")))
            r |= json_array_append(rules, rule);
    }
    if (allow || !network_allows_by_default(network))
        r |= set_text(network, "default_action", "deny");
    return r | add_rules(rules, "allow", allow) | json_object_set(network, "rules", rules);
}

int network_change(json_t *spec, const json_t *changes, struct cloche_error *err)
{
    static const char *const fixed[] = { "proxy", "no_proxy", NULL };
    const json_t *old = get_member(spec, "network");
    const json_t *whole = get_member(changes, "network");
    const json_t *allow = get_member(changes, "allow");
    const json_t *deny = get_member(changes, "deny");
    if (!whole && !allow && !deny)
        return 0;
    for (size_t i = 0; fixed[i]; i++)
        if (get_member(whole, fixed[i]) &&
            !json_equal(get_member(whole, fixed[i]), get_member(old, fixed[i])))
            return error_invalid(
                err, "network",
                "the proxy cannot be changed as a part of the policy; give the update's own proxy");
    auto_json json_t *network = whole ? json_deep_copy(whole)
                                : old ? json_deep_copy(old)
                                      : json_object();
    if (!network || spell_mode(network) < 0 || copy_members(network, old, fixed) < 0 ||
        ((allow || deny) && amend(network, allow, deny) < 0))
        return error_oom(err);
    int r = schema_check(network_fields, network, err);
    return r == 0 && json_object_set(spec, "network", network) < 0 ? error_oom(err) : r;
}

int proxy_change(json_t *spec, const json_t *changes, json_t *kept, struct cloche_error *err)
{
    const char *url = get_text(changes, "proxy");
    if (!url)
        return 0;
    json_t *old = get_member(spec, "network");
    json_t *network = old ? json_deep_copy(old) : json_object();
    if (set_member(spec, "network", network) < 0)
        return error_oom(err);
    json_object_del(network, "proxy");
    json_object_del(network, "no_proxy");
    int r = !*url                                 ? default_proxy(spec, err)
            : set_text(network, "proxy", url) < 0 ? error_oom(err)
                                                  : 0;
    struct proxy_url proxy;
    if (r < 0 || !get_member(network, "proxy"))
        return r;
    if (proxy_url_parse(get_text(network, "proxy"), &proxy, err) < 0)
        return negative(err->code);
    if (set_text(network, "proxy", proxy.shown) < 0 ||
        set_text(member_or_new(kept, "proxies", json_object), proxy.shown, proxy.credentials) < 0)
        return error_oom(err);
    return 0;
}

static bool is_published(const json_t *ports, int64_t host_port)
{
    for (size_t i = 0; i < json_array_size(ports); i++)
        if (get_integer(json_array_get(ports, i), "host_port", 0) == host_port)
            return true;
    return false;
}

int ports_yield(json_t *spec, const json_t *taken)
{
    const json_t *ports = get_member(spec, "ports");
    int r = 0;
    for (size_t i = 0; i < json_array_size(ports); i++)
        if (!taken || is_published(taken, get_integer(json_array_get(ports, i), "host_port", 0)))
            r |= set_integer(json_array_get(ports, i), "host_port", 0);
    return r;
}

MANAGER_TASK(task_url)
{
    const struct provider *provider = NULL;
    if (call->principal)
        return provider_of(call->manager, record, &provider, err) < 0 ||
                       provider_require(provider, FEATURE_PORTS, NULL, err) < 0
                   ? negative(err->code)
                   : url_sign(call, record, args, out, err);
    if (get_member(args, "ttl_ms"))
        return error_invalid(err, "ttl_ms", "ttl_ms: only a server's URLs expire; leave it out");
    auto_json json_t *port = NULL;
    int r = manager_call(call, record, NEED_AWAKE, "port", args, &port, err);
    struct endpoint endpoint = { .port = (uint16_t)get_integer(port, "host_port", 0) };
    if (r < 0 || address_parse(get_text(port, "host_address"), &endpoint.address) < 0)
        return r < 0 ? r : error_say(err, -EBADMSG, "the keeper gave no address");
    if (address_classify(&endpoint.address).class == CLASS_UNUSABLE) /* it listens on all */
        endpoint.address = address_is_ipv4(&endpoint.address) ? LOOPBACK_IPV4 : LOOPBACK_IPV6;
    if (set_member(port, "url", json_sprintf("http://%s", endpoint_format(&endpoint).text)) < 0)
        return error_oom(err);
    *out = take_ptr(&port);
    return 0;
}
