/* From where the sandbox is sending something to the policy's verdict on it, and the words for
 * that. The address that is judged is the one that the host then connects to. */
#include <linux/rtnetlink.h>
#include <stdio.h>

#include "base/text.h"
#include "gateway/gateway.h"
#include "isolation/netlink.h"

/* The host's loopback cannot go by its own addresses, which are the sandbox's too. 127.0.0.1 has
 * the first of these, and 127.A.B.C is 241.A.B.C. A name without an address gets one in 240/8. */
#define HOST_ALIAS ((struct address)IPV4(192, 0, 2, 254))
enum { LOOPBACK_OCTET = 127, DISGUISED_OCTET = 241, UNRESOLVED_OCTET = 240, FIRST_OCTET = 12 };

static bool starts_with(const struct address *address, uint8_t octet)
{
    return address_is_ipv4(address) && address->bytes[FIRST_OCTET] == octet;
}

struct address route_disguise(const struct address *address, const char *name)
{
    if (address && address_equal(address, &LOOPBACK_IPV4))
        return HOST_ALIAS;
    struct address shown = address ? *address : (struct address)IPV4(UNRESOLVED_OCTET, 0, 0, 0);
    uint32_t hash = 2166136261U;
    for (; !address && *name; name++)
        hash = (hash ^ (uint8_t)*name) * 16777619U;
    if (!address)
        memcpy(shown.bytes + FIRST_OCTET + 1, &hash, 3);
    if (starts_with(&shown, LOOPBACK_OCTET))
        shown.bytes[FIRST_OCTET] = DISGUISED_OCTET;
    return shown;
}

/* The kernel is asked each time, since a machine's addresses come and go. If in doubt, it is. */
static enum address_class class_on_host(struct gateway *gateway, const struct address *address,
                                        enum address_class otherwise)
{
    size_t size = address_is_ipv4(address) ? 4 : 16;
    struct netlink request = { .size = 0 };
    netlink_begin(&request, RTM_GETROUTE, 0,
                  &(struct rtmsg){ (uint8_t)address_family(address), (uint8_t)(8 * size) },
                  sizeof(struct rtmsg));
    netlink_put(&request, RTA_DST, address->bytes + 16 - size, size);
    struct {
        struct nlmsghdr header;
        union {
            struct rtmsg route;
            int error;
        };
    } answer;
    pthread_mutex_lock(&gateway->routes_lock);
    bool answered =
        send(gateway->routes_fd, request.bytes, request.size, 0) > 0 &&
        recv(gateway->routes_fd, &answer, sizeof(answer), MSG_DONTWAIT) == sizeof(answer);
    pthread_mutex_unlock(&gateway->routes_lock);
    if (!answered)
        return CLASS_HOST;
    /* Without a route, no connection can be made either. */
    if (answer.header.nlmsg_type == NLMSG_ERROR)
        return answer.error == -ENOBUFS || answer.error == -ENOMEM ? CLASS_HOST : otherwise;
    unsigned type = answer.route.rtm_type;
    return type == RTN_LOCAL || type == RTN_ANYCAST ? CLASS_HOST
           : type == RTN_UNICAST                    ? otherwise
                                                    : CLASS_UNUSABLE;
}

static struct place locate(struct gateway *gateway, const struct address *address)
{
    struct place place = address_classify(address);
    struct address inner;
    if (place.class > CLASS_PRIVATE)
        return place;
    enum address_class class = class_on_host(gateway, address, place.class);
    if (address_unwrap(address, &inner))
        class = class_on_host(gateway, &inner, class);
    return class == place.class ? place : (struct place){ class, WHOLE_ADDRESS };
}

