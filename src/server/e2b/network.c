/* E2B's egress rules, in which allow beats deny. */
#include "model/policy.h"
#include "server/e2b/internal.h"

#define EVERYTHING "0.0.0.0/0"

static int add_rules(const json_t *given, const char *key, json_t *policy, struct cloche_error *err)
{
    const json_t *list = get_member(given, key);
    bool allows = text_equal(key, "allowOut");
    if (list && !json_is_array(list))
        return error_invalid(err, key, "%s: give a list", key);
    size_t i = 0;
    json_t *target = NULL;
    json_array_foreach(list, i, target) {
        int r = !allows && text_equal(json_string_value(target), EVERYTHING)
                    ? set_text(policy, "default_action", "deny")
                    : add_item(get_member(policy, "rules"),
                               json_pack("{s:s,s:O}", "action", allows ? "allow" : "deny", "target",
                                         target));
        if (r < 0)
            return error_oom(err);
    }
    return 0;
}

/* Kept; NULL is a failure. */
static json_t *read_policy(struct parley *self, const json_t *given, json_t *facts,
                           struct cloche_error *err)
{
    json_t *internet = get_member(self->body, "allow_internet_access");
    json_t *policy = parley_keep(self, json_pack("{s:[],s:s}", "rules", "default_action",
                                                 json_is_false(internet) ? "deny" : "allow"));
    if (json_object_size(get_member(given, "rules")) || get_member(given, "egressProxy") ||
        json_array_size(get_member(given, "httpsPorts"))) {
        error_say(err, -EOPNOTSUPP, "network: rules, egressProxy and httpsPorts are not supported");
        return NULL;
    }
    if (!policy ||
        set_member(facts, "network",
                   json_pack("{s:O*,s:O*}", "allowOut", get_member(given, "allowOut"), "denyOut",
                             get_member(given, "denyOut"))) < 0 ||
        set_member(facts, "internet", internet ? json_incref(internet) : json_null()) < 0) {
        error_oom(err);
        return NULL;
    }
    return add_rules(given, "allowOut", policy, err) < 0 ||
                   add_rules(given, "denyOut", policy, err) < 0
               ? NULL
               : policy;
}

int network_read(struct parley *self, json_t *spec, json_t *facts, struct cloche_error *err)
{
    json_t *policy = read_policy(self, get_member(self->body, "network"), facts, err);
    return !policy                                        ? negative(err->code)
           : json_object_set(spec, "network", policy) < 0 ? error_oom(err)
                                                          : 0;
}

int network_describe(const json_t *sandbox, json_t *details)
{
    json_t *network = member_or_new(details, "network", json_object);
    json_t *internet = get_member(facts_of(sandbox), "internet");
    json_object_update(network, get_member(facts_of(sandbox), "network"));
    return ingress_describe(sandbox, network) |
           set_member(details, "allowInternetAccess",
                      json_is_boolean(internet) ? json_incref(internet) : json_null());
}

PARLEY_HANDLER(network_update)
{
    if (sandbox_find(self, err) < 0)
        return negative(err->code);
    if (standing_of(self->sandbox) == STANDING_PAUSED)
        return error_typed(err, -EBUSY, "conflict", "the sandbox is paused; resume it first");
    json_t *old = get_member(self->sandbox, "metadata");
    json_t *metadata = parley_keep(self, json_is_object(old) ? json_deep_copy(old) : json_object());
    json_t *policy =
        read_policy(self, self->body, member_or_new(metadata, "e2b", json_object), err);
    return policy && parley_ask(self, "sandbox.update",
                                json_pack("{s:s,s:O,s:O}", "sandbox", sandbox_id(self), "network",
                                          policy, "metadata", metadata),
                                err)
               ? parley_acknowledge(self, 204)
               : negative(err->code);
}
