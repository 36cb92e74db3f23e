/* A sandbox's contexts, and whose turn it is in each. Any number of processes may share them; the
 * locks go with whoever dies. Nothing in the sandbox can reach these files. */
#include <stdio.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "code/internal.h"

#define ROSTER "code.json"
#define DRAFT "code.draft"
/* Byte 0 guards the roster. Each slot has a range after that, with a byte for each waiting run. */
#define LOCKS "code.lock"
#define SLOT_BYTES ((int64_t)1 << 48)
#define MAX_ROSTER_BYTES (16 * MIB)
enum { FORMAT = 1, LOCK_TIMEOUT_MS = 10000 };

static int open_locks(int folder_fd)
{
    int fd = openat(folder_fd, LOCKS, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    return fd < 0 ? -errno : fd;
}

static int lock_byte(int fd, int64_t at)
{
    return or_errno(
        fcntl(fd, F_OFD_SETLK, &(struct flock){ .l_type = F_WRLCK, .l_start = at, .l_len = 1 }));
}

/* The position of some lock that another holds from start up to end, or -1. */
static int64_t find_lock(int fd, int64_t start, int64_t end)
{
    struct flock lock = { .l_type = F_WRLCK, .l_start = start, .l_len = end - start };
    return start < end && fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK
               ? lock.l_start
               : -1;
}

static int load(struct roster *roster, struct cloche_error *err)
{
    auto_buffer struct buffer text = { 0 };
    int r = file_read(roster->folder_fd, ROSTER, MAX_ROSTER_BYTES, &text);
    if (r < 0 && r != -ENOENT)
        return error_set(err, r, "read the sandbox's contexts");
    /* It is not synced, so a power cut may have emptied it; no interpreter outlives that either. */
    auto_json json_t *stored = json_read(text.data, text.size);
    if (get_integer(stored, "format", FORMAT) > FORMAT)
        return error_say(err, -EOPNOTSUPP, "a newer Cloche has made this sandbox's contexts");
    json_t *contexts = get_member(stored, "contexts");
    roster->contexts = json_is_array(contexts) ? json_incref(contexts) : json_array();
    return roster->contexts ? 0 : error_oom(err);
}

int roster_open(const struct call *call, const struct record *record, struct roster *out,
                struct cloche_error *err)
{
    out->folder_fd = manager_open_folder(call, record, err);
    if (out->folder_fd < 0)
        return out->folder_fd;
    int r = out->lock_fd = open_locks(out->folder_fd);
    struct backoff backoff = { .deadline = deadline_after(LOCK_TIMEOUT_MS) };
    while (out->lock_fd >= 0 && (r = lock_byte(out->lock_fd, 0)) == -EAGAIN &&
           backoff_pause(&backoff))
        continue;
    return r < 0 ? error_set(err, r, "lock the sandbox's contexts") : load(out, err);
}

int roster_save(struct roster *roster, struct cloche_error *err)
{
    auto_json json_t *stored =
        json_pack("{s:i,s:O}", "format", FORMAT, "contexts", roster->contexts);
    auto_buffer struct buffer text = { 0 };
    json_write(stored, &text);
    if (text.failed)
        return error_oom(err);
    if (text.size > MAX_ROSTER_BYTES)
        return error_say(err, -E2BIG, "the contexts' variables take more than 16 MiB");
    unlinkat(roster->folder_fd, DRAFT, 0);
    int r = file_create(roster->folder_fd, DRAFT, 0600, text.data, text.size);
    /* Renaming over a file makes ext4 write the new one out first; exchanging them does not. */
    if (r == 0 && renameat2(roster->folder_fd, DRAFT, roster->folder_fd, ROSTER, RENAME_EXCHANGE))
        r = or_errno(renameat(roster->folder_fd, DRAFT, roster->folder_fd, ROSTER));
    unlinkat(roster->folder_fd, DRAFT, 0);
    return r < 0 ? error_set(err, r, "save the sandbox's contexts") : 0;
}

void roster_close(struct roster *roster)
{
    close_fd(&roster->lock_fd);
    close_fd(&roster->folder_fd);
    json_decref(take_ptr(&roster->contexts));
}

json_t *roster_find(const struct roster *roster, const char *name, struct cloche_error *err)
{
    size_t i = 0;
    json_t *context = NULL;
    json_array_foreach(roster->contexts, i, context)
        if (text_equal(get_text(context, "name"), name))
            return context;
    if (err)
        error_typed(err, -ENOENT, "context_not_found", "the sandbox has no context '%s'", name);
    return NULL;
}

int roster_add(struct roster *roster, json_t *context, struct cloche_error *err)
{
    auto_json json_t *added = context;
    bool taken[MAX_CONTEXTS] = { false };
    for (size_t i = 0; i < json_array_size(roster->contexts); i++)
        taken[(size_t)get_integer(json_array_get(roster->contexts, i), "slot", 0) % MAX_CONTEXTS] =
            true;
    int slot = 0;
    while (slot < MAX_CONTEXTS && taken[slot])
        slot++;
    if (slot == MAX_CONTEXTS)
        return error_say(err, -EAGAIN, "the sandbox has %d contexts; remove some first",
                         MAX_CONTEXTS);
    return set_integer(added, "slot", slot) < 0 || json_array_append(roster->contexts, added) < 0
               ? error_oom(err)
               : 0;
}

void roster_drop(struct roster *roster, const json_t *context)
{
    for (size_t i = 0; i < json_array_size(roster->contexts); i++)
        if (json_array_get(roster->contexts, i) == context)
            json_array_remove(roster->contexts, i);
}

int turn_take(const struct roster *roster, const json_t *context, struct turn *out,
              struct cloche_error *err)
{
    auto_close int fd = open_locks(roster->folder_fd);
    int64_t first = (get_integer(context, "slot", 0) % MAX_CONTEXTS + 1) * SLOT_BYTES;
    int64_t own = first;
    for (int64_t at = 0; fd >= 0 && (at = find_lock(fd, own, first + SLOT_BYTES)) >= 0;)
        own = at + 1;
    int r = fd < 0 ? fd : lock_byte(fd, own);
    if (r < 0)
        return error_set(err, r, "queue for the context");
    *out = (struct turn){ take_fd(&fd), first, own };
    return 0;
}

bool turn_has_come(const struct turn *turn)
{
    return find_lock(turn->fd, turn->first, turn->own) < 0;
}