void route_begin(struct gateway *gateway, const char *protocol, const struct endpoint *seen,
                 struct route *out)
{
    *out = (struct route){ protocol, *seen, *seen,
                           .unresolved = *gateway->proxy.host &&
                                         starts_with(&seen->address, UNRESOLVED_OCTET) };
    struct address *target = &out->target.address;
    /* These lead to the gateway's own sockets, and to the policy port 0 means any. */
    if (starts_with(target, LOOPBACK_OCTET) || address_equal(target, &LOOPBACK_IPV6) ||
        seen->port == 0) {
        out->unresolved = false;
        out->place.class = CLASS_UNUSABLE;
        return;
    }
    if (address_equal(target, &HOST_ALIAS))
        *target = LOOPBACK_IPV4;
    else if (starts_with(target, DISGUISED_OCTET))
        target->bytes[FIRST_OCTET] = LOOPBACK_OCTET;
    out->place = locate(gateway, target);
}

void route_begin_lookup(struct gateway *gateway, const char *name, const struct address *address,
                        struct route *out)
{
    *out = (struct route){ "dns", .is_lookup = true, .unresolved = !address };
    snprintf(out->name, sizeof(out->name), "%s", name);
    if (address) {
        out->target.address = *address;
        out->place = locate(gateway, address);
    }
}

struct shown {
    char text[MAX_HOST_NAME + 8];
};

static struct shown show(const struct route *route)
{
    struct shown shown;
    if (*route->name)
        snprintf(shown.text, sizeof(shown.text), route->target.port ? "%s:%u" : "%s", route->name,
                 route->target.port);
    else
        snprintf(shown.text, sizeof(shown.text), "%s", endpoint_format(&route->target).text);
    return shown;
}

static void explain_class(const struct policy *policy, struct route *route)
{
    static const struct {
        const char *word;
        const char *what;
        const char *mode;
    } classes[] = {
        [CLASS_PRIVATE] = { "private", "a private address", "non-local" },
        [CLASS_HOST] = { "host", "the host itself", "all" },
        [CLASS_LINK_LOCAL] = { "link-local", "a link-local address" },
        [CLASS_METADATA] = { "metadata", "a cloud's metadata service" },
        [CLASS_UNUSABLE] = { "reserved", "a multicast, broadcast or reserved address" },
    };
    enum address_class class = route->place.class;
    struct address_text address = address_format(&route->target.address);
    const char *mode = policy->default_allow ? classes[class].mode : NULL;
    snprintf(route->rule, sizeof(route->rule), "%s address", classes[class].word);
    if (class == CLASS_UNUSABLE)
        snprintf(route->refusal, sizeof(route->refusal), "%s is %s, which nothing allows",
                 address.text, classes[class].what);
    else
        snprintf(route->refusal, sizeof(route->refusal),
                 "%s is %s; to allow it, give %s%s%s--allow %s", address.text, classes[class].what,
                 mode ? "--net " : "", mode ? mode : "", mode ? ", or " : "",
                 text_equal(route->name, HOST_NAME) ? HOST_NAME : address.text);
}

static void explain(const struct policy *policy, struct route *route, struct verdict verdict,
                    bool stranger)
{
    const struct rule *rule = verdict.rule;
    route->allowed = verdict.allowed;
    route->watched = policy->has_names;
    route->names_address =
        verdict.allowed && rule && !*rule->destination.name && rule->destination.prefix > 0;
    if (rule)
        snprintf(route->rule, sizeof(route->rule), "%s %s",
                 rule->of_secret ? "secret"
                 : rule->allow   ? "allow"
                                 : "deny",
                 rule->text);
    else
        snprintf(route->rule, sizeof(route->rule), "%s %s",
                 verdict.allowed || policy->mode == NET_NONE ? "net" : "default",
                 verdict.allowed || policy->mode == NET_NONE ? net_mode_names[policy->mode]
                                                             : "deny");
    struct address_text address = address_format(&route->target.address);
    if (verdict.allowed)
        return;
    if (rule) {
        snprintf(
            route->refusal, sizeof(route->refusal),
            "--deny %s matches it; to allow it, leave that out, or give 'cloche update' --allow %s",
            rule->text, rule->text);
    } else if (stranger) {
        snprintf(route->rule, sizeof(route->rule), "name mismatch");
        snprintf(route->refusal, sizeof(route->refusal),
                 "that name was not looked up as %s; to allow it, give --allow %s and have it "
                 "looked up, or give --allow %s",
                 address.text, route->name, address.text);
    } else if (verdict.for_its_class) {
        explain_class(policy, route);
    } else {
        snprintf(route->refusal, sizeof(route->refusal), "%s; to allow it, give --allow %s",
                 policy->mode == NET_NONE ? "the sandbox has --net none" : "no rule allows it",
                 *route->name ? show(route).text : address.text);
    }
}

