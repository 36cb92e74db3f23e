/* What the operator allows of computers, and the locations that they can browse from. */
#include "computer/internal.h"
#include "model/network.h"

#define KIND_POLICY "computer-policy"
#define KIND_LOCATION "location"
/* No owner can be called this. */
#define EVERYBODY "*"
#define HOUR_MS INT64_C(3600000)

static int overlay(struct manager *manager, const char *key, json_t *policy,
                   struct cloche_error *err)
{
    auto_json json_t *stored = NULL;
    int r = note_read(manager, KIND_POLICY, key, &stored, err);
    return r == -ENOENT ? 0 : r == 0 && json_object_update(policy, stored) < 0 ? error_oom(err) : r;
}

static json_t *usual_policy(const char *owner)
{
    return json_pack("{s:s?,s:i,s:i,s:i,s:I,s:I,s:I}", "owner", owner, "max_computers", 100,
                     "max_sessions", 16, "min_idle_ms", 1000, "default_idle_ms",
                     (json_int_t)(HOUR_MS / 4), "max_idle_ms", (json_int_t)(24 * HOUR_MS),
                     "max_age_ms", (json_int_t)(24 * HOUR_MS));
}

/* An owner's own numbers and everybody's may disagree, and then the upper bound wins. */
static int put_in_order(json_t *policy)
{
    int64_t most = get_integer(policy, "max_idle_ms", 0);
    int64_t least = LESSER(get_integer(policy, "min_idle_ms", 0), most);
    return set_integer(policy, "min_idle_ms", least) |
           set_integer(policy, "default_idle_ms",
                       GREATER(least, LESSER(get_integer(policy, "default_idle_ms", 0), most)));
}

static int read_policy(struct manager *manager, const char *owner, json_t **out,
                       struct cloche_error *err)
{
    auto_json json_t *policy = usual_policy(owner);
    if (overlay(manager, EVERYBODY, policy, err) < 0 ||
        (owner && overlay(manager, owner, policy, err) < 0))
        return negative(err->code);
    if (put_in_order(policy) < 0)
        return error_oom(err);
    *out = take_ptr(&policy);
    return 0;
}

int policy_of(const struct call *call, json_t **out, struct cloche_error *err)
{
    return read_policy(call->manager, call->realm, out, err);
}

int policy_admit(const json_t *policy, const json_t *args, struct cloche_error *err)
{
    int64_t least = get_integer(policy, "min_idle_ms", 0);
    int64_t most = get_integer(policy, "max_idle_ms", 0);
    int64_t idle_ms = get_integer(args, "idle_ms", least);
    if (idle_ms < least || idle_ms > most)
        return error_invalid(err, "idle_ms", "idle_ms: the operator allows from %s to %s",
                             duration_format(least).text, duration_format(most).text);
    most = get_integer(policy, "max_age_ms", 0);
    return get_integer(args, "max_age_ms", 0) > most
               ? error_invalid(err, "max_age_ms", "max_age_ms: the operator allows up to %s",
                               duration_format(most).text)
               : 0;
}

MANAGER_TASK(task_computer_policy_get)
{
    return policy_of(call, out, err);
}

MANAGER_TASK(task_computer_policy_set)
{
    static const char *const limits[] = {
        "max_computers", "max_sessions", "min_idle_ms", "default_idle_ms",
        "max_idle_ms",   "max_age_ms",   NULL
    };
    const char *owner = get_text(args, "owner");
    auto_json json_t *policy = json_object();
    if (copy_members(policy, args, limits) < 0)
        return error_oom(err);
    if (get_integer(args, "min_idle_ms", 0) > get_integer(args, "max_idle_ms", INT64_MAX))
        return error_invalid(err, "min_idle_ms", "min_idle_ms: it is above max_idle_ms");
    int r = note_write(
        call->manager,
        (struct note){ KIND_POLICY, owner ? owner : EVERYBODY, policy, .durable = true }, err);
    return r < 0 ? r : read_policy(call->manager, owner, out, err);
}

int location_find(struct manager *manager, const char *name, json_t **out, struct cloche_error *err)
{
    int r = note_read(manager, KIND_LOCATION, name, out, err);
    if (r != -ENOENT)
        return r;
    error_typed(err, r, "location_not_found",
                "there is no location '%s'; 'cloche computer location ls' lists them", name);
    return negative(error_blame(err, "location"));
}

/* Its proxy is the operator's business, and has a password. */
static json_t *describe(const json_t *location)
{
    return json_pack("{s:O,s:O?}", "name", get_member(location, "name"), "description",
                     get_member(location, "description"));
}

MANAGER_TASK(task_location_list)
{
    auto_json json_t *all = NULL;
    auto_json json_t *items = json_array();
    int r = notes_read(call->manager, KIND_LOCATION, &all, err);
    for (size_t i = 0; i < json_array_size(all); i++)
        if (add_item(items, describe(json_array_get(all, i))) < 0)
            return error_oom(err);
    return r == 0 && !(*out = json_pack("{s:O}", "items", items)) ? error_oom(err) : r;
}

MANAGER_TASK(task_location_set)
{
    if (proxy_url_parse(get_text(args, "proxy"), &(struct proxy_url){ 0 }, err) < 0)
        return negative(error_blame(err, "proxy"));
    int r = note_write(
        call->manager,
        (struct note){ KIND_LOCATION, get_text(args, "name"), args, .durable = true }, err);
    return r == 0 && !(*out = describe(args)) ? error_oom(err) : r;
}

MANAGER_TASK(task_location_remove)
{
    auto_json json_t *location = NULL;
    if (location_find(call->manager, get_text(args, "name"), &location, err) < 0 ||
        note_write(call->manager,
                   (struct note){ KIND_LOCATION, get_text(args, "name"), .durable = true },
                   err) < 0)
        return negative(err->code);
    return (*out = describe(location)) ? 0 : error_oom(err);
}
