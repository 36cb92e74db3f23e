/* Writing the status where the manager looks for it. Until that is done, the record is wrong, and
 * callers wait for it to catch up; so a full disk must not be the end of it. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/fd.h"
#include "keeper/keeper.h"
#include "model/home.h"

enum { RETRY_MS = 250, STAT_BLOCK_BYTES = 512 };

/* Swapped in: renaming over a file makes ext4 write the new one out first. */
static int swap_in(const struct keeper *keeper, const struct buffer *text)
{
    int dir_fd = keeper->sandboxes_fd;
    char fresh[48];
    snprintf(fresh, sizeof(fresh), "%s" STATUS_DRAFT_SUFFIX, keeper->id);
    int r = file_create(dir_fd, fresh, 0600, text->data, text->size);
    if (r == 0 && renameat2(dir_fd, fresh, dir_fd, keeper->status_name, RENAME_EXCHANGE) < 0)
        r = or_errno(renameat(dir_fd, fresh, dir_fd, keeper->status_name));
    unlinkat(dir_fd, fresh, 0);
    return r;
}

/* Within the blocks that the file has. A reader that meets half of it looks again. */
static int overwrite(const struct keeper *keeper, struct buffer *text)
{
    auto_close int fd =
        openat(keeper->sandboxes_fd, keeper->status_name, O_WRONLY | O_CLOEXEC | O_NOFOLLOW);
    struct stat old;
    if (fd < 0 || fstat(fd, &old) < 0)
        return -errno;
    if (text->size > (size_t)old.st_blocks * STAT_BLOCK_BYTES)
        return -ENOSPC;
    while (!text->failed && text->size < (size_t)old.st_size)
        buffer_add_text(text, " ");
    return text->failed ? -ENOMEM : write_all(fd, text->data, text->size);
}

/* After the end, the file may be the next keeper's. */
static void on_retry(struct timer *timer)
{
    struct keeper *keeper = CONTAINER_OF(timer, struct keeper, republish);
    if (state_is_live(keeper->state))
        status_publish(keeper);
}

void status_publish(struct keeper *keeper)
{
    if (keeper->dormant)
        return;
    auto_buffer struct buffer text = { 0 };
    json_write(keeper->status, &text);
    int r = text.failed ? -ENOMEM : swap_in(keeper, &text);
    if (r == -ENOSPC || r == -EDQUOT)
        r = overwrite(keeper, &text) < 0 ? r : 0;
    if (r < 0 && !keeper->status_is_behind)
        log_say(keeper, LEVEL_ERROR, "cannot write the status: %s", strerror(-r));
    keeper->status_is_behind = r < 0;
    keeper->republish.fire = on_retry;
    loop_set_timer(&keeper->loop, &keeper->republish,
                   r < 0 ? deadline_after(RETRY_MS) : NO_DEADLINE);
}
