/* Keeping a sandbox's ledger, in memory or in its folder. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/timerfd.h>

#include "base/fd.h"
#include "base/text.h"
#include "base/tree.h"
#include "provider/direct/direct.h"

#define MAX_LEDGER_BYTES (128 * MIB)
#define DRAFT "draft"
enum { LEDGER_FORMAT = 1, TICK_NS = 10000000 };

static int read_from_folder(struct ledger *self, bool create)
{
    int sandboxes_fd = self->target->site->sandboxes_fd;
    int r = create ? dir_make(sandboxes_fd, self->target->id, 0700) : 0;
    r = r < 0 ? r : dir_lock(sandboxes_fd, self->target->id, LOCK_EX);
    self->folder_fd = GREATER(r, -1);
    auto_buffer struct buffer text = { 0 };
    r = r < 0 ? r : file_read(self->folder_fd, SANDBOX_LEDGER, MAX_LEDGER_BYTES, &text);
    self->json = r < 0 ? NULL : json_read(text.data, text.size);
    return r < 0 ? r : get_integer(self->json, "format", 0) == LEDGER_FORMAT ? 0 : -EBADMSG;
}

static int read_from_memory(struct ledger *self)
{
    struct ledgers *all = self->target->site->ledgers;
    pthread_mutex_lock(&all->mutex);
    self->locked = true;
    self->json = json_incref(json_object_get(all->by_id, self->target->id));
    return self->json ? 0 : -ENOENT;
}

int ledger_open(const struct target *target, bool create, struct ledger *out,
                struct cloche_error *err)
{
    *out = (struct ledger){ target, .folder_fd = -1 };
    int r = target->site->ledgers ? read_from_memory(out) : read_from_folder(out, create);
    if (r == -ENOENT && create) {
        out->json =
            json_pack("{s:i,s:[],s:[],s:{}}", "format", LEDGER_FORMAT, "commands", "log", "own");
        r = !out->json ? -ENOMEM
            : target->site->ledgers
                ? json_object_set(target->site->ledgers->by_id, target->id, out->json)
                : 0;
    }
    if (r == 0) {
        ledger_catch_up(out);
        return 0;
    }
    ledger_close(out);
    return r == -ENOENT ? error_say(err, -ESRCH, "the sandbox is not running")
                        : error_set(err, r, "read the sandbox's state");
}

int ledger_open_annex(struct ledger *self, struct cloche_error *err)
{
    auto_buffer struct buffer text = { 0 };
    int r = self->annex || self->locked
                ? 0
                : file_read(self->folder_fd, SANDBOX_ANNEX, MAX_LEDGER_BYTES, &text);
    if (!self->annex)
        self->annex = self->locked   ? json_incref(member_or_new(self->json, "annex", json_object))
                      : r == -ENOENT ? json_object()
                                     : json_read(text.data, text.size);
    return self->annex ? 0 : error_set(err, r < 0 ? r : -EBADMSG, "read the sandbox's state");
}

static int write_to_folder(int folder_fd, const char *name, const json_t *json)
{
    auto_buffer struct buffer text = { 0 };
    json_write(json, &text);
    unlinkat(folder_fd, DRAFT, 0);
    int r = text.failed ? -ENOMEM
            : text.size > MAX_LEDGER_BYTES
                ? -EFBIG
                : file_create(folder_fd, DRAFT, 0600, text.data, text.size);
    return r < 0 ? r : or_errno(renameat(folder_fd, DRAFT, folder_fd, name));
}

int ledger_commit(struct ledger *self, struct cloche_error *err)
{
    bool on_disk = self->json && self->folder_fd >= 0;
    int r = on_disk && self->annex_changed
                ? write_to_folder(self->folder_fd, SANDBOX_ANNEX, self->annex)
                : 0;
    if (r == 0 && on_disk && self->changed)
        r = write_to_folder(self->folder_fd, SANDBOX_LEDGER, self->json);
    json_decref(self->annex);
    json_decref(self->json);
    close_fd(&self->folder_fd);
    if (self->locked)
        pthread_mutex_unlock(&self->target->site->ledgers->mutex);
    *self = NO_LEDGER;
    return r < 0 ? error_set(err, r, "keep the sandbox's state, which may take 128 MiB") : 0;
}

void ledger_close(struct ledger *self)
{
    struct cloche_error ignored;
    BEST_EFFORT(ledger_commit(self, &ignored));
}

int ledger_remove(const struct target *target, struct cloche_error *err)
{
    auto_ledger struct ledger ledger = { target, .folder_fd = -1 };
    struct ledgers *all = target->site->ledgers;
    if (all && read_from_memory(&ledger) == 0)
        json_object_del(all->by_id, target->id);
    auto_close int lock_fd = all ? -1 : dir_lock(target->site->sandboxes_fd, target->id, LOCK_EX);
    int r = all ? 0 : tree_remove(target->site->sandboxes_fd, target->id);
    return r < 0 ? error_set(err, r, "remove the sandbox's state") : 0;
}

enum state ledger_state(const struct ledger *ledger)
{
    int state = text_index(state_names, get_text(get_member(ledger->json, "status"), "state"));
    return state < 0 ? STATE_STOPPED : (enum state)state;
}

int ledger_ticker(void)
{
    auto_close int fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    const struct itimerspec ticks = { { 0, TICK_NS }, { 0, TICK_NS } };
    return fd < 0 || timerfd_settime(fd, 0, &ticks, NULL) < 0 ? negative(-errno) : take_fd(&fd);
}

void ledger_rest(int ticker_fd)
{
    BEST_EFFORT(read(ticker_fd, &(uint64_t){ 0 }, sizeof(uint64_t)));
}
