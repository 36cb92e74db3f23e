/* Getting changed values to a sandbox. Each teller reads the record and the stored secrets afresh
 * under the sandbox's own lock, so the last to speak has the newest of both. */
#include "base/text.h"
#include "manager/member.h"
#include "manager/secrets.h"
#include "model/secrets.h"

int secrets_lock(const struct call *call, const struct record *record, struct cloche_error *err)
{
    return note_lock(call, hmac_sha256_hex("secrets", record->id).text, err);
}

/* Adds to what the provider keeps, and drops the values that the record does not name. */
static int keep(const struct call *call, struct record *record, const json_t *kept,
                struct cloche_error *err)
{
    auto_json json_t *args =
        json_pack("{s:O,s:O*}", "spec", get_member(record->fields, "spec"), "more", kept);
    return args ? manager_call(call, record, NEED_NOTHING, "secrets.keep", args, NULL, err)
                : error_oom(err);
}

int secrets_stage(const struct call *call, struct record *record, const json_t *spec,
                  const json_t *kept, struct cloche_error *err)
{
    int64_t version = record->version;
    int r = state_is_live(record->state) && record->state != STATE_STOPPING
                ? authority_install(call, record, spec_intercepts(spec), err)
                : 0;
    if (r == 0 && json_object_size(kept))
        r = keep(call, record, kept, err);
    /* Either may have woken it, or read it afresh. */
    return r == 0 && record->version != version ? store_refuse_stale(record, err) : r;
}

void secrets_prune(const struct call *call, struct record *record)
{
    struct cloche_error ignored;
    if (record_reload(call->manager, record, &ignored) == 0)
        BEST_EFFORT(keep(call, record, NULL, &ignored));
}

int secrets_tell(const struct call *call, struct record *record, bool new_proxy,
                 struct cloche_error *err)
{
    struct backoff backoff = patience(call);
    int r = record_refresh(call->manager, record, err);
    while (r == 0 && (record->state == STATE_CREATING || record->state == STATE_RESUMING))
        r = record_wait_a_little(call, record, &backoff, err);
    if (r < 0 || !state_is_live(record->state))
        return r;
    const struct provider *provider = NULL;
    struct target target = target_of(call, record);
    auto_json json_t *stored = NULL;
    if (provider_of(call->manager, record, &provider, err) < 0 ||
        secrets_fetch(call->manager, record, &stored, err) < 0)
        return negative(err->code);
    const json_t *spec = get_member(record->fields, "spec");
    auto_json json_t *args =
        json_pack("{s:O?,s:O?,s:O?,s:b}", "secrets", get_member(spec, "secrets"), "injections",
                  get_member(spec, "injections"), "stored", stored, "new_proxy", new_proxy);
    r = args ? provider->call(&target, "secrets.use", args, NULL, err) : error_oom(err);
    /* It has just ended, and its next start reads all of it. */
    return r == -ESRCH ? 0 : r;
}

int secrets_catch_up(const struct call *call, struct record *record, const json_t *launched,
                     struct cloche_error *err)
{
    auto_json json_t *stored = NULL;
    int r = launched ? secrets_fetch(call->manager, record, &stored, err) : 0;
    if (r < 0 || !launched || json_equal(stored, launched))
        return r;
    auto_close int lock_fd = secrets_lock(call, record, err);
    return lock_fd < 0 ? lock_fd : secrets_tell(call, record, false, err);
}

struct search {
    const char *realm;
    const char *name;
    json_t *ids;
};

static int find_user(const struct record *record, void *context)
{
    struct search *search = context;
    const char *name = NULL;
    json_t *secret = NULL;
    json_object_foreach(get_member(get_member(record->fields, "spec"), "secrets"), name, secret)
        if (text_equal(get_text(secret, "stored"), search->name) &&
            realm_equal(get_text(record->fields, "realm"), search->realm))
            return add_item(search->ids, json_string(record->id));
    return 0;
}

static int tell_one(const struct call *call, const char *id, struct cloche_error *err)
{
    auto_record struct record record = { 0 };
    int r = manager_find(call, id, true, &record, err);
    if (r == 0 && !fleet_is_here(call->manager, record.fields))
        return state_is_live(record.state)
                   ? node_ask(call, get_text(record.fields, "node"), "secrets",
                              json_pack("{s:s}", "sandbox", id), NULL, err)
                   : 0;
    auto_close int lock_fd = r < 0 ? r : secrets_lock(call, &record, err);
    return lock_fd == -ENOENT ? 0 : lock_fd < 0 ? lock_fd : secrets_tell(call, &record, false, err);
}

MANAGER_TASK(task_tell_secrets)
{
    const char *id = get_text(args, "sandbox");
    int r = id ? tell_one(call, id, err) : error_say(err, -EINVAL, "sandbox: is required");
    return r == 0 && !(*out = json_object()) ? error_oom(err) : r;
}

/* A caller who leaves must not leave some with the old value. */
int secrets_spread(const struct call *call, const char *name, struct cloche_error *err)
{
    enum { PATIENCE_MS = 30000 };
    struct call own = call_of_our_own(call);
    own.cancel_fd = -1;
    auto_json json_t *ids = json_array();
    int failure =
        records_walk(call->manager, (struct query){ .only_held = true, .owner = call->realm },
                     find_user, &(struct search){ call->realm, name, ids }, err);
    for (size_t i = 0; i < json_array_size(ids); i++) {
        const char *id = json_string_value(json_array_get(ids, i));
        struct cloche_error error;
        own.deadline = deadline_after(PATIENCE_MS);
        if (tell_one(&own, id, &error) < 0 && failure == 0) {
            *err = error;
            failure = error_wrap(err, error.code,
                                 "the secret has changed, but sandbox %s has the old one until it "
                                 "is stopped",
                                 id);
        }
    }
    return failure;
}
