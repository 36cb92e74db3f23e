/* The secrets that an owner stores, as notes. A value leaves only for a keeper. */
#include "base/random.h"
#include "base/text.h"
#include "manager/secrets.h"

enum { MAX_STORED_SECRETS = 1000, SECRET_ID_LENGTH = 24 };

static struct qualified kind_of(const char *realm)
{
    return qualify(realm, "secrets");
}

int stored_secret_read(struct manager *manager, const char *realm, const char *name, json_t **out,
                       struct cloche_error *err)
{
    int r = note_read(manager, kind_of(realm).text, name, out, err);
    return r == -ENOENT
               ? error_typed(err, r, "secret_not_found",
                             "there is no secret '%s'; 'cloche secret ls' lists them", name)
               : r;
}

static int lock_realm(const struct call *call, struct shared_lock *lock, struct cloche_error *err)
{
    struct qualified kind = kind_of(call->realm);
    return shared_lock_take(call, sha256_hex(kind.text, strlen(kind.text)).text, lock, err);
}

/* Stores secret, or with removed deletes it, and gives it without its value. */
static int publish(const struct call *call, json_t *secret, bool removed, struct shared_lock *lock,
                   json_t **out, struct cloche_error *err)
{
    const char *name = get_text(secret, "name");
    struct qualified kind = kind_of(call->realm);
    int r =
        note_write(call->manager,
                   (struct note){ kind.text, name, removed ? NULL : secret, .durable = true }, err);
    shared_lock_release(lock);
    if (r < 0 || secrets_spread(call, name, err) < 0)
        return negative(err->code);
    json_object_del(secret, "value");
    *out = json_incref(secret);
    return 0;
}

MANAGER_TASK(task_secret_create)
{
    const char *name = get_text(args, "name");
    auto_json json_t *all = NULL;
    auto_shared_lock struct shared_lock lock = NO_SHARED_LOCK;
    if (lock_realm(call, &lock, err) < 0 ||
        notes_read(call->manager, kind_of(call->realm).text, &all, err) < 0)
        return negative(err->code);
    for (size_t i = 0; i < json_array_size(all); i++)
        if (text_equal(get_text(json_array_get(all, i), "name"), name))
            return error_say(err, -EEXIST,
                             "there is a secret '%s' already; 'cloche secret update' changes it",
                             name);
    if (json_array_size(all) >= MAX_STORED_SECRETS)
        return error_invalid(err, "name", "an owner may store %d secrets; remove some",
                             MAX_STORED_SECRETS);
    char id[SECRET_ID_LENGTH + 1];
    int r = random_hex(id, sizeof(id));
    if (r < 0)
        return error_set(err, r, "make the secret's id");
    auto_json json_t *now = time_to_json(clock_wall_ms());
    auto_json json_t *secret = json_pack("{s:s,s:s,s:s?,s:i,s:{},s:n,s:O,s:O}", "id", id, "name",
                                         name, "owner", call->realm, "version", 1, "metadata",
                                         "placeholder", "created_at", now, "updated_at", now);
    if (!secret ||
        copy_members(secret, args,
                     (const char *const[]){ "value", "metadata", "placeholder", NULL }) < 0)
        return error_oom(err);
    return publish(call, secret, false, &lock, out, err);
}

MANAGER_TASK(task_secret_update)
{
    auto_json json_t *secret = NULL;
    auto_shared_lock struct shared_lock lock = NO_SHARED_LOCK;
    if (lock_realm(call, &lock, err) < 0 ||
        stored_secret_read(call->manager, call->realm, get_text(args, "name"), &secret, err) < 0)
        return negative(err->code);
    int64_t version = get_integer(secret, "version", 0) + (get_member(args, "value") != NULL);
    if (copy_members(secret, args, (const char *const[]){ "value", "metadata", NULL }) < 0 ||
        set_integer(secret, "version", version) < 0 ||
        set_member(secret, "updated_at", time_to_json(clock_wall_ms())) < 0)
        return error_oom(err);
    return publish(call, secret, false, &lock, out, err);
}

MANAGER_TASK(task_secret_remove)
{
    auto_json json_t *secret = NULL;
    auto_shared_lock struct shared_lock lock = NO_SHARED_LOCK;
    if (lock_realm(call, &lock, err) < 0 ||
        stored_secret_read(call->manager, call->realm, get_text(args, "name"), &secret, err) < 0)
        return negative(err->code);
    return publish(call, secret, true, &lock, out, err);
}

MANAGER_TASK(task_secret_get)
{
    int r = stored_secret_read(call->manager, call->realm, get_text(args, "name"), out, err);
    if (r == 0)
        json_object_del(*out, "value");
    return r;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(get_text(*(json_t *const *)a, "name"), get_text(*(json_t *const *)b, "name"));
}

MANAGER_TASK(task_secret_list)
{
    auto_json json_t *all = NULL;
    if (notes_read(call->manager, kind_of(call->realm).text, &all, err) < 0)
        return negative(err->code);
    for (size_t i = 0; i < json_array_size(all); i++)
        json_object_del(json_array_get(all, i), "value");
    return json_sort(all, compare_names) < 0 || !(*out = json_pack("{s:O}", "items", all))
               ? error_oom(err)
               : 0;
}
