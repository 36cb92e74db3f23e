/* What the store keeps besides records. */
#include "manager/member.h"

int store_require_notes(struct manager *manager, struct cloche_error *err)
{
    pthread_mutex_lock(&manager->store_mutex);
    int r = store_ensure(manager, err);
    pthread_mutex_unlock(&manager->store_mutex);
    return r < 0 || manager->store->methods->put_note
               ? r
               : error_say(err, -EOPNOTSUPP,
                           "a store of your own keeps no keys, quotas or events; use the default");
}

int note_read(struct manager *manager, const char *kind, const char *key, json_t **out,
              struct cloche_error *err)
{
    auto_json json_t *found = NULL;
    if (store_require_notes(manager, err) < 0 ||
        WITH_STORE(manager, err, get_notes, kind, key, &found) < 0)
        return negative(err->code);
    *out = json_incref(json_array_get(found, 0));
    return *out ? 0 : -ENOENT;
}

int notes_read(struct manager *manager, const char *kind, json_t **out, struct cloche_error *err)
{
    int r = store_require_notes(manager, err);
    return r < 0 ? r : WITH_STORE(manager, err, get_notes, kind, NULL, out);
}

int note_write(struct manager *manager, struct note note, struct cloche_error *err)
{
    int r = store_require_notes(manager, err);
    return r < 0 ? r : WITH_STORE(manager, err, put_note, &note);
}

int notes_trim(struct manager *manager, const char *kind, const char *key_member, size_t keep,
               struct cloche_error *err)
{
    auto_json json_t *all = NULL;
    int r = notes_read(manager, kind, &all, err);
    for (size_t i = 0; r == 0 && i + keep < json_array_size(all); i++)
        r = note_write(manager, (struct note){ kind, get_text(json_array_get(all, i), key_member) },
                       err);
    return r;
}

static int await_turn(const struct call *call, struct backoff *backoff, struct cloche_error *err)
{
    if (call_check(call, err) < 0)
        return negative(err->code);
    return backoff_pause(backoff)
               ? 0
               : error_say(err, -EBUSY,
                           "another request is still at work on that; ask again later");
}

int note_lock(const struct call *call, const char *key, struct cloche_error *err)
{
    char id[SANDBOX_ID_LENGTH + 1];
    snprintf(id, sizeof(id), "%s", key);
    for (struct backoff backoff = patience(call);;) {
        int fd = lock_take(call->manager, id);
        if (fd != -EAGAIN)
            return fd < 0 ? error_set(err, fd, "take a lock") : fd;
        if (await_turn(call, &backoff, err) < 0)
            return negative(err->code);
    }
}

int shared_lock_take(const struct call *call, const char *key, struct shared_lock *out,
                     struct cloche_error *err)
{
    *out = (struct shared_lock){ note_lock(call, key, err) };
    if (out->fd < 0 || !call->manager->fleet)
        return LESSER(out->fd, 0);
    snprintf(out->key, sizeof(out->key), "%.*s", SANDBOX_ID_LENGTH, key);
    int r = 0;
    for (struct backoff backoff = patience(call); (r = fleet_take_lock(call, out->key, err)) == 0 &&
                                                  (r = await_turn(call, &backoff, err)) == 0;)
        continue;
    out->manager = r > 0 ? call->manager : NULL;
    return LESSER(r, 0);
}

void shared_lock_release(struct shared_lock *lock)
{
    if (lock->manager)
        fleet_drop_lock(take_ptr(&lock->manager), lock->key);
    close_fd(&lock->fd);
}
