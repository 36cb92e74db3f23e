/* What the store keeps besides records. */
#include "manager/internal.h"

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

int note_lock(const struct call *call, const char *key, struct cloche_error *err)
{
    char id[SANDBOX_ID_LENGTH + 1];
    snprintf(id, sizeof(id), "%s", key);
    for (struct backoff backoff = patience(call);;) {
        int fd = lock_take(call->manager, id);
        if (fd != -EAGAIN)
            return fd < 0 ? error_set(err, fd, "take a lock") : fd;
        if (call_check(call, err) < 0)
            return negative(err->code);
        if (!backoff_pause(&backoff))
            return error_say(err, -EBUSY,
                             "another request is still at work on that; ask again later");
    }
}