/* With no claim, it may go by any name that was lately resolved to its address. */
static struct verdict judge_by_names(struct gateway *gateway, struct route *route,
                                     struct question *question)
{
    struct recent_names recent;
    names_recent(gateway->names, &route->target.address, &recent);
    struct verdict verdict = policy_judge(&gateway->policy, question);
    verdict.allowed &= !route->unresolved;
    for (size_t i = 0; i < recent.count && (i == 0 || !verdict.allowed); i++) {
        question->name = recent.names[i];
        struct verdict next = policy_judge(&gateway->policy, question);
        if (i == 0 || next.allowed) {
            verdict = next;
            memcpy(route->name, recent.names[i], sizeof(route->name));
        }
    }
    question->name = NULL;
    return verdict;
}

bool route_judge(struct gateway *gateway, struct route *route, const char *claim)
{
    if (claim && !text_equal(claim, address_format(&route->seen.address).text)) {
        snprintf(route->name, sizeof(route->name), "%s", claim);
        route->claimed = true;
    }
    bool lookup = route->is_lookup;
    struct question question = { NULL, route->unresolved ? NULL : &route->target.address,
                                 route->place, route->target.port };
    pthread_rwlock_rdlock(&gateway->lock);
    const struct policy *policy = &gateway->policy;
    struct verdict nameless = policy_judge(policy, &question);
    nameless.allowed &= !route->unresolved;
    struct verdict verdict;
    bool stranger = false;
    if (lookup || route->claimed) {
        question.name = route->name;
        verdict = policy_judge(policy, &question);
        /* A name that is not this address's can be held against it, and never for it. */
        stranger = !lookup && !(verdict.rule && !verdict.allowed) &&
                   !names_have(gateway->names, &route->target.address, route->name);
        verdict = stranger ? nameless : verdict;
    } else {
        verdict = judge_by_names(gateway, route, &question);
    }
    route->by_name = verdict.allowed && !nameless.allowed;
    route->stranger = stranger;
    explain(policy, route, verdict, stranger);
    pthread_rwlock_unlock(&gateway->lock);
    return route->allowed;
}

void route_authority(const struct route *route, char out[MAX_HOST_NAME + 8])
{
    snprintf(out, MAX_HOST_NAME + 8, "%s",
             route->stranger ? endpoint_format(&route->target).text : show(route).text);
}

bool route_uses_proxy(struct gateway *gateway, const struct route *route)
{
    bool used = *gateway->proxy.host && (route->unresolved || route->place.class != CLASS_HOST);
    if (!used)
        return false;
    pthread_rwlock_rdlock(&gateway->lock);
    const json_t *exempt = get_member(get_member(gateway->settings, "network"), "no_proxy");
    for (size_t i = 0; used && i < json_array_size(exempt); i++) {
        struct destination destination;
        struct cloche_error ignored;
        used = destination_parse(json_string_value(json_array_get(exempt, i)), &destination,
                                 &ignored) < 0 ||
               (destination.port && destination.port != route->target.port) ||
               !destination_holds(&destination, route->name, &route->target.address);
    }
    pthread_rwlock_unlock(&gateway->lock);
    return used;
}

void route_report(struct gateway *gateway, const struct route *route, const char *verdict,
                  const char *details)
{
    bool addressed = *route->name && route->target.port && !route->unresolved;
    audit_log(gateway->audit, "%s %s %s%s%s rule=\"%s\"%s%s", verdict, route->protocol,
              show(route).text, addressed ? " address=" : "",
              addressed ? address_format(&route->target.address).text : "", route->rule,
              *details ? " " : "", details);
}

void route_note_denial(struct gateway *gateway, const struct route *route)
{
    audit_tell(gateway->audit, EVENT_DENIED, "network denied: %s: %s", show(route).text,
               route->refusal);
}
