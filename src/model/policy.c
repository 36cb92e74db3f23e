/* What a sandbox may reach. Trusts no input. */
#include "model/policy.h"

#include <ctype.h>

#include "base/text.h"

enum { MAX_LABEL = 63 };

const char *const net_mode_names[] = { "none", "public", "non-local", "all", NULL };

int net_mode_find(const char *spelling)
{
    static const char *const others[] = { "disable disabled airgapped deny-all deny_all",
                                          "default public_only public-only", "nonlocal non_local",
                                          "allow_all allow-all" };
    for (int mode = 0; spelling && net_mode_names[mode]; mode++)
        if (text_equal(net_mode_names[mode], spelling) ||
            text_has_word(others[mode], " ", spelling))
            return mode;
    return -1;
}

int host_name_normalize(const char *text, size_t length, char out[MAX_HOST_NAME + 1])
{
    length -= length > 0 && text[length - 1] == '.';
    if (length > MAX_HOST_NAME)
        return -EINVAL;
    size_t label = 0;
    size_t last_label = 0;
    for (size_t i = 0; i < length; i++) {
        uint8_t letter = (uint8_t)text[i];
        if (letter == '.' ? label == 0
                          : letter > 127 || !(isalnum(letter) || letter == '-' || letter == '_') ||
                                label == MAX_LABEL)
            return -EINVAL;
        label = letter == '.' ? 0 : label + 1;
        last_label = letter == '.' ? i + 1 : last_label;
        out[i] = (char)tolower(letter);
    }
    out[length] = '\0';
    /* Resolvers read such a one as an address. */
    const char *last = out + last_label;
    return label == 0 || !last[strspn(last, "0123456789")] || text_after(last, "0x") ? -EINVAL : 0;
}

static int parse_network(char *text, struct destination *out)
{
    char *length = text;
    strsep(&length, "/");
    unsigned base = strchr(text, ':') ? 0 : IPV4_PREFIX;
    uint64_t prefix = WHOLE_ADDRESS - base;
    if (address_parse(text, &out->network) < 0 ||
        (length && text_to_u64(length, prefix, &prefix) < 0))
        return -EINVAL;
    /* Whoever writes 0.0.0.0/0 means IPv6 too. */
    out->ipv6_only = base == 0 && prefix < IPV4_PREFIX;
    out->prefix = prefix ? base + (unsigned)prefix : 0;
    return 0;
}

/* Cuts off the port, if there is one, and any brackets. */
static int take_port(char **text, uint16_t *out)
{
    char *colon = strrchr(*text, ':');
    char *end = strpbrk(*text, **text == '[' ? "]" : "/");
    if (colon && (end ? colon < end : colon != strchr(*text, ':')))
        colon = NULL;
    uint64_t port = 0;
    if (colon && (text_to_u64(colon + 1, UINT16_MAX, &port) < 0 || port == 0))
        return -EINVAL;
    if (colon)
        *colon = '\0';
    *out = (uint16_t)port;
    if (**text != '[')
        return 0;
    if (!end)
        return -EINVAL;
    memmove(end, end + 1, strlen(end));
    (*text)++;
    return 0;
}

int destination_parse(const char *text, struct destination *out, struct cloche_error *err)
{
    auto_free char *copy = strdup(text);
    if (!copy)
        return error_oom(err);
    *out = (struct destination){ 0 };
    char *host = copy;
    int r = take_port(&host, &out->port);
    out->below = text_after(host, "*.");
    const char *name = host + (out->below ? 2 : 0);
    if (r == 0 && !text_equal(host, "*") &&
        host_name_normalize(name, strlen(name), out->name) < 0) {
        *out->name = '\0';
        r = parse_network(host, out);
    }
    if (r == 0)
        return 0;
    return error_say(
        err, -EINVAL, "'%s' is not a destination; give %s", text,
        strstr(text, "://")
            ? "its host alone, such as example.com"
            : "one such as example.com, *.example.com:443, 10.0.0.0/8 or [2001:db8::1]:443");
}

bool destination_holds(const struct destination *destination, const char *name,
                       const struct address *address)
{
    if (destination->ipv6_only && (!address || address_is_ipv4(address)))
        return false;
    if (!*destination->name)
        return destination->prefix == 0 ||
               (address && address_within(address, &destination->network, destination->prefix));
    if (!name || !destination->below)
        return text_equal(name, destination->name);
    size_t length = strlen(name);
    size_t suffix = strlen(destination->name);
    return length > suffix + 1 && name[length - suffix - 1] == '.' &&
           text_equal(name + length - suffix, destination->name);
}

