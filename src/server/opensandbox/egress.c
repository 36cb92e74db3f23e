/* The egress policy, which is the rules and the default action of the sandbox's network. */
#include "server/opensandbox/egress.h"

#include "model/network.h"

static const char *const actions[] = { "allow", "deny", NULL };

static const struct field rule_fields[] = {
    { "action", .type = FIELD_TEXT, .required = true, .choices = actions },
    { "target", .type = FIELD_TEXT, .required = true, .min = 1, .max = 300,
      .check = check_destination },
    { 0 },
};

const struct field policy_fields[] = {
    { "defaultAction", .type = FIELD_TEXT, .choices = actions },
    { "egress", .type = FIELD_OBJECT, SHAPE_LIST, .max_items = MAX_RULES, .fields = rule_fields },
    { 0 },
};

const struct field credential_proxy_fields[] = { { "enabled", .type = FIELD_FLAG }, { 0 } };

static int set_policy(json_t *network, const json_t *policy)
{
    const char *action = get_text(policy, "defaultAction");
    json_t *rules = get_member(policy, "egress");
    return set_text(network, "default_action", action ? action : "deny") |
           set_member(network, "rules", rules ? json_incref(rules) : json_array());
}

int egress_translate(const json_t *body, json_t *spec, struct cloche_error *err)
{
    const json_t *policy = get_member(body, "networkPolicy");
    bool proxied = get_flag(get_member(body, "credentialProxy"), "enabled");
    if (proxied && !policy)
        return error_invalid(err, "credentialProxy", "credentialProxy: it needs a networkPolicy");
    if ((policy && set_policy(member_or_new(spec, "network", json_object), policy) < 0) ||
        (proxied && set_member(facts_of(spec), "credential_proxy", json_true()) < 0))
        return error_oom(err);
    return 0;
}

static json_t *network_of(const struct parley *self)
{
    return get_member(spec_of(self->sandbox), "network");
}

PARLEY_HANDLER(osb_policy_get)
{
    json_t *rules = get_member(network_of(self), "rules");
    bool open = network_allows_by_default(network_of(self));
    return parley_answer(self, 200,
                         json_pack("{s:s,s:s,s:s,s:{s:s,s:o}}", "status", "ok", "mode",
                                   json_array_size(rules) ? "enforcing"
                                   : open                 ? "allow_all"
                                                          : "deny_all",
                                   "enforcementMode", "dns+nft", "policy", "defaultAction",
                                   open ? "allow" : "deny", "egress",
                                   rules ? json_incref(rules) : json_array()),
                         err);
}

static int compose_network(struct parley *self, const json_t *policy, json_t *changes,
                           struct cloche_error *err)
{
    json_t *network = network_of(self) ? json_copy(network_of(self)) : json_object();
    if (set_member(changes, "network", network) < 0 || !policy || set_policy(network, policy) < 0)
        return error_oom(err);
    /* That mode would overrule the action. */
    if (text_equal(get_text(network, "mode"), "none") &&
        text_equal(get_text(network, "default_action"), "allow"))
        json_object_del(network, "mode");
    return bindings_check(get_member(vault_of(self->sandbox), "bindings"),
                          get_member(network, "rules"), err);
}

/* items are rules, or targets. */
static bool has_target(const json_t *items, const char *target)
{
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        if (strcasecmp(json_is_string(item) ? json_string_value(item) : get_text(item, "target"),
                       target) == 0)
            return true;
    }
    return false;
}

/* Rules in the body go in front. The old ones for the body's targets go. */
static int compose_edit(struct parley *self, json_t *changes, struct cloche_error *err)
{
    const json_t *old = get_member(network_of(self), "rules");
    auto_json json_t *policy =
        json_pack("{s:s,s:[]}", "defaultAction",
                  network_allows_by_default(network_of(self)) ? "allow" : "deny", "egress");
    json_t *rules = get_member(policy, "egress");
    int r = 0;
    size_t i = 0;
    json_t *rule = NULL;
    json_array_foreach(self->body, i, rule)
        if (json_is_object(rule) && !has_target(rules, get_text(rule, "target")))
            r |= json_array_append(rules, rule);
    json_array_foreach(old, i, rule)
        if (!has_target(self->body, get_text(rule, "target")))
            r |= json_array_append(rules, rule);
    return r < 0 ? error_oom(err) : compose_network(self, policy, changes, err);
}

static int edit(struct parley *self, const struct field *fields, struct cloche_error *err)
{
    auto_json json_t *named = json_pack("{s:O}", fields->name, self->body);
    if (schema_check(fields, named, err) < 0)
        return negative(err->code);
    if (json_array_size(self->body) == 0)
        return error_invalid(err, fields->name, "%s: give at least one", fields->name);
    return parley_update(self, compose_edit, err) < 0 ? negative(err->code)
                                                      : osb_policy_get(self, err);
}

PARLEY_HANDLER(osb_policy_patch)
{
    static const struct field fields[] = {
        { "rules", .type = FIELD_OBJECT, SHAPE_LIST, .max_items = MAX_RULES,
          .fields = rule_fields },
        { 0 },
    };
    return edit(self, fields, err);
}

PARLEY_HANDLER(osb_policy_delete)
{
    static const struct field fields[] = {
        { "targets", .type = FIELD_TEXT, SHAPE_LIST, .min = 1, .max = 300, .max_items = MAX_RULES },
        { 0 },
    };
    return edit(self, fields, err);
}

static int compose_whole(struct parley *self, json_t *changes, struct cloche_error *err)
{
    return compose_network(self, self->body, changes, err);
}

PARLEY_HANDLER(osb_policy_replace)
{
    return schema_check(policy_fields, self->body, err) < 0 ||
                   parley_update(self, compose_whole, err) < 0
               ? negative(err->code)
               : osb_policy_get(self, err);
}
