/* Changing what a record says of its sandbox, and telling the sandbox. */
#include "manager/secrets.h"
#include "model/spec.h"

/* Whether they bear on what is kept outside the record. */
static bool touch_secrets(const json_t *changes)
{
    return get_member(changes, "secrets") || get_member(changes, "injections") ||
           get_member(changes, "proxy");
}

/* Only a live sandbox has one. */
static bool moves_deadline(const json_t *changes)
{
    return get_member(changes, "extend_ms") || get_integer(changes, "expires_in_ms", 0);
}

static bool changes_policy(const json_t *changes)
{
    return get_member(changes, "network") || get_member(changes, "allow") ||
           get_member(changes, "deny");
}

static int store_changes(const struct call *call, struct record *record, const json_t *changes,
                         struct cloche_error *err)
{
    struct manager *manager = call->manager;
    int64_t expected = get_integer(changes, "if_version", record->version);
    if (expected != record->version)
        return error_say(err, -ESTALE, "the sandbox is at version %lld, not %lld; read it again",
                         (long long)record->version, (long long)expected);
    bool ending = record->state >= STATE_STOPPING;
    if (record->state >= STATE_REMOVING || (ending && moves_deadline(changes)))
        return record_refuse(record, err);
    auto_json json_t *settings = schema_select(setting_fields, changes);
    auto_json json_t *fields =
        json_pack("{s:o}", "spec", json_copy(get_member(record->fields, "spec")));
    json_t *spec = get_member(fields, "spec");
    if (json_object_update(spec, settings) < 0 ||
        copy_members(spec, changes, (const char *const[]){ "main", NULL }) < 0 ||
        (get_member(changes, "metadata") &&
         json_object_set(fields, "metadata", get_member(changes, "metadata")) < 0))
        return error_oom(err);
    const struct provider *provider = NULL;
    auto_json json_t *kept = json_object();
    struct call in_realm = *call;
    in_realm.realm = get_text(record->fields, "realm");
    if (network_change(spec, changes, err) < 0 || proxy_change(spec, changes, kept, err) < 0 ||
        (touch_secrets(changes) && secrets_change(&in_realm, spec, changes, kept, err) < 0) ||
        provider_of(manager, record, &provider, err) < 0 ||
        provider_admit_spec(provider, spec, err) < 0)
        return negative(err->code);
    /* The record still has the network that is about to be capped. */
    if (touch_secrets(changes) && get_member(spec, "network") &&
        set_member(spec, "network", json_copy(get_member(spec, "network"))) < 0)
        return error_oom(err);
    if ((get_member(changes, "network") || get_member(changes, "allow") ||
         touch_secrets(changes)) &&
        provider->local && grants_cap_network(call, spec) < 0)
        return error_oom(err);
    if (labels_merge(record->fields, changes, fields, err) < 0 ||
        (touch_secrets(changes) && secrets_stage(call, record, spec, kept, err) < 0))
        return negative(err->code);
    return record_move(manager, record, record->state, fields, err);
}

static int tell_sandbox(const struct call *call, struct record *record, const json_t *changes,
                        struct cloche_error *err)
{
    const struct provider *provider = NULL;
    struct target target = target_of(call, record);
    auto_json json_t *status = NULL;
    int r = provider_of(call->manager, record, &provider, err);
    if (r == 0)
        r = provider->call(&target, "update", changes, &status, err);
    /* It has just ended, and its next start reads the record. */
    if (r == -ESRCH && !moves_deadline(changes))
        r = 0;
    return r < 0 ? r : record_reconcile(call->manager, record, status, err);
}

static int apply_changes(const struct call *call, struct record *record, const json_t *changes,
                         struct cloche_error *err)
{
    /* The sandbox may be unable to pause, which must not get into the record. */
    auto_json json_t *expiry = json_pack("{s:O?}", "on_expiry", get_member(changes, "on_expiry"));
    const struct provider *provider = NULL;
    if (provider_of(call->manager, record, &provider, err) < 0 ||
        provider_admit(provider, expiry, err) < 0 ||
        (provider->local && grants_check_network(call, changes, false, err) < 0))
        return negative(err->code);
    if (provider->fixed_network && changes_policy(changes)) {
        error_say(err, -EOPNOTSUPP,
                  "network: the %s provider cannot give a change of policy; make a new sandbox",
                  provider->name);
        return negative(error_blame(err, "network"));
    }
    if (get_member(expiry, "on_expiry") && !get_member(changes, "if_version") &&
        state_is_live(record->state) && tell_sandbox(call, record, expiry, err) < 0)
        return negative(err->code);
    struct backoff backoff = patience(call);
    int r = 0;
    /* A start that is under way has read the spec already, and cannot be told yet. */
    while (r == 0 && (record->state == STATE_CREATING || record->state == STATE_RESUMING ||
                      ((r = store_changes(call, record, changes, err)) == -ESTALE &&
                       !get_member(changes, "if_version"))))
        r = record_wait_a_little(call, record, &backoff, err);
    if (r < 0 || !state_is_live(record->state))
        return r;
    /* The version puts racing changes to the policy in order. */
    auto_json json_t *told = json_copy((json_t *)changes);
    bool policy = changes_policy(changes) || touch_secrets(changes);
    json_object_del(told, "secrets");
    json_object_del(told, "injections");
    json_object_del(told, "proxy");
    if (!told || (policy && (copy_members(told, get_member(record->fields, "spec"),
                                          (const char *const[]){ "network", NULL }) < 0 ||
                             set_integer(told, "version", record->version) < 0)))
        return error_oom(err);
    return tell_sandbox(call, record, told, err);
}

int manager_update(const struct call *call, struct record *record, const json_t *changes,
                   struct cloche_error *err)
{
    const struct provider *provider = NULL;
    if (!touch_secrets(changes))
        return apply_changes(call, record, changes, err);
    if (provider_of(call->manager, record, &provider, err) < 0)
        return negative(err->code);
    if (!provider->local)
        return error_say(err, -EOPNOTSUPP,
                         "the %s provider cannot change secrets, injections or the proxy",
                         provider->name);
    if (call->principal && !realm_equal(call->realm, get_text(record->fields, "realm")))
        return error_typed(err, -EACCES, "forbidden",
                           "the secrets, injections and proxy of a sandbox that the operator made "
                           "are the operator's to change");
    auto_close int lock_fd = secrets_lock(call, record, err);
    int r = lock_fd < 0 ? lock_fd : record_refresh(call->manager, record, err);
    if (r < 0)
        return r;
    int64_t version = record->version;
    r = apply_changes(call, record, changes, err);
    /* What is in the record must be in force, even if the caller has left. */
    struct call own = *call;
    struct cloche_error later;
    own.cancel_fd = -1;
    if (record->version != version) {
        int told = secrets_tell(&own, record, get_member(changes, "proxy"), r < 0 ? &later : err);
        r = r < 0 ? r : told;
    }
    secrets_prune(&own, record);
    return r;
}