static enum net_mode mode_of(const json_t *network)
{
    const char *mode = get_text(network, "mode");
    return mode ? (enum net_mode)GREATER(net_mode_find(mode), NET_NONE) : NET_PUBLIC;
}

static bool has_allow_rule(const json_t *network)
{
    const json_t *rules = get_member(network, "rules");
    for (size_t i = 0; i < json_array_size(rules); i++)
        if (text_equal(get_text(json_array_get(rules, i), "action"), "allow"))
            return true;
    return false;
}

bool network_is_closed(const json_t *network)
{
    return mode_of(network) == NET_NONE && !has_allow_rule(network);
}

bool network_allows_by_default(const json_t *network)
{
    const char *action = get_text(network, "default_action");
    return mode_of(network) != NET_NONE &&
           (action ? text_equal(action, "allow") : !has_allow_rule(network));
}

static int add_rule(struct policy *policy, bool allow, bool of_secret, const char *text,
                    struct cloche_error *err)
{
    struct rule *rule = &policy->rules[policy->count++];
    *rule = (struct rule){ allow, of_secret, .text = text };
    int r = destination_parse(text ? text : "", &rule->destination, err);
    policy->has_names |= of_secret || *rule->destination.name != '\0';
    return r;
}

int policy_read(const json_t *network, const json_t *secrets, struct policy *out,
                struct cloche_error *err)
{
    const json_t *rules = get_member(network, "rules");
    size_t count = json_array_size(rules);
    const char *name = NULL;
    json_t *secret = NULL;
    json_object_foreach((json_t *)secrets, name, secret)
        count += json_array_size(get_member(secret, "hosts"));
    *out = (struct policy){ mode_of(network), network_allows_by_default(network),
                            .rules = calloc(count + 1, sizeof(struct rule)),
                            .ceiling = net_mode_find(get_text(network, "ceiling")) };
    int r = out->rules ? 0 : error_oom(err);
    for (size_t i = 0; r == 0 && i < json_array_size(rules); i++) {
        const json_t *rule = json_array_get(rules, i);
        r = add_rule(out, text_equal(get_text(rule, "action"), "allow"), false,
                     get_text(rule, "target"), err);
    }
    json_object_foreach((json_t *)secrets, name, secret) {
        const json_t *hosts = out->mode == NET_NONE ? NULL : get_member(secret, "hosts");
        for (size_t i = 0; r == 0 && i < json_array_size(hosts); i++)
            r = add_rule(out, true, true, json_string_value(json_array_get(hosts, i)), err);
    }
    return r;
}

void policy_clear(struct policy *policy)
{
    free(policy->rules);
    *policy = (struct policy){ 0 };
}

/* A denial reaches through the IPv6 forms of an address; a permission does not. */
static bool rule_matches(const struct rule *rule, const struct question *question)
{
    const struct destination *destination = &rule->destination;
    struct address inner;
    if (destination->port && (question->port ? destination->port != question->port : !rule->allow))
        return false;
    return destination_holds(destination, question->name, question->address) ||
           (!rule->allow && question->address && address_unwrap(question->address, &inner) &&
            destination_holds(destination, NULL, &inner));
}

static bool rule_names(const struct rule *rule, const struct question *question)
{
    const struct destination *destination = &rule->destination;
    return *destination->name ? !destination->below && text_equal(destination->name, HOST_NAME)
                              : destination->prefix >= GREATER(question->place.prefix, 1);
}

struct verdict policy_judge(const struct policy *policy, const struct question *question)
{
    static const enum address_class widest[] = { CLASS_PUBLIC, CLASS_PUBLIC, CLASS_PRIVATE,
                                                 CLASS_HOST };
    bool in_reach = !question->address || question->place.class <= widest[policy->mode];
    bool out_of_bounds = question->place.class == CLASS_UNUSABLE ||
                         (policy->ceiling >= 0 && question->place.class > widest[policy->ceiling]);
    if (!in_reach && out_of_bounds)
        return (struct verdict){ .for_its_class = true };
    for (size_t i = 0; i < policy->count; i++) {
        const struct rule *rule = &policy->rules[i];
        if (rule_matches(rule, question) &&
            (!rule->allow || in_reach || rule_names(rule, question)))
            return (struct verdict){ rule->allow, rule };
    }
    return (struct verdict){ in_reach && policy->default_allow, NULL, !in_reach };
}
